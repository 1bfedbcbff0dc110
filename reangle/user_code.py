"""Importing a user's Python file and the sibling modules that it imports.

Their source is read once. Imports in this process and in its data-loader workers execute that
snapshot, so editing a file cannot change a run that is in progress.
"""

import ast
import hashlib
import importlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, resolve_name, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType


@dataclass(frozen=True)
class SourceFile:
    """A module's path, and its content when it was first read."""

    path: Path
    content: bytes

    def is_modified(self) -> bool:
        """Return whether the file on disk differs from `content`."""
        return (self.path.read_bytes() if self.path.is_file() else b"") != self.content


Snapshot = dict[str, SourceFile]  # by module name; the file that the user named comes first

_snapshots: dict[Path, Snapshot] = {}
_stored_paths: set[Path] = set()  # the keys of `_snapshots` that were read from a run directory


class _SnapshotLoader(SourceFileLoader):
    def __init__(self, name: str, source: SourceFile) -> None:
        super().__init__(name, str(source.path))
        self.content = source.content

    def get_code(self, fullname: str | None) -> CodeType:
        return compile(self.content, self.path, "exec", dont_inherit=True)


class _SnapshotFinder:
    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        for snapshot in _snapshots.values():
            if source := snapshot.get(name):
                loader = _SnapshotLoader(name, source)
                return spec_from_file_location(name, source.path, loader=loader)
        return None


def parse_source_path(name: str) -> Path | None:
    """Return the file in a name such as `my_method.py:MyModule`, or None for a registry name."""
    file = name.rpartition(":")[0]
    return Path(file) if file.endswith(".py") else None


def import_user_file(path: Path) -> ModuleType:
    """Import the file at `path`, whose name need not be a valid module name."""
    if path not in _snapshots:
        _unload_snapshots(other for other in _stored_paths if _is_shadowing(other, path.parent))
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        importlib.invalidate_caches()
        register_snapshots({path: _create_snapshot(path)})
    return importlib.import_module(next(iter(_snapshots[path])))


def get_snapshots() -> dict[Path, Snapshot]:
    """Return the snapshot of each file that `import_user_file` has imported."""
    return dict(_snapshots)


def register_snapshots(snapshots: Mapping[Path, Snapshot]) -> None:
    """Make the modules in `snapshots` importable in this process."""
    _snapshots.update(snapshots)
    if _SnapshotFinder not in sys.meta_path:
        sys.meta_path.insert(0, _SnapshotFinder)


def register_stored_snapshots(snapshots: Mapping[Path, Snapshot]) -> None:
    """Make a run's stored modules importable, in place of any others of the same names."""
    if all(_snapshots.get(path) == snapshot for path, snapshot in snapshots.items()):
        return
    names = {name for snapshot in snapshots.values() for name in snapshot}
    _unload_snapshots(path for path, snapshot in _snapshots.items() if names & snapshot.keys())
    for name in names:
        sys.modules.pop(name, None)
    register_snapshots(snapshots)
    _stored_paths.update(snapshots)


def unload_modified_code() -> None:
    """Unload every user file in a directory with a modified one, so that they are read again."""
    _unload_snapshots(
        path
        for path, snapshot in _snapshots.items()
        if any(source.is_modified() for source in snapshot.values())
    )


def _is_shadowing(path: Path, directory: Path) -> bool:
    """Return whether the snapshot of `path` has a module of the same name as one in `directory`."""
    return any(_find_source(name, directory) for name in _snapshots[path])


def _unload_snapshots(paths: Iterable[Path]) -> None:
    """Unload `paths`, and the other user files in their directories, which may share modules."""
    directories = {path.parent for path in paths}
    for path in [path for path in _snapshots if path.parent in directories]:
        _stored_paths.discard(path)
        for name in _snapshots.pop(path):
            sys.modules.pop(name, None)


def _create_snapshot(path: Path) -> Snapshot:
    name = path.stem
    if not name.isidentifier() or _find_local_source(name, path.parent) != path:
        name = f"user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    snapshot: Snapshot = {}
    pending = [(name, path)]
    while pending:
        name, source_path = pending.pop()
        if name in snapshot:
            continue
        registered = (other[name] for other in _snapshots.values() if name in other)
        snapshot[name] = next(registered, None) or SourceFile(source_path, source_path.read_bytes())
        for imported_name in _list_imports(name, snapshot[name]):
            if imported_path := _find_local_source(imported_name, path.parent):
                pending.append((imported_name, imported_path))
    return snapshot


def _list_imports(module_name: str, source: SourceFile) -> Iterator[str]:
    """Yield each module name that `source` might import, and its parent packages."""
    is_package = source.path.name == "__init__.py"
    package = module_name if is_package else module_name.rpartition(".")[0]
    names = []
    with suppress(SyntaxError):  # importing the module reports it
        for node in ast.walk(ast.parse(source.content, source.path)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):  # a relative import outside any package
                    parent = resolve_name("." * node.level + (node.module or ""), package)
                    names += [f"{parent}.{alias.name}" for alias in node.names]
    for parts in (name.split(".") for name in names):
        yield from (".".join(parts[: count + 1]) for count in range(len(parts)))


def _find_source(name: str, directory: Path) -> Path | None:
    stem = directory.joinpath(*name.split("."))
    return next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)


def _find_local_source(name: str, directory: Path) -> Path | None:
    """Return the file under `directory` that `import name` executes, if there is one."""
    top_level, path = name.partition(".")[0], _find_source(name, directory)
    if path is None or top_level in ("reangle", "__main__"):
        return None
    # An installed module of the same name takes precedence.
    spec = find_spec(top_level)
    locations = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return path if any(Path(location).parent == directory for location in locations) else None
