"""Hints files: user-supplied joint names, up axis and units for motion and mesh files."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import yaml

from reangle.errors import ReangleError
from reangle.io.validation import check_file_size
from reangle.storage import compute_file_key

HINTS_FILE = "hints.yaml"
_HINTS_FILE_NAMES = (HINTS_FILE, "hints.yml", "Hints.yaml", "hints.YAML", "HINTS.YAML")
MAX_BYTES = 2**20
METRES_PER_UNIT = {"m": 1.0, "dm": 0.1, "in": 0.0254, "cm": 0.01, "mm": 0.001}
# For each supported up axis, the rotation matrix that maps it to +y.
Y_UP_ROTATIONS = {
    "y": np.eye(3),
    "z": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),
    "-y": np.diag([1.0, -1, -1]),
}


@dataclass(frozen=True)
class Hints:
    """The contents of a hints file. Values that it omits are inferred from the asset."""

    joints: dict[str, str] = field(default_factory=dict)  # reangle's joint name to the file's
    up: str | None = None  # a key of `Y_UP_ROTATIONS`
    units: str | None = None  # a key of `METRES_PER_UNIT`


def _find_hints_file(asset: Path) -> list[Path]:
    candidates = (
        directory / name for directory in asset.absolute().parents for name in _HINTS_FILE_NAMES
    )
    return [path for path in candidates if path.is_file()][:1]


def compute_asset_key(asset: Path, *dependencies: Path) -> str:
    """Return a cache key that depends on `asset`, its `dependencies` and its hints file."""
    if not asset.is_file():
        raise ReangleError(f"{asset}: no such file")
    return compute_file_key(asset, *dependencies, *_find_hints_file(asset))


def read_hints(asset: Path) -> Hints:
    """Read the nearest hints file in `asset`'s directory or its ancestors, if there is one."""
    for path in _find_hints_file(asset):
        check_file_size(path, MAX_BYTES, "expected a short YAML file")
        try:
            hints = Hints(**(yaml.load(path.read_bytes(), yaml.BaseLoader) or {}))
            up, units = (text and text.lower() for text in (hints.up, hints.units))
            hints = Hints(hints.joints, up, units)
            for key, value, allowed in (
                ("up", up, Y_UP_ROTATIONS),
                ("units", units, METRES_PER_UNIT),
            ):
                if value not in (None, *allowed):
                    raise ReangleError(
                        f"{path}: {key}={value!r} is not valid; "
                        f"expected one of {', '.join(allowed)}"
                    )
            for joint, name in hints.joints.items():
                if not isinstance(name, str):
                    raise ReangleError(f"{path}: joints[{joint!r}] is not valid; expected one name")
            return hints
        except yaml.YAMLError, TypeError, AttributeError, RecursionError:
            raise ReangleError(
                f"{path}: not valid; expected YAML with `joints: {{left_knee: NAME, ...}}`, "
                f"`up:` one of {', '.join(Y_UP_ROTATIONS)}, "
                f"and `units:` one of {', '.join(METRES_PER_UNIT)}"
            ) from None
    return Hints()
