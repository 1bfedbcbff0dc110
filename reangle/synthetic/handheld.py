"""Handheld camera sampling: pitch, roll, close range and truncation of the subject."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from reangle.geometry.cameras import Pinhole, angles_to_direction, look_at
from reangle.geometry.rotations import axis_angle_to_matrix
from reangle.rendering.mesh import Mesh, compute_bounding_box
from reangle.synthetic.protocols import CameraPair, sample_crop, sample_relative_yaw

FRONTAL_FRACTION = 0.78  # the remaining cameras have uniform yaw
LEVEL_FRACTION = 0.3  # fraction of cameras with zero pitch and roll
DISTANCE_RANGE = 0.95, 1.9, 5.0  # minimum, mode and maximum, relative to the framed extent
EYE_HEIGHT_RANGE_M = 0.3, 1.45, 1.9
RAISED_FRACTION, RAISED_HEIGHT_RANGE_M = 0.06, (1.8, 3.2)
MAX_ELEVATION_DEG = 35.0
# Per image edge (left, top, right, bottom): probability and maximum fraction of truncation.
TRUNCATION_PROBABILITIES = 0.02, 0.02, 0.02, 0.17
MAX_TRUNCATION_FRACTIONS = 0.25, 0.08, 0.25, 0.62
MIN_POINT_COUNT = 100  # minimum number of vertices to estimate a truncated subject's bounding box


def sample_handheld_camera_pair(
    meshes: Sequence[Mesh],
    size: int,
    relative_yaw: float | None,
    rear_probability: float,
    rng: Generator,
) -> CameraPair:
    """Sample a source camera, cropped as in `reangle turn`, that orbits about the vertical.

    `relative_yaw` is in degrees. If it is None, it is sampled, and exceeds 90° with
    probability `rear_probability`.
    """
    yaw = rng.normal(0, 24) if rng.random() < FRONTAL_FRACTION else rng.uniform(-180, 180)
    if relative_yaw is None:
        relative_yaw = sample_relative_yaw(rear_probability, rng)
    truncations = (
        (rng.random(4) < TRUNCATION_PROBABILITIES)
        * rng.uniform(0.1, 1, 4)
        * MAX_TRUNCATION_FRACTIONS
    )
    points = np.concatenate([mesh.vertices for mesh in meshes])
    points = points[:: 4 if len(points) > 40 * MIN_POINT_COUNT else 1]
    bounds = compute_bounding_box([points])
    bounds[0, 1] += truncations[3] * (bounds[1, 1] - bounds[0, 1])
    camera = Pinhole.from_focal(size, size, _sample_camera_pose(bounds, yaw, rng))

    pixels, in_front = camera.project(camera.transform_to_camera(points))
    pixels = pixels[in_front]
    box = compute_bounding_box([pixels])
    window = box + np.ptp(box, axis=0) * truncations.reshape(2, 2) * [[1], [-1]]
    pixels = pixels[((pixels >= window[0]) & (pixels <= window[1])).all(1)]
    crop = sample_crop(
        compute_bounding_box([pixels]) if len(pixels) >= MIN_POINT_COUNT else window, rng
    )
    edges = ((window - (crop.left, crop.top)) / crop.size * size).round().clip(0, size).ravel()
    left, top, right, bottom = (
        int(edge) if truncation else None
        for edge, truncation in zip(edges, truncations, strict=True)
    )
    window_px = np.s_[top:bottom, left:right] if truncations.any() else None
    return CameraPair(
        crop.build_camera(camera, size), yaw, relative_yaw, window=window_px, is_level=False
    )


def _sample_camera_pose(
    bounds: Float[np.ndarray, "2 3"], yaw: float, rng: Generator
) -> Float[np.ndarray, "4 4"]:
    """Return a world-to-camera transform that frames the box with corners `bounds`."""
    centre, extents = bounds.mean(0), bounds[1] - bounds[0]
    distance = extents.max() * np.exp(rng.triangular(*np.log(DISTANCE_RANGE)))
    distance = max(distance, 0.75 * extents.max() + np.hypot(extents[0], extents[2]) / 2)
    eye = centre + distance * angles_to_direction(yaw)
    if rng.random() < LEVEL_FRACTION:
        eye[1] = centre[1] = bounds[0, 1] + rng.triangular(0.25, 0.55, 1.0) * extents[1]
        return look_at(eye, centre)
    is_raised = rng.random() < RAISED_FRACTION
    eye[1] = (
        rng.uniform(*RAISED_HEIGHT_RANGE_M) if is_raised else rng.triangular(*EYE_HEIGHT_RANGE_M)
    )
    max_height_offset = distance * np.tan(np.radians(MAX_ELEVATION_DEG))
    eye[1] = np.clip(eye[1], centre[1] - max_height_offset, centre[1] + max_height_offset)
    centre[1] += np.clip(rng.normal(0, 0.08), -0.2, 0.2) * extents[1]
    roll = np.eye(4)
    roll[:3, :3] = axis_angle_to_matrix(
        (0, 0, np.radians(rng.normal(0, rng.choice([1.0, 1.5, 2.5, 6.0]))))
    )
    return roll @ look_at(eye, centre)
