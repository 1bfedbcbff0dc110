"""Symmetric int8 weights: tensor `NAME` is its int8 values times `NAME.scale`, one for each row."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # the default `turn` model is read without PyTorch
    from torch import Tensor

MIN_QUANTIZED_ELEMENTS = 50_000  # smaller tensors save little, and are more sensitive to rounding
SCALE_SUFFIX = ".scale"


def quantize_state(state: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Return `state` with large weights as int8, and other matrices as float16."""
    tensors = {}
    for name, value in state.items():
        if value.ndim < 2 or not value.is_floating_point():
            tensors[name] = value
        elif name.endswith("weight") and value.numel() >= MIN_QUANTIZED_ELEMENTS:
            scale = value.abs().amax(tuple(range(1, value.ndim)), True).clamp(min=1e-12) / 127
            tensors[name] = (value / scale).round().char()
            tensors[name + SCALE_SUFFIX] = scale
        else:
            tensors[name] = value.half()
    return tensors


def dequantize_state[T: (Tensor, np.ndarray)](tensors: Mapping[str, T]) -> dict[str, T]:
    """Invert `quantize_state`, up to rounding. Other states are returned unchanged."""
    state = dict(tensors)
    for name, value in tensors.items():
        if value.itemsize == 1 and name + SCALE_SUFFIX in state:
            state[name] = value * state.pop(name + SCALE_SUFFIX)
    return state
