"""The manifest that records which files in a directory reangle wrote, and from which input."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reangle.errors import ReangleError
from reangle.storage import write_atomically

MANIFEST_NAME = ".reangle-outputs.jsonl"


def hash_files(paths: Iterable[Path]) -> str:
    """Return a digest of the files' contents, which moving or renaming them does not change."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:24]


class OutputManifest:
    """Writes files under `directory`, replacing only unmodified outputs of the same input.

    Each line of the manifest file is `[relative path, content digest, input key]`. A line is
    appended before its output appears, so an interrupted command leaves no unrecorded file.
    `is_legacy_output` recognises outputs of versions that kept no manifest.
    """

    def __init__(
        self, directory: Path, is_legacy_output: Callable[[Path], bool] | None = None
    ) -> None:
        self.directory, self._is_legacy_output = directory, is_legacy_output
        self._path = directory / MANIFEST_NAME
        self._entries: dict[str, set[tuple[str, str]]] = {}
        for line in self._path.read_bytes().splitlines() if self._path.is_file() else ():
            with suppress(ValueError, TypeError):  # a line that a full disk truncated
                name, digest, input_key = json.loads(line)
                self._entries.setdefault(name, set()).add((digest, input_key))

    def find_conflict(self, path: Path, input_key: str) -> str | None:
        """Return why `path` must not be replaced by an output of `input_key`, or None if it may."""
        if not path.exists():
            return None
        if not path.is_file():
            return "is not a regular file"
        if not (entries := self._entries.get(self._get_relative_path(path))):
            is_legacy = self._is_legacy_output is not None and self._is_legacy_output(path)
            return None if is_legacy else "exists, and reangle has no record of writing it"
        digest = hash_files([path])
        if (digest, input_key) in entries:
            return None
        if any(recorded_digest == digest for recorded_digest, _ in entries):
            return "is the output for another input"
        return "has changed since reangle wrote it"

    def require_replaceable(self, path: Path, input_key: str) -> None:
        """Raise `ReangleError` if an output of `input_key` must not replace `path`."""
        if conflict := self.find_conflict(path, input_key):
            raise ReangleError(
                f"{path}: {conflict}; move or delete it, or choose another output path"
            )

    @contextmanager
    def write_file(self, path: Path, input_key: str) -> Iterator[Path]:
        """Yield a temporary path, which is recorded and becomes `path` if the block succeeds."""
        self.require_replaceable(path, input_key)
        with write_atomically(path) as temporary_path:
            yield temporary_path
            self.require_replaceable(path, input_key)  # `path` may have been created since
            self._append_entry(
                self._get_relative_path(path), hash_files([temporary_path]), input_key
            )

    def _append_entry(self, name: str, digest: str, input_key: str) -> None:
        entries = self._entries.setdefault(name, set())
        if (digest, input_key) not in entries:
            with self._path.open("a", encoding="ascii") as file:
                # The newline comes first, so that a truncated line cannot corrupt this one.
                file.write("\n" + json.dumps([name, digest, input_key]))
            entries.add((digest, input_key))

    def _get_relative_path(self, path: Path) -> str:
        return path.relative_to(self.directory).as_posix()
