"""Marker positions, and their Jacobian with respect to the inverse kinematics parameters."""

import functools

import numpy as np
from jaxtyping import Float

from reangle.body.markers import Markers
from reangle.body.model import SHAPE_DIM, Body
from reangle.body.parameters import (
    JOINT_ANGLES,
    PARAMETER_COUNT,
    ROOT_POSITION,
    ROOT_ROTATION,
    SHAPE,
)
from reangle.body.pose_prior import JOINT_AXES
from reangle.body.skeleton import JOINTS, PARENTS
from reangle.kernels import add_scaled, cross, dot, get_row, inline, kernel

# The parameter index of each axis-angle component, or -1 if the component is fixed at zero.
_ROTATION_COLUMNS = np.full((len(JOINTS), 3), -1)
_ROTATION_COLUMNS[0], _ROTATION_COLUMNS[*JOINT_AXES.T] = np.r_[ROOT_ROTATION], np.r_[JOINT_ANGLES]
_PARENT_INDICES = np.array(PARENTS)


def linearise_markers(
    body: Body, markers: Markers, parameters: Float[np.ndarray, "t parameters"]
) -> tuple[Float[np.ndarray, "t m 3"], Float[np.ndarray, "t m 3 parameters"]]:
    """Return the marker positions in metres, and their Jacobian with respect to `parameters`."""
    jacobian = np.zeros((len(parameters), len(markers.joints), 3, PARAMETER_COUNT))
    return _evaluate_markers(body, markers, parameters, jacobian)[0], jacobian


def compute_marker_positions(
    body: Body, markers: Markers, parameters: Float[np.ndarray, "t parameters"]
) -> Float[np.ndarray, "t m 3"]:
    """Return the marker positions in metres, without a Jacobian."""
    return _evaluate_markers(body, markers, parameters, np.empty((0, 0, 0, 0)))[0]


def compute_marker_twists(
    body: Body, markers: Markers, parameters: Float[np.ndarray, " parameters"]
) -> tuple[Float[np.ndarray, "m 3"], Float[np.ndarray, "pose 6"]]:
    """Return one frame's marker positions in metres, and each pose parameter's twist (v, ω).

    The derivative of a point p in the subtree of the parameter's joint is v + cross(ω, p).
    """
    (points,), angular_axes, positions = _evaluate_markers(
        body, markers, parameters[None], np.empty((0, 0, 0, 0))
    )
    twists = np.zeros((SHAPE.start, 6))
    twists[ROOT_POSITION, :3] = np.eye(3)
    _write_rotation_twists(angular_axes, positions, _ROTATION_COLUMNS, twists)
    return points, twists


def _evaluate_markers(
    body: Body, markers: Markers, parameters: np.ndarray, jacobian: np.ndarray
) -> tuple[Float[np.ndarray, "t m 3"], Float[np.ndarray, "24 3 3"], Float[np.ndarray, "24 3"]]:
    """Return the marker positions, and the last frame's angular axes and joint positions."""
    points = np.empty((len(parameters), len(markers.joints), 3))
    angular_axes, positions = np.empty((len(JOINTS), 3, 3)), np.empty((len(JOINTS), 3))
    _linearise_markers(
        parameters, _compute_bones(body), _PARENT_INDICES, _ROTATION_COLUMNS,
        markers.joints, markers.offsets, np.empty((len(JOINTS), 3, 3)), angular_axes,
        np.zeros((len(JOINTS), 1 + SHAPE_DIM, 3)), positions, points, jacobian,
    )  # fmt: skip
    return points, angular_axes, positions


@functools.lru_cache(maxsize=4)
def _compute_bones(body: Body) -> Float[np.ndarray, "24 3 11"]:
    """Return each joint's offset from its parent: a mean, then ten shape directions."""
    skeleton = np.dstack([body.joint_template, body.joint_directions]).astype(float)
    return skeleton - skeleton[np.maximum(PARENTS, 0)]


@kernel
def _write_rotation_twists(
    angular_axes: np.ndarray, positions: np.ndarray, columns: np.ndarray, twists: np.ndarray
) -> None:
    for joint in range(len(columns)):
        for axis, column in enumerate(columns[joint]):
            if column >= 0:
                omega, twist = get_row(angular_axes[joint], axis), twists[column]
                twist[0], twist[1], twist[2] = cross(get_row(positions, joint), omega)
                twist[3], twist[4], twist[5] = omega


@inline
def _rotate_vector(axes: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    """Return the linear combination of the rows of `axes` with coefficients (x, y, z)."""
    return add_scaled(
        add_scaled(add_scaled((0.0, 0.0, 0.0), get_row(axes, 0), x), get_row(axes, 1), y),
        get_row(axes, 2),
        z,
    )


@kernel
def _linearise_markers(
    parameters: np.ndarray, bones: np.ndarray, parents: np.ndarray, columns: np.ndarray,
    marker_joints: np.ndarray, offsets: np.ndarray,
    axes: np.ndarray, angular_axes: np.ndarray, basis: np.ndarray, positions: np.ndarray,
    points: np.ndarray, jacobian: np.ndarray,
) -> None:  # fmt: skip
    """Fill `points`, and `jacobian` unless it is empty, using four world-frame work buffers.

    `axes` holds the joint's frame, `angular_axes` its angular velocity per axis-angle component,
    `basis` its offset from the pelvis as a linear function of shape, and `positions` its position.
    """
    shape_dim = basis.shape[1] - 1
    shape_start = parameters.shape[1] - shape_dim
    for frame in range(len(parameters)):
        values = parameters[frame]
        for joint, parent in enumerate(parents):
            i, j, k = columns[joint, 0], columns[joint, 1], columns[joint, 2]
            omega = values[i] * (i >= 0), values[j] * (j >= 0), values[k] * (k >= 0)
            angle = np.sqrt(dot(omega, omega) + 1e-8)
            sine, versine = np.sin(angle) / angle, (1 - np.cos(angle)) / angle**2
            for axis in range(3):
                # Rodrigues' formula, and the left Jacobian of SO(3).
                unit = 1.0 * (axis == 0), 1.0 * (axis == 1), 1.0 * (axis == 2)
                cross1 = cross(omega, unit)
                cross2 = cross(omega, cross1)
                rotated = add_scaled(add_scaled(unit, cross1, sine), cross2, versine)
                angular = add_scaled(
                    add_scaled(unit, cross1, versine), cross2, (1 - sine) / angle**2
                )
                if parent >= 0:
                    rotated = _rotate_vector(axes[parent], rotated[0], rotated[1], rotated[2])
                    angular = _rotate_vector(axes[parent], angular[0], angular[1], angular[2])
                axes[joint, axis, 0], axes[joint, axis, 1], axes[joint, axis, 2] = rotated
                row = angular_axes[joint, axis]
                row[0], row[1], row[2] = angular
            position = values[0], values[1], values[2]
            for term in range(shape_dim + 1 if parent >= 0 else 0):
                x, y, z = bones[joint, 0, term], bones[joint, 1, term], bones[joint, 2, term]
                offset = add_scaled(
                    get_row(basis[parent], term), _rotate_vector(axes[parent], x, y, z), 1.0
                )
                basis[joint, term, 0], basis[joint, term, 1], basis[joint, term, 2] = offset
                position = add_scaled(
                    position, offset, values[shape_start + term - 1] if term else 1.0
                )
            positions[joint, 0], positions[joint, 1], positions[joint, 2] = position

        for marker, joint in enumerate(marker_joints):
            x, y, z = get_row(offsets, marker)
            point = add_scaled(get_row(positions, joint), _rotate_vector(axes[joint], x, y, z), 1.0)
            points[frame, marker, 0], points[frame, marker, 1], points[frame, marker, 2] = point
            if not len(jacobian):
                continue
            out = jacobian[frame, marker]
            for axis in range(3):
                out[axis, axis] = 1.0
                for term in range(shape_dim):
                    out[axis, shape_start + term] = basis[joint, term + 1, axis]
            while joint >= 0:
                lever_arm = add_scaled(point, get_row(positions, joint), -1.0)
                for axis, column in enumerate(columns[joint]):
                    if column >= 0:
                        velocity = cross(get_row(angular_axes[joint], axis), lever_arm)
                        out[0, column], out[1, column], out[2, column] = velocity
                joint = parents[joint]
