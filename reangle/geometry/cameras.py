"""Cameras with OpenCV's axes (x right, y down, z forward) and pixel centres at integers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import numba
import numpy as np
from jaxtyping import Bool, Float, Float32
from numpy.typing import ArrayLike

RayPlanes = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Camera(ABC):
    """A projection model and its extrinsics. `project` and `rays` use camera coordinates."""

    width: int
    height: int
    world_to_camera: Float[np.ndarray, "4 4"] = field(default_factory=lambda: np.eye(4))

    @abstractmethod
    def project(
        self, points: Float[np.ndarray, "*n 3"]
    ) -> tuple[Float[np.ndarray, "*n 2"], Bool[np.ndarray, "*n"]]:
        """Return each point's (x, y) in pixels, and whether it is in the field of view."""

    @abstractmethod
    def rays(
        self, pixels: Float[np.ndarray, "*n 2"]
    ) -> tuple[Float[np.ndarray, "*n 3"], Bool[np.ndarray, "*n"]]:
        """Return the point at depth 1 for each pixel, and whether that pixel is valid."""

    @abstractmethod
    def compute_depth(self, points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n"]:
        """Return each point's depth: z for a pinhole, Euclidean distance for a fisheye."""

    @abstractmethod
    def resample_sensor(self, width: int, height: int, scale: float, shift: ArrayLike) -> Self:
        """Return a `width` by `height` camera in which pixel p maps to `scale * p + shift`."""

    @abstractmethod
    def get_pixel_rays(self) -> RayPlanes:
        """Return the x, y and z of every pixel's ray, each as (height, width) float32."""

    @property
    @abstractmethod
    def pixel_angle(self) -> float:
        """The angle that a central pixel subtends, in radians."""

    @property
    def position(self) -> Float[np.ndarray, "3"]:
        return -self.world_to_camera[:3, 3] @ self.world_to_camera[:3, :3]

    def with_extrinsics(self, world_to_camera: Float[np.ndarray, "4 4"]) -> Self:
        """Return a copy with the given `world_to_camera` transform."""
        return replace(self, world_to_camera=world_to_camera)

    def transform_to_camera(self, points: Float32[np.ndarray, "n 3"]) -> Float32[np.ndarray, "n 3"]:
        """Transform `points` from world coordinates to camera coordinates."""
        return transform_points(self.world_to_camera, points)


@dataclass(frozen=True, kw_only=True)
class Pinhole(Camera):
    """An ideal perspective camera. `focal` is (fx, fy) and `centre` is (cx, cy), in pixels."""

    focal: tuple[float, float]
    centre: tuple[float, float]

    @staticmethod
    def from_focal(size: int, focal: float, world_to_camera: Float[np.ndarray, "4 4"]) -> "Pinhole":
        """Create a square camera with a central principal point. `size` and `focal` are in px."""
        centre = (size - 1) / 2
        return Pinhole(
            width=size,
            height=size,
            world_to_camera=world_to_camera,
            focal=(float(focal), float(focal)),
            centre=(centre, centre),
        )

    @property
    def intrinsics(self) -> Float[np.ndarray, "3 3"]:
        (fx, fy), (cx, cy) = self.focal, self.centre
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])

    @property
    def pixel_angle(self) -> float:
        return 1 / self.focal[0]

    def project(
        self, points: Float[np.ndarray, "*n 3"]
    ) -> tuple[Float[np.ndarray, "*n 2"], Bool[np.ndarray, "*n"]]:
        pixels, valid = _project_perspective(points.reshape(-1, 3), *self.focal, *self.centre)
        return pixels.reshape(*points.shape[:-1], 2), valid.reshape(points.shape[:-1])

    def rays(
        self, pixels: Float[np.ndarray, "*n 2"]
    ) -> tuple[Float[np.ndarray, "*n 3"], Bool[np.ndarray, "*n"]]:
        x, y = ((pixels[..., axis] - self.centre[axis]) / self.focal[axis] for axis in range(2))
        return np.stack([x, y, np.ones_like(x)], axis=-1), np.ones(x.shape, bool)

    def compute_depth(self, points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n"]:
        return points[..., 2]

    def get_pixel_rays(self) -> RayPlanes:
        x = (np.arange(self.width, dtype=np.float32) - self.centre[0]) / self.focal[0]
        y = (np.arange(self.height, dtype=np.float32) - self.centre[1]) / self.focal[1]
        shape = self.height, self.width
        return (
            np.broadcast_to(x, shape),
            np.broadcast_to(y[:, None], shape),
            np.broadcast_to(np.float32(1), shape),
        )

    def resample_sensor(self, width: int, height: int, scale: float, shift: ArrayLike) -> Self:
        fx, fy = np.multiply(self.focal, scale).tolist()
        cx, cy = np.add(np.multiply(self.centre, scale), shift).tolist()
        return replace(self, width=width, height=height, focal=(fx, fy), centre=(cx, cy))


# These two run for every mesh in every pass, and NumPy is slow over a last axis of length 3.


@numba.njit(cache=True, error_model="numpy")
def _project_perspective(
    points: np.ndarray, fx: float, fy: float, cx: float, cy: float
) -> tuple[np.ndarray, np.ndarray]:
    pixels, valid = np.empty((len(points), 2), points.dtype), np.empty(len(points), np.bool_)
    for n in range(len(points)):
        valid[n] = points[n, 2] > 1e-6
        inverse_depth = 1 / max(points[n, 2], 1e-6)
        pixels[n, 0] = points[n, 0] * inverse_depth * fx + cx
        pixels[n, 1] = points[n, 1] * inverse_depth * fy + cy
    return pixels, valid


@numba.njit(cache=True, fastmath=True)
def transform_points(
    transform: Float[np.ndarray, "4 4"], points: Float32[np.ndarray, "n 3"]
) -> Float32[np.ndarray, "n 3"]:
    """Apply the affine `transform` to `points`."""
    transformed = np.empty(points.shape, points.dtype)
    for n in range(len(points)):
        x, y, z = points[n, 0], points[n, 1], points[n, 2]
        for axis in range(3):
            rotated = transform[axis, 0] * x + transform[axis, 1] * y + transform[axis, 2] * z
            transformed[n, axis] = rotated + transform[axis, 3]
    return transformed


def look_at(eye: ArrayLike, target: ArrayLike) -> Float[np.ndarray, "4 4"]:
    """Return the world-to-camera transform at `eye` facing `target`, with world y up."""
    forward = np.subtract(target, eye, dtype=float)
    x, y, z = forward / np.linalg.norm(forward)
    yaw, cos_pitch = np.arctan2(x, z), np.hypot(x, z)
    sin, cos = np.sin(yaw), np.cos(yaw)
    transform = np.eye(4)
    transform[:3, :3] = [[-cos, 0, sin], [y * sin, -cos_pitch, y * cos], [x, y, z]]
    transform[:3, 3] = -transform[:3, :3] @ np.asarray(eye)
    return transform


def compute_levelling_transform(up: ArrayLike) -> Float[np.ndarray, "4 4"]:
    """Return the transform that removes a camera's pitch and roll, given `up` in its frame."""
    down = -np.asarray(up, float)
    right = np.cross(down, (0, 0, 1))
    right /= np.linalg.norm(right)
    transform = np.eye(4)
    transform[:3, :3] = right, down, np.cross(right, down)
    return transform


def angles_to_direction(yaw: float, elevation: float = 0.0) -> Float[np.ndarray, "3"]:
    """Return a world unit vector from angles in degrees. Yaw 0 is +z and yaw 90 is +x."""
    yaw, elevation = np.radians([yaw, elevation])
    cos_elevation = np.cos(elevation)
    return np.array([cos_elevation * np.sin(yaw), np.sin(elevation), cos_elevation * np.cos(yaw)])


def compute_orbit_transform(
    yaw: float, distance: float, elevation: float = 0.0, height: float = 0.0
) -> Float[np.ndarray, "4 4"]:
    """Return the transform from a camera's frame to its frame after an orbit.

    The camera orbits the point (0, `height`, `distance`): first `yaw` degrees to its right about
    its own y axis, then `elevation` degrees upwards.
    """
    sin_yaw, cos_yaw = np.sin(np.radians(yaw)), np.cos(np.radians(yaw))
    sin_pitch, cos_pitch = np.sin(np.radians(elevation)), np.cos(np.radians(elevation))
    transform, pivot = np.eye(4), np.array([0, height, distance])
    pitch = np.array([[1, 0, 0], [0, cos_pitch, -sin_pitch], [0, sin_pitch, cos_pitch]])
    transform[:3, :3] = pitch @ [[cos_yaw, 0, sin_yaw], [0, 1, 0], [-sin_yaw, 0, cos_yaw]]
    transform[:3, 3] = pivot - transform[:3, :3] @ pivot
    return transform
