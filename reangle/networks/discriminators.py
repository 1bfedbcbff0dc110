"""Discriminators for adversarial losses."""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from reangle.networks.layers import build_instance_norm


class PatchDiscriminator(nn.Module):
    """Classifies overlapping patches. Each of `widths` is a layer with stride 2."""

    def __init__(self, input_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Conv2d(fine, coarse, 4, 2, 1), nn.LeakyReLU(0.2))
            for fine, coarse in pairwise([input_channels, *widths])
        )
        self.layers.append(nn.Conv2d(widths[-1], 1, 3, padding=1))

    def forward(self, image: Float[Tensor, "b input_channels h w"]) -> list[Tensor]:
        """Return each layer's features, for feature matching. The last are the logits of "real"."""
        features = [image]
        for layer in self.layers:
            features.append(layer(features[-1]))
        return [layer.float() for layer in features[1:]]


class MultiscaleDiscriminator(nn.Module):
    """pix2pixHD's discriminator: a separate 70-pixel PatchGAN for each level of a pyramid."""

    def __init__(self, input_channels: int, width: int, scale_count: int) -> None:
        super().__init__()
        self.judges = nn.ModuleList(
            _build_patch_discriminator(input_channels, width) for _ in range(scale_count)
        )

    def forward(
        self, image: Float[Tensor, "b input_channels h w"]
    ) -> list[Float[Tensor, "b 1 _ _"]]:
        """Return each scale's patch scores, whose targets are 1 for real and 0 for generated."""
        images = [image]
        for _ in self.judges[1:]:
            images.append(F.avg_pool2d(images[-1], 3, 2, 1, count_include_pad=False))
        return [
            discriminator(scaled_image).float()
            for discriminator, scaled_image in zip(self.judges, images, strict=True)
        ]


def _build_patch_discriminator(input_channels: int, width: int) -> nn.Sequential:
    layers = nn.Sequential(nn.Conv2d(input_channels, width, 4, 2, 2), nn.LeakyReLU(0.2))
    for fine, stride in ((width, 2), (2 * width, 2), (4 * width, 1)):
        convolution = nn.Conv2d(fine, 2 * fine, 4, stride, 2, bias=False)
        layers.extend([convolution, build_instance_norm(2 * fine), nn.LeakyReLU(0.2)])
    return layers.append(nn.Conv2d(8 * width, 1, 4, 1, 2))
