"""Run directories with known scores, written without training, and a server for them."""

import shutil
import threading
from pathlib import Path

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, distribution_to_json
from optuna.storages.journal import JournalFileBackend, JournalStorage
from PIL import Image

from reangle.experiments.engine.run_directory import RunDirectory, write_csv
from reangle.experiments.reporting.server import create_server

SAMPLES = Path(__file__).parents[2] / "samples"
SAMPLE_COUNT = 12


def write_scored_run(path, name, errors, *, seed=0, lr=0.1, fingerprint="aaaaaa00", is_old=False):
    """Write a run whose sample `i` has the MSE `errors[i]` and the view angle 30 * (i // 4)."""
    run = RunDirectory(path)
    test = {
        "fingerprint": fingerprint,
        "samples": len(errors),
        "lpips": None,
        "lpips_samples": None,
    }
    run.update_record(
        name=name, seed=seed, steps=3, samples=12, training_seconds=60.0 + lr, finished=True
    )
    run.update_record(test=test)
    run.write_config({"seed": seed, "module": {"name": "code.py:Module", "lr": lr}})
    scores = {i: {"mse": float(error), "psnr": 50.0 - error} for i, error in enumerate(errors)}
    run.write_scores({"mse": float(np.mean(errors)), "psnr": 50 - float(np.mean(errors))}, scores)
    history = [
        (step, 20 * step, curve, value + 2 * seed)
        for step, value in enumerate([8, 2, 5], 1)
        for curve in ("train/loss", "val/mse")
    ]
    write_csv(run.history, [("step", "seconds", "name", "value"), *history])
    if not is_old:
        header = "index", "view_angle_deg", "joint_error_mm/neck", "joint_error_mm/left_knee"
        details = [(i, 30 * (i // 4), error, 2 * error) for i, error in enumerate(errors)]
        write_csv(path / "sample_details.csv", [header, *details])
    (run.panels / "test").mkdir(parents=True)
    colours = {"source": 90, "target": 0, "prediction": 128, "mask": 255}
    for index in range(2 if is_old else len(errors)) if seed == 0 else ():
        for panel, colour in colours.items():
            image = Image.new("RGB", (8, 8))
            image.paste((colour,) * 3, (2, 2, 6, 6))
            image.save(run.panels / "test" / f"{index:06d}-{panel}.png")
    return run


def write_sweep(directory):
    """Write a sweep whose metric depends only on `lr`, with its minimum at trial 3."""
    directory.mkdir()
    space = {
        "lr": FloatDistribution(1e-5, 1, log=True),
        "note": CategoricalDistribution(['"a b"', '"<b>c</b>"']),
    }
    storage = JournalStorage(JournalFileBackend(str(directory / "study.log")))
    study = optuna.create_study(storage=storage, study_name="sweep")
    space_json = {name: distribution_to_json(value) for name, value in space.items()}
    identity = ["depth", ["scale=smoke"], "random", "val/mse", False, space_json]
    study.set_user_attr("identity", identity)
    for lr in (1e-5, 1e-4, 5e-4, 1e-3, 2e-3, 1e-2, 0.1, 0.3, 0.5, 1.0):
        study.enqueue_trial({"lr": lr, "note": space["note"].choices[1 - len(study.trials) % 2]})
        study.tell(study.ask(space), abs(np.log10(lr) + 3))
    study.tell(study.ask(space), state=optuna.trial.TrialState.FAIL)


@pytest.fixture(scope="session")
def write_run():
    return write_scored_run


@pytest.fixture(scope="session")
def sample_errors():
    """Each method's MSE by sample. The two differ little, except on sample 5."""
    base = np.arange(SAMPLE_COUNT) + 10.0
    differences = np.random.default_rng(0).uniform(0.2, 1, SAMPLE_COUNT)
    differences[5] = 3
    return {"base": base, "better": base - differences}


@pytest.fixture(scope="session")
def unsafe_name():
    return '</script><b>x</b><img src=x onerror="throw 1"> $_^'


@pytest.fixture(scope="session")
def runs_directory(tmp_path_factory, sample_errors, unsafe_name):
    directory = tmp_path_factory.mktemp("dashboard") / "runs"
    base, better = sample_errors.values()
    write_scored_run(directory / "a0", "base", base - 1)
    write_scored_run(directory / "a1", "base", base + 1, seed=1)
    write_scored_run(directory / "b", "better", better, lr=0.2)
    write_scored_run(directory / "c", unsafe_name, base + 4, is_old=True)
    shutil.copytree(SAMPLES / "format-1/results", directory / "kept")
    write_sweep(directory / "sweep")
    return directory


@pytest.fixture(scope="module")
def start_server():
    """Return a function that serves directories on a free port, and returns the address."""
    servers = []

    def start_server(*directories):
        server, listener = create_server(directories, 0)
        thread = threading.Thread(target=server.run, args=[[listener]])
        servers.append((server, thread))
        thread.start()
        return "http://{}:{}".format(*listener.getsockname())

    yield start_server
    for server, thread in servers:
        server.should_exit = True
        thread.join()
