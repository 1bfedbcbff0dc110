"""Converting a decoded video frame to the image that a player displays."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import UInt8

from reangle.errors import ReangleError
from reangle.io.images import MAX_PIXELS

if TYPE_CHECKING:
    from av.video.frame import VideoFrame
    from av.video.reformatter import VideoReformatter


def convert_for_display(
    path: Path, frame: "VideoFrame", pixel_aspect_ratio: float
) -> UInt8[np.ndarray, "h w 3"]:
    """Return `frame` in sRGB, with square pixels and its display matrix applied.

    HDR's reference white, 203 cd/m², becomes white, and brighter highlights are clipped.
    """
    from av.video.reformatter import ColorPrimaries, ColorTrc, Interpolation

    width = max(round(frame.width * pixel_aspect_ratio), 1)
    if width * frame.height > MAX_PIXELS:
        raise ReangleError(
            f"{path}: is {width}x{frame.height}, over {MAX_PIXELS // 10**6} megapixels; "
            "scale it down"
        )
    is_hdr = frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
    wide_gamuts = ColorPrimaries.BT2020, ColorPrimaries.SMPTE431, ColorPrimaries.SMPTE432
    source = frame
    if is_hdr:  # with subsampled chroma, the scaler's tone mapping can give wrong hues
        source = frame.reformat(format="yuv444p10le")
    elif frame.color_primaries in wide_gamuts:
        source = _convert_primaries(frame)
    interpolation = Interpolation.BILINEAR
    if source.format.components[0].bits > 8 or width != frame.width:  # the fast path is biased
        interpolation |= Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    source_format = frame.width, frame.height, frame.color_trc, frame.color_primaries
    converted = _get_reformatter(threading.get_ident(), *source_format, width).reformat(
        source,
        width=width,
        height=frame.height,
        format="rgb24",
        interpolation=interpolation,
        dst_color_trc=ColorTrc.IEC61966_2_1 if is_hdr else None,
        dst_color_primaries=ColorPrimaries.BT709 if is_hdr else None,
        threads=1,  # a cached thread pool would not survive a fork
    )
    return np.ascontiguousarray(_apply_display_matrix(converted.to_ndarray(), frame))


def _convert_primaries(frame: "VideoFrame") -> "VideoFrame":
    """Convert SDR to BT.709's primaries. The scaler's gamut mapping shifts in-gamut colours."""
    from av.filter import Graph

    graph = Graph()
    graph.link_nodes(
        graph.add(
            "buffer",
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
            f":colorspace={frame.colorspace}:range={frame.color_range}",
        ),
        # `colorspace` needs even dimensions and a known matrix.
        graph.add("scale", "ceil(iw/2)*2:ceil(ih/2)*2:out_color_matrix=bt709:out_range=tv"),
        graph.add("format", "yuv444p12le"),
        graph.add("colorspace", "all=bt709:itrc=srgb:trc=srgb"),
        graph.add("buffersink"),
    ).configure()
    graph.vpush(frame)
    return graph.vpull()


@lru_cache(maxsize=8)
def _get_reformatter(thread_id: int, *conversion: int) -> "VideoReformatter":
    """Return a reformatter per thread and `conversion`, as its lookup table is slow to build."""
    from av.video.reformatter import VideoReformatter

    return VideoReformatter()


def _apply_display_matrix(pixels: np.ndarray, frame: "VideoFrame") -> np.ndarray:
    """Apply the nearest of the eight rotations and reflections to `pixels`."""
    from av.sidedata.sidedata import Type

    if (side_data := frame.side_data.get(Type.DISPLAYMATRIX)) is None:
        return pixels
    # The matrix maps (x, y) to (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
