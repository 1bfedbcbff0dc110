"""The data terms of a sequence's fit, linearised at one frame. Residuals are in metres."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.distance import cdist

from reangle.body.observations import View
from reangle.body.posed_surface import PosedSurface
from reangle.body.skeleton import JOINTS
from reangle.geometry.rotations import normalise_vectors

_JOINT_INDICES = np.arange(len(JOINTS))
_JOINT_STD_M, _JOINT_DEPTH_STD_M = 0.025, 0.06  # in addition to the detector's own estimate
_JOINT_OUTLIER_SIGMAS = 2.0
# The errors of neighbouring points are correlated, so these exceed a single point's.
_CONTOUR_STD_M, _FLOW_STD_M = 0.04, 0.012
_MAX_RIM_COSINE = 0.35  # between a normal and its ray, for a point to be on an occluding contour
_NORMAL_DISTANCE_M = 0.08  # the distance that counts as much as a unit difference of normals
_MAX_MATCH_DISTANCE_M = 0.05
_OCCLUSION_WEIGHT = 0.15  # of depth against lateral distance, to select the visible surface
_FLOOR_STD_M, _FLOOR_OUTLIER_M = 0.01, 0.03
_SLIP_STD_M_PER_S, _SLIP_OUTLIER_M_PER_S = 0.05, 0.15


class Term(NamedTuple):
    """The cost `sum(weights * (jacobian @ step - residuals) ** 2)`.

    The step is that of one frame's parameters, or of two consecutive frames' concatenated.
    """

    jacobian: Float[np.ndarray, "m n"]
    residuals: Float[np.ndarray, "m"]
    weights: Float[np.ndarray, "m"]
    cost: float = 0.0  # before linearisation; set by the terms that compare fits


def build_joint_term(surface: PosedSurface, view: View, frame: int) -> Term:
    """Attract the joints to their rays, and to their depths relative to each other."""
    rays, distances = _compute_rays(surface.points[_JOINT_INDICES], view)
    pixel_size = distances.mean() * view.camera.pixel_angle
    detection_stds = view.observations.joint_stds[frame] * pixel_size
    tangents = _build_tangents(rays)
    lateral = np.matvec(tangents, view.joint_rays[frame] - rays) * distances[:, None]
    lateral_weights, lateral_cost = _apply_cauchy_loss(
        np.vecdot(lateral, lateral), _JOINT_STD_M**2 + detection_stds**2, _JOINT_OUTLIER_SIGMAS
    )
    forward = view.forward_directions[frame]
    depth = view.observations.joint_depths[frame] * pixel_size
    depth -= surface.points[_JOINT_INDICES] @ forward
    depth_weights, depth_cost = _apply_cauchy_loss(
        (depth - np.median(depth)) ** 2,
        _JOINT_DEPTH_STD_M**2 + detection_stds**2,
        _JOINT_OUTLIER_SIGMAS,
    )
    directions = np.r_[tangents.reshape(-1, 3), np.tile(forward, (len(JOINTS), 1))]
    jacobian = surface.compute_jacobian(np.r_[_JOINT_INDICES.repeat(2), _JOINT_INDICES], directions)
    for values in (depth, jacobian[-len(JOINTS) :]):
        values -= np.average(values, 0, depth_weights)
    weights = np.r_[lateral_weights.repeat(2), depth_weights]
    return Term(jacobian, np.r_[lateral.ravel(), depth], weights, lateral_cost + depth_cost)


def build_silhouette_term(
    surface: PosedSurface, view: View, frame: int, outlier_scale: float
) -> Term | None:
    """Attract the Body's occluding contours to the outline, and those outside it back inside.

    A correspondence loses its weight beyond `outlier_scale` metres, as under loose clothes.
    """
    valid = np.isfinite(view.contour_normals[frame, :, 0])
    contour_rays, normals = view.contour_rays[frame, valid], view.contour_normals[frame, valid]
    rays, distances = _compute_rays(surface.points, view)
    is_rim = abs(np.vecdot(rays, surface.normals)) < _MAX_RIM_COSINE
    rim = np.flatnonzero(is_rim)[len(JOINTS) :]
    if not (valid.any() and len(rim)):
        return None
    pixels, _ = view.camera.project(view.camera.transform_to_camera(surface.points[rim]))
    is_in_frame = ((pixels >= 0) & (pixels < (view.camera.width, view.camera.height))).all(1)
    lateral_costs = cdist(contour_rays * distances[0], rays[rim] * distances[0], "sqeuclidean")
    normal_costs = 2 * _NORMAL_DISTANCE_M**2 * (1 - normals @ surface.normals[rim].T)
    costs = lateral_costs + normal_costs
    nearest = lateral_costs.argmin(0)
    outside = np.flatnonzero(is_in_frame & (np.vecdot(rays[rim], normals[nearest]) > 0))
    nearest[outside] = costs[:, outside].argmin(0)
    contour_indices = np.r_[np.arange(len(normals)), nearest[outside]]
    rim_indices = np.r_[costs.argmin(1), outside]
    indices, normals = rim[rim_indices], normals[contour_indices]
    offsets = np.vecdot(rays[indices], normals)
    residuals = -offsets * distances[indices]
    # Sample spacing makes the lateral distance an overestimate.
    squared_errors = residuals**2 + 0.25 * costs[contour_indices, rim_indices]
    weights = (_CONTOUR_STD_M * (1 + squared_errors / outlier_scale**2)) ** -2
    jacobian = surface.compute_jacobian(indices, normals - offsets[:, None] * rays[indices])
    return Term(jacobian, residuals, weights, squared_errors @ np.sqrt(weights) / _CONTOUR_STD_M)


def build_flow_term(
    surfaces: tuple[PosedSurface, PosedSurface], view: View, frame: int, outlier_scale: float
) -> Term | None:
    """Make the visible surface follow the optical flow from `frame` to the next."""
    matches = view.match_rays[frame, np.isfinite(view.match_rays[frame]).all((1, 2))]
    rays, distances = _compute_rays(surfaces[0].points, view)
    front = np.flatnonzero(np.vecdot(rays, surfaces[0].normals) < -0.2)
    if not (len(matches) and len(front)):
        return None
    lateral = cdist(matches[:, 0], rays[front]) * distances[0]
    nearest = (lateral + _OCCLUSION_WEIGHT * distances[front]).argmin(1)
    is_near = lateral[np.arange(len(matches)), nearest] < _MAX_MATCH_DISTANCE_M
    indices, matches = front[nearest[is_near]], matches[is_near]
    next_rays, _ = _compute_rays(surfaces[1].points[indices], view)
    tangents = _build_tangents(rays[indices])
    errors = matches[:, 1] - matches[:, 0] - (next_rays - rays[indices])
    residuals = np.matvec(tangents, errors) * distances[indices, None]
    weights, _ = _apply_cauchy_loss(
        np.vecdot(residuals, residuals), _FLOW_STD_M**2, outlier_scale / _FLOW_STD_M
    )
    jacobian = _compute_motion_jacobian(surfaces, indices.repeat(2), tangents.reshape(-1, 3))
    return Term(jacobian, residuals.ravel(), weights.repeat(2))


def build_floor_term(surface: PosedSurface) -> Term:
    """Attract the lowest point to y = 0, except in a jump, and keep both sides above it."""
    indices = _find_lowest_points(surface)
    heights = surface.points[indices, 1]
    is_active = (heights == heights.min()) | (heights < 0)
    weights = is_active * (_FLOOR_STD_M * (1 + (heights / _FLOOR_OUTLIER_M) ** 2)) ** -2
    return Term(surface.compute_jacobian(indices, np.eye(3)[[1, 1]]), -heights, weights)


def build_contact_term(surfaces: tuple[PosedSurface, PosedSurface], interval: float) -> Term:
    """Keep a foot that is on the floor, and almost still, from sliding for `interval` seconds."""
    indices = _find_lowest_points(surfaces[0])
    slips = (surfaces[0].points[indices] - surfaces[1].points[indices])[:, ::2]
    heights = surfaces[0].points[indices, 1].clip(0)
    outlierness = np.vecdot(slips, slips) / (_SLIP_OUTLIER_M_PER_S * interval) ** 2
    outlierness += (heights / _FLOOR_OUTLIER_M) ** 2
    weights = (_SLIP_STD_M_PER_S * interval * (1 + outlierness)) ** -2
    jacobian = _compute_motion_jacobian(surfaces, indices.repeat(2), np.eye(3)[[0, 2, 0, 2]])
    return Term(jacobian, slips.ravel(), weights.repeat(2))


def _find_lowest_points(surface: PosedSurface) -> Int[np.ndarray, "2"]:
    """Return the index of the lowest point of the Body's left half, and of its right half."""
    is_left = surface.sample.template[:, 0] > 0
    return np.where([is_left, ~is_left], surface.points[:, 1], np.inf).argmin(1)


def _compute_rays(points: Float[np.ndarray, "n 3"], view: View) -> tuple[np.ndarray, np.ndarray]:
    offsets = points - view.position
    distances = np.sqrt(np.einsum("nc,nc->n", offsets, offsets))
    return offsets / distances[:, None], distances


def _build_tangents(rays: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 2 3"]:
    horizontal = normalise_vectors(np.cross(rays, (0, 1, 0)))
    return np.stack([horizontal, np.cross(rays, horizontal)], 1)


def _compute_motion_jacobian(
    surfaces: tuple[PosedSurface, PosedSurface], indices: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    first, second = (surface.compute_jacobian(indices, directions) for surface in surfaces)
    return np.hstack([-first, second])


def _apply_cauchy_loss(
    squared_errors: np.ndarray, variances: np.ndarray | float, outlier_sigmas: float
) -> tuple[np.ndarray, float]:
    """Return the weights for iteratively reweighted least squares, and the summed loss."""
    ratios = 1 + squared_errors / (variances * outlier_sigmas**2)
    return 1 / (variances * ratios), float(outlier_sigmas**2 * np.log(ratios).sum())
