import shutil
from pathlib import Path

import pytest
import torch

from reangle.errors import ReangleError
from reangle.experiments.engine.run_directory import RunDirectory, hash_file, read_csv
from reangle.experiments.evaluation import evaluate
from reangle.experiments.preparing import prepare
from reangle.experiments.training import train
from reangle.lightning_modules.base import MethodModule
from reangle.weights import read_weights

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def staged_run(toy, tmp_path_factory):
    directory = tmp_path_factory.mktemp("staged")
    return train(toy.with_name("staged.yaml"), [f"run.dir={directory}", "module.width=6"])


def read_history(run, name):
    return {int(r["step"]): float(r["value"]) for r in read_csv(run.history) if r["name"] == name}


def test_train_reduces_error_and_writes_complete_run_directory(toy):
    run = train(toy, ["trainer.max_steps=40", "run.validate_every=10"])
    errors = read_history(run, "val/mse")
    assert list(errors) == [10, 20, 30, 40]
    assert errors[40] < 0.7 * errors[10]
    assert [run.record[key] for key in ("steps", "samples", "world_size")] == [40, 160, 1]
    assert run.config["module"]["net"]["width"] == 4
    assert len(read_csv(run.path / "samples.csv")) == 7
    assert {"test.png", "val-0000040.png"} < {path.name for path in run.panels.iterdir()}


def test_gan_step_consumes_one_batch(toy):
    run = train(toy, ["module.adversarial=0.1"])
    assert (run.record["steps"], run.record["samples"]) == (6, 24)
    assert list(read_history(run, "train/discriminator_fake")) == [2, 4, 6]


def test_learning_rate_schedule_follows_time_limit(toy, monkeypatch):
    ticks = iter(range(10_000))
    clock = type("Clock", (), {"perf_counter": lambda: next(ticks)})
    monkeypatch.setattr("reangle.callbacks.throughput.time", clock)
    overrides = ["trainer.max_minutes=0.5", "logging.every=1", "module.optimizer.warmup=0"]
    run = train(toy, [*overrides, "run.validate_every=3", "run.checkpoint_every=2"])
    # The first step takes one tick, and each later one a tick of waiting and a tick of work.
    assert (run.record["steps"], run.record["training_seconds"]) == (16, 31)
    assert run.record["data_wait"] == 15 / 31
    assert read_history(run, "train/lr")[9] == pytest.approx(1e-2 / 2)


def test_staged_run_has_last_stage_results_and_total_cost(staged_run):
    depth, paint = staged_run.stages
    assert staged_run.metrics == paint.metrics
    assert hash_file(staged_run.model) == hash_file(paint.model)
    assert staged_run.record["samples"] == 48
    assert paint.record["upstream"]["depth"]["sha256"] == hash_file(depth.model)


def test_train_skips_provided_upstream_stage(toy, staged_run, assert_same_weights):
    run = train(toy.with_name("staged.yaml"), [f"upstream.depth={staged_run.path}"])
    assert not (run.path / "depth").exists()
    assert_same_weights(run, staged_run)


def test_train_rejects_missing_upstream(toy):
    with pytest.raises(ReangleError, match=r"upstream\.depth=RUN"):
        train(toy, [f"module.name={toy.parent}/my_method.py:Paint"])


def test_stored_config_reproduces_weights(staged_run, assert_same_weights):
    assert_same_weights(train(staged_run.path / "config.yaml", ["run.dir=again"]), staged_run)


def test_evaluate_scores_copied_run_without_upstream(toy):
    run = train(toy.with_name("staged.yaml"))
    scores = run.metrics
    shutil.copytree(run.path / "paint", "elsewhere")
    shutil.rmtree(run.path)
    assert evaluate("elsewhere").metrics == scores


def test_scores_do_not_depend_on_batch_size_or_workers(staged_run):
    rescored_run = evaluate(staged_run, ["data.batch_size=3", "data.workers=1", "run.dir=again"])
    assert rescored_run.metrics == pytest.approx(staged_run.metrics, rel=1e-5)
    assert rescored_run.record["test"]["fingerprint"] == staged_run.record["test"]["fingerprint"]


def test_fingerprint_depends_on_test_data_but_not_seed(toy, staged_run):
    reseeded = train(toy, ["seed=1"]).record["test"]["fingerprint"]
    shifted = evaluate(staged_run, ["data.shift=2", "run.dir=shifted"]).record["test"][
        "fingerprint"
    ]
    assert reseeded == staged_run.record["test"]["fingerprint"] != shifted


def test_evaluate_scores_run_trained_without_test(toy, staged_run):
    run = train(toy.with_name("staged.yaml"), ["module.width=6", "run.test=false"])
    assert run.metrics == {}
    assert evaluate(run).metrics == staged_run.metrics


@pytest.mark.parametrize("source", ["", "model.safetensors"])
def test_init_loads_each_stage_from_run_or_model_file(toy, staged_run, source, assert_same_weights):
    overrides = ["module.width=6", "module.optimizer.lr=1e-9", "seed=7"]
    run = train(toy.with_name("staged.yaml"), [f"init={staged_run.path / source}", *overrides])
    assert_same_weights(run, staged_run, 1e-6)


def test_init_preserves_trained_upstream_weights(toy, staged_run):
    run = train(toy.with_name("staged.yaml"), [f"init={staged_run.path}", "module.width=6"])
    depth, paint_weights = (read_weights(stage.model)[0] for stage in run.stages)
    assert all(
        torch.equal(tensor, paint_weights[f"depth.{name}"]) for name, tensor in depth.items()
    )


def test_init_rejects_mismatched_architecture(toy, staged_run):
    with pytest.raises(ReangleError, match="does not fit ToyNet"):
        train(toy.with_name("staged.yaml"), [f"init={staged_run.path}"])


@pytest.mark.parametrize(
    "path_template", ["{here}/download/surprise.py", "{here}/beside.py", "beside.py"]
)
def test_evaluate_does_not_import_untrusted_code(toy, path_template):
    run = RunDirectory(Path(shutil.copytree(train(toy).path, "download")))
    file = Path(path_template.format(here=Path.cwd()))
    file.write_text("open('ran', 'w')")
    config = run.config
    config["module"]["name"] = f"{file}:Module"
    run.write_config(config)
    with pytest.raises(ReangleError, match="if you trust it"):
        evaluate(run)
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["config.yaml", "metrics.json", "checkpoints/step-1.ckpt"])
def test_train_does_not_overwrite_user_files(toy, name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine")
    with pytest.raises(ReangleError, match="would replace"):
        train(toy, ["run.dir=."])
    assert Path(name).read_text() == "mine"


def test_train_creates_one_offline_wandb_run_for_all_stages(toy):
    runs = [
        train(toy.with_name("staged.yaml"), ["logging.wandb=offline", f"run.dir={name}"])
        for name in "ab"
    ]
    ids = [[f.stem for f in run.path.glob("wandb/offline-run-*/*.wandb")] for run in runs]
    assert ids == [[f"run-{run.record['wandb_id']}"] for run in runs]
    assert ids[0] != ids[1]


@pytest.mark.parametrize(
    "overrides",
    [
        ["trainer.precision=bf16", "trainer.channels_last=true"],
        pytest.param(["trainer.accelerator=cuda"], marks=needs_gpu),
        pytest.param(["trainer.accelerator=cuda", "trainer.compile=true"], marks=needs_gpu),
    ],
)
def test_speed_options_keep_scores_within_tolerance(toy, overrides):
    baseline_run = train(toy, ["module.adversarial=0.1", "run.dir=plain"])
    optimized_run = train(toy, ["module.adversarial=0.1", *overrides])
    assert optimized_run.metrics["mse"] != baseline_run.metrics["mse"]
    assert optimized_run.metrics["mse"] == pytest.approx(baseline_run.metrics["mse"], rel=0.1)


def test_only_prepare_and_a_fresh_run_load_pretrained_weights(toy, monkeypatch):
    calls = []
    monkeypatch.setattr(MethodModule, "load_pretrained", lambda _: calls.append("backbone"))
    monkeypatch.setattr(MethodModule, "loss_networks", lambda _: calls.append("loss") or {})
    staged_preset = toy.with_name("staged.yaml")
    prepare(staged_preset)
    assert calls == ["backbone", "loss"] * 2
    assert not Path("runs").exists()
    calls.clear()
    train(toy)
    evaluate(train(toy, ["trainer.max_steps=7"]))
    assert calls == ["backbone", "loss", "loss"]


def test_checkpoint_excludes_frozen_loss_network(toy, monkeypatch):
    network = torch.nn.Linear(1000, 1000)
    monkeypatch.setattr(MethodModule, "loss_networks", lambda _: {"large": network})
    (checkpoint,) = train(toy).checkpoints.iterdir()
    assert checkpoint.stat().st_size < 100_000
    assert not (network.training or network.weight.requires_grad)


def test_lpips_scores_first_samples_regardless_of_batch_size(staged_run):
    overrides = ["metrics.lpips=vgg", "metrics.lpips_samples=3", "data.batch_size=2"]
    run = evaluate(staged_run, [*overrides, "run.dir=scored"])
    values = [float(row["lpips_vgg"]) for row in read_csv(run.path / "samples.csv")]
    assert [value > 0 for value in values] == [True] * 3 + [False] * 4
    assert run.metrics["lpips_vgg"] == pytest.approx(sum(values[:3]) / 3)
