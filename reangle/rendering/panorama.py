"""Equirectangular HDR panoramas, used as scene lighting and backgrounds."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, Float32

from reangle.errors import ReangleError
from reangle.geometry.cameras import Camera
from reangle.rendering.light import Light
from reangle.storage import Arrays, compute_file_key, load_or_build_arrays

PANORAMA_SUFFIXES = (".hdr",)
MAX_WIDTH_PX = 1024  # wider panoramas are scaled down
MAX_BYTES = 2**29
LIGHT_COUNT = 3
LIGHT_RADIUS_DEG = 35  # angular radius of the region merged into one directional light


@dataclass(frozen=True)
class Panorama:
    """Linear radiance, with exposure normalised for the subject. The centre column faces +z."""

    radiance: Float32[np.ndarray, "h w 3"]
    light: Light
    yaw: float = 0.0  # degrees

    def rotate_yaw(self, yaw: float) -> "Panorama":
        """Return the panorama and its lighting rotated by `yaw` degrees about +y."""
        rotation = _yaw_to_matrix(yaw)
        ambient = self.light.ambient.copy()
        ambient[:, :3] = ambient[:, :3] @ rotation.T
        light = Light(ambient, self.light.directions @ rotation.T, self.light.colours)
        return replace(self, light=light, yaw=self.yaw + yaw)

    def render_background(self, camera: Camera) -> Float32[np.ndarray, "3 h w"]:
        """Return the panorama as seen by `camera`, gamma-encoded in [0, 1]."""
        rotation = (camera.world_to_camera[:3, :3] @ _yaw_to_matrix(self.yaw)).astype(np.float32)
        rays = camera.get_pixel_rays()
        x, y, z = (a * rays[0] + b * rays[1] + c * rays[2] for a, b, c in rotation.T)
        height, width = self.radiance.shape[:2]
        columns = (0.5 - np.arctan2(x, z) / (2 * np.pi)) * width - 0.5
        rows = (np.arctan2(np.sqrt(x * x + z * z), y) / np.pi * height - 0.5).clip(0, height - 1)
        radiance = cv2.remap(
            self.radiance, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP
        )
        return np.sqrt(np.minimum(radiance, 1)).transpose(2, 0, 1)


@lru_cache(maxsize=32)
def load_panorama(path: Path) -> Panorama:
    """Load a Radiance .hdr panorama and its extracted lighting, through the disk cache."""
    arrays = load_or_build_arrays(
        f"panoramas-1/{compute_file_key(path)}", lambda: _extract_lighting(_read_radiance(path))
    )
    return Panorama(arrays.pop("radiance"), Light(**arrays))


def _read_radiance(path: Path) -> Float32[np.ndarray, "h w 3"]:
    byte_count = path.stat().st_size
    if not 0 < byte_count <= MAX_BYTES:
        raise ReangleError(
            f"{path}: is empty or over {MAX_BYTES >> 20} MB ({byte_count} bytes); "
            "a 1k panorama is sufficient"
        )
    log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    cv2.utils.logging.setLogLevel(log_level)
    if image is None or image.dtype != np.float32 or image.ndim != 3 or not image.any():
        raise ReangleError(f"{path}: expected a complete Radiance .hdr image that is not all black")
    if image.shape[1] != 2 * image.shape[0]:
        raise ReangleError(
            f"{path}: size is {image.shape[1]}x{image.shape[0]}, expected an equirectangular "
            "image whose width is twice its height"
        )
    width = min(image.shape[1], MAX_WIDTH_PX)
    return cv2.resize(image[..., 2::-1], (width, width // 2), interpolation=cv2.INTER_AREA)


def _extract_lighting(radiance: Float32[np.ndarray, "h w 3"]) -> Arrays:
    """Convert the brightest regions to directional lights and the remainder to ambient light."""
    coarse = cv2.resize(radiance, (64, 32), interpolation=cv2.INTER_AREA)
    polar, azimuth = np.pi / 32 * (np.indices((32, 64)).reshape(2, -1) + 0.5)
    sin_polar = np.sin(polar)
    directions = np.column_stack(
        [sin_polar * np.sin(azimuth), np.cos(polar), -sin_polar * np.cos(azimuth)]
    )
    # Each texel's irradiance at normal incidence, divided by pi.
    power = coarse.reshape(-1, 3) * (sin_polar * np.pi / 32**2)[:, None]

    # Simulate auto-exposure on the subject and partial white balance.
    total = power.sum(0) + 1e-3 * power.sum()
    gain = 2.6 / total.mean() * (total.mean() / total) ** 0.7
    power = power * gain

    is_neighbour = directions @ directions.T > np.cos(np.radians(LIGHT_RADIUS_DEG))
    light_directions, light_colours = [], []
    for _ in range(LIGHT_COUNT):
        centre = np.argmax(is_neighbour @ power.sum(1))
        direction = (
            power[is_neighbour[centre]].sum(1) @ directions[is_neighbour[centre]]
            + 1e-9 * directions[centre]
        )
        light_directions.append(direction / np.linalg.norm(direction))
        light_colours.append(power[is_neighbour[centre]].sum(0))
        power[is_neighbour[centre]] = 0
    # max(cos, 0) is 1/4 + cos/2 in the first two bands of spherical harmonics.
    ambient = np.column_stack([power.T @ directions / 2, power.sum(0) / 4])
    return {
        "radiance": (radiance * gain).astype(np.float32),
        "ambient": np.ascontiguousarray(ambient),
        "directions": np.array(light_directions),
        "colours": np.array(light_colours),
    }


def _yaw_to_matrix(yaw: float) -> Float[np.ndarray, "3 3"]:
    sin, cos = np.sin(np.radians(yaw)), np.cos(np.radians(yaw))
    return np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
