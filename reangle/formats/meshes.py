"""A reader of OBJ and PLY meshes, based on trimesh."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from trimesh.exchange.obj import load_obj
from trimesh.exchange.ply import load_ply
from trimesh.geometry import triangulate_quads

from reangle.errors import ReangleError
from reangle.formats.models import Model, Surface, find_referenced_file
from reangle.formats.mtl import MaterialLibrary, MaterialSpec, read_statements
from reangle.io.images import read_rgba
from reangle.rendering.materials import Material, Texture, TintedTexture
from reangle.rendering.mesh import Mesh

_LIBRARY_PATTERN = re.compile(r"^[ \t]*mtllib[ \t]+(.*)", re.MULTILINE)
_MATERIAL_PATTERN = re.compile(r"^[ \t]*usemtl[ \t]+(.*)", re.MULTILINE)
_PLACEHOLDER_IMAGE = b"P5 1 1 255 \0"  # a PGM; trimesh logs a warning unless it gets an image


class _TextureResolver:
    """A trimesh resolver that records the name of a PLY file's texture, without reading it."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def get(self, name: str) -> bytes:
        self.names.append(name)
        return _PLACEHOLDER_IMAGE


def read_mesh(path: Path) -> Model:
    """Read an OBJ or PLY file with its materials, in the file's units and axes."""
    try:
        return _read_obj(path) if path.suffix.lower() == ".obj" else _read_ply(path)
    except (ValueError, IndexError, KeyError, TypeError, UnboundLocalError) as error:
        raise ReangleError(f"{path}: not a valid mesh ({error}); export it again") from None


def _read_obj(path: Path) -> Model:
    text, library = read_statements(path), MaterialLibrary(path)
    for arguments in _LIBRARY_PATTERN.findall(text):
        library.read_files(arguments)
    # trimesh reads one library and no map options, so it is given only the materials' indices.
    names: dict[str, int] = {}
    text = _MATERIAL_PATTERN.sub(
        lambda match: f"usemtl {names.setdefault(match[1], len(names))}", text
    )
    resolver: Any = {"indices": "".join(f"newmtl {index}\n" for index in names.values())}
    geometries = load_obj(io.StringIO(f"mtllib indices\n{text}"), resolver).get("geometry", {})
    specs = {str(index): library.build_spec(name) for name, index in names.items()}
    pairs = []
    for geometry in geometries.values():
        material = getattr(geometry["visual"], "material", None)
        pairs.append((geometry, specs.get(getattr(material, "name", ""), MaterialSpec())))
    # Some exporters write `d 0` for opaque, so a model is never dropped entirely.
    pairs = [pair for pair in pairs if not pair[1].is_transparent] or pairs
    return Model([_build_surface(*pair) for pair in pairs], library.referenced_files)


def _read_ply(path: Path) -> Model:
    resolver: Any = _TextureResolver()
    with path.open("rb") as file:
        geometry = load_ply(file, resolver)
    paths = [find_referenced_file(path, name.strip("\"'")) for name in resolver.names]
    spec = MaterialSpec()
    if paths:
        spec = MaterialSpec(texture=TintedTexture(Texture.from_image(read_rgba(paths[0]))))
    return Model([] if geometry.get("faces") is None else [_build_surface(geometry, spec)], paths)


def _build_surface(geometry: dict[str, Any], spec: MaterialSpec) -> Surface:
    vertices = np.asarray(geometry["vertices"], np.float32)
    faces = np.asarray(triangulate_quads(geometry["faces"]), np.int32).reshape(-1, 3)
    normals, colours = geometry.get("vertex_normals"), geometry.get("vertex_colors")
    vertex_uv = getattr(geometry.get("visual"), "uv", None)
    if spec.texture and vertex_uv is not None:
        uv = vertex_uv[faces][..., :2] * spec.uv_scale + spec.uv_offset
        uv = (uv * (1, -1) + (0, 1)).astype(np.float32)
        cutout = bool(spec.texture.texture.texels[:, 3].min() < 128)
        material = Material(spec.texture, cutout=cutout)
        return Surface("", Mesh(vertices, faces, uv, None, material), normals)

    if colours is None and geometry.get("face_colors") is not None:
        vertices, normals = vertices[faces.ravel()], None
        colours = np.repeat(geometry["face_colors"], 3, axis=0)
        faces = np.arange(faces.size, dtype=np.int32).reshape(-1, 3)
    material = Material(TintedTexture.from_colour(spec.colour))
    if colours is not None:
        colours, material = np.asarray(colours, np.float32)[:, :3], Material()
        colours = colours / 255 if colours.max() > 1 else colours
    return Surface("", Mesh(vertices, faces, None, colours, material), normals)
