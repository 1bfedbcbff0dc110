"""Load a run's stored config, for evaluation, export or resuming."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from reangle.errors import ReangleError
from reangle.experiments.config.compose import FORMER_VALUES, SECTIONS, compose_layers, compose_plan
from reangle.experiments.config.schema import Experiment, Plan
from reangle.experiments.config.sources import Layer, flatten_config, parse_override_layers
from reangle.experiments.engine.code_trust import is_own_code
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.stored_code import StoredCode, build_untrusted_code_error
from reangle.user_code import parse_source_path

log = logging.getLogger(__name__)

# Not restored, because evaluation may run on a different machine than training.
_MACHINE_KEYS = ("trainer.accelerator", "trainer.devices", "trainer.threads", "data.workers")


def load_last_experiment(
    source: str | os.PathLike[str], overrides: Sequence[str], *, trust_code: bool = False
) -> Experiment:
    """Load the last stage's config. `source` is a run directory, preset or YAML file."""
    if (run := RunDirectory(Path(source))).exists():
        return load_stored_experiment(run.stages[-1], overrides, trust_code=trust_code)
    return compose_plan(os.fspath(source), overrides).stages[-1]


def load_stored_experiment(
    run: RunDirectory,
    overrides: Sequence[str],
    excluded_prefixes: tuple[str, ...] = (),
    *,
    trust_code: bool = False,
) -> Experiment:
    """Load one stage's config, without machine-specific keys or `excluded_prefixes`.

    This imports the classes that it names: with `trust_code` from the run's code snapshot, and
    otherwise only from the user's own files.
    """
    dropped_prefixes, config = (*_MACHINE_KEYS, *excluded_prefixes), run.config
    source = str(run.path / "config.yaml")
    if not {*SECTIONS, "logging"} <= config.keys():  # truncation removes `logging`, the last
        raise ReangleError(f"{source}: is incomplete; restore it from a backup")
    stored = {k: v for k, v in flatten_config(config).items() if not k.startswith(dropped_prefixes)}
    stored["run.dir"] = str(run.path)
    layers = parse_override_layers(overrides)
    names = {
        section: str(stored.get(f"{section}.name"))
        for section in SECTIONS
        if not layers[0].values.get(f"{section}.name")
    }
    if trust_code:
        code = StoredCode.read(run.path)
        code.import_files()
        for section in names.keys() & code.snapshots.keys():
            stored[f"{section}.name"] = code.resolve_class_name(section, names[section])
    else:
        _require_own_code(run, names)
    return compose_layers(run.path.name, [Layer(source, stored)], layers).stages[-1]


def restore_test_views(plan: Plan) -> None:
    """Keep the test split of each started stage whose `data.behind` is now `data.train_behind`."""
    for stage in plan.stages:
        fraction, run = stage.data.get("train_behind"), RunDirectory(Path(str(stage.run.dir)))
        is_started = fraction and run.record.get("steps")
        if is_started and flatten_config(run.config).get("data.behind") == fraction:
            stage.data |= {"behind": fraction, "train_behind": 0.0}


def restore_former_values(plan: Plan) -> None:
    """Keep each of `FORMER_VALUES` in a started stage that has used it."""
    for stage in plan.stages:
        run = RunDirectory(Path(str(stage.run.dir)))
        for key, value in FORMER_VALUES.items():
            name = key.removeprefix("data.")
            is_started = name in stage.data and run.record.get("steps")
            if is_started and flatten_config(run.config).get(key, value) == value:
                stage.data[name] = value


def _require_own_code(run: RunDirectory, names: Mapping[str, str]) -> None:
    """Raise unless each file in `names`, the class name by section, is the user's own."""
    for section, name in names.items():
        if (file := parse_source_path(name)) is None:
            continue
        if not is_own_code(file):
            raise build_untrusted_code_error(run.path, name)
        if StoredCode.read(run.path).differs_from(section, file):
            log.warning(
                "%s: has changed since %s was trained; --trust-code uses the run's copy instead",
                file,
                run.path,
            )
