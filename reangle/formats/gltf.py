"""A reader of glTF 2.0, GLB and VRM files that supports skins, which trimesh does not."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from reangle.errors import ReangleError
from reangle.formats.gltf_document import GltfDocument, Json, get_extension
from reangle.formats.gltf_materials import MaterialReader
from reangle.formats.models import MAX_FACES, Model, Surface

_MODE_TRIANGLES, _MODE_TRIANGLE_STRIP, _MODE_TRIANGLE_FAN = 4, 5, 6


def read_gltf(path: Path) -> Model:
    """Read the default scene, with each skin posed by its nodes' transforms."""
    try:
        return SceneReader(GltfDocument(path)).build_model()
    except (ValueError, KeyError, IndexError, TypeError, AttributeError, struct.error) as error:
        cause = f"missing {error}" if isinstance(error, KeyError) else error
        raise ReangleError(f"{path}: not a valid glTF 2 file ({cause}); export it again") from None


class SceneReader:
    """The default scene's nodes, in depth-first order, and their conversion to a `Model`."""

    def __init__(self, document: GltfDocument) -> None:
        self.document, self.json = document, document.json
        self.material_reader = MaterialReader(document)
        self.node_order: dict[int, int] = {}  # from the file's node index to the model's
        self.parents: list[int] = []
        self.visible_nodes: list[int] = []
        transforms: list[np.ndarray] = []
        scene = self.json["scenes"][self.json.get("scene", 0)]
        stack = [(index, -1, True) for index in reversed(scene["nodes"])]
        while stack:
            index, parent, is_visible = stack.pop()
            if index in self.node_order:
                raise ValueError(f"node {index} has two parents")
            node, self.node_order[index] = self.json["nodes"][index], len(self.parents)
            self.parents.append(parent)
            parent_transform = transforms[parent] if parent >= 0 else np.eye(4)
            transforms.append(parent_transform @ compute_local_transform(node))
            is_visible &= get_extension(node, "KHR_node_visibility").get("visible", True)
            if is_visible:
                self.visible_nodes.append(index)
            children = reversed(node.get("children", []))
            stack += [(child, self.node_order[index], is_visible) for child in children]
        self.node_to_world = np.array(transforms)

    def build_model(self) -> Model:
        surfaces = [s for index in self.visible_nodes for s in self.build_surfaces(index)]
        if surfaces and not any(len(surface.mesh.faces) for surface in surfaces):
            raise ReangleError(
                f"{self.document.path}: all its materials are transparent (by alpha or "
                "transmission); expected an opaque surface"
            )
        model = Model(surfaces, self.document.referenced_files, up_axis="y")
        nodes = {index: self.json["nodes"][index] for index in self.node_order}
        humanoid_bones = self.read_humanoid_bones()
        if not (humanoid_bones or any("skin" in node for node in nodes.values())):
            return model
        return replace(
            model,
            node_names=[str(node.get("name", f"node {index}")) for index, node in nodes.items()],
            node_parents=self.parents,
            node_positions=self.node_to_world[:, :3, 3],
            humanoid_bones=humanoid_bones,
        )

    def read_humanoid_bones(self) -> dict[int, str]:
        """Return the humanoid map of VRM 1 (a dictionary) or VRM 0 (a list), by node index."""
        vrm = get_extension(self.json, "VRMC_vrm") or get_extension(self.json, "VRM")
        bones = vrm.get("humanoid", {}).get("humanBones", {})
        if isinstance(bones, list):
            bones = {bone["bone"]: bone for bone in bones}
        return {
            self.node_order[bone["node"]]: str(name)
            for name, bone in bones.items()
            if bone.get("node") in self.node_order  # VRM 0 gives an absent bone the node -1
        }

    def build_surfaces(self, index: int) -> Iterator[Surface]:
        node = self.json["nodes"][index]
        if "mesh" not in node:
            return
        mesh_spec = self.json["meshes"][node["mesh"]]
        morph_weights = node.get("weights", mesh_spec.get("weights", ()))
        for primitive in mesh_spec["primitives"]:
            if primitive.get("mode", _MODE_TRIANGLES) < _MODE_TRIANGLES:
                continue
            attributes = self.read_attributes(primitive)
            points = attributes["POSITION"].astype(float)
            for weight, target in zip(morph_weights, primitive.get("targets", ()), strict=False):
                if weight and "POSITION" in target:
                    points += float(weight) * self.document.read_accessor(target["POSITION"])
            faces = self.read_faces(primitive, len(points))
            if "skin" in node and "JOINTS_0" in attributes:
                points, node_indices, weights = self.apply_skin(node["skin"], points, attributes)
            else:
                transforms = self.node_to_world[self.node_order[index]] @ self.read_instances(
                    node, max(len(faces), len(points) // 3)
                )
                points, faces = _instantiate_mesh(points, faces, transforms)
                attributes = {k: np.tile(v, (len(transforms), 1)) for k, v in attributes.items()}
                node_indices = np.full((len(points), 1), self.node_order[index])
                weights = np.ones((len(points), 1))
            spec = self.json["materials"][primitive["material"]] if "material" in primitive else {}
            mesh = self.material_reader.build_mesh(spec, points, faces, attributes)
            name = f"{node.get('name', '')} {spec.get('name', '')}"
            yield Surface(name, mesh, attributes.get("NORMAL"), node_indices, weights)

    def read_attributes(self, spec: Json) -> dict[str, np.ndarray]:
        attributes = {
            name: self.document.read_accessor(index) for name, index in spec["attributes"].items()
        }
        counts = {name: len(values) for name, values in attributes.items()}
        if len(set(counts.values())) != 1:
            raise ValueError(f"attribute counts {counts}, expected them to be equal")
        return attributes

    def read_instances(self, node: Json, face_count: int) -> Float[np.ndarray, "n 4 4"]:
        """Return the local transform of each instance of a mesh with `face_count` triangles."""
        instancing = get_extension(node, "EXT_mesh_gpu_instancing")
        if not instancing:
            return np.eye(4)[None]
        attributes = self.read_attributes(instancing)
        count = len(next(iter(attributes.values())))
        if count * face_count > MAX_FACES:
            raise ReangleError(
                f"{self.document.path}: {count:,} instances have {count * face_count:,} triangles, "
                f"expected at most {MAX_FACES:,}; decimate the mesh"
            )
        transforms = compose_trs_matrices({name.lower(): v for name, v in attributes.items()})
        return np.broadcast_to(transforms, (count, 4, 4))

    def apply_skin(
        self, index: int, points: Float[np.ndarray, "v 3"], attributes: dict[str, np.ndarray]
    ) -> tuple[Float[np.ndarray, "v 3"], np.ndarray, Float[np.ndarray, "v k"]]:
        """Return `points` in world coordinates, and their node indices and skinning weights."""
        skin = self.json["skins"][index]
        joints = np.array([self.node_order[joint] for joint in skin["joints"]])
        transforms = self.node_to_world[joints]
        if "inverseBindMatrices" in skin:
            inverse = self.document.read_accessor(skin["inverseBindMatrices"])
            transforms = transforms @ inverse.reshape(-1, 4, 4).swapaxes(1, 2)[: len(joints)]
        set_ids = [name[-1] for name in attributes if name.startswith("JOINTS_")]
        joint_indices = np.hstack([attributes[f"JOINTS_{n}"] for n in set_ids])
        weights = np.hstack([attributes[f"WEIGHTS_{n}"] for n in set_ids]).astype(float) + 1e-9
        weights /= weights.sum(1, keepdims=True)
        homogeneous = np.column_stack([points, np.ones(len(points))])
        vertices = sum(
            weight[:, None] * np.einsum("vab,vb->va", transforms[joint_index, :3], homogeneous)
            for joint_index, weight in zip(joint_indices.T, weights.T, strict=True)
        )
        return np.asarray(vertices), joints[joint_indices], weights

    def read_faces(self, primitive: Json, vertex_count: int) -> np.ndarray:
        indices, mode = np.arange(vertex_count), primitive.get("mode", _MODE_TRIANGLES)
        if "indices" in primitive:
            indices = indices[self.document.read_accessor(primitive["indices"])[:, 0]]
        if mode == _MODE_TRIANGLES:
            return indices.reshape(-1, 3).astype(np.int32)
        faces = np.lib.stride_tricks.sliding_window_view(indices, 3).astype(np.int32)
        if mode == _MODE_TRIANGLE_FAN:
            faces[:, 0] = indices[0]
        if mode == _MODE_TRIANGLE_STRIP:
            faces[1::2] = faces[1::2, ::-1]
        return faces


def _instantiate_mesh(
    points: Float[np.ndarray, "v 3"], faces: np.ndarray, transforms: Float[np.ndarray, "n 4 4"]
) -> tuple[Float[np.ndarray, "n*v 3"], np.ndarray]:
    """Concatenate one copy of a mesh per transform. A reflection also reverses the winding."""
    vertices = points @ transforms[:, :3, :3].swapaxes(1, 2) + transforms[:, None, :3, 3]
    is_reflection = np.linalg.det(transforms)[:, None, None] < 0
    offsets = len(points) * np.arange(len(transforms), dtype=np.int32)[:, None, None]
    faces = np.where(is_reflection, faces[:, ::-1], faces) + offsets
    return vertices.reshape(-1, 3), faces.reshape(-1, 3)


def compute_local_transform(node: Json) -> Float[np.ndarray, "4 4"]:
    if "matrix" in node:
        # Without a dtype, non-numeric values give an object array; `@` on it corrupts the heap
        # in NumPy 2.5.
        return np.array(node["matrix"], float).reshape(4, 4).T
    return compose_trs_matrices(node).reshape(4, 4)


def compose_trs_matrices(spec: Json) -> Float[np.ndarray, "*n 4 4"]:
    """Return the matrices of the optional "translation", "rotation" and "scale" in `spec`."""
    rotation = Rotation.from_quat(np.array(spec.get("rotation", (0, 0, 0, 1)), float)).as_matrix()
    linear = rotation * np.array(spec.get("scale", (1, 1, 1)), float)[..., None, :]
    translation = np.array(spec.get("translation", (0, 0, 0)), float)
    batch_shape = np.broadcast_shapes(linear.shape[:-2], translation.shape[:-1])
    matrices = np.tile(np.eye(4), (*batch_shape, 1, 1))
    matrices[..., :3, :3], matrices[..., :3, 3] = linear, translation
    return matrices
