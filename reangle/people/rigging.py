"""Conversion of a model's own rig to the 24-joint skeleton in its T-pose."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from reangle.body.skeleton import JOINTS, PARENTS, accumulate_offsets
from reangle.errors import ReangleError
from reangle.formats.models import Surface
from reangle.geometry.rotations import (
    align_rotations,
    axis_angle_to_matrix,
    build_orthonormal_frames,
    normalise_vectors,
)
from reangle.motion import bones
from reangle.motion.arms import compute_collar_rotation
from reangle.motion.joint_names import parse_joint_name
from reangle.motion.matching import Rig, check_handedness, match_joints
from reangle.motion.posture import ARM_CHAINS, LEG_CHAINS
from reangle.motion.retargeting import is_standing

_FINGER_NAME_PATTERN = re.compile("(thumb|index|mid|ring|pinky|little)(?!.*(carpal|palm))")
# Angle between the palm and each bone of a relaxed finger.
_FINGER_CURL_RAD = np.radians([12, 38, 55])
_THUMB_DIRECTION = normalise_vectors(np.array([0.82, -0.47, 0.33]))


@dataclass(frozen=True)
class TPoseMapping:
    """The transform of each rig node from the skeleton's T-pose to the pose in the file."""

    joint_to_node: list[int]
    joints: Float[np.ndarray, "24 3"]  # y up and facing +z, in the file's units
    transforms: Float[np.ndarray, "n 4 4"]
    node_to_joint: np.ndarray  # the skeleton joint that receives each node's skinning weights
    axes: Float[np.ndarray, "3 3"]  # the person's left, up and forward in the file, as columns

    def invert_skinning(
        self, surface: Surface
    ) -> tuple[Float[np.ndarray, "v 3"], Float[np.ndarray, "v 24"]]:
        """Return the T-pose vertices and the 24-joint skinning weights of `surface`.

        The inverse is exact, so skinning to the file's pose reproduces the modelled mesh.
        """
        assert surface.node_indices is not None and surface.skinning_weights is not None
        vertex_count = len(surface.node_indices)
        blended_transforms, weights = (
            np.zeros((vertex_count, 4, 4)),
            np.zeros((vertex_count, len(JOINTS))),
        )
        for nodes, weight in zip(surface.node_indices.T, surface.skinning_weights.T, strict=True):
            blended_transforms += weight[:, None, None] * self.transforms[nodes]
            weights[np.arange(vertex_count), self.node_to_joint[nodes]] += weight
        offsets = surface.mesh.vertices - blended_transforms[:, :3, 3]
        return np.linalg.solve(blended_transforms[:, :3, :3], offsets[..., None])[..., 0], weights


def compute_t_pose_mapping(rig: Rig, path: Path) -> TPoseMapping:
    """Match `rig` to the skeleton and compute its T-pose. `path` is used in error messages."""
    joint_to_node = match_joints(rig, path)
    positions = rig.positions[joint_to_node]
    check_handedness(positions[None], path)
    if not is_standing(positions):
        raise ReangleError(
            f"{path}: the character is not standing upright; export it in its rest pose"
        )
    axes = bones.estimate_upright_frame(positions)
    rotations = bones.estimate_world_rotations(positions, axes)
    for _, _, ankle, foot in LEG_CHAINS:
        rotations[[ankle, foot]] = axes  # the soles are flat in any leg pose
    hands = []
    for side_sign, (collar, shoulder, elbow, wrist) in zip((1, -1), ARM_CHAINS, strict=True):
        # Avatars are modelled with higher shoulders than the body model has in the same pose.
        arm_direction = bones.compute_bone_direction(positions, shoulder, elbow) @ axes + (
            0,
            0.25,
            0,
        )
        rotations[collar] = axes @ axis_angle_to_matrix(
            compute_collar_rotation(arm_direction) * (1, side_sign, side_sign)
        )
        fingers = _find_finger_chains(rig, joint_to_node[wrist])
        if {"index", "little"} <= fingers.keys():
            index_knuckle, little_knuckle = (
                rig.positions[fingers[name][0]] for name in ("index", "little")
            )
            hand_direction = side_sign * (
                0.6 * index_knuckle + 0.4 * little_knuckle - positions[wrist]
            )
            rotations[wrist] = build_orthonormal_frames(
                hand_direction, np.cross(index_knuckle - little_knuckle, hand_direction)
            )
            hands.append((side_sign, fingers))

    parents = np.maximum(PARENTS, 0)
    joints = accumulate_offsets(
        ((positions - positions[parents])[:, None] @ rotations[parents])[:, 0]
    )
    node_to_joint = _map_nodes_to_joints(rig, joint_to_node)
    transforms = np.tile(np.eye(4), (len(node_to_joint), 1, 1))
    transforms[:, :3, :3] = rotations[node_to_joint]
    transforms[:, :3, 3] = (positions - np.einsum("jab,jb->ja", rotations, joints))[node_to_joint]
    for side_sign, fingers in hands:
        for name, chain in fingers.items():
            _curl_finger(rig, transforms, chain, side_sign, thumb=name == "thumb")
    for *_, elbow, wrist in ARM_CHAINS:
        joints[PARENTS.index(wrist)] += 0.4 * (joints[wrist] - joints[elbow])
    return TPoseMapping(joint_to_node, joints, transforms, node_to_joint, axes)


def _map_nodes_to_joints(rig: Rig, joint_to_node: list[int]) -> np.ndarray:
    """Map each node to its nearest matched ancestor's joint; the last, if several share a node."""
    matched_joints = {node: joint for joint, node in enumerate(joint_to_node)}
    for joint, name in enumerate(JOINTS):
        if (
            name.endswith(("hand", "foot", "collar"))
            and joint_to_node[joint] == joint_to_node[PARENTS[joint]]
        ):
            matched_joints[joint_to_node[joint]] = PARENTS[joint]  # the rig lacks this joint
    node_to_joint = np.zeros(len(rig.names), int)
    for node, parent in enumerate(rig.parents):
        node_to_joint[node] = matched_joints.get(node, node_to_joint[parent] if parent >= 0 else 0)
    return node_to_joint


def _find_finger_chains(rig: Rig, wrist: int) -> dict[str, list[int]]:
    """Return each named finger's node indices, from the knuckle to the tip."""
    fingers: dict[str, list[int]] = {}
    for node, name in enumerate(rig.labels):
        name_match = _FINGER_NAME_PATTERN.search(parse_joint_name(name)[1])
        if name_match and wrist in rig.get_path_from_root(node):
            chain = fingers.setdefault(name_match[1].replace("pinky", "little"), [])
            if not chain or rig.parents[node] == chain[-1]:
                chain.append(node)
    return fingers


def _curl_finger(
    rig: Rig, transforms: Float[np.ndarray, "n 4 4"], chain: list[int], side_sign: int, thumb: bool
) -> None:
    """Update `transforms` in place to curl and adduct the finger `chain`.

    The skeleton has no finger joints, so this pose is baked into the mesh.
    """
    for index, node in enumerate(chain):
        if index:
            transforms[node] = transforms[chain[index - 1]]
        if index >= min(len(_FINGER_CURL_RAD), len(chain) - 1) or (thumb and not index):
            continue
        start, end = (
            rig.positions[chain[index : index + 2]] - transforms[node, :3, 3]
        ) @ transforms[node, :3, :3]
        direction = normalise_vectors(end - start)
        curled_direction = np.array(
            [np.cos(_FINGER_CURL_RAD[index]), -np.sin(_FINGER_CURL_RAD[index]), 0.25 * direction[2]]
        )
        target_direction = normalise_vectors(_THUMB_DIRECTION if thumb else curled_direction) * (
            side_sign,
            1,
            1,
        )
        inverse_curl = np.eye(4)
        inverse_curl[:3, :3] = align_rotations(np.eye(3), target_direction, direction)
        inverse_curl[:3, 3] = start - inverse_curl[:3, :3] @ start
        transforms[node] = transforms[node] @ inverse_curl
