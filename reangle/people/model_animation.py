"""Animation of a glTF model on its own rig, which keeps its meshes, materials and other bones."""

from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from reangle.body.animation import Animation
from reangle.body.skeleton import Pose, compute_joint_transforms
from reangle.formats.gltf import _compute_local_transform, _SceneReader
from reangle.formats.gltf_builder import GltfBuilder
from reangle.formats.gltf_document import GltfDocument
from reangle.motion.bones import compute_leg_length
from reangle.motion.matching import Rig
from reangle.people.rigging import compute_t_pose_mapping

_CHANGE_TOLERANCE = 1e-6  # a node whose local transform changes less gets no channel


def write_animated_model(
    path: Path, source_path: Path, joints: Float[np.ndarray, "24 3"], animation: Animation
) -> None:
    """Write the rigged model at `source_path` as a GLB whose only animation is `animation`.

    `joints` are those of the model's `Character`. The output keeps the model's units and axes, and
    the animation's ground passes through the origin.
    """
    document = GltfDocument(source_path)
    scene, builder = _SceneReader(document), GltfBuilder.from_document(document)
    nodes = {index: builder.json["nodes"][index] for index in scene.node_order}
    names = [str(node.get("name", f"node {index}")) for index, node in nodes.items()]
    rig = Rig(names, scene.parents, scene.node_to_world[:, :3, 3], scene.read_humanoid_bones())
    mapping = compute_t_pose_mapping(rig, source_path)
    pelvis_node = mapping.joint_to_node[0]
    units_per_metre = compute_leg_length(mapping.joints) / compute_leg_length(joints)
    t_pose_to_file = np.eye(4)
    t_pose_to_file[:3] = np.column_stack([mapping.axes, mapping.axes @ joints[0] * units_per_metre])
    joint_transforms = t_pose_to_file @ [
        compute_joint_transforms(mapping.joints, Pose(rotations, translation * units_per_metre))
        for rotations, translation in zip(animation.rotations, animation.translations, strict=True)
    ]
    node_to_t_pose = np.linalg.solve(mapping.transforms, scene.node_to_world)

    def compute_world_transforms(position: int) -> Float[np.ndarray, "*t 4 4"]:
        if position < 0:
            return np.eye(4)
        if pelvis_node not in rig.get_path_from_root(position):
            return scene.node_to_world[position]
        return joint_transforms[:, mapping.node_to_joint[position]] @ node_to_t_pose[position]

    tracks = {}
    for position, (index, node) in enumerate(nodes.items()):
        if pelvis_node not in rig.get_path_from_root(position):
            continue
        parent_inverse = np.linalg.pinv(compute_world_transforms(rig.parents[position]))
        local, rest = (
            parent_inverse @ compute_world_transforms(position),
            _compute_local_transform(node),
        )
        scale = np.array(node.get("scale", np.linalg.norm(rest[:3, :3], axis=0)), float)
        if np.allclose(local, rest, atol=_CHANGE_TOLERANCE) or not scale.all():
            continue
        if node.pop("matrix", None):  # an animated node must not have one
            scale *= np.sign(np.linalg.det(rest))
            node["scale"], node["translation"] = scale.tolist(), rest[:3, 3].tolist()
            node["rotation"] = Rotation.from_matrix(rest[:3, :3] / scale).as_quat().tolist()
        tracks[index, "rotation"] = Rotation.from_matrix(local[:, :3, :3] / scale).as_quat()
        if not np.allclose(local[:, :3, 3], rest[:3, 3], atol=_CHANGE_TOLERANCE):
            tracks[index, "translation"] = local[:, :3, 3]
    builder.set_animation(tracks, animation.fps)
    builder.write_file(path)
