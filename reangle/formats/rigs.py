"""External camera calibrations: Anipose's TOML, EasyMocap's YAML and ZJU-MoCap's annots.npy."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from reangle.formats.calibration import parse_opencv_yaml, read_calibration_text
from reangle.formats.lenses import parse_finite_numbers
from reangle.geometry.cameras import Camera
from reangle.geometry.distortion import DISTORTION_COEFFICIENT_COUNTS, DistortedPinhole
from reangle.geometry.fisheye import Fisheye, RadialProfile
from reangle.geometry.rotations import axis_angle_to_matrix, matrix_to_axis_angle
from reangle.io.pickles import load_pickle
from reangle.io.validation import translate_read_errors
from reangle.storage import write_atomically

UNKNOWN_SIZE = 0, 0  # for formats that omit the image size


def read_rig_file(path: Path) -> dict[str, Camera] | None:
    """Read the rig that `path` is or belongs to. Return None for another type of calibration."""
    suffix = path.suffix.lower()
    if suffix == ".toml":
        return read_toml_rig(path)
    if suffix == ".npy":
        return read_annots_rig(path)
    if suffix not in (".yaml", ".yml"):
        return None
    with translate_read_errors(path, "a supported calibration"):
        fields = parse_opencv_yaml(read_calibration_text(path))
    names = {key.partition("_")[2] for key in fields}
    has_intrinsics = any({f"K_{name}", f"dist_{name}"} <= fields.keys() for name in names)
    has_extrinsics = any(
        f"T_{name}" in fields and fields.keys() & {f"R_{name}", f"Rot_{name}"} for name in names
    )
    if has_extrinsics:
        return read_easymocap_rig(path if has_intrinsics else path.with_stem("intri"), path)
    if has_intrinsics:
        extrinsics_path = path.with_stem("extri")
        return read_easymocap_rig(path, extrinsics_path if extrinsics_path.is_file() else None)
    return None


def read_toml_rig(path: Path) -> dict[str, Camera]:
    """Read a Pose2Sim or Anipose calibration. Tables without a `matrix` are ignored."""
    with translate_read_errors(path, "a Pose2Sim or Anipose calibration"):
        cameras = {
            str(table.get("name", name)): _build_camera(
                name,
                table["size"],
                table["matrix"],
                table["distortions"],
                table["rotation"],
                table["translation"],
                fisheye=table.get("fisheye", False),
            )
            for name, table in tomllib.loads(read_calibration_text(path)).items()
            if isinstance(table, dict) and "matrix" in table
        }
        if not cameras:
            raise KeyError("table with a matrix")
        return cameras


def write_toml_rig(path: Path, cameras: Mapping[str, DistortedPinhole]) -> None:
    """Write `cameras` in the format that `read_toml_rig` reads."""
    lines = []
    for name, camera in cameras.items():
        table = {
            "name": name,
            "size": [camera.width, camera.height],
            "matrix": camera.intrinsics.tolist(),
            "distortions": camera.distortion,
            "rotation": matrix_to_axis_angle(camera.world_to_camera[:3, :3]).tolist(),
            "translation": camera.world_to_camera[:3, 3].tolist(),
        }
        lines += [
            f"[{name}]",
            *(f"{key} = {json.dumps(value)}" for key, value in table.items()),
            "",
        ]
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("\n".join(lines))


def read_easymocap_rig(intrinsics_path: Path, extrinsics_path: Path | None) -> dict[str, Camera]:
    """Read the cameras in both files, identified by their keys since `names` is unreliable.

    Without `extrinsics_path`, every camera has the identity pose.
    """
    description, extrinsics = "EasyMocap's intri.yml", {}
    if extrinsics_path:
        description += f" for {extrinsics_path.name}"
        with translate_read_errors(extrinsics_path, "EasyMocap's extri.yml"):
            poses = parse_opencv_yaml(read_calibration_text(extrinsics_path))
            extrinsics = {
                name: ((poses.get(f"Rot_{name}") or poses[f"R_{name}"])["data"], value["data"])
                for key, value in poses.items()
                if (name := key.removeprefix("T_")) != key
            }
    with translate_read_errors(intrinsics_path, description):
        intrinsics = parse_opencv_yaml(read_calibration_text(intrinsics_path))
        if not extrinsics_path:
            extrinsics = {key[2:]: ([0] * 3, [0] * 3) for key in intrinsics if key[:2] == "K_"}
        cameras = {
            name: _build_camera(
                name,
                [max(float(intrinsics.get(f"{axis}_{name}", 0)), 0) for axis in "WH"],
                intrinsics[f"K_{name}"]["data"],
                intrinsics[f"dist_{name}"]["data"],
                *pose,
            )
            for name, pose in extrinsics.items()
            if f"K_{name}" in intrinsics
        }
        if not cameras:
            raise KeyError("camera in common with it")
        return cameras


def read_annots_rig(path: Path) -> dict[str, Camera]:
    """Read ZJU-MoCap's cameras, converting translations from millimetres to metres.

    Each camera is named after the directory of its frames.
    """
    with translate_read_errors(path, "ZJU-MoCap's annots.npy"):
        annots = load_pickle(path)
        names = [PurePosixPath(frame).parent.name for frame in annots["ims"][0]["ims"]]
        return {
            name: _build_camera(
                name, UNKNOWN_SIZE, matrix, distortion, rotation, np.divide(translation, 1000)
            )
            for name, matrix, distortion, rotation, translation in zip(
                names, *(annots["cams"][key] for key in "KDRT"), strict=True
            )
        }


def _build_camera(
    name: str,
    size: Any,
    matrix: Any,
    distortion: Any,
    rotation: Any,
    translation: Any,
    fisheye: bool = False,
) -> Camera:
    def parse_field(values: Any, count: int | None, field_name: str) -> np.ndarray:
        return parse_finite_numbers(values, count, f"the {field_name} of {name}")

    fx, _, cx, _, fy, cy = parse_field(matrix, 9, "matrix")[:6].tolist()
    coefficients = parse_field(distortion, 4 if fisheye else None, "distortion")
    if min(fx, fy) <= 0:
        raise ValueError(f"{name} has focal lengths {fx} and {fy}, expected positive values")
    if len(coefficients) not in DISTORTION_COEFFICIENT_COUNTS:
        raise ValueError(f"{name} has {len(coefficients)} distortion terms, expected 4, 5 or 8")
    rotation = parse_field(rotation, 9 if np.size(rotation) == 9 else 3, "rotation")
    rotation = axis_angle_to_matrix(rotation) if len(rotation) == 3 else rotation.reshape(3, 3)
    if abs(rotation @ rotation.T - np.eye(3)).max() > 0.01 or np.linalg.det(rotation) < 0:
        raise ValueError(f"the rotation of {name} is not orthonormal with determinant 1")
    pose = np.eye(4)
    pose[:3] = np.column_stack([rotation, parse_field(translation, 3, "translation")])
    width, height = map(int, parse_field(size, 2, "size"))
    sensor: dict[str, Any] = {"width": width, "height": height, "centre": (cx, cy)}
    if fisheye:
        profile, stretch = RadialProfile.from_kannala_brandt(coefficients), ((fx, 0.0), (0.0, fy))
        return Fisheye(**sensor, world_to_camera=pose, profile=profile, stretch=stretch)
    distortion = tuple(coefficients.tolist())
    return DistortedPinhole(**sensor, world_to_camera=pose, focal=(fx, fy), distortion=distortion)
