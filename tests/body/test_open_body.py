import subprocess
import sys

import numpy as np
import pytest
import trimesh

from reangle.body.open_body import BASE_VERTEX_COUNT, load_base_mesh, open_body
from reangle.body.skeleton import JOINTS

SHAPES = np.random.default_rng(0).normal(size=(8, 10))


@pytest.mark.parametrize("shape", SHAPES)
def test_rest_pose_is_t_pose_on_ground_plane(shape):
    body = open_body()
    joints = dict(zip(JOINTS, body.compute_joints(shape), strict=True))
    for side, outward in (("left", 1), ("right", -1)):
        arm, leg = (
            joints[f"{side}_wrist"] - joints[f"{side}_shoulder"],
            joints[f"{side}_ankle"] - joints[f"{side}_hip"],
        )
        assert outward * arm[0] / np.linalg.norm(arm) > np.cos(np.radians(6))
        assert -leg[1] / np.linalg.norm(leg) > np.cos(np.radians(6))
        assert joints[f"{side}_foot"][2] > joints[f"{side}_ankle"][2] + 0.05
    assert abs(body.compute_vertices(shape)[:, 1].min()) < 0.004


def test_template_is_watertight_with_adult_volume():
    body = open_body()
    mesh = trimesh.Trimesh(body.template, body.faces, process=False)
    assert mesh.is_watertight
    assert 0.05 < mesh.volume < 0.085


def test_population_has_unit_variance_and_adult_heights():
    base = load_base_mesh()
    np.testing.assert_allclose(np.cov(base.shapes.T), np.eye(10), atol=0.01)
    heights = np.array(
        [open_body().compute_vertices(shape)[:, 1].max() for shape in base.shapes[:400]]
    )
    is_male = base.masculinity[:400] > 0.5
    assert heights[is_male].mean() == pytest.approx(1.76, abs=0.03)
    assert heights[~is_male].mean() == pytest.approx(1.63, abs=0.03)
    assert heights.min() > 1.35


def test_skinning_weights_are_normalised_and_local():
    body = open_body()
    np.testing.assert_allclose(body.weights.sum(1), 1, atol=1e-5)
    centroids = body.weights.T @ body.template / body.weights.sum(0)[:, None]
    assert np.linalg.norm(centroids - body.joint_template, axis=1).max() < 0.25


def test_t_pose_preserves_vertex_count_and_edge_lengths():
    base = load_base_mesh()
    assert len(base.basis) == len(base.a_pose) == BASE_VERTEX_COUNT
    start, end = base.skin_faces[:, :2].T
    edges = [basis[end, :, 0] - basis[start, :, 0] for basis in (base.a_pose, base.basis)]
    transformed = np.einsum("eab,eb->ea", base.from_a_pose[start], edges[0])
    assert np.median(np.linalg.norm(transformed - edges[1], axis=1)) < 1e-5
    assert np.percentile(np.abs(np.diff(np.linalg.norm(edges, axis=2), axis=0)), 90) < 0.001


def test_open_body_imports_no_deep_learning_library():
    script = (
        "import sys; from reangle.body.open_body import open_body; open_body();"
        "print({'anny', 'torch', 'smplx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
