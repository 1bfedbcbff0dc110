"""Clothes and hair as smooth, bounded offsets from the Body, fitted to silhouettes.

The mesh keeps the Body's connectivity and skinning weights, so limbs that touch in an image are
separate in the result, whatever the errors of the pose.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from reangle.body.model import Shape
from reangle.body.skeleton import Pose
from reangle.people.garment_geometry import smoothstep
from reangle.people.rest_surface import RestSurface
from reangle.people.silhouettes import Silhouette
from reangle.people.skirt_fit import attach_skirt, measure_skirt

_DEFAULT_OFFSET_M = 0.008  # where no silhouette constrains the surface
# The minimum and maximum offset in metres, by the suffixes of the joints that a vertex follows.
_OFFSET_RANGES_M = {
    ("pelvis", "spine1", "spine2", "spine3"): (-0.015, 0.09),
    ("hip", "knee"): (-0.008, 0.06),
    ("ankle", "foot"): (0.003, 0.015),
    ("collar", "neck", "head"): (-0.003, 0.06),
    ("shoulder", "elbow"): (-0.005, 0.04),
    ("wrist", "hand"): (0.0, 0.02),
}
_CONTOUR_CONFIDENCE = 0.05
_OUTLIER_SCALE_M = 0.015
_ITERATION_COUNT = 3


def fit_clothed_surface(shape: Shape, pose: Pose, silhouettes: Sequence[Silhouette]) -> RestSurface:
    """Return the rest surface whose outline in `pose` is close to all of `silhouettes`."""
    surface = RestSurface.from_shape(shape)
    skirt = measure_skirt(surface, pose, silhouettes)
    heights = surface.mesh.vertices[:, 1]
    is_covered = (heights > skirt.hem_height - 0.03) & (heights < skirt.top_height) if skirt else 0
    offsets = _fit_offsets(surface, pose, silhouettes, np.zeros(len(heights)) + is_covered)
    surface = _offset_surface(surface, offsets)
    return attach_skirt(surface, skirt) if skirt else surface


def _fit_offsets(
    surface: RestSurface,
    pose: Pose,
    silhouettes: Sequence[Silhouette],
    is_covered: Float[np.ndarray, " v"],
) -> Float[np.ndarray, " v"]:
    """Return each vertex's offset along its normal, in metres. Covered vertices are not fitted.

    The result is symmetric and nearly constant around a limb, so a misplaced limb's positive and
    negative contour distances cancel.
    """
    mesh = surface.build_posed_mesh(pose)
    contours = [silhouette.match_contour(mesh) for silhouette in silhouettes]
    indices = np.concatenate([contour.indices for contour in contours])
    distances = np.concatenate([contour.distances for contour in contours])
    indices, distances = np.r_[indices, surface.mirror_indices[indices]], np.tile(distances, 2)
    is_free = (1 - surface.hand_mask) * (1 - is_covered)
    prior_confidences = 1e-4 + 0.3 * surface.face_mask
    prior_offsets = _DEFAULT_OFFSET_M * (1 - surface.face_mask)
    weights = base_weights = _CONTOUR_CONFIDENCE * is_free[indices]
    for _ in range(_ITERATION_COUNT):
        confidences = prior_confidences + np.bincount(indices, weights, len(is_free))
        sums = prior_confidences * prior_offsets
        sums += np.bincount(indices, weights * distances, len(is_free))
        offsets = surface.interpolate_values((sums / confidences)[:, None], confidences)[:, 0]
        weights = base_weights / np.hypot(1, (distances - offsets[indices]) / _OUTLIER_SCALE_M)
    lower, upper = sum(
        np.outer(limits, surface.sum_weights(*suffixes))
        for suffixes, limits in _OFFSET_RANGES_M.items()
    )
    return offsets.clip(lower, upper) * (1 - surface.hand_mask)


def _offset_surface(surface: RestSurface, offsets: Float[np.ndarray, " v"]) -> RestSurface:
    """Displace the vertices along smoothed normals, keeping the legs apart and above the ground."""
    vertices = surface.mesh.vertices
    displacements = offsets[:, None] * surface.mesh.compute_normals()
    # Smoothing prevents folds in concave regions such as the armpits.
    confidences = 0.3 + 100 * surface.hand_mask
    displaced = vertices + surface.interpolate_values(displacements, confidences)
    hip_height = surface.get_joint("left_hip")[1]
    is_leg = smoothstep(vertices[:, 1], hip_height, hip_height - 0.08)
    lateral = np.sign(vertices[:, 0]) * displaced[:, 0]
    displaced[:, 0] += (
        is_leg * np.sign(vertices[:, 0]) * (0.25 * abs(vertices[:, 0]) - lateral).clip(0)
    )
    displaced[:, 1] = np.maximum(displaced[:, 1], 0.2 * vertices[:, 1].clip(0))
    return surface.replace_vertices(displaced)
