"""Batched conversions between joint rotations and joint positions."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from reangle.body.skeleton import JOINTS, PARENTS, accumulate_offsets, compose_transforms
from reangle.geometry.rotations import (
    Matrices,
    Vectors,
    align_rotations,
    build_orthonormal_frames,
    normalise_vectors,
)
from reangle.motion.posture import ARM_CHAINS, LEG_CHAINS

_CENTRE_AND_LEFT_POSITIONS_M = {
    "pelvis": (0, 0.94, -0.005),
    "spine1": (0, 1.048, -0.01),
    "spine2": (0, 1.125, -0.011),
    "spine3": (0, 1.197, -0.016),
    "neck": (0, 1.445, 0.01),
    "head": (0, 1.511, 0.035),
    "hip": (0.1, 0.888, 0.006),
    "knee": (0.1, 0.488, 0.037),
    "ankle": (0.1, 0.071, 0.018),
    "foot": (0.103, 0.009, 0.138),
    "collar": (0.065, 1.339, 0.01),
    "shoulder": (0.173, 1.376, 0.023),
    "elbow": (0.419, 1.376, 0.023),
    "wrist": (0.658, 1.376, 0.023),
    "hand": (0.761, 1.376, 0.023),
}
# An average adult's rest pose. Motion and characters are retargeted to its limb directions.
STANDARD_JOINTS = np.array(
    [
        np.multiply(
            _CENTRE_AND_LEFT_POSITIONS_M[name.split("_")[-1]], (-1 if "right" in name else 1, 1, 1)
        )
        for name in JOINTS
    ]
)
# Each limb's three joints, and the axis about which it bends at rest.
LIMBS = (
    (LEG_CHAINS[0][:3], (1, 0, 0)),
    (LEG_CHAINS[1][:3], (1, 0, 0)),
    (ARM_CHAINS[0][1:], (0, -1, 0)),
    (ARM_CHAINS[1][1:], (0, 1, 0)),
)
LIMB_BONES = [(limb[i], limb[i + 1]) for limb, _ in LIMBS for i in range(2)]
HIP_JOINTS, ANKLE_JOINTS = [leg[0] for leg in LEG_CHAINS], [leg[2] for leg in LEG_CHAINS]
SHOULDER_JOINTS, HEAD_JOINT = [arm[1] for arm in ARM_CHAINS], JOINTS.index("head")


def compute_bone_direction(
    posed_joints: Float[np.ndarray, "*t 24 3"], start: int, end: int
) -> Vectors:
    """Return the unit vector from joint `start` to joint `end`."""
    return normalise_vectors(posed_joints[..., end, :] - posed_joints[..., start, :])


def compute_leg_length(posed_joints: Float[np.ndarray, "*t 24 3"]) -> float:
    """Return the thigh plus shin length, averaged over both legs and all frames."""
    bones = np.diff(posed_joints[..., [leg[:3] for leg in LEG_CHAINS], :], axis=-2)
    return 2 * float(np.linalg.norm(bones, axis=-1).mean())


def compute_world_rotations(
    rotations: Float[np.ndarray, "t 24 3"],
) -> Float[np.ndarray, "t 24 3 3"]:
    """Convert local axis-angles to world rotation matrices."""
    local = Rotation.from_rotvec(rotations.reshape(-1, 3)).as_matrix()
    return compose_transforms(local.reshape(-1, len(JOINTS), 3, 3))


def compute_root_relative_joints(
    rotations: Float[np.ndarray, "t 24 3"], joints: Float[np.ndarray, "24 3"]
) -> Float[np.ndarray, "t 24 3"]:
    """Return the posed joint positions relative to the pelvis, given the rest `joints`."""
    parents = np.maximum(PARENTS, 0)
    offsets = compute_world_rotations(rotations)[:, parents] @ (joints - joints[parents])[..., None]
    return accumulate_offsets(offsets[..., 0])


def compute_lateral_axis(posed_joints: Float[np.ndarray, "*t 24 3"]) -> Vectors:
    """Return the sum of the unit hip and shoulder axes, which point to the person's left."""
    return compute_bone_direction(posed_joints, *HIP_JOINTS[::-1]) + compute_bone_direction(
        posed_joints, *SHOULDER_JOINTS[::-1]
    )


def compute_trunk_axis(posed_joints: Float[np.ndarray, "*t 24 3"]) -> Vectors:
    """Return the unit vector from the hip midpoint to the shoulder midpoint."""
    return normalise_vectors(
        posed_joints[..., SHOULDER_JOINTS, :].mean(-2) - posed_joints[..., HIP_JOINTS, :].mean(-2)
    )


def compute_longitudinal_axis(posed_joints: Float[np.ndarray, "*t 24 3"]) -> Vectors:
    """Return the unit vector from the ankle midpoint to the head."""
    return normalise_vectors(
        posed_joints[..., HEAD_JOINT, :] - posed_joints[..., ANKLE_JOINTS, :].mean(-2)
    )


def estimate_upright_frame(posed_joints: Float[np.ndarray, "24 3"]) -> Float[np.ndarray, "3 3"]:
    """Return a standing person's left, up and forward axes as columns.

    The up axis snaps to a coordinate axis if it is within about 18° of one.
    """
    up = compute_longitudinal_axis(posed_joints)
    if np.abs(up).max() > 0.95:
        up = np.round(up)
    axes = build_orthonormal_frames(up, compute_lateral_axis(posed_joints))
    return axes[:, [1, 0, 2]] * (1, 1, -1)


def estimate_world_rotations(
    posed_joints: Float[np.ndarray, "*t 24 3"], trunk_rotation: Matrices
) -> Float[np.ndarray, "*t 24 3 3"]:
    """Estimate world rotations from the rest pose, assuming a straight trunk, wrists and ankles.

    A flexed knee or elbow determines its limb's twist. A straight limb is assumed to have none.
    """
    rotations = np.repeat(trunk_rotation[..., None, :, :], len(JOINTS), -3)
    for (root, middle, end), hinge_axis in LIMBS:
        upper, lower = (
            compute_bone_direction(posed_joints, root, middle),
            compute_bone_direction(posed_joints, middle, end),
        )
        rest_upper, rest_lower = (
            compute_bone_direction(STANDARD_JOINTS, *bone)
            for bone in ((root, middle), (middle, end))
        )
        bend_normal = np.cross(upper, lower)
        axis = (
            bend_normal * (bend_normal**2).sum(-1, keepdims=True)
            + 0.1 * align_rotations(trunk_rotation, rest_upper, upper) @ hinge_axis
        )
        rotations[..., root, :, :] = (
            build_orthonormal_frames(upper, axis)
            @ build_orthonormal_frames(rest_upper, np.array(hinge_axis)).T
        )
        distal_joints = [middle, end, PARENTS.index(end)]
        rotations[..., distal_joints, :, :] = align_rotations(
            rotations[..., root, :, :], rest_lower, lower
        )[..., None, :, :]
    return rotations
