import numpy as np
import pytest

from reangle import BodyTracker, ReangleError
from reangle.body.inverse_kinematics import BodyShape, fit_body
from reangle.body.markers import Markers
from reangle.body.mo2cap2 import mo2cap2_joints
from reangle.body.model import SHAPE_DIM
from reangle.body.open_body import open_body
from reangle.body.skeleton import JOINTS, Pose, compute_joint_transforms
from reangle.body.tracking import Observation, track_sequence
from reangle.geometry.rotations import axis_angle_to_matrix, matrix_to_axis_angle
from reangle.motion.builtin import builtin_motion
from reangle.people.fitted_body import ShapedBody

FPS = 30
HEAD = JOINTS.index("head")
SHAPED_BODY = ShapedBody(open_body(), np.zeros(SHAPE_DIM))
SHAPE = BodyShape(open_body().name, SHAPED_BODY.coefficients)
HEAD_TO_CAMERA = np.array([[-1.0, 0, 0], [0, 0, -1], [0, -1, 0]])


def sample_egocentric_poses(action, times_s, seed=0):
    motion, poses = builtin_motion(np.random.default_rng(seed), SHAPED_BODY.joints, action), []
    for time_s in times_s:
        pose = motion.pose(time_s)
        head = compute_joint_transforms(SHAPED_BODY.joints, pose)[HEAD]
        camera, rotation = head[:3] @ (*SHAPED_BODY.joints[HEAD] + (0, 0.05, 0.22), 1), head[:3, :3]
        rotations, rotation = pose.rotations.copy(), HEAD_TO_CAMERA @ rotation.T
        rotations[0] = matrix_to_axis_angle(rotation @ axis_angle_to_matrix(rotations[0]))
        pelvis = rotation @ (SHAPED_BODY.joints[0] + pose.translation - camera)
        poses.append(Pose(rotations, pelvis - SHAPED_BODY.joints[0]))
    return poses


def compute_joints(poses):
    return np.array([mo2cap2_joints(SHAPED_BODY.joints, pose) for pose in poses])


def compute_fitted_joints(fit):
    return compute_joints(map(fit.pose, range(len(fit.errors))))


def compute_mean_error(actual, expected, order=0):
    return np.linalg.norm(np.diff(actual - expected, order, axis=0), axis=2).mean()


@pytest.mark.parametrize("action", ["walking", "gesturing"])
def test_tracking_has_lower_jitter_and_error_than_per_frame_fit(action):
    expected = compute_joints(sample_egocentric_poses(action, np.arange(60) / FPS))
    noisy = expected + np.random.default_rng(0).normal(0, 0.04, expected.shape)
    tracked = compute_fitted_joints(track_sequence(map(Observation.from_joints, noisy), FPS, SHAPE))
    per_frame = compute_fitted_joints(fit_body(noisy, shape=SHAPE))
    assert compute_mean_error(tracked, expected, 2) < 0.3 * compute_mean_error(
        per_frame, expected, 2
    )
    assert compute_mean_error(tracked, expected) < compute_mean_error(per_frame, expected)


def test_tracker_is_causal():
    observations = list(
        map(
            Observation.from_joints, compute_joints(sample_egocentric_poses("running", [0, 0.1, 1]))
        )
    )
    tracker = BodyTracker(10)
    online = [tracker(observation).rotations for observation in observations[:2]]
    np.testing.assert_allclose(online, BodyTracker(10).fit(observations).rotations[:2], atol=1e-9)


def test_tracker_takes_frame_interval_from_timestamps():
    times_s = [0, 0.1, 0.2]
    joints = compute_joints(sample_egocentric_poses("running", times_s))
    timed, untimed, mistimed = BodyTracker(100), BodyTracker(10), BodyTracker(100)
    for tracker in (timed, untimed, mistimed):
        tracker(Observation.from_joints(joints[0]), 0)
    for time_s, observation in zip(times_s, map(Observation.from_joints, joints), strict=True):
        actual, expected = timed(observation, time_s + 0.1), untimed(observation)
        mistimed_pose = mistimed(observation)
    error = abs(actual.rotations - expected.rotations).max()
    assert error < 0.2 * abs(mistimed_pose.rotations - expected.rotations).max()
    with pytest.raises(ReangleError, match=r"timestamp=0\.2: expected more"):
        timed(observation, 0.2)


@pytest.mark.parametrize("fps", [0.01, 2, 30, 240])
def test_tracker_recovers_after_video_cut(fps):
    before, after = (
        compute_joints(sample_egocentric_poses(a, [2])) for a in ("sitting", "reaching")
    )
    joints = np.repeat([before[0], after[0]], int(fps) + 2, axis=0)
    fit = track_sequence(map(Observation.from_joints, joints), fps, SHAPE)
    assert compute_mean_error(before, after) > 0.2
    assert compute_mean_error(compute_fitted_joints(fit)[-1:], after) < 0.05


def test_surface_markers_constrain_head_rotation():
    (pose,), body = sample_egocentric_poses("standing", [1]), open_body()
    joints, rotations = compute_joints([pose])[0], pose.rotations.copy()
    rotations[HEAD] += (0, 0.35, 0)
    vertices = np.arange(0, len(body.template), 20)
    points = SHAPED_BODY.build_mesh(Pose(rotations, pose.translation)).vertices[vertices]
    surface = Markers.from_vertices(body, vertices, np.full(len(vertices), 0.2))
    dense = Observation(joints, surface, points / np.linalg.norm(points, axis=1, keepdims=True))
    expected = compute_joint_transforms(SHAPED_BODY.joints, Pose(rotations, pose.translation))[
        HEAD, :3, :3
    ]

    def compute_head_angle_error(observation):
        actual = compute_joint_transforms(
            SHAPED_BODY.joints, track_sequence([observation] * 20, FPS, SHAPE).pose(19)
        )
        return np.linalg.norm(matrix_to_axis_angle(actual[HEAD, :3, :3] @ expected.T))

    assert compute_head_angle_error(dense) < 0.05
    assert compute_head_angle_error(Observation.from_joints(joints)) > 0.2
