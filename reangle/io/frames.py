"""Sequential reading of frames from a video, an image or a directory of images."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8

from reangle.errors import ReangleError
from reangle.io.containers import is_still_image
from reangle.io.directories import describe_skipped_files, find_files
from reangle.io.images import IMAGE_SUFFIXES, read_rgba
from reangle.io.video import Video

log = logging.getLogger(__name__)

_EXCLUDED_STEM_SUFFIXES = ("_iuv", "_overlay", "_mask")
FPS_RANGE = 0.01, 1000


@dataclass(frozen=True)
class Frame:
    """One RGB frame and the file that it was read from."""

    name: str  # the relative path without its suffix, or the zero-padded index in a video
    source_path: Path
    image: UInt8[np.ndarray, "h w 3"]
    timestamp: float | None = None  # in seconds from the first frame; None outside a sequence


@dataclass(frozen=True)
class FrameReader:
    """An iterable of the frames at `path`, decoded on demand."""

    path: Path
    image_paths: dict[str, Path]  # empty for a video
    fps: float | None  # None unless the frames are a temporal sequence; the mean if variable
    video: Video | None = None

    @staticmethod
    def open(path: Path | str, fps: float | None = None) -> "FrameReader":
        """Open a video, image or directory. A directory is a sequence only if `fps` is given."""
        path = Path(path)
        if fps is not None and not (math.isfinite(fps) and FPS_RANGE[0] <= fps <= FPS_RANGE[1]):
            raise ReangleError("--fps {}: expected {} to {}".format(fps, *FPS_RANGE))
        if not path.exists():
            raise ReangleError(f"{path}: no such file or directory")
        if path.is_dir():
            return FrameReader(path, _find_images_by_name(path), fps)
        if is_still_image(path):
            return FrameReader(path, {path.stem: path}, None)
        video = Video.open(path).override_fps(fps)
        return FrameReader(path, {}, video.fps, video)

    def adapt_to_calibration(self, width: int, height: int) -> "FrameReader":
        """Return a reader for a calibration of this size; see `Video.adapt_to_calibration`."""
        return replace(self, video=self.video and self.video.adapt_to_calibration(width, height))

    @property
    def source_paths(self) -> list[Path]:
        """The image files in order, or the video file."""
        return list(self.image_paths.values()) or [self.path]

    def __iter__(self) -> Iterator[Frame]:
        for index, (name, file) in enumerate(self.image_paths.items()):
            image = cv2.cvtColor(read_rgba(file), cv2.COLOR_RGBA2RGB)
            yield Frame(name, file, image, index / self.fps if self.fps else None)
        if self.video:
            for index, (timestamp, image) in enumerate(self.video.read_frames()):
                yield Frame(f"{index:06d}", self.path, image, timestamp)


def _find_images_by_name(directory: Path) -> dict[str, Path]:
    files = [
        file
        for file in find_files(directory, IMAGE_SUFFIXES)
        if not file.stem.lower().endswith(_EXCLUDED_STEM_SUFFIXES)
    ]
    for message in describe_skipped_files(directory, files):
        log.warning("%s; expected images that are not masks or outputs", message)
    if not files:
        raise ReangleError(f"{directory}: has no images; expected PNG, JPEG or similar files")
    names = [file.relative_to(directory).with_suffix("").as_posix() for file in files]
    name, count = Counter(name.casefold() for name in names).most_common(1)[0]
    if count > 1:
        raise ReangleError(f"{directory}: has {count} images named {name}; keep one of them")
    return dict(zip(names, files, strict=True))
