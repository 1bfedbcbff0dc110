import cv2
import numpy as np
import pytest
import trimesh

from reangle.datamodules.poser import PoserDataModule
from reangle.formats.glb import write_glb
from reangle.geometry.cameras import Pinhole, compute_orbit_transform
from reangle.geometry.meshing import extract_surface
from reangle.rendering.depth_peeling import render_hidden_depth
from reangle.rendering.mesh import Mesh
from reangle.rendering.rasteriser import rasterise
from reangle.rendering.textured_mesh import Layers, TexturedMesh

SIZE = 96
CAMERA = Pinhole.from_focal(SIZE, 200, np.eye(4))
RED, GREEN, BLUE = np.eye(3, dtype="f4")


def build_sphere(z, radius):
    sphere = trimesh.creation.icosphere(4, radius)
    return Mesh((sphere.vertices + np.array([0, 0, z])).astype("f4"), sphere.faces.astype("i4"))


def build_textured_mesh(front, hidden, camera, photo):
    """Return a mesh whose four layers are coloured with `photo`, red, green and blue."""
    start, end, back = hidden
    depth = np.stack([front, np.where(start, start, back), np.where(end, end, front), back])
    base = np.zeros((4, *front.shape, 3), "f4")
    base[1:] = np.array([RED, GREEN, BLUE])[:, None, None]
    gain = np.zeros((4, *front.shape), "f4")
    gain[0] = 1
    return TexturedMesh.from_layers(
        Layers(depth, base, gain), (front * back > 0).astype("f4"), photo, camera
    )


@pytest.fixture(scope="module")
def two_spheres():
    """Return a mesh of a small sphere before a large one, and its finely striped 4x photo."""
    spheres = [build_sphere(3.3, 0.15), build_sphere(4.2, 0.5)]
    photo = np.zeros((4 * SIZE, 4 * SIZE, 3), "u1")
    photo[np.arange(4 * SIZE) // 2 % 2 == 0] = 255
    front = np.nan_to_num(rasterise(spheres, CAMERA).depth, posinf=0)
    return build_textured_mesh(front, render_hidden_depth(spheres, CAMERA), CAMERA, photo), photo


def test_hidden_depth_finds_gap_between_solids_and_ignores_nested_solids():
    spheres = [
        build_sphere(3, 0.2),
        build_sphere(4, 0.5),
        build_sphere(4, 0.1),
        build_sphere(4.3, 0.1),
    ]
    hidden = render_hidden_depth(spheres, Pinhole.from_focal(33, 100, np.eye(4)))
    np.testing.assert_allclose(hidden[:, 16, 16], [3.2, 3.5, 4.5], atol=0.002)
    assert hidden[:, 16, 26].tolist() == [0, 0, pytest.approx(4.25, abs=0.02)]
    assert not hidden[:, 0, 0].any()


def test_extract_surface_of_sphere_is_watertight_with_correct_volume():
    y, x = np.mgrid[:50, :60]
    half_thickness = np.sqrt(np.maximum(20**2 - (x - 30) ** 2 - (y - 24) ** 2, 0)).astype("f4")
    layers = 300 + np.stack([-half_thickness, half_thickness, -half_thickness, half_thickness])
    vertices, faces, normals = extract_surface(layers, (half_thickness > 0).astype("f4"))
    solid = trimesh.Trimesh(vertices, faces, process=False)
    assert solid.is_watertight
    assert solid.volume == pytest.approx(4 / 3 * np.pi * 20**3, rel=0.03)
    assert np.vecdot(normals, vertices - [30, 24, 300]).min() > 10


def extract_solid(front, back, coverage):
    vertices, faces, _ = extract_surface(np.stack([front, back] * 2), coverage, connected=True)
    return trimesh.Trimesh(vertices, faces)  # merges coincident vertices, as importers do


def test_connected_surface_attaches_near_piece_and_removes_distant_speck():
    coverage, front = np.zeros((60, 60), "f4"), np.full((60, 60), 100, "f4")
    coverage[:40, :20] = coverage[:8, 26:34] = coverage[55:58, 55:58] = 1
    solid = extract_solid(front, front + 10, coverage)
    assert solid.is_volume
    assert solid.body_count == 1
    np.testing.assert_allclose(solid.bounds[1, :2], [33.5, 39.5], atol=0.5)


@pytest.mark.parametrize("seed", range(8))
def test_connected_surface_of_noisy_layers_is_one_watertight_piece(seed):
    rng = np.random.default_rng(seed)
    front, thickness = (rng.integers(0, 12, (2, 24, 24)) / 2).astype("f4")
    solid = extract_solid(
        front, front + thickness, rng.choice(np.float32([0, 0.5, 1, 1]), (24, 24))
    )
    assert solid.is_watertight
    assert solid.body_count == 1


@pytest.mark.parametrize("index", range(4))
def test_mesh_from_ground_truth_layers_matches_target_silhouette(index):
    data = PoserDataModule(PoserDataModule.Config(size=160, hidden=True, behind=0.5))
    pair = {name: value.numpy() for name, value in data.sample("train", index).items()}
    (fx, _, cx), (_, fy, cy), _ = pair["intrinsics"].tolist()
    camera = Pinhole(width=160, height=160, focal=(fx, fy), centre=(cx, cy))
    photo = np.zeros((160, 160, 3), "u1")
    textured_mesh = build_textured_mesh(
        pair["source_depth"][0], pair["hidden_depth"], camera, photo
    )
    target_camera = camera.with_extrinsics(pair["transform"].astype(float))
    predicted_mask = textured_mesh.render_image_and_depth(target_camera)[0][..., 3] > 0
    target_mask = pair["target_mask"][0] > 0
    assert (predicted_mask & target_mask).sum() / (predicted_mask | target_mask).sum() > 0.92


@pytest.mark.parametrize("yaw", [0, 37, 95, 200])
def test_scanline_matches_rasteriser_beyond_frame_edges(two_spheres, yaw):
    textured_mesh = two_spheres[0]
    camera = CAMERA.with_extrinsics(compute_orbit_transform(yaw, 3.8, 20)).resample_sensor(
        150, 101, 3, -50
    )
    image, depth = textured_mesh.render_image_and_depth(camera)
    fragments = rasterise([textured_mesh.mesh], camera)
    assert ((image[..., 3] > 0) != fragments.mask).sum() <= 2
    overlap = fragments.mask & (depth > 0)
    assert overlap.sum() > 2000
    assert np.quantile(abs(depth - fragments.depth)[overlap], 0.999) < 1e-4
    uv = np.einsum("hwk,hwkc->hwc", fragments.barycentrics, textured_mesh.mesh.uv[fragments.face])
    expected_colour = cv2.remap(textured_mesh.atlas, uv.astype("f4"), None, cv2.INTER_LINEAR)
    assert cv2.absdiff(expected_colour, image[..., :3].copy())[overlap].mean() < 2


def test_side_view_shows_layer_colours_and_gap(two_spheres):
    camera = CAMERA.with_extrinsics(compute_orbit_transform(90, 3.8))
    centre_row = two_spheres[0].render_image(camera)[SIZE // 2]
    colour_by_depth = {
        z: centre_row[round(47.5 + 200 * (z - 3.8) / 3.7)].tolist() for z in (3.38, 3.57, 4.5)
    }
    assert colour_by_depth == {3.38: [255, 0, 0, 255], 3.57: [0, 0, 0, 0], 4.5: [0, 0, 255, 255]}


def test_top_view_shows_near_sphere_below_far_sphere(two_spheres):
    camera = CAMERA.with_extrinsics(compute_orbit_transform(0, 3.8, elevation=90))
    mask = two_spheres[0].render_image(camera)[..., 3] > 127
    assert mask[: SIZE // 2].sum() > 5 * mask[SIZE // 2 + 10 :].sum() > 0


def test_front_layer_preserves_photo_resolution(two_spheres):
    textured_mesh, photo = two_spheres
    front = textured_mesh.render_image(CAMERA.resample_sensor(4 * SIZE, 4 * SIZE, 4, 1.5))
    centre_crop = np.s_[184:200, 184:200]
    assert (
        np.corrcoef(front[centre_crop][..., 0].ravel(), photo[centre_crop][..., 0].ravel())[0, 1]
        > 0.7
    )


def test_write_glb_grounds_mesh_with_back_towards_negative_z(two_spheres, tmp_path):
    write_glb(tmp_path / "spheres.glb", two_spheres[0])
    mesh = trimesh.load_mesh(tmp_path / "spheres.glb", process=False)
    np.testing.assert_allclose(mesh.extents, [1, 1, 1.55], atol=0.04)
    assert mesh.bounds[0, 1] == pytest.approx(0)
    assert mesh.volume > 0
    rear_index = mesh.vertices[:, 2].argmin()
    colour = mesh.visual.material.to_color(mesh.visual.uv[[rear_index]])
    assert colour[0, :3].tolist() == [0, 0, 255]
