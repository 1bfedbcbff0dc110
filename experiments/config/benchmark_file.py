"""Read the specification of a benchmark's test set."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from reangle.errors import ReangleError
from reangle.experiments.config.compose import compose_layers
from reangle.experiments.config.schema import Experiment, MetricsConfig
from reangle.experiments.config.sources import (
    PACKAGE_DIRECTORY,
    Layer,
    find_yaml,
    flatten_config,
    parse_override_layers,
    read_yaml,
)
from reangle.experiments.config.table_file import report_config_errors

TEST_SET_DIRECTORY = PACKAGE_DIRECTORY / "test_sets"
# The `data.name` values of a test set. Each is a task with its own inputs and metrics.
VIEWS, FISHEYE, CAPTURE = TASKS = ("views", "fisheye", "capture")
_NON_CONTENT_KEYS = ("batch_size", "workers", "train_samples", "val_samples", "cameras_per_person")
_BATCH_SIZE = 8


@dataclass
class Specification:
    """A parsed test set file."""

    title: str  # heading of the table
    data: dict[str, Any]  # every `data` key that existed when the set was frozen
    # Keys that the DataModule gained later, at the values that preserve the set's content.
    added_data: dict[str, Any] = field(default_factory=dict)
    metrics: MetricsConfig = field(default_factory=MetricsConfig)  # the LPIPS settings


@dataclass(frozen=True)
class Benchmark:
    """A named test set. Its reference and rows are in the directory of that name, beside `path`."""

    path: Path
    specification: Specification

    @classmethod
    def open(cls, name: str | Path) -> Benchmark:
        """Read a built-in test set, or a YAML file."""
        path = find_yaml(name, TEST_SET_DIRECTORY, "test set")
        with report_config_errors(path):
            specification = OmegaConf.to_object(OmegaConf.merge(Specification, read_yaml(path)))
        assert isinstance(specification, Specification)
        if (task := specification.data.get("name")) not in TASKS:
            raise ReangleError(f"{path}: data.name={task}: expected one of {', '.join(TASKS)}")
        return cls(path, specification)

    @property
    def name(self) -> str:
        """The name, which ends in the version."""
        return self.path.stem

    @property
    def task(self) -> str:
        """One of `TASKS`."""
        return self.specification.data["name"]

    @property
    def directory(self) -> Path:
        """The directory of the content reference and the shipped rows."""
        return self.path.with_suffix("")

    @property
    def fingerprint(self) -> str:
        """A hash of the name and the frozen keys, which is the same on every machine."""
        identity = json.dumps([self.name, self.specification.data], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()[:16]

    @property
    def data_values(self) -> dict[str, Any]:
        """The pinned values, by dotted key."""
        return flatten_config(self.specification.data | self.specification.added_data, "data.")

    def build_experiment(self, overrides: Iterable[str] = ()) -> Experiment:
        """Return a config with this set's data and metrics, and a module that has no weights."""
        values = {
            "module.name": "predictions",
            "data.batch_size": _BATCH_SIZE,
            **self.data_values,
            **flatten_config(asdict(self.specification.metrics), "metrics."),
        }
        layers = [Layer(str(self.path), values)]
        return compose_layers(self.name, layers, parse_override_layers(overrides)).stages[-1]

    def find_unpinned_keys(self) -> dict[str, Any]:
        """Return the data keys that would follow a changed default, with their present values."""
        data = {k: v for k, v in self.build_experiment().data.items() if k not in _NON_CONTENT_KEYS}
        return {k: v for k, v in flatten_config(data, "data.").items() if k not in self.data_values}
