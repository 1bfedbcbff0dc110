"""An avatar's network inputs from one cap-camera frame, independent of its lens."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from jaxtyping import UInt8

from reangle.geometry.fisheye import model_lens
from reangle.geometry.remapping import Remapping
from reangle.inference.ego import EgoResult
from reangle.storage import Arrays


def build_ego_inputs(result: EgoResult, frame: UInt8[np.ndarray, "h w 3"], size: int) -> Arrays:
    """Return `ego_image`, `ego_parts` and `ego_uv` in the model's lens, at `size` pixels."""
    image_remapping, label_remapping = _build_remappings(result.remapping, size)
    image = image_remapping.remap_image(frame)
    labels = replace(result, remapping=label_remapping).iuv()
    return {
        "ego_image": np.ascontiguousarray(image.transpose(2, 0, 1)),
        "ego_parts": labels.parts,
        "ego_uv": labels.uv,
    }


@lru_cache(maxsize=2)
def _build_remappings(remapping: Remapping, size: int) -> tuple[Remapping, Remapping]:
    """Return those to the lens of `size` from the frame, and from that lens to the network's."""
    lens = model_lens(size)
    return replace(remapping, target=lens), Remapping(lens, remapping.target, np.eye(3))
