"""`reangle reproduce`: train every run of a paper's table and write the report."""

import dataclasses
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from reangle.errors import ReangleError
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.config.schema import LoggingConfig, Plan, RunConfig
from reangle.experiments.config.table_file import plan_table
from reangle.experiments.engine.distributed import read_launcher_variables
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.experiments.report import check_report_paths, write_report
from reangle.experiments.reporting.comparison import Comparison, Row
from reangle.experiments.training import train
from reangle.stored_code import SNAPSHOT_FILE_PATTERNS

# run.json is copied last, because it marks the directory as a run.
_STAGE_FILES = (
    *SNAPSHOT_FILE_PATTERNS,
    "**/*.png",
    "*/*.ckpt",
    "*.csv",
    "*.safetensors",
    "*.yaml",
    "inputs.json",
    "metrics.json",
    "run.json",
)


def reproduce(name: str | Path, overrides: Iterable[str] = ()) -> tuple[Comparison, Path]:
    """Train and score the table's missing runs. Return the comparison and the report's path."""
    table, directory, jobs = plan_table(name, overrides)
    if read_launcher_variables():
        raise ReangleError(
            "reproduce cannot run under a launcher; set trainer.devices or use --list"
        )
    plans = [compose_plan(job.preset, job.overrides) for job in jobs]
    if not all(plan.stages[-1].run.test for plan in plans):
        raise ReangleError("run.test=false: expected true; use --list to run jobs without testing")
    check_report_paths(directory / "report.html")  # fail before training
    rows: dict[str, Row] = {}
    for index, (job, plan) in enumerate(zip(jobs, plans, strict=True)):
        print(f"{job.label}, seed {plan.stages[-1].seed}", flush=True)
        _reuse_first_stage(plan, plans[:index])
        run = train(job.preset, job.overrides)
        if not run.metrics:
            raise ReangleError(f"{run.path}: has no test split to score; give more data")
        rows.setdefault(job.label, Row(job.label, [], job.row_index)).runs.append(run)
    comparison = Comparison(list(rows.values()), table.title, table.published)
    write_report(comparison, directory / "report.html", plans[0].stages[-1].logging)
    return comparison, directory / "report.html"


def _reuse_first_stage(plan: Plan, trained_plans: list[Plan]) -> None:
    """Copy the first stage from a trained plan with the same config. Both rows count its cost."""
    reset_runtime_keys = partial(dataclasses.replace, run=RunConfig(), logging=LoggingConfig())
    first_stage = reset_runtime_keys(plan.stages[0])
    destination = RunDirectory(plan.directory / first_stage.name)
    if not plan.is_staged or destination.exists():
        return
    for other in trained_plans:
        if other.is_staged and reset_runtime_keys(other.stages[0]) == first_stage:
            with destination.lock():
                destination.copy_from(
                    RunDirectory(other.directory / first_stage.name), *_STAGE_FILES
                )
            return
