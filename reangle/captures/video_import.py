"""`reangle import` from Python: a one-camera capture from the video of an ordinary camera."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml
from PIL import Image
from tqdm import tqdm

from reangle.captures.capture import is_person_in_view
from reangle.captures.layout import FORMAT_VERSION, SETTINGS_FILE
from reangle.errors import ReangleError
from reangle.formats.rigs import write_toml_rig
from reangle.geometry.distortion import DistortedPinhole
from reangle.inference.video_pose import VideoPose, estimate_video_pose
from reangle.io.frames import FrameReader
from reangle.io.images import write_png
from reangle.signals import raise_on_stop_signal

CAMERA_NAME = "cam00"
MIN_USABLE_FRAME_COUNT = 20  # the validation split is 5% of the usable frames


@raise_on_stop_signal()
def import_video(
    frames: FrameReader | Path | str,
    out: Path | str,
    model: Path | str | None = None,
    device: str | None = None,
    *,
    height: float | None = None,
) -> Path:
    """Write `frames` with their estimated masks, camera and poses as a capture, and return `out`.

    `out` must be a new or empty directory. The other arguments are those of `estimate_video_pose`.
    """
    reader = frames if isinstance(frames, FrameReader) else FrameReader.open(frames)
    directory = Path(out).expanduser()
    if not reader.fps and len(reader.image_paths) == 1:
        raise ReangleError(f"{reader.path}: is a single image; expected a video")
    _require_empty_directory(directory)
    pose = estimate_video_pose(reader, model, device, height=height)
    sequence = pose.body_sequence
    usable_count = (sequence.is_tracked & is_person_in_view(pose.camera, sequence.joints)).sum()
    if usable_count < MIN_USABLE_FRAME_COUNT:
        raise ReangleError(
            f"{reader.path}: shows the whole person in {usable_count} frames; expected at least "
            f"{MIN_USABLE_FRAME_COUNT}"
        )
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=directory) as temporary_name:
        _write_capture(Path(temporary_name), reader, pose)
        _require_empty_directory(directory)  # another command may have written to it since
        for entry in list(Path(temporary_name).iterdir()):
            entry.rename(directory / entry.name)
    return directory


def _require_empty_directory(directory: Path) -> None:
    if directory.is_file() or any(directory.glob("[!.]*")):
        raise ReangleError(f"--out {directory}: exists; expected a new or empty directory")


def _write_capture(directory: Path, reader: FrameReader, pose: VideoPose) -> None:
    image_directory = directory / "images" / CAMERA_NAME
    image_directory.mkdir(parents=True)
    progress = tqdm(reader, "writing frames", len(pose.masks), leave=False, disable=None)
    for index, (frame, mask) in enumerate(zip(progress, pose.masks, strict=True)):
        image = Image.fromarray(frame.image)
        image.save(image_directory / f"{index:06d}.jpg", quality=95, subsampling=0)
        write_png(directory / "masks" / CAMERA_NAME / f"{index:06d}.png", mask)
    camera, sequence = pose.camera, pose.body_sequence
    rig_camera = DistortedPinhole(
        width=camera.width,
        height=camera.height,
        world_to_camera=camera.world_to_camera,
        focal=camera.focal,
        centre=camera.centre,
        distortion=(0.0,) * 4,
    )
    write_toml_rig(directory / "cameras.toml", {CAMERA_NAME: rig_camera})
    np.savez(
        directory / "bodies.npz",
        body=sequence.shaped_body.body.name,
        shapes=sequence.shaped_body.coefficients,
        rotations=sequence.rotations,
        translations=sequence.translations,
    )
    settings = {"format_version": FORMAT_VERSION, "fps": reader.fps}
    (directory / SETTINGS_FILE).write_text(yaml.safe_dump(settings, sort_keys=False))
