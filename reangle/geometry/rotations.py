"""Rotations, orthonormal bases and two-bone inverse kinematics. Angles are in radians.

The functions for a single rotation run for every training sample, so they use OpenCV and Python
floats: SciPy's `Rotation` costs ten times as much. The others take any leading batch axes.
"""

import math

import cv2
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

Vector = Float[np.ndarray, "3"]
Matrix = Float[np.ndarray, "3 3"]
Vectors = Float[np.ndarray, "*t 3"]
Matrices = Float[np.ndarray, "*t 3 3"]


def axis_angle_to_matrix(axis_angle: ArrayLike) -> Matrix:
    """Convert one axis-angle vector to a rotation matrix."""
    return cv2.Rodrigues(np.array(axis_angle, float))[0]


def matrix_to_axis_angle(matrix: Matrix) -> Vector:
    """Convert one rotation matrix to an axis-angle vector."""
    return cv2.Rodrigues(matrix)[0][:, 0]


def build_orthonormal_frame(x_axis: ArrayLike, y_hint: ArrayLike) -> Matrix:
    """Return the rotation whose x axis is along `x_axis` and whose y is closest to `y_hint`."""
    x = _normalise_vector(*np.asarray(x_axis).tolist())
    z = _normalise_vector(*_compute_cross_product(x, np.asarray(y_hint).tolist()))
    return np.array([x, _compute_cross_product(z, x), z]).T


def normalise_vectors(vectors: Vectors) -> Vectors:
    """Scale `vectors` to unit length. Zero vectors stay zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def build_orthonormal_frames(x_axis: Vectors, y_hint: Vectors) -> Matrices:
    """Return `build_orthonormal_frame` for each pair of vectors in a batch."""
    x, z = normalise_vectors(x_axis), normalise_vectors(np.cross(x_axis, y_hint))
    return np.stack([x, np.cross(z, x), z], -1)


def align_rotations(rotations: Matrices, rest: Vectors, directions: Vectors) -> Matrices:
    """Adjust `rotations` minimally so that they map the unit vectors `rest` to `directions`."""
    current = np.einsum("...ab,...b->...a", rotations, rest)
    # Two reflections make a rotation: the first negates `current`, the second gives `directions`.
    for normal in (current, normalise_vectors(current + directions)):
        rotations = rotations - 2 * normal[..., None] * (normal[..., None, :] @ rotations)
    return rotations


def compute_y_up_rotation(up: Float[np.ndarray, "3"]) -> Rotation:
    """Return the rotation that maps the signed world axis nearest to `up` onto +y."""
    axis = abs(up).argmax()
    return Rotation.align_vectors((0, 1, 0), np.sign(up[axis]) * np.eye(3)[axis])[0]


def project_to_rotations(matrices: Float[np.ndarray, "n 3 3"]) -> Float[np.ndarray, "n 3 3"]:
    """Return the rotation nearest to each matrix in the Frobenius norm, never a reflection."""
    u, _, vt = np.linalg.svd(matrices)
    u[..., 2] *= np.linalg.det(u @ vt)[:, None]
    return u @ vt


def solve_two_bone_ik(
    upper: Vector, lower: Vector, rest_pole: Vector, target: Vector, pole: Vector
) -> tuple[Matrix, Vector]:
    """Return the root joint's rotation and the hinge's axis-angle that reach `target`.

    At rest the bone vectors are `upper` and `lower`, and `rest_pole` is the direction in which the
    knee or elbow moves when flexed. In the solution it points towards `pole` and never
    hyperextends.
    """
    hinge = np.array(_normalise_vector(*_compute_cross_product(rest_pole.tolist(), upper.tolist())))
    # |upper + R(angle) lower|² = |target|² has the form a cos(angle) + b sin(angle) = c.
    a, b = upper @ lower, upper @ _compute_cross_product(hinge, lower)
    c = (target @ target - upper @ upper - lower @ lower) / 2
    angle = math.atan2(b, a) + math.acos(min(max(c / math.hypot(a, b), -1), 1))
    flexion = angle * hinge
    end_effector = upper + axis_angle_to_matrix(flexion) @ lower
    rest_frame = build_orthonormal_frame(end_effector, _compute_cross_product(end_effector, hinge))
    return build_orthonormal_frame(target, pole) @ rest_frame.T, flexion


def _compute_cross_product(a: Vector | list[float], b: Vector | list[float]) -> list[float]:
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]


def _normalise_vector(x: float, y: float, z: float) -> list[float]:
    length = math.hypot(x, y, z)
    return [x / length, y / length, z / length]
