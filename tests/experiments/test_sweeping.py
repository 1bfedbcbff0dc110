import json
import signal
from pathlib import Path

import optuna
import pytest

from reangle.errors import ReangleError, TrainingInterruptedError
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.config.sources import SWEEP_DIRECTORY, list_configs
from reangle.experiments.config.sweep_file import read_sweep
from reangle.experiments.engine.run_directory import RunDirectory, read_csv
from reangle.experiments.sweeping import _convert_integer_ranges, sweep
from reangle.experiments.training import train


@pytest.fixture
def write_sweep(toy):
    def write_file(parameters, **changes):
        spec = {
            "method": "grid",
            "metric": {"name": "val/mse", "goal": "minimize"},
            "parameters": parameters,
            "command": ["${env}", "reangle", "train", str(toy), "${args_no_hyphens}"],
        }
        Path("search.yaml").write_text(json.dumps(spec | changes))
        return Path("search.yaml")

    return write_file


def read_trials():
    return read_csv(Path("runs/sweep-search/trials.csv"))


def test_sweep_records_failed_trial_and_continues(write_sweep):
    optimizers = [{"lr": 1e-6}, {"lr": -1}, {"lr": 2e-2}]
    path = write_sweep({"module.optimizer": {"values": optimizers}}, project="views")
    best_config_path = sweep(path, workers=2)
    assert [trial["state"] for trial in read_trials()] == ["complete", "fail", "complete"]
    assert "lr > 0" in read_trials()[1]["error"]
    retrained_run = train(best_config_path)
    assert retrained_run.config["module"]["optimizer"]["lr"] == 2e-2
    assert retrained_run.record["validation"]["mse"] == float(read_trials()[2]["val/mse"])
    assert retrained_run.metrics
    labels = [
        [run.config["logging"][key] for key in ("project", "group", "job_type")]
        for run in (RunDirectory(Path("runs/sweep-search/trial-000")), retrained_run)
    ]
    assert labels == [["views", "sweep-search", "sweep"], ["views", None, None]]


def test_sweep_resumes_interrupted_trial_and_prunes_worse_trial(write_sweep, monkeypatch):
    parameters = {"module.optimizer.lr": {"values": [2e-2, 1e-6]}}
    path = write_sweep(parameters, early_terminate={"type": "hyperband", "min_iter": 1})
    overrides = ["trainer.max_minutes=0.04", "run.validate_every=10"]
    with monkeypatch.context() as patch, pytest.raises(TrainingInterruptedError):
        patch.setenv("STOP", f"0,{signal.SIGUSR1.value}")
        sweep(path, overrides)
    sweep(path, overrides)
    assert [trial["state"] for trial in read_trials()] == ["complete", "pruned"]
    assert not RunDirectory(Path("runs/sweep-search/trial-001")).record["finished"]
    with pytest.raises(ReangleError, match="different sweep"):
        sweep(path)


@pytest.mark.parametrize("method", ["random", "bayes"])
def test_sampler_follows_distributions(write_sweep, method):
    parameters = {
        "a": {"parameters": {"log": {"distribution": "log_uniform_values", "min": 1, "max": 1e4}}},
        "integer": {"min": 1, "max": 3},
        "steps": {"distribution": "q_uniform", "min": 8, "max": 24, "q": 8},
    }
    spec = read_sweep(write_sweep(parameters, method=method))
    study = optuna.create_study(sampler=spec.create_sampler(0))
    samples = [study.ask(spec.space).params for _ in range(200)]
    assert 70 < sum(sample["a.log"] < 100 for sample in samples) < 130
    assert {sample["integer"] for sample in samples} == {1, 2, 3}
    assert {sample["steps"] for sample in samples} == {8, 16, 24}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "bayesian"}, "did you mean bayes"),
        ({"metric": {"name": "test/mse"}}, "such as val/mse"),
        ({"metric": {}}, "name is missing"),
        ({"command": ["python", "train.py"]}, "command"),
        ({"runcap": 3}, "did you mean run_cap"),
        ({"parameters": {"seed": 3}}, "seed=3: expected"),
        ({"parameters": {"seed": {"min": 0.5, "max": 1}}}, "a grid needs"),
        ({"parameters": {"module.optimiser.lr": {"value": 1}}}, "unknown key"),
    ],
)
def test_sweep_rejects_invalid_file_before_first_trial(write_sweep, changes, message):
    with pytest.raises(ReangleError, match=message):
        sweep(write_sweep(**{"parameters": {"seed": {"value": 1}}, **changes}))
    assert not list(Path().glob("runs/*/trial*"))


def test_sweep_does_not_overwrite_user_file(write_sweep):
    path = write_sweep({"seed": {"value": 1}}).rename("best.yaml")
    with pytest.raises(ReangleError, match="another --out"):
        sweep(path, out=Path())


@pytest.mark.parametrize("name", list_configs(SWEEP_DIRECTORY))
def test_builtin_sweep_varies_its_preset(name):
    spec = read_sweep(SWEEP_DIRECTORY / f"{name}.yaml")
    study = optuna.create_study(sampler=spec.create_sampler(0))
    samples = [[f"{k}={v}" for k, v in study.ask(spec.space).params.items()] for _ in range(3)]
    assert (
        len({repr(compose_plan(spec.preset, [*spec.overrides, *sample])) for sample in samples}) > 1
    )


def test_range_with_exponents_samples_integers_for_integer_key(toy, tmp_path):
    (tmp_path / "search.yaml").write_text(
        f"method: random\nmetric: {{name: val/mse}}\n"
        f'command: [reangle, train, "{toy}", "${{args_no_hyphens}}"]\n'
        "parameters: {trainer.max_steps: {min: 1e3, max: 1e5}, "
        "module.optimizer.lr: {min: 0e0, max: 1e0}}"
    )
    spec = read_sweep(tmp_path / "search.yaml")
    _convert_integer_ranges(spec, [])
    assert [repr(values.high) for values in spec.space.values()] == ["100000", "1.0"]
