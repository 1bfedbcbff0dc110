import numpy as np
import pytest
import scipy.io
from PIL import Image

from reangle.body.chart import open_chart
from reangle.body.official_chart import load_chart, read_official_chart
from reangle.body.skeleton import Pose
from reangle.errors import ReangleError
from reangle.people.builtin import builtin_person
from reangle.people.smpl_people import SmplPersonSampler
from reangle.rendering.iuv import iuv
from reangle.rendering.portrait import portrait_camera
from reangle.rendering.rasteriser import rasterise
from reangle.synthetic.assets import scan_assets
from reangle.synthetic.population import PersonSampler


def test_load_chart_returns_official_chart_only_if_file_exists(official_assets, tmp_path):
    assert load_chart(official_assets).name == "densepose"
    assert load_chart(tmp_path) is load_chart(None) is open_chart()


def test_smpl_person_iuv_matches_chart_file(official_assets, tmp_path):
    chart = load_chart(official_assets)
    (tmp_path / "model.npz").symlink_to(official_assets / "SMPL/SMPL_NEUTRAL.npz")
    lines = [f"v {x} {y} {z}" for x, y, z in chart.body.template.tolist()] + ["vt 0 0"]
    lines += [f"f {a}/1 {b}/1 {c}/1" for a, b, c in (chart.body.faces + 1).tolist()]
    (tmp_path / "smpl_uv.obj").write_text("\n".join(lines))
    Image.new("RGB", (8, 8), "red").save(tmp_path / "nongrey.png")
    (mesh,) = SmplPersonSampler(tmp_path).sample_person(np.random.default_rng(0)).posed(Pose.rest())
    camera = portrait_camera([mesh], 30, 256)
    parts, uv = iuv(rasterise([mesh], camera), [mesh], chart)

    contents = scipy.io.loadmat(official_assets / "SMPL/UV_Processed.mat")
    corners = contents["All_Faces"].astype(int) - 1
    faces = (contents["All_vertices"][0] - 1).astype(np.int32)[corners]
    fragments = rasterise([type(mesh)(mesh.vertices, faces)], camera)
    u = (contents["All_U_norm"][corners[fragments.face], 0] * fragments.barycentrics).sum(-1)
    matches = (parts == contents["All_FaceIndices"][fragments.face, 0]) & (abs(uv[0] - u) < 0.005)
    assert matches[fragments.mask].mean() > 0.99


def test_builtin_person_has_iuv_in_official_chart(official_assets):
    meshes = builtin_person(np.random.default_rng(0)).posed(Pose.rest())
    fragments = rasterise(meshes, portrait_camera(meshes, 30, 256))
    parts, uv = iuv(fragments, meshes, load_chart(official_assets))
    assert ((parts > 0) == fragments.mask).all()
    points = [
        open_chart().surface_points(*labels)
        for labels in ((parts, uv[::-1]), iuv(fragments, meshes))
    ]
    assert np.linalg.norm(np.subtract(*points), axis=-1)[fragments.mask].mean() < 0.005


def test_person_sampler_skips_smpl_without_textures(official_assets):
    assert PersonSampler(scan_assets(official_assets)).character_samplers[0] is builtin_person


@pytest.mark.parametrize(
    ("corrupt_contents", "message"),
    [
        (lambda contents: contents.pop("All_U_norm"), "not DensePose's"),
        (lambda contents: contents.update(All_Faces=contents["All_Faces"] - 1), "not DensePose's"),
        (
            lambda contents: contents.update(All_V_norm=contents["All_V_norm"] * 255),
            "not DensePose's",
        ),
        (
            lambda contents: np.random.default_rng(0).shuffle(contents["All_vertices"][0]),
            "faces are not",
        ),
    ],
)
def test_read_official_chart_rejects_invalid_file(
    official_assets, tmp_path, corrupt_contents, message
):
    contents = scipy.io.loadmat(official_assets / "SMPL/UV_Processed.mat")
    corrupt_contents(contents)
    scipy.io.savemat(tmp_path / "a.mat", {k: v for k, v in contents.items() if k.startswith("All")})
    with pytest.raises(ReangleError, match=f"a.mat.*{message}"):
        read_official_chart(tmp_path / "a.mat", load_chart(official_assets).body)


def test_load_chart_rejects_chart_file_without_smpl(tmp_path):
    (tmp_path / "smpl").mkdir()
    (tmp_path / "smpl/uv_processed.mat").touch()
    with pytest.raises(ReangleError, match=r"put SMPL's \.pkl file beside it"):
        load_chart(tmp_path)
