"""Quarter-size encoding of view pairs, for data-loader queues and the replay buffer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reangle.formats.view_pairs import PackedPair, unpack_rgba

DEPTH_LABEL_KEYS = ("source_depth", "hidden_depth", "target_depth")
_DTYPES = {"flow": np.float16, "visible": np.bool_}


def compact_pair(pair: PackedPair) -> dict[str, Tensor]:
    """Encode images as uint8 RGBA, and depth as float16 offsets from `distance` (inf: unknown)."""
    arrays = {f"{view}_rgba": image.transpose(2, 0, 1) for view, image in pair.images.items()}
    for name, label in pair.labels.items():
        if name in DEPTH_LABEL_KEYS:
            label = np.where(label > 0, label - np.float32(pair.labels["distance"]), np.inf)
        arrays[name] = np.asarray(label, _DTYPES.get(name, np.float32))
    tensors = {name: torch.from_numpy(array).contiguous() for name, array in arrays.items()}
    return tensors | {name: tensors[name].half() for name in DEPTH_LABEL_KEYS if name in tensors}


def expand_batch(batch: Any) -> Any:
    """Return a batch of `compact_pair` samples as a `ViewPair`, and any other batch unchanged."""
    if not (isinstance(batch, Mapping) and "source_rgba" in batch):
        return batch
    expanded = {}
    for name, value in batch.items():
        if name.endswith("_rgba"):
            view = name.removesuffix("_rgba")
            expanded[f"{view}_image"], expanded[f"{view}_mask"] = unpack_rgba(value)
        elif name in DEPTH_LABEL_KEYS:
            expanded[name] = (value + batch["distance"].view(-1, 1, 1, 1)).nan_to_num(0, 0)
        else:
            expanded[name] = value.float() if name in _DTYPES else value
    return expanded
