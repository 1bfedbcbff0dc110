"""Readers of photos of people and their masks."""

import math
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from PIL import ExifTags, Image

from reangle.errors import ReangleError
from reangle.formats.masks import decode_matte, is_silhouette
from reangle.io.images import (
    IMAGE_SUFFIXES,
    apply_orientation,
    convert_to_rgba,
    get_applied_orientation,
    open_image,
    read_exif_tag,
)

MASK_STEM_SUFFIX = "_mask"
FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
EDGE_MAP_SIZE_PX = 384
MIN_EDGE_SCORE_RATIO = 1.5  # by which one orientation of a mask must outscore the other


@dataclass(frozen=True)
class Photo:
    """An RGB image with an optional person mask."""

    name: str  # used in error messages
    colour: UInt8[np.ndarray, "h w 3"]
    alpha: UInt8[np.ndarray, "h w"] | None  # None until the person has been segmented
    focal_px: float | None = None  # the focal length, if the file records it
    orientation: int = 1  # the EXIF orientation that was applied to `colour`

    @staticmethod
    def from_pixels(pixels: UInt8[np.ndarray, "h w channels"], name: str = "photo") -> "Photo":
        """Build a photo from RGB or RGBA. A solid rectangular alpha channel is not a mask."""
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (3, 4):
            raise ReangleError(
                f"{name}: {pixels.dtype} of shape {pixels.shape}; "
                "expected uint8 RGB or RGBA, as (height, width, channels)"
            )
        if pixels.shape[2] == 3:
            return Photo(name, np.ascontiguousarray(pixels), None)
        alpha = cv2.extractChannel(pixels, 3)
        return Photo(
            name, cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB), alpha if is_silhouette(alpha) else None
        )


def read_photo(path: Path | str, mask: Path | str | None = None) -> Photo:
    """Read a photo in sRGB with its EXIF orientation applied, and its mask if it has one.

    The mask is the first available of `mask`, the photo's alpha channel and `<photo>_mask.png` in
    the same directory.
    """
    with closing(open_image(Path(path))) as image:  # frees its pixels before the mask is decoded
        photo = replace(
            Photo.from_pixels(convert_to_rgba(image), str(path)),
            focal_px=_read_focal_length(image),
            orientation=get_applied_orientation(image),
        )
    mask = mask or (find_mask_file(Path(path)) if photo.alpha is None else None)
    return photo if mask is None else replace(photo, alpha=read_mask(Path(mask), photo))


def _read_focal_length(image: Image.Image) -> float | None:
    """Return the focal length in pixels from EXIF's 35 mm equivalent, unaffected by resizing."""
    focal_mm = read_exif_tag(image, ExifTags.Base.FocalLengthIn35mmFilm, ExifTags.IFD.Exif)
    if not isinstance(focal_mm, int) or focal_mm <= 0:
        return None
    return focal_mm / FULL_FRAME_DIAGONAL_MM * math.hypot(*image.size)


def find_mask_file(photo: Path) -> Path | None:
    """Return the image `<photo>_mask.*` in the same directory as `photo`, if there is one."""
    suffixes = [case for suffix in IMAGE_SUFFIXES for case in (suffix, suffix.upper())]
    candidates = (photo.with_name(photo.stem + MASK_STEM_SUFFIX + suffix) for suffix in suffixes)
    return next((path for path in candidates if path.is_file()), None)


def read_mask(path: Path, photo: Photo) -> UInt8[np.ndarray, "h w"]:
    """Read a binary mask, soft mask, label map or alpha channel as a 0-255 matte of `photo`."""
    image, shape = open_image(path), photo.colour.shape[:2]
    matte = decode_matte(image, path)
    if get_applied_orientation(image) == 1:
        matte = match_orientation(matte, photo, path)
    (height, width), (target_height, target_width) = matte.shape, shape
    if not _has_aspect_ratio(matte, shape):
        raise ReangleError(
            f"{path}: the mask is {width}x{height} but its photo is {target_width}x{target_height}"
        )
    return cv2.resize(matte, (target_width, target_height), interpolation=cv2.INTER_LINEAR)


def _has_aspect_ratio(values: np.ndarray, shape: tuple[int, ...]) -> bool:
    return abs(values.shape[1] * shape[0] / shape[1] - values.shape[0]) <= 1.5


def match_orientation(values: np.ndarray, photo: Photo, path: Path) -> np.ndarray:
    """Return a mask or depth map with no EXIF orientation of its own in the frame of `photo`.

    Some tools write it for the photo as displayed, and others as stored. The aspect ratio decides
    if it can, and otherwise the alignment of its edges with the photo's.
    """
    shape = photo.colour.shape[:2]
    if photo.orientation == 1:
        return values
    reoriented = apply_orientation(values, photo.orientation)
    if not _has_aspect_ratio(reoriented, shape):
        return values
    if not _has_aspect_ratio(values, shape):
        return reoriented
    size = [max(round(length * EDGE_MAP_SIZE_PX / max(shape)), 1) for length in shape[::-1]]
    colour_gradient, *gradients = (
        _compute_gradient(image, size) for image in (photo.colour, values, reoriented)
    )
    magnitudes = [np.linalg.norm(gradient, axis=(0, 3)) for gradient in gradients]
    scores = []
    for gradient, magnitude, other in zip(gradients, magnitudes, magnitudes[::-1], strict=True):
        contrast = np.linalg.norm((colour_gradient * gradient).sum(0), axis=-1)
        weights = np.maximum(magnitude - other, 0)  # excludes the edges that both have
        scores.append((weights * contrast / (magnitude + 1e-6)).sum() / (weights.sum() + 1e-6))
    is_symmetric = abs(magnitudes[0] - magnitudes[1]).sum() < 0.5 * magnitudes[0].sum()
    if not is_symmetric and max(scores) <= MIN_EDGE_SCORE_RATIO * min(scores):
        raise ReangleError(
            f"{path}: ambiguous orientation, since {photo.name} has EXIF orientation "
            f"{photo.orientation}; save both upright, without that tag"
        )
    return reoriented if scores[1] > scores[0] else values


def _compute_gradient(image: np.ndarray, size: list[int]) -> Float[np.ndarray, "2 h w channels"]:
    resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    blurred = cv2.GaussianBlur(resized, (0, 0), 1)
    derivatives = [cv2.Sobel(blurred, cv2.CV_32F, dx, 1 - dx) for dx in (1, 0)]
    return np.stack([np.atleast_3d(derivative) for derivative in derivatives])
