"""A user's licensed SMPL as the Body.

This is the only module that imports `smplx`, whose code is for non-commercial use, and it does so
only when a model is read.
"""

import contextlib
import functools
import hashlib
import io
from pathlib import Path
from typing import Any

import numpy as np

from reangle.body.model import SHAPE_DIM, Body
from reangle.body.skeleton import JOINTS, PARENTS
from reangle.errors import ReangleError
from reangle.io.pickles import load_pickle
from reangle.io.validation import ARCHIVE_ERRORS

SMPL_SUFFIXES = (".pkl", ".npz")
_REQUIRED_KEYS = (
    "v_template",
    "shapedirs",
    "posedirs",
    "J_regressor",
    "weights",
    "kintree_table",
    "f",
)


@functools.lru_cache(maxsize=4)
def load_smpl(path: Path) -> Body:
    """Load a `.pkl` or `.npz` SMPL model, translated so that every shape stands on y = 0."""
    import smplx
    from smplx.lbs import vertices2joints
    from smplx.utils import Struct

    try:
        with contextlib.redirect_stdout(io.StringIO()):  # smplx warns about only ten shapes
            model = smplx.SMPL(
                "", data_struct=Struct(**_read_model_arrays(path)), num_betas=SHAPE_DIM
            )
        basis = model.shapedirs.new_empty(1 + SHAPE_DIM, *model.v_template.shape)
        basis[0], basis[1:] = model.v_template, model.shapedirs.permute(2, 0, 1)
        if tuple(model.parents.tolist()) != PARENTS:
            raise ReangleError(
                f"{path}: has a kinematic tree of {len(model.parents)} joints, expected SMPL's "
                f"tree of {len(JOINTS)}; use SMPL, not SMPL-H or SMPL-X"
            )
        vertex_count, faces = len(model.v_template), model.faces_tensor.numpy().astype(np.int32)
        joints = vertices2joints(model.J_regressor, basis).numpy()
        weights = model.lbs_weights.numpy().reshape(vertex_count, len(JOINTS))
        pose_directions = model.posedirs.numpy().reshape(9 * (len(JOINTS) - 1), vertex_count, 3)
        if not (basis.isfinite().all() and 0 <= faces.min() <= faces.max() < vertex_count):
            raise ValueError
    except ValueError, TypeError, IndexError, AttributeError, RuntimeError:
        raise ReangleError(
            f"{path}: its arrays do not fit together as a SMPL model (inconsistent shapes or "
            "invalid values); download it again"
        ) from None

    vertices = basis.numpy()
    floor_offsets = vertices[:, vertices[0, :, 1].argmin(), None] * np.array([0, 1, 0], np.float32)
    digest = hashlib.sha256(vertices.tobytes()).hexdigest()
    vertices, joints = vertices - floor_offsets, joints - floor_offsets
    return Body(
        name=f"smpl-{digest[:12]}",
        template=vertices[0],
        directions=vertices[1:].transpose(1, 2, 0).copy(),
        joint_template=joints[0],
        joint_directions=joints[1:].transpose(1, 2, 0).copy(),
        weights=weights,
        faces=np.ascontiguousarray(faces),
        pose_directions=np.ascontiguousarray(pose_directions),
        origin=-floor_offsets[:, 0],
    )


def _read_model_arrays(path: Path) -> dict[str, Any]:
    """Read the required arrays with a restricted unpickler, as `smplx` would execute the pickle."""
    if path.suffix.lower() == ".npz":
        try:
            with np.load(path) as archive:
                contents = {key: archive[key] for key in _REQUIRED_KEYS if key in archive}
        except (TypeError, *ARCHIVE_ERRORS):
            raise ReangleError(
                f"{path}: not an archive of plain arrays; use SMPL's own .pkl file"
            ) from None
    else:
        contents = load_pickle(path)
    missing = [
        key for key in _REQUIRED_KEYS if not isinstance(contents, dict) or key not in contents
    ]
    if missing:
        raise ReangleError(
            f"{path}: not a SMPL model (missing key {missing[0]}); use a file from SMPL's models/"
        )
    return {key: contents[key] for key in _REQUIRED_KEYS}
