"""Arm posing by joint angles or by inverse kinematics.

Poses are defined for the left arm, with +x lateral, and mirrored for the right.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float

from reangle.geometry.rotations import (
    Matrix,
    Vector,
    axis_angle_to_matrix,
    build_orthonormal_frame,
    matrix_to_axis_angle,
    solve_two_bone_ik,
)
from reangle.motion.posture import (
    ARM_CHAINS,
    LEG_CHAINS,
    NECK_JOINTS,
    SPINE_JOINTS,
    compute_body_scale,
)

Triple = tuple[float, float, float]
_BACKWARD_AXIS = np.array([0.0, 0.0, -1.0])
_HANGING_ROTATION = axis_angle_to_matrix((0, 0, -math.pi / 2))
_PALM_DOWN_ROTATION = build_orthonormal_frame((1, 0, 0), (0, -1, 0))
_COLLAR_COUPLING = np.array([[0, 0, 0], [0, 0, 0.2], [0, -0.2, 0]])
_WRIST_LIMITS_RAD = np.array([0.9, 0.45, 1.0])  # twist, deviation, flexion


@dataclass(frozen=True)
class HandContact:
    """A hand placed against the body. Vectors are in the frame of `body_part`."""

    body_part: Literal["hips", "chest", "head"]
    wrist_offset: Triple  # metres from the hip midpoint, shoulder midpoint or head joint
    elbow_direction: Triple
    finger_direction: Triple
    palm_normal: Triple


POCKET_CONTACT = HandContact(
    "hips", (0.185, 0.06, 0.09), (0.6, 0, -1), (-0.25, -1, 0.25), (-0.7, 0, -0.7)
)
HIP_CONTACT = HandContact(
    "hips", (0.21, 0.12, -0.01), (1, 0, -0.35), (-0.45, -0.55, 0.7), (-1, -0.4, -0.2)
)
BACK_CONTACT = HandContact(
    "hips", (0.08, 0.09, -0.155), (1, 0, -0.3), (-0.7, -0.7, -0.1), (0, 0, -1)
)
CLASPED_LOW_CONTACT = HandContact(
    "hips", (0.09, 0.07, 0.19), (1, 0, -0.5), (-0.7, -0.7, 0.2), (0, 0, -1)
)
CLASPED_HIGH_CONTACT = HandContact(
    "hips", (0.09, 0.22, 0.24), (0.7, -0.5, -0.6), (-0.8, 0, 0.6), (-0.6, 0, -0.8)
)
CROSSED_OVER_CONTACT = HandContact(
    "chest", (-0.08, -0.2, 0.22), (0.7, -1, 0.5), (-1, 0.25, -0.4), (0, 0, -1)
)
CROSSED_UNDER_CONTACT = HandContact(
    "chest", (-0.06, -0.28, 0.19), (0.8, -1, 0.3), (-1, 0, -0.3), (0, 0.3, -1)
)
CHEST_CONTACT = HandContact(
    "chest", (0.07, -0.16, 0.19), (0.7, -1, 0), (-0.8, 0.6, -0.2), (0, 0, -1)
)
CHIN_CONTACT = HandContact(
    "head", (0.03, -0.19, 0.17), (0.3, -1, 0.3), (-0.2, 1, -0.15), (-0.4, 0, -1)
)
EAR_CONTACT = HandContact("head", (0.11, -0.11, 0.09), (0.3, -1, 0.6), (0, 1, -0.4), (-1, 0, 0))
NAPE_CONTACT = HandContact("head", (0.12, 0.02, -0.075), (1, 0.4, 0.4), (-1, 0, -0.4), (-0.3, 0, 1))
BROW_CONTACT = HandContact("head", (0.12, 0.11, 0.15), (1, -0.4, 0.3), (-1, 0.2, 0.1), (0, -1, 0))
THIGH_CONTACT = HandContact("hips", (0.15, 0.105, 0.2), (0.6, 0, -1), (-0.1, -0.1, 1), (0, -1, 0))
LAP_CONTACT = HandContact(
    "hips", (0.09, 0.11, 0.19), (1, 0, -0.6), (-0.7, -0.2, 0.7), (-0.3, -1, 0)
)


def compute_collar_rotation(arm_direction: Float[np.ndarray, "*t 3"]) -> Float[np.ndarray, "*t 3"]:
    """Return the left collar's axis-angle for a unit upper-arm direction in the chest frame.

    The coupling is strongest when the arm is raised.
    """
    return arm_direction @ _COLLAR_COUPLING + np.maximum(arm_direction, 0)[..., 1:2] * (0, 0, 0.2)


class ArmSolver:
    """Writes one arm of `rotations` in place. `side` is 0 for the left and 1 for the right.

    The rotations of the pelvis, spine and neck must already be set.
    """

    def __init__(
        self, joints: Float[np.ndarray, "24 3"], rotations: Float[np.ndarray, "24 3"], side: int
    ) -> None:
        self._rotations, self._chain = rotations, ARM_CHAINS[side]
        self._mirror_signs = np.array([1, -1, -1] if side else [1, 1, 1])
        self._joints = joints * (-1, 1, 1) if side else joints
        self._scale = compute_body_scale(joints)
        self._spine_joint_rotation = axis_angle_to_matrix(
            rotations[SPINE_JOINTS[0]] * self._mirror_signs
        )

    def set_angles(
        self,
        shoulder_flexion: float,
        abduction: float,
        elbow_flexion: float,
        *,
        internal_rotation: float = 0.2,
        pronation: float = 0.2,
        wrist_flexion: float = 0.0,
    ) -> None:
        """Pose the arm by angles in radians, measured from the arm hanging beside the hip.

        A positive `internal_rotation` turns the flexed forearm towards the body.
        """
        _, shoulder, _, wrist = self._joints[self._chain]
        hip_clearance_angle = (0.245 * self._scale - shoulder[0]) / (wrist[0] - shoulder[0])
        upper_arm_rotation = axis_angle_to_matrix((-shoulder_flexion, 0, 0)) @ axis_angle_to_matrix(
            (0, 0, abduction + hip_clearance_angle)
        )
        upper_arm_rotation = (
            upper_arm_rotation
            @ axis_angle_to_matrix((0, -internal_rotation, 0))
            @ _HANGING_ROTATION
        )
        # Cancel the trunk's pitch, so that arms hang with gravity. They follow its roll and yaw.
        trunk_pitch = self._rotations[0, 0] + 3 * self._rotations[SPINE_JOINTS[0], 0]
        upper_arm_rotation = axis_angle_to_matrix((-trunk_pitch, 0, 0)) @ upper_arm_rotation
        self._write_rotations(
            compute_collar_rotation(upper_arm_rotation[:, 0]),
            upper_arm_rotation,
            (0, -elbow_flexion, 0),
            (pronation, 0, -wrist_flexion),
        )

    def solve_contact(self, contact: HandContact, jitter: Vector) -> None:
        """Place the hand at `contact` by two-bone IK, with the wrist offset by `jitter` metres."""
        collar, shoulder, elbow, wrist = self._joints[self._chain]
        part_rotation, target = self._transform_to_chest_frame(
            contact.body_part, (contact.wrist_offset + jitter) * self._scale
        )
        pole = part_rotation @ contact.elbow_direction
        arm_direction = target - shoulder + 0.2 * pole
        collar_rotation = compute_collar_rotation(arm_direction / math.hypot(*arm_direction))
        target = target - collar - axis_angle_to_matrix(collar_rotation) @ (shoulder - collar)
        upper_arm_rotation, elbow_rotation = solve_two_bone_ik(
            elbow - shoulder, wrist - elbow, _BACKWARD_AXIS, target, pole
        )
        hand = (
            part_rotation
            @ build_orthonormal_frame(contact.finger_direction, contact.palm_normal)
            @ _PALM_DOWN_ROTATION.T
        )
        hand = (upper_arm_rotation @ axis_angle_to_matrix(elbow_rotation)).T @ hand
        twist = math.atan2(hand[2, 1] - hand[1, 2], hand[1, 1] + hand[2, 2])
        _, deviation, flexion = matrix_to_axis_angle(axis_angle_to_matrix((-twist, 0, 0)) @ hand)
        self._write_rotations(
            collar_rotation, upper_arm_rotation, elbow_rotation, (twist, deviation, flexion)
        )

    def _transform_to_chest_frame(self, body_part: str, offset: Vector) -> tuple[Matrix, Vector]:
        """Return the rotation of `body_part`, and its point at `offset`, in the chest frame."""
        joints = self._joints
        origin, pivots, joint_rotation = joints[self._chain[1]], [], np.eye(3)
        if body_part == "hips":
            origin, pivots, joint_rotation = (
                joints[LEG_CHAINS[0][0]],
                SPINE_JOINTS,
                self._spine_joint_rotation.T,
            )
        elif body_part == "head":
            origin, pivots = joints[NECK_JOINTS[1]], NECK_JOINTS[::-1]
            joint_rotation = axis_angle_to_matrix(
                self._rotations[NECK_JOINTS[0]] * self._mirror_signs
            )
        part_rotation, point = np.eye(3), origin * (0, 1, 1) + offset
        for pivot in pivots:
            part_rotation, point = (
                joint_rotation @ part_rotation,
                joint_rotation @ (point - joints[pivot]) + joints[pivot],
            )
        return part_rotation, point

    def _write_rotations(
        self,
        collar: Vector,
        upper_arm_rotation: Matrix,
        elbow_rotation: Triple | Vector,
        wrist_angles: Triple,
    ) -> None:
        # The skeleton has no twist bones, so the elbow and the wrist share the forearm's twist.
        twist = min(max(wrist_angles[0] / 2, -_WRIST_LIMITS_RAD[0]), _WRIST_LIMITS_RAD[0])
        shoulder = matrix_to_axis_angle(axis_angle_to_matrix(collar).T @ upper_arm_rotation)
        elbow = matrix_to_axis_angle(
            axis_angle_to_matrix(elbow_rotation) @ axis_angle_to_matrix((twist, 0, 0))
        )
        wrist = np.minimum(
            np.maximum((twist, *wrist_angles[1:]), -_WRIST_LIMITS_RAD), _WRIST_LIMITS_RAD
        )
        self._rotations[self._chain] = (
            np.array([collar, shoulder, elbow, wrist]) * self._mirror_signs
        )
