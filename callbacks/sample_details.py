"""The per-sample test data that the dashboard shows in addition to the scores."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from jaxtyping import Float
from PIL import Image
from torch import Tensor

from reangle.callbacks.metrics import merge_across_ranks
from reangle.io.pixels import quantize_tensor
from reangle.metrics.details import compute_sample_details
from reangle.storage import write_atomically

MAX_IMAGE_SAMPLE_COUNT = 500
_IMAGE_NAMES = ("source", "target", "prediction", "mask")


class SampleDetails(pl.Callback):
    """Writes `sample_details.csv`, and the images of the test samples after the panel's.

    It must follow `ImagePanels`, which clears `panels/test/` and writes its first
    `panel_sample_count` samples. If that count is 0, no image is written.
    """

    def __init__(self, run_directory: Path, panel_sample_count: int) -> None:
        self.run_directory, self.panel_sample_count = run_directory, panel_sample_count
        self.image_indices: set[int] = set()
        self.details: dict[int, dict[str, float]] = {}
        self.images: dict[int, dict[str, bytes]] = {}

    def on_test_start(self, trainer: Any, *_: Any) -> None:
        if self.panel_sample_count:
            indices = trainer.datamodule.get_evaluation_indices("test")
            self.image_indices = set(indices[self.panel_sample_count : MAX_IMAGE_SAMPLE_COUNT])

    def on_test_batch_end(
        self, trainer: pl.Trainer, module: Any, prediction: Any, batch: Any, *_: Any
    ) -> None:
        indices = batch["index"].tolist()
        details = compute_sample_details(_select_tensors(batch), _select_tensors(prediction))
        columns = {name: values.tolist() for name, values in details.items()}
        panels = module.pictures(batch, prediction) if self.image_indices & set(indices) else {}
        for position, index in enumerate(indices):
            self.details[index] = {name: values[position] for name, values in columns.items()}
            if index in self.image_indices and panels and "prediction" in panels:
                self.images[index] = {
                    name: _encode_png(panels[name][position])
                    for name in _IMAGE_NAMES
                    if name in panels
                }

    def on_test_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        details = merge_across_ranks(trainer, self.details)
        images = merge_across_ranks(trainer, self.images)
        if not trainer.is_global_zero:
            return
        rows = [{"index": index, **details[index]} for index in sorted(details)]
        with (
            write_atomically(self.run_directory / "sample_details.csv") as temporary_path,
            temporary_path.open("w", encoding="utf-8", newline="") as file,
        ):
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        for index, contents in images.items():
            for name, content in contents.items():
                path = self.run_directory / "panels" / "test" / f"{index:06d}-{name}.png"
                with write_atomically(path) as temporary_path:
                    temporary_path.write_bytes(content)


def _select_tensors(values: Any) -> dict[str, Tensor]:
    """Return the tensors in `values`, which can be of any type for a user's method."""
    items = values.items() if isinstance(values, Mapping) else ()
    return {name: value for name, value in items if isinstance(value, Tensor)}


def _encode_png(image: Float[Tensor, "channels h w"]) -> bytes:
    pixels = quantize_tensor(image.nan_to_num().clamp(0, 1)).expand(3, -1, -1)
    buffer = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).numpy(force=True)).save(buffer, "PNG")
    return buffer.getvalue()
