"""Augmentation of a rigged character's proportions and garment colours."""

import colorsys
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from reangle.body.skeleton import JOINTS, PARENTS, accumulate_offsets
from reangle.motion.bones import ANKLE_JOINTS
from reangle.people.character import Character, Part
from reangle.people.garment_segmentation import compute_face_colours
from reangle.rendering.mesh import Mesh

_RECOLOUR_PROBABILITY = 0.75  # per garment
_REGION_SUFFIXES = (
    ("hip", "knee"),
    ("shoulder", "elbow"),
    ("head",),
    ("ankle", "foot", "wrist", "hand"),
)
# Each joint's region index: leg, arm, head, extremity, or otherwise torso.
_JOINT_REGIONS = [
    next(
        (i for i, suffixes in enumerate(_REGION_SUFFIXES) if name.endswith(suffixes)),
        len(_REGION_SUFFIXES),
    )
    for name in JOINTS
]


def varied(character: Character, rng: Generator) -> Character:
    """Return `character` with random height, girth, limb lengths and garment colours.

    A rigid character is returned unchanged.
    """
    if character.is_rigid:
        return character
    transforms, joints = _sample_proportions(character.joints, rng)
    colour_transforms: dict[str, np.ndarray | None] = {"": None}
    parts = []
    for part in character.parts:
        assert part.skin
        mesh = replace(
            part.mesh, vertices=part.skin.deform_vertices(part.mesh.vertices, transforms)
        )
        if part.garment not in colour_transforms:
            colour_transforms[part.garment] = (
                _sample_colour_transform(mesh, part.garment, rng)
                if rng.random() < _RECOLOUR_PROBABILITY
                else None
            )
        if (colour_transform := colour_transforms[part.garment]) is not None:
            tint = colour_transform[:, :3] @ mesh.material.base.tint
            tint[:, 3] += colour_transform[:, 3]
            base = replace(mesh.material.base, tint=tint.astype(np.float32))
            mesh = replace(mesh, material=replace(mesh.material, base=base))
        parts.append(Part(mesh, part.skin, part.garment))
    return Character(tuple(parts), joints, character.to_body)


def _sample_proportions(
    rest_joints: Float[np.ndarray, "24 3"], rng: Generator
) -> tuple[Float[np.ndarray, "24 4 4"], Float[np.ndarray, "24 3"]]:
    """Sample per-bone scales, and return the skinning transforms and the new rest joints.

    Scaling is along the world axes, which equal each bone's local axes in the rest pose.
    """
    global_scale, leg, arm, torso, head, width, depth = rng.uniform(
        (0.94, 0.95, 0.96, 0.96, 0.96, 0.96, 0.95), (1.06, 1.05, 1.04, 1.04, 1.04, 1.04, 1.05)
    )
    girth = rng.triangular(0.88, 0.98, 1.22)
    scales = [
        (girth, leg, girth),
        (arm, girth, girth),
        (head * girth**0.3, head, head),
        (1, 1, 1),
        (width * girth**0.75, torso, depth * girth**1.15),
    ]
    scale = global_scale * np.array(scales)[_JOINT_REGIONS]
    bone_offsets = scale[PARENTS[1:], :] * (rest_joints[1:] - rest_joints[PARENTS[1:], :])
    joints = accumulate_offsets(np.vstack([rest_joints[:1], bone_offsets]))
    joints[:, 1] += global_scale * rest_joints[ANKLE_JOINTS[0], 1] - joints[ANKLE_JOINTS[0], 1]
    transforms = np.tile(np.eye(4), (len(JOINTS), 1, 1))
    transforms[:, :3, :3] *= scale[:, None]
    transforms[:, :3, 3] = joints - scale * rest_joints
    return transforms, joints


def _sample_colour_transform(mesh: Mesh, garment: str, rng: Generator) -> Float[np.ndarray, "3 4"]:
    """Sample an affine colour map that changes the median colour but preserves folds and seams."""
    colours = compute_face_colours(mesh, slice(None, None, len(mesh.faces) // 32 + 1))
    median = np.sort(colours, axis=0)[len(colours) // 2]
    hue, saturation, value = rng.random(3)
    max_saturation = 0.85 if garment == "top" else 0.55  # tops are the most saturated
    value = 0.1 + 0.82 * value ** (0.8 / max_saturation)
    target = np.array(colorsys.hsv_to_rgb(hue, max_saturation * saturation**1.5, value))
    # Limit the gain so that white and black details stay in range after the mapping.
    max_gain = min(
        (1.05 - target.max()) / (1.05 - median.max()), (target.mean() + 0.1) / (median.mean() + 0.1)
    )
    contrast = min(max(max_gain, 0.4), 1.2) * (0.5 * np.eye(3) + 0.5 / 3)
    return np.column_stack([contrast, target - contrast @ median])
