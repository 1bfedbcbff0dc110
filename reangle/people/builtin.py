"""Procedural clothed adults that need no downloaded assets."""

from collections.abc import Callable

from numpy.random import Generator

from reangle.body.model import Shape
from reangle.body.open_body import load_base_mesh
from reangle.people import fabrics, garments, hair, heads, palettes
from reangle.people.character import Character
from reangle.people.components import CharacterLayer, assemble_character
from reangle.people.palettes import BOTTOM_PALETTE, COAT_PALETTE, TOP_PALETTE, Colour, Palette
from reangle.rendering.materials import Material, TintedTexture
from reangle.sampling import sample_weighted

# The signature of `fabrics.sample_cloth`.
ClothSampler = Callable[[Generator, Palette, float], TintedTexture]

CLOTH_GLOSS, HAIR_GLOSS = 0.012, 0.03

_MALE_HAIR_WEIGHTS = {
    "short": 0.72,
    "bald": 0.1,
    "afro": 0.04,
    "loose": 0.03,
    "tied": 0.02,
    "hat": 0.09,
}
_FEMALE_HAIR_WEIGHTS = {"short": 0.08, "afro": 0.06, "loose": 0.53, "tied": 0.27, "hat": 0.06}
_MALE_BOTTOM_WEIGHTS = {"trousers": 0.8, "shorts": 0.19, "dress": 0.01}
_FEMALE_BOTTOM_WEIGHTS = {"trousers": 0.52, "shorts": 0.12, "skirt": 0.16, "dress": 0.2}
_SLEEVE_WEIGHTS: dict[garments.SleeveType, float] = {"none": 0.1, "short": 0.45, "long": 0.45}


def builtin_person(rng: Generator) -> Character:
    """Sample a clothed adult. The result depends only on the state of `rng`."""
    shape, male = sample_body_shape(rng)
    skin_tone = palettes.sample_skin_tone(rng)
    hair_colour = palettes.sample_hair_colour(rng, skin_tone)
    skin_material = Material(TintedTexture.from_colour(skin_tone), gloss=heads.SKIN_GLOSS)
    layers = [
        *sample_hairstyle(rng, hair_colour, male=male),
        *sample_outfit(rng, fabrics.sample_cloth, male=male),
        *sample_footwear(rng),
        heads.sample_eyes(rng),
        (heads.sample_facial_colouring(rng, skin_tone, hair_colour, male=male), skin_material),
    ]
    return assemble_character(shape, layers)


def sample_body_shape(rng: Generator) -> tuple[Shape, bool]:
    """Sample shape coefficients of the open body model, and return whether they are male."""
    base_mesh = load_base_mesh()
    index = rng.integers(len(base_mesh.shapes))
    shape = base_mesh.shapes[index] + rng.normal(0, 0.15, base_mesh.shapes.shape[1])
    return shape, bool(base_mesh.masculinity[index] > 0.5)


def _sample_variant(rng: Generator, count: int) -> int:
    """Sample a variant index. `count` is small: each mesh takes milliseconds and is cached."""
    return int(rng.integers(count))


def sample_hairstyle(rng: Generator, colour: Colour, *, male: bool) -> list[CharacterLayer]:
    """Sample the layers of a hairstyle or a hat, outermost first. A bald head has none."""
    style = sample_weighted(rng, _MALE_HAIR_WEIGHTS if male else _FEMALE_HAIR_WEIGHTS)
    hair_material = Material(
        fabrics.tint_hair_texture(colour, curly=style == "afro"), gloss=HAIR_GLOSS
    )
    scalp_layer = hair.build_sleek_hair(_sample_variant(rng, 6)), hair_material
    match style:
        case "short":
            return [(hair.build_short_hair(_sample_variant(rng, 16)), hair_material)]
        case "afro":
            return [(hair.build_afro(_sample_variant(rng, 4)), hair_material)]
        case "loose":
            return [(hair.build_loose_hair(_sample_variant(rng, 20)), hair_material), scalp_layer]
        case "tied":
            return [(hair.build_tied_hair(_sample_variant(rng, 10)), hair_material), scalp_layer]
        case "hat":
            hat_material = Material(
                TintedTexture.from_colour(palettes.sample_colour(rng, COAT_PALETTE)),
                gloss=CLOTH_GLOSS,
                is_cloth=True,
            )
            return [(hair.build_hat(_sample_variant(rng, 6)), hat_material), scalp_layer]
    return []


def _sample_garment_material(
    rng: Generator, texture: TintedTexture, finish_type: fabrics.FinishType
) -> Material:
    return Material(texture, fabrics.sample_finish(rng, finish_type), CLOTH_GLOSS, is_cloth=True)


def sample_top(
    rng: Generator, texture: TintedTexture, *, tucked: bool, slim: bool
) -> CharacterLayer:
    """Sample a top with `texture`. See `garments.build_top` for `tucked` and `slim`."""
    component = garments.build_top(
        _sample_variant(rng, 8), sample_weighted(rng, _SLEEVE_WEIGHTS), tucked=tucked, slim=slim
    )
    return component, _sample_garment_material(
        rng, texture, "shirt" if rng.random() < 0.3 else "jersey"
    )


def sample_trousers(rng: Generator, texture: TintedTexture, *, short: bool) -> CharacterLayer:
    """Sample trousers with `texture`, or shorts if `short`."""
    component = garments.build_trousers(_sample_variant(rng, 20), short=short)
    return component, _sample_garment_material(rng, texture, "trousers")


def sample_outfit(
    rng: Generator, sample_cloth: ClothSampler, *, male: bool
) -> list[CharacterLayer]:
    """Sample a top and a bottom, or a dress, with an optional jacket or coat; outermost first."""
    bottom_type = sample_weighted(rng, _MALE_BOTTOM_WEIGHTS if male else _FEMALE_BOTTOM_WEIGHTS)
    has_skirt = bottom_type in ("skirt", "dress")
    has_jacket = rng.random() < (0.38 if bottom_type == "trousers" else 0.15)
    tucked = has_skirt or rng.random() < 0.22
    slim = has_jacket or rng.random() < (0.15 if male else 0.45)
    top_texture = sample_cloth(rng, TOP_PALETTE, 0.42)
    bottom_texture = (
        top_texture
        if bottom_type == "dress"
        else sample_cloth(rng, BOTTOM_PALETTE, 0.3 if has_skirt else 0.08)
    )

    layers = [sample_top(rng, top_texture, tucked=tucked, slim=slim)]
    if has_skirt:
        layers.append(
            (
                garments.build_skirt(_sample_variant(rng, 16)),
                _sample_garment_material(rng, bottom_texture, "skirt"),
            )
        )
    else:
        layers.append(sample_trousers(rng, bottom_texture, short=bottom_type == "shorts"))
    if tucked:
        layers.reverse()
    if not has_jacket:
        return layers

    jacket_texture = (
        bottom_texture
        if rng.random() < 0.2 and bottom_type == "trousers"
        else sample_cloth(rng, COAT_PALETTE, 0.12)
    )
    jacket = (
        garments.build_jacket(_sample_variant(rng, 16), short=has_skirt),
        _sample_garment_material(rng, jacket_texture, "jacket"),
    )
    if bottom_type == "trousers" and rng.random() < 0.22:
        coat_tails = (
            garments.build_coat_tails(_sample_variant(rng, 6)),
            _sample_garment_material(rng, jacket_texture, "skirt"),
        )
        return [coat_tails, jacket, *layers]
    return [jacket, *layers]


def sample_footwear(rng: Generator) -> list[CharacterLayer]:
    """Sample a layer of shoes, or no layer for bare feet."""
    if rng.random() < 0.04:
        return []
    material = Material(fabrics.sample_shoe_texture(rng), gloss=rng.uniform(0.01, 0.08))
    return [(garments.build_shoes(_sample_variant(rng, 16)), material)]
