import copy

import pytest
import torch
from torch.utils.data import default_collate

from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.builders import build_data, build_module
from reangle.experiments.training import train
from reangle.lightning_modules.base import OptimizerConfig
from reangle.weights import read_weights


def test_halving_schedule_halves_every_50000_steps():
    compute_factor = OptimizerConfig(schedule="halving").compute_lr_factor
    assert [compute_factor(step, 0.5) for step in (0, 49_999, 50_000, 150_000)] == [
        1,
        1,
        0.5,
        0.125,
    ]


def test_cosine_schedule_warms_up_then_decays_to_zero():
    compute_factor = OptimizerConfig(warmup=0.2).compute_lr_factor
    assert [compute_factor(0, p) for p in (0, 0.1, 0.2, 0.6, 1)] == pytest.approx(
        [0.1, 0.55, 1, 0.5, 0]
    )


def test_gan_training_matches_two_optimizer_reference_loop(toy, tmp_path):
    optimizer = "module.optimizer={schedule: constant, lr_scale: {discriminator: 3}}"
    overrides = ["module.adversarial=1", optimizer, f"run.dir={tmp_path}"]
    (stage,) = compose_plan(toy, overrides).stages
    data, module = build_data(stage), build_module(stage, {})
    generator, discriminator = copy.deepcopy((module.model, module.discriminator))
    optimizers = [
        torch.optim.Adam(n.parameters(), lr) for n, lr in ((generator, 0.01), (discriminator, 0.03))
    ]
    for step in range(6):
        batch = default_collate([data.sample("train", 4 * step + i) for i in range(4)])
        fake, real = generator(batch["source_image"]), batch["target_image"]
        losses = (
            (fake - real).square().mean() + (discriminator(fake) - 1).square().mean(),
            (discriminator(real) - 1).square().mean()
            + discriminator(fake.detach()).square().mean(),
        )
        for network_optimizer, loss in zip(optimizers, losses, strict=True):
            network_optimizer.zero_grad()
            loss.backward()
            network_optimizer.step()
    torch.testing.assert_close(read_weights(train(toy, overrides).model)[0], generator.state_dict())
