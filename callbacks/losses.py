"""Logging of training losses, and the check for a non-finite loss."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from reangle.callbacks.limit import TrainingLimit
from reangle.callbacks.throughput import is_step_complete
from reangle.errors import ReangleError


def log_values(trainer: pl.Trainer, group: str, values: Mapping[str, float]) -> None:
    """Log each of `values` as `<group>/<name>` to every logger, at the current step."""
    for logger in trainer.loggers:
        logger.log_metrics({f"{group}/{k}": v for k, v in values.items()}, trainer.global_step)


class LossLog(pl.Callback):
    """Logs the mean total loss and rank 0's mean loss terms every `interval_steps` steps."""

    def __init__(self, limit: TrainingLimit, interval_steps: int) -> None:
        self.limit, self.interval_steps = limit, interval_steps
        self.pending_losses: list[dict[str, Tensor]] = []
        self.sums: dict[str, float] = {}
        self.counts: Counter[str] = Counter()

    def on_fit_start(self, trainer: pl.Trainer, module: Any) -> None:
        module.sends_losses_to_loggers = False

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self.pending_losses.append(self._select_losses(trainer, outputs))
        step = self.limit.throughput.steps
        is_due = step % self.interval_steps == 0 or trainer.should_stop
        should_log = is_due and is_step_complete(trainer)
        if module.device.type == "cuda" and not should_log:  # reading a value synchronises the GPU
            return
        self._accumulate_pending_losses()
        if not math.isfinite(self.sums.get("loss", 0.0)):
            non_finite = sorted(
                name for name, value in self.sums.items() if not math.isfinite(value)
            )
            raise ReangleError(
                f"step {step}: non-finite loss ({', '.join(non_finite)}); the last good checkpoint"
                " is kept. Check the data, or lower module.optimizer.lr in a new run"
            )
        if should_log:
            means = {name: value / self.counts[name] for name, value in self.sums.items()}
            lr = trainer.optimizers[0].param_groups[0]["lr"]
            log_values(
                trainer, "train", {**means, "lr": lr, **self.limit.throughput.compute_rates()}
            )
            self.sums, self.counts = {}, Counter()

    @staticmethod
    def _select_losses(trainer: pl.Trainer, outputs: Any) -> dict[str, Tensor]:
        """Return the scalars in `outputs`, which under manual optimisation may be None."""
        items = (outputs or {}).items()
        losses = {k: v.detach() for k, v in items if isinstance(v, Tensor) and v.ndim == 0}
        if "loss" in losses:
            # Reduce only the total, so that all ranks stop together even if their terms differ.
            # Lightning has divided it by the number of accumulated batches.
            total = losses["loss"] * trainer.accumulate_grad_batches
            losses["loss"] = trainer.strategy.reduce(total)
        return losses

    def _accumulate_pending_losses(self) -> None:
        names = [name for terms in self.pending_losses for name in terms]
        values = [value for terms in self.pending_losses for value in terms.values()]
        for name, value in zip(names, torch.stack(values).tolist() if values else [], strict=True):
            self.sums[name] = self.sums.get(name, 0.0) + value
        self.counts.update(names)
        self.pending_losses = []
