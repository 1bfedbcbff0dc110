import pickle

import numpy as np
import pytest

from reangle.body.skeleton import JOINTS, Pose, compute_posed_joints
from reangle.motion import library
from reangle.motion.bones import STANDARD_JOINTS
from reangle.motion.library import MotionLibrary

LEFT_HIP = JOINTS.index("left_hip")


def write_static_clip(format_bvh, path, frame_count, *, hip_abduction=0.0, yaw=0.0):
    rotations = np.zeros((24, 3))
    rotations[[16, 17, LEFT_HIP], 2] = -1.3, 1.3, hip_abduction
    rotations[0, 1] = yaw
    path.write_text(format_bvh([Pose(rotations, np.zeros(3))] * frame_count))
    return path


def sample_rotations(paths, count=1500):
    motion_library, rng = MotionLibrary(paths), np.random.default_rng(0)
    return np.array([motion_library.sample(rng).rotations for _ in range(count)])


def test_clip_weight_is_clamped_at_six_seconds(tmp_path, format_bvh):
    paths = [
        write_static_clip(format_bvh, tmp_path / "a.bvh", 180),
        write_static_clip(format_bvh, tmp_path / "b.bvh", 900, yaw=1),
    ]
    assert (np.abs(sample_rotations(paths)[:, 0, 1]) > 0.5).mean() == pytest.approx(0.5, abs=0.05)


def test_category_weights_depend_on_pose_not_file_name(tmp_path, format_bvh):
    paths = [
        write_static_clip(format_bvh, tmp_path / f"standing{i}.bvh", 30, hip_abduction=1.2)
        for i in range(7)
    ]
    paths.append(write_static_clip(format_bvh, tmp_path / "dance.bvh", 30))
    assert (
        np.abs(sample_rotations(paths)[:, LEFT_HIP : LEFT_HIP + 2]).max((1, 2)) < 0.5
    ).mean() > 0.55


def test_half_of_samples_are_mirrored(tmp_path, format_bvh):
    rotations = sample_rotations(
        [write_static_clip(format_bvh, tmp_path / "kick.bvh", 3, hip_abduction=1.2)], 200
    )
    ankle_x_sums = [
        compute_posed_joints(STANDARD_JOINTS, Pose(r, np.zeros(3)))[7:9, 0].sum() for r in rotations
    ]
    assert np.mean(np.array(ankle_x_sums) > 0) == pytest.approx(0.5, abs=0.1)
    assert np.ptp(np.abs(ankle_x_sums)) < 1e-6


def test_library_size_is_bounded_and_pickle_round_trips(
    tmp_path, format_bvh, sample_poses, monkeypatch
):
    monkeypatch.setattr(library, "MAX_POSE_COUNT", 20)
    (tmp_path / "run.bvh").write_text(format_bvh(sample_poses(frame_count=200)))
    original = MotionLibrary([tmp_path / "run.bvh"])
    data = pickle.dumps(original)
    assert len(data) < 20 * 200
    first, second = (x.sample(np.random.default_rng(1)) for x in (original, pickle.loads(data)))
    np.testing.assert_array_equal(first.rotations, second.rotations)
