"""Runs and kept results, read once as data and only from inside the dashboard's directories."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from reangle.errors import ReangleError
from reangle.experiments.config.sources import MAX_YAML_BYTES, read_yaml
from reangle.experiments.engine.run_directory import RunDirectory, read_json
from reangle.experiments.reporting.collection import (
    Collection,
    describe_collection,
    report_corruption,
)
from reangle.experiments.reporting.comparison import Comparison, Row
from reangle.experiments.reporting.kept_rows import parse_kept_row
from reangle.experiments.reporting.row_data import SAMPLE_FILES
from reangle.io.validation import check_file_size

SUMMARY_FILES = ("run.json", "metrics.json", "config.yaml")
_DETAIL_PATHS = ("history.csv", *SAMPLE_FILES, "model.safetensors", "panels", "panels/test")
_MAX_RESULT_BYTES = 2**20


@dataclass(frozen=True)
class RunSnapshot(RunDirectory):
    """A run whose summary files are each read only once."""

    @cached_property
    def record(self) -> dict[str, Any]:
        return super().record

    @cached_property
    def metrics(self) -> dict[str, float]:
        return super().metrics

    @cached_property
    def stages(self) -> list[RunDirectory]:
        return [stage if stage is self else RunSnapshot(stage.path) for stage in super().stages]

    @cached_property
    def config(self) -> dict[str, Any]:
        # libyaml is 20 times faster than `read_yaml`, which dominated the first scan.
        path = self.path / "config.yaml"
        check_file_size(path, MAX_YAML_BYTES, "too large for a config")
        content = path.read_bytes()
        # `read_yaml` limits aliases and nesting, which a config that reangle wrote does not have.
        if b"&" in content or sum(map(content.count, (b"[", b"{", b"- ", b"? "))) > 1000:
            return read_yaml(path)
        return yaml.load(content, yaml.CSafeLoader)


def check_inside(path: Path, roots: Sequence[Path]) -> None:
    """Raise if `path` resolves to a location outside all `roots`."""
    if not any(path.resolve().is_relative_to(root) for root in roots):
        raise ReangleError(f"{path}: links outside the given directories; add its target to them")


def check_run_links(run: RunDirectory, roots: Sequence[Path]) -> None:
    """Raise if a file that the dashboard reads from `run`, images excepted, is outside `roots`."""

    def check_files(directory: Path) -> None:
        for name in (*SUMMARY_FILES, *_DETAIL_PATHS):
            if (directory / name).is_symlink():
                check_inside(directory / name, roots)

    check_inside(run.path, roots)
    check_files(run.path)
    for stage in run.stages:
        if stage is not run:
            check_inside(stage.path, roots)
            check_files(stage.path)


def open_snapshot(path: Path, roots: Sequence[Path]) -> RunSnapshot:
    """Read the run at `path`, raising `ReangleError` unless the dashboard can show it."""
    run = RunSnapshot(path)
    with report_corruption(path, "a run"):
        check_run_links(run, roots)
        row = Row(path.name, [run])
        if run.metrics:
            _ = run.record["name"], row.settings
            describe_collection(Collection("runs", Comparison([row])))
        else:
            describe_collection(Collection("runs", Comparison([]), [row]))
    return run


def read_kept_row(path: Path, roots: Sequence[Path]) -> tuple[Row, dict[str, float]] | None:
    """Return the row that `--keep` wrote to `path` and its published scores, if it is one."""
    if path.is_symlink():
        check_inside(path, roots)
    if not path.is_file() or path.stat().st_size > _MAX_RESULT_BYTES:
        return None
    try:
        document = read_json(path)
    except ReangleError:  # another program's file
        return None
    if not {"format_version", "method", "runs"} <= document.keys():
        return None
    return parse_kept_row(path, document)
