"""The depth prediction network (Zhu et al., section 3.1)."""

from dataclasses import dataclass, field

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from reangle.geometry.flow import build_pixel_grid, split_intrinsics
from reangle.methods.view_model import compute_frame_width, concat_channels_last
from reangle.networks.unet import UNet
from reangle.views import ViewPair

DEPTH_UNIT_FRAME_WIDTHS = 0.1  # one unit of relative depth, in frame widths


class DepthNet(nn.Module):
    """Predicts each pixel's depth relative to the rotation axis; see `to_relative_depth`."""

    @dataclass
    class Config:
        size: int = 128  # training image size in pixels
        backbone: str = "mobilenetv3_small_100.lamb_in1k"  # a timm ViT, or a model with five scales
        # decoder channels at strides 2 to 32
        widths: list[int] = field(default_factory=lambda: [16, 24, 48, 64, 96])

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.net = UNet(config.backbone, 4, 1, config.widths)

    def forward(self, batch: ViewPair) -> Float[Tensor, "b 1 h w"]:
        """Return the source view's z in metres, 0 outside its mask."""
        return to_metric_depth(self.net(build_encoder_input(batch)), batch) * batch["source_mask"]


def build_encoder_input(batch: ViewPair) -> Float[Tensor, "b 4 h w"]:
    """Concatenate the source image, masked and with ImageNet's normalisation, and its mask."""
    mask = batch["source_mask"]
    return concat_channels_last((batch["source_image"] - 0.45) / 0.225 * mask, mask)


def to_metric_depth(
    relative_depth: Float[Tensor, "b c h w"], batch: ViewPair
) -> Float[Tensor, "b c h w"]:
    """Convert relative depth to z in metres: the inverse of `to_relative_depth`."""
    offset = DEPTH_UNIT_FRAME_WIDTHS * relative_depth * compute_frame_width(batch)
    horizontal_depth = batch["distance"].view(-1, 1, 1, 1) + offset
    return horizontal_depth / _compute_depth_ratio(batch, build_pixel_grid(relative_depth))


def to_relative_depth(
    depth: Float[Tensor, "b c h w"], batch: ViewPair, pixels: Float[Tensor, "b 2 h w"] | None = None
) -> Float[Tensor, "b c h w"]:
    """Convert z to relative depth: horizontal, from the rotation axis, and scale-invariant.

    An upright person thus has the same values under any pitch of the camera. `pixels` are the
    source coordinates of each value of `depth`, if it is not on the source's grid.
    """
    ratio = _compute_depth_ratio(batch, build_pixel_grid(depth) if pixels is None else pixels)
    return (depth * ratio - batch["distance"].view(-1, 1, 1, 1)) / (
        DEPTH_UNIT_FRAME_WIDTHS * compute_frame_width(batch)
    )


def get_forward_direction(batch: ViewPair) -> Float[Tensor, "b 3"]:
    """Return the horizontal unit vector along which each camera looks, in its own frame."""
    optical_axis = batch["intrinsics"][:, 2]
    if "up" not in batch:
        return optical_axis
    return F.normalize(optical_axis - batch["up"] * batch["up"][:, 2:], dim=1)


def _compute_depth_ratio(batch: ViewPair, pixels: Float[Tensor, "*b 2 h w"]) -> Tensor | float:
    """Return horizontal depth over z, along the ray through each of `pixels`."""
    if "up" not in batch:
        return 1.0
    forward = get_forward_direction(batch)[..., None, None]
    focal, centre = split_intrinsics(batch["intrinsics"])
    rays = (pixels - centre[..., None, None]) / focal[..., None, None]
    return ((rays * forward[:, :2]).sum(1, keepdim=True) + forward[:, 2:]).clamp(min=0.1)
