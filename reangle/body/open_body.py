"""The default Body, and the MakeHuman base mesh that it is part of."""

import functools
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32, Int32

from reangle.body.anny_data import build_base_mesh
from reangle.body.model import Body
from reangle.storage import load_or_build_arrays

OPEN_BODY_NAME = "open-body-1"
BASE_VERTEX_COUNT = 19_158
SKIN_VERTEX_COUNT = 13_380  # the first vertices; the rest are helper geometry for fitting clothes

# The last axis holds a mean and then its ten shape directions.
Basis = Float32[np.ndarray, "v 3 11"]


@dataclass(frozen=True)
class BaseMesh:
    """All MakeHuman vertices, in their original order, as linear functions of the Body's shape."""

    basis: Basis
    a_pose: Basis  # the same vertices in MakeHuman's A-pose, in metres
    from_a_pose: Float32[np.ndarray, "v 3 3"]  # maps small A-pose offsets to the T-pose
    joints: Float32[np.ndarray, "24 3 11"]
    weights: Float32[np.ndarray, "v 24"]
    skin_faces: Int32[np.ndarray, "f 3"]
    skin_uv: Float32[np.ndarray, "f 3 2"]
    tights_faces: Int32[np.ndarray, "t 3"]  # a smooth shell from the neck to the wrists and toes
    eye_faces: Int32[np.ndarray, "e 3"]
    lips: Float32[np.ndarray, "skin"]  # masks over the skin's vertices
    ears: Float32[np.ndarray, "skin"]
    mouth: Float32[np.ndarray, "skin"]
    shapes: Float32[np.ndarray, "samples 10"]  # the population that defines the shape space
    masculinity: Float32[np.ndarray, "samples"]  # MakeHuman's slider, from 0 to 1


@functools.cache
def load_base_mesh() -> BaseMesh:
    """Return the base mesh, which is built on first use and then cached on disk."""
    return BaseMesh(**load_or_build_arrays(OPEN_BODY_NAME, build_base_mesh))


@functools.cache
def open_body() -> Body:
    """Return the Body derived from MakeHuman's CC0 data, built on first use and cached on disk."""
    base = load_base_mesh()
    return Body(
        name=OPEN_BODY_NAME,
        template=base.basis[:SKIN_VERTEX_COUNT, :, 0].copy(),
        directions=base.basis[:SKIN_VERTEX_COUNT, :, 1:].copy(),
        joint_template=base.joints[..., 0].copy(),
        joint_directions=base.joints[..., 1:].copy(),
        weights=base.weights[:SKIN_VERTEX_COUNT],
        faces=base.skin_faces,
        uv=base.skin_uv,
    )
