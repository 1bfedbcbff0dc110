"""The batch sampler that maps each training step to sample indices."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, islice
from typing import Any

import numpy as np
from torch.utils.data import DistributedSampler, SequentialSampler

MAX_STEP_COUNT = 2**31 - 1  # without a length, Lightning would prefetch a batch
# Sample `i + k * CAMERA_INDEX_STRIDE` shows the subject of sample `i` from its camera `k`.
CAMERA_INDEX_STRIDE = 2**40


@dataclass(frozen=True)
class StepSampler:
    """Yields one rank's shard of each step's batch, from `first_step` on.

    Step `s` always starts at position `s * batch_size` of a single sample stream, so the data
    depends neither on the device count nor on the step at which a run resumed.

    With a `camera_count` above 1, each group of that many steps shows the subjects of its first
    step from successive cameras. A subject keeps its row, so no batch has it twice and only one
    rank builds it.
    """

    batch_size: int  # in total over all ranks
    dataset_size: int | None  # None if infinite; a finite split is reshuffled each epoch
    seed: int
    first_step: int = 0
    rank: int = 0
    world_size: int = 1
    period: int = MAX_STEP_COUNT  # the batches repeat after this many steps
    camera_count: int = 1  # cameras per subject

    def __len__(self) -> int:
        return MAX_STEP_COUNT

    def __iter__(self) -> Iterator[list[int]]:
        for step in range(self.first_step, MAX_STEP_COUNT):
            camera_index = step % self.period % self.camera_count
            start = (step % self.period - camera_index) * self.batch_size
            positions = range(start, start + self.batch_size)
            yield [
                self._get_sample_index(position) + camera_index * CAMERA_INDEX_STRIDE
                for position in positions[self.rank :: self.world_size]
            ]

    def iterate_groups(self, step_count: int) -> Iterator[list[list[int]]]:
        """Yield the first `step_count` batches in groups that share their subjects."""
        steps = enumerate(islice(self, step_count), self.first_step)
        for _, group in groupby(steps, lambda item: item[0] // self.camera_count):
            yield [indices for _, indices in group]

    def _get_sample_index(self, position: int) -> int:
        if self.dataset_size is None:
            return position
        epoch, offset = divmod(position, self.dataset_size)
        return int(_get_epoch_permutation(self.seed, epoch, self.dataset_size)[offset])


class ShardSampler(DistributedSampler, SequentialSampler):
    """One rank's indices. Its base classes stop Lightning from sharding or reordering them."""

    def __init__(self, get_indices: Callable[[], Iterable[Any]], index_count: int) -> None:
        self.get_indices, self.index_count = get_indices, index_count

    def __len__(self) -> int:
        return self.index_count

    def __iter__(self) -> Iterator[Any]:
        yield from islice(self.get_indices(), self.index_count)


@lru_cache(maxsize=2)
def _get_epoch_permutation(seed: int, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)
