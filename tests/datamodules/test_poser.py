import shutil
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
import trimesh
from torch.utils.data import default_collate

from reangle.datamodules.poser import PoserDataModule
from reangle.datamodules.sampler import CAMERA_INDEX_STRIDE
from reangle.errors import ReangleError
from reangle.experiments.generation import generate
from reangle.geometry.flow import project_depth, warp_image
from reangle.synthetic.population import PersonSampler
from reangle.views import add_batch_axis


def build_datamodule(seed=0, **overrides):
    return PoserDataModule(PoserDataModule.Config(**overrides), seed)


def compute_yaw_degrees(pair):
    rotation = pair["transform"][:3, :3].numpy()
    return np.sign(rotation[0, 2]) * np.degrees(np.linalg.norm(cv2.Rodrigues(rotation)[0]))


def assert_samples_equal(actual, expected):
    assert actual.keys() == expected.keys()
    assert all(torch.equal(actual[key], expected[key]) for key in actual)


@pytest.mark.parametrize("index", range(4))
def test_source_warped_by_true_flow_matches_target(index):
    pair = add_batch_axis(build_datamodule(size=400, protocol="paper").sample("test", index))
    valid_mask = (pair["visible"] * (warp_image(pair["source_mask"], pair["flow"]) > 0.999)).bool()

    def compute_warp_error(flow):
        difference = (
            (warp_image(pair["source_image"], flow) - pair["target_image"]).abs().mean(1, True)
        )
        return difference[valid_mask].mean()

    assert valid_mask.sum() > 0.2 * pair["target_mask"].sum()
    assert (
        compute_warp_error(pair["flow"]) < 0.025
    )  # highlights move, and textures are filtered differently
    assert compute_warp_error(pair["flow"]) < 0.7 * compute_warp_error(pair["flow"] + 1)


@pytest.mark.parametrize("protocol", ["photo", "paper", "rigid"])
@pytest.mark.parametrize("index", range(3))
def test_project_depth_of_true_depth_matches_true_flow(protocol, index):
    pair = add_batch_axis(build_datamodule(size=200, protocol=protocol).sample("test", index))
    flow, depth = project_depth(
        pair["target_depth"], pair["intrinsics"], pair["transform"].inverse()
    )
    assert ((flow - pair["flow"]) * pair["target_mask"]).abs().max() < 0.05
    # Visible points lie on the source's surface, so their depth matches the source depth map.
    depth_residual = (depth - warp_image(pair["source_depth"], pair["flow"].round()))[
        pair["visible"] > 0
    ]
    assert depth_residual.abs().median() < 0.02


def test_paper_protocol_has_17_target_yaws():
    data = build_datamodule(size=16, protocol="paper")
    yaws = {round(compute_yaw_degrees(data.sample("train", index))) for index in range(120)}
    assert yaws == set(range(-90, 81, 10)) - {0}


def test_sample_depends_only_on_seed_split_and_index():
    first, second = build_datamodule(size=32), build_datamodule(size=32)
    second.sample("train", 9)
    assert_samples_equal(first.sample("train", 3), second.sample("train", 3))
    assert_samples_equal(
        first.sample("test", 3), build_datamodule(seed=1, size=32).sample("test", 3)
    )
    for other in (build_datamodule(seed=1, size=32).sample("train", 3), first.sample("val", 3)):
        assert not torch.equal(first.sample("train", 3)["source_mask"], other["source_mask"])


def test_further_cameras_show_same_posed_person():
    def compute_joint_distances(sample):
        return torch.pdist(sample["joints"])

    data = build_datamodule(size=16, protocol="handheld")
    second, first, other = (data.sample("train", i) for i in (CAMERA_INDEX_STRIDE + 3, 3, 4))
    expected = compute_joint_distances(first)
    torch.testing.assert_close(compute_joint_distances(second), expected)
    assert not torch.allclose(compute_joint_distances(other), expected, atol=0.01)
    assert not torch.allclose(second["joints"], first["joints"], atol=0.01)


@pytest.mark.parametrize(("workers", "first_step"), [(0, 2), (2, 1)])
def test_training_batches_depend_on_neither_workers_nor_first_step(workers, first_step):
    settings = {"size": 16, "protocol": "handheld", "batch_size": 2, "cameras_per_person": 3}
    loader = build_datamodule(workers=workers, **settings).build_train_loader(first_step)
    for step, batch in zip(range(first_step, 5), loader, strict=False):
        indices = [step % 3 * CAMERA_INDEX_STRIDE + step // 3 * 6 + row for row in range(2)]
        assert batch.pop("index").tolist() == indices
        samples = [build_datamodule(**settings).sample("train", index) for index in indices]
        assert_samples_equal(batch, default_collate(samples))


def test_trainer_epochs_continue_inside_group_with_workers():
    batches = []

    class IndexRecorder(pl.LightningModule):
        def training_step(self, batch):
            batches.append(divmod(batch["index"].item(), CAMERA_INDEX_STRIDE))

        def configure_optimizers(self):
            return torch.optim.SGD([torch.zeros(1, requires_grad=True)])

    data = build_datamodule(size=16, batch_size=1, train_samples=3, workers=1)
    pl.Trainer(max_epochs=2, accelerator="cpu", barebones=True).fit(IndexRecorder(), data)
    assert batches == [(0, 0), (1, 0), (2, 0), (3, 0), (0, 4), (1, 4)]


@pytest.mark.parametrize(("overrides", "expected_count"), [({}, 2), ({"split": "pairs"}, 8)])
def test_loader_builds_each_person_once(monkeypatch, overrides, expected_count):
    calls, sample_character = [], PersonSampler.sample_character
    monkeypatch.setattr(
        PersonSampler, "sample_character", lambda *args: calls.append(1) or sample_character(*args)
    )
    data = build_datamodule(size=16, batch_size=2, targets=False, **overrides)
    assert len(list(islice(data.build_train_loader(0), 4))) == 4
    assert len(calls) == expected_count


def test_cameras_per_person_rejects_zero():
    with pytest.raises(ReangleError, match=r"data\.cameras_per_person=0: expected 1 to 16"):
        build_datamodule(cameras_per_person=0)


def test_pairs_split_shares_sources_but_not_pairs():
    data = build_datamodule(size=24, protocol="paper", split="pairs", models=2)
    pairs = {
        split: {
            (pair["source_image"].sum().item(), round(compute_yaw_degrees(pair)))
            for pair in (data.sample(split, index) for index in range(data.size(split)))
        }
        for split in ("train", "val", "test")
    }
    assert len(set.union(*pairs.values())) == sum(map(len, pairs.values())) == 2 * 17
    assert {source for source, _ in pairs["test"]} <= {source for source, _ in pairs["train"]}


def test_rigid_protocol_covers_rear_yaws_and_splits_by_mesh(tmp_path):
    for index, colour in enumerate(255 * np.eye(3, dtype="u1")):
        box = trimesh.creation.box([1, 0.5, 0.7])
        box.visual.vertex_colors = colour
        box.export(tmp_path / f"box{index}.ply")
    data = build_datamodule(size=16, protocol="rigid", meshes=str(tmp_path))
    pairs = {
        split: [data.sample(split, i) for i in range(40)] for split in ("train", "val", "test")
    }
    dominant_channels = [
        {pair["source_image"].sum((1, 2)).argmax().item() for pair in split_pairs}
        for split_pairs in pairs.values()
    ]
    assert sorted(map(list, dominant_channels)) == [[0], [1], [2]]
    yaws = [abs(round(compute_yaw_degrees(pair))) for pair in pairs["train"]]
    assert max(yaws) >= 160
    assert all(yaw % 20 == 0 for yaw in yaws)


def test_generated_dataset_matches_rendering_and_resumes(tmp_path):
    dataset = generate("views", tmp_path, ["scale=smoke", "seed=4", "data.workers=2"])
    modification_time = dataset.get_sample_stem("train", 0).with_suffix(".npz").stat().st_mtime_ns
    dataset.get_sample_stem("train", 5).with_suffix(".npz").unlink()
    generate("views", tmp_path, ["scale=smoke", "seed=4", "data.train_samples=9"])
    assert (
        dataset.get_sample_stem("train", 0).with_suffix(".npz").stat().st_mtime_ns
        == modification_time
    )
    for targets in (True, False):
        stored = build_datamodule(size=48, targets=targets, folder=str(tmp_path))
        for split, index in (("train", 5), ("train", 8), ("val", 1), ("test", 3)):
            rendered = build_datamodule(seed=4, size=48, targets=targets).sample(split, index)
            assert_samples_equal(stored.sample(split, index), rendered)

    with pytest.raises(ReangleError, match="seed=4"):
        generate("views", tmp_path, ["scale=smoke"])
    with pytest.raises(ReangleError, match=r"data\.size=48"):
        build_datamodule(size=64, folder=str(tmp_path)).sample("train", 0)


def test_generate_extends_old_dataset_only_with_default_of_new_key(tmp_path):
    directory = shutil.copytree(
        Path(__file__).parents[1] / "samples/format-1/views", tmp_path / "old"
    )
    overrides = ["scale=smoke", "data.size=32"]
    with pytest.raises(ReangleError, match=r"begun with lively=0\.0"):
        generate("views", directory, [*overrides, "data.lively=0.5"])
    assert generate("views", directory, overrides).counts["train"] == 8


def test_generate_rejects_directory_with_other_files(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(ReangleError, match="other files"):
        generate("views", tmp_path, ["scale=smoke"])


def test_hidden_only_adds_hidden_depth_to_training_samples():
    baseline, hidden = (
        PoserDataModule(PoserDataModule.Config(size=32, hidden=enabled))
        for enabled in (False, True)
    )
    torch.testing.assert_close(hidden.sample("test", 0), baseline.sample("test", 0))
    sample = hidden.sample("train", 0)
    assert (sample.pop("hidden_depth")[2] >= sample["source_depth"][0] - 1e-3).float().mean() > 0.99
    torch.testing.assert_close(sample, baseline.sample("train", 0))
