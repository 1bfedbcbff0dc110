import numpy as np
import pytest
import torch
from scipy.ndimage import distance_transform_cdt, map_coordinates

from reangle.geometry.flow import forward_to_backward, project_depth, warp_image
from reangle.geometry.masks import compute_signed_distance, fill_outside_mask

INTRINSICS = torch.tensor([[[50.0, 0, 7.5], [0, 50, 5.5], [0, 0, 1]]])


def test_lateral_translation_gives_stereo_disparity():
    depth = 2 + torch.rand(1, 1, 12, 16, generator=torch.manual_seed(0))
    translation = torch.eye(4)[None]
    translation[0, 0, 3] = -0.1
    flow, z = project_depth(depth, INTRINSICS, translation)
    torch.testing.assert_close(flow, torch.cat([-50 * 0.1 / depth, 0 * depth], 1))
    torch.testing.assert_close(z, depth)


def test_project_depth_keeps_precision_under_autocast():
    depth, transform = (
        3 + torch.rand(1, 1, 12, 16),
        torch.linalg.matrix_exp(0.1 * torch.randn(1, 4, 4)),
    )
    with torch.autocast("cpu", torch.bfloat16):
        flow, _ = project_depth(depth, INTRINSICS, transform)
    assert torch.equal(flow, project_depth(depth, INTRINSICS, transform)[0])


def compute_reference_backward_flow(flow, depth, mask):
    backward, coverage = np.zeros_like(flow), np.zeros_like(depth)
    nearest = np.full_like(depth, np.inf)
    for y, x in np.argwhere(mask):
        u, v = x + flow[0, y, x], y + flow[1, y, x]
        for row in (int(np.floor(v)), int(np.floor(v)) + 1):
            for column in (int(np.floor(u)), int(np.floor(u)) + 1):
                if 0 <= row < depth.shape[0] and 0 <= column < depth.shape[1]:
                    coverage[row, column] += (1 - abs(row - v)) * (1 - abs(column - u))
                    if depth[y, x] < nearest[row, column]:
                        nearest[row, column] = depth[y, x]
                        backward[:, row, column] = -flow[:, y, x]
    return backward, coverage


@pytest.mark.parametrize("seed", range(4))
def test_forward_to_backward_matches_reference_z_buffer(seed):
    torch.manual_seed(seed)
    flow, depth = 4 * torch.randn(2, 2, 9, 13), 1 + torch.rand(2, 1, 9, 13)
    mask = (torch.rand(2, 1, 9, 13) < 0.6).float()
    backward, coverage = forward_to_backward(flow, depth, mask)
    for i in range(2):
        expected = compute_reference_backward_flow(
            flow[i].numpy(), depth[i, 0].numpy(), mask[i, 0].numpy()
        )
        np.testing.assert_array_equal(backward[i], expected[0])
        np.testing.assert_allclose(coverage[i, 0], expected[1], atol=1e-5)


def test_forward_to_backward_returns_zeros_for_empty_mask():
    zeros = torch.zeros(1, 1, 4, 4)
    assert not any(x.any() for x in forward_to_backward(torch.ones(1, 2, 4, 4), zeros + 1, zeros))


def test_warp_matches_scipy():
    torch.manual_seed(0)
    image, flow = torch.rand(1, 1, 9, 13), 3 * torch.randn(1, 2, 9, 13)
    coordinates = np.indices((9, 13)) + flow[0].flip(0).numpy()
    expected = map_coordinates(image[0, 0], coordinates, order=1, mode="nearest")
    np.testing.assert_allclose(warp_image(image, flow)[0, 0], expected, atol=1e-5)


def test_signed_distance_matches_scipy():
    mask = np.random.default_rng(0).random((11, 17)) < 0.15
    inside, outside = (distance_transform_cdt(m, "taxicab") - 0.5 for m in (mask, ~mask))
    actual = compute_signed_distance(torch.tensor(mask).float()[None, None])
    np.testing.assert_array_equal(actual[0, 0], np.where(mask, inside, -outside))


def test_fill_outside_mask_keeps_masked_values_and_extrapolates_locally():
    values, mask = torch.full((1, 1, 21, 37), 99.0), torch.zeros(1, 1, 21, 37)
    values[..., 2:5], values[..., 30:33], mask[..., 2:5], mask[..., 30:33] = 1, 2, 1, 1
    filled = fill_outside_mask(values, mask)
    assert torch.equal(filled[mask > 0], values[mask > 0])
    assert 1 - 1e-5 <= filled[..., :7].min() <= filled[..., :7].max() < 1.1
    assert 1.9 < filled[..., 29:].min() <= filled[..., 29:].max() <= 2 + 1e-5
