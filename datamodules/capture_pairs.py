"""Pairs of simultaneous views from a capture, for evaluating the single-photo methods."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import permutations

import cv2
import numpy as np

from reangle.captures.cropping import PersonCropper
from reangle.captures.store import FrameCache
from reangle.datamodules.base import SPLITS, Split
from reangle.datamodules.capture import BaseCaptureDataModule
from reangle.errors import ReangleError
from reangle.formats.view_pairs import PackedPair
from reangle.geometry.cropping import CROP_MARGIN
from reangle.geometry.reprojection import build_crop_camera
from reangle.storage import Arrays
from reangle.views import ViewPair

CameraNamePair = tuple[str, str]
VIEW_NAMES = "source", "target"


class CapturePairsDataModule(BaseCaptureDataModule):
    """Test-only view pairs. With no true depth or flow, only images and masks are scored."""

    @dataclass
    class Config(BaseCaptureDataModule.Config):
        max_turn: float = 100.0  # maximum angle between a pair's cameras at the pelvis, in degrees

    config: Config

    def build_caches(self) -> None:
        views = [self._sample_keys[index] for index in self.get_evaluation_indices("test")]
        for pair, cache in self._pair_caches.items():
            cache.build_missing(
                (frame for view_pair, frame in views if view_pair == pair),
                partial(self._crop_pair_frames, pair),
            )

    def size(self, split: Split) -> int:
        if split != "test":
            raise ReangleError(
                f"data.name=capture_pairs: has no {split} split; use it with `reangle evaluate`"
            )
        return len(self._sample_keys)

    def sample(self, split: Split, index: int) -> ViewPair:
        pair, frame = self._sample_keys[index]
        labels = self._pair_caches[pair][frame]
        return PackedPair({name: labels.pop(name) for name in VIEW_NAMES}, labels).to_tensors()

    @cached_property
    def _sample_keys(self) -> list[tuple[CameraNamePair, int]]:
        """Each sample's camera pair and frame. Nothing trains on them, so all frames are used."""
        usable_frames = {
            name: {frame for split in SPLITS for frame in frames[split]}
            for name, frames in self.frame_indices.items()
        }
        return [
            ((a, b), frame)
            for a, b in self._pair_caches
            for frame in sorted(usable_frames[a] & usable_frames[b])
        ]

    @cached_property
    def _croppers(self) -> dict[str, PersonCropper]:
        return {name: PersonCropper(self.capture, name) for name in self.capture.camera_streams}

    @cached_property
    def _pair_caches(self) -> dict[CameraNamePair, FrameCache]:
        capture = self.capture
        if capture.body_sequence is None:
            raise ReangleError(
                f"{capture.directory}: add 3D joints or bodies, to centre the crops on"
            )
        pelvis = np.nanmean(capture.body_sequence.joints[:, 0], 0)
        directions = {
            name: stream.camera.position - pelvis for name, stream in capture.camera_streams.items()
        }
        directions = {
            name: direction / np.linalg.norm(direction) for name, direction in directions.items()
        }
        caches = {
            (a, b): FrameCache(
                "pairs", self._croppers[a].cache_key, self._croppers[b].cache_key, self.config.size
            )
            for a, b in permutations(directions, 2)
            if np.degrees(np.arccos(np.clip(directions[a] @ directions[b], -1, 1)))
            <= self.config.max_turn
        }
        if not caches:
            raise ReangleError(
                f"{capture.directory}: no two cameras are within {self.config.max_turn:g}° of each "
                "other; raise data.max_turn"
            )
        return caches

    def _crop_pair_frames(
        self, pair: CameraNamePair, frames: list[int]
    ) -> Iterator[tuple[int, Arrays]]:
        """Yield each frame's crops: the source is framed as a photo; both share intrinsics."""
        assert self.capture.body_sequence is not None
        croppers = [self._croppers[name] for name in pair]
        readers = [cropper.read_frames(frames) for cropper in croppers]
        for decoded_frames in zip(*readers, strict=True):
            frame = decoded_frames[0][0]
            points = self.capture.body_sequence.build_mesh(frame).vertices
            source, target_crop_camera = (
                build_crop_camera(
                    cropper.stream.camera.position, points, self.config.size, 0, CROP_MARGIN
                )
                for cropper in croppers
            )
            target = source.with_extrinsics(target_crop_camera.world_to_camera)
            arrays = {
                "intrinsics": source.intrinsics,
                "distance": source.transform_to_camera(points)[:, 2].mean(),
                "transform": target.world_to_camera @ np.linalg.inv(source.world_to_camera),
            }
            for view_name, cropper, decoded_frame, camera in zip(
                VIEW_NAMES, croppers, decoded_frames, (source, target), strict=True
            ):
                crop = cropper.crop_person(frame, decoded_frame[1], camera)
                premultiplied = cv2.merge([*crop["image"], *crop["mask"]])
                arrays[view_name] = cv2.cvtColor(premultiplied, cv2.COLOR_mRGBA2RGBA)
            yield frame, arrays
