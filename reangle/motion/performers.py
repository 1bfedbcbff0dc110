"""Grouping motion files by performer."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from reangle.formats.bvh import read_bvh
from reangle.formats.hints import compute_asset_key
from reangle.storage import load_or_build_arrays

MIN_PERFORMER_COUNT = 3  # one for each split
_SUBJECT_AND_TRIAL = re.compile(r"(\d+)_\d+")  # CMU's names, which AMASS and SURREAL keep


def identify_performers(paths: Sequence[Path]) -> dict[Path, str]:
    """Return a performer's name for each motion file.

    Files have one performer if they have the same subject number or the same body: a BVH skeleton
    or SMPL shape. If that leaves fewer than `MIN_PERFORMER_COUNT`, as when all were retargeted to
    one rig, bodies are ignored, and then subject numbers too.
    """
    if not paths:
        return {}
    subjects = {path: _parse_subject(path) for path in paths}
    checksums = load_or_build_arrays(
        f"performers-1/{compute_asset_key(*paths)}",
        lambda: {"checksums": np.array([_compute_body_checksum(path) for path in paths])},
    )["checksums"].tolist()
    groups = DisjointSet([*subjects.values(), *checksums])
    for subject, checksum in zip(subjects.values(), checksums, strict=True):
        if checksum:
            groups.merge(subject, checksum)
    merged = {
        path: min(name for name in groups.subset(subject) if isinstance(name, str))
        for path, subject in subjects.items()
    }
    for performers in (merged, subjects):
        if len(set(performers.values())) >= MIN_PERFORMER_COUNT:
            return performers
    return {path: path.stem for path in paths}


def _parse_subject(path: Path) -> str:
    match = _SUBJECT_AND_TRIAL.match(path.stem)
    return str(int(match[1])) if match else path.stem


def _compute_body_checksum(path: Path) -> int:
    """Return a checksum of the bone offsets or shape coefficients, or 0 if the file has none."""
    shape_parameters = np.zeros(0)
    if path.suffix.lower() == ".bvh":
        shape_parameters = read_bvh(path).offsets[1:]  # the root's offset is a position
    elif path.suffix.lower() == ".npz":
        with np.load(path) as arrays:
            shape_parameters = arrays.get("betas", shape_parameters)
    return zlib.crc32(shape_parameters.tobytes()) if shape_parameters.any() else 0
