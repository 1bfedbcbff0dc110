"""Extraction of a closed mesh from per-pixel depth intervals."""

import cv2
import numpy as np
from jaxtyping import Float32, Int32
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from reangle.geometry.connectivity import label_face_components
from reangle.kernels import kernel

MIN_THICKNESS_PX = 2.0  # prevents smoothing from removing thin visible structures
SMOOTHING_KERNEL = np.array([0.2, 0.6, 0.2], np.float32)
PADDING_VOXELS = 2
# Occupancy nearer to the level than this gives coincident vertices, which importers then merge.
MIN_LEVEL_DISTANCE = 0.02
MIN_PIECE_FRACTION = 0.002  # of the total volume; a hand has about 0.005
MAX_BRIDGE_LENGTH_RATIO = 4.0  # to the cube root of the volume of the piece that it attaches


def extract_surface(
    layers: Float32[np.ndarray, "4 h w"],
    coverage: Float32[np.ndarray, "h w"],
    connected: bool = False,
) -> tuple[Float32[np.ndarray, "v 3"], Int32[np.ndarray, "f 3"], Float32[np.ndarray, "v 3"]]:
    """Return vertices as (x, y, depth) in pixels, faces and outward normals, by marching cubes.

    Each ray is occupied from `layers[0]` to `layers[1]` and from `layers[2]` to `layers[3]`.
    `coverage` is the fraction of each pixel that the subject covers. With `connected`, the result
    is one manifold: a detached piece is attached by a thin bridge or, if small or distant, removed.
    """
    left, top, width, height = cv2.boundingRect((coverage > 0).view(np.uint8))
    window = np.s_[top : top + height, left : left + width]
    coverage, layers = coverage[window], layers[:, *window]
    min_depth = layers[0][coverage > 0].min() - MIN_THICKNESS_PX - PADDING_VOXELS
    slice_count = (
        int(layers[3][coverage > 0].max() - min_depth + MIN_THICKNESS_PX) + PADDING_VOXELS + 1
    )
    volume = np.zeros(
        (height + 2 * PADDING_VOXELS, width + 2 * PADDING_VOXELS, slice_count), np.float32
    )
    _voxelise_layers(layers - min_depth, coverage, volume)
    for planes in np.array_split(volume, -(-slice_count // 128), axis=2):  # OpenCV's channel limit
        planes[:] = cv2.sepFilter2D(planes, -1, SMOOTHING_KERNEL, SMOOTHING_KERNEL)
    level = min(0.5, 0.5 * float(volume.max()))
    if connected:
        _bridge_pieces(volume, level)
        distances = np.maximum(abs(volume - level), MIN_LEVEL_DISTANCE * level)
        volume = level + np.where(volume > level, distances, -distances)
    vertices, faces, normals, _ = marching_cubes(volume, level)
    if connected:
        components = label_face_components(faces)
        kept_faces = faces[components == np.bincount(components).argmax()]
        indices, faces = np.unique(kept_faces, return_inverse=True)
        vertices, normals = vertices[indices], normals[indices]
    origin = np.array([left - PADDING_VOXELS, top - PADDING_VOXELS, min_depth], np.float32)
    axis_order = [1, 0, 2]
    return (
        np.ascontiguousarray(vertices[:, axis_order] + origin),
        np.ascontiguousarray(faces, np.int32),
        normals[:, axis_order],
    )


def _bridge_pieces(volume: Float32[np.ndarray, "h w d"], level: float) -> None:
    """Connect the pieces of `volume` above `level` to the largest one, nearest first, in place."""
    labels = ndimage.label(volume > level)[0]
    all_pieces = [np.transpose(p) for p in ndimage.value_indices(labels, ignore_value=0).values()]
    min_size = MIN_PIECE_FRACTION * np.count_nonzero(labels)
    attached, *pieces = sorted(all_pieces, key=len, reverse=True)
    pieces = [piece for piece in pieces if len(piece) >= min_size]
    while pieces:
        tree = KDTree(attached)
        queries = [tree.query(piece) for piece in pieces]
        index = int(np.argmin([distances.min() for distances, _ in queries]))
        piece, (distances, nearest) = pieces.pop(index), queries[index]
        start, length = distances.argmin(), distances.min()
        if length > MAX_BRIDGE_LENGTH_RATIO * np.cbrt(len(piece)):
            continue
        path = np.linspace(piece[start], attached[nearest[start]], 2 * int(length) + 2)
        interior = volume[1:-1, 1:-1, 1:-1]  # the outer voxels stay empty, which closes the surface
        for voxel in np.rint(path).astype(int) - 1:
            interior[*(slice(max(i - 1, 0), i + 2) for i in voxel)] = 2 * level
        attached = np.vstack([attached, piece])


@kernel
def _voxelise_layers(layers: np.ndarray, coverage: np.ndarray, volume: np.ndarray) -> None:
    """Write occupancy to `volume`, with a two-voxel linear ramp at each end of an interval."""
    for y in range(coverage.shape[0]):
        for x in range(coverage.shape[1]):
            if coverage[y, x] <= 0:
                continue
            for layer in (0, 2):
                start, end = layers[layer, y, x], layers[layer + 1, y, x]
                centre, radius = (start + end) / 2, max(end - start, MIN_THICKNESS_PX) / 2 + 1
                for z in range(int(centre - radius) + 1, int(centre + radius) + 1):
                    occupancy = coverage[y, x] * min((radius - abs(z - centre)) / 2, 1.0)
                    volume[y + PADDING_VOXELS, x + PADDING_VOXELS, z] = max(
                        volume[y + PADDING_VOXELS, x + PADDING_VOXELS, z], occupancy
                    )
