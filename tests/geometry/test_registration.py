import cv2
import numpy as np
import torch

from reangle.geometry.registration import MAX_DISPLACEMENT_FRACTION, register_images


def build_textured_rectangle(size=96):
    noise = np.random.default_rng(0).random((size // 6, size // 6, 3), np.float32)
    rgba = torch.ones(1, 4, size, size)
    rgba[0, :3] = torch.from_numpy(cv2.resize(noise, (size, size))).permute(2, 0, 1)
    mask = torch.zeros(size, size)
    mask[size // 8 : -size // 8, size // 3 : -size // 3] = 1
    return rgba * mask


def test_register_images_removes_opposite_shifts_of_two_regions():
    reference = build_textured_rectangle()
    image = torch.cat([reference[..., :48, :].roll(2, 3), reference[..., 48:, :].roll(-2, 3)], 2)
    registered = register_images(image, reference.requires_grad_())
    assert (registered - reference).abs().mean() < 0.3 * (image - reference).abs().mean()
    assert not registered.requires_grad


def test_register_images_bounds_displacement():
    reference = build_textured_rectangle()
    image = reference.roll(8, 3)
    left_edges = [
        (rgba[0, 3, 48] > 0.5).nonzero().min()
        for rgba in (image, register_images(image, reference))
    ]
    assert 0 < left_edges[0] - left_edges[1] <= np.ceil(MAX_DISPLACEMENT_FRACTION * 96)


def test_register_images_accepts_smallest_crop_and_empty_reference():
    image = build_textured_rectangle(16)
    assert register_images(image, torch.zeros_like(image)).isfinite().all()
