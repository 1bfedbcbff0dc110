"""A vision transformer with the five feature scales of a convolutional encoder."""

from typing import Any, cast

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from reangle.networks.layers import build_conv_block, crop_to_match

PATCH_SIZE_PX = 16  # timm resamples a pretrained patch embedding of another size
NATIVE_SIZE_PX = 256  # the position embedding is interpolated for other image sizes
STEM_CHANNELS = 32, 64
STRIDE_8_CHANNELS = 128


class VitEncoder(nn.Module):
    """Features at strides 2 to 32: a convolutional stem for detail, and tokens for the rest."""

    def __init__(self, name: str, input_channels: int, pretrained: bool = False) -> None:
        """With `pretrained`, input channels after the third start with zero weights."""
        import timm  # slow to import, and the trainer imports this module for every method

        super().__init__()
        vit = timm.create_model(
            name,
            pretrained=pretrained,
            num_classes=0,
            in_chans=input_channels,
            img_size=NATIVE_SIZE_PX,
            patch_size=PATCH_SIZE_PX,
            dynamic_img_size=True,
            dynamic_img_pad=True,
        )
        self.vit = cast(Any, vit)
        if pretrained and input_channels > 3:
            # timm tiles the RGB filters over all channels, scaled by 3 / input_channels.
            filters = self.vit.patch_embed.proj.weight.detach()
            filters[:, :3] *= input_channels / 3
            filters[:, 3:] = 0
        width, depth = self.vit.embed_dim, len(self.vit.blocks)
        self.pretrained_cfg = self.vit.pretrained_cfg
        self.block_indices = [depth * quarter // 4 - 1 for quarter in range(1, 5)]
        self.channel_counts = [*STEM_CHANNELS, STRIDE_8_CHANNELS, width, width]
        self.stem2 = build_conv_block(input_channels, STEM_CHANNELS[0], stride=2)
        self.stem4 = build_conv_block(*STEM_CHANNELS, stride=2)
        self.project4 = nn.Conv2d(width, STEM_CHANNELS[1], 1)
        self.project8 = nn.Conv2d(width, 4 * STRIDE_8_CHANNELS, 1)
        self.project16 = nn.Conv2d(width, width, 1)

    def fix_input_size(self, size: int) -> None:
        """Resample the position embedding once, for square images of `size` pixels."""
        padded_size = -(-size // PATCH_SIZE_PX) * PATCH_SIZE_PX
        self.vit.set_input_size(img_size=(padded_size, padded_size))

    def get_layer_depths(self) -> dict[nn.Parameter, int]:
        """Return the number of transformer blocks after each pretrained parameter."""
        blocks = self.vit.blocks
        depths = dict.fromkeys(self.vit.parameters(), len(blocks))
        for depth, block in enumerate(reversed(blocks)):
            depths |= dict.fromkeys(block.parameters(), depth)
        return depths | dict.fromkeys(self.vit.norm.parameters(), 0)

    def forward(self, image: Float[Tensor, "b c h w"]) -> list[Tensor]:
        early, middle, late, last = self.vit.forward_intermediates(
            image, indices=self.block_indices, norm=True, intermediates_only=True
        )
        stride2 = self.stem2(image)
        stride4 = self.stem4(stride2)
        coarse = F.interpolate(self.project4(early), scale_factor=4, mode="bilinear")
        stride4 = stride4 + crop_to_match(coarse, stride4).to(stride4.dtype)
        stride8 = F.pixel_shuffle(self.project8(middle), 2)
        stride16 = last + self.project16(late)
        return [stride2, stride4, stride8, stride16, F.avg_pool2d(last, 2, ceil_mode=True)]


def find_vit_encoders(model: nn.Module) -> list[VitEncoder]:
    """Return every `VitEncoder` in `model`."""
    return [module for module in model.modules() if isinstance(module, VitEncoder)]
