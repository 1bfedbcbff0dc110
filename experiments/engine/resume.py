"""Validate the config and inputs of a run that is being resumed."""

import dataclasses
from typing import Any

from reangle.errors import ReangleError
from reangle.experiments.config.compose import LIMIT_KEYS, fill_missing_keys
from reangle.experiments.config.schema import RUNTIME_KEYS, Experiment
from reangle.experiments.config.sources import flatten_config
from reangle.experiments.engine.avatar_runs import is_former_default
from reangle.experiments.engine.provenance import check_inputs
from reangle.experiments.engine.run_directory import RunDirectory, hash_file
from reangle.starters import STARTER_DIRECTORY
from reangle.weights import resolve_stage_model

RESUME_IGNORED_KEYS = (*RUNTIME_KEYS, *LIMIT_KEYS, "trainer.channels_last", "trainer.compile")


def check_resumable(run: RunDirectory, experiment: Experiment) -> None:
    """Raise if `experiment` differs from the run's config, unless the run has saved nothing."""
    record = run.record
    if not (record.get("steps") or run.metrics or any(run.checkpoints.glob("*.ckpt"))):
        return
    stored = fill_missing_keys(run.config, experiment)
    current = flatten_config(dataclasses.asdict(experiment))
    for key in {**current, **stored}:
        old = _convert_tuples_to_lists(stored.get(key))
        new = _convert_tuples_to_lists(current.get(key))
        if is_former_default(key, old, new, experiment):
            continue
        if old != new and not key.startswith(RESUME_IGNORED_KEYS):
            raise ReangleError(
                f"{run.path}: was trained with {key}={old}, not {new}; repeat its command to"
                " continue it, or set another run.dir"
            )
    for name, source in experiment.upstream.items():
        file = resolve_stage_model(source, name)
        # A release may replace the starter weights; the checkpoint has the original ones.
        is_comparable = file.is_file() and file.parent != STARTER_DIRECTORY
        if is_comparable and hash_file(file) != record["upstream"][name]["sha256"]:
            raise ReangleError(f"{run.path}: was built on another {name} than {file}; set run.dir")
    check_inputs(run, experiment)


def _convert_tuples_to_lists(value: Any) -> Any:
    """Convert tuples recursively, for comparison with values read from YAML."""
    if isinstance(value, dict):
        return {key: _convert_tuples_to_lists(item) for key, item in value.items()}
    return (
        [_convert_tuples_to_lists(item) for item in value]
        if isinstance(value, list | tuple)
        else value
    )
