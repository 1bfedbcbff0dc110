"""Render a photo from an orbit of angles, and as a mesh, for the dashboard's viewer."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from reangle.devices import resolve_device
from reangle.errors import ReangleError
from reangle.experiments.reporting.row_data import encode_data_uri
from reangle.formats.photos import Photo, read_photo
from reangle.geometry.cropping import Crop
from reangle.inference.mattes import compute_person_matte
from reangle.inference.predictor import Predictor
from reangle.inference.preprocessing import crop_to_rgba
from reangle.io.pixels import Rgba
from reangle.rendering.textured_mesh import TexturedMesh
from reangle.stored_code import UntrustedCodeError

VIEW_SIZE_PX = 384
ANGLE_STEP_DEG = 15
MAX_ANGLE_DEG = 90  # for a model that does not predict the back


def crop_person(path: Path) -> Photo:
    """Read and segment the photo at `path`, and return a square crop around the person."""
    photo = read_photo(path)
    matte = compute_person_matte(photo, resolve_device(None))
    crop = Crop.from_mask(matte > 127)
    rgba = crop_to_rgba(photo.colour, matte, crop, VIEW_SIZE_PX)
    focal_px = photo.focal_px and photo.focal_px * VIEW_SIZE_PX / crop.size
    return Photo("photo", rgba[..., :3].copy(), rgba[..., 3].copy(), focal_px)


def render_orbit(photo: Photo, model: Path | None) -> dict[str, Any]:
    """Return the `angles`, their `views` as data URIs, and the `mesh` if `model` predicts one.

    None selects the starter weights. A model file can name only reangle's own architectures.
    """
    try:
        predictor = Predictor(model)
    except UntrustedCodeError:
        raise ReangleError(
            "the viewer executes no code from a run; use `reangle turn --trust-code`"
        ) from None
    limit = 180 if predictor.predicts_mesh else MAX_ANGLE_DEG
    angles = list(range(-limit, limit + 1, ANGLE_STEP_DEG))
    views = [_encode_view(view) for view in predictor.turn(photo, angles)]
    mesh = predictor.likeness(photo).textured_mesh if predictor.predicts_mesh else None
    return {"angles": angles, "views": views, "mesh": mesh and _describe_mesh(mesh)}


def _encode_view(view: Rgba) -> str:
    """Crop the padding, which differs between methods, so that all have the same scale."""
    top, left = ((size - VIEW_SIZE_PX) // 2 for size in view.shape[:2])
    buffer = io.BytesIO()
    cropped = view[top : top + VIEW_SIZE_PX, left : left + VIEW_SIZE_PX]
    Image.fromarray(cropped).save(buffer, "PNG", compress_level=1)
    return encode_data_uri(buffer.getvalue(), "image/png")


def _describe_mesh(textured_mesh: TexturedMesh) -> dict[str, Any]:
    """Return plotly's mesh3d arrays, with z up. It has no textures, so vertices have colours."""
    mesh, atlas = textured_mesh.mesh, textured_mesh.atlas
    assert mesh.uv is not None
    columns, rows = np.rint(mesh.uv).astype(int).reshape(-1, 2).T
    colours = np.zeros((len(mesh.vertices), 3), np.uint8)
    colours[mesh.faces.ravel()] = atlas[
        rows.clip(0, atlas.shape[0] - 1), columns.clip(0, atlas.shape[1] - 1)
    ]
    x, y, z = (mesh.vertices - mesh.vertices.mean(0)).astype(float).round(4).T
    return {
        **dict(zip("xyz", (x.tolist(), z.tolist(), (-y).tolist()), strict=True)),
        **dict(zip("ijk", mesh.faces.T.tolist(), strict=True)),
        "vertexcolor": [f"#{colour.tobytes().hex()}" for colour in colours],
    }
