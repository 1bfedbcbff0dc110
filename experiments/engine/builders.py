"""Build modules and DataModules from a config, and load weights from other runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from reangle.datamodules.base import SampleDataModule
from reangle.errors import ReangleError
from reangle.experiments.config.compose import resolve_section
from reangle.experiments.config.schema import Experiment
from reangle.experiments.engine.avatar_runs import restore_avatar_data
from reangle.experiments.engine.run_directory import hash_file
from reangle.lightning_modules.base import MethodModule
from reangle.weights import build_model, load_model, read_weights, resolve_stage_model


def build_data(experiment: Experiment) -> SampleDataModule:
    """Build the DataModule that `data.name` selects."""
    assets = None if experiment.assets is None else Path(experiment.assets)
    if assets is not None and not assets.is_dir():
        raise ReangleError(f"assets={assets}: no such directory")
    data_class, config = resolve_section(experiment, "data")
    data = data_class(config, experiment.seed, assets)
    restore_avatar_data(data, experiment)
    return data


def build_module(experiment: Experiment, upstream: Mapping[str, nn.Module]) -> MethodModule:
    """Seed PyTorch and build the module that `module.name` selects."""
    module_class, config = resolve_section(experiment, "module")
    torch.manual_seed(experiment.seed)
    return module_class(config, upstream)


def get_upstream_stages(experiment: Experiment) -> tuple[str, ...]:
    """Return the names of the stages whose models this stage's module requires."""
    module_class, config = resolve_section(experiment, "module")
    return module_class.get_upstream_stages(config)


def load_upstream(experiment: Experiment) -> dict[str, nn.Module]:
    """Load the trained upstream models, by stage name."""
    return {
        name: load_model(resolve_stage_model(run, name))
        for name, run in experiment.upstream.items()
    }


def describe_upstream(experiment: Experiment) -> dict[str, Any]:
    """Return each upstream model's path, hash and architecture metadata, for run.json."""
    descriptions = {}
    for name, run in experiment.upstream.items():
        file = resolve_stage_model(run, name)
        _, metadata = read_weights(file)
        descriptions[name] = {"run": run, "sha256": hash_file(file), "model": metadata}
    return descriptions


def rebuild_upstream(record: Mapping[str, Any]) -> dict[str, nn.Module]:
    """Build the upstream architectures in `record`. Their weights are in the run's own files."""
    upstream = record.get("upstream", {})
    return {
        name: build_model(entry["model"], Path(entry["run"])) for name, entry in upstream.items()
    }


def load_initial_weights(module: MethodModule, experiment: Experiment) -> None:
    """Load `init`, or its submodule named after this stage. Upstream weights are unchanged."""
    assert experiment.init is not None
    file = resolve_stage_model(experiment.init, experiment.name)
    state, current_state = read_weights(file)[0], module.saved_model.state_dict()
    prefix = f"{experiment.name}."
    if not current_state.keys() <= state.keys():
        state = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
    upstream_prefixes = tuple(f"{name}." for name in experiment.upstream)
    state = {k: v for k, v in state.items() if not k.startswith(upstream_prefixes)}
    load_state(
        module.saved_model,
        state | {k: v for k, v in current_state.items() if k.startswith(upstream_prefixes)},
        file,
    )


def load_state(model: nn.Module, state: Mapping[str, Tensor], file: Path) -> None:
    """Load `state` into `model`, raising an error that names the first mismatched tensor."""
    try:
        model.load_state_dict(state)
    except RuntimeError:
        expected, actual = (
            {(name, tensor.shape) for name, tensor in state_dict.items()}
            for state_dict in (model.state_dict(), state)
        )
        name, _ = min(expected ^ actual)
        raise ReangleError(
            f"{file}: does not fit {type(model).__name__}, first at {name}; use"
            " the preset, scale and module keys that it was trained with"
        ) from None
