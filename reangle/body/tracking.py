"""Causal tracking of the Body through a sequence from a head-mounted camera.

The state of an iterated Kalman filter is the pose and its velocity. Each update uses the network's
joints, the camera rays to observed surface points, and the pose prior.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from reangle.body.inverse_kinematics import BodyFit, BodyShape, fit_body
from reangle.body.marker_equations import build_marker_equations
from reangle.body.marker_jacobian import compute_marker_positions
from reangle.body.markers import Markers
from reangle.body.mo2cap2 import MO2CAP2_JOINTS
from reangle.body.model import SHAPE_DIM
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
)
from reangle.body.skeleton import Pose
from reangle.errors import ReangleError

SHAPE_FRAME_COUNT = 64  # the initial frames from which `track_sequence` estimates the shape

_POSE_DIM = SHAPE.start  # the number of time-varying parameters
_JOINT_MARKERS = Markers.from_names(MO2CAP2_JOINTS)
# Halved, because the network's predictions are already biased towards typical poses.
_POSE_PRIOR_PRECISION = 0.5 * PRIOR_PRECISION[:_POSE_DIM, :_POSE_DIM]
# The change in velocity over one second: root position and rotation, then the joint angles.
_ACCELERATION_STD = np.r_[np.ones(JOINT_ANGLES.start), np.full(_POSE_DIM - JOINT_ANGLES.start, 3.0)]
_VELOCITY_DECAY_TIME_S = 0.25  # the time constant with which an unobserved velocity decays
# The network's errors are correlated over this time, so its frames count as one measurement.
_ERROR_CORRELATION_TIME_S = 0.1
_BASE_NOISE_M = 0.015  # for a joint at the camera, or a surface point of confidence 1
# A joint's additional noise per metre of distance, perpendicular and parallel to its ray.
_TANGENTIAL_NOISE_PER_M, _RADIAL_NOISE_PER_M = 0.08, 0.06
_OUTLIER_SCALE_SIGMAS = 2.0  # the whitened residual at which a point's weight is halved
_RESET_THRESHOLD_M = 0.5  # a larger mean joint error, as after a video cut, resets the filter
_ITERATIONS_PER_SECOND, _ITERATION_RANGE = 60, (2, 12)


@dataclass(frozen=True)
class Observation:
    """One frame's joints in metres, and surface markers with their unit camera rays."""

    joints: Float[np.ndarray, "15 3"]
    surface_markers: Markers
    rays: Float[np.ndarray, "m 3"]
    timestamp: float | None = None  # in seconds; None is one period after the previous frame

    @staticmethod
    def from_joints(joints: Float[np.ndarray, "15 3"]) -> "Observation":
        """Create an observation without surface markers."""
        empty = np.empty((0, 3))
        return Observation(joints, Markers(np.empty(0, int), empty, np.empty(0)), empty)


class BodyTracker:
    """A Kalman filter for one person's pose. `shape` defaults to the mean shape.

    Frames without timestamps are 1 / `fps` seconds apart.
    """

    def __init__(self, fps: float, shape: BodyShape | None = None) -> None:
        if not 0 < fps < math.inf:
            raise ReangleError(f"fps={fps}: expected a finite value greater than 0")
        self.body, self._default_period = open_body(), 1 / fps
        self.coefficients = np.zeros(SHAPE_DIM) if shape is None else shape.of(self.body)
        self._last_timestamp: float | None = None
        self._state: Float[np.ndarray, " 2*pose"] | None = None
        self._covariance = np.eye(2 * _POSE_DIM)

    def __call__(self, observation: Observation, timestamp: float | None = None) -> Pose:
        """Advance the filter to the frame at `timestamp` seconds, or else by 1 / `fps`.

        Return the pose in camera coordinates.
        """
        if timestamp is not None:
            observation = replace(observation, timestamp=timestamp)
        return self.fit([observation]).pose(0)

    def fit(self, observations: Iterable[Observation]) -> BodyFit:
        """Advance the filter by one frame per observation, and return the poses."""
        rows = np.fromiter(map(self._step_filter, observations), (float, PARAMETER_COUNT + 1))
        return BodyFit.from_parameters(self.body, rows[:, :-1], self.coefficients, rows[:, -1])

    def _step_filter(self, observation: Observation) -> Float[np.ndarray, " parameters+1"]:
        """Predict and update. Return the parameters, followed by the mean joint error in metres."""
        period = self._advance_time(observation.timestamp)
        if (
            self._state is None
            or self._compute_joint_error(self._state, observation) > _RESET_THRESHOLD_M
        ):
            self._state, self._covariance = (
                self._initialise_state(observation),
                np.eye(2 * _POSE_DIM),
            )
        state, covariance = _predict_state(self._state, self._covariance, period)
        predicted_pose = state[:_POSE_DIM]
        pose_covariance = covariance[:_POSE_DIM, :_POSE_DIM]
        pose_precision = np.linalg.inv(pose_covariance)
        parameters, information = self._correct_prediction(
            predicted_pose, pose_precision, observation, period
        )
        gain = covariance[:, :_POSE_DIM] @ pose_precision
        self._state = state + gain @ (parameters[:_POSE_DIM] - predicted_pose)
        covariance -= gain @ (pose_covariance - np.linalg.inv(information)) @ gain.T
        self._covariance = (covariance + covariance.T) / 2
        return np.append(parameters, self._compute_joint_error(parameters, observation))

    def _advance_time(self, timestamp: float | None) -> float:
        """Record `timestamp`, and return the seconds since the previous frame."""
        previous, period = self._last_timestamp, self._default_period
        if timestamp is None:
            self._last_timestamp = None if previous is None else previous + period
            return period
        if not math.isfinite(timestamp):
            raise ReangleError(f"timestamp={timestamp}: expected a finite number of seconds")
        if previous is not None and (period := timestamp - previous) <= 0:
            raise ReangleError(f"timestamp={timestamp}: expected more than the last, {previous}")
        self._last_timestamp = timestamp
        return period

    def _compute_joint_error(
        self, state: Float[np.ndarray, " n"], observation: Observation
    ) -> float:
        parameters = np.concatenate([state[:_POSE_DIM], self.coefficients])
        (joints,) = compute_marker_positions(self.body, _JOINT_MARKERS, parameters[None])
        return float(np.linalg.norm(joints - observation.joints, axis=1).mean())

    def _initialise_state(self, observation: Observation) -> Float[np.ndarray, " 2*pose"]:
        shape = BodyShape(self.body.name, self.coefficients)
        initial_fit = fit_body(observation.joints[None], shape=shape)
        pelvis = initial_fit.translations + self.body.compute_joints(self.coefficients)[0]
        return np.r_[
            pack_parameters(pelvis, initial_fit.rotations)[0, :_POSE_DIM], np.zeros(_POSE_DIM)
        ]

    def _correct_prediction(
        self,
        predicted_pose: Float[np.ndarray, " pose"],
        pose_precision: Float[np.ndarray, "pose pose"],
        observation: Observation,
        period: float,
    ) -> tuple[Float[np.ndarray, " parameters"], Float[np.ndarray, "pose pose"]]:
        """Return the maximum a posteriori parameters, by Gauss-Newton, and the pose's precision."""
        markers, points, whitening = _build_measurements(observation)
        parameters = np.append(predicted_pose, self.coefficients).clip(LOWER_BOUNDS, UPPER_BOUNDS)
        frame_weight = -math.expm1(-period / _ERROR_CORRELATION_TIME_S)
        # The rounding keeps the error in a difference of timestamps from adding an iteration.
        iteration_count = math.ceil(round(_ITERATIONS_PER_SECOND * period, 6))
        pose, prior = parameters[:_POSE_DIM], frame_weight * _POSE_PRIOR_PRECISION
        for _ in range(np.clip(iteration_count, *_ITERATION_RANGE)):
            hessian, gradient = build_marker_equations(
                self.body, markers, parameters, points, whitening, _OUTLIER_SCALE_SIGMAS
            )
            information = frame_weight * hessian + prior + pose_precision
            rhs = frame_weight * gradient + prior @ (PRIOR_MEAN[:_POSE_DIM] - pose)
            pose += np.linalg.solve(information, rhs + pose_precision @ (predicted_pose - pose))
            pose.clip(LOWER_BOUNDS[:_POSE_DIM], UPPER_BOUNDS[:_POSE_DIM], out=pose)
        return parameters, information


def track_sequence(
    observations: Iterable[Observation], fps: float, shape: BodyShape | None = None
) -> BodyFit:
    """Track a whole sequence with one shape, consuming `observations` lazily.

    If `shape` is None, it is estimated from the first `SHAPE_FRAME_COUNT` frames.
    """
    remaining = iter(observations)
    initial = list(itertools.islice(remaining, SHAPE_FRAME_COUNT))
    if initial and shape is None:
        shape = fit_body(
            np.array([observation.joints for observation in initial]), shape="shared"
        ).shape
    return BodyTracker(fps, shape).fit(itertools.chain(initial, remaining))


def _predict_state(
    state: Float[np.ndarray, " 2*pose"],
    covariance: Float[np.ndarray, "2*pose 2*pose"],
    period: float,
) -> tuple[Float[np.ndarray, " 2*pose"], Float[np.ndarray, "2*pose 2*pose"]]:
    """Return the state and its covariance after `period` seconds.

    Every parameter has the same 2 x 2 transition of its value and velocity, so it acts on blocks.
    """
    decay = math.exp(-period / _VELOCITY_DECAY_TIME_S)
    transition = np.array([[1, _VELOCITY_DECAY_TIME_S * (1 - decay)], [0, decay]])
    noise = np.array([[period**3 / 3, period**2 / 2], [period**2 / 2, period]])
    blocks = transition @ (transition @ covariance.reshape(2, -1)).reshape(2, _POSE_DIM, 2, -1)
    diagonal = np.arange(_POSE_DIM)
    blocks[:, diagonal, :, diagonal] += _ACCELERATION_STD[:, None, None] ** 2 * noise
    return (transition @ state.reshape(2, -1)).ravel(), blocks.reshape(covariance.shape)


def _build_measurements(
    observation: Observation,
) -> tuple[Markers, Float[np.ndarray, "m 3"], Float[np.ndarray, "m 3 3"]]:
    """Return the markers, their measured positions, and matrices that whiten their residuals.

    A surface point is unconstrained along its ray, so its radial weight is zero.
    """
    joints, surface = observation.joints, observation.surface_markers
    distances = np.linalg.norm(joints, axis=1)
    rays = np.concatenate([joints / distances[:, None], observation.rays])
    tangential_weights = np.append(
        1 / (_BASE_NOISE_M + _TANGENTIAL_NOISE_PER_M * distances),
        surface.confidence / _BASE_NOISE_M,
    )
    radial_weights = np.append(
        1 / (_BASE_NOISE_M + _RADIAL_NOISE_PER_M * distances), np.zeros_like(surface.confidence)
    )
    whitening = np.einsum("m,ma,mb->mab", radial_weights - tangential_weights, rays, rays)
    whitening += tangential_weights[:, None, None] * np.eye(3)
    return _JOINT_MARKERS + surface, np.concatenate([joints, observation.rays]), whitening
