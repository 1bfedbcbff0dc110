"""The rasteriser's output: the nearest face at each pixel, and the attributes derived from it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float32, Int, Int16, Int32

from reangle.kernels import Vector, cross, dot, inline, kernel, scale_vector
from reangle.rendering.mesh import MergedMeshes
from reangle.rendering.pixel_rays import PixelRays, gather_rays
from reangle.rendering.simd import (
    LANE_COUNT,
    Lanes,
    LanesVector,
    cast_vector,
    gather_from,
    gather_lanes,
    gather_row,
    get_lane_indices,
    is_any_set,
    load_masked_lanes,
    scatter_lanes,
    select_lanes,
    store_lanes,
    unravel_lanes,
)

Surface = tuple[np.ndarray, np.ndarray, PixelRays]  # camera-frame vertices, faces and pixel rays


@dataclass(frozen=True)
class Fragments:
    """The nearest surface at each pixel. Where there is none, `mesh` is -1 and `depth` infinite."""

    mesh: Int16[np.ndarray, "h w"]
    face: Int32[np.ndarray, "h w"]
    barycentrics: Float32[np.ndarray, "h w 3"]
    depth: Float32[np.ndarray, "h w"]

    @property
    def mask(self) -> Bool[np.ndarray, "h w"]:
        return self.mesh >= 0


@dataclass(frozen=True)
class VisibilityBuffer:
    """The nearest face at each pixel. Barycentrics are computed only where they are needed."""

    geometry: MergedMeshes
    points: Float32[np.ndarray, "v 3"]  # the vertices in the camera frame
    rays: PixelRays
    face: Int32[np.ndarray, "h w"]  # index into `geometry.faces`; -1 on the background
    depth: Float32[np.ndarray, "h w"]  # infinite on the background

    def compute_barycentrics(self, pixels: Int[np.ndarray, "n"]) -> Float32[np.ndarray, "3 n"]:
        """Return the barycentrics at `pixels`, which are flat indices of covered pixels."""
        weights = np.empty((3, len(pixels) + LANE_COUNT), np.float32)
        _write_barycentrics(
            pixels, self.face, (self.points, self.geometry.faces, self.rays), weights
        )
        return weights[:, : len(pixels)]

    def compute_fragments(self) -> Fragments:
        """Return the mesh, its face and the barycentrics at every pixel."""
        shape, count, geometry = self.face.shape, self.face.size, self.geometry
        mesh, face = np.empty(count + LANE_COUNT, np.int16), np.empty(count + LANE_COUNT, np.int32)
        weights = np.zeros((count + LANE_COUNT, 3), np.float32)
        _write_fragments(
            self.face, (self.points, geometry.faces, self.rays),
            geometry.face_meshes, geometry.face_offsets, mesh, face, weights,
        )  # fmt: skip
        weights = weights[:count].reshape(*shape, 3)
        return Fragments(
            mesh[:count].reshape(shape), face[:count].reshape(shape), weights, self.depth
        )


@inline
def compute_edge_planes(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the normals of the planes through the camera and the edges opposite `a`, `b`, `c`.

    The products are exact in double precision, so two faces that share an edge get exactly opposite
    planes through it, and rasterisation is watertight.
    """
    return cross(b, c), cross(c, a), cross(a, b)


@inline
def _intersect_faces(surface: Surface, face: Lanes, y: Lanes, x: Lanes) -> LanesVector:
    """Return the barycentrics of the point where the ray of pixel (`x`, `y`) meets `face`."""
    points, faces, rays = surface
    ray, (i, j, k) = gather_rays(rays, y, x), gather_row(faces, face)
    plane_a, plane_b, plane_c = compute_edge_planes(
        cast_vector(gather_row(points, i), np.float64),
        cast_vector(gather_row(points, j), np.float64),
        cast_vector(gather_row(points, k), np.float64),
    )
    weights = dot(plane_a, ray), dot(plane_b, ray), dot(plane_c, ray)
    return scale_vector(weights, 1 / (weights[0] + weights[1] + weights[2]))


@kernel
def _write_barycentrics(
    pixels: np.ndarray, face_map: np.ndarray, surface: Surface, out: np.ndarray
) -> None:
    for start in range(0, len(pixels), LANE_COUNT):
        y, x = unravel_lanes(gather_from(pixels, start), face_map.shape[1])
        weights = _intersect_faces(surface, gather_lanes(face_map, (y, x)), y, x)
        for corner in range(3):
            store_lanes(out, (corner, start), weights[corner])


@kernel
def _write_fragments(
    face_map: np.ndarray, surface: Surface, face_meshes: np.ndarray, face_offsets: np.ndarray,
    out_mesh: np.ndarray, out_face: np.ndarray, out_weights: np.ndarray,
) -> None:  # fmt: skip
    for start in range(0, face_map.size, LANE_COUNT):
        pixel = get_lane_indices() + start
        in_image = pixel < face_map.size
        face = select_lanes(in_image, load_masked_lanes(face_map, (0, start), in_image), -1)
        if not is_any_set(face >= 0):
            store_lanes(out_mesh, (start,), -1)
            store_lanes(out_face, (start,), 0)
            continue
        is_covered, face = face >= 0, max(face, 0)
        mesh = gather_lanes(face_meshes, (face,))
        store_lanes(out_mesh, (start,), select_lanes(is_covered, mesh, -1))
        face_in_mesh = face - gather_lanes(face_offsets, (mesh,))
        store_lanes(out_face, (start,), select_lanes(is_covered, face_in_mesh, 0))
        y, x = unravel_lanes(min(pixel, face_map.size - 1), face_map.shape[1])
        weights = _intersect_faces(surface, face, y, x)
        for corner in range(3):
            scatter_lanes(
                out_weights, (pixel, corner), select_lanes(is_covered, weights[corner], 0)
            )
