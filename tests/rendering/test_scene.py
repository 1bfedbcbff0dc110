import cv2
import numpy as np
import pytest

from reangle.errors import ReangleError
from reangle.geometry.cameras import Pinhole, angles_to_direction, look_at
from reangle.rendering.light import Light
from reangle.rendering.materials import Material, Texture, TintedTexture
from reangle.rendering.mesh import Mesh
from reangle.rendering.panorama import load_panorama
from reangle.rendering.scene import Scene

FRONT_CAMERA = Pinhole.from_focal(32, 512, look_at([0, 0, 32], [0, 0, 0]))  # 16 px/m at z = 0
UNIFORM_LIGHT = Light(np.tile([0.0, 0, 0, 1], (3, 1)), np.array([[0.0, 0, 1]]), np.zeros((1, 3)))


def build_square(half_size, z=0.0, base=None):
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], "f4")
    faces = np.array([[0, 1, 2], [0, 2, 3]], "i4")
    vertices = np.column_stack([half_size * corners, np.full(4, z)]).astype("f4")
    uv = (corners[faces] * np.float32([1, -1]) + 1) / 2
    return Mesh(vertices, faces, uv, material=Material(base or TintedTexture()))


def test_texture_renders_upright_and_unchanged_under_uniform_light():
    texels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), "u1")
    view = Scene(
        [build_square(1, base=TintedTexture(Texture.from_image(texels)))], UNIFORM_LIGHT
    ).render_view(FRONT_CAMERA)
    np.testing.assert_allclose(
        view.colour.transpose(1, 2, 0)[1:-1, 1:-1], texels[1:-1, 1:-1] / 255, atol=0.01
    )


def test_subpixel_pattern_is_filtered_to_its_mean():
    chequerboard = np.repeat(255 * (np.indices((64, 64)).sum(0) % 2)[..., None], 3, 2).astype("u1")
    view = Scene(
        [build_square(1.2, base=TintedTexture(Texture.from_image(chequerboard), repeat=3.3))],
        UNIFORM_LIGHT,
    ).render_view(FRONT_CAMERA)
    np.testing.assert_allclose(view.colour, 0.5, atol=0.01)


def test_edges_are_antialiased_against_background_and_meshes():
    # The square covers a quarter of columns 7 and 24.
    black_square = build_square(8.25 / 16, base=TintedTexture.from_colour([0, 0, 0]))
    assert Scene([black_square], UNIFORM_LIGHT).render_view(FRONT_CAMERA).alpha[
        16, 6:9
    ].tolist() == [0, 0.25, 1]
    view = Scene([black_square, build_square(2, z=-0.01)], UNIFORM_LIGHT).render_view(FRONT_CAMERA)
    np.testing.assert_allclose(view.colour[0, 16, 6:9], [1, 0.75, 0], atol=1e-5)


def test_directional_light_follows_cosine_law_and_casts_shadow():
    light = Light(np.zeros((3, 4)), angles_to_direction(60)[None], np.ones((1, 3)))
    view = Scene(
        [build_square(1.2), build_square(0.15, z=0.35)], light, shadow_size=256
    ).render_view(FRONT_CAMERA)
    assert view.colour[0, 16, 26] ** 2 == pytest.approx(0.5, abs=1e-3)
    assert view.colour[0, 16, round(15.5 - 16 * 0.35 * np.tan(np.pi / 3))] == 0


def write_panorama(path, radiance):
    cv2.imencode(".hdr", np.ascontiguousarray(radiance[..., ::-1], "f4"))[1].tofile(path)
    return path


@pytest.mark.parametrize("yaw", [0, 70])
def test_panorama_light_direction_matches_sun_position(tmp_path, yaw):
    radiance = np.full((64, 128, 3), 0.1)
    radiance[20:23, 40:43] = 300
    panorama = load_panorama(write_panorama(tmp_path / "sün.hdr", radiance)).rotate_yaw(yaw)
    sun_camera = Pinhole.from_focal(33, 33, look_at([0, 0, 0], panorama.light.directions[0]))
    background = panorama.render_background(sun_camera)[0]
    np.testing.assert_allclose(np.argwhere(background == 1).mean(0), [16, 16], atol=1)
    assert panorama.light.directions[0, 1] == pytest.approx(np.cos(21.5 / 64 * np.pi), abs=0.03)


def test_load_panorama_error_names_invalid_file(tmp_path):
    square_path = write_panorama(tmp_path / "square.hdr", np.ones((16, 16, 3)))
    (tmp_path / "truncated.hdr").write_bytes(square_path.read_bytes()[:60])
    (tmp_path / "empty.hdr").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(ReangleError, match=path.name):
            load_panorama(path)
