"""An avatar keeps its ego network and its camera split when a release replaces the default."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from reangle import AvatarPredictor, Clip, EgoPredictor, Orbit, ReangleError, starters
from reangle.experiments.cli.main import main
from reangle.experiments.engine.builders import build_data
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.experiments.engine.stored_config import load_stored_experiment
from reangle.experiments.evaluation import evaluate
from reangle.experiments.training import train
from reangle.io.video import read_video
from reangle.weights import load_model, save_model

CAPTURE = Path(__file__).parents[2] / "samples" / "format-1" / "capture"
CALIBRATION, VIDEO = CAPTURE / "ego" / "calibration.json", CAPTURE / "ego" / "video.mp4"
FAST_WEIGHTS = starters.resolve_model_path("fast", "ego")
SMOKE = ["scale=smoke", "logging.wandb=disabled", f"data.folder={CAPTURE}"]
DEFAULT_EGO = [*SMOKE, "data.ego_model=null"]


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """The starter directories of two releases, whose defaults differ from each other and fast."""
    directories = []
    for scale in (0.9, 0.8):
        directory, network = tmp_path_factory.mktemp("starter"), load_model(FAST_WEIGHTS)
        network.dense.out.weight.data *= scale
        network.place.weight.data *= scale
        save_model(network, directory / "ego.safetensors")
        shutil.copy(FAST_WEIGHTS, directory)
        directories.append(directory)
    return directories


@pytest.fixture(scope="module")
def trained_run(releases, tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(starters, "STARTER_DIRECTORY", releases[0])
        monkeypatch.setitem(starters.DEFAULT_MODEL_FILES, "ego", "ego.safetensors")
        return train("avatar", [*DEFAULT_EGO, f"run.dir={tmp_path_factory.mktemp('avatar')}"])


@pytest.fixture
def run(trained_run, releases, monkeypatch):
    """A run of the first release, opened under the second."""
    monkeypatch.setattr(starters, "STARTER_DIRECTORY", releases[1])
    monkeypatch.setitem(starters.DEFAULT_MODEL_FILES, "ego", "ego.safetensors")
    return RunDirectory(Path(shutil.copytree(trained_run.path, "run")))


@pytest.fixture
def format_1_run(run):
    def drop_provenance(state):
        return {key: value for key, value in state.items() if "provenance." not in key}

    with safe_open(run.model, "pt") as file:
        metadata = file.metadata() | {"format_version": "1"}
    save_file(drop_provenance(load_file(run.model)), "old.safetensors", metadata)
    Path("old.safetensors").replace(run.model)
    for path in run.checkpoints.glob("*.ckpt"):
        checkpoint = torch.load(path)
        torch.save(checkpoint | {"state_dict": drop_provenance(checkpoint["state_dict"])}, path)
    return run


def assert_uses_weights(predictor, path):
    expected = load_model(path).state_dict()
    torch.testing.assert_close(predictor.model.state_dict(), expected, check_device=False)


def set_configured_model(run, path):
    config = run.config
    config["data"]["ego_model"] = str(path)
    run.write_config(config)


def test_avatar_model_file_renders_with_training_network(run, releases):
    shutil.copy(run.model, "me.safetensors")
    arguments = ["me.safetensors", VIDEO, "--calibration", CALIBRATION, "--end=0.1", "--size=64"]
    assert main(["avatar", *map(str, arguments), "--out=actual.mp4"]) == 0
    avatar = AvatarPredictor(run, EgoPredictor(CALIBRATION, releases[0] / "ego.safetensors"))
    avatar.write_video(Clip.open(VIDEO, end=0.1), "expected.mp4", Orbit(size=64))
    actual, expected = (list(read_video(Path(f"{name}.mp4"))) for name in ("actual", "expected"))
    np.testing.assert_array_equal(actual, expected)


def test_explicit_model_changes_only_the_pose_network(run, releases):
    avatar = AvatarPredictor(run, EgoPredictor(CALIBRATION, "fast"))
    assert_uses_weights(avatar.ego, FAST_WEIGHTS)
    assert_uses_weights(avatar.texture_predictor, releases[0] / "ego.safetensors")


def test_avatar_with_densepose_network_uses_default_pose_network(run, releases):
    save_model(load_model(FAST_WEIGHTS).dense, dense_path := Path("dense.safetensors"))
    model = load_model(run.model)
    model.provenance.ego_weights = dense_path.read_bytes()
    save_model(model, run.model)
    avatar = AvatarPredictor(run, EgoPredictor(CALIBRATION))
    assert_uses_weights(avatar.ego, releases[1] / "ego.safetensors")
    assert_uses_weights(avatar.texture_predictor, dense_path)


def test_evaluate_reproduces_scores_unless_network_is_overridden(run, trained_run):
    assert evaluate(run, ["data.workers=0"]).metrics == trained_run.metrics
    overridden = evaluate(run, ["data.workers=0", "data.ego_model=fast"])
    assert overridden.record["test"]["fingerprint"] != trained_run.record["test"]["fingerprint"]


def test_train_resumes_with_original_ego_network(run, releases):
    run.model.unlink()
    run.update_record(finished=False)
    overrides = ["run.dir=run", "trainer.max_steps=3", "run.test=false"]
    with pytest.raises(ReangleError, match=r"data\.ego_model"):
        train("avatar", [*SMOKE, *overrides])
    train("avatar", [*DEFAULT_EGO, *overrides])
    expected = (releases[0] / "ego.safetensors").read_bytes()
    assert load_model(run.model).provenance.ego_weights == expected


def test_format_1_avatar_defaults_to_fast_network(format_1_run):
    shutil.copy(format_1_run.model, "me.safetensors")
    for path in (format_1_run, "me.safetensors"):
        assert_uses_weights(AvatarPredictor(path, EgoPredictor(CALIBRATION)).ego, FAST_WEIGHTS)
    assert (
        build_data(load_stored_experiment(format_1_run, [])).ego_weights
        == FAST_WEIGHTS.read_bytes()
    )


def test_format_1_avatar_uses_configured_network(format_1_run, releases):
    configured_path = releases[0] / "ego.safetensors"
    set_configured_model(format_1_run, configured_path)
    for path in (format_1_run, format_1_run.model):
        assert_uses_weights(AvatarPredictor(path, EgoPredictor(CALIBRATION)).ego, configured_path)
    set_configured_model(format_1_run, "moved")
    with pytest.raises(ReangleError, match=r"data\.ego_model=moved.*--model"):
        AvatarPredictor(format_1_run, EgoPredictor(CALIBRATION))
    avatar = AvatarPredictor(format_1_run, EgoPredictor(CALIBRATION, configured_path))
    assert_uses_weights(avatar.texture_predictor, configured_path)


@pytest.mark.parametrize("overrides", [SMOKE, DEFAULT_EGO])
def test_train_resumes_format_1_run_with_fast_network(format_1_run, overrides):
    train("avatar", [*overrides, "run.dir=run", "trainer.max_steps=3", "run.test=false"])
    assert load_model(format_1_run.model).provenance.ego_weights == FAST_WEIGHTS.read_bytes()


@pytest.mark.parametrize("fixture_name", ["run", "format_1_run"])
def test_evaluate_rejects_a_training_camera(request, fixture_name):
    run = request.getfixturevalue(fixture_name)
    scores = run.metrics
    with pytest.raises(ReangleError, match="trained on camera cam00"):
        evaluate(run, ["data.workers=0", "data.test_cameras=[cam00]"])
    assert run.metrics == scores


def test_train_rejects_test_camera_used_by_initial_weights(run):
    with pytest.raises(ReangleError, match="trained on camera cam00"):
        train("avatar", [*SMOKE, "init=run", "run.dir=tuned", "data.test_cameras=[cam00]"])
