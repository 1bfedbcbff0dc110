"""A reader of Wavefront material libraries (MTL): diffuse colour, opacity and their maps."""

import functools
import re
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8

from reangle.errors import ReangleError
from reangle.formats.models import find_referenced_file
from reangle.io.images import read_rgba
from reangle.io.validation import check_file_size
from reangle.rendering.materials import WRAP_CLAMP, WRAP_REPEAT, Texture, TintedTexture

MAX_BYTES = 32 * 2**20
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
# A quoted name, which is skipped, or a map option with its arguments.
_OPTION_PATTERN = re.compile(
    r"""(?<!\S)(?:(?P<quoted>"[^"]*"|'[^']*')"""
    r"|-(?:blend[uv]|bm|boost|cc|clamp|colorspace|imfchan|texres|type)\s+\S+"
    rf"|-(?:mm(?:\s+{_NUMBER}){{1,2}}|[ost](?:\s+{_NUMBER}){{1,3}}))(?!\S)",
    re.IGNORECASE,
)
# A "#" within a file name, as in `wood #2.png`, does not start a comment.
_COMMENT_PATTERN = re.compile(r"""(\.\w+["']?)\s+#.*""")
_LIBRARY_NAME_PATTERN = re.compile(r""""[^"]+"|'[^']+'|\S.*?\.mtl(?!\S)|\S.*""", re.IGNORECASE)


@dataclass(frozen=True)
class MaterialSpec:
    """A material, with the transform to apply to the UVs of a mesh that uses its `texture`."""

    colour: tuple[float, ...] = (0.7, 0.7, 0.7)  # used if there is no texture or no UVs
    texture: TintedTexture | None = None
    uv_scale: tuple[float, ...] = (1.0, 1.0)
    uv_offset: tuple[float, ...] = (0.0, 0.0)
    is_transparent: bool = False  # less than half opaque


@dataclass(frozen=True)
class _TextureMap:
    path: Path
    options: dict[str, list[str]]

    def get_word(self, option: str) -> str:
        return self.options.get(option, [""])[0]

    def parse_pair(self, option: str, default: tuple[float, float]) -> tuple[float, ...]:
        values = [float(value) for value in self.options.get(option, [])[:2]]
        return (*values, *default[len(values) :])


def read_statements(path: Path) -> str:
    """Return the text of an OBJ or MTL file, with continued lines joined."""
    return path.read_text(encoding="utf-8-sig", errors="surrogateescape").replace("\\\n", " ")


class MaterialLibrary:
    """The materials of the OBJ file `model_path`. Textures are read only for those in use."""

    def __init__(self, model_path: Path) -> None:
        self.model_path = model_path
        self.referenced_files: list[Path] = []
        # Each material's MTL file, and the arguments of its statements by lower-case keyword.
        self._definitions: dict[str, tuple[Path, dict[str, str]]] = {}
        self._load_texture = functools.cache(_read_texture)

    def read_files(self, arguments: str) -> None:
        """Add the materials of each file in the `arguments` of an `mtllib` statement."""
        for name in _LIBRARY_NAME_PATTERN.findall(_COMMENT_PATTERN.sub(r"\1", arguments)):
            path = self._find_file(name)
            check_file_size(path, MAX_BYTES, "expected a material library")
            statements: dict[str, str] = {}
            for line in read_statements(path).splitlines():
                match line.strip().split(maxsplit=1):
                    case [keyword, value] if keyword.lower() == "newmtl":
                        statements = {}
                        self._definitions[_normalise_name(value)] = path, statements
                    case [keyword, value]:
                        statements[keyword.lower()] = value

    def build_spec(self, name: str) -> MaterialSpec:
        """Return the material `name`, or a grey one if no library defines it."""
        path, statements = self._definitions.get(_normalise_name(name), (self.model_path, {}))
        spec = MaterialSpec()
        if colour := _parse_numbers(statements.get("kd", "")):
            spec = MaterialSpec(tuple(np.resize(colour, 3)))
        diffuse_map, alpha_map = (
            self._parse_map(path, statements[keyword]) if keyword in statements else None
            for keyword in ("map_kd", "map_d")
        )
        if not alpha_map:  # beside one, Blender writes `d 0`
            spec = replace(spec, is_transparent=_parse_opacity(statements) < 0.5)
        if not (texture_map := diffuse_map or alpha_map):
            return spec
        texture = self._load_texture(
            diffuse_map.path if diffuse_map else None,
            alpha_map.path if alpha_map else None,
            alpha_map.get_word("-imfchan") if alpha_map else "",
        )
        tint = TintedTexture.from_colour(spec.colour).tint
        if diffuse_map:
            base, gain = diffuse_map.parse_pair("-mm", (0, 1))
            tint = np.column_stack([gain * np.eye(3), np.full(3, base)]).astype(np.float32)
        wrap = WRAP_CLAMP if texture_map.get_word("-clamp") == "on" else WRAP_REPEAT
        return replace(
            spec,
            texture=TintedTexture(texture, tint, wrap=(wrap, wrap)),
            uv_scale=texture_map.parse_pair("-s", (1, 1)),
            uv_offset=texture_map.parse_pair("-o", (0, 0)),
        )

    def _parse_map(self, library_path: Path, arguments: str) -> _TextureMap:
        """Parse the `arguments` of a map statement, whose options precede or follow the name."""
        arguments = _COMMENT_PATTERN.sub(r"\1", arguments)
        matches = [m[0] for m in _OPTION_PATTERN.finditer(arguments) if not m["quoted"]]
        options = {name: values for name, *values in (text.lower().split() for text in matches)}
        name = _OPTION_PATTERN.sub(lambda match: match["quoted"] or "", arguments).strip()
        if not name or re.match(r"-[a-z]+\s", name):
            raise ReangleError(
                f"{library_path}: invalid texture map {arguments!r}; "
                "expected standard MTL options and a file name"
            )
        return _TextureMap(self._find_file(name, library_path.parent), options)

    def _find_file(self, name: str, directory: Path | None = None) -> Path:
        self.referenced_files.append(
            find_referenced_file(self.model_path, _remove_quotes(name), directory)
        )
        return self.referenced_files[-1]


def _remove_quotes(name: str) -> str:
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", name.strip())


def _normalise_name(name: str) -> str:
    return " ".join(_remove_quotes(name).split())


def _parse_numbers(arguments: str) -> list[float]:
    tokens = arguments.partition("#")[0].lower().split()
    return [float(token) for token in tokens if re.fullmatch(_NUMBER, token)]


def _parse_opacity(statements: dict[str, str]) -> float:
    """Return `d`, or else 1 - `Tr`. MeshLab writes `Tr 1` for opaque, so that value is ignored."""
    opacities = _parse_numbers(statements.get("d", ""))
    opacities += [1 - value for value in _parse_numbers(statements.get("tr", "")) if value < 1]
    return opacities[0] if opacities else 1.0


def _read_texture(diffuse_path: Path | None, alpha_path: Path | None, channel: str) -> Texture:
    """Combine a diffuse map (white if None) with `channel` of an opacity map."""
    image = read_rgba(diffuse_path) if diffuse_path else np.full((1, 1, 4), 255, np.uint8)
    # An opaque image that is named as both maps has no cut-out; its luminance is not opacity.
    if alpha_path and (channel or alpha_path != diffuse_path):
        alpha = _extract_channel(read_rgba(alpha_path), channel)
        size = np.maximum(image.shape[:2], alpha.shape)[::-1].tolist()
        image = np.dstack([cv2.resize(image, size)[..., :3], cv2.resize(alpha, size)])
    return Texture.from_image(image)


def _extract_channel(image: UInt8[np.ndarray, "h w 4"], channel: str) -> UInt8[np.ndarray, "h w"]:
    """Return the `-imfchan` channel. The default is alpha if it varies, and else luminance."""
    channel = channel or ("m" if image[..., 3].min() < 255 else "l")
    if channel in (names := ["r", "g", "b", "m"]):
        return np.ascontiguousarray(image[..., names.index(channel)])
    return cv2.cvtColor(image, cv2.COLOR_RGBA2GRAY)
