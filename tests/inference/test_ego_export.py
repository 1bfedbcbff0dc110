import json
import tracemalloc

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from reangle import EgoPredictor
from reangle.body.mo2cap2 import mo2cap2_joints
from reangle.body.open_body import open_body
from reangle.body.skeleton import Pose
from reangle.datamodules.fisheye import FisheyeDataModule
from reangle.experiments.cli.main import main
from reangle.formats.bvh import read_bvh
from reangle.formats.calibration import read_calibration
from reangle.formats.iuv import read_iuv
from reangle.geometry.fisheye import model_lens
from reangle.geometry.remapping import Remapping
from reangle.inference.ego_export import write_densepose
from reangle.inference.upsampling import sample_iuv
from reangle.io.frames import FrameReader
from reangle.io.video import write_video
from reangle.methods.ego_densepose import EgoDPNet, decode_iuv
from reangle.weights import save_model

CALIBRATION = {
    "size": [400, 320],
    "intrinsic": [[500, 0, 192], [0, 500, 164]],
    "imageCircleRadius": 156,
    "polynomialC2W": [-80, 0, 4e-3, 0, 7e-8],
}


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """Write test frames in a lens other than the model's. Return directory, masks and joints."""
    directory = tmp_path_factory.mktemp("capture")
    (directory / "frames").mkdir()
    (directory / "lens.json").write_text(json.dumps(CALIBRATION))
    remapping = Remapping(model_lens(320), read_calibration(directory / "lens.json"), np.eye(3))
    data, masks, joints = FisheyeDataModule(FisheyeDataModule.Config(size=320)), [], []
    for index in range(6):
        frame = data.render_sample("test", index)
        Image.fromarray(remapping.remap_image(frame.image)).save(
            directory / "frames" / f"{index}.png"
        )
        masks.append(remapping.remap_image((frame.iuv.parts > 0) * np.uint8(255)) > 127)
        joints.append(frame.joints)
    return directory, np.array(masks), np.array(joints)


def run_command(subcommand, frames, directory, output_path, *options):
    arguments = (
        subcommand,
        frames,
        "--calibration",
        directory / "lens.json",
        "--out",
        output_path,
        *options,
    )
    return main([*map(str, arguments), "--device", "cpu"])


def test_densepose_segments_body_through_user_lens(capture, tmp_path):
    directory, masks, _ = capture
    assert run_command("densepose", directory / "frames", directory, tmp_path) == 0
    predicted_masks = np.array(
        [cv2.imread(tmp_path / f"{i}_IUV.png")[..., 0] > 0 for i in range(6)]
    )
    assert (predicted_masks & masks).sum() / (predicted_masks | masks).sum() > 0.8
    assert read_iuv(tmp_path / "0_IUV.png").chart == "open-chart-1"
    assert Image.open(tmp_path / "0_overlay.jpg").size == (400, 320)


def test_pose_predicts_joints_and_fits_body(capture, tmp_path):
    directory, _, joints = capture
    assert run_command("pose", directory / "frames", directory, tmp_path / "poses.npz") == 0
    poses = np.load(tmp_path / "poses.npz")
    error, baseline_error = (
        np.linalg.norm(j - joints, axis=2) for j in (poses["joints"], joints.mean(0))
    )
    assert error.mean() < 0.7 * baseline_error.mean()
    pose = Pose(poses["rotations"][2], poses["translations"][2])
    fitted_joints = mo2cap2_joints(open_body().compute_joints(poses["shapes"][2]), pose)
    assert np.linalg.norm(fitted_joints - poses["joints"][2], axis=1).mean() < 0.04
    assert np.ptp(poses["shapes"], axis=0).any()  # independent images have separate shapes


def test_pose_writes_one_shape_and_overlay_video_for_sequence(capture, tmp_path):
    directory = capture[0]
    options = "--fps=12.5", "--model=fast"
    assert run_command("pose", directory / "frames", directory, tmp_path / "a.npz", *options) == 0
    assert not np.ptp(np.load(tmp_path / "a.npz")["shapes"], axis=0).any()
    video = FrameReader.open(tmp_path / "a_overlays" / "frames_overlay.mp4")
    assert (video.fps, len(list(video))) == (12.5, 6)


def test_pose_writes_upright_bvh_and_side_view(capture, tmp_path, capsys):
    directory, output_path = capture[0], tmp_path / "a.bvh"
    assert run_command("pose", directory / "frames", directory, output_path, "--model=fast") == 1
    assert "set --fps" in capsys.readouterr().err
    assert (
        run_command("pose", directory / "frames/0.png", directory, output_path, "--model=fast") == 0
    )
    bvh = read_bvh(output_path)
    heights = bvh.compute_world_transforms(slice(None))[1][0, :, 1]
    assert 0.9 < heights[bvh.names.index("Head")] < 1.9
    assert abs(heights.min()) < 0.1
    assert Image.open(tmp_path / "a_overlays/0_overlay.jpg").size == (400 + 240, 320)


def test_pose_records_variable_rate_timestamps(capture, tmp_path):
    directory, timestamps, video_path = capture[0], [0, 0.1, 0.2, 1], tmp_path / "in.mp4"
    write_video(video_path, [np.array(Image.open(directory / "frames/0.png"))] * 4, 10, timestamps)
    assert run_command("pose", video_path, directory, tmp_path / "a.npz", "--model=fast") == 0
    assert np.load(tmp_path / "a.npz")["timestamps"].tolist() == timestamps
    overlays = FrameReader.open(tmp_path / "a_overlays" / "in_overlay.mp4")
    assert [frame.timestamp for frame in overlays] == timestamps


def test_ego_predictor_is_equivariant_to_camera_roll(capture, tmp_path):
    directory = capture[0]
    image = np.array(Image.open(directory / "frames" / "0.png"))
    rotated_calibration = {"size": [320, 400], "intrinsic": [[500, 0, 164], [0, 500, 399 - 192]]}
    (tmp_path / "lens.json").write_text(json.dumps(CALIBRATION | rotated_calibration))
    upright = EgoPredictor(directory / "lens.json", "fast", device="cpu")(image)
    rotated = EgoPredictor(tmp_path / "lens.json", "fast", device="cpu", face="right")(
        np.rot90(image)
    )
    np.testing.assert_allclose(rotated.joints, upright.joints[:, [1, 0, 2]] * (1, -1, 1), atol=0.01)
    rays = rotated.sighting().rays.mean(0), upright.sighting().rays.mean(0)
    np.testing.assert_allclose(rays[0], rays[1][[1, 0, 2]] * (1, -1, 1), atol=0.02)
    assert (rotated.iuv().parts == np.rot90(upright.iuv().parts)).mean() > 0.995


def test_iuv_maps_labels_to_pixels_with_same_rays(capture):
    result = EgoPredictor(capture[0] / "lens.json", "fast", "cpu")(np.zeros((160, 200, 3), "u1"))
    with torch.inference_mode():
        x, y, z = map(torch.tensor, model_lens(result.maps.shape[-1]).get_pixel_rays())
        result.maps.zero_()
        result.maps[0, 0], result.maps[0, 5] = z - 0.5, 1
        result.maps[0, 25 + 4], result.maps[0, 49 + 4] = x / 2, y / 2
    iuv, (x, y, z) = result.iuv(), result.lens.get_pixel_rays()
    assert (iuv.parts == 5 * (z > 0.5))[abs(z - 0.5) > 0.003].all()
    np.testing.assert_allclose(
        iuv.uv[:, z > 0.51] / 127.5 - 1, [x[z > 0.51], y[z > 0.51]], atol=0.006
    )


def test_predict_frames_batches_and_matches_single_frames(capture):
    predictor, batch_sizes = EgoPredictor(capture[0] / "lens.json", "fast", "cpu"), []
    predictor.model.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(*inputs)))
    predictions = list(predictor.predict_frames(FrameReader.open(capture[0] / "frames")))
    assert batch_sizes == [6]
    assert [frame.name for frame, _ in predictions] == list("012345")
    for frame, result in predictions[::5]:
        expected = predictor(frame.image)
        np.testing.assert_allclose(result.joints, expected.joints, atol=1e-4)
        torch.testing.assert_close(result.maps, expected.maps, atol=1e-3, rtol=0)


def test_write_densepose_memory_is_independent_of_video_length(capture, tmp_path, monkeypatch):
    monkeypatch.setattr("reangle.inference.batching.MAX_BATCH_SIZE", 1)
    predictor, peaks = EgoPredictor(capture[0] / "lens.json", "fast", "cpu"), []
    image = np.array(Image.open(capture[0] / "frames" / "0.png"))
    predictor(image).iuv()
    for frame_count in (7, 24):  # the first fills every stage
        write_video(tmp_path / "in.mp4", [image] * frame_count, 30)
        tracemalloc.start()
        write_densepose(
            predictor, FrameReader.open(tmp_path / "in.mp4"), tmp_path / str(frame_count)
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert len(list(tmp_path.glob("24/*_IUV.png"))) == 24
    assert peaks[1] < peaks[0] + 12 * image.nbytes  # the overlap of threads varies


def test_sample_iuv_matches_decoded_bilinear_upsampling():
    torch.manual_seed(0)
    maps = F.interpolate(torch.randn(1, 73, 5, 5), size=(12, 12), mode="bilinear")
    expected = decode_iuv(F.interpolate(maps, scale_factor=8, mode="bilinear"))
    pixels = (np.indices((96, 96), np.float32).T + 0.5) / 4 - 0.5
    labels = sample_iuv(maps[0].permute(1, 2, 0).contiguous().numpy(), np.ascontiguousarray(pixels))
    part_matches = labels[0] == expected["parts"][0].numpy()
    assert part_matches.mean() > 0.999
    assert len(np.unique(labels[0])) > 10
    assert abs(labels[1:] - 255 * expected["uv"][0].numpy())[:, part_matches].max() < 0.7


def test_pose_command_reports_invalid_arguments(capture, tmp_path, capsys):
    directory, output_path = capture[0], tmp_path / "a.npz"
    Image.new("RGB", (100, 100)).save(tmp_path / "square.png")
    save_model(EgoDPNet(EgoDPNet.Config()), tmp_path / "dense.safetensors")
    for message, arguments in {
        "square.png: the frame is 100x100 and the calibration is for 400x320": [
            output_path,
            "--model=fast",
        ],
        "ends in .npz": [tmp_path],
        "has no joints": [output_path, "--model", tmp_path / "dense.safetensors"],
    }.items():
        assert run_command("pose", tmp_path / "square.png", directory, *arguments) == 1
        assert message in capsys.readouterr().err
    assert not output_path.exists()
