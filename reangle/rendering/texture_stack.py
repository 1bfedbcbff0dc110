"""Conversion between IUV-labelled images and texture stacks, which have one texture per part.

Rendering reads four texels of the pixel's own part texture, and extraction writes to the same four,
so no values bleed between parts. Both are differentiable.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int, UInt8
from torch import Tensor

from reangle.body.chart import PART_COUNT

PartMap = UInt8[Tensor, "b h w"]
UV = Float[Tensor, "b 2 h w"]  # from 0 to 1
TextureStack = Float[Tensor, "b c 24 size size"]  # rows follow V, and columns U

NEIGHBOUR_WEIGHT = 0.1  # of a texel's 3 x 3 mean, which fills holes in parts with few pixels
_INSET_TEXELS = 1e-3  # prevents rounding error from sampling the adjacent part texture


def render_features(stack: TextureStack, parts: PartMap, uv: UV) -> Float[Tensor, "b c h w"]:
    """Sample `stack` bilinearly at each pixel's IUV, with 0 on the background.

    A `stack` with batch size 1 is broadcast.
    """
    size, (u, v) = stack.shape[-1], uv.float().clamp(0, 1).unbind(1)
    # The part textures are concatenated vertically. Part 0 maps to the zero padding above them.
    row = (parts - 1.0) * size + (v * (size - 1)).clamp(_INSET_TEXELS, size - 1 - _INSET_TEXELS)
    grid = 2 * torch.stack([u, row / (PART_COUNT * size - 1)], 3) - 1
    textures = stack.float().flatten(2, 3).expand(len(parts), -1, -1, -1)
    return F.grid_sample(textures, grid, align_corners=True)


def splat_image(image: Float[Tensor, "b c h w"], parts: PartMap, uv: UV, size: int) -> TextureStack:
    """Splat `image` bilinearly into `size` x `size` textures, appending a total weight channel."""
    texels, weights = _compute_bilinear_footprint(parts, uv, size)
    weighted = (F.pad(image, (0, 0, 0, 0, 0, 1), value=1)[:, :, None] * weights[:, None]).flatten(2)
    sums = weighted.new_zeros(*weighted.shape[:2], PART_COUNT * size * size)
    sums = sums.scatter_add(2, texels.flatten(1)[:, None].expand_as(weighted), weighted)
    return sums.unflatten(2, (PART_COUNT, size, size))


def extract_partial_texture(
    image: Float[Tensor, "b c h w"], parts: PartMap, uv: UV, size: int
) -> TextureStack:
    """Return the part textures visible in `image`, with 0 at unobserved texels."""
    sums = add_neighbour_mean(splat_image(image, parts, uv, size))
    return sums[:, :-1] / sums[:, -1:].clamp(min=1e-3)


def add_neighbour_mean(sums: TextureStack) -> TextureStack:
    """Add `NEIGHBOUR_WEIGHT` times each texel's 3 x 3 mean."""
    return sums + NEIGHBOUR_WEIGHT * F.avg_pool2d(sums.flatten(1, 2), 3, 1, 1).reshape_as(sums)


def collapse_pyramid(levels: Sequence[TextureStack]) -> TextureStack:
    """Upsample and sum `levels`, ordered coarse to fine, at the finest resolution."""
    total, *finer = (level.flatten(1, 2) for level in levels)
    for level in finer:
        total = level + F.interpolate(total, level.shape[2:], mode="bilinear", align_corners=True)
    return total.unflatten(1, (-1, PART_COUNT))


def to_atlas(stack: TextureStack) -> Float[Tensor, "b c 6*size 4*size"]:
    """Arrange the part textures in DensePose's atlas layout: six per column, with V upwards."""
    textures = stack.flip(3).unflatten(2, (4, 6))
    return textures.permute(0, 1, 3, 4, 2, 5).flatten(4).flatten(2, 3)


def from_atlas(atlas: Float[Tensor, "b c 6*size 4*size"]) -> TextureStack:
    """Split a DensePose atlas into part textures; the inverse of `to_atlas`."""
    textures = atlas.unflatten(3, (4, -1)).unflatten(2, (6, -1))
    return textures.permute(0, 1, 4, 2, 3, 5).flatten(2, 3).flip(3)


def _compute_bilinear_footprint(
    parts: PartMap, uv: UV, size: int
) -> tuple[Int[Tensor, "b 4 h w"], Float[Tensor, "b 4 h w"]]:
    """Return each pixel's four flat texel indices and bilinear weights (0 on the background)."""
    position = uv.float().clamp(0, 1) * (size - 1)
    corner = position.detach().floor().clamp(max=size - 2)
    (column, row), (fraction_u, fraction_v) = corner.long().unbind(1), (position - corner).unbind(1)
    index = ((parts.long() - 1).clamp(min=0) * size + row) * size + column
    weights_u = torch.stack([1 - fraction_u, fraction_u], 1)
    weights_v = torch.stack([1 - fraction_v, fraction_v], 1)
    weights = (weights_v[:, :, None] * weights_u[:, None]).flatten(1, 2) * (parts > 0)[:, None]
    return torch.stack([index, index + 1, index + size, index + size + 1], 1), weights
