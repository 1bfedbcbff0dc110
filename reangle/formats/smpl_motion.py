"""Readers of SMPL motion: AMASS sequences, and SURREAL's `smpl_data.npz` and `_info.mat`."""

import tokenize
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy.io
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from reangle.errors import ReangleError
from reangle.formats.hints import Y_UP_ROTATIONS
from reangle.io.validation import ARCHIVE_ERRORS, check_file_size

MAX_BYTES = 4 << 30  # SURREAL keeps all its motion in one file
MAX_FRAMES, MAX_FPS = 1_000_000, 10_000
_BODY_JOINT_COUNT = 22  # in SMPL-H and SMPL-X, fingers or the jaw come next
_SURREAL_MOCAP_FPS, _SURREAL_VIDEO_FPS = 120.0, 30.0
_READ_ERRORS = (TypeError, IndexError, *ARCHIVE_ERRORS)


@dataclass(frozen=True)
class SmplMotion:
    """A sequence of axis-angle joint rotations and root translations, in metres."""

    rotations: Float[np.ndarray, "t 24 3"]
    translations: Float[np.ndarray, "t 3"]
    fps: float
    source: str
    positions: Float[np.ndarray, "t 24 3"] | None = None  # joint positions, if the file has them

    def rotate_to_y_up(self, up_axis: str) -> "SmplMotion":
        """Return the motion with its root rotated from a world whose up axis is `up_axis`."""
        to_y_up, rotations = Rotation.from_matrix(Y_UP_ROTATIONS[up_axis]), self.rotations.copy()
        rotations[:, 0] = (to_y_up * Rotation.from_rotvec(rotations[:, 0])).as_rotvec()
        return replace(self, rotations=rotations, translations=to_y_up.apply(self.translations))


def read_smpl_npz(path: Path) -> Iterator[SmplMotion]:
    """Yield one AMASS sequence, or each sequence in SURREAL's `smpl_data.npz`, in its axes."""
    check_file_size(path, MAX_BYTES, "split it")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            sequences = [
                key[4:] for key in arrays if key[:4] == "pose" and f"trans{key[4:]}" in arrays
            ]
            if "poses" in arrays:
                fps = arrays.get("mocap_framerate", arrays.get("mocap_frame_rate"))
                if fps is None:
                    raise KeyError("mocap_framerate")
                yield _build_motion(arrays["poses"], arrays["trans"], float(fps.item()), "AMASS")
            elif not sequences:
                raise ReangleError(f"{path}: holds no poses, as with AMASS's shape files; skip it")
            for name in sequences:
                poses, translations = arrays[f"pose{name}"], arrays[f"trans{name}"]
                yield _build_motion(poses, translations, _SURREAL_MOCAP_FPS, "SURREAL")
    except (KeyError, tokenize.TokenError, *_READ_ERRORS) as error:
        raise _build_read_error(path, "an AMASS or SURREAL file", error) from None


def read_surreal_info(path: Path) -> SmplMotion:
    """Read the poses and joint positions of a SURREAL `_info.mat` file, with y up."""
    check_file_size(path, MAX_BYTES, "split it")
    try:
        info = scipy.io.loadmat(path, variable_names=["pose", "zrot", "joints3D"])
        poses = info["pose"].T.astype(float)
        # The file's world has -y up, so rotate by 180° about x.
        positions = info["joints3D"].reshape(3, 24, len(poses)).T * (1.0, -1.0, -1.0)
        z_rotation = Rotation.from_rotvec(info["zrot"].reshape(-1, 1) * (0.0, 0.0, 1.0))
        poses[:, :3] = (z_rotation * Rotation.from_rotvec(poses[:, :3])).as_rotvec()
        translations = positions[:, 0] @ Y_UP_ROTATIONS["z"]  # the poses are z-up
        motion = _build_motion(poses, translations, _SURREAL_VIDEO_FPS, "SURREAL")
    except (KeyError, NotImplementedError, scipy.io.matlab.MatReadError, *_READ_ERRORS) as error:
        raise _build_read_error(path, "one of SURREAL's _info.mat files", error) from None
    return replace(motion.rotate_to_y_up("z"), positions=positions)


def _build_motion(
    poses: np.ndarray, translations: np.ndarray, fps: float, source: str
) -> SmplMotion:
    frame_count = len(poses)
    if not 0 < frame_count <= MAX_FRAMES:
        raise ValueError(f"{frame_count} frames, expected 1 to {MAX_FRAMES}")
    poses = poses.reshape(frame_count, -1, 3)
    if poses.shape[1] not in (22, 24, 52, 55):
        raise ValueError(f"{poses.shape[1]} joints, expected 22, 24, 52 or 55")
    if translations.shape != (frame_count, 3):
        raise ValueError(f"translations of shape {translations.shape}, expected {(frame_count, 3)}")
    for name, values in (("poses", poses), ("translations", translations)):
        if not np.isfinite(values).all():
            raise ValueError(f"{name} contain a non-finite value")
    if not 0 < fps < MAX_FPS:
        raise ValueError(f"frame rate {fps}, expected between 0 and {MAX_FPS}")
    joint_count = 24 if poses.shape[1] == 24 else _BODY_JOINT_COUNT
    rotations = np.zeros((frame_count, 24, 3))
    rotations[:, :joint_count] = poses[:, :joint_count]
    return SmplMotion(rotations, translations.astype(float), fps, source)


def _build_read_error(path: Path, expected_format: str, error: Exception) -> ReangleError:
    cause = f"missing {error}" if isinstance(error, KeyError) else error
    return ReangleError(f"{path}: not {expected_format} ({cause}); download it again, or remove it")
