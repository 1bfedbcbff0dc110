"""Garment mesh construction: clipped offset surfaces, and grids bound to a template surface."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from reangle.body.open_body import load_base_mesh
from reangle.geometry.rotations import normalise_vectors
from reangle.people.components import MeshComponent, get_template_vertices
from reangle.rendering.mesh import Mesh

Points = Float[np.ndarray, "*n 3"]
# Approximate distance to a boundary in metres, positive inside.
SignedDistanceField = Callable[[Points], Float[np.ndarray, "*n"]]
UvMapping = Callable[[Float[np.ndarray, "f 3 3"]], Float[np.ndarray, "f 3 2"]]  # corners to UV

HEM_OVERLAP_M = 0.02  # how far an occluded layer extends under a hem
_GRID_COLUMN_COUNT = 49


def smoothstep(x: np.ndarray, start: float, end: float) -> np.ndarray:
    """Interpolate smoothly from 0 at `start` to 1 at `end`; either may be the larger."""
    t = np.clip((x - start) / (end - start), 0, 1)
    return t * t * (3 - 2 * t)


def compute_corner_azimuths(
    lateral: Float[np.ndarray, "f 3"], forward: Float[np.ndarray, "f 3"]
) -> np.ndarray:
    """Return each corner's azimuth from `forward` in radians, unwrapped within each face."""
    return np.unwrap(np.arctan2(lateral, forward), axis=1)


def sample_smooth_noise(
    rng: np.random.Generator, points: Points, wavelengths: tuple[float, ...]
) -> np.ndarray:
    """Sample smooth noise from 0 to 1 at `points`, with approximate `wavelengths` in x, y, z."""
    phases = points @ (rng.normal(0, 2 * np.pi, (8, 3)) / wavelengths).T + rng.uniform(0, 7, 8)
    return 0.5 + 0.5 * np.tanh(np.sin(phases).sum(-1) / 2.5)


@dataclass(frozen=True)
class TemplateSurface:
    """A subset of the base mesh, from which garment and hair components are built."""

    basis: Float[np.ndarray, "v 3 11"]
    weights: Float[np.ndarray, "v 24"]
    faces: Int[np.ndarray, "f 3"]

    @staticmethod
    def from_faces(faces: Int[np.ndarray, "f 3"]) -> "TemplateSurface":
        """Extract the base mesh's `faces` and reindex their vertices."""
        vertex_indices, faces = np.unique(faces, return_inverse=True)
        return TemplateSurface(
            load_base_mesh().basis[vertex_indices],
            load_base_mesh().weights[vertex_indices],
            faces.astype(np.int32),
        )

    @cached_property
    def points(self) -> Points:
        return self.basis[..., 0].astype(np.float32)

    @cached_property
    def normals(self) -> Points:
        return normalise_vectors(
            self.smoothing_matrix @ Mesh(self.points, self.faces).compute_normals()
        )

    @cached_property
    def smoothing_matrix(self) -> scipy.sparse.csr_array:
        """The matrix that averages each vertex's neighbours."""
        edges = self.faces.ravel(), np.roll(self.faces, 1, axis=1).ravel()
        adjacency = scipy.sparse.coo_array((np.ones(self.faces.size), edges))
        adjacency = adjacency + adjacency.T
        return (adjacency / adjacency.sum(1)[:, None]).tocsr()

    def extract_offset_surface(
        self,
        signed_distance: SignedDistanceField,
        displacements: Points,
        uv_mapping: UvMapping,
        shade: np.ndarray,
    ) -> MeshComponent:
        """Clip the surface to `signed_distance` > 0 and move it by `displacements`, in metres.

        A rim joins the boundary to the skin. `shade` is each vertex's brightness.
        """
        interpolation, faces, boundary_edges = _clip_faces(self.faces, signed_distance(self.points))
        basis = (interpolation @ self.basis.reshape(len(displacements), -1)).reshape(
            -1, *self.basis.shape[1:]
        )
        surface_points = basis[..., 0].copy()
        basis[..., 0] += interpolation @ displacements

        # The rim duplicates the boundary vertices, so it does not affect the cloth's shading.
        boundary_vertices, rim_edges = np.unique(boundary_edges, return_inverse=True)
        inner_rim_basis = basis[boundary_vertices]
        inner_rim_basis[..., 0] = (
            surface_points[boundary_vertices]
            - 0.012 * (interpolation @ self.normals)[boundary_vertices]
        )
        (a, b), n = rim_edges.T + len(basis), len(boundary_vertices)
        faces = np.concatenate([faces, np.c_[b, a, a + n], np.c_[b, a + n, b + n]])
        source_indices = np.r_[: len(basis), boundary_vertices, boundary_vertices]
        return MeshComponent.from_arrays(
            np.concatenate([basis, basis[boundary_vertices], inner_rim_basis]),
            (interpolation @ self.weights)[source_indices],
            faces,
            uv_mapping(surface_points[source_indices][faces]),
            (interpolation @ shade)[source_indices] * np.repeat([1, 0.9, 0.5], [len(basis), n, n]),
            occlusion_mask=signed_distance(get_template_vertices()) > HEM_OVERLAP_M,
        )

    def compute_hull_radii(
        self,
        vertex_mask: Bool[np.ndarray, "v"],
        heights: np.ndarray,
        angles: np.ndarray,
        axis_z: float,
    ) -> Float[np.ndarray, "rows columns"]:
        """Return the radii of the masked vertices' horizontal convex hull, by height and angle.

        Radii are measured from the vertical line at x = 0, z = `axis_z`.
        """
        x, y, z = self.points[vertex_mask].T
        directions = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        projections = np.outer(x, np.sin(directions)) + np.outer(z - axis_z, np.cos(directions))
        support = np.array(
            [projections[abs(y - height) < 0.02].max(0, initial=0.02) for height in heights]
        )
        return (support[:, None] / np.maximum(np.cos(angles[:, None] - directions), 1e-3)).min(2)

    def bind_grid(
        self,
        grid: Float[np.ndarray, "rows columns 3"],
        uv_mapping: UvMapping,
        shade: np.ndarray | float = 1.0,
        occlusion_mask: Bool[np.ndarray, "skin_vertices"] | bool = False,
    ) -> MeshComponent:
        """Triangulate `grid`, whose rows run from top to bottom, and bind it to this surface.

        The shape basis and skinning weights are interpolated from the nearest vertices.
        """
        distances, nearest = KDTree(self.points).query(grid, 6)
        neighbour_weights = 1 / (distances + 0.003) ** 2
        neighbour_weights /= neighbour_weights.sum(-1, keepdims=True)

        def interpolate_attribute(values: np.ndarray) -> np.ndarray:
            # Blurring lets a skirt stretch between the legs without tearing.
            interpolated = np.einsum("rck,rck...->rc...", neighbour_weights, values[nearest])
            interpolated = gaussian_filter(interpolated, (0.8, 1.8), axes=(0, 1), mode="nearest")
            if np.allclose(grid[:, 0], grid[:, -1]):
                interpolated[:, 0] = interpolated[:, -1] = (
                    interpolated[:, 0] + interpolated[:, -1]
                ) / 2
            return interpolated.reshape(-1, *values.shape[1:])

        basis = interpolate_attribute(self.basis)
        basis[..., 0] = grid.reshape(-1, 3)
        index = np.arange(len(basis)).reshape(grid.shape[:2])
        a, b, c, d = index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]
        faces = np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
        return MeshComponent.from_arrays(
            basis,
            interpolate_attribute(self.weights),
            faces,
            uv_mapping(basis[faces, :, 0]),
            shade,
            occlusion_mask,
        )


def _clip_faces(
    faces: Int[np.ndarray, "f 3"], distances: Float[np.ndarray, "v"]
) -> tuple[scipy.sparse.csr_array, Int[np.ndarray, "g 3"], Int[np.ndarray, "h 2"]]:
    """Clip `faces` to the region where `distances` is positive.

    Return the interpolation matrix from old to new vertices, the new faces and the boundary edges.
    """
    inside = distances[faces] > 0
    inside_counts = inside.sum(1)

    def select_crossing_faces(inside_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the corners of faces with `inside_count` inside, the minority corner first."""
        face_mask = inside_counts == inside_count
        first_corner = (inside[face_mask] == (inside_count == 1)).argmax(1)
        a, b, c = np.take_along_axis(
            faces[face_mask], (first_corner[:, None] + np.arange(3)) % 3, 1
        ).T
        return a, b, c

    # A new vertex is keyed by its edge, (inside, outside); an existing vertex v by (v, v).
    (a, b, c), (d, e, f), interior = (
        select_crossing_faces(1),
        select_crossing_faces(2),
        faces[inside_counts == 3].T,
    )
    corners = np.concatenate(
        [
            [(a, a), (a, b), (a, c)],
            [(e, e), (f, d), (e, d)],
            [(e, e), (f, f), (f, d)],
            np.stack([interior, interior], 1),
        ],
        axis=2,
    ).transpose(2, 0, 1)
    edge_keys, clipped = np.unique(corners @ [len(distances), 1], return_inverse=True)
    inner, outer = np.divmod(edge_keys, len(distances))
    t = distances[inner] / np.where(inner == outer, np.inf, distances[inner] - distances[outer])
    indices = np.tile(np.arange(len(edge_keys)), 2), np.r_[inner, outer]
    interpolation = scipy.sparse.csr_array(
        (np.r_[1 - t, t], indices), (len(edge_keys), len(distances))
    )
    return interpolation, clipped, clipped[: len(a) + len(d), 1:]


def build_azimuth_grid(gap: float = 0.0) -> Float[np.ndarray, "columns"]:
    """Return azimuths from `gap` to 2 pi - `gap` radians, where 0 is the front (+z)."""
    return np.linspace(gap, 2 * np.pi - gap, _GRID_COLUMN_COUNT)


def revolve_profile(
    radii: np.ndarray, heights: np.ndarray, angles: np.ndarray, axis_z: float
) -> Points:
    """Convert cylindrical coordinates about the vertical at x = 0, z = `axis_z` to points."""
    coordinates = radii * np.sin(angles), heights, axis_z + radii * np.cos(angles)
    return np.stack(np.broadcast_arrays(*coordinates), -1)
