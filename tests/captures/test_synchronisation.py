import json
from fractions import Fraction

import av
import numpy as np
import pytest

from reangle.captures.naming import pair_names
from reangle.captures.reading import read_capture
from reangle.captures.synchronisation import match_timestamps
from reangle.errors import ReangleError
from reangle.io.video import write_video

TWELVE_CAMERAS = [f"cam{number:02d}" for number in range(1, 13)]


def write_numbered_video(path, numbers, timestamps=None, shape=(128, 96, 3)):
    """Write frames whose grey level encodes `numbers`."""
    write_video(path, (np.full(shape, 60 + 10 * n, np.uint8) for n in numbers), 60, timestamps)


def read_frame_numbers(capture, name):
    usable = np.flatnonzero(capture.compute_usable_mask(name)).tolist()
    frames = capture.camera_streams[name].frames.read(usable)
    return {index: round((image.mean() - 60) / 10) for index, image in frames}


@pytest.mark.parametrize(
    "recordings",
    [
        [f"view{n}" for n in range(1, 13)],
        [f"view{n}" for n in range(12)],
        [f"Camera ({n})" for n in range(1, 13)],
        [f"cam{n}" for n in range(1, 13)],
        [f"take2_{n}_4k" for n in range(1, 13)],
        [f"{'left' if n % 2 else 'right'}_{n}" for n in range(1, 13)],
        [f"view{5 * n}" for n in range(12)],
        list("abcDEFghiJKL"),
    ],
    ids=lambda recordings: recordings[0],
)
def test_pair_names_follows_numbering(recordings):
    expected = dict(zip(TWELVE_CAMERAS, recordings, strict=True))
    assert pair_names(TWELVE_CAMERAS, sorted(recordings), allow_order=True) == expected


def test_pair_names_handles_unordered_calibration_and_missing_cameras():
    cameras = sorted(f"cam{n}" for n in range(1, 13))
    pairs = pair_names(cameras, [f"view{n}" for n in range(12)], allow_order=True)
    assert (pairs["cam2"], pairs["cam10"]) == ("view1", "view9")
    assert pair_names(TWELVE_CAMERAS, ["cam3", "cam11"], True) == {
        "cam03": "cam3",
        "cam11": "cam11",
    }
    assert pair_names(["1", "2"], ["a", "b"], allow_order=False) == {}


def test_capture_pairs_directories_in_natural_order_and_reports_skipped_files(writer):
    directory, names = writer.write_reangle(), ["view8", "view9", "view10", "view11"]
    for parent in ("images", "masks"):
        for camera, name in zip("abcd", names, strict=True):
            (directory / parent / camera).rename(directory / parent / name)
    (directory / "images/view9/frame10.xyz").touch()
    capture = read_capture(directory)
    assert [stream.frames.path.name for stream in capture.camera_streams.values()] == names
    assert any("view9: frame10.xyz" in note for note in capture.notes)


def test_capture_reads_any_container_and_skips_proxies(writer):
    videos = writer.write_pose2sim() / "videos"
    write_numbered_video(videos / "cam01.ts", range(10))
    (videos / "cam01.mp4").rename(videos / "GL01.LRV")
    capture = read_capture(writer.directory)
    assert read_frame_numbers(capture, "cam_01") == {n: n for n in range(10)}
    assert any("GL01.LRV" in note for note in capture.notes)


@pytest.mark.parametrize(("stored_width", "ratio"), [(64, Fraction(3, 2)), (96, Fraction(4, 3))])
def test_capture_matches_non_square_pixels_to_calibration(writer, stored_width, ratio):
    with av.open(writer.write_pose2sim() / "videos/cam01.mp4", "w") as container:
        stream = container.add_stream("libx264", 60, width=stored_width, height=128)
        stream.codec_context.sample_aspect_ratio = ratio
        for _ in range(10):
            container.mux(stream.encode(av.VideoFrame.solid(stored_width, 128)))
        container.mux(stream.encode())
    assert read_capture(writer.directory).camera_streams["cam_01"].frames.size == (96, 128)


def write_unsynchronised_capture(writer, offsets, frame_counts):
    """Write Pose2Sim's `pose/` and `pose-sync/`, and videos that show the TRC's frame numbers."""
    writer.write_pose2sim()
    for camera, (offset, count) in enumerate(zip(offsets, frame_counts, strict=True)):
        name = f"cam0{camera}"
        write_numbered_video(writer.directory / f"videos/{name}.mp4", np.arange(count) - offset)
        for frame in range(count):
            text = json.dumps({"people": [frame] if frame > 4 else []})
            for parent, number in (("pose", frame), ("pose-sync", frame - offset)):
                if number > 0 or parent == "pose":
                    path = f"{parent}/{name}_json/{name}_{number:06d}.json"
                    writer.prepare_path(path).write_text(text)


@pytest.mark.parametrize("variant", ["complete", "stale", "without_pose"])
def test_pose2sim_offsets_align_cameras_with_trc(writer, variant):
    write_unsynchronised_capture(writer, (0, 3, -2, 1), (10, 15, 12, 10))
    if variant == "stale":
        writer.prepare_path("pose-sync/cam01_json/cam01_000012.json").write_text('{"people": [14]}')
    if variant == "without_pose":
        (writer.directory / "pose").rename(writer.directory / "backup")
    capture = read_capture(writer.directory)
    for camera, frames in enumerate([range(10), range(10), range(2, 10), range(9)]):
        assert read_frame_numbers(capture, f"cam_0{camera}") == {n: n for n in frames}


def test_pose2sim_offsets_require_every_camera(writer):
    write_unsynchronised_capture(writer, (0, 1), (10, 10))
    with pytest.raises(ReangleError, match="pose-sync: has no cam02_json"):
        read_capture(writer.directory)


def test_camera_that_dropped_frames_is_paired_by_timestamp(writer):
    numbers = np.array([0, 1, 2, 6, 7, 8, 9])
    write_numbered_video(writer.write_pose2sim() / "videos/cam02.mp4", numbers, numbers / 60)
    assert read_frame_numbers(read_capture(writer.directory), "cam_02") == {n: n for n in numbers}


def test_variable_rate_ego_frames_are_paired_by_timestamp(writer):
    directory = writer.write_reangle()
    timestamps = np.r_[np.arange(48) / 30, 1.6 + np.arange(17) / 10]
    write_numbered_video(writer.prepare_path("ego/video.mp4"), [0] * 65, timestamps, (32, 32, 3))
    lens = {"size": [32, 32], "polynomialC2W": [-10, 0, 0.03]}
    lens["intrinsic"] = [[1, 0, 15.5], [0, 1, 15.5], [0, 0, 1]]
    (directory / "ego/calibration.json").write_text(json.dumps(lens))
    (directory / "capture.yaml").write_text("fps: 2.5")
    ego = read_capture(directory).ego
    np.testing.assert_allclose(ego.timestamps, timestamps)
    assert ego.frame_indices.tolist() == [0, 12, 24, 36, 48, 52, 56, 60, 64, -1]


def test_match_timestamps_rejects_times_in_dropout():
    timestamps, times = np.array([0, 0.1, 0.2, 2, 2.1, 2.2]), np.array([-0.1, 0.16, 1, 1.98, 2.3])
    assert match_timestamps(times, timestamps).tolist() == [-1, 2, -1, 3, -1]
