"""Format a comparison's table for the terminal, CSV, LaTeX and Markdown."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from reangle.errors import ReangleError
from reangle.experiments.config.sources import format_suggestion
from reangle.experiments.engine.run_directory import read_csv
from reangle.experiments.reporting.comparison import Comparison, Row, Score
from reangle.metrics import is_higher_better
from reangle.metrics.labels import get_metric_label

_LATEX_ESCAPES = str.maketrans(
    {
        **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "[": "{[}",
        "±": r"$\pm$",
        "|": r"\textbar{}",
        "*": "{*}",
        "δ": r"$\delta$",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
    }
)


@dataclass(frozen=True)
class Cell:
    """One formatted table cell."""

    text: str
    value: float | None = None  # the sort key
    score: Score | None = None
    published: float | None = None

    @property
    def is_best(self) -> bool:
        """Whether this cell has the best score in its column."""
        return self.score is not None and self.score.is_best


def format_number(value: float) -> str:
    """Format `value` with four significant digits, or as an integer from 1000."""
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:#.4g}"


def format_heading(metric: str) -> str:
    """Append an arrow that shows whether higher or lower values of `metric` are better."""
    return f"{metric} {_get_arrow(metric)}"


def build_table(comparison: Comparison) -> tuple[list[str], list[list[Cell]]]:
    """Return the column headings and the rows of formatted cells."""
    has_multiple_test_sets = len(comparison.test_sets) > 1
    headings = [
        "method",
        *map(format_heading, comparison.metrics),
        "seeds",
        "samples seen",
        "minutes",
    ]
    table_rows = [
        [
            Cell(row.label),
            *(build_score_cell(comparison, row, metric) for metric in comparison.metrics),
            Cell(str(len(row.runs)), len(row.runs)),
            _build_cost_cell(row.get_mean_cost("samples"), 1, ",.0f"),
            _build_cost_cell(row.get_mean_cost("training_seconds"), 60, ".1f"),
            *([Cell(name)] if has_multiple_test_sets else []),
        ]
        for name, rows in comparison.test_sets.items()
        for row in rows
    ]
    return headings + ["test data"] * has_multiple_test_sets, table_rows


def print_table(comparison: Comparison) -> None:
    """Print the table and its warnings to stdout."""
    headings, table_rows = build_table(comparison)
    grid = [[Cell(text) for text in headings], *table_rows]
    if len(grid) < len(headings):  # transpose if that is narrower
        grid = [list(column) for column in zip(*grid, strict=True)]
    rich_table = Table(box=box.SIMPLE_HEAD, pad_edge=False, caption="* best")
    for index, cell in enumerate(grid[0]):
        rich_table.add_column(Text(cell.text), justify="right" if index else "left")
    for cells in grid[1:]:
        rich_table.add_row(
            *(Text(f"*{cell.text}", "bold") if cell.is_best else Text(cell.text) for cell in cells)
        )
    Console(width=1000).print(rich_table)  # wide enough that no number is truncated
    for warning in comparison.warnings:
        print(f"warning: {warning}")


def build_summary_rows(comparison: Comparison) -> list[list[Any]]:
    """Return a header row, then each method's scores at full precision."""
    suffixes = ("", "_std", "_improvement", *(("_published",) if comparison.published else ()))
    run_columns = ["method", "seeds", "samples_seen", "training_seconds", "test_data"]
    table_rows: list[list[Any]] = [
        run_columns + [metric + suffix for metric in comparison.metrics for suffix in suffixes]
    ]
    for row in comparison.rows:
        costs = row.get_mean_cost("samples"), row.get_mean_cost("training_seconds")
        table_rows.append([row.label, len(row.runs), *costs, row.test["fingerprint"]])
        for metric in comparison.metrics:
            cell = build_score_cell(comparison, row, metric)
            score = cell.score
            values = (score.mean, score.std, score.improvement) if score else (None,) * 3
            table_rows[-1] += (*values, cell.published)[: len(suffixes)]
    return table_rows


def build_sample_rows(comparison: Comparison) -> list[list[Any]]:
    """Return a header row, then each run's scores on each test sample."""
    table_rows: list[list[Any]] = [["method", "seed", "index", *comparison.metrics]]
    for row in comparison.rows:
        for run in row.runs:
            seed = run.record.get("seed")
            for sample in read_csv(run.path / "samples.csv"):
                texts = (sample.get(metric, "nan") for metric in comparison.metrics)
                values = (None if text == "nan" else float(text) for text in texts)
                table_rows.append([row.label, seed, int(sample["index"]), *values])
    return table_rows


def format_latex(comparison: Comparison, metrics: Sequence[str] | None = None) -> str:
    """Format the table and its warnings as a `tabular` for the booktabs package.

    With `metrics`, the columns are those metrics. Without, they are all metrics and the costs.
    """
    headings, table_rows = build_table(comparison)
    labels = [f"{get_metric_label(name)} {_get_arrow(name)}" for name in comparison.metrics]
    other_labels = [heading.capitalize() for heading in headings[len(labels) + 1 :]]
    heading_cells = [Cell(text) for text in ("Method", *labels, *other_labels)]
    columns = list(range(len(headings)))
    if metrics is not None:
        check_metric_names(comparison, metrics)
        columns = [0, *(1 + comparison.metrics.index(name) for name in metrics)]
        columns += [len(headings) - 1] * (len(comparison.test_sets) > 1)

    def format_row(cells: list[Cell]) -> str:
        texts = [(cells[i].text.translate(_LATEX_ESCAPES), cells[i].is_best) for i in columns]
        return (
            " & ".join(rf"\textbf{{{text}}}" if is_best else text for text, is_best in texts)
            + r" \\"
        )

    lines = [rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}", r"\toprule"]
    lines.append(format_row(heading_cells))
    remaining_rows = iter(table_rows)
    for rows in comparison.test_sets.values():
        lines += [r"\midrule", *map(format_row, islice(remaining_rows, len(rows)))]
    lines.append(r"\bottomrule")
    for warning in comparison.warnings:
        note = rf"\parbox[t]{{0.8\linewidth}}{{\footnotesize {warning.translate(_LATEX_ESCAPES)}}}"
        lines.append(rf"\multicolumn{{{len(columns)}}}{{l}}{{{note}}} \\")
    return "\n".join([*lines, "\\end{tabular}\n"])


def check_metric_names(comparison: Comparison, metrics: Sequence[str]) -> None:
    """Raise if no row of `comparison` has one of `metrics`."""
    for name in metrics:
        if name not in comparison.metrics:
            hint = format_suggestion(name, comparison.metrics)
            raise ReangleError(f"metrics={name}: no run has this metric; {hint}")


def format_markdown(comparison: Comparison) -> str:
    """Format the table with the best scores in bold, published ones in brackets, and warnings."""
    headings, table_rows = build_table(comparison)

    def format_cell(cell: Cell) -> str:
        text = f"**{cell.text}**" if cell.is_best else cell.text.replace("|", r"\|")
        return text if cell.published is None else f"{text} ({cell.published:g})"

    alignment_row = ["---", *["--:"] * (len(headings) - 1)]
    grid = [
        headings,
        alignment_row,
        *([format_cell(cell) for cell in cells] for cells in table_rows),
    ]
    return "\n\n".join(["\n".join(f"| {' | '.join(row)} |" for row in grid), *comparison.warnings])


def _get_arrow(metric: str) -> str:
    return "↑" if is_higher_better(metric) else "↓"


def build_score_cell(comparison: Comparison, row: Row, metric: str) -> Cell:
    """Format the score of `row` for `metric`, with its published value."""
    published = (comparison.published or {}).get(row.label, {}).get(metric)
    if (score := comparison.compute_score(row, metric)) is None:
        return Cell("-", published=published)
    std = "" if score.std is None else f" ± {float(f'{score.std:.2g}'):g}"
    sort_value = None if math.isnan(score.mean) else score.mean
    return Cell(format_number(score.mean) + std, sort_value, score, published)


def _build_cost_cell(value: float | None, divisor: int, format_spec: str) -> Cell:
    return Cell("-") if value is None else Cell(format(value / divisor, format_spec), value)
