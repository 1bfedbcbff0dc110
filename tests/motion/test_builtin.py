import pickle

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reangle.body.skeleton import JOINTS, Pose, compute_joint_transforms, compute_posed_joints
from reangle.errors import ReangleError
from reangle.geometry.rotations import axis_angle_to_matrix, solve_two_bone_ik
from reangle.motion.bones import STANDARD_JOINTS
from reangle.motion.builtin import ACTION_WEIGHTS, builtin_motion
from reangle.motion.motion import placed

JOINT_INDEX = {name: index for index, name in enumerate(JOINTS)}
FOOT_JOINTS = [
    JOINT_INDEX["left_ankle"],
    JOINT_INDEX["right_ankle"],
    JOINT_INDEX["left_foot"],
    JOINT_INDEX["right_foot"],
]


def sample_skeleton(rng):
    return STANDARD_JOINTS * rng.uniform(0.88, 1.12) * rng.uniform(0.95, 1.05, 3)


def iterate_random_poses(action, count=150):
    rng = np.random.default_rng(0)
    for _ in range(count):
        joints = sample_skeleton(rng)
        motion = builtin_motion(rng, joints, action)
        yield joints, motion.pose(rng.uniform(0, motion.duration))


def compute_angle_degrees(a, b):
    return np.degrees(np.arccos(np.clip(a @ b / np.linalg.norm(a) / np.linalg.norm(b), -1, 1)))


def test_builtin_motion_is_deterministic_given_rng():
    first, second = (builtin_motion(np.random.default_rng(5), STANDARD_JOINTS) for _ in range(2))
    first.pose(300)
    np.testing.assert_array_equal(first.pose(7).rotations, second.pose(7).rotations)


def test_builtin_motion_rejects_unknown_action():
    with pytest.raises(ReangleError, match="standing, walking"):
        builtin_motion(np.random.default_rng(0), STANDARD_JOINTS, "flying")


@pytest.mark.parametrize("action", ACTION_WEIGHTS)
def test_feet_touch_ground(action):
    heights = np.array(
        [
            (compute_posed_joints(joints, pose) - joints)[FOOT_JOINTS, 1].min()
            for joints, pose in iterate_random_poses(action)
        ]
    )
    assert heights.min() > -0.003
    assert np.quantile(heights, 0.4 if action == "running" else 1) < 0.02


@pytest.mark.parametrize("action", ACTION_WEIGHTS)
def test_knee_and_elbow_flexion_is_within_limits(action):
    for _, pose in iterate_random_poses(action):
        knees = pose.rotations[[JOINT_INDEX["left_knee"], JOINT_INDEX["right_knee"]], 0]
        elbows = pose.rotations[[JOINT_INDEX["left_elbow"], JOINT_INDEX["right_elbow"]], 1] * (
            -1,
            1,
        )
        assert np.degrees([*knees, *elbows]).min() > -8
        assert np.degrees([*knees, *elbows]).max() < 160


@pytest.mark.parametrize("action", ACTION_WEIGHTS)
def test_hands_do_not_intersect_torso(action):
    """The torso is approximated by an ellipsoid of 30 by 64 by 20 cm."""
    for joints, pose in iterate_random_poses(action, 300):
        scale = joints[JOINT_INDEX["head"], 1] / STANDARD_JOINTS[JOINT_INDEX["head"], 1]
        hands = np.c_[compute_posed_joints(joints, pose)[20:], np.ones(4)]
        rest_positions = (
            hands @ np.linalg.inv(compute_joint_transforms(joints, pose)[JOINT_INDEX["spine1"]]).T
        )
        scaled = (rest_positions[:, :3] / scale - (0, 1.12, 0.02)) / (0.15, 0.32, 0.1)
        assert np.linalg.norm(scaled, axis=1).min() > 1


def test_standing_pose_has_straight_leg():
    for joints, pose in iterate_random_poses("standing"):
        posed_joints = compute_posed_joints(joints, pose)
        thighs, shins = posed_joints[4:6] - posed_joints[1:3], posed_joints[7:9] - posed_joints[4:6]
        assert min(map(compute_angle_degrees, thighs, shins, strict=True)) < 4


@pytest.mark.parametrize("action", ACTION_WEIGHTS)
def test_joint_trajectories_are_smooth(action):
    for seed in range(3):
        motion = builtin_motion(np.random.default_rng(seed), STANDARD_JOINTS, action)
        times = np.arange(0, 2 if action in ("walking", "running") else 9, 1 / 30)
        track = np.array([compute_posed_joints(STANDARD_JOINTS, motion.pose(t)) for t in times])
        max_acceleration = np.linalg.norm(np.diff(track, 2, axis=0), axis=-1).max()
        assert max_acceleration < {"running": 0.11, "walking": 0.06}.get(action, 0.03)


def test_stance_foot_does_not_slide():
    motion = builtin_motion(np.random.default_rng(1), STANDARD_JOINTS, "walking")
    times = np.arange(0, 3, 1 / 60)
    ball = np.array(
        [
            compute_posed_joints(STANDARD_JOINTS, motion.pose(t))[JOINT_INDEX["left_foot"]]
            for t in times
        ]
    )
    is_grounded = np.abs(ball[:, 1] - STANDARD_JOINTS[JOINT_INDEX["left_foot"], 1]) < 1e-4
    displacements = np.linalg.norm(np.diff(ball, axis=0), axis=1)[
        is_grounded[1:] & is_grounded[:-1]
    ]
    assert len(displacements) > 50
    assert displacements.max() < 1e-3
    assert np.linalg.norm(ball[-1] - ball[0]) > 1.5


def test_two_bone_ik_reaches_target_and_bends_towards_pole():
    rng = np.random.default_rng(0)
    upper, lower = np.array([0.03, -0.4, 0.02]), np.array([-0.01, -0.42, -0.03])
    for _ in range(50):
        target = Rotation.random(rng=rng).apply([rng.uniform(0.15, 0.8), 0, 0])
        pole = rng.normal(size=3)
        upper_rotation, bend = solve_two_bone_ik(upper, lower, np.array([0.0, 0, 1]), target, pole)
        np.testing.assert_allclose(
            upper_rotation @ (upper + axis_angle_to_matrix(bend) @ lower), target, atol=1e-9
        )
        assert np.cross(target, upper_rotation @ upper) @ np.cross(target, pole) > 0


def test_placed_removes_yaw_and_translation():
    rotations = np.zeros((24, 3))
    rotations[0, 1] = 2.5
    pose = placed(Pose(rotations, np.array([3.0, 1, -2])), STANDARD_JOINTS)
    expected = STANDARD_JOINTS - STANDARD_JOINTS[0] * (1, 0, 1)
    np.testing.assert_allclose(compute_posed_joints(STANDARD_JOINTS, pose), expected, atol=1e-9)


@pytest.mark.parametrize("action", ACTION_WEIGHTS)
def test_builtin_motion_pickle_round_trip(action):
    motion = builtin_motion(np.random.default_rng(0), STANDARD_JOINTS, action)
    restored = pickle.loads(pickle.dumps(motion))
    np.testing.assert_array_equal(restored.pose(7.0).rotations, motion.pose(7.0).rotations)
