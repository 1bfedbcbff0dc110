"""The ego texture, accumulated over time. Training, scoring and `reangle avatar` all use this."""

import math

import cv2
import numpy as np
from jaxtyping import UInt8

from reangle.body.chart import PART_COUNT
from reangle.inference.ego import EgoResult
from reangle.inference.ego_cells import decode_cells
from reangle.kernels import kernel
from reangle.rendering.texture_stack import NEIGHBOUR_WEIGHT

TEXTURE_SIZE = 32
COLOUR_TIME_CONSTANT_S = 0.25  # of the colour update of a fully visible texel
CONFIDENCE_HALF_LIFE_S = 3.0  # of the confidence of a texel that is not visible


class EgoMemory:
    """A causal running estimate of each texel's colour and confidence.

    Both time constants are in seconds, so a video's frame rate may differ from the capture's.
    """

    def __init__(self) -> None:
        self._texture = np.zeros((4, PART_COUNT, TEXTURE_SIZE, TEXTURE_SIZE), np.float32)
        self._last_timestamp = -math.inf

    def update(self, result: EgoResult, timestamp: float) -> UInt8[np.ndarray, "4 24 size size"]:
        """Add the frame at `timestamp` seconds. Return RGB and confidence, as in `ego_memory`."""
        maps, elapsed = result.get_map_array(), timestamp - self._last_timestamp
        image = cv2.resize(result.network_input, maps.shape[:2], interpolation=cv2.INTER_AREA)
        sums = np.zeros((*self._texture.shape[1:], 5), np.float32)
        _splat_colours(image, *decode_cells(maps, len(maps)), NEIGHBOUR_WEIGHT / 9, sums)
        rate = -math.expm1(-elapsed / COLOUR_TIME_CONSTANT_S)
        self._texture[3] *= 0.5 ** (elapsed / CONFIDENCE_HALF_LIFE_S)
        _blend_texels(sums.reshape(-1, 5), rate, self._texture.reshape(4, -1))
        self._last_timestamp = timestamp
        quantized = cv2.convertScaleAbs(self._texture.reshape(4, -1), alpha=255)
        return quantized.reshape(self._texture.shape)


@kernel
def _splat_colours(
    image: np.ndarray, parts: np.ndarray, uv: np.ndarray, confidence: np.ndarray,
    neighbour_weight: float, sums: np.ndarray,
) -> None:  # fmt: skip
    """Accumulate confidence times RGB, confidence, and 1, over each foreground pixel's footprint.

    The 4 x 4 footprint equals `add_neighbour_mean` after `splat_image`, which visit every texel.
    """
    size = sums.shape[1]
    for y in range(parts.shape[0]):
        for x in range(parts.shape[1]):
            if not parts[y, x]:
                continue
            part, u, v = parts[y, x] - 1, uv[0, y, x] * (size - 1), uv[1, y, x] * (size - 1)
            for row in range(max(int(v) - 1, 0), min(int(v) + 3, size)):
                tent_v, box_v = max(1 - abs(row - v), 0), min(2 - abs(row - v), 1)
                for column in range(max(int(u) - 1, 0), min(int(u) + 3, size)):
                    tent_u, box_u = max(1 - abs(column - u), 0), min(2 - abs(column - u), 1)
                    weight = tent_v * tent_u + neighbour_weight * box_v * box_u
                    i, j, k = np.uint32(part), np.uint32(row), np.uint32(column)
                    for channel in range(3):
                        colour = image[y, x, channel] / 255
                        sums[i, j, k, channel] += weight * confidence[y, x] * colour
                    sums[i, j, k, 3] += weight * confidence[y, x]
                    sums[i, j, k, 4] += weight


@kernel
def _blend_texels(sums: np.ndarray, rate: float, texture: np.ndarray) -> None:
    for texel in range(len(sums)):
        confidence_sum, retained = sums[texel, 3], texture[3, texel]
        if not confidence_sum > 0:
            continue
        # A texel's confidence is at most the mean over its pixels, whatever their count.
        gain = rate * confidence_sum / max(sums[texel, 4], 0.25)
        blend_weight = gain / max(gain + retained, 1e-6)
        for channel in range(3):
            colour = sums[texel, channel] / max(confidence_sum, 1e-6)
            texture[channel, texel] += blend_weight * (colour - texture[channel, texel])
        texture[3, texel] = retained + gain * (1 - retained)
