"""An exponential moving average of a module's weights."""

from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor


class WeightAverage(pl.Callback):
    """Averages the weights after each step, and validates the average instead of them.

    The first `1 / (1 - decay)` steps have equal weight, so the initial weights do not bias a short
    run. Lightning's `EMAWeightAveraging` also averages integer buffers, and so corrupts a model's
    record of its image size and chart.
    """

    def __init__(self, decay: float) -> None:
        self.decay = decay
        self.averages: dict[str, Tensor] = {}
        self.update_count = 0
        self._updated_step = 0
        self._trained: dict[str, Tensor] = {}  # the weights themselves, during validation

    def apply_average(self, module: pl.LightningModule) -> None:
        """Replace the weights of `module` with their average."""
        tensors = _get_float_tensors(module)
        for name, average in self.averages.items():
            tensors[name].copy_(average)

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._updated_step = trainer.global_step
        self.averages = {
            name: self.averages.get(name, tensor).to(tensor.device, copy=True)
            for name, tensor in _get_float_tensors(module).items()
        }

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        if trainer.global_step == self._updated_step:  # gradients are accumulating
            return
        self._updated_step = trainer.global_step
        self.update_count += 1
        weight = max(1 - self.decay, 1 / self.update_count)
        tensors = _get_float_tensors(module)
        torch._foreach_lerp_(
            list(self.averages.values()), [tensors[name] for name in self.averages], weight
        )

    def on_validation_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        tensors = _get_float_tensors(module)
        self._trained = {name: tensors[name].clone() for name in self.averages}
        self.apply_average(module)

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        tensors = _get_float_tensors(module)
        while self._trained:
            name, value = self._trained.popitem()
            tensors[name].copy_(value)

    def state_dict(self) -> dict[str, Any]:
        return {"averages": self.averages, "update_count": self.update_count}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.averages, self.update_count = dict(state["averages"]), state["update_count"]


def _get_float_tensors(module: pl.LightningModule) -> dict[str, Tensor]:
    """Return the parameters and the normalisation layers' statistics, detached, by name."""
    statistics = (
        (name, buffer)
        for name, buffer in module.named_buffers()
        if name.endswith(("running_mean", "running_var"))
    )
    tensors = (*module.named_parameters(), *statistics)
    return {name: tensor.detach() for name, tensor in tensors if tensor.is_floating_point()}
