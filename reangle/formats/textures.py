"""Image files as mipmapped textures, cached in memory and on disk."""

from functools import lru_cache
from pathlib import Path

from reangle.errors import ReangleError
from reangle.io.images import read_rgba
from reangle.rendering.materials import Texture
from reangle.storage import Arrays, compute_file_key, load_or_build_arrays


@lru_cache(maxsize=96)
def read_texture(path: Path, max_size: int = 1024) -> Texture:
    """Read an image as a mipmap pyramid whose largest level is at most `max_size` pixels."""

    def build_arrays() -> Arrays:
        return vars(Texture.from_image(read_rgba(path), max_size))

    if not path.is_file():
        raise ReangleError(f"{path}: no such texture file")
    return Texture(
        **load_or_build_arrays(f"textures-2/{compute_file_key(path)}-{max_size}", build_arrays)
    )
