"""The `Motion` protocol, and the placement of a pose on the ground plane."""

from typing import Protocol

import numpy as np
from jaxtyping import Float

from reangle.body.skeleton import JOINTS, Pose, compute_posed_joints
from reangle.geometry.rotations import axis_angle_to_matrix, matrix_to_axis_angle

_FOOT_JOINTS = [
    JOINTS.index(name) for name in ("left_ankle", "right_ankle", "left_foot", "right_foot")
]
_LEFT_TORSO_JOINTS = [JOINTS.index("left_hip"), JOINTS.index("left_shoulder")]
_RIGHT_TORSO_JOINTS = [JOINTS.index("right_hip"), JOINTS.index("right_shoulder")]
_LARGE_RADIUS_SUFFIXES = ("pelvis", "hip", "spine1", "spine2", "spine3", "head")
# The distance from each joint to the body surface, for ground contact.
_JOINT_RADII_M = np.array(
    [0.1 if name.endswith(_LARGE_RADIUS_SUFFIXES) else 0.05 for name in JOINTS]
)


class Motion(Protocol):
    """A pose as a function of time."""

    @property
    def duration(self) -> float:
        """The duration in seconds."""

    def pose(self, seconds: float) -> Pose:
        """Return the pose at `seconds`, from 0 to `duration`."""


def compute_ground_clearance(
    posed_joints: Float[np.ndarray, "*t 24 3"], joints: Float[np.ndarray, "24 3"]
) -> Float[np.ndarray, "*t"]:
    """Return the height of the body's lowest point above y = 0, in metres.

    The rest `joints` must stand on y = 0.
    """
    radii = _JOINT_RADII_M.copy()
    radii[_FOOT_JOINTS] = joints[_FOOT_JOINTS, 1]
    return (posed_joints[..., 1] - radii).min(-1)


def compute_heading(posed_joints: Float[np.ndarray, "*t 24 3"]) -> Float[np.ndarray, "*t"]:
    """Return the yaw of the hips and shoulders, in radians about y from +z."""
    lateral_axis = (
        posed_joints[..., _LEFT_TORSO_JOINTS, :] - posed_joints[..., _RIGHT_TORSO_JOINTS, :]
    ).sum(-2)
    return np.arctan2(-lateral_axis[..., 2], lateral_axis[..., 0])


def placed(pose: Pose, joints: Float[np.ndarray, "24 3"]) -> Pose:
    """Return `pose` facing +z, with the pelvis above the origin and the body on the ground."""
    posed_joints = compute_posed_joints(joints, Pose(pose.rotations, np.zeros(3)))
    rotations = pose.rotations.copy()
    rotations[0] = matrix_to_axis_angle(
        axis_angle_to_matrix((0, -float(compute_heading(posed_joints)), 0))
        @ axis_angle_to_matrix(rotations[0])
    )
    return Pose(
        rotations,
        -np.array([joints[0, 0], compute_ground_clearance(posed_joints, joints), joints[0, 2]]),
    )
