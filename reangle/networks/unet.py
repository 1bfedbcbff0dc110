"""A U-Net with a pretrained encoder."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from reangle.networks import backbones
from reangle.networks.layers import PixelShuffleHead, build_conv_block, crop_to_match


class UNet(nn.Module):
    """`widths` are the decoder's channels at strides 2 to 32. `context` is applied at stride 16."""

    def __init__(
        self,
        backbone: str,
        input_channels: int,
        output_channels: int,
        widths: Sequence[int],
        context: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.backbone_name, self.input_channels = backbone, input_channels
        self.encoder = backbones.build_backbone(backbone, input_channels)
        *skips, deepest_channels = self.encoder.channel_counts
        self.bottom = build_conv_block(deepest_channels, widths[-1], kernel_size=1)
        self.narrow = nn.ModuleList(
            build_conv_block(coarse, fine, kernel_size=1)
            for coarse, fine in zip(widths[1:], widths[:-1], strict=True)
        )
        merge = [
            nn.Sequential(build_conv_block(width + skip, width), build_conv_block(width, width))
            for width, skip in zip(widths[:-1], skips, strict=True)
        ]
        if context is not None:
            merge[-1].append(context)
        self.merge = nn.ModuleList(merge)
        self.head = PixelShuffleHead(widths[0], output_channels)

    def load_pretrained(self) -> None:
        """Load the encoder's pretrained weights."""
        pretrained_encoder = backbones.build_backbone(
            self.backbone_name, self.input_channels, pretrained=True
        )
        self.encoder.load_state_dict(pretrained_encoder.state_dict())

    def get_parameter_groups(self, owner: nn.Module) -> dict[str, list[nn.Parameter]]:
        """Group the parameters of `owner`, the parent model, into `encoder` and `decoder`."""
        encoder = dict.fromkeys(backbones.get_pretrained_parameters(self.encoder))
        return {
            "encoder": list(encoder),
            "decoder": [p for p in owner.parameters() if p not in encoder],
        }

    def forward(
        self, image: Float[Tensor, "b input_channels h w"]
    ) -> Float[Tensor, "b output_channels h w"]:
        return crop_to_match(self.head(self.decode_features(self.encoder(image))), image)

    def decode_features(self, levels: Sequence[Tensor]) -> Float[Tensor, "b c h/2 w/2"]:
        """Merge the encoder's `levels`, at strides 2 to 32."""
        *skips, features = levels
        features = self.bottom(features)
        for level, skip in reversed(list(enumerate(skips))):
            features = F.interpolate(self.narrow[level](features), scale_factor=2)
            features = self.merge[level](torch.cat([crop_to_match(features, skip), skip], dim=1))
        return features
