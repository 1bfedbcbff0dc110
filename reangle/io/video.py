"""Frame-by-frame video decoding and encoding with PyAV."""

import logging
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from jaxtyping import Float, UInt8

from reangle.errors import ReangleError
from reangle.io.containers import build_truncation_error, open_video_stream, scan_packets
from reangle.io.video_display import convert_for_display
from reangle.storage import write_atomically

if TYPE_CHECKING:  # FFmpeg is slow to load, and most commands open no video
    from av.container import InputContainer
    from av.video.frame import VideoFrame
    from av.video.stream import VideoStream

log = logging.getLogger(__name__)

RgbImage = UInt8[np.ndarray, "h w 3"]

DECODER_VERSION = 2  # part of cache keys; increment when pixels or timestamps change
BACKGROUND_GREY_LEVEL = 235  # the grey level, of 255, that replaces transparency in a video
_AVCOL_SPC_BT709 = 1  # FFmpeg's tag for the matrix; PyAV's `Colorspace` has the scaler's values
_TICKS_PER_SECOND = 120_000  # of written timestamps; a multiple of the common frame rates
_MIN_FRAME_INTERVAL_S = Fraction(1, 10_000)  # separates frames that have the same timestamp
_MAX_REORDERED_FRAMES = 4  # the last packet's frame is among this many last frames


@dataclass(frozen=True)
class Video:
    """A video file that is decoded on demand. Timestamps are in seconds from its first frame."""

    path: Path
    fps: float  # the mean, if the rate is variable
    has_variable_rate: bool
    pixel_aspect_ratio: float  # a stored pixel's width over its height
    is_retimed: bool = False  # whether `fps` replaces the file's timestamps

    @staticmethod
    def open(path: Path) -> "Video":
        """Open any container that FFmpeg reads. Raise `ReangleError` if it is truncated."""
        with open_video_stream(path) as (container, stream):
            times = scan_packets(path, container, stream)
            has_variable_rate = _has_variable_rate(times)
            fps = 0.0 if has_variable_rate else float(stream.average_rate or 0)
            if not fps and len(times) > 1:
                fps = float(1 / np.diff(times).mean())
            if not (fps := fps or float(stream.guessed_rate or 0)):
                raise ReangleError(f"{path}: has no timestamps or frame rate; re-encode it")
            return Video(path, fps, has_variable_rate, float(stream.sample_aspect_ratio or 1))

    def override_fps(self, fps: float | None) -> "Video":
        """Return the video retimed to `fps`, as for slow motion, unless its rate is variable."""
        if fps and self.has_variable_rate:
            log.warning("%s: has a variable frame rate; fps=%g is ignored", self.path, fps)
            return self
        return replace(self, fps=fps, is_retimed=True) if fps else self

    def adapt_to_calibration(self, width: float, height: float) -> "Video":
        """Keep non-square pixels unscaled if a calibration of this size was made on them."""
        if self.pixel_aspect_ratio == 1:
            return self

        def compute_aspect_error(video: Video) -> float:
            rows, columns = next(video.read_frames())[1].shape[:2]
            return abs(columns / rows - width / height)

        return min(self, replace(self, pixel_aspect_ratio=1), key=compute_aspect_error)

    def read_frames(
        self, indices: Container[int] | None = None
    ) -> Iterator[tuple[float, RgbImage]]:
        """Yield the timestamp and displayed sRGB image of each frame, or of those in `indices`."""
        for index, (timestamp, frame) in enumerate(self._decode_timed_frames()):
            if indices is None or index in indices:
                yield timestamp, convert_for_display(self.path, frame, self.pixel_aspect_ratio)

    def read_timestamps(self) -> Float[np.ndarray, " n"]:
        """Return every frame's timestamp. This decodes, as a packet is not always one frame."""
        return np.array([timestamp for timestamp, _ in self._decode_timed_frames()])

    def _decode_timed_frames(self) -> Iterator[tuple[float, "VideoFrame"]]:
        period = 1 / Fraction(self.fps)
        time, origin = -period, None
        with open_video_stream(self.path) as (container, stream):
            time_base = Fraction(stream.time_base.numerator, stream.time_base.denominator)
            for frame in _decode_stream(self.path, container, stream):
                # AVI stores only decoding times, and an elementary stream stores no times.
                ticks = frame.dts if container.format.name == "avi" else frame.pts
                if ticks is None or self.is_retimed:
                    time += period
                else:
                    # Timestamps restart where recordings were concatenated.
                    if origin is None or ticks * time_base - origin < time - period / 2:
                        origin = ticks * time_base - (time + period)
                    time = max(ticks * time_base - origin, time + _MIN_FRAME_INTERVAL_S)
                yield float(time), frame


def _has_variable_rate(times: Float[np.ndarray, " n"]) -> bool:
    """Return whether a frame is dropped, or is half a period from its time at a constant rate."""
    if len(times) < 3:
        return False
    intervals, uniform_times = np.diff(times), np.linspace(times[0], times[-1], len(times))
    period = np.median(intervals)
    return bool(intervals.max() > 1.5 * period or abs(times - uniform_times).max() > period / 2)


def _decode_stream(
    path: Path, container: "InputContainer", stream: "VideoStream"
) -> Iterator["VideoFrame"]:
    import av

    frame_count, corrupt_indices, has_keyframe = 0, [], False
    for packet in container.demux(stream):
        has_keyframe |= packet.is_keyframe
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if has_keyframe:
                raise
            continue  # a recording of a live stream starts between keyframes
        for frame in frames:
            if frame.is_corrupt:
                corrupt_indices.append(frame_count)
            frame_count += 1
            yield frame
    if not frame_count:
        raise ReangleError(f"{path}: has no frames; copy it again")
    if corrupt_indices and corrupt_indices[-1] >= frame_count - _MAX_REORDERED_FRAMES:
        raise build_truncation_error(path, f"frame {corrupt_indices[-1]} is incomplete")
    if corrupt_indices:
        log.warning(
            "%s: has %d corrupt frames, the first at index %d",
            path,
            len(corrupt_indices),
            corrupt_indices[0],
        )


def read_video(path: Path) -> Iterator[RgbImage]:
    """Yield each frame as it is displayed, in sRGB."""
    return (image for _, image in Video.open(path).read_frames())


class FrameWriter(Protocol):
    """Encodes a frame. Give a `timestamp`, in seconds, for every frame of a video or for none."""

    def __call__(self, frame: RgbImage, timestamp: float | None = None) -> None: ...


def write_video(
    path: Path, frames: Iterable[RgbImage], fps: float, timestamps: Iterable[float] | None = None
) -> None:
    """Encode sRGB `frames` as H.264, at `fps` or at `timestamps`; see `open_video_writer`."""
    times = repeat(None) if timestamps is None else timestamps
    with open_video_writer(path, fps) as write_frame:
        for frame, timestamp in zip(frames, times, strict=False):
            write_frame(frame, timestamp)


@contextmanager
def open_video_writer(path: Path, fps: float) -> Iterator[FrameWriter]:
    """Yield a function that encodes sRGB frames as H.264, in tagged limited-range BT.709.

    4:2:0 chroma needs even dimensions, so an odd last row or column is dropped.
    """
    import av
    from av.video.reformatter import (
        ColorPrimaries,
        ColorRange,
        Colorspace,
        ColorTrc,
        Interpolation,
        VideoReformatter,
    )

    reformatter = VideoReformatter()
    with write_atomically(path) as temporary_path, av.open(temporary_path, "w") as container:
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, {"crf": "18", "preset": "veryfast"})
        codec = stream.codec_context
        codec.colorspace, codec.color_range = _AVCOL_SPC_BT709, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.IEC61966_2_1

        def write_frame(frame: RgbImage, timestamp: float | None = None) -> None:
            height, width = (size // 2 * 2 for size in frame.shape[:2])
            if not codec.is_open:
                codec.width, codec.height = width, height
                if timestamp is not None:
                    stream.time_base = codec.time_base = Fraction(1, _TICKS_PER_SECOND)
            cropped = np.ascontiguousarray(frame[:height, :width])
            converted = reformatter.reformat(
                av.VideoFrame.from_ndarray(cropped, format="rgb24"),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                interpolation=Interpolation.BILINEAR | Interpolation.ACCURATE_RND,
            )
            if timestamp is not None:
                converted.pts = round(timestamp * _TICKS_PER_SECOND)
                converted.duration = round(_TICKS_PER_SECOND / fps)
            container.mux(stream.encode(converted))

        yield write_frame
        container.mux(stream.encode())
