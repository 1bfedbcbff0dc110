"""Surround's two colour heads, and each layer's colour as `base + gain * photo`."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from reangle.io.pixels import quantize_tensor
from reangle.methods.view_model import concat_channels_last
from reangle.networks.layers import build_conv_block, crop_to_match

LAYER_COUNT = 4
# The range of a layer's contrast, relative to the photo's, over which a sharp edge is blended in.
HEM_CONTRAST_RANGE = 0.3, 0.55
MIN_EDGE_CONTRAST = 0.03  # between adjacent rows
# The probability range over which the photo's texture is blended in. Low gains cause ghosting.
TEXTURE_GAIN_RANGE = 0.25, 0.6


class LayerColours(NamedTuple):
    """The four layers' colours, at the resolution of the head that predicted them."""

    colour: Float[Tensor, "b 4 3 h w"]
    photo_weight: Float[Tensor, "b 4 1 h w"]  # weight of the photo's pixel-aligned detail
    texture_logits: Float[Tensor, "b 4 1 h w"]  # whether the layer shares the photo's texture


ColourPlanes = tuple[Float[Tensor, "b 4 3 h w"], Float[Tensor, "b 4 1 h w"]]


class HalfResolutionColourHead(nn.Sequential):
    """Predicts smooth colours, and three more planes that the camera is pooled from."""

    def __init__(self, input_channels: int, width: int) -> None:
        output = nn.Conv2d(width, 6 * LAYER_COUNT + 3, 1)
        for parameter in output.parameters():
            nn.init.zeros_(parameter)
        super().__init__(build_conv_block(input_channels + 3, width), output)

    def predict_colours(
        self, features: Float[Tensor, "b c h/2 w/2"], photo: Float[Tensor, "b 3 h w"]
    ) -> tuple[LayerColours, Float[Tensor, "b 3 h/2 w/2"]]:
        """Return the layers' colours, and the planes from which the camera is pooled."""
        blurred = blur_to_half_size(photo)
        planes = (
            self(concat_channels_last(features, 4 * blurred.to(features.dtype) - 2))
            .float()
            .contiguous()
        )
        layers, camera_planes = planes.split([6 * LAYER_COUNT, 3], 1)
        colour_logits, blend_logits, edge_logits, texture_logits = layers.unflatten(
            1, (LAYER_COUNT, 6)
        ).split([3, 1, 1, 1], 2)
        colour = torch.lerp(colour_logits.sigmoid(), blurred[:, None], (blend_logits + 2).sigmoid())
        return LayerColours(colour, edge_logits.sigmoid(), texture_logits), camera_planes

    @staticmethod
    def decompose_colours(layers: LayerColours, photo: Float[Tensor, "b 3 h w"]) -> ColourPlanes:
        """Return `base` and `gain` at the resolution of `photo`."""

        def upsample(planes: Tensor) -> Tensor:
            doubled = F.interpolate(planes.flatten(1, 2), scale_factor=2, mode="bilinear")
            return crop_to_match(doubled, photo).unflatten(1, planes.shape[1:3])

        blurred = blur_to_half_size(photo)[:, None]
        texture_gain, edge_gain = (
            3 * layers.texture_logits.sigmoid() - 1.5,
            1.25 * layers.photo_weight - 0.25,
        )
        gain = torch.maximum(texture_gain, edge_gain).clamp(0, 1)
        hem_weight = (1 - gain) * _detect_hems(layers.colour, blurred)
        base = upsample(layers.colour - (gain + hem_weight) * blurred)
        return base + upsample(hem_weight) * _remove_small_features(photo)[:, None], upsample(gain)


class FullResolutionColourHead(nn.Module):
    """Predicts every pixel of each layer from a new colour, the blurred photo and its detail."""

    def __init__(self, input_channels: int, width: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(
            build_conv_block(input_channels + 12, width), build_conv_block(width, width)
        )
        self.output = nn.Conv2d(width, 4 * 6 * LAYER_COUNT, 1)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self, features: Float[Tensor, "b c h/2 w/2"], photo: Float[Tensor, "b 3 h w"]
    ) -> LayerColours:
        padded = F.pad(photo, (0, photo.shape[3] % 2, 0, photo.shape[2] % 2), "replicate")
        pixels = F.pixel_unshuffle(4 * padded - 2, 2).to(features.dtype)
        planes = F.pixel_shuffle(
            self.output(self.hidden(concat_channels_last(features, pixels))), 2
        )
        layers = crop_to_match(planes, photo).contiguous().float().unflatten(1, (LAYER_COUNT, 6))
        colour_logits, blend_logits, detail_logits, texture_logits = layers.split([3, 1, 1, 1], 2)
        # Detail has its own weight: the neck may copy the face's colour but not its features.
        blurred, weight = apply_box_blur(photo, 1 / 64)[:, None], (detail_logits - 1).sigmoid()
        colour = torch.lerp(colour_logits.sigmoid(), blurred, (blend_logits + 1).sigmoid())
        return LayerColours(colour + weight * (photo[:, None] - blurred), weight, texture_logits)

    @staticmethod
    def decompose_colours(layers: LayerColours, photo: Float[Tensor, "b 3 h w"]) -> ColourPlanes:
        """Return `base` and `gain` at the resolution of `photo`."""
        texture = apply_ramp(layers.texture_logits.sigmoid(), *TEXTURE_GAIN_RANGE)
        gain = torch.lerp(layers.photo_weight, torch.ones_like(texture), texture)
        return transfer_texture(layers.colour, photo, texture) - gain * photo[:, None], gain


def transfer_texture(
    colour: Float[Tensor, "b 4 3 h w"],
    photo: Float[Tensor, "b 3 h w"],
    amount: Float[Tensor, "b 4 1 h w"],
) -> Float[Tensor, "b 4 3 h w"]:
    """Replace the fraction `amount` of each layer's high frequencies with those of `photo`."""
    difference = (photo[:, None] - colour).flatten(1, 2)
    return colour + amount * (difference - apply_box_blur(difference, 1 / 32)).view_as(colour)


def apply_box_blur(planes: Float[Tensor, "b c h w"], fraction: float) -> Float[Tensor, "b c h w"]:
    """Blur with a radius of `fraction` of the width."""
    radius = max(int(fraction * planes.shape[3]), 1)
    planes = F.avg_pool2d(planes, (1, 2 * radius + 1), 1, (0, radius), count_include_pad=False)
    return F.avg_pool2d(planes, (2 * radius + 1, 1), 1, (radius, 0), count_include_pad=False)


def apply_ramp(values: Tensor, start: float, end: float) -> Tensor:
    """Map `start` to 0 and `end` to 1, linearly, and clamp."""
    return ((values - start) / (end - start)).clamp(0, 1)


def blur_to_half_size(photo: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h/2 w/2"]:
    """Downsample `photo` by 2, and apply a 3x3 box blur."""
    half = F.avg_pool2d(photo, 2, ceil_mode=True)
    return F.avg_pool2d(half, 3, 1, 1, count_include_pad=False)


def extract_fine_detail(photo: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h/2 w/2"]:
    """Return the high frequencies that `blur_to_half_size` removes, at half resolution."""
    return F.avg_pool2d(photo, 2, ceil_mode=True) - blur_to_half_size(photo)


def convert_to_uint8(photo: Float[Tensor, "b 3 h w"]) -> UInt8[np.ndarray, "b h w 3"]:
    """Convert images in [0, 1] to a channels-last uint8 array."""
    return quantize_tensor(photo).permute(0, 2, 3, 1).contiguous().numpy(force=True)


def _detect_hems(colour: Tensor, blurred: Tensor) -> Tensor:
    """Return 1 where a layer has the photo's vertical gradient, as at a garment's hem."""
    (layer_gradient,), (photo_gradient,) = (
        torch.gradient(planes, dim=3) for planes in (colour, blurred)
    )
    covariance, variance = (
        F.avg_pool2d((planes * photo_gradient).mean(2), 3, 1, 1)
        for planes in (layer_gradient, photo_gradient)
    )
    slope = covariance / (variance + MIN_EDGE_CONTRAST**2)
    return apply_ramp(slope, *HEM_CONTRAST_RANGE)[:, :, None]


def _remove_small_features(photo: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b 3 h w"]:
    """Median-filter `photo`: edges between large regions stay, eyes and buttons do not."""
    kernel_size = max(photo.shape[-1] // 20 | 1, 3)
    medians = [cv2.medianBlur(image, kernel_size) for image in convert_to_uint8(photo)]
    return photo.new_tensor(np.stack(medians)).permute(0, 3, 1, 2) / 255
