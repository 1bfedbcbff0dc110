from dataclasses import replace

import numpy as np
import pytest

from reangle.body.chart import open_chart
from reangle.body.open_body import open_body
from reangle.body.skeleton import Pose
from reangle.geometry.cameras import Pinhole, look_at
from reangle.people.fitted_body import ShapedBody
from reangle.rendering.iuv import iuv
from reangle.rendering.pose_maps import render_pose_maps
from reangle.rendering.rasteriser import rasterise


@pytest.fixture(scope="module")
def mesh():
    pose = Pose(np.random.default_rng(0).normal(0, 0.15, (24, 3)), np.zeros(3))
    return ShapedBody(open_body(), np.zeros(10)).build_mesh(pose)


@pytest.mark.parametrize(
    ("eye", "target", "has_chart_topology"),
    [
        ((1, 1.5, 3), (0, 0.9, 0), True),
        ((-2, 1, -1), (0, 1.7, 0), False),  # partly out of frame
        ((0, 1.3, 0.5), (0, 0, 0.2), True),  # partly behind the camera
    ],
)
def test_pose_maps_match_rendering_of_all_faces(mesh, eye, target, has_chart_topology):
    camera = Pinhole.from_focal(128, 180, look_at(eye, target))
    fragments = rasterise([mesh], camera)
    parts, uv = iuv(fragments, [mesh])
    corner_normals = mesh.compute_normals()[mesh.faces[fragments.face]]
    rotation = camera.world_to_camera[:3, :3]
    normals = np.einsum("hwk,hwkc,dc->dhw", fragments.barycentrics, corner_normals, rotation)
    mesh = mesh if has_chart_topology else replace(mesh, faces=mesh.faces.copy())
    actual = render_pose_maps(mesh, camera, open_chart())
    matches = (actual["parts"] == parts) & (abs(actual["normals"] - 127 * normals) < 0.6).all(0)
    assert fragments.mask.sum() > 500
    assert np.array_equal(actual["parts"] > 0, fragments.mask)
    assert matches[fragments.mask].mean() > 0.99
    assert (abs(actual["uv"] - 255 * uv) < 0.6).all(0)[fragments.mask].mean() > 0.96


def test_pose_maps_are_zero_for_body_out_of_frame(mesh):
    for x in (-3, 3):
        camera = Pinhole.from_focal(32, 100, look_at((0, 1, 4), (x, 1, 0)))
        assert not any(map(np.any, render_pose_maps(mesh, camera, open_chart()).values()))
