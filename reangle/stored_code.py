"""Reading the snapshot of a user's code in a run directory."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from reangle.errors import ReangleError
from reangle.user_code import Snapshot, SourceFile, import_user_file, register_stored_snapshots

FORMAT_VERSION = 1
SNAPSHOT_DIRECTORY = "code_snapshot"
MANIFEST_FILE = "manifest.json"
SNAPSHOT_FILE_PATTERNS = tuple(
    f"{SNAPSHOT_DIRECTORY}/{pattern}" for pattern in ("**/*.py", "*.diff", MANIFEST_FILE)
)


@dataclass(frozen=True)
class StoredCode:
    """A run's copy of its user code. Only `import_files` executes it."""

    directory: Path
    # By config key ("module", "data" or "upstream.NAME"); empty if the run has no snapshot.
    snapshots: dict[str, Snapshot]
    image_size: int | None = None  # of the training images, in pixels

    @classmethod
    def read(cls, run_directory: Path) -> Self:
        """Read the snapshot of a run that has no stages, or of one stage."""
        directory = run_directory.resolve() / SNAPSHOT_DIRECTORY
        if not (path := directory / MANIFEST_FILE).is_file():
            return cls(directory, {})
        try:
            manifest = json.loads(path.read_bytes())
            if (version := manifest["format_version"]) != FORMAT_VERSION:
                raise ReangleError(f"{path}: unknown format_version {version}; upgrade reangle")
            snapshots = {
                key: _read_snapshot(directory, files) for key, files in manifest["modules"].items()
            }
            return cls(directory, snapshots, manifest["image_size"])
        except ValueError, KeyError, TypeError, AttributeError, RecursionError:
            raise ReangleError(f"{path}: corrupt; restore it from a backup") from None

    def import_files(self) -> None:
        """Execute the stored files, which also registers their architectures."""
        snapshots = {self._get_entry_path(key): value for key, value in self.snapshots.items()}
        register_stored_snapshots(snapshots)
        try:
            for path in snapshots:
                import_user_file(path)
        except ModuleNotFoundError as error:
            raise ReangleError(
                f"{self.directory}: imports {error.name}, which is not installed; {MANIFEST_FILE}"
                " lists the packages that it was trained with"
            ) from None

    def resolve_class_name(self, section: str, name: str) -> str:
        """Return the `FILE.py:Class` in `name`, with the stored copy of FILE if there is one."""
        if section not in self.snapshots:
            return name
        return f"{self._get_entry_path(section)}:{name.rpartition(':')[2]}"

    def differs_from(self, section: str, file: Path) -> bool:
        """Return whether `file`, or a file that it imported, has changed since it was stored."""
        for source in self.snapshots.get(section, {}).values():
            name = source.path.relative_to(self._get_entry_path(section).parent, walk_up=True)
            if SourceFile(file.parent / name, source.content).is_modified():
                return True
        return False

    def _get_entry_path(self, key: str) -> Path:
        return next(iter(self.snapshots[key].values())).path


class UntrustedCodeError(ReangleError):
    """A run needs its own code, and `trust_code` is not set."""


def build_untrusted_code_error(run_directory: Path, class_name: str) -> UntrustedCodeError:
    """Return the error for a run that needs the user class `FILE.py:Class` without `trust_code`."""
    directory = run_directory / SNAPSHOT_DIRECTORY
    location = f", stored in {directory}" if directory.is_dir() else ""
    return UntrustedCodeError(
        f"{run_directory}: would execute {class_name}{location}; if you trust it, pass"
        " --trust-code (trust_code=True in Python)"
    )


def _read_snapshot(directory: Path, files: dict[str, str]) -> Snapshot:
    snapshot = {}
    for name, file in files.items():
        if not (path := directory / file).is_file():
            raise ReangleError(f"{path}: no such file; copy the whole run directory")
        snapshot[name] = SourceFile(path, path.read_bytes())
    root, *_ = (source.path.parent for source in snapshot.values())
    for parts in [name.split(".") for name in snapshot]:
        for count in range(1, len(parts)):  # a namespace package has no file of its own
            empty_source = SourceFile(root.joinpath(*parts[:count], "__init__.py"), b"")
            snapshot.setdefault(".".join(parts[:count]), empty_source)
    return snapshot
