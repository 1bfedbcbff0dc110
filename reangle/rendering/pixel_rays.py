"""A camera's pixel rays, in the form that the rasteriser's kernels read."""

import numpy as np

from reangle.geometry.cameras import Camera, Pinhole
from reangle.kernels import kernel
from reangle.rendering.simd import (
    Lanes,
    LanesVector,
    cast_vector,
    gather_lanes,
    load_masked_lanes,
)

# Either each pixel's x, y and z, or an ideal pinhole's x by column and y by row. A kernel is
# compiled for each form, so `len(rays)` is a constant in it.
PixelRays = tuple[np.ndarray, ...]


def build_pixel_rays(camera: Camera) -> PixelRays:
    """Return the rays of `camera` as contiguous float32 arrays."""
    if type(camera) is not Pinhole:
        return tuple(np.ascontiguousarray(plane, np.float32) for plane in camera.get_pixel_rays())
    return tuple(
        (np.arange(size, dtype=np.float32) - np.float32(centre)) / np.float32(focal)
        for size, centre, focal in zip(
            (camera.width, camera.height), camera.centre, camera.focal, strict=True
        )
    )


@kernel
def load_rays(rays: PixelRays, y: int, x: int, mask: Lanes) -> LanesVector:
    """Return the float64 rays of row `y` from column `x` on. Only those in `mask` are valid."""
    if len(rays) == 2:
        ray = load_masked_lanes(rays[0], (x,), mask), rays[1][y], 1.0
        return cast_vector(ray, np.float64)
    planes = (
        load_masked_lanes(rays[0], (y, x), mask),
        load_masked_lanes(rays[1], (y, x), mask),
        load_masked_lanes(rays[2], (y, x), mask),
    )
    return cast_vector(planes, np.float64)


@kernel
def gather_rays(rays: PixelRays, y: Lanes, x: Lanes) -> LanesVector:
    """Return the float64 rays of the pixels in rows `y` and columns `x`."""
    if len(rays) == 2:
        return cast_vector(
            (gather_lanes(rays[0], (x,)), gather_lanes(rays[1], (y,)), 1.0), np.float64
        )
    planes = (
        gather_lanes(rays[0], (y, x)),
        gather_lanes(rays[1], (y, x)),
        gather_lanes(rays[2], (y, x)),
    )
    return cast_vector(planes, np.float64)
