"""Export test inputs for external tools, and score their predictions as a run."""

import dataclasses
import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from reangle.errors import ReangleError
from reangle.experiments.config.schema import Experiment
from reangle.experiments.config.sources import format_override
from reangle.experiments.engine.builders import build_data, build_module
from reangle.experiments.engine.code_trust import record_own_code
from reangle.experiments.engine.distributed import DistributedContext
from reangle.experiments.engine.run_directory import RunDirectory, write_text
from reangle.experiments.engine.stored_config import load_last_experiment, load_stored_experiment
from reangle.experiments.engine.trainer import get_worker_count
from reangle.experiments.evaluation import score_module
from reangle.io.images import write_png

FORMAT_VERSION = 1
CAMERA_KEYS = ("intrinsics", "distance", "transform")
_RUN_ENTRIES = ("config.yaml", "run.json", "metrics.json", "samples.csv", "panels")


def export(
    source: str | os.PathLike[str],
    out: Path,
    overrides: Iterable[str] = (),
    *,
    trust_code: bool = False,
) -> int:
    """Write the test inputs of a run or preset, without labels, and return their count.

    `trust_code` executes the Python code stored in the run.
    """
    experiment = load_last_experiment(source, list(overrides), trust_code=trust_code)
    if out.exists() and any(out.iterdir()):
        raise ReangleError(f"{out}: is not empty; choose another --out")
    data = build_data(experiment)
    data.workers = get_worker_count(experiment, DistributedContext("cpu"))
    data.build_caches()
    cameras = {}
    for batch in tqdm(data.test_dataloader(), disable=not experiment.logging.progress_bar):
        if not {"source_image", "source_mask", "target_image"} <= batch.keys():
            raise ReangleError(f"{source}: its data has no pairs of views to export")
        for batch_index, index in enumerate(batch["index"].tolist()):
            name = f"{index:06d}"
            for directory, key in (("images", "source_image"), ("masks", "source_mask")):
                pixels = (255 * batch[key][batch_index]).round().permute(1, 2, 0).squeeze(2).numpy()
                write_png(out / directory / f"{name}.png", pixels.astype(np.uint8))
            cameras[name] = {
                key: batch[key][batch_index].tolist() for key in CAMERA_KEYS if key in batch
            }
    RunDirectory(out).write_config(dataclasses.asdict(experiment))
    if not trust_code:
        record_own_code(experiment)
    document = {"format_version": FORMAT_VERSION, "samples": cameras}
    write_text(out / "cameras.json", json.dumps(document))
    return len(cameras)


def evaluate_predictions(
    directory: Path, inputs: Path, overrides: Iterable[str] = (), *, trust_code: bool = False
) -> RunDirectory:
    """Score the images in `directory`, predicted from the exported `inputs`, as a new run.

    `trust_code` executes the Python file that the config in `inputs` names as `data.name`.
    """
    if not (inputs / "cameras.json").is_file():
        raise ReangleError(
            f"{inputs}: has no cameras.json; expected the output of `reangle export`"
        )
    if not directory.is_dir():
        raise ReangleError(f"{directory}: no such directory")
    experiment = _build_prediction_experiment(
        directory.resolve(), inputs.resolve(), list(overrides), trust_code
    )
    run = RunDirectory(Path(str(experiment.run.dir)))
    with run.lock():
        _require_own_directory(run, directory.resolve())
        run.delete_scores()
        run.update_record(name=experiment.name, predictions=str(directory.resolve()), finished=True)
        run.write_config(dataclasses.asdict(experiment))
        if not trust_code:
            record_own_code(experiment)
        score_module(build_module(experiment, {}), experiment, run, DistributedContext("cpu"), [])
    return run


def _require_own_directory(run: RunDirectory, predictions: Path) -> None:
    """Raise if `run` holds any results but the scores of the same `predictions` directory."""
    scored_directory = run.record.get("predictions")
    if scored_directory not in (None, str(predictions)):
        raise ReangleError(
            f"{run.path}: holds the scores of {scored_directory}; set another run.dir"
        )
    if scored_directory is None and any((run.path / name).exists() for name in _RUN_ENTRIES):
        raise ReangleError(f"{run.path}: contains other run files; set another run.dir")


def _build_prediction_experiment(
    directory: Path, inputs: Path, overrides: list[str], trust_code: bool
) -> Experiment:
    default_overrides = [
        format_override("name", directory.name),
        format_override("run.dir", Path("runs", directory.name)),
        format_override("module.name", "predictions"),
        format_override("module.folder", directory),
        format_override("module.inputs", inputs / "images"),
    ]
    return load_stored_experiment(
        RunDirectory(inputs),
        [*default_overrides, *overrides],
        excluded_prefixes=("module.", "upstream."),
        trust_code=trust_code,
    )
