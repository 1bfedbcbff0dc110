"""Decoding of a mask image as a matte: binary, soft, lossy or a label map."""

from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image

from reangle.errors import ReangleError

# Fractions of a mask's maximum value.
MAX_HAZE_FRACTION = 1 / 8
MAX_NOISE_FRACTION = 1 / 10
MAX_LOSSY_LABEL_FRACTION = 0.7

MAX_CLASS_INDEX = 63  # in an integer mask with no higher value, even 1 is a label

_KERNEL = np.ones((3, 3), np.uint8)


def decode_matte(image: Image.Image, path: Path) -> UInt8[np.ndarray, "h w"]:
    """Return the 0-255 matte in `image`, which was read from `path`."""
    values: np.ndarray
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    else:
        red, green, blue, alpha = cv2.split(np.asarray(image.convert("RGBA")))
        values = alpha if is_silhouette(alpha) else np.maximum(np.maximum(red, green), blue)
    if values.min() == values.max():
        raise ReangleError(f"{path}: the mask is constant ({values.min()}), so it marks no person")
    values = values - values.min()
    gradient = cv2.morphologyEx(values, cv2.MORPH_GRADIENT, _KERNEL)
    if not _has_hard_edges(values, gradient):
        matte = _decode_soft_mask(values, gradient == 0)
    else:
        is_faint = (values > 0) & (values <= MAX_HAZE_FRACTION * float(values.max()))
        has_haze = is_faint.any() and _is_haze(values, gradient, is_faint)
        matte = ((values > 0) & ~(is_faint & has_haze)) * np.uint8(255)
    if _get_border(matte).mean() > 0.85 * 255:
        raise ReangleError(f"{path}: the mask seems to mark the background; invert it")
    return matte


def is_silhouette(alpha: UInt8[np.ndarray, "h w"]) -> bool:
    """Return whether `alpha` is a silhouette, rather than padding or rounded corners."""
    opaque = (alpha > 127).view(np.uint8)
    _, _, width, height = cv2.boundingRect(opaque)
    return cv2.countNonZero(opaque) <= 0.97 * width * height


def _get_border(values: np.ndarray) -> np.ndarray:
    """Return the top row and both side columns. A person often reaches the bottom row."""
    return np.concatenate([values[0], values[:, 0], values[:, -1]])


def _has_hard_edges(values: np.ndarray, gradient: np.ndarray) -> bool:
    """Return whether the strong edges are steps between constant regions, as in a label map.

    Blur, antialiasing and lossy compression all put intermediate values on those edges.
    """
    peak = float(values.max())
    is_intermediate = (values > 0) & (values < peak)
    is_uniform = _find_uniform_regions(gradient)
    # The second region has the gentle ramps, which a few hard specks must not outweigh.
    regions = gradient > gradient.max() / 4, values > MAX_HAZE_FRACTION * peak
    samples = (is_uniform[is_intermediate & region] for region in regions)
    return all(sample.sum() >= 0.3 * sample.size for sample in samples)


def _find_uniform_regions(gradient: np.ndarray) -> Bool[np.ndarray, "h w"]:
    """Return the pixels that belong to some constant 3x3 window."""
    return cv2.dilate((gradient == 0).view(np.uint8), _KERNEL) > 0


def _is_haze(values: np.ndarray, gradient: np.ndarray, is_faint: Bool[np.ndarray, "h w"]) -> bool:
    """Return whether the faint pixels of a hard-edged mask are background, rather than labels."""
    peak = float(values.max())
    if not any(0.75 * full_scale < peak <= full_scale for full_scale in (1, 255, 65535)):
        return False
    is_constant = is_faint & (gradient == 0)
    if np.count_nonzero(is_constant) < 0.3 * np.count_nonzero(is_faint):
        return True  # noise
    is_bright = values > MAX_HAZE_FRACTION * peak
    if values[is_bright].min() < peak:
        return False  # there are other labels
    _, components = cv2.connectedComponents((~is_bright).view(np.uint8), connectivity=4)
    if np.isin(components[is_faint], _get_border(components)).mean() < 0.05:
        return False  # labels inside an outline of the "ignore" value, as in PASCAL VOC
    # Haze is uniform or smooth, whereas several labels meet in steps of more than one level.
    is_edge = (gradient > 0) & (cv2.dilate(is_bright.view(np.uint8), _KERNEL) == 0)
    is_step = is_edge & (gradient > peak / 200) & _find_uniform_regions(gradient)
    return len(np.unique(values[is_constant])) < 2 or is_step.sum() <= 0.25 * is_edge.sum()


def _decode_soft_mask(
    values: np.ndarray, is_constant: Bool[np.ndarray, "h w"]
) -> UInt8[np.ndarray, "h w"]:
    """Scale a soft or lossy mask to 0-255, or threshold it if it has labels of low value."""
    peak, border = float(values.max()), _get_border(values)
    if 0 < (background := np.median(border)) < peak / 2:
        values = np.maximum(values.astype(np.float32) - background, 0)
        peak, border = float(values.max()), _get_border(values)
    noise_limit = 0 if 1 < peak <= MAX_CLASS_INDEX else MAX_NOISE_FRACTION * peak
    is_foreground = values > noise_limit
    levels, counts = np.unique(values[is_foreground & is_constant], return_counts=True)
    labels = levels[counts > 0.02 * np.count_nonzero(is_foreground)]
    if len(labels) and labels[0] < MAX_LOSSY_LABEL_FRACTION * peak:
        return (values > labels[0] / 2) * np.uint8(255)
    # Ringing overshoots the foreground's level, so the maximum is only a fallback.
    white = float(labels[-1]) if len(labels) else peak
    noise_floor = border[border <= noise_limit].max(initial=0)
    return cv2.convertScaleAbs(values * (values > noise_floor), alpha=255 / white)
