"""Retargeting motion from a source skeleton to reangle's.

Each joint's world rotation is that of its matched source joint, times a constant offset between the
two rigs' axes. The offset comes from the zero pose if that is a standing pose. Otherwise it is
fitted over the whole clip to the rotations that the joint positions imply.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation

from reangle.body.skeleton import JOINTS, PARENTS
from reangle.geometry.rotations import (
    align_rotations,
    build_orthonormal_frames,
    normalise_vectors,
    project_to_rotations,
)
from reangle.motion import bones
from reangle.motion.arms import compute_collar_rotation
from reangle.motion.bones import STANDARD_JOINTS, compute_bone_direction
from reangle.motion.posture import ARM_CHAINS, LEG_CHAINS

WorldRotations = Float[np.ndarray, "t 24 3 3"]
JointPositions = Float[np.ndarray, "t 24 3"]

_UP_AXIS = np.array([0.0, 1.0, 0.0])
_JOINT_LIMITS_RAD = {leg[2]: 1.2 for leg in LEG_CHAINS} | {arm[3]: 2.0 for arm in ARM_CHAINS}
_MIRROR_SIGNS = ((1, 1, 1), (1, -1, -1))
MIN_SMOOTH_RATE_HZ = 12.0
_TWIST_FITTED_JOINTS = [limb[0] for limb, _ in bones.LIMBS] + [leg[1] for leg in LEG_CHAINS]


def is_standing(posed_joints: Float[np.ndarray, "*t 24 3"]) -> Bool[np.ndarray, "*t"]:
    """Return whether legs, trunk and neck are collinear, and hips and shoulders parallel."""
    trunk = bones.compute_trunk_axis(posed_joints)
    neck = normalise_vectors(
        posed_joints[..., bones.HEAD_JOINT, :]
        - posed_joints[..., bones.SHOULDER_JOINTS, :].mean(-2)
    )
    legs = [compute_bone_direction(posed_joints, end, start) for start, end in bones.LIMB_BONES[:4]]
    is_collinear = np.min([(direction * trunk).sum(-1) for direction in legs], axis=0) > 0.85
    is_parallel = np.linalg.norm(bones.compute_lateral_axis(posed_joints), axis=-1) > 1.95
    return is_collinear & is_parallel & ((neck * trunk).sum(-1) > 0.7)


def has_leading_rest_frame(posed_joints: JointPositions, rate: float) -> bool:
    """Return whether frame 0 is discontinuous with frame 1, as a prepended T-pose is.

    If `rate` is below `MIN_SMOOTH_RATE_HZ`, real motion is discontinuous too, so the limbs in frame
    0 must also be straight.
    """
    limb_directions = np.stack(
        [compute_bone_direction(posed_joints[:6], *pair) for pair in bones.LIMB_BONES], 1
    )
    is_straight = np.vecdot(limb_directions[0, 0::2], limb_directions[0, 1::2]).min() > np.cos(
        np.radians(10)
    )
    if rate < MIN_SMOOTH_RATE_HZ and not is_straight:
        return False
    frame_differences = np.linalg.norm(np.diff(limb_directions, axis=0), axis=-1).mean(-1)
    return len(frame_differences) > 1 and bool(
        frame_differences[0] > 0.03 + 3 * np.median(frame_differences[1:])
    )


def retarget_motion(
    source_rotations: WorldRotations,
    posed_joints: JointPositions,
    zero_pose: Float[np.ndarray, "24 3"],
) -> Float[np.ndarray, "t 24 3"]:
    """Return local axis-angles from the matched joints' world rotations and positions, y up."""
    trunk = build_orthonormal_frames(
        bones.compute_lateral_axis(posed_joints), bones.compute_trunk_axis(posed_joints)
    )
    estimated_rotations = bones.estimate_world_rotations(posed_joints, trunk)
    offsets = project_to_rotations(
        np.einsum("tjba,tjbc->jac", source_rotations, estimated_rotations)
    )
    if is_standing(zero_pose):
        fitted_offsets = offsets
        offsets = bones.estimate_world_rotations(zero_pose, bones.estimate_upright_frame(zero_pose))
        offsets[_TWIST_FITTED_JOINTS] = fitted_offsets[_TWIST_FITTED_JOINTS]
    world_rotations = source_rotations @ offsets
    for start, end in bones.LIMB_BONES:
        rest_direction = compute_bone_direction(STANDARD_JOINTS, start, end)
        world_rotations[:, start] = align_rotations(
            world_rotations[:, start],
            rest_direction,
            compute_bone_direction(posed_joints, start, end),
        )
    for mirror_signs, (collar, shoulder, elbow, _) in zip(_MIRROR_SIGNS, ARM_CHAINS, strict=True):
        chest = world_rotations[:, PARENTS[collar]]
        arm_direction = np.einsum(
            "tba,tb->ta", chest, compute_bone_direction(posed_joints, shoulder, elbow)
        )
        # Many rigs do not animate the collars, which would stay raised as in the T-pose.
        source_collar = Rotation.from_matrix(
            chest.swapaxes(1, 2) @ world_rotations[:, collar]
        ).as_rotvec()
        collar_rotation = (
            source_collar
            - source_collar.mean(0)
            + compute_collar_rotation(arm_direction) * mirror_signs
        )
        world_rotations[:, collar] = chest @ Rotation.from_rotvec(collar_rotation).as_matrix()
    for _, _, ankle, foot in LEG_CHAINS:
        world_rotations[:, ankle] = _level_foot(world_rotations[:, ankle], posed_joints, ankle)
        world_rotations[:, foot] = world_rotations[:, ankle]

    local_rotations = world_rotations.copy()
    local_rotations[:, 1:] = (
        world_rotations[:, PARENTS[1:]].swapaxes(-1, -2) @ world_rotations[:, 1:]
    )
    rotations = (
        Rotation.from_matrix(local_rotations.reshape(-1, 3, 3))
        .as_rotvec()
        .reshape(-1, len(JOINTS), 3)
    )
    for _, _, ankle, foot in LEG_CHAINS:
        rotations[:, foot, 0] = _compute_toe_flexion(world_rotations[:, ankle], posed_joints, foot)
    # Swapped markers rotate a foot or hand beyond its limit. Fade such rotations to the identity.
    for joint, limit in _JOINT_LIMITS_RAD.items():
        angle = np.linalg.norm(rotations[:, joint], axis=-1, keepdims=True)
        rotations[:, joint] *= np.clip(1 - (angle - limit) / 0.6, 0, 1)
    return rotations


def _compute_relative_height(posed_joints: JointPositions, joint: int) -> Float[np.ndarray, "t"]:
    """Return the height of `joint` above its 5th percentile, in leg lengths."""
    return (
        posed_joints[:, joint, 1] - np.quantile(posed_joints[:, joint, 1], 0.05)
    ) / bones.compute_leg_length(posed_joints)


def _level_foot(
    foot_rotations: Float[np.ndarray, "t 3 3"], posed_joints: JointPositions, ankle: int
) -> Float[np.ndarray, "t 3 3"]:
    """Offset the foot to be flat while the heel is down, because rigs differ in its rest angle."""
    sole_normal = normalise_vectors(
        np.median(foot_rotations[_compute_relative_height(posed_joints, ankle) < 0.02, 1], axis=0)
    )
    return (
        foot_rotations @ align_rotations(np.eye(3), _UP_AXIS, sole_normal)
        if sole_normal @ _UP_AXIS > 0.85
        else foot_rotations
    )


def _compute_toe_flexion(
    foot_rotations: Float[np.ndarray, "t 3 3"], posed_joints: JointPositions, ball: int
) -> np.ndarray:
    """Return the toe flexion that ground contact implies. Captured toes are noisy or absent."""
    pitch = np.arcsin(np.clip(-foot_rotations[:, 1, 2], 0, 0.8))
    return -pitch * np.clip(1.5 - _compute_relative_height(posed_joints, ball) / 0.06, 0, 1)
