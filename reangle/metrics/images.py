"""Metrics between images in [0, 1], and between masks."""

import torch
from jaxtyping import Float
from torch import Tensor
from torchmetrics.functional.image import structural_similarity_index_measure

Images = Float[Tensor, "b c h w"]
Masks = Float[Tensor, "b 1 h w"]
Scores = Float[Tensor, " b"]

_SSIM_BORDER_PX = 5  # where the 11 px window extends outside the image


def compute_masked_sample_means(values: Images, mask: Masks | None = None) -> Scores:
    """Return each sample's mean over channels and masked pixels; NaN for an empty mask."""
    if mask is None:
        return values.mean((1, 2, 3))
    inside = mask > 0.5
    return values.mean(1, keepdim=True).where(inside, 0).sum((1, 2, 3)) / inside.sum((1, 2, 3))


def mse(image: Images, target: Images, mask: Masks | None = None) -> Scores:
    """Return the mean squared error on the 0-255 scale."""
    return compute_masked_sample_means((255 * (image - target)).square(), mask)


def l1(image: Images, target: Images) -> Scores:
    """Return the mean absolute error on the 0-255 scale."""
    return compute_masked_sample_means(255 * (image - target).abs())


def psnr(image: Images, target: Images) -> Scores:
    """Return the PSNR in dB, capped at 100 so that an exact match keeps a mean finite."""
    return -10 * torch.log10((mse(image, target) / 255**2).clamp(min=1e-10))


def ssim(image: Images, target: Images) -> Scores:
    """Return the SSIM with Wang et al.'s Gaussian window and a data range of 1."""
    _, ssim_map = structural_similarity_index_measure(
        image.float(), target.float(), data_range=1.0, return_full_image=True
    )
    return compute_masked_sample_means(
        ssim_map[..., _SSIM_BORDER_PX:-_SSIM_BORDER_PX, _SSIM_BORDER_PX:-_SSIM_BORDER_PX]
    )


def iou(mask: Masks, target: Masks) -> Scores:
    """Return the intersection over union at a threshold of 0.5; NaN if both masks are empty."""
    mask, target = mask > 0.5, target > 0.5
    return (mask & target).sum((1, 2, 3)) / (mask | target).sum((1, 2, 3))
