"""Export of a `Character` as a skinned GLB with a humanoid skeleton and an optional animation."""

from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from scipy.spatial.transform import Rotation

from reangle.body.animation import HUMANOID_JOINT_NAMES, Animation
from reangle.body.skeleton import JOINTS, PARENTS
from reangle.body.skinning import Skin
from reangle.formats.gltf_builder import INDEX_BUFFER_TARGET, VERTEX_BUFFER_TARGET, GltfBuilder
from reangle.formats.gltf_document import Json
from reangle.people.character import Character, Part
from reangle.rendering.materials import WRAP_CLAMP, WRAP_MIRROR, WRAP_REPEAT, TintedTexture
from reangle.rendering.mesh import Mesh

_GAMMA = 2.2  # glTF's factors and vertex colours are linear; the renderer's are gamma-encoded
_WRAP_MODES = {WRAP_REPEAT: 10497, WRAP_CLAMP: 33071, WRAP_MIRROR: 33648}
_BAKED_TEXTURE_SIZE_PX = 1024


def write_character_glb(
    path: Path, character: Character, animation: Animation | None = None
) -> None:
    """Write `character` in its rest pose: a T-pose in metres, y up, facing +z.

    Each part keeps its texture, tint and vertex colours. `animation` poses the character's own
    joints, as `Character.posed` does. glTF has no pose blend shapes, so those are omitted.
    """
    builder = GltfBuilder()
    skin = _add_skeleton(builder, character.joints)
    primitives = [_add_primitive(builder, part) for part in character.parts if len(part.mesh.faces)]
    mesh = builder.add_object("meshes", {"name": "Person", "primitives": primitives})
    mesh_node = builder.add_object("nodes", {"name": "Person", "mesh": mesh, "skin": skin})
    armature_node = builder.add_object("nodes", {"name": "Armature", "children": [0]})
    builder.json["scene"] = builder.add_object("scenes", {"nodes": [armature_node, mesh_node]})
    if animation is not None:
        quaternions = Rotation.from_rotvec(animation.rotations).as_quat()
        tracks = {(joint, "rotation"): quaternions[:, joint] for joint in range(len(JOINTS))}
        tracks[0, "translation"] = animation.translations + character.joints[0]
        builder.set_animation(tracks, animation.fps)
    builder.write_file(path)


def _add_skeleton(builder: GltfBuilder, joints: Float[np.ndarray, "24 3"]) -> int:
    """Add the joints as the first nodes, in the order of `JOINTS`. Return the skin's index."""
    for joint, (name, parent) in enumerate(zip(HUMANOID_JOINT_NAMES, PARENTS, strict=True)):
        offset = joints[joint] - (joints[parent] if parent >= 0 else 0)
        node: Json = {"name": name, "translation": offset.tolist()}
        if children := [child for child, other in enumerate(PARENTS) if other == joint]:
            node["children"] = children
        builder.add_object("nodes", node)
    inverse_binds = np.tile(np.eye(4), (len(JOINTS), 1, 1))
    inverse_binds[:, 3, :3] = -joints  # glTF's matrices are column-major
    spec = {
        "joints": list(range(len(JOINTS))),
        "inverseBindMatrices": builder.add_accessor(inverse_binds),
    }
    return builder.add_object("skins", spec)


def _add_primitive(builder: GltfBuilder, part: Part) -> Json:
    mesh = part.mesh
    material, uv = _add_material(builder, mesh)
    # glTF stores one UV per vertex, so vertices on a seam are duplicated.
    corners = mesh.faces.reshape(-1, 1)
    if uv is not None:
        corners = np.column_stack([corners, uv.reshape(-1, 2)])
    corners, indices = np.unique(corners, axis=0, return_inverse=True)
    source_indices = corners[:, 0].astype(int)
    normals, skin = mesh.compute_normals(), _normalise_skin(part)
    is_unit = abs(np.linalg.norm(normals, axis=1, keepdims=True) - 1) < 1e-4
    attributes = {
        "POSITION": mesh.vertices,
        "NORMAL": np.where(is_unit, normals, (0.0, 1.0, 0.0)),  # zero-area faces have no normal
        "JOINTS_0": np.where(skin.weights > 0, skin.joints, 0).astype(np.uint8),
        "WEIGHTS_0": skin.weights,
    }
    if mesh.colours is not None:
        attributes["COLOR_0"] = mesh.colours.clip(0, 1) ** _GAMMA
    attributes = {name: values[source_indices] for name, values in attributes.items()}
    if uv is not None:
        attributes["TEXCOORD_0"] = corners[:, 1:]
    return {
        "attributes": {
            name: builder.add_accessor(values, VERTEX_BUFFER_TARGET)
            for name, values in attributes.items()
        },
        "indices": builder.add_accessor(indices.ravel().astype(np.uint32), INDEX_BUFFER_TARGET),
        "material": material,
    }


def _normalise_skin(part: Part) -> Skin:
    """Return four distinct joints per vertex. An unskinned part is bound to the root joint."""
    weights = np.zeros((len(part.mesh.vertices), len(JOINTS)))
    if part.skin is None:
        weights[:, 0] = 1
    else:
        np.add.at(weights, (np.arange(len(weights))[:, None], part.skin.joints), part.skin.weights)
    return Skin.from_dense(weights)


def _add_material(
    builder: GltfBuilder, mesh: Mesh
) -> tuple[int, Float[np.ndarray, "f 3 2"] | None]:
    """Return the material's index, and the texture coordinates for it if it has a texture."""
    material, uv, colour = mesh.material, None, np.ones(3)
    textured_layers = []
    for layer in (material.base, material.pattern):
        if mesh.uv is not None and len(layer.texture.texels) > 1:
            textured_layers.append(layer)
        else:
            colour *= _apply_tint(layer, layer.texture.texels[-1])[:3] / 255
    pbr: Json = {"baseColorFactor": [*(colour**_GAMMA).tolist(), 1], "metallicFactor": 0}
    spec: Json = {"pbrMetallicRoughness": pbr, "doubleSided": True}
    if textured_layers and mesh.uv is not None:
        layer, *other_layers = textured_layers
        if other_layers:
            (image, uv), wrap = _bake_layers(textured_layers, mesh.uv), (WRAP_CLAMP, WRAP_CLAMP)
        else:
            image = _apply_tint(layer, layer.texture.get_image())
            uv, wrap = mesh.uv * layer.repeat, layer.wrap
        is_cutout = material.cutout and layer is material.base
        sampler = {"wrapS": _WRAP_MODES[wrap[0]], "wrapT": _WRAP_MODES[wrap[1]]}
        texture = {
            "source": builder.add_image(image if is_cutout else image[..., :3]),
            "sampler": builder.add_object("samplers", sampler),
        }
        pbr["baseColorTexture"] = {"index": builder.add_object("textures", texture)}
        if is_cutout:
            spec |= {"alphaMode": "MASK", "alphaCutoff": float(material.alpha_cutoff)}
    return builder.add_object("materials", spec), uv


def _apply_tint(
    layer: TintedTexture, texels: UInt8[np.ndarray, "*n 4"]
) -> UInt8[np.ndarray, "*n 4"]:
    tinted = texels.copy()
    colours = texels[..., :3] @ layer.tint[:, :3].T + 255 * layer.tint[:, 3]
    tinted[..., :3] = np.rint(colours.clip(0, 255))
    return tinted


def _bake_layers(
    layers: list[TintedTexture], uv: Float[np.ndarray, "f 3 2"]
) -> tuple[UInt8[np.ndarray, "h w 4"], Float[np.ndarray, "f 3 2"]]:
    """Return the product of the base and the pattern over the range of `uv`, and UVs into it."""
    low, extent = uv.min((0, 1)), np.maximum(np.ptp(uv, axis=(0, 1)), 1e-6)
    size = _BAKED_TEXTURE_SIZE_PX
    texel_uv = low + extent * (np.indices((size, size)).T.reshape(-1, 2) + 0.5) / size
    images = []
    for layer in layers:
        texels = 255 * layer.texture.sample_nearest(texel_uv * layer.repeat, layer.wrap)
        images.append(_apply_tint(layer, texels.round().astype(np.uint8).reshape(size, size, 4)))
    base, pattern = images
    pattern[..., 3] = 255  # only the base has an alpha test
    return cv2.multiply(base, pattern, scale=1 / 255), (uv - low) / extent
