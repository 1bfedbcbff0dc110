import pytest
import torch
from torch.utils.data import default_collate

from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.builders import build_data, build_module
from reangle.methods.depth import to_relative_depth
from reangle.methods.surround_colour import LayerColours, blur_to_half_size


def compose_stage(*overrides):
    return compose_plan("surround", ["scale=smoke", "data.size=96", *overrides]).stages[0]


@pytest.fixture(scope="module")
def batch():
    data = build_data(compose_stage("data.protocol=paper"))
    return default_collate([data.sample("train", index) for index in range(4)])


def test_silhouette_loss_measures_distance_outside_shape(batch):
    module = build_module(compose_stage(), {})
    output = module(batch)
    front = to_relative_depth(batch["source_depth"], batch)
    span = to_relative_depth(batch["hidden_depth"][:, 2:], batch) - front

    def compute_loss(front, span):
        return module.losses(batch, output._replace(front=front, span=span))["silhouette"].item()

    assert compute_loss(front, span) < 0.2 * compute_loss(front, 0 * span)
    zero = torch.zeros_like(front)
    assert compute_loss(zero - 20, zero + 40) == 0
    assert compute_loss(zero + 23, zero) - compute_loss(zero + 20, zero) == pytest.approx(
        3, abs=1e-3
    )


def test_samples_without_colour_train_only_shape(batch):
    module = build_module(compose_stage("module.painted=0.5"), {}).eval()
    batch_losses = module.losses(batch, module(batch))
    subset = {name: value[:2] for name, value in batch.items()}
    subset_losses = module.losses(subset, module.model.predict_output(subset))
    for name in ("colour", "pattern", "camera"):
        torch.testing.assert_close(batch_losses[name], subset_losses[name])
    torch.testing.assert_close(
        batch_losses["front"], module.losses(batch, module.model.predict_output(batch))["front"]
    )
    assert batch_losses["front"] != subset_losses["front"]


def test_back_layer_keeps_sharp_hem_and_omits_button(batch):
    hem = torch.full((4, 3, 96, 96), 0.2)
    hem[:, :, :48] = 0.8
    photo = hem.clone()
    photo[:, :, 44:46, 20:22] = 0
    model = build_module(compose_stage(), {}).model
    output = model.predict_output(batch)
    colour, photo_weight, texture_logits = output.colours
    smooth = blur_to_half_size(photo)[:, None].expand_as(colour)
    colours = LayerColours(smooth, 0 * photo_weight, texture_logits - 9)
    layers = model.compute_layers(output._replace(photo=photo, colours=colours), batch)[0]
    assert not layers.gain[3].any()
    back = torch.from_numpy(layers.base[3, ..., 0])
    torch.testing.assert_close(back[46:50, 30:], hem[0, 0, 46:50, 30:], atol=0.01, rtol=0)
    assert back[44:46, 20:22].min() > 0.7
