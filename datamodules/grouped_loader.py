"""Loading of training batches in groups, so that one worker builds a shared subject only once."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from torch.utils.data import DataLoader, Dataset, default_collate


class BatchGroupDataset(Dataset):
    """Maps a group of index lists to its batches."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def __getitem__(self, group: list[list[int]]) -> list[Any]:
        return [default_collate([self.dataset[index] for index in batch]) for batch in group]


@dataclass(eq=False)
class GroupedLoader:
    """Yields the `batch_count` batches of a DataLoader over a `BatchGroupDataset`."""

    loader: DataLoader
    batch_count: int

    def __len__(self) -> int:
        return self.batch_count

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.loader)
