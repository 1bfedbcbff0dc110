"""Train one stage, from the start or from its last checkpoint."""

import dataclasses
import logging
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger

from reangle.callbacks.averaging import WeightAverage
from reangle.callbacks.checkpoints import (
    AtomicCheckpointIO,
    Checkpoints,
    StepSeeds,
    list_checkpoints,
)
from reangle.callbacks.limit import TrainingLimit
from reangle.callbacks.losses import LossLog
from reangle.callbacks.metrics import MetricsCallback
from reangle.callbacks.panels import ImagePanels
from reangle.callbacks.progress import Progress
from reangle.callbacks.selection import BestCheckpoint
from reangle.callbacks.throughput import Throughput
from reangle.datamodules.base import SampleDataModule, require_divisible_batch
from reangle.errors import ReangleError
from reangle.experiments.config.schema import Experiment
from reangle.experiments.engine.builders import (
    build_data,
    build_module,
    describe_upstream,
    load_initial_weights,
    load_upstream,
    rebuild_upstream,
)
from reangle.experiments.engine.distributed import DistributedContext
from reangle.experiments.engine.extensions import build_callbacks, build_profiler
from reangle.experiments.engine.loggers import HistoryLogger
from reangle.experiments.engine.provenance import record_inputs
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.experiments.engine.trainer import (
    apply_optimizations,
    build_trainer,
    configure_runtime,
    describe_hardware,
    get_training_precision,
    get_worker_count,
    may_leave_parameters_unused,
)
from reangle.lightning_modules.base import MethodModule
from reangle.weights import save_model
from reangle.workers import prepare_workers

log = logging.getLogger(__name__)


def fit_stage(
    experiment: Experiment,
    run: RunDirectory,
    context: DistributedContext,
    loggers: Sequence[Logger],
) -> None:
    """Train to the stage's limit and save its model. Do nothing if it has already finished."""
    config = experiment.trainer
    require_divisible_batch(experiment.data["batch_size"], context.world_size)
    throughput = Throughput(experiment.data["batch_size"] * config.accumulate_grad_batches)
    limit = TrainingLimit(throughput, config.max_steps, config.max_minutes)
    record, checkpoints = context.run_on_rank_zero(
        lambda: (run.record, list_checkpoints(run.checkpoints))
    )
    checkpoint = checkpoints[-1] if checkpoints else None
    if record.get("finished"):
        throughput.steps, throughput.seconds = record["steps"], record["training_seconds"]
        if limit.is_exhausted or record.get("stopped_early"):
            if context.is_rank_zero:
                _warn_finished(run, throughput.steps, record.get("stopped_early", False))
            return
        if checkpoint is None:
            raise ReangleError(
                f"{run.path}: has no checkpoint left; set another run.dir, with init={run.path}"
            )
    if checkpoint is not None:
        callback_states = AtomicCheckpointIO().load_checkpoint(checkpoint)["callbacks"]
        throughput.load_state_dict(callback_states[throughput.state_key])

    def record_progress() -> None:
        run.update_record(
            steps=throughput.steps,
            samples=throughput.steps * throughput.batch_size,
            training_seconds=throughput.seconds,
            data_wait=throughput.compute_rates()["data_wait"],
        )

    with configure_runtime(experiment, context):
        data = build_data(experiment)
        data.workers = get_worker_count(experiment, context)
        data.overfit_batches = config.overfit_batches
        if data.workers:
            prepare_workers()
        module = _initialize_module(experiment, run, checkpoint)
        apply_optimizations(module, experiment, context)
        data.ensure_caches()
        has_validation = _check_validation_data(experiment, data)
        user_callbacks = build_callbacks(config)
        context.run_on_rank_zero(
            lambda: _record_start(experiment, run, context, is_new_run=checkpoint is None)
        )
        context.run_on_rank_zero(lambda: record_inputs(run, experiment, data))
        metrics = MetricsCallback()
        average = WeightAverage(config.ema_decay) if config.ema_decay else None
        best = _build_best_checkpoint(experiment, run, throughput)
        reads_validation = has_validation and bool(best or user_callbacks)
        # `best` saves the averaged weights, so it precedes `average`, which restores the trained
        # ones. `Checkpoints` saves the state of every callback before it.
        callbacks: list[pl.Callback] = [
            throughput,
            limit,
            StepSeeds(experiment.seed),
            LossLog(limit, experiment.logging.every),
            metrics,
            ImagePanels(run.panels, experiment.logging.pictures),
            *user_callbacks,
            *filter(None, [best, average]),
            Checkpoints(
                run.checkpoints,
                limit,
                experiment.run.checkpoint_every,
                record_progress,
                experiment.run.validate_every if reads_validation else None,
            ),
        ]
        if experiment.logging.progress_bar:
            callbacks.append(Progress(experiment.name, limit))
        if context.is_rank_zero:
            loggers = [HistoryLogger(run.history, throughput), *loggers]
        trainer = build_trainer(
            experiment,
            context,
            callbacks,
            loggers,
            get_training_precision(experiment, context),
            may_leave_parameters_unused(experiment, module),
            # Under manual optimisation, Lightning counts each optimiser's steps.
            max_steps=(module.automatic_optimization and config.max_steps) or -1,
            limit_val_batches=None if has_validation else 0,
            profiler=build_profiler(config, run.path),
        )
        if limit.is_exhausted or (best and best.has_stalled):
            # Interrupted after the last step, before the model was saved.
            trainer.validate(module, datamodule=data, ckpt_path=checkpoint, verbose=False)
        else:
            trainer.fit(module, datamodule=data, ckpt_path=checkpoint)

    def save_results() -> None:
        results: dict[str, Any] = {"validation": metrics.result.means if metrics.result else {}}
        if best:
            best.restore_weights(module)
            results = {"validation": best.scores, "best_step": best.step}
        elif average:
            average.apply_average(module)
        save_model(module.saved_model, run.model, quantize=experiment.run.quantize)
        record_progress()
        run.update_record(finished=True, stopped_early=not limit.is_exhausted, **results)

    context.run_on_rank_zero(save_results)


def _warn_finished(run: RunDirectory, step: int, has_stopped_early: bool) -> None:
    remedy = (
        "it stopped early, so start another run.dir with init="
        if has_stopped_early
        else "raise trainer.max_steps or trainer.max_minutes, or set another run.dir"
    )
    log.warning(
        "%s: already finished at step %d, so it is not trained again; %s", run.path, step, remedy
    )


def _check_validation_data(experiment: Experiment, data: SampleDataModule) -> bool:
    """Return whether the val split has samples. Raise if it has none for `trainer.monitor`."""
    if data.size("val") != 0:
        return True
    if monitor := experiment.trainer.monitor:
        raise ReangleError(f"trainer.monitor={monitor}: the val split is empty; add more data")
    log.warning("%s: the val split is empty; skipping validation", experiment.name)
    return False


def _build_best_checkpoint(
    experiment: Experiment, run: RunDirectory, throughput: Throughput
) -> BestCheckpoint | None:
    config = experiment.trainer
    if config.monitor is None:
        return None
    return BestCheckpoint(
        run.checkpoints / "best.ckpt",
        throughput,
        config.monitor,
        config.monitor_mode,
        experiment.run.validate_every,
        config.early_stop_after,
    )


def _initialize_module(
    experiment: Experiment, run: RunDirectory, checkpoint: Path | None
) -> MethodModule:
    is_new_run = checkpoint is None
    upstream = load_upstream(experiment) if is_new_run else rebuild_upstream(run.record)
    module = build_module(experiment, upstream)
    module.initial_weight_sample = None  # so that `Trainer.fit` loads no pretrained weights
    if is_new_run and experiment.init is None:
        module.load_pretrained()
    elif is_new_run:
        load_initial_weights(module, experiment)
    return module


def _record_start(
    experiment: Experiment, run: RunDirectory, context: DistributedContext, is_new_run: bool
) -> None:
    run.update_record(
        name=experiment.name,
        code_version=version("reangle"),
        seed=experiment.seed,
        world_size=context.world_size,
        hardware=describe_hardware(context),
        finished=False,
    )
    if is_new_run:
        upstream = describe_upstream(experiment)
        run.update_record(steps=0, samples=0, training_seconds=0.0, upstream=upstream)
    run.write_config(dataclasses.asdict(experiment))
    run.delete_scores()
