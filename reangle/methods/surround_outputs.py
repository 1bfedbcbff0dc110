"""The outputs of Surround's network, and the layers of depth and colour that they define."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from reangle.methods.depth import DEPTH_UNIT_FRAME_WIDTHS, to_metric_depth
from reangle.methods.surround_colour import LAYER_COUNT, ColourPlanes, LayerColours, apply_ramp
from reangle.networks.joint_head import JointOutput
from reangle.views import ViewPair

# front slopes over which the photo's weight falls to 0, to avoid streaks
STEEP_SLOPE_RANGE = 1.5, 4.0
DEPTH_EDGE_THRESHOLD_PX = 6.0  # a larger depth range in a 3x3 window is an edge

LayerTensors = tuple[Float[Tensor, "b 4 h w"], Float[Tensor, "b 4 h w 3"], Float[Tensor, "b 4 h w"]]


class SurroundOutput(NamedTuple):
    """Depths are relative (`to_relative_depth`). `colours` and `photo` may have fewer samples."""

    front: Float[Tensor, "b 1 h w"]
    span: Float[Tensor, "b 1 h w"]  # from the front to the back
    gap: Float[Tensor, "b 1 h w"]  # logit that the ray crosses two solids, such as arm and chest
    thickness: Float[Tensor, "b 2 h w"]  # of the near and the far solid
    colours: LayerColours
    photo: Float[Tensor, "b 3 h w"]  # the source image with its background inpainted
    camera: Float[Tensor, "b parameters"]  # the first 3, or all 5, of `encode_camera`
    joints: JointOutput | None


def compute_photo_weight(
    front: Float[Tensor, "b 1 h w"], mask: Float[Tensor, "b 1 h w"]
) -> Float[Tensor, "b 1 h w"]:
    """Return 1 where `front` faces the camera, falling to 0 on steep slopes and contours."""
    low, high = STEEP_SLOPE_RANGE
    depth = front * (DEPTH_UNIT_FRAME_WIDTHS * front.shape[-1])
    padded = F.pad(torch.where(mask > 0, depth, depth + 2 * high), (1, 1, 1, 1), "replicate")
    neighbours = padded[..., 1:-1, 2:], padded[..., 1:-1, :-2], padded[..., 2:, 1:-1]
    slope = torch.stack([*neighbours, padded[..., :-2, 1:-1]]).amax(0) - depth
    return apply_ramp(slope, high, low) * mask


def compute_layer_tensors(
    output: SurroundOutput, planes: ColourPlanes, batch: ViewPair
) -> LayerTensors:
    """Return the fields of `Layers`, with depth as z in metres in the frame of each camera.

    `planes` are the colour head's `base` and `gain`.
    """
    mask, (base, gain) = batch["source_mask"], planes
    front_weight = compute_photo_weight(output.front, mask)
    photo_weight = F.pad(front_weight, (0, 0, 0, 0, 0, LAYER_COUNT - 1))[:, :, None]
    base, gain = base * (1 - photo_weight), gain + photo_weight * (1 - gain)

    front = _sharpen_depth_edges(output.front, mask)
    back = torch.maximum(front, -_sharpen_depth_edges(-output.front - output.span, mask))
    near, far = output.thickness.split(1, 1)
    is_separated = (output.gap > 0) & (front + near < back - far)
    inner = (
        torch.where(is_separated, front + near, back),
        torch.where(is_separated, back - far, front),
    )
    depth = to_metric_depth(torch.cat([front, *inner, back], 1), batch)
    return depth, base.permute(0, 1, 3, 4, 2).contiguous(), gain[:, :, 0]


def _sharpen_depth_edges(relative_depth: Tensor, mask: Tensor) -> Tensor:
    """Snap each pixel at a depth edge to the nearer extreme, since regression blurs edges."""
    minimum = -F.max_pool2d(torch.where(mask > 0, -relative_depth, -1e4), 3, 1, 1)
    maximum = F.max_pool2d(torch.where(mask > 0, relative_depth, -1e4), 3, 1, 1)
    depth_range_px = (maximum - minimum) * (DEPTH_UNIT_FRAME_WIDTHS * relative_depth.shape[-1])
    is_edge = depth_range_px > DEPTH_EDGE_THRESHOLD_PX
    return torch.where(
        is_edge,
        torch.where(2 * relative_depth < minimum + maximum, minimum, maximum),
        relative_depth,
    )
