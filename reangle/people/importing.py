"""Conversion of model files to `Character`: metres, y up, 24 joints, one part per material."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from reangle.body.skeleton import JOINTS
from reangle.body.skinning import Skin
from reangle.errors import ReangleError
from reangle.formats.gltf import read_gltf
from reangle.formats.hints import HINTS_FILE, METRES_PER_UNIT, Y_UP_ROTATIONS, read_hints
from reangle.formats.meshes import read_mesh
from reangle.formats.models import MAX_FACES, MAX_MODEL_BYTES, Model, Surface
from reangle.io.validation import (
    check_file_size,
    translate_os_errors,
)
from reangle.motion.bones import ANKLE_JOINTS
from reangle.motion.matching import Rig
from reangle.people.character import Character, Part
from reangle.people.garment_segmentation import segment_garments
from reangle.people.rigging import compute_t_pose_mapping
from reangle.rendering.mesh import Mesh, compute_bounding_box

MESH_READERS = {
    ".glb": read_gltf,
    ".gltf": read_gltf,
    ".vrm": read_gltf,
    ".obj": read_mesh,
    ".ply": read_mesh,
}
_HIDDEN_SURFACE_PATTERN = re.compile("teeth|tongue|gland|tearline", re.IGNORECASE)
_ADULT_HEIGHT_M = 1.7


@dataclass(frozen=True)
class ImportedCharacter:
    """The result of `import_character`."""

    character: Character
    metadata: dict[str, str]  # inferred units, axes and joint mapping, for display
    dependencies: list[Path]  # files that the model references, such as textures


def import_character(path: Path) -> ImportedCharacter:
    """Parse and convert the model at `path`, bypassing the cache."""
    if path.suffix.lower() not in MESH_READERS:
        raise ReangleError(
            f"{path}: not a mesh file (suffix {path.suffix!r}); use {', '.join(MESH_READERS)}"
        )
    with translate_os_errors(path):
        check_file_size(path, MAX_MODEL_BYTES, "decimate it")
        model = MESH_READERS[path.suffix.lower()](path)
    model = replace(model, surfaces=[s for s in model.surfaces if len(s.mesh.faces)])
    _validate_meshes([surface.mesh for surface in model.surfaces], path)
    character, metadata = (
        _convert_rigged_model(model, path)
        if model.node_names
        else _convert_static_model(model, path)
    )
    return ImportedCharacter(character, metadata, model.referenced_files)


def _validate_meshes(meshes: list[Mesh], path: Path) -> None:
    if not meshes:
        raise ReangleError(f"{path}: has no triangles; a point cloud needs meshing first")
    face_count = sum(len(mesh.faces) for mesh in meshes)
    if face_count > MAX_FACES:
        raise ReangleError(
            f"{path}: has {face_count:,} triangles, expected at most {MAX_FACES:,}; decimate it"
        )
    for mesh in meshes:
        if mesh.vertices.shape[1:] != (3,):
            raise ReangleError(
                f"{path}: vertices have shape {mesh.vertices.shape}, expected (n, 3); "
                "export it again"
            )
        for name, values in (("vertex", mesh.vertices), ("UV", mesh.uv)):
            if values is not None and not (is_valid := np.abs(values) < 1e9).all():
                raise ReangleError(
                    f"{path}: has a {name} coordinate of {values[~is_valid][0]}, expected a "
                    "magnitude below 1e9; export it again"
                )
        for index in (mesh.faces.min(), mesh.faces.max()):
            if not 0 <= index < len(mesh.vertices):
                raise ReangleError(
                    f"{path}: a face has vertex index {index}, expected 0 to "
                    f"{len(mesh.vertices) - 1}; export it again"
                )
    if not np.ptp(compute_bounding_box(mesh.vertices for mesh in meshes), axis=0).any():
        raise ReangleError(f"{path}: all its vertices are at one point; export it again")


def _convert_rigged_model(model: Model, path: Path) -> tuple[Character, dict[str, str]]:
    mapping = compute_t_pose_mapping(
        Rig(model.node_names, model.node_parents, model.node_positions, model.humanoid_bones), path
    )
    surfaces = [
        s for s in model.surfaces if not _HIDDEN_SURFACE_PATTERN.search(s.name)
    ] or model.surfaces
    vertices, weights = zip(*map(mapping.invert_skinning, surfaces), strict=True)
    min_y, max_y = compute_bounding_box(vertices)[:, 1]
    plausible_units = [
        name for name, metres in METRES_PER_UNIT.items() if 1.3 < (max_y - min_y) * metres < 2.2
    ]
    units = read_hints(path).units or next(iter(plausible_units), None)
    scale = METRES_PER_UNIT[units] if units else _ADULT_HEIGHT_M / (max_y - min_y)
    origin = np.array([0, min_y, mapping.joints[ANKLE_JOINTS, 2].mean()])
    parts = _weld_surfaces(surfaces, [(v - origin) * scale for v in vertices], list(weights))
    metadata = {
        "kind": "rigged character",
        "units": units or f"unknown, so scaled to a height of {_ADULT_HEIGHT_M} m",
        "up": _format_axis(mapping.axes[:, 1]),
        "facing": _format_axis(mapping.axes[:, 2]),
        "hidden surfaces dropped": str(len(model.surfaces) - len(surfaces)),
    }
    metadata |= {
        joint_name: model.node_names[node]
        for joint_name, node in zip(JOINTS, mapping.joint_to_node, strict=True)
    }
    return segment_garments(Character(parts, (mapping.joints - origin) * scale)), metadata


def _convert_static_model(model: Model, path: Path) -> tuple[Character, dict[str, str]]:
    hints, vertices = read_hints(path), [surface.mesh.vertices for surface in model.surfaces]
    lower, upper = compute_bounding_box(vertices)
    size = (upper - lower).max()
    starts_at_zero = np.abs(lower) < 0.02 * size
    up = hints.up or model.up_axis or ("z" if starts_at_zero[2] and not starts_at_zero[1] else "y")
    units = hints.units or ("m" if size < 20 else "cm" if size < 700 else "mm")
    if up != "y":
        vertices = [v @ Y_UP_ROTATIONS[up].T for v in vertices]
        lower, upper = compute_bounding_box(vertices)
    origin = np.where([True, False, True], (lower + upper) / 2, lower)
    parts = _weld_surfaces(
        model.surfaces, [(v - origin) * METRES_PER_UNIT[units] for v in vertices], None
    )
    inferred_note = f" (a guess; a {HINTS_FILE} can set it)"
    metadata = {
        "kind": "static mesh",
        "units": units + ("" if hints.units else inferred_note),
        "up": up + ("" if hints.up or model.up_axis else inferred_note),
    }
    return Character.from_rigid_meshes([part.mesh for part in parts]), metadata


def _format_axis(direction: Float[np.ndarray, "3"]) -> str:
    axis = np.abs(direction).argmax()
    return ("-" if direction[axis] < 0 else "") + "xyz"[axis]


def _weld_surfaces(
    surfaces: list[Surface],
    vertices: list[Float[np.ndarray, "v 3"]],
    weights: list[Float[np.ndarray, "v 24"]] | None,
) -> tuple[Part, ...]:
    """Merge surfaces by material, and weld the vertices that files duplicate at UV seams.

    Vertices whose normals or colours differ stay separate.
    """
    groups: dict[object, list[int]] = {}
    for index, surface in enumerate(surfaces):
        mesh, base = surface.mesh, surface.mesh.material.base
        missing_attributes = mesh.uv is None, mesh.colours is None, surface.normals is None
        alpha_test = mesh.material.cutout, mesh.material.alpha_cutoff
        group_key = id(base.texture), base.tint.tobytes(), base.wrap, alpha_test, missing_attributes
        groups.setdefault(group_key, []).append(index)

    parts = []
    for surface_indices in groups.values():
        meshes = [surfaces[i].mesh for i in surface_indices]
        points = np.concatenate([vertices[i] for i in surface_indices])
        starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
        faces = np.concatenate([m.faces + start for m, start in zip(meshes, starts, strict=False)])
        uv, colours = (
            _concatenate_optional([m.uv for m in meshes]),
            _concatenate_optional([m.colours for m in meshes]),
        )
        normals = _concatenate_optional([surfaces[i].normals for i in surface_indices])
        keys = [points * 1e5, *(a * 20 for a in (normals, colours) if a is not None)]
        _, unique_indices, inverse_indices = np.unique(
            np.nan_to_num(np.hstack(keys)).round().astype(np.int64),
            axis=0,
            return_index=True,
            return_inverse=True,
        )
        mesh = Mesh(
            points[unique_indices].astype(np.float32),
            inverse_indices[faces].astype(np.int32),
            uv,
            None if colours is None else colours[unique_indices],
            meshes[0].material,
        )
        dense_weights = (
            np.concatenate([weights[i] for i in surface_indices])[unique_indices]
            if weights
            else None
        )
        parts.append(Part(mesh, None if dense_weights is None else Skin.from_dense(dense_weights)))
    return tuple(parts)


def _concatenate_optional(arrays: list[np.ndarray | None]) -> np.ndarray | None:
    present = [array for array in arrays if array is not None]
    return np.concatenate(present).astype(np.float32) if present else None
