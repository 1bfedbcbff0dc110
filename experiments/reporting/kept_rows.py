"""Read a table row from the JSON document that `--keep` writes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reangle.errors import ReangleError
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.experiments.reporting.collection import (
    Collection,
    describe_collection,
    report_corruption,
)
from reangle.experiments.reporting.comparison import Comparison, Row

FORMAT_VERSION = 1


@dataclass(frozen=True)
class _KeptRun(RunDirectory):
    summary: dict[str, Any]

    @property
    def record(self) -> dict[str, Any]:
        return self.summary

    @property
    def metrics(self) -> dict[str, float]:
        return self.summary["scores"]

    @property
    def config(self) -> dict[str, Any]:
        return self.summary.get("settings", {})  # absent from rows of earlier releases


def parse_kept_row(path: Path, document: dict[str, Any]) -> tuple[Row, dict[str, float]]:
    """Return the row and the published scores in `document`. Each run's path is its file's."""
    if (version := document.get("format_version")) != FORMAT_VERSION:
        raise ReangleError(f"{path}: unknown format_version {version}; upgrade reangle")
    with report_corruption(path, "a row written by --keep"):
        runs: list[RunDirectory] = [_KeptRun(path, summary) for summary in document["runs"]]
        row = Row(str(document["method"]), runs, int(document["place"]))
        published = document["published"]
        # Reads every field that a table needs.
        describe_collection(Collection("results", Comparison([row], "", {row.label: published})))
    return row, published
