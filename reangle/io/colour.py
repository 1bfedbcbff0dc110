"""Conversion of an image's colours to sRGB, from an ICC profile or ITU-T H.273 (CICP) codes."""

import io
import itertools
from functools import lru_cache

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageCms

ADOBE_RGB = -1, -1  # (primaries, transfer) of a colour space that H.273 does not list
HDR_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408

_MODES_BY_COLOUR_SPACE = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}
_D65 = 0.3127, 0.3290
_BT709 = (0.64, 0.33), (0.30, 0.60), (0.15, 0.06)
_PRIMARIES_BY_CODE = {  # the (x, y) chromaticities of red, green and blue
    ADOBE_RGB[0]: ((0.64, 0.33), (0.21, 0.71), (0.15, 0.06)),
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),  # BT.2020
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
}
_LINEAR, _PQ, _HLG = 8, 16, 18  # transfer codes
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)


def apply_icc_profile(image: Image.Image, profile: bytes) -> Image.Image | None:
    """Return `image` in sRGB without alpha, or None if `profile` does not change it.

    As in browsers, a profile that is corrupt or for another colour mode is ignored.
    """
    transform = _build_icc_transform(profile)
    if transform is None:
        return None
    source_mode = "L" if image.mode in ("1", "L", "LA") else image.mode
    if source_mode != transform.input_mode and (
        transform.input_mode != "RGB" or source_mode in ("CMYK", "LAB")
    ):
        return None
    # A palette with transparency converts only through RGBA.
    opaque = image.convert("RGBA") if image.mode == "P" else image
    return transform.apply(opaque.convert(transform.input_mode))


@lru_cache(maxsize=8)
def _build_icc_transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return None for an unusable profile, and for sRGB, whose pixels must stay bit-identical."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = _MODES_BY_COLOUR_SPACE[source.profile.xcolor_space.strip()]
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except OSError, KeyError, ValueError, ImageCms.PyCMSError:
        return None
    lattice = np.array([list(itertools.product((0, 16, 64, 128, 192, 255), repeat=3))], np.uint8)
    probe = Image.fromarray(lattice).convert(mode)
    difference = np.array(transform.apply(probe), int) - np.array(probe.convert("RGB"))
    return transform if abs(difference).max() > 2 else None


def apply_cicp(rgba: UInt8[np.ndarray, "h w 4"], primaries: int, transfer: int) -> None:
    """Convert `rgba` to sRGB in place. HDR is clipped at its reference white."""
    if primaries not in _PRIMARIES_BY_CODE and transfer not in (_LINEAR, _PQ, _HLG):
        return
    matrix = np.linalg.solve(
        _compute_rgb_to_xyz(_BT709), _compute_rgb_to_xyz(_PRIMARIES_BY_CODE.get(primaries, _BT709))
    )
    decoding_table = _decode_transfer(np.linspace(0, 1, 256), transfer).astype(np.float32)
    levels = np.linspace(0, 1, 2**16)
    encoded = np.where(levels <= 0.0031308, 12.92 * levels, 1.055 * levels ** (1 / 2.4) - 0.055)
    encoding_table = (255 * encoded + 0.5).astype(np.uint8)
    linear = decoding_table[rgba[..., :3]]
    if transfer == _HLG:  # the OOTF of a 1000-nit display
        gain = (linear @ _BT2020_LUMINANCE) ** 0.2 * (1000 / HDR_REFERENCE_WHITE_NITS)
        linear *= gain[..., None]
    linear = cv2.transform(linear, matrix).clip(0, 1)
    rgba[..., :3] = encoding_table[(linear * (2**16 - 1) + 0.5).astype(np.uint16)]


def _compute_rgb_to_xyz(primaries: tuple[tuple[float, float], ...]) -> Float[np.ndarray, "3 3"]:
    *columns, white = (np.array([x, y, 1 - x - y]) / y for x, y in (*primaries, _D65))
    matrix = np.column_stack(columns)
    return matrix * np.linalg.solve(matrix, white)


def _decode_transfer(signal: Float[np.ndarray, "n"], transfer: int) -> Float[np.ndarray, "n"]:
    """Return linear light. As in browsers, the SDR video curves are treated as sRGB's."""
    if transfer == _LINEAR:
        return signal
    if transfer == ADOBE_RGB[1]:
        return signal ** (563 / 256)
    if transfer == _PQ:
        power = signal ** (32 / 2523)
        ratio = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)
        return ratio ** (8192 / 1305) * (10_000 / HDR_REFERENCE_WHITE_NITS)
    if transfer == _HLG:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, upper)
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
