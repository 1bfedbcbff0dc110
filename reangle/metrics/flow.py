"""Metrics between flows in pixels, averaged over a mask."""

import torch
from jaxtyping import Float
from torch import Tensor

from reangle.metrics.images import Masks, Scores, compute_masked_sample_means

Flows = Float[Tensor, "b 2 h w"]


def flow_mse(flow: Flows, target: Flows, mask: Masks) -> Scores:
    """Return the mean squared end-point error, in px²."""
    return compute_masked_sample_means((flow - target).square().sum(1, keepdim=True), mask)


def flow_delta(flow: Flows, target: Flows, mask: Masks, ratio: float = 1.25) -> Scores:
    """Return the fraction of vectors whose length is within a factor `ratio` of the target's."""
    length, target_length = torch.hypot(*flow.split(1, 1)), torch.hypot(*target.split(1, 1))
    return compute_masked_sample_means(
        ((length <= ratio * target_length) & (target_length <= ratio * length)).float(), mask
    )


def flow_ncc(flow: Flows, target: Flows, mask: Masks) -> Scores:
    """Return the cosine similarity of the two flow fields; 0 for a zero flow."""
    energy = compute_masked_sample_means(flow.square(), mask) * compute_masked_sample_means(
        target.square(), mask
    )
    return compute_masked_sample_means(flow * target, mask) / energy.sqrt().clamp(min=1e-12)
