"""A reader of COCO-DensePose annotations: a box, a mask and about 100 points per person."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, UInt8
from pycocotools import mask as rle

from reangle.body.chart import PART_COUNT
from reangle.errors import ReangleError
from reangle.io.validation import check_file_size
from reangle.storage import Arrays, compute_file_key, load_or_build_arrays

MAX_BYTES = 2 << 30
GRID_SIZE = 256  # the size of the square grid, scaled to the box, of masks and points
_POINT_KEYS = ("dp_x", "dp_y", "dp_I", "dp_U", "dp_V")


@dataclass(frozen=True)
class AnnotatedPerson:
    """One annotation, in pixels from the photo's top left corner. UVs are in the official chart."""

    box: Float[np.ndarray, "2 2"]  # minimum and maximum (x, y)
    mask: Bool[np.ndarray, "256 256"]  # spans `box`
    points: Float[np.ndarray, "n 2"]
    parts: UInt8[np.ndarray, "n"]
    uv: Float[np.ndarray, "2 n"]


class CocoDensePose:
    """The person annotations of a JSON file, parsed once and then read from the cache."""

    def __init__(self, path: Path) -> None:
        check_file_size(path, MAX_BYTES, "split it")
        self._arrays = load_or_build_arrays(
            f"coco-densepose-1/{compute_file_key(path)}", lambda: _parse_annotations(path)
        )
        # One entry per person, so a name can repeat.
        self.photo_names: list[str] = json.loads(self._arrays["photos"].tobytes())

    def get_photo_size(self, index: int) -> tuple[int, int]:
        """Return the (width, height) in pixels of the photo of person `index`."""
        return tuple(self._arrays["sizes"][index].tolist())

    def decode_person(self, index: int) -> AnnotatedPerson:
        """Return the annotation of person `index`, with its run-length encoded mask decoded."""
        box, (start, end) = self._arrays["boxes"][index], self._arrays["starts"][index : index + 2]
        rows = self._arrays["points"][start[0] : end[0]]
        counts = self._arrays["masks"][start[1] : end[1]].tobytes()
        mask = rle.decode({"size": [GRID_SIZE, GRID_SIZE], "counts": counts}).astype(bool)
        points = box[0] + rows[:, :2] / (GRID_SIZE - 1) * (box[1] - box[0])
        return AnnotatedPerson(box, mask, points, rows[:, 2].astype(np.uint8), rows[:, 3:].T)


def _parse_annotations(path: Path) -> Arrays:
    try:
        contents = json.loads(path.read_text(encoding="utf-8-sig"))
        images = {image["id"]: image for image in contents["images"]}
        people = [person for person in contents["annotations"] if person.get("dp_I")]
        photos = [images[person["image_id"]] for person in people]
        names = json.dumps([str(photo["file_name"]) for photo in photos])
        sizes = np.array([(photo["width"], photo["height"]) for photo in photos], int)
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ReangleError(
            f"{path}: not COCO's JSON ({error!r:.80}); use a file such as densepose_train2014.json"
        ) from None
    if not people:
        raise ReangleError(f"{path}: no annotation has dp_I; use a COCO-DensePose annotation file")
    boxes, points, masks = zip(*(_parse_person(person, path) for person in people), strict=True)
    return {
        "photos": np.frombuffer(names.encode(), np.uint8),
        "sizes": sizes,
        "boxes": np.array(boxes),
        "points": np.concatenate(points),
        "masks": np.frombuffer(b"".join(masks), np.uint8),
        "starts": np.cumsum([(0, 0), *zip(map(len, points), map(len, masks), strict=True)], 0),
    }


def _parse_person(annotation: dict[str, Any], path: Path) -> tuple[np.ndarray, np.ndarray, bytes]:
    """Return the box, the points (columns as in `_POINT_KEYS`) and the RLE union of the masks."""
    try:
        corner, size = np.array(annotation["bbox"], float).reshape(2, 2)
        points = np.array([annotation[key] for key in _POINT_KEYS], np.float32).T
        masks = [mask for mask in annotation["dp_masks"] if mask]  # [] for an invisible part
        if not (np.isfinite([corner, size]).all() and size.min() > 0):
            raise ValueError(f"bbox={annotation['bbox']}: expected finite values and size > 0")
        if not np.isfinite(points).all():
            raise ValueError("a point is not finite")
        if not (is_valid := np.isin(points[:, 2], range(PART_COUNT + 1))).all():
            raise ValueError(f"dp_I={points[~is_valid, 2][0]}: expected 0 to {PART_COUNT}")
        union = np.zeros((GRID_SIZE, GRID_SIZE), np.uint8, "F")
        for mask in masks:
            if mask["size"] != [GRID_SIZE, GRID_SIZE]:
                raise ValueError(f"a mask has size {mask['size']}")
            union |= rle.decode(mask)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        cause = f"missing {error}" if isinstance(error, KeyError) else error
        raise ReangleError(
            f"{path}: annotation {annotation.get('id')} needs a bbox, {GRID_SIZE} px dp_masks and "
            f"{', '.join(_POINT_KEYS)} of equal length ({cause}); correct or remove it"
        ) from None
    points[:, 3:] = points[:, 3:].clip(0, 1)
    return np.array([corner, corner + size]), points[points[:, 2] > 0], rle.encode(union)["counts"]
