"""DensePose IUV images: a part index and (U, V) coordinates per pixel, in a named chart."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from reangle.body.chart import OFFICIAL_CHART, PART_COUNT, require_chart
from reangle.errors import ReangleError
from reangle.io.images import open_image
from reangle.storage import write_atomically

_CHART_KEY = "chart"


@dataclass(frozen=True)
class IUV:
    """Per-pixel surface coordinates in the chart named `chart`."""

    parts: UInt8[np.ndarray, "h w"]  # 0 is the background
    uv: UInt8[np.ndarray, "2 h w"]  # [0, 1] scaled to 0-255
    chart: str


def read_iuv(path: Path, chart: str | None = None) -> IUV:
    """Read an IUV image in either channel order. If `chart` is given, reject any other chart.

    An image without chart metadata is assumed to be DensePose output, in the official chart.
    """
    image = open_image(path)
    if image.format == "JPEG" or image.mode not in ("RGB", "RGBA", "P"):
        raise ReangleError(
            f"{path}: {image.format} in mode {image.mode}; "
            "expected a lossless colour IUV image, so save it as an RGB PNG"
        )
    red, green, blue = np.asarray(image.convert("RGB")).transpose(2, 0, 1)
    orders = [(parts, v) for parts, v in ((blue, red), (red, blue)) if parts.max() <= PART_COUNT]
    if not orders:
        raise ReangleError(
            f"{path}: not an IUV image, since neither red nor blue is within 0-{PART_COUNT}; "
            "use DensePose's raw output, not its overlay"
        )
    # If both channels are in range, the part index is the one with more non-zero pixels.
    parts, v = max(orders, key=lambda order: np.count_nonzero(order[0]))
    file_chart = str(image.info.get(_CHART_KEY, OFFICIAL_CHART))
    require_chart(file_chart, chart or file_chart, path)
    return IUV(parts.copy(), np.stack([green, v]) * (parts > 0), file_chart)


def write_iuv(path: Path, iuv: IUV) -> None:
    """Write a PNG in DensePose's order, which OpenCV reads as (I, U, V)."""
    u, v = iuv.uv * (iuv.parts > 0)
    metadata = PngInfo()
    metadata.add_text(_CHART_KEY, iuv.chart)
    with write_atomically(path) as temporary_path:
        Image.fromarray(np.dstack([v, u, iuv.parts])).save(
            temporary_path, pnginfo=metadata, compress_level=1
        )
