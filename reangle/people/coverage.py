"""Which skin a garment mesh hides, and whether it covers the chest and the hips."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

from reangle.body.open_body import open_body
from reangle.people.components import get_template_vertices
from reangle.people.garment_geometry import HEM_OVERLAP_M
from reangle.rendering.mesh import Mesh

Triangles = Float[np.ndarray, "f 3 3"]
SkinMask = Bool[np.ndarray, "skin_vertices"]

_MIN_COVERED_FRACTION = 0.85
_CELL_SIZE_M = 0.005
_CORONAL_PLANE_Z_M = 0.03  # separates the front of the torso from its back
# The cell centres of the silhouettes, which span the template's torso and thighs.
_GRID_X, _GRID_Y = np.meshgrid(
    np.arange(-50, 51) * _CELL_SIZE_M, np.arange(120, 301) * _CELL_SIZE_M
)


@dataclass(frozen=True)
class Coverage:
    """What a mesh covers on the template body."""

    occlusion_mask: SkinMask
    covers_chest: bool = False
    covers_hips: bool = False


def measure_coverage(corners: Triangles, deleted_mask: SkinMask) -> Coverage:
    """Measure the garment with the triangles `corners`, which declares `deleted_mask` as hidden.

    A region is covered if the garment occludes its skin or, as with a loose or short garment,
    if the garment's silhouettes contain it.
    """
    points = get_template_vertices()
    x, y, _ = points.T
    mask = deleted_mask | _find_occluded_skin(corners)
    occludes_chest = _is_mostly_true(mask[(abs(y - 1.24) < 0.06) & (abs(x) < 0.13)])
    occludes_hips = _is_mostly_true(mask[abs(y - 0.84) < 0.06])

    is_front = corners[..., 2].mean(1) > _CORONAL_PLANE_Z_M
    front, back = _draw_silhouette(corners[is_front]), _draw_silhouette(corners[~is_front])
    # A top covers the bust, and more of the back than a bra's band does.
    covers_chest = occludes_chest or (
        _is_mostly_true(front[_select_cells(1.205, 1.25, 0.11) & (abs(_GRID_X) > 0.04)])
        and back[_select_cells(1.16, 1.30, 0.12)].mean() > 0.5
    )
    # A dress must also extend below the crotch; a shirt or a tunic needs trousers.
    min_y, enclosed = 0.74 if covers_chest else 0.8, front & back
    encloses_hips = all(
        _is_mostly_true(enclosed[_select_cells(min_y, 0.9, half_width)])
        for half_width in (0.03, 0.14)  # the narrow strip excludes an open coat
    ) and _is_mostly_true(enclosed[_select_cells(min_y, min_y + 0.02, 0.14)])
    if encloses_hips and not occludes_hips:
        # Otherwise the pelvis would penetrate a loose skirt when the hips flex.
        columns, rows = _convert_to_cells(points).clip(0, np.array(enclosed.shape[::-1]) - 1).T
        mask |= _erode_skin_mask(enclosed[rows, columns] & (y > 0.7) & (y < 1.05))
    return Coverage(mask, bool(covers_chest), occludes_hips or encloses_hips)


def _is_mostly_true(mask: Bool[np.ndarray, "n"]) -> bool:
    return bool(mask.mean() > _MIN_COVERED_FRACTION)


def _select_cells(min_y: float, max_y: float, half_width: float) -> Bool[np.ndarray, "h w"]:
    return (min_y <= _GRID_Y) & (max_y >= _GRID_Y) & (abs(_GRID_X) < half_width)


def _convert_to_cells(points: Float[np.ndarray, "*n 3"]) -> np.ndarray:
    """Return the (column, row) of each of `points` in a silhouette, which may be out of range."""
    cells = (points[..., :2] - (_GRID_X[0, 0], _GRID_Y[0, 0])) / _CELL_SIZE_M
    return cells.round().clip(-1000, 1000).astype(np.int32)


def _draw_silhouette(corners: Triangles) -> Bool[np.ndarray, "h w"]:
    """Return the mask of the cells that the triangles cover, projected along z."""
    image = np.zeros(_GRID_X.shape, np.uint8)
    for triangle in _convert_to_cells(corners):
        cv2.fillConvexPoly(image, triangle, 1)
    return image > 0


def _find_occluded_skin(corners: Triangles) -> SkinMask:
    """Return a mask of the skin vertices under the triangles `corners`, away from their boundary.

    The `delete_verts` section of an asset is often incomplete or absent.
    """
    points = get_template_vertices()
    barycentrics = np.array([(i, j, 4 - i - j) for i in range(5) for j in range(5 - i)]) / 4
    cloth_tree = KDTree((barycentrics @ corners).reshape(-1, 3))
    probe_distances = np.arange(-0.005, 0.05, 0.01)[:, None, None]
    probes = points + probe_distances * Mesh(points, open_body().faces).compute_normals()
    is_covered = (cloth_tree.query(probes, distance_upper_bound=0.01)[0] < 0.01).any(0)
    is_covered &= (points[:, 1] < 1.45) & (abs(points[:, 0]) < 0.65)  # exclude chin and hands
    return _erode_skin_mask(is_covered)


def _erode_skin_mask(mask: SkinMask) -> SkinMask:
    """Shrink `mask`, so that the remaining skin extends under the garment's hems."""
    points = get_template_vertices()
    return KDTree(points[~mask]).query(points)[0] > 1.5 * HEM_OVERLAP_M
