"""Procedural floors and walls, rendered by per-pixel ray casting without meshes."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8
from numpy.random import Generator

from reangle.geometry.cameras import Camera, angles_to_direction
from reangle.geometry.rotations import axis_angle_to_matrix
from reangle.io.images import read_rgba
from reangle.io.pixels import to_uint8_image
from reangle.people import palettes
from reangle.rendering.light import Light
from reangle.rendering.mesh import Mesh
from reangle.rendering.panorama import load_panorama
from reangle.synthetic.assets import Assets
from reangle.synthetic.props import PROP_PALETTE

RgbImage = UInt8[np.ndarray, "h w 3"]

PANORAMA_PROBABILITY = 0.6
NO_FLOOR_PROBABILITY = 0.4  # of showing a panorama's own ground instead of a floor
FLOOR_PALETTE = {"b9b7b8": 0.3, "6d6e70": 0.15, "2b2b2e": 0.07, "c49a6c": 0.15, "7a5436": 0.08}
FLOOR_PALETTE[palettes.RANDOM_COLOUR] = 1 - sum(FLOOR_PALETTE.values())
_TILE_SIZE_PX = 128  # size of a floor texture
_PATTERN_COUNT = 32
_SHADOW_MAP_SIZE_PX = 64


def sample_environment(
    camera: Camera, meshes: Sequence[Mesh], assets: Assets, rng: Generator
) -> tuple[Light, RgbImage]:
    """Sample lighting and a background image that includes the floor shadows of `meshes`."""
    has_floor = True
    if assets.panoramas and rng.random() < PANORAMA_PROBABILITY:
        path = assets.panoramas[rng.integers(len(assets.panoramas))]
        panorama = load_panorama(path).rotate_yaw(rng.uniform(0, 360))
        has_floor = rng.random() > NO_FLOOR_PROBABILITY
        # Random rotation and tint prevent a network from memorising a small set of panoramas.
        perturbed_pose = camera.world_to_camera.copy()
        perturbed_pose[:3, :3] = perturbed_pose[:3, :3] @ axis_angle_to_matrix(
            rng.normal(0, rng.choice([0.05, 0.8]), 3)
        )
        image = to_uint8_image(panorama.render_background(camera.with_extrinsics(perturbed_pose)))
        light = panorama.light
        image = _tint_image(image, rng.lognormal(rng.normal(-0.1, 0.2), 0.1, 3))
    else:
        light = Light.sample_random(rng)
        pattern = _build_tile_pattern(int(rng.integers(_PATTERN_COUNT)))
        wall = pattern[: rng.integers(8, _TILE_SIZE_PX), : rng.integers(8, _TILE_SIZE_PX)]
        image = cv2.resize(wall, (camera.width, camera.height))
        image = _tint_image(
            image, rng.uniform(0.5, 1.4) * palettes.sample_colour(rng, palettes.TOP_PALETTE)
        )
    if has_floor:
        light = _sample_ceiling_light(rng) if rng.random() < 0.4 else light
        cv2.copyTo(*_render_floor(camera, assets.floors, rng), image)
    _draw_floor_clutter(image, camera, rng)
    return light, cv2.multiply(image, _render_shadows(camera, meshes, light, rng), scale=1 / 255)


def _sample_ceiling_light(rng: Generator) -> Light:
    directions = np.array(
        [angles_to_direction(rng.uniform(0, 360), rng.uniform(35, 88)) for _ in range(3)]
    )
    return replace(Light.sample_random(rng), directions=directions)


def _tint_image(image: RgbImage, colour: np.ndarray, offset: np.ndarray | float = 0.0) -> RgbImage:
    return cv2.transform(image, np.column_stack([np.diag(colour), np.broadcast_to(offset, 3)]))


def _render_floor(
    camera: Camera, texture_paths: Sequence[Path], rng: Generator
) -> tuple[RgbImage, UInt8[np.ndarray, "h w"]]:
    """Return the image and mask of a random floor rectangle below the camera."""
    rotation = camera.world_to_camera[:3, :3] @ axis_angle_to_matrix((0, rng.uniform(0, np.pi), 0))
    rays = camera.get_pixel_rays()
    x, y, z = (a * rays[0] + b * rays[1] + c * rays[2] for a, b, c in rotation.T.astype(np.float32))
    ray_length = np.float32(max(camera.position[1], 0.05)) / np.maximum(-y, np.float32(0.02))
    x, z = x * ray_length, z * ray_length
    left, right, back, front = np.exp(rng.uniform(0, 1.8, 4)).tolist()
    inside = (y < 0) & (x > -left) & (x < right) & (z > -back) & (z < front)

    colour = palettes.sample_colour(rng, FLOOR_PALETTE)
    if texture_paths and rng.random() < 0.5:
        tile = _load_floor_texture(texture_paths[int(rng.integers(len(texture_paths)))])
        contrast = rng.uniform(0.2, 1.3)
        mean = np.array(cv2.mean(tile)[:3])
        tile = _tint_image(
            tile,
            np.full(3, contrast),
            (255 * colour if rng.random() < 0.6 else mean) - contrast * mean,
        )
    else:
        tile = _tint_image(_build_tile_pattern(int(rng.integers(_PATTERN_COUNT))), 1.3 * colour)
    texels_per_metre = _TILE_SIZE_PX / float(rng.uniform(1.5, 4.5))
    offset = float(rng.uniform(0, _TILE_SIZE_PX))
    # Reduce the coordinates modulo the tile size first: OpenCV's border wrapping is slow.
    x, z = (
        (coordinate := (axis * texels_per_metre + offset) / _TILE_SIZE_PX) - np.floor(coordinate)
        for axis in (x, z)
    )
    image = cv2.remap(
        tile, x * _TILE_SIZE_PX, z * _TILE_SIZE_PX, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP
    )
    return image, inside.view(np.uint8)


@functools.lru_cache(maxsize=256)
def _load_floor_texture(path: Path) -> RgbImage:
    return cv2.resize(
        read_rgba(path)[..., :3], (_TILE_SIZE_PX, _TILE_SIZE_PX), interpolation=cv2.INTER_AREA
    )


@functools.cache
def _build_tile_pattern(variant: int) -> RgbImage:
    """Return a tileable light grey noise texture. An odd `variant` adds planks or tiles."""
    rng = np.random.default_rng(variant)
    frequency = (
        np.hypot(*np.meshgrid(np.fft.rfftfreq(_TILE_SIZE_PX), np.fft.fftfreq(_TILE_SIZE_PX))) + 0.01
    )
    white_noise = rng.normal(size=(_TILE_SIZE_PX, _TILE_SIZE_PX))
    spectrum = np.fft.rfft2(white_noise) / frequency ** rng.uniform(0.3, 1.8)
    noise = np.fft.irfft2(spectrum)
    brightness = 1 + rng.uniform(0.01, 0.12) * (noise - noise.mean()) / noise.std()
    if variant % 2:
        counts = 2 ** rng.integers((0, 2), (4, 5))
        tile_gains = rng.normal(1, rng.uniform(0, 0.12), counts)
        brightness *= np.kron(tile_gains, np.ones(_TILE_SIZE_PX // counts))
        brightness[:: _TILE_SIZE_PX // counts[0]] *= (seam_gain := rng.uniform(0.6, 1.1))
        brightness[:, :: _TILE_SIZE_PX // counts[1]] *= seam_gain
    return cv2.cvtColor(cv2.convertScaleAbs(brightness, alpha=195), cv2.COLOR_GRAY2RGB)


def _draw_floor_clutter(image: RgbImage, camera: Camera, rng: Generator) -> None:
    """Draw tape, cables, stains, papers and mats on the floor."""
    for _ in range(rng.integers(10)):
        half_size = np.exp(rng.uniform(np.log([0.008, 0.015]), np.log([0.3, 0.5])))
        unit_square = np.array([(-1, 0, -1), (1, 0, -1), (1, 0, 1), (-1, 0, 1)])
        corners = unit_square * np.insert(half_size, 1, 0)
        rotation = axis_angle_to_matrix((0, rng.uniform(0, np.pi), 0))
        corners = corners @ rotation + rng.normal(0, (1, 0, 1))
        pixels, valid = camera.project(camera.transform_to_camera(corners.astype(np.float32)))
        colour = (255 * palettes.sample_colour(rng, PROP_PALETTE)).tolist()
        if valid.all():
            polygon = (16 * pixels.clip(-4096, 4096)).astype(np.int32)
            cv2.fillConvexPoly(image, polygon, colour, cv2.LINE_AA, 4)


def _render_shadows(
    camera: Camera, meshes: Sequence[Mesh], light: Light, rng: Generator
) -> RgbImage:
    """Return a light attenuation image: cast shadows and contact shadows on the floor."""
    points = np.concatenate([mesh.vertices[:: 1 + len(mesh.vertices) // 400] for mesh in meshes])
    direction = light.directions[0]
    projected = points - points[:, 1:2] * (direction / max(direction[1], 0.3)).astype(np.float32)
    low_points = points[points[:, 1] < 0.9]
    floor_points = np.concatenate([projected, low_points]) * np.array([1, 0, 1], np.float32)
    pixels, valid = camera.project(camera.transform_to_camera(floor_points))
    x, y = (pixels * (_SHADOW_MAP_SIZE_PX / np.array([camera.width, camera.height]))).astype(int).T
    valid &= (np.minimum(x, y) >= 0) & (np.maximum(x, y) < _SHADOW_MAP_SIZE_PX)
    shadow = np.zeros((_SHADOW_MAP_SIZE_PX, _SHADOW_MAP_SIZE_PX), np.float32)
    shadow[y[valid], x[valid]] = 1
    shadow = np.minimum(1.5 * cv2.GaussianBlur(shadow, (0, 0), rng.uniform(0.7, 2.5)), 1)
    illumination = cv2.resize(
        rng.uniform(0.75, 1, (4, 4)), shadow.shape, interpolation=cv2.INTER_CUBIC
    )
    attenuation = cv2.convertScaleAbs(
        illumination * (1 - rng.uniform(0.05, 0.6) * shadow), alpha=255
    )
    return cv2.cvtColor(cv2.resize(attenuation, (camera.width, camera.height)), cv2.COLOR_GRAY2RGB)
