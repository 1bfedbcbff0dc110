"""Scanline rasterisation of a closed, unlit mesh of small faces through a pinhole camera.

This is sufficient for `TexturedMesh` and several times faster than `rasteriser`, which supports any
lens and face size. Small faces need no perspective correction of texture coordinates.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Float32, Int32, UInt8

from reangle.geometry.cameras import Pinhole
from reangle.kernels import get_face_indices, inline, kernel
from reangle.rendering.mesh import Mesh, compute_bounding_box

# A pixel whose samples differ in relative depth by less than this is shaded once.
DEPTH_EDGE_THRESHOLD_FRACTION = 0.005


@dataclass(frozen=True)
class ScanlineFragments:
    """The nearest face at each sample in `window`, the mesh's bounding box in the image."""

    window: tuple[slice, slice]
    samples_per_axis: int
    inverse_depth: Float32[np.ndarray, "h w"]  # 0 on the background
    face: Int32[np.ndarray, "h w"]
    sample_to_texel: Float[np.ndarray, "f 2 3"]  # maps a sample's (x, y, 1) to texel coordinates

    @staticmethod
    def from_mesh(
        mesh: Mesh, camera: Pinhole, supersample_below_px: float = 0
    ) -> "ScanlineFragments":
        """Rasterise `mesh`, supersampled 2 x 2 if it spans less than `supersample_below_px`."""
        points = camera.transform_to_camera(mesh.vertices)
        pixels, in_front = camera.project(points)
        low, high = compute_bounding_box([pixels])
        size = camera.width, camera.height
        (left, top), (right, bottom) = np.clip([low - 1, high + 2], 0, size).astype(int)
        samples_per_axis = 2 if max(high - low) < supersample_below_px else 1
        positions = np.empty((len(points), 3))
        positions[:, :2] = (pixels - (left - 0.5, top - 0.5)) * samples_per_axis - 0.5
        positions[:, 2] = np.where(in_front, 1 / points[:, 2], np.nan)
        shape = samples_per_axis * (bottom - top), samples_per_axis * (right - left)
        buffers = np.zeros(shape, np.float32), np.empty(shape, np.int32)
        sample_to_texel = np.empty((len(mesh.faces), 2, 3))
        _rasterise_scanlines(positions, mesh.faces, mesh.uv, *buffers, sample_to_texel)
        return ScanlineFragments(
            np.s_[top:bottom, left:right], samples_per_axis, *buffers, sample_to_texel
        )

    def shade_pixels(
        self, texture: UInt8[np.ndarray, "th tw 3"], image: UInt8[np.ndarray, "h w 4"]
    ) -> None:
        """Write RGB and alpha into `image`, which must be zeroed and of the camera's size."""
        top, left = (axis_slice.start for axis_slice in self.window)
        buffers = self.inverse_depth, self.face, self.sample_to_texel
        _shade_pixels(*buffers, self.samples_per_axis, texture, image, top, left)


@inline
def _solve_plane_coefficients(
    positions: np.ndarray, a: int, b: int, c: int, area: float, va: float, vb: float, vc: float
) -> tuple[float, float, float]:
    """Return the coefficients of x, y and 1 that interpolate `va`, `vb` and `vc` over a face."""
    x, y = positions[a, 0], positions[a, 1]
    slope_x = ((vb - va) * (positions[c, 1] - y) - (vc - va) * (positions[b, 1] - y)) / area
    slope_y = ((vc - va) * (positions[b, 0] - x) - (vb - va) * (positions[c, 0] - x)) / area
    return slope_x, slope_y, va - slope_x * x - slope_y * y


@inline
def _compute_edge_slope(positions: np.ndarray, upper: int, lower: int) -> float:
    return (positions[lower, 0] - positions[upper, 0]) / (positions[lower, 1] - positions[upper, 1])


@kernel
def _rasterise_scanlines(
    positions: np.ndarray, faces: np.ndarray, uv: np.ndarray,
    inverse_depth: np.ndarray, face_map: np.ndarray, sample_to_texel: np.ndarray,
) -> None:  # fmt: skip
    """Fill the buffers. A shared edge is always traced from its top vertex, so no gaps appear."""
    height, width = inverse_depth.shape
    for face in range(len(faces)):
        a, b, c = get_face_indices(faces, face)
        area = (positions[b, 0] - positions[a, 0]) * (positions[c, 1] - positions[a, 1])
        area -= (positions[c, 0] - positions[a, 0]) * (positions[b, 1] - positions[a, 1])
        if not area < 0:  # back-face culling
            continue
        slope_x, slope_y, intercept = _solve_plane_coefficients(
            positions, a, b, c, area, positions[a, 2], positions[b, 2], positions[c, 2]
        )
        for axis in range(2):
            coefficients = _solve_plane_coefficients(
                positions, a, b, c, area, uv[face, 0, axis], uv[face, 1, axis], uv[face, 2, axis]
            )
            for term in range(3):
                sample_to_texel[face, axis, term] = coefficients[term]
        a, b = (a, b) if positions[a, 1] <= positions[b, 1] else (b, a)
        b, c = (b, c) if positions[b, 1] <= positions[c, 1] else (c, b)
        a, b = (a, b) if positions[a, 1] <= positions[b, 1] else (b, a)
        slope_ac = _compute_edge_slope(positions, a, c)
        slope_ab = _compute_edge_slope(positions, a, b)
        slope_bc = _compute_edge_slope(positions, b, c)
        for y in range(
            _ceil_to_sample(positions[a, 1], height), _ceil_to_sample(positions[c, 1], height)
        ):
            long_edge_x = positions[a, 0] + (y - positions[a, 1]) * slope_ac
            start, slope = (a, slope_ab) if y < positions[b, 1] else (b, slope_bc)
            short_edge_x = positions[start, 0] + (y - positions[start, 1]) * slope
            row_intercept = intercept + slope_y * y
            for x in range(
                _ceil_to_sample(min(long_edge_x, short_edge_x), width),
                _ceil_to_sample(max(long_edge_x, short_edge_x), width),
            ):
                candidate = row_intercept + slope_x * x
                if candidate > inverse_depth[y, x]:
                    inverse_depth[y, x], face_map[y, x] = candidate, face


@inline
def _ceil_to_sample(edge: float, size: int) -> np.uint32:
    """Return the index of the first sample at or after `edge`, clamped to [0, `size`]."""
    return np.uint32(np.ceil(min(max(edge, 0.0), size)))


@inline
def _sample_texture(
    texture: np.ndarray, to_texel: np.ndarray, face: int, x: float, y: float
) -> tuple[float, float, float]:
    u = to_texel[face, 0, 0] * x + to_texel[face, 0, 1] * y + to_texel[face, 0, 2]
    v = to_texel[face, 1, 0] * x + to_texel[face, 1, 1] * y + to_texel[face, 1, 2]
    # Fixed point with 8 fractional bits: integers are much faster to clamp and split.
    fixed_u = min(max(int(256 * u), 0), 256 * texture.shape[1] - 257)
    fixed_v = min(max(int(256 * v), 0), 256 * texture.shape[0] - 257)
    column, row, wx, wy = fixed_u >> 8, fixed_v >> 8, fixed_u & 255, fixed_v & 255
    ij = np.uint32(row), np.uint32(row + 1), np.uint32(column), np.uint32(column + 1)
    return (
        _interpolate_channel(texture, ij, wx, wy, 0),
        _interpolate_channel(texture, ij, wx, wy, 1),
        _interpolate_channel(texture, ij, wx, wy, 2),
    )


@inline
def _interpolate_channel(
    texture: np.ndarray, ij: tuple[int, ...], wx: int, wy: int, channel: int
) -> int:
    upper = texture[ij[0], ij[2], channel] * (256 - wx) + texture[ij[0], ij[3], channel] * wx
    lower = texture[ij[1], ij[2], channel] * (256 - wx) + texture[ij[1], ij[3], channel] * wx
    return (upper * (256 - wy) + lower * wy + 2**15) >> 16


@kernel
def _shade_pixels(
    inverse_depth: np.ndarray, face_map: np.ndarray, sample_to_texel: np.ndarray,
    samples_per_axis: int, texture: np.ndarray, image: np.ndarray, top: int, left: int,
) -> None:  # fmt: skip
    last_offset, centre_offset = samples_per_axis - 1, (samples_per_axis - 1) / 2
    for row in range(len(inverse_depth) // samples_per_axis):
        y0, y1 = np.uint32(row * samples_per_axis), np.uint32(row * samples_per_axis + last_offset)
        for column in range(inverse_depth.shape[1] // samples_per_axis):
            x0 = np.uint32(column * samples_per_axis)
            x1 = np.uint32(column * samples_per_axis + last_offset)
            z00, z01 = inverse_depth[y0, x0], inverse_depth[y0, x1]
            z10, z11 = inverse_depth[y1, x0], inverse_depth[y1, x1]
            if z00 + z01 + z10 + z11 == 0:
                continue
            if (
                abs(z01 - z00) + abs(z10 - z00) + abs(z11 - z00)
                < DEPTH_EDGE_THRESHOLD_FRACTION * z00
            ):
                face, alpha = np.uint32(face_map[y0, x0]), 255
                red, green, blue = _sample_texture(
                    texture, sample_to_texel, face, x0 + centre_offset, y0 + centre_offset
                )
            else:
                red = green = blue = count = 0
                for v in (y0, y1):
                    for u in (x0, x1):
                        if inverse_depth[v, u] > 0:
                            r, g, b = _sample_texture(
                                texture, sample_to_texel, np.uint32(face_map[v, u]), u, v
                            )
                            red, green, blue, count = red + r, green + g, blue + b, count + 1
                red, green, blue, alpha = red // count, green // count, blue // count, 64 * count
            out_y, out_x = np.uint32(top + row), np.uint32(left + column)
            image[out_y, out_x, 0], image[out_y, out_x, 1] = red, green
            image[out_y, out_x, 2], image[out_y, out_x, 3] = blue, min(alpha, 255)
