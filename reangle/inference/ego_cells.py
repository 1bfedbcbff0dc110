"""Labels and their confidence on a grid of cells, from Ego-DPNet's maps."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, UInt8

from reangle.body.chart import PART_COUNT
from reangle.kernels import kernel

_MIN_LOG_PROBABILITY = -10.0  # relative to the most probable part; a lower one is not summed


class CellLabels(NamedTuple):
    """Each cell's most probable part and its UV. All arrays are 0 on the background."""

    parts: UInt8[np.ndarray, "size size"]
    uv: Float32[np.ndarray, "2 size size"]  # from 0 to 1
    confidence: Float32[np.ndarray, "size size"]  # the probability of foreground in that part


def decode_cells(maps: Float32[np.ndarray, "n n 73"], size: int) -> CellLabels:
    """Decode `maps` after adaptive average pooling to `size` x `size` cells."""
    labels = CellLabels(
        np.zeros((size, size), np.uint8),
        np.zeros((2, size, size), np.float32),
        np.zeros((size, size), np.float32),
    )
    edges = np.arange(size + 1) * len(maps) / size
    starts, stops = np.floor(edges[:-1]).astype(np.uint32), np.ceil(edges[1:]).astype(np.uint32)
    _decode_cells(maps, starts, stops, np.empty(maps.shape[2], np.float32), *labels)
    return labels


@kernel
def _decode_cells(
    maps: np.ndarray, starts: np.ndarray, stops: np.ndarray, means: np.ndarray,
    parts: np.ndarray, uv: np.ndarray, confidence: np.ndarray,
) -> None:  # fmt: skip
    """Read only the first channel on the background. `means` is a work buffer."""
    for row in range(len(starts)):
        for column in range(len(starts)):
            top, bottom, left, right = starts[row], stops[row], starts[column], stops[column]
            body_sum = np.float32(0)
            for y in range(top, bottom):
                for x in range(left, right):
                    body_sum += maps[y, x, 0]
            if not body_sum > 0:
                continue
            means[:], weight = 0, np.float32(1 / ((bottom - top) * (right - left)))
            for y in range(top, bottom):
                for x in range(left, right):
                    for channel in range(len(means)):
                        means[channel] += weight * maps[y, x, channel]
            part, max_logit, partition = 1, means[1], np.float32(0)
            for candidate in range(2, 1 + PART_COUNT):
                if means[candidate] > max_logit:
                    part, max_logit = candidate, means[candidate]
            for candidate in range(1, 1 + PART_COUNT):
                if means[candidate] > max_logit + _MIN_LOG_PROBABILITY:
                    partition += np.exp(means[candidate] - max_logit)
            parts[row, column] = part
            confidence[row, column] = 1 / ((1 + np.exp(-means[0])) * partition)
            for axis in range(2):
                value = 0.5 + means[(1 + axis) * PART_COUNT + part]
                uv[axis, row, column] = min(value, 1.0) if value > 0 else 0.0
