"""Frames from a depth sensor: `color/`, `depth/` and, optionally, `mask/`, paired by name."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from reangle.errors import ReangleError
from reangle.formats.photos import Photo, match_orientation, read_photo
from reangle.io.directories import report_skipped_files
from reangle.io.images import find_images, get_applied_orientation, open_image

MEDIAN_DEPTH_RANGE_M = 0.3, 12.0
FLYING_PIXEL_THRESHOLD_M = 0.04  # the depth difference from its neighbours that invalidates a pixel
UNITS_REMEDY = "set data.depth_units_per_metre to the depth's units, such as 1000 for millimetres"


class DepthUnitsError(ReangleError):
    """A depth map whose values are implausible in the configured units."""


@dataclass(frozen=True)
class RgbdFrame:
    """The paths of a colour image, its registered depth map and its optional mask."""

    colour_path: Path
    depth_path: Path
    mask_path: Path | None

    def read(
        self, units_per_metre: float | None = None
    ) -> tuple[Photo, Float32[np.ndarray, "h w"]]:
        """Return the photo and z in metres. Without a mask, person-only depth provides one."""
        photo = read_photo(self.colour_path, self.mask_path)
        depth = read_depth(self.depth_path, units_per_metre, photo)
        if depth.shape != photo.colour.shape[:2]:
            (height, width), (colour_height, colour_width) = depth.shape, photo.colour.shape[:2]
            raise ReangleError(
                f"{self.depth_path}: is {width}x{height} but its colour frame is "
                f"{colour_width}x{colour_height}; register depth to colour"
            )
        if photo.alpha is None:
            photo = replace(photo, alpha=_estimate_mask_from_depth(depth))
        return photo, remove_flying_pixels(depth)


def find_rgbd_frames(directory: Path) -> list[RgbdFrame]:
    """Return the frames under `directory` in natural order, and report the unused files."""
    paths = {name: find_images(directory / name) for name in ("color", "depth", "mask")}
    colours, depths, masks = (
        {path.relative_to(directory / name).with_suffix(""): path for path in paths[name]}
        for name in paths
    )
    if not colours:
        raise ReangleError(
            f"{directory}: has no RGB-D frames; expected images in color/ and depth/"
        )
    frames = [
        RgbdFrame(path, depths.get(name, directory / "depth" / f"{name}.png"), masks.get(name))
        for name, path in colours.items()
    ]
    used_paths = {path for frame in frames for path in vars(frame).values()}
    report_skipped_files(
        (path for files in paths.values() for path in files if path not in used_paths),
        "a duplicate name, or no colour frame of that name",
    )
    return frames


def read_depth(
    path: Path, units_per_metre: float | None = None, photo: Photo | None = None
) -> Float32[np.ndarray, "h w"]:
    """Read a depth map in metres, in the orientation of `photo`. 0 means no measurement.

    By default, 16-bit values are millimetres and floating-point values are metres.
    """
    image = open_image(path)
    if not image.mode.startswith(("I", "F")):
        raise ReangleError(
            f"{path}: mode {image.mode}; expected a 16-bit or floating-point depth image"
        )
    units_per_metre = units_per_metre or (1 if image.mode == "F" else 1000)
    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0)
    depth = np.maximum(values, 0) / np.float32(units_per_metre)
    if not depth.any():
        raise ReangleError(f"{path}: has no depth readings")
    low, high = MEDIAN_DEPTH_RANGE_M
    if not low < (median := np.median(depth[depth > 0])) < high:
        raise DepthUnitsError(
            f"{path}: median depth is {median:.3g} m, expected {low} to {high} m; {UNITS_REMEDY}"
        )
    if photo is not None and get_applied_orientation(image) == 1:
        return match_orientation(depth, photo, path)
    return depth


def remove_flying_pixels(depth: Float32[np.ndarray, "h w"]) -> Float32[np.ndarray, "h w"]:
    """Zero the pixels that lie between two surfaces or deviate from their 5x5 median."""
    kernel = np.ones((3, 3), np.uint8)
    nearest = cv2.erode(np.where(depth > 0, depth, np.inf), kernel)
    is_flying = (
        np.minimum(depth - nearest, cv2.dilate(depth, kernel) - depth) > FLYING_PIXEL_THRESHOLD_M
    )
    is_outlier = np.abs(depth - cv2.medianBlur(depth, 5)) > FLYING_PIXEL_THRESHOLD_M
    return depth * ~(is_flying | is_outlier)


def _estimate_mask_from_depth(depth: Float32[np.ndarray, "h w"]) -> UInt8[np.ndarray, "h w"] | None:
    """Return the valid-depth mask with holes closed, or None if it includes the background."""
    mask = (depth > 0) * np.uint8(255)
    near, far = np.percentile(depth[depth > 0], [2, 98])
    if mask.mean() > 0.4 * 255 or far - near > 1.2:
        return None
    return cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
