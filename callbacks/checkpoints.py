"""Checkpointing, signal handling and per-step seeding, so that a run resumes exactly."""

import io
import os
import pickle
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from reangle.callbacks.limit import TrainingLimit
from reangle.callbacks.throughput import is_step_complete, reduce_max_across_ranks
from reangle.errors import ReangleError, TrainingInterruptedError
from reangle.signals import STOP_SIGNALS
from reangle.storage import write_atomically

RETAINED_CHECKPOINT_COUNT = 2


def list_checkpoints(directory: Path) -> list[Path]:
    """Return the checkpoint paths in `directory`, oldest first."""
    return sorted(directory.glob("step-*.ckpt"))


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes checkpoints atomically, and loads only tensors and primitives."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        buffer = io.BytesIO()  # writing to a file directly, torch.save obscures a disk-full error
        torch.save(checkpoint, buffer)
        with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            file.write(buffer.getbuffer())
            file.flush()
            os.fsync(file.fileno())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError, RuntimeError, EOFError, OSError:
            raise ReangleError(
                f"{path}: damaged, or contains more than tensors; delete it to resume from"
                " the previous checkpoint"
            ) from None


class Checkpoints(pl.Callback):
    """Saves every `interval_steps` steps, at the end of training, and on a stop signal.

    With `validation_interval`, a step that validates is saved after its validation, which a
    resumed run would otherwise skip.
    """

    def __init__(
        self,
        directory: Path,
        limit: TrainingLimit,
        interval_steps: int,
        on_saved: Callable[[], None],
        validation_interval: int | None = None,
    ) -> None:
        self.directory, self.limit = directory, limit
        self.interval_steps, self.on_saved = interval_steps, on_saved
        self.validation_interval = validation_interval
        self.signal_number = 0
        self._saved_step = limit.throughput.steps

    def on_train_start(self, *_: Any) -> None:
        # These replace Lightning's handlers, which run mid-step and on a single rank.
        # Lightning restores the original ones when the fit ends.
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, lambda number, _: setattr(self, "signal_number", number))

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        step, interval = self.limit.throughput.steps, self.validation_interval
        is_deferred = interval and (trainer.should_stop or step % interval == 0)
        if is_step_complete(trainer) and not is_deferred:
            self._save_if_due(trainer, module)

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self.validation_interval:
            self._save_if_due(trainer, module)

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._save_if_due(trainer, module)

    def on_exception(self, trainer: pl.Trainer, module: Any, exception: BaseException) -> None:
        # The signal may also have killed a worker or another rank, which raises a RuntimeError.
        if self.signal_number and isinstance(exception, RuntimeError):
            raise TrainingInterruptedError(self.signal_number) from None

    def _save_if_due(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        step = self.limit.throughput.steps
        stop_signal = int(reduce_max_across_ranks(trainer, self.signal_number))
        is_due = stop_signal or trainer.should_stop or step % self.interval_steps == 0
        if is_due and step != self._saved_step:
            self._save_checkpoint(trainer, module, step)
        if stop_signal:
            raise TrainingInterruptedError(stop_signal)

    def _save_checkpoint(self, trainer: pl.Trainer, module: pl.LightningModule, step: int) -> None:
        if not all(parameter.isfinite().all() for parameter in module.parameters()):
            raise ReangleError(
                f"step {step}: non-finite weights; the last good checkpoint is kept."
                " Check the data, or lower module.optimizer.lr in a new run"
            )
        path = self.directory / f"step-{step:09d}.ckpt"
        trainer.save_checkpoint(path, weights_only=False)
        self._saved_step = step
        if trainer.is_global_zero:
            self.on_saved()
            for old_path in list_checkpoints(self.directory)[:-RETAINED_CHECKPOINT_COUNT]:
                old_path.unlink()
        self.limit.throughput.discard_pause()


class StoppableTest(pl.Callback):
    """Stops testing on SIGTERM, which Lightning's test loop records but ignores."""

    def on_test_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.received_sigterm:
            raise TrainingInterruptedError(signal.SIGTERM.value)


class StepSeeds(pl.Callback):
    """Reseeds PyTorch before each batch, so that dropout and noise need no saved RNG state."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any
    ) -> None:
        batch_index = trainer.fit_loop.total_batch_idx
        entropy = np.random.SeedSequence([self.seed, batch_index, trainer.global_rank])
        seed = int(entropy.generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if module.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        elif module.device.type == "mps":
            torch.mps.manual_seed(seed)
