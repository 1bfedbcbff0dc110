"""Blending many views of a person into one texture stack."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from reangle.geometry.masks import fill_outside_mask
from reangle.rendering.texture_stack import TextureStack

PartTextures = Float[Tensor, "24 c size size"]

_LOW_FREQUENCY_GRID_SIZE = 8  # cells across a part; coarser variation comes from the mean
_MIN_DENSITY_RATIO = 1.3  # for a view to replace another, so that one view covers a whole region
_SINGLE_VIEW_WEIGHT = 4  # a texel with a quarter of a pixel is observed, and is not inpainted


def blend_views(splats: Iterable[TextureStack], keep_detail: bool = False) -> TextureStack:
    """Return the mean texture of batches from `splat_image`, with unobserved texels inpainted.

    Pose errors blur the mean. With `keep_detail`, each texel's high frequencies come from a single
    view instead: one with nearly the most pixels per texel there.
    """
    sums = best_splat = best_density = torch.zeros(())
    for batch in splats:
        sums = sums + batch.sum(0).transpose(0, 1)
        for splat in batch.transpose(1, 2) if keep_detail else ():
            density = _filter_low_frequencies(splat[:, -1:])
            is_better = density > _MIN_DENSITY_RATIO * best_density
            best_splat = splat.where(is_better, best_splat)
            best_density = density.where(is_better, best_density)
    texture = _normalise_splat(sums)
    if keep_detail:
        sharp = _normalise_splat(_SINGLE_VIEW_WEIGHT * best_splat)
        texture = (sharp + _filter_low_frequencies(texture - sharp)).clamp(-1, 1)
    return texture.transpose(0, 1)[None]


def _normalise_splat(sums: PartTextures) -> PartTextures:
    totals, weights = sums[:, :-1], sums[:, -1:]
    return fill_outside_mask(totals / weights.clamp(min=1e-6), weights.clamp(max=1))


def _filter_low_frequencies(textures: PartTextures) -> PartTextures:
    coarse = F.interpolate(textures, _LOW_FREQUENCY_GRID_SIZE, mode="bilinear", antialias=True)
    return F.interpolate(coarse, textures.shape[2:], mode="bilinear")
