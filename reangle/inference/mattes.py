"""The person's matte in a photo. PyTorch is imported only if the photo must be segmented."""

from typing import TYPE_CHECKING

import cv2
import numpy as np
from jaxtyping import UInt8

from reangle.errors import ReangleError
from reangle.formats.photos import Photo

if TYPE_CHECKING:
    import torch

MIN_PERSON_AREA_PX = 64
MIN_COMPONENT_FRACTION = 0.003  # of the largest component's area


def compute_person_matte(
    photo: Photo, device: "str | torch.device | None" = None
) -> UInt8[np.ndarray, "h w"]:
    """Return the photo's alpha, or else the segmenter's matte, without small components.

    `device` is the segmenter's, as in `resolve_device`.
    """
    matte = _segment_person(photo, device) if photo.alpha is None else photo.alpha
    label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(
        (matte > 127).view(np.uint8)
    )
    areas = statistics[1:, cv2.CC_STAT_AREA]
    if label_count == 1 or areas.max() < MIN_PERSON_AREA_PX:
        raise ReangleError(
            f"{photo.name}: no person found; expected a photo or mask that shows one"
        )
    is_kept = np.concatenate([[False], areas > MIN_COMPONENT_FRACTION * areas.max()])
    keep_mask = is_kept[np.asarray(labels, np.int32)]
    return matte * cv2.dilate(keep_mask.view(np.uint8), np.ones((5, 5), np.uint8))


def _segment_person(photo: Photo, device: "str | torch.device | None") -> UInt8[np.ndarray, "h w"]:
    from reangle.devices import resolve_device
    from reangle.inference.segmenter import Segmenter

    try:
        return Segmenter(resolve_device(device))(photo.colour)
    except ReangleError as error:
        raise ReangleError(f"{photo.name}: has no alpha or mask; {error}") from None
