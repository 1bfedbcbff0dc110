import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from reangle.body.mo2cap2 import MO2CAP2_JOINTS
from reangle.datamodules.fisheye import FisheyeDataModule
from reangle.errors import ReangleError
from reangle.experiments.evaluation import evaluate
from reangle.experiments.training import train
from reangle.geometry.fisheye import model_lens
from reangle.lightning_modules.augmentation import augment_frames, mirror_frames, rotate_frames
from reangle.lightning_modules.ego import EgoDPModule, EgoPoseModule
from reangle.lightning_modules.replay import ReplayBuffer, ReplayConfig
from reangle.methods.ego_densepose import EgoDPNet
from reangle.metrics.ego import score_frames
from reangle.weights import load_model, save_model

DATA = FisheyeDataModule(FisheyeDataModule.Config(size=51))  # which no stride divides


@pytest.fixture(scope="module")
def batch():
    return default_collate([DATA.sample("train", index) for index in range(3)])


def test_pose_module_overfits_one_batch(batch):
    torch.manual_seed(0)
    module = EgoPoseModule(EgoPoseModule.Config(), {})
    optimiser = torch.optim.Adam(module.parameters(), 4e-3)
    for _ in range(120):
        optimiser.zero_grad()
        sum(module.losses(batch, module(batch)).values()).backward()
        optimiser.step()
    with torch.no_grad():
        scores = score_frames(batch, module.predict(batch), DATA.chart)
    assert scores["body_iou"].mean() > 0.8
    assert scores["surface_error_cm"].mean() < 6
    assert scores["mpjpe_mm"].mean() < 50


def test_sparse_label_trains_only_its_part_uv():
    network, features = EgoDPNet(EgoDPNet.Config()), torch.zeros(1, 48, 2, 2)
    parts, labelled = torch.ones(1, 8, 8, dtype=torch.uint8), torch.zeros(1, 8, 8, dtype=torch.bool)
    parts[0, 5, 3], labelled[0, 5, 3] = 7, True
    uv = torch.tensor([255, 0], dtype=torch.uint8).view(1, 2, 1, 1).expand(1, 2, 8, 8)
    errors = network.compute_losses(features, {"parts": parts, "uv": uv, "labelled": labelled})
    assert errors["parts"].item() == pytest.approx(np.log(24))
    errors["uv"].backward()
    gradient = network.out.bias.grad
    assert gradient.nonzero().flatten().tolist() == [25 + 6, 49 + 6]
    assert gradient[25 + 6] < 0 < gradient[49 + 6]


def test_patch_losses_match_full_map_losses(batch):
    torch.manual_seed(0)
    network = EgoDPNet(EgoDPNet.Config())
    for parameter in network.out.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    features = network(batch["image"]).features
    maps = (
        network.predict_maps(features)
        .repeat_interleave(2, 2)
        .repeat_interleave(2, 3)[..., :51, :51]
    )
    on_body = batch["parts"] > 0
    pixels, part = maps.permute(0, 2, 3, 1)[on_body], batch["parts"][on_body].long()
    weights = network.part_weights[part] / network.part_weights[part].sum()
    cross_entropy = torch.nn.functional.cross_entropy(pixels[:, 1:25], part - 1, reduction="none")
    uv = 0.5 + pixels.gather(1, torch.stack([24 + part, 48 + part], 1))
    uv_errors = (uv - batch["uv"].permute(0, 2, 3, 1)[on_body] / 255).abs().mean(1)
    errors = network.compute_losses(features, batch)
    assert errors["parts"].item() == pytest.approx((cross_entropy @ weights).item(), rel=1e-4)
    assert errors["uv"].item() == pytest.approx((uv_errors @ weights).item(), rel=1e-4)


def test_rotate_frames_transforms_image_labels_and_joints(batch):
    rotated = rotate_frames(batch, torch.full((3,), torch.pi / 2))
    for name in ("image", "parts", "uv", "labelled"):
        assert torch.equal(rotated[name], batch[name].rot90(1, (-2, -1)))
    before, after = (model_lens(51).project(b["joints"].numpy())[0] for b in (batch, rotated))
    np.testing.assert_allclose(after, np.dstack([before[..., 1], 50 - before[..., 0]]), atol=1e-3)


def test_replay_samples_only_latest_frames(batch):
    replay, batch = ReplayBuffer(ReplayConfig(60, memory=6), batch_size=3, seed=0), dict(batch)
    for step in range(3):
        batch["index"] = 3 * step + torch.arange(3)
        extended = replay.extend_batch(batch, step, augment_frames)
    assert torch.equal(extended["image"][:3], batch["image"])
    assert set(extended["index"][3:].tolist()) == {3, 4, 5, 6, 7, 8}


def test_start_loads_upstream_weights_and_rejects_mismatch():
    config, first = EgoDPModule.Config(start="outside"), EgoDPNet(EgoDPNet.Config())
    second = EgoDPModule(config, {"outside": first}).model
    torch.testing.assert_close(second.state_dict(), first.state_dict())
    with pytest.raises(ReangleError, match=r"upstream\.outside"):
        EgoDPModule(config, {"outside": EgoDPNet(EgoDPNet.Config(head_layers=1))})


def test_stages_share_test_frames_and_evaluate_rejects_other_chart(tmp_path):
    run = train("densepose", ["scale=smoke", f"run.dir={tmp_path}", "logging.wandb=disabled"])
    outside, fisheye = run.stages
    assert outside.record["test"]["fingerprint"] == fisheye.record["test"]["fingerprint"]
    model = load_model(run.model)
    assert (model.size, model.chart) == (48, DATA.chart.name)
    model.record_data_metadata(48, "densepose")
    save_model(model, fisheye.model)
    with pytest.raises(ReangleError, match="is in the chart `densepose`"):
        evaluate(tmp_path)


def test_mirror_frames_swaps_joints_and_drops_iuv_labels(batch):
    flipped = mirror_frames(batch, 2)
    assert torch.equal(flipped["image"][:2], batch["image"][:2].flip(3))
    assert flipped["labelled"].flatten(1).any(1).tolist() == [False, False, True]
    before, after = (model_lens(51).project(b["joints"].numpy())[0] for b in (batch, flipped))
    left, right = MO2CAP2_JOINTS.index("left_knee"), MO2CAP2_JOINTS.index("right_knee")
    np.testing.assert_allclose(after[:2, left], [50, 0] + [-1, 1] * before[:2, right], atol=1e-3)
