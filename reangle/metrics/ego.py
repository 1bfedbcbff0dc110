"""Metrics for dense correspondences and joints."""

import torch
from jaxtyping import Float
from torch import Tensor

from reangle.body.chart import PART_COUNT, Chart
from reangle.metrics.images import Scores, iou
from reangle.views import EgoFrame, EgoPrediction

Joints = Float[Tensor, "b n 3"]


def score_frames(batch: EgoFrame, prediction: EgoPrediction, chart: Chart) -> dict[str, Scores]:
    """Return each frame's IUV and joint metrics, for the outputs that `prediction` has."""
    scores = {}
    if "parts" in prediction:
        scores["body_iou"] = iou(prediction["parts"][:, None], batch["parts"][:, None])
        scores["part_iou"] = part_iou(batch, prediction)
        scores["surface_error_cm"] = 100 * compute_surface_error(batch, prediction, chart)
    if "joints" in prediction:
        predicted, target = prediction["joints"], batch["joints"]
        scores["mpjpe_mm"] = 1000 * compute_mpjpe(predicted, target)
        scores["pa_mpjpe_mm"] = 1000 * compute_mpjpe(align_procrustes(predicted, target), target)
    return scores


def part_iou(batch: EgoFrame, prediction: EgoPrediction) -> Scores:
    """Return the mean IoU over each frame's ground-truth parts, ignoring unlabelled pixels."""
    known = (batch["labelled"] | (batch["parts"] == 0))[:, None]
    part_labels = torch.arange(1, PART_COUNT + 1, device=known.device)[:, None, None]
    predicted, target = (
        (p[:, None] == part_labels) & known for p in (prediction["parts"], batch["parts"])
    )
    ious = (predicted & target).sum((2, 3)) / (predicted | target).sum((2, 3))
    return ious.where(target.any((2, 3)), torch.nan).nanmean(1)


def compute_surface_error(batch: EgoFrame, prediction: EgoPrediction, chart: Chart) -> Scores:
    """Return the mean distance in metres between predicted and target points on the rest pose.

    Only labelled pixels that are predicted as foreground count.
    """
    errors = []
    for index, valid in enumerate(batch["labelled"] & (prediction["parts"] > 0)):
        predicted, target = (
            chart.surface_points(
                parts[index, valid].numpy(force=True), uv[:, valid].numpy(force=True)
            )
            for parts, uv in (
                (prediction["parts"], prediction["uv"][index]),
                (batch["parts"], batch["uv"][index] / 255),
            )
        )
        errors.append(torch.from_numpy(predicted - target).norm(dim=1).mean())
    return torch.stack(errors).to(batch["parts"].device)


def compute_mpjpe(predicted: Joints, target: Joints) -> Scores:
    """Return the mean per-joint position error, in the units of the inputs."""
    return (predicted - target).norm(dim=2).mean(1)


def align_procrustes(predicted: Joints, target: Joints) -> Joints:
    """Align `predicted` to `target` by a least-squares similarity transform without reflection."""
    centred, centroid = predicted - predicted.mean(1, keepdim=True), target.mean(1, keepdim=True)
    left, singular_values, right = torch.linalg.svd((centred.mT @ (target - centroid)).nan_to_num())
    signs = torch.ones_like(singular_values)
    signs[:, 2] = torch.linalg.det(left @ right).sign()
    scale = (singular_values * signs).sum(1) / centred.square().sum((1, 2))
    return scale[:, None, None] * centred @ (left * signs[:, None]) @ right + centroid
