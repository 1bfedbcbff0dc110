"""`reangle generate`: write a synthetic DataModule's samples to disk."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from rich.progress import track
from torch.utils.data import Dataset

from reangle.datamodules.base import SPLITS, Split
from reangle.errors import ReangleError
from reangle.experiments.config.compose import compose_plan, fill_missing_keys
from reangle.experiments.config.registry import DATASET_PRESETS
from reangle.experiments.config.schema import Experiment
from reangle.experiments.config.sources import flatten_config
from reangle.experiments.engine.builders import build_data
from reangle.formats.datasets import INDEX_FILE, StoredDataset
from reangle.signals import raise_on_stop_signal
from reangle.synthetic.studio import write_capture
from reangle.workers import build_loader

# These keys do not affect a sample's content, so they may change when a dataset is extended.
_NON_CONTENT_KEYS = (
    "batch_size",
    "workers",
    "cameras_per_person",
    *(f"{s}_samples" for s in SPLITS),
)


@raise_on_stop_signal()
def generate(dataset_type: str, out: str | Path, overrides: Iterable[str] = ()) -> StoredDataset:
    """Write the missing samples of a dataset to the directory `out`.

    The DataModule must provide `render(split, index)`, whose result has `write(stem)`.
    """
    if dataset_type not in DATASET_PRESETS:
        raise ReangleError(
            f"no dataset named {dataset_type}; choose from {', '.join(DATASET_PRESETS)}"
        )
    experiment = compose_plan(DATASET_PRESETS[dataset_type], overrides).stages[-1]
    directory = Path(out)
    data, settings = build_data(experiment), experiment.data
    if settings["folder"]:
        raise ReangleError(f"data.folder={settings['folder']}: expected null; use --out instead")
    recipe = {key: value for key, value in settings.items() if key not in _NON_CONTENT_KEYS}
    recipe |= {"seed": experiment.seed, "assets": experiment.assets}
    data.build_caches()
    requested_counts = {split: settings[f"{split}_samples"] for split in SPLITS}
    counts: dict[str, int] = {
        split: min(requested_counts[split], data.size(split) or requested_counts[split])
        for split in SPLITS
    }

    directory.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(directory / ".lock", timeout=0):
            requested = StoredDataset(directory, recipe, counts, complete=False)
            dataset = _merge_existing_dataset(requested, experiment)
            dataset.write_index()
            _write_missing_samples(data, dataset, settings["workers"])
            dataset = dataclasses.replace(dataset, complete=True)
            dataset.write_index()
    except Timeout:
        raise ReangleError(f"{directory}: another command is writing it") from None
    return dataset


@raise_on_stop_signal()
def generate_capture(out: str | Path, overrides: Iterable[str] = ()) -> Path:
    """Write the synthetic capture that `reangle train avatar` uses by default."""
    experiment, directory = compose_plan("avatar", overrides).stages[-1], Path(out)
    data = build_data(experiment)
    if data.config.folder:
        raise ReangleError(f"data.folder={data.config.folder}: expected null; use --out instead")
    if experiment.seed:
        raise ReangleError(f"seed={experiment.seed}: expected 0; use data.studio.actor instead")
    workers = (os.process_cpu_count() or 1) if data.config.workers is None else data.config.workers
    write_capture(directory, data.config.studio, data.assets, workers)
    return directory


def _merge_existing_dataset(requested: StoredDataset, experiment: Experiment) -> StoredDataset:
    """Return `requested`, with counts that include the samples already in its directory."""
    directory = requested.directory
    if not (directory / INDEX_FILE).exists():
        if any(not entry.name.startswith(".") for entry in directory.iterdir()):
            raise ReangleError(f"{directory}: holds other files; choose another --out")
        return requested
    existing = StoredDataset.open(directory)
    current = flatten_config({"data": requested.recipe})
    for key, value in fill_missing_keys({"data": existing.recipe}, experiment).items():
        if current.get(key, value) != value:
            setting = f"{key.removeprefix('data.')}={value}"
            raise ReangleError(f"{directory}: was begun with {setting}; choose another --out")
    counts = {
        split: max(count, existing.counts[split]) for split, count in requested.counts.items()
    }
    return dataclasses.replace(requested, counts=counts)


def _write_missing_samples(data: Any, dataset: StoredDataset, workers: int | None) -> None:
    missing = [
        (split, index)
        for split in SPLITS
        for index in range(dataset.counts[split])
        if not dataset.get_sample_stem(split, index).with_suffix(".npz").exists()
    ]
    workers = min(len(missing), os.process_cpu_count() or 1) if workers is None else workers
    loader = build_loader(_SampleWriter(data, dataset), workers, batch_size=16, sampler=missing)
    for _ in track(loader, "rendering", transient=True):
        pass


class _SampleWriter(Dataset):
    def __init__(self, data: Any, dataset: StoredDataset) -> None:
        self.data, self.dataset = data, dataset

    def __getitem__(self, sample: tuple[Split, int]) -> int:
        self.data.render_sample(*sample).write(self.dataset.get_sample_stem(*sample))
        return sample[1]
