"""`reangle prepare`: download weights and build caches before training."""

from collections.abc import Iterable
from pathlib import Path

from torch import nn

from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.builders import build_data, build_module, get_upstream_stages
from reangle.experiments.training import connect_stages
from reangle.metrics.perceptual import Lpips
from reangle.weights import load_model, resolve_stage_model


def prepare(preset: str | Path, overrides: Iterable[str] = ()) -> None:
    """Download the weights and build the caches that each stage of `preset` requires."""
    stages = connect_stages(compose_plan(preset, overrides))
    untrained: dict[str, nn.Module] = {}  # placeholders for upstream stages
    for stage in stages:
        build_data(stage).build_caches()
        upstream = {
            name: untrained[name]
            if name in untrained
            else load_model(resolve_stage_model(stage.upstream[name], name))
            for name in get_upstream_stages(stage)
        }
        module = build_module(stage, upstream)
        if stage.init is None:
            module.load_pretrained()
        module.loss_networks()
        untrained[stage.name] = module.saved_model
    for backbone in {stage.metrics.lpips for stage in stages}:
        if backbone is not None:
            Lpips(backbone)
