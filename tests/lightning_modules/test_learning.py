import pytest
import torch
from torch.utils.data import default_collate

from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.builders import build_data, build_module
from reangle.geometry.flow import project_depth
from reangle.lightning_modules.augmentation import mirror_batch


def fit_stages(preset, steps):
    """Yield each stage's module, and its losses before and after fitting one batch."""
    upstream = {}
    for stage in compose_plan(preset, ["scale=smoke"]).stages:
        data, module = build_data(stage), build_module(stage, upstream)
        batch = default_collate([data.sample("train", index) for index in range(2)])
        optimizer = torch.optim.Adam([p for p in module.parameters() if p.requires_grad], 1e-3)
        history = []
        for _ in range(steps):
            history.append(module.train().losses(batch, module(batch)))
            optimizer.zero_grad()
            sum(history[-1].values()).backward()
            optimizer.step()
        upstream[stage.name] = module.model
        yield module, history[0], history[-1]


@pytest.mark.parametrize(
    "preset", ["extrapolation", "learned_projection", "edn", "vsap", "vsap_mf", "surround"]
)
def test_every_loss_decreases_on_one_batch(preset):
    for _, before, after in fit_stages(preset, 40):
        for name, initial_loss in before.items():
            assert after[name] < 0.9 * initial_loss or initial_loss == 0, name


def test_second_stage_keeps_depth_net_frozen():
    stages = fit_stages("extrapolation", 2)
    trained = {name: value.clone() for name, value in next(stages)[0].model.state_dict().items()}
    frozen = next(stages)[0].model.depth.state_dict()
    assert all(torch.equal(trained[name], frozen[name]) for name in trained)


def test_mirror_batch_keeps_flow_consistent_with_depth():
    data = build_data(compose_plan("true_depth", ["scale=smoke"]).stages[0])
    pair = mirror_batch(default_collate([data.sample("train", index) for index in range(3)]))
    flow, _ = project_depth(pair["target_depth"], pair["intrinsics"], pair["transform"].inverse())
    assert ((flow - pair["flow"]) * pair["target_mask"]).abs().max() < 0.01
