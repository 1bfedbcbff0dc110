"""Metrics for novel-view predictions."""

import math

from reangle.metrics import images
from reangle.metrics.flow import flow_delta, flow_mse, flow_ncc
from reangle.metrics.images import Scores
from reangle.views import Prediction, ViewPair


def score_views(pair: ViewPair, prediction: Prediction) -> dict[str, Scores]:
    """Return every per-sample metric that `prediction` and `pair` support; NaN if undefined."""
    scores = {}
    if "image" in prediction and "target_image" in pair:
        image, target = prediction["image"].clamp(0, 1), pair["target_image"]
        scores["mse"] = images.mse(image, target)
        if "target_mask" in pair:
            scores["mse_person"] = images.mse(image, target, pair["target_mask"])
        scores["ssim"] = images.ssim(image, target)
        scores["psnr"] = images.psnr(image, target)
        scores["l1"] = images.l1(image, target)
        if "has_hidden_colour" in pair:
            is_shape_only = pair["has_hidden_colour"] == 0
            scores = {
                name: values.masked_fill(is_shape_only, math.nan) for name, values in scores.items()
            }
    if "flow" in prediction and "flow" in pair:
        flows = prediction["flow"], pair["flow"], pair["visible"]
        scores["flow_mse"] = flow_mse(*flows)
        scores["flow_delta_1.25"] = flow_delta(*flows)
        scores["flow_ncc"] = flow_ncc(*flows)
    if "mask" in prediction and "target_mask" in pair:
        scores["iou"] = images.iou(prediction["mask"], pair["target_mask"])
    if "depth" in prediction and "source_depth" in pair:
        depth = pair["source_depth"]
        valid = (depth > 0) * pair["source_mask"]
        scores["depth_l1_mm"] = 1000 * images.compute_masked_sample_means(
            (prediction["depth"] - depth).abs(), valid
        )
    if "joints" in prediction and "joints" in pair:
        distances, in_frame = (
            (prediction["joints"] - pair["joints"]).norm(dim=2),
            pair["joints_in_frame"],
        )
        scores["mpjpe_mm"] = 1000 * (distances * in_frame).sum(1) / in_frame.sum(1)
    return scores
