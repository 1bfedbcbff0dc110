"""Checks on input files, and the translation of read errors into `ReangleError`."""

import logging
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml

from reangle.errors import ReangleError
from reangle.storage import cache_statistics

log = logging.getLogger(__name__)

# What NumPy and SciPy raise on a missing, truncated or corrupt archive of arrays.
ARCHIVE_ERRORS = OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error
_PARSE_ERRORS = *ARCHIVE_ERRORS, TypeError, IndexError, RecursionError, yaml.YAMLError
MIN_PARALLEL_SECONDS = 8.0  # of remaining cache builds; less would not repay the workers' imports


def check_file_size(path: Path, max_bytes: int, remedy: str) -> None:
    """Raise a ReangleError that ends with `remedy` if the file is over `max_bytes`."""
    if path.stat().st_size > max_bytes:
        raise ReangleError(f"{path}: over {max_bytes >> 20} MB; {remedy}")


@contextmanager
def translate_os_errors(path: Path | None, remedy: str | None = None) -> Iterator[None]:
    """Re-raise an OSError as a ReangleError that names `path`, the cause and any `remedy`."""
    try:
        yield
    except OSError as error:
        suffix = f"; {remedy}" if remedy else ""
        raise ReangleError(f"{path}: {error.strerror or error}{suffix}") from None


@contextmanager
def translate_read_errors(path: Path | None, expected_format: str) -> Iterator[None]:
    """Re-raise an I/O or parsing error as a ReangleError that names `path` and the cause.

    `expected_format` is a noun phrase, such as "a TRC file". A KeyError means a missing field.
    """
    try:
        with translate_os_errors(path):
            yield
    except KeyError as error:
        raise ReangleError(f"{path}: not {expected_format}; it has no {error.args[0]}") from None
    except _PARSE_ERRORS as error:
        cause = " ".join(str(error).split())
        raise ReangleError(f"{path}: not {expected_format}; {cause}") from None


class FileValidator:
    """A filter that keeps the files that load, and logs and counts the others.

    If `load` keeps missing the disk cache, worker processes build the remaining files' entries.
    Every file is still validated here, so the result and the log do not depend on them.
    """

    def __init__(self) -> None:
        self.skipped_count = 0

    def __call__[T](self, files: Sequence[T], load: Callable[[T], object]) -> list[T]:
        valid_files, miss_seconds, is_prebuilt = [], [], False
        for loaded_count, file in enumerate(files, 1):
            start, build_count = time.monotonic(), cache_statistics["builds"]
            try:
                load(file)
                valid_files.append(file)
            except ReangleError as error:
                log.warning("skipped %s", error)
                self.skipped_count += 1
            if is_prebuilt or cache_statistics["builds"] == build_count:
                continue
            miss_seconds.append(time.monotonic() - start)
            # The first miss is excluded, because it also builds whatever the files share.
            remaining_seconds = sum(miss_seconds[1:]) * (len(files) / loaded_count - 1)
            if remaining_seconds > MIN_PARALLEL_SECONDS:
                from reangle.io.cache_building import build_cache_entries  # imports PyTorch

                is_prebuilt = build_cache_entries(files[loaded_count:], load)
        return valid_files
