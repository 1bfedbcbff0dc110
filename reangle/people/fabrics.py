"""Procedural cloth and hair textures, generated once and recoloured by tinting.

A pattern texture holds the masks of three colours in its RGB channels. A finish texture holds the
greyscale shading of creases, seams and pockets in the garments' UV layout, where 1 unit is 1 metre.
"""

import functools
import string
from typing import Literal

import cv2
import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy.ndimage import fourier_gaussian

from reangle.people import palettes
from reangle.people.palettes import Colour, Palette
from reangle.rendering.materials import Texture, TintedTexture
from reangle.sampling import sample_weighted

FinishType = Literal["jersey", "shirt", "jacket", "trousers", "skirt"]

_TEXTURE_SIZE_PX = 256
_VARIANT_COUNT = 6
_V, _U = np.mgrid[:_TEXTURE_SIZE_PX, :_TEXTURE_SIZE_PX].astype(np.float32) / _TEXTURE_SIZE_PX
# Pattern type: (sampling weight, inclusive range of repeats per metre).
_PATTERN_SPECS = {
    "stripes": (0.22, (4, 22)),
    "plaid": (0.2, (4, 12)),
    "dots": (0.06, (8, 24)),
    "blotches": (0.2, (1, 4)),
    "panels": (0.1, (1, 1)),
    "motif": (0.22, (1, 1)),
}


def _sample_noise(rng: Generator, sigma_u: float, sigma_v: float) -> Float[np.ndarray, "h w"]:
    """Sample tileable unit-variance noise, Gaussian-blurred by `sigma_u` and `sigma_v` texels."""
    spectrum = np.fft.rfft2(rng.standard_normal((_TEXTURE_SIZE_PX, _TEXTURE_SIZE_PX), np.float32))
    noise = np.fft.irfft2(fourier_gaussian(spectrum, (sigma_v, sigma_u), _TEXTURE_SIZE_PX))
    return (noise - noise.mean()) / noise.std()


def _pack_texture(*channels: np.ndarray) -> Texture:
    image = np.broadcast_to(np.dstack(channels), (_TEXTURE_SIZE_PX, _TEXTURE_SIZE_PX, 3))
    return Texture.from_image((255 * image.clip(0, 1)).astype(np.uint8))


def _sample_blotch_masks(rng: Generator, sigma: float, threshold: float) -> list[np.ndarray]:
    noises = np.array([_sample_noise(rng, sigma, sigma) for _ in range(3)])
    return list((noises > threshold) & (noises == noises.max(0)))


def _sample_motif_masks(rng: Generator) -> list[np.ndarray]:
    """Sample the three masks of a chest motif: one of text and two of a graphic."""
    width, height = rng.uniform(0.04, 0.11, 2)
    motif_mask = (
        np.linalg.norm([(_U - 0.5) / width, (_V - 0.27) / height], int(rng.choice([2, 8])), 0) < 1
    )
    text_mask = np.zeros((_TEXTURE_SIZE_PX, _TEXTURE_SIZE_PX), np.uint8)
    text = "".join(rng.choice(list(string.ascii_uppercase), 5))
    cv2.putText(
        text_mask, text, (103, int(rng.integers(50, 75))), cv2.FONT_HERSHEY_DUPLEX, 0.5, 1, 2
    )
    _, green_mask, blue_mask = (
        mask * motif_mask * (1 - text_mask) for mask in _sample_blotch_masks(rng, 4, rng.normal())
    )
    return [text_mask, green_mask, blue_mask]


@functools.cache
def _build_pattern_texture(pattern_type: str, variant: int) -> Texture:
    rng, zeros = np.random.default_rng([variant, len(pattern_type)]), 0 * _U
    width = rng.uniform(0.15, 0.5)
    match pattern_type:
        case "stripes":
            coordinate = _U if variant % 3 == 0 else _V
            return _pack_texture(
                coordinate < width, (abs(coordinate - 0.75) < 0.08) * (variant % 2), zeros
            )
        case "plaid":
            bands = [np.mean([width > _U, width > _V], 0), (abs(_U - 0.75) < 0.03) / 2]
            return _pack_texture(*bands, (abs(_V - 0.75) < 0.03) / 2)
        case "dots":
            distance = np.hypot((_U + _V) % 1 - 0.5, (_U - _V) % 1 - 0.5)
            return _pack_texture(distance < 0.1 + width / 2, zeros, zeros)
        case "blotches":
            return _pack_texture(*_sample_blotch_masks(rng, rng.uniform(3, 8), rng.uniform(0, 1.3)))
        case "panels":
            panel = abs(_U - 0.5) > 0.33 if variant % 2 else abs(_V - 0.25) < width / 4
            return _pack_texture(panel, (abs(_V - 0.4) < 0.02) * ~panel * (variant % 3 == 0), zeros)
    return _pack_texture(*_sample_motif_masks(rng))


def sample_cloth(rng: Generator, palette: Palette, pattern_probability: float) -> TintedTexture:
    """Sample a colour from `palette`, and add a pattern with `pattern_probability`."""
    base_colour = palettes.sample_colour(rng, palette)
    if rng.random() >= pattern_probability:
        return TintedTexture.from_colour(base_colour)
    pattern_type = sample_weighted(
        rng, {name: weight for name, (weight, _) in _PATTERN_SPECS.items()}
    )
    colours = np.array(
        [base_colour, *(palettes.sample_colour(rng, palettes.TOP_PALETTE) for _ in range(3))]
    )
    colours += rng.random() ** 3 * (base_colour - colours)  # reduce some patterns' contrast
    repeat = rng.integers(*_PATTERN_SPECS[pattern_type][1], endpoint=True)
    return TintedTexture.from_palette(
        colours,
        _build_pattern_texture(pattern_type, int(rng.integers(_VARIANT_COUNT))),
        float(repeat),
    )


def _compute_line_mask(distance: np.ndarray, width: float = 0.004) -> np.ndarray:
    return np.exp(-((distance / width) ** 2))


def _sample_seam_shading(rng: Generator, finish_type: FinishType) -> np.ndarray:
    """Sample the fractional darkening by seams, buttons, collars, pockets and belts."""
    u = abs(_U - 0.5)
    if finish_type == "trousers":
        belt = rng.choice([0.08, 0.7]) * (abs(_V - 0.03) < 0.016)
        pocket = _compute_line_mask(np.hypot(_U - 0.64, _V - 0.05) - 0.08) + _compute_line_mask(
            u - 0.14
        )
        back_pocket = _compute_line_mask(np.maximum(abs(_U - 0.745) * 1.5, abs(_V - 0.15)) - 0.055)
        fading = rng.uniform(0, 0.22) * (
            1 - _compute_line_mask(u, 0.07) * _compute_line_mask(_V - 0.38, 0.3)
        )
        return belt + 0.2 * (pocket + back_pocket) + fading
    if finish_type not in ("shirt", "jacket"):
        return 0.1 * _compute_line_mask(u - 0.235)
    collar = _compute_line_mask(_V - 0.15 + 0.9 * abs(u - 0.045)) * (u < 0.12)
    buttons = _compute_line_mask(np.hypot(u, _V % 0.085 - 0.04), 0.007)
    if finish_type == "shirt":
        return 0.3 * collar + 0.15 * _compute_line_mask(u - 0.014) + 0.5 * buttons
    lapels = _compute_line_mask(u - 0.13 + 0.4 * (_V - 0.1)) * (_V < 0.42)
    pockets = _compute_line_mask(_V - 0.52) * (abs(u - 0.13) < 0.05)
    quilting = _compute_line_mask(_V % 0.075 - 0.037, 0.01) * (rng.random() < 0.3)
    return 0.5 * _compute_line_mask(u) + 0.3 * (lapels + pockets + quilting)


@functools.cache
def _build_finish_texture(finish_type: FinishType, variant: int) -> Texture:
    rng = np.random.default_rng([variant, len(finish_type)])
    creases = np.zeros((_TEXTURE_SIZE_PX, _TEXTURE_SIZE_PX))
    for sigma_u, sigma_v in [(3, 30)] if finish_type == "skirt" else [(4, 16), (13, 3)]:
        noise = _sample_noise(rng, sigma_u, sigma_v)
        # Each crease has a lit and a shaded side; low-frequency noise groups them in patches.
        creases += (
            (noise - 0.4) * _compute_line_mask(noise, 0.7) * _sample_noise(rng, 14, 14).clip(0, 1.3)
        )
    grain = rng.uniform(0.005, 0.03) * _sample_noise(rng, 0.5, 0.5) + 0.015 * _sample_noise(
        rng, 8, 8
    )
    return _pack_texture(
        0.9
        * (1 + rng.uniform(0.1, 0.28) * creases + grain)
        * (1 - _sample_seam_shading(rng, finish_type))
    )


def sample_finish(rng: Generator, finish_type: FinishType) -> TintedTexture:
    """Sample a greyscale texture of the creases and seams of `finish_type`."""
    return TintedTexture.from_colour(
        np.full(3, 1.1), _build_finish_texture(finish_type, int(rng.integers(_VARIANT_COUNT)))
    )


@functools.cache
def _build_hair_texture(*, curly: bool) -> Texture:
    rng = np.random.default_rng(0)
    fine, coarse = ((1, 1), (3, 3)) if curly else ((0.6, 25), (3, 50))
    return _pack_texture(0.7 + 0.1 * _sample_noise(rng, *fine) + 0.08 * _sample_noise(rng, *coarse))


def tint_hair_texture(colour: Colour, *, curly: bool) -> TintedTexture:
    """Return the straight or curly hair texture, tinted to `colour`."""
    return TintedTexture.from_colour(colour / 0.65, _build_hair_texture(curly=curly))


@functools.cache
def _build_shoe_texture(variant: int) -> Texture:
    sole = (0.04 + 0.015 * variant > _V) | (_V > 0.98)
    stripe = (abs(_U - _V - 0.1) < 0.07) & (_V < 0.26) & (variant % 2 == 1)
    laces = (abs(_V + 0.6 * _U - 0.53) < 0.04) & (abs(_U - 0.42) < 0.14) & (_U % 0.06 < 0.03)
    return _pack_texture(sole, stripe & ~sole, laces & ~stripe & (variant > 1))


def sample_shoe_texture(rng: Generator) -> TintedTexture:
    """Sample a shoe texture with colours for the upper, the sole and laces, and a side stripe."""
    upper, sole, stripe = (
        palettes.sample_colour(rng, palette)
        for palette in (palettes.SHOE_PALETTE, palettes.SOLE_PALETTE, palettes.SHOE_PALETTE)
    )
    return TintedTexture.from_palette(
        np.array([upper, sole, stripe, sole]),
        _build_shoe_texture(int(rng.integers(_VARIANT_COUNT))),
    )
