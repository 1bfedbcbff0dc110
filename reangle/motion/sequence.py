"""Concatenating motions with cross-fades, for a synthetic multi-view capture."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from reangle.body.skeleton import Pose, compute_posed_joints
from reangle.motion.builtin import builtin_motion
from reangle.motion.clips import MotionClip
from reangle.motion.motion import Motion, compute_ground_clearance

SEGMENT_DURATION_S = 3.0  # of each motion
BLEND_DURATION_S = 0.8  # of the cross-fade at the start of a segment
MAX_TRAVEL_RADIUS_M = 0.45  # bounds the performer's distance from the origin
_SEGMENT_YAW_STEP_RAD = np.radians(137.5)  # per segment, so that every camera sees every side
_ACTION_ORDER = (
    "gesturing", "walking", "standing", "reaching", "hands_on_hips", "walking", "squatting",
    "gesturing", "arms_crossed", "running", "reaching",
)  # fmt: skip


class MotionSequence:
    """A `Motion` of segments from `clips`, or from built-in actions if no clip is long enough."""

    def __init__(
        self,
        joints: Float[np.ndarray, "24 3"],
        clips: Sequence[MotionClip],
        duration: float,
        rng: Generator,
    ) -> None:
        self.joints, self.duration = joints, duration
        clips = [clip for clip in clips if clip.duration >= SEGMENT_DURATION_S + BLEND_DURATION_S]
        order = rng.permutation(len(clips))
        self._segments: list[tuple[Motion, float]] = []
        for segment_index in range(int(duration / SEGMENT_DURATION_S) + 1):
            motion = (
                clips[order[segment_index % len(clips)]].on(joints)
                if clips
                else builtin_motion(rng, joints, _ACTION_ORDER[segment_index % len(_ACTION_ORDER)])
            )
            self._segments.append(
                (motion, rng.uniform(0, motion.duration - SEGMENT_DURATION_S - BLEND_DURATION_S))
            )

    def pose(self, seconds: float) -> Pose:
        """Return the pose at `seconds`, blended with the previous segment during a cross-fade."""
        segment_index, local_time = int(seconds // SEGMENT_DURATION_S), seconds % SEGMENT_DURATION_S
        rotations, position = self._evaluate_segment(segment_index, local_time)
        if segment_index and local_time < BLEND_DURATION_S:
            weight = 0.5 - 0.5 * np.cos(np.pi * local_time / BLEND_DURATION_S)
            previous_rotations, previous_position = self._evaluate_segment(
                segment_index - 1, SEGMENT_DURATION_S + local_time
            )
            # Fix the quaternion signs at the blend's midpoint, or the arc could flip during it.
            previous_midpoint, current_midpoint = (
                self._evaluate_segment(
                    segment_index - 1, SEGMENT_DURATION_S + BLEND_DURATION_S / 2
                ),
                self._evaluate_segment(segment_index, BLEND_DURATION_S / 2),
            )
            midpoint_quaternions = previous_midpoint[0].as_quat(), current_midpoint[0].as_quat()
            start, end = (
                _align_quaternion_signs(segment_rotations.as_quat(), reference)
                for segment_rotations, reference in zip(
                    (previous_rotations, rotations),
                    (midpoint_quaternions[0], _align_quaternion_signs(*midpoint_quaternions[::-1])),
                    strict=True,
                )
            )
            rotations = Rotation.from_quat(start + weight * (end - start))
            position = previous_position + weight * (position - previous_position)
        axis_angles = rotations.as_rotvec()
        clearance = compute_ground_clearance(
            compute_posed_joints(self.joints, Pose(axis_angles, np.zeros(3))), self.joints
        )
        return Pose(axis_angles, np.array([position[0], position[1] - clearance, position[2]]))

    def _evaluate_segment(
        self, segment_index: int, local_time: float
    ) -> tuple[Rotation, Float[np.ndarray, "3"]]:
        """Return the joint rotations and the root position, whose y is the ground clearance."""
        motion, start_time = self._segments[segment_index]
        pose, yaw_rotation = (
            motion.pose(start_time + local_time),
            Rotation.from_rotvec((0, segment_index * _SEGMENT_YAW_STEP_RAD, 0)),
        )
        rotations = Rotation.from_rotvec(pose.rotations)
        rotations[0] = yaw_rotation * rotations[0]
        translation = yaw_rotation.apply(
            pose.translation - motion.pose(start_time + SEGMENT_DURATION_S / 2).translation
        )
        translation *= MAX_TRAVEL_RADIUS_M / np.hypot(
            MAX_TRAVEL_RADIUS_M, np.hypot(translation[0], translation[2])
        )
        translation[1] = max(
            compute_ground_clearance(compute_posed_joints(self.joints, pose), self.joints), 0
        )
        return rotations, translation


def _align_quaternion_signs(
    quaternions: np.ndarray, references: np.ndarray
) -> Float[np.ndarray, "24 4"]:
    """Negate each quaternion that is not in the hemisphere of its reference."""
    return quaternions * np.where(np.vecdot(quaternions, references) < 0, -1, 1)[:, None]
