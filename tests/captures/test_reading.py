import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from reangle.body.skeleton import JOINTS
from reangle.captures.reading import read_capture
from reangle.errors import ReangleError
from reangle.experiments.cli.main import main
from reangle.inspection import inspect
from reangle.io.video import write_video

LIMB_JOINTS = [
    JOINTS.index(f"{side}_{name}")
    for side in ("left", "right")
    for name in ("wrist", "knee", "ankle")
]


def project_points(capture, points):
    cameras = [stream.camera for stream in capture.camera_streams.values()]
    return np.array([camera.project(camera.transform_to_camera(points))[0] for camera in cameras])


@pytest.mark.parametrize("layout", ["reangle", "easymocap", "zju", "pose2sim"])
def test_read_capture_matches_opencv_projection_in_each_layout(writer, recording, layout):
    capture = read_capture(getattr(writer, f"write_{layout}")())
    assert (capture.frame_count, len(capture.camera_streams)) == (10, 4)
    joints = capture.body_sequence.joints[7]
    expected = [
        recording.project_points(recording.compute_joints()[7, LIMB_JOINTS], camera)
        for camera in range(4)
    ]
    np.testing.assert_allclose(project_points(capture, joints[LIMB_JOINTS]), expected, atol=0.7)
    assert joints[JOINTS.index("head"), 1] > joints[JOINTS.index("left_foot"), 1] + 1.3
    assert all(stream.frames.size == (96, 128) for stream in capture.camera_streams.values())


def test_smpl_global_rotation_is_about_origin(writer, recording, official_assets):
    directory = writer.write_easymocap()
    shutil.rmtree(directory / "keypoints3d")
    rotation, translation = (
        Rotation.from_euler("xz", (90, 50), degrees=True),
        np.array([0.1, 0.2, 1.1]),
    )
    person = {"poses": [[0] * 72], "shapes": [[0] * 10], "Rh": [rotation.as_rotvec().tolist()]}
    for frame in range(10):
        text = json.dumps([{**person, "Th": [translation.tolist()]}])
        writer.prepare_path(f"smpl/{frame:06d}.json").write_text(text)
    with pytest.raises(ReangleError, match="put SMPL in the `smpl` directory"):
        read_capture(directory)
    capture = read_capture(directory, official_assets)
    vertices = np.load(official_assets / "SMPL/SMPL_NEUTRAL.npz")["v_template"][::200]
    expected = [
        recording.project_points(rotation.apply(vertices) + translation, camera)
        for camera in range(4)
    ]
    actual = project_points(capture, capture.body_sequence.build_mesh(3).vertices[::200])
    np.testing.assert_allclose(actual, expected, atol=0.05)


def test_untracked_frame_is_skipped_with_note(writer):
    directory = writer.write_easymocap()
    (directory / "keypoints3d/000004.json").write_text("[]")
    capture = read_capture(directory)
    assert np.flatnonzero(~capture.compute_usable_mask("1")).tolist() == [4]
    assert any("nobody in frame 4" in note for note in capture.notes)


def write_capture_with_ego(writer, offset):
    directory, fields = writer.write_reangle(), {"size": [32, 32], "polynomialC2W": [-10, 0, 0.03]}
    write_video(writer.prepare_path("ego/video.mp4"), np.zeros((24, 32, 32, 3), np.uint8), 30)
    fields["intrinsic"] = [[1, 0, 15.5], [0, 1, 15.5], [0, 0, 1]]
    writer.prepare_path("ego/calibration.json").write_text(json.dumps(fields))
    writer.prepare_path("capture.yaml").write_text(f"fps: 10\nego: {{offset: {offset}}}")
    return directory


def test_ego_frames_are_matched_by_rate_and_offset(writer):
    capture = read_capture(write_capture_with_ego(writer, 0.1))
    assert capture.ego.frame_indices.tolist() == [3, 6, 9, 12, 15, 18, 21, -1, -1, -1]
    assert capture.compute_usable_mask("a").sum() == 7


def resize_images(directory):
    for path in directory.iterdir():
        Image.open(path).resize((60, 128)).save(path)


def scale_joints(directory, row_count=10, unit=1):
    joints = np.load(directory / "joints.npz")["joints"]
    np.savez(directory / "joints.npz", joints=unit * joints[:row_count], joint_names=JOINTS)


def write_distant_head_track(writer):
    write_capture_with_ego(writer, 0)
    writer.prepare_path("ego/head.txt").write_text("0 0 0 1600 0 0 0 1\n1 0 0 1600 0 0 0 1")


FAULTS = {
    r"images/b: lacks frame 4": lambda writer: writer.prepare_path("images/b/frame4.png").unlink(),
    r"masks/c: lacks frame 6": lambda writer: writer.prepare_path("masks/c/frame6.png").unlink(),
    r"masks: has no directory d": lambda writer: shutil.rmtree(writer.prepare_path("masks/d")),
    r"cameras.toml: .* millimetres": lambda writer: writer.write_toml(
        "cameras.toml", "abcd", unit=1000
    ),
    r"joints.npz: .* metres": lambda writer: scale_joints(writer.directory, unit=1000),
    r"joints.npz: has 9 frames": lambda writer: scale_joints(writer.directory, row_count=9),
    r"images/a: frames are 60x128, but .* 96x128": lambda writer: resize_images(
        writer.prepare_path("images/a")
    ),
    r"images/e: is not a camera": lambda writer: writer.prepare_path("images/d").rename(
        writer.prepare_path("images/e")
    ),
    r"not a capture": lambda writer: writer.prepare_path("cameras.toml").unlink(),
    r"capture.yaml: .*too new": lambda writer: writer.prepare_path("capture.yaml").write_text(
        "format_version: 9"
    ),
    r"capture.yaml: .*fsp": lambda writer: writer.prepare_path("capture.yaml").write_text(
        "fsp: 30"
    ),
    r"video.mp4: .* correct ego.offset": lambda writer: write_capture_with_ego(writer, 5),
    r"head.txt: .* from the person's head": write_distant_head_track,
}


@pytest.mark.parametrize("message", FAULTS)
def test_read_capture_reports_fault_in_one_line(writer, message):
    directory = writer.write_reangle()
    FAULTS[message](writer)
    with pytest.raises(ReangleError, match=message) as error:
        read_capture(directory)
    assert "\n" not in str(error.value)


def test_train_rejects_mismatched_frame_size_before_first_step(writer, tmp_path, capsys):
    directory, run_directory = writer.write_reangle(), tmp_path / "run"
    Image.new("RGB", (50, 50)).save(directory / "images/b/frame5.png")
    overrides = [
        "scale=smoke",
        "logging.wandb=disabled",
        f"data.folder={directory}",
        f"run.dir={run_directory}",
    ]
    assert main(["train", "only_mv", *overrides]) == 1
    assert "frame5.png: is 50x50" in capsys.readouterr().err
    assert not (run_directory / "checkpoints").exists()


def test_inspect_overlays_body_in_each_camera(writer, tmp_path, capsys):
    assert (
        main(["inspect", str(writer.write_easymocap()), "--out", str(tmp_path / "overview.png")])
        == 0
    )
    assert "10 frames by 4 cameras" in capsys.readouterr().out
    sheet = cv2.imread(str(tmp_path / "overview.png")).astype(int)
    for top, left in ((0, 0), (0, 512), (0, 1024), (256, 0)):
        tile = sheet[top + 20 : top + 256, left : left + 256]
        uncovered_count = (abs(tile - (40, 120, 200)).max(2) < 12).sum()
        assert uncovered_count < 0.3 * (np.ptp(tile, axis=2) > 30).sum()


def test_inspect_reads_real_pose2sim_capture(shared):
    metadata = inspect(shared / "data/captures/pose2sim").facts
    assert metadata["kind"] == "capture of 100 frames by 4 cameras"
    assert int(metadata["body"].split(" mm")[0].split()[-1]) < 35
    assert all("100 usable" in metadata[f"camera cam_0{number}"] for number in range(1, 5))
