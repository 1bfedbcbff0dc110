"""Under each launcher, two CPU processes on loopback match a single-process run."""

import signal
import sys
from pathlib import Path

import pytest
from lightning_fabric.plugins.environments.lightning import find_free_network_port

from reangle.errors import ReangleError, TrainingInterruptedError
from reangle.experiments.engine.run_directory import RunDirectory, read_csv
from reangle.experiments.evaluation import evaluate
from reangle.experiments.training import train

GAN_OVERRIDES = ["module.adversarial=0.1", "run.validate_every=4", "module.replay.samples=6"]
CPU_ONLY = ["trainer.accelerator=cpu", "logging.wandb=disabled"]
REANGLE = Path(sys.executable).with_name("reangle")


@pytest.fixture(scope="module")
def single_process_run(toy, tmp_path_factory):
    return train(toy, [*GAN_OVERRIDES, f"run.dir={tmp_path_factory.mktemp('single')}"])


@pytest.fixture
def assert_matches_single_process(single_process_run, assert_same_weights):
    def assert_matches(*processes):
        for process in processes:
            output, _ = process.communicate(timeout=300)
            assert process.returncode == 0, output
        (run,) = map(RunDirectory, Path("runs").iterdir())
        assert [run.record[key] for key in ("world_size", "steps", "samples")] == [2, 6, 24]
        assert_same_weights(run, single_process_run, 1e-5)
        assert run.metrics == pytest.approx(
            single_process_run.metrics, rel=1e-4
        )  # 7 samples over 2 ranks
        assert run.record["test"]["fingerprint"] == single_process_run.record["test"]["fingerprint"]
        assert len(read_csv(run.history)) == len(read_csv(single_process_run.history))
        return run

    return assert_matches


def test_train_resumes_after_signal_on_one_rank(toy, monkeypatch, assert_matches_single_process):
    with monkeypatch.context() as patch, pytest.raises(TrainingInterruptedError):
        patch.setenv("STOP", f"2,{signal.SIGTERM.value}")
        train(toy, [*GAN_OVERRIDES, "trainer.devices=2"])
    train(toy, [*GAN_OVERRIDES, "trainer.devices=2"])
    assert_matches_single_process()


def test_staged_training_on_two_devices_matches_single_process(toy, assert_same_weights):
    staged_preset = toy.with_name("staged.yaml")
    run = train(
        staged_preset, ["trainer.devices=2", "data.test_samples=1", "logging.wandb=offline"]
    )
    assert_same_weights(run, train(staged_preset, ["run.dir=single"]), 1e-5)
    assert len(list(run.path.rglob("*.wandb"))) == 1


def test_tvsn_scores_on_two_devices_match_single_process():
    run = train(
        "tvsn",
        ["scale=smoke", "trainer.devices=2", "data.batch_size=4", "data.test_samples=3", *CPU_ONLY],
    )
    assert [stage.record["world_size"] for stage in run.stages] == [2, 2]
    assert evaluate(run, ["run.dir=alone"]).metrics == pytest.approx(run.metrics, rel=1e-4)


def test_torchrun_matches_single_process(toy, start_process, assert_matches_single_process):
    rendezvous_options = ["--master-addr=127.0.0.1", f"--master-port={find_free_network_port()}"]
    command = [
        "--nproc-per-node=2",
        *rendezvous_options,
        "-m",
        "reangle",
        "train",
        toy,
        *GAN_OVERRIDES,
    ]
    assert_matches_single_process(start_process("torchrun", *command))


def test_two_node_torchrun_matches_single_process(
    toy, start_process, assert_matches_single_process
):
    rendezvous_options = ["--master-addr=127.0.0.1", f"--master-port={find_free_network_port()}"]
    command = ["--nnodes=2", *rendezvous_options, "-m", "reangle", "train", toy, *GAN_OVERRIDES]
    assert_matches_single_process(
        *(start_process("torchrun", f"--node-rank={n}", *command) for n in range(2))
    )


def test_fabric_run_matches_single_process(toy, start_process, assert_matches_single_process):
    options = ["--accelerator=cpu", "--devices=2", f"--main-port={find_free_network_port()}"]
    assert_matches_single_process(
        start_process("fabric", "run", *options, REANGLE, "train", toy, *GAN_OVERRIDES)
    )


def test_slurm_matches_single_process(toy, start_process, assert_matches_single_process):
    slurm_variables = {
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_NAME": "toy",
        "SLURM_NTASKS": "2",
        "SLURM_NTASKS_PER_NODE": "2",
        "SLURM_NNODES": "1",
        "SLURM_NODEID": "0",
        "SLURM_NODELIST": "127.0.0.1",
        "MASTER_PORT": str(find_free_network_port()),
    }
    tasks = [
        start_process(
            "reangle",
            "train",
            toy,
            *GAN_OVERRIDES,
            **slurm_variables,
            SLURM_PROCID=task,
            SLURM_LOCALID=task,
        )
        for task in "01"
    ]
    assert_matches_single_process(*tasks)


def test_train_rejects_device_count_that_differs_from_launcher(toy, monkeypatch):
    for name, value in {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(ReangleError, match=r"leave trainer\.devices out"):
        train(toy, ["trainer.devices=4"])
