"""Remapping between fisheye cameras, and adaptation of a calibration to another frame size."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Float, Float32, UInt8

from reangle.errors import ReangleError
from reangle.geometry.fisheye import Fisheye

FIT_MODES = ("resize", "crop", "crop-resize")


def adapt_to_frame_size(
    camera: Fisheye, width: int, height: int, fit: str | None = None
) -> Fisheye:
    """Return `camera` adapted to frames of `width` by `height` pixels.

    `fit` is one of `FIT_MODES`. If it is None, a frame with the calibration's aspect ratio is
    treated as resized, and one with one side equal and the other shorter as a centre crop.
    """
    camera = camera.resolve_size(width, height, fit)
    size, calibrated_size = np.array([width, height]), np.array([camera.width, camera.height])
    ratios = size / calibrated_size
    mismatch = (
        f"the frame is {width}x{height} and the calibration is for {camera.width}x{camera.height}"
    )
    if fit is None and ratios.max() == 1 and ratios.min() < 1:
        fit = "crop"
    elif fit is None and np.ptp(ratios) <= (1 / calibrated_size).sum():  # each side was rounded
        fit = "resize"
    if fit not in FIT_MODES:
        raise ReangleError(f"{mismatch}; specify --fit resize, --fit crop or --fit crop-resize")
    if fit == "crop" and ratios.max() > 1:
        raise ReangleError(
            f"{mismatch}, so it is not a crop; use --fit resize or --fit crop-resize"
        )
    scale = {"resize": ratios, "crop": 1.0, "crop-resize": ratios.max()}[fit]
    return camera.resample_sensor(
        width, height, scale, (size - 1) / 2 - scale * (calibrated_size - 1) / 2
    )


@dataclass(frozen=True, eq=False)
class Remapping:
    """Two cameras with one optical centre. `rotation` maps source rays to target rays."""

    source: Fisheye
    target: Fisheye
    rotation: Float[np.ndarray, "3 3"]

    def remap_image(self, image: UInt8[np.ndarray, "h w 3"]) -> UInt8[np.ndarray, "th tw 3"]:
        """Warp a source `image` to the target camera. Pixels outside the source view are black."""
        size, pixels = self._downsampled_map
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        return cv2.remap(image, pixels, None, cv2.INTER_LINEAR)

    @cached_property
    def projected_pixels(self) -> Float32[np.ndarray, "h w 2"]:
        """Each source pixel's position in the target; out of frame if invalid in either camera."""
        return _project_pixels(self.source, self.target, self.rotation)

    @cached_property
    def _downsampled_map(self) -> tuple[tuple[int, int], Float32[np.ndarray, "th tw 2"]]:
        """The source size that avoids aliasing, and each target pixel's position at that size."""
        scale = min(1.25 * self.source.pixel_angle / self.target.pixel_angle, 1)
        width, height = (max(round(scale * n), 1) for n in (self.source.width, self.source.height))
        downsampled = adapt_to_frame_size(self.source, width, height, "resize")
        return (width, height), _project_pixels(self.target, downsampled, self.rotation.T)


def _project_pixels(
    source: Fisheye, target: Fisheye, rotation: np.ndarray
) -> Float32[np.ndarray, "h w 2"]:
    pixels, valid = target.project(
        np.stack(source.get_pixel_rays(), 2) @ rotation.T.astype(np.float32)
    )
    return np.where((valid & source.compute_valid_mask())[..., None], pixels, np.float32(-10))
