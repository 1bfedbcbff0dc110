"""Group runs by method, rank their scores and list their config differences."""

import math
import os
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import Any

from reangle.errors import ReangleError
from reangle.experiments.config.schema import RUNTIME_KEYS
from reangle.experiments.config.sources import flatten_config
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.metrics import is_higher_better

# Runs that differ only in these are repeats of one method.
_NON_METHOD_KEYS = (*RUNTIME_KEYS, "seed")


@dataclass(frozen=True)
class Score:
    """One metric of one row, aggregated over seeds."""

    mean: float
    std: float | None  # over seeds, if there are several and all are finite
    is_best: bool
    improvement: float | None  # over the worst row, as a fraction of its value, if both are finite


@dataclass
class Row:
    """One method, with one run for each seed."""

    label: str
    runs: list[RunDirectory]
    table_index: int | None = None  # in the full table; a comparison may have a subset of rows

    @cached_property
    def metrics(self) -> dict[str, list[float]]:
        """The values of each metric that every seed has."""
        scores = [run.metrics for run in self.runs]
        return {k: [s[k] for s in scores] for k in scores[0] if all(k in s for s in scores)}

    @cached_property
    def test(self) -> dict[str, Any]:
        """The test fingerprint and settings from run.json."""
        return self.runs[0].record["test"]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The config values that define the method, by dotted key."""
        return _read_method_settings(self.runs[0])

    def get_mean_cost(self, key: str) -> float | None:
        """Return the mean `samples` or `training_seconds` over seeds, or None for predictions."""
        values = [run.record.get(key) for run in self.runs]
        return None if None in values else statistics.fmean(values)  # type: ignore[arg-type]


@dataclass
class Comparison:
    """The rows of a report."""

    rows: list[Row]
    title: str = "Comparison"
    published: Mapping[str, Mapping[str, float]] | None = None  # published scores, by label

    @classmethod
    def from_runs(cls, paths: Iterable[str | os.PathLike[str]]) -> Comparison:
        """Open scored runs, grouping those that differ only in seed into one row."""
        runs = [RunDirectory.open(path) for path in dict.fromkeys(Path(p).resolve() for p in paths)]
        for run in runs:
            if not run.metrics:
                raise ReangleError(f"{run.path}: has no scores; run `reangle evaluate` on it")
        rows = group_runs(runs)
        rename_duplicates(rows, lambda row: row.runs[0].path.name)
        rename_duplicates(rows, lambda row: str(row.runs[0].path))
        return cls(rows)

    @cached_property
    def metrics(self) -> list[str]:
        """The metric names, in the order of the row that has the most."""
        names = {name: None for row in self.rows for name in row.metrics}
        longest = max((row.metrics for row in self.rows), key=len, default={})
        return list(dict.fromkeys([*longest, *names]))

    @cached_property
    def test_sets(self) -> dict[str, list[Row]]:
        """The rows, grouped by the abbreviated fingerprint of their test data."""
        sets: dict[str, list[Row]] = {}
        for row in self.rows:
            sets.setdefault(row.test["fingerprint"][:6], []).append(row)
        return sets

    @cached_property
    def warnings(self) -> list[str]:
        """Messages about scores that are not comparable."""
        messages = []
        if len(self.test_sets) > 1:
            sets = "; ".join(
                f"{name} ({rows[0].test['samples']} samples): {', '.join(r.label for r in rows)}"
                for name, rows in self.test_sets.items()
            )
            messages.append(f"Scored on different data, so each set is ranked by itself. {sets}.")
        for rows in self.test_sets.values():
            tests = [row.test for row in rows if row.test["lpips"]]
            if len({min(t["lpips_samples"] or t["samples"], t["samples"]) for t in tests}) > 1:
                messages.append("LPIPS covers different numbers of samples in these runs.")
        return messages

    @cached_property
    def _ranked_means(self) -> dict[tuple[str, str], list[float]]:
        """The rows' means from best to worst, without NaNs, by test set and metric."""
        means: dict[tuple[str, str], list[float]] = {}
        for name, rows in self.test_sets.items():
            for row in rows:
                for metric, values in row.metrics.items():
                    means.setdefault((name, metric), []).append(_compute_mean(values))
        return {
            key: sorted(filterfalse(math.isnan, values), reverse=is_higher_better(key[1]))
            for key, values in means.items()
        }

    def compute_score(self, row: Row, metric: str) -> Score | None:
        """Aggregate `metric` over seeds, and rank it among rows of equal test data."""
        if metric not in row.metrics:
            return None
        values = row.metrics[metric]
        ranked = self._ranked_means[row.test["fingerprint"][:6], metric]
        mean, has_peers = _compute_mean(values), len(ranked) > 1
        improvement = (
            abs((mean - ranked[-1]) / ranked[-1]) if has_peers and ranked[-1] else math.nan
        )
        return Score(
            mean,
            statistics.stdev(values) if len(values) > 1 and math.isfinite(mean) else None,
            has_peers and mean == ranked[0],
            improvement if math.isfinite(improvement) else None,
        )

    def find_config_differences(self) -> dict[str, list[Any]]:
        """Return each config key that differs between rows, with its values (None if absent)."""
        keys = sorted({key for row in self.rows for key in row.settings})
        table = {key: [row.settings.get(key) for row in self.rows] for key in keys}
        return {key: values for key, values in table.items() if not _are_all_equal(values)}


def group_runs(runs: Iterable[RunDirectory]) -> list[Row]:
    """Return a row for each set of `runs` that differ only in seed, labelled with their name."""
    rows: list[Row] = []
    for run in runs:
        new_row = Row(str(run.record["name"]), [run])
        if row := next((row for row in rows if _is_repeat(row, new_row)), None):
            row.runs.append(run)
        else:
            rows.append(new_row)
    return rows


def rename_duplicates(rows: Sequence[Row], format_label: Callable[[Row], str]) -> None:
    """Replace each label that several `rows` share with `format_label(row)`."""
    counts = Counter(row.label for row in rows)
    for row in rows:
        if counts[row.label] > 1:
            row.label = format_label(row)


def _compute_mean(values: Sequence[float]) -> float:
    """Return the mean, which is NaN for opposite infinities, where `statistics.fmean` raises."""
    return sum(values) / len(values)


def _read_method_settings(run: RunDirectory) -> dict[str, Any]:
    """Flatten the method's config. Keys of all but the last stage get a `stages.NAME.` prefix."""
    settings = {}
    for stage in run.stages:
        prefix = "" if stage == run.stages[-1] else f"stages.{stage.path.name}."
        for key, value in flatten_config(stage.config).items():
            if not key.startswith(_NON_METHOD_KEYS):
                settings[prefix + key] = value
    return settings


def _is_repeat(row: Row, other: Row) -> bool:
    return (
        row.label == other.label
        and row.settings == other.settings
        and row.test["fingerprint"] == other.test["fingerprint"]
        and all(run.record.get("seed") != other.runs[0].record.get("seed") for run in row.runs)
    )


def _are_all_equal(values: Sequence[Any]) -> bool:
    return all(value == values[0] for value in values)
