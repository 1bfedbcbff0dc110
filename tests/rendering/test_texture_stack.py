import torch
import torch.nn.functional as F

from reangle.rendering.texture_stack import (
    extract_partial_texture,
    from_atlas,
    render_features,
    splat_image,
    to_atlas,
)


def sample_iuv(size=12):
    torch.manual_seed(0)
    return torch.randint(0, 25, (2, size, size), dtype=torch.uint8), torch.rand(2, 2, size, size)


def test_render_features_samples_own_part_bilinearly():
    parts, uv = sample_iuv()
    stack = torch.rand(2, 3, 24, 5, 5)
    grid, expected = 2 * uv.permute(0, 2, 3, 1) - 1, 0
    for part_index in range(24):
        sampled = F.grid_sample(stack[:, :, part_index], grid, align_corners=True)
        expected += sampled * (parts == part_index + 1)[:, None]
    torch.testing.assert_close(render_features(stack, parts, uv), expected)


def test_render_features_isolates_values_and_gradients_at_part_edges():
    stack = torch.full((1, 1, 24, 4, 4), torch.inf)
    stack[:, :, 6] = 1
    uv = torch.tensor([[0, 0, 1, 1, 1.2], [0, 1, 0, 1, -0.2]])[None, :, None]
    rendered = render_features(stack.requires_grad_(), torch.full((1, 1, 5), 7).byte(), uv)
    rendered.sum().backward()
    assert rendered.eq(1).all()
    assert stack.grad.sum((0, 1, 3, 4)).tolist() == [
        5 * (part_index == 6) for part_index in range(24)
    ]


def test_splat_image_is_transpose_of_render_features():
    parts, uv = sample_iuv()
    image, stack = torch.rand(2, 3, 12, 12), torch.zeros(2, 3, 24, 5, 5, requires_grad=True)
    (render_features(stack, parts, uv) * image).sum().backward()
    torch.testing.assert_close(splat_image(image, parts, uv, 5)[:, :3], stack.grad)


def test_extract_partial_texture_fills_only_visible_texels():
    v, u = torch.meshgrid(torch.linspace(0, 1, 60), torch.linspace(0, 0.5, 60), indexing="ij")
    uv = torch.stack([u, v])[None]
    texture = extract_partial_texture(1 + uv, torch.full((1, 60, 60), 3).byte(), uv, 17)[0]
    expected = 1 + torch.linspace(0, 1, 17)
    torch.testing.assert_close(texture[0, 2, 5, :9], expected[:9], atol=0.03, rtol=0)
    torch.testing.assert_close(texture[1, 2, :, 5], expected, atol=0.03, rtol=0)
    texture[:, 2, :, :10] = 0
    assert not texture.any()


def test_atlas_matches_densepose_layout():
    stack = torch.zeros(1, 1, 24, 3, 3)
    stack[0, 0, 8 - 1, 2, 1] = 1  # part 8, at V = 1 and U = 0.5
    assert to_atlas(stack)[0, 0].nonzero().tolist() == [[3, 4]]
    assert torch.equal(from_atlas(to_atlas(stack)), stack)
