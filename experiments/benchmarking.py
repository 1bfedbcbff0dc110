"""`reangle benchmark`: score methods on a frozen test set, beside the shipped rows."""

import hashlib
import os
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from reangle.datamodules.base import SampleDataModule
from reangle.errors import ReangleError
from reangle.experiments.benchmark.content import REFERENCE_FILE, check_content, write_reference
from reangle.experiments.benchmark.entries import Entry
from reangle.experiments.benchmark.external import write_inputs
from reangle.experiments.config.benchmark_file import Benchmark
from reangle.experiments.config.schema import Experiment
from reangle.experiments.config.sources import parse_overrides
from reangle.experiments.engine.builders import build_data
from reangle.experiments.engine.distributed import (
    DistributedContext,
    launch_processes,
    read_launcher_variables,
)
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.experiments.engine.trainer import describe_hardware, get_worker_count
from reangle.experiments.evaluation import score_module
from reangle.experiments.reporting.comparison import Comparison, Row, group_runs, rename_duplicates
from reangle.experiments.results import read_results, slugify_label
from reangle.user_code import unload_modified_code

# The keys that a user may set. None changes the test data.
RUNTIME_OVERRIDES = (
    "run.dir",
    "metrics.lpips",
    "trainer.accelerator",
    "trainer.threads",
    "data.batch_size",
    "data.workers",
    "logging.pictures",
    "logging.progress_bar",
)


def score_benchmark(
    name: str | Path,
    sources: Iterable[str | os.PathLike[str]],
    overrides: Iterable[str] = (),
    *,
    trust_code: bool = False,
) -> Comparison:
    """Score runs, model files, prediction directories, "fast" or "default" on the set `name`.

    Each source's scores go to a subdirectory of `run.dir`. The sources are only read.
    `trust_code` executes the Python code stored in a run.
    """
    benchmark = Benchmark.open(name)
    test = _build_test_config(benchmark, overrides)
    unload_modified_code()
    entries = [Entry.open(source, test, trust_code) for source in sources]
    if not entries:
        raise ReangleError(f"{benchmark.name}: no source to score; expected a run or predictions")
    with launch_processes(test.trainer, []) as context:
        check_content(benchmark, _prepare_data(test, context))
        source_paths = {_score_entry(benchmark, e, test, context): e.path for e in entries}
    rows = group_runs(source_paths.keys())
    rename_duplicates(rows, lambda row: os.path.relpath(source_paths[row.runs[0]]))
    return Comparison(rows, benchmark.specification.title)


def read_benchmark_rows(name: str | Path, directories: Iterable[Path] = ()) -> list[Row]:
    """Return the shipped rows of the set `name`, then those kept in `directories`."""
    benchmark, rows = Benchmark.open(name), []
    sources = {directory: directory.resolve().name for directory in directories}
    if any(benchmark.directory.glob("*.json")):
        sources = {benchmark.directory: "shipped"} | sources
    for directory, origin in sources.items():
        for row in read_results(directory).rows:
            if (fingerprint := row.test["fingerprint"]) != benchmark.fingerprint:
                raise ReangleError(
                    f"{row.runs[0].path}: was scored on test data {fingerprint}; expected"
                    f" {benchmark.fingerprint}, from `reangle benchmark {benchmark.name}`"
                )
            rows.append(replace(row, label=f"{row.label} ({origin})"))
    return rows


def export_benchmark(name: str | Path, out: Path, overrides: Iterable[str] = ()) -> None:
    """Write the inputs of the set `name`, without labels, for another tool to predict from."""
    benchmark = Benchmark.open(name)
    test = _build_test_config(benchmark, overrides)
    if out.exists() and any(out.iterdir()):
        raise ReangleError(f"{out}: is not empty; choose another --export")
    data = _prepare_data(test, DistributedContext("cpu"))
    check_content(benchmark, data)
    write_inputs(benchmark, data, out)


def freeze_benchmark(name: str | Path, overrides: Iterable[str] = ()) -> Path:
    """Write the content reference of a new test set, and return its path."""
    benchmark = Benchmark.open(name)
    test = _build_test_config(benchmark, overrides)
    if (path := benchmark.directory / REFERENCE_FILE).exists():
        raise ReangleError(f"{path}: exists; a frozen set cannot change, so use a new name")
    if unpinned := benchmark.find_unpinned_keys():
        keys = " ".join(f"{key}={value}" for key, value in unpinned.items())
        raise ReangleError(f"{benchmark.path}: must set every data key; it lacks {keys}")
    write_reference(benchmark, _prepare_data(test, DistributedContext("cpu")))
    return path


def _build_test_config(benchmark: Benchmark, overrides: Iterable[str]) -> Experiment:
    overrides = [f"run.dir=runs/benchmark-{benchmark.name}", *overrides]
    for key in parse_overrides(overrides).keys() - set(RUNTIME_OVERRIDES):
        raise ReangleError(
            f"{key}: {benchmark.name} is frozen; expected one of {', '.join(RUNTIME_OVERRIDES)}"
        )
    if read_launcher_variables():
        raise ReangleError("benchmark cannot run under a launcher; run it as one process")
    return benchmark.build_experiment(overrides)


def _prepare_data(test: Experiment, context: DistributedContext) -> SampleDataModule:
    data = build_data(test)
    data.workers = get_worker_count(test, context)
    data.build_caches()
    return data


def _score_entry(
    benchmark: Benchmark, entry: Entry, test: Experiment, context: DistributedContext
) -> RunDirectory:
    """Score `entry` in a temporary directory, so that a failure leaves any earlier scores."""
    path_hash = hashlib.sha256(os.fsencode(entry.path)).hexdigest()[:6]
    output = RunDirectory(Path(str(test.run.dir), f"{slugify_label(entry.name)}-{path_hash}"))
    module = entry.build_module(test)
    with tempfile.TemporaryDirectory() as directory:
        scored = RunDirectory(Path(directory))
        entry.write_description(scored)
        score_module(module, test, scored, context, [])
        identity = {"fingerprint": benchmark.fingerprint, "benchmark": benchmark.name}
        scored.update_record(
            benchmark=benchmark.name,
            test=scored.record["test"] | identity | {"hardware": describe_hardware(context)},
        )
        with output.lock():
            output.delete_scores()
            for stale_panel in output.panels.glob("test/*.png"):
                stale_panel.unlink()
            output.copy_from(scored, "**/*.png", "**/*.csv", "**/*.yaml", "**/run.json")
            output.copy_from(scored, "metrics.json")
    return output
