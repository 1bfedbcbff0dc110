"""Tests of the DataModules that read a capture, and of the synthetic capture."""

import shutil

import cv2
import numpy as np
import pytest
import torch

from reangle.body.chart import OFFICIAL_CHART, open_chart
from reangle.captures.reading import read_capture
from reangle.datamodules.capture import CaptureDataModule
from reangle.datamodules.capture_pairs import CapturePairsDataModule
from reangle.datamodules.capture_splits import split_cameras
from reangle.errors import ReangleError
from reangle.experiments.cli.main import main
from reangle.formats.iuv import IUV, write_iuv
from reangle.inference.segmenter import Segmenter
from reangle.people.fitted_body import render_pose_image
from reangle.rendering.rasteriser import rasterise

GENERATE_ARGUMENTS = ["generate", "capture", "scale=smoke", "data.workers=0", "--out"]


def build_datamodule(directory, datamodule_class=CaptureDataModule, **overrides):
    if datamodule_class is CaptureDataModule:
        overrides["ego_model"] = "fast"
    datamodule = datamodule_class(
        datamodule_class.Config(folder=str(directory), size=64, **overrides)
    )
    datamodule.build_caches()
    return datamodule


def compute_iou(first, second):
    return float((first & second).sum() / (first | second).sum())


@pytest.fixture(scope="module")
def generated_capture(tmp_path_factory):
    directory = tmp_path_factory.mktemp("generated")
    assert main([*GENERATE_ARGUMENTS, str(directory)]) == 0
    return directory


@pytest.fixture
def capture_copy(generated_capture, tmp_path):
    return shutil.copytree(generated_capture, tmp_path / "studio")


def add_official_iuv(directory):
    """Write the body's IUV images with U and V swapped, to simulate a different chart."""
    capture = read_capture(directory)
    for name, stream in capture.camera_streams.items():
        for frame in range(capture.frame_count):
            pose_image = render_pose_image(
                capture.body_sequence.build_mesh(frame), stream.camera, open_chart()
            )
            iuv = IUV(pose_image.parts, pose_image.uv[::-1], OFFICIAL_CHART)
            write_iuv(directory / "iuv" / name / f"{frame:06d}_IUV.png", iuv)


def test_split_holds_out_cameras_and_frames(writer):
    views = build_datamodule(writer.write_reangle(), ego=False).views
    assert views["test"] == [("d", 8), ("d", 9)]
    assert views["train"] == [(name, frame) for name in "abc" for frame in range(7)]
    assert {frame for _, frame in views["val"]} == {7}


def test_split_cameras_keeps_held_out_cameras_for_any_train_count():
    full_split, reduced_split = (
        split_cameras(list("abcdefghi"), [], [], count) for count in (None, 1)
    )
    assert sorted(full_split["train"] + full_split["val"] + full_split["test"]) == list("abcdefghi")
    assert (len(reduced_split["train"]), reduced_split["val"], reduced_split["test"]) == (
        1,
        full_split["val"],
        full_split["test"],
    )
    with pytest.raises(ReangleError, match="cannot both"):
        split_cameras("ab", ["a"], ["a"], None)
    with pytest.raises(ReangleError, match=r"data\.cameras=2: expected 1"):
        split_cameras("a", [], [], 2)


@pytest.mark.parametrize("layout", ["reangle", "zju"])
def test_sample_is_masked_and_aligned_with_pose(writer, layout):
    sample = build_datamodule(getattr(writer, f"write_{layout}")(), ego=False).sample("train", 9)
    mask = sample["mask"][0]
    assert compute_iou(mask > 127, sample["parts"] > 0) > 0.75
    assert not sample["image"][:, mask == 0].any()
    colour = sample["image"][:, mask == 255].float().median(1).values
    assert colour.tolist() == pytest.approx([200, 120, 40], abs=12)


def test_normals_face_camera_and_point_outwards(writer):
    sample = build_datamodule(writer.write_reangle(), ego=False).sample("train", 0)
    torso = (sample["parts"] == 1) | (sample["parts"] == 2)
    normal_x, _, normal_z = sample["normals"][:, torso] / 127
    assert normal_z.mean() < -0.6
    assert np.corrcoef(normal_x, torso.nonzero()[:, 1])[0, 1] > 0.7


def test_face_is_visible_only_from_front(writer):
    datamodule = build_datamodule(writer.write_reangle(), ego=False)
    assert [bool(datamodule.sample("train", i)["face_visible"]) for i in (0, 7, 14)] == [1, 0, 0]


def test_segmentation_removes_bystanders(writer, monkeypatch):
    def predict_matte(self, image, box, size, points):
        matte = (image[..., 0] > 150) * np.uint8(255)
        matte[:150, :150] = 255
        return matte

    monkeypatch.setattr(Segmenter, "predict_matte", predict_matte)
    sample = build_datamodule(writer.write_easymocap(), ego=False, every=7).sample("test", 0)
    assert compute_iou(sample["mask"][0] > 127, sample["parts"] > 0) > 0.6
    assert not sample["mask"][0, :9, :9].any()


def test_cache_is_invalidated_when_image_changes(writer):
    directory = writer.write_reangle()
    original = build_datamodule(directory, ego=False).sample("train", 0)["image"]
    path = str(directory / "images/a/frame0.png")
    cv2.imwrite(path, cv2.imread(path)[..., ::-1])
    assert torch.equal(
        build_datamodule(directory, ego=False).sample("train", 0)["image"], original.flip(0)
    )


def test_ego_input_requires_ego_stream(writer):
    with pytest.raises(ReangleError, match=r"has no ego/ stream.*data.ego=false"):
        build_datamodule(writer.write_reangle())


def test_iuv_without_joints_suffices_when_ego_is_disabled(writer):
    directory = writer.write_reangle()
    add_official_iuv(directory)
    (directory / "joints.npz").unlink()
    datamodule = build_datamodule(directory, ego=False)
    sample = datamodule.sample("test", 0)
    assert datamodule.chart == OFFICIAL_CHART
    assert compute_iou(sample["mask"][0] > 127, sample["parts"] > 0) > 0.75


def test_official_iuv_with_ego_input_requires_body(capture_copy):
    add_official_iuv(capture_copy)
    sample = build_datamodule(capture_copy, ego_size=32).sample("train", 0)
    same_part = (sample["parts"] == sample["body_parts"]) & (sample["parts"] > 0)
    assert (sample["uv"].flip(0).int() - sample["body_uv"])[:, same_part].abs().median() < 25
    (capture_copy / "joints.npz").unlink()
    with pytest.raises(ReangleError, match="add 3D joints or bodies"):
        build_datamodule(capture_copy, ego_size=32)


def test_ego_memory_is_independent_of_frame_stride(generated_capture, capture_copy):
    all_frames, subsampled = (
        build_datamodule(generated_capture, ego_size=32),
        build_datamodule(capture_copy, ego_size=32, every=3),
    )
    assert all_frames.views["train"][3] == subsampled.views["train"][1]
    memories = (
        all_frames.sample("train", 3)["ego_memory"],
        subsampled.sample("train", 1)["ego_memory"],
    )
    assert torch.equal(*memories)
    assert memories[0][3].any()


def test_pair_transform_maps_source_camera_to_target(writer, recording):
    datamodule = build_datamodule(writer.write_reangle(), CapturePairsDataModule, max_turn=70)
    assert datamodule.size("test") == 2 * 10  # only cameras a and d are within max_turn
    pair = datamodule.sample("test", 0)
    transform = pair["transform"].numpy()
    assert np.degrees(np.linalg.norm(cv2.Rodrigues(transform[:3, :3])[0])) == pytest.approx(60, 0.1)
    baseline = np.linalg.norm(transform[:3, 3])
    assert baseline == pytest.approx(2 * 3.2 * np.sin(np.radians(30)), 1e-3)
    assert min(pair[f"{side}_mask"].mean() for side in ("source", "target")) > 0.05
    with pytest.raises(ReangleError, match=r"raise data\.max_turn"):
        build_datamodule(writer.directory, CapturePairsDataModule, max_turn=10)


def test_generated_mask_differs_from_bare_body_silhouette(generated_capture):
    capture = read_capture(generated_capture)
    assert capture.ego.frame_indices.tolist() == list(range(2, 32, 3))
    for stream in capture.camera_streams.values():
        body = rasterise([capture.body_sequence.build_mesh(5)], stream.camera).mask
        actor = cv2.imread(str(stream.masks.files[5]), cv2.IMREAD_GRAYSCALE) > 127
        assert 0.6 < compute_iou(body, actor) < 0.97


def test_generate_rejects_directory_with_other_files(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    assert main([*GENERATE_ARGUMENTS, str(tmp_path)]) == 1
    assert "holds other files" in capsys.readouterr().err
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["notes.txt"]
