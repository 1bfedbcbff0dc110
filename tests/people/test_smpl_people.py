import pickle
import sys
import types

import numpy as np
import pytest
import scipy.sparse
import smplx
import torch
from PIL import Image
from scipy.spatial import KDTree
from smplx.utils import Struct

from reangle.body.open_body import open_body
from reangle.body.skeleton import PARENTS, Pose
from reangle.body.skinning import Skin
from reangle.body.smpl import load_smpl
from reangle.errors import ReangleError
from reangle.people.character import Character, Part
from reangle.people.smpl_people import SmplPersonSampler
from reangle.rendering.mesh import Mesh


@pytest.fixture(scope="module")
def smpl_arrays():
    """Return the open body model in SMPL's format: float64, with the origin inside the torso."""
    body = open_body()
    vertex_count, skin = len(body.template), Skin.from_dense(body.weights)
    weights, regressor = np.zeros((vertex_count, 24)), np.zeros((24, vertex_count))
    np.put_along_axis(weights, skin.joints.astype(int), skin.weights, axis=1)
    np.put_along_axis(regressor, KDTree(body.template).query(body.joint_template, 40)[1], 1 / 40, 1)
    pose_directions = 0.002 * np.sin(body.template[..., None] * np.arange(207, dtype=np.float32))
    return {
        "v_template": body.template - [0, 1.1, 0],
        "shapedirs": body.directions.astype(float),
        "posedirs": pose_directions,
        "J_regressor": regressor,
        "weights": weights,
        "kintree_table": np.array([PARENTS, range(24)]).astype(np.uint32),
        "f": body.faces.astype(np.uint32),
    }


@pytest.fixture(scope="module")
def model_path(smpl_arrays, tmp_path_factory):
    module = types.ModuleType("chumpy.ch")
    module.Ch = type("Ch", (), {"__module__": "chumpy.ch"})
    contents = smpl_arrays | {"J_regressor": scipy.sparse.csc_matrix(smpl_arrays["J_regressor"])}
    for key in ("v_template", "shapedirs", "posedirs", "weights"):
        contents[key] = module.Ch()
        vars(contents[key]).update(x=smpl_arrays[key], _dirty_vars=set(), _itr=None)
    path = tmp_path_factory.mktemp("smpl") / "basicModel_f_lbs_10_207_0_v1.0.0.pkl"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "chumpy", module)
        patch.setitem(sys.modules, "chumpy.ch", module)
        path.write_bytes(pickle.dumps(contents | {"bs_style": "lbs"}, protocol=2))
    return path


@pytest.fixture
def smpl_directory(model_path, tmp_path):
    body = open_body()
    (tmp_path / model_path.name).symlink_to(model_path)
    lines = [f"v {x} {y} {z}" for x, y, z in body.template.tolist()] + ["vt 0.25 0.25"]
    lines += [f"f {a}/1 {b}/1 {c}/1" for a, b, c in (body.faces + 1).tolist()]
    (tmp_path / "smpl_uv.obj").write_text("\n".join(lines))
    Image.new("RGB", (8, 8), "grey").save(tmp_path / "grey_female_0001.png")
    return tmp_path


def test_posed_chumpy_model_matches_smplx(smpl_arrays, model_path):
    body, rng = load_smpl(model_path), np.random.default_rng(0)
    shape, pose = rng.normal(size=10), Pose(rng.normal(0, 0.5, (24, 3)), np.zeros(3))
    mesh = Mesh(body.compute_vertices(shape), body.faces)
    part = Part(mesh, Skin.from_dense(body.weights), pose_directions=body.pose_directions)
    (posed,) = Character((part,), body.compute_joints(shape)).posed(pose)

    inputs = shape, pose.rotations[1:], pose.rotations[0]
    with torch.no_grad():
        expected = smplx.SMPL("", data_struct=Struct(**smpl_arrays))(
            *(torch.tensor(x).float().reshape(1, -1) for x in inputs)
        )
    pelvis_relative = expected.vertices[0] - expected.joints[0, 0]
    np.testing.assert_allclose(
        posed.vertices - body.compute_joints(shape)[0], pelvis_relative, atol=1e-5
    )
    assert abs(mesh.vertices[:, 1].min()) < 0.004


def test_load_smpl_reads_same_body_from_npz_and_pickle(smpl_arrays, model_path, tmp_path):
    np.savez(tmp_path / "model.npz", **smpl_arrays)
    body = load_smpl(tmp_path / "model.npz")
    assert body.name == load_smpl(model_path).name != open_body().name
    np.testing.assert_allclose(body.template, open_body().template, atol=1e-5)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"kintree_table": np.zeros((2, 52), int)}, "52 joints.*SMPL-H"),
        ({"weights": np.zeros((5, 24))}, "do not fit together"),
        ({"f": np.array([[0, 1, 10**6]])}, "do not fit together"),
        ({"J_regressor": np.array([{}], object)}, "plain arrays"),
    ],
)
def test_load_smpl_rejects_incompatible_model(smpl_arrays, tmp_path, overrides, message):
    np.savez(tmp_path / "model.npz", **smpl_arrays | overrides)
    with pytest.raises(ReangleError, match=message):
        load_smpl(tmp_path / "model.npz")


def test_load_smpl_rejects_motion_file(tmp_path):
    np.savez(tmp_path / "smpl_data.npz", pose_01=np.zeros((3, 72)))
    with pytest.raises(ReangleError, match="not a SMPL model"):
        load_smpl(tmp_path / "smpl_data.npz")


def test_sampler_selects_clothed_texture_matching_model_sex(smpl_directory, caplog):
    Image.new("RGB", (8, 8), "red").save(smpl_directory / "nongrey_female_0001.png")
    Image.new("RGB", (8, 8), "blue").save(smpl_directory / "nongrey_male_0001.png")
    (smpl_directory / "nongrey_female_0002.png").write_text("truncated")
    sampler = pickle.loads(pickle.dumps(SmplPersonSampler(smpl_directory)))
    assert "nongrey_female_0002.png" in caplog.text
    for seed in range(8):
        (part,) = sampler.sample_person(np.random.default_rng(seed)).parts
        assert part.mesh.material.base.texture.texels[0].tolist() == [255, 0, 0, 255]
        assert part.mesh.uv[0, 0].tolist() == [0.25, 0.75]


def test_sampler_rejects_directory_without_clothed_textures(smpl_directory):
    with pytest.raises(ReangleError, match="no clothed textures"):
        SmplPersonSampler(smpl_directory)
