"""Conversion of glTF materials: base colour, samplers, alpha modes and transmission.

The renderer does not blend, so a surface is discarded wherever it is less than half opaque.
"""

from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float, Int

from reangle.formats.gltf_document import GltfDocument, Json, get_extension
from reangle.rendering.materials import (
    WHITE_TEXTURE,
    WRAP_CLAMP,
    WRAP_MIRROR,
    WRAP_REPEAT,
    Material,
    Texture,
    TintedTexture,
    WrapModes,
)
from reangle.rendering.mesh import Mesh

_GAMMA = 1 / 2.2  # glTF's factors and vertex colours are linear; the renderer's are gamma-encoded
_GLOSS = 0.04
_WRAP_MODES = {10497: WRAP_REPEAT, 33071: WRAP_CLAMP, 33648: WRAP_MIRROR}
_MAX_CUTOFF = 0.999  # filtering rounds an opaque texel's alpha to slightly below 1


class MaterialReader:
    """Applies a document's materials to its primitives."""

    def __init__(self, document: GltfDocument) -> None:
        self.document = document
        self._masked_textures: dict[tuple[object, ...], Texture] = {}

    def build_mesh(
        self,
        spec: Json,
        vertices: Float[np.ndarray, "v 3"],
        faces: Int[np.ndarray, "f 3"],
        attributes: dict[str, np.ndarray],
    ) -> Mesh:
        """Return a mesh with the material `spec`, without the `faces` that are transparent."""
        pbr = spec.get("pbrMetallicRoughness", {})
        legacy = get_extension(spec, "KHR_materials_pbrSpecularGlossiness")
        *colour, alpha = legacy.get("diffuseFactor", pbr.get("baseColorFactor", (1, 1, 1, 1)))
        texture_info = legacy.get("diffuseTexture", pbr.get("baseColorTexture"))
        texture, uv, wrap = WHITE_TEXTURE, None, (WRAP_REPEAT, WRAP_REPEAT)
        if texture_info:
            texture, uv, wrap = self._read_texture(texture_info, attributes)

        alpha_mode, face_alphas = spec.get("alphaMode", "OPAQUE"), np.full(len(faces), float(alpha))
        cutoff = {"OPAQUE": 0.0, "BLEND": 0.5, "MASK": spec.get("alphaCutoff", 0.5)}[alpha_mode]
        colours = attributes.get("COLOR_0")
        if colours is not None:
            if colours.shape[1] == 4:
                face_alphas *= colours[faces, 3].mean(1)
            colours = colours[:, :3].clip(0, 1) ** _GAMMA
        is_visible = face_alphas >= cutoff
        cutoff = min(cutoff / max(alpha, 1e-6), _MAX_CUTOFF)  # now a threshold on texture alpha

        transmission = get_extension(spec, "KHR_materials_transmission")
        factor = float(transmission.get("transmissionFactor", 0))
        if "metallicRoughnessTexture" not in pbr:
            factor *= 1 - pbr.get("metallicFactor", 0)  # metals transmit no light
        if factor > 0.5 and "transmissionTexture" not in transmission:
            is_visible[:] = False
        elif factor > 0.5:
            mask, mask_uv, mask_wrap = self._read_texture(
                transmission["transmissionTexture"], attributes
            )
            if uv is None or (wrap == mask_wrap and np.array_equal(uv, mask_uv)):
                texture = self._mask_texture(texture, mask, 0.5 / factor, has_alpha=cutoff > 0)
                uv, wrap, cutoff = mask_uv, mask_wrap, cutoff or 0.5
            else:  # a mesh has one UV set, so the mask is applied per face
                texels = mask.sample_nearest(mask_uv[faces].mean(1), mask_wrap)
                is_visible &= factor * texels[:, 0] <= 0.5

        base = TintedTexture.from_colour(np.clip(colour, 0, 1) ** _GAMMA, texture)
        material = Material(replace(base, wrap=wrap), gloss=_GLOSS)
        if texture.texels[:, 3].min() < 255 * cutoff:
            material = replace(material, cutout=True, alpha_cutoff=cutoff)
        faces = faces[is_visible]
        return Mesh(vertices, faces, None if uv is None else uv[faces], colours, material)

    def _read_texture(
        self, texture_info: Json, attributes: dict[str, np.ndarray]
    ) -> tuple[Texture, Float[np.ndarray, "v 2"], WrapModes]:
        """Return a textureInfo's texture, vertex UVs and wrap modes."""
        index, json = texture_info["index"], self.document.json
        spec = json["textures"][index]
        sampler = json["samplers"][spec["sampler"]] if "sampler" in spec else {}
        wrap_u, wrap_v = (
            _WRAP_MODES.get(sampler.get(key, 0), WRAP_REPEAT) for key in ("wrapS", "wrapT")
        )
        uv = _transform_uv(attributes, texture_info)
        return self.document.load_texture(index), uv, (wrap_u, wrap_v)

    def _mask_texture(
        self, texture: Texture, mask: Texture, threshold: float, *, has_alpha: bool
    ) -> Texture:
        """Return `texture` with alpha 0 where the red channel of `mask` exceeds `threshold`."""
        key = id(texture), id(mask), threshold, has_alpha
        if key not in self._masked_textures:
            size = np.maximum(texture.levels[0, 1:], mask.levels[0, 1:]).tolist()
            image, mask_image = (cv2.resize(t.get_image(), size) for t in (texture, mask))
            alpha = image[..., 3] if has_alpha else 255
            image[..., 3] = np.where(mask_image[..., 0] > 255 * threshold, 0, alpha)
            self._masked_textures[key] = Texture.from_image(image)
        return self._masked_textures[key]


def _transform_uv(
    attributes: dict[str, np.ndarray], texture_info: Json
) -> Float[np.ndarray, "v 2"]:
    """Return the vertices' texture coordinates with KHR_texture_transform applied."""
    transform = get_extension(texture_info, "KHR_texture_transform")
    uv = attributes[f"TEXCOORD_{transform.get('texCoord', texture_info.get('texCoord', 0))}"]
    cos, sin = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    scale = np.array(transform.get("scale", 1), float)
    offset = np.array(transform.get("offset", 0), float)
    return (uv * scale) @ [[cos, -sin], [sin, cos]] + offset
