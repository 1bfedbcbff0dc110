"""Bilinear sampling of Ego-DPNet's maps at every pixel of a full-resolution frame."""

import numpy as np
from jaxtyping import Float32, UInt8

from reangle.body.chart import PART_COUNT
from reangle.kernels import inline, kernel


def sample_iuv(
    maps: Float32[np.ndarray, "rows columns 73"], pixels: Float32[np.ndarray, "h w 2"]
) -> UInt8[np.ndarray, "3 h w"]:
    """Return part, U and V at `pixels` of the network's input, or zeros outside that input.

    `maps` has half the input's resolution. Logits are interpolated, never part indices.
    """
    labels = np.zeros((3, *pixels.shape[:2]), np.uint8)
    _sample_iuv_kernel(maps, maps[..., 1 : 1 + PART_COUNT].argmax(2), pixels, labels)
    return labels


@inline
def _interpolate_bilinear(
    maps: np.ndarray, y: int, x: int, dy: float, dx: float, channel: int
) -> float:
    upper = maps[y, x, channel] * (1 - dx) + maps[y, x + 1, channel] * dx
    lower = maps[y + 1, x, channel] * (1 - dx) + maps[y + 1, x + 1, channel] * dx
    return upper * (1 - dy) + lower * dy


@kernel
def _sample_iuv_kernel(
    maps: np.ndarray, argmax_parts: np.ndarray, pixels: np.ndarray, labels: np.ndarray
) -> None:
    rows, columns = argmax_parts.shape
    for v in range(pixels.shape[0]):
        for u in range(pixels.shape[1]):
            if pixels[v, u, 0] < -1:
                continue
            map_x = min(max(pixels[v, u, 0] / 2 - 0.25, 0.0), columns - 1.001)
            map_y = min(max(pixels[v, u, 1] / 2 - 0.25, 0.0), rows - 1.001)
            y, x = int(map_y), int(map_x)
            dy, dx = map_y - y, map_x - x
            if _interpolate_bilinear(maps, y, x, dy, dx, 0) <= 0:
                continue
            # The argmax of all four neighbouring cells is also that of their interpolation.
            part = argmax_parts[y, x]
            if (
                not part
                == argmax_parts[y, x + 1]
                == argmax_parts[y + 1, x]
                == argmax_parts[y + 1, x + 1]
            ):
                max_logit = _interpolate_bilinear(maps, y, x, dy, dx, 1 + part)
                for candidate in range(PART_COUNT):
                    logit = _interpolate_bilinear(maps, y, x, dy, dx, 1 + candidate)
                    if logit > max_logit:
                        part, max_logit = candidate, logit
            labels[0, v, u] = 1 + part
            for axis in (1, 2):
                value = 0.5 + _interpolate_bilinear(
                    maps, y, x, dy, dx, 1 + axis * PART_COUNT + part
                )
                labels[axis, v, u] = int(255 * min(max(value, 0.0), 1.0) + 0.5)
