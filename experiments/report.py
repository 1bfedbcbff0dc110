"""`reangle compare`: write a self-contained HTML report, CSV and LaTeX tables, and a W&B run."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from reangle.errors import ReangleError
from reangle.experiments.config.schema import LoggingConfig
from reangle.experiments.engine.run_directory import RunDirectory, write_csv, write_text
from reangle.experiments.engine.wandb_run import generate_wandb_id, open_wandb_run
from reangle.experiments.reporting.collection import Collection
from reangle.experiments.reporting.comparison import Comparison
from reangle.experiments.reporting.discovery import build_sweep_collection
from reangle.experiments.reporting.gallery import build_gallery, tile_gallery
from reangle.experiments.reporting.page import render_report
from reangle.experiments.reporting.sweeps import is_sweep
from reangle.experiments.reporting.tables import build_sample_rows, build_summary_rows, format_latex
from reangle.outputs import OutputManifest

_INPUT_KEY = "compare"  # runs are added between comparisons, so any report replaces an earlier one
# Matches the start of each report file written by versions without a manifest.
_LEGACY_HEADER = re.compile(
    rb"method,seeds,samples_seen,training_seconds,test_data,|method,seed,index,"
    rb"|\\begin\{tabular\}\{lr+\}\s+\\toprule\s+method & .* & seeds & samples seen & minutes"
    rb'|<!doctype html>(?s:.*)<table id="scores">(?s:.*)<section id="curves">'
)


def compare(
    runs: Iterable[str | os.PathLike[str]],
    out: Path,
    wandb: str = "offline",
    metrics: Sequence[str] | None = None,
) -> Comparison:
    """Compare scored runs and sweeps, and write the HTML report to `out`.

    `wandb` is the W&B mode, and `metrics` selects the columns of the LaTeX table. The returned
    comparison and the tables have the runs, not the sweeps' trials.
    """
    paths = list(dict.fromkeys(Path(path).resolve() for path in runs))
    if not paths:
        raise ReangleError("runs=[]: expected at least one run or sweep")
    comparison = Comparison.from_runs(path for path in paths if not is_sweep(path))
    sweeps = [_open_sweep(path) for path in paths if is_sweep(path)]
    write_report(comparison, out, LoggingConfig(wandb=wandb), metrics, sweeps)
    return comparison


def check_report_paths(report_path: Path) -> None:
    """Raise if `report_path` or its sibling files would overwrite anything but a report."""
    if report_path.suffix.lower() != ".html":
        raise ReangleError(f"{report_path}: expected a name that ends in .html")
    if RunDirectory(report_path.parent).exists() and report_path.stem in ("samples", "history"):
        raise ReangleError(
            f"{report_path}: would replace the run's {report_path.stem}.csv; choose another name"
        )
    manifest = OutputManifest(report_path.parent, _is_legacy_report)
    for path in _get_report_paths(report_path):
        manifest.require_replaceable(path, _INPUT_KEY)


def write_report(
    comparison: Comparison,
    report_path: Path,
    logging: LoggingConfig,
    metrics: Sequence[str] | None = None,
    sweeps: Sequence[Collection] = (),
) -> None:
    """Write the HTML report, and NAME.csv, NAME-samples.csv and NAME.tex in its directory."""
    check_report_paths(report_path)
    summary = build_summary_rows(comparison)
    latex = format_latex(comparison, metrics)
    collections = [Collection("runs", comparison)] if comparison.rows else []
    manifest = OutputManifest(report_path.parent, _is_legacy_report)
    with ExitStack() as stack:  # a failure leaves the earlier report's four files together
        html_path, summary_path, samples_path, latex_path = (
            stack.enter_context(manifest.write_file(path, _INPUT_KEY))
            for path in _get_report_paths(report_path)
        )
        write_text(html_path, render_report([*collections, *sweeps], metrics))
        write_csv(summary_path, summary)
        write_csv(samples_path, build_sample_rows(comparison))
        write_text(latex_path, latex)
    if not comparison.rows:
        return
    # Absolute, because W&B's service keeps the working directory that it started in.
    directory = report_path.parent.resolve()
    with open_wandb_run(
        logging, directory, generate_wandb_id(), name=report_path.stem, job_type="compare"
    ) as run:
        if run is not None:
            import wandb

            run.log({"table": wandb.Table(summary[0], summary[1:])})
            for name, rows in comparison.test_sets.items():
                if columns := build_gallery(rows):
                    caption = ", ".join(column.title for column in columns)
                    image = wandb.Image(tile_gallery(columns), caption=caption)
                    run.log({f"samples/{name}": image})


def _open_sweep(directory: Path) -> Collection:
    trials = [RunDirectory(path.parent) for path in sorted(directory.glob("trial-*/run.json"))]
    return build_sweep_collection(directory, directory.name, trials)


def _get_report_paths(report_path: Path) -> list[Path]:
    return [
        report_path,
        *(
            report_path.with_name(report_path.stem + suffix)
            for suffix in (".csv", "-samples.csv", ".tex")
        ),
    ]


def _is_legacy_report(path: Path) -> bool:
    return _LEGACY_HEADER.match(path.read_bytes()) is not None
