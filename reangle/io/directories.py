"""Listing the files under a directory, and reporting those that are not used."""

import logging
from collections.abc import Collection, Iterable
from pathlib import Path

from natsort import natsorted

log = logging.getLogger(__name__)

MAX_LISTED_FILE_COUNT = 20


def find_files(directory: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """List non-hidden files with `suffixes` (default: any) recursively, `2` before `10`."""
    paths = (
        path
        for path in directory.rglob("*")
        if (suffixes is None or path.suffix.lower() in suffixes)
        and not path.name.startswith(".")
        and path.is_file()
    )
    return natsorted(paths, key=lambda path: path.relative_to(directory).as_posix())


def describe_skipped_files(directory: Path, used_paths: Iterable[Path]) -> list[str]:
    """Return one message that names the other non-hidden files under `directory`, if any."""
    skipped_paths = set(find_files(directory)).difference(used_paths)
    names = _format_paths(path.relative_to(directory) for path in skipped_paths)
    return [f"skipped in {directory}: {names}"] if names else []


def report_skipped_files(paths: Iterable[Path], reason: str) -> None:
    """Log one warning that gives `reason` and names `paths`, if there are any."""
    if names := _format_paths(paths):
        log.warning("skipped (%s): %s", reason, names)


def _format_paths(paths: Iterable[Path]) -> str:
    names = natsorted(path.as_posix() for path in paths)
    if (excess_count := len(names) - MAX_LISTED_FILE_COUNT) > 0:
        names[MAX_LISTED_FILE_COUNT:] = [f"and {excess_count} more"]
    return ", ".join(names)
