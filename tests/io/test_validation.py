import multiprocessing
import os

import cv2
import numpy as np
import pytest
from filelock import FileLock

from reangle.io import cache_building, validation
from reangle.io.validation import FileValidator
from reangle.rendering.panorama import load_panorama
from reangle.storage import cache_statistics


@pytest.fixture
def paths(tmp_path, monkeypatch):
    """Return six uncached panoramas, of which the fifth is invalid, on a machine with two cores."""
    monkeypatch.setenv("REANGLE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    monkeypatch.setattr(validation, "MIN_PARALLEL_SECONDS", 0)
    paths = [tmp_path / f"{index}.hdr" for index in range(6)]
    for index, path in enumerate(paths):
        cv2.imwrite(str(path), np.full((8, 16, 3), index != 4, "f4"))
    return paths


def count_local_builds(paths):
    """Validate `paths`, and return the number of cache entries that this process built."""
    validator, initial_count = FileValidator(), cache_statistics["builds"]
    assert validator(paths, load_panorama) == paths[:4] + paths[5:]
    assert validator.skipped_count == 1
    return cache_statistics["builds"] - initial_count


def test_workers_build_cold_cache_and_do_not_start_for_warm_cache(paths, monkeypatch, caplog):
    assert count_local_builds(paths) == 2
    assert caplog.text.count("4.hdr") == 1
    load_panorama.cache_clear()
    monkeypatch.setattr(cache_building, "build_loader", lambda *_, **__: pytest.fail("started"))
    assert count_local_builds(paths) == 0


def test_no_workers_start_while_another_rank_runs_its_own(paths, tmp_path):
    with FileLock(tmp_path / "cache" / cache_building.LOCK_FILE):
        assert count_local_builds(paths) == 5


def test_no_workers_start_in_daemon_process(paths, monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    assert count_local_builds(paths) == 5
