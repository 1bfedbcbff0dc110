import subprocess
import sys

import numpy as np
import pytest
import trimesh
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from reangle.body.chart import open_chart
from reangle.body.skeleton import JOINTS


@pytest.fixture(scope="module")
def chart():
    return open_chart()


def build_trimesh(chart):
    return trimesh.Trimesh(chart.body.template, chart.faces, process=False)


def test_part_indices_match_densepose(chart):
    mesh = build_trimesh(chart)

    def compute_part_centroid(*parts):
        selected = np.isin(chart.parts, parts)
        return np.average(mesh.triangles_center[selected], 0, mesh.area_faces[selected])

    def compute_joint_centroid(*names):
        return chart.body.joint_template[[JOINTS.index(name) for name in names]].mean(0)

    for parts, joints in {
        (1, 2): ("pelvis", "neck"),
        (23, 24): ("head",),
        (3,): ("right_hand",),
        (4,): ("left_hand",),
        (5,): ("left_ankle", "left_foot"),
        (6,): ("right_ankle", "right_foot"),
        (7, 9): ("right_hip", "right_knee"),
        (8, 10): ("left_hip", "left_knee"),
        (11, 13): ("right_knee", "right_ankle"),
        (12, 14): ("left_knee", "left_ankle"),
        (15, 17): ("left_shoulder", "left_elbow"),
        (16, 18): ("right_shoulder", "right_elbow"),
        (19, 21): ("left_elbow", "left_wrist"),
        (20, 22): ("right_elbow", "right_wrist"),
    }.items():
        assert (
            np.linalg.norm(compute_part_centroid(*parts) - compute_joint_centroid(*joints)) < 0.08
        ), parts
    for back, front in ((1, 2), (7, 9), (8, 10), (11, 13), (12, 14)):
        assert compute_part_centroid(back)[2] < compute_part_centroid(front)[2] - 0.03
    assert compute_part_centroid(23)[0] < 0 < compute_part_centroid(24)[0]


def test_parts_are_connected_with_seams_only_in_hands_and_feet(chart):
    mesh = build_trimesh(chart)
    pairs, edges = mesh.face_adjacency, mesh.face_adjacency_edges
    endpoint_uvs = [
        chart.uv[faces[:, None], (chart.faces[faces][:, None] == edges[..., None]).argmax(-1)]
        for faces in pairs.T
    ]
    first, second = chart.parts[pairs.T]
    continuous = (first == second) & (endpoint_uvs[0] == endpoint_uvs[1]).all((1, 2))
    assert set(first[(first == second) & ~continuous]) == {3, 4, 5, 6}
    adjacency = coo_array((np.ones(continuous.sum()), pairs[continuous].T), (len(chart.faces),) * 2)
    assert connected_components(adjacency)[0] == 24


def test_uv_has_no_flipped_faces_and_low_distortion(chart):
    mesh, distortions = build_trimesh(chart), np.zeros(len(chart.faces))
    for part in range(1, 25):
        selected = chart.parts == part
        corners, uv = mesh.triangles[selected], chart.uv[selected].astype(float)
        assert (uv.min((0, 1)) == 0).all() and (uv.max((0, 1)) == 1).all()
        uv_edges = (uv[:, 1:] - uv[:, :1]).mT
        assert len(set(np.sign(np.linalg.det(uv_edges)))) == 1
        jacobians = (corners[:, 1:] - corners[:, :1]).mT @ np.linalg.inv(uv_edges)
        axis_scales = np.sqrt(np.average((jacobians**2).sum(1), 0, mesh.area_faces[selected]))
        max_stretch, min_stretch = np.linalg.svdvals(jacobians / axis_scales).T
        distortions[selected] = np.maximum(max_stretch, 1 / min_stretch)
    median, percentile_95 = np.quantile(
        distortions, [0.5, 0.95], weights=mesh.area_faces, method="inverted_cdf"
    )
    assert median < 1.05 and percentile_95 < 1.5


def test_surface_points_inverts_uv_mapping(chart):
    mesh = build_trimesh(chart)
    points, faces = trimesh.sample.sample_surface(mesh, 20_000, seed=0)
    barycentrics = trimesh.triangles.points_to_barycentric(mesh.triangles[faces], points)
    uv = np.einsum("nk,nkc->cn", barycentrics, chart.uv[faces])
    errors = np.linalg.norm(chart.surface_points(chart.parts[faces], uv) - points, axis=1)
    assert np.median(errors) < 1e-5 and np.quantile(errors, 0.995) < 0.005


def test_locate_stays_in_part_and_background_is_nan(chart):
    rng = np.random.default_rng(0)
    parts, uv = rng.integers(25, size=(30, 40)), rng.uniform(-0.2, 1.2, (2, 30, 40))
    faces, barycentrics = chart.locate(parts, uv)
    assert (chart.parts[faces] == parts)[parts > 0].all() and barycentrics.min() >= 0
    assert (np.isnan(chart.surface_points(parts, uv)).any(-1) == (parts == 0)).all()


def test_cached_chart_does_not_import_libigl(chart):
    code = "import sys, reangle.body.chart as c; c.open_chart(); sys.exit('igl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_open_chart_matches_reference_points(chart):
    """Weights and IUV images store only `chart.name`, so a modified chart needs a new name."""
    expected = {
        2: (0, 1.143, 0.148),
        4: (0.721, 1.377, -0.015),
        5: (0.104, 0.059, 0.099),
        10: (0.095, 0.67, 0.122),
        17: (0.299, 1.411, 0.001),
        24: (0.066, 1.563, 0.053),
    }
    actual = chart.surface_points(np.array(list(expected)), np.full((2, len(expected)), 0.5))
    assert chart.name == "open-chart-1" and np.allclose(actual, list(expected.values()), atol=0.005)
