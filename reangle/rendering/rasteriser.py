"""Triangle rasterisation for any camera model.

Coverage is tested with each pixel's ray in the camera frame, not in screen space (Olano and Greer,
1997). Barycentrics are therefore perspective-correct, triangles that cross the near plane need no
clipping, and the test is independent of the lens.
"""

from collections.abc import Sequence

import numba
import numpy as np
from jaxtyping import Float32, Int32

from reangle.geometry.cameras import Camera
from reangle.geometry.fisheye import Fisheye
from reangle.kernels import (
    dot,
    get_face_indices,
    get_row,
    inline,
    kernel,
    scale_vector,
)
from reangle.rendering.curved_boxes import compute_fisheye_boxes
from reangle.rendering.fragments import Fragments, VisibilityBuffer, compute_edge_planes
from reangle.rendering.mesh import MergedMeshes, Mesh
from reangle.rendering.pixel_rays import PixelRays, build_pixel_rays, load_rays
from reangle.rendering.simd import (
    LANE_COUNT,
    Lanes,
    LanesVector,
    cast_lanes,
    cast_vector,
    gather_lanes,
    get_lane_indices,
    is_any_set,
    load_lanes,
    load_masked_lanes,
    scatter_lanes,
    select_lanes,
    store_lanes,
)
from reangle.rendering.texture_sampling import Sampler, build_sampler, sample_bilinear

NEAR_PLANE_M = 0.01
PEELING_EPSILON_M = 1e-4  # prevents a surface from reappearing in the next peeled layer
MAX_INTERSECTIONS = 24
BOX_MARGIN_PX = 1e-3  # covers the rounding of projected vertices

AlphaTest = tuple[np.ndarray, int, Sampler, float]  # UV, its first face's index, texture, cutoff


def rasterise(
    meshes: Sequence[Mesh],
    camera: Camera,
    near: float = NEAR_PLANE_M,
    behind: Fragments | None = None,
) -> Fragments:
    """Return the nearest surface beyond `near` metres at each pixel.

    For depth peeling, pass the previous layer as `behind`, which then replaces `near`.
    """
    geometry = MergedMeshes.from_meshes(meshes)
    min_depth = np.ascontiguousarray(behind.depth + PEELING_EPSILON_M) if behind else None
    return rasterise_visibility(geometry, camera, near, min_depth).compute_fragments()


def compute_ray_intersections(
    geometry: MergedMeshes, camera: Camera
) -> tuple[Float32[np.ndarray, "intersections pixels"], Int32[np.ndarray, "h w"]]:
    """Return the unsorted depths of the intersections along each pixel's ray, and their counts.

    A depth is negative where the ray hits a front face. Those beyond a count are uninitialised.
    """
    shape = MAX_INTERSECTIONS + 1, camera.height * camera.width + LANE_COUNT
    depths = np.empty(shape, np.float32)
    return depths, rasterise_visibility(geometry, camera, intersections=depths).face + 1


def rasterise_visibility(
    geometry: MergedMeshes,
    camera: Camera,
    near: float = NEAR_PLANE_M,
    min_depth: Float32[np.ndarray, "h w"] | None = None,
    intersections: np.ndarray | None = None,
) -> VisibilityBuffer:
    """Find the nearest face at each pixel beyond `min_depth` or, without it, `near` metres.

    With `intersections`, append every depth to it instead; `face` is then the last index written.
    """
    shape, pixel_count = (camera.height, camera.width), camera.height * camera.width
    face, depth = _allocate_buffers(pixel_count + LANE_COUNT)  # a vector may start at any pixel
    rays, points = build_pixel_rays(camera), camera.transform_to_camera(geometry.vertices)
    if isinstance(camera, Fisheye):
        boxes = compute_fisheye_boxes(camera, points, geometry.faces)
    else:
        boxes = _compute_boxes(*camera.project(points), geometry.faces, camera.width, camera.height)
    box_offsets = boxes[:, 0].searchsorted(geometry.face_offsets).tolist()
    for index, mesh in enumerate(geometry.meshes):
        material, alpha_test = mesh.material, None
        if material.cutout and mesh.uv is not None:
            first_face, cutoff = geometry.face_offsets[index], float(material.alpha_cutoff)
            alpha_test = mesh.uv, first_face, build_sampler(material.base), cutoff
        _rasterise_faces(
            points, geometry.faces, boxes[box_offsets[index] : box_offsets[index + 1]], rays,
            camera.width, float(near), min_depth, alpha_test, face, depth, intersections,
        )  # fmt: skip
    face, depth = face[:pixel_count].reshape(shape), depth[:pixel_count].reshape(shape)
    return VisibilityBuffer(geometry, points, rays, face, depth)


@numba.njit(cache=True)
def _allocate_buffers(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return empty face and depth buffers. NumPy's own `full` is not vectorised."""
    return np.full(size, -1, np.int32), np.full(size, np.inf, np.float32)


@numba.njit(cache=True)
def _compute_boxes(
    pixels: np.ndarray, valid: np.ndarray, faces: np.ndarray, width: int, height: int
) -> np.ndarray:
    """Return (face, left, top, right, bottom) for each face whose box contains a pixel centre."""
    # Each vertex's (left, top, -right, -bottom), so that a face's box is one vector minimum. A face
    # with a vertex that cannot be projected may cover any pixel.
    bounds, axes = np.empty((len(pixels), 4), np.int32), get_lane_indices() & 1
    signs = select_lanes(get_lane_indices() < 2, 1, -1)
    frame = min(signs * select_lanes(axes < 1, width - 1, height - 1), 0)
    for vertex in range(len(pixels)):
        position = signs * gather_lanes(pixels, (vertex, axes)) - BOX_MARGIN_PX
        bound = cast_lanes(np.ceil(min(max(position, frame), width + height)), np.float32)
        store_lanes(bounds, (vertex, 0), bound if valid[vertex] else frame)
    boxes, count, all_valid = np.empty((len(faces), 5), np.int32), np.uint64(0), valid.all()
    for face in range(len(faces)):
        a, b, c = get_face_indices(faces, face)
        box = min(
            min(load_lanes(bounds, (a, 0)), load_lanes(bounds, (b, 0))), load_lanes(bounds, (c, 0))
        )
        # Most faces are smaller than a pixel, and a mispredicted branch costs more than a write.
        boxes[count, 0] = face
        store_lanes(boxes, (count, 1), select_lanes(get_lane_indices() < 2, box, 0 - box))
        has_pixels = (boxes[count, 1] <= boxes[count, 3]) & (boxes[count, 2] <= boxes[count, 4])
        count += np.uint64(has_pixels & (all_valid or valid[a] | valid[b] | valid[c]))
    return boxes[:count]


@kernel
def _rasterise_faces(
    points: np.ndarray, faces: np.ndarray, boxes: np.ndarray, rays: PixelRays,
    width: int, near: float, min_depth: np.ndarray | None, alpha_test: AlphaTest | None,
    face_map: np.ndarray, depth_map: np.ndarray, intersections: np.ndarray | None,
) -> None:  # fmt: skip
    """Apply the coverage, depth and alpha tests to `LANE_COUNT` pixels of a box at a time."""
    for box in range(len(boxes)):
        face, x, right = boxes[box, 0], np.int64(boxes[box, 1]), boxes[box, 3]
        top, bottom = np.uint64(boxes[box, 2]), np.uint64(boxes[box, 4] + 1)
        i, j, k = get_face_indices(faces, face)
        a, b, c = compute_edge_planes(get_row(points, i), get_row(points, j), get_row(points, k))
        volume = dot(a, get_row(points, i))
        sign = np.copysign(1.0, volume)
        plane_a, plane_b = scale_vector(a, sign), scale_vector(b, sign)
        plane_c = scale_vector(c, sign)
        while x <= right:
            in_box = right >= get_lane_indices() + x
            for y in range(top, bottom):
                ray, pixel = load_rays(rays, y, x, in_box), (np.int64(y) * width + x,)
                wa, wb, wc = dot(plane_a, ray), dot(plane_b, ray), dot(plane_c, ray)
                total = wa + wb + wc
                # Infinite or NaN for a degenerate or edge-on face, which then fails the depth test.
                depth, nearest = abs(volume) / total, load_lanes(depth_map, pixel)
                is_hit = in_box & (min(min(wa, wb), wc) >= 0) & (depth < nearest)
                if min_depth is None:
                    is_hit = is_hit & (depth > near)
                else:
                    is_hit = is_hit & (depth > load_masked_lanes(min_depth, (y, x), in_box))
                if alpha_test is not None and is_any_set(is_hit):
                    is_hit = is_hit & _is_opaque(
                        alpha_test, face, scale_vector((wa, wb, wc), 1 / total)
                    )
                previous, depth32 = load_lanes(face_map, pixel), cast_lanes(depth, np.float32)
                if intersections is None:
                    # Faces are visited in ascending order. `max` and `min` beat a masked store.
                    hit_face = select_lanes(is_hit, cast_lanes(face, np.int32), -1)
                    hit_depth = select_lanes(is_hit, depth32, np.inf)
                    store_lanes(face_map, pixel, max(hit_face, previous))
                    store_lanes(depth_map, pixel, min(hit_depth, nearest))
                else:
                    # Every lane writes to its next free slot, and only a hit advances the index.
                    slot = previous + 1, get_lane_indices() + pixel[0]
                    scatter_lanes(intersections, slot, sign * depth32)
                    last = select_lanes(is_hit, previous + 1, previous)
                    store_lanes(face_map, pixel, min(last, MAX_INTERSECTIONS - 1))
            x += LANE_COUNT


@inline
def _is_opaque(alpha_test: AlphaTest, face: int, barycentrics: LanesVector) -> Lanes:
    uv, first_face, sampler, cutoff = alpha_test
    f, weights = face - first_face, cast_vector(barycentrics, np.float32)
    u = dot((uv[f, 0, 0], uv[f, 1, 0], uv[f, 2, 0]), weights)
    v = dot((uv[f, 0, 1], uv[f, 1, 1], uv[f, 2, 1]), weights)
    return sample_bilinear(sampler, cast_lanes(0, np.int32), u, v)[3] >= cutoff
