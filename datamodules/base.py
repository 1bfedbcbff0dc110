"""The base DataModule: data loaders, sharding across ranks, and sample indices and checksums."""

import pickle
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, Dataset

from reangle.datamodules.grouped_loader import BatchGroupDataset, GroupedLoader
from reangle.datamodules.sampler import MAX_STEP_COUNT, ShardSampler, StepSampler
from reangle.datamodules.worker_count import get_default_worker_count
from reangle.errors import ReangleError
from reangle.lightning_modules.arguments import parse_config
from reangle.serialization import PICKLING_ERRORS, serialize
from reangle.workers import build_loader

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
DEFAULT_EPOCH_SAMPLE_COUNT = 10_000  # for an infinite train split without `train_samples`


class EmptySplitError(ReangleError):
    """A split has no samples, because the dataset is too small to hold any out."""


def require_in_range(config: Any, key: str, minimum: int, maximum: int | None = None) -> None:
    """Raise a `ReangleError` if `data.<key>` is outside the inclusive bounds."""
    value = getattr(config, key)
    if maximum is None and value < minimum:
        raise ReangleError(f"data.{key}={value}: expected {minimum} or more")
    if maximum is not None and not minimum <= value <= maximum:
        raise ReangleError(f"data.{key}={value}: expected {minimum} to {maximum}")


def require_divisible_batch(batch_size: int, world_size: int) -> None:
    """Raise a `ReangleError` unless each rank gets an equal shard of `batch_size` samples."""
    if batch_size % world_size:
        raise ReangleError(
            f"data.batch_size={batch_size}: expected a multiple of the device count, {world_size}"
        )


class SampleDataModule(pl.LightningDataModule):
    """A DataModule whose samples are pure functions of the seed, split and index.

    A subclass implements `sample`, and `size` if its data is finite. The constructor must be cheap:
    slow preparation belongs in `build_caches`.
    """

    @dataclass
    class Config:
        batch_size: int = 16  # samples per step, in total over all devices
        val_samples: int = 64  # maximum number of validation samples to score
        test_samples: int = 2000  # maximum number of test samples to score
        # Loader processes per device; null derives it from the CPU core count.
        workers: int | None = None

    def __init__(
        self, config: Mapping[str, Any] | Config, seed: int = 0, assets: Path | None = None
    ) -> None:
        super().__init__()
        self.config: Any = parse_config(self.Config, config, "data")
        for key in ("batch_size", "val_samples", "test_samples"):
            require_in_range(self.config, key, 1)
        if self.config.workers is not None:
            require_in_range(self.config, "workers", 0)
        self.seed = seed
        self.assets = None if assets is None else Path(assets)
        self.workers: int = self.config.workers or 0
        self.overfit_batches = 0  # if not 0, training repeats this many batches
        self._has_caches = False

    def sample(self, split: Split, index: int) -> Mapping[str, Any]:
        """Return one sample's tensors. Use only `self.rng(split, index)` for randomness."""
        raise NotImplementedError

    def size(self, split: Split) -> int | None:
        """Return the number of samples in `split`, or None if it is infinite."""
        return None

    def get_camera_count(self) -> int:
        """Return the number of cameras per training subject. See `StepSampler`."""
        return 1

    def build_caches(self) -> None:
        """Run slow preparation before workers start. Ranks may call this concurrently."""

    def ensure_caches(self) -> None:
        """Call `build_caches`, once."""
        if not self._has_caches:
            self.build_caches()
            self._has_caches = True

    def setup(self, stage: str) -> None:
        if self.trainer and self.config.workers is None:
            device_type = self.trainer.strategy.root_device.type
            self.workers = get_default_worker_count(device_type, self.trainer.num_devices)
        self.ensure_caches()

    def rng(self, split: Split, index: int) -> np.random.Generator:
        """Return a sample's random generator. Only the train split depends on the run's seed."""
        seed = self.seed if split == "train" else 0
        return np.random.default_rng([seed, SPLITS.index(split), index])

    @staticmethod
    def sample_training_flag(probability: float, split: Split, rng: np.random.Generator) -> bool:
        """Return True with `probability` in the train split; otherwise False, without a draw."""
        return split == "train" and probability > 0 and rng.random() < probability

    def get_evaluation_indices(self, split: Split) -> list[int]:
        """Return up to `val_samples` or `test_samples` indices, evenly spaced over `split`."""
        requested_count = self.config.val_samples if split == "val" else self.config.test_samples
        size = self._get_validated_size(split) or requested_count
        count = min(requested_count, size)
        return [position * size // count for position in range(count)]

    def get_epoch_batch_count(self) -> int:
        """Return the batches in a pass over the train split, or over `train_samples` of it."""
        sample_count = self._get_validated_size("train") or getattr(
            self.config, "train_samples", DEFAULT_EPOCH_SAMPLE_COUNT
        )
        return -(-sample_count // self.config.batch_size)

    def train_dataloader(self) -> DataLoader | GroupedLoader:
        """Return a loader whose every epoch continues the sample stream at the Trainer's batch."""
        if (trainer := self.trainer) is None:
            return self.build_train_loader(0)
        batch_count = self.get_epoch_batch_count() if _uses_epochs(trainer) else MAX_STEP_COUNT
        return self._build_stream_loader(lambda: trainer.fit_loop.total_batch_idx + 1, batch_count)

    def build_train_loader(self, first_step: int) -> DataLoader | GroupedLoader:
        """Build the loader of this rank's shard of each training batch, from `first_step` on."""
        return self._build_stream_loader(lambda: first_step, MAX_STEP_COUNT)

    def val_dataloader(self) -> DataLoader:
        return self._build_evaluation_loader("val")

    def test_dataloader(self) -> DataLoader:
        return self._build_evaluation_loader("test")

    def predict_dataloader(self) -> DataLoader:
        """Return the test samples, each on exactly one rank."""
        return self._build_evaluation_loader("test", pad=False)

    def _get_rank_and_world_size(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _get_validated_size(self, split: Split) -> int | None:
        size = self.size(split)
        if size == 0:
            name = type(self).__name__
            raise EmptySplitError(f"{name}: the {split} split is empty; add more data")
        return size

    def _build_stream_loader(
        self, get_first_step: Callable[[], int], batch_count: int
    ) -> DataLoader | GroupedLoader:
        rank, world_size = self._get_rank_and_world_size()
        batch_size, size = self.config.batch_size, self._get_validated_size("train")
        require_divisible_batch(batch_size, world_size)
        period = self.overfit_batches or getattr(self.trainer, "overfit_batches", 0)
        if isinstance(period, float):  # a fraction of an epoch
            period = int(period * batch_count)
        camera_count = 1 if period else self.get_camera_count()

        def build_sampler() -> StepSampler:
            return StepSampler(
                batch_size,
                size,
                self.seed,
                get_first_step(),
                rank,
                world_size,
                period or MAX_STEP_COUNT,
                camera_count,
            )

        if camera_count == 1 or not self.workers:
            index_count = batch_count * batch_size // world_size
            sampler = ShardSampler(lambda: chain.from_iterable(build_sampler()), index_count)
            return self._build_split_loader("train", sampler)
        # Workers take turns, so one task must hold all the batches that share their subjects.
        loader = self._build_loader(
            BatchGroupDataset(_SplitDataset(self, "train")),
            sampler=ShardSampler(lambda: build_sampler().iterate_groups(batch_count), batch_count),
            batch_size=None,
            prefetch_factor=1,  # a group is several batches already
        )
        return GroupedLoader(loader, batch_count)

    def _build_evaluation_loader(self, split: Split, pad: bool = True) -> DataLoader:
        rank, world_size = self._get_rank_and_world_size()
        indices = self.get_evaluation_indices(split)
        if pad:  # so that all ranks have the same batch count; scoring deduplicates by index
            indices = indices + indices[-1:] * (-len(indices) % world_size)
        shard = indices[rank::world_size]
        return self._build_split_loader(split, ShardSampler(lambda: shard, len(shard)))

    def _build_split_loader(self, split: Split, sampler: ShardSampler) -> DataLoader:
        return self._build_loader(
            _SplitDataset(self, split),
            sampler=sampler,
            batch_size=max(1, self.config.batch_size // self._get_rank_and_world_size()[1]),
            persistent_workers=self.workers > 0 and split == "val",
        )

    def _build_loader(self, dataset: Dataset, **options: Any) -> DataLoader:
        return build_loader(
            dataset,
            self.workers,
            pin_memory=bool(self.trainer and self.trainer.strategy.root_device.type == "cuda"),
            generator=torch.Generator(),  # so that the loader does not advance the global RNG
            **options,
        )

    def __getstate__(self) -> dict[str, Any]:
        """Exclude the trainer from the state that is pickled for spawned workers."""
        return {**self.__dict__, "trainer": None}


def _uses_epochs(trainer: pl.Trainer) -> bool:
    """Return whether the Trainer's limit or validation interval is in epochs."""
    interval = getattr(trainer, "val_check_interval", None)
    is_fraction = isinstance(interval, int | float) and interval <= 1
    return trainer.max_epochs != -1 or (is_fraction and trainer.check_val_every_n_epoch is not None)


class _SplitDataset(Dataset):
    def __init__(self, datamodule: SampleDataModule, split: Split) -> None:
        self.datamodule, self.split = datamodule, split

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = {**self.datamodule.sample(self.split, index), "index": torch.tensor(index)}
        if self.split == "test":
            sample["checksum"] = torch.tensor(_compute_checksum(sample))
        return sample

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the DataModule; a worker recreates any open files, locks and connections."""
        with suppress(*PICKLING_ERRORS):
            return _load_split_dataset, (serialize(self.datamodule), self.split)
        attributes = {}
        for name, value in self.datamodule.__getstate__().items():
            with suppress(*PICKLING_ERRORS):
                attributes[name] = serialize(value)
        return _rebuild_split_dataset, (type(self.datamodule), attributes, self.split)


def _load_split_dataset(payload: bytes, split: Split) -> _SplitDataset:
    return _SplitDataset(pickle.loads(payload), split)


def _rebuild_split_dataset(
    datamodule_type: type[SampleDataModule], attributes: dict[str, bytes], split: Split
) -> _SplitDataset:
    state = {name: pickle.loads(payload) for name, payload in attributes.items()}
    datamodule = datamodule_type(state["config"], state["seed"], state["assets"])
    vars(datamodule).update(state)
    datamodule.build_caches()
    return _SplitDataset(datamodule, split)


def _compute_checksum(sample: Mapping[str, Any]) -> int:
    checksum = 0
    for name in sorted(sample):
        checksum = zlib.crc32(np.asarray(sample[name]).tobytes(), checksum)
    return checksum
