"""Log a run's summary, per-sample table and model artifacts to W&B.

Each function takes the W&B run, and does nothing if it is None because W&B is disabled.
"""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reangle.experiments.config.schema import Experiment
from reangle.experiments.engine.loggers import add_stage_prefix
from reangle.experiments.engine.run_directory import RunDirectory, hash_file, read_csv
from reangle.weights import MODEL_FILE, read_weights, resolve_stage_model

_COST_KEYS = ("steps", "samples", "training_seconds")


def log_input_models(wandb_run: Any, stage: Experiment, run: RunDirectory) -> None:
    """Record the `upstream` and `init` models as inputs, unless the stage is being resumed."""
    if wandb_run is None or run.record.get("steps"):
        return
    paths = [resolve_stage_model(source, name) for name, source in stage.upstream.items()]
    if stage.init is not None:
        paths.append(resolve_stage_model(stage.init, stage.name))
    for path in dict.fromkeys(paths):
        # `use_artifact` raises offline. This is the record that it writes for a draft artifact,
        # which the server resolves to the existing artifact with the same name and digest.
        wandb_run._log_artifact(
            _create_model_artifact(path), is_user_created=True, use_after_commit=True
        )


def log_output_model(wandb_run: Any, stage: Experiment, run: RunDirectory) -> None:
    """Log a finished stage's model as an artifact, with its upstream artifacts in the metadata."""
    if wandb_run is None or not run.model.is_file():
        return
    upload = stage.logging.upload_model
    artifact = _create_model_artifact(
        run.model, include_weights=not wandb_run.offline if upload is None else upload
    )
    record = run.record
    upstream = {
        name: _format_artifact_name(entry["model"], entry["sha256"])
        for name, entry in record.get("upstream", {}).items()
    }
    artifact.metadata = {"stage": stage.name, "steps": record["steps"], "upstream": upstream}
    wandb_run.log_artifact(artifact)


def log_summary(wandb_run: Any, run: RunDirectory, prefix: str = "") -> None:
    """Write the saved model's validation and test scores, and the training cost, to the summary."""
    if wandb_run is None:
        return
    record, metrics = run.record, run.metrics
    groups = {
        "val": record.get("validation", {}),
        "test": metrics | {"fingerprint": record["test"]["fingerprint"]} if metrics else {},
        "cost": {key: record[key] for key in _COST_KEYS},
    }
    wandb_run.summary.update(
        {
            add_stage_prefix(f"{group}/{name}", prefix): value
            for group, values in groups.items()
            for name, value in values.items()
        }
    )


def log_sample_table(
    wandb_run: Any, run: RunDirectory, image_row_count: int, prefix: str = ""
) -> None:
    """Log each test sample's scores as a row. The first `image_row_count` rows also have images."""
    if wandb_run is None:
        return
    import wandb

    images: dict[str, dict[int, Any]] = {}
    scores = {int(row.pop("index")): row for row in read_csv(run.path / "samples.csv")}
    for index in list(scores)[:image_row_count]:  # `run.panels` has more, for the dashboard
        for path in sorted(run.panels.glob(f"test/{index:06d}-*.png")):
            name = path.stem.partition("-")[2]
            images.setdefault(f"image/{name}", {})[index] = wandb.Image(str(path))
    rows = [
        [
            index,
            *(column.get(index) for column in images.values()),
            *map(_parse_score, row.values()),
        ]
        for index, row in scores.items()
    ]
    table = wandb.Table(["index", *images, *next(iter(scores.values()))], rows)
    wandb_run.log({add_stage_prefix("test/samples", prefix): table})


def _parse_score(text: str) -> float | None:
    """Parse a score. Non-finite values become None, because a W&B table is stored as JSON."""
    return value if math.isfinite(value := float(text)) else None


def _create_model_artifact(path: Path, *, include_weights: bool = False) -> Any:
    """Create the artifact for a model file. Its name and digest depend only on the contents."""
    import wandb

    name = _format_artifact_name(read_weights(path)[1], hash_file(path))
    artifact = wandb.Artifact(name, "model")
    if include_weights:
        # Always a staged copy: `wandb sync` deletes the local file of each entry that it uploads.
        artifact.add_file(str(path), MODEL_FILE, skip_cache=True, policy="mutable")
    else:
        artifact.add_reference(path.resolve().as_uri(), MODEL_FILE)
    return artifact


def _format_artifact_name(model_metadata: Mapping[str, str], sha256: str) -> str:
    architecture = re.sub(r"\W", "_", model_metadata.get("architecture", "model"), flags=re.ASCII)
    return f"{architecture[:64]}-{sha256[:12]}"
