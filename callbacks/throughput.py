"""Measurement of a run's steps, training time and time spent waiting for data."""

import time
from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
import torch


def reduce_max_across_ranks(trainer: pl.Trainer, value: float) -> float:
    """Return the maximum of `value` over all ranks. All ranks must call this.

    It uses the process group's CPU backend, so the host does not wait for an accelerator.
    """
    if trainer.world_size == 1:
        return value
    tensor = torch.tensor(value, dtype=torch.float64)
    torch.distributed.all_reduce(tensor, torch.distributed.ReduceOp.MAX)
    return tensor.item()


def is_step_complete(trainer: pl.Trainer) -> bool:
    """Return whether the batch that has just ended was the last of an accumulated step."""
    return (trainer.fit_loop.batch_idx + 1) % trainer.accumulate_grad_batches == 0


class Throughput(pl.Callback):
    """Measures training time across resumes, excluding start-up, validation and checkpointing."""

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size  # samples per step, over all ranks and accumulated batches
        self.steps = 0
        self.seconds = 0.0
        self.data_wait_seconds = 0.0
        self._last_timestamp: float | None = None

    def compute_rates(self) -> dict[str, float]:
        """Return samples per second, and the fraction of training time spent waiting for data."""
        return {
            "samples_per_second": self.steps * self.batch_size / self.seconds,
            "data_wait": self.data_wait_seconds / self.seconds,
        }

    def discard_pause(self) -> None:
        """Exclude the time since the last step from the training time."""
        if self._last_timestamp is not None:
            self._last_timestamp = time.perf_counter()

    def on_train_batch_start(self, *_: Any) -> None:
        now = time.perf_counter()
        if self._last_timestamp is None:
            self._last_timestamp = now
        self.data_wait_seconds += now - self._last_timestamp

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        assert self._last_timestamp is not None
        now = time.perf_counter()
        # The learning rate may depend on `seconds`, so it must be equal on all ranks.
        self.seconds += reduce_max_across_ranks(trainer, now - self._last_timestamp)
        self._last_timestamp = now
        # Not `global_step`, which under manual optimisation counts each optimiser's steps.
        self.steps = (trainer.fit_loop.total_batch_idx + 1) // trainer.accumulate_grad_batches

    def on_validation_end(self, *_: Any) -> None:
        self.discard_pause()

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "seconds": self.seconds, "waiting": self.data_wait_seconds}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.steps, self.seconds = state["steps"], state["seconds"]
        self.data_wait_seconds = state["waiting"]
