"""MakeHuman assets, fitted to the open body model's shape basis and prepared for recolouring."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from jaxtyping import Bool, Float

from reangle.body.open_body import OPEN_BODY_NAME, SKIN_VERTEX_COUNT, load_base_mesh
from reangle.errors import ReangleError
from reangle.formats.makehuman import AssetFile
from reangle.formats.textures import read_texture
from reangle.geometry.connectivity import label_face_components
from reangle.io.wavefront import WavefrontMesh, read_wavefront
from reangle.people.components import MeshComponent, get_template_vertices
from reangle.people.coverage import Coverage, measure_coverage
from reangle.people.palettes import Colour
from reangle.rendering.materials import WHITE_TEXTURE, Texture, TintedTexture
from reangle.storage import Arrays, compute_file_key, load_or_build_arrays

AssetCategory = Literal["clothes", "hair", "eyebrows", "eyelashes", "eyes", "skins"]
ItemType = Literal[
    "outfit", "top", "bottom", "shoes", "hair", "eyebrows", "eyelashes", "eyes", "skins", "irises"
]

_WAIST_Y_M = 0.95
_MAX_BRIGHTNESS_STD = 0.22  # limit on the relative brightness variation of recoloured cloth


@dataclass(frozen=True)
class TextureStatistics:
    """Colour statistics of the texels that one section of an item uses."""

    mean_colour: Colour
    brightness_map: Float[np.ndarray, "4"]  # affine map from RGB to a brightness with mean 1

    def recolour_texture(self, texture: Texture, colour: Colour) -> TintedTexture:
        """Tint `texture` to `colour`, preserving folds and seams and attenuating patterns."""
        return TintedTexture(texture, np.outer(colour, self.brightness_map).astype(np.float32))


@dataclass(frozen=True)
class ItemSection:
    """An independently coloured part of an item, such as the top or the bottom of an outfit."""

    component: MeshComponent
    texture_statistics: TextureStatistics
    texture_span_m: float  # length of cloth per UV unit
    is_lower_body: bool


@dataclass(frozen=True)
class WardrobeItem:
    """A loaded MakeHuman asset. Skins and irises have no `sections`."""

    item_type: ItemType
    tags: frozenset[str]
    texture_file: Path | None
    colour: Colour  # a skin's cheek colour, or an untextured material's diffuse colour
    sections: tuple[ItemSection, ...] = ()

    @property
    def texture(self) -> Texture:
        return read_texture(self.texture_file) if self.texture_file else WHITE_TEXTURE


def get_asset_category(path: Path) -> AssetCategory:
    """Return the MakeHuman asset directory that contains `path`, or "clothes" if none does.

    Only the directory distinguishes hair from a hat.
    """
    for parent in path.parents[:3]:
        for category in get_args(AssetCategory):
            if parent.name.lower() == category:
                return category
    return "clothes"


@functools.lru_cache(maxsize=128)
def load_item(path: Path) -> WardrobeItem:
    """Load a `.mhclo` asset, or the `.mhmat` material of a skin or an iris."""
    asset, category = AssetFile(path), get_asset_category(path)
    is_material = path.suffix.lower() == ".mhmat"
    material_file = path if is_material else asset.resolve_path("material")
    material = AssetFile(material_file) if material_file else asset
    texture_file, tags = material.resolve_path("diffuseTexture"), frozenset(asset.tags)
    texture = read_texture(texture_file) if texture_file else WHITE_TEXTURE
    colour = np.ones(3) if texture_file else material.parse_diffuse_colour()
    if is_material:
        if category not in ("skins", "eyes") or asset.is_empty:
            raise ReangleError(f"{path}: not a skin or an iris; those go in skins/ and eyes/")
        return WardrobeItem(
            "irises" if category == "eyes" else "skins",
            tags,
            texture_file,
            _estimate_skin_tone(texture),
        )

    mesh_file = asset.resolve_path("obj_file")
    if mesh_file is None:
        raise ReangleError(
            f"{path}: has no obj_file key, so it is not a MakeHuman asset; remove it"
        )
    key = compute_file_key(path, mesh_file, *filter(None, [texture_file]))
    arrays = load_or_build_arrays(
        f"wardrobe-2/{OPEN_BODY_NAME}-{key}", lambda: _fit_asset(asset, mesh_file, texture)
    )
    item_type = _classify_garment(path, arrays) if category in ("clothes", "skins") else category
    return WardrobeItem(item_type, tags, texture_file, colour, _split_sections(arrays))


def _fit_asset(asset: AssetFile, mesh_file: Path, texture: Texture) -> Arrays:
    base_mesh, binding, mesh = load_base_mesh(), asset.parse_binding(), read_wavefront(mesh_file)
    if len(mesh.vertices) != len(binding.base_indices):
        raise ReangleError(
            f"{asset.path}: fits {len(binding.base_indices)} vertices, but {mesh_file.name} has "
            f"{len(mesh.vertices)}; install the asset again"
        )
    offsets = binding.interpolate_attribute(base_mesh.from_a_pose) @ binding.compute_scaled_offsets(
        base_mesh.a_pose
    )
    basis = (binding.interpolate_attribute(base_mesh.basis) + offsets).astype(np.float32)
    category, is_lower_body = get_asset_category(asset.path), np.zeros(len(mesh.faces), bool)
    coverage = Coverage(binding.deleted_mask[:SKIN_VERTEX_COUNT])
    if category in ("clothes", "skins"):
        coverage = measure_coverage(basis[mesh.faces, :, 0], coverage.occlusion_mask)
        is_lower_body = _find_lower_body_faces(basis[mesh.faces, 1, 0].mean(1), mesh)
    areas = _compute_triangle_areas(basis[mesh.faces, :, 0])
    texels = texture.sample_nearest(mesh.uv.mean(1))
    groups = [is_lower_body == flag for flag in np.unique(is_lower_body)]
    return {
        "basis": basis,
        "weights": binding.interpolate_attribute(base_mesh.weights).clip(1e-9).astype(np.float32),
        "faces": mesh.faces,
        "uv": mesh.uv,
        "covers": coverage.occlusion_mask,
        "regions": np.array([coverage.covers_chest, coverage.covers_hips]),
        "on_legs": is_lower_body,
        "swatches": np.array(
            [_compute_texture_statistics(texels[group], areas[group]) for group in groups]
        ),
    }


def _split_sections(arrays: Arrays) -> tuple[ItemSection, ...]:
    sections = []
    section_flags = np.unique(arrays["on_legs"])
    for is_lower_body, statistics in zip(section_flags, arrays["swatches"], strict=True):
        face_mask = arrays["on_legs"] == is_lower_body
        vertex_indices, faces = np.unique(arrays["faces"][face_mask], return_inverse=True)
        basis, uv = arrays["basis"][vertex_indices], arrays["uv"][face_mask]
        # Only the last section has an occlusion mask; an earlier one would cull later sections.
        occlusion_mask = arrays["covers"] & (is_lower_body == section_flags[-1])
        component = MeshComponent.from_arrays(
            basis, arrays["weights"][vertex_indices], faces, uv, occlusion_mask=occlusion_mask
        )
        uv_area = _compute_triangle_areas(np.pad(uv, [(0, 0), (0, 0), (0, 1)])).sum()
        span_m = np.sqrt(_compute_triangle_areas(basis[faces, :, 0]).sum() / uv_area)
        sections.append(
            ItemSection(
                component,
                TextureStatistics(*np.split(statistics, [3])),
                float(span_m),
                bool(is_lower_body),
            )
        )
    return tuple(sections)


def _compute_triangle_areas(corners: Float[np.ndarray, "f 3 3"]) -> Float[np.ndarray, "f"]:
    a, b, c = corners.transpose(1, 0, 2)
    return np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2 + 1e-12


def _find_lower_body_faces(
    heights: Float[np.ndarray, "f"], mesh: WavefrontMesh
) -> Bool[np.ndarray, "f"]:
    """Return a mask of the faces in connected components with mean height below the waist."""
    labels = label_face_components(mesh.faces)
    if np.ptp(heights[labels == np.bincount(labels).argmax()]) > 1.1:
        # The top and the bottom are one connected component, so separate them by UV island.
        corners = np.unique(mesh.uv.reshape(-1, 2), axis=0, return_inverse=True)[1]
        labels = label_face_components(corners.reshape(-1, 3))
    return np.bincount(labels, heights)[labels] < _WAIST_Y_M * np.bincount(labels)[labels]


def _classify_garment(path: Path, arrays: Arrays) -> ItemType:
    covers_chest, covers_hips = arrays["regions"]
    if covers_chest or covers_hips:
        return "outfit" if covers_chest and covers_hips else "top" if covers_chest else "bottom"
    if arrays["basis"][:, 1, 0].min() < 0.02:
        return "shoes"
    raise ReangleError(
        f"{path}: covers neither the chest, the hips nor the feet, so it is not a garment; "
        "if it is hair, put it under hair/"
    )


def _estimate_skin_tone(texture: Texture) -> Colour:
    """Return the median cheek colour of a skin texture."""
    base_mesh = load_base_mesh()
    x, y, z = get_template_vertices()[base_mesh.skin_faces[:, 0]].T
    cheek_mask = (
        (abs(y - 1.54) < 0.03)
        & (abs(x) > 0.04)
        & (z > 0.08)
        & (base_mesh.mouth[base_mesh.skin_faces[:, 0]] < 0.1)
    )
    texels = texture.sample_nearest(base_mesh.skin_uv[cheek_mask].mean(1))
    return np.median(texels[:, :3], 0).clip(0.05)


def _compute_texture_statistics(
    texels: Float[np.ndarray, "f 4"], areas: np.ndarray
) -> Float[np.ndarray, "7"]:
    """Return the fields of `TextureStatistics`, concatenated."""
    colours, weights = texels[:, :3], areas * (texels[:, 3] + 1e-6)
    mean = np.average(colours, 0, weights).clip(0.02)
    covariance = np.cov(colours.T, aweights=weights, bias=True)
    # Folds scale the mean colour, while patterns change its direction. Of the channel weights that
    # map the mean to 1, those of minimum variance preserve folds and suppress patterns the most.
    channel_weights = np.linalg.solve(covariance + 2e-5 * np.eye(3), mean)
    channel_weights /= channel_weights @ mean
    gain = _MAX_BRIGHTNESS_STD / max(
        np.sqrt(channel_weights @ covariance @ channel_weights), _MAX_BRIGHTNESS_STD
    )
    return np.r_[mean, gain * channel_weights, 1 - gain]
