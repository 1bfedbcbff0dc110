"""Upright placement of poses from a cap camera, which measures neither gravity nor travel."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from reangle.body.inverse_kinematics import BodyFit
from reangle.body.model import SHAPE_DIM
from reangle.body.open_body import open_body
from reangle.body.skeleton import JOINTS, Pose, compute_posed_joints
from reangle.geometry.cameras import look_at
from reangle.geometry.rotations import axis_angle_to_matrix, matrix_to_axis_angle
from reangle.motion.motion import placed

_NECK_INDEX = JOINTS.index("neck")
_FOOT_INDICES = [
    JOINTS.index(name) for name in ("left_ankle", "right_ankle", "left_foot", "right_foot")
]


def rotate_root(pose: Pose, rotation: Float[np.ndarray, "3 3"]) -> Pose:
    """Rotate `pose` about its pelvis."""
    rotations = pose.rotations.copy()
    rotations[0] = matrix_to_axis_angle(rotation @ axis_angle_to_matrix(rotations[0]))
    return replace(pose, rotations=rotations)


def place_upright(fit: BodyFit) -> BodyFit:
    """Return each pose of `fit` on the ground at the origin, facing +z, for any camera orientation.

    Up is assumed to point from the centroid of the feet to the neck.
    """
    rotations, translations = fit.rotations.copy(), fit.translations.copy()
    shapes = np.broadcast_to(fit.shape.of(open_body()), (len(rotations), SHAPE_DIM))
    for frame in np.flatnonzero(fit.found).tolist():
        rest_joints, pose = open_body().compute_joints(shapes[frame]), fit.pose(frame)
        joints = compute_posed_joints(rest_joints, pose)
        along_z = look_at(joints[_FOOT_INDICES].mean(0), joints[_NECK_INDEX])[:3, :3]
        pose = rotate_root(pose, axis_angle_to_matrix((-np.pi / 2, 0, 0)) @ along_z)
        pose = placed(pose, rest_joints)
        rotations[frame], translations[frame] = pose.rotations, pose.translation
    return replace(fit, rotations=rotations, translations=translations)
