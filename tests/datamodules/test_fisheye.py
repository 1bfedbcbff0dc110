import numpy as np
import pytest
import torch
from scipy.ndimage import distance_transform_edt

from reangle.body.mo2cap2 import MO2CAP2_JOINTS
from reangle.body.open_body import load_base_mesh
from reangle.body.skeleton import Pose
from reangle.datamodules.fisheye import FisheyeDataModule
from reangle.experiments.generation import generate
from reangle.geometry.fisheye import model_lens
from reangle.people.builtin import builtin_person, sample_body_shape
from reangle.people.cap import CameraMount, estimate_eye_midpoint


def build_datamodule(seed=0, **overrides):
    return FisheyeDataModule(FisheyeDataModule.Config(**{"size": 48} | overrides), seed)


def are_samples_equal(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.fixture(scope="module")
def frames():
    return [build_datamodule(size=128).render_sample("train", index) for index in range(24)]


def test_sample_depends_only_on_seed_split_and_index():
    first = build_datamodule().sample("train", 3)
    assert are_samples_equal(first, build_datamodule().sample("train", 3))
    assert not are_samples_equal(first, build_datamodule(seed=1).sample("train", 3))
    assert not are_samples_equal(first, build_datamodule().sample("val", 3))


@pytest.mark.parametrize(("side", "hand_part"), [("left", 4), ("right", 3)])
def test_wrist_projects_onto_matching_hand_part(frames, side, hand_part):
    distances = []
    for frame in frames:
        pixel, is_visible = model_lens(128).project(
            frame.joints[MO2CAP2_JOINTS.index(f"{side}_wrist")]
        )
        if is_visible and (frame.iuv.parts == hand_part).sum() > 10:
            x, y = pixel.round().astype(int)
            distances.append(distance_transform_edt(frame.iuv.parts != hand_part)[y, x])
    assert len(distances) > 8
    assert np.median(distances) <= 1.5


def test_face_is_at_image_bottom_and_left_shoulder_is_left(frames):
    rows = np.concatenate([np.nonzero(frame.iuv.parts >= 23)[0] for frame in frames])
    assert np.median(rows) > 95
    left, right = (MO2CAP2_JOINTS.index(f"{side}_shoulder") for side in ("left", "right"))
    assert all(frame.joints[left, 0] < frame.joints[right, 0] for frame in frames)


@pytest.mark.parametrize("seed", range(6))
def test_camera_mount_offset_is_relative_to_eye_midpoint(seed):
    person, base = builtin_person(np.random.default_rng(seed)), load_base_mesh()
    shape = np.append(1, sample_body_shape(np.random.default_rng(seed))[0])
    expected_midpoint = (base.basis[np.unique(base.eye_faces)] @ shape).mean(0)
    np.testing.assert_allclose(estimate_eye_midpoint(person), expected_midpoint, atol=0.015)
    camera = CameraMount((0, -0.04, 0.13)).build_camera(model_lens(64), person, Pose.rest())
    np.testing.assert_allclose(
        camera.position - estimate_eye_midpoint(person), (0, -0.04, 0.13), atol=1e-6
    )


def test_outside_does_not_change_test_split():
    assert are_samples_equal(
        build_datamodule(outside=True).sample("test", 1), build_datamodule().sample("test", 1)
    )
    assert not are_samples_equal(
        build_datamodule(outside=True).sample("val", 1), build_datamodule().sample("val", 1)
    )


def test_generated_frames_match_rendered_frames(tmp_path):
    generate("fisheye", tmp_path, ["scale=smoke"])
    stored = build_datamodule(folder=str(tmp_path))
    assert stored.size("train") == 8
    assert are_samples_equal(stored.sample("train", 5), build_datamodule().sample("train", 5))
    assert len(list(tmp_path.glob("test/*/*_mask.png"))) == 4
