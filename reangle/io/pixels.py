"""Conversion of floats in [0, 1] to uint8, and alpha blending of uint8 images."""

from typing import TYPE_CHECKING

import cv2
import numpy as np
from jaxtyping import Float, Float32, UInt8

if TYPE_CHECKING:  # the renderer imports this module, and does not need PyTorch
    from torch import Tensor

Rgba = UInt8[np.ndarray, "h w 4"]


def to_uint8_image(image: Float32[np.ndarray, "3 h w"]) -> UInt8[np.ndarray, "h w 3"]:
    """Convert a channels-first image in [0, 1] to channels-last uint8."""
    return cv2.merge([cv2.convertScaleAbs(channel, alpha=255) for channel in image])


def quantize_array(values: Float[np.ndarray, "*n"]) -> UInt8[np.ndarray, "*n"]:
    """Return `values` clipped to [0, 1] and scaled to 0-255. Halves round up."""
    return (255 * values.clip(0, 1) + 0.5).astype(np.uint8)


def quantize_tensor(values: "Tensor") -> "Tensor":
    """Return `values`, which must be in [0, 1], as uint8 from 0 to 255. Halves round to even."""
    return (255 * values).round().byte()


def blend_images(
    foreground: UInt8[np.ndarray, "h w 3"],
    background: UInt8[np.ndarray, "h w 3"],
    alpha: Float32[np.ndarray, "h w"],
) -> UInt8[np.ndarray, "h w 3"]:
    """Return `foreground` over `background`. `alpha` is in [0, 1] and not premultiplied."""
    return cv2.blendLinear(foreground, background, alpha, 1 - alpha)
