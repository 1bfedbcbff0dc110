"""The head-mounted camera's trajectory, in the TUM text format that SLAM systems write."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation, Slerp

from reangle.io.validation import check_file_size, translate_read_errors
from reangle.storage import write_atomically

COLUMNS = "seconds x y z qx qy qz qw"
MAX_BYTES = 2**28


@dataclass(frozen=True)
class HeadTrack:
    """Camera-to-world poses. `timestamps` are in seconds from the ego stream's first frame."""

    timestamps: Float[np.ndarray, "t"]
    positions: Float[np.ndarray, "t 3"]
    rotations: Rotation

    def interpolate_pose(self, seconds: float) -> Float[np.ndarray, "4 4"]:
        """Return the camera-to-world matrix at `seconds`, clamped to the track's time range."""
        seconds = float(np.clip(seconds, self.timestamps[0], self.timestamps[-1]))
        next_index = max(int(self.timestamps.searchsorted(seconds)), 1)
        interval, pose = slice(next_index - 1, next_index + 1), np.eye(4)
        pose[:3, :3] = Slerp(self.timestamps[interval], self.rotations[interval])(
            seconds
        ).as_matrix()
        pose[:3, 3] = [np.interp(seconds, self.timestamps, axis) for axis in self.positions.T]
        return pose


def read_head_track(path: Path | str) -> HeadTrack:
    """Read rows of `COLUMNS`, separated by spaces or commas. `#` starts a comment."""
    path = Path(path)
    with translate_read_errors(path, f"a head track of rows `{COLUMNS}`"):
        check_file_size(path, MAX_BYTES, "split it into shorter recordings")
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        tokens = (line.partition("#")[0].replace(",", " ").split() for line in lines)
        rows = np.array([row for row in tokens if row], float)
        if len(rows) < 2 or rows.shape[1] != 8:
            raise ValueError(f"its shape is {rows.shape}, expected 2 or more rows of 8 numbers")
        if not (is_finite := np.isfinite(rows)).all():
            raise ValueError(f"it contains {rows[~is_finite][0]}, expected finite numbers")
        if (is_unordered := np.diff(rows[:, 0]) <= 0).any():
            raise ValueError(f"timestamps do not increase after {rows[is_unordered.argmax(), 0]} s")
        if (norm_error := abs(np.linalg.norm(rows[:, 4:], axis=1) - 1).max()) > 0.02:
            raise ValueError(f"a quaternion's norm differs from 1 by {norm_error:.2f}, over 0.02")
    return HeadTrack(rows[:, 0], rows[:, 1:4], Rotation.from_quat(rows[:, 4:]))


def write_head_track(path: Path, track: HeadTrack) -> None:
    """Write `track` as rows of `COLUMNS`, with six decimal places."""
    rows = np.column_stack([track.timestamps, track.positions, track.rotations.as_quat()])
    with write_atomically(path) as temporary_path:
        np.savetxt(temporary_path, rows, "%.6f", header=COLUMNS)
