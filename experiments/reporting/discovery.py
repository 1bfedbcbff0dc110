"""Find the runs, tables, kept results and sweeps under the dashboard's directories."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from natsort import natsorted

from reangle.errors import ReangleError
from reangle.experiments.engine.run_directory import RunDirectory, read_csv
from reangle.experiments.reporting.collection import Collection, get_modification_times
from reangle.experiments.reporting.comparison import Comparison, Row, group_runs, rename_duplicates
from reangle.experiments.reporting.snapshots import (
    SUMMARY_FILES,
    check_inside,
    open_snapshot,
    read_kept_row,
)
from reangle.experiments.reporting.sweeps import STUDY_FILE

_SKIPPED_DIRECTORIES = ("wandb", "node_modules", "site-packages")
_DATASET_FILES = ("dataset.json", "capture.yaml")  # such a directory has many files and no runs
_SEED_DIRECTORY = re.compile(r"seed\d+")  # `reproduce` writes TABLE/[SUBJECT/]ROW/seedN
_FORMULA_ESCAPE = re.compile(r"^'(?=[-=+@])")  # `write_csv` adds it to a label such as "+ GAN"


@dataclass
class Scan:
    """The contents of the directories at one time."""

    collections: list[Collection] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # one message for each skipped run or file


class Scanner:
    """Scans `directories`, rereading only the runs and results that changed since the last scan."""

    def __init__(self, directories: Iterable[Path]) -> None:
        self.roots = list(dict.fromkeys(path.expanduser().resolve() for path in directories))
        for root in self.roots:
            if not root.is_dir():
                raise ReangleError(f"{root}: no such directory")
        self._cache: dict[Path, tuple[list[int], Any]] = {}

    def scan(self) -> Scan:
        """Return every collection: first all methods together, then tables, results and sweeps."""
        scan, previous_cache, self._cache = Scan(), self._cache, {}

        def read_cached(path: Path, files: list[Path], read: Callable[..., Any]) -> Any:
            times = get_modification_times(files)
            try:
                cached_times, value = previous_cache.get(path, (None, None))
                self._cache[path] = (
                    times,
                    value if times == cached_times else read(path, self.roots),
                )
            except (ReangleError, OSError) as error:
                scan.problems.append(str(error))
                return None
            return self._cache[path][1]

        runs: list[RunDirectory] = []
        results: dict[Path, list[tuple[Row, dict[str, float]]]] = {}
        sweeps: dict[Path, list[RunDirectory]] = {}
        for path in natsorted(set(self._find_files())):
            directory = path.parent
            if path.name == STUDY_FILE:
                sweeps[directory] = []
            elif path.name == "run.json":
                files = [directory / name for name in SUMMARY_FILES] + [
                    *directory.glob("*/run.json")
                ]
                if run := read_cached(directory, files, open_snapshot):
                    runs.append(run)
            elif kept := read_cached(path, [path], read_kept_row):
                results.setdefault(directory, []).append(kept)

        tables: dict[Path, list[RunDirectory]] = {}
        single_runs: list[RunDirectory] = []
        for run in runs:
            if run.path.parent in sweeps:
                sweeps[run.path.parent].append(run)
            elif table_directory := self._find_table_directory(run.path):
                tables.setdefault(table_directory, []).append(run)
            else:
                single_runs.append(run)
        collections = [self._build_table(path, members) for path, members in tables.items()]
        collections += [self._build_results(path, kept) for path, kept in results.items()]
        if single_runs or len(collections) > 1:
            collections.insert(0, self._build_overview(single_runs, collections))
        collections += [
            build_sweep_collection(path, self._format_path(path), trials)
            for path, trials in sweeps.items()
        ]
        scan.collections = collections
        return scan

    def _find_files(self) -> Iterator[Path]:
        """Yield each run.json, sweep journal, and JSON file that may be a kept result."""
        for root in self.roots:
            for directory, directory_names, file_names in root.walk():  # does not follow links
                if "run.json" in file_names:
                    directory_names.clear()  # its stages are part of the run
                    yield directory / "run.json"
                    continue
                if any(name in file_names for name in _DATASET_FILES):
                    directory_names.clear()
                    continue
                directory_names[:] = [
                    name
                    for name in directory_names
                    if not name.startswith(".") and name not in _SKIPPED_DIRECTORIES
                ]
                for name in file_names:
                    if name == STUDY_FILE or (name.endswith(".json") and not name.startswith(".")):
                        yield directory / name

    def _format_path(self, path: Path) -> str:
        root = next(root for root in self.roots if path.is_relative_to(root))
        has_unique_name = [other.name for other in self.roots].count(root.name) == 1
        return str(path.relative_to(root.parent) if has_unique_name else path)

    def _find_table_directory(self, run_path: Path) -> Path | None:
        if not _SEED_DIRECTORY.fullmatch(run_path.name):
            return None
        candidates = [
            path for path in run_path.parents[1:3] if any(map(path.is_relative_to, self.roots))
        ]
        return next(
            (p for p in candidates if p.name.startswith("table-") or (p / "report.csv").is_file()),
            None,
        )

    def _build_table(self, directory: Path, runs: list[RunDirectory]) -> Collection:
        """Label the rows as in the table's report.csv or, until that is written, by directory."""
        runs_by_row: dict[Path, list[RunDirectory]] = {}
        for run in runs:
            runs_by_row.setdefault(run.path.parent, []).append(run)
        reported: dict[tuple[str | None, str | None], dict[str, str]] = {}
        with suppress(ReangleError, OSError, ValueError):
            check_inside(directory / "report.csv", self.roots)
            for line in read_csv(directory / "report.csv"):
                reported[line.get("test_data"), line.get("training_seconds")] = line
        rows, published = [], {}
        for path, row_runs in runs_by_row.items():
            for row in group_runs(run for run in row_runs if run.metrics):
                key = row.test["fingerprint"], str(row.get_mean_cost("training_seconds"))
                line = reported.get(key, {})
                label = _FORMULA_ESCAPE.sub("", line.get("method") or "")
                row.label = label or str(path.relative_to(directory))
                with suppress(ValueError):
                    published[row.label] = {
                        name.removesuffix("_published"): float(text)
                        for name, text in line.items()
                        if name and name.endswith("_published") and text
                    }
                rows.append(row)
        rename_duplicates(rows, lambda row: str(row.runs[0].path.relative_to(directory)))
        unscored_rows = [
            Row(str(run.path.relative_to(directory)), [run]) for run in runs if not run.metrics
        ]
        comparison = Comparison(rows, self._format_path(directory), published)
        return Collection("table", comparison, unscored_rows, directory)

    def _build_results(
        self, directory: Path, kept: list[tuple[Row, dict[str, float]]]
    ) -> Collection:
        rows = sorted((row for row, _ in kept), key=lambda row: row.table_index or 0)
        published = {row.label: scores for row, scores in kept}
        comparison = Comparison(rows, self._format_path(directory), published)
        return Collection("results", comparison, directory=directory)

    def _build_overview(self, runs: list[RunDirectory], others: list[Collection]) -> Collection:
        rows = group_runs(run for run in runs if run.metrics)
        unscored_rows = [Row(run.path.name, [run]) for run in runs if not run.metrics]
        rename_duplicates([*rows, *unscored_rows], lambda row: row.runs[0].path.name)
        rename_duplicates([*rows, *unscored_rows], lambda row: self._format_path(row.runs[0].path))
        sources = {}
        for other in others:
            for row in other.rows:
                sources[row.runs[0].path] = other.comparison.title
                (rows if row.metrics else unscored_rows).append(replace(row))

        def add_source(row: Row) -> str:
            path = row.runs[0].path
            return f"{row.label} ({sources.get(path) or self._format_path(path)})"

        rename_duplicates([*rows, *unscored_rows], add_source)
        return Collection("runs", Comparison(rows, "All methods"), unscored_rows)


def build_sweep_collection(
    directory: Path, title: str, trials: Sequence[RunDirectory]
) -> Collection:
    """Return the collection of the sweep in `directory`, with one row for each of `trials`."""
    rows = [Row(run.path.name, [run]) for run in trials]
    comparison = Comparison([row for row in rows if row.metrics], title)
    return Collection("sweep", comparison, [row for row in rows if not row.metrics], directory)
