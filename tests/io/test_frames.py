import numpy as np
import pytest
from PIL import Image

from reangle.errors import ReangleError
from reangle.io.frames import FrameReader
from reangle.io.video import write_video


def generate_grey_frames(count):
    return (np.full((32, 48, 3), 20 * index, "u1") for index in range(count))


def test_frame_reader_returns_video_frames_and_fps(tmp_path):
    write_video(tmp_path / "mon été.MP4", generate_grey_frames(6), 30000 / 1001)
    frames = FrameReader.open(tmp_path / "mon été.MP4")
    assert frames.fps == pytest.approx(29.97, abs=0.01)
    assert [frame.name for frame in frames][:2] == ["000000", "000001"]
    np.testing.assert_allclose([f.image.mean() for f in frames], 20 * np.arange(6), atol=3)


def test_frame_reader_sorts_directory_skips_outputs_and_has_optional_fps(tmp_path, caplog):
    for name in ("f10.JPG", "f2.png", "f2_IUV.png", "f2_overlay.jpg", "f2_mask.png"):
        Image.new("L", (8, 8)).save(tmp_path / name)
    (tmp_path / "f3.xyz").touch()
    assert [frame.name for frame in FrameReader.open(tmp_path)] == ["f2", "f10"]
    assert "f2_IUV.png, f2_mask.png, f2_overlay.jpg, f3.xyz" in caplog.text
    assert [frame.timestamp for frame in FrameReader.open(tmp_path, 25)] == [0, 0.04]
    assert (FrameReader.open(tmp_path).fps, FrameReader.open(tmp_path, 25).fps) == (None, 25)


def test_frame_reader_rejects_invalid_input(tmp_path):
    with pytest.raises(ReangleError, match="no images"):
        FrameReader.open(tmp_path)
    for fps in (0, -1, float("nan")):
        with pytest.raises(ReangleError, match="--fps"):
            FrameReader.open(tmp_path, fps)
    for name in ("a.png", "A.jpg"):
        Image.new("L", (8, 8)).save(tmp_path / name)
    with pytest.raises(ReangleError, match="2 images named a"):
        FrameReader.open(tmp_path)
    write_video(tmp_path / "a.mp4", generate_grey_frames(6), 10)
    (tmp_path / "a.mp4").write_bytes((tmp_path / "a.mp4").read_bytes()[:600])
    with pytest.raises(ReangleError, match="not a valid video"):
        FrameReader.open(tmp_path / "a.mp4")
