"""Correction of left-right confusions in a sequence of independently detected joints."""

from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import gaussian_filter1d

from reangle.body.observations import ImageObservations
from reangle.body.skeleton import JOINT_MIRROR_INDICES, JOINTS

_IS_LOWER_LEG = [name.endswith(("knee", "ankle", "foot")) for name in JOINTS]
_IDENTITY = np.arange(len(JOINTS))
_LEG_SWAP = np.where(_IS_LOWER_LEG, JOINT_MIRROR_INDICES, _IDENTITY)
# Hypotheses: correct; legs confused; front and back confused, which also negates depth; both.
_PERMUTATIONS = np.array(
    [_IDENTITY, _LEG_SWAP, JOINT_MIRROR_INDICES, _LEG_SWAP[JOINT_MIRROR_INDICES]]
)
_DEPTH_SIGNS = np.array([1, 1, -1, -1])
# The cost of overruling one detection, as a mean joint displacement in body radii.
_HYPOTHESIS_COSTS = np.array([0, 0.01, 0.01, 0.02])
_CONTINUITY_TIME_S = 0.3  # over a longer gap, the person may really have turned

_TRUNK_PAIRS = np.array(
    [[JOINTS.index(f"{side}_{name}") for side in ("left", "right")] for name in ("hip", "shoulder")]
)
_TRUNK_RADIUS_FRACTION = 0.3  # of the distance from the pelvis to the neck
_TURN_SMOOTHING_TIME_S = 0.1
_FLOW_NOISE_RAD_PER_S = -0.3, 0.3
# In rad²/s, the unit of the agreement between a change in yaw and the flow's rate of turn.
_FLIP_COST_PER_S, _MIN_SWITCH_COST, _FRONTAL_SWITCH_COST = 0.1, 1.0, 1.5


def resolve_joint_sides(
    joints: Float[np.ndarray, "t 24 3"], timestamps: Float[np.ndarray, "t"]
) -> tuple[Int[np.ndarray, "t 24"], Int[np.ndarray, "t"]]:
    """Return the joint order and the sign of depth that make `joints` move continuously.

    `joints` are (x, y, depth) in one unit.
    """
    centred = joints - joints.mean(1, keepdims=True)
    centred /= np.linalg.norm(centred, axis=2).mean(1)[:, None, None]
    hypotheses = centred[:, _PERMUTATIONS]
    hypotheses[..., 2] *= _DEPTH_SIGNS[:, None]
    distances = np.linalg.norm(hypotheses[1:, :, None] - hypotheses[:-1, None], axis=4).mean(3)
    continuity = np.exp(-np.diff(timestamps) / _CONTINUITY_TIME_S)
    state_costs = np.tile(_HYPOTHESIS_COSTS, (len(joints), 1))
    states = _find_cheapest_states(state_costs, distances * continuity[:, None, None])
    return _PERMUTATIONS[states], _DEPTH_SIGNS[states]


def resolve_turning_direction(
    observations: ImageObservations, timestamps: Float[np.ndarray, "t"]
) -> ImageObservations:
    """Exchange front and back where the joints turn against the optical flow on the trunk.

    A detector that takes the back for the front moves continuously, but reverses at a side view.
    """
    if len(frames := np.flatnonzero(observations.has_joints)) < 3:
        return observations
    times = timestamps[frames]
    sigma = _TURN_SMOOTHING_TIME_S / np.median(np.diff(times))
    joints = np.dstack([observations.joints, observations.joint_depths])[frames]
    joints = gaussian_filter1d(joints, sigma, 0, mode="nearest")
    centres = joints[:, _TRUNK_PAIRS, :2].mean((1, 2))
    spines = joints[:, JOINTS.index("neck"), :2] - joints[:, 0, :2]
    lengths = np.linalg.norm(spines, axis=1).clip(1)
    rightwards = spines[:, ::-1] * (-1, 1) / lengths[:, None]
    across = -np.diff(joints[:, _TRUNK_PAIRS], axis=2).sum((1, 2))
    yaws = np.unwrap(np.arctan2(across[:, 2], np.vecdot(across[:, :2], rightwards)))

    flow_rates = np.zeros(len(frames))  # in radians per second
    for index, (start, stop) in enumerate(pairwise(frames)):
        matches = observations.matches[start:stop].reshape(-1, 2, 2)
        matches = matches[
            np.linalg.norm(matches[:, 0] - centres[index], axis=1) < lengths[index] / 2
        ]
        if len(matches):
            shift = np.median(matches[:, 1] - matches[:, 0], 0) * (stop - start)
            shift -= centres[index + 1] - centres[index]
            angle = shift @ rightwards[index] / (_TRUNK_RADIUS_FRACTION * lengths[index])
            flow_rates[index] = angle / (times[index + 1] - times[index])
    flow_rates = gaussian_filter1d(flow_rates, sigma)
    agreement = np.gradient(yaws) * (flow_rates - flow_rates.clip(*_FLOW_NOISE_RAD_PER_S))
    state_costs = np.c_[-agreement, agreement + _FLIP_COST_PER_S * np.gradient(times)]
    state_costs[0, 1] += _MIN_SWITCH_COST
    switch_costs = _MIN_SWITCH_COST + _FRONTAL_SWITCH_COST * np.cos(yaws[1:]) ** 2
    states = _find_cheapest_states(state_costs, switch_costs[:, None, None] * (1 - np.eye(2)))
    is_flipped = np.zeros(len(timestamps), bool)
    is_flipped[frames] = states
    return observations.flip_joints(is_flipped)


def _find_cheapest_states(
    state_costs: Float[np.ndarray, "t k"], transition_costs: Float[np.ndarray, "t-1 next previous"]
) -> Int[np.ndarray, "t"]:
    """Return the path of least total cost, by the Viterbi algorithm."""
    costs, predecessors = state_costs[0], []
    for next_costs, transitions in zip(state_costs[1:], transition_costs, strict=True):
        predecessors.append((costs + transitions).argmin(1))
        costs = (costs + transitions).min(1) + next_costs
    states = [costs.argmin()]
    for predecessor in reversed(predecessors):
        states.append(predecessor[states[-1]])
    return np.array(states[::-1])
