"""Atomic file writes, and the on-disk array cache that processes share."""

import errno
import hashlib
import os
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

Arrays = dict[str, np.ndarray]

cache_statistics: Counter[str] = Counter()  # "builds": the entries that this process has built


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:12]}.partial{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        # Report `path`: a failed write has no filename, or that of `temporary_path`.
        is_out_of_space = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if is_out_of_space or str(error.filename) == str(temporary_path):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def get_cache_directory() -> Path:
    """Return $REANGLE_CACHE if it is set, else the platform's user cache directory."""
    return Path(os.environ.get("REANGLE_CACHE") or platformdirs.user_cache_dir("reangle"))


def compute_file_key(*paths: Path) -> str:
    """Return a cache key from each file's resolved path, size and modification time."""
    file_metadata = [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in paths]
    return hashlib.sha256(repr(file_metadata).encode()).hexdigest()[:24]


def compute_content_key(*inputs: object) -> str:
    """Return a cache key from each array's shape and bytes, and the `repr` of other `inputs`."""
    contents = [(x.shape, x.tobytes()) if isinstance(x, np.ndarray) else x for x in inputs]
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:24]


def load_or_build_arrays(name: str, build: Callable[[], Arrays]) -> Arrays:
    """Return the cache entry `name`. If it is missing, one process calls `build` under a lock.

    `name` includes a version and a key of the inputs, as in `f"clips-1/{compute_file_key(path)}"`.
    """
    path = get_cache_directory() / f"{name}.safetensors"
    if (arrays := _read_cache_entry(path)) is not None:
        return arrays
    with ExitStack() as stack:
        with _report_cache_write_error():
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        if (arrays := _read_cache_entry(path)) is not None:
            return arrays
        arrays = {key: np.asarray(value, order="C") for key, value in build().items()}
        with _report_cache_write_error(), write_atomically(path) as temporary_path:
            temporary_path.write_bytes(save(arrays))  # `save_file` would ignore the umask
    cache_statistics["builds"] += 1
    return load_file(path)


def _read_cache_entry(path: Path) -> Arrays | None:
    """Return the arrays at `path`, or None if the file is missing or truncated."""
    with suppress(SafetensorError):
        return load_file(path) if path.exists() else None
    return None


@contextmanager
def _report_cache_write_error() -> Iterator[None]:
    """Add a remedy to an OSError. A `ReangleError` would make callers skip a valid input."""
    try:
        yield
    except OSError as error:
        message = f"{error.strerror}; set REANGLE_CACHE to a writable directory"
        raise OSError(error.errno, message, str(get_cache_directory())) from None
