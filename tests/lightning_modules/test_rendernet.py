import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from reangle import AvatarPredictor, Clip, EgoPredictor, Orbit
from reangle.body.chart import OFFICIAL_CHART
from reangle.errors import ReangleError
from reangle.experiments.cli.main import main
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.builders import build_data, build_module
from reangle.experiments.engine.run_directory import read_csv
from reangle.experiments.training import train
from reangle.io.video import read_video
from reangle.methods.rendernet import RenderNet
from reangle.networks.light_generator import LightGenerator
from reangle.rendering.texture_stack import render_features
from reangle.weights import load_model, read_weights, save_model

SMOKE = ["scale=smoke", "logging.wandb=disabled", "logging.every=1"]
SHORT_RUN = [
    *SMOKE,
    "module.optimizer.schedule=constant",
    "module.vgg_share=0.334",
    "trainer.max_steps=3",
]


@pytest.fixture(scope="module")
def data():
    data = build_data(compose_plan("avatar", SMOKE).stages[0])
    data.build_caches()
    return data


@pytest.fixture
def batch(data):
    batch = default_collate([data.sample("train", index) for index in range(2)])
    memory = torch.full_like(batch["ego_memory"], 200)
    return batch | {"face_visible": torch.tensor([True, True]), "ego_memory": memory}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train("avatar", [*SHORT_RUN, f"run.dir={tmp_path_factory.mktemp('avatar')}"])


def build_initialised_module(preset, data, *overrides):
    module = build_module(compose_plan(preset, overrides or SMOKE).stages[0], {})
    module.initialise_from_data(data)
    return module


@pytest.mark.parametrize("preset", ["avatar", "avatar_live"])
def test_each_loss_has_gradients_for_generator_and_textures(data, batch, preset):
    module = build_initialised_module(preset, data)
    module.frozen = module.loss_networks()
    losses = module.losses(batch, module(batch))
    assert losses.keys() == {"perceptual", "adversarial", "face_vgg", "alpha"}
    for name, loss in losses.items():
        gradients = torch.autograd.grad(loss, list(module.model.parameters()), retain_graph=True)
        assert all(gradient.any() and gradient.isfinite().all() for gradient in gradients), name


@pytest.mark.parametrize("preset", ["avatar", "avatar_live"])
def test_avatar_overfits_one_batch(data, batch, preset):
    torch.manual_seed(0)
    module = build_initialised_module(preset, data)
    module.frozen, optimizer, errors = module.loss_networks(), module.configure_optimizers(), []
    for step in range(25):
        optimizer.zero_grad()
        losses = module.training_step(batch, step)
        losses["loss"].backward()
        optimizer.step()
        errors.append(losses["perceptual"].item())
    assert errors[-1] < 0.85 * errors[0]


def test_perceptual_strips_depend_only_on_seed_step_and_sample_index(data, batch):
    module = build_initialised_module("avatar", data)
    module.frozen, outputs = module.loss_networks(), module(batch)

    def compute_loss(indices, step=0):
        module.trainer = SimpleNamespace(global_step=step)
        return module.losses(batch | {"index": torch.tensor(indices)}, outputs)["perceptual"].item()

    expected = compute_loss([0, 1])
    assert compute_loss([0, 1]) == expected
    assert expected not in (compute_loss([2, 3]), compute_loss([0, 1], step=1))
    module.initialise_from_data(build_data(compose_plan("avatar", [*SMOKE, "seed=1"]).stages[0]))
    assert compute_loss([0, 1]) != expected


def test_avatar_live_propagates_illumination_to_unobserved_parts(data, batch):
    model = build_initialised_module("avatar_live", data).model
    model.stack.data[:] = 0  # mid grey
    memory = torch.zeros_like(batch["ego_memory"])
    memory[:, :, 23] = torch.tensor([191, 128, 64, 255])[:, None, None]
    features = model.render_feature_image(batch | {"ego_memory": memory})
    torso = features.permute(0, 2, 3, 1)[(batch["parts"] > 0) & (batch["parts"] < 3)]
    assert not torso[:, 1:5].any()
    assert torso[:, 5].min() > 0.5 > torso[:, 6].abs().max() > -0.5 > torso[:, 7].max()


def test_register_views_reduces_loss_of_pose_error_except_for_alpha(data, batch):
    module = build_initialised_module("avatar_video", data)
    module.frozen, outputs = module.loss_networks(), module(batch)
    image, mask = (255 * outputs.to_rgba()).roll(1, 3).round().byte().split([3, 1], 1)
    batch |= {"image": image, "mask": mask}
    registered = module.losses(batch, outputs)
    module.config.register_views = False
    unregistered = module.losses(batch, outputs)
    assert registered["perceptual"] < 0.6 * unregistered["perceptual"]
    assert registered["alpha"] == unregistered["alpha"]


def test_texture_loss_prefers_displaced_pattern_to_blur(data):
    module = build_initialised_module("avatar_video", data)
    module.frozen = module.loss_networks()
    stripes = (torch.arange(96) % 4 < 2).float().expand(1, 3, 24, 96)
    displaced, blurred = (
        module._compute_vgg_losses(image, stripes, stripes[:, :1], torch.tensor([0.5]))["texture"]
        for image in (stripes.roll(2, 3), torch.full_like(stripes, 0.5))
    )
    assert displaced < 0.5 * blurred


def test_min_alpha_clears_background_only_at_inference(data, batch):
    model = build_initialised_module("avatar_video", data).model
    training, inference = model(batch).to_rgba(), model.eval()(batch).to_rgba()
    assert training[:, 3, 0, 0].min() > 1e-3
    assert inference[:, :, 0, 0].max() < 1e-20
    assert (training - inference).abs().max() < model.config.min_alpha


@pytest.mark.parametrize("size", [(17, 31), (50, 45)])
def test_light_generator_accepts_any_size(size):
    colour, alpha = LightGenerator(5, [4, 4, 8, 8], warp=True)(torch.rand(1, 5, *size))
    assert (colour.shape, alpha.shape) == ((1, 3, *size), (1, 1, *size))


def test_paper_scale_step_has_gradients_for_all_parameters(data, batch):
    module = build_initialised_module("avatar", data, "scale=paper", "module.average_of=1")
    module.frozen = module.loss_networks()
    module.training_step({name: value[:1] for name, value in batch.items()}, 0)["loss"].backward()
    assert all(parameter.grad.any() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("preset", "channels", "reads_ego", "stack_rate"),
    [
        ("avatar", 3 + 3, True, 10),
        ("ex_tex", 3 + 3, True, 0),
        ("only_ego", 3, True, None),
        ("fea_net", 16, True, None),
        ("only_mv", 3, False, 10),
        ("pix2pixhd", 24 + 2, False, None),
        ("textured_mesh", 3, False, 0),
    ],
)
def test_variant_uses_published_textures(data, batch, preset, channels, reads_ego, stack_rate):
    module = build_initialised_module(preset, data)
    batch |= {"ego_parts": batch["parts"], "ego_uv": batch["uv"]}
    outputs, other = module(batch), module(batch | {"ego_image": 255 - batch["ego_image"]})
    assert outputs.features.shape[1] == 1 + channels
    assert torch.equal(outputs.image, other.image) != reads_ego
    stack, networks, *_ = module.configure_optimizers().param_groups
    assert (stack["peak_lr"] / networks["peak_lr"] if stack["params"] else None) == stack_rate


def test_initialise_stack_averages_masked_views():
    torch.manual_seed(0)
    parts, uv = torch.randint(1, 25, (1, 99, 99)).byte(), torch.randint(256, (1, 2, 99, 99)).byte()
    colours = torch.randint(10, 246, (1, 3, 24, 1, 1)).expand(-1, -1, -1, 2, 2)
    image = render_features(colours, parts, uv / 255).round()
    views = [
        {"image": (image + offset).byte(), "parts": parts, "uv": uv, "mask": (mask + 0 * uv[:, :1])}
        for offset, mask in ((-9, 255), (9, 255), (-10, 0))
    ]
    model = RenderNet(RenderNet.Config("none", stack_side=32, generator=None))
    model.initialise_stack(views)
    torch.testing.assert_close(255 * model(views[0]).image, image, atol=0.05, rtol=0)


def test_ego_texture_uses_body_chart_and_stack_uses_target_chart(data, batch):
    model = build_initialised_module("avatar", data).model
    batch |= {"ego_parts": batch["parts"], "ego_uv": batch["uv"]}
    other_chart = batch | {"uv": 255 - batch["uv"]}
    features = model.render_feature_image(
        other_chart | {"body_parts": batch["parts"], "body_uv": batch["uv"]}
    )
    assert torch.equal(features[:, 1:4], model.render_feature_image(batch)[:, 1:4])
    assert torch.equal(features[:, 4:], model.render_feature_image(other_chart)[:, 4:])


def test_initialise_from_data_rejects_incompatible_data(data):
    with pytest.raises(ReangleError, match="reads the ego frame"):
        build_initialised_module("avatar", build_data(compose_plan("only_mv", SMOKE).stages[0]))
    module = build_initialised_module("only_mv", data)
    module.model.record_data_metadata((48, 48), [OFFICIAL_CHART] * 2, None, 3)
    with pytest.raises(ReangleError, match="is in the chart `densepose`"):
        module.initialise_from_data(data)


def test_run_scores_both_protocols_and_logs_face_loss(run):
    metrics, protocols = ("ssim", "psnr", "l1", "iou"), ("given_pose", "end_to_end")
    assert run.metrics.keys() == {f"{m}_{protocol}" for m in metrics for protocol in protocols}
    assert run.metrics["iou_given_pose"] > run.metrics["iou_end_to_end"]
    assert run.config["module"]["face_network"] == "vgg"
    assert any(row["name"].endswith("face_vgg") for row in read_csv(run.history))


def test_resumed_run_matches_uninterrupted_run(run, tmp_path):
    train("avatar", [*SHORT_RUN, f"run.dir={tmp_path}", "trainer.max_steps=1", "run.test=false"])
    resumed = train("avatar", [*SHORT_RUN, f"run.dir={tmp_path}", "run.test=false"])
    weights = (read_weights(result.path)[0] for result in (run, resumed))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(("override", "tolerance"), [("devices=2", 1e-4), ("precision=bf16", 0.05)])
def test_two_devices_and_bf16_match_reference_losses(run, tmp_path, override, tolerance):
    other = train(
        "avatar", [*SHORT_RUN, f"run.dir={tmp_path}", f"trainer.{override}", "run.test=false"]
    )
    expected, actual = (
        [float(row["value"]) for row in read_csv(result.history) if row["name"] == "train/loss"]
        for result in (run, other)
    )
    assert len(expected) == 3
    assert actual == pytest.approx(expected, rel=tolerance)
    assert load_model(other.path).stack.isfinite().all()


def test_inference_ego_memory_matches_training(data, tmp_path):
    save_model(build_initialised_module("avatar_live", data).model, tmp_path / "live.safetensors")
    ego, memories = data.capture.ego, []
    avatar = AvatarPredictor(tmp_path / "live.safetensors", EgoPredictor(ego.lens))
    avatar.model.register_forward_pre_hook(
        lambda _, inputs: memories.append(inputs[0]["ego_memory"])
    )
    clip = Clip.open(ego.frames.path, end=ego.timestamps[ego.frame_indices[2]] + 0.01)
    list(avatar.views(clip, Orbit(size=32)))
    expected = data.sample("train", 2)["ego_memory"]
    assert expected.count_nonzero() > 1000
    # A batch rounds differently from the single frames of training.
    assert (memories[-1][-1].cpu() != expected).sum() < 0.01 * expected.count_nonzero()


def test_avatar_command_renders_orbit_from_ego_video(run, data, tmp_path):
    ego, output_path = data.capture.directory / "ego", tmp_path / "orbit.mp4"
    arguments = [
        run.path,
        ego / "video.mp4",
        "--calibration",
        ego / "calibration.json",
        "--out",
        output_path,
    ]
    options = ["--orbit", "--size=64", f"--head-track={ego / 'head.txt'}"]
    assert main(["avatar", *map(str, arguments), *options]) == 0
    frames = list(read_video(output_path))
    assert len(frames) == len(data.capture.ego.timestamps)
    assert all(frame.shape == (64, 64, 3) and frame.min() < 200 for frame in frames)


def test_avatar_runs_ego_network_once_for_each_cached_frame(run, data, monkeypatch):
    avatar = AvatarPredictor(run.path, EgoPredictor(data.capture.ego.lens))
    clip, calls = Clip.open(data.capture.ego.frames.path), []
    clip = dataclasses.replace(clip, end=2.5 / clip.fps)
    avatar.ego.model.register_forward_hook(lambda _, inputs, __: calls.extend(*inputs))
    expected = list(avatar.views(clip, Orbit(size=32)))
    assert len(calls) == len(expected) == 3
    monkeypatch.setattr("reangle.inference.avatar.MAX_CACHED_INPUT_BYTES", 1)
    assert abs(np.array(list(avatar.views(clip, Orbit(size=32))), int) - expected).mean() < 0.01
    assert len(calls) == 3 + 5
