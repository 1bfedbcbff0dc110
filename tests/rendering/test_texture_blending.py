import pytest
import torch

from reangle.rendering.texture_blending import blend_views


def test_keep_detail_takes_pattern_from_densest_view_and_brightness_from_mean():
    stripes = 0.4 * (-1) ** torch.arange(32.0).expand(1, 3, 24, 32, 32)
    splats = [
        density * torch.cat([colour, torch.ones_like(colour[:, :1])], 1)
        for colour, density in ((-stripes, 1), (stripes + 0.2, 2), (-stripes, 1))
    ]
    assert blend_views(splats).numpy() == pytest.approx(0.1, abs=1e-5)
    torch.testing.assert_close(blend_views(splats, True), stripes + 0.1, atol=0.05, rtol=0)
