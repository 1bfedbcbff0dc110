"""Intrinsic calibration files. `lens_fields` parses those that do not use Scaramuzza's model."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from reangle.errors import ReangleError
from reangle.formats.lens_fields import SIZE_KEYS, Fields, parse_lenses, parse_size
from reangle.formats.lenses import SCARAMUZZA, Lens, parse_finite_numbers, parse_sensor
from reangle.geometry.fisheye import MAX_SIZE_ESTIMATE_ERROR, Fisheye, RadialProfile
from reangle.io.validation import check_file_size, translate_read_errors

MAX_BYTES = 2**20
MIN_FIELD_OF_VIEW_DEG = 60  # a narrower field of view indicates a misread file


def read_calibration(path: Path | str) -> Fisheye:
    """Read the calibration of one fisheye camera. Its suffix and fields select the format."""
    lenses = read_lenses(Path(path))
    if len(lenses) != 1:
        raise ReangleError(
            f"{path}: has {len(lenses)} cameras ({', '.join(lenses)}), expected 1; "
            "save a copy with only the cap's camera"
        )
    (lens,) = lenses.values()
    if not isinstance(lens.camera, Fisheye):
        raise ReangleError(f"{path}: describes a {lens.model} camera; expected a fisheye")
    if lens.camera.field_of_view < MIN_FIELD_OF_VIEW_DEG:
        raise ReangleError(
            f"{path}: describes a {lens.camera.field_of_view:.0f}° lens; "
            f"expected a fisheye calibration of at least {MIN_FIELD_OF_VIEW_DEG}°"
        )
    return lens.camera


def read_lenses(path: Path) -> dict[str, Lens]:
    """Read every lens in a calibration file, by camera name. A lens may be a pinhole."""
    if path.suffix.lower() not in _PARSERS_BY_SUFFIX:
        raise ReangleError(
            f"{path}: expected a calibration suffix: {', '.join(CALIBRATION_SUFFIXES)}"
        )
    if not path.is_file():
        raise ReangleError(f"{path}: no such calibration file")
    with translate_read_errors(path, "a supported calibration"):
        return _PARSERS_BY_SUFFIX[path.suffix.lower()](read_calibration_text(path))


def read_calibration_text(path: Path) -> str:
    """Read a calibration file as UTF-8, after checking its size."""
    check_file_size(path, MAX_BYTES, "expected a camera calibration")
    return path.read_text(encoding="utf-8-sig")


def parse_opencv_yaml(text: str) -> dict[str, Any]:
    """Parse OpenCV's YAML dialect into a mapping whose scalars are strings.

    The `%YAML:` directive is not valid YAML, so it is commented out. `BaseLoader` ignores OpenCV's
    tags.
    """
    return _require_mapping(yaml.load(text.replace("%YAML:", "#", 1), yaml.BaseLoader))


def _require_mapping(fields: Any) -> dict[str, Any]:
    if not isinstance(fields, dict):
        raise ValueError("expected a mapping of named fields")
    return fields


def _parse_fields(fields: Fields) -> dict[str, Lens]:
    if "taylor_coefficient" in fields:
        return {"cam0": Lens(SCARAMUZZA, _parse_py_ocamcalib(fields))}
    if "polynomialC2W" in fields:
        return {"cam0": Lens(SCARAMUZZA, _parse_scaramuzza(fields))}
    return parse_lenses(fields)


def _parse_scaramuzza(fields: Fields) -> Fisheye:
    """Invert `polynomialC2W` numerically, since the file's `polynomialW2C` is approximate."""
    matrix = [
        parse_finite_numbers(row[:3], 3, "an intrinsic row") for row in fields["intrinsic"][:2]
    ]
    size, centre = parse_finite_numbers(fields["size"], 2, "size"), np.array(matrix)[:, 2]
    polynomial = parse_finite_numbers(fields["polynomialC2W"], None, "polynomialC2W")
    radius = float(fields.get("imageCircleRadius") or 0)
    return _build_scaramuzza(polynomial, size, np.eye(2), centre, radius)


def _parse_py_ocamcalib(fields: Fields) -> Fisheye:
    """Parse py-OCamCalib's JSON, in which x is the column and the polynomial is z itself."""
    polynomial = -parse_finite_numbers(fields["taylor_coefficient"], None, "taylor_coefficient")
    centre = parse_finite_numbers(fields["distortion_center"], 2, "distortion_center")
    stretch = parse_finite_numbers(fields["stretch_matrix"], 4, "stretch_matrix").reshape(2, 2)
    if fields.keys() & {*SIZE_KEYS, "image_width", "width"}:
        return _build_scaramuzza(polynomial, parse_size(fields), stretch, centre)
    radius = float(np.hypot(*centre)) * (1 + 2 * MAX_SIZE_ESTIMATE_ERROR)
    camera = _build_scaramuzza(polynomial, (2 * centre).round(), stretch, centre, radius)
    return replace(camera, is_size_estimated=True)


def _parse_ocamcalib(text: str) -> dict[str, Lens]:
    lines = [tokens for line in text.splitlines() if (tokens := line.partition("#")[0].split())]
    if len(lines) != 5:
        raise ValueError(f"{len(lines)} lines of data, expected 5 as in calib_results.txt")
    polynomial = parse_finite_numbers(lines[0][1:], int(lines[0][0]), "the direct polynomial")
    centre = parse_finite_numbers(lines[2], 2, "the centre")[::-1]
    size = parse_finite_numbers(lines[4], 2, "size")[::-1]
    c, d, e = parse_finite_numbers(lines[3], 3, "the affine line")
    stretch = np.array([[1, e], [d, c]])  # OCamCalib's x is the row coordinate
    return {"cam0": Lens(SCARAMUZZA, _build_scaramuzza(polynomial, size, stretch, centre))}


def _build_scaramuzza(
    polynomial: np.ndarray,
    size: np.ndarray,
    stretch: np.ndarray,
    centre: np.ndarray,
    radius: float = 0,
) -> Fisheye:
    """Build a camera that is valid within `radius` px, or by default up to the furthest corner."""
    sensor = parse_sensor(size, stretch, centre)
    radius = radius or float(np.hypot(*np.maximum(centre, size - centre)))
    return Fisheye(**sensor, profile=RadialProfile.from_scaramuzza(polynomial, radius))


_PARSERS_BY_SUFFIX: dict[str, Callable[[str], dict[str, Lens]]] = {
    ".json": lambda text: _parse_fields(_require_mapping(json.loads(text))),
    ".txt": _parse_ocamcalib,
    **dict.fromkeys((".yaml", ".yml"), lambda text: _parse_fields(parse_opencv_yaml(text))),
}
CALIBRATION_SUFFIXES = tuple(_PARSERS_BY_SUFFIX)
