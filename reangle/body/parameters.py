"""The parameter vector for fitting the Body: its layout, bounds and Gaussian prior."""

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag

from reangle.body import pose_prior
from reangle.body.model import SHAPE_DIM
from reangle.body.skeleton import JOINTS

# Layout: pelvis position, pelvis axis-angle, the pose prior's components, shape coefficients.
ROOT_POSITION, ROOT_ROTATION = slice(0, 3), slice(3, 6)
JOINT_ANGLES = slice(6, 6 + len(pose_prior.JOINT_AXES))
SHAPE = slice(JOINT_ANGLES.stop, JOINT_ANGLES.stop + SHAPE_DIM)
PARAMETER_COUNT = SHAPE.stop

_ROOT_LIMITS, _SHAPE_LIMITS = np.full(JOINT_ANGLES.start, np.inf), np.full(SHAPE_DIM, 4.0)
PRIOR_MEAN = np.r_[np.zeros(JOINT_ANGLES.start), pose_prior.MEAN_RAD, np.zeros(SHAPE_DIM)]
LOWER_BOUNDS = np.r_[-_ROOT_LIMITS, pose_prior.LOWER_BOUNDS_RAD, -_SHAPE_LIMITS]
UPPER_BOUNDS = np.r_[_ROOT_LIMITS, pose_prior.UPPER_BOUNDS_RAD, _SHAPE_LIMITS]
PRIOR_PRECISION = block_diag(np.diag(1 / _ROOT_LIMITS), pose_prior.PRECISION, np.eye(SHAPE_DIM))


def unpack_rotations(parameters: Float[np.ndarray, "t parameters"]) -> Float[np.ndarray, "t 24 3"]:
    """Return each joint's axis-angle rotation. Components outside `JOINT_AXES` are zero."""
    rotations = np.zeros((len(parameters), len(JOINTS), 3))
    rotations[:, 0] = parameters[:, ROOT_ROTATION]
    rotations[:, *pose_prior.JOINT_AXES.T] = parameters[:, JOINT_ANGLES]
    return rotations


def pack_parameters(
    pelvis: Float[np.ndarray, "t 3"], rotations: Float[np.ndarray, "t 24 3"]
) -> Float[np.ndarray, "t parameters"]:
    """Return parameter vectors with the mean shape and the pose clipped to its bounds."""
    shape = np.zeros((len(pelvis), SHAPE_DIM))
    parameters = np.hstack([pelvis, rotations[:, 0], rotations[:, *pose_prior.JOINT_AXES.T], shape])
    return parameters.clip(LOWER_BOUNDS, UPPER_BOUNDS)
