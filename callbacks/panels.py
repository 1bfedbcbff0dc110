"""Image panels, with one row per fixed sample and one column per image from `module.pictures`."""

from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from jaxtyping import Float
from PIL import Image, ImageDraw
from pytorch_lightning.loggers import WandbLogger
from torch import Tensor

from reangle.callbacks.metrics import merge_across_ranks
from reangle.storage import write_atomically

PanelRow = dict[str, Image.Image]

_HEADER_HEIGHT_PX = 14


class ImagePanels(pl.Callback):
    """Writes `val-<step>.png`, `test.png`, and individual test images for the dashboard."""

    def __init__(self, directory: Path, sample_count: int) -> None:
        self.directory, self.sample_count = directory, sample_count
        self.sample_indices: list[int] = []
        self.rows: dict[int, PanelRow] = {}

    def on_validation_start(self, trainer: Any, *_: Any) -> None:
        self.sample_indices = trainer.datamodule.get_evaluation_indices("val")[: self.sample_count]
        self.rows = {}

    def on_test_start(self, trainer: Any, *_: Any) -> None:
        self.sample_indices = trainer.datamodule.get_evaluation_indices("test")[: self.sample_count]
        self.rows = {}

    def on_validation_batch_end(
        self, trainer: pl.Trainer, module: Any, prediction: Any, batch: Any, *_: Any
    ) -> None:
        batch_positions = {
            i: position
            for position, i in enumerate(batch["index"].tolist())
            if i in self.sample_indices
        }
        if batch_positions and (images := module.pictures(batch, prediction)):
            for index, position in batch_positions.items():
                self.rows[index] = {name: _to_image(x[position]) for name, x in images.items()}

    def on_test_batch_end(self, *arguments: Any) -> None:
        self.on_validation_batch_end(*arguments)

    def on_validation_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._write_panel(trainer, "val", f"val-{trainer.global_step:07d}.png")

    def on_test_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._write_panel(trainer, "test", "test.png")
        if trainer.is_global_zero:
            for stale_path in self.directory.glob("test/*.png"):
                stale_path.unlink()
            for index, row in self.rows.items():
                for name, image in row.items():
                    _save_image(image, self.directory / "test" / f"{index:06d}-{name}.png")

    def _write_panel(self, trainer: pl.Trainer, split: str, name: str) -> None:
        self.rows = dict(sorted(merge_across_ranks(trainer, self.rows).items()))
        if self.rows and trainer.is_global_zero:
            panel = _compose_panel(list(self.rows.values()))
            _save_image(panel, self.directory / name)
            for logger in trainer.loggers:
                if isinstance(logger, WandbLogger):
                    logger.log_image(f"{split}/panel", [panel], trainer.global_step)


def _to_image(image: Float[Tensor, "3 h w"]) -> Image.Image:
    pixels = (255 * image.nan_to_num().clamp(0, 1)).round().byte().expand(3, -1, -1)
    return Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())


def _compose_panel(rows: list[PanelRow]) -> Image.Image:
    width, height = map(max, zip(*(image.size for image in rows[0].values()), strict=True))
    panel = Image.new("RGB", (width * len(rows[0]), _HEADER_HEIGHT_PX + height * len(rows)))
    for column, name in enumerate(rows[0]):
        ImageDraw.Draw(panel).text((column * width + 2, 1), name.replace("_", " "))
        for row_index, row in enumerate(rows):
            panel.paste(row[name], (column * width, _HEADER_HEIGHT_PX + row_index * height))
    return panel


def _save_image(image: Image.Image, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        image.save(temporary_path)
