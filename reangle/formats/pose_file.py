"""The `.npz` file that `reangle pose` writes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from reangle.body.animation import Animation
from reangle.body.inverse_kinematics import BodyFit, BodyShape
from reangle.body.mo2cap2 import MO2CAP2_JOINTS, mo2cap2_joints
from reangle.body.model import SHAPE_DIM, Shape
from reangle.body.open_body import open_body
from reangle.body.skeleton import JOINTS, PARENTS
from reangle.errors import ReangleError
from reangle.formats.smpl_motion import MAX_BYTES, MAX_FPS, MAX_FRAMES
from reangle.io.validation import ARCHIVE_ERRORS, check_file_size, translate_read_errors
from reangle.storage import write_atomically

POSES_VERSION = 1
_INDEPENDENT_IMAGE_FPS = 1.0  # the playback rate of frames that are not a sequence


@dataclass(frozen=True)
class PoseEstimate:
    """The open Body's pose in each frame of one input. A frame without a person has a NaN pose."""

    fit: BodyFit  # in the camera's frame
    world_fit: BodyFit  # the same poses with y up and the ground at y = 0
    frame_names: Sequence[str]
    timestamps: Sequence[float | None]  # seconds from the first frame
    fps: float | None  # the mean rate, or None if the frames are not a sequence
    joints: Float[np.ndarray, "t 15 3"] | None = None  # in the camera's frame; default: the fit's

    @property
    def frame_shapes(self) -> Float[np.ndarray, "t 10"]:
        """Each frame's shape coefficients. Those of a sequence are all equal."""
        return np.broadcast_to(self.fit.shape.of(open_body()), (len(self.frame_names), SHAPE_DIM))

    @property
    def shape(self) -> Shape:
        """The median shape coefficients."""
        return np.nanmedian(self.frame_shapes, 0)

    def compute_camera_joints(self) -> Float[np.ndarray, "t 15 3"]:
        """Return `joints`, or else those of `fit`."""
        if self.joints is not None:
            return self.joints
        joints = np.full((len(self.frame_names), len(MO2CAP2_JOINTS), 3), np.nan)
        for frame in np.flatnonzero(self.fit.found).tolist():
            rest_joints = open_body().compute_joints(self.frame_shapes[frame])
            joints[frame] = mo2cap2_joints(rest_joints, self.fit.pose(frame))
        return joints

    def build_animation(self) -> Animation:
        """Return `world_fit` at a constant rate, with frames that have no pose interpolated."""
        fps, timestamps = self.fps or _INDEPENDENT_IMAGE_FPS, np.array(self.timestamps, float)
        if not (self.fps and np.isfinite(timestamps).all()):
            timestamps = np.arange(len(timestamps)) / fps
        fit = self.world_fit
        return Animation.from_keyframes(fit.rotations, fit.translations, timestamps, fps)


def write_pose_file(path: Path, estimate: PoseEstimate) -> None:
    """Write `estimate` with its skeleton. The keys are listed in docs/reference/formats.md."""
    fit, world_fit = estimate.fit, estimate.world_fit
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(
            file,
            format_version=POSES_VERSION,
            frames=estimate.frame_names,
            fps=estimate.fps or np.nan,
            timestamps=np.array(estimate.timestamps, float),
            joints=estimate.compute_camera_joints().astype(np.float32),
            joint_names=MO2CAP2_JOINTS,
            body=fit.shape.body,
            shapes=estimate.frame_shapes.astype(np.float32),
            rotations=fit.rotations.astype(np.float32),
            translations=fit.translations.astype(np.float32),
            fit_errors=fit.errors.astype(np.float32),
            world_rotations=world_fit.rotations.astype(np.float32),
            world_translations=world_fit.translations.astype(np.float32),
            skeleton_names=JOINTS,
            skeleton_parents=PARENTS,
            skeleton_joints=open_body().compute_joints(estimate.shape).astype(np.float32),
        )


def is_pose_file(path: Path) -> bool:
    """Return whether `path` is an archive that has the keys of a pose file."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return {"format_version", "fit_errors"} <= set(arrays)
    except ARCHIVE_ERRORS:
        return False


def read_pose_file(path: Path, place_upright: Callable[[BodyFit], BodyFit]) -> PoseEstimate:
    """Read a pose file. `place_upright` computes the world poses that earlier releases omitted."""
    with translate_read_errors(path, "a pose file"):
        check_file_size(path, MAX_BYTES, "split it")
        with np.load(path) as file:
            arrays = dict(file)
        if (version := int(arrays["format_version"])) > POSES_VERSION:
            raise ReangleError(
                f"{path}: format_version={version} is too new, expected at most {POSES_VERSION};"
                " upgrade reangle"
            )
        if (body_name := str(arrays["body"])) != open_body().name:
            raise ValueError(f"its body is {body_name!r}, expected {open_body().name!r}")
        frame_count = len(arrays["frames"])

        def read_frames(key: str, *shape: int) -> np.ndarray:
            if arrays[key].shape != (frame_count, *shape):
                raise ValueError(f"{key} is {arrays[key].shape}, expected {(frame_count, *shape)}")
            return arrays[key].astype(float)

        def read_fit(prefix: str) -> BodyFit:
            rotations = read_frames(f"{prefix}rotations", len(JOINTS), 3)
            translations = read_frames(f"{prefix}translations", 3)
            shapes = read_frames("shapes", SHAPE_DIM)
            is_finite = np.isfinite(rotations.sum((1, 2)) + translations.sum(1) + shapes.sum(1))
            errors = np.where(is_finite, read_frames("fit_errors"), np.nan)
            if not np.isfinite(errors).any():
                raise ValueError(f"none of its {frame_count} frames has a finite pose")
            return BodyFit(BodyShape(body_name, shapes), rotations, translations, errors)

        fit, fps = read_fit(""), float(arrays["fps"])
        world_fit = read_fit("world_") if "world_rotations" in arrays else place_upright(fit)
        arrays.setdefault("timestamps", np.arange(frame_count) / (fps or np.nan))
        timestamps = read_frames("timestamps")
        # A comparison with NaN, which marks frames that are not a sequence, is false.
        if fps <= 0 or fps > MAX_FPS:
            raise ValueError(f"fps is {fps}, expected above 0 and at most {MAX_FPS}")
        if (np.diff(timestamps) < 0).any() or np.ptp(timestamps) * fps > MAX_FRAMES:
            raise ValueError(f"expected timestamps that increase over at most {MAX_FRAMES} frames")
        return PoseEstimate(
            fit,
            world_fit,
            arrays["frames"].tolist(),
            timestamps.tolist(),
            None if np.isnan(fps) else fps,
            read_frames("joints", len(MO2CAP2_JOINTS), 3),
        )
