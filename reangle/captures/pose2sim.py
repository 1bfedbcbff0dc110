"""Recovering the cameras' frame offsets from the output of Pose2Sim's synchronisation.

That step copies each `pose/CAMERA_json/*_N.json` to `pose-sync/`, with the camera's offset
subtracted from N. It leaves the videos unchanged, and the TRC file uses the new numbers.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from reangle.captures.frame_source import FrameSource
from reangle.captures.layout import find_entry
from reangle.captures.naming import get_recording_name, pair_names
from reangle.errors import ReangleError
from reangle.io.validation import translate_os_errors


def read_sync_offsets(
    directory: Path, recordings: Sequence[FrameSource], notes: list[str]
) -> list[int] | None:
    """Return each recording's frame at the TRC's frame 0, or None without `pose-sync/` files."""
    sync_directory = find_entry(directory, "pose-sync")
    if not (sync_directory and any(sync_directory.glob("*/*.json"))):
        return None
    json_directories = {
        path.name.removesuffix("_json"): path
        for path in sync_directory.glob("*json*/")
        if "backup" not in path.name
    }
    names = [get_recording_name(recording.path) for recording in recordings]
    pairs = pair_names(names, list(json_directories), allow_order=True)
    pose_directory, offsets = find_entry(directory, "pose") or directory / "pose", []
    for name, recording in zip(names, recordings, strict=True):
        if name not in pairs:
            raise ReangleError(
                f"{sync_directory}: has no {name}_json, expected one for every camera; "
                "run Pose2Sim's synchronization again"
            )
        path = json_directories[pairs[name]]
        offsets.append(_find_offset(path, pose_directory / path.name, len(recording)))
    offset_list = ", ".join(f"{name} {n:+d}" for name, n in zip(names, offsets, strict=True))
    if 0 not in offsets and not pose_directory.exists():
        raise ReangleError(
            f"{sync_directory}: gives the frame offsets {offset_list}, expected 0 for a reference "
            f"camera; restore {pose_directory}"
        )
    notes.append(f"{sync_directory.name} gives the frame offsets {offset_list}")
    return offsets


def _find_offset(sync_directory: Path, pose_directory: Path, frame_count: int) -> int:
    """Return the commonest shift between identical files, or else that between the last files."""
    copies = FrameSource.open(sync_directory, (".json",))
    if not any(pose_directory.glob("*.json")):
        return frame_count - 1 - copies.frame_numbers[-1]
    originals = FrameSource.open(pose_directory, (".json",))
    digests = list(_hash_files(originals))
    digest_counts = Counter(digests)
    numbers = dict(zip(digests, originals.frame_numbers, strict=True))
    # A vote, because files of an earlier synchronisation may remain at either end.
    votes = Counter(
        numbers[digest] - number
        for digest, number in zip(_hash_files(copies), copies.frame_numbers, strict=True)
        if digest_counts[digest] == 1
    )
    if votes:
        return votes.most_common(1)[0][0]
    return originals.frame_numbers[-1] - copies.frame_numbers[-1]


def _hash_files(source: FrameSource) -> Iterator[bytes]:
    for path in source.files:
        with translate_os_errors(path), path.open("rb") as file:
            yield hashlib.file_digest(file, "sha256").digest()
