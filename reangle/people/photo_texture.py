"""The sources of each vertex's colour, given one photo and a prediction of the person's back."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy.spatial import KDTree

from reangle.body.skeleton import JOINTS, Pose, compute_joint_transforms
from reangle.geometry.cameras import transform_points
from reangle.people.garment_geometry import smoothstep
from reangle.people.rest_surface import RestSurface
from reangle.people.silhouettes import ProjectedMesh, Silhouette, sample_nearest
from reangle.people.texture_baking import (
    Projection,
    align_to_silhouette,
    compute_facing_weights,
    compute_visibility,
)
from reangle.rendering.rasteriser import rasterise

# For parts that are out of frame, and for skin if neither the face nor a hand is visible.
TROUSER_COLOUR, SHOE_COLOUR, SKIN_COLOUR = (58, 62, 74), (40, 38, 38), (176, 132, 108)

_EDGE_INSET_M = 0.008  # a cut-out's outermost pixels may have the background's colour
_FRONTAL_COSINE_RANGE = 0.7, 0.9  # over which the whole face comes to count as visible
_MAX_PART_DEPTH_M = 0.35  # at rest, from a visible point to the back of the same part
_MIN_VISIBLE_FRACTION = 0.05  # of a region's vertices, for it to count as observed
_MAX_SKIN_CHROMA_DISTANCE = 0.06  # between the face and a hand, in RGB over its sum
_OCCLUDER_RANGE_M = 0.22  # the largest error of a hand's or a foot's position in the image
# A colour is an outlier beyond both this distance from the median, in 8-bit RGB, and this multiple
# of the median distance.
_MIN_OUTLIER_DISTANCE, _OUTLIER_RATIO = 45.0, 2.0
_BAND_HEIGHT_M, _OUTLIER_MARGIN_M = 0.03, 0.03
_HAND_WINDOW_M, _FOOT_WINDOW_M = 0.09, 0.36  # a foot can hide the whole width of a leg
_CROWN_HEIGHT_M = 0.035


def build_photo_projections(
    surface: RestSurface,
    pose: Pose,
    silhouette: Silhouette,
    front: UInt8[np.ndarray, "s s 3"],
    back: UInt8[np.ndarray, "s s 3"],
) -> list[Projection]:
    """Return projections whose weights sum to at most 1.

    In order of precedence, a vertex has its colour in `front`, that of its left-right reflection,
    its colour in `back`, or a default. The images may have any resolution.
    """
    mesh, camera = surface.build_posed_mesh(pose), silhouette.camera
    projected = ProjectedMesh.from_mesh(mesh, camera)
    # The throat may show a chin or a beard, so it is projected as if rigid with the head.
    head_transform = compute_joint_transforms(surface.joints, pose)[JOINTS.index("head")]
    rigid_vertices = transform_points(head_transform, surface.mesh.vertices)
    rigid_pixels = camera.project(camera.transform_to_camera(rigid_vertices))[0]
    pixels = align_to_silhouette(surface, mesh, silhouette)
    pixels += surface.face_mask[:, None] * (rigid_pixels - pixels)
    insets = sample_nearest(silhouette.signed_distances, pixels) / projected.pixels_per_metre
    is_in_bounds = silhouette.is_in_bounds(pixels)
    validity = is_in_bounds * smoothstep(insets, 0, _EDGE_INSET_M)
    # Occlusion of the head is ignored: a misplaced hand or jaw must not erase part of the face.
    gaze_cosine = head_transform[:3, 2] @ -camera.world_to_camera[2, :3]
    visibility = np.max(
        [
            compute_visibility(surface, mesh, camera),
            surface.sum_weights("head") * compute_facing_weights(projected.cosines),
            surface.face_mask * smoothstep(gaze_cosine, *_FRONTAL_COSINE_RANGE),
        ],
        0,
    )
    pixels = (pixels + 0.5) * len(front) / camera.width - 0.5
    photo = Projection(front, pixels, validity * visibility)
    skin_colour = _estimate_skin_colour(surface, photo)
    fills = _build_fills(surface, photo, skin_colour, is_in_bounds)
    is_textured = (1 - surface.hand_mask) * ~_find_occluded_vertices(
        surface, projected, photo, skin_colour
    )
    photo = replace(photo, weights=is_textured * photo.weights)
    mirror = surface.mirror_indices
    reflection = Projection(front, pixels[mirror], photo.weights[mirror])

    # The predicted back resembles the front, so it is valid only behind a valid front.
    rest_vertices = surface.mesh.vertices
    foremost = mesh.faces[sample_nearest(rasterise([mesh], camera).face, projected.pixels), 0]
    distances = np.linalg.norm(rest_vertices[foremost] - rest_vertices, axis=1)
    back_weights = (
        (distances < _MAX_PART_DEPTH_M)
        * ~surface.is_covered
        * validity
        * photo.weights[foremost]
        * compute_facing_weights(-projected.cosines)
        * (1 - surface.sum_weights("head"))
        * (1 - surface.hand_mask)
    )
    behind = Projection(back, pixels, back_weights)
    behind_reflection = Projection(back, pixels[mirror], back_weights[mirror])

    remainders, projections = np.ones(len(pixels)), []
    for projection in (photo, reflection, behind, behind_reflection, *fills):
        projections.append(replace(projection, weights=remainders * projection.weights))
        remainders = remainders * (1 - projection.weights)
    return projections


def _estimate_skin_colour(surface: RestSurface, photo: Projection) -> Float[np.ndarray, "3"]:
    """Return the median colour of the hands where they have the face's hue, or else the face's."""
    face, hands = (_sample_region(photo, mask) for mask in (surface.face_mask, surface.hand_mask))
    if not len(face):
        return np.median(hands, 0) if len(hands) else np.array(SKIN_COLOUR)
    brightness = face.sum(1)
    face_colour = np.median(face[brightness >= np.median(brightness)], 0)  # not hair or shadow
    is_skin = _has_chroma(hands, face_colour)
    return np.median(hands[is_skin], 0) if 2 * is_skin.sum() > len(hands) else face_colour


def _sample_region(photo: Projection, mask: Float[np.ndarray, " v"]) -> Float[np.ndarray, "n 3"]:
    """Return the visible colours in `mask`, or none if too little of it is visible."""
    is_visible = photo.weights[mask > 0.9] > 0.5
    is_observed = is_visible.mean() > _MIN_VISIBLE_FRACTION
    return photo.sample_colours()[mask > 0.9][is_visible & is_observed]


def _has_chroma(
    colours: Float[np.ndarray, "n 3"], reference: Float[np.ndarray, "3"]
) -> Bool[np.ndarray, " n"]:
    errors = colours / (colours.sum(1, keepdims=True) + 1) - reference / (reference.sum() + 1)
    return np.linalg.norm(errors, axis=1) < _MAX_SKIN_CHROMA_DISTANCE


def _build_fills(
    surface: RestSurface,
    photo: Projection,
    skin_colour: Float[np.ndarray, "3"],
    is_in_bounds: Bool[np.ndarray, " v"],
) -> list[Projection]:
    """Return flat colours for the hands and the scalp, and for parts that the photo lacks."""
    heights = surface.mesh.vertices[:, 1]
    fills = [(skin_colour, surface.hand_mask)]
    if not len(_sample_region(photo, surface.face_mask)):
        fills.append((skin_colour, surface.face_mask))
    # From the front, short hair is only a rim, so it is sampled even at grazing angles.
    is_crown = (surface.scalp_mask > 0.9) & (heights > heights.max() - _CROWN_HEIGHT_M)
    if (is_crown := is_crown & is_in_bounds).any():
        fills.append((np.median(photo.sample_colours()[is_crown], 0), surface.scalp_mask))
    hip_height, knee_height, ankle_height = (
        surface.get_joint(f"left_{name}")[1] for name in ("hip", "knee", "ankle")
    )
    if not is_in_bounds[heights < ankle_height].any():
        fills.append((np.array(SHOE_COLOUR), smoothstep(heights - ankle_height, 0.04, 0)))
    if not is_in_bounds[heights < (hip_height + knee_height) / 2].any():
        fills.append((np.array(TROUSER_COLOUR), smoothstep(heights - hip_height, 0.09, 0.03)))
    return [Projection.from_colour(*fill) for fill in fills]


def _find_occluded_vertices(
    surface: RestSurface,
    projected: ProjectedMesh,
    photo: Projection,
    skin_colour: Float[np.ndarray, "3"],
) -> Bool[np.ndarray, " v"]:
    """Return the vertices of the trunk and legs that show a hand or a foot that the fit misplaced.

    Such a vertex is near a fitted hand or foot in the image, and its colour is an outlier among
    those at its height. On the trunk, which may have a print, it must also have the skin's hue.
    """
    vertices, colours = surface.mesh.vertices, photo.sample_colours()
    heights, positions = vertices[:, 1], projected.pixels / np.median(projected.pixels_per_metre)
    is_near_hand, is_near_foot = (
        KDTree(positions[mask > 0.9]).query(positions)[0] < _OCCLUDER_RANGE_M
        for mask in (surface.hand_mask, surface.sum_weights("ankle", "foot"))
    )
    is_near_foot &= heights > surface.get_joint("left_ankle")[1] + _OCCLUDER_RANGE_M
    is_leg = heights < surface.get_joint("left_hip")[1]
    is_below_chest = heights < surface.get_joint("spine3")[1]
    is_eligible = is_below_chest & (photo.weights > 0)
    is_outlier = is_near_hand & _find_outliers(colours, heights, is_eligible, _HAND_WINDOW_M)
    is_outlier |= is_near_foot & _find_outliers(colours, heights, is_eligible, _FOOT_WINDOW_M)
    is_outlier &= is_leg | _has_chroma(colours, skin_colour)
    return KDTree(vertices[is_outlier]).query(vertices)[0] < _OUTLIER_MARGIN_M


def _find_outliers(
    colours: Float[np.ndarray, "v 3"],
    heights: Float[np.ndarray, " v"],
    is_eligible: Bool[np.ndarray, " v"],
    window: float,
) -> Bool[np.ndarray, " v"]:
    """Return the eligible colours that are far from the median over `window` metres of height."""
    is_outlier, bands = np.zeros(len(colours), bool), heights // _BAND_HEIGHT_M
    for band in np.unique(bands[is_eligible]):
        is_reference = is_eligible & (abs(heights - (band + 0.5) * _BAND_HEIGHT_M) < window / 2)
        distances = np.linalg.norm(colours - np.median(colours[is_reference], 0), axis=1)
        threshold = max(_MIN_OUTLIER_DISTANCE, _OUTLIER_RATIO * np.median(distances[is_reference]))
        is_outlier |= is_eligible & (bands == band) & (distances > threshold)
    return is_outlier
