"""Procedural walking and running. The path is a circle, which bounds the distance travelled."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from reangle.body.skeleton import JOINTS, Pose
from reangle.geometry.rotations import axis_angle_to_matrix, matrix_to_axis_angle
from reangle.motion.arms import ArmSolver
from reangle.motion.posture import (
    LEG_CHAINS,
    NECK_JOINTS,
    SPINE_JOINTS,
    FootTarget,
    Posture,
    compute_body_scale,
)


@dataclass(frozen=True)
class GaitParameters:
    """Parameters of a gait cycle: two steps from the left heel strike. Metres, radians, seconds."""

    period: float
    stride_length: float  # distance per cycle
    stance_fraction: float  # fraction of a cycle for which a foot is on the ground
    braking_fraction: float  # fraction of the stance before the hip passes over the foot
    foot_lift: float
    heel_strike_angle: float
    toe_off_angle: float
    pelvis_drop: float
    bounce_amplitude: float
    bounce_phase: float  # the phase at which the pelvis is lowest
    ik_softness: float
    trunk_lean: float
    arm_swing: float
    elbow_flexion: float


def sample_walk_parameters(rng: Generator) -> GaitParameters:
    """Sample the parameters of a walk at a random speed."""
    speed_factor = rng.uniform(0.65, 1.1)
    return GaitParameters(
        period=rng.uniform(1.02, 1.15) / math.sqrt(speed_factor),
        stride_length=1.2 * speed_factor,
        stance_fraction=0.62,
        braking_fraction=0.39,
        foot_lift=0.035,
        heel_strike_angle=0.3 * speed_factor,
        toe_off_angle=0.85 * speed_factor,
        pelvis_drop=0.02 * speed_factor**2 - 0.013,
        bounce_amplitude=0.02 * speed_factor**2,
        bounce_phase=0.0,
        ik_softness=0.014,
        trunk_lean=rng.uniform(-0.01, 0.08),
        arm_swing=rng.uniform(0.15, 0.42) * speed_factor,
        elbow_flexion=rng.uniform(0.2, 0.5),
    )


def sample_run_parameters(rng: Generator) -> GaitParameters:
    """Sample the parameters of a run at a random speed."""
    speed_factor = rng.uniform(0.75, 1.25)
    return GaitParameters(
        period=rng.uniform(0.68, 0.78),
        stride_length=2.0 * speed_factor,
        stance_fraction=0.32 / speed_factor**0.8,
        braking_fraction=0.34,
        foot_lift=0.26 * speed_factor,
        heel_strike_angle=0.1,
        toe_off_angle=0.85,
        pelvis_drop=0.03,
        bounce_amplitude=0.028,
        bounce_phase=0.15,
        ik_softness=0.045,
        trunk_lean=rng.uniform(0.08, 0.22) * speed_factor,
        arm_swing=rng.uniform(0.4, 0.65) * speed_factor,
        elbow_flexion=rng.uniform(1.3, 1.8),
    )


def _compute_smoothstep(value: float, start: float, end: float) -> float:
    """Interpolate cubically from 0 at `start` to 1 at `end`, clamping outside that range."""
    fraction = min(max((value - start) / (end - start), 0), 1)
    return fraction * fraction * (3 - 2 * fraction)


class GaitMotion:
    """A `Motion` that repeats one sampled gait cycle along a circular path."""

    def __init__(
        self,
        rng: Generator,
        joints: Float[np.ndarray, "24 3"],
        duration: float,
        *,
        sample_parameters: Callable[[Generator], GaitParameters],
    ) -> None:
        self.duration = duration
        self._joints, self._parameters, self._scale = (
            joints,
            sample_parameters(rng),
            compute_body_scale(joints),
        )
        # A positive radius turns to the left.
        self._path_radius = (
            rng.uniform(1.3, 2.5)
            * self._parameters.stride_length
            * (1 if rng.random() < 0.5 else -1)
        )
        self._start_phase, self._toe_out_angle, self._foot_inset = rng.uniform(
            (0, 0.02, 0.02), (1, 0.18, 0.04)
        )
        self._gaze_amplitudes = rng.uniform((0, 0, 0), (0.25, 0.6, 0.05))
        self._gaze_frequencies = rng.uniform(0.3, 0.9, 3)

    def pose(self, seconds: float) -> Pose:
        """Return the pose at `seconds`."""
        gait, cycles = self._parameters, seconds / self._parameters.period + self._start_phase
        angle = 2 * math.pi * cycles
        cos_phase, sin_phase = math.cos(angle), math.sin(angle)
        rotations = np.zeros((len(JOINTS), 3))
        rotations[0] = 0.5 * gait.trunk_lean, -0.08 * cos_phase, 0.04 * sin_phase
        rotations[SPINE_JOINTS] = (
            np.array([0.5 * gait.trunk_lean, 0.17 * cos_phase, -0.05 * sin_phase]) / 3
        )
        gaze = self._gaze_amplitudes * np.sin(self._gaze_frequencies * seconds)
        rotations[NECK_JOINTS] = (gaze - (0.6 * gait.trunk_lean, 0.09 * cos_phase, 0)) / 2
        for side, arm_phase in enumerate((-cos_phase, cos_phase)):
            shoulder_flexion = gait.arm_swing * arm_phase - 0.22 * gait.elbow_flexion
            elbow_flexion = gait.elbow_flexion + 0.4 * gait.arm_swing * arm_phase
            ArmSolver(self._joints, rotations, side).set_angles(
                shoulder_flexion, 0.04, elbow_flexion, internal_rotation=0.25
            )
        height = -gait.pelvis_drop - gait.bounce_amplitude * math.cos(
            2 * angle - 4 * math.pi * gait.bounce_phase
        )
        foot_targets = (
            self._compute_foot_target(0, cycles % 1),
            self._compute_foot_target(1, (cycles + 0.5) % 1),
        )
        pelvis_offset = np.array([0.015 * sin_phase, height, 0])
        pose = Posture(rotations, pelvis_offset, foot_targets, gait.ik_softness).solve_leg_ik(
            self._joints
        )

        path_rotation = axis_angle_to_matrix(
            (0, (cycles - self._start_phase) * gait.stride_length / self._path_radius, 0)
        )
        centre, pelvis = np.array([self._path_radius * self._scale, 0, 0]), self._joints[0]
        pose.rotations[0] = matrix_to_axis_angle(
            path_rotation @ axis_angle_to_matrix(pose.rotations[0])
        )
        return Pose(
            pose.rotations, centre + path_rotation @ (pelvis + pose.translation - centre) - pelvis
        )

    def _compute_foot_target(self, side: int, phase: float) -> FootTarget:
        gait, lateral_sign = self._parameters, 1 - 2 * side
        swing_phase = max(phase - gait.stance_fraction, 0) / (1 - gait.stance_fraction)
        swing_progress = 0.85 * _compute_smoothstep(swing_phase, 0, 1) + 0.15 * swing_phase
        forward_offset = gait.stride_length * (
            gait.braking_fraction * gait.stance_fraction - phase + swing_progress
        )
        toe_off_weight = _compute_smoothstep(
            phase, 0.4 * gait.stance_fraction, 1.1 * gait.stance_fraction
        ) - _compute_smoothstep(swing_phase, 0.1, 0.85)
        heel_strike_weight = (
            1
            - _compute_smoothstep(phase, 0, 0.2 * gait.stance_fraction)
            + _compute_smoothstep(swing_phase, 0.6, 1)
        )
        lift = gait.foot_lift * math.sin(math.pi * swing_phase**0.7) ** 1.6

        # Map the offset onto the circle, so that a stance foot does not slide as the body turns.
        hip, _, ankle, _ = self._joints[LEG_CHAINS[side]] / self._scale
        yaw = forward_offset / self._path_radius
        x, z = hip[0] - lateral_sign * self._foot_inset - self._path_radius, ankle[2]
        x, z = x * math.cos(yaw) + z * math.sin(yaw), z * math.cos(yaw) - x * math.sin(yaw)
        return FootTarget(
            x + self._path_radius - hip[0],
            z - ankle[2],
            yaw + lateral_sign * self._toe_out_angle,
            gait.toe_off_angle * toe_off_weight - gait.heel_strike_angle * heel_strike_weight,
            lift,
        )
