"""Parallel building of the disk cache's entries for a list of files."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch.utils.data import Dataset

from reangle.errors import ReangleError
from reangle.storage import get_cache_directory
from reangle.workers import build_loader

MAX_WORKER_COUNT = 8  # bounds the memory: each worker has in-memory caches, as in training
LOCK_FILE = "parallel-build.lock"


def build_cache_entries[T](files: Sequence[T], load: Callable[[T], object]) -> bool:
    """Call `load` on each of `files` in worker processes, and return whether that was possible.

    It is not with one core, in a DataLoader worker, or while another process, such as another
    rank, runs its workers on the same cache.
    """
    worker_count = min(os.process_cpu_count() or 1, MAX_WORKER_COUNT, len(files))
    if worker_count < 2 or multiprocessing.current_process().daemon:
        return False
    try:
        lock = FileLock(get_cache_directory() / LOCK_FILE).acquire(blocking=False)
    except Timeout:
        return False
    with lock:
        loader = build_loader(
            _LoadDataset(load),
            worker_count,
            sampler=files,
            batch_size=None,
            prefetch_factor=8,  # files differ widely in cost
            generator=torch.Generator(),  # so that the loader does not advance the global RNG
        )
        for _ in loader:
            pass
    return True


class _LoadDataset(Dataset):
    def __init__(self, load: Callable[[Any], object]) -> None:
        self.load = load

    def __getitem__(self, file: Any) -> None:
        with suppress(ReangleError, OSError):  # the caller loads the file again, and reports it
            self.load(file)
