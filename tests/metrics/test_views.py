import pytest
import torch

from reangle.callbacks.metrics import EvaluationResult
from reangle.metrics import is_higher_better
from reangle.metrics.views import score_views


def build_row_image(*pixels):
    """Return a batch of one image, one pixel high."""
    return torch.tensor(pixels, dtype=torch.float).reshape(len(pixels), -1).T[None, :, None]


def test_flow_metrics_use_only_visible_pixels():
    pair = {
        "flow": build_row_image((3, 4), (10, 0), (0, 5), (1, 1)),
        "visible": build_row_image(1, 1, 1, 0),
    }
    scores = score_views(pair, {"flow": build_row_image((4, 3), (13, 0), (0, -5), (99, 99))})
    assert {name: score.item() for name, score in scores.items()} == pytest.approx(
        {
            "flow_mse": (2 + 9 + 100) / 3,
            "flow_delta_1.25": 2 / 3,
            "flow_ncc": (24 + 130 - 25) / (150 * 219) ** 0.5,
        }
    )


def test_score_views_computes_iou_and_valid_depth_error():
    pair = {
        "target_mask": build_row_image(1, 1, 0),
        "source_mask": build_row_image(1, 1, 0),
        "source_depth": build_row_image(2, 0, 3),
    }
    scores = score_views(
        pair, {"mask": build_row_image(0, 1, 1), "depth": build_row_image(2.25, 9, 9)}
    )
    assert {name: score.item() for name, score in scores.items()} == {
        "iou": pytest.approx(1 / 3),
        "depth_l1_mm": 250,
    }


def test_mean_excludes_sample_without_visible_pixels():
    flow = torch.ones(2, 2, 1, 1)
    visible = torch.tensor([1.0, 0]).reshape(2, 1, 1, 1)
    errors = score_views({"flow": flow, "visible": visible}, {"flow": 2 * flow})["flow_mse"]
    rows = {index: {"flow_mse": error} for index, error in enumerate(errors.tolist())}
    assert EvaluationResult(rows, "").means == {"flow_mse": 2}


def test_is_higher_better_follows_metric_name():
    assert all(map(is_higher_better, ["ssim", "val/psnr", "flow_delta_1.25", "part_iou"]))
    assert all(map(is_higher_better, ["val_acc", "val/f1"]))
    assert not any(map(is_higher_better, ["mse", "lpips_vgg", "l1", "flow_mse", "mpjpe_mm"]))
