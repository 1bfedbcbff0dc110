import numpy as np
import pytest
import trimesh

from reangle.body.animation import HUMANOID_JOINT_NAMES, Animation
from reangle.body.skeleton import compute_posed_joints
from reangle.body.skinning import Skin
from reangle.formats.gltf import read_gltf
from reangle.formats.gltf_animation import read_gltf_animation
from reangle.formats.gltf_document import GltfDocument
from reangle.motion.bones import STANDARD_JOINTS
from reangle.people.character import Character, Part
from reangle.people.exporting import write_character_glb
from reangle.rendering.materials import Material, Texture, TintedTexture
from reangle.rendering.mesh import Mesh

VERTICES = np.array([(0, 1, 0), (1, 1, 0), (1, 0, 0), (0, 0, 0)], np.float32)
FACES = np.array([(0, 3, 2), (0, 2, 1)], np.int32)
UV = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32)[FACES]
IMAGE = np.array([[(200, 0, 0), (0, 200, 0)], [(0, 0, 200), (200, 200, 200)]], np.uint8)
TEXTURE = Texture.from_image(IMAGE)


def write_parts(tmp_path, *parts, animation=None):
    write_character_glb(tmp_path / "a.glb", Character(parts, STANDARD_JOINTS), animation)
    return tmp_path / "a.glb"


@pytest.mark.parametrize(
    ("material", "gain"),
    [
        (Material(TintedTexture(TEXTURE)), (1, 1, 1)),
        (Material(TintedTexture.from_colour((1, 0.5, 0), TEXTURE)), (1, 0.5, 0)),
        (Material(pattern=TintedTexture(TEXTURE)), (1, 1, 1)),
        (Material(TintedTexture(TEXTURE), TintedTexture(TEXTURE)), 200 / 255),
    ],
)
def test_trimesh_reads_texture_in_correct_orientation(material, gain, tmp_path):
    path = write_parts(tmp_path, Part(Mesh(VERTICES, FACES, UV, material=material)))
    (mesh,) = trimesh.load(path, process=False).geometry.values()
    np.testing.assert_array_equal(mesh.vertices[mesh.faces], VERTICES[FACES])
    np.testing.assert_allclose(mesh.visual.uv, mesh.vertices[:, :2])  # trimesh's v points up
    image = np.array(mesh.visual.material.baseColorTexture)
    np.testing.assert_allclose(image[np.ix_([0, -1], [0, -1])], IMAGE * np.array(gain), atol=1)


def test_plain_colours_are_linear_and_parts_share_one_image(tmp_path):
    plain = Mesh(
        VERTICES,
        FACES,
        colours=np.full((4, 3), 0.5, np.float32),
        material=Material(TintedTexture.from_colour((1, 0.5, 0))),
    )
    textured = Part(Mesh(VERTICES, FACES, UV, material=Material(TintedTexture(TEXTURE))))
    document = GltfDocument(write_parts(tmp_path, Part(plain), textured, textured))
    factor = document.json["materials"][0]["pbrMetallicRoughness"]["baseColorFactor"]
    np.testing.assert_allclose(factor, (1, 0.214, 0, 1), atol=0.01)
    attributes = document.json["meshes"][0]["primitives"][0]["attributes"]
    np.testing.assert_allclose(document.read_accessor(attributes["COLOR_0"]), 0.214, atol=0.01)
    assert len(document.json["images"]) == 1


def test_skin_binds_rest_pose_and_merges_repeated_joints(tmp_path):
    skin = Skin(
        np.tile(np.uint8([4, 7, 4]), (4, 1)), np.tile(np.float32([0.5, 0.25, 0.25]), (4, 1))
    )
    model = read_gltf(write_parts(tmp_path, Part(Mesh(VERTICES, FACES), skin)))
    (surface,) = model.surfaces
    np.testing.assert_allclose(surface.mesh.vertices, VERTICES, atol=1e-6)
    np.testing.assert_allclose(surface.skinning_weights[0], (0.75, 0.25, 0, 0), atol=1e-6)
    assert [model.node_names[n] for n in surface.node_indices[0, :2]] == ["LeftLeg", "LeftFoot"]


def test_animation_preserves_joint_positions_without_quaternion_sign_changes(tmp_path):
    rng = np.random.default_rng(0)
    animation = Animation(2 * rng.normal(size=(6, 24, 3)), rng.normal(size=(6, 3)), 25)
    path = write_parts(tmp_path, Part(Mesh(VERTICES, FACES)), animation=animation)
    nodes = read_gltf_animation(path, 25)
    positions = nodes.transforms[..., :3, 3][:, list(map(nodes.names.index, HUMANOID_JOINT_NAMES))]
    expected = [compute_posed_joints(STANDARD_JOINTS, animation.get_pose(n)) for n in range(6)]
    np.testing.assert_allclose(positions, expected, atol=1e-4)
    document = GltfDocument(path)
    for sampler in document.json["animations"][0]["samplers"][:24]:
        quaternions = document.read_accessor(sampler["output"])
        assert (np.vecdot(quaternions[1:], quaternions[:-1]) >= 0).all()
