"""Numba decorators, and 3-vector arithmetic on tuples for use inside Numba kernels."""

from typing import Any

import numba
import numpy as np

Vector = tuple[float, float, float]

# Kernels mix integers and floats of every width, which type hints cannot express.
njit: Any = numba.njit
inline = njit(inline="always")
# For functions that do not allocate. Reference counting (NRT) would halve their speed.
kernel = njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp"}, _nrt=False
)


@inline
def dot(a: Vector, b: Vector) -> float:
    """Return the dot product of `a` and `b`."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    """Return the cross product of `a` and `b`."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def scale_vector(a: Vector, factor: float) -> Vector:
    """Return `a * factor`."""
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def add_scaled(a: Vector, b: Vector, factor: float) -> Vector:
    """Return `a + factor * b`."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inline
def multiply_vectors(a: Vector, b: Vector) -> Vector:
    """Return the element-wise product of `a` and `b`."""
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def normalise_vector(a: Vector) -> Vector:
    """Scale `a` to unit length. A zero vector stays zero."""
    return scale_vector(a, 1 / np.sqrt(dot(a, a) + 1e-30))


@inline
def get_row(array: np.ndarray, index: int) -> Vector:
    """Return the first three elements of `array[index]` as float64."""
    return np.float64(array[index, 0]), np.float64(array[index, 1]), np.float64(array[index, 2])


@inline
def get_face_indices(faces: np.ndarray, face: int) -> tuple[Any, Any, Any]:
    """Return the vertex indices of `face`, unsigned to skip Numba's negative-index check."""
    f = np.uint32(face)
    return np.uint32(faces[f, 0]), np.uint32(faces[f, 1]), np.uint32(faces[f, 2])


@inline
def apply_affine(matrix: np.ndarray, a: Vector) -> Vector:
    """Apply the 3x4 or 4x4 affine `matrix` to the point `a`."""
    return (
        dot(get_row(matrix, 0), a) + matrix[0, 3],
        dot(get_row(matrix, 1), a) + matrix[1, 3],
        dot(get_row(matrix, 2), a) + matrix[2, 3],
    )


@inline
def interpolate_attribute(
    values: np.ndarray, indices: tuple[int, int, int], weights: Vector
) -> Vector:
    """Return the sum of the rows `indices` of `values`, with barycentric `weights`."""
    result = scale_vector(get_row(values, indices[0]), weights[0])
    result = add_scaled(result, get_row(values, indices[1]), weights[1])
    return add_scaled(result, get_row(values, indices[2]), weights[2])
