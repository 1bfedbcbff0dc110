"""A loaded capture: in metres, y up, with all streams indexed by the same frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from scipy.spatial.transform import Rotation

from reangle.captures.frame_source import FrameSource
from reangle.formats.head_track import HeadTrack
from reangle.formats.iuv import read_iuv
from reangle.formats.photos import Photo, read_mask
from reangle.geometry.cameras import Camera
from reangle.geometry.fisheye import Fisheye
from reangle.io.images import get_applied_orientation, open_image
from reangle.people.fitted_body import BodySequence
from reangle.storage import Arrays, compute_content_key, load_or_build_arrays

MIN_JOINTS_IN_VIEW_FRACTION = 0.75  # of the joints, for a frame to be usable
MIN_LABELLED_PIXELS = 64  # in an IUV image, for its frame to be usable


@dataclass(frozen=True)
class CameraStream:
    """An external camera with its frames, and optionally its masks and IUV images."""

    name: str
    camera: Camera
    frames: FrameSource
    masks: FrameSource | None = None
    iuv: FrameSource | None = None
    missing_frames: tuple[int, ...] = ()  # the capture's frames that this camera did not record

    def select_frames(self, indices: Int[np.ndarray, " t"]) -> "CameraStream":
        """Return the stream whose frame n is this one's `indices[n]`, or is missing if -1."""
        filled = np.maximum.accumulate(indices.clip(0))
        return replace(
            self,
            frames=self.frames.select_frames(filled),
            masks=self.masks and self.masks.select_frames(filled),
            iuv=self.iuv and self.iuv.select_frames(filled),
            missing_frames=tuple(np.flatnonzero(indices < 0).tolist()),
        )

    def rotate_world(self, rotation: Rotation) -> "CameraStream":
        """Return the stream with `rotation` applied to the world about its origin."""
        inverse = np.eye(4)
        inverse[:3, :3] = rotation.as_matrix().T
        camera = self.camera.with_extrinsics(self.camera.world_to_camera @ inverse)
        return replace(self, camera=camera)

    def read_mask(self, frame: int, image: UInt8[np.ndarray, "h w 3"]) -> UInt8[np.ndarray, "h w"]:
        """Return the matte of index `frame` from `masks`, given that frame's `image`."""
        assert self.masks is not None
        path = self.frames.files[frame] if self.frames.files else self.frames.path
        orientation = get_applied_orientation(open_image(path)) if self.frames.files else 1
        photo = Photo(str(path), image, None, orientation=orientation)
        return read_mask(self.masks.files[frame], photo)

    @property
    def cache_key(self) -> str:
        """A hash of the camera's extrinsics, intrinsics and files."""
        probe_points = np.array([(0.0, 0, 1), (0.3, 0.2, 1), (-0.6, 0.5, 1)])
        probe_pixels = self.camera.project(probe_points)[0]
        source_keys = [
            source and source.cache_key for source in (self.frames, self.masks, self.iuv)
        ]
        return compute_content_key(self.camera.world_to_camera, probe_pixels, source_keys)


@dataclass(frozen=True)
class EgoStream:
    """The head-mounted fisheye camera's frames, synchronised with the external cameras."""

    frames: FrameSource
    lens: Fisheye  # at the size of `frames`
    face_side: str
    cache_key: str  # of the frames and the lens
    timestamps: Float[np.ndarray, "n"]  # of each ego frame, in seconds
    frame_indices: Int[np.ndarray, "t"]  # the ego frame for each capture frame, or -1
    head_track: HeadTrack | None


@dataclass(frozen=True)
class Capture:
    """Synchronised, calibrated recordings of one person, with their poses."""

    directory: Path
    camera_streams: dict[str, CameraStream]
    frame_count: int
    body_sequence: BodySequence | None
    chart: str | None  # of its IUV images, if it has them
    ego: EgoStream | None
    notes: list[str]  # warnings about assumptions and skipped data

    def compute_usable_mask(self, name: str) -> Bool[np.ndarray, "t"]:
        """Return the frames in which camera `name` shows the person and all streams have data."""
        stream = self.camera_streams[name]
        usable = (
            np.ones(self.frame_count, bool) if self.ego is None else self.ego.frame_indices >= 0
        )
        usable[list(stream.missing_frames)] = False
        if self.body_sequence:
            usable &= self.body_sequence.is_tracked & is_person_in_view(
                stream.camera, self.body_sequence.joints
            )
        if iuv_source := stream.iuv:

            def count_labelled_pixels() -> Arrays:
                part_maps = (read_iuv(file, self.chart).parts for file in iuv_source.files)
                return {"counts": np.array([np.count_nonzero(parts) for parts in part_maps])}

            counts = load_or_build_arrays(
                f"captures-1/labels/{iuv_source.cache_key}", count_labelled_pixels
            )["counts"]
            usable &= counts[: self.frame_count] >= MIN_LABELLED_PIXELS
        return usable


def compute_mean_up(streams: Sequence[CameraStream]) -> Float[np.ndarray, "3"]:
    """Return the mean world direction of the top of the cameras' images."""
    return -np.mean([stream.camera.world_to_camera[1, :3] for stream in streams], 0)


def is_person_in_view(camera: Camera, joints: Float[np.ndarray, "t 24 3"]) -> Bool[np.ndarray, "t"]:
    """Return, per frame, whether `MIN_JOINTS_IN_VIEW_FRACTION` of `joints` are in the image."""
    pixels, valid = camera.project(camera.transform_to_camera(np.nan_to_num(joints).reshape(-1, 3)))
    valid &= ((pixels >= 0) & (pixels < (camera.width, camera.height))).all(1)
    return valid.reshape(len(joints), -1).mean(1) >= MIN_JOINTS_IN_VIEW_FRACTION
