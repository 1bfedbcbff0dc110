"""Read one row's curves, per-sample values and images, as JSON for the dashboard."""

import base64
import math
import statistics
from typing import Any

from reangle.errors import ReangleError
from reangle.experiments.engine.run_directory import RunDirectory, read_csv
from reangle.experiments.reporting.comparison import Row
from reangle.experiments.reporting.gallery import find_test_images
from reangle.io.validation import check_file_size

MAX_CURVE_POINTS = 200
MAX_IMAGE_BYTES = 2**25
SAMPLE_FILES = ("samples.csv", "sample_details.csv")

Curves = dict[str, list[tuple[float, float, float]]]


def read_curves(run: RunDirectory) -> Curves:
    """Read (step, minutes, value) points by metric name, with cumulative time across stages."""
    points: Curves = {}
    steps, seconds, stages = 0, 0.0, run.stages
    for stage in stages:
        prefix = "" if stage == stages[-1] else f"{stage.path.name}: "
        try:
            for row in read_csv(stage.history):
                if math.isfinite(value := float(row["value"])):
                    timestamp = steps + int(row["step"]), (seconds + float(row["seconds"])) / 60
                    points.setdefault(prefix + row["name"], []).append((*timestamp, value))
        except KeyError, TypeError, ValueError:
            raise ReangleError(
                f"{stage.history}: corrupt, expected the columns step, seconds, name and value"
            ) from None
        steps += stage.record.get("steps", 0)
        seconds += stage.record.get("training_seconds", 0)
    # Subsample from the end, to keep the last point.
    return {
        name: values[:: -math.ceil(len(values) / MAX_CURVE_POINTS)][::-1]
        for name, values in points.items()
    }


def read_row_curves(row: Row) -> list[Curves]:
    """Read the curves of each seed."""
    return [read_curves(run) for run in row.runs]


def read_row_samples(row: Row) -> dict[str, Any]:
    """Return the sample `indices`, the `columns` of values, and the `imageIndices`.

    A value is the mean over the seeds that store its column, or None if that is not finite.
    """
    values: dict[str, dict[int, list[float]]] = {}
    for path in (run.path / name for run in row.runs for name in SAMPLE_FILES):
        try:
            for sample in read_csv(path):
                index = int(sample.pop("index"))
                for name, text in sample.items():
                    values.setdefault(name, {}).setdefault(index, []).append(float(text))
        except KeyError, TypeError, ValueError:
            raise ReangleError(
                f"{path}: corrupt, expected an index and numbers in each row"
            ) from None
    indices = sorted(set().union(*values.values()))
    return {
        "indices": indices,
        "columns": {
            name: [_compute_finite_mean(column.get(index, [])) for index in indices]
            for name, column in values.items()
        },
        "imageIndices": list(find_test_images(row)),
    }


def read_sample_images(row: Row, index: int) -> dict[str, str]:
    """Return the first seed's images of sample `index` as data URIs, by role."""
    paths = find_test_images(row, index).get(index, {})
    for path in paths.values():
        check_file_size(path, MAX_IMAGE_BYTES, "too large for a test image")
    return {role: encode_data_uri(path.read_bytes(), "image/png") for role, path in paths.items()}


def encode_data_uri(content: bytes, media_type: str) -> str:
    """Return `content` as a base64 data URI."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _compute_finite_mean(values: list[float]) -> float | None:
    return statistics.fmean(values) if values and all(map(math.isfinite, values)) else None
