"""Read presets and `key=value` overrides into config layers."""

import difflib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from reangle.errors import ReangleError
from reangle.experiments.config.schema import SCALES
from reangle.io.validation import check_file_size
from reangle.user_code import parse_source_path

PACKAGE_DIRECTORY = Path(__file__).parents[1]
PRESET_DIRECTORY = PACKAGE_DIRECTORY / "presets"
SWEEP_DIRECTORY = PACKAGE_DIRECTORY / "sweeps"
COMMAND_LINE = "command line"
MAX_YAML_BYTES = 2**20

_YAML_ERRORS = yaml.YAMLError, OmegaConfBaseException
_PATH_KEYS = ("assets", "init", "run.dir")


@dataclass(frozen=True)
class Layer:
    """Config values from one source, optionally restricted to a stage or scale."""

    source: str  # for error messages
    values: dict[str, Any]  # by dotted key
    stage: str | None = None  # or None, for every stage
    scale: str | None = None  # or None, for every scale


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Return an error hint: the entry of `choices` closest to `name`, or else all of them."""
    choices = list(choices)
    matches = difflib.get_close_matches(name, choices, 1)
    return f"did you mean {matches[0]}?" if matches else f"choose from {', '.join(choices)}"


def list_configs(directory: Path) -> list[str]:
    """List the names of the YAML files in `directory`, except those with a leading underscore."""
    return sorted(path.stem for path in directory.glob("[!_]*.yaml"))


def find_yaml(
    name: str | Path, directory: Path, config_type: str, base_directory: Path = Path()
) -> Path:
    """Resolve a YAML path against `base_directory`, or a built-in name in `directory`."""
    if Path(name).suffix.lower() in (".yaml", ".yml"):
        return base_directory / name
    if not (path := directory / f"{name}.yaml").is_file():
        hint = format_suggestion(str(name), list_configs(directory))
        raise ReangleError(f"no {config_type} named {name}; {hint}")
    return path


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping without resolving its interpolations."""
    try:
        check_file_size(path, MAX_YAML_BYTES, "too large for a config")
        loaded = OmegaConf.create(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ReangleError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError, AssertionError, *_YAML_ERRORS) as error:
        cause = " ".join(str(error).split()) or "a scalar"
        raise ReangleError(f"{path}: expected a YAML mapping in UTF-8 ({cause})") from None
    return _require_mapping(OmegaConf.to_container(loaded), str(path))


def flatten_config(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested mappings into one with dotted keys."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat.update(flatten_config(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def read_scale_layers() -> list[Layer]:
    """Read the defaults of each scale from scales.yaml."""
    scales = read_yaml(PACKAGE_DIRECTORY / "scales.yaml")
    return [
        Layer("scales.yaml", flatten_config(values), scale=scale)
        for scale, values in scales.items()
    ]


def read_preset_layers(path: Path, extended_by: tuple[Path, ...] = ()) -> list[Layer]:
    """Read a preset's layers, preceded by those of the presets that it extends."""
    if path.resolve() in extended_by:
        raise ReangleError(f"{path}: extends itself")
    chain = (*extended_by, path.resolve())

    def read_parent_layers(section: dict[str, Any]) -> list[Layer]:
        if "extends" not in section:
            return []
        parent = find_yaml(str(section.pop("extends")), PRESET_DIRECTORY, "preset", path.parent)
        return read_preset_layers(parent, chain)

    values = read_yaml(path)
    layers = read_parent_layers(values)
    for stage, section in _require_mapping(values.get("stages", {}), f"{path}: stages").items():
        layers.append(Layer(str(path), {}, stage))
        for layer in read_parent_layers(_require_mapping(section, f"{path}: stages.{stage}")):
            if layer.stage is not None:
                raise ReangleError(f"{path}: stage {stage} extends a preset that has stages")
            layers.append(Layer(layer.source, layer.values, stage, layer.scale))
    scales = _require_mapping(values.pop("scales", {}), f"{path}: scales")
    layers += _split_by_stage(str(path), flatten_config(values), path.parent, None)
    for scale, section in scales.items():
        if scale not in SCALES:
            raise ReangleError(
                f"{path}: no scale named {scale}; {format_suggestion(str(scale), SCALES)}"
            )
        flat = flatten_config(_require_mapping(section, f"{path}: scales.{scale}"))
        layers += _split_by_stage(str(path), flat, path.parent, scale)
    return layers


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """Parse `key=value` arguments into values by dotted key. Values are YAML, except paths."""
    values: dict[str, Any] = {}
    for argument in overrides:
        key, separator, text = argument.partition("=")
        if not (key and separator):
            raise ReangleError(f"{argument}: expected key=value")
        if text == "None":  # how `wandb agent` writes null
            text = "null"
        if _is_path_key(key) and text not in ("", "null") and not text.startswith('"'):
            values[key] = text  # not parsed as YAML: a path may contain ":" or "#"
            continue
        try:
            parsed = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
        except _YAML_ERRORS:
            raise ReangleError(
                f"{argument}: the value is not valid YAML; put it in quotes"
            ) from None
        values.update(flatten_config({key: _require_mapping(parsed, argument)["value"]}))
    return values


def format_override(key: str, text: str | Path) -> str:
    """Format the override that sets `key` to the literal string `text`."""
    return f"{key}={json.dumps(str(text), ensure_ascii=False)}"


def parse_override_layers(overrides: Iterable[str]) -> list[Layer]:
    """Parse `key=value` arguments into a shared layer, then one for each stage they name."""
    return list(_split_by_stage(COMMAND_LINE, parse_overrides(overrides), Path(), None))


def _split_by_stage(
    source: str, flat: dict[str, Any], base_directory: Path, scale: str | None
) -> Iterator[Layer]:
    """Return the shared layer, then one per stage. Code paths resolve against `base_directory`."""
    stages: dict[str | None, dict[str, Any]] = {None: {}}
    for key, value in flat.items():
        stage = None
        if key.startswith("stages.") and key.count(".") > 1:
            _, stage, key = key.split(".", 2)
        if key in ("module.name", "data.name") and (file := parse_source_path(str(value))):
            value = f"{(base_directory / file.expanduser()).resolve()}:{value.rpartition(':')[2]}"
        elif _is_path_key(key) and value is not None:
            value = str(Path(str(value)).expanduser().resolve())
        stages.setdefault(stage, {})[key] = value
    return (Layer(source, values, stage, scale) for stage, values in stages.items())


def _is_path_key(key: str) -> bool:
    return key in _PATH_KEYS or key.startswith("upstream.")


def _require_mapping(value: Any, location: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ReangleError(f"{location}: expected a mapping, got {value!r}")
    return value
