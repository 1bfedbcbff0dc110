"""A textured mesh with a red left and a blue right side, driven by known joints."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from reangle import AvatarPredictor, Clip, Orbit, ReangleError
from reangle.body.chart import OFFICIAL_CHART, OPEN_CHART
from reangle.body.inverse_kinematics import BodyShape
from reangle.body.mo2cap2 import mo2cap2_joints
from reangle.body.open_body import open_body
from reangle.body.skeleton import JOINTS, Pose
from reangle.body.tracking import Observation
from reangle.experiments.cli.main import main
from reangle.formats.head_track import HeadTrack
from reangle.formats.rigs import write_toml_rig
from reangle.geometry.cameras import Pinhole, look_at
from reangle.geometry.distortion import DistortedPinhole
from reangle.inference.viewpoints import read_camera
from reangle.io.video import Video, read_video, write_video
from reangle.methods.rendernet import RenderNet
from reangle.people.fitted_body import ShapedBody
from reangle.rendering.rasteriser import rasterise
from reangle.weights import save_model

SHAPE = BodyShape(open_body().name, np.linspace(-0.5, 0.5, 10))
BODY = ShapedBody.from_shape(SHAPE)
POSE = Pose.rest()
POSE.rotations[[JOINTS.index("left_shoulder"), JOINTS.index("right_shoulder")], 2] = -1.2, 1.2
LEFT_PARTS, RIGHT_PARTS = (
    [4, 5, 8, 10, 12, 14, 15, 17, 19, 21],
    [3, 6, 7, 9, 11, 13, 16, 18, 20, 22],
)


def write_two_colour_model(path, chart=OPEN_CHART, shape=SHAPE):
    model = RenderNet(RenderNet.Config("none", stack_side=2, generator=None))
    model.record_data_metadata((160, 160), (chart, chart), shape, 4.0)
    model.stack.data[:] = -1
    model.stack.data[0, 0, np.subtract(LEFT_PARTS, 1)] = model.stack.data[
        0, 2, np.subtract(RIGHT_PARTS, 1)
    ] = 1
    save_model(model, path)
    return path


class StubEgoPredictor:
    """Returns ground-truth joints. A frame's brightness encodes the index of its camera pose."""

    device, predicts_joints, uses_default_model = torch.device("cpu"), True, False
    lens = SimpleNamespace(width=16, height=16)

    def __init__(self, rotations, positions):
        self.rotations, self.positions = rotations, np.asarray(positions)

    def predict_frame(self, frame):
        index, joints = round(frame.image.mean() / 50), mo2cap2_joints(BODY.joints, POSE)
        camera_joints = self.rotations[index].inv().apply(joints - self.positions[index])
        return SimpleNamespace(sighting=lambda: Observation.from_joints(camera_joints))

    def predict_frames(self, frames):
        return ((frame, self.predict_frame(frame)) for frame in frames)


@pytest.fixture
def clip(tmp_path):
    write_video(
        tmp_path / "cap é.mp4", (np.full((16, 16, 3), 50 * n, np.uint8) for n in range(4)), 2
    )
    return Clip.open(tmp_path / "cap é.mp4")


@pytest.fixture
def avatar(tmp_path):
    """Return the avatar of a static body whose cap camera has random orientations."""
    ego = StubEgoPredictor(Rotation.random(4, rng=0), [(0, 1.6, 0.2)] * 4)
    return AvatarPredictor(write_two_colour_model(tmp_path / "mesh.safetensors"), ego)


def compute_iou(view, mask):
    return ((view[..., 3] > 127) & mask).sum() / ((view[..., 3] > 127) | mask).sum()


def test_views_stay_upright_for_any_head_rotation(avatar, clip):
    camera = Pinhole.from_focal(128, 250, look_at((1, 1, 4), (0, 0.9, 0)))
    expected_mask = rasterise([BODY.build_mesh(POSE)], camera).mask
    views = list(avatar.views(clip, camera))
    assert len(views) == 4
    assert min(compute_iou(view, views[0][..., 3] > 127) for view in views) > 0.98
    assert compute_iou(views[0], expected_mask) > 0.75


def test_stream_renders_each_frame_as_the_clip_does(avatar, clip):
    camera = Pinhole.from_focal(64, 125, look_at((1, 1, 4), (0, 0.9, 0)))
    render_frame = avatar.open_stream(camera, fps=2)
    for (_, frame), expected in zip(clip, avatar.views(clip, camera), strict=True):
        assert np.array_equal(render_frame(frame.image), expected)
    with pytest.raises(ReangleError, match="more than the last"):
        render_frame(frame.image, timestamp=1.0)


def test_abandoned_views_leave_no_thread(avatar, clip):
    expected, views = set(threading.enumerate()), avatar.views(clip, Orbit(size=32))
    next(views)
    assert set(threading.enumerate()) > expected
    del views
    assert set(threading.enumerate()) == expected


def test_interrupted_write_video_leaves_no_thread_or_file(avatar, clip, tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    expected = set(threading.enumerate())
    monkeypatch.setattr("reangle.inference.view_video._fill_background", raise_interrupt)
    with pytest.raises(KeyboardInterrupt) as error:
        avatar.write_video(clip, tmp_path / "out" / "a.mp4", Orbit(size=32))
    assert error.traceback  # which keeps the generators alive
    assert set(threading.enumerate()) == expected
    assert not list(tmp_path.glob("out/*.mp4"))


def test_stream_orbit_frames_the_whole_person(avatar):
    alpha = avatar.open_stream(Orbit(size=64))(np.zeros((16, 16, 3), np.uint8))[..., 3]
    top, *_, bottom = np.flatnonzero(alpha.any(1))
    assert 0 < top < 20
    assert 48 < bottom < 63


def test_views_with_head_track_match_calibrated_camera(avatar, clip, tmp_path):
    z_up, offset = Rotation.from_rotvec((np.pi / 2, 0, 0)), np.array([3.0, -2, 0])
    positions = z_up.apply(avatar.ego.positions + np.outer(np.arange(4), (0.2, 0, 0))) + offset
    head = HeadTrack(np.arange(4) / 2, positions, z_up * avatar.ego.rotations)
    y_up_to_camera, world_to_y_up = look_at((2, 2, 3), (0.5, 1, 0)), np.eye(4)
    world_to_y_up[:3] = z_up.inv().as_matrix() @ np.column_stack([np.eye(3), -offset])
    lens = {"focal": (260.0, 260.0), "centre": (100.0, 80.0), "distortion": (-0.3, 0.1, 0, 0, 0)}
    camera = DistortedPinhole(
        width=220, height=180, world_to_camera=y_up_to_camera @ world_to_y_up, **lens
    )
    write_toml_rig(tmp_path / "cameras.toml", {"side": camera})
    views = avatar.views(replace(clip, start=1.0), read_camera(tmp_path / "cameras.toml"), head)
    for index, view in zip((2, 3), views, strict=True):
        translated_mesh = BODY.build_mesh(replace(POSE, translation=np.array([0.2 * index, 0, 0])))
        assert (
            compute_iou(
                view,
                rasterise([translated_mesh], replace(camera, world_to_camera=y_up_to_camera)).mask,
            )
            > 0.8
        )


def test_orbit_moves_from_front_to_avatar_left(avatar, clip):
    front, left, back, right = avatar.views(clip, Orbit(speed=180, size=96))
    redness = [view[..., 0].astype(int) - view[..., 2] for view in (front, left, back, right)]
    assert redness[0][:, 48:].sum() > 0 > redness[0][:, :48].sum()
    assert redness[2][:, 48:].sum() < 0 < redness[2][:, :48].sum()
    assert redness[1].sum() > 0 > redness[3].sum()


@pytest.mark.parametrize("elevation", [-90, 0, 60, 90])
def test_orbit_keeps_avatar_in_frame_at_any_elevation(avatar, clip, elevation):
    (view,) = avatar.views(replace(clip, end=0.1), Orbit(elevation=elevation, size=96))
    assert view[1:-1, 1:-1, 3].sum() == view[..., 3].sum() > 255 * 100


def test_output_keeps_clip_fps_and_repeats_still_image(avatar, clip, tmp_path, monkeypatch):
    avatar.write_video(clip, tmp_path / "out.mp4", Orbit(size=32))
    assert len(list(read_video(tmp_path / "out.mp4"))) == 4
    assert Video.open(tmp_path / "out.mp4").fps == 2
    Image.new("RGB", (16, 16)).save(tmp_path / "still.png")
    monkeypatch.setattr("reangle.inference.avatar.STILL_DURATION_S", 1)
    assert len(list(avatar.views(Clip.open(tmp_path / "still.png"), Orbit(size=32)))) == 24


def test_start_and_output_follow_variable_rate_timestamps(avatar, tmp_path):
    frames = (np.full((16, 16, 3), 50 * n, np.uint8) for n in range(4))
    write_video(tmp_path / "cap.mp4", frames, 2, [0, 0.1, 0.2, 1.7])
    clip = Clip.open(tmp_path / "cap.mp4", start=0.1)
    assert [timestamp for timestamp, _ in clip] == [0.1, 0.2, 1.7]
    avatar.write_video(clip, tmp_path / "out.mp4", Orbit(size=32))
    assert Video.open(tmp_path / "out.mp4").read_timestamps().tolist() == [0, 0.1, 1.6]


def test_write_video_replaces_only_its_own_output_for_the_same_frames(avatar, clip, tmp_path):
    output_path, user_path = tmp_path / "out.mp4", tmp_path / "holiday.mp4"
    for size in (32, 48):
        avatar.write_video(replace(clip, end=0.1), output_path, Orbit(size=size))
    write_video(user_path, [np.zeros((16, 16, 3), np.uint8)], 2)
    with pytest.raises(ReangleError, match="no record of writing it"):
        avatar.write_video(clip, user_path)
    with pytest.raises(ReangleError, match="another input"):
        avatar.write_video(Clip.open(user_path), output_path)
    assert [next(read_video(path)).shape[0] for path in (output_path, user_path)] == [48, 16]


def test_official_chart_requires_assets(avatar, clip, tmp_path, official_assets):
    model = write_two_colour_model(tmp_path / "official.safetensors", OFFICIAL_CHART)
    with pytest.raises(ReangleError, match="--assets"):
        AvatarPredictor(model, avatar.ego)
    official = AvatarPredictor(model, avatar.ego, official_assets)
    open_view, official_view = (
        next(predictor.views(clip, Orbit(size=96))).astype(int) for predictor in (avatar, official)
    )
    assert abs(open_view - official_view).mean() < 0.5


def test_invalid_inputs_raise_specific_errors(avatar, clip, tmp_path):
    rotations, zero_positions = avatar.ego.rotations, np.zeros((4, 3))
    unix_time_track = HeadTrack(1.7e9 + np.arange(4), zero_positions, rotations)
    millimetre_track = HeadTrack(np.arange(4) / 2, np.outer(np.arange(4), (200, 0, 0)), rotations)
    model_without_shape = write_two_colour_model(tmp_path / "iuv_only.safetensors", shape=None)
    for name in "ab":
        Image.new("RGB", (16, 16)).save(tmp_path / f"{name}.png")
    invalid_calls = {
        "is the input": lambda: avatar.write_video(clip, clip.frames.path),
        "ends in .mp4": lambda: avatar.write_video(clip, tmp_path / "out.gif"),
        "no frame between": lambda: next(avatar.views(replace(clip, start=9))),
        "from the first frame": lambda: next(avatar.views(clip, head=unix_time_track)),
        "in metres": lambda: next(avatar.views(clip, head=millimetre_track)),
        "has no Body": lambda: AvatarPredictor(model_without_shape, avatar.ego),
        "set --fps": lambda: Clip.open(tmp_path),
        "elevation": lambda: Orbit(elevation=91),
    }
    for message, invalid_call in invalid_calls.items():
        with pytest.raises(ReangleError, match=message):
            invalid_call()


def test_avatar_command_rejects_orbit_with_camera(capsys):
    command_line = "avatar run ego.mp4 --calibration c.json --out o.mp4 --orbit --camera c.toml"
    assert main(command_line.split()) == 1
    assert "either --camera" in capsys.readouterr().err
