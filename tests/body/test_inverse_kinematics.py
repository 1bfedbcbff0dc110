from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reangle.body import pose_prior
from reangle.body.inverse_kinematics import BodyShape, fit_body
from reangle.body.marker_jacobian import linearise_markers
from reangle.body.markers import BODY_25, Markers
from reangle.body.mo2cap2 import MO2CAP2_JOINTS, mo2cap2_joints
from reangle.body.open_body import load_base_mesh, open_body
from reangle.body.parameters import PARAMETER_COUNT
from reangle.body.skeleton import JOINTS, Pose, compute_joint_transforms
from reangle.errors import ReangleError
from reangle.motion.builtin import builtin_motion

SAMPLE_COUNT = 80
LIMB_JOINTS = [i for i, name in enumerate(JOINTS) if name.endswith(("hip", "knee", "shoulder"))]


@pytest.fixture(scope="module")
def ground_truth():
    """Return shapes, and poses with random root rotations and translations."""
    rng, shapes, poses = np.random.default_rng(0), load_base_mesh().shapes[:SAMPLE_COUNT], []
    for shape in shapes:
        rotations = (
            builtin_motion(rng, open_body().compute_joints(shape))
            .pose(rng.uniform(0, 500))
            .rotations
        )
        rotations[0] = Rotation.random(rng=rng).as_rotvec()
        poses.append(Pose(rotations, rng.normal(0, 2, 3)))
    return shapes, poses


def map_poses(function, shapes, poses):
    shapes = np.broadcast_to(shapes, (len(poses), 10))
    return np.array(
        [function(open_body().compute_joints(s), p) for s, p in zip(shapes, poses, strict=True)]
    )


def unpack_fit(fit):
    return fit.shape.of(open_body()), [fit.pose(frame) for frame in range(len(fit.errors))]


def compute_joint_errors(fit, joints):
    return np.linalg.norm(map_poses(mo2cap2_joints, *unpack_fit(fit)) - joints, axis=-1)


def compute_angle_errors_deg(fit, ground_truth, joints):
    actual, expected = (
        map_poses(compute_joint_transforms, *p)[:, joints, :3, :3]
        for p in (unpack_fit(fit), ground_truth)
    )
    return np.degrees(Rotation.from_matrix((actual.mT @ expected).reshape(-1, 3, 3)).magnitude())


def test_marker_jacobian_matches_finite_differences():
    markers = Markers.from_names(BODY_25)
    parameters = np.random.default_rng(0).normal(0, 0.7, (1, PARAMETER_COUNT))
    points, jacobian = linearise_markers(open_body(), markers, parameters)
    perturbed = linearise_markers(
        open_body(), markers, parameters + 1e-6 * np.eye(PARAMETER_COUNT)
    )[0]
    assert np.allclose(np.moveaxis(perturbed - points, 0, -1) / 1e-6, jacobian[0], atol=1e-4)


def test_fit_body_recovers_joints_and_twist(ground_truth):
    joints = map_poses(mo2cap2_joints, *ground_truth)
    fit = fit_body(joints)
    assert compute_joint_errors(fit, joints).max() < 0.01
    assert np.allclose(fit.errors, compute_joint_errors(fit, joints).mean(1), atol=1e-6)
    angle_errors = compute_angle_errors_deg(fit, ground_truth, LIMB_JOINTS)
    assert (
        angle_errors.mean() < 4 and angle_errors.max() < 45
    )  # a straight arm's twist is unobservable


def test_fit_body_reduces_joint_noise(ground_truth):
    joints = map_poses(mo2cap2_joints, *ground_truth)
    noise = np.random.default_rng(1).normal(0, 0.03, joints.shape)
    fit = fit_body(joints + noise)
    assert compute_joint_errors(fit, joints).mean() < 0.75 * np.linalg.norm(noise, axis=-1).mean()
    assert compute_angle_errors_deg(fit, ground_truth, LIMB_JOINTS).mean() < 15


def test_fit_body_respects_joint_limits_on_random_input():
    joints = np.random.default_rng(0).normal(0, 0.4, (20, 15, 3))
    joints[0, 1:4] = joints[0, 1]
    fit = fit_body(joints)
    angles = fit.rotations[:, *pose_prior.JOINT_AXES.T]
    assert (angles >= pose_prior.LOWER_BOUNDS_RAD).all()
    assert (angles <= pose_prior.UPPER_BOUNDS_RAD).all()
    assert fit.rotations[:, JOINTS.index("left_knee"), 0].min() > np.radians(-10)
    assert fit.errors.min() > 0.05


def test_fit_body_is_independent_of_batching(ground_truth):
    joints = map_poses(mo2cap2_joints, *ground_truth)
    assert np.allclose(fit_body(joints[70:71]).rotations, fit_body(joints).rotations[70], atol=1e-6)


def test_shared_shape_recovers_bone_lengths(ground_truth):
    shape = ground_truth[0][3]
    joints = map_poses(mo2cap2_joints, shape, ground_truth[1])
    fit = fit_body(joints + np.random.default_rng(0).normal(0, 0.01, joints.shape), shape="shared")
    actual, expected = (
        open_body().compute_joints(s)[[1, 4, 7, 16, 18, 20]]
        for s in (fit.shape.coefficients, shape)
    )
    lengths = [
        np.linalg.norm(np.diff(positions.reshape(2, 3, 3), axis=1), axis=-1)
        for positions in (actual, expected)
    ]
    assert np.allclose(*lengths, atol=0.005)


def test_fit_body_keeps_known_shape_and_rejects_shape_of_other_body(ground_truth):
    shape = BodyShape(open_body().name, ground_truth[0])
    joints = map_poses(mo2cap2_joints, *ground_truth)
    fit = fit_body(joints, shape=shape)
    assert (fit.shape.coefficients == ground_truth[0]).all() and compute_joint_errors(
        fit, joints
    ).max() < 0.01
    with pytest.raises(ReangleError, match=r"`smpl-0`.*fit this one to the joints"):
        fit_body(joints, shape=replace(shape, body="smpl-0"))


def test_fit_body_recovers_head_rotation_from_incomplete_body_25(ground_truth):
    markers, rng = Markers.from_names(BODY_25), np.random.default_rng(0)

    def compute_marker_positions(rest_joints, pose):
        transforms = compute_joint_transforms(rest_joints, pose)[markers.joints, :3]
        return (
            np.einsum(
                "mab,mb->ma", transforms[..., :3], rest_joints[markers.joints] + markers.offsets
            )
            + transforms[..., 3]
        )

    joints, confidences = (
        map_poses(compute_marker_positions, *ground_truth),
        rng.uniform(0.5, 1, (SAMPLE_COUNT, 25)),
    )
    joints[:, BODY_25.index("LHip")] = np.nan
    joints[:, BODY_25.index("REar")], confidences[:, BODY_25.index("REar")] = 0, 0
    fit = fit_body(joints, BODY_25, confidences)
    assert compute_joint_errors(fit, map_poses(mo2cap2_joints, *ground_truth)).mean() < 0.005
    assert compute_angle_errors_deg(fit, ground_truth, [JOINTS.index("head")]).max() < 5


def test_fit_body_is_robust_to_outlier_joint(ground_truth):
    joints = map_poses(mo2cap2_joints, *ground_truth)
    corrupted, knee = joints.copy(), MO2CAP2_JOINTS.index("left_knee")
    corrupted[:, knee] += (1.0, 1.0, 0.5)
    assert np.delete(compute_joint_errors(fit_body(corrupted), joints), knee, 1).mean() < 0.025


def test_fit_body_flags_frame_with_too_few_joints(ground_truth):
    joints = map_poses(mo2cap2_joints, *ground_truth)[:3]
    joints[1, 2:] = np.nan
    fit = fit_body(joints, shape="shared")
    assert fit.found.tolist() == [True, False, True] and np.isnan(fit.translations[1]).all()
    assert not fit_body(joints[1:2], shape="shared").found.any()


def test_fit_body_rejects_invalid_units_names_and_shapes(ground_truth):
    joints = map_poses(mo2cap2_joints, *ground_truth)
    for arguments, message in (
        ((1000 * joints,), "in metres"),
        ((joints, [f"marker{i}" for i in range(15)]), "names are known"),
        ((joints, BODY_25), "25 names"),
        ((joints, MO2CAP2_JOINTS, np.ones(15)), r"confidences\.shape=\(15,\)"),
    ):
        with pytest.raises(ReangleError, match=message):
            fit_body(*arguments)


def test_fit_body_fits_real_capture_smoothly(shared):
    path = shared / "data/captures/pose2sim/pose-3d/balancing.trc"
    names = path.read_text().splitlines()[3].split()[2:]
    fit = fit_body(np.loadtxt(path, skiprows=5)[:, 2:].reshape(100, -1, 3), names, shape="shared")
    assert fit.errors.mean() < 0.03
    assert np.degrees(abs(np.diff(fit.rotations, axis=0)).max()) < 20
