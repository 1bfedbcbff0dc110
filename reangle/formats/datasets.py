"""The directory layout and index file of a dataset written by `reangle generate`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reangle.errors import ReangleError
from reangle.storage import write_atomically

FORMAT_VERSION = 1
INDEX_FILE = "dataset.json"


@dataclass(frozen=True)
class StoredDataset:
    """A generated dataset. A sample's files share a stem, and its `.npz` is written last."""

    directory: Path
    recipe: dict[str, Any]  # the seed, assets and data config used to generate it
    counts: dict[str, int]  # samples in each split
    complete: bool

    @staticmethod
    def open(directory: Path) -> "StoredDataset":
        """Read the index file in `directory`."""
        path = directory / INDEX_FILE
        try:
            index = json.loads(path.read_text(encoding="utf-8-sig"))
            if (version := index["format_version"]) > FORMAT_VERSION:
                raise ReangleError(f"{path}: dataset format {version} is too new; upgrade reangle")
            return StoredDataset(directory, index["recipe"], index["counts"], index["complete"])
        except OSError, ValueError, KeyError, TypeError:
            raise ReangleError(
                f"{directory}: no valid {INDEX_FILE}; expected the output of `reangle generate`"
            ) from None

    def require_compatible(self, name: str, size: int) -> "StoredDataset":
        """Return `self` if it is complete and holds `name` data of `size` pixels, or raise."""
        if not self.complete:
            raise ReangleError(f"{self.directory}: incomplete dataset; rerun `reangle generate`")
        if (stored_name := self.recipe["name"]) != name:
            raise ReangleError(
                f"{self.directory}: holds {stored_name} data, but this preset needs {name}"
            )
        if (stored_size := self.recipe["size"]) != size:
            raise ReangleError(
                f"{self.directory}: its images are {stored_size} px, not {size}; "
                f"set data.size={stored_size}"
            )
        return self

    def write_index(self) -> None:
        """Write `INDEX_FILE` atomically."""
        metadata = {name: value for name, value in vars(self).items() if name != "directory"}
        with write_atomically(self.directory / INDEX_FILE) as temporary_path:
            temporary_path.write_text(
                json.dumps({"format_version": FORMAT_VERSION, **metadata}, indent=2)
            )

    def get_sample_stem(self, split: str, index: int) -> Path:
        """Return a sample's path without a suffix. `index` wraps around the split's length."""
        index %= self.counts[split]
        return self.directory / split / f"{index // 1000:04d}" / f"{index:07d}"
