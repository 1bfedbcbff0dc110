import torch

from reangle.losses import crop_strips


def test_crop_strips_returns_contiguous_columns_that_cover_mask():
    columns = torch.arange(40.0).expand(300, 2, 5, 40)
    mask = torch.zeros(300, 1, 5, 40)
    mask[:100, :, 2, 1] = mask[100:200, :, 0, 39] = mask[200:, :, 1:3, 15:25] = 1
    strips = crop_strips(columns, mask, 7, torch.linspace(0.005, 0.995, 100).repeat(3))
    first_columns = strips[:, 0, 0, 0]
    assert torch.equal(strips, first_columns.view(-1, 1, 1, 1) + columns[..., :7])
    assert [set(group.tolist()) for group in first_columns.split(100)] == [
        {0},
        {33},
        set(range(12, 22)),
    ]


def test_crop_strips_at_full_width_is_identity_for_empty_mask():
    images = torch.rand(2, 3, 4, 9)
    assert torch.equal(crop_strips(images, torch.zeros(2, 1, 4, 9), 9, torch.rand(2)), images)
