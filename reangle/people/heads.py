"""The built-in skin, with vertex colours for lips, eyebrows and beards, and the eyes."""

import functools
from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float, Float32

from reangle.body.open_body import SKIN_VERTEX_COUNT, load_base_mesh
from reangle.people.components import CharacterLayer, MeshComponent, get_template_vertices
from reangle.people.garment_geometry import TemplateSurface, smoothstep
from reangle.people.hair import compute_height_above_hairline
from reangle.people.palettes import Colour, sample_iris_colour
from reangle.rendering.materials import Material, Texture, TintedTexture

SKIN_GLOSS = 0.05
_EYE_X_M, _EYE_Y_M = 0.0295, 1.584


@functools.cache
def build_skin_component() -> MeshComponent:
    """Build the skin in MakeHuman's UV layout, excluding the mouth interior."""
    base_mesh = load_base_mesh()
    exterior_mask = (base_mesh.mouth[base_mesh.skin_faces] < 0.5).any(1)
    basis, weights = base_mesh.basis[:SKIN_VERTEX_COUNT], base_mesh.weights[:SKIN_VERTEX_COUNT]
    return MeshComponent.from_arrays(
        basis, weights, base_mesh.skin_faces[exterior_mask], base_mesh.skin_uv[exterior_mask]
    )


@functools.cache
def _build_facial_masks() -> Float32[np.ndarray, "skin_vertices 9"]:
    """Build vertex masks: all skin, lips, cheeks, eyelids, lashes, brows, scalp, goatee, jaw."""
    base_mesh, points = load_base_mesh(), get_template_vertices()
    x, y, z = abs(points[:, 0]), points[:, 1], points[:, 2]

    def compute_ellipse_mask(
        centre_x: float, centre_y: float | np.ndarray, radius_x: float, radius_y: float
    ) -> np.ndarray:
        return smoothstep(
            np.hypot((x - centre_x) / radius_x, (y - centre_y) / radius_y), 1.3, 0.6
        ) * (z > 0.1)

    not_lips = 1 - base_mesh.lips
    goatee = compute_ellipse_mask(0, 1.503, 0.03, 0.031) * not_lips
    jaw = (
        smoothstep(y - 0.5 * x, 1.535, 1.52)
        * smoothstep(y + 0.55 * z, 1.515, 1.535)
        * smoothstep(z, 0.055, 0.075)
    )
    masks = (
        np.ones_like(x),
        base_mesh.lips,
        compute_ellipse_mask(0.045, 1.552, 0.022, 0.02)
        + compute_ellipse_mask(0, 1.548, 0.012, 0.012)
        + base_mesh.ears,
        compute_ellipse_mask(_EYE_X_M - 0.002, _EYE_Y_M + 0.002, 0.022, 0.014),
        compute_ellipse_mask(_EYE_X_M, _EYE_Y_M + 0.001, 0.015, 0.0055),
        compute_ellipse_mask(0.033, 1.603 - 9 * (x - 0.036) ** 2, 0.023, 0.0052),
        smoothstep(compute_height_above_hairline(points), -0.006, 0.006) * (1 - base_mesh.ears),
        goatee,
        np.maximum(jaw * not_lips - goatee, 0),
    )
    return np.column_stack(masks).astype(np.float32)


def sample_facial_colouring(
    rng: np.random.Generator,
    skin_tone: Colour,
    hair_colour: Colour,
    *,
    male: bool,
    complexion: bool = True,
    brows: bool = True,
) -> MeshComponent:
    """Return the skin component with facial vertex colours, which multiply `skin_tone`.

    Pass `complexion=False` if a texture already colours the lips, cheeks and eyelids, and
    `brows=False` if the eyebrows are a separate mesh.
    """
    # Shift towards brown, because short fair hair appears browner than long.
    hair_tint = np.array([0.85, 0.76, 0.76]) * hair_colour / skin_tone - 1
    lipstick = 0.0 if male else rng.random() ** 3
    beard = rng.uniform(0.2, 0.95) if male and rng.random() < 0.5 else 0.0
    colours: Float[np.ndarray, "9 3"] = np.array(
        [
            (1, 1, 1),
            np.array([-0.1, -0.28, -0.22]) - lipstick * np.array([0.05, 0.45, 0.35]),
            rng.random() * np.array([-0.01, -0.12, -0.1]),
            rng.uniform(0.5, 1.3) * np.array([-0.16, -0.2, -0.18]),
            np.full(3, -0.35 if male else -0.55),
            rng.uniform(0.6, 0.95) * (0.75 * hair_colour / skin_tone - 1),
            rng.uniform(0.1, 0.7) * hair_tint,
            beard * hair_tint,
            beard * hair_tint * (rng.random() < 0.8),
        ],
        np.float32,
    )
    colours[1:4] *= complexion
    colours[5] *= brows
    return replace(build_skin_component(), colours=_build_facial_masks() @ colours)


@functools.cache
def _build_eyeballs() -> tuple[MeshComponent, Texture]:
    template = TemplateSurface.from_faces(load_base_mesh().eye_faces)
    x, y, _ = template.points[template.faces].transpose(2, 0, 1)
    uv = 0.5 + np.dstack([abs(x) - _EYE_X_M, y - _EYE_Y_M]) / 0.032
    image = np.zeros((64, 64, 3), np.uint8)
    cv2.circle(image, (32, 32), 13, (255, 0, 0), -1, cv2.LINE_AA)
    cv2.circle(image, (32, 32), 5, (0, 255, 0), -1, cv2.LINE_AA)
    component = MeshComponent.from_arrays(template.basis, template.weights, template.faces, uv)
    return component, Texture.from_image(image)


def sample_eyes(rng: np.random.Generator) -> CharacterLayer:
    """Return the eyeball layer with a random iris colour."""
    component, texture = _build_eyeballs()
    colours = np.array([(0.74, 0.7, 0.67), sample_iris_colour(rng), (0.03, 0.03, 0.03), (0, 0, 0)])
    return component, Material(TintedTexture.from_palette(colours, texture), gloss=0.1)
