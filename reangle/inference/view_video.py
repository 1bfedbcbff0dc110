"""Video output of premultiplied RGBA views."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8

from reangle.errors import ReangleError
from reangle.inference.pipeline import Pipeline
from reangle.io.video import BACKGROUND_GREY_LEVEL, RgbImage, open_video_writer

VIDEO_SUFFIXES = ".mp4", ".mov", ".mkv"
_ENCODER_LOOKAHEAD = 8  # frames; views arrive in batches

RgbaImage = UInt8[np.ndarray, "h w 4"]


def require_output_suffix(path: Path, suffixes: Sequence[str]) -> None:
    """Raise `ReangleError` unless the output `path` is a file name with one of `suffixes`."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise ReangleError(f"--out {path}: expected a file name that ends in {', '.join(suffixes)}")


def write_view_video(path: Path, views: Iterable[tuple[float, RgbaImage]], fps: float) -> None:
    """Encode `views`, each with its time in seconds, on light grey, in background threads."""
    with open_video_writer(path, fps) as write_frame, Pipeline() as pipeline:
        frames = pipeline.map(lambda pair: (_fill_background(pair[1]), pair[0]), views, 1)
        for _ in pipeline.map(
            lambda pair: write_frame(*pair), frames, _ENCODER_LOOKAHEAD, is_sequential=True
        ):
            pass


def _fill_background(view: RgbaImage) -> RgbImage:
    colour = cv2.cvtColor(view, cv2.COLOR_RGBA2RGB)
    transparency = cv2.cvtColor(255 - view[..., 3], cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(colour, 1, transparency, BACKGROUND_GREY_LEVEL / 255, 0)
