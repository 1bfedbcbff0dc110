"""Distinguish the user's own Python files from those that someone else's run names."""

from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_dir

from reangle.experiments.config.compose import SECTIONS
from reangle.experiments.config.schema import Experiment
from reangle.storage import compute_content_key, get_cache_directory
from reangle.user_code import parse_source_path


def get_source_paths(experiment: Experiment) -> dict[str, Path]:
    """Return the user's file for each of `module` and `data` that names one."""
    names = {section: getattr(experiment, section)["name"] for section in reversed(SECTIONS)}
    return {key: path for key, name in names.items() if (path := parse_source_path(name))}


def record_own_code(experiment: Experiment) -> None:
    """Record, outside any run, that the user has named the files of `experiment` to be executed."""
    for marker in map(_get_marker_path, get_source_paths(experiment).values()):
        with suppress(OSError):  # the run then needs `trust_code`, which is safe
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def is_own_code(file: Path) -> bool:
    """Return whether `file`, which a stored config names, may be imported without `trust_code`."""
    # Training stores a resolved path.
    return file.is_file() and file == file.resolve() and _get_marker_path(file).is_file()


def _get_marker_path(file: Path) -> Path:
    key = compute_content_key(user_cache_dir(), str(file))  # users may share REANGLE_CACHE
    return get_cache_directory() / "own-code-1" / key
