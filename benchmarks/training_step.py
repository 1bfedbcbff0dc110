"""Measure the framework's overhead per training step, and the time spent waiting for data.

    python benchmarks/training_step.py [PRESET] [key=value ...]

Run it on an idle machine. It uses the preset's first stage, with one data worker. Rounds of
`reangle train` alternate with the same batches, module and optimiser in a bare PyTorch loop.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import torch
from pytorch_lightning.utilities import move_data_to_device
from torch.utils.data import DataLoader

from reangle.experiments.config.compose import compose_plan
from reangle.experiments.config.schema import Experiment
from reangle.experiments.engine.builders import build_data, build_module, load_upstream
from reangle.experiments.engine.distributed import DistributedContext, launch_processes
from reangle.experiments.engine.fit import fit_stage
from reangle.experiments.engine.loggers import create_wandb_loggers
from reangle.experiments.engine.run_directory import RunDirectory, read_csv
from reangle.experiments.engine.trainer import (
    apply_optimizations,
    configure_runtime,
    get_training_precision,
)
from reangle.experiments.engine.wandb_run import generate_wandb_id, open_wandb_run

ROUND_COUNT, WARM_UP_STEPS, TIMED_STEPS = 3, 20, 60


def time_framework(stage: Experiment, context: DistributedContext) -> tuple[float, float]:
    """Return the seconds per step after the warm-up, and the fraction spent waiting for data."""
    with tempfile.TemporaryDirectory() as directory:
        run = RunDirectory(Path(directory))
        with open_wandb_run(stage.logging, run.path, generate_wandb_id()) as wandb_run:
            fit_stage(stage, run, context, create_wandb_loggers(wandb_run))
        rows = [row for row in read_csv(run.history) if row["name"] == "train/data_wait"]
    seconds = [float(row["seconds"]) for row in (rows[0], rows[-1])]
    wait_seconds = [float(row["value"]) * float(row["seconds"]) for row in (rows[0], rows[-1])]
    elapsed = seconds[1] - seconds[0]
    return elapsed / TIMED_STEPS, (wait_seconds[1] - wait_seconds[0]) / elapsed


def time_bare_loop(stage: Experiment, context: DistributedContext) -> float:
    """Return the seconds per step of a bare PyTorch loop, after the warm-up."""
    data, module = build_data(stage), build_module(stage, load_upstream(stage))
    data.build_caches()
    module.load_pretrained()
    apply_optimizations(module, stage, context)
    module.to(context.accelerator).on_fit_start()
    optimizer = module.configure_optimizers()
    clip_norm = module.config.optimizer.clip_norm
    use_bf16 = get_training_precision(stage, context) == "bf16"
    samples = SampleDataset(lambda index: data.sample("train", index))
    loader = DataLoader(samples, data.config.batch_size, num_workers=stage.data["workers"])
    times = []
    for step, batch in enumerate(islice(loader, WARM_UP_STEPS + TIMED_STEPS)):
        with torch.autocast(context.accelerator, torch.bfloat16, use_bf16):
            loss = module.training_step(move_data_to_device(batch, module.device), step)["loss"]
        optimizer.zero_grad()
        loss.backward()
        if clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(module.parameters(), clip_norm)
        optimizer.step()
        if step + 1 in (WARM_UP_STEPS, WARM_UP_STEPS + TIMED_STEPS):
            loss.item()  # synchronises the GPU
            times.append(time.perf_counter())
    return (times[1] - times[0]) / TIMED_STEPS


class SampleDataset(torch.utils.data.Dataset):
    """A dataset that calls `sample(index)`."""

    def __init__(self, sample: Callable[[int], object]) -> None:
        self.sample = sample

    def __len__(self) -> int:
        return 2**20

    def __getitem__(self, index: int) -> object:
        return self.sample(index)


def main(preset: str = "extrapolation", *overrides: str) -> None:
    """Print the median step times of the framework and the bare loop."""
    quiet_overrides = [
        "data.val_samples=1",
        "logging.progress_bar=false",
        f"logging.every={WARM_UP_STEPS}",
    ]
    stage_overrides = [
        "data.workers=1",
        *overrides,
        f"trainer.max_steps={WARM_UP_STEPS + TIMED_STEPS}",
    ]
    stage = compose_plan(preset, [*stage_overrides, *quiet_overrides]).stages[0]
    framework_results, bare_results = [], []
    with launch_processes(stage.trainer, []) as context:
        for _ in range(ROUND_COUNT):
            framework_results.append(time_framework(stage, context))
            with configure_runtime(stage, context):
                bare_results.append(time_bare_loop(stage, context))
    framework_seconds, wait_fraction = map(statistics.median, zip(*framework_results, strict=True))
    bare_seconds = statistics.median(bare_results)
    print(f"{stage.name}, {stage.scale}, batch {stage.data['batch_size']}, {context.accelerator}")
    print(f"reangle train     {1000 * framework_seconds:7.1f} ms a step")
    print(f"bare loop         {1000 * bare_seconds:7.1f} ms a step")
    print(f"ratio             {framework_seconds / bare_seconds:7.3f}  (target: at most 1.05)")
    print(f"waiting for data  {wait_fraction:7.1%}  (target: under 10%)")


if __name__ == "__main__":
    main(*sys.argv[1:])
