"""The default number of data-loader workers, from the CPU cores of one rank."""

import os


def get_core_count(local_world_size: int) -> int:
    """Return the number of CPU cores for one rank. SLURM sets it per task."""
    usable_count = os.process_cpu_count() or 1
    slurm_count = int(os.environ.get("SLURM_CPUS_PER_TASK", 0))
    return max(1, min(slurm_count or usable_count // local_world_size, usable_count))


def get_default_worker_count(device_type: str, local_world_size: int) -> int:
    """Return up to 15 workers for a GPU, and a quarter of the cores when training on the CPU."""
    count = get_core_count(local_world_size)
    return min(count - 1, max(1, count // 4) if device_type == "cpu" else 15)
