import numpy as np

from reangle.body.animation import HUMANOID_JOINT_NAMES, Animation
from reangle.body.skeleton import JOINTS, compute_posed_joints
from reangle.formats.bvh import read_bvh
from reangle.formats.bvh_writer import write_bvh
from reangle.motion.bones import STANDARD_JOINTS


def test_write_bvh_preserves_joint_positions_and_rate(tmp_path):
    rng = np.random.default_rng(0)
    animation = Animation(rng.normal(size=(5, 24, 3)), rng.normal(size=(5, 3)), 30000 / 1001)
    write_bvh(tmp_path / "a.bvh", STANDARD_JOINTS, animation)
    bvh = read_bvh(tmp_path / "a.bvh")
    indices = [bvh.names.index(name) for name in HUMANOID_JOINT_NAMES]
    expected = [compute_posed_joints(STANDARD_JOINTS, animation.get_pose(n)) for n in range(5)]
    positions = bvh.compute_world_transforms(slice(None))[1]
    np.testing.assert_allclose(positions[:, indices], expected, atol=1e-4)
    assert abs(bvh.fps - animation.fps) < 1e-5


def test_write_bvh_has_continuous_angles_through_gimbal_lock_and_full_turns(tmp_path):
    degrees, rotations = np.arange(0, 721, 30), np.zeros((25, 24, 3))
    rotations[:, 0, 1] = np.radians(degrees)
    rotations[:, JOINTS.index("left_hip"), 0] = np.radians(degrees / 4)
    write_bvh(tmp_path / "a.bvh", STANDARD_JOINTS, Animation(rotations, np.zeros((25, 3)), 30))
    rows = np.loadtxt((tmp_path / "a.bvh").read_text().splitlines()[-25:])
    np.testing.assert_allclose(rows[:, :3], np.tile((0, 0.94, -0.005), (25, 1)), atol=1e-5)
    np.testing.assert_allclose(rows[:, 3:6], np.outer(degrees, (0, 0, 1)), atol=1e-4)
    np.testing.assert_allclose(rows[:, 6:9], np.outer(degrees / 4, (0, 1, 0)), atol=1e-4)
