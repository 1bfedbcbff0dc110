"""Merge config layers into typed configs, rejecting unknown keys."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import (
    ConfigAttributeError,
    ConfigKeyError,
    OmegaConfBaseException,
    ValidationError,
)

from reangle.errors import ReangleError
from reangle.experiments.config.registry import find_class
from reangle.experiments.config.schema import SCALES, Experiment, Plan, TrainerConfig
from reangle.experiments.config.sources import (
    COMMAND_LINE,
    PRESET_DIRECTORY,
    Layer,
    find_yaml,
    flatten_config,
    format_suggestion,
    parse_override_layers,
    read_preset_layers,
    read_scale_layers,
)

SECTIONS = ("data", "module")
# The values in effect before these keys existed, which are not their defaults.
FORMER_VALUES = {"data.cameras_per_person": 1}
LIMIT_KEYS = ("trainer.max_steps", "trainer.max_minutes")


class UnknownKeyError(ReangleError):
    """A config key that no config class declares."""


def compose_plan(preset: str | Path, overrides: Iterable[str] = ()) -> Plan:
    """Compose the plan for a preset name or YAML file, with `key=value` overrides."""
    path = find_yaml(preset, PRESET_DIRECTORY, "preset")
    return compose_layers(path.stem, read_preset_layers(path), parse_override_layers(overrides))


def compose_layers(name: str, preset: Sequence[Layer], overrides: Sequence[Layer]) -> Plan:
    """Merge `preset` and `overrides` into one validated config for each stage."""
    stage_names = list(dict.fromkeys(layer.stage for layer in preset if layer.stage is not None))
    for layer in overrides:
        if layer.stage not in (None, *stage_names):
            if not stage_names:
                raise ReangleError(f"no stage named {layer.stage}; this config has none")
            hint = format_suggestion(str(layer.stage), stage_names)
            raise ReangleError(f"no stage named {layer.stage}; {hint}")
    layers = _select_scale_layers(preset, overrides)
    shared_values = {
        k: v for layer in layers if layer.stage is None for k, v in layer.values.items()
    }
    name = str(shared_values.get("name", name))
    directory = Path(shared_values.get("run.dir") or _get_default_directory(name)).resolve()

    layers_by_stage = {
        stage: [layer for layer in layers if layer.stage in (None, stage)] for stage in stage_names
    }
    shares = {stage: _get_time_share(layers_by_stage[stage]) for stage in stage_names}
    total_share = sum(shares.values())
    # Top-level keys are validated first, so their errors are reported before PyTorch loads.
    stages = [
        _build_experiment(stage, directory / stage, stage_layers, shares[stage] / total_share)
        for stage, stage_layers in layers_by_stage.items()
    ] or [_build_experiment(name, directory, layers, 1.0)]
    for section in SECTIONS:
        _fill_section(section, stages, list(layers_by_stage.values()) or [layers])
    _select_required_upstreams(stages)
    return Plan(name, directory, stages, is_staged=bool(stage_names))


def is_integer_key(preset: str | Path, overrides: Iterable[str], key: str, value: float) -> bool:
    """Return whether the field `key` is an int, by setting it to the integral `value`."""
    try:
        plan = compose_plan(preset, [*overrides, f"{key}={float(value)}"])
    except ReangleError:  # composing the actual config reports it
        return False
    field_key = key.split(".", 2)[2] if key.startswith("stages.") else key
    values = (flatten_config(dataclasses.asdict(stage)).get(field_key) for stage in plan.stages)
    return any(type(field_value) is int for field_value in values)


def resolve_section(experiment: Experiment, section: str) -> tuple[Any, Any]:
    """Return the class that the `module` or `data` section names, and its Config instance."""
    values = dict(getattr(experiment, section))
    section_class = find_class(section, values.pop("name"))
    config = _create_writable_config(section_class.Config)
    for key, value in flatten_config(values).items():
        _assign_key(config, key, value, experiment.name, section)
    return section_class, _instantiate_config(config)


def fill_missing_keys(stored: Mapping[str, Any], experiment: Experiment) -> dict[str, Any]:
    """Flatten a stored config, adding the default of each key of `experiment` that it lacks.

    A run, score or dataset written before a `data`, `module` or `trainer` key existed is treated as
    having used that key's default, or its value in `FORMER_VALUES`.
    """
    defaults: dict[str, Any] = {"trainer": dataclasses.asdict(TrainerConfig())}
    for section in SECTIONS:
        config_class = find_class(section, getattr(experiment, section)["name"]).Config
        defaults[section] = OmegaConf.to_container(OmegaConf.structured(config_class))
    current = flatten_config(dataclasses.asdict(experiment))
    defaults = flatten_config(defaults) | FORMER_VALUES
    return {k: v for k, v in defaults.items() if k in current} | flatten_config(stored)


def _select_scale_layers(preset: Sequence[Layer], overrides: Sequence[Layer]) -> list[Layer]:
    scale_values = [
        layer.values["scale"] for layer in (*preset, *overrides) if "scale" in layer.values
    ]
    scale = str(scale_values[-1]) if scale_values else "small"
    if scale not in SCALES:
        raise ReangleError(f"no scale named {scale}; {format_suggestion(scale, SCALES)}")
    layers = [*read_scale_layers(), *preset]
    if scale == "smoke" and not any(layer.values.get("scale") == "smoke" for layer in preset):
        # The smoke scale overrides a preset's unscaled keys, so that the run takes seconds.
        layers.sort(key=lambda layer: layer.scale is not None)
    return [layer for layer in (*layers, *overrides) if layer.scale in (None, scale)]


def _get_default_directory(name: str) -> Path:
    if sweep_id := os.environ.get("WANDB_SWEEP_ID"):
        return Path("runs", f"sweep-{sweep_id}", os.environ.get("WANDB_RUN_ID", name))
    return Path("runs", name)


def _get_time_share(stage_layers: Sequence[Layer]) -> float:
    share = [1, *(layer.values["share"] for layer in stage_layers if "share" in layer.values)][-1]
    if not (isinstance(share, int | float) and share > 0):
        raise ReangleError(f"share={share}: expected a number greater than 0")
    return share


def _build_experiment(
    name: str, directory: Path, stage_layers: Sequence[Layer], share: float
) -> Experiment:
    config = _create_writable_config(Experiment)
    for layer in stage_layers:
        if any(layer.values.get(key) is not None for key in LIMIT_KEYS):
            config.trainer.max_steps = config.trainer.max_minutes = None
        for key, value in layer.values.items():
            in_section = key.startswith(tuple(f"{section}." for section in SECTIONS))
            if not (in_section or (key == "share" and layer.stage is not None)):
                _assign_key(config, key, value, layer.source)
        if layer.stage is None and layer.values.get("trainer.max_minutes"):
            config.trainer.max_minutes *= share
    experiment: Experiment = _instantiate_config(config)
    experiment.name, experiment.run.dir = name, str(directory)
    return experiment


def _find_class_name(
    section: str, experiment: Experiment, stage_layers: list[Layer]
) -> tuple[str, int]:
    """Return the section's class name and the index of the first layer that must match it."""
    names = [layer.values.get(f"{section}.name") for layer in stage_layers]
    name = next((name for name in reversed(names) if name), None)
    if name is None:
        raise ReangleError(f"{experiment.name}: set {section}.name, or extend a preset")
    # Keys set before this class replaced another may be unknown to it.
    replaced = any(other not in (None, name) for other in names)
    return str(name), names.index(name) if replaced else 0


def _iterate_section_keys(
    section: str, stage_layers: list[Layer]
) -> Iterator[tuple[int, Layer, str, Any]]:
    for index, layer in enumerate(stage_layers):
        for dotted_key, value in layer.values.items():
            key_section, _, key = dotted_key.partition(".")
            if key_section == section and key not in ("", "name"):
                yield index, layer, key, value


def _fill_section(
    section: str, stages: list[Experiment], layers_by_stage: list[list[Layer]]
) -> None:
    """Validate one section in each stage. A shared key applies to the stages that declare it."""
    unknown_errors: dict[str, UnknownKeyError] = {}
    assigned_keys = set()
    for experiment, stage_layers in zip(stages, layers_by_stage, strict=True):
        name, first_index = _find_class_name(section, experiment, stage_layers)
        config = _create_writable_config(find_class(section, name).Config)
        for index, layer, key, value in _iterate_section_keys(section, stage_layers):
            try:
                _assign_key(config, key, value, layer.source, section)
                assigned_keys.add(key)
            except UnknownKeyError as error:
                if index >= first_index and layer.stage is not None:
                    raise
                if index >= first_index:
                    unknown_errors[key] = error
        # A common root lets module keys interpolate data keys, as in `${data.size}`.
        root = OmegaConf.create({"data": experiment.data, section: config})
        values = dataclasses.asdict(_instantiate_config(root[section]))
        setattr(experiment, section, {"name": name, **values})
    for key in unknown_errors.keys() - assigned_keys:
        raise unknown_errors[key]


def _select_required_upstreams(stages: list[Experiment]) -> None:
    unused_names = {name for stage in stages for name in stage.upstream}
    for stage in stages:
        module_class, config = resolve_section(stage, "module")
        required_names = module_class.get_upstream_stages(config)
        stage.upstream = {
            name: run for name, run in stage.upstream.items() if name in required_names
        }
        unused_names -= set(required_names)
        if module_class.default_init_path is not None:
            stage.upstream["init"] = stage.init or str(module_class.default_init_path)
            unused_names.discard("init")  # present in a run's stored config
    if unused_names:
        raise ReangleError(
            f"upstream.{min(unused_names)}: no stage depends on a stage of that name"
        )


def _create_writable_config(config_class: type) -> DictConfig:
    def set_writable(node: DictConfig) -> None:
        OmegaConf.set_readonly(node, False)  # frozen dataclasses are read-only by default
        for _, child in node.items_ex(resolve=False):
            if isinstance(child, DictConfig):
                set_writable(child)

    try:
        set_writable(config := OmegaConf.structured(config_class))
    except ValidationError as error:
        raise ReangleError(
            f"{config_class.__qualname__}.{error.full_key}: its default does not match its type "
            f"({str(error).splitlines()[0]})"
        ) from None
    return config


def _assign_key(config: DictConfig, key: str, value: Any, source: str, section: str = "") -> None:
    prefix = f"{section}." if section else ""
    *parents, leaf = key.split(".")
    try:
        node = config
        for parent in parents:
            if OmegaConf.get_type(node) is dict and parent not in node:  # such as `init_args`
                node[parent] = {}
            if not isinstance(node := node[parent], DictConfig):
                raise ConfigKeyError(parent)
        try:
            OmegaConf.update(node, leaf, value, merge=False)
        except ValidationError:  # YAML parses 1e5 as a float, which an int field rejects
            OmegaConf.update(node, leaf, _convert_integral_floats(value), merge=False)
    except ConfigKeyError, ConfigAttributeError:
        known_keys = flatten_config(OmegaConf.to_container(config))  # type: ignore[arg-type]
        raise _build_unknown_key_error(key, known_keys, source, prefix) from None
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise ReangleError(f"{_format_key_location(prefix + key, source)}: {cause}") from None


def _convert_integral_floats(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_convert_integral_floats(item) for item in value]
    if isinstance(value, dict):
        return {key: _convert_integral_floats(item) for key, item in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _build_unknown_key_error(
    key: str, known_keys: Iterable[str], source: str, prefix: str
) -> UnknownKeyError:
    hint = format_suggestion(prefix + key, [prefix + known_key for known_key in known_keys])
    return UnknownKeyError(f"{_format_key_location(prefix + key, source)}: unknown key; {hint}")


def _format_key_location(key: str, source: str) -> str:
    return key if source == COMMAND_LINE else f"{source}: {key}"


def _instantiate_config(config: DictConfig) -> Any:
    try:
        return OmegaConf.to_object(config)
    except OmegaConfBaseException as error:
        raise ReangleError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
