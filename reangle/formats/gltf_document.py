"""The container of a glTF 2.0 file: its JSON, buffers, accessors and images."""

import base64
import io
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from reangle.errors import ReangleError
from reangle.formats.models import MAX_FACES, find_referenced_file
from reangle.io.images import read_rgba
from reangle.rendering.materials import Texture

Json = dict[str, Any]

_COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_IMPLEMENTED_EXTENSIONS = {
    "EXT_mesh_gpu_instancing", "EXT_texture_avif", "EXT_texture_webp",
    "KHR_materials_pbrSpecularGlossiness", "KHR_materials_transmission", "KHR_mesh_quantization",
    "KHR_node_visibility", "KHR_texture_transform", "VRM", "VRMC_vrm",
}  # fmt: skip
# These affect only lighting, animation or metadata, and not geometry, base colour or opacity.
_IGNORED_EXTENSIONS = {
    "EXT_lights_ies", "EXT_lights_image_based", "KHR_animation_pointer", "KHR_lights_punctual",
    "KHR_materials_anisotropy", "KHR_materials_clearcoat", "KHR_materials_diffuse_transmission",
    "KHR_materials_dispersion", "KHR_materials_emissive_strength", "KHR_materials_ior",
    "KHR_materials_iridescence", "KHR_materials_sheen", "KHR_materials_specular",
    "KHR_materials_unlit", "KHR_materials_variants", "KHR_materials_volume", "KHR_xmp_json_ld",
    "VRMC_materials_hdr_emissiveMultiplier", "VRMC_materials_mtoon", "VRMC_node_constraint",
    "VRMC_springBone", "VRMC_springBone_extended_collider",
}  # fmt: skip
# The glTF Transform command that rewrites a file without each compression extension.
_DECOMPRESSION_COMMANDS = {
    "KHR_draco_mesh_compression": "copy",
    "EXT_meshopt_compression": "copy",
    "KHR_texture_basisu": "ktxdecompress",
}


def get_extension(spec: Json, name: str) -> Json:
    """Return the extension `name` of the glTF object `spec`, which is empty if it has none."""
    extension: Json = spec.get("extensions", {}).get(name, {})
    return extension


class GltfDocument:
    """A parsed `.gltf`, `.glb` or `.vrm` file, whose required extensions are all supported."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.referenced_files: list[Path] = []
        self.textures: dict[int, Texture] = {}
        data, binary = path.read_bytes(), b""
        if data[:4] == b"glTF":
            (length,) = struct.unpack_from("<I", data, 12)
            data, binary = data[20 : 20 + length], data[28 + length :]
        self.json: Json = json.loads(data)
        for name in self.json.get("extensionsRequired", []):
            if name in _DECOMPRESSION_COMMANDS:
                command = f"npx @gltf-transform/cli {_DECOMPRESSION_COMMANDS[name]} IN.glb OUT.glb"
                raise ReangleError(f"{path}: compressed with {name}; decompress with `{command}`")
            if name not in _IMPLEMENTED_EXTENSIONS | _IGNORED_EXTENSIONS:
                raise ReangleError(f"{path}: unsupported extension {name}; export without it")
        self.buffers = [
            self.read_uri(buffer["uri"]) if "uri" in buffer else binary
            for buffer in self.json.get("buffers", [])
        ]

    def read_uri(self, uri: str) -> bytes:
        """Return the contents of a data URI, or of the file that `uri` names."""
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        self.referenced_files.append(find_referenced_file(self.path, unquote(uri)))
        return self.referenced_files[-1].read_bytes()

    def get_buffer_view(self, index: int) -> memoryview:
        """Return the bytes of the buffer view `index`."""
        view = self.json["bufferViews"][index]
        start = view.get("byteOffset", 0)
        return memoryview(self.buffers[view["buffer"]])[start : start + view["byteLength"]]

    def read_elements(
        self, accessor: Json, count: int, width: int, component_type: int
    ) -> np.ndarray:
        """Return `count` rows of `width` components from the buffer view of `accessor`."""
        dtype, index = np.dtype(_COMPONENT_DTYPES[component_type]), accessor["bufferView"]
        stride = self.json["bufferViews"][index].get("byteStride", width * dtype.itemsize)
        offset, strides = accessor.get("byteOffset", 0), (stride, dtype.itemsize)
        return np.ndarray(
            (count, width), dtype, self.get_buffer_view(index), offset, strides
        ).copy()

    def read_accessor(self, index: int) -> np.ndarray:
        """Return one row per element of the accessor `index`, as floats if it is normalised."""
        spec = self.json["accessors"][index]
        count, component_type = spec["count"], spec["componentType"]
        width = _COMPONENT_COUNTS[spec["type"]]
        if count > 3 * MAX_FACES:
            raise ReangleError(
                f"{self.path}: accessor {index} has {count:,} elements, "
                f"over the limit for {MAX_FACES:,} triangles; decimate the mesh"
            )
        values = np.zeros((count, width), _COMPONENT_DTYPES[component_type])
        if "bufferView" in spec:
            values = self.read_elements(spec, count, width, component_type)
        if sparse := spec.get("sparse"):
            sparse_indices = self.read_elements(
                sparse["indices"], sparse["count"], 1, sparse["indices"]["componentType"]
            )
            values[sparse_indices[:, 0]] = self.read_elements(
                sparse["values"], sparse["count"], width, component_type
            )
        return values / np.iinfo(values.dtype).max if spec.get("normalized") else values

    def load_texture(self, index: int) -> Texture:
        """Return the image of the texture `index`, which is decoded once per file."""
        spec = self.json["textures"][index]
        candidates = [spec, *spec.get("extensions", {}).values()]  # WebP uses an extension
        source = next((entry for entry in candidates if "source" in entry), spec)["source"]
        if source not in self.textures:
            image = self.json["images"][source]
            data = (
                self.read_uri(image["uri"])
                if "uri" in image
                else self.get_buffer_view(image["bufferView"])
            )
            try:
                self.textures[source] = Texture.from_image(
                    read_rgba(io.BytesIO(data), ignore_profile=True)
                )
            except ReangleError:
                raise ValueError(f"image {image.get('name', source)} cannot be decoded") from None
        return self.textures[source]
