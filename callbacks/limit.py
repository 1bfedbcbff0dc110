"""The limit on a run's length, in steps or in training time."""

from datetime import timedelta
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Timer

from reangle.callbacks.throughput import Throughput, is_step_complete


class TrainingLimit(Timer):
    """Stops training at `max_steps` or `max_minutes`: a `Timer` that counts only training time."""

    is_equal_across_ranks = True  # so the learning-rate schedule need not broadcast its time

    def __init__(
        self, throughput: Throughput, max_steps: int | None, max_minutes: float | None
    ) -> None:
        super().__init__(timedelta(minutes=max_minutes) if max_minutes else None)
        self.throughput, self.max_steps, self.max_minutes = throughput, max_steps, max_minutes

    @property
    def progress(self) -> float:
        """The completed fraction of whichever limit is nearer, from 0 to 1."""
        step_fraction = self.throughput.steps / self.max_steps if self.max_steps else 0.0
        time_fraction = (
            self.throughput.seconds / (60 * self.max_minutes) if self.max_minutes else 0.0
        )
        return min(1.0, max(step_fraction, time_fraction))

    @property
    def is_exhausted(self) -> bool:
        return self.progress == 1

    def time_elapsed(self, stage: str = "train") -> float:
        return self.throughput.seconds

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        trainer.should_stop |= self.is_exhausted and is_step_complete(trainer)
