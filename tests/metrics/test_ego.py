import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from reangle.body.chart import open_chart
from reangle.metrics.ego import align_procrustes, compute_mpjpe, compute_surface_error, part_iou


@pytest.mark.parametrize("mirror", [1, -1])
def test_procrustes_matches_scipy_without_reflection(mirror):
    rng = np.random.default_rng(0)
    target = rng.normal(size=(15, 3))
    predicted = (
        1.7 * Rotation.random(rng=rng).apply(mirror * target + rng.normal(0, 0.1, (15, 3))) + 2
    )
    a, b = predicted - predicted.mean(0), target - target.mean(0)
    rotated = Rotation.align_vectors(b, a)[0].apply(a)
    expected = np.linalg.norm(rotated * (rotated * b).sum() / (a**2).sum() - b, axis=1).mean()
    predicted, target = torch.tensor(predicted[None]), torch.tensor(target[None])
    assert compute_mpjpe(align_procrustes(predicted, target), target).item() == pytest.approx(
        expected
    )


def test_part_iou_averages_present_parts_and_ignores_unlabelled_pixels():
    target, predicted = torch.tensor([[[0, 2, 2, 3, 1]]]), torch.tensor([[[2, 2, 3, 3, 3]]])
    batch = {"parts": target, "labelled": target > 1}
    assert part_iou(batch, {"parts": predicted}).item() == pytest.approx((1 / 3 + 1 / 2) / 2)


def test_surface_error_equals_distance_on_template():
    chart = open_chart()
    faces = [np.flatnonzero(chart.parts == part)[50] for part in (2, 3)]
    points = chart.body.template[chart.faces[faces]].mean(1)
    target, predicted = (
        torch.tensor(chart.uv[faces].mean(1)).view(2, 1, 2, 1, 1).expand(2, 1, 2, 1, 2)
    )
    batch = {
        "parts": torch.tensor([[[2, 2]]]),
        "uv": 255 * target,
        "labelled": torch.ones(1, 1, 2) > 0,
    }
    error = compute_surface_error(
        batch, {"parts": torch.tensor([[[3, 0]]]), "uv": predicted}, chart
    )
    assert error.item() == pytest.approx(np.linalg.norm(points[0] - points[1]), abs=2e-3)
