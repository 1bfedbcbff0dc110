"""DensePose's official chart, from a user's SMPL model and `UV_Processed.mat`."""

import functools
import zlib
from pathlib import Path

import numpy as np
import scipy.io

from reangle.body.chart import (
    OFFICIAL_CHART,
    OPEN_CHART,
    PART_COUNT,
    Chart,
    open_chart,
    require_chart,
)
from reangle.body.model import Body
from reangle.body.smpl import SMPL_SUFFIXES, load_smpl
from reangle.errors import ReangleError
from reangle.io.directories import find_files
from reangle.io.images import IMAGE_SUFFIXES

CHART_FILE = "UV_Processed.mat"
_REQUIRED_KEYS = ("All_vertices", "All_Faces", "All_FaceIndices", "All_U_norm", "All_V_norm")
_PARSE_ERRORS = (OSError, ValueError, TypeError, IndexError, NotImplementedError, zlib.error)


def load_chart(assets: Path | None) -> Chart:
    """Load the official chart if `assets` has `smpl/UV_Processed.mat`, or else the open chart."""
    for directory in _find_smpl_directories(assets):
        if path := _find_chart_file(directory):
            if not (body := load_assets_smpl(assets)):
                raise ReangleError(f"{path}: no SMPL model found; put SMPL's .pkl file beside it")
            return read_official_chart(path, body)
    return open_chart()


def load_named_chart(name: str, assets: Path | None, source: object) -> Chart:
    """Load the chart `name`, which `assets` must supply unless it is the open chart.

    `source` identifies the labels or weights that require the chart, for the error message.
    """
    chart = open_chart() if name == OPEN_CHART else load_chart(assets)
    require_chart(name, chart.name, source)
    return chart


def load_assets_smpl(assets: Path | None) -> Body | None:
    """Load the SMPL model in `assets`, preferring the neutral one. Return None if there is none."""
    models = [
        path
        for directory in _find_smpl_directories(assets)
        for path in find_files(directory, SMPL_SUFFIXES)
    ]
    neutral = [model for model in models if "neutral" in model.name.lower()]
    return load_smpl((neutral or models)[0]) if models else None


def _find_smpl_directories(assets: Path | None) -> list[Path]:
    return list(assets.glob("[sS][mM][pP][lL]")) if assets else []


def contains_only_chart(smpl_directory: Path) -> bool:
    """Return whether `smpl_directory` has the chart file but no UV template or textures."""
    return bool(_find_chart_file(smpl_directory)) and not find_files(
        smpl_directory, (".obj", *IMAGE_SUFFIXES)
    )


@functools.lru_cache(maxsize=2)
def read_official_chart(path: Path, body: Body) -> Chart:
    """Read DensePose's `UV_Processed.mat` at `path` as a chart of the SMPL model `body`."""
    try:
        contents = scipy.io.loadmat(path, variable_names=_REQUIRED_KEYS)
        vertices, faces, parts, u, v = (contents[key].squeeze() for key in _REQUIRED_KEYS)
        # The file repeats SMPL's vertices along part boundaries. MATLAB indices are 1-based.
        corners, vertices = faces.astype(int) - 1, vertices.astype(np.int32) - 1
        faces, uv = vertices[corners], np.column_stack([u, v])[corners].astype(np.float32)
        has_valid_indices = corners.min() >= 0 and set(parts) == set(range(1, PART_COUNT + 1))
        if not (
            has_valid_indices and uv.shape == (len(parts), 3, 2) and np.abs(uv - 0.5).max() < 0.51
        ):
            raise ValueError
    except (KeyError, scipy.io.matlab.MatReadError, *_PARSE_ERRORS):
        raise ReangleError(
            f"{path}: not DensePose's {CHART_FILE}; take it from densepose_uv_data.tar.gz"
        ) from None
    if not _matches_body_topology(faces, body):
        raise ReangleError(
            f"{path}: its faces are not those of the SMPL model in the same directory; "
            "use the original SMPL model"
        )
    return Chart(
        OFFICIAL_CHART,
        body,
        np.ascontiguousarray(faces),
        parts.astype(np.uint8),
        np.ascontiguousarray(uv.clip(0, 1)),
    )


def _find_chart_file(directory: Path) -> Path | None:
    files = find_files(directory, (".mat",))
    return next((path for path in files if path.name.lower() == CHART_FILE.lower()), None)


def _matches_body_topology(faces: np.ndarray, body: Body) -> bool:
    """Return whether `faces` join nearby vertices of `body`, for any triangulation of its quads."""
    if faces.min() < 0 or faces.max() >= len(body.template):
        return False
    body_face_size, chart_face_size = (
        np.ptp(body.template[f], axis=1).mean() for f in (body.faces, faces)
    )
    return bool(chart_face_size < 1.5 * body_face_size)
