"""Build a preset's module and DataModule, for use in your own Trainer."""

from collections.abc import Iterable
from pathlib import Path

from reangle.datamodules.base import SampleDataModule
from reangle.errors import ReangleError
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.builders import (
    build_data,
    build_module,
    load_initial_weights,
    load_upstream,
)
from reangle.lightning_modules.base import MethodModule


def build_stage(
    preset: str | Path, overrides: Iterable[str] = (), stage: str | None = None
) -> tuple[MethodModule, SampleDataModule]:
    """Return the module and DataModule that `reangle train` would start `stage` with.

    `stage` defaults to the last. Give each stage that it builds on as `upstream.NAME=RUN`.
    """
    stages = {entry.name: entry for entry in compose_plan(preset, overrides).stages}
    name = stage or list(stages)[-1]
    if name not in stages:
        raise ReangleError(f"stage={name}: expected one of {', '.join(stages)}")
    experiment = stages[name]
    module = build_module(experiment, load_upstream(experiment))
    if experiment.init is not None:
        load_initial_weights(module, experiment)
    return module, build_data(experiment)
