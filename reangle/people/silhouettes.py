"""A person's silhouette in a calibrated image, and its distance from a mesh's contour."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from reangle.geometry.cameras import Pinhole
from reangle.geometry.rotations import normalise_vectors
from reangle.rendering.mesh import Mesh
from reangle.rendering.rasteriser import rasterise

_SEARCH_OFFSETS_M = np.arange(-0.06, 0.14, 0.003)  # along a contour's outward normal
_MAX_CONTOUR_COSINE = 0.3  # between a contour vertex's normal and its ray
_CONTOUR_TOLERANCE_M = 0.008


def sample_nearest(image: np.ndarray, pixels: Float[np.ndarray, "*n 2"]) -> np.ndarray:
    """Return the pixel of `image` nearest to each (x, y), clamped to the image."""
    x, y = np.moveaxis(np.rint(pixels).astype(int), -1, 0)
    return image[y.clip(0, image.shape[0] - 1), x.clip(0, image.shape[1] - 1)]


@dataclass(frozen=True)
class ProjectedMesh:
    """A mesh's vertices as a camera sees them."""

    pixels: Float[np.ndarray, "v 2"]
    depths: Float[np.ndarray, " v"]
    pixels_per_metre: Float[np.ndarray, " v"]
    cosines: Float[np.ndarray, " v"]  # between the normal and the direction to the camera
    normals: Float[np.ndarray, "v 2"]  # unit vectors in the image plane

    @staticmethod
    def from_mesh(mesh: Mesh, camera: Pinhole) -> "ProjectedMesh":
        """Project `mesh`, which is in world coordinates."""
        points = camera.transform_to_camera(mesh.vertices)
        normals = mesh.compute_normals() @ camera.world_to_camera[:3, :3].T
        return ProjectedMesh(
            camera.project(points)[0],
            points[:, 2],
            camera.focal[0] / points[:, 2].clip(0.01),
            -np.vecdot(normals, normalise_vectors(points)),
            normalise_vectors(normals[:, :2]),
        )


@dataclass(frozen=True)
class Contour:
    """The vertices on a mesh's outline for which a silhouette's boundary is in range."""

    indices: Int[np.ndarray, " n"]
    distances: Float[np.ndarray, " n"]  # to the boundary in metres, positive outwards
    offsets: Float[np.ndarray, "n 2"]  # to the boundary in pixels


@dataclass(frozen=True)
class Silhouette:
    """A person's mask. Outside `bounds` it is unknown, because the frame cuts the person off."""

    camera: Pinhole
    mask: Bool[np.ndarray, "h w"]
    # the minimum and maximum (x, y), infinite on each side that does not cut the person off
    bounds: Float[np.ndarray, "2 2"] = field(
        default_factory=lambda: np.inf * np.c_[[-1, 1], [-1, 1]]
    )

    @cached_property
    def signed_distances(self) -> Float[np.ndarray, "h w"]:
        """The distance to the mask's boundary in pixels, positive inside."""
        inside, outside = (
            cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
            for mask in (self.mask, ~self.mask)
        )
        return np.where(self.mask, inside - 0.5, 0.5 - outside)

    def is_in_bounds(self, pixels: Float[np.ndarray, "*n 2"]) -> Bool[np.ndarray, "*n"]:
        """Return whether the mask is known at each (x, y)."""
        return ((pixels > self.bounds[0]) & (pixels < self.bounds[1])).all(-1)

    def match_contour(self, mesh: Mesh) -> Contour:
        """Search for the mask's boundary along the normal of each vertex on the outline of `mesh`.

        A search that crosses another part of the mesh, as from an arm to the trunk, has no match.
        """
        projected = ProjectedMesh.from_mesh(mesh, self.camera)
        indices = np.flatnonzero(abs(projected.cosines) < _MAX_CONTOUR_COSINE)
        steps = (projected.normals * projected.pixels_per_metre[:, None])[indices]
        pixels = projected.pixels[indices, None] + _SEARCH_OFFSETS_M[:, None] * steps[:, None]
        is_inside = sample_nearest(self.mask, pixels)
        is_crossing = is_inside[:, :-1] & ~is_inside[:, 1:] & self.is_in_bounds(pixels[:, 1:])
        midpoints = (_SEARCH_OFFSETS_M[:-1] + _SEARCH_OFFSETS_M[1:]) / 2
        distances = midpoints[np.where(is_crossing, abs(midpoints), np.inf).argmin(1)]
        search_ends = np.maximum(distances, 2 * _CONTOUR_TOLERANCE_M)[:, None]
        is_traversed = (_SEARCH_OFFSETS_M > _CONTOUR_TOLERANCE_M) & (
            search_ends > _SEARCH_OFFSETS_M
        )
        is_on_mesh = sample_nearest(rasterise([mesh], self.camera).mask, pixels)
        is_matched = is_crossing.any(1) & ~(is_on_mesh & is_traversed).any(1)
        return Contour(
            indices[is_matched], distances[is_matched], (distances[:, None] * steps)[is_matched]
        )
