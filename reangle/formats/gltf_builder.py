"""Assembly of a binary glTF 2.0 (GLB) file with skins and animation, which trimesh cannot write."""

import copy
import io
import json
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from reangle.formats.gltf_document import GltfDocument, Json
from reangle.storage import compute_content_key, write_atomically

VERTEX_BUFFER_TARGET, INDEX_BUFFER_TARGET = 34962, 34963
_COMPONENT_TYPES = {"uint8": 5121, "uint32": 5125, "float32": 5126}
_ELEMENT_TYPES = {(): "SCALAR", (2,): "VEC2", (3,): "VEC3", (4,): "VEC4", (4, 4): "MAT4"}


class GltfBuilder:
    """A glTF document under construction: its JSON and its one binary buffer."""

    def __init__(self) -> None:
        self.json: Json = {"asset": {"version": "2.0", "generator": "reangle"}}
        self._buffer = bytearray()
        self._image_indices: dict[str, int] = {}

    @staticmethod
    def from_document(document: GltfDocument) -> "GltfBuilder":
        """Copy `document`, and embed the buffers and images that it references."""
        builder = GltfBuilder()
        builder.json = copy.deepcopy(document.json)
        for index, view in enumerate(builder.json["bufferViews"]):
            view.pop("extensions", None)  # an optional compressed copy, in another buffer
            view |= builder._append_data(bytes(document.get_buffer_view(index)))
        for image in builder.json.get("images", []):
            if "uri" in image:
                data = document.read_uri(image.pop("uri"))
                with Image.open(io.BytesIO(data)) as decoded:
                    image["mimeType"] = decoded.get_format_mimetype()
                image["bufferView"] = builder._add_buffer_view(data)
        return builder

    def add_object(self, collection: str, spec: Json) -> int:
        """Append `spec` to the top-level array `collection`, and return its index."""
        self.json.setdefault(collection, []).append(spec)
        return len(self.json[collection]) - 1

    def add_accessor(self, values: np.ndarray, target: int | None = None) -> int:
        """Store one element per row of `values`, with floats as float32. Return the index."""
        if values.dtype.kind == "f":
            values = values.astype(np.float32)
        components = values.reshape(len(values), -1)
        spec = {
            "bufferView": self._add_buffer_view(values.tobytes(), target),
            "componentType": _COMPONENT_TYPES[values.dtype.name],
            "type": _ELEMENT_TYPES[values.shape[1:]],
            "count": len(values),
            "min": components.min(0).tolist(),
            "max": components.max(0).tolist(),
        }
        return self.add_object("accessors", spec)

    def add_image(self, image: UInt8[np.ndarray, "h w channels"]) -> int:
        """Store an RGB or RGBA image as PNG, unless an equal one is stored. Return its index."""
        if (key := compute_content_key(image)) not in self._image_indices:
            encoded = io.BytesIO()
            Image.fromarray(image).save(encoded, "PNG")
            spec = {
                "bufferView": self._add_buffer_view(encoded.getvalue()),
                "mimeType": "image/png",
            }
            self._image_indices[key] = self.add_object("images", spec)
        return self._image_indices[key]

    def set_animation(
        self, tracks: Mapping[tuple[int, str], Float[np.ndarray, "t components"]], fps: float
    ) -> None:
        """Replace all animations. `tracks` maps a node's index and property to a key per frame."""
        times = self.add_accessor(np.arange(len(next(iter(tracks.values())))) / fps)
        samplers: list[Json] = []
        channels = []
        for (node, name), values in tracks.items():
            if name == "rotation":
                # q and -q are one rotation, but importers that blend components need one sign.
                signs = np.where(np.vecdot(values[1:], values[:-1]) < 0, -1, 1)
                values = values * np.r_[1, signs.cumprod()][:, None]
            channels.append({"sampler": len(samplers), "target": {"node": node, "path": name}})
            samplers.append({"input": times, "output": self.add_accessor(values)})
        self.json["animations"] = [{"name": "Motion", "samplers": samplers, "channels": channels}]

    def write_file(self, path: Path) -> None:
        """Write the document to `path` atomically."""
        document = self.json | {"buffers": [{"byteLength": len(self._buffer)}]}
        text = json.dumps(document, allow_nan=False, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 4)
        chunks = b"".join(
            struct.pack("<I4s", len(data), chunk_type) + data
            for chunk_type, data in ((b"JSON", text), (b"BIN\0", self._buffer))
        )
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)

    def _add_buffer_view(self, data: bytes, target: int | None = None) -> int:
        spec = self._append_data(data) | ({"target": target} if target else {})
        return self.add_object("bufferViews", spec)

    def _append_data(self, data: bytes) -> Json:
        """Append `data` to the buffer, padded to 4 bytes. Return the fields that locate it."""
        location = {"buffer": 0, "byteOffset": len(self._buffer), "byteLength": len(data)}
        self._buffer += data + bytes(-len(data) % 4)
        return location
