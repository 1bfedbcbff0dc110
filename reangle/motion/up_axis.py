"""Estimation of a motion file's up axis, from the body's orientation and a floor at 0."""

from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from reangle.errors import ReangleError
from reangle.formats.hints import HINTS_FILE
from reangle.formats.smpl_motion import SmplMotion
from reangle.motion import bones

_MAX_FRAME_COUNT = 500  # longer clips are subsampled
_MIN_UPRIGHT_COSINE = 0.6
_COSINE_TOLERANCE = 0.15  # axes that score within this of the best are all candidates
_MAX_LYING_HEIGHT_M = 1.2  # of the pelvis, on a bed or a table
# SMPL's translation is the pelvis position plus 0.2 to 0.4 m along y, whatever the up axis.
_SMPL_MAX_FLOOR_OFFSETS_M = np.array([0.2, 0.55, 0.2])


def estimate_up_axis(posed_joints: Float[np.ndarray, "t 24 3"]) -> str:
    """Return "y" or "z", scored by the body's longitudinal axis and by a floor at coordinate 0."""
    posed_joints = posed_joints / bones.compute_leg_length(posed_joints)
    upright = np.quantile(bones.compute_longitudinal_axis(posed_joints), 0.9, axis=0)
    _, y_score, z_score = np.maximum(upright, 0) + 1.2 * _detect_floors(posed_joints, 0.25)
    return "z" if z_score > y_score else "y"


def estimate_smpl_up_axis(motion: SmplMotion, path: Path) -> str:
    """Return "z", the convention of AMASS and SURREAL, unless `motion` indicates "y" or "-y".

    A body that stands with y up also lies with z up. If the floor does not distinguish the two,
    this raises a `ReangleError` that names `path`.
    """
    frames = slice(None, None, len(motion.rotations) // _MAX_FRAME_COUNT + 1)
    pelvis = motion.translations[frames]
    joints = bones.compute_root_relative_joints(motion.rotations[frames], bones.STANDARD_JOINTS)
    _, has_y_floor, has_z_floor = _detect_floors(
        joints + pelvis[:, None], _SMPL_MAX_FLOOR_OFFSETS_M
    )
    body_axis = bones.compute_longitudinal_axis(joints)
    cosines = np.quantile(body_axis[:, [1, 1, 2]] * (1, -1, 1), 0.9, axis=0)
    threshold = max(_MIN_UPRIGHT_COSINE, cosines.max() - _COSINE_TOLERANCE)
    is_y_up, is_y_down, is_z_up = cosines > threshold
    stands_on_y_floor = is_y_up and has_y_floor
    has_z_floor &= pelvis[:, 2].min() > 0  # not a trajectory that starts at the origin

    if has_z_floor and (is_z_up or not stands_on_y_floor):
        return "z"
    if is_z_up:
        return "y" if stands_on_y_floor else "z"
    if not (is_y_up or is_y_down or has_y_floor):
        return "z"
    up_axis = "-y" if is_y_down and not is_y_up else "y"
    may_be_lying = ((pelvis[:, 2] > 0.05) & (pelvis[:, 2] < _MAX_LYING_HEIGHT_M)).all()
    if has_z_floor or (may_be_lying and not stands_on_y_floor):
        raise ReangleError(
            f"{path}: the up axis is ambiguous, as the motion is plausible with {up_axis} or z up; "
            f"set `up: {up_axis}` or `up: z` in a {HINTS_FILE} in the file's directory"
        )
    return up_axis


def _detect_floors(
    posed_joints: Float[np.ndarray, "t 24 3"], max_offset: float | Float[np.ndarray, "3"]
) -> Bool[np.ndarray, "3"]:
    """Return, per axis, whether the lowest joint usually lies from about 0 to `max_offset`."""
    low, high = np.quantile(posed_joints.min(1), [0.1, 0.6], axis=0)
    return (low > -0.1) & (high < max_offset) & (np.median(posed_joints[:, 0], axis=0) > 0.05)
