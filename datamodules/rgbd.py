"""Real frames from a depth sensor, for fine-tuning the depth net (Zhu et al., section 4.3)."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import UInt8

from reangle.datamodules.base import SPLITS, SampleDataModule, Split, require_in_range
from reangle.errors import ReangleError
from reangle.formats.rgbd import UNITS_REMEDY, DepthUnitsError, RgbdFrame, find_rgbd_frames
from reangle.formats.view_pairs import PackedPair
from reangle.geometry.cameras import Pinhole
from reangle.geometry.cropping import Crop, compute_orbit_distance
from reangle.inference.mattes import compute_person_matte
from reangle.inference.preprocessing import crop_to_rgba
from reangle.storage import Arrays, compute_file_key, load_or_build_arrays
from reangle.views import ViewPair

log = logging.getLogger(__name__)

KINECT_2_SHAPE = 424, 512  # height and width of a depth frame, in pixels
KINECT_2_FOCAL_PX = 365.0
PERSON_SIZE_RANGE_M = 0.3, 2.7  # from a head to a tall person with raised arms
SIZE_RANGE_PX = 16, 2048


class RGBDDataModule(SampleDataModule):
    """Source views with sensor depth in metres, cropped around the person."""

    @dataclass
    class Config(SampleDataModule.Config):
        folder: str | None = None  # directory that contains color/ and depth/
        size: int = 128  # crop width and height in pixels
        # Focal length in frame pixels; optional for a Kinect 2's 512x424 frames.
        focal: float | None = None
        # Principal point (x, y) in frame pixels; null is the frame's centre.
        centre: tuple[float, float] | None = None
        # Depth value of one metre; null is 1000 (millimetres), or 1 for floating-point images.
        depth_units_per_metre: float | None = None

        def __post_init__(self) -> None:
            require_in_range(self, "size", *SIZE_RANGE_PX)
            for key in ("focal", "depth_units_per_metre"):
                if (value := getattr(self, key)) is not None and not 0 < value < np.inf:
                    raise ReangleError(f"data.{key}={value}: expected a positive number")

    config: Config

    def build_caches(self) -> None:
        self.sample("train", 0)

    def size(self, split: Split) -> int:
        return len(self._frames[split])

    def sample(self, split: Split, index: int) -> ViewPair:
        arrays = self._load_cropped_frame(self._frames[split][index])
        return PackedPair({"source": arrays.pop("picture")}, arrays).to_tensors()

    @cached_property
    def _frames(self) -> dict[Split, list[RgbdFrame]]:
        """The frames of each split. Neighbours correlate, so val and test are the last 20%."""
        if not self.config.folder:
            raise ReangleError(
                "data.folder is not set: expected a directory with color/ and depth/"
            )
        directory = Path(self.config.folder).expanduser()
        candidates = find_rgbd_frames(directory)
        frames = self._select_valid_frames(candidates)
        log.info("%s: %d frames; %d skipped", directory, len(frames), len(candidates) - len(frames))
        held_out_count = max(len(frames) // 10, len(frames) >= 3)
        val_start, test_start = len(frames) - 2 * held_out_count, len(frames) - held_out_count
        return dict(
            zip(
                SPLITS,
                (frames[:val_start], frames[val_start:test_start], frames[test_start:]),
                strict=True,
            )
        )

    def _select_valid_frames(self, candidates: list[RgbdFrame]) -> list[RgbdFrame]:
        """Skip invalid frames, unless none is valid or most have implausible units."""
        frames, errors = [], []
        for frame in candidates:
            try:
                self._load_cropped_frame(frame)
                frames.append(frame)
            except ReangleError as error:
                errors.append(error.with_traceback(None))  # releases the frame's arrays
        # All frames share their units, so the few that pass in the wrong units are wrong too.
        unit_errors = [error for error in errors if isinstance(error, DepthUnitsError)]
        if len(unit_errors) >= len(frames):
            raise (unit_errors or errors)[0]
        for skipped_error in errors:
            log.warning("skipped %s", skipped_error)
        return frames

    def _load_cropped_frame(self, frame: RgbdFrame) -> Arrays:
        if not frame.depth_path.is_file():
            raise ReangleError(f"{frame.colour_path}: has no depth frame {frame.depth_path}")
        config = self.config
        file_key = compute_file_key(*filter(None, vars(frame).values()))
        key = f"rgbd-2/{file_key}-{config.size}-{config.focal}-{config.centre}"
        key += f"-{config.depth_units_per_metre}"
        return load_or_build_arrays(key, lambda: self._crop_frame(frame))

    def _crop_frame(self, frame: RgbdFrame) -> Arrays:
        photo, depth = frame.read(self.config.depth_units_per_metre)
        matte = compute_person_matte(photo, torch.device("cpu"))
        crop, size = Crop.from_mask(matte > 127), self.config.size
        rgba = crop_to_rgba(photo.colour, matte, crop, size)
        frame_camera = self._build_camera(frame, depth.shape)
        camera = crop.build_camera(frame_camera, size)

        # At the silhouette's edge, the sensor mixes foreground and background depths.
        interior_depth = depth * (cv2.erode(matte, np.ones((3, 3), np.uint8)) > 127)
        crop_depth = cv2.resize(
            crop.crop_image(interior_depth), (size, size), interpolation=cv2.INTER_NEAREST_EXACT
        )
        crop_depth *= rgba[..., 3] > 127
        if not crop_depth.any():
            raise ReangleError(f"{frame.depth_path}: has no valid depth in the person's mask")
        median_depth = np.median(crop_depth[crop_depth > 0])
        _check_person_size(frame, matte, float(median_depth) * frame_camera.pixel_angle)
        # Depths 1 m or more from the median are background, visible through a gap.
        crop_depth *= np.abs(crop_depth - median_depth) < 1.0
        return {
            "picture": rgba,
            "source_depth": crop_depth[None],
            "intrinsics": camera.intrinsics,
            "distance": np.array(compute_orbit_distance(crop_depth, camera)),
        }

    def _build_camera(self, frame: RgbdFrame, shape: tuple[int, ...]) -> Pinhole:
        focal = self.config.focal or (KINECT_2_FOCAL_PX if shape == KINECT_2_SHAPE else None)
        if focal is None:
            raise ReangleError(
                f"{frame.depth_path}: unknown focal length; set data.focal, in pixels"
            )
        height, width = shape
        centre = self.config.centre or ((width - 1) / 2, (height - 1) / 2)
        return Pinhole(width=width, height=height, focal=(focal, focal), centre=centre)


def _check_person_size(
    frame: RgbdFrame, matte: UInt8[np.ndarray, "h w"], metres_per_pixel: float
) -> None:
    """Raise a DepthUnitsError unless the largest region of `matte` has a human size."""
    stats = cv2.connectedComponentsWithStats((matte > 127).view(np.uint8))[2][1:]
    _, _, width, height, _ = stats[stats[:, cv2.CC_STAT_AREA].argmax()]
    low, high = PERSON_SIZE_RANGE_M
    if not low < (size := max(width, height) * metres_per_pixel) < high:
        raise DepthUnitsError(
            f"{frame.depth_path}: the person measures {size:.2f} m, expected {low} to {high} m; "
            f"{UNITS_REMEDY}, or correct data.focal"
        )
