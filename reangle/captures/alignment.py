"""Aligning a view with its pose image by translation.

A real rig's calibration errors offset the body model differently in each camera. An avatar would
learn the offset as view-dependent shape, and its mean texture would blur.
"""

import cv2
import numpy as np

from reangle.storage import Arrays

MAX_SHIFT_FRACTION = 0.05  # of the crop size: 10 cm
MIN_OVERLAP_GAIN = 0.02  # of the body's area; a smaller gain may be due to clothes or hair


def align_view_to_pose(view: Arrays) -> Arrays:
    """Translate the image and mask by the integer offset that maximises overlap with the pose."""
    body_mask, size = (view["parts"] > 0).astype(np.float32), len(view["parts"])
    max_shift = round(MAX_SHIFT_FRACTION * size)
    padding = (0, 0), (max_shift, max_shift), (max_shift, max_shift)
    padded = {name: np.pad(view[name], padding) for name in ("image", "mask")}
    overlaps = cv2.matchTemplate(padded["mask"][0] / np.float32(255), body_mask, cv2.TM_CCORR)
    _, max_overlap, _, (left, top) = cv2.minMaxLoc(overlaps)
    if max_overlap - overlaps[max_shift, max_shift] <= MIN_OVERLAP_GAIN * body_mask.sum():
        return view
    window = np.s_[:, top : top + size, left : left + size]
    return view | {name: planes[window].copy() for name, planes in padded.items()}
