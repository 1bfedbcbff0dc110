"""The modules in a plain Trainer. Run as a script, this file is rank 1 of the two-process test."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments.lightning import find_free_network_port
from pytorch_lightning.callbacks import (
    EarlyStopping,
    EMAWeightAveraging,
    LearningRateMonitor,
    ModelCheckpoint,
)
from pytorch_lightning.loggers import CSVLogger

from reangle.callbacks.metrics import MetricsCallback
from reangle.errors import ReangleError
from reangle.experiments.building import build_stage
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.config.schema import TrainerConfig
from reangle.experiments.engine.distributed import launch_processes
from reangle.experiments.engine.fit import fit_stage
from reangle.experiments.engine.run_directory import RunDirectory, read_csv
from reangle.experiments.evaluation import evaluate_stage
from reangle.lightning_modules.depth import DepthModule
from reangle.lightning_modules.ego import EgoDPModule
from reangle.lightning_modules.flow_mask import FlowMaskModule
from reangle.lightning_modules.trainer_checks import check_trainer

GUIDE = Path(__file__).parents[2] / "docs/guides/lightning.md"
STEP_COUNT = 3
QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}
PRESETS = {
    "DepthModule": ("depth",),
    "FlowMaskModule": ("flow_mask", "upstream.depth=DepthModule"),
    "EgoDPModule": ("_ego", "module.name=ego_dp"),
    "RenderNetModule": ("avatar",),
}


@pytest.fixture(autouse=True)
def use_temporary_cwd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class StepRecorder(pl.Callback):
    def __init__(self):
        self.rates, self.indices = [], []

    def on_train_batch_start(self, trainer, module, batch, batch_index):
        self.indices += batch["index"].tolist()

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.rates.append(optimizer.param_groups[0]["lr"])


def assert_plain_trainer_matches_runner(context):
    for class_name, (preset, *overrides) in PRESETS.items():
        overrides += [
            "scale=smoke",
            f"run.dir={class_name}",
            f"trainer={{max_steps: {STEP_COUNT}, channels_last: false}}",
            "data={val_samples: 1, test_samples: 3}",
            "logging={every: 1, pictures: 0, progress_bar: false}",
        ]
        (stage,), run = compose_plan(preset, overrides).stages, RunDirectory(Path(class_name))
        fit_stage(stage, run, context, [])
        evaluate_stage(stage, run, context, [])

        module, data = build_stage(preset, overrides)
        assert type(module).__name__ == class_name
        recorder, metrics = StepRecorder(), MetricsCallback()
        monitor = f"val/{next(iter(run.record['validation']))}"
        checkpoint = ModelCheckpoint(f"{class_name}-plain", monitor=monitor)
        trainer = pl.Trainer(
            max_steps=STEP_COUNT,
            devices=context.world_size,
            callbacks=[metrics, recorder, checkpoint],
            **QUIET,
        )
        trainer.fit(module, data)
        rates = [float(row["value"]) for row in read_csv(run.history) if row["name"] == "train/lr"]
        assert recorder.rates == rates
        assert rates[0] < rates[2] < rates[1]
        assert checkpoint.best_model_path.endswith(f"step={STEP_COUNT}.ckpt")
        assert metrics.result.means == pytest.approx(run.record["validation"], rel=1e-3)

        loaded = type(module).load_from_checkpoint(checkpoint.best_model_path, weights_only=True)
        (scores,) = trainer.test(loaded, data, verbose=False)
        assert scores == pytest.approx({f"test/{k}": v for k, v in run.metrics.items()}, rel=1e-3)
        if context.world_size > 1 and class_name != "DepthModule":
            continue  # the base DataModule does the sharding
        indices = [i for batch in trainer.predict(loaded, data) for i in batch["index"].tolist()]
        assert indices == data.get_evaluation_indices("test")[context.rank :: context.world_size]


def run_rank():
    with launch_processes(TrainerConfig(accelerator="cpu"), []) as context:
        assert_plain_trainer_matches_runner(context)
        return context.world_size


def test_four_modules_match_runner_on_one_process():
    assert run_rank() == 1


def test_four_modules_match_runner_on_two_processes(monkeypatch):
    torchrun_variables = {
        "TORCHELASTIC_RUN_ID": "test",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": find_free_network_port(),
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], 2),
        **dict.fromkeys(["RANK", "LOCAL_RANK", "GROUP_RANK"], 0),
    }
    for name, value in torchrun_variables.items():
        monkeypatch.setenv(name, str(value))
    environment = {**os.environ, "RANK": "1", "LOCAL_RANK": "1", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen([sys.executable, __file__], env=environment) as other_rank:
        try:
            assert run_rank() == 2
            assert other_rank.wait(timeout=100) == 0
        finally:
            other_rank.kill()


def fit_toy(toy, overrides=(), callbacks=(), ckpt_path=None, **options):
    module, data = build_stage(toy, overrides)
    recorder = StepRecorder()
    trainer = pl.Trainer(callbacks=[recorder, *callbacks], **QUIET | options)
    trainer.fit(module, data, ckpt_path=ckpt_path)
    return trainer, recorder


def test_epochs_continue_the_sample_stream_and_set_the_schedule(toy):
    _, by_steps = fit_toy(toy, ["data.train_size=10"], max_steps=6, val_check_interval=4)
    trainer, by_epochs = fit_toy(toy, ["data.train_size=10"], max_epochs=2)
    assert trainer.global_step == 6
    assert (by_epochs.rates, by_epochs.indices) == (by_steps.rates, by_steps.indices)
    assert sorted(by_epochs.indices[10:20]) == list(range(10))


@pytest.mark.parametrize("step", [3, 4])
def test_resumed_trainer_continues_samples_and_schedule(toy, step):
    checkpoint = ModelCheckpoint(".", "{step}", every_n_train_steps=1, save_top_k=-1)
    _, whole = fit_toy(toy, ["data.train_size=10"], [checkpoint], max_epochs=3)
    _, resumed = fit_toy(toy, ["data.train_size=10"], ckpt_path=f"step={step}.ckpt", max_epochs=3)
    assert (resumed.rates, resumed.indices) == (whole.rates[step:], whole.indices[4 * step :])


def test_schedule_follows_max_time(toy, monkeypatch):
    class Clock(pl.Callback):
        seconds = 0

        def on_before_backward(self, *_):
            self.seconds += 1

        def monotonic(self):
            return self.seconds

    monkeypatch.setattr("pytorch_lightning.callbacks.timer.time", clock := Clock())
    _, recorder = fit_toy(toy, ["module.optimizer.warmup=0"], [clock], max_time={"seconds": 3})
    assert recorder.rates == pytest.approx([0.01, 0.0075, 0.0025])


def test_cosine_schedule_requires_a_limit(toy):
    with pytest.raises(ReangleError, match="expected a Trainer with max_steps"):
        fit_toy(toy, max_epochs=-1)


def test_overfit_batches_repeats_samples(toy):
    _, recorder = fit_toy(toy, max_epochs=2, overfit_batches=2)
    assert recorder.indices == 2 * list(range(8))


def test_losses_rates_and_scores_reach_logger_and_early_stopping(toy):
    callbacks = [MetricsCallback(), LearningRateMonitor(), EarlyStopping("val/mse", 1e9, 1)]
    options = {"logger": CSVLogger("."), "log_every_n_steps": 1, "val_check_interval": 2}
    trainer, recorder = fit_toy(toy, callbacks=callbacks, max_steps=9, **options)
    rows = read_csv(Path(trainer.log_dir, "metrics.csv"))
    assert [row["step"] for row in rows if row["train/image"]] == list("0123")
    assert [row["step"] for row in rows if row["val/mse"]] == list("24")
    rates = {row["step"]: float(rate) for row in rows if (rate := row["lr-AdamW/model"])}
    assert list(rates.values()) == recorder.rates
    assert trainer.validate(datamodule=trainer.datamodule, verbose=False)[0]["val/mse"] > 0


@pytest.mark.parametrize("has_loaded_weights", [False, True])
def test_fit_loads_pretrained_weights_only_over_initial_ones(toy, has_loaded_weights):
    (module, data), calls = build_stage(toy), []
    module.load_pretrained = lambda: calls.append("loaded")
    if has_loaded_weights:
        module.model.load_state_dict(build_stage(toy, ["seed=1"])[0].model.state_dict())
    for _ in range(2):
        pl.Trainer(max_steps=1, **QUIET).fit(module, data)
    assert calls == ([] if has_loaded_weights else ["loaded"])


@pytest.mark.parametrize(
    ("module_class", "config", "message"),
    [
        (DepthModule, {"model": {"size": 48}, "sise": 1}, "module.sise"),
        (DepthModule, DepthModule.Config(), r"module\.model\.size=.* set it"),
        (DepthModule, {}, r"module\.model\.size"),
        (FlowMaskModule, {"size": 48}, "upstream.depth: missing"),
    ],
)
def test_constructor_names_the_invalid_key(module_class, config, message):
    with pytest.raises(ReangleError, match=message):
        module_class(config, {})


def test_check_trainer_rejects_options_that_damage_the_model():
    module = EgoDPModule({}, {})
    with pytest.raises(ReangleError, match="TimmSyncBatchNorm"):
        check_trainer(pl.Trainer(strategy="ddp", sync_batchnorm=True, **QUIET), module)
    with pytest.raises(ReangleError, match=r"trainer\.ema_decay"):
        check_trainer(pl.Trainer(callbacks=[EMAWeightAveraging()], **QUIET), module)


def read_code_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE.read_text("utf-8"), re.M | re.S)


def test_guide_trainer_example_runs():
    exec(read_code_blocks("python")[0], variables := {})
    assert variables["scores"]["test/depth_l1_mm"] > 0
    assert variables["predictions"][0]["depth"].shape == (2, 1, 48, 48)


def test_guide_cli_example_runs(monkeypatch, capsys):
    Path("cli.py").write_text(read_code_blocks("python")[1])
    Path("fit.yaml").write_text(read_code_blocks("yaml")[0])
    monkeypatch.setattr(os, "environ", os.environ.copy())  # `seed_everything` sets variables
    for command in read_code_blocks("sh")[0].splitlines():
        overrides = ["--trainer.max_steps=1", "--data.config.workers=0"]
        monkeypatch.setattr(sys, "argv", [*shlex.split(command)[1:], *overrides])
        runpy.run_path("cli.py")
    checkpoint = torch.load("checkpoints/best.ckpt", weights_only=True)
    (best,) = (state for key, state in checkpoint["callbacks"].items() if "Checkpoint" in key)
    assert f"{best['best_model_score']:.3f}"[:-1] in capsys.readouterr().out
    assert DepthModule.load_from_checkpoint("checkpoints/best.ckpt").model.config.size == 64


if __name__ == "__main__":
    run_rank()
