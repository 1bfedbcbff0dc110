import base64
import io
import json
import struct

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from reangle.body.skeleton import JOINTS, PARENTS, Pose, compute_joint_transforms
from reangle.errors import ReangleError
from reangle.motion.bones import STANDARD_JOINTS
from reangle.people import files
from reangle.people.files import load_character
from reangle.people.garment_segmentation import compute_face_colours
from reangle.people.variation import varied

SKIN, SHIRT, TROUSERS, WHITE = (200, 150, 120), (20, 120, 40), (30, 40, 150), (255, 255, 255)
ATLAS = np.array([[SKIN, SHIRT], [TROUSERS, WHITE]], np.uint8)
CORNERS = np.array([[0.02, 0, 0], [0, 0.03, 0], [0, 0, 0.04]])
REST_VERTICES = (STANDARD_JOINTS[:, None] + CORNERS).reshape(-1, 3)  # one triangle on each joint
REST_VERTICES[30:36:3, 1] = 0  # the soles
ATLAS_INDICES = [
    0 if name.endswith(("head", "neck", "wrist", "hand", "foot")) else 1 if height > 1 else 2
    for name, height in zip(JOINTS, STANDARD_JOINTS[:, 1], strict=True)
]


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REANGLE_CACHE", str(tmp_path / "cache"))


def encode_png(pixels):
    data = io.BytesIO()
    Image.fromarray(pixels).save(data, "png")
    return data.getvalue()


def write_rigged_gltf(path, pose=None, world_transform=None, names=JOINTS, **overrides):
    """Write REST_VERTICES bound in `pose`, with the left wrist's weights on an extra child node."""
    world_transform = np.eye(4) if world_transform is None else world_transform
    transforms = compute_joint_transforms(STANDARD_JOINTS, pose or Pose.rest())
    vertices = np.einsum(
        "vab,vb->va", transforms.repeat(3, 0)[:, :3], np.c_[REST_VERTICES, np.ones(72)]
    )
    transforms[:, :3, 3] += np.einsum("jab,jb->ja", transforms[:, :3, :3], STANDARD_JOINTS)
    nodes = []
    for joint, parent in enumerate(PARENTS):
        local = (
            np.linalg.inv(transforms[parent]) @ transforms[joint]
            if joint
            else world_transform @ transforms[0]
        )
        children = [c for c in range(24) if PARENTS[c] == joint] + [24] * (joint == 20)
        nodes.append(
            {"name": names[joint], "matrix": local.T.ravel().tolist(), "children": children}
        )
    nodes += [{"name": "cuff"}, {"mesh": 0, "skin": 0, "translation": [9, 9, 9]}]
    joint_indices = np.where(np.arange(24) == 20, 24, np.arange(24)).repeat(3)
    texels = np.array([[w % 2, w // 2] for w in ATLAS_INDICES]).repeat(3, 0) / 2 + 0.25
    arrays = [
        ("VEC3", 5126, vertices.astype("f4")),
        ("VEC2", 5123, (texels * 65535).astype("u2")),
        ("VEC4", 5121, np.c_[joint_indices, np.zeros((72, 3))].astype("u1")),
        ("VEC4", 5121, np.tile(np.array([255, 0, 0, 0], "u1"), (72, 1))),
        ("MAT4", 5126, np.linalg.inv(transforms[[*range(24), 20]]).swapaxes(1, 2).astype("f4")),
    ]
    chunks = [array.tobytes() for *_, array in arrays] + [encode_png(ATLAS)]
    binary, starts = b"".join(chunks), np.cumsum([0, *map(len, chunks)]).tolist()
    attributes = {"POSITION": 0, "TEXCOORD_0": 1, "JOINTS_0": 2, "WEIGHTS_0": 3}
    document = {
        "scenes": [{"nodes": [0, 25]}],
        "nodes": nodes,
        "skins": [{"joints": list(range(25)), "inverseBindMatrices": 4}],
        "meshes": [{"primitives": [{"attributes": attributes, "material": 0}]}],
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}],
        "textures": [{"source": 0}],
        "images": [{"bufferView": 5}],
        "accessors": [
            {
                "bufferView": i,
                "type": accessor_type,
                "componentType": component,
                "count": len(array),
            }
            | {"normalized": i in (1, 3)}
            for i, (accessor_type, component, array) in enumerate(arrays)
        ],
        "bufferViews": [
            {"buffer": 0, "byteOffset": start, "byteLength": len(chunk)}
            for start, chunk in zip(starts, chunks, strict=False)
        ],
        "buffers": [{"byteLength": len(binary)}],
    } | overrides
    if path.suffix == ".gltf":
        document["buffers"][0]["uri"] = "data:;base64," + base64.b64encode(binary).decode()
        path.write_text(json.dumps(document), encoding="utf-8-sig")
    else:
        text = json.dumps(document).encode()
        body = struct.pack("<I4s", len(text), b"JSON") + text
        body += struct.pack("<I4s", len(binary), b"BIN") + binary
        path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body)
    return path


def get_vertices(character):
    return np.concatenate([part.mesh.vertices for part in character.parts])


def assert_same_points(actual, expected, tolerance=1e-4):
    distances = np.linalg.norm(actual[:, None] - expected, axis=-1)
    assert max(distances.min(0).max(), distances.min(1).max()) < tolerance


@pytest.mark.parametrize(("seed", "unit_scale", "suffix"), [(0, 1, ".glb"), (1, 100, ".gltf")])
def test_load_character_normalises_a_pose_axes_and_units(tmp_path, seed, unit_scale, suffix):
    rotations, world_transform = np.zeros((24, 3)), np.eye(4)
    rotations[[16, 17, 1, 2, 7, 8], 2] = -0.7, 0.7, 0.15, -0.15, -0.15, 0.15
    world_transform[:3, :3] = unit_scale * Rotation.create_group("O")[5 + 7 * seed].as_matrix()
    world_transform[:3, 3] = 3, -2, 1
    path = write_rigged_gltf(
        tmp_path / f"character{suffix}", Pose(rotations, np.zeros(3)), world_transform
    )
    character, forward = load_character(path), (0, 0, STANDARD_JOINTS[7, 2])
    # The collars rise a little with the arms.
    np.testing.assert_allclose(character.joints, STANDARD_JOINTS - forward, atol=0.012)
    assert_same_points(get_vertices(character), REST_VERTICES - forward, 0.012)


VRM_LIMB_BONES = {
    "hip": "UpperLeg", "knee": "LowerLeg", "ankle": "Foot",
    "shoulder": "UpperArm", "elbow": "LowerArm", "wrist": "Hand",
}  # fmt: skip


@pytest.mark.parametrize("version", [None, 0, 1])
def test_load_character_reads_vrm_by_its_humanoid_map(tmp_path, version):
    bones = {"hips": 0, "head": JOINTS.index("head")} | {
        side + bone: JOINTS.index(f"{side}_{part}")
        for side in ("left", "right")
        for part, bone in VRM_LIMB_BONES.items()
    }
    options = {}
    if version is not None:
        bone_list = [{"bone": name, "node": node} for name, node in (bones | {"jaw": -1}).items()]
        human_bones = {name: {"node": node} for name, node in bones.items()}
        extensions = (
            {"VRMC_vrm": {"humanoid": {"humanBones": human_bones}}}
            if version
            else {"VRM": {"humanoid": {"humanBones": bone_list}}}
        )
        options = {
            "world_transform": np.diag([1, 1, 1, 1] if version else [-1, 1, -1, 1]),  # 0 faces -z
            "names": JOINTS[::-1],  # misleading, so only the map can give the expected result
            "extensions": extensions,
            "extensionsRequired": list(extensions),
        }
    character = load_character(write_rigged_gltf(tmp_path / "avatar.vrm", **options))
    expected = load_character(write_rigged_gltf(tmp_path / "control.glb"))
    np.testing.assert_allclose(character.joints, expected.joints, atol=1e-6)
    assert_same_points(get_vertices(character), get_vertices(expected))


def test_load_character_assigns_unmatched_node_weights_to_parent(tmp_path):
    character = load_character(write_rigged_gltf(tmp_path / "character.glb"))
    joint_indices = np.concatenate([part.skin.joints[:, 0] for part in character.parts])
    nearest = np.linalg.norm(get_vertices(character) - character.joints[20], axis=1).argsort()[:3]
    assert joint_indices[nearest].tolist() == [20, 20, 20]


def test_load_character_rejects_unmatched_rig(tmp_path):
    path = write_rigged_gltf(tmp_path / "character.glb", names=[f"b{i}" for i in range(24)])
    with pytest.raises(ReangleError, match=r"no joint matches head, left_hip.*hints\.yaml"):
        load_character(path)


def test_load_character_rejects_seated_pose(tmp_path):
    rotations = np.zeros((24, 3))
    rotations[[1, 2, 4, 5], 0] = -1.5, -1.5, 1.5, 1.5
    with pytest.raises(ReangleError, match="rest pose"):
        load_character(write_rigged_gltf(tmp_path / "character.glb", Pose(rotations, np.zeros(3))))


@pytest.mark.parametrize("name", ["KHR_draco_mesh_compression", "EXT_meshopt_compression"])
def test_load_character_rejects_compression_and_names_remedy(tmp_path, name):
    with pytest.raises(ReangleError, match=f"{name}.*gltf-transform"):
        load_character(write_rigged_gltf(tmp_path / "character.glb", extensionsRequired=[name]))


@pytest.mark.parametrize("end_offset", [0, 10, 900, -2000, -40])
def test_load_character_rejects_truncated_glb(tmp_path, end_offset):
    path = write_rigged_gltf(tmp_path / "character.glb")
    path.write_bytes(path.read_bytes()[:end_offset])
    with pytest.raises(ReangleError, match=r"character\.glb"):
        load_character(path)


def test_varied_changes_garments_and_height_but_preserves_skin_and_ground(tmp_path):
    character = load_character(write_rigged_gltf(tmp_path / "character.glb"))
    people = [varied(character, np.random.default_rng(seed)) for seed in range(20)]
    for index, (garment, colour) in enumerate([("", SKIN), ("bottom", TROUSERS), ("top", SHIRT)]):
        assert character.parts[index].garment == garment
        colours = np.array(
            [compute_face_colours(person.parts[index].mesh)[-1] for person in people]
        )
        unchanged = np.abs(255 * colours - colour).max(1) < 1
        assert unchanged.all() if not garment else unchanged.mean() < 0.5
    min_y, max_y = np.array([np.sort(get_vertices(p)[:, 1])[[0, -1]] for p in people]).T
    np.testing.assert_allclose(min_y, 0, atol=1e-4)
    assert 0.08 < np.ptp(max_y) < 0.35


def write_obj(directory, texture="Textures\\Wood.PNG"):
    """Write an 80 cm z-up square resting on z = 0, with one textured and one red triangle."""
    (directory / "textures").mkdir(parents=True, exist_ok=True)
    (directory / "textures/wood.png").write_bytes(encode_png(ATLAS))
    mtl_text = f"newmtl wood\nKd 0.8 0.8 0.8\nmap_Kd {texture}\nnewmtl red\nKd 1 0 0\n"
    text = (
        "v 0 9 0\nv 80 9 0\nv 80 9 80\nv 0 9 80\nmtllib my chair.mtl\nvt 0.7 0.7\nvt 0.8 0.8\n"
        "usemtl wood\nf 1/1 3/1 4/2\nusemtl red\nf 1 2 3\n"
    )
    (directory / "my chair.mtl").write_text(mtl_text, encoding="utf-8-sig", newline="\r\n")
    (directory / "chair.OBJ").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return directory / "chair.OBJ"


def get_unique_colours(character):
    colours = np.concatenate([compute_face_colours(part.mesh) for part in character.parts])
    return {tuple(colour) for colour in (255 * colours).round().astype(int).tolist()}


def test_load_character_reads_z_up_centimetre_obj_with_windows_encoding(tmp_path):
    character = load_character(write_obj(tmp_path / "fauteuil doré"))
    assert character.is_rigid
    assert get_unique_colours(character) == {SHIRT, (255, 0, 0)}
    square = np.array([[x, y, 0] for x in (-0.4, 0.4) for y in (0, 0.8)])
    assert_same_points(get_vertices(character), square)


def test_hints_override_units_and_up_axis(tmp_path):
    path = write_obj(tmp_path)
    load_character(path)
    (tmp_path / "hints.yaml").write_text("up: y\nunits: mm")
    np.testing.assert_allclose(np.ptp(get_vertices(load_character(path)), axis=0), (0.08, 0, 0.08))


def test_load_character_names_missing_texture(tmp_path):
    with pytest.raises(ReangleError, match=r"chair\.OBJ: needs oak\.png"):
        load_character(write_obj(tmp_path, "oak.png"))


def test_modified_texture_invalidates_cache(tmp_path):
    path = write_obj(tmp_path)
    load_character(path)
    (tmp_path / "textures/wood.png").write_bytes(encode_png(np.zeros((3, 3, 3), np.uint8)))
    files._load_cached_character.cache_clear()
    assert (0, 0, 0) in get_unique_colours(load_character(path))


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb"])
def test_load_character_preserves_trimesh_vertices_and_colours(tmp_path, suffix):
    sphere = trimesh.creation.icosphere(1)
    sphere.visual.vertex_colors = np.where(sphere.vertices[:, :1] > 0, [255, 0, 0], [0, 0, 255])
    sphere.export(tmp_path / f"ball{suffix}")
    (part,) = load_character(tmp_path / f"ball{suffix}").parts
    assert_same_points(part.mesh.vertices, sphere.vertices - (0, sphere.bounds[0, 1], 0))
    np.testing.assert_array_equal(part.mesh.colours[:, 0], part.mesh.vertices[:, 0] > 1e-6)
    arrays = part.mesh.vertices, part.mesh.faces, part.mesh.colours
    assert [a.dtype for a in arrays if a.flags.c_contiguous] == ["float32", "int32", "float32"]


def test_load_character_welds_seams_and_preserves_hard_edges(tmp_path):
    sphere, box = trimesh.creation.icosphere(1), trimesh.creation.box()
    smooth_normals = sphere.vertex_normals[sphere.faces].reshape(-1, 3)
    for mesh, normals, vertex_count in (
        (sphere, smooth_normals, 42),
        (box, box.face_normals.repeat(3, 0), 24),
    ):
        corners = mesh.triangles.reshape(-1, 3)
        faces = np.arange(len(corners)).reshape(-1, 3)
        split = trimesh.Trimesh(corners, faces, vertex_normals=normals, process=False)
        split.export(tmp_path / f"{vertex_count}.glb", include_normals=True)
        assert len(get_vertices(load_character(tmp_path / f"{vertex_count}.glb"))) == vertex_count


def test_load_character_resolves_ply_texture(tmp_path):
    (tmp_path / "scan.png").write_bytes(encode_png(ATLAS))
    (tmp_path / "scan.ply").write_text(
        "ply\nformat ascii 1.0\ncomment TextureFile scan.png\nelement vertex 3\n"
        + "".join(f"property float {name}\n" for name in "xyzst")
        + "element face 1\nproperty list uchar int vertex_indices\nend_header\n"
        "0 0 0 0.2 0.2\n1 0 0 0.3 0.2\n0 1 0 0.2 0.3\n3 0 1 2\n"
    )
    assert get_unique_colours(load_character(tmp_path / "scan.ply")) == {TROUSERS}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.obj", ""),
        ("a.obj", "v 0 0 0\nv 1 0 0\n"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nf 1 2 9\n"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv nan 1 0\nf 1 2 3\n"),
        ("a.ply", "ply\nformat ascii 1.0\nelement vertex 3\n"),
        ("a.gltf", "[]"),
    ],
)
def test_load_character_rejects_malformed_mesh_and_names_file(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(ReangleError, match=name):
        load_character(tmp_path / name)


def test_shared_characters_load_in_t_pose_at_adult_height(shared):
    paths = [*(shared / "data/characters").glob("*.glb")]
    for path in [*paths, shared / "data/characters_as_published/CesiumMan.glb"]:
        character = load_character(path)
        vertices, joints = get_vertices(character), character.joints
        assert vertices[:, 1].min() == pytest.approx(0, abs=1e-5)
        assert 1.45 < vertices[:, 1].max() < 1.9
        assert np.abs(joints[20] - joints[16])[1:].max() < 1e-6
        assert joints[20, 0] > 0.4
        assert joints[10, 2] > joints[7, 2]


def test_shared_objects_load_in_metres_with_textures(shared):
    for name, height in (("armchair/armchair.obj", 0.86), ("truck/vehicle-truck-red.glb", 1.3)):
        character = load_character(shared / "data/objects" / name)
        assert get_vertices(character)[:, 1].max() == pytest.approx(height, abs=0.01)
        assert all(len(part.mesh.material.base.texture.texels) > 1 for part in character.parts)
