"""An adapter through which the runner trains and scores any LightningModule, unmodified."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from numbers import Real
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from reangle.compact import expand_batch
from reangle.errors import ReangleError
from reangle.lightning_modules.arguments import Upstream, instantiate_class
from reangle.lightning_modules.base import MethodModule

_SPLIT_PREFIX = re.compile(r"^(train|val|valid|validation|test)[_/]")
_LOGGED_KEY = "logged_values"


@dataclass
class PlainModuleConfig:
    """The keys of `module` for a LightningModule that does not derive from `MethodModule`."""

    init_args: dict[str, Any] = field(default_factory=dict)  # the constructor's arguments
    # Pass the module a tuple of these entries of each batch; empty passes the whole dict.
    batch_keys: list[str] = field(default_factory=list)


class _RunnerDefaults:
    """The members of `MethodModule` that the runner uses, unless the user's class defines them."""

    load_pretrained = MethodModule.load_pretrained
    loss_networks = MethodModule.loss_networks
    image_pairs = MethodModule.image_pairs
    pictures = MethodModule.pictures

    def scores(self, batch: Any, prediction: Any) -> dict[str, Tensor]:
        """Return the view metrics, and each logged value as the score of every sample."""
        logged = {
            name: torch.full_like(batch["index"], value, dtype=torch.float)
            for name, value in prediction[_LOGGED_KEY].items()
        }
        return logged | MethodModule.scores(self, batch, prediction)  # type: ignore[arg-type]


class _RunnerSteps(pl.LightningModule):
    """Wraps the steps of the user's class, which follows it in the method resolution order."""

    _user_class: Any
    _batch_keys: list[str]
    _logged_values: dict[str, float] | None = None  # collected during an evaluation step
    _is_log_muted = False

    @property
    def saved_model(self) -> nn.Module:
        return self

    def configure_callbacks(self) -> list[pl.Callback]:
        callbacks = super().configure_callbacks() or []
        return [*([callbacks] if isinstance(callbacks, pl.Callback) else callbacks), _StepEpochs()]

    def log(self, name: str, value: Any, *args: Any, **kwargs: Any) -> None:
        if self._logged_values is not None and isinstance(value, Tensor | Real):
            self._logged_values[_SPLIT_PREFIX.sub("", name)] = float(value)
            kwargs["logger"] = False  # `MetricsCallback` sends it
        elif name == "train/loss":
            kwargs["logger"] = False  # `LossLog` sends it
        if not self._is_log_muted:
            super().log(name, value, *args, **kwargs)

    def training_step(self, batch: Any, batch_index: int) -> Any:
        return self._call_step(self._user_class.training_step, expand_batch(batch), batch_index)

    def validation_step(self, batch: Any, batch_index: int) -> dict[str, Any]:
        return self._evaluate_batch(("validation_step", "test_step"), batch, batch_index)

    def test_step(self, batch: Any, batch_index: int) -> dict[str, Any]:
        return self._evaluate_batch(("test_step", "validation_step"), batch, batch_index)

    def _evaluate_batch(self, names: tuple[str, str], batch: Any, index: int) -> dict[str, Any]:
        """Run the first step in `names` that the user defines, or else the training step."""
        defined = [n for n in names if _is_defined(self._user_class, n)]
        if not (defined or self.automatic_optimization):
            raise ReangleError(
                f"{type(self).__name__}: expected a validation_step, since it optimises manually"
            )
        name = [*defined, "training_step"][0]
        logged: dict[str, float] = {}
        self._logged_values, self._is_log_muted = logged, name != names[0]
        try:
            outputs = self._call_step(getattr(self._user_class, name), batch, index)
        finally:
            self._logged_values, self._is_log_muted = None, False
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if isinstance(loss, Tensor) and loss.ndim == 0:
            logged.setdefault("loss", float(loss))
        if _is_defined(self._user_class, "predict_step"):
            outputs = self._call_step(self._user_class.predict_step, batch, index)
        return {**(outputs if isinstance(outputs, Mapping) else {}), _LOGGED_KEY: logged}

    def _call_step(self, step: Callable[..., Any], batch: Any, batch_index: int) -> Any:
        if missing := [key for key in self._batch_keys if key not in batch]:
            raise ReangleError(
                f"module.batch_keys: the data has no {missing[0]}; expected {', '.join(batch)}"
            )
        inputs = tuple(batch[key] for key in self._batch_keys) or batch
        has_index = len(inspect.signature(step).parameters) > 2
        return step(self, inputs, batch_index) if has_index else step(self, inputs)


class _StepEpochs(pl.Callback):
    """Converts the schedulers' intervals from epochs to batches, since a run is one epoch."""

    def on_fit_start(self, trainer: Any, *_: Any) -> None:
        accumulated_count = trainer.accumulate_grad_batches
        step_count = -(-trainer.datamodule.get_epoch_batch_count() // accumulated_count)
        for config in trainer.lr_scheduler_configs:
            if config.interval == "epoch":
                config.interval = "step"
                config.frequency *= (
                    trainer.val_check_interval
                    if config.reduce_on_plateau
                    else step_count * accumulated_count
                )


def _is_defined(user_class: type, name: str) -> bool:
    return getattr(user_class, name) is not getattr(pl.LightningModule, name)


def adapt_plain_module(user_class: Any) -> Any:
    """Return a plain LightningModule class as a `MethodModule` class, and anything else as is."""
    is_module = isinstance(user_class, type) and issubclass(user_class, pl.LightningModule)
    is_plain = is_module and not issubclass(user_class, MethodModule)
    return _build_adapter(user_class) if is_plain else user_class


@cache
def _build_adapter(user_class: type) -> type:
    bases = (_RunnerSteps, user_class, _RunnerDefaults)
    adapted_class = type(user_class.__name__, bases, {"_user_class": user_class})

    class Adapter(MethodModule):
        Config = PlainModuleConfig  # type: ignore[assignment]

        # Not `__init__`, whose arguments the user's `save_hyperparameters` would also collect.
        def __new__(cls, config: PlainModuleConfig, upstream: Upstream) -> Any:
            module = instantiate_class("module.init_args", adapted_class, **config.init_args)
            module._batch_keys = config.batch_keys
            return module

    return Adapter
