"""Start or join the processes of a distributed run.

Every launcher is normalised to torchrun's environment variables. The process group is created
before any Trainer, so that the ranks share run directory state and persist across stages.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from lightning_fabric.plugins.environments import SLURMEnvironment
from lightning_fabric.plugins.environments.lightning import find_free_network_port
from lightning_fabric.utilities.rank_zero import rank_zero_only

from reangle.errors import ReangleError
from reangle.experiments.config.schema import TrainerConfig

_CHILD_VARIABLE = "REANGLE_CHILD"


@dataclass(frozen=True)
class DistributedContext:
    """The accelerator, and this process's rank in the process group."""

    accelerator: str
    rank: int = 0
    world_size: int = 1
    local_world_size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        """Whether this is rank 0, the only process that writes the run directory."""
        return self.rank == 0

    def run_on_rank_zero[T](self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0 and broadcast its result or exception to every rank."""
        if self.world_size == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.is_rank_zero:
            try:
                outcome[0] = action()
            except (ReangleError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, device=torch.device("cpu"))
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]


@contextmanager
def launch_processes(
    config: TrainerConfig, arguments: Sequence[str]
) -> Iterator[DistributedContext]:
    """Join a launcher's process group, or start `trainer.devices` ranks with CLI `arguments`."""
    if os.environ.pop(_CHILD_VARIABLE, None):
        threading.Thread(target=_exit_with_parent, daemon=True).start()
    accelerator = _resolve_accelerator(config.accelerator)
    variables = read_launcher_variables()
    devices = int(variables.get("LOCAL_WORLD_SIZE", config.devices or 1))
    if config.devices not in (None, devices):
        raise ReangleError(
            f"trainer.devices={config.devices}, but the launcher started {devices} processes on"
            " this machine; leave trainer.devices out"
        )
    available_count = {"cuda": torch.cuda.device_count(), "mps": 1, "cpu": devices}[accelerator]
    if devices > available_count:
        raise ReangleError(
            f"trainer.devices={devices}: expected at most {available_count}, the visible GPU count"
        )
    if not variables and devices == 1:
        yield DistributedContext(accelerator)
        return
    with ExitStack() as stack:
        variables = variables or stack.enter_context(_start_other_ranks(devices, arguments))
        stack.enter_context(_patch_environment(variables))
        rank, size = int(variables["RANK"]), int(variables["WORLD_SIZE"])
        rank_zero_only.rank = rank  # type: ignore[attr-defined]
        if accelerator == "cuda":
            torch.cuda.set_device(int(variables["LOCAL_RANK"]))
        dist.init_process_group("cpu:gloo,cuda:nccl" if accelerator == "cuda" else "gloo")
        stack.callback(dist.destroy_process_group)
        try:
            yield DistributedContext(accelerator, rank, size, devices)
        except RuntimeError as error:
            if "by peer" not in str(error):
                raise
            raise ReangleError(f"rank {rank}: another process of this run has stopped") from None


def _resolve_accelerator(requested: str) -> str:
    is_available = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if requested == "auto":
        return "cuda" if is_available["cuda"] else "cpu"
    if not is_available[requested]:
        raise ReangleError(f"trainer.accelerator={requested}: PyTorch finds no such device")
    return requested


def read_launcher_variables() -> dict[str, str]:
    """Return the rank variables under torchrun, `fabric run` or SLURM; empty for one process."""
    if "LOCAL_WORLD_SIZE" in os.environ and "RANK" in os.environ:
        names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
        return {name: os.environ[name] for name in names} if os.environ["WORLD_SIZE"] != "1" else {}
    task_count = int(os.environ.get("SLURM_NTASKS", 1))
    node_count = int(os.environ.get("SLURM_NNODES", 1))
    if task_count == 1 or not SLURMEnvironment.detect():
        return {}
    if task_count % node_count:
        raise ReangleError(f"{task_count} SLURM tasks on {node_count} nodes: set --ntasks-per-node")
    slurm = SLURMEnvironment(auto_requeue=False)
    return {
        "RANK": str(slurm.global_rank()),
        "LOCAL_RANK": str(slurm.local_rank()),
        "GROUP_RANK": str(slurm.node_rank()),
        "WORLD_SIZE": str(task_count),
        "LOCAL_WORLD_SIZE": str(task_count // node_count),
        "MASTER_ADDR": slurm.main_address,
        "MASTER_PORT": str(slurm.main_port),
    }


@contextmanager
def _start_other_ranks(count: int, arguments: Sequence[str]) -> Iterator[dict[str, str]]:
    """Start ranks 1 and up, and yield the variables of rank 0."""
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port())}
    sizes = {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count), "GROUP_RANK": "0"}
    ranks = [{**rendezvous, **sizes, "RANK": str(r), "LOCAL_RANK": str(r)} for r in range(count)]
    processes = [_start_rank(arguments, variables) for variables in ranks[1:]]
    try:
        yield ranks[0]
    finally:
        for process in processes:
            process.communicate()


def _start_rank(arguments: Sequence[str], variables: Mapping[str, str]) -> subprocess.Popen:
    """Start `reangle train` or `evaluate` in a subprocess that exits when this process does."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "reangle", *arguments],
        env={**os.environ, **variables, _CHILD_VARIABLE: "1"},
        stdin=subprocess.PIPE,
    )


def _exit_with_parent() -> None:
    """Exit at EOF on stdin, which occurs when the parent process finishes or is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


@contextmanager
def _patch_environment(variables: Mapping[str, str]) -> Iterator[None]:
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(previous_values)
