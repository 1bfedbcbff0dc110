"""Cropping and undistortion in one warp, to a virtual pinhole camera that faces the person."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32
from numpy.typing import ArrayLike

from reangle.geometry.cameras import Camera, Pinhole, look_at

CROP_SPAN_M = 2.0  # the minimum frame width at the person's distance
CROP_CAMERA_MARGIN = 1.06


def build_crop_camera(
    position: ArrayLike,
    points: Float[np.ndarray, "n 3"],
    size: int,
    span: float = CROP_SPAN_M,
    margin: float = CROP_CAMERA_MARGIN,
) -> Pinhole:
    """Build an upright camera of `size` pixels at `position` whose frame contains `points`.

    The frame is at least `span` metres wide at the points, so the scale does not change when a
    person crouches. It widens if `margin` times their extent exceeds that.
    """
    coordinates = points.T.astype(float, order="C")
    centre = (coordinates.min(1) + coordinates.max(1)) / 2
    world_to_camera = look_at(position, centre)
    x, y, z = world_to_camera[:3, :3] @ coordinates + world_to_camera[:3, 3:]
    max_tangent = float((np.maximum(abs(x), abs(y)) / np.maximum(z, 0.1)).max())
    normalised_width = max(
        span / float(np.linalg.norm(centre - position)), 2 * margin * max_tangent
    )
    return Pinhole.from_focal(size, size / normalised_width, world_to_camera)


@dataclass(frozen=True)
class Reprojection:
    """An image warp between two cameras with the same optical centre."""

    source: Camera
    target: Camera

    @cached_property
    def valid_mask(self) -> Bool[np.ndarray, "h w"]:
        """The target's pixels that lie in the source's frame."""
        x, y = self._source_pixels.transpose(2, 0, 1) + 0.5
        return (x > 0) & (x < self.source.width) & (y > 0) & (y < self.source.height)

    @property
    def prefilter_scale(self) -> float:
        """The factor by which the source is downsampled before the warp, against aliasing."""
        scale = 1.25 * self.source.pixel_angle / self.target.pixel_angle
        return scale if scale < 0.9 else 1.0

    def warp_image(self, image: np.ndarray) -> np.ndarray:
        """Warp `image` to the target with anti-aliasing. Pixels outside `valid_mask` are zero."""
        pixels, scale = self._source_pixels, self.prefilter_scale
        if scale < 1:
            image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            pixels = (pixels + 0.5) * scale - 0.5
        return self._remap_image(image, pixels, cv2.INTER_CUBIC)

    def warp_labels(self, image: np.ndarray) -> np.ndarray:
        """Warp a label `image` to the target with nearest-neighbour sampling."""
        return self._remap_image(image, self._source_pixels, cv2.INTER_NEAREST)

    def _remap_image(self, image: np.ndarray, pixels: np.ndarray, interpolation: int) -> np.ndarray:
        warped = cv2.remap(image, pixels, None, interpolation, borderMode=cv2.BORDER_REPLICATE)
        warped[~self.valid_mask] = 0
        return warped

    @cached_property
    def _source_pixels(self) -> Float32[np.ndarray, "h w 2"]:
        rotation = self.target.world_to_camera[:3, :3] @ self.source.world_to_camera[:3, :3].T
        rays = np.stack(self.target.get_pixel_rays(), 2) @ rotation.astype(np.float32)
        pixels, valid = self.source.project(rays)
        return np.where(valid[..., None], pixels, -10).astype(np.float32)
