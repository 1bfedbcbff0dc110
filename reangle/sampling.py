"""Random sampling shared by synthetic people, motion and scenes."""

from collections.abc import Mapping

import numpy as np
from numpy.random import Generator


def sample_weighted[T](rng: Generator, weights: Mapping[T, float]) -> T:
    """Sample a key of `weights` with probability proportional to its value."""
    cumulative_weights = np.cumsum(list(weights.values()))
    return list(weights)[cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1])]
