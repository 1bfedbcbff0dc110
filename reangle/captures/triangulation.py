"""Poses, and masks if there are none, for a calibrated capture that has only images."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from reangle.body.multi_view_fit import fit_calibrated_sequence
from reangle.body.observations import View
from reangle.body.open_body import open_body
from reangle.captures.capture import CameraStream, compute_mean_up
from reangle.captures.frame_source import FrameSource
from reangle.devices import resolve_device
from reangle.errors import ReangleError
from reangle.geometry.rotations import compute_y_up_rotation, normalise_vectors
from reangle.inference.joint_detection import JointDetector, observe_frames
from reangle.inference.mask_propagation import RgbImage
from reangle.inference.mask_tracking import Matte
from reangle.inference.person_track import TRACK_VERSION, PersonTrack, track_person
from reangle.inference.predictor import Predictor
from reangle.inference.video_pose import build_body_sequence
from reangle.io.images import open_image
from reangle.outputs import hash_files
from reangle.people.fitted_body import BodySequence
from reangle.starters import resolve_model_path
from reangle.storage import (
    Arrays,
    compute_content_key,
    get_cache_directory,
    load_or_build_arrays,
    write_atomically,
)

log = logging.getLogger(__name__)

TRIANGULATION_VERSION = 1  # increment when the fit changes, to invalidate the cache
_MIN_AXIS_COSINE = 0.93  # with the cameras' mean up, for a world axis to be the vertical


def triangulate_capture(
    directory: Path,
    streams: Sequence[CameraStream],
    timestamps: Float[np.ndarray, "t"],
    notes: list[str],
    model: Path | str | None = None,
) -> tuple[list[CameraStream], BodySequence]:
    """Return `streams` with masks, and the Body fitted to them in their world. Both are cached.

    A camera that follows another person is omitted, with a warning in `notes`.
    """
    tracks = [None if stream.masks else track_stream(stream, timestamps) for stream in streams]
    levelling = _estimate_levelling(streams)

    def fit_streams() -> Arrays:
        log.info("%s: has no poses; triangulating %d frames", directory, len(timestamps))
        detector = JointDetector(Predictor(model))
        views = [
            _observe_stream(detector, stream, track, timestamps, levelling)
            for stream, track in zip(streams, tracks, strict=True)
        ]
        try:
            parameters, is_used = fit_calibrated_sequence(open_body(), views, timestamps)
        except ReangleError as error:
            raise ReangleError(f"{directory}: {error}") from None
        is_visible = np.array([view.observations.is_visible for view in views])
        return {"parameters": parameters, "is_used": is_used, "is_visible": is_visible}

    key = compute_content_key(
        TRACK_VERSION,
        hash_files([resolve_model_path(model, "turn")]),
        timestamps,
        [(stream.cache_key, stream.missing_frames) for stream in streams],
    )
    arrays = load_or_build_arrays(
        f"captures-1/triangulations-{TRIANGULATION_VERSION}/{key}", fit_streams
    )
    used_streams = []
    for stream, track, is_used, is_visible in zip(
        streams, tracks, arrays["is_used"], arrays["is_visible"], strict=True
    ):
        if not is_used:
            notes.append(f"{stream.frames.path.name} disagrees with the other cameras; left out")
        elif track:
            absent = np.flatnonzero(~is_visible).tolist()
            missing = tuple(sorted({*stream.missing_frames, *absent}))
            used_streams.append(replace(stream, masks=_store_masks(track), missing_frames=missing))
        else:
            used_streams.append(stream)
    description = f"triangulated from {len(used_streams)} of {len(streams)} cameras"
    sequence = build_body_sequence(arrays["parameters"], description)
    return used_streams, sequence.rotate_world(levelling.inv())


def track_stream(stream: CameraStream, timestamps: Float[np.ndarray, "t"]) -> PersonTrack:
    """Track the most prominent person in the frames of `stream` at `timestamps`, with caching."""

    def read_frames() -> Iterator[tuple[float, RgbImage]]:
        for frame, image in stream.frames.read(range(len(timestamps))):
            yield timestamps[frame], image

    key = compute_content_key(stream.frames.cache_key, timestamps)
    return track_person(read_frames, stream.frames.path, key, resolve_device())


def _observe_stream(
    detector: JointDetector,
    stream: CameraStream,
    track: PersonTrack | None,
    timestamps: Float[np.ndarray, "t"],
    levelling: Rotation,
) -> View:
    def read_frames() -> Iterator[tuple[RgbImage, Matte]]:
        for frame, image in stream.frames.read(range(len(timestamps))):
            is_blank = stream.masks and not open_image(stream.masks.files[frame]).getbbox()
            if is_blank or frame in stream.missing_frames:
                yield image, np.zeros(image.shape[:2], np.uint8)
            else:
                yield image, track[frame] if track else stream.read_mask(frame, image)

    matches = track.matches.copy() if track else np.empty((len(timestamps), 0, 2, 2))
    for frame in stream.missing_frames:
        matches[max(frame - 1, 0) : frame + 1] = np.nan
    camera = stream.rotate_world(levelling).camera
    up_x, up_y, _ = camera.world_to_camera[:3, 1]
    roll = float(np.arctan2(-up_x, -up_y))
    return View(camera, observe_frames(detector, read_frames(), timestamps, matches, roll)[0])


def _estimate_levelling(streams: Sequence[CameraStream]) -> Rotation:
    """Return a rotation of the world that makes y vertical, assuming roughly upright cameras."""
    up = normalise_vectors(compute_mean_up(streams))
    if abs(up).max() > _MIN_AXIS_COSINE:
        return compute_y_up_rotation(up)
    return Rotation.align_vectors((0, 1, 0), up)[0]


def _store_masks(track: PersonTrack) -> FrameSource:
    """Return the mattes of `track` as image files in the cache."""
    directory = get_cache_directory() / "captures-1/tracked-masks"
    directory /= compute_content_key(track.png_bytes)
    files = [directory / f"{frame:06d}.png" for frame in range(len(track))]
    for frame, file in enumerate(files):
        if not file.exists():
            with write_atomically(file) as temporary_path:
                temporary_path.write_bytes(track.get_png(frame).tobytes())
    return FrameSource(directory, range(len(files)), files)
