"""Ego-DPNet (Hu et al., section 3.2): DensePose-RCNN with the full frame as its only region."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from reangle.body.chart import CHART_NAMES, PART_COUNT
from reangle.errors import ReangleError
from reangle.geometry.masks import select_indices
from reangle.networks.layers import build_conv_block, crop_to_match
from reangle.networks.pyramid import FeaturePyramid
from reangle.views import EgoFrame, EgoPrediction

# Per pixel: a foreground logit, a logit for each part, and U and V for each part.
OUTPUT_CHANNEL_COUNTS = 1, PART_COUNT, 2 * PART_COUNT
# The torso and face cover most of a frame, so limb pixels have a higher loss weight.
_PART_WEIGHTS = (0.0, 1, 1, *[3] * 20, 1, 1)


class EgoFeatures(NamedTuple):
    """The head's features at stride 4, and the encoder's at stride 32."""

    features: Float[Tensor, "b channels h/4 w/4"]
    deepest: Float[Tensor, "b c h/32 w/32"]


class EgoDPNet(nn.Module):
    """Predicts body parts and their UV coordinates (IUV) from an egocentric frame."""

    @dataclass
    class Config:
        backbone: str = "mobilenetv3_small_100.lamb_in1k"  # a timm ViT, or one with strides 4 to 32
        pyramid_width: int = 48  # channels of the feature pyramid
        head_width: int = 48  # channels of the IUV head
        head_layers: int = 2  # convolutions in the IUV head

        def __post_init__(self) -> None:
            for key in ("pyramid_width", "head_width", "head_layers"):
                if (value := getattr(self, key)) < 1:
                    raise ReangleError(f"module.model.{key}={value}: expected 1 or more")

    trained_on: Tensor
    part_weights: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.pyramid = FeaturePyramid(config.backbone, config.pyramid_width)
        widths = [config.pyramid_width] + [config.head_width] * config.head_layers
        self.head = nn.Sequential(*map(build_conv_block, widths[:-1], widths[1:], strict=True))
        self.out = nn.ConvTranspose2d(config.head_width, sum(OUTPUT_CHANNEL_COUNTS), 4, 2, 1)
        for parameter in self.out.parameters():
            nn.init.zeros_(parameter)
        # The image size and chart depend on the data, so they are in the state dict.
        self.register_buffer("trained_on", torch.zeros(2, dtype=torch.long))
        self.register_buffer("part_weights", torch.tensor(_PART_WEIGHTS), persistent=False)

    def record_data_metadata(self, size: int, chart: str) -> None:
        """Store the training data's image `size` in pixels and its `chart` name."""
        self.trained_on.copy_(torch.tensor([size, CHART_NAMES.index(chart)]))

    @property
    def size(self) -> int:
        return int(self.trained_on[0])

    @property
    def chart(self) -> str:
        return CHART_NAMES[int(self.trained_on[1])]

    def forward(self, image: UInt8[Tensor, "b 3 h w"]) -> EgoFeatures:
        features, deepest = self.pyramid((image.float() - 115) / 57)
        return EgoFeatures(self.head(features), deepest)

    def predict_maps(
        self, features: Float[Tensor, "b channels h/4 w/4"]
    ) -> Float[Tensor, "b 73 h/2 w/2"]:
        """Return the output maps, with channels as in `OUTPUT_CHANNEL_COUNTS`."""
        return self.out(features)

    def compute_losses(
        self, features: Float[Tensor, "b channels h/4 w/4"], batch: EgoFrame
    ) -> dict[str, Tensor]:
        """Return the foreground and part cross-entropies, and the target part's L1 UV error.

        Each cell of the maps is compared with all four of its pixels, so no label is skipped.
        """
        weight, bias = self.out.parameters()
        body_logits = F.conv_transpose2d(features, weight[:, :1], bias[:1], 2, 1)
        on_body = (batch["parts"] > 0)[:, None].float()
        labels = torch.cat([(batch["parts"] * batch["labelled"])[:, None], batch["uv"]], 1)
        maps, labels = self._predict_labelled_patches(features, labels)
        _, logits, uv = maps.split(OUTPUT_CHANNEL_COUNTS, 1)
        parts, target_uv = F.pixel_unshuffle(labels, 2).split([4, 8], 1)
        weights, index = self.part_weights[parts.long()], (parts.long() - 1).clamp(min=0)
        weights = weights / weights.sum().clamp(min=1)
        uv_errors = _gather_part_uv(uv, index) - target_uv / 255
        return {
            "body": F.binary_cross_entropy_with_logits(
                upsample_maps(body_logits, on_body), on_body
            ),
            "parts": -(logits.float().log_softmax(1).gather(1, index) * weights).sum(),
            "uv": (uv_errors.abs() * weights.repeat(1, 2, 1, 1)).sum() / 2,
        }

    def _predict_labelled_patches(
        self, features: Float[Tensor, "b channels rows columns"], labels: UInt8[Tensor, "b 3 h w"]
    ) -> tuple[Float[Tensor, "n 73 2 2"], UInt8[Tensor, "n 3 4 4"]]:
        """Return the maps and `labels` of the labelled patches. Full maps double the step time.

        Four adjacent feature vectors determine the four map cells between them.
        """
        _, width, rows, columns = features.shape
        margins = 2, 4 * columns + 2 - labels.shape[3], 2, 4 * rows + 2 - labels.shape[2]
        patches = F.pad(labels, margins).unfold(2, 4, 4).unfold(3, 4, 4).permute(0, 2, 3, 1, 4, 5)
        frame_index, row, column = select_indices(patches[:, :, :, 0].flatten(3).any(3))
        corner_indices = (frame_index * (rows + 2) + row) * (columns + 2) + column
        neighbour_indices = corner_indices[:, None] + corner_indices.new_tensor(
            [columns + 3, columns + 2, 1, 0]
        )
        padded = F.pad(features, (1, 1, 1, 1)).permute(0, 2, 3, 1).reshape(-1, width)
        neighbours = padded.index_select(0, neighbour_indices.flatten()).view(-1, 2, 2, width)
        weight, bias = self.out.parameters()
        kernel = weight.unflatten(3, (2, 2)).unflatten(2, (2, 2))
        maps = torch.einsum("nijc,coiyjx->noyx", neighbours, kernel) + bias[:, None, None]
        return maps, patches[frame_index, row, column]


def upsample_maps(
    maps: Float[Tensor, "b c h/2 w/2"], reference: Tensor
) -> Float[Tensor, "b c h w"]:
    """Upsample `maps` bilinearly by 2, and crop them to the size of `reference`."""
    return crop_to_match(F.interpolate(maps.float(), scale_factor=2, mode="bilinear"), reference)


def decode_iuv(maps: Float[Tensor, "b 73 h w"]) -> EgoPrediction:
    """Return each pixel's most probable part (0 for background), and its UV in [0, 1]."""
    body_logits, logits, uv = maps.split(OUTPUT_CHANNEL_COUNTS, 1)
    index, on_body = logits.max(1, keepdim=True).indices, body_logits > 0
    parts = ((index + 1) * on_body)[:, 0].byte()
    return {"parts": parts, "uv": _gather_part_uv(uv, index).clamp(0, 1) * on_body}


def _gather_part_uv(uv: Float[Tensor, "b 48 h w"], index: Tensor) -> Float[Tensor, "b 2*n h w"]:
    return 0.5 + uv.gather(1, torch.cat([index, index + PART_COUNT], 1)).float()
