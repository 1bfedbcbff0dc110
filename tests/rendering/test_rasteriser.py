import numpy as np
import pytest
import trimesh
from trimesh.ray.ray_pyembree import RayMeshIntersector

from reangle.geometry.cameras import Pinhole, look_at
from reangle.geometry.fisheye import build_equisolid_camera
from reangle.people.cap import CameraMount
from reangle.rendering.materials import Material, Texture, TintedTexture
from reangle.rendering.mesh import MergedMeshes, Mesh
from reangle.rendering.portrait import portrait_camera
from reangle.rendering.rasteriser import MAX_INTERSECTIONS, compute_ray_intersections, rasterise
from reangle.synthetic.assets import Assets
from reangle.synthetic.population import PersonSampler

CAMERA = Pinhole.from_focal(32, 32, np.eye(4))


def build_square(z, half_size=10.0, **mesh_fields):
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], "f4")
    faces = np.array([[0, 1, 2], [0, 2, 3]], "i4")
    vertices = np.column_stack([half_size * corners, np.broadcast_to(z, 4)]).astype("f4")
    return Mesh(vertices, faces, (corners[faces] + 1) / 2, **mesh_fields)


def trace_with_embree(meshes, camera):
    """Return each pixel's face index in the concatenated meshes, and its depth."""
    combined = trimesh.util.concatenate(
        [
            trimesh.Trimesh(camera.transform_to_camera(mesh.vertices), mesh.faces, process=False)
            for mesh in meshes
        ]
    )
    rays = np.stack(camera.get_pixel_rays(), -1).reshape(-1, 3)
    points, hit, faces = RayMeshIntersector(combined).intersects_location(0 * rays, rays, False)
    face, depth = np.full(len(rays), -1), np.full(len(rays), np.inf)
    face[hit], depth[hit] = faces, points[:, 2]
    return face.reshape(camera.height, -1), depth.reshape(camera.height, -1)


@pytest.mark.parametrize("seed", range(3))
def test_rasterise_matches_embree_on_people(seed):
    meshes = [
        Mesh(mesh.vertices, mesh.faces)
        for mesh in PersonSampler(Assets()).sample_meshes(np.random.default_rng(seed))
    ]
    camera = portrait_camera(meshes, yaw=50 * seed, size=400)
    face, depth = trace_with_embree(meshes, camera)
    fragments = rasterise(meshes, camera)
    face_offsets = np.cumsum([0] + [len(mesh.faces) for mesh in meshes])
    matches = np.where(fragments.mask, face_offsets[fragments.mesh] + fragments.face, -1) == face
    assert matches[fragments.mask | (face >= 0)].mean() >= 0.999
    np.testing.assert_allclose(fragments.depth[matches], depth[matches], atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_rasterise_matches_embree_on_triangles_crossing_camera_plane(seed):
    rng = np.random.default_rng(seed)
    triangle_soup = Mesh(
        rng.normal(0, 1, (60, 3)).astype("f4"), np.arange(60, dtype="i4").reshape(-1, 3)
    )
    camera = Pinhole.from_focal(96, 40, look_at([0.1, 0.2, 0.5], [0, 0, 0]))
    fragments = rasterise([triangle_soup], camera, near=1e-6)
    assert (
        np.where(fragments.mask, fragments.face, -1)
        == trace_with_embree([triangle_soup], camera)[0]
    ).mean() >= 0.999


@pytest.mark.parametrize("seed", range(3))
def test_rasterise_matches_embree_on_egocentric_fisheye_view(seed):
    rng, sampler = np.random.default_rng(seed), PersonSampler(Assets())
    character = sampler.sample_character(rng)
    pose = sampler.sample_pose(character, rng)
    meshes = [Mesh(mesh.vertices, mesh.faces) for mesh in character.posed(pose)]
    camera = CameraMount.sample(rng).build_camera(build_equisolid_camera(300, 230), character, pose)
    face, fragments = trace_with_embree(meshes, camera)[0], rasterise(meshes, camera, near=1e-6)
    face_offsets = np.cumsum([0] + [len(mesh.faces) for mesh in meshes])
    matches = np.where(fragments.mask, face_offsets[fragments.mesh] + fragments.face, -1) == face
    assert matches[fragments.mask | (face >= 0)].mean() >= 0.999
    assert fragments.mask[camera.get_pixel_rays()[2] < 0].any()  # the wearer's face, at z < 0


@pytest.mark.parametrize("triangle_size", [0.1, 0.4, 1.5])
def test_rasterise_matches_embree_on_large_fisheye_triangles(triangle_size):
    rng = np.random.default_rng(0)
    count = int(20 / triangle_size)
    corners = rng.normal(0, 1, (count, 1, 3)) + rng.normal(0, triangle_size, (count, 3, 3))
    triangle_soup = Mesh(
        corners.reshape(-1, 3).astype("f4"), np.arange(3 * count, dtype="i4").reshape(-1, 3)
    )
    camera = build_equisolid_camera(200, 270).resample_sensor(160, 200, (0.8, 1), (3, -5))
    fragments = rasterise([triangle_soup], camera, near=1e-6)
    assert (
        np.where(fragments.mask, fragments.face, -1)
        == trace_with_embree([triangle_soup], camera)[0]
    ).mean() >= 0.9999


def test_barycentrics_are_perspective_correct():
    slanted_square = build_square([1, 9, 9, 1], half_size=2)
    fragments = rasterise([slanted_square], CAMERA)
    points = np.einsum(
        "hwc,hwcx->hwx",
        fragments.barycentrics,
        slanted_square.vertices[slanted_square.faces[fragments.face]],
    )
    expected = np.stack(CAMERA.get_pixel_rays(), -1) * fragments.depth[..., None].clip(max=99)
    np.testing.assert_allclose(points[fragments.mask], expected[fragments.mask], atol=1e-4)


def test_rasterise_is_watertight_at_shared_edge():
    assert rasterise(
        [build_square(1)], CAMERA
    ).mask.all()  # its diagonal runs through pixel centres


def test_rasterise_clips_at_near_plane():
    assert (rasterise([build_square(0.5), build_square(2)], CAMERA, near=1).mesh == 1).all()


def test_rasterise_peels_layers_in_depth_order():
    meshes, layer = [build_square(3), build_square(1), build_square(2)], None
    for depth in (1, 2, 3, np.inf):
        layer = rasterise(meshes, CAMERA, behind=layer)
        np.testing.assert_allclose(layer.depth, depth, rtol=1e-6)


def test_rasterise_discards_transparent_cutout_texels():
    texels = np.full((64, 64, 4), 255, "u1")
    texels[:, :32, 3] = 0
    cutout_square = build_square(
        1, 0.6, material=Material(TintedTexture(Texture.from_image(texels)), cutout=True)
    )
    fragments = rasterise([cutout_square, build_square(2)], CAMERA)
    assert (fragments.mesh[:, :16] == 1).all()
    assert (fragments.mesh[:, 16:] == 0).all()


@pytest.mark.parametrize("width", [1, 3, 6, 8])
def test_rasterise_does_not_wrap_around_row_ends(width):
    camera = CAMERA.resample_sensor(width, 3, 1, (width - 17, -14.5))  # one column has x > 0
    square = build_square(1, half_size=1)
    right_half = Mesh(square.vertices + np.float32([1, 0, 0]), square.faces)
    fragments = rasterise([right_half], camera)
    expected = np.broadcast_to(np.arange(width) == width - 1, (3, width))
    np.testing.assert_array_equal(fragments.mask, expected)
    np.testing.assert_allclose(fragments.barycentrics.sum(-1), expected, atol=1e-6)


def test_rasterise_accepts_no_meshes_and_empty_meshes():
    empty = Mesh(np.empty((0, 3), "f4"), np.empty((0, 3), "i4"))
    assert not rasterise([], CAMERA).mask.any()
    assert (rasterise([empty, build_square(1), empty], CAMERA).mesh == 1).all()


@pytest.mark.parametrize("layer_count", [3, MAX_INTERSECTIONS + 2])
def test_compute_ray_intersections_lists_layers_up_to_limit(layer_count):
    layers = [build_square(z, half_size=99) for z in range(1, layer_count + 1)]
    camera = CAMERA.resample_sensor(7, 5, 1, (0.3, 0))  # no ray meets a square's diagonal
    depths, counts = compute_ray_intersections(MergedMeshes.from_meshes(layers), camera)
    count = min(layer_count, MAX_INTERSECTIONS)
    assert (counts == count).all()
    np.testing.assert_allclose(depths[:count, :35].T, np.tile(np.arange(count) + 1, (35, 1)), 1e-6)
