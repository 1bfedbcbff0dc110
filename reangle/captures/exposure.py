"""Equalising the exposure and white balance of a capture's cameras."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
import torch
from jaxtyping import Float

from reangle.rendering.texture_stack import splat_image
from reangle.storage import Arrays

_TEXTURE_SIZE = 6  # texels across a part; coarse, so that pose errors do not matter
_BLACK_LEVEL = 8.0  # of 255; added before taking ratios, which are noisy for dark colours


def estimate_camera_gains(
    views_by_camera: Sequence[Iterable[Arrays]],
) -> Float[np.ndarray, "cameras 3"]:
    """Return RGB gains, of geometric mean 1, under which the cameras agree on the person's colours.

    Each pair of cameras gives the median colour ratio of the texels that both observe. A camera
    that shares no texel with another gets a gain of 1.
    """
    sums = np.array([sum(map(_splat_view, views)) for views in views_by_camera])
    weights = sums[:, 3]
    log_colours = np.log(sums[:, :3] / weights[:, None].clip(1e-6) + _BLACK_LEVEL)
    identity = np.eye(len(sums))
    coefficients, log_ratios = [np.ones(len(sums))], [np.zeros(3)]
    for first, second in combinations(range(len(sums)), 2):
        if (shared := np.minimum(weights[first], weights[second])).any():
            differences = log_colours[second] - log_colours[first]
            median = np.quantile(differences, 0.5, 1, weights=shared, method="inverted_cdf")
            confidence = np.sqrt(shared.sum() / weights.sum())
            coefficients.append(confidence * (identity[first] - identity[second]))
            log_ratios.append(confidence * median)
    return np.exp(np.linalg.lstsq(np.array(coefficients), np.array(log_ratios))[0])


def apply_gain(view: Arrays, gain: Float[np.ndarray, "3"]) -> Arrays:
    """Return `view` with its premultiplied image scaled by the RGB `gain`."""
    image = np.minimum(np.rint(view["image"] * gain[:, None, None]), view["mask"])
    return view | {"image": image.astype(np.uint8)}


def _splat_view(view: Arrays) -> Float[np.ndarray, "4 texels"]:
    image, mask, parts, uv = (
        torch.from_numpy(view[name])[None] for name in ("image", "mask", "parts", "uv")
    )
    sums = splat_image(image.float(), parts * (mask[:, 0] > 240), uv / 255, _TEXTURE_SIZE)
    return sums[0].flatten(1).numpy()
