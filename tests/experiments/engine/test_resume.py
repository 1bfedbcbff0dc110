import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from wandb.proto.wandb_internal_pb2 import Record

from reangle.callbacks.checkpoints import list_checkpoints
from reangle.errors import ReangleError, TrainingInterruptedError
from reangle.experiments.engine.run_directory import RunDirectory, read_csv
from reangle.experiments.training import train

# Exercises all resumable state: a GAN, dropout, and a dataset size not divisible by the batch.
STATEFUL_OVERRIDES = [
    "module.adversarial=0.1",
    "module.net.dropout=0.3",
    "data.train_size=10",
    "trainer.max_steps=9",
    "run.checkpoint_every=3",
    "run.validate_every=4",
    "logging.every=1",
]


@pytest.fixture(scope="module")
def uninterrupted_run(toy, tmp_path_factory):
    return train(toy, [*STATEFUL_OVERRIDES, f"run.dir={tmp_path_factory.mktemp('whole')}"])


def read_logged_values(run, name):
    return [(row["step"], row["value"]) for row in read_csv(run.history) if row["name"] == name]


@pytest.mark.parametrize("step", [0, 2, 3, 4, 8])
def test_resume_after_sigterm_matches_uninterrupted_run(
    toy, uninterrupted_run, step, monkeypatch, tmp_path, assert_same_weights
):
    with monkeypatch.context() as patch, pytest.raises(TrainingInterruptedError):
        patch.setenv("STOP", f"{step},{signal.SIGTERM.value}")
        train(toy, STATEFUL_OVERRIDES)
    assert RunDirectory(tmp_path / "runs/toy").record["steps"] == step + 1
    run = train(toy, STATEFUL_OVERRIDES)
    assert_same_weights(run, uninterrupted_run)
    assert read_logged_values(run, "train/loss") == read_logged_values(
        uninterrupted_run, "train/loss"
    )
    assert (
        read_logged_values(run, "val/mse")[-1]
        == read_logged_values(uninterrupted_run, "val/mse")[-1]
    )
    assert run.metrics == uninterrupted_run.metrics


@pytest.mark.parametrize("step", [1, 6])
def test_resumed_run_replays_the_same_samples(toy, step, monkeypatch, assert_same_weights):
    overrides = [*STATEFUL_OVERRIDES, "module.replay.samples=6", "module.replay.memory=14"]
    with monkeypatch.context() as patch, pytest.raises(TrainingInterruptedError):
        patch.setenv("STOP", f"{step},{signal.SIGTERM.value}")
        train(toy, overrides)
    assert_same_weights(train(toy, overrides), train(toy, [*overrides, "run.dir=uninterrupted"]))


def test_resume_after_sigkill_matches_uninterrupted_run(
    toy, uninterrupted_run, start_process, assert_same_weights
):
    process = start_process(
        "reangle",
        "train",
        toy,
        *STATEFUL_OVERRIDES,
        "data.workers=1",
        STOP=f"5,{signal.SIGKILL.value}",
    )
    process.communicate(timeout=200)  # returns when the workers have exited too
    assert process.returncode == -signal.SIGKILL
    run = train(toy, STATEFUL_OVERRIDES)
    assert_same_weights(run, uninterrupted_run)
    assert read_logged_values(run, "train/loss") == read_logged_values(
        uninterrupted_run, "train/loss"
    )


GROUP_SIGNAL_SCRIPT = """
import os, signal, sys
from reangle.errors import TrainingInterruptedError
from reangle.experiments.training import train
from reangle.lightning_modules.base import MethodModule

def signal_process_group(module, *_):
    if module.global_step == 1:
        os.killpg(0, signal.SIGUSR1)

MethodModule.on_after_backward = signal_process_group
try:
    train(sys.argv[1], sys.argv[2:])
except TrainingInterruptedError as error:
    print(error.signal_number)
"""


def test_process_group_sigusr1_saves_checkpoint_in_script_without_main_guard(toy):
    Path("script.py").write_text(GROUP_SIGNAL_SCRIPT)
    output = subprocess.check_output(
        [sys.executable, "script.py", toy, "data.workers=1"],
        start_new_session=True,
        timeout=200,
    )
    assert int(output) == signal.SIGUSR1
    assert [path.name for path in Path("runs/toy/checkpoints").iterdir()] == ["step-000000002.ckpt"]


def read_wandb_run_record(path):
    """A log has a 7-byte header. Each record has a checksum, a 2-byte length and a type."""
    data, offset = path.read_bytes(), 7
    while True:
        length = int.from_bytes(data[offset + 4 : offset + 6], "little")
        offset += 7 + length
        if (record := Record.FromString(data[offset - length : offset])).HasField("run"):
            return record.run


def test_resumed_offline_wandb_run_sets_resume_flag(toy):
    run = train(toy, ["logging.wandb=offline"])
    shutil.rmtree(run.path / "wandb")
    train(toy, ["logging.wandb=offline", "trainer.max_steps=8"])
    (record,) = map(read_wandb_run_record, run.path.glob("wandb/offline-run-*/*.wandb"))
    assert (record.run_id, record.resume) == (run.record["wandb_id"], True)


def test_train_skips_finished_run_until_limit_is_raised(toy, assert_same_weights):
    constant_schedule = "module.optimizer.schedule=constant"
    modification_time = train(toy, [constant_schedule]).model.stat().st_mtime_ns
    assert train(toy, [constant_schedule]).model.stat().st_mtime_ns == modification_time
    extended_run = train(toy, [constant_schedule, "trainer.max_steps=9"])
    reference_run = train(toy, [constant_schedule, "trainer.max_steps=9", "run.dir=whole"])
    assert_same_weights(extended_run, reference_run)
    assert extended_run.metrics == reference_run.metrics


def test_train_does_not_extend_stage_with_trained_dependent(toy):
    train(toy.with_name("staged.yaml"))
    run = train(toy.with_name("staged.yaml"), ["trainer.max_steps=8"])
    assert [stage.record["steps"] for stage in run.stages] == [6, 8]


@pytest.mark.parametrize("change", ["seed=1", "data.batch_size=2", "module.optimizer.lr=0.5"])
def test_resume_rejects_changed_config(toy, uninterrupted_run, change):
    original_config = uninterrupted_run.config
    with pytest.raises(ReangleError, match=f"trained with {change.partition('=')[0]}"):
        train(toy, [*STATEFUL_OVERRIDES, f"run.dir={uninterrupted_run.path}", change])
    assert uninterrupted_run.config == original_config


def test_resume_rejects_changed_upstream_model(toy):
    first, second = (
        train(toy.with_name("staged.yaml"), [f"seed={s}", f"run.dir={s}"]) for s in "12"
    )
    train(toy.with_name("staged.yaml"), [f"upstream.depth={first.path}"])
    with pytest.raises(ReangleError, match="built on another depth"):
        train(toy.with_name("staged.yaml"), [f"upstream.depth={second.path}"])


def test_non_finite_loss_stops_training_and_keeps_last_checkpoint(toy, tmp_path):
    with pytest.raises(ReangleError, match=r"step 6: non-finite loss \(image"):
        train(toy, [*STATEFUL_OVERRIDES, "module.nan_at=5"])
    (checkpoint,) = list_checkpoints(tmp_path / "runs/toy/checkpoints")
    state = torch.load(checkpoint, weights_only=True)
    assert state["global_step"] == 3
    assert all(tensor.isfinite().all() for tensor in state["state_dict"].values())


def test_train_rejects_locked_run_directory(toy, tmp_path):
    with RunDirectory(tmp_path / "runs/toy").lock(), pytest.raises(ReangleError, match="another"):
        train(toy)


def test_resume_rejects_checkpoint_with_pickled_code(toy, tmp_path):
    class CodeExecutingPayload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"state_dict": CodeExecutingPayload()}, list_checkpoints(train(toy).checkpoints)[-1])
    with pytest.raises(ReangleError, match="more than tensors"):
        train(toy, ["trainer.max_steps=9"])
    assert not (tmp_path / "ran").exists()
