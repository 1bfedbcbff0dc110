"""Diagrams of cameras: their positions in a rig, and their fields of view."""

from collections.abc import Mapping

import cv2
import numpy as np
from jaxtyping import UInt8

from reangle.geometry.cameras import Camera
from reangle.geometry.fisheye import compute_incidence_angles

RING_SPACING_DEG = 10
_BACKGROUND, _FOREGROUND = (240, 240, 240), (30, 90, 255)


def draw_rig(cameras: Mapping[str, Camera], size: int) -> UInt8[np.ndarray, "size width 3"]:
    """Draw the origin and each camera's optical axis, in the xy, xz and yz planes."""
    positions = np.array([camera.position for camera in cameras.values()])
    points = np.vstack([positions, np.zeros(3)])
    centre, extent = (points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0).max() or 1.0
    tiles = []
    for axes in ([0, 1], [0, 2], [1, 2]):
        tile = np.full((size, size, 3), _BACKGROUND, np.uint8)
        *starts, origin = size / 2 + (points - centre)[:, axes] * (0.7 * size / extent) * (1, -1)
        cv2.drawMarker(tile, origin.astype(int).tolist(), (0, 0, 0), cv2.MARKER_CROSS, 10)
        for (name, camera), start in zip(cameras.items(), starts, strict=True):
            end = start + camera.world_to_camera[2, axes] * size / 10 * (1, -1)
            start_px, end_px = start.astype(int).tolist(), end.astype(int).tolist()
            cv2.line(tile, start_px, end_px, _FOREGROUND, 1, cv2.LINE_AA)
            cv2.circle(tile, start_px, 3, _FOREGROUND, cv2.FILLED, cv2.LINE_AA)
            _draw_label(tile, name, start_px[0] + 5, start_px[1] - 5)
        _draw_label(tile, "{} right, {} up".format(*("xyz"[axis] for axis in axes)), 5, 15)
        tiles.append(tile)
    return np.hstack(tiles)


def draw_fields_of_view(
    cameras: Mapping[str, Camera], size: int
) -> UInt8[np.ndarray, "size width 3"]:
    """Draw each camera's frame, shaded in rings of `RING_SPACING_DEG`. Invalid pixels are black."""
    tiles = []
    for name, camera in cameras.items():
        width = int(np.clip(round(size * camera.width / camera.height), 1, 4 * size))
        columns, rows = (
            np.linspace(0, camera.width - 1, width),
            np.linspace(0, camera.height - 1, size),
        )
        rays, valid = camera.rays(np.stack(np.meshgrid(columns, rows), -1))
        is_odd_ring = np.degrees(compute_incidence_angles(rays)) // RING_SPACING_DEG % 2 == 1
        tile = np.where(is_odd_ring[..., None], (190, 205, 240), _BACKGROUND) * valid[..., None]
        tiles.append(tile.astype(np.uint8))
        _draw_label(tiles[-1], name, width // 2, size // 2)
    return np.hstack(tiles)


def _draw_label(image: UInt8[np.ndarray, "h w 3"], text: str, x: int, y: int) -> None:
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (0, 0, 0), 1, cv2.LINE_AA)
