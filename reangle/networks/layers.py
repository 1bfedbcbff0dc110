"""Layers shared by the networks."""

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn


def build_conv_block(
    input_channels: int, output_channels: int, stride: int = 1, kernel_size: int = 3
) -> nn.Sequential:
    """Build a convolution with batch normalisation and ReLU."""
    return nn.Sequential(
        nn.Conv2d(
            input_channels, output_channels, kernel_size, stride, kernel_size // 2, bias=False
        ),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(inplace=True),
    )


def build_deconv_block(input_channels: int, output_channels: int) -> nn.Sequential:
    """Build a transposed convolution of stride 2, with batch normalisation and ReLU."""
    return nn.Sequential(
        nn.ConvTranspose2d(input_channels, output_channels, 4, 2, 1, bias=False),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(inplace=True),
    )


def build_instance_norm(channels: int) -> nn.GroupNorm:
    """Build instance normalisation as a GroupNorm, which keeps a channels-last layout uncopied."""
    return nn.GroupNorm(channels, channels)


class PixelShuffleHead(nn.Conv2d):
    """A zero-initialised linear output layer at twice its input's resolution."""

    def __init__(self, input_channels: int, output_channels: int) -> None:
        super().__init__(input_channels, 4 * output_channels, 3, padding=1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self, features: Float[Tensor, "b c h w"]
    ) -> Float[Tensor, "b output_channels 2*h 2*w"]:
        return F.pixel_shuffle(super().forward(features), 2).float()


def crop_to_match(features: Tensor, reference: Tensor) -> Tensor:
    """Crop `features` to the size of `reference`; resampling an odd size adds a row or column."""
    return features[..., : reference.shape[-2], : reference.shape[-1]]
