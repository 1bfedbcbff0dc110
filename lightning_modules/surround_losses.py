"""Surround's losses: shape from occluded depth; silhouette and colour via ground-truth flow."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from reangle.geometry.flow import build_pixel_grid, project_depth, warp_image
from reangle.geometry.masks import fill_outside_mask
from reangle.lightning_modules.base import Losses
from reangle.losses import (
    PerceptualLoss,
    compute_feature_distance,
    compute_gradient_loss,
    compute_masked_batch_mean,
    compute_masked_l1,
)
from reangle.methods.depth import DEPTH_UNIT_FRAME_WIDTHS, to_relative_depth
from reangle.methods.surround_colour import (
    LayerColours,
    blur_to_half_size,
    extract_fine_detail,
    transfer_texture,
)
from reangle.methods.surround_joints import encode_joints
from reangle.methods.surround_outputs import SurroundOutput, compute_photo_weight
from reangle.networks.joint_head import JointOutput, get_cell_centres
from reangle.views import ViewPair

# The photo's texture continues where the target has about as much contrast, in a similar colour.
MAX_CONTRAST_RATIO, MIN_CONTRAST, MAX_COLOUR_DIFFERENCE = 1.6, 0.003, 0.2
TEXTURE_GRID_SIZE = 16  # cells across the image; statistics are pooled over 2x2 cells


class LayerCorrespondence(NamedTuple):
    """Where each pixel of the target view lies among the source's layers."""

    flow: Float[Tensor, "b 2 h w"]
    layer: Int[Tensor, "b 1 h w"]
    hidden_weight: Float[Tensor, "b 1 h w"]  # weight of the predicted colour against the photo's

    def sample_layers(self, planes: Float[Tensor, "b 4 c h w"]) -> Float[Tensor, "b c h w"]:
        """Return the target view of per-layer `planes`."""
        # With the layers stacked vertically, one warp samples each pixel's own layer.
        offset = F.pad(self.layer * planes.shape[3], (0, 0, 0, 0, 1, 0))
        return warp_image(planes.transpose(1, 2).flatten(2, 3), self.flow + offset)


def project_target(batch: ViewPair) -> tuple[Float[Tensor, "b 2 h w"], Float[Tensor, "b 1 h w"]]:
    """Return each target pixel's flow to the source, and its z in the source's frame."""
    inverse = torch.linalg.inv_ex(batch["transform"]).inverse
    return project_depth(batch["target_depth"], batch["intrinsics"], inverse)


def compute_shape_errors(batch: ViewPair, output: SurroundOutput) -> Losses:
    """Return the unweighted errors of the depth layers, in units of relative depth."""
    depth = torch.cat([batch["source_depth"], batch["hidden_depth"]], 1)
    front, gap_start, gap_end, back = to_relative_depth(depth, batch).split(1, 1)
    valid = (batch["source_depth"] > 0) * (batch["hidden_depth"][:, 2:] > 0) * batch["source_mask"]
    gap = (batch["hidden_depth"][:, :1] > 0) * valid
    predicted_back = output.front + output.span
    thickness = torch.cat([gap_start - front, back - gap_end], 1)
    gap_error = F.binary_cross_entropy_with_logits(output.gap, gap, reduction="none")
    return {
        "front": compute_masked_l1(output.front, front, valid),
        "back": compute_masked_l1(predicted_back, back, valid),
        "span": compute_masked_l1(output.span, back - front, valid),
        "slope": compute_gradient_loss(output.front, front, valid)
        + 0.5 * compute_gradient_loss(predicted_back, back, valid),
        "gap": compute_masked_batch_mean(gap_error, valid),
        "thickness": compute_masked_l1(output.thickness, thickness, gap),
    }


def compute_silhouette_error(
    batch: ViewPair, output: SurroundOutput, flow: Tensor, depth: Tensor
) -> Tensor:
    """Return how far the points of every second target pixel lie outside the predicted shape.

    A thigh that points at the camera has few pixels in the source, but many from the side.
    """
    flow, depth = flow[..., ::2, ::2], depth[..., ::2, ::2]
    planes = torch.cat([output.front, output.span, batch["source_mask"]], 1)
    grid = build_pixel_grid(flow)
    front, span, inside = warp_image(planes, flow + grid, "nearest").split(1, 1)
    depth_offset = to_relative_depth(depth, batch, flow + 2 * grid) - front
    valid = inside * (batch["target_depth"][..., ::2, ::2] > 0)
    return compute_masked_batch_mean((-depth_offset).relu() + (depth_offset - span).relu(), valid)


def compute_joint_errors(batch: ViewPair, output: JointOutput) -> Losses:
    """Return the errors of the in-frame joints, and of the in-frame classification."""
    expected, in_frame = encode_joints(output, batch), batch["joints_in_frame"]
    weights = in_frame / in_frame.sum().clamp(min=1)
    error = (output.coordinates - expected).abs()
    centres = get_cell_centres(output.log_heatmaps)
    x, y = (-0.5 * (len(centres) * (centres - expected[..., :2, None])) ** 2).softmax(3).unbind(2)
    cross_entropy = -((output.log_heatmaps * x[:, :, None]).sum(3) * y).sum(2)
    return {
        "joint_xy": (error[..., :2].sum(2) / DEPTH_UNIT_FRAME_WIDTHS * weights).sum(),
        "joint_depth": (error[..., 2] * weights).sum(),
        "joint_heatmap": (cross_entropy * weights).sum(),
        "joint_in_frame": F.binary_cross_entropy_with_logits(output.in_frame_logits, in_frame),
    }


@torch.no_grad()
def match_layers(
    batch: ViewPair, front: Tensor, flow: Tensor, depth: Tensor, stride: int
) -> LayerCorrespondence:
    """Assign every `stride`-th target pixel to the nearest true layer along its source ray."""
    flow, depth, target_depth = (
        image[..., ::stride, ::stride] for image in (flow, depth, batch["target_depth"])
    )
    photo_weight = compute_photo_weight(front, batch["source_mask"])
    planes = torch.cat([batch["source_depth"], batch["hidden_depth"], photo_weight], 1)
    sampled = warp_image(planes, flow + (stride - 1) * build_pixel_grid(flow), "nearest")
    layer = (sampled[:, :4] - depth).abs().min(1, keepdim=True).indices
    hidden = (target_depth > 0) * (1 - sampled[:, 4:] * (layer == 0))
    if "has_hidden_colour" in batch:
        hidden = hidden * batch["has_hidden_colour"].view(-1, 1, 1, 1)
    return LayerCorrespondence((flow - (stride - 1) / 2) / stride, layer, hidden)


def compute_half_resolution_errors(
    batch: ViewPair, colours: LayerColours, photo: Tensor, correspondence: LayerCorrespondence
) -> Losses:
    """Return the L1 error of colour, and the error of classifying where texture continues."""
    with torch.no_grad():
        target = fill_outside_mask(batch["target_image"], batch["target_mask"])
        target_descriptor, source_descriptor = (
            _compute_texture_descriptor(target),
            warp_image(_compute_texture_descriptor(photo), correspondence.flow),
        )
        is_similar = (source_descriptor - target_descriptor)[:, :3].abs().amax(
            1, keepdim=True
        ) < MAX_COLOUR_DIFFERENCE
        shares_texture = is_similar & (
            source_descriptor[:, 3:] < MAX_CONTRAST_RATIO * target_descriptor[:, 3:] + MIN_CONTRAST
        )
    detailed = colours.colour + colours.photo_weight * extract_fine_detail(photo)[:, None]
    colour, logits = correspondence.sample_layers(
        torch.cat([detailed, colours.texture_logits], 2)
    ).split(3, 1)
    error = F.binary_cross_entropy_with_logits(logits, shares_texture.float(), reduction="none")
    return {
        "colour": compute_masked_l1(colour, target[..., ::2, ::2], correspondence.hidden_weight),
        "pattern": compute_masked_batch_mean(error, correspondence.hidden_weight),
    }


def compute_perceptual_errors(
    vgg: PerceptualLoss,
    target: Tensor,
    colours: LayerColours,
    photo: Tensor,
    correspondence: LayerCorrespondence,
) -> Losses:
    """Return VGG's feature distance, and that of its features' local means.

    The first sharpens what the photo determines, such as a hairline. The second is invariant to a
    pattern's phase, and trains only `texture_logits`, which select where texture is transferred.
    """
    with torch.autocast(target.device.type, enabled=False):
        textured = transfer_texture(
            colours.colour.detach(), photo, colours.texture_logits.sigmoid()
        )
        images = [
            torch.lerp(target, correspondence.sample_layers(layers), correspondence.hidden_weight)
            for layers in (colours.colour, textured)
        ]
    aligned_features, textured_features, target_features = map(
        vgg.extract_features, (*images, target)
    )
    return {
        "perceptual": compute_feature_distance(aligned_features, target_features),
        "pattern": compute_feature_distance(
            _pool_locally(textured_features), _pool_locally(target_features)
        ),
    }


def _pool_locally(features: list[Tensor]) -> list[Tensor]:
    cells = (F.avg_pool2d(level, max(level.shape[3] // TEXTURE_GRID_SIZE, 1)) for level in features)
    return [F.avg_pool2d(level, 2, 1) for level in cells]


def _compute_texture_descriptor(image: Tensor) -> Tensor:
    """Return the colour around each pixel, and the contrast of the fine detail there."""
    contrast = extract_fine_detail(image).abs().mean(1, keepdim=True)
    return torch.cat([blur_to_half_size(image), F.avg_pool2d(contrast, 5, 1, 2)], 1)
