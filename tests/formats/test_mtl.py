import numpy as np
import pytest
from PIL import Image

from reangle.errors import ReangleError
from reangle.people.importing import import_character

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
CHECKER = [[RED, GREEN], [BLUE, WHITE]]
VERTICES = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 1 1 0\nvt 0 0\nvt 1 0\nvt 0 1\n"
FACE = "f 1/1 2/2 3/3\n"


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.array(pixels, np.uint8)).save(path)


def import_meshes(directory, statements):
    (directory / "model.obj").write_text(VERTICES + statements)
    return [part.mesh for part in import_character(directory / "model.obj").character.parts]


def import_triangle(directory, material_statements):
    (directory / "model.mtl").write_text(f"newmtl panel\n{material_statements}\n")
    (mesh,) = import_meshes(directory, f"mtllib model.mtl\nusemtl panel\n{FACE}")
    return mesh


def sample_texture(mesh, x, y):
    """Return the 8-bit RGBA at the point (`x`, `y`) in the plane of FACE."""
    uv = np.array([[1 - x - y, x, y]]) @ mesh.uv[0]
    base = mesh.material.base
    *colour, alpha = base.texture.sample_nearest(uv, base.wrap)[0]
    return tuple(np.round(255 * np.r_[base.tint @ [*colour, 1], alpha]))


@pytest.mark.parametrize(
    ("arguments", "file_name"),
    [
        ("-s 1 1 1 a.png", "a.png"),
        ("-s 1 -o 0 0 -t 0 0 0 1.png", "1.png"),
        ("-blendu on -blendv off -cc off -clamp off -bm 0.5 -boost 2 a.png", "a.png"),
        ("-mm 0 1 -texres 512 -imfchan l -type sphere -colorspace sRGB a.png", "a.png"),
        ("a.png -s 1.0 1e0 -bm 1", "a.png"),
        ('"red blue.png"', "red blue.png"),
        ("-o -0 .0 'red -s 2 blue.png'", "red -s 2 blue.png"),
        ("-s 1 1 1\tred  blue #2.png # a comment", "red  blue #2.png"),
        ("-s 1 1 1 \\\n a.png", "a.png"),
        (r".\\Maps\My Wood\[A].PNG", "maps/my wood/[a].png"),
        (r'"C:\Users\me\maps\wood\a.png"', "maps/wood/a.png"),
        ("/home/me/a.png", "maps/a.png"),
    ],
)
def test_map_name_is_separated_from_options(tmp_path, arguments, file_name):
    write_image(tmp_path / file_name, CHECKER)
    mesh = import_triangle(tmp_path, f"map_Kd {arguments}\nmap_Bump -bm 1 absent.png")
    np.testing.assert_array_equal(mesh.material.base.texture.get_image()[..., :3], CHECKER)
    np.testing.assert_array_equal(mesh.uv[0], [(0, 1), (1, 1), (0, 0)])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", BLUE),
        ("-s 3", WHITE),
        ("-s 1 3 1", RED),
        ("-o 0.5 0.5", GREEN),
        ("-s 2 2 -o 0.2", WHITE),
        ("-o 1 0 0", BLUE),
        ("-o 1 0 0 -clamp on", WHITE),
        ("-mm 0.2 0.4", (51, 51, 153)),
    ],
)
def test_map_options_transform_texture(tmp_path, options, expected):
    write_image(tmp_path / "a.png", CHECKER)
    mesh = import_triangle(tmp_path, f"map_Kd {options} a.png")
    assert sample_texture(mesh, 0.2, 0.2)[:3] == expected


@pytest.mark.parametrize(
    ("options", "pixels"),
    [("", [[255, 0]]), ("", [[(0, 0, 0, 255), (*WHITE, 0)]]), ("-imfchan r", [[RED, GREEN]])],
)
@pytest.mark.parametrize("diffuse", ["map_Kd blue.png", "Kd 0 0 1"])
def test_opacity_map_becomes_cutout(tmp_path, options, pixels, diffuse):
    write_image(tmp_path / "blue.png", [[BLUE]])
    write_image(tmp_path / "mask.png", pixels)
    mesh = import_triangle(tmp_path, f"{diffuse}\nd 0\nmap_d {options} mask.png")
    assert mesh.material.cutout
    assert [sample_texture(mesh, x, 0.1) for x in (0.2, 0.8)] == [(*BLUE, 255), (*BLUE, 0)]


@pytest.mark.parametrize(
    ("statement", "expected_count"), [("d 0.2", 1), ("Tr 0.8", 1), ("d 0.8", 2), ("Tr 1.0", 2)]
)
def test_transparent_material_is_dropped(tmp_path, statement, expected_count):
    (tmp_path / "a.mtl").write_text(f"newmtl red\nKd 1 0 0\nnewmtl glass\n{statement}")
    meshes = import_meshes(tmp_path, f"mtllib a.mtl\nusemtl red\n{FACE}usemtl glass\nf 2 4 3")
    assert len(meshes) == expected_count


@pytest.mark.parametrize(
    "libraries", ["a.mtl Sub\\my b.mtl", '"a.mtl" "sub/my b.mtl"', "a.mtl\nmtllib sub/my b.mtl"]
)
def test_every_library_is_read_with_textures_relative_to_it(tmp_path, libraries):
    for directory, library, colour in (("", "a", RED), ("sub", "my b", BLUE)):
        write_image(tmp_path / directory / "map.png", [[colour]])
        (tmp_path / directory / f"{library}.mtl").write_text(f"newmtl {library}\nmap_Kd map.png")
    statements = f'# mtllib old.mtl\nmtllib {libraries}\nusemtl a\n{FACE}usemtl "my b"\n{FACE}'
    meshes = import_meshes(tmp_path, statements)
    assert {sample_texture(mesh, 0, 0)[:3] for mesh in meshes} == {RED, BLUE}


def test_directory_name_selects_between_textures_with_one_name(tmp_path):
    write_image(tmp_path / "body/map.png", [[RED]])
    write_image(tmp_path / "head/map.png", [[BLUE]])
    assert sample_texture(import_triangle(tmp_path, r"map_Kd Head\Map.png"), 0, 0)[:3] == BLUE


def test_unknown_map_option_is_rejected(tmp_path):
    with pytest.raises(ReangleError, match=r"model\.mtl: invalid texture map '-zoom 2 a\.png'"):
        import_triangle(tmp_path, "map_Kd -zoom 2 a.png")
