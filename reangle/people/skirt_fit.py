"""Detection of a skirt, dress or long coat in silhouettes, and its surface on the Body."""

from collections.abc import Sequence
from dataclasses import dataclass

import igl
import numpy as np
from jaxtyping import Float

from reangle.body.skeleton import JOINT_MIRROR_INDICES, JOINTS, Pose, compute_posed_joints
from reangle.geometry.connectivity import label_face_components
from reangle.geometry.rotations import normalise_vectors
from reangle.people.garment_geometry import smoothstep
from reangle.people.rest_surface import RestSurface
from reangle.people.silhouettes import Silhouette, sample_nearest
from reangle.rendering.mesh import Mesh

_LEG_JOINTS = [JOINTS.index(f"left_{name}") for name in ("hip", "knee", "ankle")]
_CROTCH_DROP_M = 0.17  # below the hip joints; trouser legs are separate from here down
_SCAN_STEP_M = 0.015
_SCAN_OFFSETS_M = np.arange(-0.6, 0.6, 0.004)  # from the midpoint of the legs
_MIN_BRIDGED_GAP_M = 0.03  # between trouser legs that are as loose as the outer sides
_MIN_EXCESS_WIDTH_M = 0.16  # of the silhouette over two legs
_MIN_EVIDENCE_LENGTH_M = 0.06
_MIN_THIGH_COSINE = 0.6  # between the thighs; a raised leg overlaps the other in the image
_MIN_LATERAL_FRACTION = 0.8  # of the distance between the hips that the image must show
_ROW_COUNT = 14
_CLEARANCE_M, _THICKNESS_M = 0.012, 0.006
_BODY_UV_FRACTION = 0.75  # of the atlas's height; the skirt has the rest


@dataclass(frozen=True)
class Skirt:
    """A skirt's extent in the rest pose, in metres."""

    top_height: float
    hem_height: float
    hem_half_width: float


def measure_skirt(
    surface: RestSurface, pose: Pose, silhouettes: Sequence[Silhouette]
) -> Skirt | None:
    """Return the skirt that most silhouettes from the front or back show, if there is one."""
    joints = compute_posed_joints(surface.joints, pose)
    legs = np.stack([joints[_LEG_JOINTS], joints[JOINT_MIRROR_INDICES][_LEG_JOINTS]], 1)
    if np.vecdot(*normalise_vectors(legs[1] - legs[0])) < _MIN_THIGH_COSINE:
        return None
    lateral_axis = normalise_vectors(legs[0, 0] - legs[0, 1])
    skirts = [
        _measure_in_silhouette(surface, legs, silhouette)
        for silhouette in silhouettes
        if np.linalg.norm(silhouette.camera.world_to_camera[:2, :3] @ lateral_axis)
        > _MIN_LATERAL_FRACTION
    ]
    found = sorted(filter(None, skirts), key=lambda skirt: skirt.hem_height)
    return found[len(found) // 2] if 2 * len(found) >= max(len(skirts), 1) else None


def _measure_in_silhouette(
    surface: RestSurface, legs: Float[np.ndarray, "3 2 3"], silhouette: Silhouette
) -> Skirt | None:
    """Scan across both legs from the crotch down, for as long as the mask joins them."""
    camera, (x, y, _) = silhouette.camera, surface.mesh.vertices.T
    joint_heights = surface.joints[_LEG_JOINTS, 1]
    heights = np.arange(joint_heights[0] - _CROTCH_DROP_M, joint_heights[2] + 0.03, -_SCAN_STEP_M)
    widths, evidence_length = [], 0.0
    for height in heights:
        joint_weights = [np.interp(-height, -joint_heights, row) for row in np.eye(3)]
        centres = camera.transform_to_camera(np.tensordot(joint_weights, legs, 1))
        (left, right), scale = camera.project(centres)[0], camera.focal[0] / centres[:, 2].mean()
        pixels = (left + right) / 2 + np.outer(
            _SCAN_OFFSETS_M * scale, normalise_vectors(left - right)
        )
        is_outside = ~(sample_nearest(silhouette.mask, pixels) & silhouette.is_in_bounds(pixels))
        width = sum(
            abs(_SCAN_OFFSETS_M[is_outside & is_side]).min(initial=0.6)
            for is_side in (_SCAN_OFFSETS_M < 0, _SCAN_OFFSETS_M >= 0)
        )
        separation = np.linalg.norm(left - right) / scale
        diameter = np.ptp(x[(abs(y - height) < 0.025) & (x > 0)])
        if width < separation or (widths and width < 0.8 * widths[-1]):
            break
        widths.append(width)
        trouser_diameter = max(width - separation, diameter)
        evidence_length += _SCAN_STEP_M * (
            separation - trouser_diameter > _MIN_BRIDGED_GAP_M
            or width - 2 * diameter > _MIN_EXCESS_WIDTH_M
        )
    if evidence_length < _MIN_EVIDENCE_LENGTH_M:
        return None
    hem_half_width = float(np.median(widths[-6:])) / 2
    return Skirt(joint_heights[0] + 0.06, heights[len(widths) - 1], hem_half_width)


def attach_skirt(surface: RestSurface, skirt: Skirt) -> RestSurface:
    """Split `surface` around the hips, and insert a strip that runs to the hem and back up.

    The mesh stays closed and connected, and the legs stay separate inside the skirt.
    """
    vertices, faces, uv = surface.mesh.vertices, surface.mesh.faces.copy(), surface.mesh.uv
    assert uv is not None
    is_below = (vertices[faces, 1] < skirt.top_height).any(1)
    components = label_face_components(faces[~is_below])
    is_below[~is_below] = components != np.bincount(components).argmax()
    loop = igl.boundary_loop(faces[~is_below].astype(np.int64))
    outer, weights = _build_skirt_rows(surface, skirt, loop)
    centres = outer.mean(1, keepdims=True)
    inner = outer - _THICKNESS_M * normalise_vectors((outer - centres) * (1, 0, 1))
    rows = np.r_[1:_ROW_COUNT, _ROW_COUNT - 1 : -1 : -1]
    new_vertices = np.concatenate([outer[1:], inner[::-1]]).reshape(-1, 3)
    grid = np.vstack([loop, len(vertices) + np.arange(len(new_vertices)).reshape(-1, len(loop))])
    lower_indices = np.arange(len(vertices))
    lower_indices[loop] = grid[-1]
    faces[is_below] = lower_indices[faces[is_below]]

    # The lining has its own texels, below those of the outside.
    arc_lengths = np.linalg.norm(outer[-1] - np.roll(outer[-1], -1, axis=0), axis=1)
    u = 0.01 + 0.98 * np.r_[0, arc_lengths.cumsum()] / arc_lengths.sum()
    v = np.r_[np.linspace(0.02, 0.9, _ROW_COUNT), np.linspace(0.92, 0.98, _ROW_COUNT)]
    grid_uv = np.dstack(np.meshgrid(u, _BODY_UV_FRACTION + (1 - _BODY_UV_FRACTION) * v))
    mesh = Mesh(
        np.vstack([vertices, new_vertices]).astype(np.float32),
        np.vstack([faces, _triangulate_grid(np.hstack([grid, grid[:, :1]]))]).astype(np.int32),
        np.vstack([uv * (1, _BODY_UV_FRACTION), _triangulate_grid(grid_uv)]).astype(np.float32),
    )
    return RestSurface(mesh, np.vstack([surface.weights, *weights[rows]]), surface.joints)


def _triangulate_grid(grid: np.ndarray) -> np.ndarray:
    """Return the values of `grid`, (rows, columns, ...), at the corners of its triangles."""
    a, b, c, d = grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]
    return np.stack([a, b, c, a, c, d], 2).reshape(-1, 3, *grid.shape[2:])


def _build_skirt_rows(
    surface: RestSurface, skirt: Skirt, loop: np.ndarray
) -> tuple[Float[np.ndarray, "rows n 3"], Float[np.ndarray, "rows n 24"]]:
    """Return the positions and skinning weights of a drape from the vertices `loop` to the hem."""
    vertices, fractions = surface.mesh.vertices, np.linspace(0, 1, _ROW_COUNT)[:, None]
    top, centre = vertices[loop], vertices[loop].mean(0) * (0, 0, 1)
    heights = top[:, 1] + fractions * (skirt.hem_height - top[:, 1])
    radial = (top - centre) * (1, 0, 1)
    top_radii, directions = np.linalg.norm(radial, axis=1), normalise_vectors(radial)
    # The convex hull of the body at each row's height and above, by its support function.
    projections = (vertices - centre) @ directions.T
    is_covered = (vertices[:, 1] > heights.mean(1)[:, None] - 0.02) & (
        vertices[:, 1] < skirt.top_height
    )
    support = np.array([projections[row].max(0) for row in is_covered])
    radii = (support[:, None] / np.maximum(directions @ directions.T, 1e-3)).min(2) + _CLEARANCE_M
    flare = max(skirt.hem_half_width - abs(radii[-1] * directions[:, 0]).max(), 0)
    radii = top_radii + (radii + flare * fractions - top_radii) * smoothstep(fractions, 0, 0.2)
    points = centre + radii[..., None] * directions
    points[..., 1] = heights

    is_left_leg = vertices[:, 0] > 0.03
    left_weights = np.array(
        [
            surface.weights[is_left_leg & (abs(vertices[:, 1] - height) < 0.04)].mean(0)
            for height in heights.mean(1)
        ]
    )[:, None]
    right_fraction = smoothstep(points[..., :1], 0.14, -0.14)
    weights = left_weights + right_fraction * (
        left_weights[..., JOINT_MIRROR_INDICES] - left_weights
    )
    blend = smoothstep(heights, skirt.top_height, skirt.top_height - 0.15)[..., None]
    blend[0] = 0
    return points, surface.weights[loop] + blend * (weights - surface.weights[loop])
