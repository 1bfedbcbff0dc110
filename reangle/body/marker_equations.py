"""The Gauss-Newton normal equations of one frame's markers, without their Jacobian.

A marker is rigid with its joint, so the markers of each subtree reduce to one 6 x 6 matrix in
twist coordinates, as in the composite rigid body algorithm (Featherstone, 2008).
"""

import numpy as np
from jaxtyping import Float

from reangle.body.marker_jacobian import compute_marker_twists
from reangle.body.markers import Markers
from reangle.body.model import Body
from reangle.body.parameters import JOINT_ANGLES
from reangle.body.pose_prior import JOINT_AXES
from reangle.body.skeleton import JOINTS, accumulate_offsets
from reangle.kernels import add_scaled, cross, dot, get_row, kernel

# The joint that each pose parameter moves, and whether a column's joint is in a row's subtree.
_PARAMETER_JOINTS = np.r_[np.zeros(JOINT_ANGLES.start, int), JOINT_AXES[:, 0]]
_SUBTREES = accumulate_offsets(np.eye(len(JOINTS))).T[_PARAMETER_JOINTS]
_IS_ANCESTOR = _SUBTREES[:, _PARAMETER_JOINTS]
# A pair of parameters of one joint is in both a matrix and its transpose.
_TRIANGLE_WEIGHTS = _IS_ANCESTOR * (1 - _IS_ANCESTOR.T / 2)


def build_marker_equations(
    body: Body,
    markers: Markers,
    parameters: Float[np.ndarray, " parameters"],
    points: Float[np.ndarray, "m 3"],
    whitening: Float[np.ndarray, "m 3 3"],
    outlier_scale: float,
) -> tuple[Float[np.ndarray, "pose pose"], Float[np.ndarray, " pose"]]:
    """Return JᵀWJ and JᵀWr, for the whitened residuals r from `markers` to `points`.

    J is with respect to the pose. W has Cauchy weights, which are 0.5 where |r| is `outlier_scale`.
    """
    positions, twists = compute_marker_twists(body, markers, parameters)
    moments = np.zeros((len(JOINTS), 7, 6))
    _accumulate_moments(markers.joints, positions, points, whitening, outlier_scale, moments)
    subtree_moments = (_SUBTREES @ moments.reshape(len(JOINTS), -1)).reshape(-1, 7, 6)
    wrenches = np.einsum("pij,pj->pi", subtree_moments, twists)
    triangle = _TRIANGLE_WEIGHTS * (twists @ wrenches[:, :6].T)
    return triangle + triangle.T, wrenches[:, 6]


@kernel
def _accumulate_moments(
    joints: np.ndarray, positions: np.ndarray, points: np.ndarray, whitening: np.ndarray,
    outlier_scale: float, moments: np.ndarray,
) -> None:  # fmt: skip
    """Add to each joint the outer products of its markers' rows (twist gradient, residual)."""
    for marker, joint in enumerate(joints):
        position, matrix = get_row(positions, marker), whitening[marker]
        error = add_scaled(get_row(points, marker), position, -1.0)
        squared_norm = 0.0
        for axis in range(3):
            squared_norm += dot(get_row(matrix, axis), error) ** 2
        weight = 1 / (1 + squared_norm / outlier_scale**2)
        for axis in range(3):
            linear = get_row(matrix, axis)
            row = (*linear, *cross(position, linear), dot(linear, error))
            for i in range(7):
                for j in range(6):
                    moments[np.uint32(joint), i, j] += weight * row[i] * row[j]
