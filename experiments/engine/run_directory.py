"""Read and write the files of a run directory."""

import csv
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from reangle.errors import ReangleError
from reangle.experiments.config.sources import read_yaml
from reangle.storage import write_atomically

FORMAT_VERSION = 1


@dataclass(frozen=True)
class RunDirectory:
    """The directory of a run or of one stage. Implements `os.PathLike`."""

    path: Path

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> RunDirectory:
        """Return the run at `path`, raising if it has no run.json."""
        run = cls(Path(path))
        if not run.exists():
            raise ReangleError(f"{path}: not a run directory (it has no run.json)")
        return run

    def __fspath__(self) -> str:
        return str(self.path)

    def exists(self) -> bool:
        """Return whether the directory has a run.json."""
        return (self.path / "run.json").is_file()

    @property
    def model(self) -> Path:
        """The path of the inference weights."""
        return self.path / "model.safetensors"

    @property
    def checkpoints(self) -> Path:
        """The directory of training checkpoints."""
        return self.path / "checkpoints"

    @property
    def panels(self) -> Path:
        """The directory of image panels."""
        return self.path / "panels"

    @property
    def history(self) -> Path:
        """The path of the CSV log of training and validation values."""
        return self.path / "history.csv"

    @property
    def config(self) -> dict[str, Any]:
        """The contents of config.yaml."""
        return read_yaml(self.path / "config.yaml")

    @property
    def record(self) -> dict[str, Any]:
        """The contents of run.json; empty before the run starts."""
        record = self._read_json("run.json")
        version = record.get("format_version")
        if self.exists() and version not in range(1, FORMAT_VERSION + 1):
            raise ReangleError(f"{self.path}: unknown run format {version}; upgrade reangle")
        return record

    @property
    def metrics(self) -> dict[str, float]:
        """The test scores; empty before the run is evaluated."""
        return self._read_json("metrics.json")

    @property
    def stages(self) -> list[RunDirectory]:
        """The stages in order, or the run itself if it has none."""
        names = self.record.get("stages", [])
        return [RunDirectory(self.path / Path(name).name) for name in names] or [self]

    def write_config(self, config: Mapping[str, Any]) -> None:
        """Replace config.yaml."""
        write_text(self.path / "config.yaml", OmegaConf.to_yaml(dict(config)))

    def update_record(self, **fields: Any) -> None:
        """Merge `fields` into run.json."""
        record = {"format_version": FORMAT_VERSION, **self.record, **fields}
        write_text(self.path / "run.json", json.dumps(record, indent=2) + "\n")

    def write_scores(self, means: Mapping[str, float], rows: Mapping[int, Mapping]) -> None:
        """Write `means` to metrics.json, and `rows` (scores by sample index) to samples.csv."""
        names = list(next(iter(rows.values())))
        table = ([index, *row.values()] for index, row in rows.items())
        write_csv(self.path / "samples.csv", [["index", *names], *table])
        write_text(self.path / "metrics.json", json.dumps(means, indent=2) + "\n")

    def delete_scores(self) -> None:
        """Delete metrics.json and samples.csv."""
        for name in ("metrics.json", "samples.csv"):
            (self.path / name).unlink(missing_ok=True)

    def copy_from(self, other: RunDirectory, *patterns: str) -> None:
        """Copy the files of `other` that match the glob `patterns`, each atomically."""
        for pattern in patterns:
            for file in other.path.glob(pattern):
                with write_atomically(self.path / file.relative_to(other.path)) as temporary_path:
                    shutil.copyfile(file, temporary_path)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Lock the directory and delete partial files. The OS releases the lock on process exit."""
        self.path.mkdir(parents=True, exist_ok=True)
        file_lock = FileLock(self.path / ".lock", timeout=1)
        try:
            file_lock.acquire()
        except Timeout:
            raise ReangleError(
                f"{self.path}: another command is writing this run; wait, or set run.dir"
            ) from None
        try:
            for directory in (self.path, self.checkpoints, self.panels):
                for partial_file in directory.glob(".*.partial.*"):
                    partial_file.unlink()
            yield
        finally:
            file_lock.release()

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return read_json(self.path / name)
        except FileNotFoundError:
            return {}


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object, raising `ReangleError` if the file is corrupt."""
    try:
        values = json.loads(path.read_bytes())
    except ValueError, RecursionError:
        values = None
    if not isinstance(values, dict):
        raise ReangleError(f"{path}: corrupt, expected a JSON object; restore it from a backup")
    return values


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """Write CSV rows atomically, escaping spreadsheet formulas."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        csv.writer(file).writerows([_escape_formula(cell) for cell in row] for row in rows)


def read_csv(path: Path) -> list[dict[str, str]]:
    """Read the complete rows of a CSV file, which may be missing or partially written."""
    text = path.read_text(encoding="utf-8-sig") if path.is_file() else ""
    return list(csv.DictReader(text[: text.rfind("\n") + 1].splitlines()))


def hash_file(path: Path) -> str:
    """Return the file's SHA-256 digest in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _escape_formula(cell: Any) -> Any:
    """Prefix a quote to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell
