"""The Body's shape and poses for a whole sequence, from the views of fixed cameras.

Gauss-Newton minimises the terms of `fit_terms`, the pose prior and the acceleration, over all
frames at once. Parameters have the layout of `reangle.body.parameters`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation, Slerp

from reangle.body import fit_terms
from reangle.body.fit_terms import Term
from reangle.body.inverse_kinematics import BodyShape, fit_body
from reangle.body.model import SHAPE_DIM, Body
from reangle.body.normal_equations import POSE_DIM, NormalEquations
from reangle.body.observations import View
from reangle.body.parameters import (
    JOINT_ANGLES,
    LOWER_BOUNDS,
    PARAMETER_COUNT,
    PRIOR_MEAN,
    PRIOR_PRECISION,
    ROOT_ROTATION,
    SHAPE,
    UPPER_BOUNDS,
    pack_parameters,
)
from reangle.body.posed_surface import PosedSurface, sample_surface
from reangle.body.skeleton import JOINTS
from reangle.body.triangulation import triangulate_joints

Parameters = Float[np.ndarray, "t parameters"]

# Schedules for `refine_parameters`. The outline moves a misplaced limb by little in each step.
COARSE_OUTLIER_SCALES_M = np.geomspace(0.4, 0.07, 20).tolist()
FINE_OUTLIER_SCALES_M = 0.07, 0.07, 0.07

# Measurement errors are correlated over this time, so its frames count as one measurement.
_ERROR_CORRELATION_TIME_S = 0.1
# The change in velocity over one second: root position, root rotation, then the joint angles.
_ACCELERATION_STD = np.repeat([0.7, 2.0, 4.0], [3, 3, POSE_DIM - JOINT_ANGLES.start])
_MIN_INTERVAL_S = 1e-3  # keeps frames with almost equal timestamps well conditioned
_STEP_STD = 0.3  # of the damping, in metres or radians
_ACTIVE_BOUND_WEIGHT = 1e6
_MAX_INDEPENDENT_FRAMES = 2  # for the shape, since clothes and the detector bias every frame
_HEIGHT_STD_M = 1e-3
_FLOW_OUTLIER_FRACTION = 0.2  # of the silhouette's outlier scale
_PRIOR_ROWS = np.pad(
    np.linalg.cholesky(PRIOR_PRECISION[JOINT_ANGLES, JOINT_ANGLES]).T,
    [(0, 0), (JOINT_ANGLES.start, PARAMETER_COUNT - JOINT_ANGLES.stop)],
)


@dataclass(frozen=True)
class SequenceFitter:
    """Fits `body` to `views` of the frames at `timestamps` seconds."""

    body: Body
    views: Sequence[View]
    timestamps: Float[np.ndarray, "t"]
    height: float | None = None  # of the person in metres, which one camera cannot measure
    has_floor: bool = False  # whether the person moves on the plane y = 0

    def fit_coarsely(self) -> tuple[Parameters, float]:
        """Fit the joints and outlines of the frames that have detections, and interpolate.

        Also return the cost under those terms and the pose prior, for comparing fits.
        """
        frames = np.flatnonzero(np.any([view.observations.has_joints for view in self.views], 0))
        views = [View(view.camera, view.observations.select_frames(frames)) for view in self.views]
        fitter = replace(self, views=views, timestamps=self.timestamps[frames])
        keys = fitter.refine_parameters(fitter.fit_joints(), COARSE_OUTLIER_SCALES_M)
        terms = fitter._build_terms(keys, COARSE_OUTLIER_SCALES_M[-1])
        cost = float(sum(weight * term.cost for _, term, weight in terms))
        times = self.timestamps.clip(*fitter.timestamps[[0, -1]])
        parameters = np.column_stack([np.interp(times, fitter.timestamps, x) for x in keys.T])
        if len(frames) > 1:
            slerp = Slerp(fitter.timestamps, Rotation.from_rotvec(keys[:, ROOT_ROTATION]))
            parameters[:, ROOT_ROTATION] = slerp(times).as_rotvec()
        return parameters, cost

    def fit_joints(self) -> Parameters:
        """Return the parameters that fit the detected joints."""
        shape = np.zeros(SHAPE_DIM)
        if self.height:
            mean_height, gradient = self._height_model
            shape = (self.height - mean_height) * gradient / (gradient @ gradient)
        rest_joints = self.body.compute_joints(shape)
        joints = triangulate_joints(self.views, self.timestamps, rest_joints)
        fit = fit_body(joints, JOINTS, body=self.body, shape=BodyShape(self.body.name, shape))
        parameters = pack_parameters(fit.translations + rest_joints[0], fit.rotations)
        parameters[:, SHAPE] = shape
        return self.refine_parameters(parameters, [None] * 5)

    def refine_parameters(
        self, parameters: Parameters, outlier_scales: Sequence[float | None]
    ) -> Parameters:
        """Take a step for each silhouette outlier scale in metres. None uses only the joints."""
        for outlier_scale in outlier_scales:
            equations = NormalEquations(len(parameters))
            for frame, term, weight in self._build_terms(parameters, outlier_scale):
                equations.add_term(frame, term, weight)
            self._add_shape_prior(equations, parameters[0, SHAPE])
            self._add_motion_prior(equations, parameters)
            _add_damping(equations, parameters)
            pose_steps, shape_step = equations.solve_step()
            rotations = Rotation.from_rotvec(pose_steps[:, ROOT_ROTATION])
            rotations *= Rotation.from_rotvec(parameters[:, ROOT_ROTATION])
            parameters = parameters + np.c_[pose_steps, np.tile(shape_step, (len(pose_steps), 1))]
            parameters[:, ROOT_ROTATION] = rotations.as_rotvec()
            parameters = parameters.clip(LOWER_BOUNDS, UPPER_BOUNDS)
        return parameters

    def _build_terms(
        self, parameters: Parameters, outlier_scale: float | None
    ) -> Iterator[tuple[int, Term, float]]:
        """Yield each term after its first frame's index, followed by its weight."""
        sample, previous = sample_surface(self.body), None
        joint_weights = [
            _compute_frame_weights(self.timestamps, view.observations.has_joints)
            for view in self.views
        ]
        for frame, (values, weight) in enumerate(zip(parameters, self._frame_weights, strict=True)):
            surface = PosedSurface(sample, values)
            residuals = _PRIOR_ROWS @ (PRIOR_MEAN - values)
            yield (
                frame,
                Term(_PRIOR_ROWS, residuals, np.ones_like(residuals), residuals @ residuals),
                weight,
            )
            for view, weights in zip(self.views, joint_weights, strict=True):
                if weights[frame]:
                    yield frame, fit_terms.build_joint_term(surface, view, frame), weights[frame]
                if outlier_scale is None:
                    continue
                if term := fit_terms.build_silhouette_term(surface, view, frame, outlier_scale):
                    yield frame, term, weight
                flow_scale = _FLOW_OUTLIER_FRACTION * outlier_scale
                if previous and (
                    term := fit_terms.build_flow_term(
                        (previous, surface), view, frame - 1, flow_scale
                    )
                ):
                    yield frame - 1, term, 1
            if self.has_floor:
                yield frame, fit_terms.build_floor_term(surface), weight
                if previous:
                    interval = self._intervals[frame - 1]
                    term = fit_terms.build_contact_term((previous, surface), interval)
                    yield frame - 1, term, weight
            previous = surface

    def _add_shape_prior(self, equations: NormalEquations, shape: np.ndarray) -> None:
        precision = max(self._frame_weights.sum() / _MAX_INDEPENDENT_FRAMES, 1)
        equations.shape_hessian += precision * np.eye(SHAPE_DIM)
        equations.shape_rhs -= precision * shape
        if self.height:
            mean_height, gradient = self._height_model
            weighted = precision * gradient / _HEIGHT_STD_M**2
            equations.shape_hessian += np.outer(weighted, gradient)
            equations.shape_rhs += weighted * (self.height - mean_height - gradient @ shape)

    def _add_motion_prior(self, equations: NormalEquations, parameters: Parameters) -> None:
        if len(parameters) < 3:
            return
        changes, rates = np.diff(parameters[:, :POSE_DIM], axis=0), 1 / self._intervals
        rotations = Rotation.from_rotvec(parameters[:, ROOT_ROTATION])
        changes[:, ROOT_ROTATION] = (rotations[1:] * rotations[:-1].inv()).as_rotvec()
        durations = (self._intervals[1:] + self._intervals[:-1]) / 2
        equations.add_differences(
            np.c_[rates[:-1], -rates[:-1] - rates[1:], rates[1:]],
            -np.diff(changes * rates[:, None], axis=0),
            1 / (durations[:, None] * _ACCELERATION_STD**2),
        )

    @cached_property
    def _intervals(self) -> Float[np.ndarray, "t-1"]:
        return np.diff(self.timestamps).clip(_MIN_INTERVAL_S)

    @cached_property
    def _frame_weights(self) -> Float[np.ndarray, "t"]:
        return _compute_frame_weights(self.timestamps, np.ones(len(self.timestamps), bool))

    @cached_property
    def _height_model(self) -> tuple[float, Float[np.ndarray, "10"]]:
        """The mean shape's height, and its gradient."""
        heights = self.body.template[:, 1]
        gradient = np.subtract(*self.body.directions[[heights.argmax(), heights.argmin()], 1])
        return float(np.ptp(heights)), gradient.astype(float)


def _compute_frame_weights(timestamps: np.ndarray, is_measured: np.ndarray) -> np.ndarray:
    """Return the fraction of each measured frame's error that is independent of the others'."""
    weights, times = np.zeros(len(timestamps)), timestamps[is_measured]
    intervals = np.gradient(times) if len(times) > 1 else np.inf
    weights[is_measured] = -np.expm1(-intervals / _ERROR_CORRELATION_TIME_S)
    return weights


def _add_damping(equations: NormalEquations, parameters: Parameters) -> None:
    """Limit the step, and hold a parameter at its bound if the descent points past it."""
    at_bound = np.where(
        equations.pose_rhs < 0,
        (parameters <= LOWER_BOUNDS)[:, :POSE_DIM],
        (parameters >= UPPER_BOUNDS)[:, :POSE_DIM],
    )
    weights = np.where(at_bound, _ACTIVE_BOUND_WEIGHT, _STEP_STD**-2)
    equations.add_differences(np.ones((len(parameters), 1)), np.zeros_like(weights), weights)
