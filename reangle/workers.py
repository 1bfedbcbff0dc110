"""Child processes with the same behaviour under the fork, forkserver and spawn start methods.

A child never runs the main script again, and exits with its parent. A DataLoader worker also leaves
stop signals to its parent.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import wait
from multiprocessing.context import BaseContext
from types import ModuleType
from typing import Any

import cv2
from torch.utils.data import DataLoader, Dataset

from reangle.serialization import PortableDataset
from reangle.signals import STOP_SIGNALS

# Terminals and schedulers send these to the whole process group. The trainer needs its workers for
# one more batch before it saves a checkpoint.
_PARENT_SIGNALS = [signal.SIGINT, *STOP_SIGNALS]
_HAS_SIGNAL_MASK = hasattr(signal, "pthread_sigmask")
_TERMINATE_TIMEOUT_SECONDS = 5


def build_loader(dataset: Dataset, worker_count: int, **options: Any) -> DataLoader:
    """Return a DataLoader with `worker_count` workers and DataLoader's other `options`."""
    if not worker_count:
        return DataLoader(dataset, **options)
    prepare_workers()
    return DataLoader(
        PortableDataset(dataset),
        num_workers=worker_count,
        multiprocessing_context=_WorkerContext(),
        worker_init_fn=_initialize_worker,
        **options,
    )


def prepare_workers() -> None:
    """Start the helper processes. Called early, the fork server's imports overlap other work."""
    start_method = multiprocessing.get_start_method()
    if start_method == "fork":
        cv2.setNumThreads(1)  # a forked worker would deadlock on its parent's thread pool
    elif _HAS_SIGNAL_MASK:
        with _block_parent_signals():
            resource_tracker.ensure_running()
            if start_method == "forkserver":
                _get_worker_server().ensure_running()


class ChildProcess(multiprocessing.Process):
    """A process that starts with stop signals blocked, until it calls `unblock_stop_signals`."""

    def get_fork_server(self) -> forkserver.ForkServer:
        """Return the server to fork from, whose preloaded modules the child need not import."""
        return _get_worker_server()

    def start(self) -> None:
        self._stop_reader, stop_writer = multiprocessing.Pipe(duplex=False)
        start_method = multiprocessing.get_start_method()
        with ExitStack() as stack:
            stack.enter_context(_block_parent_signals())
            if start_method != "fork":
                # multiprocessing would run the main script in the worker. `PortableDataset`
                # carries whatever the dataset needs from it.
                stack.enter_context(_replace_item(sys.modules, "__main__", ModuleType("__main__")))
            if start_method == "forkserver":
                connect = self.get_fork_server().connect_to_new_process
                stack.enter_context(
                    _replace_item(vars(forkserver), "connect_to_new_process", connect)
                )
            super().start()
        self._stop_reader.close()
        self._stop_writer = stop_writer

    def run(self) -> None:
        threading.Thread(target=self._exit_with_parent, daemon=True).start()
        super().run()

    def _exit_with_parent(self) -> None:
        # PyTorch polls `os.getppid()`, which is the fork server, and that outlives the parent.
        parent = multiprocessing.parent_process()
        assert parent is not None
        wait([parent.sentinel, self._stop_reader])
        os._exit(0)


class _WorkerProcess(ChildProcess):
    def terminate(self) -> None:
        """Stop the worker, which ignores the SIGTERM that the base class would send."""
        with suppress(OSError):  # it has already exited
            self._stop_writer.send_bytes(b"stop")
        self.join(_TERMINATE_TIMEOUT_SECONDS)
        if self.is_alive():
            self.kill()


class _WorkerContext(BaseContext):
    """The program's start method, with `_WorkerProcess` as its process type."""

    Process = _WorkerProcess

    def get_context(self, method: str | None = None) -> Any:
        return multiprocessing.get_context(method)

    def get_start_method(self, allow_none: bool = False) -> Any:
        return multiprocessing.get_start_method(allow_none)


def build_fork_server(module_names: list[str]) -> forkserver.ForkServer:
    """Return a private server: the program's own processes must not inherit its signal mask."""
    server = forkserver.ForkServer()
    server.set_forkserver_preload([__name__, *module_names])
    return server


def unblock_stop_signals() -> None:
    """Let a `ChildProcess` receive SIGINT and `STOP_SIGNALS`."""
    if _HAS_SIGNAL_MASK:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _PARENT_SIGNALS)


@cache
def _get_worker_server() -> forkserver.ForkServer:
    return build_fork_server([n for n in sys.modules if n.startswith("reangle.datamodules.")])


def _initialize_worker(worker_index: int) -> None:
    cv2.setNumThreads(1)  # PyTorch limits only its own threads
    for signal_number in _PARENT_SIGNALS:
        # Unlike SIG_IGN and the mask, a handler is not inherited by programs that the worker runs.
        signal.signal(signal_number, lambda *_: None)
    unblock_stop_signals()


@contextmanager
def _block_parent_signals() -> Iterator[None]:
    """Block `_PARENT_SIGNALS`. Child processes inherit the mask, which protects their start-up."""
    with ExitStack() as stack:
        if _HAS_SIGNAL_MASK:
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PARENT_SIGNALS)
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        yield


@contextmanager
def _replace_item(mapping: dict[str, Any], key: str, value: Any) -> Iterator[None]:
    original, mapping[key] = mapping[key], value
    try:
        yield
    finally:
        mapping[key] = original
