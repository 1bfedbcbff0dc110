"""Textures and materials. Colours are sRGB values in [0, 1]."""

from dataclasses import dataclass, field

import cv2
import numpy as np
from jaxtyping import Float, Float32, Int32, UInt8
from numpy.typing import ArrayLike

# Wrap modes: how a texture coordinate outside [0, 1] is mapped into it.
WRAP_REPEAT, WRAP_CLAMP, WRAP_MIRROR = range(3)
WrapModes = tuple[int, int]  # for u and v


@dataclass(frozen=True)
class Texture:
    """An RGBA mipmap with its levels concatenated. UV (0, 0) is the top left."""

    texels: UInt8[np.ndarray, "n 4"]
    levels: Int32[np.ndarray, "levels 3"]  # offset into `texels`, width, height

    @staticmethod
    def from_image(image: UInt8[np.ndarray, "h w channels"], max_size: int = 1024) -> "Texture":
        """Build the mipmap of an RGB or RGBA image, omitting levels larger than `max_size`."""
        pyramid = [image if image.shape[2] == 4 else cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)]
        while max(pyramid[-1].shape[:2]) > 1:
            height, width = pyramid[-1].shape[:2]
            half_size = max(width // 2, 1), max(height // 2, 1)
            pyramid.append(cv2.resize(pyramid[-1], half_size, interpolation=cv2.INTER_AREA))
        pyramid = [level for level in pyramid if max(level.shape[:2]) <= max_size]
        sizes = np.array([level.shape[1::-1] for level in pyramid])
        offsets = np.cumsum(sizes.prod(1)) - sizes.prod(1)
        texels = np.concatenate([level.reshape(-1, 4) for level in pyramid])
        return Texture(texels, np.column_stack([offsets, sizes]).astype(np.int32))

    def get_image(self) -> UInt8[np.ndarray, "h w 4"]:
        """Return a view of the largest mip level."""
        _, width, height = self.levels[0]
        return self.texels[: width * height].reshape(height, width, 4)

    def sample_nearest(
        self, uv: Float[np.ndarray, "n 2"], wrap: WrapModes = (WRAP_REPEAT, WRAP_REPEAT)
    ) -> Float[np.ndarray, "n 4"]:
        """Return the RGBA texel, in [0, 1], of the largest mip level at each of `uv`."""
        image, indices = self.get_image(), []
        for coordinates, size, mode in zip(uv.T, self.levels[0, 1:], wrap, strict=True):
            index = np.floor(coordinates.astype(float) * size).astype(int)
            if mode == WRAP_MIRROR:
                index = np.minimum(index % (2 * size), (-1 - index) % (2 * size))
            indices.append(index.clip(0, size - 1) if mode == WRAP_CLAMP else index % size)
        return image[indices[1], indices[0]] / 255


WHITE_TEXTURE = Texture.from_image(np.full((1, 1, 3), 255, np.uint8))


@dataclass(frozen=True)
class TintedTexture:
    """A texture under an affine colour map, so that recolouring copies no texels."""

    texture: Texture = WHITE_TEXTURE
    tint: Float32[np.ndarray, "3 4"] = field(default_factory=lambda: np.eye(3, 4, dtype=np.float32))
    repeat: float = 1.0
    wrap: WrapModes = (WRAP_REPEAT, WRAP_REPEAT)

    @staticmethod
    def from_colour(
        colour: ArrayLike, texture: Texture = WHITE_TEXTURE, repeat: float = 1.0
    ) -> "TintedTexture":
        """Return `texture` multiplied by `colour` and tiled `repeat` times per unit of UV."""
        tint = np.eye(3, 4) * np.reshape(colour, (3, 1))
        return TintedTexture(texture, tint.astype(np.float32), repeat)

    @staticmethod
    def from_palette(
        palette: Float[np.ndarray, "4 3"], texture: Texture, repeat: float = 1.0
    ) -> "TintedTexture":
        """Map the texture's black, red, green and blue to the four colours of `palette`."""
        tint = np.column_stack([*(palette[1:] - palette[0]), palette[0]])
        return TintedTexture(texture, tint.astype(np.float32), repeat)


@dataclass(frozen=True)
class Material:
    """Surface appearance. Albedo is the product of `base`, `pattern` and the vertex colours."""

    base: TintedTexture = field(default_factory=TintedTexture)
    pattern: TintedTexture = field(default_factory=TintedTexture)
    gloss: float = 0.0  # specular strength: about 0.02 for cloth, 0.1 for skin and hair
    cutout: bool = False  # discard fragments where the alpha of `base` is below `alpha_cutoff`
    alpha_cutoff: float = 0.5
    is_cloth: bool = False  # whether the surface folds at the joints
