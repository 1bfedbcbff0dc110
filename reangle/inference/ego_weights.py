"""Serialised ego networks, and lookup of the one that an avatar was trained with."""

import tempfile
from pathlib import Path
from typing import Any

import yaml
from torch import nn

from reangle.errors import ReangleError
from reangle.methods.provenance import TrainingProvenance
from reangle.starters import FAST_MODEL, resolve_model_path
from reangle.weights import MODEL_FILE, load_model


def read_ego_weights(model: Path | str | None) -> bytes:
    """Return the content of the model file that `model` selects."""
    path = resolve_model_path(model, "ego")
    path = path / MODEL_FILE if path.is_dir() else path
    if not path.is_file():
        raise ReangleError(f"{path}: no such file; expected a finished run or its model file")
    return path.read_bytes()


def load_ego_weights(weights: bytes, source_name: str) -> nn.Module:
    """Build the model whose file content is `weights`. Errors name `source_name`."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        path = Path(directory, MODEL_FILE)
        path.write_bytes(weights)
        try:
            return load_model(path)
        except ReangleError as error:
            raise ReangleError(str(error).replace(str(path), source_name)) from None


def find_training_weights(run: Path, provenance: TrainingProvenance, option: str) -> bytes | None:
    """Return the ego network that the avatar `run` was trained with, or None if it had none.

    A format-1 avatar does not embed its network. It used its config's `data.ego_model` or, if that
    is unset, the default of that format, which is now the fast model. `option` names the setting
    with which the user can supply a file that has moved.
    """
    if provenance.is_recorded:
        return provenance.ego_weights
    model = str(read_last_stage_config(run)["data"].get("ego_model") or FAST_MODEL)
    if not resolve_model_path(model, "ego").exists():
        raise ReangleError(
            f"{run}: was trained with data.ego_model={model}, which no longer exists; restore it,"
            f" or set {option} to its new path"
        )
    return read_ego_weights(model)


def read_last_stage_config(run: Path) -> dict[str, Any]:
    """Return the config of the run's last stage. A bare model file's has only an empty `data`."""
    config_path = (run.parent if run.name == MODEL_FILE else run) / "config.yaml"
    if not config_path.is_file():
        return {"data": {}}
    try:
        config = yaml.safe_load(config_path.read_bytes())
        last_stage = [config, *config.get("stages", {}).values()][-1]
        return {**config, **last_stage, "data": dict(last_stage["data"])}
    except yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError:
        raise ReangleError(f"{config_path}: has no readable data section; restore it") from None
