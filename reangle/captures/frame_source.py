"""One camera's frames, masks or IUV images: a video, or a directory of numbered files."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int, UInt8

from reangle.errors import ReangleError
from reangle.io.directories import find_files
from reangle.io.images import IMAGE_SUFFIXES, read_rgba
from reangle.io.video import DECODER_VERSION, Video
from reangle.storage import compute_content_key, compute_file_key, load_or_build_arrays

IMAGE_DECODER_VERSION = 2  # part of cache keys; increment when decoded frames or masks change


@dataclass(frozen=True)
class FrameSource:
    """A sequence of frames that are decoded on demand."""

    path: Path
    frame_numbers: Sequence[int]  # parsed from the file names, or the indices in the video
    files: Sequence[Path] = ()  # empty for a video
    video: Video | None = None

    @staticmethod
    def open(path: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> "FrameSource":
        """Open the video at `path`, or the files with `suffixes` in that directory."""
        if not path.is_dir():
            video = Video.open(path)
            return FrameSource(path, range(len(_load_timestamps(video))), video=video)
        if not (files := find_files(path, suffixes)):
            raise ReangleError(f"{path}: has no frames ({', '.join(suffixes)})")
        numbers = [
            int(match[1]) for file in files if (match := re.search(r"(\d{1,9})\D*$", file.stem))
        ]
        is_numbered = len(numbers) == len(files) and all(a < b for a, b in pairwise(numbers))
        return FrameSource(path, numbers if is_numbered else range(len(files)), files)

    def __len__(self) -> int:
        return len(self.frame_numbers)

    @cached_property
    def cache_key(self) -> str:
        if not self.video:
            return compute_content_key(IMAGE_DECODER_VERSION, compute_file_key(*self.files))
        return compute_content_key(
            DECODER_VERSION,
            compute_file_key(self.path),
            self.video.pixel_aspect_ratio,
            np.array(self.frame_numbers),
        )

    @cached_property
    def size(self) -> tuple[int, int]:
        """The first frame's width and height."""
        height, width = next(self._decode_frames([0]))[1].shape[:2]
        return width, height

    def adapt_to_calibration(self, width: float, height: float) -> "FrameSource":
        """Return the frames for a calibration of this size; see `Video.adapt_to_calibration`."""
        return replace(self, video=self.video and self.video.adapt_to_calibration(width, height))

    def select_frames(self, indices: Int[np.ndarray, " t"]) -> "FrameSource":
        """Return the source whose frame n is this one's `indices[n]`, which must not decrease."""
        return replace(
            self,
            frame_numbers=[self.frame_numbers[index] for index in indices],
            files=[self.files[index] for index in indices] if self.files else (),
        )

    def compute_timestamps(self, fps: float | None = None) -> Float[np.ndarray, " n"] | None:
        """Return the frames' times in seconds from the first, or None for images without `fps`.

        `fps` retimes a video, unless its rate is variable.
        """
        if self.video and not self.video.override_fps(fps).is_retimed:
            times = _load_timestamps(self.video)[list(self.frame_numbers)]
            return times - times[0]
        return np.subtract(self.frame_numbers, self.frame_numbers[0]) / fps if fps else None

    def read(self, frames: Sequence[int]) -> Iterator[tuple[int, UInt8[np.ndarray, "h w 3"]]]:
        """Yield (index, RGB image) for each index in `frames`, which must be ascending."""
        for frame, image in self._decode_frames(frames):
            if (size := image.shape[1::-1]) != self.size:
                raise ReangleError(
                    "{}: is {}x{}, but the first frame is {}x{}; give all frames one size".format(
                        self.files[frame] if self.files else self.path, *size, *self.size
                    )
                )
            yield frame, image

    def _decode_frames(self, frames: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
        if not self.video:
            for frame in frames:
                yield frame, np.ascontiguousarray(read_rgba(self.files[frame])[..., :3])
            return
        decoded_frames = self.video.read_frames({self.frame_numbers[frame] for frame in frames})
        for number, repeats in groupby(frames, self.frame_numbers.__getitem__):
            if (decoded := next(decoded_frames, None)) is None:
                raise ReangleError(f"{self.path}: ends before frame {number}; copy it again")
            for frame in repeats:
                yield frame, decoded[1]


def _load_timestamps(video: Video) -> Float[np.ndarray, " n"]:
    name = f"captures-1/timestamps-{DECODER_VERSION}/{compute_file_key(video.path)}"
    return load_or_build_arrays(name, lambda: {"seconds": video.read_timestamps()})["seconds"]


def format_frame_numbers(numbers: Collection[int]) -> str:
    """Format the five lowest of `numbers` and a count of the rest, for a message."""
    listed = ", ".join(map(str, sorted(numbers)[:5]))
    remainder = f" and {len(numbers) - 5} more" if len(numbers) > 5 else ""
    return f"frame{'s' * (len(numbers) > 1)} {listed}{remainder}"
