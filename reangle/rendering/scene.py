"""A static scene and its rendered views."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np
from jaxtyping import Bool, Float32

from reangle.geometry.cameras import Camera, transform_points
from reangle.kernels import scale_vector
from reangle.rendering.antialiasing import (
    build_multisample_camera,
    plan_samples,
    resolve_depth,
    resolve_samples,
)
from reangle.rendering.fragments import Fragments, VisibilityBuffer
from reangle.rendering.light import Light
from reangle.rendering.mesh import MergedMeshes, Mesh
from reangle.rendering.pixel_rays import PixelRays, gather_rays
from reangle.rendering.rasteriser import rasterise_visibility
from reangle.rendering.shading import Shader
from reangle.rendering.simd import (
    LANE_COUNT,
    gather_lanes,
    get_lane_indices,
    scatter_lanes,
    unravel_lanes,
)

VISIBILITY_TOLERANCE_PX = 1.5  # maximum depth error of a visible point, in pixel widths


@dataclass(frozen=True)
class View:
    """An anti-aliased image, with labels that are exact at the pixel centres."""

    camera: Camera
    colour: Float32[np.ndarray, "3 h w"]  # foreground colour, not premultiplied by alpha
    alpha: Float32[np.ndarray, "h w"]
    visibility: VisibilityBuffer  # at twice the resolution: see `antialiasing`

    @cached_property
    def samples(self) -> Fragments:
        """The fragments of `visibility`."""
        return self.visibility.compute_fragments()

    @cached_property
    def mask(self) -> Bool[np.ndarray, "h w"]:
        return self.depth > 0

    @cached_property
    def depth(self) -> Float32[np.ndarray, "h w"]:
        """Depth in metres, and 0 on the background."""
        return resolve_depth(self.visibility.depth)

    def composite_over(
        self, background: Float32[np.ndarray, "3 #h #w"]
    ) -> Float32[np.ndarray, "3 h w"]:
        """Alpha-composite the view over `background`."""
        image = self.colour - background
        image *= self.alpha
        image += background
        return image

    def compute_flow_to(
        self, other: "View"
    ) -> tuple[Float32[np.ndarray, "2 h w"], Bool[np.ndarray, "h w"]]:
        """Return each pixel's (x, y) offset to its projection in `other`, and its visibility."""
        indices = self.mask.ravel().nonzero()[0]
        pixels, points = _unproject_pixels(indices, self.depth, self.visibility.rays)
        relative_pose = other.camera.world_to_camera @ np.linalg.inv(self.camera.world_to_camera)
        projected, is_visible = other.project_with_visibility(
            transform_points(relative_pose, points)
        )
        flow, visible = np.zeros((2, self.mask.size), np.float32), np.zeros(self.mask.size, bool)
        flow[0][indices], flow[1][indices] = (projected - pixels).T
        visible[indices] = is_visible
        return flow.reshape(2, *self.mask.shape), visible.reshape(self.mask.shape)

    def project_with_visibility(
        self, points: Float32[np.ndarray, "n 3"]
    ) -> tuple[Float32[np.ndarray, "n 2"], Bool[np.ndarray, "n"]]:
        """Project camera-frame `points` to pixels, and test each against the depth buffer."""
        pixels, valid = self.camera.project(points)
        depth, tolerance = (
            self.camera.compute_depth(points),
            VISIBILITY_TOLERANCE_PX * self.camera.pixel_angle,
        )
        return pixels, valid & _test_depth(pixels, depth, self.visibility.depth, tolerance)


@numba.njit(cache=True)
def _unproject_pixels(
    indices: np.ndarray, depth: np.ndarray, sample_rays: PixelRays
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (x, y) and the camera-frame point of the pixels at the flat `indices`."""
    pixels, points = (
        np.empty((len(indices), 2), np.float32),
        np.empty((len(indices), 3), np.float32),
    )
    width = depth.shape[1]
    for start in range(0, len(indices), LANE_COUNT):
        row = min(get_lane_indices() + start, len(indices) - 1)
        y, x = unravel_lanes(gather_lanes(indices, (row,)), width)
        point = scale_vector(
            gather_rays(sample_rays, 2 * y + 1, 2 * x + 1), gather_lanes(depth, (y, x))
        )
        scatter_lanes(pixels, (row, 0), x)
        scatter_lanes(pixels, (row, 1), y)
        for axis in range(3):
            scatter_lanes(points, (row, axis), point[axis])
    return pixels, points


@numba.njit(cache=True)
def _test_depth(
    pixels: np.ndarray, depth: np.ndarray, sample_depth: np.ndarray, relative_tolerance: float
) -> np.ndarray:
    """Return whether each `depth` matches that of the sample nearest to its pixel."""
    matches = np.zeros(len(pixels), np.bool_)
    for index in range(len(pixels)):
        x, y = np.rint(2 * pixels[index, 0] + 1), np.rint(2 * pixels[index, 1] + 1)
        if 0 <= x < sample_depth.shape[1] and 0 <= y < sample_depth.shape[0]:
            error = abs(sample_depth[int(y), int(x)] - depth[index])
            matches[index] = error < relative_tolerance * depth[index]
    return matches


class Scene:
    """Posed characters and props, as world-frame meshes, with their lighting."""

    def __init__(self, meshes: Sequence[Mesh], light: Light, shadow_size: int = 128) -> None:
        self.meshes = meshes
        self.geometry = MergedMeshes.from_meshes(meshes)
        self.shader = Shader(self.geometry, light, shadow_size)

    def render_view(self, camera: Camera) -> View:
        """Rasterise, shade and anti-alias the scene from `camera`."""
        visibility = rasterise_visibility(self.geometry, build_multisample_camera(camera))
        samples, pixels, weights = plan_samples(visibility, camera.pixel_angle)
        shape = camera.height, camera.width
        colours = self.shader.shade_samples(visibility, samples, camera)
        colour, alpha = resolve_samples(colours, pixels, weights, camera.height * camera.width)
        return View(camera, colour.reshape(3, *shape), alpha.reshape(shape), visibility)
