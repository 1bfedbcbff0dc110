import math

import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from reangle.metrics import images
from reangle.metrics.perceptual import Lpips


@pytest.fixture
def pair():
    generator = torch.Generator().manual_seed(0)
    target = torch.rand(2, 3, 6, 7, generator=generator).repeat_interleave(7, 2)
    target = target.repeat_interleave(7, 3)
    return (target + 0.1 * torch.randn(target.shape, generator=generator)).clamp(0, 1), target


def test_ssim_and_psnr_match_scikit_image(pair):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    arrays = list(zip(*(image.numpy() for image in pair), strict=True))
    ssim = [structural_similarity(a, b, data_range=1, **options) for a, b in arrays]
    psnr = [peak_signal_noise_ratio(b, a, data_range=1) for a, b in arrays]
    assert images.ssim(*pair).tolist() == pytest.approx(ssim, abs=1e-4)
    assert images.psnr(*pair).tolist() == pytest.approx(psnr, abs=1e-4)


def test_ssim_of_flat_half_precision_images_is_not_above_one():
    flat = torch.full((1, 3, 32, 32), 0.7, dtype=torch.bfloat16)
    assert 0.99 < images.ssim(flat, flat + 0.01).item() <= 1


def test_mse_psnr_and_l1_match_published_scale():
    black = torch.zeros(1, 3, 4, 4)
    grey = black + math.sqrt(72.86) / 255
    assert images.mse(grey, black).item() == pytest.approx(72.86)
    assert images.psnr(grey, black).item() == pytest.approx(29.5, abs=0.01)
    assert images.l1(grey, black).item() == pytest.approx(math.sqrt(72.86))


def test_lpips_matches_package_on_signed_range(pair):
    metric = Lpips("vgg")
    expected = metric.net(*(2 * image - 1 for image in pair)).flatten()
    torch.testing.assert_close(metric(*pair), expected)
    torch.testing.assert_close(expected, Lpips("vgg")(*pair))  # so no weight was left random
    assert (metric(pair[0], pair[0]) < 1e-6).all()
