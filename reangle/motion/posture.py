"""Postures: foot targets and upper-body rotations, from which IK solves the legs."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from reangle.body.skeleton import JOINTS, Pose
from reangle.geometry.rotations import (
    Vector,
    axis_angle_to_matrix,
    matrix_to_axis_angle,
    solve_two_bone_ik,
)

SPINE_JOINTS = [JOINTS.index(name) for name in ("spine1", "spine2", "spine3")]
NECK_JOINTS = [JOINTS.index(name) for name in ("neck", "head")]
SIDES = ("left", "right")
LEG_CHAINS = [
    [JOINTS.index(f"{side}_{name}") for name in ("hip", "knee", "ankle", "foot")] for side in SIDES
]
ARM_CHAINS = [
    [JOINTS.index(f"{side}_{name}") for name in ("collar", "shoulder", "elbow", "wrist")]
    for side in SIDES
]
_MAX_LEG_EXTENSION = 0.9997  # fraction of the leg length: 3° of knee flexion
_FORWARD_AXIS = np.array([0.0, 0.0, 1.0])


def compute_body_scale(joints: Float[np.ndarray, "24 3"]) -> float:
    """Return the skeleton's scale relative to a person of 1.7 m, the reference for all lengths."""
    return float(joints[ARM_CHAINS[0][1], 1]) / 1.38


@dataclass(frozen=True)
class FootTarget:
    """A foot's placement relative to the point below its hip at rest, in metres and radians."""

    x: float = 0.0
    z: float = 0.0
    yaw: float = 0.0
    pitch: float = 0.0  # positive raises the heel
    lift: float = 0.0


@dataclass(frozen=True)
class Posture:
    """A pose whose legs are specified by foot targets instead of rotations."""

    rotations: Float[np.ndarray, "24 3"]  # those of the legs are ignored
    pelvis_offset: Vector  # the pelvis is lowered further if a foot is out of reach
    foot_targets: tuple[FootTarget, FootTarget]
    # Metres over which that lowering is smoothed, so that a knee does not straighten abruptly.
    ik_softness: float = 0.0

    def solve_leg_ik(self, joints: Float[np.ndarray, "24 3"]) -> Pose:
        """Return the pose in which a skeleton with the rest `joints` reaches `foot_targets`."""
        scale, rotations = compute_body_scale(joints), self.rotations.copy()
        pelvis_rotation = axis_angle_to_matrix(rotations[0])
        translation = self.pelvis_offset * scale
        leg_targets = []
        for leg, foot in zip(LEG_CHAINS, self.foot_targets, strict=True):
            hip, knee, ankle, ball = joints[leg]
            yaw_rotation = axis_angle_to_matrix((0, foot.yaw, 0))
            foot_rotation = yaw_rotation @ axis_angle_to_matrix((foot.pitch, 0, 0))
            # The foot pivots on its ball for a positive pitch, and on its heel otherwise.
            pivot = ball - ankle if foot.pitch > 0 else np.array([0, -ankle[1], -0.04 * scale])
            ankle_position = (
                hip[0] + foot.x * scale,
                ankle[1] + foot.lift * scale,
                ankle[2] + foot.z * scale,
            )
            target = (
                ankle_position
                + (yaw_rotation - foot_rotation) @ pivot
                - joints[0]
                - pelvis_rotation @ (hip - joints[0])
            )
            dx, dz = target[0] - translation[0], target[2] - translation[2]
            horizontal_squared = dx**2 + dz**2
            max_reach = _MAX_LEG_EXTENSION * (math.dist(hip, knee) + math.dist(knee, ankle))
            excess = (
                translation[1] - target[1] - math.sqrt(max(max_reach**2 - horizontal_squared, 0))
            )
            translation[1] -= (excess + math.hypot(excess, self.ik_softness)) / 2
            leg_targets.append((knee - hip, ankle - knee, target, foot_rotation))

        for leg, foot, (thigh, shin, target, foot_rotation) in zip(
            LEG_CHAINS, self.foot_targets, leg_targets, strict=True
        ):
            # The pole vector follows the toes, and tilts upwards as the leg extends forwards.
            target = target - translation
            pole = np.array([math.sin(foot.yaw), 0, math.cos(foot.yaw)])
            pole[1] = max(target @ pole, 0) / scale * 2
            thigh_rotation, knee_rotation = solve_two_bone_ik(
                thigh, shin, _FORWARD_AXIS, target, pole
            )
            rotations[leg[0]] = matrix_to_axis_angle(pelvis_rotation.T @ thigh_rotation)
            rotations[leg[1]] = knee_rotation
            rotations[leg[2]] = matrix_to_axis_angle(
                (thigh_rotation @ axis_angle_to_matrix(knee_rotation)).T @ foot_rotation
            )
            rotations[leg[3]] = -max(foot.pitch, 0) * math.exp(-foot.lift / 0.03), 0, 0
        return Pose(rotations, translation)
