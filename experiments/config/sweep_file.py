"""Read a sweep file in W&B's format into Optuna distributions and pruners."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from reangle.errors import ReangleError
from reangle.experiments.config.sources import format_suggestion, read_yaml

_KEYS = ("method", "metric", "parameters", "command", "early_terminate", "run_cap")
_WANDB_ONLY_KEYS = ("description", "program")
_LOGGING_KEYS = {"name": "group", "project": "project", "entity": "entity"}  # by sweep file key
_METHODS = ("grid", "random", "bayes")


@dataclass(frozen=True)
class Sweep:
    """A parsed sweep file."""

    preset: str  # preset name or YAML file to train
    overrides: list[str]  # applied to every trial
    method: str  # grid, random or bayes
    metric: str  # logged metric to optimise
    maximize: bool  # whether higher values of `metric` are better
    space: dict[str, BaseDistribution]  # search space, by config key
    pruner: optuna.pruners.BasePruner  # early termination policy
    run_cap: int | None  # maximum number of trials
    wandb_labels: dict[str, str]  # the trials' W&B group, project and entity, if the file sets them

    def create_sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        """Create the Optuna sampler for `method`."""
        if self.method == "bayes":
            return optuna.samplers.TPESampler(seed=seed, n_startup_trials=5)
        return optuna.samplers.RandomSampler(seed)

    def expand_grid(self) -> list[dict[str, Any]]:
        """Return every combination of parameter values."""
        choices = {key: _list_grid_values(key, values) for key, values in self.space.items()}
        return [
            dict(zip(choices, values, strict=True))
            for values in itertools.product(*choices.values())
        ]


def read_sweep(path: Path) -> Sweep:
    """Read and validate a sweep file."""
    spec = read_yaml(path)
    try:
        for key in spec.keys() - {*_KEYS, *_LOGGING_KEYS, *_WANDB_ONLY_KEYS}:
            raise ValueError(f"unknown key {key}; {format_suggestion(str(key), _KEYS)}")
        if spec["method"] not in _METHODS:
            raise ValueError(
                f"method={spec['method']}: {format_suggestion(str(spec['method']), _METHODS)}"
            )
        metric, goal = spec["metric"]["name"], spec["metric"].get("goal", "minimize")
        if not metric.startswith(("val/", "train/")):
            raise ValueError(f"metric.name={metric}: expected val/* or train/*, such as val/mse")
        if goal not in ("minimize", "maximize"):
            raise ValueError(f"metric.goal={goal}: expected minimize or maximize")
        command = [str(argument) for argument in spec["command"]]
        if "train" not in command[:-2] or "${args_no_hyphens}" not in command:
            raise ValueError(
                f'command={command}: expected [reangle, train, PRESET, "${{args_no_hyphens}}"]'
            )
        preset, *overrides = (
            argument for argument in command[command.index("train") + 1 :] if argument[:2] != "${"
        )
        space = dict(_parse_search_space(spec["parameters"]))
        pruner = _create_pruner(spec.get("early_terminate"))
        run_cap = int(spec["run_cap"]) if "run_cap" in spec else None
    except KeyError as error:
        raise ReangleError(f"{path}: {error.args[0]} is missing") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise ReangleError(f"{path}: {error}") from None
    maximize = goal == "maximize"
    labels = {label: str(spec[key]) for key, label in _LOGGING_KEYS.items() if spec.get(key)}
    return Sweep(
        preset, overrides, spec["method"], metric, maximize, space, pruner, run_cap, labels
    )


def _parse_search_space(
    parameters: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    for name, spec in parameters.items():
        try:
            if "parameters" in spec:
                yield from _parse_search_space(spec["parameters"], f"{prefix}{name}.")
            else:
                yield prefix + name, _parse_distribution(spec)
        except KeyError, TypeError:
            raise ValueError(
                f"{name}={spec}: expected `value`, `values`, or `min` and `max`"
            ) from None
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None


def _parse_distribution(spec: Mapping[str, Any]) -> BaseDistribution:
    for key in spec.keys() - {"value", "values", "distribution", "min", "max", "q"}:
        raise ValueError(f"`{key}` works only under `wandb agent`")
    if "value" in spec or "values" in spec:
        # Stored as JSON for the command line, because Optuna cannot store a list.
        values = spec["values"] if "values" in spec else [spec["value"]]
        return CategoricalDistribution([json.dumps(value, ensure_ascii=False) for value in values])
    low, high = spec["min"], spec["max"]
    is_integer = isinstance(low, int) and isinstance(high, int)
    match spec.get("distribution", "int_uniform" if is_integer else "uniform"):
        case "int_uniform":
            return IntDistribution(low, high)
        case "uniform":
            return FloatDistribution(low, high)
        case "q_uniform":
            step = spec.get("q", 1)
            low, high = (step * round(bound / step) for bound in (low, high))
            return (IntDistribution if isinstance(step, int) else FloatDistribution)(
                low, high, step=step
            )
        case "log_uniform_values":
            return FloatDistribution(low, high, log=True)
        case "log_uniform":
            return FloatDistribution(math.exp(low), math.exp(high), log=True)
        case other:
            raise ValueError(f"the distribution {other} works only under `wandb agent`")


def _list_grid_values(key: str, distribution: BaseDistribution) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    if isinstance(distribution, IntDistribution):
        return list(range(distribution.low, distribution.high + 1, distribution.step))
    raise ReangleError(f"{key}: a grid needs `values`, not a range of real numbers")


def _create_pruner(spec: Mapping[str, Any] | None) -> optuna.pruners.BasePruner:
    """Map W&B's hyperband to successive halving. Its resource is the count of logged values."""
    if spec is None:
        return optuna.pruners.NopPruner()
    if spec["type"] != "hyperband":
        raise ValueError(f"early_terminate.type={spec['type']}: expected hyperband")
    eta = spec.get("eta", 3)
    min_resource = (
        spec["min_iter"] if "max_iter" not in spec else spec["max_iter"] // eta ** spec["s"]
    )
    return optuna.pruners.SuccessiveHalvingPruner(max(1, min_resource), eta)
