"""DataModules for a multi-view capture of one person, with an optional head-mounted camera."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from jaxtyping import Float

from reangle.body.inverse_kinematics import BodyShape
from reangle.captures.alignment import align_view_to_pose
from reangle.captures.capture import Capture
from reangle.captures.exposure import apply_gain, estimate_camera_gains
from reangle.captures.reading import read_capture
from reangle.captures.targets import EgoPredictionCache, TargetViewCache, require_body_for_ego
from reangle.datamodules.base import SPLITS, SampleDataModule, Split, require_in_range
from reangle.datamodules.capture_splits import split_cameras, split_frames
from reangle.errors import ReangleError
from reangle.inference.ego_weights import read_ego_weights
from reangle.synthetic.studio import StudioConfig, ensure_default_capture
from reangle.views import AvatarView

log = logging.getLogger(__name__)

SIZE_RANGE_PX = 16, 2048
DEFAULT_CAMERA_DISTANCE_M = 3.5  # for a capture without a body sequence
SAME_CAMERA_TOLERANCE_M = 0.02
EXPOSURE_VIEW_COUNT = 16  # per camera, from which its gain is estimated


class BaseCaptureDataModule(SampleDataModule):
    """Base class for samples cropped from the capture in `data.folder`, or the synthetic one."""

    @dataclass
    class Config(SampleDataModule.Config):
        folder: str | None = None  # capture directory; null renders the synthetic capture
        size: int = 192  # crop width and height in pixels, 16 to 2048
        every: int = 1  # frame stride: use every nth frame
        # Settings of the synthetic capture.
        studio: StudioConfig = field(default_factory=StudioConfig)

        def __post_init__(self) -> None:
            require_in_range(self, "size", *SIZE_RANGE_PX)
            require_in_range(self, "every", 1)

    config: Config

    @cached_property
    def capture(self) -> Capture:
        directory = self.config.folder or ensure_default_capture(
            self.config.studio, self.assets, self.workers
        )
        capture = read_capture(directory, self.assets)
        for note in capture.notes:
            log.warning("%s: %s", capture.directory, note)
        return capture

    @cached_property
    def frame_indices(self) -> dict[str, dict[Split, list[int]]]:
        """The usable frame indices, by camera name and split."""
        return split_frames(self.capture, self.config.every)


class CaptureDataModule(BaseCaptureDataModule):
    """Avatar samples: one camera's view of one frame, with its target pose and ego frame."""

    @dataclass
    class Config(BaseCaptureDataModule.Config):
        # Number of training cameras; null uses all that are not held out.
        cameras: int | None = None
        # Names of the training cameras; empty selects them automatically.
        train_cameras: list[str] = field(default_factory=list)
        # Names of the test cameras; empty holds out about a fifth.
        test_cameras: list[str] = field(default_factory=list)
        # Equalise the exposure and white balance of the cameras, in the training views.
        match_exposure: bool = False
        ego: bool = True  # whether samples include the ego frame
        # A `pose` or `densepose` run, or "fast"; null is the default starter.
        ego_model: str | None = None
        ego_size: int = 192  # ego frame width and height in pixels, 16 to 2048

        def __post_init__(self) -> None:
            super().__post_init__()
            require_in_range(self, "ego_size", *SIZE_RANGE_PX)

    config: Config
    training_config: Mapping[str, Any] | None = None  # a saved run's `data` section, if any
    _camera_gains: Mapping[str, Float[np.ndarray, "3"]]  # set by `build_caches`, for match_exposure

    def build_caches(self) -> None:
        self._get_validated_size("train")
        used_views = dict(self.views)
        for split in SPLITS[1:]:
            used_views[split] = [
                used_views[split][index] for index in self.get_evaluation_indices(split)
            ]
        if self._ego_frames:
            splits = SPLITS if self.config.ego else SPLITS[-1:]
            self._ego_frames.build_missing(
                [frame for split in splits for _, frame in used_views[split]]
            )
        for split, views in used_views.items():
            for name in self.cameras[split]:
                frames = [frame for camera, frame in views if camera == name]
                self._targets[name].build_missing(frames, is_test_set=split == "test")
        if self.config.match_exposure:
            self._camera_gains = self._estimate_camera_gains()

    def size(self, split: Split) -> int:
        return len(self.views[split])

    def sample(self, split: Split, index: int) -> AvatarView:
        name, frame = self.views[split][index]
        targets = self._targets[name]
        arrays = targets.view_cache[frame]
        if split == "train":
            arrays = align_view_to_pose(arrays)
            if self.config.match_exposure:
                arrays = apply_gain(arrays, self._camera_gains[name])
        if split == "test" and targets.estimated_pose_cache:
            arrays |= targets.estimated_pose_cache[frame]
        if self.config.ego and self._ego_frames:
            arrays |= {
                key: value for key, value in self._ego_frames[frame].items() if key != "joints"
            }
        return cast(AvatarView, {key: torch.from_numpy(value) for key, value in arrays.items()})

    @cached_property
    def cameras(self) -> dict[Split, list[str]]:
        """The camera names of each split."""
        config, names = self.config, list(self.capture.camera_streams)
        return split_cameras(names, config.train_cameras, config.test_cameras, config.cameras)

    @cached_property
    def views(self) -> dict[Split, list[tuple[str, int]]]:
        """Each sample's camera name and frame index, by split."""
        return {
            split: [(name, frame) for name in names for frame in self.frame_indices[name][split]]
            for split, names in self.cameras.items()
        }

    @property
    def chart(self) -> str:
        """The name of the UV chart of the target poses."""
        return next(iter(self._targets.values())).chart

    @property
    def ego_chart(self) -> str | None:
        return self._ego_frames.predictor.chart if self._ego_frames else None

    @cached_property
    def ego_weights(self) -> bytes | None:
        """The bytes of the ego model's file. A saved run overrides this before `build_caches`."""
        return read_ego_weights(self.config.ego_model) if self.capture.ego else None

    @property
    def shape(self) -> BodyShape | None:
        """The person's shape on the open Body, or None without a body sequence."""
        return self.capture.body_sequence.open_body_shape if self.capture.body_sequence else None

    @property
    def distance(self) -> float:
        """The median distance from the training cameras to the pelvis, in metres."""
        if not (body_sequence := self.capture.body_sequence):
            return DEFAULT_CAMERA_DISTANCE_M
        offsets = body_sequence.joints[:, :1] - self.get_camera_positions(self.cameras["train"])
        return float(np.nanmedian(np.linalg.norm(offsets, axis=-1)))

    def get_camera_positions(self, names: Sequence[str]) -> Float[np.ndarray, "n 3"]:
        """Return the named cameras' world positions, in metres."""
        positions = [self.capture.camera_streams[name].camera.position for name in names]
        return np.reshape(positions, (-1, 3))

    def require_held_out_cameras(self, trained_positions: Float[np.ndarray, "n 3"] | None) -> None:
        """Raise if a test camera is at any of `trained_positions` (metres), whatever its name.

        Format-1 models record no positions: if None, they are inferred from `training_config`.
        A capture with one camera holds out only frames.
        """
        if len(self.capture.camera_streams) == 1:
            return
        if trained_positions is None:
            trained_positions = self.get_camera_positions(self._infer_training_cameras())
        for name in self.cameras["test"]:
            distances = np.linalg.norm(
                trained_positions - self.get_camera_positions([name]), axis=1
            )
            if (distances < SAME_CAMERA_TOLERANCE_M).any():
                raise ReangleError(
                    f"data.test_cameras: the model was trained on camera {name}; choose cameras"
                    " that its training held out"
                )

    def _estimate_camera_gains(self) -> dict[str, Float[np.ndarray, "3"]]:
        views = {}
        for name in self.cameras["train"]:
            if frames := self.frame_indices[name]["train"]:
                stride, cache = (
                    -(-len(frames) // EXPOSURE_VIEW_COUNT),
                    self._targets[name].view_cache,
                )
                views[name] = map(align_view_to_pose, map(cache.__getitem__, frames[::stride]))
        return dict(zip(views, estimate_camera_gains(list(views.values())), strict=True))

    def _infer_training_cameras(self) -> list[str]:
        if (config := self.training_config) is None:
            return []
        train, test = config.get("train_cameras", []), config.get("test_cameras", [])
        try:
            splits = split_cameras(
                list(self.capture.camera_streams), train, test, config.get("cameras")
            )
        except ReangleError:  # the run's split is invalid for this capture, so the rig differs
            return []
        return splits["train"]

    @cached_property
    def _ego_frames(self) -> EgoPredictionCache | None:
        """Ego predictions. Testing uses their estimated pose even when `data.ego` is false."""
        config, capture = self.config, self.capture
        if capture.ego is None:
            if config.ego:
                raise ReangleError(
                    f"{capture.directory}: has no ego/ stream; add one, or train a method that "
                    "needs none: avatar_video, or another with data.ego=false module.model.ego=none"
                )
            return None
        assert self.ego_weights is not None
        model_name = f"data.ego_model={config.ego_model or 'null'}"
        ego = EgoPredictionCache(capture.ego, self.ego_weights, model_name, config.ego_size)
        if config.ego:
            require_body_for_ego(capture, ego.predictor.chart)
        return ego

    @cached_property
    def _targets(self) -> dict[str, TargetViewCache]:
        size, names = self.config.size, self.capture.camera_streams
        return {
            name: TargetViewCache(self.capture, name, size, self._ego_frames, self.assets)
            for name in names
        }
