"""Constructor arguments as primitives, the form that checkpoints and `LightningCLI` use."""

import dataclasses
import json
import os
import pkgutil
from collections.abc import Mapping
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

from lightning_utilities import apply_to_collection
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from torch import nn

from reangle.errors import ReangleError
from reangle.user_code import import_user_file, parse_source_path
from reangle.weights import build_model, load_model, resolve_stage_model

# By stage name: a model, the path of a run or model file, or `describe_model`'s result.
Upstream = Mapping[str, Any]


def parse_config(config_class: type, values: Any, section: str) -> Any:
    """Return `values` as a `config_class` if it is a mapping. Errors name keys of `section`."""
    if not isinstance(values, Mapping):
        return values
    try:
        return OmegaConf.to_object(OmegaConf.merge(config_class, values))
    except OmegaConfBaseException as error:
        raise ReangleError(f"{section}.{error.full_key}: {str(error).splitlines()[0]}") from None


def serialize_config(config: Any) -> dict[str, Any]:
    """Return a config dataclass as primitives, which `torch.load(weights_only=True)` accepts."""
    values = apply_to_collection(dataclasses.asdict(config), PurePath, str)
    return apply_to_collection(values, Enum, lambda member: member.name)


def require_data_keys(values: Mapping[str, Any], prefix: str = "module") -> None:
    """Raise if a key of a module's config still refers to the data's, as in `${data.size}`."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            require_data_keys(value, f"{prefix}.{key}")
        elif isinstance(value, str) and value.startswith("${data."):
            raise ReangleError(f"{prefix}.{key}={value}: expected the DataModule's value; set it")


def describe_model(model: nn.Module) -> dict[str, str]:
    """Return the architecture name and config from which `build_model` rebuilds `model`."""
    description = {"architecture": type(model).__name__}
    if dataclasses.is_dataclass(config := getattr(model, "config", None)):
        description["config"] = json.dumps(serialize_config(config))
    return description


def resolve_upstream(upstream: Upstream) -> dict[str, nn.Module]:
    """Return a model for each stage. One built from a description has untrained weights."""
    models = {}
    for name, source in upstream.items():
        if isinstance(source, str | os.PathLike):
            models[name] = load_model(resolve_stage_model(source, name))
        elif isinstance(source, Mapping):
            models[name] = build_model(dict(source), Path(f"upstream.{name}"))
        else:
            models[name] = source
    return models


def resolve_class_file(class_path: str) -> Path | None:
    """Return the absolute path of the file in `FILE.py:Class`, or None for `package.Class`."""
    file = parse_source_path(class_path)
    return file.expanduser().resolve() if file else None


def import_class(key: str, class_path: str, base_class: type) -> Any:
    """Import `package.Class` or `FILE.py:Class`. Only training may call this: it executes code."""
    try:
        if file := resolve_class_file(class_path):
            found = getattr(import_user_file(file), class_path.rpartition(":")[2])
        else:
            found = pkgutil.resolve_name(class_path)
    except (ImportError, AttributeError, ValueError, OSError) as error:
        raise ReangleError(f"{key}={class_path}: cannot be imported ({error})") from None
    if not (isinstance(found, type) and issubclass(found, base_class)):
        raise ReangleError(f"{key}={class_path}: expected a subclass of {base_class.__name__}")
    return found


def instantiate_class(key: str, target_class: type, *args: Any, **init_args: Any) -> Any:
    """Call `target_class`, and report rejected arguments as an error of the config's `key`."""
    try:
        return target_class(*args, **init_args)
    except (TypeError, ValueError, ImportError) as error:
        raise ReangleError(f"{key}: cannot construct {target_class.__name__} ({error})") from error
