"""Record a run's data and user code, and detect changes to them on resume."""

import ast
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from reangle.datamodules.base import SampleDataModule
from reangle.errors import ReangleError
from reangle.experiments.config.compose import SECTIONS
from reangle.experiments.config.schema import RUNTIME_KEYS, Experiment
from reangle.experiments.config.sources import flatten_config
from reangle.experiments.engine.builders import build_data
from reangle.experiments.engine.code_snapshot import write_code_snapshot
from reangle.experiments.engine.code_trust import get_source_paths
from reangle.experiments.engine.extensions import import_class_files
from reangle.experiments.engine.run_directory import RunDirectory, hash_file, read_json, write_text
from reangle.storage import Arrays, compute_content_key, get_cache_directory, load_or_build_arrays
from reangle.user_code import get_snapshots, import_user_file, parse_source_path

FORMAT_VERSION = 1
INPUTS_FILE = "inputs.json"

# The built-in classes' keys that name input files. In a user's class, any key might.
PATH_KEYS = (
    "assets",
    "data.folder",
    "data.meshes",
    "data.photos",
    "data.annotations",
    "data.ego_model",
    "module.face_network",
)
_PROBE_SAMPLE_COUNT = 8
_PROBE_TOLERANCE = 1e-3  # floating-point results differ between processors

Digests = dict[str, dict[str, str]]  # SHA-256 by config key, then by relative file name


def record_inputs(run: RunDirectory, experiment: Experiment, data: SampleDataModule) -> None:
    """Write the run's `INPUTS_FILE` and code snapshot, after `data.build_caches()`."""
    write_code_snapshot(run, experiment, data)
    inputs = {
        "format_version": FORMAT_VERSION,
        "code": _hash_user_code(experiment),
        "files": _hash_input_files(experiment),
        "samples": _probe_samples(data) if parse_source_path(experiment.data["name"]) else {},
    }
    write_text(run.path / INPUTS_FILE, json.dumps(inputs, indent=1) + "\n")


def check_inputs(run: RunDirectory, experiment: Experiment) -> None:
    """Raise if the data or user code differ from the run's record. Older runs have no record."""
    path = run.path / INPUTS_FILE
    if not path.is_file():
        return
    recorded = read_json(path)
    if (version := recorded.get("format_version")) != FORMAT_VERSION:
        raise ReangleError(f"{path}: unknown format_version {version}; upgrade reangle")
    if change := next(_find_changes(recorded, experiment), None):
        raise ReangleError(
            f"{run.path}: {change} since this run was trained. Restore it or set another run.dir;"
            f" if the change cannot affect the results, delete {path}"
        )


def _find_changes(recorded: Mapping[str, Any], experiment: Experiment) -> Iterator[str]:
    yield from _compare_digests(recorded["code"], _hash_user_code(experiment))
    yield from _compare_digests(recorded["files"], _hash_input_files(experiment))
    if recorded["samples"]:
        data = build_data(experiment)
        data.build_caches()
        current = _probe_samples(data)
        for name in sorted(recorded["samples"].keys() & current.keys()):
            expected, actual = recorded["samples"][name], current[name]
            if len(expected) != len(actual) or not np.allclose(actual, expected, _PROBE_TOLERANCE):
                yield f"the data of data.name={experiment.data['name']} changed ({name})"


def _compare_digests(recorded: Digests, current: Digests) -> Iterator[str]:
    """Yield the differences. Paths that no longer exist are skipped: a finished stage is valid."""
    for key in sorted(recorded.keys() & current.keys()):
        expected, actual = recorded[key], current[key]
        for name in sorted(expected.keys() & actual.keys()):
            if actual[name] != expected[name]:
                yield f"{name} in {key} was modified"
        for name in sorted(expected.keys() - actual.keys()):
            yield f"{name} in {key} was removed"
        if key in PATH_KEYS:  # a user's key might name a cache that fills during training
            for name in sorted(actual.keys() - expected.keys()):
                yield f"{name} in {key} was added"


def _hash_user_code(experiment: Experiment) -> Digests:
    """Hash the user's source files, ignoring comments and formatting."""
    paths = {f"{section}.name": path for section, path in get_source_paths(experiment).items()}
    digests = {}
    for key, path in (paths | import_class_files(experiment)).items():
        if not key.startswith(RUNTIME_KEYS):
            import_user_file(path)
            digests[key] = {
                source.path.relative_to(path.parent).as_posix(): _hash_source(source.content)
                for source in get_snapshots()[path].values()
            }
    return digests


def _hash_source(content: bytes) -> str:
    with suppress(SyntaxError):  # in a module that is named but never imported
        content = ast.unparse(ast.parse(content)).encode()
    return hashlib.sha256(content).hexdigest()


def _hash_input_files(experiment: Experiment) -> Digests:
    sections = {section: getattr(experiment, section) for section in SECTIONS}
    user_prefixes = tuple(f"{key}." for key in SECTIONS if parse_source_path(sections[key]["name"]))
    digests = {}
    for key, value in flatten_config({"assets": experiment.assets, **sections}).items():
        if key in PATH_KEYS or (key.startswith(user_prefixes) and not key.endswith(".name")):
            items = enumerate(value) if isinstance(value, list | tuple) else [(None, value)]
            for index, item in items:
                if path := _resolve_input_path(key, item):
                    digests[key if index is None else f"{key}[{index}]"] = _hash_tree(path)
    return digests


def _resolve_input_path(key: str, value: Any) -> Path | None:
    if not isinstance(value, str | Path) or (key, value) == ("module.face_network", "vgg"):
        return None
    if not value or (key not in PATH_KEYS and not any(map(str.isalnum, str(value)))):
        return None  # a separator such as "/" or "."
    with suppress(OSError, RuntimeError, ValueError):  # text that cannot be a path
        path = Path(value).expanduser()
        if (run := RunDirectory(path)).exists():
            path = run.model
        return path if path.exists() else None
    return None


def _hash_tree(root: Path) -> dict[str, str]:
    """Hash each file under `root`. Digests are cached by size and timestamps."""
    paths = sorted(_list_files(root)) if root.is_dir() else [root]
    paths = [path for path in paths if path.is_file() and os.access(path, os.R_OK)]
    statuses = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, paths)]

    def compute_digests() -> Arrays:
        digests = b"".join(bytes.fromhex(hash_file(path)) for path in paths)
        return {"sha256": np.frombuffer(digests, np.uint8).reshape(-1, 32)}

    key = compute_content_key(root.resolve(), paths, statuses)
    digests = load_or_build_arrays(f"file-digests-1/{key}", compute_digests)["sha256"]
    base = root if root.is_dir() else root.parent
    names = (path.relative_to(base).as_posix() for path in paths)
    return {name: digest.tobytes().hex() for name, digest in zip(names, digests, strict=True)}


def _list_files(root: Path) -> Iterator[Path]:
    """Yield the files under `root`, except hidden ones, run directories and caches."""
    visited = {get_cache_directory().resolve()}
    for directory, subdirectories, names in root.walk(follow_symlinks=True):
        if directory.resolve() in visited or "run.json" in names:
            subdirectories.clear()
            continue
        visited.add(directory.resolve())
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith((".", "__pycache__"))
        )
        yield from (directory / name for name in names if not name.startswith("."))


def _probe_samples(data: SampleDataModule) -> dict[str, list[float]]:
    """Summarise a user's data, which might come from files that no config key names."""
    size = data.size("train")
    extent = _PROBE_SAMPLE_COUNT if size is None else size
    count = min(extent, _PROBE_SAMPLE_COUNT)
    summaries: dict[str, list[float]] = {"size of the train split": [size or 0]}
    for index in (position * extent // count for position in range(count)):
        first, second = _summarize_sample(data, index), _summarize_sample(data, index)
        # A value that is not reproducible cannot identify the data.
        summaries |= {name: values for name, values in first.items() if values == second.get(name)}
    return summaries


def _summarize_sample(data: SampleDataModule, index: int) -> dict[str, list[float]]:
    summaries = {}
    for key, value in data.sample("train", index).items():
        with suppress(TypeError, ValueError):  # not numeric
            magnitudes = np.abs(np.nan_to_num(np.asarray(value).astype(float), posinf=0, neginf=0))
            weights = np.linspace(0, 1, magnitudes.size)
            summary = [*magnitudes.shape, magnitudes.sum(), magnitudes.ravel() @ weights]
            summaries[f"{key} of train sample {index}"] = list(map(float, summary))
    return summaries
