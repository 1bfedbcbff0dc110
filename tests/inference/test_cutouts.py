import cv2
import numpy as np
import pytest
import torch

from reangle.geometry.cameras import Pinhole, look_at
from reangle.geometry.distortion import DistortedPinhole
from reangle.geometry.reprojection import Reprojection
from reangle.inference.cutouts import crop_cutout, quantize_cutout, reproject_cutout
from reangle.methods.rendernet import RenderNetOutput

EYE = 0, 1, 3
SOURCE = Pinhole.from_focal(96, 150, look_at(EYE, (0, 1, 0)))
LOGITS = (9 - np.hypot(*(np.indices((96, 96)).T - (40, 55)).T) / 2).astype(np.float32)[None]
NOISE = np.random.default_rng(0).normal(0.5, 2, (96, 96, 3)).astype(np.float32)
IMAGE = cv2.GaussianBlur(NOISE, (0, 0), 4).transpose(2, 0, 1)


def test_quantize_cutout_matches_to_rgba_and_clears_faint_background():
    image = NOISE.transpose(2, 0, 1)
    output = RenderNetOutput(torch.from_numpy(image[None]), torch.from_numpy(LOGITS[None]), None)
    expected = 255 * output.to_rgba()[0].permute(1, 2, 0).numpy()
    actual, is_visible = quantize_cutout(image, LOGITS), expected[..., 3] > 1.5
    assert abs(actual - expected)[is_visible].max() < 0.501
    assert not actual[~is_visible].any()


@pytest.mark.parametrize(
    "target",
    [
        Pinhole.from_focal(128, 400, look_at(EYE, (0.3, 1.2, 0))),  # magnified and cut off
        Pinhole.from_focal(64, 70, look_at(EYE, (0.5, 0.5, 0))),  # prefiltered
        Pinhole.from_focal(256, 130, look_at(EYE, (4, 1, 0))),  # partly behind `SOURCE`
        Pinhole.from_focal(64, 150, look_at(EYE, (0, 1, 9))),  # facing away
        DistortedPinhole(**vars(SOURCE), distortion=(-0.5, 0.1, 0, 0, 0)),
    ],
)
def test_reprojected_window_matches_reprojected_image(target):
    expected = Reprojection(SOURCE, target).warp_image(quantize_cutout(IMAGE, LOGITS))
    actual = reproject_cutout(*crop_cutout(IMAGE, LOGITS, SOURCE), target)
    is_prefiltered = Reprojection(SOURCE, target).prefilter_scale < 1  # on another pixel grid
    assert abs(actual.astype(int) - expected).max() <= (8 if is_prefiltered else 1)


def test_transparent_image_gives_transparent_view():
    view = reproject_cutout(*crop_cutout(IMAGE, LOGITS - 100, SOURCE), SOURCE)
    assert view.shape == (96, 96, 4)
    assert not view.any()
