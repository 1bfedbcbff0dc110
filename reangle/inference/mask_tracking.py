"""Masks that follow one person through a video.

The segmenter runs at a low resolution, on a crop of each keyframe. The frames between two keyframes
blend the masks that optical flow propagates from both.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8

from reangle.inference.mask_propagation import (
    MATCH_COUNT,
    Flow,
    RgbImage,
    SoftMask,
    Window,
    compute_box,
    compute_flow,
    refine_mask,
    sample_matches,
    warp_mask,
)
from reangle.inference.reference_selection import (
    MIN_COLOUR_SIMILARITY,
    SEGMENTATION_MARGIN,
    Reference,
    compare_histograms,
    compute_histogram,
)
from reangle.inference.segmenter import VideoSegmenter

Matte = UInt8[np.ndarray, "h w"]

MAX_KEYFRAME_INTERVAL_S = 0.5
MAX_KEYFRAME_MOTION_PX = 30.0  # of the fastest body part, in a window's pixels
SEARCH_INTERVAL_S = 0.25  # between searches while the person is absent
MIN_AREA_PX = 64
_TRACKING_MARGIN = 0.15  # of the person's longer side


class TrackedFrame(NamedTuple):
    """A frame's matte, and pairs of a pixel on the person and its position in the next frame."""

    matte: Matte
    matches: Float[np.ndarray, "m 2 2"]  # NaN where there is no match


@dataclass
class _PendingFrame:
    """A frame since the last keyframe, in that keyframe's window."""

    image: RgbImage
    mask: SoftMask  # propagated from the last keyframe
    backward_flow: Flow


class MaskTracker:
    """Follows the person of `reference`, and finds them again after an absence or a cut."""

    def __init__(self, reference: Reference, device: torch.device) -> None:
        self._segmenter = VideoSegmenter(device, reference.image, reference.mask)
        self._histogram, self._search_time = reference.histogram, -np.inf

    def track_frames(self, frames: Iterable[tuple[float, RgbImage]]) -> Iterator[TrackedFrame]:
        """Yield a result for each (timestamp, image). Its matte is empty without the person."""
        remaining, no_matches = iter(frames), np.full((MATCH_COUNT, 2, 2), np.nan)
        for timestamp, image in remaining:
            matte = self._search_frame(timestamp, image)
            while matte.any():
                box = compute_box(matte > 127)
                window = Window.from_box(box, _TRACKING_MARGIN, image)
                mask = window.crop_image(matte) / np.float32(255)
                pending = [_PendingFrame(window.crop_image(image), mask, np.empty(0, np.float32))]
                if not (keyframe := _propagate_to_keyframe(pending, window, timestamp, remaining)):
                    break
                timestamp, image = keyframe
                propagated = window.uncrop_mask(pending[-1].mask, image.shape) > 127
                next_matte = self._segment_keyframe(timestamp, image, propagated)
                yield from _interpolate_masks(pending, window, matte, next_matte)
                matte = next_matte
            yield TrackedFrame(matte, no_matches)

    def _segment_keyframe(
        self, timestamp: float, image: RgbImage, propagated: Bool[np.ndarray, "h w"]
    ) -> Matte:
        if propagated.any() and (matte := self._segment_around(image, propagated)).any():
            self._histogram = 0.7 * self._histogram + 0.3 * compute_histogram(image, matte > 127)
            return matte
        return self._search_frame(timestamp, image)

    def _search_frame(self, timestamp: float, image: RgbImage) -> Matte:
        """Look for the person in all of `image`, unless the last search was recent."""
        empty = np.zeros(image.shape[:2], np.uint8)
        if timestamp - self._search_time < SEARCH_INTERVAL_S:
            return empty
        self._search_time = timestamp
        matte = self._segment_around(image, empty == 0)
        if matte.any() and (matte := self._segment_around(image, matte > 127)).any():
            similarity = compare_histograms(self._histogram, compute_histogram(image, matte > 127))
            return matte if similarity > MIN_COLOUR_SIMILARITY else empty
        return empty

    def _segment_around(self, image: RgbImage, region: Bool[np.ndarray, "h w"]) -> Matte:
        window = Window.from_box(compute_box(region), SEGMENTATION_MARGIN, image)
        crop = window.crop_image(image)
        mask = self._segmenter.predict_mask(crop)
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        is_large = statistics[:, cv2.CC_STAT_AREA] > 0.005 * np.count_nonzero(mask)
        mask &= is_large[np.asarray(labels, np.int32)]
        matte = window.uncrop_mask(refine_mask(crop, mask.astype(np.float32)), image.shape)
        return matte * np.uint8(np.count_nonzero(matte > 127) >= MIN_AREA_PX)


def _propagate_to_keyframe(
    pending: list[_PendingFrame],
    window: Window,
    start_time: float,
    frames: Iterator[tuple[float, RgbImage]],
) -> tuple[float, RgbImage] | None:
    """Append `frames` to `pending` up to the next keyframe, and return it, or None at the end."""
    keyframe, motion = None, 0.0
    for keyframe in frames:
        timestamp, image = keyframe[0], window.crop_image(keyframe[1])
        flow = compute_flow(image, pending[-1].image)
        mask = warp_mask(pending[-1].mask, flow)
        pending.append(_PendingFrame(image, mask, flow))
        speeds = np.linalg.norm(flow[::4, ::4][mask[::4, ::4] > 0.5], axis=1)
        motion += float(np.percentile(speeds, 97)) if len(speeds) else np.inf
        if motion > MAX_KEYFRAME_MOTION_PX or timestamp - start_time >= MAX_KEYFRAME_INTERVAL_S:
            break
    return keyframe


def _interpolate_masks(
    pending: list[_PendingFrame], window: Window, first_matte: Matte, last_matte: Matte
) -> list[TrackedFrame]:
    """Return the results of all but the last of `pending`, whose ends are keyframes."""
    results, backward_mask = [], window.crop_image(last_matte) / np.float32(255)
    for index in reversed(range(len(pending) - 1)):
        frame, next_frame = pending[index : index + 2]
        forward_flow = compute_flow(frame.image, next_frame.image)
        backward_mask = warp_mask(backward_mask, forward_flow)
        weight = index / (len(pending) - 1)
        mask, matte = frame.mask, first_matte
        if index:
            mask = refine_mask(frame.image, (1 - weight) * frame.mask + weight * backward_mask)
            matte = window.uncrop_mask(mask, first_matte.shape)
        matches = sample_matches(mask, forward_flow, next_frame.backward_flow)
        results.append(TrackedFrame(matte, window.uncrop_points(matches)))
    return results[::-1]
