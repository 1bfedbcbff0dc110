"""Conservative pixel bounding boxes of triangles under a fisheye projection.

A curve of length s whose acceleration is at most k stays within k s² / 8 of its chord, so the
bounding box of a face's projected vertices, padded by that margin, contains the whole face.
"""

import numba
import numpy as np
from jaxtyping import Float32, Int32

from reangle.geometry.fisheye import PROFILE_STEPS, Fisheye, compute_incidence_angles
from reangle.kernels import add_scaled, dot, get_face_indices, get_row, normalise_vector


def compute_fisheye_boxes(
    lens: Fisheye, points: Float32[np.ndarray, "v 3"], faces: Int32[np.ndarray, "f 3"]
) -> Int32[np.ndarray, "n 5"]:
    """Return (face, left, top, right, bottom) for each face that may cover a pixel centre.

    `points` are in the camera frame. The bounds are inclusive.
    """
    return _compute_boxes(
        points, compute_incidence_angles(points), lens.project(points)[0], faces,
        lens.profile.acceleration_bounds, np.abs(lens.stretch).sum(1).max(), lens.profile.max_angle,
        lens.width, lens.height,
    )  # fmt: skip


@numba.njit(cache=True, error_model="numpy")
def _compute_boxes(
    points: np.ndarray, angles: np.ndarray, pixels: np.ndarray, faces: np.ndarray,
    acceleration_bounds: np.ndarray, stretch: float, max_angle: float, width: int, height: int,
) -> np.ndarray:  # fmt: skip
    rays = np.empty((len(points), 3))
    for v in range(len(points)):
        rays[v, 0], rays[v, 1], rays[v, 2] = normalise_vector(get_row(points, v))
    boxes, count = np.empty((len(faces), 5), np.int32), np.uint64(0)
    for face in range(len(faces)):
        a, b, c = get_face_indices(faces, face)
        ab = add_scaled(get_row(rays, a), get_row(rays, b), -1.0)
        ac = add_scaled(get_row(rays, a), get_row(rays, c), -1.0)
        bc = add_scaled(ac, ab, -1.0)
        chord = np.sqrt(max(dot(ab, ab), dot(ac, ac), dot(bc, bc)))
        # The longest edge arc bounds the angle from a vertex to any point of the face, up to 90°.
        arc = chord * (1 + chord**2 / 7) if chord < 1.4 else np.pi
        angle_bound = min(angles[a], angles[b], angles[c]) + arc
        acceleration = (
            acceleration_bounds[min(int(angle_bound * (PROFILE_STEPS / np.pi)) + 1, PROFILE_STEPS)]
            * stretch
        )
        margin = min(acceleration * (arc**2 / 8 + 1e-12), 1e6) + 1e-3
        left = max(np.ceil(min(pixels[a, 0], pixels[b, 0], pixels[c, 0]) - margin), 0)
        top = max(np.ceil(min(pixels[a, 1], pixels[b, 1], pixels[c, 1]) - margin), 0)
        right = min(np.floor(max(pixels[a, 0], pixels[b, 0], pixels[c, 0]) + margin), width - 1)
        bottom = min(np.floor(max(pixels[a, 1], pixels[b, 1], pixels[c, 1]) + margin), height - 1)
        boxes[count, 0], boxes[count, 1], boxes[count, 2] = face, left, top
        boxes[count, 3], boxes[count, 4] = right, bottom
        in_view = max(angles[a], angles[b], angles[c]) - arc <= max_angle
        count += np.uint64((left <= right) & (top <= bottom) & in_view)
    return boxes[:count]
