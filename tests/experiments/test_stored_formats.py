"""Backward compatibility with files written by earlier versions."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from reangle.body.mo2cap2 import mo2cap2_joints
from reangle.body.open_body import open_body
from reangle.body.skeleton import Pose
from reangle.errors import ReangleError
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.builders import build_data
from reangle.experiments.engine.run_directory import RunDirectory, read_csv
from reangle.experiments.evaluation import evaluate
from reangle.experiments.report import compare
from reangle.experiments.results import results_table
from reangle.experiments.training import train
from reangle.formats.datasets import StoredDataset
from reangle.formats.tracks import read_bodies_npz, read_joints_npz
from reangle.weights import load_model

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "samples" / "format-1"


@pytest.fixture
def run(toy):
    """The stored run, pointed at this checkout's copy of its code."""
    shutil.copytree(FORMAT_1_DIRECTORY / "run", "run")
    text = Path("run/config.yaml").read_text()
    Path("run/config.yaml").write_text(text.replace("my_method.py", f"{toy.parent}/my_method.py"))
    return RunDirectory(Path("run"))


def test_stored_run_reproduces_scores(run):
    compare([run], Path("report.html"), "disabled")
    assert float(read_csv(Path("report.csv"))[0]["mse"]) == pytest.approx(1665.08, rel=1e-5)
    assert evaluate(run, trust_code=True).metrics["mse"] == pytest.approx(1665.08, rel=1e-4)


def test_stored_run_resumes_with_defaults_for_new_keys(run, toy):
    config = run.config
    del config["module"]["optimizer"]["warmup"]
    run.write_config(config)
    with pytest.raises(ReangleError, match="warmup"):
        train(toy, ["run.dir=run", "module.optimizer.warmup=0.5"])
    original_history = read_csv(run.history)
    assert train(toy, ["run.dir=run", "trainer.max_steps=8"]).record["steps"] == 8
    assert read_csv(run.history)[: len(original_history)] == original_history


def test_stored_run_is_not_rescored_for_new_keys(run, toy):
    test = run.record["test"]
    del test["data"]["shift"], test["data"]["unreadable"]
    test["data"]["name"] = run.config["data"]["name"]  # the fixture relocates the user code
    run.update_record(test=test)
    modification_time = (run.path / "metrics.json").stat().st_mtime_ns
    train(toy, ["run.dir=run", "data.test_samples=3"])
    assert (run.path / "metrics.json").stat().st_mtime_ns == modification_time


def test_load_model_reads_stored_model(toy):
    compose_plan(toy)  # its file registers its architecture
    assert load_model(FORMAT_1_DIRECTORY / "run").layers[0].weight.shape == (4, 3, 3, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": "3"}, "upgrade reangle"),
        ({"architecture": "os:system"}, "not one of reangle's own"),
        ({"config": '{"depth": 1}'}, "config is damaged"),
        ({"config": '{"width": 5}'}, "do not fit"),
    ],
)
def test_load_model_rejects_invalid_metadata(toy, changes, message):
    compose_plan(toy)
    metadata = {"format_version": "1", "architecture": "ToyNet", "config": "{}"} | changes
    save_file(load_file(FORMAT_1_DIRECTORY / "run/model.safetensors"), "odd.safetensors", metadata)
    with pytest.raises(ReangleError, match=message):
        load_model(Path("odd.safetensors"))


@pytest.mark.parametrize("retained_fraction", [0, 0.5])
@pytest.mark.parametrize("name", ["run.json", "config.yaml", "model.safetensors"])
def test_evaluate_names_truncated_file(run, name, retained_fraction):
    data = (run.path / name).read_bytes()
    (run.path / name).write_bytes(data[: int(retained_fraction * len(data))])
    with pytest.raises(ReangleError, match=name):
        evaluate(run, trust_code=True)


def test_results_table_reads_stored_row():
    assert "| toy | 1665 | 1 | 24 |" in results_table(FORMAT_1_DIRECTORY / "results", ["mse"])


@pytest.mark.parametrize(
    ("dataset_type", "preset", "key"),
    [("views", "flow_mask", "target_image"), ("fisheye", "densepose", "image")],
)
def test_stored_dataset_loads_with_its_preset(dataset_type, preset, key):
    stage = compose_plan(
        preset, ["scale=smoke", "data.size=32", f"data.folder={FORMAT_1_DIRECTORY / dataset_type}"]
    )
    image = build_data(stage.stages[-1]).sample("test", 0)[key]
    assert image.shape == (3, 32, 32)
    assert image.max() > image.min()


def test_stored_capture_loads_with_avatar_preset():
    stage = compose_plan(
        "avatar", ["scale=smoke", f"data.folder={FORMAT_1_DIRECTORY / 'capture'}"]
    ).stages[-1]
    data = build_data(stage)
    data.build_caches()
    view = data.sample("test", 0)
    person, body = view["mask"][0] > 127, view["parts"] > 0
    assert (person & body).sum() / (person | body).sum() > 0.6
    assert view["ego_image"].max() > 0


def test_stored_poses_reproduce_stored_joints():
    bodies, track = (
        read_bodies_npz(FORMAT_1_DIRECTORY / "poses.npz"),
        read_joints_npz(FORMAT_1_DIRECTORY / "poses.npz"),
    )
    pose = Pose(bodies.rotations[1], bodies.translations[1])
    joints = mo2cap2_joints(open_body().compute_joints(bodies.shape), pose)
    assert joints == pytest.approx(track.joints[1], abs=1e-4)


def test_readers_reject_newer_format_version():
    for name in ("run.json", "dataset.json"):
        Path(name).write_text(json.dumps({"format_version": 2}))
    for read in (evaluate, StoredDataset.open):
        with pytest.raises(ReangleError, match="upgrade reangle"):
            read(Path())
