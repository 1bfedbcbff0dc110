import math

import pytest
import torch

from reangle.errors import ReangleError
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.config.schema import SCALES
from reangle.experiments.config.sources import PRESET_DIRECTORY, list_configs
from reangle.experiments.engine.builders import build_data, build_module, get_upstream_stages
from reangle.experiments.training import train
from reangle.weights import load_model

# This takes its architecture from a model and its data from a sensor: see test_rgbd.py.
PRESETS_WITH_EXTERNAL_INPUTS = {"depth_finetune"}
SELF_CONTAINED = sorted(set(list_configs(PRESET_DIRECTORY)) - PRESETS_WITH_EXTERNAL_INPUTS)


def build_stage_models(preset, scale):
    """Build each stage's model. An external upstream stage uses the preset of the same name."""
    models = {}
    for stage in compose_plan(preset, [f"scale={scale}"]).stages:
        for name in set(get_upstream_stages(stage)) - models.keys():
            models[name] = list(build_stage_models(name, scale).values())[-1]
        build_data(stage)
        models[stage.name] = build_module(stage, models).model
    return models


def train_smoke_run(preset):
    stages = compose_plan(preset).stages
    external_stages = {n for stage in stages for n in get_upstream_stages(stage)} - {
        s.name for s in stages
    }
    upstream = [f"upstream.{name}={train_smoke_run(name).path}" for name in external_stages]
    return train(preset, ["scale=smoke", "logging.wandb=disabled", *upstream])


@pytest.mark.parametrize("preset", SELF_CONTAINED)
def test_preset_builds_at_every_scale(preset):
    with torch.device("meta"):
        models = [build_stage_models(preset, scale).values() for scale in SCALES]
    parameter_counts = [
        sum(p.numel() for model in scale_models for p in model.parameters())
        for scale_models in models
    ]
    assert 0 < parameter_counts[0] <= parameter_counts[1] <= parameter_counts[2]


@pytest.mark.parametrize("preset", SELF_CONTAINED)
def test_preset_trains_loadable_model_at_smoke_scale(preset):
    run = train_smoke_run(preset)
    assert run.metrics
    assert all(map(math.isfinite, run.metrics.values()))
    assert all(tensor.isfinite().all() for tensor in load_model(run.path).state_dict().values())


@pytest.mark.parametrize("preset", ["vsap_mf", "tvsn"])
def test_flow_method_rejects_disabled_flow_labels(preset):
    with pytest.raises(ReangleError, match=r"data\.flow=true"):
        train(preset, ["scale=smoke", "logging.wandb=disabled", "data.flow=false"])
