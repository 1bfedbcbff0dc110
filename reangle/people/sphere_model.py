"""The Body's volume as spheres that each follow one joint, for fast silhouette and depth costs."""

import functools

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from reangle.body.markers import Markers
from reangle.body.skeleton import JOINT_MIRROR_INDICES, JOINTS, PARENTS
from reangle.people.smooth_body import build_smooth_body

_LIMB_SPHERE_COUNTS = {"left_hip": 5, "left_knee": 7, "left_shoulder": 5, "left_elbow": 6}
# The other spheres of the midline and the left side: a joint, and an offset from it in metres.
_SPHERE_OFFSETS_M = (
    ("pelvis", (0.06, 0, 0)),
    ("spine1", (0.045, -0.02, 0.035)),
    ("spine2", (0.045, -0.01, 0.04)),
    ("spine3", (0.05, 0, 0.045)),
    ("spine3", (0.06, 0.08, 0.045)),
    ("left_collar", (0.02, 0.02, 0)),
    ("neck", (0, 0.01, 0.01)),
    ("head", (0, 0.01, 0.04)),
    ("head", (0, 0.085, 0.025)),
    ("left_ankle", (0, -0.03, -0.005)),
    ("left_ankle", (0.005, -0.035, 0.05)),
    ("left_ankle", (0.01, -0.045, 0.11)),
    ("left_ankle", (0.01, -0.05, 0.16)),
    ("left_wrist", (0.01, 0, 0)),
    ("left_wrist", (0.06, -0.005, 0)),
    ("left_wrist", (0.11, -0.015, 0)),
)
_MIN_RADIUS_M = 0.028


@functools.cache
def build_sphere_model() -> tuple[Markers, Float[np.ndarray, " n"]]:
    """Return the spheres' centres as markers, and their radii in metres on the mean shape."""
    body = build_smooth_body()
    spheres = [(JOINTS.index(name), np.array(offset)) for name, offset in _SPHERE_OFFSETS_M]
    for name, count in _LIMB_SPHERE_COUNTS.items():
        joint = JOINTS.index(name)
        bone = body.joint_template[PARENTS.index(joint)] - body.joint_template[joint]
        spheres += [(joint, bone * (index + 0.5) / count) for index in range(count)]
    spheres += [
        (JOINT_MIRROR_INDICES[joint], offset * (-1, 1, 1))
        for joint, offset in spheres
        if offset[0] or JOINT_MIRROR_INDICES[joint] != joint
    ]
    joints, offsets = map(np.array, zip(*spheres, strict=True))
    # A bone is off its limb's centre, so the nearest vertex alone would underestimate the radius.
    distances = KDTree(body.template).query(body.joint_template[joints] + offsets, 24)[0]
    return Markers(joints, offsets, np.ones(len(joints))), distances.mean(1).clip(_MIN_RADIUS_M)
