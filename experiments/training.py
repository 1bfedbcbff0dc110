"""`reangle train`: run a plan's stages in order, in one run directory."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from reangle.datamodules.base import EmptySplitError
from reangle.errors import ReangleError
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.config.schema import Experiment, Plan
from reangle.experiments.engine.builders import get_upstream_stages
from reangle.experiments.engine.code_trust import record_own_code
from reangle.experiments.engine.distributed import launch_processes
from reangle.experiments.engine.extensions import build_loggers
from reangle.experiments.engine.fit import fit_stage
from reangle.experiments.engine.loggers import create_wandb_loggers
from reangle.experiments.engine.provenance import INPUTS_FILE
from reangle.experiments.engine.resume import check_resumable
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.experiments.engine.stored_config import restore_former_values, restore_test_views
from reangle.experiments.engine.wandb_results import (
    log_input_models,
    log_output_model,
    log_sample_table,
    log_summary,
)
from reangle.experiments.engine.wandb_run import generate_wandb_id, open_wandb_run
from reangle.experiments.evaluation import evaluate_stage, is_scored, publish_last_stage
from reangle.user_code import unload_modified_code

log = logging.getLogger(__name__)

_RUN_FILES = (
    "config.yaml",
    "model.safetensors",
    "metrics.json",
    "samples.csv",
    "sample_details.csv",
    "history.csv",
    INPUTS_FILE,
)


def train(preset: str | Path, overrides: Iterable[str] = ()) -> RunDirectory:
    """Train or resume a preset or YAML file, and score it on the test split."""
    overrides = list(overrides)
    unload_modified_code()
    plan = compose_plan(preset, overrides)
    restore_test_views(plan)
    restore_former_values(plan)
    stages = connect_stages(plan)
    run, last_stage = RunDirectory(plan.directory), stages[-1]
    with (
        launch_processes(last_stage.trainer, ["train", str(preset), *overrides]) as context,
        ExitStack() as stack,
    ):

        def open_run() -> None:
            for directory in dict.fromkeys([run, *map(_get_stage_directory, stages)]):
                stack.enter_context(directory.lock())
            _initialize_run(run, plan, stages)
            for stage in stages:
                record_own_code(stage)

        context.run_on_rank_zero(open_run)
        wandb_run = None
        if context.is_rank_zero:
            wandb_run = stack.enter_context(_open_training_wandb_run(run, plan, stages))
        for index, stage in enumerate(stages):
            directory = _get_stage_directory(stage)
            prefix = "" if stage is last_stage else stage.name
            loggers = create_wandb_loggers(wandb_run, prefix, directory.history, stage.trainer)
            loggers += build_loggers(stage.trainer, directory.path)
            context.run_on_rank_zero(partial(log_input_models, wandb_run, stage, directory))
            # A later stage depends on these weights, so a higher limit must not change them.
            if not context.run_on_rank_zero(partial(_is_any_started, stages[index + 1 :])):
                fit_stage(stage, directory, context, loggers)
            elif context.is_rank_zero:
                log.warning(
                    "%s: not trained again, since a later stage builds on it", directory.path
                )
            context.run_on_rank_zero(partial(log_output_model, wandb_run, stage, directory))
            if stage.run.test and not context.run_on_rank_zero(
                partial(is_scored, directory, stage)
            ):
                try:
                    evaluate_stage(stage, directory, context, loggers)
                except EmptySplitError:
                    log.warning("%s: the test split is empty; skipping the test", stage.name)
                else:
                    context.run_on_rank_zero(
                        partial(
                            log_sample_table, wandb_run, directory, stage.logging.pictures, prefix
                        )
                    )
            if prefix:
                context.run_on_rank_zero(partial(log_summary, wandb_run, directory, prefix))
        if plan.is_staged:
            context.run_on_rank_zero(lambda: publish_last_stage(run))
        context.run_on_rank_zero(lambda: log_summary(wandb_run, run))
    return run


def connect_stages(plan: Plan) -> list[Experiment]:
    """Return the stages to train, with `upstream` resolved. Omit those given as trained runs."""
    provided_names = {name for stage in plan.stages for name in stage.upstream}
    connected: dict[str, Experiment] = {}
    for stage in plan.stages:
        if stage.name in provided_names and stage is not plan.stages[-1]:
            continue
        upstream = dict(stage.upstream)
        for name in get_upstream_stages(stage):
            if name not in upstream and name not in connected:
                raise ReangleError(
                    f"{stage.name} builds on a trained {name}: add upstream.{name}=RUN"
                )
            upstream[name] = upstream.get(name) or str(connected[name].run.dir)
        connected[stage.name] = dataclasses.replace(stage, upstream=upstream)
    return list(connected.values())


def _get_stage_directory(stage: Experiment) -> RunDirectory:
    return RunDirectory(Path(str(stage.run.dir)))


def _is_any_started(stages: list[Experiment]) -> bool:
    return any(_get_stage_directory(stage).record.get("steps") for stage in stages)


def _open_training_wandb_run(
    run: RunDirectory, plan: Plan, stages: list[Experiment]
) -> AbstractContextManager[Any]:
    """Open the W&B run. Its config has the last stage at the top level, staged or not."""
    config: dict[str, Any] = dataclasses.asdict(stages[-1]) | {"name": plan.name}
    config["run"]["dir"] = str(run.path)
    if plan.is_staged:
        config["stages"] = {stage.name: dataclasses.asdict(stage) for stage in stages}
    labels = {"name": run.path.name, "group": plan.name, "job_type": "train"}
    return open_wandb_run(
        stages[-1].logging, run.path, run.record["wandb_id"], labels, config=config
    )


def _serialize_plan(plan: Plan) -> Mapping[str, Any]:
    last_stage = plan.stages[-1]
    if not plan.is_staged:
        return dataclasses.asdict(last_stage)
    stages = {stage.name: dataclasses.asdict(stage) for stage in plan.stages}
    return {"name": plan.name, "scale": last_stage.scale, "seed": last_stage.seed, "stages": stages}


def _initialize_run(run: RunDirectory, plan: Plan, stages: list[Experiment]) -> None:
    """Check that the run can be created or resumed, then write its record."""
    stage_names = [stage.name for stage in stages] if plan.is_staged else []
    for directory in (run, *map(_get_stage_directory, stages)):
        reserved_paths = [
            *map(directory.path.joinpath, _RUN_FILES),
            directory.checkpoints,
            directory.panels,
        ]
        if not directory.exists() and any(path.exists() for path in reserved_paths):
            raise ReangleError(
                f"{directory.path}: holds files that a run would replace; set another run.dir"
            )
    has_progress = any(stage.record.get("steps") or stage.metrics for stage in run.stages)
    if has_progress and run.record.get("stages", []) != stage_names:
        raise ReangleError(f"{run.path}: holds a run with other stages; set another run.dir")
    for stage in stages:
        check_resumable(_get_stage_directory(stage), stage)
    run.update_record(name=plan.name, wandb_id=run.record.get("wandb_id") or generate_wandb_id())
    run.update_record(stages=stage_names)
    if plan.is_staged:
        run.write_config(_serialize_plan(plan))
