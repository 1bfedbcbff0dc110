"""RGB panels of predictions and their targets, for side-by-side logging."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor
from torchvision.utils import flow_to_image

from reangle.body.chart import Chart
from reangle.formats.iuv import IUV
from reangle.geometry.fisheye import model_lens
from reangle.io.pixels import quantize_array
from reangle.metrics.avatars import END_TO_END, GIVEN_POSE, AvatarPredictions
from reangle.metrics.images import Images, Masks, compute_masked_sample_means
from reangle.views import AvatarView, EgoFrame, EgoPrediction, Prediction, ViewPair
from reangle.visualization.overlays import overlay_iuv, overlay_skeleton

_DEPTH_RANGE_M = 0.8  # depth interval that the colour map spans


def build_view_panels(pair: ViewPair, prediction: Prediction) -> dict[str, Images]:
    """Return named panels for each output that has a label in `pair`.

    The dashboard requires the keys `source`, `target` and `prediction`.
    """
    panels = {}
    if "source_image" in pair:
        panels["source"] = pair["source_image"]
    if "image" in prediction and "target_image" in pair:
        panels["target"] = pair["target_image"]
        panels["prediction"] = prediction["image"]
    if "flow" in prediction and "flow" in pair:
        visible, predicted_mask = pair["visible"], prediction.get("mask", 1)
        # One call, so that both panels have the same colour scale.
        flows = torch.cat([pair["flow"] * visible, prediction["flow"] * predicted_mask])
        target_colours, predicted_colours = colourise_flow(flows).chunk(2)
        panels["true_flow"] = target_colours * visible
        panels["flow"] = predicted_colours * predicted_mask
    if "mask" in prediction and "target_mask" in pair:
        mask, target = prediction["mask"], pair["target_mask"]
        # False positives are red and false negatives are blue.
        panels["mask"] = torch.cat([mask, mask * target, target], 1)
    if "depth" in prediction and "source_depth" in pair:
        valid = (pair["source_depth"] > 0) * pair["source_mask"]
        mean_depth = compute_masked_sample_means(pair["source_depth"], valid)[:, None, None, None]
        panels["true_depth"] = colourise_depth(pair["source_depth"] - mean_depth) * valid
        panels["depth"] = colourise_depth(prediction["depth"] - mean_depth) * pair["source_mask"]
    return panels


def visualise_frames(batch: EgoFrame, prediction: EgoPrediction, chart: Chart) -> dict[str, Images]:
    """Return `source`, `target` and `prediction` panels, with IUV and skeleton overlays."""
    images = batch["image"].permute(0, 2, 3, 1).numpy(force=True)

    def draw_overlays(labels: dict[str, np.ndarray]) -> Images:
        panels = []
        for index, image in enumerate(images):
            if "parts" in prediction:
                image = overlay_iuv(
                    image, IUV(labels["parts"][index], labels["uv"][index], chart.name)
                )
            if "joints" in prediction:
                image = overlay_skeleton(image, labels["joints"][index], model_lens(len(image)))
            panels.append(image)
        return torch.from_numpy(np.stack(panels)).permute(0, 3, 1, 2) / 255

    target, predicted = (
        {name: value.numpy(force=True) for name, value in labels.items() if torch.is_tensor(value)}
        for labels in (batch, prediction)
    )
    if "uv" in predicted:
        predicted["uv"] = quantize_array(predicted["uv"])
    return {
        "source": batch["image"] / 255,
        "target": draw_overlays(target),
        "prediction": draw_overlays(predicted),
    }


def visualise_avatars(batch: AvatarView, avatars: AvatarPredictions) -> dict[str, Images]:
    """Return named panels of the inputs, the target and the rendered avatars.

    The dashboard requires the keys `source`, `target` and `prediction`.
    """
    panels, target = {}, batch["image"] / 255
    if "ego_image" in batch:
        panels["source"] = F.interpolate(batch["ego_image"] / 255, target.shape[2:], mode="area")
    panels["pose"] = torch.cat([10 * batch["parts"][:, None], batch["uv"]], 1) / 255
    panels["target"] = target
    panels["prediction"] = avatars[GIVEN_POSE][:, :3]
    if END_TO_END in avatars:
        panels[END_TO_END] = avatars[END_TO_END][:, :3]
    return panels


def colourise_flow(flow: Float[Tensor, "b 2 h w"]) -> Images:
    """Map direction to hue and magnitude to saturation, normalised by the batch's maximum."""
    return flow_to_image(flow.float().nan_to_num(0, 0, 0)) / 255


def colourise_depth(relative_depth: Masks) -> Images:
    """Map `relative_depth`, in metres, to hue: negative (near) is red and positive is blue."""
    hue = (relative_depth / _DEPTH_RANGE_M + 0.5).clamp(0, 1) * math.pi * 4 / 3
    primaries = torch.arange(3, device=hue.device)[:, None, None] * math.pi * 2 / 3
    return 0.5 + 0.5 * torch.cos(hue - primaries)
