import cv2
import numpy as np
import pytest
import torch

from reangle.captures.exposure import estimate_camera_gains
from reangle.datamodules.capture import CaptureDataModule


def build_view(part_indices, gain):
    """Return a view of `part_indices`, whose brightness increases with the index."""
    parts = np.resize(np.array(part_indices, np.uint8), (12, 12))
    image = np.multiply.outer(gain, 60.0 + 20 * parts).astype(np.uint8)
    uv = np.zeros((2, 12, 12), np.uint8)
    return {"image": image, "mask": np.full((1, 12, 12), 255, np.uint8), "parts": parts, "uv": uv}


def test_gains_depend_only_on_shared_parts():
    exposures = np.array([[0.8, 1, 1.25], [1.25, 1, 1], [1, 1, 0.8], [1.1, 1.1, 1.1]])
    parts_by_camera = [1, 2], [2, 3], [3, 4], [5]
    gains = estimate_camera_gains(
        [[view] for view in map(build_view, parts_by_camera, exposures, strict=True)]
    )
    assert gains[:3] == pytest.approx(1 / exposures[:3], rel=0.03)
    assert gains[3] == pytest.approx(1, rel=0.01)


def test_match_exposure_equalises_training_views_only(writer):
    directory = writer.write_reangle()
    for path in map(str, directory.glob("images/b/*.png")):
        cv2.imwrite(path, cv2.convertScaleAbs(cv2.imread(path), alpha=0.7))
    config = {"folder": str(directory), "size": 48, "every": 7, "ego": False}
    original, matched = (CaptureDataModule(config | {"match_exposure": m}) for m in (False, True))

    def compute_red_ratio(data):
        data.build_caches()
        first, second = (data.sample("train", index) for index in (0, 1))
        return first["image"][0].max() / second["image"][0].max()

    assert compute_red_ratio(original) == pytest.approx(1 / 0.7, rel=0.05)
    assert compute_red_ratio(matched) == pytest.approx(1, rel=0.05)
    for split, index in (("val", 1), ("test", 0)):
        assert torch.equal(*(data.sample(split, index)["image"] for data in (original, matched)))
