"""The Body's pose and shape from one image's silhouette, depth and predicted joints.

Gauss-Newton minimises `PhotoPoseCost`. A network can miss a limb entirely, which no
local step repairs, so each limb is also restarted from samples of the pose prior.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from reangle.body.initial_pose import estimate_initial_pose
from reangle.body.inverse_kinematics import BodyFit
from reangle.body.marker_jacobian import compute_marker_positions
from reangle.body.markers import Markers
from reangle.body.open_body import open_body
from reangle.body.parameters import (
    JOINT_ANGLES,
    LOWER_BOUNDS,
    PARAMETER_COUNT,
    PRIOR_MEAN,
    PRIOR_PRECISION,
    SHAPE,
    UPPER_BOUNDS,
    pack_parameters,
    unpack_rotations,
)
from reangle.body.pose_prior import JOINT_AXES
from reangle.body.skeleton import JOINTS
from reangle.motion.posture import ARM_CHAINS, LEG_CHAINS
from reangle.people.photo_pose_cost import Parameters, PhotoPoseCost
from reangle.people.silhouettes import Silhouette

_DAMPING, _ACTIVE_BOUND_DAMPING = 3.0, 1e6
_SAMPLE_COUNT, _RESTART_COUNT = 400, 24  # per limb: the poses scored, and the best ones refined
_SAMPLE_SPREAD = 1.7  # in the prior's standard deviations
_SURVIVOR_COUNTS = 25, 25, 25, 12, 12, 12, 6, 6, 6, 3, 3, 3, 1, 1  # of the rows, in each iteration


def fit_photo_pose(
    silhouette: Silhouette,
    depth: Float[np.ndarray, "h w"],
    joints: Float[np.ndarray, "24 3"],
    confidences: Float[np.ndarray, "24"],
) -> BodyFit:
    """Return a fit of one frame to `joints`, which are in world coordinates and metres.

    `depth` is that of the visible surface, at the resolution of `silhouette`. A joint's confidence
    is from 0 to 1, where 0 marks a joint that is out of frame.
    """
    body, markers = open_body(), Markers.from_names(JOINTS)
    mean_rotations = unpack_rotations(PRIOR_MEAN[None])[0]
    initial_pose = estimate_initial_pose(
        joints[None], confidences[None], markers, body.joint_template, mean_rotations
    )
    cost, rng = PhotoPoseCost(silhouette, depth, joints, confidences), np.random.default_rng(0)
    parameters = _minimise_cost(cost, pack_parameters(*initial_pose))
    for chain in (*ARM_CHAINS, *LEG_CHAINS):
        if confidences[list(chain[-2:])].any():
            samples = _sample_limb_poses(rng, parameters, chain)
            restarts = samples[cost.compute_coarse_costs(samples).argsort()[:_RESTART_COUNT]]
            parameters = _minimise_cost(cost, np.vstack([parameters, restarts]))
    fitted = compute_marker_positions(body, markers, parameters)
    errors = np.average(np.linalg.norm(fitted - joints, axis=2), 1, confidences)
    return BodyFit.from_parameters(body, parameters, parameters[0, SHAPE], errors)


def _sample_limb_poses(
    rng: np.random.Generator, parameters: Parameters, chain: Sequence[int]
) -> Parameters:
    """Return copies of `parameters` with the joints in `chain` drawn from a widened prior."""
    columns = JOINT_ANGLES.start + np.flatnonzero(np.isin(JOINT_AXES[:, 0], chain))
    covariance = _SAMPLE_SPREAD**2 * np.linalg.inv(PRIOR_PRECISION[np.ix_(columns, columns)])
    samples = parameters.repeat(_SAMPLE_COUNT, 0)
    samples[:, columns] = rng.multivariate_normal(
        PRIOR_MEAN[columns], covariance, _SAMPLE_COUNT, method="cholesky"
    )
    return samples.clip(LOWER_BOUNDS, UPPER_BOUNDS)


def _minimise_cost(cost: PhotoPoseCost, parameters: Parameters) -> Parameters:
    """Refine the rows of `parameters`, and return the best iterate as a batch of one."""
    best_cost, best, diagonal = np.inf, parameters[:1], np.arange(PARAMETER_COUNT)
    for survivor_count in _SURVIVOR_COUNTS:
        costs, gradient, hessian = cost.linearise(parameters)
        if costs.min() < best_cost:
            best_cost, best = costs.min(), parameters[[costs.argmin()]]
        is_at_bound = np.where(gradient > 0, parameters <= LOWER_BOUNDS, parameters >= UPPER_BOUNDS)
        hessian[:, diagonal, diagonal] += _DAMPING + _ACTIVE_BOUND_DAMPING * is_at_bound
        parameters = parameters - np.linalg.solve(hessian, gradient[..., None])[..., 0]
        parameters = parameters[costs.argsort()[:survivor_count]].clip(LOWER_BOUNDS, UPPER_BOUNDS)
    return best
