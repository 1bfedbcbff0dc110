"""A capture without poses. The true projections of the joints replace the network."""

import shutil
from itertools import product

import cv2
import numpy as np
import pytest

from reangle.body import multi_view_fit, sequence_fit
from reangle.captures import triangulation
from reangle.captures.reading import read_capture
from reangle.inference.joint_detection import Detection
from reangle.inference.person_track import PersonTrack


@pytest.mark.parametrize("has_masks", [True, False])
def test_read_capture_triangulates_missing_poses(writer, recording, monkeypatch, has_masks):
    directory = writer.write_reangle()
    expected = read_capture(directory)
    (directory / "joints.npz").unlink()
    (directory / "capture.yaml").write_text("fps: 10")
    joints, indices = recording.compute_joints(), product(range(4), range(10))

    class TrueDetector:
        def __init__(self, predictor):
            pass

        def detect_joints(self, image, matte, roll):
            assert abs(roll) < 1e-6
            camera, frame = next(indices)
            depths = joints[frame] @ cv2.Rodrigues(recording.extrinsics[camera][0])[0][2]
            values = np.c_[recording.project_points(joints[frame], camera), depths * 170 / 3.2]
            return Detection(np.array([values] * 2), np.ones((2, 24)), 0, None, None)

    def get_true_track(stream, timestamps):
        masks = recording.masks["abcd".index(stream.name)]
        files = [cv2.imencode(".png", mask)[1].ravel() for mask in masks]
        offsets = np.cumsum([0, *map(len, files)])
        return PersonTrack(timestamps, np.empty((10, 0, 2, 2)), np.concatenate(files), offsets)

    monkeypatch.setattr(sequence_fit, "COARSE_OUTLIER_SCALES_M", [0.1])
    monkeypatch.setattr(multi_view_fit, "FINE_OUTLIER_SCALES_M", [0.05])
    monkeypatch.setattr(triangulation, "Predictor", lambda model: None)
    monkeypatch.setattr(triangulation, "JointDetector", TrueDetector)
    if not has_masks:
        shutil.rmtree(directory / "masks")
        monkeypatch.setattr(triangulation, "track_stream", get_true_track)
    capture = read_capture(directory)
    errors = np.linalg.norm(capture.body_sequence.joints - expected.body_sequence.joints, axis=2)
    assert errors.mean() < 0.025
    matte = capture.camera_streams["b"].read_mask(3, recording.render_images(1)[3])
    assert ((matte > 127) == (recording.masks[1][3] > 127)).mean() > 0.98
    # `indices` is exhausted, so only a cached fit can succeed.
    assert read_capture(directory).body_sequence.cache_key == capture.body_sequence.cache_key
