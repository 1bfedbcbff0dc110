import numpy as np
import pytest

from reangle.body.mo2cap2 import MO2CAP2_INDICES, mo2cap2_joints
from reangle.body.open_body import open_body
from reangle.body.skeleton import JOINTS, Pose, compute_posed_joints
from reangle.body.skinning import Skin
from reangle.people.body_correspondence import attach_body_correspondence
from reangle.people.character import Character, Part
from reangle.people.files import load_character
from reangle.people.variation import varied
from reangle.rendering.iuv import iuv
from reangle.rendering.mesh import Mesh
from reangle.rendering.portrait import portrait_camera
from reangle.rendering.rasteriser import rasterise


@pytest.fixture
def fitted_character(tmp_path, monkeypatch):
    """Return a reshaped, scaled body rigged with hips 3 cm forward, and its true joints."""
    body, shape = open_body(), np.random.default_rng(0).normal(0, 0.7, 10)
    monkeypatch.setenv("REANGLE_CACHE", str(tmp_path))
    joints = 1.1 * body.compute_joints(shape)
    rig_joints = joints + np.outer([name.endswith("hip") for name in JOINTS], (0, 0, 0.03))
    part = Part(Mesh(1.1 * body.compute_vertices(shape), body.faces), Skin.from_dense(body.weights))
    return attach_body_correspondence(Character((part,), rig_joints), "character"), joints


def test_correspondence_recovers_template_vertices(fitted_character):
    errors = np.linalg.norm(
        fitted_character[0].parts[0].mesh.beneath.points - open_body().template, axis=1
    )
    assert errors.mean() < 0.008 and np.quantile(errors, 0.99) < 0.03


def test_to_body_offsets_recover_body_joints(fitted_character):
    character, expected_joints = fitted_character
    labels = mo2cap2_joints(character.joints, Pose.rest(), character.to_body)
    assert np.linalg.norm(labels - expected_joints[MO2CAP2_INDICES], axis=1).max() < 0.015


def test_mo2cap2_joints_without_offsets_match_posed_joints():
    rng, rest_joints = np.random.default_rng(0), open_body().joint_template
    pose = Pose(rng.normal(0, 0.5, (24, 3)), rng.normal(size=3))
    assert np.allclose(
        mo2cap2_joints(rest_joints, pose), compute_posed_joints(rest_joints, pose)[MO2CAP2_INDICES]
    )


def test_shared_characters_render_expected_part_indices(shared):
    for path in sorted((shared / "data/characters").glob("*.glb"))[::4]:
        character = varied(load_character(path), np.random.default_rng(0))
        assert np.linalg.norm(character.to_body[MO2CAP2_INDICES], axis=1).max() < 0.05
        meshes = character.posed(Pose.rest())
        camera = portrait_camera(meshes, 0, 256)
        parts = iuv(rasterise(meshes, camera), meshes)[0]
        joints = dict(zip(JOINTS, character.joints, strict=True))
        for name, adjacent_name, part_index in (
            ("spine2", "spine3", 2),
            ("left_knee", "left_hip", 10),
            ("right_ankle", "right_knee", 13),
            ("left_wrist", "left_hand", 4),
        ):
            midpoint = ((joints[name] + joints[adjacent_name]) / 2)[None].astype(np.float32)
            column, row = np.rint(
                camera.project(camera.transform_to_camera(midpoint))[0][0]
            ).astype(int)
            assert parts[row, column] == part_index, (path, name)
