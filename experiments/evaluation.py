"""`reangle evaluate`: score a run's model on the test split."""

import dataclasses
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger

from reangle.callbacks.checkpoints import StoppableTest
from reangle.callbacks.metrics import MetricsCallback
from reangle.callbacks.panels import ImagePanels
from reangle.callbacks.progress import Progress
from reangle.callbacks.sample_details import SampleDetails
from reangle.errors import ReangleError
from reangle.experiments.config.compose import fill_missing_keys
from reangle.experiments.config.schema import Experiment
from reangle.experiments.config.sources import flatten_config
from reangle.experiments.engine.builders import (
    build_data,
    build_module,
    load_state,
    rebuild_upstream,
)
from reangle.experiments.engine.distributed import DistributedContext, launch_processes
from reangle.experiments.engine.provenance import INPUTS_FILE
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.experiments.engine.stored_config import load_stored_experiment
from reangle.experiments.engine.trainer import build_trainer, configure_runtime, get_worker_count
from reangle.lightning_modules.base import MethodModule
from reangle.stored_code import SNAPSHOT_FILE_PATTERNS
from reangle.user_code import unload_modified_code
from reangle.weights import read_weights

_SCORE_FILES = (
    "samples.csv",
    "sample_details.csv",
    "metrics.json",
    "panels/test.png",
    "panels/test/*.png",
)


def evaluate(
    path: str | os.PathLike[str], overrides: Iterable[str] = (), *, trust_code: bool = False
) -> RunDirectory:
    """Score a run's last stage. The scores replace the run's own, or go to a copy at `run.dir`.

    `trust_code` executes the Python code stored in the run.
    """
    overrides = list(overrides)
    unload_modified_code()
    source = RunDirectory.open(path)
    if not source.stages[-1].record.get("finished"):
        raise ReangleError(f"{source.path}: has not finished training; repeat its command first")
    experiment = load_stored_experiment(source.stages[-1], overrides, trust_code=trust_code)
    is_copy = Path(str(experiment.run.dir)) != source.stages[-1].path.resolve()
    run = RunDirectory(Path(str(experiment.run.dir))) if is_copy else source
    arguments = ["evaluate", str(source.path), *overrides, *["--trust-code"] * trust_code]
    with launch_processes(experiment.trainer, arguments) as context, ExitStack() as stack:

        def open_run() -> None:
            stack.enter_context(run.lock())
            if is_copy:
                _copy_run(source, run)

        context.run_on_rank_zero(open_run)
        evaluate_stage(experiment, run.stages[-1], context, [])
        if run.stages != [run]:
            context.run_on_rank_zero(lambda: publish_last_stage(run))
    return run


def evaluate_stage(
    experiment: Experiment,
    run: RunDirectory,
    context: DistributedContext,
    loggers: Sequence[Logger],
) -> None:
    """Score the saved model file, so that the scores include any quantisation."""
    module = build_module(experiment, rebuild_upstream(run.record))
    if "predictions" not in run.record:
        load_state(module.saved_model, read_weights(run.model)[0], run.model)
    score_module(module, experiment, run, context, loggers)


def score_module(
    module: MethodModule,
    experiment: Experiment,
    run: RunDirectory,
    context: DistributedContext,
    loggers: Sequence[Logger],
) -> None:
    """Score `module` on the test split in float32, and write the results to `run`."""
    data = build_data(experiment)
    data.workers = get_worker_count(experiment, context)
    metrics = MetricsCallback(experiment.metrics.lpips, experiment.metrics.lpips_samples)
    panels = ImagePanels(run.panels, experiment.logging.pictures)
    details = SampleDetails(run.path, experiment.logging.pictures)
    callbacks: list[pl.Callback] = [metrics, panels, details, StoppableTest()]
    if experiment.logging.progress_bar:
        callbacks.append(Progress(experiment.name))
    with configure_runtime(experiment, context):
        data.ensure_caches()
        data.get_evaluation_indices("test")  # raises for an empty split, before Lightning starts
        trainer = build_trainer(experiment, context, callbacks, loggers, precision="32")
        trainer.test(module, datamodule=data, verbose=False)

    def write_results() -> None:
        result = metrics.result
        assert result is not None
        run.delete_scores()
        test = {"fingerprint": result.fingerprint, "samples": len(result.sample_scores)}
        run.update_record(test=test | _get_test_settings(experiment))
        run.write_scores(result.means, result.sample_scores)

    context.run_on_rank_zero(write_results)


def is_scored(run: RunDirectory, experiment: Experiment) -> bool:
    """Return whether `run` has scores for the test settings of `experiment`."""
    if not run.metrics:
        return False
    stored = fill_missing_keys(run.record["test"], experiment)
    return all(
        stored.get(key) == value
        for key, value in flatten_config(_get_test_settings(experiment)).items()
    )


def publish_last_stage(run: RunDirectory) -> None:
    """Copy the last stage's model and scores to `run`, and record the total training cost."""
    last_stage, records = run.stages[-1], [stage.record for stage in run.stages]
    run.delete_scores()
    for stale_panel in run.panels.glob("test/*.png"):
        stale_panel.unlink()
    costs = {
        k: sum(record[k] for record in records) for k in ("steps", "samples", "training_seconds")
    }
    run_fields = {key: run.record.get(key) for key in ("name", "stages", "wandb_id")}
    run.copy_from(last_stage, last_stage.model.name, *_SCORE_FILES)
    run.update_record(**last_stage.record | costs | run_fields)


def _get_test_settings(experiment: Experiment) -> dict[str, Any]:
    ignored_keys = "workers", "val_samples", "cameras_per_person"
    data = {k: v for k, v in experiment.data.items() if k not in ignored_keys}
    settings = {"assets": experiment.assets, "data": data, **dataclasses.asdict(experiment.metrics)}
    return json.loads(json.dumps(settings))  # normalise tuples to lists, as in run.json


def _copy_run(source: RunDirectory, destination: RunDirectory) -> None:
    if any(entry.name != ".lock" for entry in destination.path.iterdir()):
        raise ReangleError(f"{destination.path}: is not empty; set another run.dir")
    names = source.model.name, source.history.name, "config.yaml", INPUTS_FILE, "run.json"
    for name in (*SNAPSHOT_FILE_PATTERNS, *names):
        destination.copy_from(source, name, f"*/{name}")
