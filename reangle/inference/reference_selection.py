"""Selection of the person to track in a video, and of the frame that shows them most clearly.

The tracker repeats the errors of its reference mask, so one frame's segmentation is not trusted.
"""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from reangle.inference.mask_propagation import RgbImage, Window, compute_box
from reangle.inference.segmenter import Segmenter

CANDIDATE_COUNT = 5
SEGMENTATION_MARGIN = 0.1  # of the person's longer side
MIN_COLOUR_SIMILARITY = 0.65  # of two masks of one person; see `compare_histograms`
_SAM_SIZE_PX = 512
# Fractions of a detection's height. A hand or an arm has a smaller radius than a head.
_HEAD_HEIGHT_FRACTION, _MIN_HEAD_RADIUS_FRACTION, _MIN_HEAD_GAP_FRACTION = 0.13, 0.038, 0.05

Histogram = Float[np.ndarray, "bins"]


class Reference(NamedTuple):
    """A crop of a frame, and the person's mask and colour distribution in it."""

    image: RgbImage
    mask: Bool[np.ndarray, "h w"]
    histogram: Histogram
    completeness: float  # 1 if the mask fills the detected box and has a head at the top


def select_reference(images: Iterable[RgbImage], segmenter: Segmenter) -> Reference | None:
    """Return the person who is most often the largest in a sample of `images`, if any.

    The preferred mask is complete, and has no colours that the person's other masks lack.
    """
    results = (_segment_largest_person(image, segmenter) for image in _sample_evenly(images))
    if not (candidates := [candidate for candidate in results if candidate]):
        return None
    histograms = np.array([candidate.histogram for candidate in candidates])
    similarities = compare_histograms(histograms[:, None], histograms)
    is_same_person = similarities[similarities.sum(1).argmax()] > MIN_COLOUR_SIMILARITY
    # The factor allows for changes in pose and lighting.
    purities = np.minimum(histograms, 4 * histograms[is_same_person].min(0)).sum(1)
    completeness = np.array([candidate.completeness for candidate in candidates])
    return candidates[np.argmax(is_same_person * purities * completeness)]


def compute_histogram(image: RgbImage, mask: Bool[np.ndarray, "h w"]) -> Histogram:
    """Return the distribution of the colours of `image` in `mask`, which must not be empty."""
    counts = cv2.calcHist([image], [0, 1, 2], mask.view(np.uint8), [4] * 3, [0, 256] * 3)
    return counts.ravel() / counts.sum()


def compare_histograms(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the Bhattacharyya coefficient: 1 for equal distributions and 0 for disjoint ones."""
    return np.sqrt(first * second).sum(-1)


def _sample_evenly(images: Iterable[RgbImage]) -> list[RgbImage]:
    """Return up to `CANDIDATE_COUNT` of `images`, in one pass and in bounded memory."""
    samples, stride = [], 1
    for index, image in enumerate(images):
        if index % stride == 0:
            samples.append(image)
        if len(samples) > 4 * CANDIDATE_COUNT:
            samples, stride = samples[::2], 2 * stride
    indices = np.linspace(0, len(samples) - 1, min(CANDIDATE_COUNT, len(samples)))
    return [samples[round(index)] for index in indices]


def _segment_largest_person(image: RgbImage, segmenter: Segmenter) -> Reference | None:
    if not len(boxes := segmenter.detect_people(image)):
        return None
    window = Window.from_box(boxes[0], SEGMENTATION_MARGIN, image)
    crop, box = window.crop_image(image), window.crop_points(boxes[0].reshape(2, 2)).ravel()
    mask = segmenter.predict_matte(crop, box.tolist(), window.size, sam_size=_SAM_SIZE_PX) > 127
    if not mask.any():
        return None
    if (head_box := _find_omitted_head(mask, box)) is not None:
        mask |= segmenter.predict_matte(crop, head_box, window.size, sam_size=_SAM_SIZE_PX) > 127
    return Reference(crop, mask, compute_histogram(crop, mask), _compute_completeness(mask, box))


def _compute_completeness(mask: Bool[np.ndarray, "h w"], box: Float[np.ndarray, "4"]) -> float:
    mask_box, extent = compute_box(mask), box[2:] - box[:2]
    overlap = np.minimum(box[2:], mask_box[2:]) - np.maximum(box[:2], mask_box[:2])
    top_rows = mask[: int(box[1] + _HEAD_HEIGHT_FRACTION * extent[1]) + 1]
    radius = cv2.distanceTransform(np.pad(top_rows, 1).view(np.uint8), cv2.DIST_L2, 3).max()
    has_head = radius > _MIN_HEAD_RADIUS_FRACTION * extent[1]
    return float((overlap.clip(0) / extent).prod() * (1 if has_head else 0.5))


def _find_omitted_head(
    mask: Bool[np.ndarray, "h w"], box: Float[np.ndarray, "4"]
) -> list[float] | None:
    """Return a box above the chest, if `mask` ends well below the top of the detection's `box`.

    SAM takes a covered or blurred head for an object of its own.
    """
    top, height = box[1], box[3] - box[1]
    if (mask_top := compute_box(mask)[1]) - top < _MIN_HEAD_GAP_FRACTION * height:
        return None
    distances = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3)
    *_, (x, _) = cv2.minMaxLoc(distances[: int(mask_top + 0.15 * height) + 1])
    return [x - 0.09 * height, top, x + 0.09 * height, top + 0.18 * height]
