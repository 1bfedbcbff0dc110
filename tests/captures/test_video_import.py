"""Tests of `reangle import`, with the pose estimator replaced by the recording's true poses."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reangle.captures import video_import
from reangle.captures.reading import read_capture
from reangle.datamodules.capture import CaptureDataModule
from reangle.errors import ReangleError
from reangle.experiments.cli.main import main
from reangle.experiments.training import train
from reangle.geometry.cameras import Pinhole, look_at
from reangle.io.video import write_video
from reangle.people.fitted_body import BodySequence
from reangle.rendering.rasteriser import rasterise

FRAME_COUNT, ABSENT_FRAME, COLOUR = 21, 3, (200, 120, 40)


@pytest.fixture(scope="module")
def pose(recording):
    rotations = np.zeros((FRAME_COUNT, 24, 3))
    rotations[:, 0] = Rotation.from_euler("y", np.linspace(0, 6, FRAME_COUNT)[:, None]).as_rotvec()
    sequence = BodySequence(recording.shaped_body, rotations, np.zeros((FRAME_COUNT, 3)), "true")
    camera = Pinhole.from_focal(64, 80, look_at((0, 1.4, 3), (0, 0.9, 0)))
    masks = [rasterise([sequence.build_mesh(n)], camera).mask for n in range(FRAME_COUNT)]
    rotations[ABSENT_FRAME], masks[ABSENT_FRAME][:] = np.nan, False
    mattes = np.uint8(255) * np.array(masks)
    return SimpleNamespace(masks=mattes, camera=camera, body_sequence=sequence)


@pytest.fixture
def video(pose, tmp_path, monkeypatch):
    monkeypatch.setattr(video_import, "estimate_video_pose", lambda *_, **__: pose)
    frames = np.where(pose.masks[..., None], COLOUR, 90).astype(np.uint8)
    write_video(tmp_path / "turn.mp4", list(frames), 25)
    return tmp_path / "turn.mp4"


def test_import_writes_capture_that_trains_on_earlier_frames(video, pose, tmp_path):
    directory = tmp_path / "new" / "capture é"
    assert main(["import", str(video), "--out", str(directory)]) == 0
    assert not any(directory.glob(".*"))
    capture = read_capture(directory)
    np.testing.assert_allclose(capture.body_sequence.joints, pose.body_sequence.joints, atol=1e-6)
    data = CaptureDataModule({"folder": str(directory), "size": 48, "ego": False})
    data.build_caches()
    frames = {split: [frame for _, frame in views] for split, views in data.views.items()}
    assert frames == {"train": [0, 1, 2, *range(4, 16)], "val": [16], "test": [17, 18, 19, 20]}
    sample = data.sample("test", 3)
    mask, body_mask = sample["mask"][0] > 127, sample["parts"] > 0
    assert (mask & body_mask).sum() > 0.7 * (mask | body_mask).sum()
    colour = sample["image"][:, sample["mask"][0] == 255].float().median(1).values
    assert colour.tolist() == pytest.approx(COLOUR, abs=20)
    overrides = ["scale=smoke", "logging.wandb=disabled", f"run.dir={tmp_path / 'run'}"]
    run = train("textured_mesh", [*overrides, f"data.folder={directory}"])
    assert run.record["test"]["samples"] == 4


def test_import_rejects_existing_output_before_estimation(video, tmp_path, monkeypatch):
    monkeypatch.delattr(video_import, "estimate_video_pose")
    for out in (tmp_path, video):
        with pytest.raises(ReangleError, match="expected a new or empty directory"):
            video_import.import_video(video, out)


def test_import_rejects_single_image_and_short_video(video, tmp_path, monkeypatch):
    cv2.imwrite(str(tmp_path / "photo.png"), np.zeros((64, 64, 3), np.uint8))
    with pytest.raises(ReangleError, match=r"photo\.png: is a single image"):
        video_import.import_video(tmp_path / "photo.png", tmp_path / "out")
    monkeypatch.setattr(video_import, "MIN_USABLE_FRAME_COUNT", FRAME_COUNT)
    with pytest.raises(ReangleError, match="whole person in 20 frames; expected at least 21"):
        video_import.import_video(video, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_interrupted_import_leaves_no_files(video, tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(video_import, "write_toml_rig", raise_interrupt)
    assert main(["import", str(video), "--out", str(tmp_path / "out")]) == 130
    assert not any((tmp_path / "out").iterdir())
