"""What a step on an accelerator relies on, checked without one."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch.utils.data import default_collate

from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.builders import build_data, build_module
from reangle.experiments.engine.trainer import may_leave_parameters_unused
from reangle.lightning_modules.optimization import match_state_layout


def build_stages(preset):
    """Yield each stage's config, module and a training batch."""
    upstream = {}
    for stage in compose_plan(preset, ["scale=smoke"]).stages:
        module, data = build_module(stage, upstream), build_data(stage)
        module.config.replay.samples = 0
        module.frozen = module.loss_networks()
        upstream[stage.name] = copy.deepcopy(module.model)
        yield stage, module, default_collate([data.sample("train", i) for i in range(2)])


def compute_losses(module, batch):
    return {name: loss.item() for name, loss in module.eval().training_step(batch, 0).items()}


@pytest.mark.parametrize("preset", ["extrapolation", "edn", "tvsn", "surround_gpu", "pose"])
def test_step_reads_no_tensor_value_and_trains_every_parameter(preset, monkeypatch):
    # The meta device has no values, so `item`, `nonzero` and a branch on a tensor all raise.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    for stage, module, batch in build_stages(preset):
        for network in (module, *module.frozen.values()):
            network.to("meta")
        batch = {name: tensor.to("meta") for name, tensor in batch.items()}
        module.training_step(batch, 0)["loss"].backward()
        assert not may_leave_parameters_unused(stage, module)
        assert [n for n, p in module.named_parameters() if p.requires_grad and p.grad is None] == []


@pytest.mark.parametrize("preset", ["extrapolation", "densepose"])
def test_losses_over_all_indices_equal_those_over_nonzero_indices(preset, monkeypatch):
    *_, (_, module, batch) = build_stages(preset)
    for parameter in module.parameters():  # output layers start at zero
        parameter.data += 0.02 * torch.randn_like(parameter)
    expected = compute_losses(module, batch)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert compute_losses(module, batch) == pytest.approx(expected, rel=1e-4)


def test_subclass_of_builtin_module_is_searched_for_unused_parameters():
    stage, module, _ = next(build_stages("depth"))
    subclass = type(type(module))("Subclass", (type(module),), {})
    assert may_leave_parameters_unused(stage, subclass(module.config, {}))


def test_fused_optimizer_resumed_in_another_layout_matches_unfused_optimizer():
    results = []
    for is_fused in (False, True):
        torch.manual_seed(0)
        layer = torch.nn.Conv2d(4, 8, 3)
        optimizer = torch.optim.AdamW(layer.parameters(), 0.1, fused=is_fused)
        for layout in (torch.contiguous_format, torch.channels_last):
            layer.zero_grad()
            layer.to(memory_format=layout)
            match_state_layout(optimizer)
            layer(torch.randn(2, 4, 5, 5)).square().sum().backward()
            optimizer.step()
        results.append(layer.weight)
    torch.testing.assert_close(*results)
