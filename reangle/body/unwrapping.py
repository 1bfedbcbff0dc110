"""Construction of the open chart: segmentation into DensePose's parts, then UV unwrapping.

Only the left side is segmented and unwrapped. The right side is its mirror image.
"""

from collections.abc import Iterator
from itertools import pairwise

import igl
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csgraph, csr_array
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

from reangle.body.open_body import load_base_mesh, open_body
from reangle.body.skeleton import JOINTS
from reangle.storage import Arrays

Faces = Int[np.ndarray, "f 3"]
Points = Float[np.ndarray, "v 3"]

X, Y, Z = np.eye(3)
# For each left-side part: its right-side counterpart, and the U and V directions at rest.
_PART_LAYOUT = {
    1: (1, -Y, -X), 2: (2, -Y, -X), 4: (3, Z, X), 5: (6, X, Z),
    8: (7, -Y, -X), 10: (9, Y, -X), 12: (11, -Y, X), 14: (13, -Y, X),
    15: (16, X, -Z), 17: (18, X, -Z), 19: (20, X, Z), 21: (22, -X, Z), 24: (23, -Z, Y),
}  # fmt: skip
_HAND_PART, _FOOT_PART, _HEAD_PART = 4, 5, 24
_CUT_TOLERANCE_M = 0.018  # how far a part boundary may deviate from its plane to follow edges
_SLIM_ITERATIONS = 40


def build_open_chart() -> Arrays:
    """Build the `faces`, `parts` and `uv` arrays of a `Chart`, excluding the mouth's interior."""
    body = open_body()
    points = body.template.astype(float)
    joints = {
        name.removeprefix("left_"): position
        for name, position in zip(JOINTS, body.joint_template, strict=True)
    }
    a_pose = load_base_mesh().a_pose[: len(points), :, 0]
    mirror_indices = KDTree(a_pose).query(a_pose * (-1, 1, 1))[1]
    is_exterior = (load_base_mesh().mouth[body.faces] < 0.5).all(1)
    left_faces = _find_largest_component(
        body.faces[is_exterior & (points[body.faces, 0].mean(1) > 0)].astype(int)
    )
    islands = []
    for part, faces in _segment_parts(points, left_faces, joints):
        mirror_part, *axes = _PART_LAYOUT[part]
        mirrored = mirror_indices[faces][:, ::-1]
        if mirror_part == part:
            faces = np.concatenate([faces, mirrored])
        uv = _unwrap_part(
            points, faces, _find_seam(part, points, faces, joints), np.transpose(axes)
        )
        islands.append((faces, np.full(len(faces), part), uv))
        if mirror_part != part:
            # U is flipped for these parts, as in DensePose's official atlas.
            mirrored_uv = abs(uv - (part in (_HAND_PART, _FOOT_PART, _HEAD_PART), 0))
            islands.append((mirrored, np.full(len(faces), mirror_part), mirrored_uv[:, ::-1]))
    faces, parts, uv = map(np.concatenate, zip(*islands, strict=True))
    return {
        "faces": faces.astype(np.int32),
        "parts": parts.astype(np.uint8),
        "uv": uv.astype(np.float32),
    }


def _segment_parts(
    points: Points, faces: Faces, joints: dict[str, np.ndarray]
) -> Iterator[tuple[int, Faces]]:
    def split_by_plane(faces: Faces, origin: np.ndarray, normal: np.ndarray) -> tuple[Faces, Faces]:
        is_positive = _solve_min_cut(
            points, faces, (points - origin) @ normal / np.linalg.norm(normal)
        )
        return faces[is_positive], faces[~is_positive]

    def split_extremity(
        faces: Faces, origin: np.ndarray, normal: np.ndarray, joint_name: str
    ) -> tuple[Faces, Faces]:
        """Return the component on the plane's positive side nearest `joint_name`, and the rest."""
        positive, negative = split_by_plane(faces, origin, normal)
        components = igl.facet_components(positive)[1]
        nearest = np.linalg.norm(points[positive[:, 0]] - joints[joint_name], axis=1).argmin()
        selected = components == components[nearest]
        return positive[selected], np.concatenate([negative, positive[~selected]])

    head, trunk = split_extremity(faces, joints["neck"] - 0.01 * Y, Y + 0.45 * Z, "head")
    leg, trunk = split_extremity(trunk, joints["hip"] - 0.045 * Y, 0.45 * X - Y, "knee")
    arm, trunk = split_extremity(trunk, joints["shoulder"], X, "elbow")
    shin, thigh = split_by_plane(leg, joints["knee"], -Y)
    foot, shin = split_by_plane(shin, joints["ankle"] + 0.03 * Y, -Y)
    forearm, upper_arm = split_by_plane(arm, joints["elbow"], X)
    hand, forearm = split_by_plane(forearm, joints["wrist"], X)
    yield from ((_HEAD_PART, head), (_HAND_PART, hand), (_FOOT_PART, foot))
    for parts, segment, origin, normal in (
        ((2, 1), trunk, joints["shoulder"] - 0.01 * Z, Z),
        ((10, 8), thigh, joints["knee"], Z + 0.03 * Y),
        ((14, 12), shin, joints["ankle"], Z),
        ((17, 15), upper_arm, joints["elbow"], Y - 0.4 * Z),
        ((21, 19), forearm, joints["elbow"], Y),
    ):
        yield from zip(parts, split_by_plane(segment, origin, normal), strict=True)


def _solve_min_cut(
    points: Points, faces: Faces, signed_distance: Float[np.ndarray, "v"]
) -> Bool[np.ndarray, "f"]:
    """Select the faces of positive `signed_distance`, by a minimum cut near its zero level set."""
    neighbours = igl.triangle_triangle_adjacency(faces)[0]
    face, edge = np.nonzero(neighbours >= 0)
    start, end = faces[face, edge], faces[face, (edge + 1) % 3]
    deviation = (signed_distance[start] + signed_distance[end]) / (4 * _CUT_TOLERANCE_M)
    cost = np.linalg.norm(points[start] - points[end], axis=1) * (1 + np.minimum(deviation**2, 9))
    face_distance = signed_distance[faces].mean(1)
    above, below = (
        np.flatnonzero(face_distance > _CUT_TOLERANCE_M),
        np.flatnonzero(face_distance < -_CUT_TOLERANCE_M),
    )
    source, sink = len(faces), len(faces) + 1
    tails = np.r_[face, np.full_like(above, source), below]
    heads = np.r_[neighbours[face, edge], above, np.full_like(below, sink)]
    capacities = np.r_[1 + 1e4 * cost, np.full(len(above) + len(below), 1e5)].astype(np.int32)
    network = csr_array((capacities, (tails, heads)), (sink + 1, sink + 1))
    residual = network - csgraph.maximum_flow(network, source, sink).flow
    return np.isin(np.arange(source), csgraph.breadth_first_order(residual > 0, source)[0])


def _find_largest_component(faces: Faces) -> Faces:
    components = igl.facet_components(faces)[1]
    return faces[components == np.bincount(components).argmax()]


def _find_seam(part: int, points: Points, faces: Faces, joints: dict[str, np.ndarray]) -> list[int]:
    """Return the vertex path along which a hand or foot is cut for unwrapping, or else []."""
    if part not in (_HAND_PART, _FOOT_PART):
        return []
    boundary, vertices = igl.boundary_loop(faces), np.unique(faces)
    starts, ends = faces.ravel(), np.roll(faces, 1, 1).ravel()
    lengths = np.linalg.norm(points[starts] - points[ends], axis=1)
    graph = csr_array((lengths, (starts, ends)), (len(points), len(points)))
    if part == _FOOT_PART:  # down the heel and along the sole, which is rarely visible
        sole = np.array([joints["ankle"] - 0.04 * Z, joints["foot"] + 0.02 * Z]) * (1, 0, 1)
        waypoints = [
            boundary[points[boundary, 2].argmin()],
            *vertices[KDTree(points[vertices]).query(sole)[1]],
        ]
    else:  # over each fingertip, from the thumb to the little finger
        distances = csgraph.dijkstra(graph, False, boundary, min_only=True)[vertices]
        is_near = csgraph.dijkstra(graph, False, vertices, limit=0.025)[:, vertices] < np.inf
        fingertips = vertices[distances == (is_near * distances).max(1)]
        waypoints = [
            boundary[points[boundary, 2].argmax()],
            *fingertips[np.argsort(-points[fingertips, 2])],
        ]
    path = [waypoints[0]]
    for waypoint in waypoints[1:]:
        allowed = ~np.isin([starts, ends], [*path[:-1], *boundary[boundary != path[-1]]]).any(0)
        subgraph = csr_array((lengths[allowed], (starts[allowed], ends[allowed])), graph.shape)
        predecessors = csgraph.dijkstra(subgraph, False, waypoint, return_predecessors=True)[1]
        while path[-1] != waypoint:
            path.append(predecessors[path[-1]])
    return path


def _unwrap_part(
    points: Points, faces: Faces, seam: list[int], axes: Float[np.ndarray, "3 2"]
) -> Float[np.ndarray, "f 3 2"]:
    """Return UV that spans the unit square, by flip-free SLIM (Rabinovich et al., 2017)."""
    seam_edges = {frozenset(edge) for edge in pairwise(seam)}
    cuts = np.array(
        [[{a, b} in seam_edges for a, b in pairwise([*face, face[0]])] for face in faces]
    )
    vertices, faces = np.unique(faces, return_inverse=True)
    points, faces, _ = igl.cut_mesh(points[vertices], faces, cuts)

    boundary = igl.boundary_loop(faces)
    radius = np.sqrt(igl.doublearea(points, faces).sum() / (2 * np.pi))
    # Tutte's embedding (each interior vertex is the mean of its neighbours) is flip-free.
    initial_uv, interior = np.zeros((len(points), 2)), np.setdiff1d(faces, boundary)
    initial_uv[boundary] = radius * igl.map_vertices_to_circle(points, boundary.astype(np.int32))
    laplacian = csgraph.laplacian(igl.adjacency_matrix(faces).astype(float)).tocsr()[interior]
    initial_uv[interior] = spsolve(laplacian[:, interior], -laplacian @ initial_uv)
    solver = igl.slim_precompute(
        np.asfortranarray(points), np.asfortranarray(faces, np.int32),
        np.asfortranarray(initial_uv), igl.MappingEnergyType.SYMMETRIC_DIRICHLET,
        np.empty(0, np.int32), np.empty((0, 2), order="F"),
    )  # fmt: skip
    uv = igl.slim_solve(solver, _SLIM_ITERATIONS)

    u, _, vt = np.linalg.svd((uv - uv.mean(0)).T @ (points @ axes))
    uv = uv @ u @ vt
    return ((uv - uv.min(0)) / np.ptp(uv, axis=0))[faces]
