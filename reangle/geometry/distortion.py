"""Cameras with OpenCV's radial and tangential distortion: perspective, and Mei's unified model."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numpy.polynomial.polynomial import polyval

from reangle.geometry.cameras import Pinhole, RayPlanes
from reangle.geometry.fisheye import (
    Fisheye,
    FloatPair,
    compute_incidence_angles,
    compute_pixel_rays,
)

DISTORTION_COEFFICIENT_COUNTS = 4, 5, 8
_SAMPLE_RADII = np.linspace(0, 6, 3001)  # in focal lengths: out to 80° from the axis
_TERMINATION_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 200, 1e-10
_MAX_UNIFIED_ITERATIONS = 20


@dataclass(frozen=True, kw_only=True)
class DistortedPinhole(Pinhole):
    """A pinhole camera with 4, 5 or 8 distortion coefficients, in OpenCV's order."""

    distortion: tuple[float, ...]  # k1, k2, p1, p2, then optionally k3, or k3 to k6

    def project(
        self, points: Float[np.ndarray, "*n 3"]
    ) -> tuple[Float[np.ndarray, "*n 2"], Bool[np.ndarray, "*n"]]:
        z = np.maximum(points[..., 2], 1e-6)
        x, y = points[..., 0] / z, points[..., 1] / z
        radii = np.hypot(x, y)
        # Beyond `_max_radius` the polynomial decreases, and would map invalid points into view.
        excess = np.maximum(radii / self._max_radius, 1)
        x, y = x / excess, y / excess
        r2, (p1, p2) = x * x + y * y, self.distortion[2:4]
        factor = self._compute_radial_factor(r2) + 2 * (p1 * y + p2 * x)
        distorted = np.stack([x * factor + p2 * r2, y * factor + p1 * r2], -1)
        pixels = distorted * excess[..., None] * self.focal + self.centre
        return pixels.astype(points.dtype), (points[..., 2] > 1e-6) & (radii <= self._max_radius)

    def rays(
        self, pixels: Float[np.ndarray, "*n 2"]
    ) -> tuple[Float[np.ndarray, "*n 3"], Bool[np.ndarray, "*n"]]:
        flat_pixels = np.ascontiguousarray(pixels, float).reshape(-1, 1, 2)
        undistorted = cv2.undistortPoints(
            flat_pixels, self.intrinsics, np.array(self.distortion), criteria=_TERMINATION_CRITERIA
        ).reshape(pixels.shape)
        rays = np.concatenate([undistorted, np.ones_like(undistorted[..., :1])], -1)
        reprojected, valid = self.project(rays)
        valid &= abs(reprojected - pixels).max(-1) < 0.01
        return rays.astype(np.result_type(pixels, np.float32)), valid

    def get_pixel_rays(self) -> RayPlanes:
        return _get_cached_pixel_rays(
            self.width, self.height, self.focal, self.centre, self.distortion
        )

    def _compute_radial_factor(self, r2: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
        numerator = (1, *self.distortion[:2], *self.distortion[4:5])
        denominator = (1, *self.distortion[5:])
        return polyval(r2, numerator) / polyval(r2, denominator)

    @cached_property
    def _max_radius(self) -> float:
        """The undistorted radius, in focal lengths, up to which the distortion is monotonic."""
        increasing = np.diff(_SAMPLE_RADII * self._compute_radial_factor(_SAMPLE_RADII**2)) > 0
        return float(_SAMPLE_RADII[max(np.logical_and.accumulate(increasing).sum(), 1)])


@lru_cache(maxsize=32)
def _get_cached_pixel_rays(
    width: int, height: int, focal: FloatPair, centre: FloatPair, distortion: tuple[float, ...]
) -> RayPlanes:
    camera = DistortedPinhole(
        width=width, height=height, focal=focal, centre=centre, distortion=distortion
    )
    return compute_pixel_rays(camera)


@dataclass(frozen=True, kw_only=True)
class UnifiedFisheye(Fisheye):
    """Mei's unified model. `profile` has its radial part, and this adds the tangential terms."""

    xi: float
    tangential: FloatPair  # p1, p2

    def project(
        self, points: Float[np.ndarray, "*n 3"]
    ) -> tuple[Float[np.ndarray, "*n 2"], Bool[np.ndarray, "*n"]]:
        pixels, valid = super().project(points)
        return (pixels + self._compute_tangential_offsets(points)).astype(points.dtype), valid

    def rays(
        self, pixels: Float[np.ndarray, "*n 2"]
    ) -> tuple[Float[np.ndarray, "*n 3"], Bool[np.ndarray, "*n"]]:
        offsets = np.zeros(pixels.shape)
        for _ in range(_MAX_UNIFIED_ITERATIONS):  # fixed-point iteration on the small offsets
            rays, valid = super().rays(pixels - offsets)
            previous, offsets = offsets, self._compute_tangential_offsets(rays)
            has_converged = abs(offsets - previous).max(-1) < 1e-4
            if has_converged.all():
                break
        return rays.astype(np.result_type(pixels, np.float32)), valid & has_converged

    def get_pixel_rays(self) -> RayPlanes:
        return self._pixel_rays

    @cached_property
    def _pixel_rays(self) -> RayPlanes:
        return compute_pixel_rays(self)

    def _compute_tangential_offsets(
        self, points: Float[np.ndarray, "*n 3"]
    ) -> Float[np.ndarray, "*n 2"]:
        """Return the offsets in pixels. They are constant beyond the profile's `max_angle`."""
        angles = np.minimum(compute_incidence_angles(points), self.profile.max_angle)
        radii = np.sin(angles) / (np.cos(angles) + self.xi)
        scale = radii / np.maximum(np.hypot(points[..., 0], points[..., 1]), 1e-20)
        x, y, (p1, p2) = points[..., 0] * scale, points[..., 1] * scale, self.tangential
        factor = 2 * (p1 * y + p2 * x)
        offsets = np.stack([x * factor + p2 * radii**2, y * factor + p1 * radii**2], -1)
        return offsets @ np.transpose(self.stretch)
