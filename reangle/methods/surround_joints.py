"""Joints in the camera's frame, to and from the coordinates that `JointHead` predicts."""

import torch
from jaxtyping import Float
from torch import Tensor

from reangle.geometry.flow import split_intrinsics
from reangle.methods.depth import DEPTH_UNIT_FRAME_WIDTHS, get_forward_direction
from reangle.methods.view_model import compute_frame_width
from reangle.networks.joint_head import UPSAMPLING_FACTOR, JointOutput
from reangle.views import ViewPair

FEATURE_STRIDE_PX = 16


def encode_joints(output: JointOutput, batch: ViewPair) -> Float[Tensor, "b 24 3"]:
    """Convert `batch["joints"]` to the regression target of `output.coordinates`."""
    joints, (focal, centre) = batch["joints"], _get_heatmap_intrinsics(output, batch)
    xy = joints[..., :2] / joints[..., 2:].clamp(min=1e-3) * focal + centre
    horizontal_depth = (joints * get_forward_direction(batch)[:, None]).sum(2, keepdim=True)
    depth = (horizontal_depth - batch["distance"].view(-1, 1, 1)) / _get_depth_unit(batch)
    return torch.cat([xy, depth], 2)


def decode_joints(output: JointOutput, batch: ViewPair) -> Float[Tensor, "b 24 3"]:
    """Return the predicted joints in metres, in the frame of the camera in `batch`."""
    (xy, depth), (focal, centre) = (
        output.coordinates.split(2, 2),
        _get_heatmap_intrinsics(output, batch),
    )
    rays = torch.cat([(xy - centre) / focal, torch.ones_like(depth)], 2)
    horizontal_depth = batch["distance"].view(-1, 1, 1) + depth * _get_depth_unit(batch)
    return rays * horizontal_depth / (rays * get_forward_direction(batch)[:, None]).sum(2, True)


def _get_heatmap_intrinsics(output: JointOutput, batch: ViewPair) -> tuple[Tensor, Tensor]:
    """Return the focal lengths and the principal point, each (b, 1, 2), in heatmap widths."""
    width_px = output.log_heatmaps.shape[3] * FEATURE_STRIDE_PX / UPSAMPLING_FACTOR
    focal, centre = split_intrinsics(batch["intrinsics"][:, None])
    return focal / width_px, (centre + 0.5) / width_px


def _get_depth_unit(batch: ViewPair) -> Float[Tensor, "b 1 1"]:
    return DEPTH_UNIT_FRAME_WIDTHS * compute_frame_width(batch)[:, 0]
