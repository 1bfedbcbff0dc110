"""RED-Net (Mao et al., 2016): a symmetric encoder-decoder with additive skip connections."""

from collections.abc import Sequence
from itertools import pairwise

from jaxtyping import Float
from torch import Tensor, nn

from reangle.networks.layers import (
    PixelShuffleHead,
    build_conv_block,
    build_deconv_block,
    crop_to_match,
)


class REDNet(nn.Module):
    """Each of `widths` is a level of `layer_count` convolutions that halves the resolution."""

    def __init__(
        self, input_channels: int, output_channels: int, widths: Sequence[int], layer_count: int
    ) -> None:
        super().__init__()

        def build_blocks(width: int) -> list[nn.Module]:
            return [build_conv_block(width, width) for _ in range(layer_count - 1)]

        self.down = nn.ModuleList(
            nn.Sequential(build_conv_block(fine, coarse, stride=2), *build_blocks(coarse))
            for fine, coarse in pairwise([input_channels, *widths])
        )
        self.up = nn.ModuleList(
            nn.Sequential(*build_blocks(coarse), build_deconv_block(coarse, fine))
            for fine, coarse in pairwise(widths)
        )
        self.head = nn.Sequential(
            *build_blocks(widths[0]), PixelShuffleHead(widths[0], output_channels)
        )

    def forward(
        self, image: Float[Tensor, "b input_channels h w"]
    ) -> Float[Tensor, "b output_channels h w"]:
        skips = [image]
        for level in self.down:
            skips.append(level(skips[-1]))
        features = skips.pop()
        for level in self.up[::-1]:
            skip = skips.pop()
            features = crop_to_match(level(features), skip) + skip
        return crop_to_match(self.head(features), image)
