"""Skin, hair and garment meshes that fit any shape of the open body model, and their assembly."""

from collections.abc import Iterable
from dataclasses import dataclass

import numba
import numpy as np
from jaxtyping import Bool, Float, Float32, Int, Int32

from reangle.body.correspondence import SurfaceCorrespondence
from reangle.body.model import Shape
from reangle.body.open_body import SKIN_VERTEX_COUNT, Basis, load_base_mesh, open_body
from reangle.body.skinning import Skin
from reangle.people.character import Character, Part
from reangle.rendering.materials import Material
from reangle.rendering.mesh import Mesh


@dataclass(frozen=True)
class MeshComponent:
    """A skinned mesh whose vertices are linear in the body's shape coefficients."""

    basis: Basis
    faces: Int32[np.ndarray, "f 3"]
    uv: Float32[np.ndarray, "f 3 2"]
    colours: Float32[np.ndarray, "v 3"]
    skin: Skin
    occlusion_mask: Bool[np.ndarray, "skin_vertices"]  # the body vertices that it occludes
    correspondence: SurfaceCorrespondence

    @staticmethod
    def from_arrays(
        basis: Float[np.ndarray, "v 3 11"],
        weights: Float[np.ndarray, "v 24"],
        faces: Int[np.ndarray, "f 3"],
        uv: Float[np.ndarray, "f 3 2"],
        shade: Float[np.ndarray, "v"] | float = 1.0,
        occlusion_mask: Bool[np.ndarray, "skin_vertices"] | bool = False,
    ) -> "MeshComponent":
        """Create a component from dense skinning `weights` and a vertex brightness `shade`."""
        return MeshComponent(
            np.ascontiguousarray(basis, np.float32),
            np.ascontiguousarray(faces, np.int32),
            np.ascontiguousarray(uv, np.float32),
            np.full((len(basis), 3), np.reshape(shade, (-1, 1)), np.float32),
            Skin.from_dense(weights),
            np.full(SKIN_VERTEX_COUNT, occlusion_mask),
            SurfaceCorrespondence.project_points(open_body(), basis[..., 0]),
        )


CharacterLayer = tuple[MeshComponent, Material]


def get_template_vertices() -> Float32[np.ndarray, "skin_vertices 3"]:
    """Return the mean body shape's rest vertices, on which all components are measured."""
    return open_body().template


def find_nearest_skin_vertices(points: Float[np.ndarray, "n 3"]) -> Int32[np.ndarray, "n"]:
    """Return the index of the template vertex nearest to each of `points`."""
    return SurfaceCorrespondence.project_points(open_body(), points).nearest_vertices


def assemble_character(shape: Shape, layers: Iterable[CharacterLayer]) -> Character:
    """Assemble a character with `shape` from `layers`, ordered outermost first.

    Faces that an earlier layer occludes are culled, so they cannot penetrate it in any pose.
    """
    coefficients = np.append(1, shape).astype(np.float32)
    occluded = np.zeros(SKIN_VERTEX_COUNT, bool)
    parts = []
    for component, material in layers:
        face_indices, vertex_indices, faces = _cull_occluded_faces(
            component.faces, occluded.take(component.correspondence.nearest_vertices)
        )
        occluded |= component.occlusion_mask
        if len(faces):
            vertices = _apply_shape_basis(component.basis, vertex_indices, coefficients)
            uv, colours = (
                component.uv.take(face_indices, 0),
                component.colours.take(vertex_indices, 0),
            )
            skin = Skin(
                component.skin.joints.take(vertex_indices, 0),
                component.skin.weights.take(vertex_indices, 0),
            )
            mesh = Mesh(
                vertices,
                faces,
                uv,
                colours,
                material,
                component.correspondence.select_vertices(vertex_indices),
            )
            parts.append(Part(mesh, skin))
    return Character(tuple(parts), load_base_mesh().joints @ coefficients.astype(float))


@numba.njit(cache=True)
def _cull_occluded_faces(
    faces: np.ndarray, occluded: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cull faces whose vertices are all `occluded`.

    Return the indices of the remaining faces and of their vertices, and the reindexed faces.
    """
    face_indices, new_faces = np.empty(len(faces), np.intp), np.empty_like(faces)
    vertex_indices, index_map = (
        np.empty(len(occluded), np.intp),
        np.full(len(occluded), -1, np.int32),
    )
    face_count = vertex_count = 0
    for f in range(len(faces)):
        if occluded[faces[f, 0]] and occluded[faces[f, 1]] and occluded[faces[f, 2]]:
            continue
        for corner in range(3):
            v = faces[f, corner]
            if index_map[v] < 0:
                index_map[v], vertex_indices[vertex_count] = vertex_count, v
                vertex_count += 1
            new_faces[face_count, corner] = index_map[v]
        face_indices[face_count] = f
        face_count += 1
    return face_indices[:face_count], vertex_indices[:vertex_count], new_faces[:face_count]


@numba.njit(cache=True, fastmath=True)
def _apply_shape_basis(
    basis: np.ndarray, vertex_indices: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    vertices = np.empty((len(vertex_indices), 3), np.float32)
    for row, v in enumerate(vertex_indices):
        x = y = z = np.float32(0)
        for k in range(11):  # a constant count, so that the loop unrolls
            x += basis[v, 0, k] * coefficients[k]
            y += basis[v, 1, k] * coefficients[k]
            z += basis[v, 2, k] * coefficients[k]
        vertices[row, 0], vertices[row, 1], vertices[row, 2] = x, y, z
    return vertices
