"""Simulated camera and segmentation artefacts."""

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8

from reangle.io.pixels import blend_images, to_uint8_image
from reangle.rendering.scene import View

CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def composite_over(
    view: View, background: UInt8[np.ndarray, "h w 3"]
) -> UInt8[np.ndarray, "h w 3"]:
    """Alpha-composite `view` over an 8-bit RGB `background`."""
    return blend_images(to_uint8_image(view.colour), background, view.alpha)


def sample_tone_curve(rng: np.random.Generator) -> UInt8[np.ndarray, "256"]:
    """Sample a look-up table that changes gamma, contrast and black level.

    Both views of a pair use the same table.
    """
    levels = np.linspace(0, 1, 256) ** rng.lognormal(0, 0.15)
    levels += rng.uniform(-0.2, 0.6) * levels * (1 - levels) * (2 * levels - 1)
    black_level = rng.exponential(0.015)
    return np.rint(255 * (black_level + (1 - black_level) * levels)).astype(np.uint8)


def apply_degradations(
    image: UInt8[np.ndarray, "h w 3"], rng: np.random.Generator, probability_scale: float = 1.0
) -> UInt8[np.ndarray, "h w 3"]:
    """Randomly blur, add noise and compress; `probability_scale` multiplies each probability."""
    blur_draw, noise_draw, jpeg_draw = rng.random(3) / probability_scale
    if blur_draw < 0.2:
        image = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.4, 1.0))
    if noise_draw < 0.25:
        noise = rng.integers(-4, 5, image.shape, np.int16)
        image = cv2.addWeighted(image, 1, noise, rng.uniform(0.3, 2), 0, dtype=cv2.CV_8U)
    if jpeg_draw < 0.2:
        _, encoded = cv2.imencode(
            ".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 96))]
        )
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return image


def simulate_photo(
    view: View, background: Float32[np.ndarray, "3 #h #w"], rng: np.random.Generator
) -> tuple[UInt8[np.ndarray, "h w 3"], Bool[np.ndarray, "h w"]]:
    """Return `view` over `background` with blur, noise and compression, and a perturbed mask."""
    image = apply_degradations(to_uint8_image(view.composite_over(background)), rng)
    mask = view.mask.view(np.uint8)
    mask_draw = rng.random()
    if mask_draw < 0.08:  # segmentation closes the gaps between fingers and limbs
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, CROSS_KERNEL).view(np.uint8)
    elif mask_draw < 0.25:  # the silhouette is dilated or eroded by a fraction of a pixel
        mask = (view.alpha > rng.uniform(0.1, 0.9)).view(np.uint8)
    return image, mask.view(bool)
