import cv2
import numpy as np
import pytest
import torch

from reangle.geometry.cropping import Crop
from reangle.geometry.masks import fill_outside_mask
from reangle.inference.preprocessing import crop_to_rgba, fill_transparent


@pytest.mark.parametrize("size", [24, 37])
def test_fill_transparent_matches_the_tensor_fill(size):
    rng = np.random.default_rng(0)
    colour, alpha = rng.random((size, size, 3), "f4"), np.zeros((size, size, 1), "f4")
    alpha[10:, 5:12] = rng.random((size - 10, 7, 1))
    tensors = (torch.tensor(array).permute(2, 0, 1)[None] for array in (colour, alpha))
    expected = fill_outside_mask(*tensors)[0].permute(1, 2, 0)
    actual = fill_transparent(np.dstack([colour * alpha, alpha]))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("left", "top"), [(2, 3), (-4, 3), (2, -5), (-1, 15)])
def test_crop_to_rgba_pads_a_crop_that_leaves_the_image(left, top):
    colour = np.random.default_rng(0).integers(256, size=(20, 10, 3), dtype=np.uint8)
    matte = np.full((20, 10), 255, np.uint8)
    padded = np.pad(cv2.merge([colour, matte]), [(12, 12), (12, 12), (0, 0)])
    expected = padded[12 + top : 24 + top, 12 + left : 24 + left]
    np.testing.assert_array_equal(crop_to_rgba(colour, matte, Crop(left, top, 12), 12), expected)
