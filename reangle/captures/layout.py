"""Locating cameras and frames in the reangle, EasyMocap, ZJU-MoCap and Pose2Sim layouts."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from reangle.captures.capture import CameraStream
from reangle.captures.frame_source import FrameSource
from reangle.captures.naming import get_recording_name, normalise_name, pair_names
from reangle.captures.synchronisation import require_frames
from reangle.errors import ReangleError
from reangle.formats.calibration import MAX_BYTES
from reangle.formats.rigs import UNKNOWN_SIZE, read_annots_rig, read_easymocap_rig, read_toml_rig
from reangle.geometry.cameras import Camera
from reangle.io.containers import VIDEO_SUFFIXES, is_video
from reangle.io.directories import describe_skipped_files, find_files
from reangle.io.validation import check_file_size

FORMAT_VERSION = 1
SETTINGS_FILE = "capture.yaml"
MASK_DIRECTORY_NAMES = "masks", "mask", "mask_cihp"
CODEC_BLOCK_SIZE_PX = 16  # a codec pads the width and height to a multiple of this
PROXY_SUFFIXES = ".lrv", ".lrf"  # low-resolution copies that action cameras save beside a video


@dataclass
class EgoSettings:
    """The `ego` section of `capture.yaml`."""

    fps: float | None = None  # frame rate of the ego stream; not needed for a video
    offset: float = 0.0  # time in the ego stream at which the external cameras start, in seconds
    fit: str | None = None  # for frames not of the calibrated size: resize, crop or crop-resize
    face: str = "bottom"  # the side of the frame that shows the wearer's face


@dataclass
class CaptureSettings:
    """The schema of `capture.yaml`."""

    format_version: int = FORMAT_VERSION  # version of the capture layout
    fps: float | None = None  # frame rate of the external cameras; not needed for videos
    ego: EgoSettings = field(default_factory=EgoSettings)  # settings of the ego stream


def read_settings(directory: Path) -> CaptureSettings:
    """Read and validate `capture.yaml` in `directory`, or return the defaults if it is absent."""
    if not (path := find_entry(directory, SETTINGS_FILE)):
        return CaptureSettings()
    check_file_size(path, MAX_BYTES, "it holds only a few settings")
    try:
        document = yaml.safe_load(path.read_text(encoding="utf-8-sig")) or {}
        if (version := document.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
            raise ReangleError(
                f"{path}: format_version={version} is too new: expected at most {FORMAT_VERSION}; "
                "upgrade reangle"
            )
        settings = OmegaConf.to_object(OmegaConf.merge(CaptureSettings, document))
    except (OmegaConfBaseException, yaml.YAMLError, ValueError, TypeError, AttributeError) as error:
        raise ReangleError(
            f"{path}: {str(error).splitlines()[0]}; see docs/reference/formats.md"
        ) from None
    assert isinstance(settings, CaptureSettings)
    for key, rate in (("fps", settings.fps), ("ego.fps", settings.ego.fps)):
        if rate is not None and not 0 < rate < np.inf:
            raise ReangleError(f"{path}: {key}={rate}: expected a finite number above 0")
    if not np.isfinite(settings.ego.offset):
        raise ReangleError(f"{path}: ego.offset={settings.ego.offset}: expected a finite number")
    return settings


def find_entry(directory: Path, *names: str) -> Path | None:
    """Return the first of the lower-case `names` that is in `directory`, ignoring case."""
    entries = {path.name.lower(): path for path in directory.iterdir()}
    return next((entries[name] for name in names if name in entries), None)


def read_rig(directory: Path) -> tuple[dict[str, Camera], Path]:
    """Return the calibrated cameras by name, and the path of the file with their extrinsics."""
    if path := find_entry(directory, "cameras.toml"):
        return read_toml_rig(path), path
    if path := find_entry(directory, "annots.npy"):
        return read_annots_rig(path), path
    if path := find_entry(directory, "extri.yml", "intri.yml"):
        intrinsics_path, extrinsics_path = (
            find_entry(directory, name) or directory / name for name in ("intri.yml", "extri.yml")
        )
        return read_easymocap_rig(intrinsics_path, extrinsics_path), extrinsics_path
    # Pose2Sim's trials share the calibration in their parent session directory.
    for search_directory in (directory, directory.resolve().parent):
        files = [
            file
            for calibration_directory in search_directory.glob("[cC]alib*")
            for file in find_files(calibration_directory, (".toml",))
            if file.parent == calibration_directory
        ]
        if len(files) > 1:
            raise ReangleError(
                f"{files[0].parent}: has {len(files)} calibrations, expected 1; copy the "
                f"correct one to {directory / 'cameras.toml'}"
            )
        if files:
            return read_toml_rig(files[0]), files[0]
    raise ReangleError(
        f"{directory}: not a capture; expected cameras.toml, calibration/*.toml, intri.yml "
        "and extri.yml, or annots.npy"
    )


def read_camera_streams(directory: Path, notes: list[str]) -> tuple[list[CameraStream], Path]:
    """Return a stream per recorded camera, in calibration order, and the calibration's path.

    Warnings are appended to `notes`.
    """
    cameras, rig_path = read_rig(directory)
    recordings = _find_recordings(directory, cameras, rig_path, notes)
    if unused_cameras := [name for name in cameras if name not in recordings]:
        notes.append(f"{rig_path.name} has cameras with no frames: {', '.join(unused_cameras)}")
    streams = []
    for name, path in recordings.items():
        frames = FrameSource.open(path).adapt_to_calibration(*_estimate_size(cameras[name]))
        masks, iuv = (
            _open_label_source(find_entry(directory, *directory_names), frames)
            for directory_names in (MASK_DIRECTORY_NAMES, ["iuv"])
        )
        for source in (frames, masks, iuv):
            if source and source.files:
                notes += describe_skipped_files(source.path, source.files)
        camera = _match_frame_size(cameras[name], frames, rig_path, notes)
        streams.append(CameraStream(name, camera, frames, masks, iuv))
    return streams, rig_path


def select_videos(files: Iterable[Path]) -> dict[str, Path]:
    """Return the videos among `files` by normalised stem, preferring originals to proxies."""
    videos = list(filter(is_video, files))
    videos = [path for path in videos if path.suffix.lower() not in PROXY_SUFFIXES] or videos
    videos.sort(key=lambda path: path.suffix.lower() in VIDEO_SUFFIXES)  # the last of a stem wins
    return {normalise_name(path.stem): path for path in videos}


def _find_recordings(
    directory: Path, names: Iterable[str], rig_path: Path, notes: list[str]
) -> dict[str, Path]:
    """Return each camera's image directory, or else its video."""
    recordings, camera_names = {}, list(names)
    if video_directory := find_entry(directory, "videos"):
        recordings = select_videos(find_files(video_directory))
        notes += describe_skipped_files(video_directory, recordings.values())
    if image_directory := find_entry(directory, "images"):
        recordings |= {
            normalise_name(path.name): path for path in sorted(image_directory.glob("[!.]*/"))
        }
    paths = list(recordings.values()) or [  # ZJU-MoCap has camera directories at the top level
        path
        for path in directory.glob("*/")
        if normalise_name(path.name) in map(normalise_name, camera_names)
    ]
    if not paths:
        raise ReangleError(
            f"{directory}: has no frames; put them in images/CAMERA/ or videos/CAMERA.mp4"
        )
    paths_by_name = {get_recording_name(path): path for path in paths}
    # Pose2Sim pairs cameras with recordings by order.
    pairs = pair_names(camera_names, list(paths_by_name), rig_path.suffix.lower() == ".toml")
    for name in paths_by_name:
        if name not in pairs.values():
            raise ReangleError(
                f"{paths_by_name[name]}: is not a camera in {rig_path.name} "
                f"({', '.join(camera_names)}); rename it, or move it out of the capture"
            )
    return {name: paths_by_name[pairs[name]] for name in camera_names if name in pairs}


def _open_label_source(parent: Path | None, frames: FrameSource) -> FrameSource | None:
    """Open the masks or IUV images of `frames`, requiring one for each frame."""
    if parent is None:
        return None
    name = get_recording_name(frames.path)
    path = next(
        (path for path in parent.glob("*/") if normalise_name(path.name) == normalise_name(name)),
        None,
    )
    if path is None:
        raise ReangleError(
            f"{parent}: has no directory {name}; expected one for every camera, or none"
        )
    source = FrameSource.open(path)
    require_frames(source, frames)
    require_frames(frames, source)
    return source


def _estimate_size(camera: Camera) -> tuple[float, float]:
    """Return the calibrated size, or else the size that centres the principal point."""
    if (camera.width, camera.height) != UNKNOWN_SIZE:
        return camera.width, camera.height
    width, height = 2 * camera.project(np.array([[0.0, 0, 1]]))[0][0]
    return width, height


def _match_frame_size(
    camera: Camera, frames: FrameSource, rig_path: Path, notes: list[str]
) -> Camera:
    """Return `camera` adapted to the size of `frames`."""
    size, calibrated_size = np.array(frames.size), np.array([camera.width, camera.height])
    if tuple(calibrated_size) == UNKNOWN_SIZE:
        principal_point = np.divide(_estimate_size(camera), 2)
        if (abs(principal_point / size - 0.5) > 0.2).any():
            raise ReangleError(
                "{}: its frames are {}x{}, but {} puts their centre at ({:.0f}, {:.0f}); give "
                "frames of the calibrated size".format(
                    frames.path, *size, rig_path.name, *principal_point
                )
            )
    elif (size != calibrated_size).any():
        size_description = "frames are {}x{}, but {} says {}x{}".format(
            *size, rig_path.name, *calibrated_size
        )
        scale = float(size.max() / calibrated_size.max())
        if abs(scale * calibrated_size - size).max() <= 1:
            notes.append(f"{frames.path.name}: {size_description}; taken as resized")
            return camera.resample_sensor(*frames.size, scale, (scale - 1) / 2)
        if abs(size - calibrated_size).max() >= CODEC_BLOCK_SIZE_PX:
            raise ReangleError(
                f"{frames.path}: {size_description}; give frames of the calibrated size"
            )
        notes.append(f"{frames.path.name}: {size_description}; taken as a codec's padding")
    return replace(camera, width=frames.size[0], height=frames.size[1])
