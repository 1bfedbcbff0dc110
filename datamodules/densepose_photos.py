"""Real photos for Ego-DPNet's first stage: COCO-DensePose, or pairs of photos and IUV images."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8

from reangle.body.chart import OFFICIAL_CHART, Chart, require_chart
from reangle.body.official_chart import load_chart
from reangle.datamodules.base import SPLITS, SampleDataModule, Split, require_in_range
from reangle.errors import ReangleError
from reangle.formats.coco_densepose import CocoDensePose
from reangle.formats.iuv import read_iuv
from reangle.geometry.cropping import CROP_MARGIN, Crop
from reangle.io.directories import find_files
from reangle.io.images import IMAGE_SUFFIXES, read_rgba
from reangle.io.pixels import quantize_array
from reangle.storage import Arrays, compute_file_key, load_or_build_arrays
from reangle.synthetic.assets import select_split_paths
from reangle.synthetic.photo_effects import sample_tone_curve
from reangle.views import EgoFrame

_IUV_SUFFIX = "_iuv.png"
_MAX_SHIFT_FRACTION = 0.05  # maximum offset of a training crop, as a fraction of its size
_PLACEHOLDER_PART_INDEX = 1  # for foreground pixels that have no part label

Labels = tuple[UInt8[np.ndarray, "3 h w"], Bool[np.ndarray, "h w"]]  # IUV and its validity mask


class _PersonSource(Protocol):
    photo_paths: list[Path]  # one per person

    def get_bounding_box(self, index: int) -> Float[np.ndarray, "2 2"]: ...

    def read_photo(self, index: int) -> UInt8[np.ndarray, "h w 3"]: ...

    def crop_labels(self, index: int, crop: Crop, size: int) -> Labels: ...


class DensePosePhotosDataModule(SampleDataModule):
    """Square crops around one person each. Other people in a crop are labelled as background."""

    @dataclass
    class Config(SampleDataModule.Config):
        size: int = 128  # crop width and height in pixels, 32 to 1024
        # Photo directory; without `annotations`, pairs of NAME.jpg and NAME_IUV.png.
        photos: str | None = None
        annotations: str | None = None  # path of the COCO-DensePose JSON file

        def __post_init__(self) -> None:
            require_in_range(self, "size", 32, 1024)

    config: Config

    @cached_property
    def chart(self) -> Chart:
        return load_chart(self.assets)

    def build_caches(self) -> None:
        self.sample("train", 0)

    def size(self, split: Split) -> int | None:
        # The train split is infinite, because each sample is a new random crop.
        return None if split == "train" else len(self._split_indices[split])

    def sample(self, split: Split, index: int) -> EgoFrame:
        person_indices, rng, size = (
            self._split_indices[split],
            self.rng(split, index),
            self.config.size,
        )
        is_training = split == "train"
        person_index = person_indices[rng.integers(len(person_indices)) if is_training else index]
        margin = rng.uniform(1, 1.35) if is_training else CROP_MARGIN
        crop = Crop.from_box(self._person_source.get_bounding_box(person_index) - 0.5, margin)
        shift = is_training * crop.size * rng.uniform(-_MAX_SHIFT_FRACTION, _MAX_SHIFT_FRACTION, 2)
        crop = Crop(round(crop.left + shift[0]), round(crop.top + shift[1]), int(crop.size) + 1)
        interpolation = cv2.INTER_AREA if crop.size > size else cv2.INTER_LINEAR
        image = crop.crop_image(self._person_source.read_photo(person_index))
        image = cv2.resize(image, (size, size), interpolation=interpolation)
        image = cv2.LUT(image, sample_tone_curve(rng)) if is_training else image
        iuv, labelled = map(
            torch.from_numpy, self._person_source.crop_labels(person_index, crop, size)
        )
        pixels = torch.from_numpy(image).permute(2, 0, 1)
        return {"image": pixels, "parts": iuv[0], "uv": iuv[1:], "labelled": labelled}

    @cached_property
    def _person_source(self) -> _PersonSource:
        directory = Path(self.config.photos or "").expanduser()
        if not (self.config.photos and directory.is_dir()):
            raise ReangleError(f"data.photos={self.config.photos}: expected a directory of photos")
        if self.config.annotations:
            return _CocoSource(
                Path(self.config.annotations).expanduser(), directory, self.chart.name
            )
        return _IuvPairSource(directory, self.chart.name)

    @cached_property
    def _split_indices(self) -> dict[Split, list[int]]:
        """The person indices of each split. People in the same photo are in the same split."""
        photos = self._person_source.photo_paths
        photos_by_split = {
            split: set(select_split_paths(photos, split, lambda path: path.name))
            for split in SPLITS
        }
        if empty_splits := [split for split in SPLITS if not photos_by_split[split]]:
            raise ReangleError(
                f"data.photos={self.config.photos}: the {empty_splits[0]} split has no photo; "
                "add more photos"
            )
        return {
            s: [i for i, photo in enumerate(photos) if photo in photos_by_split[s]] for s in SPLITS
        }


class _CocoSource:
    def __init__(self, path: Path, directory: Path, chart: str) -> None:
        if not path.is_file():
            raise ReangleError(f"data.annotations={path}: no such file")
        require_chart(OFFICIAL_CHART, chart, path)
        self._annotations = CocoDensePose(path)
        paths_by_name = {photo.name: photo for photo in find_files(directory, IMAGE_SUFFIXES)}
        names = [Path(name).name for name in self._annotations.photo_names]
        if missing := sorted(set(names) - paths_by_name.keys()):
            raise ReangleError(
                f"{directory}: lacks {len(missing)} of the photos in {path.name}, such as "
                f"{missing[0]}; set data.photos to the directory that contains them all"
            )
        self.photo_paths = [paths_by_name[name] for name in names]

    def get_bounding_box(self, index: int) -> Float[np.ndarray, "2 2"]:
        return self._annotations.decode_person(index).box

    def read_photo(self, index: int) -> UInt8[np.ndarray, "h w 3"]:
        return _read_photo(self.photo_paths[index], self._annotations.get_photo_size(index))

    def crop_labels(self, index: int, crop: Crop, size: int) -> Labels:
        person, scale = self._annotations.decode_person(index), size / crop.size
        box_min, box_max = (person.box - (crop.left, crop.top)) * scale
        mask_scale = (box_max - box_min) / len(person.mask)
        mask_to_crop = np.column_stack([np.diag(mask_scale), box_min + (mask_scale - 1) / 2])
        iuv, labelled = np.zeros((3, size, size), np.uint8), np.zeros((size, size), bool)
        mask = person.mask * np.uint8(_PLACEHOLDER_PART_INDEX)
        iuv[0] = cv2.warpAffine(mask, mask_to_crop, (size, size), flags=cv2.INTER_NEAREST)
        pixels = np.floor((person.points - (crop.left, crop.top)) * scale).astype(int)
        in_bounds = ((pixels >= 0) & (pixels < size)).all(1)
        columns, rows = pixels[in_bounds].T
        iuv[:, rows, columns] = np.vstack([person.parts, quantize_array(person.uv)])[:, in_bounds]
        labelled[rows, columns] = True
        return iuv, labelled


class _IuvPairSource:
    def __init__(self, directory: Path, chart: str) -> None:
        pairs = _find_iuv_pairs(directory)

        def compute_boxes() -> Arrays:
            """Read every pair, which also reports invalid files before training starts."""
            boxes = []
            for photo_path, label_path in pairs:
                parts = read_iuv(label_path, chart).parts
                _read_photo(photo_path, parts.shape[::-1])
                boxes.append(np.reshape(cv2.boundingRect(parts), (2, 2)).cumsum(0))
            return {"boxes": np.array(boxes, float)}

        key = compute_file_key(*(path for pair in pairs for path in pair))
        boxes = load_or_build_arrays(f"iuv-boxes-1/{chart}-{key}", compute_boxes)["boxes"]
        nonempty_indices = np.flatnonzero(boxes.any((1, 2)))
        self.photo_paths, self._label_paths = (
            [pairs[i][k] for i in nonempty_indices] for k in (0, 1)
        )
        self._boxes = boxes[nonempty_indices]

    def get_bounding_box(self, index: int) -> Float[np.ndarray, "2 2"]:
        return self._boxes[index]

    def read_photo(self, index: int) -> UInt8[np.ndarray, "h w 3"]:
        return read_rgba(self.photo_paths[index])[..., :3]

    def crop_labels(self, index: int, crop: Crop, size: int) -> Labels:
        labels = read_iuv(self._label_paths[index])
        source_indices = ((np.arange(size) + 0.5) * crop.size / size).astype(int)
        iuv = np.array(
            [
                crop.crop_image(plane)[np.ix_(source_indices, source_indices)]
                for plane in (labels.parts, *labels.uv)
            ]
        )
        return iuv, iuv[0] > 0


def _find_iuv_pairs(directory: Path) -> list[tuple[Path, Path]]:
    files, pairs = find_files(directory, IMAGE_SUFFIXES), []
    photos = {str(path.with_suffix("")).lower() + _IUV_SUFFIX: path for path in files}
    for path in files:
        if (name := str(path).lower()).endswith(_IUV_SUFFIX):
            if name not in photos:
                raise ReangleError(
                    f"{path}: has no photo of the same name; add it, or remove this file"
                )
            pairs.append((photos[name], path))
    if not pairs:
        raise ReangleError(
            f"{directory}: has no pair of NAME.jpg and NAME_IUV.png; for COCO, set data.annotations"
        )
    return pairs


def _read_photo(path: Path, expected_size: tuple[int, ...]) -> UInt8[np.ndarray, "h w 3"]:
    photo = read_rgba(path)[..., :3]
    if photo.shape[1::-1] != expected_size:
        raise ReangleError(
            f"{path}: is {photo.shape[1]} x {photo.shape[0]} px, but its labels are for "
            f"{expected_size[0]} x {expected_size[1]}; use the photo at its labelled size"
        )
    return photo
