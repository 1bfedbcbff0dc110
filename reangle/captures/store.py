"""A disk cache of per-frame arrays, keyed by a hash of their inputs."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from reangle.errors import ReangleError
from reangle.io.validation import ARCHIVE_ERRORS
from reangle.storage import Arrays, compute_content_key, get_cache_directory, write_atomically

FrameBuilder = Callable[[list[int]], Iterable[tuple[int, Arrays]]]


class FrameCache:
    """One `.npz` file per frame, in a directory named by `namespace` and a hash of `inputs`."""

    def __init__(self, namespace: str, *inputs: object) -> None:
        self.namespace, self.cache_key = namespace, compute_content_key(*inputs)
        self.directory = get_cache_directory() / "captures-1" / namespace / self.cache_key

    def build_missing(self, frames: Iterable[int], build: FrameBuilder) -> None:
        """Build the uncached `frames` in ascending order. An interrupted build resumes."""
        requested = sorted(set(frames))
        if not self._find_missing(requested):
            return
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / ".lock"):
            missing = self._find_missing(requested)
            results = build(missing) if missing else ()
            for frame, arrays in tqdm(
                results, self.namespace, len(missing), leave=False, disable=None
            ):
                with write_atomically(self._get_frame_path(frame)) as temporary_path:
                    np.savez_compressed(temporary_path, allow_pickle=False, **arrays)

    def __getitem__(self, frame: int) -> Arrays:
        try:
            with np.load(self._get_frame_path(frame)) as file:
                return dict(file)
        except ARCHIVE_ERRORS:
            raise ReangleError(
                f"{self._get_frame_path(frame)}: missing or corrupt; "
                "delete it, and it will be rebuilt"
            ) from None

    def _find_missing(self, frames: list[int]) -> list[int]:
        return [frame for frame in frames if not self._get_frame_path(frame).exists()]

    def _get_frame_path(self, frame: int) -> Path:
        return self.directory / f"{frame:06d}.npz"
