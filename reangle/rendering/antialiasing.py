"""Multisample anti-aliasing: nine samples per pixel, shaded only at the centre and at edges.

Samples lie half a pixel apart, on pixel centres, sides and corners, so adjacent pixels share them
and the centre sample gives exact labels. Their weights are the trapezoid rule over the pixel's
area.
"""

import numba
import numpy as np

from reangle.geometry.cameras import Camera
from reangle.kernels import kernel
from reangle.rendering.fragments import VisibilityBuffer
from reangle.rendering.simd import is_any_set, load_lanes

CENTRE_SAMPLES = np.s_[1::2, 1::2]
DEPTH_EDGE_THRESHOLD_PX = 3.0  # maximum depth difference within one surface, in pixel widths


def build_multisample_camera(camera: Camera) -> Camera:
    """Return the (2h + 1) x (2w + 1) camera whose pixels are the samples of `camera`."""
    return camera.resample_sensor(2 * camera.width + 1, 2 * camera.height + 1, 2, 1)


def plan_samples(
    visibility: VisibilityBuffer, pixel_angle: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the samples to shade, as parallel arrays: flat sample index, pixel index and weight.

    `pixel_angle` is in radians.
    """
    capacity = 4 * np.count_nonzero(visibility.face >= 0) + 1  # a corner is in four pixels
    plan = np.empty(capacity, np.intp), np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    threshold, face_meshes = DEPTH_EDGE_THRESHOLD_PX * pixel_angle, visibility.geometry.face_meshes
    count = _plan_samples(visibility.face, face_meshes, visibility.depth, threshold, *plan)
    return plan[0][:count], plan[1][:count], plan[2][:count]


@kernel
def _plan_samples(
    face: np.ndarray, face_meshes: np.ndarray, depth: np.ndarray, threshold: float,
    samples: np.ndarray, pixels: np.ndarray, weights: np.ndarray,
) -> np.uint64:  # fmt: skip
    """Samples on the centre sample's surface add their weights to it, and are not shaded."""
    width, count = face.shape[1] // 2, np.uint64(0)
    for row in range(face.shape[0] // 2):
        for column in range(width):
            top, left = 2 * row, 2 * column
            # The fourth lane is at most in the padding that `rasterise_visibility` allocates.
            rows = load_lanes(face, (top, left)) & load_lanes(face, (top + 1, left))
            if not is_any_set(rows & load_lanes(face, (top + 2, left)) >= 0):  # all background
                continue
            centre_mesh, centre_depth = (
                face_meshes[face[top + 1, left + 1]],
                depth[top + 1, left + 1],
            )
            centre_weight = 0.0
            for i in range(3):
                for j in range(3):
                    y, x, weight = top + i, left + j, (1 + i % 2) * (1 + j % 2) / 16
                    mesh = face_meshes[face[y, x]]
                    similar_depth = abs(depth[y, x] - centre_depth) < threshold * centre_depth
                    if (mesh == centre_mesh) & similar_depth:
                        centre_weight += weight
                    elif mesh >= 0:
                        samples[count], pixels[count] = y * face.shape[1] + x, row * width + column
                        weights[count] = weight
                        count += np.uint64(1)
            samples[count], pixels[count] = (
                (top + 1) * face.shape[1] + left + 1,
                row * width + column,
            )
            weights[count] = centre_weight
            count += np.uint64(centre_mesh >= 0)
    return count


@numba.njit(cache=True, error_model="numpy")
def resolve_samples(
    colours: np.ndarray, pixels: np.ndarray, weights: np.ndarray, pixel_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's weighted mean colour over its covered samples, and its alpha."""
    image, alpha = np.zeros((3, pixel_count), np.float32), np.zeros(pixel_count, np.float32)
    for sample in range(len(pixels)):
        alpha[pixels[sample]] += weights[sample]
    for sample in range(len(pixels)):
        fraction = weights[sample] / alpha[pixels[sample]]
        for channel in range(3):
            image[channel, pixels[sample]] += fraction * colours[channel, sample]
    return image, alpha


@numba.njit(cache=True)
def resolve_depth(sample_depth: np.ndarray) -> np.ndarray:
    """Return the depth of each pixel's centre sample, and 0 on the background."""
    depth = np.empty((sample_depth.shape[0] // 2, sample_depth.shape[1] // 2), np.float32)
    for y in range(depth.shape[0]):
        for x in range(depth.shape[1]):
            value = sample_depth[2 * y + 1, 2 * x + 1]
            depth[y, x] = value if value < np.inf else np.float32(0)
    return depth
