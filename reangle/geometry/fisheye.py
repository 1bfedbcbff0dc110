"""Fisheye cameras. The field of view can exceed 180°, so depth is Euclidean distance, not z.

Every fisheye model maps a ray's incidence angle to an image radius. That function is stored as one
lookup table and interpolated in both directions, so projection round-trips exactly.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from jaxtyping import Bool, Float
from numpy.polynomial.polynomial import polyval
from numpy.typing import ArrayLike

from reangle.errors import ReangleError
from reangle.geometry.cameras import Camera, RayPlanes

PROFILE_STEPS = 4096  # keeps the interpolation error under 0.001 px
PROFILE_ANGLES_RAD = np.linspace(0, np.pi, PROFILE_STEPS + 1)
_SINES, _COSINES = np.sin(PROFILE_ANGLES_RAD), np.cos(PROFILE_ANGLES_RAD)
MAX_NORMALISED_RADIUS = 20.0  # in focal lengths; outside any frame, and short of a model's pole
# No real lens exceeds this angle, and calibration polynomials diverge beyond it.
MAX_INCIDENCE_ANGLE_RAD = np.radians(140)
FIELD_OF_VIEW_DEG = 230.0  # of the camera that the networks are trained with
MAX_SIZE_ESTIMATE_ERROR = 0.12  # relative; twice the principal point's offset from the centre

FloatPair = tuple[float, float]


@dataclass(frozen=True, eq=False)
class RadialProfile:
    """The image radius at `PROFILE_ANGLES_RAD`; extrapolated and invalid beyond `max_angle`."""

    radii: Float[np.ndarray, "angles"]
    max_angle: float

    @staticmethod
    def from_samples(
        angles: Float[np.ndarray, "n"], radii: Float[np.ndarray, "n"]
    ) -> "RadialProfile":
        """Interpolate the strictly increasing prefix of samples that start at 0, in radians."""
        increasing = (
            (np.diff(angles) > 0) & (np.diff(radii) > 0) & (angles[1:] <= MAX_INCIDENCE_ANGLE_RAD)
        )
        last = int(np.logical_and.accumulate(increasing).sum())
        if last < 2:
            raise ValueError("the image radius does not grow with the incidence angle")
        slope = (radii[last] - radii[last - 1]) / (angles[last] - angles[last - 1])
        interpolated = np.interp(PROFILE_ANGLES_RAD, angles[: last + 1], radii[: last + 1])
        return RadialProfile(
            interpolated + slope * np.maximum(PROFILE_ANGLES_RAD - angles[last], 0),
            float(angles[last]),
        )

    @staticmethod
    def from_scaramuzza(polynomial: ArrayLike, radius: float) -> "RadialProfile":
        """Tabulate Scaramuzza's model: the ray at r <= `radius` px is (r, -polynomial(r))."""
        radii = np.linspace(0, radius, 8 * PROFILE_STEPS)
        return RadialProfile.from_samples(
            np.arctan2(radii, -polyval(radii, np.asarray(polynomial))), radii
        )

    @staticmethod
    def from_kannala_brandt(coefficients: ArrayLike) -> "RadialProfile":
        """Tabulate OpenCV's fisheye model from k1 to k4. Radii are in focal lengths."""
        return RadialProfile.from_samples(
            PROFILE_ANGLES_RAD,
            PROFILE_ANGLES_RAD * polyval(PROFILE_ANGLES_RAD**2, np.append(1, coefficients)),
        )

    @staticmethod
    def from_double_sphere(xi: float, alpha: float) -> "RadialProfile":
        """Tabulate the double-sphere model of Usenko et al. Radii are in focal lengths."""
        z = _COSINES + xi
        return _tabulate_ratio(alpha * np.hypot(_SINES, z) + (1 - alpha) * z)

    @staticmethod
    def from_extended_unified(alpha: float, beta: float) -> "RadialProfile":
        """Tabulate the EUCM of Khomutenko et al. Radii are in focal lengths."""
        distances = np.sqrt(beta * _SINES**2 + _COSINES**2)
        return _tabulate_ratio(alpha * distances + (1 - alpha) * _COSINES)

    @staticmethod
    def from_unified(xi: float, k1: float, k2: float) -> "RadialProfile":
        """Tabulate Mei's unified model with its radial distortion. Radii are in focal lengths."""
        return _tabulate_ratio(_COSINES + xi, (k1, k2))

    @staticmethod
    def from_fov(w: float) -> "RadialProfile":
        """Tabulate Devernay and Faugeras's FOV model. Radii are in focal lengths."""
        radii = np.arctan2(2 * np.tan(w / 2) * _SINES, _COSINES) / w
        return RadialProfile.from_samples(PROFILE_ANGLES_RAD, radii)

    def interpolate_radius(self, angles: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
        """Return the image radius at incidence `angles` in radians, by linear interpolation."""
        position = angles * (PROFILE_STEPS / np.pi)
        index = np.minimum(position.astype(np.intp), PROFILE_STEPS - 1)
        lower = self.radii[index]
        return lower + (position - index) * (self.radii[index + 1] - lower)

    @cached_property
    def acceleration_bounds(self) -> Float[np.ndarray, "angles"]:
        """A bound on the acceleration of a great circle's image, within each angle of the axis."""
        angles, radii = PROFILE_ANGLES_RAD[1:-1], self.radii[1:-1]
        slope, sin, cos = np.gradient(radii, angles), np.sin(angles), np.cos(angles)
        radial = np.maximum(
            abs(np.gradient(slope, angles)), abs(slope * sin * cos - radii) / sin**2
        )
        tangential = abs(slope * sin - radii * cos) / sin**2
        bound = np.maximum.accumulate(np.hypot(radial, tangential))
        return np.concatenate([bound[:1], bound, [np.inf]])


def _tabulate_ratio(
    denominators: Float[np.ndarray, "angles"], radial_terms: tuple[float, ...] = ()
) -> RadialProfile:
    """Tabulate r = sin(angle) / denominator, times 1 + k1 r² + k2 r⁴ for the `radial_terms`."""
    is_bounded = np.logical_and.accumulate(denominators * MAX_NORMALISED_RADIUS > _SINES)
    radii = _SINES[is_bounded] / denominators[is_bounded]
    # Past the maximum of r, a decreasing polynomial would make the product grow again.
    count = 1 + np.logical_and.accumulate(np.diff(radii) > 0).sum()
    distorted = radii * polyval(radii**2, (1, *radial_terms))
    return RadialProfile.from_samples(PROFILE_ANGLES_RAD[is_bounded][:count], distorted[:count])


@dataclass(frozen=True, kw_only=True)
class Fisheye(Camera):
    """A camera that projects a ray to `centre + stretch @ (radius * (cos, sin)(azimuth))`."""

    profile: RadialProfile
    stretch: tuple[FloatPair, FloatPair]
    centre: FloatPair
    is_size_estimated: bool = False  # from `centre`, for a calibration that stores no size

    @property
    def field_of_view(self) -> float:
        """The angle across the image circle in degrees. The frame may crop that circle."""
        return 2 * float(np.degrees(self.profile.max_angle))

    @property
    def pixel_angle(self) -> float:
        return float(PROFILE_ANGLES_RAD[1] / self.profile.radii[1] / self.stretch[0][0])

    def project(
        self, points: Float[np.ndarray, "*n 3"]
    ) -> tuple[Float[np.ndarray, "*n 2"], Bool[np.ndarray, "*n"]]:
        x, y = points[..., 0], points[..., 1]
        angles = compute_incidence_angles(points)
        scale = self.profile.interpolate_radius(angles) / np.maximum(np.sqrt(x * x + y * y), 1e-20)
        pixels = np.empty((*x.shape, 2), points.dtype)
        for axis, (stretch_x, stretch_y) in enumerate(self.stretch):
            pixels[..., axis] = (stretch_x * x + stretch_y * y) * scale + self.centre[axis]
        return pixels, angles <= self.profile.max_angle

    def rays(
        self, pixels: Float[np.ndarray, "*n 2"]
    ) -> tuple[Float[np.ndarray, "*n 3"], Bool[np.ndarray, "*n"]]:
        offsets = (pixels - self.centre) @ np.linalg.inv(self.stretch).T
        radii = np.linalg.norm(offsets, axis=-1, keepdims=True)
        angles = np.interp(radii, self.profile.radii, PROFILE_ANGLES_RAD)
        rays = np.concatenate(
            [offsets * np.sin(angles) / np.maximum(radii, 1e-20), np.cos(angles)], -1
        )
        valid = angles[..., 0] <= self.profile.max_angle
        return rays.astype(np.result_type(pixels, np.float32)), valid

    def compute_depth(self, points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n"]:
        return np.linalg.norm(points, axis=-1)

    def get_pixel_rays(self) -> RayPlanes:
        """Return every pixel's unit ray. Rays outside the image circle are zero."""
        return _get_cached_pixel_rays(
            self.width, self.height, self.profile, self.stretch, self.centre
        )

    def compute_valid_mask(self) -> Bool[np.ndarray, "h w"]:
        """Return the mask of pixels inside the image circle."""
        x, y, z = self.get_pixel_rays()
        return (x != 0) | (y != 0) | (z != 0)

    def resolve_size(self, width: int, height: int, fit: str | None = None) -> Self:
        """Replace an estimated size with a frame's, which must not be resized or cropped."""
        if not self.is_size_estimated:
            return self
        deviation = max(abs(width / self.width - 1), abs(height / self.height - 1))
        if deviation > MAX_SIZE_ESTIMATE_ERROR or fit is not None:
            raise ReangleError(
                f"the frame is {width}x{height}, and the calibration has no size (about "
                f'{self.width}x{self.height}); add "size": [WIDTH, HEIGHT] to it, then set the fit'
            )
        return replace(self, width=width, height=height, is_size_estimated=False)

    def resample_sensor(self, width: int, height: int, scale: ArrayLike, shift: ArrayLike) -> Self:
        """Return the resampled camera. `scale` is a scalar or an (x, y) pair."""
        scale = np.broadcast_to(scale, 2)
        (a, b), (c, d) = (scale[:, None] * self.stretch).tolist()
        x, y = (scale * self.centre + shift).tolist()
        return replace(self, width=width, height=height, stretch=((a, b), (c, d)), centre=(x, y))


def compute_incidence_angles(points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n"]:
    """Return each point's angle from the optical axis (+z), in radians."""
    x, y = points[..., 0], points[..., 1]
    return np.arctan2(np.sqrt(x * x + y * y), points[..., 2])


@lru_cache(maxsize=8)
def build_equisolid_camera(size: int, field_of_view: float) -> Fisheye:
    """Build an equal-area fisheye whose image circle is inscribed in a square frame.

    `size` is in pixels and `field_of_view` is in degrees.
    """
    angles = np.linspace(0, np.radians(field_of_view) / 2, 8 * PROFILE_STEPS)
    profile = RadialProfile.from_samples(angles, np.sin(angles / 2) / np.sin(angles[-1] / 2))
    radius, centre = size / 2, (size - 1) / 2
    stretch = (radius, 0.0), (0.0, radius)
    return Fisheye(
        width=size, height=size, profile=profile, stretch=stretch, centre=(centre, centre)
    )


@lru_cache(maxsize=8)
def _get_cached_pixel_rays(
    width: int,
    height: int,
    profile: RadialProfile,
    stretch: tuple[FloatPair, FloatPair],
    centre: FloatPair,
) -> RayPlanes:
    camera = Fisheye(width=width, height=height, profile=profile, stretch=stretch, centre=centre)
    return compute_pixel_rays(camera)


def compute_pixel_rays(camera: Camera) -> RayPlanes:
    """Compute `get_pixel_rays` for any camera, without caching. Invalid pixels get zero rays."""
    rays, valid = camera.rays(np.indices((camera.width, camera.height), np.float32).T)
    planes = np.ascontiguousarray((rays * valid[..., None]).transpose(2, 0, 1))
    planes.flags.writeable = False
    return planes[0], planes[1], planes[2]


def model_lens(size: int) -> Fisheye:
    """Return the networks' input camera. Equal-area projection gives distant legs more pixels."""
    return build_equisolid_camera(size, FIELD_OF_VIEW_DEG)
