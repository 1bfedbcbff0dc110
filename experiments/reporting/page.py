"""Render the dashboard's page, for the server or as one file that embeds its data."""

import base64
import hashlib
import statistics
from collections.abc import Sequence
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2

from reangle.experiments.reporting.collection import (
    Collection,
    describe_collection,
    get_row_id,
    has_run_files,
    list_collections,
)
from reangle.experiments.reporting.comparison import Comparison
from reangle.experiments.reporting.gallery import MAX_DISPLAYED_ERROR, get_error_colours
from reangle.experiments.reporting.row_data import (
    read_row_curves,
    read_row_samples,
    read_sample_images,
)
from reangle.experiments.reporting.sweeps import describe_sweep
from reangle.experiments.reporting.tables import format_latex

PLOTLY_PATH = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
_SCRIPT_NAMES = (
    "elements", "state", "api", "statistics", "charts", "images", "leaderboard", "curves",
    "errors", "samples", "config", "sweep", "viewer", "latex", "sidebar", "main",
)  # fmt: skip
# A file embeds the images of about this many (method, sample) pairs for each test set.
_EMBEDDED_PREDICTION_COUNT = 240
_EMBEDDED_SAMPLE_RANGE = 3, 24


def render_page(title: str, responses: dict[str, Any] | None = None) -> str:
    """Return the HTML. With `responses`, by API path, it is self-contained and needs no server."""
    scripts = [
        "\n".join((_TEMPLATE_DIRECTORY / f"{name}.js").read_text("utf-8") for name in _SCRIPT_NAMES)
    ]
    if responses is not None:
        scripts.insert(0, PLOTLY_PATH.read_text("utf-8"))
    hashes = [base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in scripts]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE_DIRECTORY), autoescape=True, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("dashboard.html").render(
        title=title,
        scripts=scripts,
        script_hashes=hashes,
        is_served=responses is None,
        embedded={
            "responses": responses,
            "errorColours": get_error_colours().tolist(),
            "maxError": MAX_DISPLAYED_ERROR,
        },
    )


def render_report(collections: Sequence[Collection], metrics: Sequence[str] | None) -> str:
    """Return the page as one file. `metrics` selects the columns of its first LaTeX table."""
    responses: dict[str, Any] = {
        "index": {"collections": list_collections(collections), "problems": []}
    }
    for collection in collections:
        prefix, comparison = f"collections/{collection.id}", collection.comparison
        responses[prefix] = describe_collection(collection)
        responses[f"{prefix}/config"] = describe_config_differences(collection)
        responses[f"{prefix}/latex"] = format_latex(
            comparison, None if collection.category == "sweep" else metrics
        )
        if collection.category == "sweep" and collection.directory:
            responses[f"{prefix}/sweep"] = describe_sweep(collection.directory)
        for row in filter(has_run_files, collection.rows):
            responses[f"rows/{get_row_id(row)}/curves"] = read_row_curves(row)
            responses[f"rows/{get_row_id(row)}/samples"] = read_row_samples(row)
        for test_rows in comparison.test_sets.values():
            rows = list(filter(has_run_files, test_rows))
            tables = [responses[f"rows/{get_row_id(row)}/samples"] for row in rows]
            indices = _select_embedded_samples(tables, comparison.metrics)
            for row, table in zip(rows, tables, strict=True):
                table["imageIndices"] = [i for i in table["imageIndices"] if i in indices]
                for index in table["imageIndices"]:
                    path = f"rows/{get_row_id(row)}/images/{index}"
                    responses[path] = read_sample_images(row, index)
    return render_page(collections[0].comparison.title, responses)


def describe_config_differences(collection: Collection) -> dict[str, Any]:
    """Return the `rowIds` that have a config, and the `values` of each key that differs."""
    rows = [
        row
        for row in collection.rows
        if has_run_files(row)
        and all((s.path / "config.yaml").is_file() for s in row.runs[0].stages)
    ]
    differences = Comparison(rows).find_config_differences()
    return {
        "rowIds": list(map(get_row_id, rows)),
        "values": {
            key: ["" if value is None else str(value) for value in values]
            for key, values in differences.items()
        },
    }


def _select_embedded_samples(tables: list[dict[str, Any]], metrics: Sequence[str]) -> set[int]:
    """Select samples by the lowest mean, highest mean and widest range of the first metric."""
    tables = [table for table in tables if table["imageIndices"]]
    if not tables:
        return set()
    metric = next((name for name in metrics if any(name in t["columns"] for t in tables)), None)
    stored = set().union(*(table["imageIndices"] for table in tables))
    values: dict[int, list[float]] = {}
    for table in tables:
        for index, value in zip(table["indices"], table["columns"].get(metric, ()), strict=False):
            if value is not None and index in stored:
                values.setdefault(index, []).append(value)
    by_mean = sorted(values, key=lambda index: statistics.fmean(values[index]))
    by_range = sorted(values, key=lambda index: min(values[index]) - max(values[index]))
    candidates = chain(*zip(by_mean, reversed(by_mean), by_range, strict=True), sorted(stored))
    minimum, maximum = _EMBEDDED_SAMPLE_RANGE
    count = min(max(_EMBEDDED_PREDICTION_COUNT // len(tables), minimum), maximum)
    return set(list(dict.fromkeys(candidates))[:count])
