"""pix2pixHD's global generator (Wang et al., 2018)."""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from reangle.errors import ReangleError
from reangle.networks.layers import build_instance_norm


class Generator(nn.Module):
    """Strided convolutions, residual blocks and transposed convolutions, for images of any size.

    With `shortcuts`, each encoder level has a skip connection to the decoder, and the input has one
    to the output layer. Without them, learning detail and colour takes many thousands of steps.
    """

    @dataclass
    class Config:
        width: int = 12  # channels at full resolution; doubled at each downsampling stage
        halvings: int = 3  # downsampling stages
        blocks: int = 3  # residual blocks at the lowest resolution
        outer_kernel: int = 3  # kernel size of the first and last layers: 3, 5 or 7
        shortcuts: bool = True  # add skip connections, which pix2pixHD does not have

        def __post_init__(self) -> None:
            for key in ("width", "halvings", "blocks"):
                if (value := getattr(self, key)) < 1:
                    raise ReangleError(f"module.model.generator.{key}={value}: expected 1 or more")
            if self.outer_kernel not in (3, 5, 7):
                raise ReangleError(
                    f"module.model.generator.outer_kernel={self.outer_kernel}: expected 3, 5 or 7"
                )

    def __init__(self, input_channels: int, output_channels: int, config: Config) -> None:
        super().__init__()
        self.config = config
        widths = [config.width << level for level in range(config.halvings + 1)]
        kernel_size, inner_width = config.outer_kernel, widths[-1]
        self.stem = _build_norm_relu_block(_build_conv(input_channels, config.width, kernel_size))
        self.down = nn.ModuleList(
            _build_norm_relu_block(_build_conv(*pair, stride=2)) for pair in pairwise(widths)
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(
                _build_norm_relu_block(_build_conv(inner_width, inner_width)),
                _build_conv(inner_width, inner_width),
                build_instance_norm(inner_width),
            )
            for _ in range(config.blocks)
        )
        self.up = nn.ModuleList(
            _build_norm_relu_block(nn.ConvTranspose2d(coarse, fine, 3, 2, 1, 1, bias=False))
            for coarse, fine in pairwise(reversed(widths))
        )
        self.out = nn.Conv2d(
            config.width + input_channels * config.shortcuts,
            output_channels,
            kernel_size,
            1,
            "same",
        )

    def forward(
        self, image: Float[Tensor, "b input_channels h w"]
    ) -> Float[Tensor, "b output_channels h w"]:
        height, width = image.shape[2:]
        multiple = 2 << self.config.halvings  # instance normalisation needs more than one pixel
        image = F.pad(image, (0, -width % multiple, 0, -height % multiple))
        features, skips = self.stem(image), []
        for layer in self.down:
            skips.append(features)
            features = layer(features)
        for block in self.blocks:
            features = features + block(features)
        for layer, skip in zip(self.up, reversed(skips), strict=True):
            features = layer(features) + skip if self.config.shortcuts else layer(features)
        if self.config.shortcuts:
            features = torch.cat([features, image], 1)
        return self.out(features)[..., :height, :width].float()


def _build_conv(
    input_channels: int, output_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Conv2d:
    return nn.Conv2d(
        input_channels, output_channels, kernel_size, stride, kernel_size // 2, bias=False
    )


def _build_norm_relu_block(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(layer, build_instance_norm(layer.out_channels), nn.ReLU(inplace=True))
