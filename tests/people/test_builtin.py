import numpy as np
import pytest
import trimesh

from reangle.body.open_body import load_base_mesh
from reangle.motion.builtin import builtin_motion
from reangle.people import garments
from reangle.people.builtin import builtin_person
from reangle.people.components import assemble_character
from reangle.people.garment_geometry import TemplateSurface
from reangle.people.heads import build_skin_component
from reangle.rendering.materials import Material
from reangle.rendering.portrait import portrait, portrait_camera
from reangle.rendering.rasteriser import rasterise


def sample_person(seed):
    return builtin_person(np.random.default_rng(seed))


def render_person(seed):
    return portrait([part.mesh for part in sample_person(seed).parts], size=48)


def test_builtin_person_depends_only_on_seed():
    first, other = render_person(1), render_person(2)
    np.testing.assert_array_equal(render_person(1), first)
    assert (first != other).any()


def test_builtin_person_has_valid_meshes_within_face_limit_on_ground_plane():
    for seed in range(150):
        meshes = [part.mesh for part in sample_person(seed).parts]
        assert sum(len(mesh.faces) for mesh in meshes) < 29_000
        assert abs(min(mesh.vertices[:, 1].min() for mesh in meshes)) < 0.01
        for mesh in meshes:
            np.testing.assert_array_equal(np.unique(mesh.faces), np.arange(len(mesh.vertices)))
            assert mesh.faces.dtype == np.int32
            for array in (mesh.vertices, mesh.uv, mesh.colours):
                assert array.dtype == np.float32 and array.flags.c_contiguous
                assert np.isfinite(array).all()


def test_builtin_person_has_no_skin_between_chest_and_thighs():
    for seed in range(150):
        character = sample_person(seed)
        skin, joints = character.parts[-1].mesh.vertices, character.joints
        hip_y, chest_y = joints[1, 1], joints[9, 1]
        assert not ((skin[:, 1] > hip_y - 0.1) & (skin[:, 1] < chest_y)).any()


@pytest.mark.parametrize("action", ["running", "squatting", "reaching", "arms_crossed"])
def test_long_sleeves_and_trousers_occlude_skin_when_posed(action):
    rng = np.random.default_rng(len(action))
    for variant in range(3):
        top = garments.build_top(variant, "long", tucked=variant == 0, slim=variant == 1)
        trousers = garments.build_trousers(variant, short=False)
        components = (
            [trousers, top, build_skin_component()]
            if variant == 0
            else [top, trousers, build_skin_component()]
        )
        character = assemble_character(
            rng.normal(size=10), [(component, Material()) for component in components]
        )
        meshes = character.posed(builtin_motion(rng, character.joints, action).pose(1.0))
        skin, joints = character.parts[-1].mesh, character.joints
        x, y, _ = skin.vertices[skin.faces].mean(1).T
        is_clothed = (abs(x) < joints[18, 0]) & (y > joints[4, 1]) & (y < joints[16, 1] - 0.1)
        for yaw in (0, 120, 240):
            fragments = rasterise(meshes, portrait_camera(meshes, yaw, 200))
            visible_skin_faces = fragments.face[
                (fragments.mesh == 2) & np.isfinite(fragments.depth)
            ]
            assert len(visible_skin_faces) > 20
            assert not is_clothed[visible_skin_faces].any()


@pytest.mark.parametrize("height", [0.3, 0.9, 1.2])
def test_extract_offset_surface_area_matches_trimesh_slice(height):
    template = TemplateSurface.from_faces(load_base_mesh().tights_faces)
    component = template.extract_offset_surface(
        lambda points: points[:, 1] - height,
        0 * template.points,
        lambda corners: corners[..., :2],
        np.ones(len(template.points)),
    )
    cloth_faces = component.faces[
        (component.colours[component.faces, 0] > 0.95).all(1)
    ]  # the rim is darker
    clipped = trimesh.Trimesh(component.basis[..., 0], cloth_faces, process=False)
    vertices, faces, _ = trimesh.intersections.slice_faces_plane(
        template.points, template.faces, np.array([0, 1, 0]), np.array([0, height, 0])
    )
    assert clipped.area == pytest.approx(trimesh.Trimesh(vertices, faces).area, rel=1e-4)
    assert clipped.is_winding_consistent
