"""A closed, textured mesh of a person, built from a photo and predicted depth and colour layers."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from reangle.geometry.cameras import Pinhole
from reangle.geometry.meshing import extract_surface
from reangle.rendering.mesh import Mesh
from reangle.rendering.scanline import ScanlineFragments

MAX_HIDDEN_LAYER_SIZE_PX = 768  # maximum texture size of a hidden layer
SUPERSAMPLING_THRESHOLD_PX = 1000  # a mesh that spans fewer pixels gets 2 x 2 samples per pixel
SILHOUETTE_INSET_PX = 0.7  # side faces sample their colour this far inside the silhouette
_STRIP_ROW_COUNT = 128  # bounds the size of the intermediates in `compose_image`


@dataclass(frozen=True)
class Layers:
    """Four surfaces along each pixel's ray: the front, a gap's start and end, and the back.

    A layer's colour is `base + gain * photo`, evaluated at the photo's resolution.
    """

    depth: Float32[np.ndarray, "4 h w"]  # with no gap, layers 1 and 2 are the back and front
    base: Float32[np.ndarray, "4 h w 3"]
    gain: Float32[np.ndarray, "4 h w"]

    def compose_image(
        self, layer: int, photo: UInt8[np.ndarray, "s s 3"], out: np.ndarray | None = None
    ) -> UInt8[np.ndarray, "s s 3"]:
        """Return the colours of the layer with index `layer`, at the resolution of `photo`."""
        out, shape = np.empty_like(photo) if out is None else out, (self.gain.shape[2], len(photo))
        gains = cv2.resize(cv2.convertScaleAbs(cv2.merge([self.gain[layer]] * 3), alpha=255), shape)
        base = cv2.resize(np.rint(255 * self.base[layer]).astype(np.int16), shape)
        for top in range(0, len(photo), _STRIP_ROW_COUNT):
            rows = slice(top, top + _STRIP_ROW_COUNT)
            size = photo[rows].shape[1::-1]
            detail = cv2.multiply(photo[rows], cv2.resize(gains[rows], size), scale=1 / 255)
            out[rows] = cv2.add(detail, cv2.resize(base[rows], size), dtype=cv2.CV_8U)
        return out


@dataclass(frozen=True)
class TexturedMesh:
    """An unlit mesh with a texture atlas that contains one tile per layer."""

    mesh: Mesh  # in the source camera's frame; `uv` is in atlas pixels
    atlas: UInt8[np.ndarray, "h w 3"]

    @staticmethod
    def from_layers(
        layers: Layers,
        coverage: Float32[np.ndarray, "h w"],
        photo: UInt8[np.ndarray, "s s 3"],
        camera: Pinhole,
        connected: bool = False,
    ) -> "TexturedMesh":
        """Extract the surface of `layers`, and texture each face from its nearest layer.

        `coverage` is the foreground alpha at the resolution of `camera`. `photo` is the same square
        crop at any resolution. `connected` is as in `extract_surface`.
        """
        pixel_size = float(np.median(layers.depth[0][coverage > 0])) * camera.pixel_angle
        points, faces, normals = extract_surface(layers.depth / pixel_size, coverage, connected)
        vertices = camera.rays(points[:, :2])[0] * (pixel_size * points[:, 2:])
        source_pixels = points[:, :2] - SILHOUETTE_INSET_PX * normals[:, :2]
        x, y = np.rint(source_pixels).astype(int).clip(0, len(coverage) - 1).T
        distances = np.abs(layers.depth[:, y, x] - vertices[:, 2]).T
        distances[layers.depth[1, y, x] >= layers.depth[2, y, x], 1:3] += 1e3
        layer = (distances[faces[:, 0]] + distances[faces[:, 1]] + distances[faces[:, 2]]).argmin(1)

        atlas, offsets, sizes = _build_atlas(layers, photo)
        uv = (source_pixels + 0.5)[faces] * (sizes / len(coverage))[layer, None, None] - 0.5
        uv[..., 0] += offsets[layer, None]
        return TexturedMesh(Mesh(vertices.astype(np.float32), faces, uv), atlas)

    def render_image(self, camera: Pinhole) -> UInt8[np.ndarray, "h w 4"]:
        """Render an anti-aliased RGBA image, with a transparent black background."""
        return self._shade_fragments(
            ScanlineFragments.from_mesh(self.mesh, camera, SUPERSAMPLING_THRESHOLD_PX), camera
        )

    def render_image_and_depth(
        self, camera: Pinhole
    ) -> tuple[UInt8[np.ndarray, "h w 4"], Float32[np.ndarray, "h w"]]:
        """Render RGBA and depth at the pixel centres. Both are 0 on the background."""
        fragments = ScanlineFragments.from_mesh(self.mesh, camera)
        depth = np.zeros((camera.height, camera.width), "f4")
        np.reciprocal(
            fragments.inverse_depth, out=depth[fragments.window], where=fragments.inverse_depth > 0
        )
        return self._shade_fragments(fragments, camera), depth

    def _shade_fragments(
        self, fragments: ScanlineFragments, camera: Pinhole
    ) -> UInt8[np.ndarray, "h w 4"]:
        image = np.zeros((camera.height, camera.width, 4), np.uint8)
        fragments.shade_pixels(self.atlas, image)
        return image


def _build_atlas(
    layers: Layers, photo: UInt8[np.ndarray, "s s 3"]
) -> tuple[UInt8[np.ndarray, "h w 3"], Float32[np.ndarray, "4"], Float32[np.ndarray, "4"]]:
    """Return the layers' textures packed horizontally, with each tile's x offset and size."""
    sizes = np.array([len(photo), *[min(len(photo), MAX_HIDDEN_LAYER_SIZE_PX)] * 3])
    offsets = sizes.cumsum() - sizes
    atlas = np.zeros((sizes[0], sizes.sum(), 3), np.uint8)
    for layer, (offset, size) in enumerate(zip(offsets, sizes.tolist(), strict=True)):
        if size < len(photo):  # sizes never increase
            photo = cv2.resize(photo, (size, size), interpolation=cv2.INTER_AREA)
        layers.compose_image(layer, photo, atlas[:size, offset : offset + size])
    return atlas, offsets.astype(np.float32), sizes.astype(np.float32)
