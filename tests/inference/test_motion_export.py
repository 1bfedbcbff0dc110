from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reangle.body.animation import Animation
from reangle.body.inverse_kinematics import BodyFit, BodyShape
from reangle.body.open_body import open_body
from reangle.body.skeleton import JOINTS, PARENTS, Pose, compute_posed_joints
from reangle.errors import ReangleError
from reangle.formats.bvh import read_bvh
from reangle.formats.pose_file import PoseEstimate
from reangle.inference.motion_export import build_mannequin, write_motion
from reangle.motion.builtin import builtin_motion
from reangle.motion.clips import read_motion
from reangle.visualization.overlays import append_side_view

SHAPE = BodyShape(open_body().name, np.linspace(-1, 1, 10))
REST_JOINTS = open_body().compute_joints(SHAPE.coefficients)
TIMES = np.arange(31) / 30
FORMAT_1_POSES = Path(__file__).parents[1] / "samples/format-1/poses.npz"


@pytest.fixture(scope="module")
def estimate():
    """A walk, seen by a camera that is upside down."""
    walk = builtin_motion(np.random.default_rng(0), REST_JOINTS, "walking")
    animation = Animation.from_poses(map(walk.pose, TIMES), 30)
    world_fit = BodyFit(SHAPE, animation.rotations, animation.translations, np.zeros(len(TIMES)))
    rotations = animation.rotations.copy()
    rotations[:, 0] = (
        Rotation.from_rotvec((np.pi, 0, 0)) * Rotation.from_rotvec(rotations[:, 0])
    ).as_rotvec()
    fit = replace(world_fit, rotations=rotations)
    return PoseEstimate(fit, world_fit, [f"{time}" for time in TIMES], TIMES.tolist(), 30)


def read_clip_joints(path):
    clip = next(read_motion(path)).clip.on(REST_JOINTS)
    times = np.arange(len(clip.rotations)) / clip.rate
    return np.array([compute_posed_joints(REST_JOINTS, clip.pose(time)) for time in times])


@pytest.mark.parametrize(("suffix", "tolerance"), [(".npz", 0.002), (".bvh", 0.02), (".GLB", 0.02)])
def test_written_motion_reads_back_upright_in_metres(estimate, suffix, tolerance, tmp_path):
    write_motion(tmp_path / f"walk{suffix}", estimate)
    poses = map(estimate.world_fit.pose, range(len(TIMES)))
    expected = np.array([compute_posed_joints(REST_JOINTS, pose) for pose in poses])
    expected -= (expected[0, 0] - REST_JOINTS[0]) * (1, 0, 1)  # a clip starts above the origin
    errors = np.linalg.norm(read_clip_joints(tmp_path / f"walk{suffix}") - expected, axis=-1)
    assert errors.mean() < tolerance


def test_npz_describes_its_skeleton_and_keeps_camera_frame(estimate, tmp_path):
    write_motion(tmp_path / "walk.npz", estimate)
    arrays = np.load(tmp_path / "walk.npz")
    assert tuple(arrays["skeleton_names"]) == JOINTS
    assert tuple(arrays["skeleton_parents"]) == PARENTS
    np.testing.assert_allclose(arrays["skeleton_joints"], REST_JOINTS, atol=1e-6)
    heights = dict(zip(arrays["joint_names"], arrays["joints"][0, :, 1], strict=True))
    assert heights["neck"] < heights["left_ankle"] - 1


def test_format_1_pose_file_is_an_upright_motion():
    joints = read_clip_joints(FORMAT_1_POSES)
    assert len(joints) == len(np.load(FORMAT_1_POSES)["frames"])
    assert (joints[:, JOINTS.index("head"), 1] > 1.2).all()
    assert (abs(joints[..., 1].min(1)) < 0.08).all()


def test_bvh_resamples_variable_rate_and_interpolates_missing_poses(tmp_path):
    timestamps = np.array([0, 0.1, 0.15, 0.4])
    rotations, translations = np.zeros((4, 24, 3)), np.outer(timestamps, (2, 0, 0))
    rotations[:, 0, 1], rotations[1] = np.radians(100 * timestamps), np.nan
    fit = BodyFit(SHAPE, rotations, translations, np.array([0, np.nan, 0, 0]))
    write_motion(tmp_path / "a.bvh", PoseEstimate(fit, fit, "abcd", timestamps.tolist(), 10))
    values = read_bvh(tmp_path / "a.bvh").channel_values
    np.testing.assert_allclose(values[:, [0, 5]], np.outer(range(5), (0.2, 10)), atol=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "too new"),
        ({"fps": 0}, "fps is 0"),
        ({"body": "smpl-1"}, "smpl-1"),
        ({"translations": np.zeros((1, 3))}, r"translations is \(1, 3\)"),
        ({"timestamps": [0, 1, 1e12]}, "timestamps"),
        ({"rotations": np.full((3, 24, 3), np.nan)}, "finite pose"),
    ],
)
def test_read_motion_rejects_invalid_pose_file(changes, message, tmp_path):
    np.savez(tmp_path / "a.npz", **dict(np.load(FORMAT_1_POSES)) | changes)
    with pytest.raises(ReangleError, match=rf"a\.npz: .*{message}"):
        next(read_motion(tmp_path / "a.npz"))


def test_side_view_shows_left_side_on_the_ground_at_a_fixed_scale():
    image, pose = np.full((250, 100, 3), 7, np.uint8), Pose(np.zeros((24, 3)), np.array([5, 0, 9]))
    meshes = build_mannequin(SHAPE.coefficients).posed(pose)
    result = append_side_view(image, meshes).astype(int)
    np.testing.assert_array_equal(result[:, :100], image)
    is_body = (result != append_side_view(image, [])).any(2)
    rows = np.flatnonzero(is_body.any(1))
    expected_rows = 235 - 100 * meshes[0].vertices[:, 1].max(), 234  # one pixel per centimetre
    np.testing.assert_allclose(rows[[0, -1]], expected_rows, atol=2)
    red, _, blue = result[is_body].mean(0)
    assert red > blue + 10
