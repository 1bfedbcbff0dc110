"""Segmentation of a character's faces into skin and garments, which often share one texture."""

from dataclasses import replace

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int

from reangle.body.skeleton import JOINTS
from reangle.body.skinning import Skin
from reangle.geometry.connectivity import label_face_components
from reangle.motion.posture import NECK_JOINTS
from reangle.people.character import Character, Part
from reangle.rendering.mesh import Mesh

_SKIN_LABEL, _TOP_LABEL, _BOTTOM_LABEL = range(3)
# Threshold of `_compute_skin_colour_distance` on the neck and limbs; it is 1 elsewhere.
_SKIN_DISTANCE_TOLERANCE = 1.8


def _find_joints_by_suffix(*suffixes: str) -> list[int]:
    return [joint for joint, name in enumerate(JOINTS) if name.endswith(suffixes)]


_HAND_JOINTS, _CHEST_JOINTS, _THIGH_JOINTS = (
    _find_joints_by_suffix("wrist"),
    _find_joints_by_suffix("spine2", "spine3"),
    _find_joints_by_suffix("hip"),
)
_EXTREMITY_JOINTS = _find_joints_by_suffix("wrist", "head", "foot")
_TORSO_JOINTS = _find_joints_by_suffix("pelvis", "spine1", "spine2", "spine3", "collar")


def compute_face_colours(mesh: Mesh, faces: slice = slice(None)) -> Float[np.ndarray, "f 3"]:
    """Return the base colour, from 0 to 1, at the UV centroid of each face in `faces`."""
    base, corners = mesh.material.base, mesh.faces[faces]
    uv = np.zeros((len(corners), 2)) if mesh.uv is None else mesh.uv[faces].mean(1)
    texels = base.texture.sample_nearest(uv, base.wrap)[:, :3]
    colours = texels @ base.tint[:, :3].T + base.tint[:, 3]
    return colours if mesh.colours is None else colours * mesh.colours[corners[:, 0]]


def segment_garments(character: Character) -> Character:
    """Split the parts of `character` into skin and the garments "top" and "bottom", or "suit"."""
    colours = [compute_face_colours(part.mesh) for part in character.parts]
    dominant_joints = [_get_dominant_joints(part) for part in character.parts]
    all_colours, all_joints = np.concatenate(colours), np.concatenate(dominant_joints)
    samples = [
        all_colours[np.isin(all_joints, joints)]
        for joints in (_HAND_JOINTS, _CHEST_JOINTS, _THIGH_JOINTS)
    ]
    if not all(map(len, samples)):
        return character
    palette = np.array([np.median(sample, axis=0) for sample in samples])
    # A top and a bottom of the same colour (a suit or a dress) form one garment.
    is_one_garment = np.abs(palette[_TOP_LABEL] - palette[_BOTTOM_LABEL]).max() < 0.08
    garment_names = np.array(("", "suit", "suit") if is_one_garment else ("", "top", "bottom"))
    skin_distances = _compute_skin_colour_distance(palette, palette[_SKIN_LABEL])
    garment_names[skin_distances < _SKIN_DISTANCE_TOLERANCE] = ""  # indistinguishable from skin
    parts = []
    for part, face_colours, face_joints in zip(
        character.parts, colours, dominant_joints, strict=True
    ):
        labels = _classify_faces(part.mesh, face_colours, face_joints, palette, character.joints)
        face_garments = garment_names[labels]
        if (
            np.isin(face_joints, _EXTREMITY_JOINTS).mean() > 0.6
            and (face_garments != "").mean() < 0.1
        ):
            parts.append(part)  # shoulder-length hair is not a garment
        else:
            parts += [
                _extract_faces(part, face_garments == name, str(name))
                for name in np.unique(face_garments)
            ]
    return replace(character, parts=tuple(parts))


def _compute_skin_colour_distance(
    colours: Float[np.ndarray, "n 3"], skin_colour: Float[np.ndarray, "3"]
) -> np.ndarray:
    """Return a distance that is below 1 for skin, tolerating brightness more than hue changes."""
    brightness = colours @ skin_colour / (skin_colour @ skin_colour + 1e-6)
    chroma_error = np.linalg.norm(colours - brightness[:, None] * skin_colour, axis=-1)
    return np.maximum(
        chroma_error / (0.02 + 0.07 * np.linalg.norm(skin_colour)), np.abs(brightness - 1) / 0.35
    )


def _get_dominant_joints(part: Part) -> Int[np.ndarray, "f"]:
    assert part.skin
    return part.skin.joints[part.mesh.faces[:, 0], 0]


def _classify_faces(
    mesh: Mesh,
    colours: Float[np.ndarray, "f 3"],
    dominant_joints: Int[np.ndarray, "f"],
    palette: Float[np.ndarray, "3 3"],
    joints: Float[np.ndarray, "24 3"],
) -> Int[np.ndarray, "f"]:
    heights = mesh.vertices[mesh.faces, 1].mean(1)
    hip_y, knee_y = (joints[JOINTS.index(name), 1] for name in ("left_hip", "left_knee"))
    skin_distance, top_distance, bottom_distance = np.linalg.norm(
        colours[:, None] - palette, axis=-1
    ).T
    is_top = np.where(
        np.abs(heights / hip_y - 1.05) < 0.17, top_distance < bottom_distance, heights > hip_y
    )

    is_bare_limb = ~np.isin(dominant_joints, _TORSO_JOINTS) & (
        skin_distance < np.where(is_top, top_distance, bottom_distance)
    )
    is_neck = np.isin(dominant_joints, _find_joints_by_suffix("neck"))
    is_skin = _compute_skin_colour_distance(colours, palette[_SKIN_LABEL]) < np.where(
        is_bare_limb | is_neck, _SKIN_DISTANCE_TOLERANCE, 1
    )
    is_skin |= np.isin(dominant_joints, _EXTREMITY_JOINTS) | (
        is_neck & (heights > joints[NECK_JOINTS, 1] @ (0.6, 0.4))
    )

    islands = _label_uv_islands(mesh)
    is_shoe = np.bincount(islands, heights > 0.85 * knee_y)[islands] == 0
    is_skin = _apply_majority_filter(mesh, is_skin, iterations=1) | is_shoe
    return np.where(
        is_skin,
        _SKIN_LABEL,
        np.where(_apply_majority_filter(mesh, is_top, iterations=4), _TOP_LABEL, _BOTTOM_LABEL),
    )


def _build_incidence_matrix(corners: Int[np.ndarray, "f 3"]) -> scipy.sparse.csr_array:
    rows = np.repeat(np.arange(len(corners)), 3)
    return scipy.sparse.csr_array((np.ones(len(rows)), (rows, corners.ravel())))


def _apply_majority_filter(
    mesh: Mesh, labels: Bool[np.ndarray, "f"], iterations: int
) -> Bool[np.ndarray, "f"]:
    """Smooth `labels` by a vote of adjacent faces, which removes details such as buttons."""
    incidence = _build_incidence_matrix(mesh.faces)
    for _ in range(iterations):
        signs = 2.0 * labels - 1
        labels = incidence @ (incidence.T @ signs) + signs > 0
    return labels


def _label_uv_islands(mesh: Mesh) -> Int[np.ndarray, "f"]:
    """Return the index of each face's UV island."""
    corners = mesh.faces
    if mesh.uv is not None:
        keys = np.column_stack([mesh.faces.ravel(), mesh.uv.reshape(-1, 2)])
        corners = np.unique(keys, axis=0, return_inverse=True)[1].reshape(-1, 3)
    return label_face_components(corners)


def _extract_faces(part: Part, face_mask: np.ndarray, garment: str) -> Part:
    assert part.skin
    mesh = part.mesh
    vertex_indices, faces = np.unique(mesh.faces[face_mask], return_inverse=True)
    mesh = Mesh(
        mesh.vertices[vertex_indices],
        faces.reshape(-1, 3).astype(np.int32),
        None if mesh.uv is None else mesh.uv[face_mask],
        None if mesh.colours is None else mesh.colours[vertex_indices],
        mesh.material,
    )
    return Part(
        mesh, Skin(part.skin.joints[vertex_indices], part.skin.weights[vertex_indices]), garment
    )
