"""Image augmentations that simulate a small head-mounted fisheye camera."""

import functools

import cv2
import numpy as np
from jaxtyping import Bool, UInt8
from numpy.random import Generator

from reangle.geometry.fisheye import FIELD_OF_VIEW_DEG, model_lens
from reangle.synthetic.photo_effects import apply_degradations, sample_tone_curve

RgbImage = UInt8[np.ndarray, "h w 3"]

MIN_FIELD_OF_VIEW_DEG = 165.0
_DECENTRING_FRACTION = 0.02  # of the frame's width


def augment_exposure(image: RgbImage, rng: Generator, sharp: bool = False) -> RgbImage:
    """Randomise exposure, white balance, saturation and tone curve.

    Unless `sharp` is set, also apply random blur, noise and compression.
    """
    centre_crop = image[len(image) // 4 : -len(image) // 4, len(image) // 4 : -len(image) // 4]
    auto_exposure = (125 / (np.mean(cv2.mean(centre_crop)[:3]) + 15)) ** rng.uniform(0.2, 0.8)
    gain = auto_exposure * rng.lognormal(rng.normal(0, 0.15), 0.04, 3)
    saturation = rng.uniform(0.7, 1.35)
    colour_matrix = gain[:, None] * (saturation * np.eye(3) + (1 - saturation) / 3)
    image = cv2.LUT(cv2.transform(image, colour_matrix), sample_tone_curve(rng))
    return image if sharp else apply_degradations(image, rng, probability_scale=2)


def apply_lens_effects(
    image: RgbImage, rng: Generator, sharp: bool = False
) -> tuple[RgbImage, Bool[np.ndarray, "h w"]]:
    """Simulate a narrower, vignetted lens, and return the image and its valid-pixel mask.

    Real frames are remapped to `model_lens`, so only the image circle, the vignette and the sensor
    boundary depend on the original lens. `sharp` disables blur, noise and compression.
    """
    size = len(image)
    max_angle = rng.triangular(MIN_FIELD_OF_VIEW_DEG, 220, FIELD_OF_VIEW_DEG + 5) / 2
    softness, falloff = rng.uniform(1, 14), 0.7 * rng.random() ** 1.5
    degrees = np.arange(256) / 2
    transmission = np.clip((max_angle - degrees) / softness + 0.5, 0, 1) * (
        1 - falloff * (degrees / max_angle) ** 2
    )
    angles = _compute_incidence_angle_map(size)
    left, top = rng.integers(len(angles) - size + 1, size=2)
    angles = angles[top : top + size, left : left + size]
    vignette = cv2.cvtColor(
        cv2.LUT(angles, cv2.convertScaleAbs(transmission, alpha=255)), cv2.COLOR_GRAY2RGB
    )
    image = cv2.multiply(image, vignette, scale=1 / 255)
    if not sharp and rng.random() < 0.2:  # motion blur from head rotation
        rotation = cv2.getRotationMatrix2D(rng.uniform(0, size, 2).tolist(), rng.normal(0, 1), 1)
        image = cv2.addWeighted(image, 0.5, cv2.warpAffine(image, rotation, (size, size)), 0.5, 0)
    image = augment_exposure(image, rng, sharp)
    if rng.random() < 0.4:  # veiling glare, which also raises the black level at the rim
        image = cv2.max(image, (rng.uniform(5, 28),) * 4)

    valid = angles < 2 * max_angle + rng.uniform(0, 2) * softness
    valid &= model_lens(size).compute_valid_mask()
    if rng.random() < 0.4:
        top_margin, bottom_margin = (size * rng.exponential(0.03, 2)).astype(int)
        valid[:top_margin] = valid[size - bottom_margin :] = False
    return cv2.copyTo(image, valid.view(np.uint8)), valid & (angles < 2 * max_angle)


@functools.cache
def _compute_incidence_angle_map(size: int) -> UInt8[np.ndarray, "padded padded"]:
    """Return each pixel's angle from the optical axis in half degrees, padded for decentring."""
    border = round(_DECENTRING_FRACTION * size / 2)
    rays, _ = model_lens(size).rays(np.indices((size + 2 * border,) * 2).T - float(border))
    return cv2.convertScaleAbs(np.degrees(np.arccos(rays[..., 2])), alpha=2)
