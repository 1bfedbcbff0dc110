"""Rendering one labelled pair of views."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from reangle.formats.view_pairs import PackedPair
from reangle.io.pixels import to_uint8_image
from reangle.rendering.depth_peeling import render_hidden_depth
from reangle.rendering.light import Light
from reangle.rendering.mesh import Mesh
from reangle.rendering.panorama import load_panorama
from reangle.rendering.scene import Scene
from reangle.synthetic.photo_effects import sample_tone_curve, simulate_photo
from reangle.synthetic.protocols import CameraPair

PANORAMA_PROBABILITY = 0.5
BACKGROUND_DOWNSAMPLING_FACTOR = 4  # masking leaves only the background pixels at the silhouette


def render_pair(
    meshes: Sequence[Mesh],
    cameras: CameraPair,
    panoramas: Sequence[Path],
    rng: np.random.Generator,
    *,
    photographic: bool,
    target: bool,
    hidden: bool,
    flow: bool = True,
) -> PackedPair:
    """Render the source view of `cameras` and its labels.

    `photographic` adds camera and segmentation artefacts to the source; the labels stay exact.
    `target` adds the target view, `flow` its flow to the source, and `hidden` the depth of the
    occluded surfaces.
    """
    light, background = _sample_environment(cameras, panoramas, rng)
    scene = Scene(meshes, light)
    source = scene.render_view(cameras.source_camera)
    distance = cameras.compute_orbit_distance(source)
    target_camera = cameras.build_target_camera(distance)
    in_frame = cameras.compute_frame_mask()
    tone_curve = sample_tone_curve(rng) if photographic else np.arange(256, dtype=np.uint8)

    def build_rgba(colour: np.ndarray, mask: np.ndarray) -> np.ndarray:
        alpha = mask * np.uint8(255)
        return cv2.merge([cv2.copyTo(cv2.LUT(colour, tone_curve), alpha), alpha])

    colour, mask = (
        simulate_photo(source, background, rng)
        if photographic
        else (to_uint8_image(source.colour), source.mask)
    )
    mask = mask & in_frame
    images = {"source": build_rgba(colour, mask)}
    labels = {
        "source_depth": (source.depth * mask)[None],
        "intrinsics": cameras.source_camera.intrinsics,
        "distance": np.array(distance),
        "transform": target_camera.world_to_camera
        @ np.linalg.inv(cameras.source_camera.world_to_camera),
    }
    if not cameras.is_level:
        labels["up"] = cameras.up
    if hidden:
        labels["hidden_depth"] = render_hidden_depth(meshes, cameras.source_camera) * mask
    if target:
        view = scene.render_view(target_camera)
        target_mask = view.mask
        if flow or cameras.window:
            offsets, visible = view.compute_flow_to(source)
            if cameras.window:  # remove from the target what is truncated in the source
                target_mask = target_mask & cameras.contains(
                    (np.indices(target_mask.shape)[::-1] + offsets).transpose(1, 2, 0)
                )
            if flow:
                labels["flow"] = offsets * target_mask
                labels["visible"] = (visible & target_mask)[None]
        images["target"] = build_rgba(to_uint8_image(view.colour), target_mask)
        labels["target_depth"] = (view.depth * target_mask)[None]
    return PackedPair(images, labels)


def _sample_environment(
    cameras: CameraPair, panoramas: Sequence[Path], rng: np.random.Generator
) -> tuple[Light, np.ndarray]:
    """Sample the lighting and the source view's background."""
    if not panoramas or rng.random() > PANORAMA_PROBABILITY:
        colour = rng.uniform(0, 1) + rng.normal(0, 0.08, (3, 1, 1))
        return Light.sample_random(rng, cameras.source_yaw), colour.clip(0, 1).astype(np.float32)
    panorama = load_panorama(panoramas[int(rng.integers(len(panoramas)))]).rotate_yaw(
        rng.uniform(0, 360)
    )
    size, scale = cameras.source_camera.width, 1 / BACKGROUND_DOWNSAMPLING_FACTOR
    coarse_size = -(-size // BACKGROUND_DOWNSAMPLING_FACTOR)
    coarse = panorama.render_background(
        cameras.source_camera.resample_sensor(coarse_size, coarse_size, scale, (scale - 1) / 2)
    )
    return panorama.light, np.stack([cv2.resize(channel, (size, size)) for channel in coarse])
