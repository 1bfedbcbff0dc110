"""Mask tracking and `reangle pose` on a synthetic video. Colour thresholds replace DETR and SAM."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

from reangle.body.open_body import open_body
from reangle.errors import ReangleError
from reangle.experiments.cli.main import main
from reangle.inference import mask_tracking, person_track
from reangle.inference.joint_detection import JointDetector, sample_contour
from reangle.inference.mask_propagation import compute_box, refine_mask
from reangle.inference.predictor import Predictor
from reangle.inference.reference_selection import select_reference
from reangle.inference.video_pose import estimate_video_pose
from reangle.inference.video_pose_export import remove_vertical_drift
from reangle.io.video import read_video, write_video
from reangle.networks.joint_head import JointOutput
from reangle.people.fitted_body import BodySequence, ShapedBody

CPU = torch.device("cpu")
RED, YELLOW = (200, 60, 60), (200, 200, 30)
TEXTURE = cv2.resize(np.random.default_rng(0).uniform(-25, 25, (30, 40)), (160, 120))[..., None]


def draw_frame(shift, colour=RED):
    """Return a textured figure, `shift` pixels to the right, or none if None, and its mask."""
    mask = np.zeros((120, 160), np.uint8)
    if shift is not None:
        cv2.circle(mask, (50 + shift, 20), 8, 1, -1)
        cv2.rectangle(mask, (38 + shift, 28), (62 + shift, 105), 1, -1)
    figure = np.roll(TEXTURE, shift or 0, 1) + colour
    return np.where(mask[..., None], figure, TEXTURE + 70).astype(np.uint8), mask.view(bool)


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


class ThresholdSegmenter:
    call_count = 0

    def __init__(self, *arguments):
        pass

    def predict_mask(self, image):
        ThresholdSegmenter.call_count += 1
        return image[..., 0] > 135

    def detect_people(self, image):
        mask = image[..., 0] > 135
        return compute_box(mask)[None] if mask.any() else np.empty((0, 4))

    def predict_matte(self, image, box, size, sam_size):
        return (image[..., 0] > 135) * np.uint8(255)


@pytest.fixture(autouse=True)
def replace_segmenters(monkeypatch):
    monkeypatch.setattr(mask_tracking, "VideoSegmenter", ThresholdSegmenter)
    monkeypatch.setattr(person_track, "Segmenter", ThresholdSegmenter)
    monkeypatch.setattr(ThresholdSegmenter, "call_count", 0)
    monkeypatch.setattr(person_track, "load_or_build_arrays", lambda name, build: build())


def track_images(images, fps):
    frames = list(zip(np.arange(len(images)) / fps, images, strict=True))
    return person_track.track_person(lambda: frames, SimpleNamespace(name="clip"), "", CPU)


def test_masks_and_matches_follow_motion_between_keyframes():
    images, masks = zip(*map(draw_frame, range(12)), strict=True)
    track = track_images(images, 30)
    assert min(compute_iou(x > 127, y) for x, y in zip(track, masks, strict=True)) > 0.95
    assert ThresholdSegmenter.call_count <= 5
    offsets = np.nanmedian(np.diff(track.matches[:-1], axis=2), 1)[:, 0]
    np.testing.assert_allclose(offsets, np.tile((1, 0), (11, 1)), atol=0.1)


def test_track_skips_bystander_and_resumes_after_absence():
    arguments = [(0, YELLOW), (0,), (1,), (None,), (60,), (61,)]
    images, masks = zip(*(draw_frame(*values) for values in arguments), strict=True)
    track = track_images(images, 2)
    assert [matte.any() for matte in track] == [False, True, True, False, True, True]
    assert compute_iou(track[4] > 127, masks[4]) > 0.95


def test_reference_has_no_object_that_other_frames_lack():
    images = [draw_frame(0)[0] for _ in range(3)]
    images[0][40:60, 62:72] = images[2][40:60, 62:72] = YELLOW
    reference = select_reference(images, ThresholdSegmenter())
    assert reference.image[reference.mask][:, 1].max() < 150


def test_refine_mask_moves_outline_to_colour_edge():
    image, mask = draw_frame(0)
    shifted = np.roll(mask, 2, 1)
    refined = refine_mask(image, shifted.astype(np.float32)) > 0.5
    assert (refined ^ mask).sum() < 0.6 * (shifted ^ mask).sum()


def test_contour_has_outward_normals_and_omits_image_border():
    matte = cv2.circle(np.zeros((60, 60), np.uint8), (50, 30), 20, 255, -1)
    contour = sample_contour(matte)
    points, outer_points = contour[np.isfinite(contour).all((1, 2))].transpose(1, 0, 2)
    assert points[:, 0].max() < 58.5
    radial = (points - (50, 30)) / 20
    assert np.median(np.vecdot(outer_points - points, radial)) == pytest.approx(1, abs=0.03)


@pytest.fixture(scope="module")
def predictor():
    return Predictor(device="cpu")


@pytest.mark.parametrize("roll", [0, 0.6])
def test_detections_are_in_frame_pixels_for_any_roll_and_mirror(predictor, monkeypatch, roll):
    def locate_green_spot(batch):
        weights = (batch["source_image"][:, 1] > 0.9).float()
        centres = (torch.arange(weights.shape[2]) + 0.5) / weights.shape[2]
        x, y = ((weights.sum(axis) * centres).sum(1) / weights.sum((1, 2)) for axis in (1, 2))
        coordinates = torch.stack([x, y, 0 * x], 1)[:, None].expand(2, 24, 3)
        log_heatmaps = torch.zeros(2, 24, *(weights.shape[2] // 4,) * 2) - 10
        joints = JointOutput(coordinates, torch.ones(2, 24), log_heatmaps)
        return joints, torch.ones(2, 5)

    monkeypatch.setattr(predictor.model, "predict_joints", locate_green_spot)
    image, mask = draw_frame(0)
    image[38:43, 54:59] = 0, 255, 0
    detection = JointDetector(predictor).detect_joints(image, mask * np.uint8(255), roll)
    np.testing.assert_allclose(detection.joints[:, 0, :2], [(56, 40)] * 2, atol=0.4)


def test_pose_command_writes_grounded_poses_of_given_height(tmp_path, predictor, monkeypatch):
    monkeypatch.setattr("reangle.inference.video_pose.Predictor", lambda *arguments: predictor)
    video, output = tmp_path / "clip.mp4", tmp_path / "walk.npz"
    write_video(video, [draw_frame(shift)[0] for shift in (0, 1, None)], 2)
    assert main(["pose", str(video), "--out", str(output), "--height", "1.85"]) == 0
    poses = np.load(output)
    assert np.isfinite(poses["joints"]).all((1, 2)).tolist() == [True, True, False]
    assert (poses["joints"][:2, :, 2] > 0).all()
    shaped_body = ShapedBody(open_body(), poses["shapes"][0])
    heights = open_body().compute_vertices(shaped_body.coefficients)[:, 1]
    assert np.ptp(heights) == pytest.approx(1.85, abs=0.02)
    sequence = BodySequence(shaped_body, poses["world_rotations"], poses["world_translations"], "")
    assert -1e-4 < sequence.build_mesh(0).vertices[:, 1].min() < 0.03
    assert len(list(read_video(tmp_path / "walk_overlays/clip_overlay.mp4"))) == 3


def test_remove_vertical_drift_preserves_jump():
    translations = np.zeros((40, 3))
    translations[:, 1] = np.linspace(-0.1, 0.1, 40)
    translations[18:22, 1] += 0.3
    shaped_body = ShapedBody(open_body(), np.zeros(10))
    sequence = BodySequence(shaped_body, np.zeros((40, 24, 3)), translations, "")
    heights = remove_vertical_drift(sequence, 10).translations[:, 1]
    assert (heights[18:22] > 0.26).all()
    assert abs(np.delete(heights, range(18, 22))).max() < 0.03


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"height": 170}, "--height 170: expected 1.3 to 2.2"),
        ({"model": "fast"}, "--model: has no joints"),
        ({}, "wall.png: no person found"),
    ],
)
def test_estimate_video_pose_rejects_input(tmp_path, predictor, monkeypatch, options, message):
    if not options:
        monkeypatch.setattr("reangle.inference.video_pose.Predictor", lambda *arguments: predictor)
    cv2.imwrite(str(tmp_path / "wall.png"), draw_frame(None)[0])
    with pytest.raises(ReangleError, match=message):
        estimate_video_pose(tmp_path / "wall.png", **options)
