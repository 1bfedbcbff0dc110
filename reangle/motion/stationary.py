"""Stationary actions: the feet are fixed, and the body is interpolated between keyframes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from reangle.body.skeleton import JOINTS, Pose
from reangle.geometry.rotations import Vector
from reangle.motion.arm_poses import ArmPoseSampler
from reangle.motion.arms import ArmSolver
from reangle.motion.posture import ARM_CHAINS, NECK_JOINTS, SPINE_JOINTS, FootTarget, Posture
from reangle.sampling import sample_weighted

FootTargets = tuple[FootTarget, FootTarget]

_TRANSITION_FRACTION = 0.35  # fraction of each keyframe interval spent interpolating
_SWAY_JOINTS = [SPINE_JOINTS[1], *NECK_JOINTS, ARM_CHAINS[0][2], ARM_CHAINS[1][2]]


@dataclass(frozen=True)
class TrunkPose:
    """The pelvis offset in metres, and total axis-angles of the pelvis, spine and neck."""

    pelvis_offset: Vector
    pelvis: Vector
    spine: Vector
    neck: Vector


def sample_standing_feet(rng: Generator) -> FootTargets:
    """Sample left and right foot targets for standing, occasionally wide or staggered."""
    lateral_offset = rng.uniform(-0.04, 0.025) if rng.random() < 0.8 else rng.uniform(0.02, 0.13)
    forward_offset = rng.normal(0, 0.025 if rng.random() < 0.7 else 0.08)
    left_yaw, right_yaw = rng.uniform(0, 0.32, 2)
    return FootTarget(lateral_offset, forward_offset, left_yaw), FootTarget(
        -lateral_offset, -forward_offset, -right_yaw
    )


def sample_squatting_feet(rng: Generator) -> FootTargets:
    """Sample symmetric foot targets for a squat, with the heels flat or raised."""
    lateral_offset, yaw, pitch = rng.uniform((0.0, 0.1, -0.4), (0.13, 0.45, 0.5))
    return FootTarget(lateral_offset, 0, yaw, max(pitch, 0)), FootTarget(
        -lateral_offset, 0, -yaw, max(pitch, 0)
    )


def sample_sitting_feet(rng: Generator) -> FootTargets:
    """Sample left and right foot targets in front of a seat."""
    lateral_offset, yaw, forward_offset = rng.uniform((-0.04, 0, 0.3), (0.09, 0.25, 0.5))
    left_z, right_z = forward_offset + rng.uniform(-0.07, 0.07, 2)
    return FootTarget(lateral_offset, left_z, yaw), FootTarget(-lateral_offset, right_z, -yaw)


def _sample_gaze(rng: Generator) -> Vector:
    """Sample a neck axis-angle, biased towards looking ahead as in photographs."""
    return rng.uniform((-0.25, -0.9, -0.2), (0.4, 0.9, 0.2)) * (0.3 if rng.random() < 0.6 else 1)


def sample_upright_trunk(rng: Generator, feet: FootTargets) -> TrunkPose:
    """Sample an upright trunk. Weight on one leg raises that hip, and the spine compensates."""
    weight_shift = rng.uniform(-1, 1) * (0.1 if rng.random() < 0.55 else 1)
    stagger = feet[0].z - feet[1].z
    pelvis_offset = np.array(
        [
            weight_shift * (0.04 + 0.3 * feet[0].x),
            0.05,
            0.3 * weight_shift * stagger + rng.uniform(0, 0.025),
        ]
    )
    pelvis = np.array([rng.uniform(-0.03, 0.03), -0.5 * stagger, 0.07 * weight_shift])
    spine = rng.normal(0, (0.035, 0.08, 0.015)) - pelvis * (1, 0.7, 1.6)
    return TrunkPose(pelvis_offset, pelvis, spine, _sample_gaze(rng))


def sample_leaning_trunk(rng: Generator, feet: FootTargets) -> TrunkPose:
    """Sample a trunk that is flexed, twisted and tilted, as when reaching."""
    flexion = rng.uniform(-0.12, 0.25) if rng.random() < 0.7 else rng.uniform(0.3, 1.4)
    twist, tilt = rng.uniform((-0.5, -0.25), (0.5, 0.25))
    pelvis_offset = np.array(
        [0.08 * tilt, 0.02 - rng.uniform(0, 0.07) * max(flexion, 0), -0.1 * flexion]
    )
    pelvis = np.array([0.55 * flexion, 0.25 * twist, 0])
    spine = np.array([0.45 * flexion, 0.75 * twist, tilt])
    return TrunkPose(pelvis_offset, pelvis, spine, _sample_gaze(rng) - (0.25 * flexion, 0, 0))


def sample_squatting_trunk(rng: Generator, feet: FootTargets) -> TrunkPose:
    """Sample a squat of random depth, with the pelvis moved back and the trunk flexed."""
    depth = rng.uniform(0.2, 1)
    flexion = rng.uniform(0.5, 0.85) * math.sqrt(depth)
    backward_offset = (0.2 - 0.25 * feet[0].pitch) * math.sin(2 * depth)
    pelvis, spine = np.array([0.6 * flexion, 0, 0]), rng.normal((0.4 * flexion, 0, 0), 0.05)
    neck = _sample_gaze(rng) * 0.6 - (0.6 * flexion, 0, 0)
    return TrunkPose(np.array([0, -0.5 * depth, -backward_offset]), pelvis, spine, neck)


def sample_sitting_trunk(rng: Generator, feet: FootTargets) -> TrunkPose:
    """Sample a seated trunk with a random slouch and lean."""
    slouch, lean = rng.uniform((0, -0.12), (0.25, 0.2))
    pelvis, spine = np.array([-slouch, 0, 0]), rng.normal((slouch + lean, 0, 0), (0.02, 0.1, 0.03))
    return TrunkPose(np.array([0, -0.37, 0]), pelvis, spine, _sample_gaze(rng) - (0.6 * lean, 0, 0))


class StationaryMotion:
    """A `Motion` with fixed feet. Keyframes are seeded by index, so `pose` takes constant time."""

    def __init__(
        self,
        rng: Generator,
        joints: Float[np.ndarray, "24 3"],
        duration: float,
        *,
        sample_feet: Callable[[Generator], FootTargets],
        sample_trunk: Callable[[Generator, FootTargets], TrunkPose],
        arm_samplers: Mapping[ArmPoseSampler, float],
        keyframe_interval: float,
    ) -> None:
        self.duration = duration
        self._joints, self._sample_trunk, self._arm_samplers = joints, sample_trunk, arm_samplers
        self._foot_targets = sample_feet(rng)
        self._keyframe_interval = keyframe_interval * rng.uniform(0.85, 1.2)
        self._seed = int(rng.integers(2**62))
        self._sway_frequencies, self._sway_phases = rng.uniform(0.5, 2.0, (2, len(_SWAY_JOINTS), 3))

    def pose(self, seconds: float) -> Pose:
        """Return the pose at `seconds`: interpolated keyframes plus a small periodic sway."""
        index, phase = divmod(seconds / self._keyframe_interval, 1)
        rotations, pelvis_offset = self._sample_keyframe(int(index))
        if phase > 1 - _TRANSITION_FRACTION:
            weight = (
                1 - math.cos(math.pi * (phase - 1 + _TRANSITION_FRACTION) / _TRANSITION_FRACTION)
            ) / 2
            next_rotations, next_offset = self._sample_keyframe(int(index) + 1)
            rotations = _interpolate_keyframes(rotations, next_rotations, weight)
            pelvis_offset = pelvis_offset + weight * (next_offset - pelvis_offset)
        rotations[_SWAY_JOINTS] += 0.012 * np.sin(
            self._sway_frequencies * seconds + 4 * self._sway_phases
        )
        return Posture(rotations, pelvis_offset, self._foot_targets).solve_leg_ik(self._joints)

    def _sample_keyframe(self, index: int) -> tuple[Float[np.ndarray, "24 3"], Vector]:
        rng = np.random.default_rng(self._seed + index)
        trunk = self._sample_trunk(rng, self._foot_targets)
        rotations = np.zeros((len(JOINTS), 3))
        rotations[0] = trunk.pelvis
        rotations[SPINE_JOINTS] = trunk.spine / len(SPINE_JOINTS)
        rotations[NECK_JOINTS] = trunk.neck / len(NECK_JOINTS)
        first_side = int(rng.random() < 0.5)
        arms = (ArmSolver(self._joints, rotations, side) for side in (first_side, 1 - first_side))
        sample_weighted(rng, self._arm_samplers)(rng, *arms)
        return rotations, trunk.pelvis_offset


def _interpolate_keyframes(
    start: Float[np.ndarray, "24 3"], end: Float[np.ndarray, "24 3"], weight: float
) -> Float[np.ndarray, "24 3"]:
    """Interpolate linearly, abducting and extending an arm that moves far so it clears the body."""
    rotations = start + weight * (end - start)
    for lateral_sign, (_, shoulder, elbow, _) in zip((1, -1), ARM_CHAINS, strict=True):
        arc_weight = 4 * weight * (1 - weight) * min(math.dist(start[shoulder], end[shoulder]), 1)
        rotations[shoulder, 2] += 0.25 * arc_weight * lateral_sign
        rotations[elbow] *= 1 - 0.45 * arc_weight
    return rotations
