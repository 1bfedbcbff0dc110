"""Store a user's source files in a run, with their git commit and diff, and package versions."""

import difflib
import io
import json
import os
import platform
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from reangle.datamodules.base import SampleDataModule
from reangle.errors import ReangleError
from reangle.experiments.config.schema import Experiment
from reangle.experiments.engine.code_trust import get_source_paths
from reangle.experiments.engine.extensions import import_class_files
from reangle.experiments.engine.run_directory import RunDirectory, write_text
from reangle.storage import write_atomically
from reangle.stored_code import FORMAT_VERSION, MANIFEST_FILE, SNAPSHOT_DIRECTORY
from reangle.user_code import get_snapshots, import_user_file, parse_source_path
from reangle.weights import ARCHITECTURES


def write_code_snapshot(run: RunDirectory, experiment: Experiment, data: SampleDataModule) -> None:
    """Store the user's files as this process imported them. Do nothing if there are none."""
    evaluation_paths = get_source_paths(experiment) | dict(_find_upstream_files(run))
    entry_paths = evaluation_paths | import_class_files(experiment)
    if not entry_paths:
        return
    subdirectories: dict[Path, str] = {}  # each source directory's name in the snapshot
    contents: dict[Path, dict[str, bytes]] = {}  # by source directory, then relative file name
    modules: dict[str, dict[str, str]] = {}
    for key, path in entry_paths.items():
        import_user_file(path)
        subdirectory = subdirectories.setdefault(path.parent, key)
        for name, source in get_snapshots()[path].items():
            file = source.path.relative_to(path.parent).as_posix()
            contents.setdefault(path.parent, {})[file] = source.content
            if key in evaluation_paths:  # `trust_code` executes only the manifest's modules
                modules.setdefault(key, {})[name] = f"{subdirectory}/{file}"

    files: dict[str, bytes] = {}
    commits = {}
    for directory, subdirectory in subdirectories.items():
        files |= {f"{subdirectory}/{file}": text for file, text in contents[directory].items()}
        if revision := _read_git(directory, "rev-parse", "--show-prefix", "HEAD"):
            prefix, commit = os.fsdecode(revision).splitlines()
            commits[subdirectory] = commit
            diff = _compute_diff(directory, commit, prefix, contents[directory])
            files[f"{subdirectory}.diff"] = b"".join(diff)
    manifest = {
        "format_version": FORMAT_VERSION,
        "modules": modules,
        "image_size": _get_image_size(experiment, data),
        "git_commits": commits,
        "python": platform.python_version(),
        "packages": _get_package_versions(),
    }
    _replace_snapshot(run.path / SNAPSHOT_DIRECTORY, manifest, files)


def _find_upstream_files(run: RunDirectory) -> Iterator[tuple[str, Path]]:
    """Yield the config key and the user file of each upstream architecture that one defines."""
    for stage, entry in run.record.get("upstream", {}).items():
        module_name = ARCHITECTURES.get(entry["model"].get("architecture"))
        paths = (path for path, snapshot in get_snapshots().items() if module_name in snapshot)
        if path := min(paths, key=lambda path: len(get_snapshots()[path]), default=None):
            yield f"upstream.{stage}", path


def _replace_snapshot(directory: Path, manifest: Any, files: Mapping[str, bytes]) -> None:
    if (directory / MANIFEST_FILE).is_file():
        shutil.rmtree(directory)
    elif any(directory.glob("[!.]*")):
        raise ReangleError(
            f"{directory}: holds files that a run would replace; set another run.dir"
        )
    write_text(directory / MANIFEST_FILE, json.dumps(manifest, indent=1) + "\n")
    for name, content in files.items():
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(content)


def _read_git(directory: Path, *arguments: str) -> bytes | None:
    """Return git's output, or None if it fails or is not installed."""
    try:
        command = ["git", *arguments]
        return subprocess.run(command, cwd=directory, capture_output=True, check=True).stdout
    except OSError, subprocess.CalledProcessError:
        return None


def _compute_diff(
    directory: Path, commit: str, prefix: str, contents: Mapping[str, bytes]
) -> Iterator[bytes]:
    """Yield a patch from `commit` to `contents`. `prefix` is `directory` within the repository.

    `git diff` would omit untracked files, and include edits made since the files were imported.
    """
    for file, content in contents.items():
        committed = _read_git(directory, "cat-file", "blob", f"{commit}:{prefix}{file}")
        for line in difflib.diff_bytes(
            difflib.unified_diff,
            io.BytesIO(committed or b"").readlines(),
            io.BytesIO(content).readlines(),
            os.fsencode("/dev/null" if committed is None else f"a/{prefix}{file}"),
            os.fsencode(f"b/{prefix}{file}"),
        ):
            yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _get_image_size(experiment: Experiment, data: SampleDataModule) -> int | None:
    """Return the width of a user's source images. Built-in data has `data.size` instead."""
    if parse_source_path(experiment.data["name"]) is None:
        return None
    image = data.sample("train", 0).get("source_image")
    return None if image is None else image.shape[-1]


@cache
def _get_package_versions() -> dict[str, str]:
    # Reversed, so that the first distribution of a name on `sys.path` takes precedence.
    metadata = [package.metadata for package in distributions()][::-1]
    versions = {fields["Name"]: fields["Version"] for fields in metadata if "Name" in fields}
    return dict(sorted(versions.items()))
