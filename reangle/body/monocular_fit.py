"""The fit of a sequence from one camera, whose tilt and height it also estimates."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from reangle.body.observations import View
from reangle.body.parameters import ROOT_POSITION, ROOT_ROTATION
from reangle.body.posed_surface import PosedSurface, sample_surface
from reangle.body.sequence_fit import (
    FINE_OUTLIER_SCALES_M,
    Parameters,
    SequenceFitter,
)
from reangle.geometry.rotations import normalise_vectors

DEFAULT_HEIGHT_M = 1.7

_UP = np.array([0.0, 1, 0])
# The errors of three estimates of the vertical: the camera's, the person's balance and the floor.
_TILT_STD_RAD, _BALANCE_STD_RAD, _FLOOR_STD_M = 0.15, 0.05, 0.02
_MIN_UPRIGHT_COSINE = 0.8
_FLIP_COST_FACTOR = 1.05  # the margin by which a fit must be better to overrule the detector
_SUPPORT_HEIGHT_M = 0.15
_STANCE_RADIUS_M = 0.15


def fit_monocular_sequence(fitter: SequenceFitter) -> tuple[Parameters, View]:
    """Fit the one view of `fitter`, whose camera is roughly level.

    Return the parameters and the corrected view, in a world whose floor is y = 0 and whose
    origin is under the person's mean position.
    """
    view, parameters = _fit_both_orientations(fitter)
    sample, is_visible = sample_surface(fitter.body), view.observations.is_visible
    lowest, centroids, supports = np.stack(
        [_locate_support(PosedSurface(sample, values)) for values in parameters[is_visible]], 1
    )
    up = _estimate_up(lowest, normalise_vectors(centroids - supports))
    rotation, transform = Rotation.align_vectors(_UP, up)[0], np.eye(4)
    origin = rotation.apply(centroids.mean(0))
    origin[1] = np.median(lowest @ up)
    transform[:3, :3], transform[:3, 3] = rotation.as_matrix(), -origin
    parameters[:, ROOT_POSITION] = rotation.apply(parameters[:, ROOT_POSITION]) - origin
    root_rotations = rotation * Rotation.from_rotvec(parameters[:, ROOT_ROTATION])
    parameters[:, ROOT_ROTATION] = root_rotations.as_rotvec()
    camera = view.camera.with_extrinsics(view.camera.world_to_camera @ np.linalg.inv(transform))
    fitter = replace(fitter, views=[View(camera, view.observations)], has_floor=True)
    return fitter.refine_parameters(parameters, FINE_OUTLIER_SCALES_M), fitter.views[0]


def _fit_both_orientations(fitter: SequenceFitter) -> tuple[View, Parameters]:
    """Return the better coarse fit: as detected, or with front and back exchanged throughout."""
    (view,), results = fitter.views, []
    for hypothesis, factor in ((view, 1), (view.flip_joints(), _FLIP_COST_FACTOR)):
        parameters, cost = replace(fitter, views=[hypothesis]).fit_coarsely()
        results.append((factor * cost, hypothesis, parameters))
    return min(results, key=lambda result: result[0])[1:]


def _locate_support(surface: PosedSurface) -> Float[np.ndarray, "3 3"]:
    """Return the lowest point, the centroid, and the centre of the region near the floor."""
    lowest = surface.points[surface.points[:, 1].argmin()]
    weights = np.exp((lowest[1] - surface.points[:, 1]) / _SUPPORT_HEIGHT_M)
    return np.array([lowest, surface.points.mean(0), np.average(surface.points, 0, weights)])


def _estimate_up(
    lowest: Float[np.ndarray, "t 3"], axes: Float[np.ndarray, "t 3"]
) -> Float[np.ndarray, "3"]:
    """Return the vertical, given each frame's lowest point and direction from support to centroid.

    On average, an upright person's centroid is above their support, which is on the floor.
    """
    is_upright = axes[:, 1] > _MIN_UPRIGHT_COSINE
    balance_precision = is_upright.mean() / _BALANCE_STD_RAD**2
    mean_axis = normalise_vectors(axes[is_upright].sum(0))
    offsets = lowest - lowest.mean(0)
    covariance = offsets.T @ offsets / len(offsets)
    # Subtracting the stance keeps a person who stands still from giving the floor a direction.
    variances, directions = np.linalg.eigh(covariance)
    spread = directions * (variances - _STANCE_RADIUS_M**2).clip(0) @ directions.T
    precision = (_TILT_STD_RAD**-2 + balance_precision) * np.eye(3) + spread / _FLOOR_STD_M**2
    rhs = _UP / _TILT_STD_RAD**2 + balance_precision * mean_axis
    return normalise_vectors(np.linalg.solve(precision, rhs))
