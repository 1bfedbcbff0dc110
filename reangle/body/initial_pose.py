"""Closed-form pose initialisation for inverse kinematics."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from reangle.body.markers import Markers
from reangle.body.skeleton import JOINTS
from reangle.geometry.rotations import project_to_rotations

_LIMB_JOINTS = np.array(
    [
        [JOINTS.index(f"{side}_{name}") for name in limb]
        for limb in (("hip", "knee", "ankle"), ("shoulder", "elbow", "wrist"))
        for side in ("left", "right")
    ]
)
_HINGE_AXES = np.array([(1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0)], float)
_TRUNK_JOINTS = [
    i for i, name in enumerate(JOINTS) if name.endswith(("pelvis", "hip", "neck", "shoulder"))
]
_MIN_FLEXION_RAD = 0.15  # below this flexion, a limb's twist is poorly constrained


def estimate_initial_pose(
    points: Float[np.ndarray, "t m 3"],
    weights: Float[np.ndarray, "t m"],
    markers: Markers,
    rest_joints: Float[np.ndarray, "24 3"],
    default_rotations: Float[np.ndarray, "24 3"],
) -> tuple[Float[np.ndarray, "t 3"], Float[np.ndarray, "t 24 3"]]:
    """Estimate the pelvis position and axis-angle rotations from marker positions.

    The trunk is modelled as rigid and the limbs as hinged. Other joints, and limbs whose markers
    are missing, take `default_rotations`.
    """
    trunk_weights = weights * np.where(np.isin(markers.joints, _TRUNK_JOINTS), 1, 1e-3)
    trunk_weights /= trunk_weights.sum(1, keepdims=True)
    rest_points = rest_joints[markers.joints] + markers.offsets - rest_joints[0]
    centroid = np.einsum("tm,tmc->tc", trunk_weights, points)
    trunk_rotation = project_to_rotations(
        (trunk_weights[..., None] * (points - centroid[:, None])).mT @ rest_points
    )

    joints = np.full((len(points), len(JOINTS), 3), np.nan)
    is_joint = ~markers.offsets.any(1) & (markers.confidence > 0)
    local_points = np.where(weights[..., None] > 0, points @ trunk_rotation, np.nan)
    joints[:, markers.joints[is_joint]] = local_points[:, is_joint]
    bones = _normalise_vectors(np.diff(joints[:, _LIMB_JOINTS], axis=2))
    valid = np.vecdot(bones, bones) > 0.5  # both endpoints are present and distinct
    rest_directions = _normalise_vectors(
        rest_joints[_LIMB_JOINTS[:, 1]] - rest_joints[_LIMB_JOINTS[:, 0]]
    )
    upper = np.where(valid[..., :1], bones[:, :, 0], rest_directions)
    lower = np.where(valid[..., 1:], bones[:, :, 1], upper)
    # The hinge axes after the minimal rotation from the rest direction to `upper`.
    bisector = _normalise_vectors(upper + 1.001 * rest_directions)
    swung_axes = _HINGE_AXES - 2 * bisector * np.vecdot(bisector, _HINGE_AXES)[..., None]
    hinge = np.cross(upper, lower) + _MIN_FLEXION_RAD * swung_axes
    limb_rotations = (
        _build_orthonormal_frames(upper, hinge)
        @ _build_orthonormal_frames(rest_directions, _HINGE_AXES).mT
    )
    matrices = np.concatenate([trunk_rotation[:, None], limb_rotations], 1).reshape(-1, 3, 3)
    axis_angles = Rotation.from_matrix(matrices).as_rotvec().reshape(len(points), -1, 3)
    flexions = np.arccos(np.vecdot(upper, lower).clip(-1, 1))[..., None] * _HINGE_AXES

    rotations = np.tile(default_rotations, (len(points), 1, 1))
    rotations[:, 0] = axis_angles[:, 0]
    for link, estimate in enumerate((axis_angles[:, 1:], flexions)):
        rotations[:, _LIMB_JOINTS[:, link]] = np.where(
            valid[..., :1], estimate, default_rotations[_LIMB_JOINTS[:, link]]
        )
    pelvis = centroid - np.einsum("tab,tb->ta", trunk_rotation, trunk_weights @ rest_points)
    return pelvis, rotations


def _normalise_vectors(vectors: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)


def _build_orthonormal_frames(
    x_axis: np.ndarray, y_hint: np.ndarray
) -> Float[np.ndarray, "*n 3 3"]:
    """Return rotations with the unit vector `x_axis` as x, and y closest to `y_hint`."""
    z = _normalise_vectors(np.cross(x_axis, y_hint))
    return np.stack([x_axis, np.cross(z, x_axis), z], -1)
