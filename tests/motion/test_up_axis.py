import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reangle.errors import ReangleError
from reangle.motion.clips import load_clips, read_motion

FROM_Y_UP = {
    up: Rotation.from_euler("x", angle, degrees=True)
    for up, angle in (("y", 0), ("z", 90), ("-y", 180))
}


def write_motion(path, up, rotations, translations):
    """Write y-up `rotations` and `translations` in AMASS's format, with the up axis `up`."""
    rotations = np.array(rotations)
    rotations[:, 0] = (FROM_Y_UP[up] * Rotation.from_rotvec(rotations[:, 0])).as_rotvec()
    translations = FROM_Y_UP[up].apply(np.broadcast_to(translations, (len(rotations), 3)).copy())
    np.savez(path, poses=rotations.reshape(-1, 72), trans=translations, mocap_framerate=30)
    return path


def build_pitched_rotations(*pitch_degrees):
    rotations = np.zeros((len(pitch_degrees), 24, 3))
    rotations[:, 0, 0] = np.radians(pitch_degrees)
    return rotations


@pytest.mark.parametrize("up", ["y", "-y"])
@pytest.mark.parametrize("action", ["walking", "sitting", "reaching"])
@pytest.mark.parametrize("offset", [(0, 0.94, 2), (0, 1.2, -2), (0, 0, -3)])
def test_smpl_motion_equals_z_up_control(tmp_path, sample_poses, up, action, offset):
    poses = sample_poses(action, frame_count=4)
    arrays = [pose.rotations for pose in poses], np.add([p.translation for p in poses], offset)
    (expected,) = load_clips(write_motion(tmp_path / "control.npz", "z", *arrays))
    (imported,) = read_motion(write_motion(tmp_path / "clip.npz", up, *arrays))
    assert imported.metadata["up"] == up
    np.testing.assert_allclose(imported.clip.rotations, expected.rotations, atol=1e-5)
    np.testing.assert_allclose(imported.clip.rotations[0, :22], poses[0].rotations[:22], atol=1e-5)
    np.testing.assert_allclose(imported.clip.travel, expected.travel, atol=1e-5)


@pytest.mark.parametrize(
    ("up", "pitches", "translations"),
    [
        ("y", [0], (0, 0, 0)),
        ("z", [0], (0, 0, 0)),
        ("y", [0, 0, 0], [(0, 0, 0), (0, 0, 0.1), (0, 0, 0.15)]),
        ("z", [-90], (0, 0.12, 0)),  # supine, so the root rotation in the file is the identity
        ("z", [90], (0, 0.12, 0)),
        ("z", [0, -90] * 2, [(0, 0.94, -1), (0, 0.12, -1)] * 2),
        ("y", [0, 90] * 2, [(0, 0.94, 2), (0, 0.12, 2)] * 2),
    ],
)
def test_floor_distinguishes_lying_from_standing(tmp_path, up, pitches, translations):
    path = write_motion(tmp_path / "clip.npz", up, build_pitched_rotations(*pitches), translations)
    assert next(read_motion(path)).metadata["up"] == up


@pytest.mark.parametrize(("hint", "expected_degrees"), [("y", 0), ("z", -90)])
def test_ambiguous_up_axis_is_rejected_until_hinted(tmp_path, hint, expected_degrees):
    path = write_motion(tmp_path / "clip.npz", "y", build_pitched_rotations(0), (0, 0, 0.6))
    with pytest.raises(ReangleError, match=r"clip\.npz: the up axis is ambiguous.*hints\.yaml"):
        load_clips(path)
    (tmp_path / "hints.yaml").write_text(f"up: {hint}")
    root_degrees = np.degrees(load_clips(path)[0].rotations[0, 0])
    np.testing.assert_allclose(root_degrees, (expected_degrees, 0, 0), atol=1e-4)
