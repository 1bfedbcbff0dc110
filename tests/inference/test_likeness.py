"""With ground truth in place of the network's output, views must match the renderer's."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from reangle.body.skeleton import compute_posed_joints
from reangle.formats.photos import Photo
from reangle.geometry.cameras import Pinhole, look_at
from reangle.geometry.cropping import Crop
from reangle.geometry.rotations import axis_angle_to_matrix
from reangle.inference.layer_network import TorchLayerNetwork
from reangle.inference.likeness import predict_likeness
from reangle.inference.preprocessing import Subject
from reangle.methods.depth import to_relative_depth
from reangle.methods.surround import SurroundNet, encode_camera
from reangle.methods.surround_joints import encode_joints
from reangle.motion.builtin import builtin_motion
from reangle.motion.motion import placed
from reangle.people.builtin import builtin_person
from reangle.synthetic.pairs import render_pair
from reangle.synthetic.protocols import CameraPair
from reangle.views import add_batch_axis

SIZE, FOCAL_PX = 128, 150


@pytest.fixture(scope="module")
def scene():
    """Return an oracle network, its subject, view pair and joint offsets, for a tilted camera."""
    rng = np.random.default_rng(5)
    person = builtin_person(rng)
    pose = placed(builtin_motion(rng, person.joints, "standing").pose(0), person.joints)
    roll = np.eye(4)
    roll[:3, :3] = axis_angle_to_matrix((0, 0, 0.1))
    camera = Pinhole.from_focal(SIZE, FOCAL_PX, roll @ look_at((0, 1.9, 2.2), (0, 0.9, 0)))
    camera_pair = CameraPair(camera, 0, 90, is_level=False)
    options = {"photographic": False, "target": True, "hidden": True}
    pair = render_pair(person.posed(pose), camera_pair, [], rng, **options)
    joints = compute_posed_joints(person.joints, pose)
    pair.labels["joints"] = camera.transform_to_camera(joints)
    batch = add_batch_axis(pair.to_tensors())

    model = SurroundNet(SurroundNet.Config(SIZE, heads="full")).eval()
    output = model.predict_output(batch)
    depth = torch.cat([batch["source_depth"], batch["hidden_depth"]], 1)
    front, gap_start, gap_end, back = to_relative_depth(depth, batch).split(1, 1)
    output = output._replace(
        front=front,
        span=back - front,
        gap=depth[:, 1:2].sign() - 0.5,
        thickness=torch.cat([gap_start - front, back - gap_end], 1),
        camera=encode_camera(batch),
        joints=output.joints._replace(coordinates=encode_joints(output.joints, batch)),
    )
    model.predict_output = lambda _: output
    image = pair.images["source"]
    subject = Subject(image[..., :3].copy(), image[..., 3], Crop(0, 0, SIZE), image, None)
    return TorchLayerNetwork(model), subject, pair, joints - camera.position


def test_view_orbits_about_vertical_for_tilted_camera(scene):
    network, subject, pair, _ = scene
    likeness = predict_likeness(network, subject)
    for yaw, name in ((0, "source"), (90, "target")):
        mask, expected = likeness.view(yaw)[..., 3] > 127, pair.images[name][..., 3] > 127
        assert (mask & expected).sum() / (mask | expected).sum() > 0.88


def test_view_in_strips_matches_view_in_one_pass(scene, monkeypatch):
    network, subject, *_ = scene
    likeness = predict_likeness(network, subject)
    expected = likeness.view(40, 10).astype(int)
    monkeypatch.setattr("reangle.inference.likeness.MAX_STRIP_PIXELS", 9 * SIZE)
    assert (abs(likeness.view(40, 10) - expected).max(2) > 1).sum() <= 2


def test_joints_are_in_metres_in_the_level_frame(scene):
    network, subject, _, world_offsets = scene
    likeness = predict_likeness(network, subject)
    np.testing.assert_allclose(likeness.joints, world_offsets * (1, -1, -1), atol=1e-3)


@pytest.mark.parametrize(("exif_px", "expected_px"), [(200, 200), (None, FOCAL_PX), (40, FOCAL_PX)])
def test_exif_focal_length_replaces_the_estimate_if_plausible(scene, exif_px, expected_px):
    network, subject, *_ = scene
    photo = Photo("me", subject.colour, subject.matte, exif_px)
    subject = replace(subject, focal_px=Subject.from_photo(photo, photo.alpha, SIZE).focal_px)
    assert predict_likeness(network, subject).camera.focal[0] == pytest.approx(expected_px)
