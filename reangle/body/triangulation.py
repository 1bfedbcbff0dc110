"""World positions of joints from one or more cameras, to initialise a fit."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from reangle.body.observations import View
from reangle.body.skeleton import PARENTS

_SMOOTHING_TIME_S = 0.05
_RADIAL_WEIGHT = 0.01  # of one camera's distance to a joint, relative to its ray
_OUTLIER_SCALE_M = 0.1
_ITERATION_COUNT = 5


def lift_joints(view: View, rest_joints: Float[np.ndarray, "24 3"]) -> Float[np.ndarray, "t 24 3"]:
    """Return the joints on their rays, at the distance that gives the skeleton's total length."""
    rays = view.joint_rays
    slopes = np.vecdot(rays, view.forward_directions[:, None]).clip(0.1)
    depths = view.observations.joint_depths * view.camera.pixel_angle
    offsets = rays * ((slopes.mean(1, keepdims=True) + depths) / slopes)[..., None]
    rest_length, lengths = (
        np.linalg.norm((joints - joints[..., PARENTS, :])[..., 1:, :], axis=-1).sum(-1)
        for joints in (rest_joints, offsets)
    )
    return view.position + offsets * (rest_length / lengths)[:, None, None]


def triangulate_joints(
    views: Sequence[View],
    timestamps: Float[np.ndarray, "t"],
    rest_joints: Float[np.ndarray, "24 3"],
) -> Float[np.ndarray, "t 24 3"]:
    """Return smooth joints for every frame, by robust least squares over the cameras' rays.

    With one camera, they are those of `lift_joints`. Frames without a detection are interpolated.
    """
    lifted = np.array([lift_joints(view, rest_joints) for view in views])
    is_detected = np.isfinite(lifted).all((2, 3))
    frames = np.flatnonzero(is_detected.any(0))
    rays = np.nan_to_num([view.joint_rays[frames] for view in views])
    lifted, weights = np.nan_to_num(lifted[:, frames]), is_detected[:, frames, None] * np.ones(1)
    precisions = np.eye(3) - (1 - _RADIAL_WEIGHT) * rays[..., None] * rays[..., None, :]
    for _ in range(_ITERATION_COUNT):
        weighted = weights[..., None, None] * precisions
        rhs = np.matvec(weighted, lifted).sum(0)
        joints = np.linalg.solve(weighted.sum(0), rhs[..., None])[..., 0]
        squared_errors = np.vecdot(joints - lifted, np.matvec(precisions, joints - lifted))
        weights = is_detected[:, frames, None] / (1 + squared_errors / _OUTLIER_SCALE_M**2)

    def smooth_joints(timestamp: float) -> np.ndarray:
        exponents = ((timestamps[frames] - timestamp) / _SMOOTHING_TIME_S) ** 2 / 2
        nearby = exponents < exponents.min() + 8
        return np.average(joints[nearby], 0, np.exp(exponents.min() - exponents[nearby]))

    return np.array([smooth_joints(timestamp) for timestamp in timestamps])
