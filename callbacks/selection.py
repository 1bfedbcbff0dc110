"""Selection of a run's best weights by a validation metric, and early stopping."""

import math
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from reangle.callbacks.checkpoints import AtomicCheckpointIO
from reangle.callbacks.throughput import Throughput
from reangle.errors import ReangleError
from reangle.metrics import is_higher_better


class BestCheckpoint(pl.Callback):
    """Saves to `path` when `monitor` improves, and stops `stop_after` validations after the best.

    Its state is read from that file. That of `ModelCheckpoint` is in the checkpoint that a run
    resumes from, and after SIGKILL it can name a file that a better one has replaced.
    """

    def __init__(
        self,
        path: Path,
        throughput: Throughput,
        monitor: str,
        mode: str | None,
        validation_interval: int,
        stop_after: int | None,
    ) -> None:
        self.path, self.throughput, self.metric = path, throughput, monitor.removeprefix("val/")
        self.sign = -1 if (mode == "max" if mode else is_higher_better(self.metric)) else 1
        self.validation_interval, self.stop_after = validation_interval, stop_after
        self.step = 0
        self.scores: dict[str, float] = {}  # every validation metric at `step`
        if path.is_file():
            state = AtomicCheckpointIO().load_checkpoint(path)["callbacks"][self.state_key]
            self.step, self.scores = state["step"], state["scores"]

    @property
    def has_stalled(self) -> bool:
        """Whether `stop_after` validations have followed the best one."""
        interval = self.validation_interval
        validation_count = self.throughput.steps // interval - self.step // interval
        return bool(self.scores) and validation_count >= (self.stop_after or math.inf)

    def restore_weights(self, module: pl.LightningModule) -> None:
        """Load the best weights into `module`."""
        module.load_state_dict(AtomicCheckpointIO().load_checkpoint(self.path)["state_dict"])

    def on_validation_end(self, trainer: pl.Trainer, *_: Any) -> None:
        scores = {
            name.removeprefix("val/"): float(value)
            for name, value in trainer.callback_metrics.items()
            if name.startswith("val/")
        }
        if self.metric not in scores | self.scores:
            names = ", ".join(f"val/{name}" for name in scores)
            raise ReangleError(f"trainer.monitor=val/{self.metric}: expected one of {names}")
        score = scores.get(self.metric, math.nan)
        if not self.scores or self.sign * score < self.sign * self.scores[self.metric]:
            self.step, self.scores = self.throughput.steps, scores
            trainer.save_checkpoint(self.path, weights_only=False)
            self.throughput.discard_pause()
        trainer.should_stop |= self.has_stalled

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "scores": self.scores}
