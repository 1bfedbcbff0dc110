"""Reading a capture directory, and validating that its files are consistent."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from reangle.body.official_chart import load_assets_smpl
from reangle.body.open_body import open_body
from reangle.body.skeleton import JOINTS
from reangle.captures.capture import CameraStream, Capture, compute_mean_up, is_person_in_view
from reangle.captures.ego_stream import read_ego_stream
from reangle.captures.frame_source import FrameSource, format_frame_numbers
from reangle.captures.layout import SETTINGS_FILE, find_entry, read_camera_streams, read_settings
from reangle.captures.pose2sim import read_sync_offsets
from reangle.captures.synchronisation import synchronise_streams
from reangle.captures.triangulation import triangulate_capture
from reangle.errors import ReangleError
from reangle.formats import tracks
from reangle.formats.iuv import read_iuv
from reangle.geometry.rotations import compute_y_up_rotation
from reangle.io.directories import find_files
from reangle.people.fitted_body import BodySequence, ShapedBody

MAX_CAMERA_DISTANCE_M = 60.0  # from a camera to the person, or to the cameras' centroid
MIN_CAMERA_DISTANCE_M = 0.3
DEFAULT_FPS = 30  # of image directories, for triangulation
_NECK_INDEX = JOINTS.index("neck")
_MISSING_SMPL_HINT = "put SMPL in the `smpl` directory of the assets, or add 3D joints"


def read_capture(directory: Path | str, assets: Path | None = None) -> Capture:
    """Read and validate the capture in `directory`, and rotate its world frame to y up.

    `assets` is the directory with the SMPL model, needed only if the capture has SMPL parameters.
    A capture without poses gets them by triangulation, which is cached.
    """
    directory, notes = Path(directory).expanduser(), list[str]()
    if not directory.is_dir():
        raise ReangleError(f"{directory}: no such directory")
    settings = read_settings(directory)
    streams, rig_path = read_camera_streams(directory, notes)
    offsets = read_sync_offsets(directory, [stream.frames for stream in streams], notes)
    streams, reference_frames = synchronise_streams(streams, offsets, notes)
    frame_numbers = reference_frames.frame_numbers
    body_sequence = _load_body_sequence(directory, frame_numbers, assets, notes)
    iuv_source = streams[0].iuv
    if not (body_sequence or iuv_source):
        _check_scale(streams, None, rig_path)
        if (timestamps := reference_frames.compute_timestamps(settings.fps)) is None:
            notes.append(f"{SETTINGS_FILE} gives no fps; {DEFAULT_FPS} is assumed for the poses")
            timestamps = np.subtract(frame_numbers, frame_numbers[0]) / DEFAULT_FPS
        streams, body_sequence = triangulate_capture(directory, streams, timestamps, notes)
    _check_scale(streams, body_sequence, rig_path)
    ego = read_ego_stream(directory, settings, reference_frames, body_sequence, notes)

    y_up_rotation = _compute_y_up_rotation(streams, body_sequence)
    if ego and (head_track := ego.head_track):
        positions, rotations = (
            y_up_rotation.apply(head_track.positions),
            y_up_rotation * head_track.rotations,
        )
        ego = replace(ego, head_track=replace(head_track, positions=positions, rotations=rotations))
    y_up_streams = {stream.name: stream.rotate_world(y_up_rotation) for stream in streams}
    chart = read_iuv(iuv_source.files[0]).chart if iuv_source else None
    body_sequence = body_sequence and body_sequence.rotate_world(y_up_rotation)
    return Capture(directory, y_up_streams, len(frame_numbers), body_sequence, chart, ego, notes)


def _load_body_sequence(
    directory: Path, frame_numbers: Sequence[int], assets: Path | None, notes: list[str]
) -> BodySequence | None:
    """Load the capture's body parameters if their model is available, or else fit its joints."""
    search_directories = [
        directory,
        *sorted(directory.glob("output*/")),
        *sorted(directory.glob("output*/smpl/")),
    ]

    def find_output(*names: str) -> Path | None:
        candidates = (
            find_entry(parent, name) for name in names for parent in reversed(search_directories)
        )
        return next(filter(None, candidates), None)

    bodies, missing_model_message, smpl = None, None, None
    if path := find_entry(directory, "bodies.npz"):
        bodies = tracks.read_bodies_npz(path)
        _require_row_count(path, len(bodies.rotations), frame_numbers)
        smpl = load_assets_smpl(assets) if bodies.body_name != open_body().name else None
        missing_model_message = f"{path}: is for the Body `{bodies.body_name}`"
    elif path := find_output("smpl", "new_params", "params"):
        if smpl := load_assets_smpl(assets):
            bodies = tracks.read_smpl_frames(_find_frame_files(path, frame_numbers), smpl)
        missing_model_message = f"{path}: holds SMPL's parameters"
    body = smpl or open_body()
    if path and bodies and bodies.body_name == body.name:
        shaped_body, source = ShapedBody(body, bodies.shape), f"{body.name}, from {path.name}"
        body_sequence = BodySequence(shaped_body, bodies.rotations, bodies.translations, source)
    elif path := find_entry(directory, "joints.npz", "pose-3d") or find_output("keypoints3d"):
        joints = _read_joint_track(path, frame_numbers)
        try:
            body_sequence = BodySequence.from_joint_track(joints, path.name)
        except ReangleError as error:
            raise ReangleError(f"{path}: {error}") from None
    elif missing_model_message:
        raise ReangleError(f"{missing_model_message}; {_MISSING_SMPL_HINT}")
    else:
        return None
    if not body_sequence.is_tracked.any():
        raise ReangleError(f"{path}: has a person in none of the {len(frame_numbers)} frames")
    if skipped_frames := np.compress(~body_sequence.is_tracked, frame_numbers).tolist():
        notes.append(f"{path.name} has nobody in {format_frame_numbers(skipped_frames)}; left out")
    return body_sequence


def _read_joint_track(path: Path, frame_numbers: Sequence[int]) -> tracks.JointTrack:
    if path.is_file():
        track = tracks.read_joints_npz(path)
        _require_row_count(path, len(track.joints), frame_numbers)
        return track
    if path.name.lower() == "keypoints3d":
        return tracks.read_keypoints(_find_frame_files(path, frame_numbers))
    files = [file for file in find_files(path, (".trc",)) if "_LSTM" not in file.name]
    files = [file for file in files if "_filt" in file.name] or files
    if len(files) != 1:
        raise ReangleError(f"{path}: has {len(files)} .trc files of joints, expected 1")
    track, start_frame = tracks.read_trc(files[0])
    if start_frame == 1 and len(track.joints) == len(frame_numbers):
        start_frame = 0  # there is a row for every frame, so they are numbered from 1
    if not 0 <= start_frame <= len(frame_numbers) - len(track.joints):
        raise ReangleError(
            f"{files[0]}: has {len(track.joints)} frames from frame {start_frame}, but the "
            f"cameras have {len(frame_numbers)}; give the videos that it was computed from"
        )
    joints = np.full((len(frame_numbers), *track.joints.shape[1:]), np.nan)
    joints[start_frame : start_frame + len(track.joints)] = track.joints
    return replace(track, joints=joints)


def _find_frame_files(directory: Path, frame_numbers: Sequence[int]) -> Sequence[Path | None]:
    source = FrameSource.open(directory, (".json", ".npy"))
    if np.array_equal(np.diff(source.frame_numbers), np.diff(frame_numbers)):
        return source.files
    return list(map(dict(zip(source.frame_numbers, source.files, strict=True)).get, frame_numbers))


def _require_row_count(path: Path, row_count: int, frame_numbers: Sequence[int]) -> None:
    if row_count != len(frame_numbers):
        raise ReangleError(
            f"{path}: has {row_count} frames, but the cameras have {len(frame_numbers)}; "
            "give one row per frame, with NaN where the person is not tracked"
        )


def _check_scale(
    streams: list[CameraStream], body_sequence: BodySequence | None, rig_path: Path
) -> None:
    cameras = [stream.camera for stream in streams]
    positions = np.array([camera.position for camera in cameras])
    if (
        rig_radius := np.linalg.norm(positions - positions.mean(0), axis=1).max()
    ) > MAX_CAMERA_DISTANCE_M:
        raise ReangleError(
            f"{rig_path}: a camera is {rig_radius:.0f} from the cameras' centroid, expected at "
            f"most {MAX_CAMERA_DISTANCE_M:g} m; convert translations in millimetres or "
            "centimetres to metres"
        )
    if body_sequence is None:
        return
    joints = body_sequence.joints[body_sequence.is_tracked]
    distance = np.median(np.linalg.norm(joints[:, :1] - positions, axis=-1))
    remedy = "give cameras and poses in one world frame, and in metres, not millimetres"
    if not MIN_CAMERA_DISTANCE_M < distance < MAX_CAMERA_DISTANCE_M:
        raise ReangleError(
            f"{rig_path}: the person is {distance:.3g} from the cameras, expected "
            f"{MIN_CAMERA_DISTANCE_M:g} to {MAX_CAMERA_DISTANCE_M:g} m; {remedy}"
        )
    if not any(is_person_in_view(camera, joints).any() for camera in cameras):
        raise ReangleError(
            f"{rig_path}: no camera shows the whole person, who is {distance:.3g} away; {remedy}"
        )


def _compute_y_up_rotation(
    streams: list[CameraStream], body_sequence: BodySequence | None
) -> Rotation:
    """Return the rotation that maps to +y the world axis nearest the person's or cameras' up."""
    if body_sequence:
        up = np.nanmean(body_sequence.joints[:, _NECK_INDEX] - body_sequence.joints[:, 0], 0)
    else:
        up = compute_mean_up(streams)
    return compute_y_up_rotation(up)
