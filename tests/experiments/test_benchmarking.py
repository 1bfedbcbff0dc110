import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import yaml

from reangle.datamodules.base import SampleDataModule
from reangle.errors import ReangleError
from reangle.experiments.benchmark import content, resampling
from reangle.experiments.benchmark.entries import Entry
from reangle.experiments.benchmarking import (
    export_benchmark,
    freeze_benchmark,
    read_benchmark_rows,
    score_benchmark,
)
from reangle.experiments.cli.main import main
from reangle.experiments.config.benchmark_file import TEST_SET_DIRECTORY, Benchmark
from reangle.experiments.config.sources import list_configs, read_yaml
from reangle.experiments.engine.builders import build_data
from reangle.experiments.training import train
from reangle.formats.calibration import read_calibration
from reangle.formats.iuv import read_iuv
from reangle.geometry.fisheye import model_lens
from reangle.io.images import read_rgba, write_png

OVERRIDES = ["data.workers=0", "logging.progress_bar=false", "trainer.accelerator=cpu"]
NAMES = list_configs(TEST_SET_DIRECTORY)


def write_small_set(directory, name, **data):
    """Freeze a two-sample version of the built-in set `name`, and return its path."""
    values = read_yaml(TEST_SET_DIRECTORY / f"{name}.yaml")
    values["data"] |= {"test_samples": 2, "size": 48, **data}
    path = directory / "small-1.yaml"
    path.write_text(yaml.safe_dump(values | {"metrics": {"lpips": None}}))
    freeze_benchmark(path, OVERRIDES)
    return path


def build_test_data(name, *overrides):
    return build_data(Benchmark.open(name).build_experiment(overrides))


def get_scores(comparison):
    return [row.runs[0].metrics for row in comparison.rows]


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def views_set(tmp_path_factory):
    return write_small_set(tmp_path_factory.mktemp("views"), "views-1")


@pytest.fixture(scope="module")
def ego_set(tmp_path_factory):
    return write_small_set(tmp_path_factory.mktemp("ego"), "ego-pose-1")


@pytest.mark.parametrize("name", NAMES)
def test_builtin_set_pins_every_key_and_has_reference_and_rows(name):
    benchmark = Benchmark.open(name)
    assert benchmark.find_unpinned_keys() == {}, "pin new keys under added_data"
    reference, _ = content.read_reference(benchmark)
    sample_count = benchmark.specification.data["test_samples"]
    assert {len(values) for values in reference.values()} == {sample_count}
    assert {row.test["samples"] for row in read_benchmark_rows(name)} == {sample_count}


@pytest.mark.parametrize("name", ["views-1", "behind-1", "ego-pose-1"])
def test_builtin_set_still_renders_its_first_samples(name):
    signatures = content.compute_signatures(build_test_data(name, "data.test_samples=3"))
    reference, _ = content.read_reference(Benchmark.open(name))
    deviations = content.compute_deviations(signatures, {k: v[:3] for k, v in reference.items()})
    assert max(values.max() for values in deviations.values()) < content.TOLERANCE


@pytest.mark.parametrize(
    ("transform", "is_accepted"),
    [
        (lambda image: image + 1e-4, True),
        (lambda image: 0.95 * image, False),
        (lambda image: F.avg_pool2d(image, 3, 1, 1), False),
        (lambda image: image * torch.nan, False),
    ],
    ids=["rounding", "darker", "blurred", "nan"],
)
def test_content_check_tolerates_only_rounding(views_set, monkeypatch, transform, is_accepted):
    data = build_test_data(views_set)
    samples = [data.sample("test", index) for index in range(2)]
    samples = [s | {"target_image": transform(s["target_image"])} for s in samples]
    monkeypatch.setattr(data, "sample", lambda _, index: samples[index])
    if is_accepted:
        content.check_content(Benchmark.open(views_set), data)
    else:
        with pytest.raises(ReangleError, match=r"samples differ .* in target_image"):
            content.check_content(Benchmark.open(views_set), data)


def test_other_random_stream_is_rejected(views_set, monkeypatch):
    monkeypatch.setattr(SampleDataModule, "rng", lambda *_: np.random.default_rng(5))
    with pytest.raises(ReangleError, match=r"2 of 2 samples differ.*numpy \d"):
        score_benchmark(views_set, ["fast"], OVERRIDES)


def test_frozen_set_rejects_changes(views_set):
    shutil.copytree(views_set.parent, "copy")
    path = Path("copy", views_set.name)
    with pytest.raises(ReangleError, match="a frozen set cannot change"):
        freeze_benchmark(path)
    with pytest.raises(ReangleError, match=r"data\.size: small-1 is frozen"):
        score_benchmark(path, ["fast"], ["data.size=64"])
    path.write_text(path.read_text().replace("size: 48", "size: 64"))
    with pytest.raises(ReangleError, match="changed after it was frozen"):
        score_benchmark(path, ["fast"], OVERRIDES)
    Path("new.yaml").write_text("title: New\ndata: {name: fisheye, size: 48}")
    with pytest.raises(ReangleError, match=r"it lacks .*data\.plain=0\.0"):
        freeze_benchmark("new.yaml")


def test_run_joins_kept_rows_and_is_not_modified(views_set, toy, capsys):
    run = train(toy.with_name("staged.yaml"), ["run.dir=lr=1"])
    files = read_files(run)
    assert main(["benchmark", str(views_set), "fast", "--keep=theirs", *OVERRIDES]) == 0
    capsys.readouterr()
    arguments = ["benchmark", str(views_set), "lr=1", "--rows=theirs", "--keep=mine", *OVERRIDES]
    assert main(arguments) == 0
    output = capsys.readouterr().out
    assert "fast (theirs)" in output and "staged" in output and "warning" not in output
    assert read_files(run) == files
    (kept,) = json.loads(Path("mine/staged.json").read_text())["runs"]
    assert kept["settings"]["stages.depth.module.name"] == "my_method.py:Depth"
    assert kept["test"]["data"]["size"] == 48
    assert kept["scores"]["mse"] != run.metrics["mse"]
    with pytest.raises(ReangleError, match=r"staged\.json: was scored on test data"):
        read_benchmark_rows("views-1", [Path("mine")])


def test_each_run_is_scored_with_its_own_stored_code(views_set, toy):
    run = train(toy.with_name("staged.yaml"), ["run.test=false"])
    for path in Path(shutil.copytree(run, "edited")).rglob("my_method.py"):
        path.write_text(path.read_text().replace("nn.Tanh()", "nn.Sigmoid()"))
    comparison = score_benchmark(views_set, ["edited", run], OVERRIDES, trust_code=True)
    edited, original = get_scores(comparison)
    assert edited["mse"] != original["mse"]


@pytest.mark.parametrize("changes", [{"runs": []}, {"runs": [{"scores": {}}]}, {"place": None}])
def test_malformed_kept_row_is_reported_by_name(changes):
    document = json.loads((TEST_SET_DIRECTORY / "views-1/fast.json").read_text())
    Path("row.json").write_text(json.dumps(document | changes))
    with pytest.raises(ReangleError, match=r"row\.json: corrupt, expected a row written by --keep"):
        read_benchmark_rows("views-1", [Path()])


def test_exported_sources_score_as_identity_prediction(views_set):
    export_benchmark(views_set, Path("inputs"), OVERRIDES)
    shutil.copytree("inputs/images", "copy/images")
    comparison = score_benchmark(views_set, ["inputs/images", "copy/images"], OVERRIDES)
    assert [row.label for row in comparison.rows] == ["inputs/images", "copy/images"]
    scores, _ = get_scores(comparison)
    samples = [build_test_data(views_set).sample("test", index) for index in range(2)]
    errors = [(255 * (s["source_image"] - s["target_image"])).square().mean() for s in samples]
    assert scores["mse"] == pytest.approx(np.mean(errors), rel=1e-4)


def test_external_joints_are_scored_and_exported_lens_matches(ego_set):
    export_benchmark(ego_set, Path("inputs"), OVERRIDES)
    samples = [build_test_data(ego_set).sample("test", index) for index in range(2)]
    joints = np.stack([sample["joints"] for sample in samples])
    exported_image = read_rgba(Path("inputs/images/000001.png"))[..., :3]
    np.testing.assert_array_equal(exported_image, samples[1]["image"].permute(1, 2, 0))
    lenses = read_calibration(Path("inputs/calibration.yaml")), model_lens(48)
    np.testing.assert_allclose(*(lens.project(joints)[0] for lens in lenses), atol=0.01)
    Path("tool").mkdir()
    np.savez("tool/poses.npz", joints=joints + np.array([0.03, 0, 0.04]))
    external, starter = get_scores(score_benchmark(ego_set, ["tool", "fast"], OVERRIDES))
    assert external == pytest.approx({"mpjpe_mm": 50, "pa_mpjpe_mm": 0}, abs=0.01)
    assert starter["body_iou"] > 0.5
    joints[1, 3] = np.nan
    np.savez("tool/poses.npz", joints=joints)
    with pytest.raises(ReangleError, match=r"joints\[1\] is not finite"):
        score_benchmark(ego_set, ["tool"], OVERRIDES)


def test_avatar_of_other_size_and_external_images_are_scored(tmp_path):
    studio = {"frames": 10, "cameras": 3, "size": 64, "actor": 2}
    path = write_small_set(tmp_path, "avatar-1", studio=studio, test_cameras=["cam02"], ego_size=48)
    run = train(
        "textured_mesh", ["scale=smoke", "data.size=32", "run.test=false", "logging.wandb=disabled"]
    )
    export_benchmark(path, Path("inputs"), OVERRIDES)
    data = build_test_data(path)
    for index in data.get_evaluation_indices("test"):
        sample = data.sample("test", index)
        pose = read_iuv(Path(f"inputs/poses/{index:06d}_IUV.png"))
        np.testing.assert_array_equal(pose.parts, sample["parts"])
        write_png(Path(f"tool/{index:06d}.png"), sample["image"].permute(1, 2, 0).numpy())
    trained, external = get_scores(score_benchmark(path, [run, "tool"], OVERRIDES))
    assert trained["iou_given_pose"] > 0.5
    assert external["l1_given_pose"] == pytest.approx(0, abs=1e-4)
    with pytest.raises(ReangleError, match=r"data\.studio\.frames=10; avatar-1 expects"):
        score_benchmark("avatar-1", [run])
    with pytest.raises(ReangleError, match=r"data\.name=capture; views-1 expects"):
        score_benchmark("views-1", [run])
    config, test = run.config, Benchmark.open(path).build_experiment(OVERRIDES)
    config["data"]["test_cameras"] = ["cam00"]
    run.write_config(config)
    with pytest.raises(ReangleError, match="was trained on camera cam02"):
        Entry.open(run, test, trust_code=False).build_module(test)


def test_resampling_rescales_flow_and_withholds_labels():
    mask = F.pad(torch.ones(1, 1, 8, 8), [4] * 4)
    batch = {
        "source_image": mask.expand(1, 3, -1, -1),
        "source_mask": mask,
        "source_depth": 2 * mask,
        "intrinsics": torch.eye(3)[None],
        "target_image": mask.expand(1, 3, -1, -1),
    }

    def predict(inputs):
        assert inputs["source_mask"].shape == (1, 1, 8, 8)
        small_mask = inputs["source_mask"]
        return {"mask": small_mask, "depth": 2 * small_mask, "flow": torch.ones(1, 2, 8, 8)}

    prediction = resampling.predict_views(predict, 8, batch)
    torch.testing.assert_close(prediction["mask"], mask)
    torch.testing.assert_close(prediction["depth"] * mask, 2 * mask)
    torch.testing.assert_close(prediction["flow"], torch.full((1, 2, 16, 16), 2.0))
    with pytest.raises(ReangleError, match="the method reads target_image"):
        resampling.predict_views(lambda inputs: {"image": inputs["target_image"]}, 16, batch)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["views"], "did you mean views-1"),
        (["views-1", "missing"], "missing: no such file or directory"),
        (["avatar-1", "fast"], "no starter weights"),
        (["views-1", "fast", "--freeze"], "score nothing"),
    ],
)
def test_benchmark_command_rejects_invalid_arguments(arguments, message, capsys):
    assert main(["benchmark", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_content_check_tolerates_codec_error_only_in_ego_frames(monkeypatch):
    benchmark = Benchmark.open("avatar-1")
    reference, _ = content.read_reference(benchmark)

    def check_scaled(key, factor):
        signatures = reference | {key: factor * reference[key]}
        monkeypatch.setattr(content, "compute_signatures", lambda _: signatures)
        content.check_content(benchmark, None)

    check_scaled("ego_image gradient", 1.02)
    for key, factor in (("ego_image gradient", 1.1), ("image gradient", 1.02)):
        with pytest.raises(ReangleError, match=f"most often in {key};"):
            check_scaled(key, factor)
