"""Colour palettes for skin, hair and clothes, weighted by approximate real-world frequency."""

import colorsys
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from reangle.sampling import sample_weighted

Colour = Float[np.ndarray, "3"]
Palette = Mapping[str, float]  # hexadecimal RGB or RANDOM_COLOUR: sampling weight

RANDOM_COLOUR = "any"
_BLACK, _CHARCOAL, _GREY, _WHITE, _CREAM = "1d1d20", "3b3c40", "8c8d90", "e6e6e4", "dbd2c0"
_NAVY, _INDIGO, _DENIM, _FADED_DENIM, _SKY_BLUE = "222b45", "2f3f5c", "48648a", "839cb8", "a9c0dc"
_BEIGE, _BROWN, _OLIVE, _WINE, _RED = "b8a382", "5c412e", "565b3d", "65222c", "b5282c"

TOP_PALETTE = {
    _BLACK: 0.14, _CHARCOAL: 0.05, _GREY: 0.09, _WHITE: 0.17, _CREAM: 0.04, _NAVY: 0.07,
    _SKY_BLUE: 0.05, _BEIGE: 0.03, _OLIVE: 0.03, _WINE: 0.03, _RED: 0.04, RANDOM_COLOUR: 0.26,
}  # fmt: skip
BOTTOM_PALETTE = {
    _BLACK: 0.22, _CHARCOAL: 0.09, _GREY: 0.06, _WHITE: 0.04, _NAVY: 0.08, _INDIGO: 0.12,
    _DENIM: 0.11, _FADED_DENIM: 0.06, _BEIGE: 0.08, _BROWN: 0.03, _OLIVE: 0.04, RANDOM_COLOUR: 0.07,
}  # fmt: skip
COAT_PALETTE = {
    _BLACK: 0.24, _CHARCOAL: 0.12, _GREY: 0.08, _CREAM: 0.05, _NAVY: 0.14, _DENIM: 0.06,
    _BEIGE: 0.07, _BROWN: 0.06, _OLIVE: 0.06, RANDOM_COLOUR: 0.12,
}  # fmt: skip
SHOE_PALETTE = {
    _BLACK: 0.36,
    _WHITE: 0.2,
    _BROWN: 0.15,
    _GREY: 0.08,
    _BEIGE: 0.06,
    _NAVY: 0.05,
    RANDOM_COLOUR: 0.1,
}
SOLE_PALETTE = {_WHITE: 0.45, _BLACK: 0.4, _BROWN: 0.15}

_DARK_HAIR_PALETTE = {"181514": 0.62, "2e211a": 0.27, "4d3524": 0.06, "8f8c88": 0.05}
_FULL_HAIR_PALETTE = {
    "181514": 0.22, "2e211a": 0.24, "533a27": 0.2, "83633f": 0.12, "bb9c6a": 0.1, "80421f": 0.04,
    "8f8c88": 0.05, "cfcbc3": 0.02, RANDOM_COLOUR: 0.01,
}  # fmt: skip
_IRIS_PALETTE = {"2e1c12": 0.55, "54381e": 0.2, "4d6a85": 0.17, "53603d": 0.08}
_SKIN_TONES = np.array(
    [(222, 180, 160), (212, 164, 136), (194, 146, 114), (166, 118, 86), (118, 80, 58), (76, 52, 42)]
)


def sample_colour(rng: Generator, palette: Palette) -> Colour:
    """Sample an RGB colour, from 0 to 1, from `palette` with a small random gain."""
    name = sample_weighted(rng, palette)
    if name == RANDOM_COLOUR:
        hue, saturation, value = rng.random(3)
        hue = hue if rng.random() < 0.4 else (0.55 + 0.62 * hue) % 1  # blue, pink, red, yellow
        return np.array(colorsys.hsv_to_rgb(hue, 0.15 + 0.7 * saturation, 0.3 + 0.6 * value))
    scale = rng.normal(rng.normal(1, 0.07), 0.02, 3) / 255
    return np.minimum(np.frombuffer(bytes.fromhex(name), np.uint8) * scale, 0.95)


def sample_skin_tone(rng: Generator) -> Colour:
    """Sample an RGB skin colour by interpolating between reference tones."""
    index, fraction = divmod((len(_SKIN_TONES) - 1) * rng.random() ** 1.4, 1)
    lighter, darker = _SKIN_TONES[int(index) : int(index) + 2] / 255
    return (lighter + fraction * (darker - lighter)) * rng.normal(1, 0.012, 3)


def sample_hair_colour(rng: Generator, skin_tone: Colour) -> Colour:
    """Sample an RGB hair colour; a dark `skin_tone` selects the dark palette."""
    return sample_colour(rng, _FULL_HAIR_PALETTE if skin_tone[0] > 0.72 else _DARK_HAIR_PALETTE)


def sample_iris_colour(rng: Generator) -> Colour:
    """Sample an RGB iris colour."""
    return sample_colour(rng, _IRIS_PALETTE)
