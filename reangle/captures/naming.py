"""Pairing a calibration's camera names with the names of recordings."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from natsort import natsorted


def get_recording_name(path: Path) -> str:
    """Return the name of an image directory, or the stem of a video."""
    return path.name if path.is_dir() else path.stem


def normalise_name(name: str) -> str:
    """Remove case and punctuation, so that `cam_01` equals `Cam01`."""
    return "".join(filter(str.isalnum, name.casefold()))


def pair_names(
    cameras: Sequence[str], recordings: Sequence[str], allow_order: bool
) -> dict[str, str]:
    """Return the recording of each camera that has one: by name, or else by number.

    If `allow_order`, and no name is shared, the numbers may start elsewhere. Failing that, the
    cameras in their given order get the recordings in natural order.
    """
    cameras_by_name = {normalise_name(camera): camera for camera in cameras}
    pairs = {
        cameras_by_name[name]: recording
        for recording in recordings
        if (name := normalise_name(recording)) in cameras_by_name
    }
    if len(pairs) == len(recordings):
        return pairs
    unpadded_cameras = {_remove_zero_padding(camera): camera for camera in cameras}
    unpadded_pairs = {
        unpadded_cameras[name]: recording
        for recording in recordings
        if (name := _remove_zero_padding(recording)) in unpadded_cameras
    }
    if len(unpadded_pairs) == len(recordings) and len(unpadded_cameras) == len(cameras):
        return unpadded_pairs
    if pairs or len(cameras) != len(recordings):
        return pairs
    for by_camera, by_recording in product(_find_numberings(cameras), _find_numberings(recordings)):
        shift = min(by_recording) - min(by_camera) if allow_order else 0
        if {number + shift for number in by_camera} == by_recording.keys():
            return {camera: by_recording[number + shift] for number, camera in by_camera.items()}
    ordered = natsorted(recordings, key=str.casefold)
    return dict(zip(cameras, ordered, strict=True)) if allow_order else {}


def _remove_zero_padding(name: str) -> str:
    return normalise_name(re.sub(r"(?<!\d)0+(?=\d)", "", name))


def _find_numberings(names: Sequence[str]) -> Iterator[dict[int, str]]:
    """Yield `names` by number, for each numeric field that is different in all of them."""
    for numbers in zip(*(map(int, re.findall(r"\d+", name)) for name in names), strict=False):
        if len(set(numbers)) == len(names):
            yield dict(zip(numbers, names, strict=True))
