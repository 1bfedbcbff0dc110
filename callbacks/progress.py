"""Progress bars for training and testing."""

import sys
from typing import Any

import pytorch_lightning as pl
from tqdm import tqdm

from reangle.callbacks.limit import TrainingLimit


class Progress(pl.Callback):
    """Shows progress towards `limit`. Outside a terminal, it refreshes at most every 30 s."""

    def __init__(self, name: str, limit: TrainingLimit | None = None) -> None:
        self.name, self.limit = name, limit
        self.bar = tqdm(disable=True)

    def on_train_start(self, trainer: pl.Trainer, *_: Any) -> None:
        assert self.limit is not None
        self._open_bar(trainer, self.name, 1.0, self.limit.progress)

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, outputs: Any, *_: Any) -> None:
        assert self.limit is not None
        status = f"step {self.limit.throughput.steps}"
        if outputs and "loss" in outputs:  # Lightning has divided it by the accumulated batches
            status += f", loss {outputs['loss'].item() * trainer.accumulate_grad_batches:.4g}"
        self.bar.set_postfix_str(status, refresh=False)
        self.bar.update(self.limit.progress - self.bar.n)

    def on_test_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self._open_bar(trainer, f"{self.name} (test)", trainer.num_test_batches[0], 0)

    def on_test_batch_end(self, *_: Any) -> None:
        self.bar.update()

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()

    def on_test_end(self, *_: Any) -> None:
        self.bar.close()

    def on_exception(self, *_: Any) -> None:
        self.bar.close()

    def _open_bar(self, trainer: pl.Trainer, title: str, total: float, initial: float) -> None:
        self.bar = tqdm(
            desc=title,
            total=total,
            initial=initial,
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
            mininterval=0.2 if sys.stderr.isatty() else 30,
            maxinterval=60,
            disable=not trainer.is_global_zero,
        )
