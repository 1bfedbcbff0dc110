"""The files that a command writes for each frame of its input, and their overlay video."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path

from PIL import Image

from reangle.io.frames import Frame, FrameReader
from reangle.io.video import open_video_writer
from reangle.outputs import OutputManifest, hash_files
from reangle.visualization.overlays import RgbImage

IUV_SUFFIX, OVERLAY_SUFFIX = "_IUV.png", "_overlay.jpg"


class FrameOutputs:
    """The per-frame files and the overlay video of one input, in `directory`."""

    def __init__(self, frames: FrameReader, directory: Path) -> None:
        self.frames, self.directory, self.manifest = frames, directory, OutputManifest(directory)
        self.video_path = directory / f"{frames.path.resolve().stem}_overlay.mp4"
        self._image_keys = {name: hash_files([path]) for name, path in frames.image_paths.items()}

    @cached_property
    def input_key(self) -> str:
        return hash_files(self.frames.source_paths)

    def require_replaceable(self) -> None:
        """Raise `ReangleError` if any output path holds a file that this input did not produce."""
        if self.frames.fps:
            self.manifest.require_replaceable(self.video_path, self.input_key)
        for suffix in (IUV_SUFFIX, OVERLAY_SUFFIX):
            # A video's length is unknown until it is decoded, so check every frame index.
            indexed_paths = self.directory.glob(f"{'[0-9]' * 6}*{suffix}")
            stems = (path.name.removesuffix(suffix) for path in indexed_paths)
            for name in self.frames.image_paths or sorted(filter(str.isdecimal, stems)):
                path = self.directory / f"{name}{suffix}"
                self.manifest.require_replaceable(path, self._get_frame_key(name))

    def write_frame_file(self, frame: Frame, suffix: str) -> AbstractContextManager[Path]:
        path = self.directory / f"{frame.name}{suffix}"
        return self.manifest.write_file(path, self._get_frame_key(frame.name))

    @contextmanager
    def open_overlay_writer(self) -> Iterator[Callable[[Frame, RgbImage], None]]:
        """Yield a function that writes an overlay: to one video for a sequence, else as a JPEG."""

        def write_image(frame: Frame, image: RgbImage) -> None:
            with self.write_frame_file(frame, OVERLAY_SUFFIX) as temporary_path:
                Image.fromarray(image).save(temporary_path, quality=90)

        if not self.frames.fps:
            yield write_image
            return
        with (
            self.manifest.write_file(self.video_path, self.input_key) as temporary_path,
            open_video_writer(temporary_path, self.frames.fps) as write_frame,
        ):
            yield lambda frame, image: write_frame(image, frame.timestamp)

    def _get_frame_key(self, name: str) -> str:
        """Return the input key. Each image has its own, so images can be added between runs."""
        return self._image_keys.get(name) or self.input_key
