"""UV interpolation and mipmapped texture sampling of `Lanes`, for use inside Numba kernels."""

import numpy as np

from reangle.kernels import add_scaled, inline, kernel, scale_vector
from reangle.rendering.materials import WRAP_MIRROR, WRAP_REPEAT, TintedTexture, WrapModes
from reangle.rendering.simd import (
    Lanes,
    LanesVector,
    cast_lanes,
    cast_vector,
    gather_lanes,
    select_lanes,
)

NO_UV = np.empty((0, 3, 2), np.float32)

Sampler = tuple[np.ndarray, np.ndarray, float, WrapModes]  # texels, levels, repeat, wrap modes


def build_sampler(tinted: TintedTexture) -> Sampler:
    """Return the kernels' form of `tinted`, in which a texel is one little-endian integer."""
    texture = tinted.texture
    return texture.texels.view(np.int32).ravel(), texture.levels, float(tinted.repeat), tinted.wrap


@inline
def gather_corner_uv(uv: np.ndarray, faces: Lanes, axis: int) -> LanesVector:
    """Return U (`axis` 0) or V (`axis` 1) at the three corners of `faces`."""
    corners = (
        gather_lanes(uv, (faces, 0, axis)),
        gather_lanes(uv, (faces, 1, axis)),
        gather_lanes(uv, (faces, 2, axis)),
    )
    return cast_vector(corners, np.float32)


@inline
def _find_adjacent_texels(coordinate: Lanes, size: Lanes, mode: int) -> LanesVector:
    """Return the two texel indices around `coordinate`, and the second one's weight."""
    zero = cast_lanes(0, np.int32)
    if mode == WRAP_REPEAT:
        coordinate, before_first, after_last = coordinate - np.floor(coordinate), size - 1, zero
    else:
        if mode == WRAP_MIRROR:
            coordinate = abs(coordinate - 2 * np.floor(coordinate * 0.5 + 0.5))
        before_first, after_last = zero, size - 1
    position = min(max(coordinate, 0), 1) * size + 0.5
    index = cast_lanes(position, np.int32)
    first = select_lanes(index > 0, index - 1, before_first)
    return first, select_lanes(index < size, index, after_last), position - index


@inline
def _interpolate_channel(
    texels: tuple[Lanes, ...], weights: tuple[Lanes, ...], shift: int
) -> Lanes:
    upper = weights[0] * (texels[0] >> shift & 255) + weights[1] * (texels[1] >> shift & 255)
    lower = weights[2] * (texels[2] >> shift & 255) + weights[3] * (texels[3] >> shift & 255)
    return (upper + lower) * (1 / 255)


@kernel
def sample_bilinear(sampler: Sampler, level: Lanes, u: Lanes, v: Lanes) -> tuple[Lanes, ...]:
    """Return the bilinear RGBA sample, in [0, 1], at mip level `level`."""
    texels, levels, repeat, wrap = sampler
    offset, width = gather_lanes(levels, (level, 0)), gather_lanes(levels, (level, 1))
    left, right, s = _find_adjacent_texels(u * repeat, width, wrap[0])
    top, bottom, t = _find_adjacent_texels(v * repeat, gather_lanes(levels, (level, 2)), wrap[1])
    top_offset, bottom_offset = offset + top * width, offset + bottom * width
    corners = (
        gather_lanes(texels, (top_offset + left,)),
        gather_lanes(texels, (top_offset + right,)),
        gather_lanes(texels, (bottom_offset + left,)),
        gather_lanes(texels, (bottom_offset + right,)),
    )
    weights = (1 - s) * (1 - t), s * (1 - t), (1 - s) * t, s * t
    return (
        _interpolate_channel(corners, weights, 0),
        _interpolate_channel(corners, weights, 8),
        _interpolate_channel(corners, weights, 16),
        _interpolate_channel(corners, weights, 24),
    )


@kernel
def sample_trilinear(sampler: Sampler, u: Lanes, v: Lanes, area: Lanes) -> LanesVector:
    """Return the trilinear RGB sample, in [0, 1], for a footprint of `area` in UV units."""
    texels, levels, repeat, _ = sampler
    if len(texels) == 1:
        texel = cast_lanes(texels[0], np.int32)
        return scale_vector((texel & 255, texel >> 8 & 255, texel >> 16 & 255), 1 / 255)
    texel_count = max(area * (repeat**2 * levels[0, 1] * levels[0, 2]), 1)
    lod = min(0.5 * np.log2(texel_count), len(levels) - 1)
    level = cast_lanes(lod, np.int32)
    fine = sample_bilinear(sampler, level, u, v)[:3]
    coarse = sample_bilinear(sampler, min(level + 1, len(levels) - 1), u, v)[:3]
    return add_scaled(scale_vector(fine, 1 - lod + level), coarse, lod - level)
