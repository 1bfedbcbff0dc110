import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
import torch

from reangle.datamodules.capture import CaptureDataModule
from reangle.experiments.config.registry import find_class
from reangle.serialization import serialize
from reangle.synthetic.studio import StudioConfig, write_capture
from reangle.workers import build_loader

START_METHODS = multiprocessing.get_all_start_methods()

# It has no `if __name__ == "__main__"` guard, and its dataset cannot be pickled by name.
SCRIPT = """
import functools, multiprocessing, os, signal, sys, torch
from reangle.workers import build_loader

print("started")
multiprocessing.set_start_method(sys.argv[1])

@functools.cache
def get_thread_count():
    return torch.get_num_threads()

class ThreadCounts:
    def __init__(self):
        self.get_value = lambda: get_thread_count()
    def __len__(self):
        return 100
    def __getitem__(self, index):
        return self.get_value()

def signal_process_group():
    for signal_number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: None)
        os.killpg(0, signal_number)

batches = iter(build_loader(ThreadCounts(), 1))
for _ in range(2):  # during the worker's start-up, and after it
    signal_process_group()
    print("threads", max(next(batches).item() for _ in range(10)), flush=True)
print("alive", len(multiprocessing.active_children()), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""

USER_DATA = """
import os, threading
from reangle.datamodules.base import SampleDataModule

class Values(SampleDataModule):
    def build_caches(self):
        self.lock = threading.Lock()

    def sample(self, split, index):
        from worker_constants import SCALE
        with self.lock:
            return {"value": SCALE * index + self.offset + int(os.environ["OFFSET"])}
"""


@pytest.fixture(params=START_METHODS)
def start_method(request):
    previous = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method(request.param, force=True)
    yield request.param
    multiprocessing.set_start_method(previous, force=True)


@pytest.mark.parametrize("method", START_METHODS)
def test_worker_skips_main_script_survives_group_signals_and_exits_with_parent(method, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    process = subprocess.Popen(
        [sys.executable, tmp_path / "script.py", method],
        env=os.environ | {"OMP_NUM_THREADS": "2", "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        output, _ = process.communicate(timeout=200)  # returns when every descendant has exited
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert output.splitlines() == ["started", "threads 1", "threads 1", "alive 1"]


def test_worker_runs_user_code_as_imported_with_its_state(start_method, tmp_path, monkeypatch):
    module_name = f"worker_constants_{start_method}"
    (tmp_path / "my-data.py").write_text(USER_DATA.replace("worker_constants", module_name))
    (tmp_path / f"{module_name}.py").write_text("SCALE = 10")
    data_type = find_class("data", f"{tmp_path}/my-data.py:Values")
    data = data_type(data_type.Config(workers=1, test_samples=3))
    data.build_caches()
    data.offset = 100
    loader = data.test_dataloader()
    monkeypatch.setenv("OFFSET", "1000")
    (tmp_path / f"{module_name}.py").write_text("SCALE = 20")
    assert [batch["value"].tolist() for batch in loader] == [[1100, 1110, 1120]]


def test_terminate_stops_a_worker_without_a_signal():
    existing_children = set(multiprocessing.active_children())
    batches = iter(build_loader(range(100), 1))
    assert next(batches).item() == 0
    (worker,) = set(multiprocessing.active_children()) - existing_children
    worker.terminate()
    assert worker.exitcode == 0


def test_workers_render_and_serve_a_capture(tmp_path):
    write_capture(tmp_path, StudioConfig(frames=10, cameras=2, size=32), None, workers=1)
    config = CaptureDataModule.Config(folder=str(tmp_path), size=32, ego_size=32, workers=1)
    data = CaptureDataModule(config)
    data.build_caches()
    (from_worker,) = data.test_dataloader()
    data.workers = 0
    (expected,) = data.test_dataloader()
    assert expected["image"].any()
    torch.testing.assert_close(from_worker, expected, rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_serialize_moves_tensors_to_the_cpu():
    layer = pickle.loads(serialize(torch.nn.Linear(2, 2).cuda()))
    assert layer.weight.is_cpu
