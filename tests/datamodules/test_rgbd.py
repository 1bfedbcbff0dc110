import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from reangle.datamodules.rgbd import RGBDDataModule
from reangle.errors import ReangleError
from reangle.experiments.cli.main import main
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.experiments.evaluation import evaluate
from reangle.experiments.training import train
from reangle.formats.rgbd import find_rgbd_frames, remove_flying_pixels
from reangle.geometry.cameras import Pinhole, look_at
from reangle.inference.predictor import Predictor
from reangle.io.images import write_png
from reangle.io.pixels import to_uint8_image
from reangle.rendering.light import Light
from reangle.rendering.scene import Scene
from reangle.starters import resolve_model_path
from reangle.synthetic.assets import Assets
from reangle.synthetic.population import PersonSampler
from reangle.weights import read_weights

CAMERA = Pinhole.from_focal(240, 200, look_at([0.3, 1.2, 3], [0, 0.9, 0]))


def write_frames(directory, count, units_per_metre=1000):
    for index in range(count):
        scene = Scene(
            PersonSampler(Assets()).sample_meshes(np.random.default_rng(index)),
            Light.create_studio(),
        )
        view = scene.render_view(CAMERA)
        write_png(directory / "color" / f"frame{index}.png", to_uint8_image(view.colour))
        write_png(
            directory / "depth" / f"frame{index}.png", (units_per_metre * view.depth).astype("u2")
        )
    return scene


def build_datamodule(directory, **overrides):
    return RGBDDataModule(RGBDDataModule.Config(folder=str(directory), **overrides))


def test_cropped_depth_matches_render_from_crop_camera(tmp_path):
    scene = write_frames(tmp_path, 1)
    sample = build_datamodule(tmp_path, size=128, focal=200).sample("train", 0)
    (fx, _, cx), (_, fy, cy), _ = sample["intrinsics"].tolist()
    pose = CAMERA.world_to_camera
    camera = Pinhole(width=128, height=128, focal=(fx, fy), centre=(cx, cy), world_to_camera=pose)
    depth, expected = sample["source_depth"][0].numpy(), scene.render_view(camera)
    assert (depth > 0).sum() > 0.6 * expected.mask.sum()
    assert np.median(np.abs(depth - expected.depth)[depth > 0]) < 0.005


def test_remove_flying_pixels_keeps_adjacent_surfaces():
    depth = np.repeat(np.float32([[2, 2, 2, 2, 2.3, 2.6, 2.6, 2.6, 2.6]]), 7, axis=0)
    np.testing.assert_array_equal(remove_flying_pixels(depth), depth * (depth != np.float32(2.3)))


def test_frames_are_split_by_time_and_corrupt_frame_is_skipped(tmp_path, caplog):
    write_frames(tmp_path, 12)
    (tmp_path / "depth" / "frame4.png").write_bytes(b"")
    data = build_datamodule(tmp_path, size=32, focal=200)
    assert [data.size(split) for split in ("train", "val", "test")] == [9, 1, 1]
    assert data._frames["test"][0].colour_path.name == "frame11.png"
    assert "frame4.png" in caplog.text


@pytest.mark.parametrize(
    ("units_per_metre", "focal", "message"), [(1, 200, "millimetres"), (1000, None, r"data\.focal")]
)
def test_build_caches_rejects_wrong_units_and_unknown_focal_length(
    tmp_path, units_per_metre, focal, message
):
    write_frames(tmp_path, 1, units_per_metre)
    with pytest.raises(ReangleError, match=message):
        build_datamodule(tmp_path, focal=focal).build_caches()


@pytest.mark.parametrize(
    ("key", "value"),
    [("size", 0), ("focal", 0), ("focal", -200), ("focal", np.nan), ("depth_units_per_metre", 0)],
)
def test_config_rejects_out_of_range_value(key, value):
    with pytest.raises(ReangleError, match=rf"data\.{key}={value}: expected"):
        RGBDDataModule.Config(**{key: value})


def write_box_frames(directory, distances_m, units_per_metre=1000, suffix=".png", orientation=1):
    """Write a box, 80 px high, that is off centre. At 2 m and `focal=100` it is 1.6 m high."""
    mask = np.zeros((100, 60), "u1")
    mask[5:85, 10:35] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 36
    for name in ("color", "depth", "mask"):
        (directory / name).mkdir()
    for index, distance in enumerate(distances_m):
        depth = (mask / 255 * distance * units_per_metre).astype("u2" if suffix == ".png" else "f4")
        Image.fromarray(mask).save(directory / "color" / f"{index}.png", exif=exif)
        Image.fromarray(mask).save(directory / "mask" / f"{index}.png")
        Image.fromarray(depth).save(directory / "depth" / f"{index}{suffix}")


@pytest.mark.parametrize("units_per_metre", [100, 2000, 4000, 10_000])
def test_other_depth_units_are_rejected_until_configured(tmp_path, units_per_metre):
    write_box_frames(tmp_path, [2, 2, 2], units_per_metre)
    with pytest.raises(ReangleError, match=r"data\.depth_units_per_metre.*millimetres"):
        build_datamodule(tmp_path, focal=100).build_caches()
    data = build_datamodule(tmp_path, focal=100, depth_units_per_metre=units_per_metre)
    assert data.sample("train", 0)["source_depth"].max() == pytest.approx(2)


def test_one_plausible_frame_does_not_hide_wrong_depth_units(tmp_path):
    write_box_frames(tmp_path, [0.7, 2, 2], 4000)
    with pytest.raises(ReangleError, match=r"measures 6\.40 m"):
        build_datamodule(tmp_path, focal=100).build_caches()


def test_floating_point_depth_is_in_metres(tmp_path):
    write_box_frames(tmp_path, [2.5], 1, ".tiff")
    assert find_rgbd_frames(tmp_path)[0].read()[1].max() == 2.5


@pytest.mark.parametrize("orientation", [3, 6])
def test_frame_keeps_focal_length_and_aligns_depth_with_exif_rotation(tmp_path, orientation):
    write_box_frames(tmp_path, [2], orientation=orientation)
    (tmp_path / "mask" / "0.png").unlink()
    photo, depth = find_rgbd_frames(tmp_path)[0].read()
    assert photo.focal_px == pytest.approx(36 * np.hypot(100, 60) / np.hypot(36, 24))
    np.testing.assert_array_equal(photo.alpha, photo.colour[..., 0])
    assert photo.alpha[depth > 0].all()


def test_find_rgbd_frames_reports_unused_files(tmp_path, caplog):
    write_box_frames(tmp_path, [2])
    names = ["color/1.cr3", "depth/1.png", "mask/7.png"]
    for name in names:
        (tmp_path / name).touch()
    assert len(find_rgbd_frames(tmp_path)) == 1
    assert all(name in caplog.text for name in names)


def test_finetuning_changes_only_depth_network(tmp_path):
    write_frames(tmp_path, 4)
    initial_run = train("extrapolation", ["scale=smoke", f"run.dir={tmp_path / 'start'}"])
    overrides = [f"data.folder={tmp_path}", "data.focal=200", f"run.dir={tmp_path / 'tuned'}"]
    finetuned_run = train("depth_finetune", ["scale=smoke", f"init={initial_run.path}", *overrides])
    before, after = read_weights(initial_run.model)[0], read_weights(finetuned_run.model)[0]
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"depth"}


def test_two_frames_train_without_validation_or_test(tmp_path, capsys):
    write_frames(tmp_path, 2)
    initial_run = train("depth", ["scale=smoke", "run.test=false", f"run.dir={tmp_path / 'start'}"])
    finetuned_run = RunDirectory(tmp_path / "tuned")
    overrides = [f"data.folder={tmp_path}", "data.focal=200", f"run.dir={finetuned_run.path}"]
    assert (
        main(["train", "depth_finetune", "scale=smoke", f"init={initial_run.path}", *overrides])
        == 0
    )
    assert (finetuned_run.record["steps"], finetuned_run.metrics, finetuned_run.model.exists()) == (
        2,
        {},
        True,
    )
    stderr = capsys.readouterr().err
    assert "skipping validation" in stderr
    assert "skipping the test" in stderr
    with pytest.raises(ReangleError, match="test split is empty"):
        evaluate(finetuned_run)


def test_real_kinect_frame_trains_for_one_step(shared, tmp_path):
    directory = shared / "samples" / "rgbd"
    sample = build_datamodule(directory).sample("train", 0)
    row_count = sample["source_mask"][0].any(1).sum()
    height_m = row_count / sample["intrinsics"][1, 1] * sample["distance"]
    assert 1.5 < height_m < 1.9
    overrides = [f"data.folder={directory}", "trainer.max_steps=1", f"run.dir={tmp_path}"]
    assert train("depth_finetune", overrides).record["steps"] == 1


def test_finetuned_starter_still_predicts_mesh(tmp_path):
    write_frames(tmp_path, 4)
    overrides = [f"data.folder={tmp_path}", "data.focal=200", f"run.dir={tmp_path / 'tuned'}"]
    finetuned_run = train("depth_finetune", ["scale=smoke", *overrides])
    before, after = (
        read_weights(resolve_model_path(None, "turn"))[0],
        read_weights(finetuned_run.model)[0],
    )
    assert before.keys() == after.keys()
    assert not torch.equal(before["net.head.weight"].float(), after["net.head.weight"])
    assert Predictor(finetuned_run.path).predicts_mesh
