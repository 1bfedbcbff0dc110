import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from reangle.errors import ReangleError
from reangle.people.files import load_character
from reangle.people.garment_segmentation import compute_face_colours
from reangle.rendering.portrait import portrait, portrait_camera

QUAD = np.array([[-0.5, 0, 0], [0.5, 0, 0], [0.5, 1, 0], [-0.5, 1, 0]])
QUAD_UV = np.array([[0, 1], [1, 1], [1, 0], [0, 0]])
RED, BLUE = (255, 0, 0, 255), (0, 0, 255, 255)
RED_MATERIAL = {"pbrMetallicRoughness": {"baseColorFactor": [1, 0, 0, 1]}}
REPEAT, CLAMP, MIRROR = 10497, 33071, 33648


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REANGLE_CACHE", str(tmp_path / "cache"))


def encode_uri(data):
    return "data:;base64," + base64.b64encode(data).decode()


class GltfBuilder:
    def __init__(self, path):
        self.path, self.document = path, {"scenes": [{"nodes": []}]}

    def append(self, key, value):
        self.document.setdefault(key, []).append(value)
        return len(self.document[key]) - 1

    def add_accessor(self, values):
        values = np.asarray(values, "f4")
        buffer = self.append("buffers", {"uri": encode_uri(values.tobytes())})
        view = self.append("bufferViews", {"buffer": buffer, "byteLength": values.nbytes})
        spec = {"componentType": 5126, "count": len(values), "type": f"VEC{values.shape[1]}"}
        return self.append("accessors", spec | {"bufferView": view})

    def add_texture(self, texels, **sampler):
        """Add `texels`, enlarged so that filtering blends few samples; return a textureInfo."""
        data = io.BytesIO()
        Image.fromarray(np.array(texels, np.uint8).repeat(8, 0).repeat(8, 1)).save(data, "png")
        source = self.append("images", {"uri": encode_uri(data.getvalue())})
        texture = {"source": source, "sampler": self.append("samplers", sampler)}
        return {"index": self.append("textures", texture)}

    def add_quad(self, material, node=None, **attributes):
        attributes = {"POSITION": QUAD, "TEXCOORD_0": QUAD_UV} | attributes
        primitive = {
            "attributes": {name: self.add_accessor(array) for name, array in attributes.items()},
            "material": self.append("materials", material),
            "mode": 6,
        }
        node = {"mesh": self.append("meshes", {"primitives": [primitive]})} | (node or {})
        self.document["scenes"][0]["nodes"].append(self.append("nodes", node))

    def load_meshes(self):
        self.path.write_text(json.dumps(self.document))
        return [part.mesh for part in load_character(self.path).parts]

    def render_cells(self, column_count, row_count=1):
        """Return the colour of each cell of QUAD from +z: "r", "b", or "." for grey."""
        meshes = self.load_meshes()
        image, camera = portrait(meshes, size=96), portrait_camera(meshes, size=96)
        x, y = np.meshgrid(*((np.arange(n) + 0.5) / n for n in (column_count, row_count)))
        points = np.stack([x - 0.5, 1 - y, 0 * x], -1).reshape(-1, 3).astype(np.float32)
        columns, rows = camera.project(camera.transform_to_camera(points))[0].round().astype(int).T
        redness = (image[rows, columns] @ np.array([1, 0, -1])).reshape(row_count, -1)
        return " ".join(map("".join, np.select([redness > 50, redness < -50], ["r", "b"], ".")))


@pytest.fixture
def gltf(tmp_path):
    return GltfBuilder(tmp_path / "model.gltf")


def build_material(texture_info, factor=(1, 1, 1, 1), **fields):
    pbr = {"baseColorTexture": texture_info, "baseColorFactor": factor}
    return {"pbrMetallicRoughness": pbr, **fields}


def get_extent(meshes):
    return np.ptp(np.concatenate([mesh.vertices for mesh in meshes]), axis=0)


@pytest.mark.parametrize(
    ("wrap_u", "wrap_v"), [(REPEAT, CLAMP), (CLAMP, CLAMP), (MIRROR, REPEAT), (CLAMP, MIRROR)]
)
@pytest.mark.parametrize("is_cutout", [False, True])
def test_sampler_wraps_each_axis(gltf, wrap_u, wrap_v, is_cutout):
    other, symbol = ((0, 0, 255, 0), ".") if is_cutout else (BLUE, "b")
    texture = gltf.add_texture([[RED, other], [other, RED]], wrapS=wrap_u, wrapT=wrap_v)
    gltf.add_quad(build_material(texture, alphaMode="MASK"), TEXCOORD_0=3 * QUAD_UV - 1)
    indices = {REPEAT: "010101", CLAMP: "000111", MIRROR: "100110"}
    rows = ["".join("r" if u == v else symbol for u in indices[wrap_u]) for v in indices[wrap_v]]
    assert gltf.render_cells(6, 6) == " ".join(rows)


@pytest.mark.parametrize(("wrap", "expected"), [(REPEAT, RED), (CLAMP, BLUE), (MIRROR, BLUE)])
def test_compute_face_colours_follows_wrap_mode(gltf, wrap, expected):
    texture = gltf.add_texture([[RED, BLUE]], wrapS=wrap)
    gltf.add_quad(build_material(texture), TEXCOORD_0=np.full((4, 2), 1.25))
    np.testing.assert_allclose(255 * compute_face_colours(gltf.load_meshes()[0])[0], expected[:3])


def test_materials_that_share_an_image_keep_their_samplers(gltf):
    texture = gltf.add_texture([[RED, BLUE]], wrapS=CLAMP)
    repeating = {"index": gltf.append("textures", {"source": 0})}
    for texture_info, height in ((texture, 0.5), (repeating, 0)):
        positions = QUAD * (1, 0.5, 1) + (0, height, 0)
        gltf.add_quad(build_material(texture_info), POSITION=positions, TEXCOORD_0=2 * QUAD_UV)
    assert gltf.render_cells(4, 2) == "rbbb rbrb"


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        ({"offset": [0.5, 0]}, "bbrr bbbb"),
        ({"scale": [2, 1]}, "rbrb bbbb"),
        ({"rotation": np.pi / 2}, "bbrr bbbb"),  # (u, v) becomes (v, -u)
        ({"texCoord": 1}, "bbbb bbrr"),
    ],
)
def test_texture_transform_is_applied(gltf, transform, expected):
    texture = gltf.add_texture([[RED, BLUE], [BLUE, BLUE]])
    texture["extensions"] = {"KHR_texture_transform": transform}
    gltf.add_quad(build_material(texture), TEXCOORD_1=1 - QUAD_UV)
    assert gltf.render_cells(4, 2) == expected


@pytest.mark.parametrize(
    ("fields", "alpha_factor", "expected"),
    [
        ({"alphaMode": "MASK", "alphaCutoff": 0.9}, 1, "r..."),
        ({"alphaMode": "MASK", "alphaCutoff": 1}, 1, "r..."),
        ({"alphaMode": "MASK", "alphaCutoff": 0.2}, 1, "rrr."),
        ({"alphaMode": "MASK", "alphaCutoff": 0.2}, 0.4, "rr.."),
        ({"alphaMode": "MASK", "alphaCutoff": 0}, 0, "rrrr"),
        ({"alphaMode": "MASK"}, 1, "rr.."),
        ({"alphaMode": "BLEND", "alphaCutoff": 0.9}, 1, "rr.."),
        ({"alphaMode": "BLEND"}, 0.6, "r..."),
        ({"alphaCutoff": 0.9}, 0, "rrrr"),
    ],
)
def test_alpha_mode_selects_visible_texels(gltf, fields, alpha_factor, expected):
    texture = gltf.add_texture([[(255, 0, 0, alpha) for alpha in (255, 179, 77, 0)]])
    gltf.add_quad(build_material(texture, (1, 1, 1, alpha_factor), **fields))
    assert gltf.render_cells(4) == expected


def build_blue_pane(alpha=1, metallic=0, **transmission):
    return {
        "pbrMetallicRoughness": {"baseColorFactor": [0, 0, 1, alpha], "metallicFactor": metallic},
        "alphaMode": "BLEND",
        "extensions": {"KHR_materials_transmission": transmission},
    }


@pytest.mark.parametrize(
    ("pane", "vertex_alpha", "expected"),
    [
        (build_blue_pane(transmissionFactor=1), 1, "r"),
        (build_blue_pane(transmissionFactor=0.2), 1, "b"),
        (build_blue_pane(transmissionFactor=1, metallic=1), 1, "b"),
        (build_blue_pane(alpha=0.3), 1, "r"),
        (build_blue_pane(), 0.3, "r"),
        (build_blue_pane(), 1, "b"),
    ],
)
def test_transparent_pane_does_not_occlude(gltf, pane, vertex_alpha, expected):
    gltf.add_quad(RED_MATERIAL)
    gltf.add_quad(pane, {"translation": [0, 0, 0.01]}, COLOR_0=[(1, 1, 1, vertex_alpha)] * 4)
    assert gltf.render_cells(1) == expected


@pytest.mark.parametrize("base_uv_set", [None, 0, 1])
def test_transmission_texture_removes_only_transmissive_region(gltf, base_uv_set):
    pane = build_blue_pane(
        transmissionFactor=1, transmissionTexture=gltf.add_texture([[RED, BLUE]])
    )
    if base_uv_set is not None:
        texture = gltf.add_texture([[BLUE]]) | {"texCoord": base_uv_set}
        pane["pbrMetallicRoughness"]["baseColorTexture"] = texture
    gltf.add_quad(RED_MATERIAL)
    gltf.add_quad(pane, {"translation": [0, 0, 0.01]}, TEXCOORD_1=1 - QUAD_UV)
    assert gltf.render_cells(2) == "rb"


def test_fully_transparent_model_is_rejected(gltf):
    gltf.add_quad(build_blue_pane(transmissionFactor=1))
    with pytest.raises(ReangleError, match=r"model\.gltf: all its materials are transparent"):
        gltf.load_meshes()


def build_instancing_node(gltf, **attributes):
    accessors = {name: gltf.add_accessor(values) for name, values in attributes.items()}
    return {"extensions": {"EXT_mesh_gpu_instancing": {"attributes": accessors}}}


def test_instances_are_translated(gltf):
    gltf.document["extensionsRequired"] = ["EXT_mesh_gpu_instancing"]
    node = build_instancing_node(gltf, TRANSLATION=[(-1, 0, 0), (0, 0, 0), (1, 0, 0)])
    gltf.add_quad(RED_MATERIAL, node)
    (mesh,) = gltf.load_meshes()
    assert len(mesh.faces) == 6
    np.testing.assert_allclose(get_extent([mesh]), (3, 1, 0))


def test_instances_are_scaled_then_rotated_then_transformed_by_node(gltf):
    rotations = [(0, 0, 0, 1), (0, 0.5**0.5, 0, 0.5**0.5)]  # the second is 90° about y
    node = build_instancing_node(gltf, ROTATION=rotations, SCALE=[(1, 1, 1), (4, 2, 1)])
    gltf.add_quad(RED_MATERIAL, node | {"scale": [3, 1, 1]})
    np.testing.assert_allclose(get_extent(gltf.load_meshes()), (3, 2, 4), atol=1e-5)


def test_instances_over_face_limit_are_rejected(gltf, monkeypatch):
    monkeypatch.setattr("reangle.formats.gltf.MAX_FACES", 5)
    gltf.add_quad(RED_MATERIAL, build_instancing_node(gltf, TRANSLATION=np.eye(3)))
    with pytest.raises(ReangleError, match="3 instances have 6 triangles"):
        gltf.load_meshes()


def test_mirrored_node_keeps_front_face(gltf):
    gltf.add_quad(RED_MATERIAL, {"scale": [-1, 1, 1]})
    np.testing.assert_allclose(gltf.load_meshes()[0].compute_normals()[:, 2], 1, atol=1e-5)


def test_default_morph_weights_are_applied(gltf):
    gltf.add_quad(RED_MATERIAL, {"weights": [0.5]})
    gltf.document["meshes"][0]["primitives"][0]["targets"] = [{"POSITION": gltf.add_accessor(QUAD)}]
    np.testing.assert_allclose(get_extent(gltf.load_meshes()), (1.5, 1.5, 0))


def test_hidden_node_is_omitted(gltf):
    gltf.add_quad(RED_MATERIAL)
    gltf.add_quad({}, {"extensions": {"KHR_node_visibility": {"visible": False}}})
    assert len(gltf.load_meshes()) == 1


def test_static_model_resting_on_z_plane_is_y_up(gltf):
    gltf.add_quad(RED_MATERIAL, POSITION=QUAD * (0.5, 1.7, 1) - (0, 0.85, 0))
    np.testing.assert_allclose(get_extent(gltf.load_meshes()), (0.5, 1.7, 0), atol=1e-6)


@pytest.mark.parametrize("name", ["KHR_materials_unknown", "KHR_gaussian_splatting"])
def test_unimplemented_extension_is_rejected_only_if_required(gltf, name):
    gltf.add_quad(RED_MATERIAL)
    gltf.document |= {"extensionsUsed": [name], "extensionsRequired": ["KHR_materials_unlit"]}
    assert len(gltf.load_meshes()) == 1
    gltf.document["extensionsRequired"].append(name)
    with pytest.raises(ReangleError, match=rf"model\.gltf: unsupported extension {name}"):
        gltf.load_meshes()
