"""A library of poses from many clips, weighted to match their frequency in photographs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int
from numpy.random import Generator

from reangle.body.skeleton import JOINT_MIRROR_INDICES, Pose
from reangle.errors import ReangleError
from reangle.formats.hints import compute_asset_key
from reangle.geometry.rotations import normalise_vectors
from reangle.motion import bones
from reangle.motion.clips import CLIP_CACHE_VERSION, load_clips
from reangle.storage import Arrays, load_or_build_arrays

MAX_POSE_COUNT = 60_000  # 9 MB, however many clips there are
# Each pose category's target sampling probability.
POSE_CATEGORY_WEIGHTS = {"standing": 0.35, "everyday": 0.45, "unusual": 0.2}
# Limits a rare category, so that a few frames do not become a third of the samples.
_MAX_OVERSAMPLING_FACTOR = 5
_MAX_WEIGHTED_DURATION_S = 6.0  # a clip's weight is its duration, clamped to this


class MotionLibrary:
    """Up to about `MAX_POSE_COUNT` evenly spaced poses from the clips in `paths`, cached."""

    def __init__(self, paths: Sequence[Path]) -> None:
        if not paths:
            raise ReangleError("paths is empty: expected at least one motion file")
        cache_key = f"poses-{CLIP_CACHE_VERSION}/{compute_asset_key(*paths)}"
        arrays = load_or_build_arrays(cache_key, lambda: _select_poses(paths))
        self._rotations, self._cumulative_weights = (
            arrays["rotations"],
            np.cumsum(arrays["weights"]),
        )

    def sample(self, rng: Generator, lively: bool = False) -> Pose:
        """Sample a pose, mirrored with probability 0.5. Use `placed` to normalise its heading.

        With `lively`, all frames are equally likely and the category weights are ignored.
        """
        quantile = rng.random()
        index = (
            int(quantile * len(self._cumulative_weights))
            if lively
            else self._cumulative_weights.searchsorted(quantile * self._cumulative_weights[-1])
        )
        rotations = self._rotations[index]
        if rng.random() < 0.5:
            rotations = rotations[JOINT_MIRROR_INDICES] * (1, -1, -1)
        return Pose(rotations.astype(float), np.zeros(3))


def classify_poses(rotations: Float[np.ndarray, "t 24 3"]) -> Int[np.ndarray, "t"]:
    """Return each pose's category as an index into `POSE_CATEGORY_WEIGHTS`.

    "standing" is upright with straight legs and low elbows. "everyday" covers walking, sitting,
    stooping and gesturing. "unusual" covers raised or spread legs, both arms raised, and leaning
    backwards or sideways.
    """
    posed_joints = bones.compute_root_relative_joints(rotations, bones.STANDARD_JOINTS)
    left = normalise_vectors(bones.compute_lateral_axis(posed_joints))
    forward = normalise_vectors(np.cross(left, (0, 1, 0)))
    limb_directions = np.stack(
        [bones.compute_bone_direction(posed_joints, *pair) for pair in bones.LIMB_BONES]
    )
    thighs, shins, upper_arms = (
        limb_directions[0:4:2],
        limb_directions[1:4:2],
        limb_directions[4::2],
    )
    trunk = bones.compute_trunk_axis(posed_joints)
    is_everyday = (
        (trunk[:, 1] > 0.6)
        & ((trunk * forward).sum(-1) > -0.25)
        & (np.abs(left[:, 1]) < 0.18)
        & (np.abs((thighs * left).sum(-1)).max(0) < 0.33)
        & (np.abs((shins * left).sum(-1)).max(0) < 0.33)
        & (shins[..., 1].max(0) < -0.45)
        & (np.abs(np.subtract(*posed_joints[:, bones.ANKLE_JOINTS, 1].T)) < 0.22)
        & (upper_arms[..., 1].min(0) < -0.6)
    )
    is_standing = (
        is_everyday
        & (trunk[:, 1] > 0.97)
        & (limb_directions[:4, :, 1].max(0) < -0.92)
        & ((thighs * shins).sum(-1).max(0) > 0.96)
    )
    return 2 - is_everyday.astype(int) - is_standing


def _select_poses(paths: Sequence[Path]) -> Arrays:
    selected_rotations, clip_weights, clip_categories = [], [], []
    for path in paths:
        clips = load_clips(path)
        quota = max(MAX_POSE_COUNT // len(paths) // len(clips), 1)
        for clip in clips:
            frame_count = len(clip.rotations)
            pose_count = min(quota, frame_count)
            rotations = clip.rotations[
                ((np.arange(pose_count) + 0.5) * frame_count / pose_count).astype(int)
            ]
            selected_rotations.append(rotations.astype(np.float16))
            clip_weights.append(
                np.full(
                    pose_count, min(frame_count / clip.rate, _MAX_WEIGHTED_DURATION_S) / pose_count
                )
            )
            clip_categories.append(classify_poses(rotations))
    weights, categories = np.concatenate(clip_weights), np.concatenate(clip_categories)
    fractions = np.bincount(categories, weights, len(POSE_CATEGORY_WEIGHTS)) / weights.sum()
    target_fractions = np.minimum(
        list(POSE_CATEGORY_WEIGHTS.values()), _MAX_OVERSAMPLING_FACTOR * fractions
    )
    # The everyday category takes the probability that the other two cannot use.
    remainder = 1 - target_fractions[0] - target_fractions[2]
    target_fractions[1] = min(remainder, _MAX_OVERSAMPLING_FACTOR * fractions[1])
    return {
        "rotations": np.concatenate(selected_rotations),
        "weights": weights * target_fractions[categories] / fractions[categories],
    }
