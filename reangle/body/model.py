"""A linear body shape model in SMPL's form."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Float32, Int32

SHAPE_DIM = 10

Shape = Float[np.ndarray, "10"]


@dataclass(frozen=True, eq=False)
class Body:
    """Vertices and joints that are linear in ten shape coefficients of unit variance.

    At rest it is in the skeleton's T-pose, in metres, standing on y = 0.
    """

    name: str  # shape coefficients are valid only for the Body of this name
    template: Float32[np.ndarray, "v 3"]
    directions: Float32[np.ndarray, "v 3 10"]
    joint_template: Float32[np.ndarray, "24 3"]
    joint_directions: Float32[np.ndarray, "24 3 10"]
    weights: Float32[np.ndarray, "v 24"]
    faces: Int32[np.ndarray, "f 3"]
    uv: Float32[np.ndarray, "f 3 2"] | None = None
    pose_directions: Float32[np.ndarray, "207 v 3"] | None = None  # SMPL's pose blend shapes
    # The source model's origin after the translation onto y = 0: a mean, then ten shape directions.
    origin: Float32[np.ndarray, "11 3"] | None = None

    def compute_vertices(self, shape: Shape) -> Float32[np.ndarray, "v 3"]:
        """Return the rest-pose vertices for the coefficients `shape`, in metres."""
        offsets = self.directions.reshape(-1, SHAPE_DIM) @ shape.astype(np.float32)
        return self.template + offsets.reshape(-1, 3)

    def compute_joints(self, shape: Shape) -> Float[np.ndarray, "24 3"]:
        """Return the rest-pose joints for the coefficients `shape`, in metres."""
        return self.joint_template + self.joint_directions @ shape.astype(np.float64)
