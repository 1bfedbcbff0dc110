import errno
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from reangle.storage import load_or_build_arrays, write_atomically
from reangle.synthetic.assets import scan_assets


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("REANGLE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def build_arrays():
    return {"numbers": np.arange(1000)}


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_write_atomically_keeps_only_original_file_on_error(tmp_path, error):
    (path := tmp_path / "notes.txt").write_text("old")
    with pytest.raises(type(error)), write_atomically(path) as temporary_path:
        temporary_path.write_text("ne")
        raise error
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"notes.txt": "old"}


def test_concurrent_cache_misses_build_once():
    builds, barrier = [], threading.Barrier(4)

    def load_sum(_):
        barrier.wait()
        arrays = load_or_build_arrays("group/key", lambda: builds.append(1) or build_arrays())
        return arrays["numbers"].sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(load_sum, range(4))) == [499500] * 4
    assert len(builds) == 1


@pytest.mark.parametrize("length", [0, 200])
def test_truncated_cache_entry_is_rebuilt(cache_directory, length):
    load_or_build_arrays("key", build_arrays)
    path = cache_directory / "key.safetensors"
    path.write_bytes(path.read_bytes()[:length])
    assert load_or_build_arrays("key", build_arrays)["numbers"].sum() == 499500


def test_read_only_cache_serves_hits_and_reports_remedy_on_miss(monkeypatch):
    def raise_read_only_error(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    load_or_build_arrays("old", build_arrays)
    for function_name in ("os.open", "os.mkdir"):  # permissions would not stop root
        monkeypatch.setattr(function_name, raise_read_only_error)
    assert load_or_build_arrays("old", build_arrays)["numbers"].sum() == 499500
    with pytest.raises(OSError, match="set REANGLE_CACHE"):
        load_or_build_arrays("new", build_arrays)


def test_scan_assets_propagates_cache_write_error(cache_directory, tmp_path):
    (tmp_path / "motion").mkdir()
    clip_path = Path(__file__).parent / "samples/inputs/walk.bvh"
    (tmp_path / "motion/walk.bvh").write_bytes(clip_path.read_bytes())
    cache_directory.touch()
    with pytest.raises(OSError, match="set REANGLE_CACHE"):
        scan_assets(tmp_path)
