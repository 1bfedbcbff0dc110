"""Camera placement protocols for view pairs. Angles are in degrees."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from reangle.geometry.cameras import (
    Pinhole,
    angles_to_direction,
    compute_levelling_transform,
    compute_orbit_transform,
    look_at,
)
from reangle.geometry.cropping import CROP_MARGIN, Crop, compute_orbit_distance
from reangle.rendering.mesh import Mesh, compute_bounding_box
from reangle.rendering.scene import View

PAPER_TARGET_YAWS_DEG = tuple(yaw for yaw in range(-90, 81, 10) if yaw)
REAR_TARGET_YAWS_DEG = tuple(range(100, 261, 10))
RIGID_TARGET_YAWS_DEG = tuple(range(-180, 171, 20))
PAPER_FRAME_WIDTH_M = 2.2  # frame width at the pivot, in the paper's protocol
PAPER_NORMALISED_FOCAL = 2.0  # in frame widths


@dataclass(frozen=True)
class CameraPair:
    """A source camera and the orbit that defines the target camera."""

    source_camera: Pinhole
    source_yaw: float  # of the source camera; 0 faces the subject
    relative_yaw: float
    pivot: np.ndarray | None = None  # world frame; by default, behind the visible surface
    window: tuple[slice, slice] | None = None  # rows and columns inside a truncated photo
    is_level: bool = True

    @property
    def up(self) -> Float[np.ndarray, "3"]:
        """The world's up vector in the source camera's frame."""
        return self.source_camera.world_to_camera[:3, 1]

    def compute_frame_mask(self) -> Bool[np.ndarray, "h w"]:
        """Return the mask of crop pixels that lie inside `window`."""
        mask = np.zeros((self.source_camera.height, self.source_camera.width), bool)
        mask[self.window or ...] = True
        return mask

    def contains(self, pixels: Float[np.ndarray, "*n 2"]) -> Bool[np.ndarray, "*n"]:
        """Return whether each (x, y) is inside the photo. Untruncated sides are unbounded."""
        x, y = np.moveaxis(np.rint(pixels).clip(0, self.source_camera.width - 1).astype(int), -1, 0)
        return self.compute_frame_mask()[y, x]

    def compute_orbit_distance(self, source: View) -> float:
        """Return the orbit radius in metres, from `pivot` or else from the depth of `source`."""
        if self.pivot is None:
            depth = source.depth
            if not self.is_level:
                forward = compute_levelling_transform(self.up)[2, :3].tolist()
                depth = depth * sum(
                    map(np.multiply, forward, self.source_camera.get_pixel_rays(), strict=True)
                )
            return compute_orbit_distance(depth[self.window or ...], self.source_camera)
        return float(np.linalg.norm(self.pivot - self.source_camera.position))

    def build_target_camera(self, distance: float) -> Pinhole:
        """Return the source camera orbited by `relative_yaw` at a radius of `distance` metres."""
        if self.pivot is None:
            levelling = np.eye(4) if self.is_level else compute_levelling_transform(self.up)
            orbit = levelling.T @ compute_orbit_transform(self.relative_yaw, distance) @ levelling
            pose = orbit @ self.source_camera.world_to_camera
        else:
            elevation = np.degrees(
                np.arcsin((self.source_camera.position - self.pivot)[1] / distance)
            )
            eye = self.pivot + distance * angles_to_direction(
                self.source_yaw + self.relative_yaw, elevation
            )
            pose = look_at(eye, self.pivot)
        return self.source_camera.with_extrinsics(pose)


def build_orbit_camera_pair(
    meshes: Sequence[Mesh],
    size: int,
    yaw: float,
    relative_yaw: float,
    elevation: float,
    fit_to_subject: bool,
) -> CameraPair:
    """Return a pair with a fixed focal length that orbits the centre of the bounding box.

    `fit_to_subject` scales the frame to the subject instead of `PAPER_FRAME_WIDTH_M`.
    """
    low, high = compute_bounding_box(mesh.vertices for mesh in meshes)
    pivot = (low + high) / 2
    width = 1.05 * float(np.linalg.norm(high - low)) if fit_to_subject else PAPER_FRAME_WIDTH_M
    eye = pivot + PAPER_NORMALISED_FOCAL * width * angles_to_direction(yaw, elevation)
    return CameraPair(
        Pinhole.from_focal(size, PAPER_NORMALISED_FOCAL * size, look_at(eye, pivot)),
        yaw,
        relative_yaw,
        pivot,
    )


def sample_photo_camera_pair(
    meshes: Sequence[Mesh],
    size: int,
    relative_yaw: float | None,
    rear_probability: float,
    rng: np.random.Generator,
) -> CameraPair:
    """Sample a photographic source camera, cropped to the person as in `reangle turn`.

    The camera is level with a shifted principal point, so an upright person has constant depth for
    any horizon height. If `relative_yaw` is None, it is sampled, and exceeds 90° with
    probability `rear_probability`.
    """
    yaw = rng.normal(0, 22) if rng.random() < 0.85 else rng.uniform(-180, 180)
    sampled_yaw = sample_relative_yaw(rear_probability, rng)
    points = np.concatenate([mesh.vertices[::4] for mesh in meshes])
    low, high = compute_bounding_box([points])
    is_full_body = rng.random() < 0.85
    if not is_full_body:
        low[1] += rng.uniform(0.15, 0.6) * (high[1] - low[1])
        points = points[points[:, 1] >= low[1]]
    look_target = (low + high) / 2
    look_target[1] = low[1] + rng.triangular(0.2, 0.6, 1.05) * (high[1] - low[1])
    distance = (high - low).max() * np.exp(rng.triangular(*np.log([1.3, 2.1, 5.0])))
    camera = Pinhole.from_focal(
        size, size, look_at(look_target + distance * angles_to_direction(yaw), look_target)
    )

    box = compute_bounding_box([camera.project(camera.transform_to_camera(points))[0]])
    crop = sample_crop(box, rng)
    window = None if is_full_body else np.s_[: round((box[1, 1] - crop.top) / crop.size * size), :]
    relative_yaw = sampled_yaw if relative_yaw is None else relative_yaw
    return CameraPair(crop.build_camera(camera, size), yaw, relative_yaw, window=window)


def sample_relative_yaw(rear_probability: float, rng: np.random.Generator) -> float:
    """Sample a yaw of either sign that exceeds 90° with probability `rear_probability`."""
    return float(
        rng.choice([-1, 1]) * (rng.uniform(0, 90) + 90 * (rng.random() < rear_probability))
    )


def sample_crop(box: Float[np.ndarray, "2 2"], rng: np.random.Generator) -> Crop:
    """Return the crop that `reangle turn` takes around `box`, with jitter."""
    crop = Crop.from_box(box, CROP_MARGIN * rng.uniform(0.97, 1.06))
    jitter = rng.normal(0, 0.005 * crop.size, 2)
    return Crop(crop.left + jitter[0], crop.top + jitter[1], crop.size)
