"""Overfit one batch with each `paper` preset on a GPU in bf16, and time its step.

    python benchmarks/paper_scale.py PRESET... [key=value ...]

Encoders start from random weights, which changes neither the time nor the memory of a step.
"""

import sys
import time

import torch
from torch import nn
from torch.utils.data import default_collate

from reangle.experiments.config.compose import compose_plan
from reangle.experiments.config.schema import Experiment
from reangle.experiments.engine.builders import build_data, build_module

STEP_COUNT = 100
TIMED_STEP_COUNT = 30


def overfit_batch(stage: Experiment, upstream: dict[str, nn.Module]) -> str:
    """Train `stage` on one batch, add its model to `upstream`, and return a summary line."""
    data, module = build_data(stage), build_module(stage, upstream)
    data.build_caches()
    batch_size = stage.data["batch_size"]
    samples = default_collate([data.sample("train", index) for index in range(batch_size)])
    batch = {name: value.cuda() for name, value in samples.items()}
    module.cuda().train()
    module.frozen = {
        name: net.eval().requires_grad_(False).cuda()
        for name, net in module.loss_networks().items()
    }
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.to(memory_format=torch.channels_last)
    optimizer, losses = module.configure_optimizers(), []
    torch.cuda.reset_peak_memory_stats()
    for step in range(STEP_COUNT):
        if step == STEP_COUNT - TIMED_STEP_COUNT:
            torch.cuda.synchronize()
            start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            loss = module.training_step(batch, step)["loss"]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    first_loss, last_loss = losses[0].item(), losses[-1].item()
    step_seconds = (time.perf_counter() - start) / TIMED_STEP_COUNT
    upstream[stage.name] = module.model
    return (
        f"batch {batch_size}, loss {first_loss:.3g} -> {last_loss:.3g}, "
        f"{1000 * step_seconds:.0f} ms a step, "
        f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB"
    )


def main(arguments: list[str]) -> None:
    """Benchmark every stage of the presets in `arguments`, which may include overrides."""
    print(torch.cuda.get_device_name())
    overrides = ["scale=paper", *(argument for argument in arguments if "=" in argument)]
    for preset in (argument for argument in arguments if "=" not in argument):
        upstream: dict[str, nn.Module] = {}
        for stage in compose_plan(preset, overrides).stages:
            print(f"{preset}/{stage.name}: {overfit_batch(stage, upstream)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
