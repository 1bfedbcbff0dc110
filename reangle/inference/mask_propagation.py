"""Propagation of a mask between frames by optical flow, and its refinement by local colour."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

RgbImage = UInt8[np.ndarray, "h w 3"]
SoftMask = Float32[np.ndarray, "h w"]
Flow = Float32[np.ndarray, "h w 2"]

WINDOW_SIZE_PX = 576  # the longer side of a window's images
MATCH_COUNT = 96
_MIN_WINDOW_SIZE_PX = 64  # the optical flow needs several patches across
_BAND_RADIUS_PX = 3  # refinement moves the outline by at most this distance
_COLOUR_KERNEL_SIZE = 15, 15
_COLOUR_NOISE_LEVELS = 10.0  # of 255
_MAX_COLOUR_LOGIT = 4.0
_MAX_FLOW_CYCLE_ERROR_PX = 1.0


@dataclass(frozen=True)
class Window:
    """A region of a frame, in its pixels, whose content is processed at `size`."""

    left: int
    top: int
    right: int
    bottom: int

    @staticmethod
    def from_box(box: Float[np.ndarray, "4"], margin: float, image: np.ndarray) -> "Window":
        """Pad `box` by `margin` times its longer side, within the bounds of `image`."""
        padding = max(margin * (box[2:] - box[:2]).max(), 2)
        padded = np.rint(box + padding * np.array([-1, -1, 1, 1]))
        return Window(*padded.clip(0, image.shape[1::-1] * 2).astype(int).tolist())

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the window's images."""
        extent = np.array([self.right - self.left, self.bottom - self.top])
        width, height = np.rint(extent * WINDOW_SIZE_PX / extent.max()).clip(_MIN_WINDOW_SIZE_PX)
        return int(width), int(height)

    def crop_image(self, image: np.ndarray) -> np.ndarray:
        """Return the region of a frame's `image` or matte, at `size`."""
        return _resize_image(image[self.top : self.bottom, self.left : self.right], self.size)

    def uncrop_mask(self, mask: SoftMask, shape: tuple[int, ...]) -> UInt8[np.ndarray, "h w"]:
        """Return the window's `mask` as a matte of a frame of `shape`."""
        matte = np.zeros(shape[:2], np.uint8)
        matte[self.top : self.bottom, self.left : self.right] = _resize_image(
            cv2.convertScaleAbs(mask, alpha=255), (self.right - self.left, self.bottom - self.top)
        )
        return matte

    def uncrop_points(self, points: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 2"]:
        """Convert (x, y) from the window's pixels to the frame's."""
        return (points + 0.5) * self._pixel_size + (self.left - 0.5, self.top - 0.5)

    def crop_points(self, points: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 2"]:
        """Convert (x, y) from the frame's pixels to the window's."""
        return (points - (self.left - 0.5, self.top - 0.5)) / self._pixel_size - 0.5

    @property
    def _pixel_size(self) -> Float[np.ndarray, "2"]:
        return np.divide([self.right - self.left, self.bottom - self.top], self.size)


def compute_box(mask: Bool[np.ndarray, "h w"]) -> Float[np.ndarray, "4"]:
    """Return the (left, top, right, bottom) of `mask`, in pixels."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.array([left, top, left + width, top + height], float)


def compute_flow(source: RgbImage, target: RgbImage) -> Flow:
    """Return the offset from each pixel of `source` to its position in `target`."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(1)
    estimator.setVariationalRefinementIterations(0)
    first, second = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (source, target))
    return estimator.calc(first, second, np.empty(0, np.float32))


def warp_mask(mask: SoftMask, flow: Flow) -> SoftMask:
    """Sample `mask` at each pixel's position plus its `flow`."""
    interpolation = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(mask, flow, None, interpolation, borderMode=cv2.BORDER_REPLICATE)


def refine_mask(image: RgbImage, mask: SoftMask) -> SoftMask:
    """Move the outline of `mask` to the nearby colour edge, and anti-alias it.

    Each pixel near the outline is compared with Gaussian models of the foreground and background
    colours around it. Where the two are alike, the outline stays.
    """
    binary = (mask > 0.5).view(np.uint8)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * _BAND_RADIUS_PX + 1,) * 2)
    foreground, background = cv2.erode(binary, kernel), 1 - cv2.dilate(binary, kernel)
    band = np.flatnonzero(foreground == background)
    colours = image.reshape(-1, 3)[band].astype(np.float32)
    means, variances, coverages = [], [], []
    for region in (foreground, background):
        masked = cv2.copyTo(image, region)
        coverage = cv2.boxFilter(region, cv2.CV_32F, _COLOUR_KERNEL_SIZE).ravel()[band, None]
        first, second = (
            average(masked, cv2.CV_32F, _COLOUR_KERNEL_SIZE).reshape(-1, 3)[band]
            / np.maximum(coverage, 1e-6)
            for average in (cv2.boxFilter, cv2.sqrBoxFilter)
        )
        means.append(first)
        variances.append((second - first**2).mean(1))
        coverages.append(coverage[:, 0])
    distances = [((colours - mean) ** 2).sum(1) for mean in means]
    colour_logits = (distances[1] - distances[0]) / (sum(variances) + _COLOUR_NOISE_LEVELS**2)
    colour_logits *= np.minimum(*coverages) > 0.02
    logits = _MAX_COLOUR_LOGIT * (2 * cv2.GaussianBlur(mask, (0, 0), _BAND_RADIUS_PX / 2) - 1)
    logits.ravel()[band] += colour_logits.clip(-_MAX_COLOUR_LOGIT, _MAX_COLOUR_LOGIT)
    return (0.5 + 0.2 * cv2.GaussianBlur(logits, (0, 0), 1)).clip(0, 1)


def sample_matches(mask: SoftMask, forward: Flow, backward: Flow) -> Float[np.ndarray, "m 2 2"]:
    """Return `MATCH_COUNT` pairs of a pixel in `mask` and its position in the next frame.

    A pair is NaN if the `forward` and `backward` flows disagree.
    """
    interior = np.argwhere(cv2.erode(mask, np.ones((5, 5), np.uint8)) > 0.5)[:, ::-1]
    if not len(interior):
        return np.full((MATCH_COUNT, 2, 2), np.nan)
    starts = interior[np.linspace(0, len(interior) - 1, MATCH_COUNT).astype(int)]
    ends = starts + forward[starts[:, 1], starts[:, 0]]
    columns, rows = np.rint(ends).astype(int).clip(0, np.array(mask.shape[::-1]) - 1).T
    cycle_errors = np.linalg.norm(ends + backward[rows, columns] - starts, axis=1)
    is_consistent = cycle_errors < _MAX_FLOW_CYCLE_ERROR_PX
    return np.where(is_consistent[:, None, None], np.stack([starts, ends], 1), np.nan)


def _resize_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    interpolation = cv2.INTER_AREA if image.shape[1] > 1.5 * size[0] else cv2.INTER_LINEAR
    return cv2.resize(image, size, interpolation=interpolation)
