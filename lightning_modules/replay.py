"""Sample replay, for training in which the GPU is faster than the data loader's workers."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from reangle.compact import expand_batch
from reangle.errors import ReangleError

Batch = dict[str, Tensor]

_REPLAY_STREAM = 2  # keeps these seeds distinct from the data's (seed, split, index)


@dataclass
class ReplayConfig:
    """Sample replay. Both counts are totals over all devices, like `data.batch_size`."""

    samples: int = 0  # replayed samples added to each batch, over all devices
    memory: int = 20_000  # capacity of the replay buffer in samples, over all devices

    def __post_init__(self) -> None:
        for key, minimum in (("samples", 0), ("memory", 1)):
            if (value := getattr(self, key)) < minimum:
                raise ReangleError(f"module.replay.{key}={value}: expected {minimum} or more")


@dataclass
class ReplayBuffer:
    """One rank's shard of the latest batches, on its device.

    Which samples a step replays depends on `seed` and the step, but not on `world_size`.
    """

    config: ReplayConfig
    batch_size: int  # over all ranks
    seed: int
    rank: int = 0
    world_size: int = 1
    _samples: Batch = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.config.samples % self.world_size:
            raise ReangleError(
                f"module.replay.samples={self.config.samples} counts all devices; expected a"
                f" multiple of {self.world_size}"
            )

    @property
    def step_capacity(self) -> int:
        return -(-self.config.memory // self.batch_size)

    def get_earlier_steps(self, step: int) -> range:
        """Return the steps before `step` whose batches it may draw from."""
        return range(max(step + 1 - self.step_capacity, 0), step)

    def store_batch(self, batch: Batch, step: int) -> None:
        """Copy `batch` into the ring buffer's slot for `step`."""
        for name, value in batch.items():
            if name not in self._samples:
                self._samples[name] = value.new_empty(self.step_capacity, *value.shape)
            self._samples[name][step % self.step_capacity] = value

    def extend_batch(self, batch: Batch, step: int, augment: Callable[[Batch], Batch]) -> Batch:
        """Store `batch`, and return it followed by stored samples transformed by `augment`."""
        self.store_batch(batch, step)
        count, device = self.config.samples, batch["index"].device
        rng = np.random.default_rng([self.seed, step, 0, _REPLAY_STREAM])
        steps = rng.integers(self.get_earlier_steps(step).start, step + 1, count)
        # Consecutive positions in a batch belong to consecutive ranks, so all replay equally many.
        rows, ranks = np.divmod(
            (step * count + np.arange(count)) % self.batch_size, self.world_size
        )
        indices = np.stack([steps % self.step_capacity, rows])[:, ranks == self.rank]
        slots, positions = torch.from_numpy(indices).to(device, non_blocking=device.type == "cuda")
        with torch.autocast(device.type, enabled=False):
            sampled = {name: samples[slots, positions] for name, samples in self._samples.items()}
            current, replayed = expand_batch(batch), augment(expand_batch(sampled))
        return {name: torch.cat([current[name], replayed[name]]) for name in current}
