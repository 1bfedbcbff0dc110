"""The renderer's triangle mesh."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from jaxtyping import Float, Float32, Int16, Int32

from reangle.body.correspondence import SurfaceCorrespondence
from reangle.kernels import add_scaled, cross, get_face_indices, get_row, kernel, normalise_vector
from reangle.rendering.materials import Material


@dataclass(frozen=True)
class Mesh:
    """Two-sided triangles with one material, smooth-shaded across shared vertices."""

    vertices: Float32[np.ndarray, "v 3"]
    faces: Int32[np.ndarray, "f 3"]
    uv: Float32[np.ndarray, "f 3 2"] | None = (
        None  # per face corner, so seams duplicate no vertices
    )
    colours: Float32[np.ndarray, "v 3"] | None = None
    material: Material = field(default_factory=Material)
    beneath: SurfaceCorrespondence | None = None  # vertex positions on the body template, for IUV

    def compute_normals(self) -> Float32[np.ndarray, "v 3"]:
        """Return area-weighted unit vertex normals. Front faces wind anticlockwise."""
        normals = np.zeros_like(self.vertices)
        _compute_vertex_normals(self.vertices, self.faces, normals)
        return normals


@dataclass(frozen=True, eq=False)
class MergedMeshes(Sequence[Mesh]):
    """Meshes, with their geometry concatenated and the values that all their scenes share."""

    meshes: Sequence[Mesh]
    vertices: Float32[np.ndarray, "v 3"]
    faces: Int32[np.ndarray, "f 3"]
    face_offsets: Int32[np.ndarray, "meshes+1"]  # each mesh's first face, then the face count
    face_meshes: Int16[np.ndarray, "f+1"]  # each face's mesh index, then -1 for the background

    @staticmethod
    def from_meshes(meshes: Sequence[Mesh]) -> "MergedMeshes":
        """Concatenate `meshes`, unless they are merged already."""
        if isinstance(meshes, MergedMeshes):
            return meshes
        offsets = [0, *accumulate(len(mesh.faces) for mesh in meshes)]
        vertices = np.concatenate([np.empty((0, 3), np.float32), *(m.vertices for m in meshes)])
        faces = np.empty((offsets[-1], 3), np.int32)
        face_meshes = np.empty(len(faces) + 1, np.int16)
        face_meshes[-1], vertex_offset = -1, 0
        for index, mesh in enumerate(meshes):
            _append_faces(
                mesh.faces.ravel(), vertex_offset, index, offsets[index], faces.ravel(), face_meshes
            )
            vertex_offset += len(mesh.vertices)
        return MergedMeshes(meshes, vertices, faces, np.array(offsets, np.int32), face_meshes)

    def __len__(self) -> int:
        return len(self.meshes)

    def __getitem__(self, index: Any) -> Any:
        return self.meshes[index]

    @cached_property
    def normals(self) -> list[Float32[np.ndarray, "v 3"]]:
        """Each mesh's vertex normals."""
        return [mesh.compute_normals() for mesh in self.meshes]

    @cached_property
    def bounding_box(self) -> Float[np.ndarray, "2 3"]:
        """The minimum and maximum corners."""
        return compute_bounding_box([self.vertices])


def compute_bounding_box(
    point_sets: Iterable[Float[np.ndarray, "n d"]],
) -> Float[np.ndarray, "2 d"]:
    """Return the minimum and maximum corners of the axis-aligned box around `point_sets`."""
    coordinates = np.concatenate(list(point_sets)).T.copy()  # NumPy is slow to reduce a long axis 0
    return np.array([coordinates.min(1), coordinates.max(1)], float)


@kernel
def _append_faces(
    indices: np.ndarray, vertex_offset: int, mesh_index: int, first_face: int,
    out_indices: np.ndarray, face_meshes: np.ndarray,
) -> None:  # fmt: skip
    """Copy a mesh's flat vertex `indices`. The overhead of NumPy's calls would exceed this work."""
    destination = out_indices[3 * first_face :]
    for position in range(len(indices)):
        destination[position] = indices[position] + vertex_offset
    face_meshes[first_face : first_face + len(indices) // 3] = mesh_index


@kernel
def _compute_vertex_normals(vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray) -> None:
    for face in range(len(faces)):
        a, b, c = get_face_indices(faces, face)
        origin = get_row(vertices, a)
        face_normal = cross(
            add_scaled(get_row(vertices, b), origin, -1.0),
            add_scaled(get_row(vertices, c), origin, -1.0),
        )
        for v in (a, b, c):
            normals[v, 0], normals[v, 1], normals[v, 2] = add_scaled(
                get_row(normals, v), face_normal, 1.0
            )
    for v in range(len(normals)):
        normals[v, 0], normals[v, 1], normals[v, 2] = normalise_vector(get_row(normals, v))
