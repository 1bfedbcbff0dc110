"""Each method's predictions for the same test samples, with error maps."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8

from reangle.experiments.reporting.comparison import Row
from reangle.io.images import read_rgba

RGBImage = UInt8[np.ndarray, "h w 3"]

MAX_SAMPLE_COUNT = 8  # in the gallery that is logged to W&B
MAX_DISPLAYED_ERROR = 128  # the absolute error, on 0-255, at which the colour map saturates


@dataclass(frozen=True)
class Column:
    """The source images, the targets, or one method's predictions."""

    title: str
    images: list[RGBImage]  # one for each sample
    errors: list[RGBImage] | None = None


def build_gallery(rows: list[Row]) -> list[Column]:
    """Build the columns for rows that share their test data, using each row's first seed."""
    row_paths = [(row, paths) for row in rows if (paths := find_test_images(row))]
    if not row_paths:
        return []
    indices = sorted(set.intersection(*(set(paths) for _, paths in row_paths)))[:MAX_SAMPLE_COUNT]
    if not indices:
        return []
    reference_columns: dict[str, Column] = {}
    prediction_columns = []
    for row, paths in row_paths:
        images = {
            role: [read_rgba(paths[index][role])[..., :3] for index in indices]
            for role in paths[indices[0]]
            if role != "mask"
        }
        predictions = images.pop("prediction")
        for role, column in images.items():
            title = _get_panel_name(paths[indices[0]][role])
            reference_columns[title] = Column(title, column)
        errors = list(map(_render_error_map, predictions, images["target"], strict=True))
        prediction_columns.append(Column(row.label, predictions, errors))
    return [*reference_columns.values(), *prediction_columns]


def tile_gallery(columns: list[Column]) -> RGBImage:
    """Tile a gallery into one image, with each error map to the right of its prediction."""
    strips = [strip for column in columns for strip in (column.images, column.errors) if strip]
    return np.hstack([np.vstack(strip) for strip in strips])


def find_test_images(row: Row, only_index: int | None = None) -> dict[int, dict[str, Path]]:
    """Return the first seed's image files, by sample index and role, for all or `only_index`.

    The roles are `target` and `prediction`, and `source` and `mask` where they are stored. A
    method that predicts no image has another pair of panels, such as `true_depth` and `depth`.
    """
    panels: dict[int, dict[str, Path]] = {}
    prefix = "[0-9]*" if only_index is None else f"{only_index:06d}"
    for path in row.runs[0].panels.glob(f"test/{prefix}-*.png"):
        if (index := path.stem.partition("-")[0]).isdecimal():
            panels.setdefault(int(index), {})[_get_panel_name(path)] = path
    images = {index: _assign_roles(paths) for index, paths in sorted(panels.items())}
    return {index: paths for index, paths in images.items() if paths}


def get_error_colours() -> UInt8[np.ndarray, "256 3"]:
    """Return the RGB colour map of errors from 0 to `MAX_DISPLAYED_ERROR`."""
    levels = np.arange(256, dtype=np.uint8)[:, None]
    return cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[:, 0, ::-1]


def _get_panel_name(path: Path) -> str:
    return path.stem.partition("-")[2]


def _assign_roles(paths: dict[str, Path]) -> dict[str, Path]:
    pairs = [("target", "prediction"), *((f"true_{name}", name) for name in sorted(paths))]
    for target, prediction in pairs:
        if target in paths and prediction in paths:
            names = {"source": "source", "target": target, "prediction": prediction}
            if prediction == "prediction":
                names["mask"] = "mask"
            return {role: paths[name] for role, name in names.items() if name in paths}
    return {}


def _render_error_map(image: RGBImage, target: RGBImage) -> RGBImage:
    error = np.abs(image.astype(np.float32) - target).mean(-1) / MAX_DISPLAYED_ERROR
    return get_error_colours()[(255 * error.clip(0, 1)).astype(np.uint8)]
