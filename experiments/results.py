"""Store a table's rows as small JSON files that are independent of the run directories."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reangle.errors import ReangleError
from reangle.experiments.config.sources import format_suggestion
from reangle.experiments.engine.run_directory import RunDirectory, read_json, write_text
from reangle.experiments.reporting.comparison import Comparison, Row
from reangle.experiments.reporting.kept_rows import FORMAT_VERSION, parse_kept_row
from reangle.experiments.reporting.tables import format_markdown

_RECORD_KEYS = (
    "seed",
    "steps",
    "samples",
    "training_seconds",
    "world_size",
    "hardware",
    "code_version",
)


def keep_results(comparison: Comparison, directory: Path) -> None:
    """Write one JSON file per row. Other rows in `directory` are left unchanged."""
    files = [directory / f"{slugify_label(row.label)}.json" for row in comparison.rows]
    for row, file in zip(comparison.rows, files, strict=True):
        if file.exists() and (method := read_json(file).get("method")) != row.label:
            raise ReangleError(f"{file}: method={method}, expected {row.label}; rename one")
        if files.count(file) > 1:
            raise ReangleError(f"{file}: {row.label} and another row share this name; rename one")
    for index, (row, file) in enumerate(zip(comparison.rows, files, strict=True)):
        document = {
            "format_version": FORMAT_VERSION,
            "method": row.label,
            "place": index if row.table_index is None else row.table_index,
            "published": (comparison.published or {}).get(row.label, {}),
            "runs": [_summarize_run(run) for run in row.runs],
        }
        write_text(file, json.dumps(document, indent=2) + "\n")


def read_results(directory: Path) -> Comparison:
    """Read the rows that `keep_results` wrote to `directory`, in their table's order."""
    rows, published = [], {}
    for file in sorted(directory.glob("*.json")):
        document = read_json(file)
        if "runs" not in document:
            raise ReangleError(f"{file}: has no `runs`; expected a row written by --keep")
        row, row_published = parse_kept_row(file, document)
        rows.append(row)
        published[row.label] = row_published
    if not rows:
        raise ReangleError(f"{directory}: has no rows; write them with `reangle reproduce --keep`")
    return Comparison(sorted(rows, key=lambda row: row.table_index or 0), published=published)


def results_table(directory: Path, metrics: Sequence[str] = ()) -> str:
    """Format the rows in `directory` as Markdown, with the given `metrics` or by default all."""
    comparison = read_results(directory)
    for unknown in set(metrics) - set(comparison.metrics):
        raise ReangleError(
            f"{directory}: has no {unknown}; {format_suggestion(unknown, comparison.metrics)}"
        )
    comparison.metrics = list(metrics) or comparison.metrics
    return format_markdown(comparison)


def _summarize_run(run: RunDirectory) -> dict[str, Any]:
    record = run.record
    summary = {
        "scale": run.config.get("scale"),
        **{name: record.get(name) for name in _RECORD_KEYS},
        "settings": Row("", [run]).settings,
        "upstream": {name: entry["sha256"] for name, entry in record.get("upstream", {}).items()},
        "test": record["test"],
    }
    return _strip_directories(summary) | {"scores": run.metrics}


def _strip_directories(value: Any) -> Any:
    """Reduce each absolute path in a JSON `value` to its base name, since rows are published."""
    match value:
        case Mapping():
            return {key: _strip_directories(item) for key, item in value.items()}
        case list():
            return list(map(_strip_directories, value))
        case str() if Path(value).is_absolute():
            return Path(value).name
    return value


def slugify_label(label: str) -> str:
    """Return a lower-case file name for `label`."""
    return "-".join(re.findall(r"\w+", label.lower())) or "row"
