from dataclasses import replace

import numpy as np
import pytest

from reangle.body.chart import open_chart
from reangle.body.correspondence import SurfaceCorrespondence
from reangle.body.skeleton import Pose
from reangle.body.skinning import Skin
from reangle.geometry.cameras import look_at
from reangle.geometry.fisheye import model_lens
from reangle.motion.builtin import builtin_motion
from reangle.people.builtin import builtin_person
from reangle.people.character import Character, Part
from reangle.rendering.antialiasing import CENTRE_SAMPLES
from reangle.rendering.iuv import iuv
from reangle.rendering.light import Light
from reangle.rendering.mesh import Mesh
from reangle.rendering.portrait import portrait_camera
from reangle.rendering.rasteriser import rasterise
from reangle.rendering.scene import Scene


@pytest.mark.parametrize("fisheye", [False, True])
def test_iuv_of_body_mesh_matches_chart_for_any_pose_and_lens(fisheye):
    chart, rng = open_chart(), np.random.default_rng(0)
    body, shape = chart.body, rng.normal(size=10)
    mesh = Mesh(
        body.compute_vertices(shape), chart.faces, beneath=SurfaceCorrespondence.from_template(body)
    )
    person = Character((Part(mesh, Skin.from_dense(body.weights)),), body.compute_joints(shape))
    meshes = person.posed(builtin_motion(rng, person.joints, "gesturing").pose(5))
    overhead_pose = look_at(np.array([0, 1.6, 0.35]), np.array([0, 0, 0.1]))
    camera = (
        replace(model_lens(200), world_to_camera=overhead_pose)
        if fisheye
        else portrait_camera(meshes, 40, 200)
    )
    view = Scene(meshes, Light.create_studio(0)).render_view(camera)
    parts, uv = iuv(view, meshes)

    faces, weights = view.samples.face[CENTRE_SAMPLES], view.samples.barycentrics[CENTRE_SAMPLES]
    expected = np.einsum("hwk,hwkc->chw", weights, chart.uv[faces])
    matches = (parts == chart.parts[faces]) & (abs(uv - expected) < 1e-3).all(0)
    assert matches[view.mask].mean() > 0.995
    assert not parts[~view.mask].any() and not uv[:, ~view.mask].any()


def test_iuv_splits_triangle_at_part_boundary():
    chart = open_chart()
    corners = np.array([[0.07, 0.44, 0.09], [0.14, 0.44, 0.09], [0.105, 0.55, 0.11]], np.float32)
    patch = Mesh(
        corners,
        np.array([[0, 1, 2]], np.int32),
        beneath=SurfaceCorrespondence.project_points(chart.body, corners),
    )
    fragments = rasterise([patch], portrait_camera([patch], 0, 64))
    parts, uv = iuv(fragments, [patch])
    assert set(parts[fragments.mask]) == {10, 14}  # the fronts of the left thigh and shin
    body_points = (fragments.barycentrics @ patch.beneath.points)[fragments.mask]
    assert (
        np.linalg.norm(chart.surface_points(parts, uv)[fragments.mask] - body_points, axis=1).max()
        < 0.02
    )


@pytest.mark.parametrize("seed", range(4))
def test_iuv_of_clothing_and_hair_maps_to_nearest_body_point(seed, monkeypatch):
    monkeypatch.setattr(
        "reangle.people.builtin.sample_body_shape", lambda rng: (np.zeros(10), seed % 2)
    )
    meshes = builtin_person(np.random.default_rng(seed)).posed(Pose.rest())
    camera = portrait_camera(meshes, 70 * seed, 128)
    fragments = rasterise(meshes, camera)
    parts, uv = iuv(fragments, meshes)
    assert ((parts > 0) == fragments.mask).all()

    rays = np.dstack(camera.get_pixel_rays())[fragments.mask] @ camera.world_to_camera[:3, :3]
    surface_points = (camera.position + rays * fragments.depth[fragments.mask, None])[::5]
    distances = np.linalg.norm(
        open_chart().surface_points(parts, uv)[fragments.mask][::5] - surface_points, axis=1
    )
    min_distances = [
        np.linalg.norm(open_chart().body.template - point, axis=1).min() for point in surface_points
    ]
    assert np.quantile(distances - min_distances, 0.98) < 0.01


def test_iuv_is_zero_where_prop_occludes_body():
    meshes = builtin_person(np.random.default_rng(0)).posed(Pose.rest())
    corners = np.array([[-1, 0.9, 0.5], [1, 0.9, 0.5], [0, 1.3, 0.5]], np.float32)
    scene = [*meshes, Mesh(corners, np.array([[0, 1, 2]], np.int32))]
    fragments = rasterise(scene, portrait_camera(meshes, 0, 64))
    assert ((iuv(fragments, scene)[0] > 0) == fragments.mask & (fragments.mesh < len(meshes))).all()
