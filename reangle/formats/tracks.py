"""Per-frame joint positions or body parameters of one person. Missing frames are NaN."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from reangle.body.markers import BODY_25
from reangle.body.model import SHAPE_DIM, Body
from reangle.body.skeleton import JOINTS
from reangle.errors import ReangleError
from reangle.io.pickles import load_pickle
from reangle.io.validation import check_file_size, translate_read_errors

MAX_BYTES = 2**29
_METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_SIGNIFICANT_DECIMALS = 6  # a TRC value that is cut after this many is still accurate
# The value counts of EasyMocap's `poses`, with the root rotation: the body without hands, SMPL,
# SMPL-H and SMPL-X with six PCA components per hand, and both with every finger joint.
_POSE_LENGTHS = 66, 72, 78, 87, 156, 165


@dataclass(frozen=True)
class JointTrack:
    """World positions of the joints `names` over time, with optional confidences."""

    names: Sequence[str]
    joints: Float[np.ndarray, "t j 3"]
    confidences: Float[np.ndarray, "t j"] | None = None


@dataclass(frozen=True)
class BodyTrack:
    """One shape, with per-frame axis-angle rotations and translations, of the body `body_name`."""

    body_name: str
    shape: Float[np.ndarray, "10"]
    rotations: Float[np.ndarray, "t 24 3"]
    translations: Float[np.ndarray, "t 3"]


def read_joints_npz(path: Path) -> JointTrack:
    """Read the arrays `joint_names`, `joints` and, optionally, `confidences`."""
    with _translate_errors(path, "an archive of joints"), np.load(path) as file:
        names, joints = file["joint_names"].astype(str).tolist(), file["joints"].astype(float)
        if joints.shape[1:] != (len(names), 3):
            raise ValueError(f"joints is {joints.shape}, not (frames, {len(names)}, 3)")
        return JointTrack(names, joints, file.get("confidences"))


def read_bodies_npz(path: Path) -> BodyTrack:
    """Read the arrays `body`, `rotations`, `translations` and `shapes` (reduced to its median)."""
    with _translate_errors(path, "an archive of bodies"), np.load(path) as file:
        translations = file["translations"].astype(float).reshape(-1, 3)
        rotations = file["rotations"].astype(float).reshape(len(translations), len(JOINTS), 3)
        shape = np.nanmedian(file["shapes"].reshape(-1, SHAPE_DIM), 0)
        return BodyTrack(str(file["body"]), shape, rotations, translations)


def read_trc(path: Path) -> tuple[JointTrack, int]:
    """Return Pose2Sim's joints, in metres in the cameras' world frame, and the start frame."""
    with _translate_errors(path, "a TRC file"):
        text = path.read_text(encoding="utf-8-sig")
        lines = text.splitlines()
        header = dict(zip(lines[1].split(), lines[2].split(), strict=False))
        if header["Units"] not in _METRES_PER_UNIT:
            raise ValueError(
                f"Units={header['Units']}: expected one of {', '.join(_METRES_PER_UNIT)}"
            )
        names = [name.strip() for name in lines[3].split("\t")[2:] if name.strip()]
        rows = [line.split("\t") for line in lines[5:] if line.strip()]
        if not rows:
            raise ValueError("it has no frames")
        if not text.endswith("\n"):
            _check_unterminated_row(rows, 2 + 3 * len(names))
        # Pose2Sim's filter keeps its input's header, and names its own frame range in the file's.
        match = re.search(r"(\d+)-(\d+)_filt", f"{path.name} {lines[0]}")
        filter_range = range(int(match[1]), int(match[2])) if match else range(0)
        first_number = _parse_frame_number(rows[0][0])
        has_filter_range = bool(filter_range) and filter_range.start == first_number
        is_complete = has_filter_range and len(rows) >= len(filter_range)
        # That filter also drops the last frame.
        if len(rows) + 1 < float(header.get("NumFrames", 0)) and not is_complete:
            raise ValueError(f"it ends after {len(rows)} of its {header['NumFrames']} frames")
        joints = np.full((len(rows), 3 * len(names)), np.nan)
        for row, cells in zip(joints, rows, strict=True):
            values = [float(cell.strip() or "nan") for cell in cells[2 : 2 + len(row)]]
            row[: len(values)] = values
        if (is_gap := np.diff([float(cells[0]) for cells in rows]) != 1).any():
            raise ValueError(f"frame numbers are not consecutive after {rows[is_gap.argmax()][0]}")
        joints = (
            joints.reshape(len(rows), -1, 3)[..., [2, 0, 1]] * _METRES_PER_UNIT[header["Units"]]
        )
        start_frame = first_number if has_filter_range else _find_start_frame(header, rows[0])
        return JointTrack(names, joints), start_frame


def _parse_frame_number(text: str) -> int:
    if not float(text).is_integer():
        raise ValueError(f"a frame number is {text}, expected an integer")
    return int(float(text))


def _check_unterminated_row(rows: list[list[str]], column_count: int) -> None:
    """Raise if the last row, which has no newline, has fewer cells or decimals than the others."""
    decimal_counts = [
        len(cells[column_count - 1].strip().partition(".")[2]) if len(cells) >= column_count else -1
        for cells in rows
    ]
    if decimal_counts[-1] < np.clip(np.median(decimal_counts), 0, _SIGNIFICANT_DECIMALS):
        raise ValueError(f"it is truncated in frame {rows[-1][0]}, at `{rows[-1][-1]}`")


def _find_start_frame(header: dict[str, str], first_row: list[str]) -> int:
    """Return the video frame of `first_row`, counted from 0. `Frame#` may count from 0 or 1."""
    number, declared_text = _parse_frame_number(first_row[0]), header.get("OrigDataStartFrame")
    declared = _parse_frame_number(declared_text) if declared_text else None
    if declared is not None and number < declared:  # the rows were renumbered
        return declared
    frame_by_time = float(first_row[1].strip() or "nan") * float(header.get("DataRate", "nan"))
    is_one_based = declared == number - 1 or abs(frame_by_time - (number - 1)) < 0.5
    return number - 1 if is_one_based else number


def read_keypoints(paths: Sequence[Path | None]) -> JointTrack:
    """Read EasyMocap's `keypoints3d`, one file per frame, keeping only the BODY_25 joints."""
    rows = np.full((len(paths), len(BODY_25), 4), np.nan)
    for row, path in zip(rows, paths, strict=True):
        with _translate_errors(path, "EasyMocap's keypoints3d"):
            if person := _read_person(path):
                row[:] = np.array(person["keypoints3d"], float)[: len(row)].reshape(row.shape)
    return JointTrack(BODY_25, rows[..., :3], rows[..., 3])


def read_smpl_frames(paths: Sequence[Path | None], smpl: Body) -> BodyTrack:
    """Read EasyMocap's or ZJU-MoCap's SMPL parameters, one file per frame.

    Their `Rh` rotates about the model's origin; the result's root rotates about the pelvis.
    """
    assert smpl.origin is not None
    rotations = np.full((len(paths), len(JOINTS), 3), np.nan)
    shapes = np.full((len(paths), SHAPE_DIM), np.nan)
    global_poses = np.full((len(paths), 2, 3), np.nan)
    for frame, path in enumerate(paths):
        with _translate_errors(path, "EasyMocap's SMPL parameters"):
            if person := _read_person(path):
                rotations[frame] = _convert_to_smpl_pose(np.ravel(person["poses"]).astype(float))
                shapes[frame] = np.ravel(person["shapes"])[:SHAPE_DIM]
                global_poses[frame] = np.ravel(person["Rh"]), np.ravel(person["Th"])
    is_valid = np.isfinite(rotations.sum((1, 2)) + shapes.sum(1) + global_poses.sum((1, 2)))
    shape = np.median(shapes[is_valid], 0) if is_valid.any() else np.zeros(SHAPE_DIM)
    pelvis, translations = smpl.compute_joints(shape)[0], np.full((len(paths), 3), np.nan)
    global_rotations = Rotation.from_rotvec(global_poses[is_valid, 0])
    rotations[is_valid, 0] = (
        global_rotations * Rotation.from_rotvec(rotations[is_valid, 0])
    ).as_rotvec()
    native_pelvis = pelvis - np.append(1, shape) @ smpl.origin
    translations[is_valid] = (
        global_poses[is_valid, 1] + global_rotations.apply(native_pelvis) - pelvis
    )
    return BodyTrack(smpl.name, shape, rotations, translations)


def _convert_to_smpl_pose(values: Float[np.ndarray, " n"]) -> Float[np.ndarray, "24 3"]:
    """Return SMPL's rotations from a pose of `_POSE_LENGTHS`, with or without the root's."""
    if len(values) + 3 in _POSE_LENGTHS:
        values = np.pad(values, (3, 0))
    elif len(values) not in _POSE_LENGTHS:
        raise ValueError(
            f"poses has {len(values)} values, expected one of {_POSE_LENGTHS}, or 3 fewer"
        )
    pose = values.reshape(-1, 3)
    # In SMPL-H and SMPL-X, fingers or the jaw follow the wrists.
    return pose if len(pose) == len(JOINTS) else np.pad(pose[:22], ((0, 2), (0, 0)))


def _read_person(path: Path | None) -> dict[str, Any] | None:
    """Return the only person in a frame's file, or None if `path` is None or it has no person."""
    if path is None:
        return None
    if path.suffix.lower() == ".npy":
        return load_pickle(path)
    people = json.loads(path.read_text(encoding="utf-8-sig"))
    people = people["annots"] if isinstance(people, dict) else people
    if len(people) > 1:
        raise ReangleError(f"{path}: has {len(people)} people; expected one, so remove the others")
    return people[0] if people else None


@contextmanager
def _translate_errors(path: Path | None, expected_format: str) -> Iterator[None]:
    with translate_read_errors(path, expected_format):
        if path:
            check_file_size(path, MAX_BYTES, "split it into shorter recordings")
        yield
