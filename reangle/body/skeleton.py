"""SMPL's 24 joints. At rest the person is in a T-pose: y up, facing +z, their left at +x."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

JOINTS = (
    "pelvis", "left_hip", "right_hip", "spine1", "left_knee", "right_knee", "spine2",
    "left_ankle", "right_ankle", "spine3", "left_foot", "right_foot", "neck", "left_collar",
    "right_collar", "head", "left_shoulder", "right_shoulder", "left_elbow", "right_elbow",
    "left_wrist", "right_wrist", "left_hand", "right_hand",
)  # fmt: skip
PARENTS = (-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21)
JOINT_MIRROR_INDICES = [
    JOINTS.index(name.replace("left", "right") if "left" in name else name.replace("right", "left"))
    for name in JOINTS
]


@dataclass(frozen=True)
class Pose:
    """Each joint's axis-angle in radians, relative to its parent, and a translation in metres."""

    rotations: Float[np.ndarray, "24 3"]
    translation: Float[np.ndarray, "3"]

    @staticmethod
    def rest() -> "Pose":
        """Return the T-pose, with zero rotations and translation."""
        return Pose(np.zeros((len(JOINTS), 3)), np.zeros(3))


def compose_transforms(
    local_transforms: Float[np.ndarray, "*t n d d"], parents: Sequence[int] = PARENTS
) -> Float[np.ndarray, "*t n d d"]:
    """Return each joint's world transform, given its rotation or rigid motion in its parent.

    `parents` lists each parent before its children, with -1 for a root.
    """
    world = local_transforms.copy()
    for joint, parent in enumerate(parents):
        if parent >= 0:
            world[..., joint, :, :] = world[..., parent, :, :] @ world[..., joint, :, :]
    return world


def accumulate_offsets(
    offsets: Float[np.ndarray, "*t n 3"], parents: Sequence[int] = PARENTS
) -> Float[np.ndarray, "*t n 3"]:
    """Return each joint's position, given its offset from its parent along the world's axes.

    A root's offset is its position. `parents` is as in `compose_transforms`.
    """
    positions = offsets.copy()
    for joint, parent in enumerate(parents):
        if parent >= 0:
            positions[..., joint, :] += positions[..., parent, :]
    return positions


def compute_joint_transforms(
    rest_joints: Float[np.ndarray, "24 3"], pose: Pose
) -> Float[np.ndarray, "24 4 4"]:
    """Return each joint's rigid skinning transform from the rest pose to `pose`."""
    rotations = Rotation.from_rotvec(pose.rotations).as_matrix()
    transforms = np.tile(np.eye(4), (len(JOINTS), 1, 1))
    transforms[:, :3, :3] = rotations
    transforms[:, :3, 3] = rest_joints - np.einsum("jab,jb->ja", rotations, rest_joints)
    transforms[0, :3, 3] += pose.translation
    return compose_transforms(transforms)


def compute_posed_joints(
    rest_joints: Float[np.ndarray, "24 3"],
    pose: Pose,
    to_body: Float[np.ndarray, "24 3"] | None = None,
) -> Float[np.ndarray, "24 3"]:
    """Return the posed joints. With a Character's `to_body`, they are the Body's, not its rig's."""
    transforms = compute_joint_transforms(rest_joints, pose)
    if to_body is not None:  # an offset joint moves with its parent's bone
        rest_joints, transforms = rest_joints + to_body, transforms[np.maximum(PARENTS, 0)]
    return np.einsum("jab,jb->ja", transforms[:, :3, :3], rest_joints) + transforms[:, :3, 3]
