"""The square crop and orbit axis conventions shared by training data and photos."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float

from reangle.geometry.cameras import Pinhole

CROP_MARGIN = 1.12  # the ratio of the crop size to the subject's longer side
ORBIT_AXIS_OFFSET_FRACTION = (
    0.03  # of the frame width; about half the thickness of one or two limbs
)


@dataclass(frozen=True)
class Crop:
    """A square image region, in pixels from the image's top left corner."""

    left: float
    top: float
    size: float

    @staticmethod
    def from_box(box: Float[np.ndarray, "2 2"], margin: float = CROP_MARGIN) -> "Crop":
        """Return the crop centred on `box`, given as its minimum and maximum (x, y)."""
        size = float(margin * np.ptp(box, axis=0).max())
        left, top = box.mean(0) + 0.5 - size / 2
        return Crop(float(left), float(top), size)

    @staticmethod
    def from_mask(mask: Bool[np.ndarray, "h w"]) -> "Crop":
        """Return the crop centred on the bounding box of `mask`, with integer coordinates."""
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        size = round(CROP_MARGIN * max(width, height))
        return Crop(left + (width - size) // 2, top + (height - size) // 2, size)

    def build_camera(self, camera: Pinhole, size: int) -> Pinhole:
        """Return the camera for this crop of the image from `camera`, resized to `size` pixels."""
        scale = size / self.size
        return camera.resample_sensor(
            size, size, scale, (0.5 - np.array([self.left, self.top])) * scale - 0.5
        )

    def crop_image(self, image: np.ndarray) -> np.ndarray:
        """Extract an integer-aligned crop from `image`, padding with zeros outside its bounds."""
        translation = np.array([[1.0, 0, -self.left], [0, 1.0, -self.top]])
        return cv2.warpAffine(image, translation, (int(self.size),) * 2, flags=cv2.INTER_NEAREST)


def compute_orbit_distance(depth: Float[np.ndarray, "h w"], camera: Pinhole) -> float:
    """Return the z of the orbit axis, slightly behind the mean of the non-zero `depth`.

    Occluded joints cannot be located in a photo, so the axis depends only on the visible surface.
    """
    mean_depth = float(depth.sum() / max(np.count_nonzero(depth), 1))
    return mean_depth * (1 + ORBIT_AXIS_OFFSET_FRACTION * camera.width * camera.pixel_angle)
