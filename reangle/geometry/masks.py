"""Pull-push filling, signed distance transforms and index selection for masks."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor


def fill_outside_mask(
    values: Float[Tensor, "b c h w"], mask: Float[Tensor, "b 1 h w"]
) -> Float[Tensor, "b c h w"]:
    """Keep `values` inside `mask`, and extrapolate them smoothly outside it by pull-push."""
    if max(mask.shape[2:]) == 1:
        return values * (mask > 0)
    weight = F.avg_pool2d(mask, 2, ceil_mode=True)
    mean = F.avg_pool2d(values * mask, 2, ceil_mode=True) / weight.clamp(min=1e-8)
    coarse = fill_outside_mask(mean, (4 * weight).clamp(max=1))
    coarse = F.interpolate(coarse, scale_factor=2, mode="bilinear")
    return torch.lerp(coarse[..., : mask.shape[2], : mask.shape[3]], values, mask)


def compute_signed_distance(mask: Float[Tensor, "b 1 h w"]) -> Float[Tensor, "b 1 h w"]:
    """Return the L1 distance to the boundary of `mask` in pixels, positive inside."""
    distance = torch.cat([mask, 1 - mask], dim=1) * sum(mask.shape[2:])
    for _ in range(2):
        indices = torch.arange(distance.shape[-1], device=mask.device)
        forward_pass = (distance - indices).cummin(-1).values + indices
        backward_pass = (distance + indices).flip(-1).cummin(-1).values.flip(-1) - indices
        distance = torch.minimum(forward_pass, backward_pass).mT.contiguous()
    return distance[:, :1] - distance[:, 1:] + 0.5 - mask


def select_indices(mask: Tensor) -> tuple[Tensor, ...]:
    """Return indices, one tensor per axis, that include every nonzero element of `mask`.

    On a CPU they are exactly those elements. On an accelerator they are all elements, because
    counting the nonzero ones would make the host wait for the device.
    """
    if mask.is_cpu:
        return mask.nonzero(as_tuple=True)
    return torch.unravel_index(torch.arange(mask.numel(), device=mask.device), mask.shape)
