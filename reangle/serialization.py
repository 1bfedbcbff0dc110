"""Dataset pickling for workers that are not forked from the training process."""

import io
import os
import pickle
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle
from torch import Tensor
from torch.utils.data import Dataset

from reangle.user_code import Snapshot, get_snapshots, register_snapshots

PICKLING_ERRORS = pickle.PicklingError, TypeError, AttributeError, ValueError, NotImplementedError
_LRU_CACHE_TYPE = type(lru_cache(abs))


class PortableDataset(Dataset):
    """Pickles `dataset` with its closures, main-script classes, user code and environment."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_dataset, (serialize(self.dataset), get_snapshots(), dict(os.environ))


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is Tensor and not (value.is_cpu or value.is_meta):
            # Each worker would otherwise create a GPU context of its own.
            return value.detach().cpu().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        if isinstance(value, _LRU_CACHE_TYPE) and value.__module__ == "__main__":
            # cloudpickle pickles these by name, and a worker does not have the main script.
            return _add_lru_cache, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def serialize(value: Any) -> bytes:
    """Return a pickle of `value`, or raise one of `PICKLING_ERRORS`."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def _add_lru_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _restore_dataset(
    payload: bytes, snapshots: dict[Path, Snapshot], environment: dict[str, str]
) -> Dataset:
    # A fork server's environment dates from when it started.
    os.environ.clear()
    os.environ.update(environment)
    register_snapshots(snapshots)
    return pickle.loads(payload)
