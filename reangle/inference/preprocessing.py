"""Conversion of a photo and its matte to network inputs."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from reangle.errors import ReangleError
from reangle.formats.photos import Photo
from reangle.geometry.cropping import Crop

FILL_SIZE_PX = 384  # the resolution of the colours that replace a crop's background


@dataclass(frozen=True)
class Subject:
    """The person in a photo, and the square crop around them."""

    colour: UInt8[np.ndarray, "h w 3"]
    matte: UInt8[np.ndarray, "h w"]
    crop: Crop
    network_input: UInt8[np.ndarray, "size size 4"]  # the crop at the network's resolution
    focal_px: float | None  # from EXIF, in the photo's pixels

    @staticmethod
    def from_photo(photo: Photo, matte: UInt8[np.ndarray, "h w"], size: int) -> "Subject":
        """Crop `photo` around `matte`, for a network whose input has `size` pixels a side."""
        crop = Crop.from_mask(matte > 127)
        network_input = crop_to_rgba(photo.colour, matte, crop, size)
        if network_input[..., 3].max() <= 127:
            raise ReangleError(f"{photo.name}: no person found; its mask is empty at {size} pixels")
        return Subject(photo.colour, matte, crop, network_input, photo.focal_px)

    def build_foreground(self) -> UInt8[np.ndarray, "s s 3"]:
        """Return the crop at the photo's resolution, with the person's colours as background."""
        return extrapolate_foreground(*map(self.crop.crop_image, (self.colour, self.matte)))


def crop_to_rgba(
    colour: UInt8[np.ndarray, "h w 3"], matte: UInt8[np.ndarray, "h w"], crop: Crop, size: int
) -> UInt8[np.ndarray, "size size 4"]:
    """Return `crop` as RGBA at `size`. Premultiplying keeps the background out of its colours."""
    # Only the part inside the image is merged, and then padded, which saves memory.
    left, top, side = int(crop.left), int(crop.top), int(crop.size)
    window = np.s_[max(top, 0) : top + side, max(left, 0) : left + side]
    rgba = cv2.cvtColor(cv2.merge([colour[window], matte[window]]), cv2.COLOR_RGBA2mRGBA)
    rgba = Crop(min(left, 0), min(top, 0), side).crop_image(rgba)
    interpolation = cv2.INTER_AREA if side > size else cv2.INTER_LINEAR
    resized = cv2.resize(rgba, (size, size), interpolation=interpolation)
    return cv2.cvtColor(resized, cv2.COLOR_mRGBA2RGBA)


def extrapolate_foreground(
    colour: UInt8[np.ndarray, "s s 3"], matte: UInt8[np.ndarray, "s s"]
) -> UInt8[np.ndarray, "s s 3"]:
    """Extend the foreground colours over the background and the mixed pixels at the silhouette."""
    size = len(matte)
    interior = cv2.erode(matte, np.ones((3, 3), np.uint8), iterations=1 + size // 800)
    interior = cv2.threshold(interior, 0.9 * int(interior.max()), 255, cv2.THRESH_BINARY)[1]
    shape = (min(size, FILL_SIZE_PX),) * 2
    resized_colour = cv2.resize(cv2.copyTo(colour, interior), shape, interpolation=cv2.INTER_AREA)
    resized_alpha = cv2.resize(interior, shape, interpolation=cv2.INTER_AREA)
    premultiplied = np.dstack([resized_colour, resized_alpha]) / np.float32(255)
    filled = cv2.convertScaleAbs(fill_transparent(premultiplied), alpha=255)
    return cv2.copyTo(colour, interior, cv2.resize(filled, (size, size)))


def fill_transparent(rgba: Float32[np.ndarray, "s s 4"]) -> Float32[np.ndarray, "s s 3"]:
    """Return `fill_outside_mask` of a square, premultiplied image, without importing PyTorch."""
    size, colour, alpha = len(rgba), rgba[..., :3], rgba[..., 3:]
    if size == 1:
        return colour / alpha.clip(1e-8)
    padded = cv2.copyMakeBorder(rgba, 0, size % 2, 0, size % 2, cv2.BORDER_REPLICATE)
    half = cv2.resize(padded, None, fx=0.5, fy=0.5)
    coarse = fill_transparent(half / half[..., 3:].clip(0.25))
    return colour + (1 - alpha) * cv2.resize(coarse, None, fx=2, fy=2)[:size, :size]
