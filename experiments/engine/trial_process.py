"""The process of one sweep trial, forked from a server that has already imported PyTorch."""

import os
import runpy
import sys
from collections.abc import Sequence
from functools import cache
from multiprocessing.forkserver import ForkServer
from pathlib import Path

import torch

from reangle.workers import ChildProcess, build_fork_server, unblock_stop_signals

PRELOADED_MODULES = ["reangle.experiments.training", "timm"]


class TrialProcess(ChildProcess):
    """Runs `reangle` with `arguments` on one sweep worker's share of the cores and GPUs."""

    def __init__(
        self, arguments: Sequence[str], log_path: Path, worker_index: int, worker_count: int
    ) -> None:
        super().__init__(
            target=_run_trial_command,
            args=(
                list(arguments),
                log_path,
                {**os.environ, **_get_gpu_variables(worker_index, worker_count)},
                _get_cores(worker_index, worker_count),
            ),
        )

    def get_fork_server(self) -> ForkServer:
        return _get_trial_server()


@cache
def _get_trial_server() -> ForkServer:
    return build_fork_server(PRELOADED_MODULES)


def _run_trial_command(
    arguments: list[str], log_path: Path, environment: dict[str, str], cores: list[int]
) -> None:
    with log_path.open("a") as log_file:
        for descriptor in (1, 2):
            os.dup2(log_file.fileno(), descriptor)
    os.environ.clear()  # the server's environment is that of its first trial
    os.environ.update(environment)
    if cores:  # they determine the trial's thread and worker counts
        os.sched_setaffinity(0, cores)
    unblock_stop_signals()
    sys.argv = ["reangle", *arguments]
    runpy.run_module("reangle", run_name="__main__")


def _get_gpu_variables(worker_index: int, worker_count: int) -> dict[str, str]:
    """Return the environment variables that assign GPUs to workers round-robin."""
    if worker_count == 1 or not (count := torch.cuda.device_count()):
        return {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
    return {"CUDA_VISIBLE_DEVICES": visible.split(",")[worker_index % count]}


def _get_cores(worker_index: int, worker_count: int) -> list[int]:
    """Return a worker's share of the cores, or none on a platform without CPU affinity."""
    if not hasattr(os, "sched_getaffinity"):
        return []
    cores = sorted(os.sched_getaffinity(0))
    return cores[worker_index % len(cores) :: worker_count]
