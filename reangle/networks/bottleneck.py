"""The encoder-decoder of Tatarchenko et al. (2016) and Zhou et al. (2016).

Fully connected layers encode the image, and the view encoding is concatenated to the latent code.
There are no skip connections.
"""

import math
from collections.abc import Sequence
from itertools import chain, pairwise

import torch
from jaxtyping import Float
from torch import Tensor, nn

from reangle.networks.layers import (
    PixelShuffleHead,
    build_conv_block,
    build_deconv_block,
    crop_to_match,
)


def _build_mlp(*widths: int) -> nn.Sequential:
    """Build an MLP. Without batch normalisation, the mean over images dominates the code."""
    layers = (
        (
            nn.Linear(input_width, output_width, bias=False),
            nn.BatchNorm1d(output_width),
            nn.LeakyReLU(0.2),
        )
        for input_width, output_width in pairwise(widths)
    )
    return nn.Sequential(*chain.from_iterable(layers))


class BottleneckNet(nn.Module):
    """Maps an image of `size` pixels and a view encoding to `output_channels` planes."""

    def __init__(
        self,
        size: int,
        view_size: int,
        output_channels: int,
        widths: Sequence[int],
        latent_width: int,
    ) -> None:
        super().__init__()
        grid_size = math.ceil(size / 2 ** len(widths))
        flat_width, view_width = widths[-1] * grid_size**2, max(latent_width // 16, 64)
        self.encoder = nn.Sequential(
            *(build_conv_block(fine, coarse, stride=2) for fine, coarse in pairwise([3, *widths])),
            nn.Flatten(),
            _build_mlp(flat_width, latent_width, latent_width),
        )
        self.view_encoder = _build_mlp(view_size, view_width // 2, view_width)
        self.decoder = nn.Sequential(
            _build_mlp(latent_width + view_width, latent_width, flat_width),
            nn.Unflatten(1, (widths[-1], grid_size, grid_size)),
            *(build_deconv_block(coarse, fine) for coarse, fine in pairwise(widths[::-1])),
            PixelShuffleHead(widths[0], output_channels),
        )

    def forward(
        self, image: Float[Tensor, "b 3 size size"], view: Float[Tensor, "b view_size"]
    ) -> Float[Tensor, "b output_channels size size"]:
        code = torch.cat([self.encoder(image), self.view_encoder(view)], dim=1)
        return crop_to_match(self.decoder(code), image)
