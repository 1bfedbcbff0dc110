"""Inverse kinematics: the Body's pose and shape from 3D joints in any coordinate frame.

Gauss-Newton finds the maximum a posteriori pose under `pose_prior`, for a batch of frames. Each
frame's noise variance is estimated from its residuals, so exact joints are fitted exactly and noisy
ones are regularised by the prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation

from reangle.body.initial_pose import estimate_initial_pose
from reangle.body.marker_jacobian import compute_marker_positions, linearise_markers
from reangle.body.markers import Markers
from reangle.body.mo2cap2 import MO2CAP2_JOINTS
from reangle.body.model import SHAPE_DIM, Body
from reangle.body.open_body import open_body
from reangle.body.parameters import (
    LOWER_BOUNDS,
    PARAMETER_COUNT,
    PRIOR_MEAN,
    PRIOR_PRECISION,
    ROOT_POSITION,
    SHAPE,
    UPPER_BOUNDS,
    pack_parameters,
    unpack_rotations,
)
from reangle.body.skeleton import Pose
from reangle.errors import ReangleError

MIN_JOINTS = 5

_ITERATION_COUNT = 12
# Earlier iterations treat the joints as exact. The residual at this one estimates their noise.
_NOISE_ESTIMATION_ITERATION = 7
_CHUNK_FRAMES = 64  # the batch size, and the maximum frame count for estimating a shared shape
_MIN_NOISE_M, _MAX_NOISE_M = 0.0007, 0.04
_RESIDUAL_DOF_FRACTION = 0.15  # the fraction of coordinates that pose and shape cannot fit
_OUTLIER_SCALE_M = 0.15  # the residual at which a joint's weight is halved
_DAMPING_M_PER_RAD = 0.01  # the joint residual that costs as much as a step of one radian
_ACTIVE_BOUND_DAMPING = 10.0  # large enough to hold a parameter at its bound
_MAX_INDEPENDENT_FRAMES = 8  # caps the effective sample size, as trackers have systematic biases
_DAMPING_DIAGONAL = np.r_[np.ones(SHAPE.start), np.full(SHAPE_DIM, 0.002)] * _DAMPING_M_PER_RAD**2


@dataclass(frozen=True)
class BodyShape:
    """Shape coefficients, shared or per frame, and the name of the Body that they belong to."""

    body: str
    coefficients: Float[np.ndarray, "*t 10"]

    def of(self, body: Body) -> Float[np.ndarray, "*t 10"]:
        """Return the coefficients. Raise `ReangleError` if they belong to a different Body."""
        if body.name != self.body:
            raise ReangleError(
                f"these shape coefficients are for the Body `{self.body}`, not `{body.name}`; "
                "use that Body, or fit this one to the joints"
            )
        return self.coefficients


@dataclass(frozen=True)
class BodyFit:
    """Poses and shape in the input joints' coordinate frame.

    `rotations` are axis-angles in radians and `translations` are in metres. A frame with fewer than
    `MIN_JOINTS` joints has a NaN pose.
    """

    shape: BodyShape
    rotations: Float[np.ndarray, "t 24 3"]
    translations: Float[np.ndarray, "t 3"]
    errors: Float[np.ndarray, "t"]  # the mean distance to the given joints, in metres

    @staticmethod
    def from_parameters(
        body: Body,
        parameters: Float[np.ndarray, "t parameters"],
        coefficients: Float[np.ndarray, "*t 10"],
        errors: Float[np.ndarray, "t"],
    ) -> "BodyFit":
        """Build a fit from parameter vectors in the layout of `reangle.body.parameters`."""
        rotations, valid = unpack_rotations(parameters), np.isfinite(errors)
        rotations[valid, 0] = Rotation.from_rotvec(rotations[valid, 0]).as_rotvec()
        pelvis = body.joint_template[0] + parameters[:, SHAPE] @ body.joint_directions[0].T
        shape = BodyShape(body.name, coefficients)
        return BodyFit(shape, rotations, parameters[:, ROOT_POSITION] - pelvis, errors)

    @property
    def found(self) -> Bool[np.ndarray, "t"]:
        """Whether each frame had enough joints to be fitted."""
        return np.isfinite(self.errors)

    def pose(self, frame: int) -> Pose:
        """Return the pose at index `frame`."""
        return Pose(self.rotations[frame], self.translations[frame])


def fit_body(
    joints: Float[np.ndarray, "t m 3"],
    names: Sequence[str] = MO2CAP2_JOINTS,
    confidences: Float[np.ndarray, "t m"] | None = None,
    *,
    body: Body | None = None,
    shape: BodyShape | Literal["shared", "each"] = "each",
) -> BodyFit:
    """Fit `body`, by default the open Body, to `joints` in metres.

    A joint that is NaN or has confidence 0 is missing. `shape` is a known `BodyShape`, "shared" to
    estimate one shape for a sequence of one person, or "each" to estimate one per frame.
    """
    body, markers = body or open_body(), Markers.from_names(names)
    points, weights = _validate_joints(np.asarray(joints, float), markers, confidences)
    valid_frames = np.flatnonzero((weights > 0).sum(1) >= MIN_JOINTS)
    if isinstance(shape, BodyShape):
        fixed_shape: np.ndarray | None = shape.of(body)
    elif shape == "shared" and len(valid_frames):
        subset = valid_frames[:: -(-len(valid_frames) // _CHUNK_FRAMES)]
        solution, _ = _solve_gauss_newton(
            body, markers, points[subset], weights[subset], None, shared=True
        )
        fixed_shape = solution[0, SHAPE]
    else:
        fixed_shape = None

    parameters = np.full((len(points), PARAMETER_COUNT), np.nan)
    errors = np.full(len(points), np.nan)
    for start in range(0, len(valid_frames), _CHUNK_FRAMES):
        chunk = valid_frames[start : start + _CHUNK_FRAMES]
        chunk_shapes = (
            None
            if fixed_shape is None
            else np.broadcast_to(fixed_shape, (len(points), SHAPE_DIM))[chunk]
        )
        parameters[chunk], errors[chunk] = _solve_gauss_newton(
            body, markers, points[chunk], weights[chunk], chunk_shapes
        )
    coefficients = parameters[:, SHAPE] if fixed_shape is None else fixed_shape
    return BodyFit.from_parameters(body, parameters, coefficients, errors)


def _validate_joints(
    joints: np.ndarray, markers: Markers, confidences: np.ndarray | None
) -> tuple[Float[np.ndarray, "t m 3"], Float[np.ndarray, "t m"]]:
    """Check shapes, names and units. Return finite points, and weights that are 0 if missing."""
    name_count = len(markers.joints)
    if joints.shape[1:] != (name_count, 3):
        raise ReangleError(
            f"joints.shape={joints.shape}: expected (frames, {name_count}, 3) for {name_count} "
            "names; pass one name per joint"
        )
    if confidences is not None and np.shape(confidences) != joints.shape[:2]:
        raise ReangleError(
            f"confidences.shape={np.shape(confidences)}: expected {joints.shape[:2]}"
        )
    if (known_count := np.count_nonzero(markers.confidence)) < MIN_JOINTS:
        raise ReangleError(
            f"names: {known_count} joint names are known, expected at least {MIN_JOINTS}; "
            "use names such as left_knee or LKnee"
        )
    weights = np.isfinite(joints).all(-1) * markers.confidence
    if confidences is not None:
        weights = weights * np.nan_to_num(confidences).clip(0, 1)
    points = np.where(weights[..., None] > 0, joints, 0)
    weight_sums = weights.sum(1, keepdims=True) + 1e-12
    centroids = (weights / weight_sums)[:, None] @ points
    radii = np.vecdot(weights / weight_sums, np.linalg.norm(points - centroids, axis=-1))
    radii = radii[(weights > 0).sum(1) >= MIN_JOINTS]
    if len(radii) and not 0.05 < np.median(radii) < 2:
        raise ReangleError(
            f"joints: the mean distance from the centroid is {np.median(radii):.3g}, expected "
            "0.05 to 2 (typically 0.5); pass them in metres"
        )
    return points, weights


def _solve_gauss_newton(
    body: Body,
    markers: Markers,
    points: Float[np.ndarray, "t m 3"],
    weights: Float[np.ndarray, "t m"],
    shapes: Float[np.ndarray, "t 10"] | None,
    shared: bool = False,
) -> tuple[Float[np.ndarray, "t parameters"], Float[np.ndarray, "t"]]:
    """Return each frame's parameters and mean joint error in metres.

    `shapes`, if given, are held fixed. With `shared`, all frames have the same shape.
    """
    mean_rotations = unpack_rotations(PRIOR_MEAN[None])[0]
    parameters = pack_parameters(
        *estimate_initial_pose(points, weights, markers, body.joint_template, mean_rotations)
    )
    free_count = PARAMETER_COUNT if shapes is None else SHAPE.start
    parameters[:, SHAPE] = 0 if shapes is None else shapes
    free, diagonal = parameters[:, :free_count], np.arange(free_count)
    lower, upper = LOWER_BOUNDS[:free_count], UPPER_BOUNDS[:free_count]
    precision = PRIOR_PRECISION[:free_count, :free_count].copy()
    if shared:
        precision[SHAPE, SHAPE] /= min(len(points), _MAX_INDEPENDENT_FRAMES)
    residual_dof = 3 * _RESIDUAL_DOF_FRACTION * (weights > 0).sum(1)
    variance = np.full(len(points), _MIN_NOISE_M**2)

    for iteration in range(_ITERATION_COUNT):
        predicted, jacobian = linearise_markers(body, markers, parameters)
        residuals = points - predicted
        squared_errors = np.vecdot(residuals, residuals)
        robust_weights = weights / (1 + squared_errors / _OUTLIER_SCALE_M**2)
        if iteration == _NOISE_ESTIMATION_ITERATION:
            variance += np.minimum(
                np.vecdot(robust_weights, squared_errors) / residual_dof, _MAX_NOISE_M**2
            )
        flat_jacobian = jacobian[..., :free_count].reshape(len(points), -1, free_count)
        weighted_transpose = (flat_jacobian * robust_weights.repeat(3, 1)[..., None]).mT
        rhs = (weighted_transpose @ residuals.reshape(len(points), -1, 1))[..., 0]
        rhs += variance[:, None] * ((PRIOR_MEAN[:free_count] - free) @ precision)
        hessian = weighted_transpose @ flat_jacobian + variance[:, None, None] * precision
        # Active set: hold a parameter at its bound if the descent direction points past it.
        at_bound = ((free <= lower) & (rhs < 0)) | ((free >= upper) & (rhs > 0))
        hessian[:, diagonal, diagonal] += (
            _DAMPING_DIAGONAL[:free_count] + at_bound * _ACTIVE_BOUND_DAMPING
        )
        free += (
            _solve_shared_shape_step(hessian, rhs)
            if shared
            else np.linalg.solve(hessian, rhs[..., None])[..., 0]
        )
        free.clip(lower, upper, out=free)

    distances = np.linalg.norm(
        points - compute_marker_positions(body, markers, parameters), axis=-1
    )
    return parameters, np.average(distances, 1, weights)


def _solve_shared_shape_step(
    hessian: Float[np.ndarray, "t n n"], rhs: Float[np.ndarray, "t n"]
) -> Float[np.ndarray, "t n"]:
    """Solve for a step with one shape for all frames, eliminating poses by the Schur complement."""
    augmented, pose = np.dstack([hessian[..., SHAPE], rhs]), slice(SHAPE.start)
    solved = np.linalg.solve(hessian[:, pose, pose], augmented[:, pose])
    reduced = (augmented[:, SHAPE] - hessian[:, SHAPE, pose] @ solved).sum(0)
    shape_step = np.linalg.solve(reduced[:, :-1], reduced[:, -1])
    return np.hstack(
        [solved[..., -1] - solved[..., :-1] @ shape_step, np.tile(shape_step, (len(rhs), 1))]
    )
