"""The runner's Trainer options, and plain LightningModules under the runner."""

import re
import signal
from pathlib import Path

import pytest
import torch
from torch.utils.data import default_collate

from reangle.errors import ReangleError, TrainingInterruptedError
from reangle.experiments.building import build_stage
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.run_directory import read_csv
from reangle.experiments.evaluation import evaluate
from reangle.experiments.report import compare
from reangle.experiments.training import train
from reangle.inference.predictor import Predictor
from reangle.weights import read_weights

GUIDES = Path(__file__).parents[3] / "docs/guides"
CONSTANT_RATE = "module.optimizer.schedule=constant"
# Maximising the error of a converging run makes its first validation the best one.
WORST_FIRST = ["trainer={monitor: val/mse, monitor_mode: max}", "run.validate_every=2"]


def read_history(run, name):
    return [(int(r["step"]), float(r["value"])) for r in read_csv(run.history) if r["name"] == name]


def test_accumulation_matches_a_larger_batch(toy, assert_same_weights):
    shared = ["run.validate_every=4", "run.test=false"]
    whole = train(toy, [*shared, "run.dir=whole"])
    run = train(toy, [*shared, "data.batch_size=2", "trainer.accumulate_grad_batches=2"])
    assert_same_weights(run, whole, 1e-5)
    assert (run.record["steps"], run.record["samples"]) == (6, 24)
    for name in ("train/loss", "train/image", "train/lr", "val/mse"):
        assert dict(read_history(run, name)) == pytest.approx(dict(read_history(whole, name)), 1e-4)


def test_sgd_overfitting_and_weight_average_match_reference_loop(toy):
    optimizer = "module.optimizer={class_path: torch.optim.SGD, init_args: {momentum: 0.5}}"
    overrides = [optimizer, CONSTANT_RATE, "trainer={ema_decay: 0.6, overfit_batches: 2}"]
    module, data = build_stage(toy, overrides)
    reference, average = torch.optim.SGD(module.parameters(), 0.01, momentum=0.5), {}
    for step, weight in enumerate([1, 0.5, 0.4, 0.4, 0.4, 0.4]):
        batch = default_collate([data.sample("train", step % 2 * 4 + i) for i in range(4)])
        reference.zero_grad()
        module.losses(batch, module(batch))["image"].backward()
        reference.step()
        for name, value in module.model.state_dict().items():
            average[name] = weight * value + (1 - weight) * average.get(name, 0)
    run = train(toy, [*overrides, "run.validate_every=2"])
    torch.testing.assert_close(read_weights(run.model)[0], average)


def test_early_stopping_saves_the_best_weights(toy, assert_same_weights):
    overrides = [CONSTANT_RATE, "trainer.ema_decay=0.5"]
    stopping = [*overrides, *WORST_FIRST, "trainer.early_stop_after=2"]
    run = train(toy, [*stopping, "trainer.max_steps=20"])
    assert (run.record["steps"], run.record["best_step"]) == (6, 2)
    assert run.record["validation"]["mse"] == read_history(run, "val/mse")[0][1]
    assert_same_weights(run, train(toy, [*overrides, "trainer.max_steps=2", "run.dir=short"]))
    assert train(toy, [*stopping, "trainer.max_steps=30"]).record["steps"] == 6
    best = type(build_stage(toy)[0]).load_from_checkpoint(run.checkpoints / "best.ckpt")
    torch.testing.assert_close(best.model.state_dict(), read_weights(run.model)[0])


@pytest.mark.parametrize("selection", [[], [*WORST_FIRST, "trainer.early_stop_after=2"]])
def test_resume_with_trainer_options_is_exact(toy, selection, monkeypatch, assert_same_weights):
    overrides = [
        "trainer={accumulate_grad_batches: 2, ema_decay: 0.9, max_steps: 8}",
        "module={net: {dropout: 0.3}, replay: {samples: 2, memory: 12}}",
        "run.test=false",
        "logging.every=1",
        *selection,
    ]
    whole = train(toy, [*overrides, "run.dir=whole"])
    for step in (1, 2, whole.record["steps"] - 1):
        with monkeypatch.context() as patch, pytest.raises(TrainingInterruptedError):
            patch.setenv("STOP", f"{step},{signal.SIGTERM.value}")
            train(toy, overrides)
    run = train(toy, overrides)
    assert_same_weights(run, whole)
    assert read_history(run, "train/loss") == read_history(whole, "train/loss")
    assert dict(read_history(run, "val/mse")) == dict(read_history(whole, "val/mse"))
    assert run.record["validation"] == whole.record["validation"]


def test_guide_options_train_with_profiler_and_fp16(toy):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    text = (GUIDES / "training.md").read_text("utf-8").partition("## Trainer options")[2]
    config = re.search(r"```yaml\n(.*?)```", text, re.S)[1]
    Path("options.yaml").write_text(config.replace("vsap_mf", str(toy)))
    run = train("options.yaml", ["trainer={profiler: simple, precision: 16, max_steps: 2}"])
    events = EventAccumulator(str(run.path / "tensorboard/version_0")).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [2]
    assert {"val/mse", "lr-SGD/model"} <= set(events.Tags()["scalars"])
    assert [event.value for event in events.Scalars("test/mse")] == [
        pytest.approx(run.metrics["mse"])
    ]
    assert "training_step" in (run.path / "profile/fit-simple.txt").read_text()
    assert torch.load(run.checkpoints / "best.ckpt")["MixedPrecision"]["scale"] > 1


def test_reading_a_run_imports_none_of_its_class_paths(toy, monkeypatch):
    run = train(toy)
    Path("side_effect.py").write_text("open('imported', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    config, entry = run.config, {"class_path": "side_effect.Class"}
    config["trainer"] |= {"callbacks": [entry], "loggers": [entry]}
    config["module"]["optimizer"] |= entry
    run.write_config(config)
    assert evaluate(run).metrics["mse"] > 0
    compare([run], Path("report.html"), "disabled")
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.monitor=test/mse", "expected a validation metric"),
        ("trainer.monitor=val/msee", "expected one of val/mse"),
        ("trainer.early_stop_after=2", "expected trainer.monitor"),
        ("trainer.strategy=fsdp", "choose one of auto, ddp"),
        ("trainer.callbacks=[Timer]", "has the entry Timer"),
        ("trainer.callbacks=[{class_path: torch.Missing}]", "cannot be imported"),
        ("trainer.loggers=[{class_path: torch.Tensor}]", "expected a subclass of Logger"),
        ("module.optimizer.init_args.momentum=1", "cannot construct AdamW"),
    ],
)
def test_invalid_option_names_its_key(toy, override, message):
    with pytest.raises(ReangleError, match=message):
        train(toy, [override])


def write_plain_config(toy, class_name):
    """Write the guide's config for a plain module, on the toy data."""
    config = re.findall(r"```yaml\n(.*?)```", (GUIDES / "lightning.md").read_text("utf-8"), re.S)[1]
    name = f"{toy.with_name('plain_modules.py')}:{class_name}"
    config = config.replace("_views", str(toy)).replace("my_model.py:LitModel", name)
    Path("plain.yaml").write_text(config)
    return "plain.yaml"


def test_plain_module_trains_resumes_and_is_scored(toy, assert_same_weights):
    preset, overrides = write_plain_config(toy, "LitModel"), ["data.train_size=8"]
    train(preset, [*overrides, "trainer.max_steps=3"])
    run, whole = train(preset, overrides), train(preset, [*overrides, "run.dir=whole"])
    assert_same_weights(run, whole)
    assert read_weights(run.model)[0].keys() >= {"model.weight", "head.weight"}
    # Its scheduler halves the rate after each epoch of two steps.
    assert [rate for _, rate in read_history(whole, "train/lr")] == [0.05, 0.025, 0.0125]
    assert len(read_history(whole, "val/loss")) == 1
    assert 255 * run.metrics["loss"] == pytest.approx(run.metrics["l1"], rel=1e-4)
    assert evaluate(run).metrics == whole.metrics
    assert compose_plan(run.path / "config.yaml").stages[0].module["init_args"] == {"width": 16}
    assert (run.path / "code_snapshot/module/plain_modules.py").is_file()
    for trust_code in (False, True):
        with pytest.raises(ReangleError, match="LitModel is a plain LightningModule"):
            Predictor(run.path, trust_code=trust_code)


def test_manually_optimised_module_takes_one_batch_per_step(toy):
    run = train(write_plain_config(toy, "TwoOptimizerModel"), ["logging.progress_bar=true"])
    assert (run.record["steps"], run.record["samples"]) == (6, 24)
    checkpoint = torch.load(run.checkpoints / "step-000000006.ckpt")
    assert [state["state"][0]["step"] for state in checkpoint["optimizer_states"]] == [6, 6]
