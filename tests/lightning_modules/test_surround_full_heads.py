import pytest
import torch
from torch.utils.data import default_collate

from reangle.compact import expand_batch
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.builders import build_data, build_module
from reangle.experiments.training import train
from reangle.lightning_modules import surround_losses
from reangle.methods.surround_colour import FullResolutionColourHead, LayerColours
from reangle.methods.surround_joints import decode_joints, encode_joints
from reangle.weights import read_weights

OVERRIDES = ["scale=smoke", "data.size=72", "module.model.backbone=mobilenetv3_small_100"]


@pytest.fixture(scope="module")
def stage():
    return compose_plan("surround_gpu", [*OVERRIDES, "module.painted=1"]).stages[0]


@pytest.fixture(scope="module")
def batch(stage):
    data = build_data(stage)
    return expand_batch(default_collate([data.sample("train", index) for index in range(4)]))


@pytest.fixture(scope="module")
def module(stage):
    module = build_module(stage, {})
    module.on_fit_start()
    return module


def test_joints_are_encoded_as_pixels_and_decoded_to_metres(module, batch):
    output = module(batch).joints
    encoded = encode_joints(output, batch)
    pixels = batch["joints"] @ batch["intrinsics"].mT
    # The heatmaps cover 80 pixels: 72, padded to whole cells of 16.
    torch.testing.assert_close(80 * encoded[..., :2] - 0.5, pixels[..., :2] / pixels[..., 2:])
    decoded = decode_joints(output._replace(coordinates=encoded), batch)
    torch.testing.assert_close(decoded, batch["joints"], atol=1e-4, rtol=0)


def test_sample_layers_recovers_target_point_depth(module, batch):
    flow, depth = surround_losses.project_target(batch)
    correspondence = surround_losses.match_layers(batch, module(batch).front, flow, depth, stride=1)
    layers = torch.cat([batch["source_depth"], batch["hidden_depth"]], 1)[:, :, None]
    rounded = correspondence._replace(flow=correspondence.flow.round())
    errors = (rounded.sample_layers(layers) - depth).abs()[correspondence.hidden_weight > 0]
    assert len(errors) > 500
    assert errors.median() < 0.03


def test_shape_only_samples_do_not_train_colour(module, batch):
    losses = module.losses(batch, module(batch))
    ignored = module.losses({**batch, "has_hidden_colour": torch.zeros(4)}, module(batch))
    for name in ("colour", "perceptual", "pattern"):
        assert ignored[name] == 0 < losses[name]
    assert ignored["front"] == losses["front"]


def test_pattern_loss_favours_transfer_only_for_textured_target(module):
    def draw_stripes(phase):
        return (0.5 + 0.3 * torch.sin(torch.arange(64.0) + phase)).expand(1, 3, 64, 64)

    ones = torch.ones(1, 1, 64, 64)
    correspondence = surround_losses.LayerCorrespondence(
        torch.zeros(1, 2, 64, 64), 3 * ones.long(), ones
    )
    grey = torch.full((1, 4, 3, 64, 64), 0.5)

    def compute_error(target, logit):
        colours = LayerColours(grey, 0 * grey[:, :, :1], logit + 0 * grey[:, :, :1])
        inputs = module.frozen["vgg"], target, colours, draw_stripes(0), correspondence
        return surround_losses.compute_perceptual_errors(*inputs)["pattern"]

    out_of_phase = draw_stripes(torch.pi)
    assert compute_error(out_of_phase, 9) < 0.5 * compute_error(out_of_phase, -9)
    assert compute_error(grey[:, 0], -9) < 0.5 * compute_error(grey[:, 0], 9)


@pytest.mark.parametrize(("logit", "contrast"), [(9, 1), (-2, 0)])
def test_decompose_colours_keeps_colour_and_transfers_texture(logit, contrast):
    photo = (0.7 + 0.1 * (-1) ** torch.arange(128.0)).expand(1, 3, 128, 128)
    colour = torch.full((1, 4, 3, 128, 128), 0.3)
    layers = LayerColours(colour, 0 * colour[:, :, :1], logit + 0 * colour[:, :, :1])
    base, gain = FullResolutionColourHead.decompose_colours(layers, photo)
    expected = colour + contrast * (photo - 0.7)
    torch.testing.assert_close(base + gain * photo, expected, atol=0.025, rtol=0)


def test_training_initialises_from_int8_file_at_another_size(tmp_path):
    overrides = [*OVERRIDES, "module.pretrained=false", "logging.wandb=disabled", "run.test=false"]
    first = train("surround_gpu", [*overrides, "data.size=48", f"run.dir={tmp_path / 'first'}"])
    overrides += [f"init={first.model}", "seed=1", "module.optimizer.lr=1e-9"]
    second = train("surround_gpu", [*overrides, f"run.dir={tmp_path / 'second'}"])
    (before, metadata), (after, _) = read_weights(first.model), read_weights(second.model)
    assert metadata["format_version"] == "2"
    name = "joint_head.hidden.weight"
    torch.testing.assert_close(after[name], before[name], atol=1e-5, rtol=0)
