"""Procedural everyday motion, which needs no motion-capture data."""

from collections.abc import Callable
from functools import partial

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from reangle.errors import ReangleError
from reangle.motion import arm_poses, stationary
from reangle.motion.gait import GaitMotion, sample_run_parameters, sample_walk_parameters
from reangle.motion.motion import Motion
from reangle.motion.stationary import StationaryMotion
from reangle.sampling import sample_weighted

DURATION_S = 600.0

_build_standing_motion = partial(
    StationaryMotion,
    sample_feet=stationary.sample_standing_feet,
    sample_trunk=stationary.sample_upright_trunk,
    keyframe_interval=4.0,
)
# Each action's sampling probability and motion factory.
_ACTION_SPECS: dict[str, tuple[float, Callable[..., Motion]]] = {
    "standing": (0.40, partial(_build_standing_motion, arm_samplers=arm_poses.STANDING_SAMPLERS)),
    "walking": (0.14, partial(GaitMotion, sample_parameters=sample_walk_parameters)),
    "running": (0.05, partial(GaitMotion, sample_parameters=sample_run_parameters)),
    "sitting": (
        0.06,
        partial(
            _build_standing_motion,
            sample_feet=stationary.sample_sitting_feet,
            sample_trunk=stationary.sample_sitting_trunk,
            arm_samplers=arm_poses.SITTING_SAMPLERS,
        ),
    ),
    "squatting": (
        0.04,
        partial(
            _build_standing_motion,
            sample_feet=stationary.sample_squatting_feet,
            sample_trunk=stationary.sample_squatting_trunk,
            arm_samplers=arm_poses.SQUATTING_SAMPLERS,
        ),
    ),
    "reaching": (
        0.08,
        partial(
            _build_standing_motion,
            sample_trunk=stationary.sample_leaning_trunk,
            arm_samplers=arm_poses.REACHING_SAMPLERS,
        ),
    ),
    "gesturing": (
        0.12,
        partial(
            _build_standing_motion, arm_samplers=arm_poses.GESTURING_SAMPLERS, keyframe_interval=2.8
        ),
    ),
    "hands_on_hips": (
        0.055,
        partial(_build_standing_motion, arm_samplers=arm_poses.HANDS_ON_HIPS_SAMPLERS),
    ),
    "arms_crossed": (
        0.055,
        partial(
            _build_standing_motion,
            arm_samplers=arm_poses.ARMS_CROSSED_SAMPLERS,
            keyframe_interval=8.0,
        ),
    ),
}
ACTION_WEIGHTS = {name: weight for name, (weight, _) in _ACTION_SPECS.items()}


def builtin_motion(
    rng: Generator, joints: Float[np.ndarray, "24 3"], action: str | None = None
) -> Motion:
    """Return `DURATION_S` seconds of `action` for a skeleton with the rest `joints`.

    If `action` is None, it is sampled from `ACTION_WEIGHTS`.
    """
    action = action or sample_weighted(rng, ACTION_WEIGHTS)
    if action not in ACTION_WEIGHTS:
        raise ReangleError(f"action={action!r}: expected one of {', '.join(ACTION_WEIGHTS)}")
    return _ACTION_SPECS[action][1](rng, joints, DURATION_S)
