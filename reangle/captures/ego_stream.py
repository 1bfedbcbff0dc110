"""Reading a capture's `ego` directory, and pairing its frames with the external cameras'."""

from pathlib import Path

import numpy as np

from reangle.body.skeleton import JOINTS
from reangle.captures.capture import EgoStream
from reangle.captures.frame_source import FrameSource, format_frame_numbers
from reangle.captures.layout import SETTINGS_FILE, CaptureSettings, find_entry, select_videos
from reangle.captures.synchronisation import match_timestamps
from reangle.errors import ReangleError
from reangle.formats.calibration import CALIBRATION_SUFFIXES, read_calibration
from reangle.formats.head_track import read_head_track
from reangle.geometry.remapping import adapt_to_frame_size
from reangle.io.directories import describe_skipped_files
from reangle.people.fitted_body import BodySequence
from reangle.storage import compute_content_key, compute_file_key

MAX_HEAD_CAMERA_OFFSET_M = 0.5  # from the head joint to the head-mounted camera
_HEAD_INDEX = JOINTS.index("head")


def read_ego_stream(
    capture_directory: Path,
    settings: CaptureSettings,
    external_frames: FrameSource,
    body_sequence: BodySequence | None,
    notes: list[str],
) -> EgoStream | None:
    """Return the ego stream, if there is one, timed against the frames of `external_frames`."""
    if not (ego_directory := find_entry(capture_directory, "ego")):
        return None
    videos = select_videos(sorted(ego_directory.glob("video.*", case_sensitive=False)))
    source_path = find_entry(ego_directory, "images") or videos.get("video")
    calibration_path = find_entry(
        ego_directory, *(f"calibration{suffix}" for suffix in CALIBRATION_SUFFIXES)
    )
    if not (source_path and calibration_path):
        raise ReangleError(
            f"{ego_directory}: expected video.mp4 or images/, and calibration.json, .txt or .yaml"
        )
    lens, ego_settings = read_calibration(calibration_path), settings.ego
    frames = FrameSource.open(source_path).adapt_to_calibration(lens.width, lens.height)
    if frames.files:
        notes += describe_skipped_files(source_path, frames.files)
    try:
        lens = adapt_to_frame_size(lens, *frames.size, ego_settings.fit)
    except ReangleError as error:
        remedy = str(error).replace("--fit ", "ego.fit: ")
        raise ReangleError(f"{source_path}: {remedy} in {SETTINGS_FILE}") from None
    capture_times = external_frames.compute_timestamps(settings.fps)
    timestamps = frames.compute_timestamps(ego_settings.fps)
    if capture_times is None or timestamps is None:
        key = "fps" if capture_times is None else "ego.fps"
        raise ReangleError(
            f"{capture_directory / SETTINGS_FILE}: {key} is not set; "
            "set it, because image files have no frame rate"
        )

    frame_indices = match_timestamps(
        capture_times + ego_settings.offset, timestamps, ego_settings.fps if frames.files else None
    )
    if (frame_indices < 0).all():
        raise ReangleError(
            f"{source_path}: lasts {timestamps[-1]:.1f} s and does not overlap the external "
            f"cameras at ego.offset={ego_settings.offset}; correct ego.offset in {SETTINGS_FILE}"
        )
    if skipped_frames := np.compress(frame_indices < 0, external_frames.frame_numbers).tolist():
        notes.append(
            f"the ego stream has nothing at {format_frame_numbers(skipped_frames)}; left out"
        )
    path = find_entry(ego_directory, "head.txt")
    key = compute_content_key(
        frames.cache_key, compute_file_key(calibration_path), ego_settings.fit, ego_settings.face
    )
    head_track = read_head_track(path) if path else None
    ego = EgoStream(frames, lens, ego_settings.face, key, timestamps, frame_indices, head_track)
    if path:
        _check_head_track(ego, body_sequence, path)
    return ego


def _check_head_track(ego: EgoStream, body_sequence: BodySequence | None, path: Path) -> None:
    assert ego.head_track is not None
    times, track = ego.timestamps[ego.frame_indices[ego.frame_indices >= 0]], ego.head_track
    tolerance = np.median(np.diff(track.timestamps))
    if times[0] < track.timestamps[0] - tolerance or times[-1] > track.timestamps[-1] + tolerance:
        raise ReangleError(
            f"{path}: covers {track.timestamps[0]:.2f} to {track.timestamps[-1]:.2f} s, expected "
            f"{times[0]:.2f} to {times[-1]:.2f} s; measure timestamps from the first ego frame"
        )
    if body_sequence is not None and body_sequence.is_tracked[ego.frame_indices >= 0].any():
        positions = np.column_stack(
            [np.interp(times, track.timestamps, x) for x in track.positions.T]
        )
        distances = np.linalg.norm(
            positions - body_sequence.joints[ego.frame_indices >= 0, _HEAD_INDEX], axis=1
        )
        if (median_distance := np.nanmedian(distances)) > MAX_HEAD_CAMERA_OFFSET_M:
            raise ReangleError(
                f"{path}: is {median_distance:.3g} from the person's head, expected at most "
                f"{MAX_HEAD_CAMERA_OFFSET_M} m; give camera-to-world poses in metres, in the "
                "external cameras' world frame, and check ego.offset"
            )
