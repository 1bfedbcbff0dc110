"""Opening video containers, and detecting truncation, which FFmpeg treats as the end of a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from jaxtyping import Float
from PIL import Image

from reangle.errors import ReangleError
from reangle.io.images import IMAGE_SUFFIXES

if TYPE_CHECKING:  # FFmpeg is slow to load, and most commands open no video
    from av.container import InputContainer
    from av.video.stream import VideoStream

# These need no probing. A file with any other suffix is identified by its content.
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".wmv")
_TEXT_CODECS = "ansi", "bintext", "xbin", "idf"  # FFmpeg renders text files as video
_MATROSKA_SEGMENT_ID = bytes.fromhex("18538067")
# The size of a transport stream's packets and the offset of their sync byte: TS, M2TS and DVB.
_TRANSPORT_PACKET_LAYOUTS = (188, 0), (192, 4), (204, 0)
_TRANSPORT_SYNC_BYTE = 0x47


@contextmanager
def open_video_stream(path: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    """Yield the container and its first video stream. FFmpeg's errors become `ReangleError`."""
    import av

    try:
        # The whitelist prevents network access by a playlist that has a video's suffix.
        with av.open(str(path.resolve()), options={"protocol_whitelist": "file"}) as container:
            streams = [
                stream
                for stream in container.streams.video
                if not stream.disposition & av.stream.Disposition.attached_pic
                and stream.codec_context
                and stream.codec_context.name not in _TEXT_CODECS
            ]
            if not streams:
                raise ReangleError(f"{path}: has no decodable video stream; expected a video file")
            yield container, streams[0]
    except av.FFmpegError as error:
        raise ReangleError(f"{path}: not a valid video ({error.strerror}); copy it again") from None


def is_still_image(path: Path) -> bool:
    """Return whether `path` should be read as one image rather than as a video."""
    suffix = path.suffix.lower()
    if suffix in VIDEO_SUFFIXES:
        return False
    try:
        with Image.open(path) as image:
            is_animation = image.format in ("GIF", "PNG") and getattr(image, "is_animated", False)
            # Pillow also identifies MPEG streams, and takes Motion JPEG for its first frame.
            return not (is_animation or image.format == "MPEG" or suffix in (".mjpeg", ".mjpg"))
    except Image.DecompressionBombError:
        return True
    except OSError, SyntaxError, ValueError:
        return suffix in IMAGE_SUFFIXES


def is_video(path: Path) -> bool:
    """Return whether `path` has a video's suffix, or FFmpeg finds a video stream in it."""
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return True
    if is_still_image(path):
        return False
    try:
        with open_video_stream(path):
            return True
    except ReangleError:
        return False


def build_truncation_error(path: Path, evidence: str) -> ReangleError:
    """Return the error for a video that ends early, as shown by `evidence`."""
    return ReangleError(f"{path}: is truncated ({evidence}); copy it again, or re-encode it")


def scan_packets(
    path: Path, container: "InputContainer", stream: "VideoStream"
) -> Float[np.ndarray, " n"]:
    """Return the sorted times of `stream`'s packets in seconds, or raise if `path` is truncated.

    Nothing is decoded. An elementary stream has no timestamps, so its result is empty.
    """
    ticks, last_packets = [], {}
    for packet in container.demux():
        if packet.size:
            last_packets[packet.stream_index] = packet
            if packet.stream_index == stream.index and not packet.is_discard:
                ticks.append(packet.dts if packet.pts is None else packet.pts)
    size, declared_size = path.stat().st_size, _read_declared_size(path, container)
    if size < declared_size:
        raise build_truncation_error(path, f"{size} bytes, expected at least {declared_size}")
    if any(packet.is_corrupt for packet in last_packets.values()):
        raise build_truncation_error(path, "its last packet is incomplete")
    if not ticks or None in ticks:
        return np.empty(0)
    sorted_ticks = np.unique(np.array(ticks, float))
    last_dts = last_packets[stream.index].dts
    if container.format.name == "mpegts" and last_dts and _has_final_gap(sorted_ticks, last_dts):
        raise build_truncation_error(path, "its last B-frames are missing")
    return sorted_ticks * float(stream.time_base or 0)


def _has_final_gap(sorted_ticks: Float[np.ndarray, " n"], last_dts: int) -> bool:
    """Return whether the frames displayed after `last_dts` have a gap longer than any before."""
    intervals, is_final = np.diff(sorted_ticks), sorted_ticks[1:] > last_dts
    return 0 < 1.5 * intervals[~is_final].max(initial=0) < intervals[is_final].max(initial=0)


def _read_declared_size(path: Path, container: "InputContainer") -> int:
    """Return the minimum file size that the container's structure implies, or 0 if it has none."""
    with path.open("rb") as file:
        match container.format.name.split(",")[0]:
            case "mov":
                entries = (entry for stream in container.streams for entry in stream.index_entries)
                return max((entry.pos + entry.size for entry in entries), default=0)
            case "matroska":
                return _read_matroska_size(file)
            case "avi":
                return _read_riff_size(file)
            case "mpegts":
                return _read_transport_stream_size(file)
    return 0


def _read_matroska_size(file: BinaryIO) -> int:
    header, found, remainder = file.read(256).partition(_MATROSKA_SEGMENT_ID)
    if not remainder:
        return 0
    byte_count = 9 - remainder[0].bit_length()  # of EBML's variable-length integer
    unknown_size = 2 ** (7 * byte_count) - 1  # written by a live recording
    size = int.from_bytes(remainder[:byte_count]) & unknown_size
    return 0 if size == unknown_size else len(header + found) + byte_count + size


def _read_riff_size(file: BinaryIO) -> int:
    end = 0
    while (header := file.read(8)).startswith(b"RIFF"):  # an AVI over 1 GB has several chunks
        if (size := int.from_bytes(header[4:], "little")) == 2**32 - 1:  # written to a pipe
            break
        end = file.seek(size, os.SEEK_CUR)
    return end


def _read_transport_stream_size(file: BinaryIO) -> int:
    header, size = file.read(1024), file.seek(0, os.SEEK_END)
    for packet_size, offset in _TRANSPORT_PACKET_LAYOUTS:
        if set(header[offset::packet_size]) == {_TRANSPORT_SYNC_BYTE}:
            return size + -size % packet_size
    return 0
