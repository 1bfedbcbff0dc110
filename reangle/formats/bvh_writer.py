"""A writer of Biovision Hierarchy (BVH) motion files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from reangle.body.animation import HUMANOID_JOINT_NAMES, Animation
from reangle.body.skeleton import JOINTS, PARENTS
from reangle.storage import write_atomically

_ROTATION_CHANNELS = "Zrotation Xrotation Yrotation"
_END_SITE_OFFSETS_M = {
    "head": (0, 0.18, 0),
    "left_foot": (0, 0, 0.06),
    "right_foot": (0, 0, 0.06),
    "left_hand": (0.08, 0, 0),
    "right_hand": (-0.08, 0, 0),
}


def write_bvh(path: Path, joints: Float[np.ndarray, "24 3"], animation: Animation) -> None:
    """Write `animation` on the skeleton with the rest `joints`, in metres with y up.

    The root's offset is zero, because importers disagree on whether position channels add to it.
    """
    angles = _compute_euler_angles(animation.rotations)[:, list(_traverse_joints())]
    rows = np.hstack([animation.translations + joints[0], angles.reshape(len(angles), -1)])
    header = [
        "HIERARCHY",
        *_format_joint(0, joints),
        "MOTION",
        f"Frames: {len(rows)}",
        f"Frame Time: {1 / animation.fps:.9f}",
    ]
    with write_atomically(path) as temporary_path:
        np.savetxt(temporary_path, rows, "%.5f", header="\n".join(header), comments="")


def _get_children(joint: int) -> list[int]:
    return [child for child, parent in enumerate(PARENTS) if parent == joint]


def _traverse_joints(joint: int = 0) -> Iterator[int]:
    """Yield `joint` and its descendants depth first, which is the order of a file's channels."""
    yield joint
    for child in _get_children(joint):
        yield from _traverse_joints(child)


def _format_joint(joint: int, joints: Float[np.ndarray, "24 3"]) -> list[str]:
    """Return the lines that declare `joint` and its descendants."""
    is_root, format_offset = joint == 0, "OFFSET {:.6f} {:.6f} {:.6f}".format
    channels = "6 Xposition Yposition Zposition" if is_root else "3"
    body = [
        format_offset(*(joints[joint] - joints[max(PARENTS[joint], 0)])),
        f"CHANNELS {channels} {_ROTATION_CHANNELS}",
    ]
    for child in _get_children(joint):
        body += _format_joint(child, joints)
    if end_offset := _END_SITE_OFFSETS_M.get(JOINTS[joint]):
        body += ["End Site", "{", f"\t{format_offset(*end_offset)}", "}"]
    keyword = "ROOT" if is_root else "JOINT"
    return [f"{keyword} {HUMANOID_JOINT_NAMES[joint]}", "{", *(f"\t{line}" for line in body), "}"]


def _compute_euler_angles(rotations: Float[np.ndarray, "t 24 3"]) -> Float[np.ndarray, "t 24 3"]:
    """Return intrinsic ZXY angles in degrees, without jumps that importers would interpolate."""
    angles = Rotation.from_rotvec(rotations).as_euler("ZXY", degrees=True, suppress_warnings=True)
    previous = np.zeros((len(JOINTS), 3))
    for frame in angles:
        # Each rotation has two sets of angles, and each angle is periodic.
        steps = (np.stack([frame, 180 + frame * (1, -1, 1)]) - previous + 180) % 360 - 180
        nearest = np.abs(steps).sum(-1).argmin(0)
        frame[:] = previous = previous + steps[nearest, np.arange(len(JOINTS))]
    return angles
