import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from reangle.body.skeleton import JOINTS
from reangle.compact import expand_batch
from reangle.datamodules.poser import PoserDataModule
from reangle.geometry.flow import project_depth, warp_image
from reangle.lightning_modules.augmentation import mirror_batch
from reangle.methods.depth import to_metric_depth, to_relative_depth
from reangle.metrics.views import score_views
from reangle.rendering.light import Light
from reangle.rendering.mesh import Mesh
from reangle.rendering.scene import Scene
from reangle.synthetic.handheld import sample_handheld_camera_pair
from reangle.synthetic.protocols import sample_photo_camera_pair

SIZE = 64


def load_batch(count=12, assets=None, **options):
    config = PoserDataModule.Config(size=SIZE, protocol="handheld", hidden=True, **options)
    data = PoserDataModule(config, assets=assets)
    return default_collate([data.sample("train", index) for index in range(count)])


@pytest.fixture(scope="module")
def batch():
    return load_batch()


def build_vertical_sheet(yaw):
    """Return a person-sized rectangle that faces a camera at `yaw` degrees."""
    x, y = np.meshgrid(np.linspace(-0.3, 0.3, 9), np.linspace(0, 1.8, 21))
    cos, sin = np.cos(np.radians(yaw)), np.sin(np.radians(yaw))
    vertices = np.stack([cos * x, y, -sin * x], 2).reshape(-1, 3).astype("f4")
    return Mesh(vertices, np.array([[0, 8, 188], [0, 188, 180]], "i4"))


@pytest.mark.parametrize("sample_pair", [sample_handheld_camera_pair, sample_photo_camera_pair])
def test_explicit_zero_relative_yaw_is_kept(sample_pair):
    camera_pair = sample_pair([build_vertical_sheet(0)], SIZE, 0, 0.5, np.random.default_rng(0))
    assert camera_pair.relative_yaw == 0


def test_cameras_are_pitched_and_rolled_and_orbit_about_the_vertical():
    rng = np.random.default_rng(0)
    camera_pairs = [
        sample_handheld_camera_pair([build_vertical_sheet(0)], SIZE, None, 0.5, rng)
        for _ in range(200)
    ]
    roll, pitch = np.degrees(np.arcsin([camera_pair.up[::2] for camera_pair in camera_pairs])).T
    assert pitch.min() < -20 < 10 < pitch.max()
    assert np.abs(roll).max() > 5
    assert 0.2 < np.mean(np.abs(pitch) + np.abs(roll) < 1e-6) < 0.4
    assert 0.1 < np.mean([camera_pair.window is not None for camera_pair in camera_pairs]) < 0.35
    for camera_pair in camera_pairs:
        target = camera_pair.build_target_camera(3.0)
        assert target.position[1] == pytest.approx(camera_pair.source_camera.position[1])
        np.testing.assert_allclose(target.world_to_camera[:3, 1], camera_pair.up, atol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_vertical_surface_has_constant_relative_depth_under_any_tilt(seed):
    camera_pair = sample_handheld_camera_pair(
        [build_vertical_sheet(0)], SIZE, 30, 0, np.random.default_rng(seed)
    )
    view = Scene([build_vertical_sheet(camera_pair.source_yaw)], Light.create_studio()).render_view(
        camera_pair.source_camera
    )
    arrays = {
        "source_mask": view.mask[None],
        "intrinsics": camera_pair.source_camera.intrinsics,
        "distance": camera_pair.compute_orbit_distance(view),
        "up": camera_pair.up,
    }
    batch = {name: torch.tensor(np.array([array])).float() for name, array in arrays.items()}
    depth, mask = torch.from_numpy(view.depth)[None, None], batch["source_mask"] > 0
    relative_depth = to_relative_depth(depth, batch)
    assert relative_depth[mask].std() < 1e-3
    assert -0.3 < relative_depth[mask].mean() < -0.28  # the orbit axis's offset behind the surface
    torch.testing.assert_close(to_metric_depth(relative_depth, batch), depth, atol=1e-4, rtol=0)


def test_target_shows_only_what_is_inside_the_source_frame(batch):
    flow, _ = project_depth(
        batch["target_depth"], batch["intrinsics"], batch["transform"].inverse()
    )
    dilated = torch.nn.functional.max_pool2d(batch["source_mask"], 5, 1, 2)
    outside = (1 - warp_image(dilated, flow, "nearest")) * batch["target_mask"]
    assert (outside.sum((1, 2, 3)) <= 0.01 * batch["target_mask"].sum((1, 2, 3))).all()


@pytest.mark.parametrize("transform", [lambda batch: batch, mirror_batch])
def test_joints_lie_inside_body_with_correct_handedness(batch, transform):
    batch = transform(batch)
    pixels = batch["joints"] @ batch["intrinsics"].mT
    x, y = (pixels[..., :2] / pixels[..., 2:]).round().long().clamp(0, SIZE - 1).unbind(2)
    samples, in_frame = torch.arange(len(x))[:, None], batch["joints_in_frame"] > 0
    front, back = batch["source_depth"][samples, 0, y, x], batch["hidden_depth"][samples, 2, y, x]
    is_inside = (front - 0.03 < pixels[..., 2]) & (pixels[..., 2] < back + 0.03)
    assert is_inside[in_frame].float().mean() > 0.9

    joints = dict(zip(JOINTS, batch["joints"].unbind(1), strict=True))
    forward = torch.linalg.cross(joints["left_hip"] - joints["right_hip"], batch["up"])
    assert (((joints["left_foot"] - joints["left_ankle"]) * forward).sum(1) > 0).all()


def test_compact_batch_expands_to_the_full_batch_within_two_millimetres(batch):
    compact = load_batch(compact=True)
    compact_bytes = sum(tensor.nbytes for tensor in compact.values())
    assert compact_bytes < 0.4 * sum(tensor.nbytes for tensor in batch.values())
    torch.testing.assert_close(expand_batch(compact), batch, atol=2e-3, rtol=1e-3)


def test_colours_of_shape_only_characters_are_not_scored(tmp_path):
    directory = tmp_path / "characters" / "baked"
    directory.mkdir(parents=True)
    for index in range(10):
        shutil.copy(
            Path(__file__).parents[1] / "samples/inputs/box.ply", directory / f"{index}.ply"
        )
    batch = load_batch(assets=tmp_path, shape_only=["baked"])
    is_box = ~batch["joints_in_frame"].any(1)
    assert 0 < is_box.sum() < len(is_box)
    scores = score_views(batch, {"image": batch["source_image"], "mask": batch["source_mask"]})
    assert torch.equal(scores["mse"].isnan(), is_box)
    assert scores["iou"].isfinite().all()
