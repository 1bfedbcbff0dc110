"""One person's mattes and optical flow in a video, compressed and cached on disk."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from tqdm import tqdm

from reangle.errors import ReangleError
from reangle.inference.mask_propagation import RgbImage
from reangle.inference.mask_tracking import MaskTracker, Matte
from reangle.inference.reference_selection import select_reference
from reangle.inference.segmenter import Segmenter
from reangle.storage import Arrays, load_or_build_arrays

TRACK_VERSION = 2  # increment when the tracking changes, to invalidate the cache

TimedFrames = Callable[[], Iterable[tuple[float, RgbImage]]]


@dataclass(frozen=True)
class PersonTrack:
    """A sequence of uint8 mattes at the frames' size. A matte is empty without the person."""

    timestamps: Float[np.ndarray, "t"]  # in seconds
    matches: Float[np.ndarray, "t m 2 2"]  # see `TrackedFrame`
    png_bytes: UInt8[np.ndarray, "n"]  # the concatenated mattes
    png_offsets: Int[np.ndarray, "t+1"]

    def __len__(self) -> int:
        return len(self.timestamps)

    def __getitem__(self, frame: int) -> Matte:
        return np.asarray(cv2.imdecode(self.get_png(frame), cv2.IMREAD_GRAYSCALE))

    def get_png(self, frame: int) -> UInt8[np.ndarray, "n"]:
        """Return the encoded matte at index `frame`."""
        return self.png_bytes[self.png_offsets[:-1][frame] : self.png_offsets[1:][frame]]

    def __iter__(self) -> Iterator[Matte]:
        return map(self.__getitem__, range(len(self)))


def track_person(
    read_frames: TimedFrames, path: Path, cache_key: str, device: torch.device
) -> PersonTrack:
    """Track the person in the (timestamp, image) pairs of `path`, unless `cache_key` is cached."""

    def build_arrays() -> Arrays:
        reference = select_reference((image for _, image in read_frames()), Segmenter(device))
        if reference is None:
            raise ReangleError(
                f"{path}: no person found; expected one who is in view for most of its duration"
            )
        timestamps, matches, files = [], [], []

        def record_timestamps() -> Iterator[tuple[float, RgbImage]]:
            for timestamp, image in read_frames():
                timestamps.append(timestamp)
                yield timestamp, image

        results = MaskTracker(reference, device).track_frames(record_timestamps())
        for result in tqdm(results, f"{path.name}: masks", leave=False, disable=None):
            matches.append(result.matches)
            files.append(cv2.imencode(".png", result.matte)[1].ravel())
        return {
            "timestamps": np.array(timestamps),
            "matches": np.array(matches, np.float32),
            "png_bytes": np.concatenate(files),
            "png_offsets": np.cumsum([0, *map(len, files)]),
        }

    name = f"person-tracks-{TRACK_VERSION}/{cache_key}"
    return PersonTrack(**load_or_build_arrays(name, build_arrays))
