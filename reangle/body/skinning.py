"""Linear blend skinning."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Float32, UInt8

from reangle.kernels import add_scaled, apply_affine, get_row, kernel

MAX_INFLUENCES = 4


@dataclass(frozen=True)
class Skin:
    """Sparse skinning weights: each vertex's joint indices, and weights that sum to 1."""

    joints: UInt8[np.ndarray, "v influences"]
    weights: Float32[np.ndarray, "v influences"]

    @staticmethod
    def from_dense(weights: Float[np.ndarray, "v 24"]) -> "Skin":
        """Keep each vertex's `MAX_INFLUENCES` largest weights, and renormalise them."""
        joints = np.argsort(-weights, axis=1, kind="stable")[:, :MAX_INFLUENCES]
        largest = np.take_along_axis(weights, joints, axis=1)
        return Skin(
            joints.astype(np.uint8), (largest / largest.sum(1, keepdims=True)).astype(np.float32)
        )

    def deform_vertices(
        self, vertices: Float32[np.ndarray, "v 3"], transforms: Float[np.ndarray, "24 4 4"]
    ) -> Float32[np.ndarray, "v 3"]:
        """Apply linear blend skinning to rest-pose `vertices`, given per-joint `transforms`."""
        posed = np.empty_like(vertices)
        _blend_vertices(vertices, self.joints, self.weights, transforms, posed)
        return posed


@kernel
def _blend_vertices(
    vertices: np.ndarray, joints: np.ndarray, weights: np.ndarray, transforms: np.ndarray,
    posed: np.ndarray,
) -> None:  # fmt: skip
    for v in range(len(vertices)):
        vertex, total = get_row(vertices, v), (0.0, 0.0, 0.0)
        for k in range(joints.shape[1]):
            if weights[v, k]:
                transformed = apply_affine(transforms[joints[v, k]], vertex)
                total = add_scaled(total, transformed, weights[v, k])
        posed[v, 0], posed[v, 1], posed[v, 2] = total
