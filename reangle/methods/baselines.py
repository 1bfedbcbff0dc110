"""The baselines in table 1 of Zhu et al. (2018)."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from reangle.methods.mask import MaskTransformer, apply_closing
from reangle.methods.view_model import (
    VIEW_ENCODING_SIZE,
    ViewModel,
    concat_channels_last,
    encode_view,
    encode_view_planes,
    get_flow_scale,
    warp_source,
)
from reangle.networks.bottleneck import BottleneckNet
from reangle.networks.rednet import REDNet
from reangle.views import Prediction, ViewPair

FOREGROUND_THRESHOLD = 8 / 255  # a generated pixel is never exactly black


@dataclass
class BottleneckConfig:
    """The architecture of a `BottleneckNet`."""

    size: int = 128  # image size in pixels
    # channels at each downsampling stage
    widths: list[int] = field(default_factory=lambda: [16, 32, 64, 96, 128])
    latent: int = 512  # width of the fully connected layers

    def build_network(self, output_channels: int) -> BottleneckNet:
        """Build a `BottleneckNet` that is conditioned on `encode_view`."""
        return BottleneckNet(
            self.size, VIEW_ENCODING_SIZE, output_channels, self.widths, self.latent
        )


def _build_encoder_inputs(batch: ViewPair) -> tuple[Tensor, Tensor]:
    """Return the source image and the view encoding.

    The background is -2, outside the foreground's 0 to 2, so black clothes keep a silhouette.
    """
    return concat_channels_last(
        2 * batch["source_image"] + 2 * (batch["source_mask"] - 1)
    ), encode_view(batch)


def _build_prediction(image: Float[Tensor, "b 3 h w"]) -> Prediction:
    """Clamp `image` and threshold it into a mask, for methods that predict no mask."""
    image = image.clamp(0, 1)
    return {"image": image, "mask": (image.amax(1, keepdim=True) > FOREGROUND_THRESHOLD).float()}


class EncoderDecoder(ViewModel):
    """EDN (Tatarchenko et al., 2016), which regresses the target image directly."""

    Config = BottleneckConfig

    def __init__(self, config: BottleneckConfig) -> None:
        super().__init__()
        self.config = config
        self.net = config.build_network(3)

    def generate_image(self, batch: ViewPair) -> Float[Tensor, "b 3 h w"]:
        """Return the target image, not clamped to [0, 1]."""
        return self.net(*_build_encoder_inputs(batch))

    def forward(self, batch: ViewPair) -> Prediction:
        return _build_prediction(self.generate_image(batch))


class FlowOutputs(NamedTuple):
    """The backward flow in pixels, and the logits of the target's mask and visibility."""

    flow: Float[Tensor, "b 2 h w"]
    mask_logits: Float[Tensor, "b 1 h w"]
    visibility_logits: Float[Tensor, "b 1 h w"] | None


class AppearanceFlow(ViewModel):
    """VSAP (Zhou et al., 2016), which predicts backward flow and a mask without depth."""

    @dataclass
    class Config(BottleneckConfig):
        mask_transformer: bool = False  # "+M" in table 1; replaces the per-pixel classifier
        # channels at each level of the mask transformer
        mask_widths: list[int] = field(default_factory=lambda: [12, 24, 32, 48, 64])
        mask_layers: int = 2  # convolutions at each level of the mask transformer
        visibility: bool = False  # also predict visibility, as DOAFN (TVSN's first stage) does

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.flow_net = config.build_network(2 + config.visibility)
        self.mask_net = (
            MaskTransformer(0, config.mask_widths, config.mask_layers)
            if config.mask_transformer
            else config.build_network(1)
        )

    def predict_flow_outputs(self, batch: ViewPair) -> FlowOutputs:
        """Return the flow and the logits, before warping and thresholding."""
        config, inputs = self.config, _build_encoder_inputs(batch)
        output = self.flow_net(*inputs)
        logits = self.mask_net(batch) if config.mask_transformer else self.mask_net(*inputs)
        visibility = output[:, 2:] if config.visibility else None
        return FlowOutputs(output[:, :2] * get_flow_scale(output), logits, visibility)

    def forward(self, batch: ViewPair) -> Prediction:
        output = self.predict_flow_outputs(batch)
        mask = (output.mask_logits > 0).float()
        mask = apply_closing(mask) if self.config.mask_transformer else mask
        return {"image": warp_source(batch, output.flow) * mask, "mask": mask, "flow": output.flow}


@dataclass
class CompletionConfig:
    """The architecture of TVSN's completion network."""

    widths: list[int] = field(default_factory=lambda: [16, 32, 48, 64])  # channels at each level
    layers: int = 2  # convolutions at each level


class TransformationGrounded(ViewModel):
    """TVSN (Park et al., 2017): warps the pixels that DOAFN predicts visible, inpaints the rest."""

    @dataclass
    class Config:
        size: int  # image size in pixels
        doafn: AppearanceFlow.Config  # the first stage; requires visibility=true
        completion: CompletionConfig  # the second stage

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, completion = config, config.completion
        self.doafn = AppearanceFlow(config.doafn)
        self.completion_net = REDNet(
            8 + VIEW_ENCODING_SIZE, 3, completion.widths, completion.layers
        )

    def generate_image(self, batch: ViewPair) -> Float[Tensor, "b 3 h w"]:
        """Return the target image, not clamped to [0, 1]. No gradient reaches DOAFN."""
        with torch.no_grad():
            flow, mask_logits, visibility_logits = self.doafn.predict_flow_outputs(batch)
            assert visibility_logits is not None
            mask, visible = mask_logits.sigmoid(), visibility_logits.sigmoid()
            warped = warp_source(batch, flow) * mask * visible
        inputs = concat_channels_last(
            warped, mask, visible, batch["source_image"], encode_view_planes(batch)
        )
        return warped + self.completion_net(inputs)

    def forward(self, batch: ViewPair) -> Prediction:
        return _build_prediction(self.generate_image(batch))
