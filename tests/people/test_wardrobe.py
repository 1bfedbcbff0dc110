import pickle

import numpy as np
import pytest
from PIL import Image

from reangle.body.open_body import load_base_mesh
from reangle.errors import ReangleError
from reangle.formats.makehuman import AssetFile
from reangle.people.components import assemble_character, get_template_vertices
from reangle.people.wardrobe import Wardrobe, find_wardrobe_files, load_item
from reangle.rendering.materials import Material

BLUE, ORANGE = np.array([40, 80, 160]), np.array([240, 130, 30])


def write_item(
    directory, min_y, max_y, *, row_format="{0}", extra_lines="", encoding="utf-8", newline="\n"
):
    """Write the tights mesh between `min_y` and `max_y` as a blue garment with a small logo."""
    base_mesh = load_base_mesh()
    points = base_mesh.basis[..., 0]
    heights = points[base_mesh.tights_faces, 1]
    vertex_indices, faces = np.unique(
        base_mesh.tights_faces[((heights > min_y) & (heights < max_y)).all(1)], return_inverse=True
    )
    obj = [
        f"v {x} {y} {z}\nvt {0.5 + x / 2} {y / 2}" for x, y, z in points[vertex_indices].tolist()
    ]
    obj += [f"f {a}/{a} {b}/{b} {c}/{c}" for a, b, c in (faces + 1).tolist()]
    rows = "\n".join(row_format.format(index) for index in vertex_indices)
    files = {
        "my item.obj": "\n".join(obj),
        "item.mhmat": "name Item\ndiffuseTexture textures\\CLOTH.png\nnormalmapTexture absent.png",
        "item.mhclo": f"obj_file my item.obj\nverts 0\nmaterial item.mhmat\n{rows}\n{extra_lines}",
    }
    directory.mkdir(parents=True)
    for name, text in files.items():
        (directory / name).write_text(text, encoding=encoding, newline=newline)
    cloth = np.linspace(0.8, 1.2, 64)[:, None, None] * np.tile(BLUE, (64, 1))
    cloth[22:26, 31:34] = ORANGE
    Image.fromarray(cloth.astype(np.uint8)).save(directory / "cloth.png")
    return directory / "item.mhclo", vertex_indices


def compute_face_corners(item, shape):
    (part,) = assemble_character(shape, [(item.sections[0].component, Material())]).parts
    return part.mesh.vertices[part.mesh.faces]


@pytest.mark.parametrize(
    ("min_y", "max_y", "expected_type"),
    [
        (0.5, 1.5, "outfit"),
        (0.6, 1.3, "outfit"),
        (1.0, 1.5, "top"),
        (1.17, 1.5, "top"),
        (0.2, 1.05, "bottom"),
        (-1, 0.15, "shoes"),
    ],
)
def test_load_item_classifies_garment_by_coverage(tmp_path, min_y, max_y, expected_type):
    assert (
        load_item(write_item(tmp_path / "clothes/item", min_y, max_y)[0]).item_type == expected_type
    )


def write_tube(directory, min_y, max_y, *, radius=0.24, opening_degrees=0):
    """Write a loose tube around the torso, with no `delete_verts` and a front opening."""
    angles = np.radians(np.linspace(opening_degrees / 2, 360 - opening_degrees / 2, 13))
    points = np.array(
        [(radius * np.sin(a), y, 0.03 + radius * np.cos(a)) for a in angles for y in (min_y, max_y)]
    )
    base_mesh = load_base_mesh()
    anchor = np.linalg.norm(base_mesh.basis[..., 0] - (0, 1, 0.15), axis=1).argmin()
    offsets = (points - base_mesh.basis[anchor, :, 0]) @ np.linalg.inv(
        base_mesh.from_a_pose[anchor]
    ).T
    obj = [f"v {x} {y} {z}\nvt {x} {y}" for x, y, z in points.tolist()]
    obj += ["f " + " ".join(f"{i + k}/{i + k}" for k in (1, 3, 4, 2)) for i in range(0, 24, 2)]
    rows = [f"{anchor} 0 0 1 0 0 {x} {y} {z}" for x, y, z in (10 * offsets).tolist()]
    (directory / "tube.obj").write_text("\n".join(obj))
    (directory / "tube.mhclo").write_text("\n".join(["obj_file tube.obj", "verts 0", *rows]))
    return directory / "tube.mhclo"


@pytest.mark.parametrize(
    ("min_y", "max_y", "opening_degrees", "expected_type"),
    [
        pytest.param(0.72, 0.95, 0, "bottom", id="miniskirt"),
        pytest.param(0.0, 1.02, 0, "bottom", id="floor-length skirt"),
        pytest.param(0.65, 1.28, 0, "outfit", id="tube dress"),
        pytest.param(1.18, 1.4, 0, "top", id="cropped top"),
        pytest.param(0.78, 1.4, 0, "top", id="tunic"),
        pytest.param(1.2, 1.255, 0, None, id="bra"),
        pytest.param(0.86, 1.0, 0, None, id="belt"),
        pytest.param(0.5, 1.4, 180, None, id="cape"),
    ],
)
def test_load_item_classifies_loose_garment(tmp_path, min_y, max_y, opening_degrees, expected_type):
    path = write_tube(tmp_path, min_y, max_y, opening_degrees=opening_degrees)
    if expected_type is None:
        with pytest.raises(ReangleError, match="covers neither"):
            load_item(path)
    else:
        assert load_item(path).item_type == expected_type


def test_loose_skirt_occludes_pelvis_but_not_knees(tmp_path):
    mask = load_item(write_tube(tmp_path, 0.4, 1.0)).sections[-1].component.occlusion_mask
    heights = get_template_vertices()[:, 1]
    assert mask[abs(heights - 0.84) < 0.06].all()
    assert not mask[(heights < 0.6) | (heights > 1)].any()


def test_binding_offsets_scale_with_shape_as_in_makehuman(tmp_path):
    scale_lines = "x_scale 5399 11998 1.4\ny_scale 791 881 2.4\nz_scale 962 5320 2.0"
    row_format = "{0} 100 200 0.5 0.3 0.2 0.1 -0.2 0.3"
    path, vertex_indices = write_item(
        tmp_path / "hair/item", 1.0, 1.2, row_format=row_format, extra_lines=scale_lines
    )
    binding, coefficients = AssetFile(path).parse_binding(), np.r_[1, np.linspace(-2, 2, 10)]
    vertices_dm = 10 * load_base_mesh().a_pose @ coefficients
    scale = abs(vertices_dm[[5399, 791, 962]] - vertices_dm[[11998, 881, 5320]]).diagonal()
    expected = 0.5 * vertices_dm[vertex_indices] + 0.3 * vertices_dm[100] + 0.2 * vertices_dm[200]
    expected += np.array([0.1, -0.2, 0.3]) * scale / [1.4, 2.4, 2.0]
    fitted = binding.interpolate_attribute(
        load_base_mesh().a_pose
    ) + binding.compute_scaled_offsets(load_base_mesh().a_pose)
    np.testing.assert_allclose(fitted @ coefficients, expected / 10, atol=1e-5)


def test_parse_binding_reads_delete_verts_indices_and_ranges(tmp_path):
    path, _ = write_item(
        tmp_path / "hair/item", 1, 1.2, extra_lines="delete_verts\n3 7 - 9\n12 - 13 20"
    )
    deleted_mask = AssetFile(path).parse_binding().deleted_mask
    assert np.flatnonzero(deleted_mask).tolist() == [3, 7, 8, 9, 12, 13, 20]


def test_load_item_accepts_bom_and_crlf(tmp_path):
    unix_path, _ = write_item(tmp_path / "a", 1, 1.5)
    windows_path, _ = write_item(tmp_path / "é b", 1, 1.5, encoding="utf-8-sig", newline="\r\n")
    shape = np.ones(10)
    np.testing.assert_array_equal(
        compute_face_corners(load_item(windows_path), shape),
        compute_face_corners(load_item(unix_path), shape),
    )


def test_recolour_texture_preserves_folds_and_suppresses_logo(tmp_path):
    item = load_item(write_item(tmp_path / "item", 1, 1.5)[0])
    tint = item.sections[0].texture_statistics.recolour_texture(item.texture, np.full(3, 0.5)).tint
    cloth, fold, logo = (tint[0] @ np.append(rgb / 255, 1) for rgb in (BLUE, 0.8 * BLUE, ORANGE))
    assert fold / cloth == pytest.approx(0.8, abs=0.02)
    assert logo / cloth == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row_format": "19158"}, "not on MakeHuman's base mesh"),
        ({"row_format": "{0} 1 2 0.5"}, "damaged"),
        ({"row_format": "{0} 1 2 nan 0 0 0 0 0"}, "damaged"),
        ({"extra_lines": "5"}, r"fits \d+ vertices, but my item.obj has"),
        ({"extra_lines": "basemesh alpha7"}, "hm08"),
        ({"extra_lines": "obj_file gone.obj"}, "gone.obj is missing"),
        ({"extra_lines": "obj_file item.mhmat"}, "not a whole OBJ"),
        ({}, "covers neither"),
    ],
)
def test_load_item_rejects_malformed_asset_with_reason(tmp_path, options, message):
    path, _ = write_item(tmp_path / "item", 0.3, 0.5, **options)
    with pytest.raises(ReangleError, match=message):
        load_item(path)


@pytest.mark.parametrize(("min_y", "max_y"), [(0.9, 1.5), (0.2, 1.1)])
def test_wardrobe_completes_partial_outfit_with_builtin_garments(
    tmp_path, monkeypatch, min_y, max_y
):
    monkeypatch.setattr("reangle.people.wardrobe.SHIRTLESS_PROBABILITY", 0)
    path, _ = write_item(tmp_path / "clothes/item", min_y, max_y)
    assert find_wardrobe_files(tmp_path) == [path]
    wardrobe, component = (
        pickle.loads(pickle.dumps(Wardrobe([path], []))),
        load_item(path).sections[0].component,
    )
    usage_count = 0
    for seed in range(40):
        person = wardrobe.sample_person(np.random.default_rng(seed))
        usage_count += any(np.array_equal(part.mesh.uv, component.uv) for part in person.parts)
        skin = person.parts[-1].mesh.vertices[:, 1]
        assert not ((skin > person.joints[1, 1] - 0.1) & (skin < person.joints[9, 1])).any()
    assert 0 < usage_count < 20


def test_wardrobe_samples_some_people_with_bare_chest():
    bare_count = 0
    for seed in range(40):
        person = Wardrobe([], []).sample_person(np.random.default_rng(seed))
        skin = person.parts[-1].mesh.vertices[:, 1]
        bare_count += ((skin > person.joints[6, 1]) & (skin < person.joints[9, 1])).any()
    assert 0 < bare_count < 12


def test_shared_assets_load_and_outfits_have_two_sections(shared):
    paths = find_wardrobe_files(shared / "data/makehuman")
    outfits = [item for item in map(load_item, paths) if item.item_type == "outfit"]
    assert [len(item.sections) for item in outfits] == [2] * 12
    wardrobe = Wardrobe(paths, sorted((shared / "data/textures/fabric").iterdir()))
    for seed in range(60):
        person = wardrobe.sample_person(np.random.default_rng(seed))
        x, y, _ = person.parts[-1].mesh.vertices.T
        # Check only the groin: some outfits expose the midriff or the upper thighs.
        groin_y = person.joints[1, 1] - 0.04
        assert not ((abs(y - groin_y) < 0.02) & (abs(x) < 0.03)).any()
