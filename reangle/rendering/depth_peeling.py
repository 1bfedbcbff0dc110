"""Depth maps of occluded surfaces."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float32

from reangle.geometry.cameras import Camera
from reangle.kernels import kernel
from reangle.rendering.mesh import MergedMeshes, Mesh
from reangle.rendering.rasteriser import compute_ray_intersections

MIN_GAP_PX = 2.0  # in pixel widths


def render_hidden_depth(meshes: Sequence[Mesh], camera: Camera) -> Float32[np.ndarray, "3 h w"]:
    """Return the depths of each ray's widest gap (start, end) and last surface, in metres.

    The first two channels are 0 on a ray with no gap. A gap is an interval where the ray has exited
    as many surfaces as it has entered, so the space under clothing counts as solid.
    """
    depths, counts = compute_ray_intersections(MergedMeshes.from_meshes(meshes), camera)
    hidden = np.zeros((3, counts.size), np.float32)
    _find_widest_gaps(depths, counts.ravel(), MIN_GAP_PX * camera.pixel_angle, hidden)
    return hidden.reshape(3, *counts.shape)


@kernel
def _find_widest_gaps(
    depths: np.ndarray, counts: np.ndarray, min_relative_gap: float, hidden: np.ndarray
) -> None:
    for pixel in range(len(counts)):
        if not counts[pixel]:
            continue
        for sorted_count in range(1, counts[pixel]):  # an insertion sort
            depth, index = depths[sorted_count, pixel], sorted_count
            while index and abs(depths[index - 1, pixel]) > abs(depth):
                depths[index, pixel] = depths[index - 1, pixel]
                index -= 1
            depths[index, pixel] = depth
        winding_number, previous, max_gap = 0, 0.0, min_relative_gap * abs(depths[0, pixel])
        for index in range(counts[pixel]):
            depth = depths[index, pixel]
            if (depth < 0) & (previous > 0) & (winding_number == 0) & (-depth - previous > max_gap):
                hidden[0, pixel], hidden[1, pixel], max_gap = previous, -depth, -depth - previous
            winding_number, previous = max(winding_number + (1 if depth < 0 else -1), 0), depth
        hidden[2, pixel] = abs(previous)
