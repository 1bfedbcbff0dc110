"""Image reading and writing, for any format, EXIF orientation, colour space and bit depth."""

import re
import struct
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pillow_heif
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from reangle.errors import ReangleError
from reangle.io.colour import ADOBE_RGB, apply_cicp, apply_icc_profile
from reangle.io.directories import find_files, report_skipped_files
from reangle.storage import write_atomically

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
Image.init()

# Pillow runs Ghostscript on EPS, which IPTC can embed. It only identifies the other formats.
_EXCLUDED_FORMATS = ("EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
_FORMATS = [name for name in Image.ID if name not in _EXCLUDED_FORMATS]
_COMMON_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".avif", ".bmp", ".tif", ".tiff", ".mpo")
_PILLOW_SUFFIXES = sorted(suffix for suffix, name in Image.EXTENSION.items() if name in _FORMATS)
IMAGE_SUFFIXES = tuple(dict.fromkeys([*_COMMON_SUFFIXES, *_PILLOW_SUFFIXES]))
MAX_PIXELS = 120_000_000

_ORIENTATION_KEY, _CICP_KEY = "original_orientation", "cicp"  # of `Image.info`
# Pillow does not expose the H.273 codes of these formats.
_CICP_PATTERNS = {"AVIF": rb"colrnclx\0(.)\0(.)", "PNG": rb"\0\0\0\x04cICP(.)(.)"}
_HEADER_BYTES = 2**16
_STRIP_ROW_COUNT = 256  # bounds the size of the intermediates in `convert_to_rgba`
_CORRUPT_EXIF_ERRORS = LookupError, TypeError, ValueError, SyntaxError, struct.error


def open_image(path: Path | BinaryIO) -> Image.Image:
    """Decode an image and apply its EXIF orientation, keeping its colour mode and values."""
    size_error = ReangleError(f"{path}: over {MAX_PIXELS // 10**6} megapixels; scale it down")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise size_error
            cicp = _read_cicp(image)
            orientation = read_exif_tag(image, ExifTags.Base.Orientation)
            image.load()
            with suppress(*_CORRUPT_EXIF_ERRORS):  # it rewrites the tags after the transposition
                ImageOps.exif_transpose(image, in_place=True)
            image.info[_CICP_KEY] = cicp
            if image.format != "HEIF":  # pillow-heif sets this key
                image.info[_ORIENTATION_KEY] = orientation
            return image
    except Image.DecompressionBombError:
        raise size_error from None
    except UnidentifiedImageError:
        raise ReangleError(f"{path}: not an image that can be read; use PNG or JPEG") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise ReangleError(f"{path}: cannot be read ({cause})") from None


def _read_cicp(image: Image.Image) -> tuple[int, int] | None:
    """Return the (primaries, transfer) codes of an image whose file is still open, if any."""
    if nclx := image.info.get("nclx_profile"):
        return nclx["color_primaries"], nclx["transfer_characteristics"]
    if pattern := _CICP_PATTERNS.get(image.format or ""):
        file = image.fp  # type: ignore[attr-defined]
        position = file.tell()
        file.seek(0)
        match = re.search(pattern, file.read(_HEADER_BYTES), re.DOTALL)
        file.seek(position)
        return (ord(match[1]), ord(match[2])) if match else None
    # A camera marks Adobe RGB with DCF's "option file" index instead of embedding a profile.
    index = read_exif_tag(image, ExifTags.Interop.InteropIndex, ExifTags.IFD.Interop)
    return ADOBE_RGB if index == "R03" else None


def read_exif_tag(image: Image.Image, tag: int, ifd: int | None = None) -> Any:
    """Return the value of `tag` in `ifd` (by default IFD0), or None if it is absent or corrupt."""
    with warnings.catch_warnings(action="ignore"), suppress(*_CORRUPT_EXIF_ERRORS):
        exif = image.getexif()
        return (exif if ifd is None else exif.get_ifd(ifd)).get(tag)
    return None


def get_applied_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, from 1 to 8, that `open_image` applied to `image`."""
    orientation = image.info.get(_ORIENTATION_KEY, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def apply_orientation(values: np.ndarray, orientation: int) -> np.ndarray:
    """Transform (height, width) `values` from stored order as the EXIF `orientation` specifies."""
    mirrored = values[:, ::-1] if orientation in (2, 4, 5, 7) else values
    quarter_turns = {3: 2, 4: 2, 5: 1, 6: 3, 7: 3, 8: 1}.get(orientation, 0)
    return np.ascontiguousarray(np.rot90(mirrored, quarter_turns))


def read_rgba(path: Path | BinaryIO, ignore_profile: bool = False) -> UInt8[np.ndarray, "h w 4"]:
    """Read an image as 8-bit sRGB with alpha, with its EXIF orientation applied.

    `ignore_profile` treats the stored values as sRGB, which glTF requires of its textures.
    """
    image = open_image(path)
    if ignore_profile:
        image.info |= {"icc_profile": None, _CICP_KEY: None}
    return convert_to_rgba(image)


def convert_to_rgba(image: Image.Image) -> UInt8[np.ndarray, "h w 4"]:
    """Convert an image from `open_image`, of any mode and colour space, to 8-bit sRGB and alpha."""
    profile, cicp = image.info.get("icc_profile"), image.info.get(_CICP_KEY)
    if image.mode.startswith(("I", "F")):
        image = _reduce_to_8_bits(image)
    rgba = np.empty((image.height, image.width, 4), np.uint8)
    for top in range(0, image.height, _STRIP_ROW_COUNT):
        rows = rgba[top : top + _STRIP_ROW_COUNT]
        strip = image.crop((0, top, image.width, top + len(rows)))
        rows[:] = np.asarray(strip.convert("RGBA"))
        if isinstance(profile, bytes) and profile:
            if (converted := apply_icc_profile(strip, profile)) is not None:
                rows[..., :3] = np.asarray(converted)
        elif cicp:
            apply_cicp(rows, *cicp)
    return rgba


def _reduce_to_8_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit or floating-point grey, which Pillow would clip to 0-255."""
    values = np.asarray(image)
    if image.mode != "F":
        return Image.fromarray((values.clip(0, 2**16 - 1) >> 8).astype(np.uint8))
    values = np.nan_to_num(values)
    scale = 255 if values.max() < 2 else 1
    return Image.fromarray((scale * values).clip(0, 255).round().astype(np.uint8))


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Write `pixels` atomically, with fast, light compression."""
    with write_atomically(path) as temporary_path:
        Image.fromarray(pixels).save(temporary_path, compress_level=1)


def find_images(directory: Path) -> list[Path]:
    """List the images under `directory` as `find_files` does, and report every other file."""
    image_paths = find_files(directory, IMAGE_SUFFIXES)
    other_paths = {path for path in directory.rglob("*") if not path.is_dir()} - {*image_paths}
    report_skipped_files(other_paths, "hidden, or not an image format")
    return image_paths
