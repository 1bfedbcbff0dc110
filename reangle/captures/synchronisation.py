"""Indexing the frames of all of a capture's cameras by one timeline."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import median_filter

from reangle.captures.capture import CameraStream
from reangle.captures.frame_source import FrameSource, format_frame_numbers
from reangle.errors import ReangleError

MAX_FRAME_COUNT_DIFFERENCE = 2  # tolerated between synchronised videos
MAX_TIME_ERROR_PERIODS = 0.51  # between paired frames
MAX_JITTERED_TIME_ERROR_PERIODS = 0.75  # the same, inside a video; a dropped frame makes it 1


def synchronise_streams(
    streams: Sequence[CameraStream], offsets: Sequence[int] | None, notes: list[str]
) -> tuple[list[CameraStream], FrameSource]:
    """Return `streams` indexed by the capture's frames, and the source that defines those frames.

    The capture's frame n is each camera's frame n + offset. Without `offsets`, cameras start
    together, and videos of a variable rate are paired by timestamp.
    """
    sources = [stream.frames for stream in streams]
    videos = [source.video for source in sources if source.video]
    rates = {video.path: video.fps for video in videos if not video.has_variable_rate}
    if rates and max(rates.values()) > 1.01 * min(rates.values()):
        rate_list = ", ".join(f"{path.name} {rate:.4g}" for path, rate in rates.items())
        raise ReangleError(
            f"{sources[0].path.parent}: frame rates differ ({rate_list}); "
            "re-encode the videos at one frame rate"
        )
    if offsets is not None:
        unshifted = (source for source, offset in zip(sources, offsets, strict=True) if not offset)
        reference = min(unshifted, key=len, default=max(sources, key=len))
        index_maps = [np.arange(len(reference)) + offset for offset in offsets]
    elif len(rates) < len(videos) == len(sources):
        reference = max(sources, key=len)
        index_maps = [_match_videos(reference, source) for source in sources]
    else:
        return list(streams), _find_common_frames(sources, notes)
    synchronised = [
        stream.select_frames(np.where(indices < len(stream.frames), indices, -1))
        for stream, indices in zip(streams, index_maps, strict=True)
    ]
    notes += [
        f"{stream.name} has nothing at {format_frame_numbers(stream.missing_frames)}; left out"
        for stream in synchronised
        if stream.missing_frames
    ]
    return synchronised, reference


def match_timestamps(
    times: Float[np.ndarray, " t"], timestamps: Float[np.ndarray, " n"], fps: float | None = None
) -> Int[np.ndarray, " t"]:
    """Return the index of the nearest of `timestamps` to each of `times`, or -1 if none is near.

    The tolerance is a fraction of 1 / `fps`, or else of the local frame interval.
    """
    indices = np.rint(np.interp(times, timestamps, np.arange(len(timestamps)))).astype(int)
    if fps or len(timestamps) < 2:
        tolerances = np.full(len(times), MAX_TIME_ERROR_PERIODS / fps if fps else 0)
    else:
        periods = median_filter(np.diff(timestamps), 3, mode="mirror")
        is_inside = (timestamps[0] < times) & (times < timestamps[-1])
        tolerances = periods[(timestamps.searchsorted(times) - 1).clip(0, len(periods) - 1)]
        tolerances *= np.where(is_inside, MAX_JITTERED_TIME_ERROR_PERIODS, MAX_TIME_ERROR_PERIODS)
    return np.where(abs(timestamps[indices] - times) <= tolerances, indices, -1)


def require_frames(source: FrameSource, other: FrameSource) -> None:
    """Raise if `source` lacks frames of `other`. A constant offset in numbering is allowed."""
    if np.array_equal(np.diff(source.frame_numbers), np.diff(other.frame_numbers)):
        return
    if missing := set(other.frame_numbers) - set(source.frame_numbers):
        raise ReangleError(
            f"{source.path}: lacks {format_frame_numbers(missing)}, which {other.path} has; "
            "restore them, or remove them from every camera"
        )


def _match_videos(reference: FrameSource, source: FrameSource) -> Int[np.ndarray, " t"]:
    times, timestamps = reference.compute_timestamps(), source.compute_timestamps()
    assert times is not None and timestamps is not None
    return match_timestamps(times, timestamps)


def _find_common_frames(sources: Sequence[FrameSource], notes: list[str]) -> FrameSource:
    """Return the source whose frames all `sources` have, or raise if they are inconsistent."""
    longest, shortest = max(sources, key=len), min(sources, key=len)
    if (
        all(source.video for source in sources)
        and 0 < len(longest) - len(shortest) <= MAX_FRAME_COUNT_DIFFERENCE
    ):
        notes.append(f"the videos are cut to the {len(shortest)} frames of {shortest.path.name}")
        return shortest
    for source in sources:
        require_frames(source, longest)
    return longest
