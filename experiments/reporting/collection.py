"""A set of methods that the dashboard shows together, and its leaderboard as JSON."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from reangle.errors import ReangleError
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.experiments.reporting.comparison import Comparison, Row
from reangle.experiments.reporting.sweeps import STUDY_FILE
from reangle.experiments.reporting.tables import build_score_cell
from reangle.metrics import is_higher_better
from reangle.metrics.labels import get_metric_label


@dataclass
class Collection:
    """Runs, a table, kept results or a sweep."""

    category: str  # "runs", "table", "results" or "sweep"
    comparison: Comparison  # the scored rows
    unscored_rows: list[Row] = field(default_factory=list)
    directory: Path | None = None

    @property
    def id(self) -> str:
        """An identifier that is stable across scans and contains no path."""
        return compute_id(self.category, self.directory)

    @property
    def rows(self) -> list[Row]:
        """The scored rows, then the unscored ones."""
        return [*self.comparison.rows, *self.unscored_rows]


def compute_id(*values: object) -> str:
    """Return a short hash of the `repr` of `values`."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


def get_row_id(row: Row) -> str:
    """Return the identifier of `row`, which is the same in every collection."""
    return compute_id(row.runs[0].path)


def has_run_files(row: Row) -> bool:
    """Return whether `row` has run directories, which a row of kept results has not."""
    return row.runs[0].path.is_dir()


def get_modification_times(paths: Iterable[Path]) -> list[int]:
    """Return each file's modification time in nanoseconds, or 0 if it is missing."""
    times = []
    for path in paths:
        try:
            times.append(path.stat().st_mtime_ns)
        except OSError:
            times.append(0)
    return times


def list_collections(collections: Iterable[Collection]) -> list[dict[str, Any]]:
    """Return the entries of the collection menu."""
    return [
        {"id": item.id, "category": item.category, "title": item.comparison.title}
        for item in collections
    ]


def describe_collection(collection: Collection) -> dict[str, Any]:
    """Return the leaderboard: the metrics, the warnings and each row's scores and costs."""
    comparison = collection.comparison
    rows = [
        _describe_row(row) | {"testSet": name, "scores": _describe_scores(comparison, row)}
        for name, test_rows in comparison.test_sets.items()
        for row in test_rows
    ]
    rows += [
        _describe_row(row) | {"testSet": None, "scores": {}, "status": _get_status(row.runs[0])}
        for row in collection.unscored_rows
    ]
    journals = [collection.directory / STUDY_FILE] if collection.directory else []
    return {
        **list_collections([collection])[0],
        "version": compute_id(get_modification_times(journals)),  # changes when a trial ends
        "warnings": comparison.warnings,
        "metrics": [
            {
                "name": name,
                "label": get_metric_label(name),
                "isHigherBetter": is_higher_better(name),
            }
            for name in comparison.metrics
        ],
        "sampleCounts": {
            name: test_rows[0].test["samples"] for name, test_rows in comparison.test_sets.items()
        },
        "rows": rows,
    }


@contextmanager
def report_corruption(path: Path, expected: str) -> Iterator[None]:
    """Convert an error from using the malformed contents of `path` to a `ReangleError`."""
    try:
        yield
    except (
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        RecursionError,
        yaml.YAMLError,
    ) as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
        raise ReangleError(f"{path}: corrupt, expected {expected} ({cause})") from None


def _describe_row(row: Row) -> dict[str, Any]:
    has_files = has_run_files(row)
    runs = row.runs if has_files else []
    paths = [stage.history for run in runs for stage in run.stages]
    paths += [run.path / "metrics.json" for run in runs]
    return {
        "id": get_row_id(row),
        "version": compute_id(get_modification_times(paths)),  # changes while the row trains
        "label": row.label,
        "seedCount": len(row.runs),
        "samplesSeen": row.get_mean_cost("samples"),
        "trainingSeconds": row.get_mean_cost("training_seconds"),
        "hasFiles": has_files,
        "hasModel": has_files and row.runs[0].model.is_file(),
    }


def _describe_scores(comparison: Comparison, row: Row) -> dict[str, dict[str, Any]]:
    scores = {}
    for metric in comparison.metrics:
        cell = build_score_cell(comparison, row, metric)
        if cell.score or cell.published is not None:
            scores[metric] = {
                "text": cell.text,
                "value": _encode_score(cell.value),
                "isBest": cell.is_best,
                "improvement": cell.score and cell.score.improvement,
                "published": _encode_score(cell.published),
            }
    return scores


def _encode_score(value: float | None) -> float | str | None:
    """Encode an infinity, which JSON lacks, as the string that JavaScript's `Number` parses."""
    if value is None or math.isnan(value):
        return None
    return value if math.isfinite(value) else str(value).replace("inf", "Infinity")


def _get_status(run: RunDirectory) -> str:
    records = [stage.record for stage in run.stages]
    if records[-1].get("finished"):
        return "finished, not scored"
    steps = sum(record.get("steps", 0) for record in records)
    return f"unfinished, checkpoint at step {steps}"
