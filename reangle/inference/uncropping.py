"""Mapping of a prediction from the network's crop to the photo's size, scale and position."""

import cv2
import numpy as np
import torch
from jaxtyping import Float, Float32, UInt8

from reangle.geometry.cropping import Crop
from reangle.io.pixels import Rgba
from reangle.views import Prediction

MASK_BLUR_SIGMA_PX = 0.6  # in the network's pixels: anti-aliases its binary mask


def uncrop_prediction(
    prediction: Prediction,
    source_rgb: UInt8[np.ndarray, "s s 3"],
    crop: Crop,
    shape: tuple[int, ...],
) -> Rgba:
    """Return `prediction` as RGBA of `shape` (height, width), at the photo's resolution.

    If it has a flow, that is upsampled and samples `source_rgb`, the full-resolution crop (section
    4.2). Otherwise its image is upsampled.
    """
    mask = prediction["mask"]
    scale, corner = crop.size / mask.shape[-1], np.array([crop.left, crop.top])
    blurred_mask = cv2.GaussianBlur(_to_numpy_image(mask), (5, 5), MASK_BLUR_SIGMA_PX)
    x, y, width, height = cv2.boundingRect((blurred_mask > 0.05).view(np.uint8))
    left, top = np.maximum(corner + scale * np.array([x, y]), 0).astype(int)
    right, bottom = np.minimum(corner + scale * np.array([x + width, y + height]), shape[::-1])
    size = int(right - left), int(bottom - top)
    rgba = np.zeros((*shape, 4), np.uint8)
    if min(size) <= 0:
        return rgba

    shift = corner - [left, top] + (scale - 1) / 2
    affine = np.array([[scale, 0, shift[0]], [0, scale, shift[1]]])

    def upsample_image(values: np.ndarray) -> np.ndarray:
        return cv2.warpAffine(
            values, affine, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
        )

    if "flow" in prediction:
        source_pixels = scale * upsample_image(_to_numpy_image(prediction["flow"]))
        source_pixels[..., 0] += np.arange(size[0]) + left - crop.left
        source_pixels[..., 1] += np.arange(size[1])[:, None] + top - crop.top
        colour = cv2.remap(
            source_rgb, source_pixels, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
        )
    else:
        colour = upsample_image(
            cv2.convertScaleAbs(_to_numpy_image(prediction["image"]), alpha=255)
        )
    # The blurred mask falls by about 0.6 per network pixel. Narrow its edge to 1-2 photo pixels.
    alpha = 127.5 + (upsample_image(blurred_mask) - 0.5) * 255 * max(scale, 1.5)
    alpha = alpha.clip(0, 255).astype(np.uint8)
    rgba[top : top + size[1], left : left + size[0]] = cv2.merge([cv2.copyTo(colour, alpha), alpha])
    return rgba


def compute_mask_bounds(
    mask: Float[torch.Tensor, "1 1 h w"], crop: Crop
) -> Float[np.ndarray, "2 2"]:
    """Return the minimum and maximum (x, y) of a predicted `mask`, in the photo's pixels."""
    x, y, width, height = cv2.boundingRect((_to_numpy_image(mask) > 0.5).view(np.uint8))
    if not width:
        return np.zeros((2, 2))
    corners = np.array([(x, y), (x + width, y + height)])
    return crop.size / mask.shape[-1] * corners + (crop.left - 0.5, crop.top - 0.5)


def _to_numpy_image(batch: torch.Tensor) -> Float32[np.ndarray, "h w ..."]:
    return batch[0].permute(1, 2, 0).squeeze(2).contiguous().cpu().numpy()
