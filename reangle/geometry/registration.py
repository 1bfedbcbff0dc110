"""Non-rigid registration of an image of a person to a rendering of them, by optical flow."""

import cv2
import numpy as np
import torch
from jaxtyping import Float, Float32, UInt8
from torch import Tensor

Rgba = Float[Tensor, "b 4 h w"]  # premultiplied, from 0 to 1

MAX_DISPLACEMENT_FRACTION = 0.03  # of the image's width: 6 cm in a capture's crop
SMOOTHING_FRACTION = 0.012  # the standard deviation of the flow's blur, over the image's width
_ALPHA_WEIGHT = 0.25  # in the matched intensity, so that dark clothes have an outline


def register_images(images: Rgba, references: Rgba) -> Rgba:
    """Warp each of `images` onto its reference by a smooth, bounded flow, without gradients."""
    image_arrays, reference_arrays = (
        batch.detach().float().permute(0, 2, 3, 1).contiguous().numpy(force=True)
        for batch in (images, references)
    )
    warped = np.stack(list(map(_register_image, image_arrays, reference_arrays, strict=True)))
    return torch.from_numpy(warped).permute(0, 3, 1, 2).clamp(0, 1).to(images.device)


def _register_image(
    image: Float32[np.ndarray, "h w 4"], reference: Float32[np.ndarray, "h w 4"]
) -> np.ndarray:
    height, width = image.shape[:2]
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setFinestScale(0)
    intensities = _compute_intensity(reference), _compute_intensity(image)
    flow = estimator.calc(*intensities, None)  # type: ignore[call-overload]
    limit, weights = MAX_DISPLACEMENT_FRACTION * width, reference[..., 3:] + np.float32(1e-3)
    sums = cv2.GaussianBlur(
        np.dstack([weights * flow.clip(-limit, limit), weights]), (0, 0), SMOOTHING_FRACTION * width
    )
    pixels = np.indices((width, height), np.float32).T + sums[..., :2] / sums[..., 2:]
    return cv2.remap(image, pixels.astype(np.float32), None, cv2.INTER_CUBIC)


def _compute_intensity(rgba: Float32[np.ndarray, "h w 4"]) -> UInt8[np.ndarray, "h w"]:
    weights = np.array([(1 - _ALPHA_WEIGHT) / 3] * 3 + [_ALPHA_WEIGHT], np.float32)
    return (255 * rgba @ weights).clip(0, 255).astype(np.uint8)
