"""DensePose IUV labels for a rendered view.

Each pixel's position on the body template is interpolated, and the chart is evaluated there, so
part boundaries and seams stay sharp even inside a garment's triangles.
"""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float32, Int32, UInt8
from scipy.spatial import KDTree

from reangle.body.chart import Chart, open_chart
from reangle.body.correspondence import SurfaceCorrespondence, align_to_template
from reangle.body.model import Body
from reangle.body.skinning import Skin
from reangle.kernels import kernel
from reangle.rendering.antialiasing import CENTRE_SAMPLES
from reangle.rendering.mesh import Mesh
from reangle.rendering.rasteriser import Fragments
from reangle.rendering.scene import View

_MAX_TRAVERSAL_STEPS = 12


def iuv(
    view: View | Fragments, meshes: Sequence[Mesh], chart: Chart | None = None
) -> tuple[UInt8[np.ndarray, "h w"], Float32[np.ndarray, "2 h w"]]:
    """Return each pixel's part index (1 to 24) and UV (0 to 1) in `chart`.

    `chart` defaults to the open chart. Both outputs are 0 on the background and on meshes whose
    `beneath` is None.
    """
    chart = chart or open_chart()
    fragments, pixels = (
        (view.samples, CENTRE_SAMPLES) if isinstance(view, View) else (view, np.s_[:, :])
    )
    mesh_indices = fragments.mesh[pixels].copy()
    faces = fragments.face[pixels]
    weights = fragments.barycentrics[pixels]
    parts = np.zeros(mesh_indices.shape, np.uint8)
    uv = np.zeros((2, *mesh_indices.shape), np.float32)
    for index, mesh in enumerate(meshes):
        if correspondence := mesh.beneath:
            _label_pixels(
                np.flatnonzero(mesh_indices == index), faces, weights,
                mesh.faces, correspondence.points, correspondence.nearest_vertices,
                *_map_body_to_chart(correspondence.body, chart),
                *_build_traversal_tables(chart), chart.parts, chart.uv, parts, uv,
            )  # fmt: skip
    return parts, uv


@functools.lru_cache(maxsize=4)
def label_body_faces(chart: Chart) -> tuple[UInt8[np.ndarray, "f"], Float32[np.ndarray, "f 3 2"]]:
    """Return the part and corner UV of each face of `chart.body`, from the nearest chart face."""
    corners = chart.body.template[chart.body.faces]
    faces = KDTree(chart.body.template[chart.faces].mean(1)).query(corners.mean(1))[1]
    affine_maps = _build_traversal_tables(chart)[0][faces]
    weights = (corners @ affine_maps[..., :3].mT + affine_maps[:, None, :, 3]).clip(0)
    return chart.parts[faces], weights / weights.sum(2, keepdims=True) @ chart.uv[faces]


@functools.lru_cache(maxsize=8)
def _map_body_to_chart(
    body: Body, chart: Chart
) -> tuple[Float32[np.ndarray, "v 3"], Int32[np.ndarray, "v"]]:
    """Return each vertex's offset to its match on `chart.body`, and a chart face near it."""
    if np.array_equal(body.faces, chart.body.faces):
        correspondence = SurfaceCorrespondence.from_template(chart.body)
    else:
        skin = Skin.from_dense(body.weights)
        transforms = align_to_template(chart.body, body.template, skin, body.joint_template)
        correspondence = SurfaceCorrespondence.project_points(
            chart.body, skin.deform_vertices(body.template, transforms)
        )
    corner_tree = KDTree(chart.body.template[chart.faces.ravel()])
    start_faces = corner_tree.query(chart.body.template[correspondence.nearest_vertices])[1] // 3
    return correspondence.points - body.template, start_faces.astype(np.int32)


@functools.lru_cache(maxsize=4)
def _build_traversal_tables(
    chart: Chart,
) -> tuple[Float32[np.ndarray, "f 3 4"], Int32[np.ndarray, "f 3"]]:
    """Return each face's point-to-barycentric affine map and the neighbour opposite each vertex."""
    corners = chart.body.template[chart.faces].astype(float)
    gradients = np.linalg.pinv(corners[:, 1:] - corners[:, :1]).transpose(0, 2, 1)
    gradients = np.concatenate([-gradients.sum(1, keepdims=True), gradients], 1)
    offsets = (1, 0, 0) - np.einsum("fkc,fc->fk", gradients, corners[:, 0])

    edges = np.sort([np.roll(chart.faces, 1, 1).ravel(), np.roll(chart.faces, 2, 1).ravel()], 0)
    order = np.lexsort(edges)
    shared = np.flatnonzero((edges[:, order[1:]] == edges[:, order[:-1]]).all(0))
    neighbours = np.arange(chart.faces.size, dtype=np.int32) // 3
    neighbours[order[shared]], neighbours[order[shared + 1]] = (
        order[shared + 1] // 3,
        order[shared] // 3,
    )
    return np.dstack([gradients, offsets]).astype(np.float32), neighbours.reshape(-1, 3)


@kernel
def _label_pixels(
    pixels: np.ndarray, pixel_faces: np.ndarray, barycentrics: np.ndarray, faces: np.ndarray,
    points: np.ndarray, anchors: np.ndarray, offsets: np.ndarray, start_faces: np.ndarray,
    to_barycentrics: np.ndarray, neighbours: np.ndarray, parts: np.ndarray, uv: np.ndarray,
    out_parts: np.ndarray, out_uv: np.ndarray,
) -> None:  # fmt: skip
    width, zero = np.uint32(out_parts.shape[1]), np.float32(0)
    face, previous_anchor = np.uint32(0), np.uint32(len(start_faces))
    for pixel in pixels:
        row, column = np.uint32(pixel) // width, np.uint32(pixel) % width
        mesh_face = np.uint32(pixel_faces[row, column])
        x = y = z = max_weight = zero
        nearest_anchor = previous_anchor
        for corner in range(3):
            weight, vertex = barycentrics[row, column, corner], np.uint32(faces[mesh_face, corner])
            anchor = np.uint32(anchors[vertex])
            x += weight * (points[vertex, 0] + offsets[anchor, 0])
            y += weight * (points[vertex, 1] + offsets[anchor, 1])
            z += weight * (points[vertex, 2] + offsets[anchor, 2])
            nearest_anchor = anchor if weight > max_weight else nearest_anchor
            max_weight = max(weight, max_weight)

        # Traverse the mesh to the face under the point, from the previous pixel's face if near.
        next_face = (
            face if nearest_anchor == previous_anchor else np.uint32(start_faces[nearest_anchor])
        )
        previous_anchor, previous_face = nearest_anchor, next_face
        for _ in range(_MAX_TRAVERSAL_STEPS):
            face, m = next_face, to_barycentrics[next_face]
            a = m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3]
            b = m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3]
            c = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3]
            min_weight = min(a, b, c)
            if min_weight > -1e-3:
                break
            next_face = np.uint32(
                neighbours[face, 0 if a == min_weight else 1 if b == min_weight else 2]
            )
            # Stop at a ridge, where the traversal oscillates, or at the chart's boundary.
            if (next_face == previous_face) | (next_face == face):
                break
            previous_face = face

        a, b, c = max(a, zero), max(b, zero), max(c, zero)
        out_parts[row, column] = parts[face]
        for axis in range(2):
            weighted_sum = a * uv[face, 0, axis] + b * uv[face, 1, axis] + c * uv[face, 2, axis]
            out_uv[axis, row, column] = min(weighted_sum / (a + b + c), 1)
