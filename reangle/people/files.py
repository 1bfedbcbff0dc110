"""Loading of characters from model files, with in-memory and on-disk caches."""

import json
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from reangle.body.skinning import Skin
from reangle.formats.hints import compute_asset_key
from reangle.people.body_correspondence import attach_body_correspondence
from reangle.people.character import Character, Part
from reangle.people.importing import MESH_READERS, import_character
from reangle.rendering.materials import Material, Texture, TintedTexture
from reangle.rendering.mesh import Mesh
from reangle.storage import Arrays, load_or_build_arrays

MESH_SUFFIXES = tuple(MESH_READERS)
_CACHE_PREFIX = "characters-3"


def load_character(path: Path) -> Character:
    """Load a rigged glTF, GLB or VRM person, or any static mesh as a rigid `Character`."""
    return _load_cached_character(path, compute_asset_key(path))


@lru_cache(maxsize=128)  # 2 to 8 MB per entry
def _load_cached_character(path: Path, key: str) -> Character:
    get_imported = cache(lambda: import_character(path))
    # The cache key must cover the textures too. Finding their paths means parsing the model, so
    # the list of paths is cached separately.
    manifest = load_or_build_arrays(
        f"{_CACHE_PREFIX}/{key}-files",
        lambda: {
            "files": _encode_json([str(file.resolve()) for file in get_imported().dependencies])
        },
    )
    dependencies = [Path(name) for name in json.loads(manifest["files"].tobytes())]
    name = f"{_CACHE_PREFIX}/{compute_asset_key(path, *filter(Path.is_file, dependencies))}"
    return attach_body_correspondence(
        _deserialise_character(
            load_or_build_arrays(name, lambda: _serialise_character(get_imported().character))
        ),
        name,
    )


def _encode_json(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _serialise_character(character: Character) -> Arrays:
    arrays, part_metadata = {"joints": character.joints}, []
    texture_indices: dict[int, int] = {}
    for index, part in enumerate(character.parts):
        material = part.mesh.material
        texture_index = texture_indices.setdefault(id(material.base.texture), len(texture_indices))
        arrays |= {
            f"{name}/{texture_index}": array for name, array in vars(material.base.texture).items()
        }
        fields = (
            vars(part.mesh) | (vars(part.skin) if part.skin else {}) | {"tint": material.base.tint}
        )
        arrays |= {
            f"{index}/{name}": array
            for name, array in fields.items()
            if isinstance(array, np.ndarray)
        }
        options = {name: getattr(material, name) for name in ("gloss", "cutout", "alpha_cutoff")}
        part_metadata.append((texture_index, material.base.wrap, options, part.garment))
    return arrays | {"details": _encode_json(part_metadata)}


def _deserialise_character(arrays: Arrays) -> Character:
    parts = []
    for i, (texture_index, wrap, options, garment) in enumerate(
        json.loads(arrays["details"].tobytes())
    ):
        base = TintedTexture(
            Texture(arrays[f"texels/{texture_index}"], arrays[f"levels/{texture_index}"]),
            arrays[f"{i}/tint"],
            wrap=tuple(wrap),
        )
        mesh = Mesh(
            arrays[f"{i}/vertices"],
            arrays[f"{i}/faces"],
            arrays.get(f"{i}/uv"),
            arrays.get(f"{i}/colours"),
            Material(base, **options),
        )
        is_skinned = f"{i}/weights" in arrays
        skin = Skin(arrays[f"{i}/joints"], arrays[f"{i}/weights"]) if is_skinned else None
        parts.append(Part(mesh, skin, garment))
    return Character(tuple(parts), arrays["joints"])
