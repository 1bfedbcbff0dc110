"""Projection of images onto a skinned surface, and baking of the result into its texture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import scipy.sparse
from jaxtyping import Float, UInt8
from scipy.ndimage import distance_transform_edt

from reangle.geometry.cameras import Pinhole
from reangle.people.character import Character
from reangle.people.garment_geometry import smoothstep
from reangle.people.rest_surface import RestSurface
from reangle.people.silhouettes import ProjectedMesh, Silhouette, sample_nearest
from reangle.rendering.materials import Material, Texture, TintedTexture
from reangle.rendering.mesh import Mesh
from reangle.rendering.rasteriser import rasterise

_DEPTH_TOLERANCE_M = 0.012
_COSINE_RANGE = 0.15, 0.45  # over which a surface's weight rises as it turns towards the camera
# A part's colours may be this far outside its fitted outline, which is least accurate for hands.
_OCCLUDER_MARGIN_M, _HAND_MARGIN_M = 0.02, 0.045
_MIN_OCCLUDER_DISTANCE_M = 0.2  # in the rest pose; a nearer point belongs to the same part
_MARGIN_DIRECTIONS = np.array([(np.cos(a), np.sin(a)) for a in np.arange(8) * np.pi / 4])
_COLOUR_CONFIDENCE = 2.0


@dataclass(frozen=True)
class Projection:
    """An image, with each vertex's position in it and the image's weight in that vertex's colour."""

    image: UInt8[np.ndarray, "h w 3"]
    pixels: Float[np.ndarray, "v 2"]
    weights: Float[np.ndarray, " v"]

    def sample_colours(self) -> Float[np.ndarray, "v 3"]:
        """Return the image's colour at each vertex, from 0 to 255."""
        return sample_nearest(self.image, self.pixels).astype(float)


def align_to_silhouette(
    surface: RestSurface, mesh: Mesh, silhouette: Silhouette
) -> Float[np.ndarray, "v 2"]:
    """Project the posed `mesh`, with a smooth warp that moves its outline onto the silhouette's."""
    contour, count = silhouette.match_contour(mesh), len(mesh.vertices)
    offsets, confidences = np.zeros((count, 2)), np.full(count, 1e-4)
    offsets[contour.indices], confidences[contour.indices] = contour.offsets, 0.3
    confidences += 0.05 * surface.face_mask  # a hairstyle's outline must not distort the face
    pixels = ProjectedMesh.from_mesh(mesh, silhouette.camera).pixels
    return pixels + surface.interpolate_values(offsets, confidences)


def compute_visibility(
    surface: RestSurface, mesh: Mesh, camera: Pinhole
) -> Float[np.ndarray, " v"]:
    """Return the confidence, from 0 to 1, that `camera` sees each vertex of the posed `mesh`.

    It falls at grazing angles, and near the outline of another part that is nearer to the camera.
    """
    projected, fragments = ProjectedMesh.from_mesh(mesh, camera), rasterise([mesh], camera)
    depths, rest_vertices = projected.depths, surface.mesh.vertices
    tolerances = _DEPTH_TOLERANCE_M + 2 / projected.pixels_per_metre
    is_visible = sample_nearest(fragments.depth, projected.pixels) > depths - tolerances
    for margin, occluder_mask, depth_bias in (
        (_OCCLUDER_MARGIN_M, np.ones(len(depths)), -_DEPTH_TOLERANCE_M),
        (_OCCLUDER_MARGIN_M, surface.hand_mask, _HAND_MARGIN_M),
        (_HAND_MARGIN_M, surface.hand_mask, _HAND_MARGIN_M),
    ):
        radii = margin * projected.pixels_per_metre[:, None, None]
        neighbours = projected.pixels[:, None] + radii * _MARGIN_DIRECTIONS
        occluders = mesh.faces[sample_nearest(fragments.face, neighbours), 0]
        rest_distances = np.linalg.norm(rest_vertices[occluders] - rest_vertices[:, None], axis=2)
        is_visible &= ~(
            (sample_nearest(fragments.depth, neighbours) < depths[:, None] + depth_bias)
            & (rest_distances > _MIN_OCCLUDER_DISTANCE_M)
            & (occluder_mask[occluders] > 0.5)
        ).any(1)
    return is_visible * smoothstep(projected.cosines, *_COSINE_RANGE)


def bake_character(surface: RestSurface, projections: Sequence[Projection], size: int) -> Character:
    """Return `surface` with a texture of `size` pixels a side that blends `projections`.

    Where their weights sum to less than 1, the rest is interpolated from the surrounding colours.
    """
    totals = np.sum([projection.weights for projection in projections], 0)
    colour_sums = np.sum([p.weights[:, None] * p.sample_colours() for p in projections], 0)
    inpainted = surface.interpolate_values(
        colour_sums / totals[:, None].clip(1e-6), _COLOUR_CONFIDENCE * totals.clip(0, 1) ** 2
    )
    interpolation, texel_indices = _build_texel_interpolation(surface.mesh, size)
    remainders = (1 - totals).clip(0).astype(np.float32)
    weight_sums = interpolation @ remainders
    colours = (interpolation @ inpainted) * weight_sums[:, None]
    for projection in projections:
        weights = interpolation @ projection.weights.astype(np.float32)
        texels = np.flatnonzero(weights > 1e-3)
        pixels = interpolation[texels] @ projection.pixels.astype(np.float32)
        colours[texels] += weights[texels, None] * _sample_bicubic(projection.image, pixels)
        weight_sums[texels] += weights[texels]
    image = np.rint(colours / weight_sums[:, None]).clip(0, 255).astype(np.uint8)[texel_indices]
    material = Material(TintedTexture(Texture.from_image(image, size)))
    return replace(surface, mesh=replace(surface.mesh, material=material)).character


def _build_texel_interpolation(mesh: Mesh, size: int) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """Return the matrix from vertex values to covered texels, and each texel's nearest row."""
    assert mesh.uv is not None
    corners = np.dstack([mesh.uv - 0.5, np.ones(mesh.faces.shape)]).astype(np.float32)
    corner_indices = np.arange(mesh.faces.size, dtype=np.int32).reshape(-1, 3)
    fragments = rasterise(
        [Mesh(corners.reshape(-1, 3), corner_indices)], Pinhole.from_focal(size, size, np.eye(4))
    )
    mask = fragments.mask
    barycentrics, columns = fragments.barycentrics[mask], mesh.faces[fragments.face[mask]]
    interpolation = scipy.sparse.csr_array(
        (barycentrics.ravel(), columns.ravel(), np.arange(0, columns.size + 1, 3)),
        (len(columns), len(mesh.vertices)),
    )
    nearest = distance_transform_edt(~mask, return_distances=False, return_indices=True)
    return interpolation, (mask.cumsum().reshape(mask.shape) - 1)[*nearest]


def _sample_bicubic(
    image: UInt8[np.ndarray, "h w 3"], pixels: Float[np.ndarray, "n 2"]
) -> UInt8[np.ndarray, "n 3"]:
    row_length = 1024  # OpenCV limits each side of a map to 32,767
    grid = np.resize(pixels, (len(pixels) // row_length + 1, row_length, 2))
    samples = cv2.remap(image, grid, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return samples.reshape(-1, 3)[: len(pixels)]
