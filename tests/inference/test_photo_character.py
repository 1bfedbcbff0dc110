"""Rigging from ground-truth inputs: a Body in a red shirt and blue trousers, rendered unlit."""

import cv2
import numpy as np
import pytest
import trimesh

from reangle.body.open_body import open_body
from reangle.body.skeleton import JOINTS, Pose, compute_posed_joints
from reangle.errors import ReangleError
from reangle.formats.photos import Photo
from reangle.geometry.cameras import Pinhole, look_at
from reangle.inference.avatar_character import build_avatar_character
from reangle.inference.layered_photo import LayeredPhoto
from reangle.inference.photo_character import build_photo_character
from reangle.inference.preprocessing import Subject
from reangle.people.clothing_fit import fit_clothed_surface
from reangle.people.fitted_body import ShapedBody
from reangle.people.photo_pose import fit_photo_pose
from reangle.people.photo_texture import TROUSER_COLOUR
from reangle.people.silhouettes import Silhouette
from reangle.rendering.rasteriser import rasterise
from reangle.rendering.textured_mesh import Layers

SIZE, CROP_SIZE, EYE = 400, 128, np.array([0, 0.9, 4])
CAMERA = Pinhole.from_focal(SIZE, 800, look_at(EYE, (0, 0.9, 0)))
RED, BLUE, GREEN, SKIN = (200, 30, 30), (30, 30, 200), (30, 200, 30), (220, 170, 140)
SHAPE = np.zeros(10)


def build_pose(**rotations):
    """Return a pose in which each named joint pair has the left side's given rotation."""
    pose = Pose.rest()
    for name, rotation in rotations.items():
        pose.rotations[JOINTS.index(f"left_{name}")] = rotation
        pose.rotations[JOINTS.index(f"right_{name}")] = np.multiply(rotation, (1, -1, -1))
    return pose


# The arms lie against the trunk with the hands before the thighs, and the legs touch.
CLOSED_POSE = build_pose(shoulder=(0, 0, -1.45), elbow=(0, -0.5, -0.3), hip=(0, 0, -0.07))
OPEN_POSE = build_pose(shoulder=(0, 0, -0.8), hip=(0, 0, 0.12))


def render_rgba(mesh, camera):
    """Render a posed Body. Its shirt is green at the back."""
    x, y, z = open_body().template.T[..., None]
    regions = [(abs(x) > 0.64) | (y > 1.46), y < 0.98, z < -0.03]
    colours, fragments = np.select(regions, [SKIN, BLUE, GREEN], RED), rasterise([mesh], camera)
    rgba = np.insert(colours, 3, 255, 1)[mesh.faces[fragments.face, 0]]
    return (rgba * fragments.mask[..., None]).astype(np.uint8)


def build_inputs(pose, min_height=0.0):
    """Return the arguments of `build_photo_character`, for a photo cut off at `min_height`."""
    body = ShapedBody(open_body(), SHAPE)
    mesh, joints = body.build_mesh(pose), compute_posed_joints(body.joints, pose)
    rgba = render_rgba(mesh, CAMERA)
    rgba[round(SIZE / 2 + (0.9 - min_height) * 200) :] = 0
    subject = Subject.from_photo(Photo.from_pixels(rgba), rgba[..., 3], CROP_SIZE)
    camera = subject.crop.build_camera(CAMERA, CROP_SIZE)
    front = np.nan_to_num(rasterise([mesh], camera).depth, posinf=4)
    gain = np.ones((4, *front.shape), "f4")
    layers = Layers(np.stack([front, front + 0.2] * 2), np.zeros((*gain.shape, 3), "f4"), gain)
    source = LayeredPhoto(subject, layers, camera.with_extrinsics(np.eye(4)))
    return source, (joints - EYE) * (1, -1, -1), 1.0 * (joints[:, 1] > min_height), np.ones(24)


def sample_colours(character, box):
    """Return the texture's colour at the faces whose rest (|x|, y, z) is within `box`."""
    mesh = character.parts[0].mesh
    centres = mesh.vertices[mesh.faces].mean(1)
    centres[:, 0] = abs(centres[:, 0])
    is_inside = ((centres > box[0]) & (centres < box[1])).all(1)
    assert is_inside.sum() > 10
    return 255 * mesh.material.base.texture.sample_nearest(mesh.uv[is_inside].mean(1))[:, :3]


def assert_colour(character, box, expected):
    assert np.quantile(abs(sample_colours(character, box) - expected).max(1), 0.97) < 25


def assert_single_solid(mesh):
    solid = trimesh.Trimesh(mesh.vertices, mesh.faces)
    assert solid.is_volume
    assert (solid.body_count, solid.euler_number) == (1, 2)


CHEST = (0, 1.1, 0.05), (0.1, 1.3, 1)
THIGHS = (0, 0.5, -1), (0.3, 0.85, 1)
HANDS = (0.7, 0, -1), (1, 2, 1)
FACE = (0, 1.52, 0.09), (0.04, 1.6, 1)


@pytest.fixture(scope="module")
def character():
    return build_photo_character(*build_inputs(CLOSED_POSE))


def test_character_is_one_solid_with_the_persons_skeleton(character):
    assert_single_solid(character.parts[0].mesh)
    np.testing.assert_allclose(character.joints, open_body().joint_template, atol=0.03)


def test_limbs_that_touch_in_the_photo_separate_without_stretching(character):
    def compute_edge_lengths(pose):
        (mesh,) = character.posed(pose)
        corners = mesh.vertices[mesh.faces]
        return np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2)

    spread_pose = build_pose(hip=(0, 0, 0.35))
    assert (compute_edge_lengths(spread_pose) - compute_edge_lengths(CLOSED_POSE)).max() < 0.05


@pytest.mark.parametrize(
    ("box", "expected"), [(CHEST, RED), (THIGHS, BLUE), (HANDS, SKIN), (FACE, SKIN)]
)
def test_each_part_has_its_own_colour_where_the_hands_hid_it(character, box, expected):
    assert_colour(character, box, expected)


def test_person_cut_off_at_the_waist_gets_default_trousers():
    character = build_photo_character(*build_inputs(OPEN_POSE, min_height=1.02))
    assert 1.6 < np.ptp(character.parts[0].mesh.vertices[:, 1]) < 1.8
    assert_colour(character, CHEST, RED)
    assert_colour(character, THIGHS, TROUSER_COLOUR)


def test_photo_without_the_chest_is_rejected():
    with pytest.raises(ReangleError, match="chest is out of frame"):
        build_photo_character(*build_inputs(OPEN_POSE, min_height=1.4))


def test_pose_fit_recovers_a_raised_arm_that_the_joints_miss():
    body, pose = ShapedBody(open_body(), SHAPE), build_pose(shoulder=(0, 0, -1.3))
    wrong_joints = compute_posed_joints(body.joints, pose)
    pose.rotations[JOINTS.index("left_shoulder")] = 0, 0, 0.6
    fragments = rasterise([body.build_mesh(pose)], CAMERA)
    fit = fit_photo_pose(
        Silhouette(CAMERA, fragments.mask), fragments.depth, wrong_joints, np.full(24, 0.5)
    )
    actual = compute_posed_joints(open_body().compute_joints(fit.shape.coefficients), fit.pose(0))
    np.testing.assert_allclose(
        actual[:, :2], compute_posed_joints(body.joints, pose)[:, :2], atol=0.07
    )


@pytest.mark.parametrize("has_skirt", [False, True])
def test_skirt_is_added_only_if_the_mask_bridges_the_legs(has_skirt):
    mask = rasterise([ShapedBody(open_body(), SHAPE).build_mesh(OPEN_POSE)], CAMERA).mask
    if has_skirt:
        corners = np.array([(-0.17, 0.95, 0), (0.17, 0.95, 0), (0.25, 0.45, 0), (-0.25, 0.45, 0)])
        pixels = CAMERA.project(CAMERA.transform_to_camera(corners))[0]
        cv2.fillConvexPoly(mask.view(np.uint8), np.rint(pixels).astype(np.int32), 1)
    surface = fit_clothed_surface(SHAPE, OPEN_POSE, [Silhouette(CAMERA, mask)])
    assert_single_solid(surface.mesh)
    np.testing.assert_allclose(surface.weights.sum(1), 1, atol=1e-4)
    actual = rasterise([surface.build_posed_mesh(OPEN_POSE)], CAMERA).mask
    assert (actual & mask).sum() / (actual | mask).sum() > 0.88
    assert actual[[280, 305], SIZE // 2].tolist() == [has_skirt, False]  # at 0.5 and 0.38 m


def test_avatar_character_has_the_colours_of_every_side():
    body = ShapedBody(open_body(), SHAPE)
    character = build_avatar_character(body, render_rgba, 3.0)
    np.testing.assert_array_equal(character.joints, body.joints)
    assert_single_solid(character.parts[0].mesh)
    assert_colour(character, CHEST, RED)
    assert_colour(character, ((0, 1.15, -1), (0.1, 1.3, -0.05)), GREEN)


def test_avatar_with_empty_views_is_rejected():
    def render_nothing(_, camera):
        return np.zeros((camera.height, camera.width, 4), np.uint8)

    with pytest.raises(ReangleError, match="views are empty"):
        build_avatar_character(ShapedBody(open_body(), SHAPE), render_nothing, 3.0)
