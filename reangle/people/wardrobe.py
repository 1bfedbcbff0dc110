"""People assembled from MakeHuman skins, clothes and hair, mixed with built-in components."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from reangle.formats.textures import read_texture
from reangle.io.directories import find_files
from reangle.people import builtin, fabrics, heads, palettes
from reangle.people.character import Character
from reangle.people.components import CharacterLayer, assemble_character
from reangle.people.items import ItemType, WardrobeItem, get_asset_category, load_item
from reangle.people.palettes import BOTTOM_PALETTE, SHOE_PALETTE, TOP_PALETTE, Colour, Palette
from reangle.rendering.materials import Material, TintedTexture
from reangle.sampling import sample_weighted

__all__ = ["Wardrobe", "WardrobeItem", "find_wardrobe_files", "load_item"]

# Of a man. A model that has seen no bare torso predicts that a bare back faces the camera.
SHIRTLESS_PROBABILITY = 0.25


class _GarmentStyle(NamedTuple):
    palette: Palette
    pattern_probability: float
    texture_mode_weights: dict[str, float]


_TOP_STYLE = _GarmentStyle(TOP_PALETTE, 0.35, {"original": 0.08, "dyed": 0.42, "new": 0.5})
_BOTTOM_STYLE = _GarmentStyle(BOTTOM_PALETTE, 0.08, {"original": 0.35, "dyed": 0.5, "new": 0.15})
_SHOE_STYLE = _GarmentStyle(SHOE_PALETTE, 0.0, {"original": 0.5, "dyed": 0.5})


def find_wardrobe_files(directory: Path) -> list[Path]:
    """Find every `.mhclo` under `directory`, and the `.mhmat` files of skins and irises."""
    return [
        path
        for path in find_files(directory, (".mhclo", ".mhmat"))
        if path.suffix.lower() == ".mhclo" or get_asset_category(path) in ("skins", "eyes")
    ]


class Wardrobe:
    """Samples people from MakeHuman assets and fabric images.

    It stores only paths and skin tones, so it is cheap to pickle for a worker process.
    """

    def __init__(self, item_paths: list[Path], fabric_paths: list[Path]) -> None:
        self.fabric_paths = fabric_paths
        self._item_pools: dict[tuple[ItemType, bool], list[Path]] = defaultdict(list)
        self._skin_tones: dict[Path, Colour] = {}
        for path in item_paths:
            item = load_item(path)
            for male in (True, False):
                self._item_pools[item.item_type, male] += [path] * _get_sampling_weight(
                    item, male=male
                )
            if item.item_type == "skins":
                self._skin_tones[path] = item.colour

    def sample_person(self, rng: Generator) -> Character:
        """Sample a person. The result depends only on the state of `rng` and on the files."""
        shape, male = builtin.sample_body_shape(rng)
        skin_tone = palettes.sample_skin_tone(rng)
        hair_colour = palettes.sample_hair_colour(rng, skin_tone)
        hair = self._sample_item(rng, male, 0.65, "hair")
        shoes = self._sample_item(rng, male, 0.65, "shoes")
        brows = self._sample_item(rng, male, 0.7, "eyebrows")
        lashes = self._sample_item(rng, male, 0.0 if male else 0.6, "eyelashes")
        skin = self._sample_skin(rng, male, skin_tone)
        skin_texture = (
            TintedTexture.from_colour(skin_tone / skin.colour, skin.texture)
            if skin
            else TintedTexture.from_colour(skin_tone)
        )
        is_untextured = not (skin and skin.texture_file)
        skin_component = heads.sample_facial_colouring(
            rng, skin_tone, hair_colour, male=male, complexion=is_untextured, brows=not brows
        )
        layers = [
            *(
                _build_hair_layers(hair, hair_colour)
                if hair
                else builtin.sample_hairstyle(rng, hair_colour, male=male)
            ),
            *(_build_hair_layers(brows, 0.7 * hair_colour) if brows else []),
            *(_build_hair_layers(lashes, np.full(3, 0.06)) if lashes else []),
            *self._sample_eyes(rng, male),
            *self._sample_outfit(rng, male),
            *(self._sample_item_layers(rng, shoes) if shoes else builtin.sample_footwear(rng)),
            (skin_component, Material(skin_texture, gloss=heads.SKIN_GLOSS)),
        ]
        return assemble_character(shape, layers)

    def _sample_item(
        self, rng: Generator, male: bool, max_probability: float, *item_types: ItemType
    ) -> WardrobeItem | None:
        """Sample an item of `item_types` with at most `max_probability`, or return None.

        The probability is lower for a small pool, so that no single item dominates.
        """
        pool = [path for item_type in item_types for path in self._item_pools[item_type, male]]
        if rng.random() >= min(max_probability, 0.1 * len(pool)):
            return None
        return load_item(pool[rng.integers(len(pool))])

    def _sample_skin(self, rng: Generator, male: bool, skin_tone: Colour) -> WardrobeItem | None:
        """Sample a skin that needs little tinting to match `skin_tone`, or return None."""
        pool = self._item_pools["skins", male]
        if not pool or rng.random() < 0.15:
            return None
        tone_errors = np.abs(np.log([self._skin_tones[path][0] / skin_tone[0] for path in pool]))
        return load_item(pool[np.argmin(tone_errors + rng.gumbel(0, 0.1, len(pool)))])

    def _sample_eyes(self, rng: Generator, male: bool) -> list[CharacterLayer]:
        eyes = self._sample_item(rng, male, 0.8, "eyes")
        if not eyes:
            return [heads.sample_eyes(rng)]
        iris = self._sample_item(rng, male, 0.5, "irises") or eyes
        material = Material(
            TintedTexture.from_colour(np.full(3, 0.85), iris.texture), gloss=0.1, cutout=True
        )
        return [(section.component, material) for section in eyes.sections]

    def _sample_outfit(self, rng: Generator, male: bool) -> list[CharacterLayer]:
        if male and rng.random() < SHIRTLESS_PROBABILITY:
            cloth = self._sample_cloth(rng, BOTTOM_PALETTE, 0.2)
            return [builtin.sample_trousers(rng, cloth, short=rng.random() < 0.7)]
        item = self._sample_item(rng, male, 0.5, "outfit", "top", "bottom")
        if not item:
            return builtin.sample_outfit(rng, self._sample_cloth, male=male)
        layers = self._sample_item_layers(rng, item)
        if item.item_type == "top":
            layers.append(
                builtin.sample_trousers(
                    rng, self._sample_cloth(rng, BOTTOM_PALETTE, 0.1), short=False
                )
            )
        if item.item_type == "bottom":
            layers.append(
                builtin.sample_top(
                    rng, self._sample_cloth(rng, TOP_PALETTE, 0.4), tucked=True, slim=True
                )
            )
        return layers

    def _sample_item_layers(self, rng: Generator, item: WardrobeItem) -> list[CharacterLayer]:
        """Texture each section: original, recoloured, or replaced by cloth without logos."""
        layers = []
        for section in item.sections:
            style = (
                _SHOE_STYLE
                if item.item_type == "shoes"
                else _BOTTOM_STYLE
                if section.is_lower_body
                else _TOP_STYLE
            )
            texture_mode = sample_weighted(rng, style.texture_mode_weights)
            if texture_mode == "original":
                base = TintedTexture.from_colour(item.colour * rng.uniform(0.7, 1.1), item.texture)
                pattern = TintedTexture()
            else:
                greyscale = section.texture_statistics.recolour_texture(item.texture, np.ones(3))
                base = greyscale if texture_mode == "dyed" else fabrics.sample_finish(rng, "jersey")
                pattern = self._sample_cloth(rng, style.palette, style.pattern_probability)
                pattern = replace(pattern, repeat=pattern.repeat * section.texture_span_m)
            is_cloth = item.item_type != "shoes"
            material = Material(base, pattern, builtin.CLOTH_GLOSS, is_cloth=is_cloth)
            layers.append((section.component, material))
        return layers

    def _sample_cloth(
        self, rng: Generator, palette: Palette, pattern_probability: float
    ) -> TintedTexture:
        """Sample as `fabrics.sample_cloth`, replacing some patterns with the user's images."""
        if rng.random() >= pattern_probability * min(0.6, 0.15 * len(self.fabric_paths)):
            return fabrics.sample_cloth(rng, palette, pattern_probability)
        texture = read_texture(self.fabric_paths[rng.integers(len(self.fabric_paths))], 512)
        channels = np.eye(3, 4)[rng.permutation(3)]
        tint = channels + rng.uniform(0, 0.8) * (channels.mean(0) - channels)
        return TintedTexture(
            texture, (rng.uniform(0.5, 1.2) * tint).astype(np.float32), rng.uniform(1.5, 6)
        )


def _get_sampling_weight(item: WardrobeItem, *, male: bool) -> int:
    """Return the number of pool entries for `item`. Women get men's clothes at half weight."""
    own_tag, other_tag = ("male", "female") if male else ("female", "male")
    if own_tag in item.tags or other_tag not in item.tags:
        return 2
    return int(not male and item.item_type in ("outfit", "top", "bottom", "shoes"))


def _build_hair_layers(item: WardrobeItem, colour: Colour) -> list[CharacterLayer]:
    return [
        (
            section.component,
            Material(
                section.texture_statistics.recolour_texture(item.texture, colour),
                gloss=builtin.HAIR_GLOSS,
                cutout=True,
            ),
        )
        for section in item.sections
    ]
