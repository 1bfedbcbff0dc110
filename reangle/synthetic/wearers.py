"""Pose and clothing augmentations for the wearer of an egocentric camera."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from reangle.body.skeleton import Pose
from reangle.geometry.rotations import axis_angle_to_matrix, matrix_to_axis_angle
from reangle.motion import arm_poses
from reangle.motion.arms import ArmSolver, HandContact
from reangle.motion.builtin import builtin_motion
from reangle.motion.motion import placed
from reangle.motion.posture import ARM_CHAINS, LEG_CHAINS, NECK_JOINTS
from reangle.people.character import Character, Part
from reangle.sampling import sample_weighted

LOW_POSE_PROBABILITY = 0.1  # of replacing the pose with sitting or squatting
HAND_ACTIVITY_PROBABILITY = 0.25  # of posing the hands in front of the body
DARK_CLOTHING_PROBABILITY = 0.3  # of tinting all garments nearly black

_LOW_ACTION_WEIGHTS = {"sitting": 0.7, "squatting": 0.3}
_JITTERED_JOINTS = [joint for limb in (*ARM_CHAINS, *LEG_CHAINS) for joint in limb]


def augment_wearer_pose(character: Character, pose: Pose, rng: Generator) -> Pose:
    """Return `pose` with random hand activity, head rotation and limb jitter."""
    if rng.random() < LOW_POSE_PROBABILITY:
        motion = builtin_motion(rng, character.joints, sample_weighted(rng, _LOW_ACTION_WEIGHTS))
        pose = motion.pose(rng.uniform(0, motion.duration))
    rotations = pose.rotations.copy()
    if rng.random() < HAND_ACTIVITY_PROBABILITY:
        arms = [ArmSolver(character.joints, rotations, side) for side in rng.permutation(2)]
        samplers = (
            _sample_two_handed_pose,
            _sample_two_handed_pose,
            arm_poses.combine_samplers(arm_poses.sample_talking),
            arm_poses.combine_samplers(arm_poses.sample_reaching, arm_poses.sample_talking),
        )
        samplers[rng.integers(len(samplers))](rng, *arms)
    if rng.random() < 0.6:
        gaze = rng.normal(0, (0.08, 0.13, 0.04))
        neck_flexion = np.array([rng.uniform(-0.1, 0.35), 0, 0])
        for joint, offset in zip(
            NECK_JOINTS, (gaze + neck_flexion, gaze - neck_flexion), strict=True
        ):
            rotations[joint] = matrix_to_axis_angle(
                axis_angle_to_matrix(offset) @ axis_angle_to_matrix(rotations[joint])
            )
    rotations[_JITTERED_JOINTS] += rng.normal(0, 0.07 * rng.random(), (len(_JITTERED_JOINTS), 3))
    return placed(Pose(rotations, pose.translation), character.joints)


def _sample_two_handed_pose(rng: Generator, first_arm: ArmSolver, second_arm: ArmSolver) -> None:
    """Pose both hands near one point, as in reading, typing, carrying or stretching."""
    lateral, up, forward = rng.uniform((-0.1, -0.42, 0.24), (0.1, 0.0, 0.55))
    half_separation = 0.04 + 0.2 * rng.random() ** 2
    for arm, outward in (
        (first_arm, half_separation + lateral),
        (second_arm, half_separation - lateral),
    ):
        elbow = rng.uniform(0.2, 1), -1.0, -0.3
        fingers = rng.uniform(-0.8, 0.1), rng.normal(0, 0.3), 1.0
        palm = -0.7, rng.uniform(-1.5, 1), 0.0
        arm.solve_contact(
            HandContact("chest", (outward, up, forward), elbow, fingers, palm),
            rng.normal(0, 0.03, 3),
        )


def darken_garments(character: Character, rng: Generator) -> Character:
    """Tint the garments nearly black with probability `DARK_CLOTHING_PROBABILITY`."""
    if rng.random() >= DARK_CLOTHING_PROBABILITY:
        return character

    def darken_part(part: Part) -> Part:
        material = part.mesh.material
        tint = rng.uniform(0.1, 0.3) * (0.2 * material.base.tint + 0.8 * material.base.tint.mean(0))
        tint[:, 3] += rng.uniform(0.02, 0.1)
        material = replace(material, base=replace(material.base, tint=tint.astype(np.float32)))
        return replace(part, mesh=replace(part.mesh, material=material))

    parts = (darken_part(part) if part.garment else part for part in character.parts)
    return replace(character, parts=tuple(parts))
