"""A sequence of skeleton poses at a constant frame rate, as animation files store it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation, Slerp

from reangle.body.skeleton import JOINTS, Pose

# Mixamo's names for `JOINTS`, which animation tools map to a humanoid rig without configuration.
HUMANOID_JOINT_NAMES = (
    "Hips", "LeftUpLeg", "RightUpLeg", "Spine", "LeftLeg", "RightLeg", "Spine1",
    "LeftFoot", "RightFoot", "Spine2", "LeftToeBase", "RightToeBase", "Neck", "LeftShoulder",
    "RightShoulder", "Head", "LeftArm", "RightArm", "LeftForeArm", "RightForeArm",
    "LeftHand", "RightHand", "LeftHandMiddle1", "RightHandMiddle1",
)  # fmt: skip


@dataclass(frozen=True)
class Animation:
    """The fields of a `Pose` for each frame, at `fps` frames per second."""

    rotations: Float[np.ndarray, "t 24 3"]
    translations: Float[np.ndarray, "t 3"]
    fps: float

    @staticmethod
    def from_poses(poses: Iterable[Pose], fps: float) -> "Animation":
        """Stack `poses`, which are `1 / fps` seconds apart."""
        rotations, translations = zip(*((p.rotations, p.translation) for p in poses), strict=True)
        return Animation(np.array(rotations), np.array(translations), fps)

    @staticmethod
    def from_keyframes(
        rotations: Float[np.ndarray, "k 24 3"],
        translations: Float[np.ndarray, "k 3"],
        timestamps: Float[np.ndarray, "k"],
        fps: float,
    ) -> "Animation":
        """Resample poses at increasing `timestamps`, in seconds, to `fps` frames per second.

        NaN poses are interpolated from their neighbours. At least one pose must be finite.
        """
        frame_count = round((timestamps[-1] - timestamps[0]) * fps) + 1
        is_finite = np.isfinite(rotations.sum((1, 2)) + translations.sum(1))
        key_times, indices = np.unique(timestamps[is_finite], return_index=True)
        rotations, translations = rotations[is_finite][indices], translations[is_finite][indices]
        if len(key_times) == 1:
            return Animation.from_poses([Pose(rotations[0], translations[0])] * frame_count, fps)
        times = (timestamps[0] + np.arange(frame_count) / fps).clip(key_times[0], key_times[-1])
        joint_rotations = [
            Slerp(key_times, Rotation.from_rotvec(rotations[:, joint]))(times).as_rotvec()
            for joint in range(len(JOINTS))
        ]
        coordinates = [np.interp(times, key_times, values) for values in translations.T]
        return Animation(np.stack(joint_rotations, 1), np.stack(coordinates, 1), fps)

    @property
    def frame_count(self) -> int:
        return len(self.rotations)

    @property
    def duration(self) -> float:
        return (self.frame_count - 1) / self.fps

    def pose(self, seconds: float) -> Pose:
        """Interpolate the pose at `seconds`, which is clamped to the duration."""
        frame, weight = divmod(min(max(seconds * self.fps, 0), self.frame_count - 1), 1)
        indices = [int(frame), min(int(frame) + 1, self.frame_count - 1)]
        start, end = (Rotation.from_rotvec(r) for r in self.rotations[indices].astype(float))
        rotations = (start * (start.inv() * end) ** weight).as_rotvec()
        return Pose(rotations, (1 - weight, weight) @ self.translations[indices])

    def get_pose(self, frame: int) -> Pose:
        """Return the pose at index `frame`."""
        return Pose(self.rotations[frame], self.translations[frame])
