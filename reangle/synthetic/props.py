"""Procedural furniture and carried items, which act as occluders and distractors."""

import functools
import string

import cv2
import numpy as np
import trimesh
from jaxtyping import Float
from numpy.random import Generator
from numpy.typing import ArrayLike

from reangle.body.skeleton import JOINTS
from reangle.geometry.rotations import Matrix, axis_angle_to_matrix, build_orthonormal_frame
from reangle.people import palettes
from reangle.rendering.materials import Material, Texture, TintedTexture
from reangle.rendering.mesh import Mesh
from reangle.sampling import sample_weighted

Joints = Float[np.ndarray, "24 3"]

# Hard negatives: wood resembles skin, and office chairs resemble dark clothing.
PROP_PALETTE = {"18181b": 0.3, "404247": 0.08, "d9a877": 0.14, "96633c": 0.08, "e4e2de": 0.12}
PROP_PALETTE[palettes.RANDOM_COLOUR] = 1 - sum(PROP_PALETTE.values())
HELD_ITEM_PROBABILITY = 0.2
_HAND_JOINTS = [JOINTS.index("left_hand"), JOINTS.index("right_hand")]
_WRIST_JOINTS = [JOINTS.index("left_wrist"), JOINTS.index("right_wrist")]
_KNEE_JOINTS = [JOINTS.index("left_knee"), JOINTS.index("right_knee")]
_TRUNK_JOINTS = [
    JOINTS.index(name) for name in ("left_shoulder", "right_shoulder", "neck", "pelvis", "spine3")
]
_CARRIED_ITEM_WEIGHTS = {"backpack": 0.15, "bag": 0.5, "held": 0.35}
_QUAD_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
_PAPER_VARIANT_COUNT = 16
_FURNITURE_WEIGHTS = {"table": 0.25, "chair": 0.4, "box": 0.2, "low": 0.15}


class _PrimitiveBuilder:
    """Accumulates boxes into one mesh. Each is positioned in the frame set by `set_frame`."""

    def __init__(self) -> None:
        self.rotation, self.origin = np.eye(3), np.zeros(3)
        self._primitives: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._vertex_count = 0

    def set_frame(self, origin: ArrayLike, rotation: Matrix) -> None:
        self.origin, self.rotation = np.asarray(origin), rotation

    def add_box(
        self, centre: ArrayLike, half_size: ArrayLike, colour: ArrayLike, rounded: bool = False
    ) -> None:
        vertices, faces = _build_unit_box(rounded)
        vertices = (vertices * half_size + centre) @ self.rotation.T + self.origin
        self._primitives.append(
            (vertices, faces + self._vertex_count, np.full(vertices.shape, colour))
        )
        self._vertex_count += len(vertices)

    def build_meshes(self, gloss: float) -> list[Mesh]:
        if not self._primitives:
            return []
        vertices, faces, colours = map(np.concatenate, zip(*self._primitives, strict=True))
        geometry = vertices.astype(np.float32), faces.astype(np.int32)
        return [Mesh(*geometry, None, colours.astype(np.float32), Material(gloss=gloss))]


@functools.cache
def _build_unit_box(rounded: bool) -> tuple[np.ndarray, np.ndarray]:
    if rounded:
        sphere = trimesh.creation.icosphere(1)
        vertices = np.sign(sphere.vertices) * np.sqrt(abs(np.array(sphere.vertices)))
        return vertices, np.array(sphere.faces)
    vertices = np.array(trimesh.creation.box((2, 2, 2)).triangles).reshape(-1, 3)
    return vertices, np.arange(36).reshape(-1, 3)


def sample_props(joints: Joints, rng: Generator) -> list[Mesh]:
    """Sample furniture and held items around a person at the origin who faces +z."""
    builder, papers = _PrimitiveBuilder(), []
    if 0.38 < joints[0, 1] < 0.7 and joints[_KNEE_JOINTS, 2].min() > 0.25 and rng.random() < 0.8:
        builder.set_frame((0, 0, 0.05), np.eye(3))
        _add_chair(builder, joints[0, 1] - 0.13, rng)
    for _ in range(rng.integers(13)):
        furniture_type = sample_weighted(rng, _FURNITURE_WEIGHTS)
        distance, azimuth = 0.55 + 1.8 * rng.random() ** 1.5, rng.normal(0, 1.3)
        position = distance * np.array([np.sin(azimuth), 0, np.cos(azimuth)])
        half_size = (
            rng.uniform((0.3, 0.22), (0.8, 0.45))
            if furniture_type == "table"
            else np.array([0.3, 0.3])
        )
        builder.set_frame(position, axis_angle_to_matrix((0, rng.uniform(0, 2 * np.pi), 0)))
        below_waist = (joints[joints[:, 1] < 1] - position) @ builder.rotation
        if (abs(below_waist[:, ::2]) < half_size + 0.1).all(1).any():
            continue
        if furniture_type == "table":
            papers += _add_table(builder, half_size, rng)
        elif furniture_type == "chair":
            _add_chair(builder, rng.uniform(0.42, 0.5), rng)
        else:
            box_half_size = rng.uniform(0.03, (0.28, 0.4 if furniture_type == "box" else 0.1, 0.28))
            colour = palettes.sample_colour(rng, PROP_PALETTE)
            builder.add_box((0, box_half_size[1], 0), box_half_size, colour, rng.random() < 0.5)
    if rng.random() < HELD_ITEM_PROBABILITY:
        papers += _add_held_item(builder, joints, rng)
    return builder.build_meshes(gloss=0.25 * rng.random() ** 3) + papers


def sample_carried_item(joints: Joints, rng: Generator) -> list[Mesh]:
    """Sample a backpack, a bag that hangs from one hand, or a handheld item."""
    builder, colour, papers = _PrimitiveBuilder(), palettes.sample_colour(rng, PROP_PALETTE), []
    item_type = sample_weighted(rng, _CARRIED_ITEM_WEIGHTS)
    if item_type == "backpack":
        left, right, neck, pelvis, chest = joints[_TRUNK_JOINTS]
        builder.set_frame(chest, build_orthonormal_frame(left - right, neck - pelvis))
        half_size = rng.uniform((0.11, 0.14, 0.05), (0.17, 0.24, 0.11))
        builder.add_box((0, -0.02, -0.1 - half_size[2]), half_size, colour, rounded=True)
    elif item_type == "bag":
        half_size = rng.uniform((0.03, 0.08, 0.1), (0.09, 0.18, 0.22))
        handle_half_length = rng.uniform(0.02, 0.08)
        builder.set_frame(
            joints[rng.choice(_HAND_JOINTS)], axis_angle_to_matrix((0, rng.normal(0, 0.6), 0))
        )
        builder.add_box((0, -handle_half_length, 0), (0.008, handle_half_length, 0.015), colour)
        builder.add_box(
            (0, -2 * handle_half_length - 0.9 * half_size[1], 0),
            half_size,
            colour,
            rounded=rng.random() < 0.7,
        )
    else:
        papers = _add_held_item(builder, joints, rng)
    return builder.build_meshes(gloss=0.1 * rng.random() ** 3) + papers


def _add_legs(
    builder: _PrimitiveBuilder, half_size: ArrayLike, height: float, rng: Generator
) -> None:
    colour, width = palettes.sample_colour(rng, PROP_PALETTE), rng.uniform(0.008, 0.025)
    for x, z in _QUAD_CORNERS * half_size * 0.9:
        builder.add_box((x, height / 2, z), (width, height / 2, width), colour)


def _add_chair(builder: _PrimitiveBuilder, height: float, rng: Generator) -> None:
    colour, rounded = palettes.sample_colour(rng, PROP_PALETTE), rng.random() < 0.7
    width = rng.uniform(0.2, 0.35) if rng.random() < 0.7 else rng.uniform(0.3, 0.8)
    builder.add_box((0, height - 0.03, 0), (width, 0.035, 0.23), colour, rounded)
    builder.add_box(
        (0, height + 0.28, -0.27), (width, rng.uniform(0.1, 0.24), 0.035), colour, rounded
    )
    _add_legs(builder, (width, 0.22), height - 0.05, rng)


def _add_table(
    builder: _PrimitiveBuilder, half_size: Float[np.ndarray, "2"], rng: Generator
) -> list[Mesh]:
    height = rng.uniform(0.45, 0.8)
    colour = palettes.sample_colour(rng, PROP_PALETTE)
    builder.add_box((0, height, 0), (half_size[0], 0.015, half_size[1]), colour)
    _add_legs(builder, half_size, height, rng)
    if rng.random() < 0.5:
        return []
    x, z = rng.uniform(-0.5, 0.5, 2) * half_size
    centre = builder.origin + builder.rotation @ (x, height + 0.02, z)
    return [
        _sample_paper_mesh(
            centre,
            axis_angle_to_matrix((0, rng.uniform(0, np.pi), 0)),
            rng.uniform(0.1, 0.2, 2),
            rng,
        )
    ]


def _add_held_item(builder: _PrimitiveBuilder, joints: Joints, rng: Generator) -> list[Mesh]:
    """Return a sheet of paper if the hands are close together; otherwise add a box to one hand."""
    hands, side = joints[_HAND_JOINTS], rng.integers(2)
    if np.linalg.norm(hands[0] - hands[1]) < 0.55 and hands[:, 2].min() > 0.15:
        half_size = rng.uniform(0.08, 0.27, 2)
        tilt = axis_angle_to_matrix(rng.normal((-0.4, 0, 0), 0.3))
        return [
            _sample_paper_mesh(
                hands.mean(0) + tilt @ (0, -0.03, 0.6 * half_size[1]), tilt, half_size, rng
            )
        ]
    builder.set_frame(
        hands[side],
        build_orthonormal_frame(hands[side] - joints[_WRIST_JOINTS[side]], rng.normal(size=3)),
    )
    box_half_size = rng.uniform((0.03, 0.01, 0.03), (0.1, 0.05, 0.15))
    colour = palettes.sample_colour(rng, PROP_PALETTE)
    builder.add_box((box_half_size[0], 0.02, 0), box_half_size, colour, rng.random() < 0.5)
    return []


def _sample_paper_mesh(
    centre: np.ndarray, rotation: Matrix, half_size: np.ndarray, rng: Generator
) -> Mesh:
    vertices = (_QUAD_CORNERS * half_size) @ rotation.T[::2] + centre
    faces = np.array([[0, 2, 1], [0, 3, 2]], np.int32)
    base = TintedTexture.from_colour(
        np.full(3, rng.uniform(0.7, 1.2)),
        _build_paper_texture(int(rng.integers(_PAPER_VARIANT_COUNT))),
    )
    uv = (_QUAD_CORNERS[faces] + 1) / np.float32(2)
    return Mesh(vertices.astype(np.float32), faces, uv.astype(np.float32), material=Material(base))


@functools.cache
def _build_paper_texture(variant: int) -> Texture:
    """Return a printed-page texture of random text lines and images, seeded by `variant`."""
    rng, page = np.random.default_rng(variant), np.full((256, 256, 3), 240, np.uint8)
    row = 0
    while row < len(page):
        font_scale = float(rng.choice([0.25, 0.25, 0.35, 0.9]))
        row += int(30 * font_scale)
        text = "".join(rng.choice(list(string.ascii_letters + 10 * " "), 60))
        cv2.putText(
            page, text, (8, row), cv2.FONT_HERSHEY_COMPLEX, font_scale, (30,) * 3, 1, cv2.LINE_AA
        )
    for _ in range(rng.integers(6)):
        (x, y), (width, height) = rng.integers(5, 170, 2), rng.integers(25, 140, 2)
        region = page[y : y + height, x : x + width]
        noise = rng.uniform(0, 220, (*rng.integers(2, 14, 2), 1)) + rng.normal(0, 20, 3)
        noise += rng.normal(0, 15, noise.shape)
        region[:] = cv2.resize(noise, region.shape[1::-1]).clip(0, 255)
    return Texture.from_image(page)
