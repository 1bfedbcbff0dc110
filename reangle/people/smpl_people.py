"""SURREAL-style people: a user-supplied SMPL model with a clothed texture."""

import re
from pathlib import Path

import numpy as np
from numpy.random import Generator

from reangle.body.correspondence import SurfaceCorrespondence
from reangle.body.model import SHAPE_DIM
from reangle.body.skinning import Skin
from reangle.body.smpl import SMPL_SUFFIXES, load_smpl
from reangle.errors import ReangleError
from reangle.formats.textures import read_texture
from reangle.io.directories import find_files
from reangle.io.images import IMAGE_SUFFIXES
from reangle.io.validation import FileValidator
from reangle.io.wavefront import read_wavefront
from reangle.people.character import Character, Part
from reangle.rendering.materials import Material, TintedTexture
from reangle.rendering.mesh import Mesh

_SEX_BY_TOKEN = {"f": "female", "female": "female", "m": "male", "male": "male"}
_UNCLOTHED_PREFIX = "grey_"  # SURREAL's prefix for scans of people in their underwear
_UV_LAYOUT_PREFIX = "smpl_uv"  # the layout image distributed with the UV map


class SmplPersonSampler:
    """Samples people from a directory of SMPL models, SMPL's UV map as an OBJ, and textures."""

    def __init__(self, directory: Path) -> None:
        filter_valid = FileValidator()
        model_paths = filter_valid(find_files(directory, SMPL_SUFFIXES), load_smpl)
        if not model_paths:
            raise ReangleError(f"{directory}: has no usable SMPL model; add SMPL's .pkl files")
        obj_paths = find_files(directory, (".obj",))
        if len(obj_paths) != 1:
            raise ReangleError(
                f"{directory}: has {len(obj_paths)} OBJ files, expected 1: "
                "SMPL's UV map (smpl_uv.obj)"
            )
        uv_mesh = read_wavefront(obj_paths[0])
        self._faces, self._uv = uv_mesh.faces, uv_mesh.uv
        image_paths = [
            path
            for path in find_files(directory, IMAGE_SUFFIXES)
            if not path.name.lower().startswith((_UNCLOTHED_PREFIX, _UV_LAYOUT_PREFIX))
        ]
        texture_paths = filter_valid(image_paths, read_texture)
        if not texture_paths:
            raise ReangleError(
                f"{directory}: has no clothed textures, and unclothed ones are never used; "
                "add SURREAL's nongrey_*.jpg"
            )
        self._models = []
        for path in model_paths:
            body = load_smpl(path)
            if not np.array_equal(
                _canonicalise_faces(uv_mesh.faces), _canonicalise_faces(body.faces)
            ):
                raise ReangleError(
                    f"{obj_paths[0]}: faces differ from those of {path.name}; use SMPL's own UV map"
                )
            matching_paths = [
                texture for texture in texture_paths if _parse_sex(texture) == _parse_sex(path)
            ]
            self._models.append(
                (path, Skin.from_dense(body.weights), matching_paths or texture_paths)
            )

    def sample_person(self, rng: Generator) -> Character:
        """Sample a person. The result depends only on the state of `rng` and on the files."""
        path, skin, texture_paths = self._models[rng.integers(len(self._models))]
        body, shape = load_smpl(path), rng.normal(size=SHAPE_DIM).clip(-2.5, 2.5)
        material = Material(
            TintedTexture(read_texture(texture_paths[rng.integers(len(texture_paths))])), gloss=0.02
        )
        mesh = Mesh(
            body.compute_vertices(shape),
            self._faces,
            self._uv,
            None,
            material,
            SurfaceCorrespondence.from_template(body),
        )
        return Character(
            (Part(mesh, skin, pose_directions=body.pose_directions),), body.compute_joints(shape)
        )


def _canonicalise_faces(faces: np.ndarray) -> np.ndarray:
    """Sort `faces` into a form that is independent of face order and corner order."""
    return np.unique(np.sort(faces), axis=0)


def _parse_sex(path: Path) -> str | None:
    tokens = re.split("[^a-z]+", path.stem.lower())
    return next((_SEX_BY_TOKEN[token] for token in tokens if token in _SEX_BY_TOKEN), None)
