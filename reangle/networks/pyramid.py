"""A feature pyramid network (Lin et al., 2017) that outputs its finest level."""

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from reangle.networks import backbones
from reangle.networks.layers import build_conv_block, crop_to_match


class FeaturePyramid(nn.Module):
    """Returns `width` merged channels at stride 4, and the encoder's features at stride 32."""

    def __init__(self, backbone: str, width: int) -> None:
        super().__init__()
        self.backbone_name = backbone
        self.encoder = backbones.build_backbone(backbone)
        channels = self.encoder.channel_counts[-4:]
        self.lateral = nn.ModuleList(
            build_conv_block(count, width, kernel_size=1) for count in channels
        )
        self.smooth = nn.ModuleList(build_conv_block(width, width) for _ in channels[1:])
        self.deepest_channel_count = channels[-1]

    def load_pretrained(self) -> None:
        """Load the encoder's pretrained weights."""
        self.encoder.load_state_dict(
            backbones.build_backbone(self.backbone_name, pretrained=True).state_dict()
        )

    def forward(
        self, image: Float[Tensor, "b 3 h w"]
    ) -> tuple[Float[Tensor, "b width h/4 w/4"], Float[Tensor, "b c h/32 w/32"]]:
        levels = self.encoder(image)[-4:]
        features = self.lateral[-1](levels[-1])
        for level in (2, 1, 0):
            coarse = F.interpolate(self.smooth[level](features), scale_factor=2)
            features = self.lateral[level](levels[level]) + crop_to_match(coarse, levels[level])
        return features, levels[-1]
