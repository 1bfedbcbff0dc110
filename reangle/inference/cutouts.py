"""Premultiplied RGBA images that are mostly transparent. Only their visible pixels cost time."""

import math

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from reangle.geometry.cameras import Camera, Pinhole
from reangle.geometry.reprojection import Reprojection
from reangle.kernels import kernel

# A sigmoid never reaches 0. An alpha that rounds to 1 of 255 or less is background.
_MIN_ALPHA_LOGIT = math.log(1.5 / (255 - 1.5))
_REMAP_WIDTH_PX = 1024  # a list of pixels is folded, as OpenCV limits each side of a map


def quantize_cutout(
    image: Float32[np.ndarray, "3 h w"], alpha_logits: Float32[np.ndarray, "1 h w"]
) -> UInt8[np.ndarray, "h w 4"]:
    """Return `RenderNetOutput.to_rgba` of one sample as uint8, with a zero background."""
    rgba = np.zeros((*image.shape[1:], 4), np.uint8)
    _quantize_pixels(image, alpha_logits[0], rgba)
    return rgba


def crop_cutout(
    image: Float32[np.ndarray, "3 h w"], alpha_logits: Float32[np.ndarray, "1 h w"], camera: Pinhole
) -> tuple[UInt8[np.ndarray, "rows columns 4"], Pinhole]:
    """Return `quantize_cutout` in the bounding box of its visible pixels, and that box's camera."""
    x, y, width, height = cv2.boundingRect((alpha_logits[0] > _MIN_ALPHA_LOGIT).view(np.uint8))
    width, height = max(width, 1), max(height, 1)
    window = np.s_[:, y : y + height, x : x + width]
    rgba = quantize_cutout(image[window], alpha_logits[window])
    return rgba, camera.resample_sensor(width, height, 1, (-x, -y))


def reproject_cutout(
    rgba: UInt8[np.ndarray, "h w 4"], source: Pinhole, target: Camera
) -> UInt8[np.ndarray, "th tw 4"]:
    """Return `Reprojection.warp_image` of `rgba`, which is transparent beyond its edges."""
    scale = Reprojection(source, target).prefilter_scale
    margin = math.ceil(2 / scale)  # the radius of the bicubic kernel
    rgba = cv2.copyMakeBorder(rgba, margin, margin, margin, margin, cv2.BORDER_CONSTANT)
    if scale < 1:
        rgba = cv2.resize(rgba, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    source = source.resample_sensor(rgba.shape[1], len(rgba), scale, (margin + 0.5) * scale - 0.5)
    if type(target) is Pinhole:  # without distortion
        rotation = source.world_to_camera[:3, :3] @ target.world_to_camera[:3, :3].T
        homography = source.intrinsics @ rotation @ np.linalg.inv(target.intrinsics)
        corners = np.array([(x, y, 1) for x in (0, target.width) for y in (0, target.height)])
        if (corners @ homography[2]).min() > 0:  # else it would show what is behind the camera
            return _warp_visible_pixels(rgba, homography, target.width, target.height)
    return Reprojection(source, target).warp_image(rgba)


def _warp_visible_pixels(
    rgba: UInt8[np.ndarray, "h w 4"], homography: np.ndarray, width: int, height: int
) -> UInt8[np.ndarray, "height width 4"]:
    """Warp bicubically, but only where a bilinear warp, which is ten times as fast, has alpha."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    alpha = cv2.warpPerspective(
        cv2.extractChannel(rgba, 3), homography, (width, height), None, flags
    )
    view = np.zeros((height, width, 4), np.uint8)
    if (points := cv2.findNonZero(alpha)) is not None:
        points = np.resize(points, (-(-len(points) // _REMAP_WIDTH_PX), _REMAP_WIDTH_PX, 2))
        pixels = cv2.perspectiveTransform(points.astype(np.float32), homography)
        values = cv2.remap(rgba, pixels, None, cv2.INTER_CUBIC)
        indices = (points[..., 1] * width + points[..., 0]).astype(np.intp)
        view.view(np.uint32).put(indices, values.view(np.uint32))  # four channels at once
    return view


@kernel
def _quantize_pixels(image: np.ndarray, alpha_logits: np.ndarray, rgba: np.ndarray) -> None:
    for y in range(rgba.shape[0]):
        for x in range(rgba.shape[1]):
            if alpha_logits[y, x] > _MIN_ALPHA_LOGIT:
                alpha = 1 / (1 + np.exp(-alpha_logits[y, x]))
                rgba[y, x, 3] = int(255 * alpha + 0.5)
                for channel in range(3):
                    rgba[y, x, channel] = int(255 * min(max(image[channel, y, x], 0), alpha) + 0.5)
