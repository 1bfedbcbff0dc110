import os
import subprocess
import sys

import av
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

import reangle
from reangle.experiments.cli.main import main
from reangle.formats.gltf import read_gltf
from reangle.geometry.cameras import Pinhole, angles_to_direction, look_at
from reangle.inference.turning import assign_output_names, format_view_filename
from reangle.io.pixels import to_uint8_image
from reangle.methods.depth import DepthNet
from reangle.methods.extrapolation import Extrapolator, FlowMaskConfig
from reangle.methods.surround import SurroundNet
from reangle.motion.builtin import builtin_motion
from reangle.motion.motion import placed
from reangle.people.builtin import builtin_person
from reangle.rendering.light import Light
from reangle.rendering.scene import Scene
from reangle.weights import save_model


def render_person(yaw, seed=5):
    rng = np.random.default_rng(seed)
    person = builtin_person(rng)
    pose = placed(builtin_motion(rng, person.joints, "standing").pose(0), person.joints)
    centre = np.array([0, 0.9, 0.03])
    camera = Pinhole.from_focal(300, 600, look_at(centre + 4.2 * angles_to_direction(yaw), centre))
    view = Scene(person.posed(pose), Light.create_studio()).render_view(camera)
    return np.dstack([to_uint8_image(view.colour), (255 * view.alpha).astype("u1")])


def compute_iou(first, second):
    first, second = first[..., 3] > 127, second[..., 3] > 127
    return (first & second).sum() / (first | second).sum()


@pytest.fixture(scope="module")
def photo():
    return render_person(0)


@pytest.mark.parametrize("yaw", [-60, 90])
def test_starter_weights_rotate_in_correct_direction(yaw):
    predictor, scores = reangle.Predictor(), []
    for seed in range(6):
        photo, target, opposite = (render_person(angle, seed) for angle in (0, yaw, -yaw))
        (prediction,) = predictor.turn(reangle.Photo.from_pixels(photo), [yaw])
        scores.append(
            [
                compute_iou(prediction, target),
                compute_iou(photo, target),
                compute_iou(prediction, opposite),
            ]
        )
    prediction_iou, identity_iou, opposite_iou = np.mean(scores, 0)
    assert prediction_iou > 0.65
    assert prediction_iou > 0.05 + max(identity_iou, opposite_iou)


def test_turn_command_applies_elevation_and_writes_metric_mesh(photo, tmp_path):
    Image.fromarray(photo).save(tmp_path / "me.png")
    options = ["--angles=0", "--elevation=80", "--mesh", "--out", str(tmp_path)]
    assert main(["turn", str(tmp_path / "me.png"), *options]) == 0
    top_view = np.asarray(Image.open(tmp_path / "me" / "yaw+000.png"))
    assert 0 < top_view[..., 3].any(1).sum() < 0.5 * photo[..., 3].any(1).sum()
    _, height, depth = trimesh.load_mesh(tmp_path / "me" / "person.glb").extents
    assert 1.4 < height < 2.1
    assert 0.2 < depth < 0.7


def test_turn_command_writes_rigged_mesh_of_given_height(photo, tmp_path):
    Image.fromarray(photo).save(tmp_path / "me.png")
    options = ["--angles=0", "--mesh", "--rig", "--height=1.9", "--out", str(tmp_path)]
    assert main(["turn", str(tmp_path / "me.png"), *options]) == 0
    mesh = trimesh.load_mesh(tmp_path / "me" / "person.glb")
    np.testing.assert_allclose(mesh.bounds[:, 1], [0, 1.9], atol=0.005)
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).is_watertight
    model = read_gltf(tmp_path / "me" / "person.glb")
    assert 1.6 < model.node_positions[model.node_names.index("Head"), 1] < 1.8


def test_extrapolator_supports_yaw_and_rejects_elevation(photo, tmp_path):
    config = Extrapolator.Config(64, DepthNet.Config(64), FlowMaskConfig())
    save_model(Extrapolator(config), tmp_path / "model.safetensors")
    (rotated,) = reangle.turn(photo, [2], model=tmp_path)
    assert compute_iou(rotated, photo) > 0.75
    with pytest.raises(reangle.ReangleError, match="surround"):
        reangle.turn(photo, [30], model=tmp_path, elevation=20)


def test_small_yaw_preserves_position_and_fine_detail(photo):
    large = np.asarray(Image.fromarray(photo).resize((1201, 1201)))[7:, :1003].copy()
    large[..., :3] = np.where(np.arange(len(large)) // 4 % 2, 220, 30)[:, None, None]
    unrotated, rotated = reangle.turn(large, [0, 1])
    inside = (large[..., 3] == 255) & (rotated[..., 3] == 255)
    np.testing.assert_array_equal(unrotated[inside], large[inside])
    assert compute_iou(rotated, large) > 0.93
    assert np.median(np.abs(rotated.astype(int) - large)[inside][:, :3]) < 30  # 95 if blurred


def test_turn_is_invariant_to_input_padding(photo):
    padded = np.pad(photo, [(11, 200), (333, 5), (0, 0)])
    (expected,), (padded_view,) = reangle.turn(photo, [30]), reangle.turn(padded, [30])
    assert np.abs(padded_view[11:311, 333:633].astype(int) - expected).max() <= 2


@pytest.mark.parametrize("predicts_mesh", [True, False])
def test_views_that_leave_the_frame_are_padded_symmetrically(predicts_mesh, tmp_path):
    model = "fast"
    if not predicts_mesh:
        model = tmp_path / "model.safetensors"
        save_model(
            Extrapolator(Extrapolator.Config(64, DepthNet.Config(64), FlowMaskConfig())), model
        )
    photo = render_person(90)
    columns = np.flatnonzero(photo[..., 3].any(0))
    left, right = columns[0], columns[-1] + 1
    # A planar shape exceeds a tight frame only vertically, as perspective enlarges its near side.
    top, bottom = np.flatnonzero(photo[..., 3].any(1))[[0, -1]] + (0, 1)
    tight = photo[top:bottom, left:right]
    angles = [0, 80, -80]
    views, expected = (reangle.turn(image, angles, model=model) for image in (tight, photo))
    assert len({view.shape for view in views}) == 1
    row_padding, column_padding = np.subtract(views[0].shape[:2], tight.shape[:2]) / 2
    assert row_padding % 1 == column_padding % 1 == 0 < row_padding + column_padding
    rows, columns = (slice(int(n), -int(n) or None) for n in (row_padding, column_padding))
    np.testing.assert_array_equal(views[0][rows, columns, 3], tight[..., 3])
    for view, unclipped in zip(views, expected, strict=True):
        assert view[..., 3].sum() == pytest.approx(unclipped[..., 3].sum(), rel=0.003)


def test_turn_command_reports_invalid_photos_and_continues(photo, tmp_path, capsys):
    (tmp_path / "a broken.png").write_bytes(b"not an image")
    Image.fromarray(0 * photo).save(tmp_path / "b empty.png")
    Image.fromarray(photo[..., :3]).save(tmp_path / "café.png")
    Image.fromarray(photo[..., 3]).save(tmp_path / "café_mask.png")
    photos = [str(path) for path in sorted(tmp_path.iterdir())]
    assert main(["turn", *photos, "--angles=-30,22.5", "--out", str(tmp_path / "out")]) == 1
    corrupt_line, empty_line = capsys.readouterr().err.splitlines()
    assert "a broken.png" in corrupt_line
    assert "b empty.png: no person" in empty_line
    output_paths = sorted((tmp_path / "out").rglob("*.png"))
    assert [path.name for path in output_paths] == ["yaw+022.5.png", "yaw-030.png"]
    assert Image.open(output_paths[0]).size == (300, 300)


def test_turn_command_writes_turntable_by_default(photo, tmp_path):
    Image.fromarray(photo).save(tmp_path / "me.png")
    assert main(["turn", str(tmp_path / "me.png"), "--out", str(tmp_path)]) == 0
    with av.open(tmp_path / "me" / "turntable.mp4") as video:
        frames = [frame.to_ndarray(format="gray").astype(int) for frame in video.decode()]
    assert len(frames) == 80
    assert np.abs(frames[0] - frames[20]).mean() > 3 * np.abs(frames[0] - frames[-1]).mean()


def test_assign_output_names_deduplicates_case_insensitively(tmp_path):
    paths = [tmp_path / name for name in ("a/me.png", "b/Me.jpg", "me-2.png")]
    assert len({name.lower() for name in assign_output_names(paths).values()}) == 3


def test_assign_output_names_finds_phone_formats_and_reports_other_files(tmp_path, caplog):
    photos = ["a.jpg", "b.HEIC", "c.jfif", "face_mask.jpg"]
    masks = ["a_mask.png", "b_mask.png", "c_mask.webp"]
    unused = ["a_mask.jpg", "b.MOV", "d.cr3", "d_mask.png", ".e.jpg"]
    for name in photos + masks + unused:
        (tmp_path / name).touch()
    assert [path.name for path in assign_output_names([tmp_path])] == photos
    assert [name for name in photos + masks + unused if f"/{name}" in caplog.text] == unused


def test_format_view_filename_encodes_signed_angle():
    names = [format_view_filename(angle) for angle in (30, -60, 0, 180, 100)]
    assert names == ["yaw+030.png", "yaw-060.png", "yaw+000.png", "yaw+180.png", "yaw+100.png"]


def test_default_model_runs_on_the_gpu_if_there_is_one(monkeypatch):
    network = SurroundNet(SurroundNet.Config(32, "test_resnet.r160_in1k"))
    monkeypatch.setattr("reangle.inference.view_models.load_view_model", lambda *_: network)
    monkeypatch.setattr("reangle.inference.predictor._may_have_gpu", lambda: True)
    monkeypatch.setattr("reangle.devices.resolve_device", lambda _: torch.device("meta"))
    reangle.Predictor()
    assert network.typical_camera.is_meta


def test_turn_reports_missing_segment_extra(photo, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(reangle.ReangleError, match="`segment` extra"):
        next(
            reangle.Predictor(device="cpu:0").turn(reangle.Photo.from_pixels(photo[..., :3]), [30])
        )


def test_segmenter_finds_real_person_and_rejects_floor_texture(shared):
    photo = np.asarray(Image.open(shared / "samples" / "photos" / "separate.png").convert("RGB"))
    expected_mask = np.asarray(Image.open(shared / "samples" / "photos" / "separate_mask.png"))
    (segmented,) = reangle.turn(np.where(expected_mask[..., None] > 127, photo, np.uint8(200)), [0])
    assert compute_iou(segmented, np.dstack([photo, expected_mask])) > 0.9
    floor = np.asarray(Image.open(shared / "data" / "textures" / "floor" / "marble_01.jpg"))
    with pytest.raises(reangle.ReangleError, match="no person"):
        reangle.turn(floor, [30])


def test_default_model_on_cpu_imports_no_pytorch_and_stores_no_telemetry(photo, tmp_path):
    Image.fromarray(photo).save(tmp_path / "me.png")
    code = """
import sys
from reangle.experiments.cli.main import main
assert main(["turn", "me.png", "--angles=30", "--mesh", "--device=cpu", "--out=out"]) == 0
assert not {"torch", "wandb", "smplx", "anny"} & sys.modules.keys()
"""
    environment = os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    del environment["ORT_DISABLE_TELEMETRY"]  # set by this process's own import of reangle
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    assert list(tmp_path.rglob("Microsoft")) == []
