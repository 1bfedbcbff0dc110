"""An imported 3D model, in its file's units, axes and rig."""

import glob
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path, PurePosixPath

import numpy as np
from jaxtyping import Float, Int

from reangle.errors import ReangleError
from reangle.rendering.mesh import Mesh

MAX_MODEL_BYTES = 512 * 2**20
MAX_FACES = 2_000_000


@dataclass(frozen=True)
class Surface:
    """A mesh with one material and, in a rigged model, its skinning data."""

    name: str
    mesh: Mesh
    normals: Float[np.ndarray, "v 3"] | None = None  # only to distinguish hard edges from seams
    node_indices: Int[np.ndarray, "v k"] | None = None  # the nodes that skin each vertex
    skinning_weights: Float[np.ndarray, "v k"] | None = None


@dataclass(frozen=True)
class Model:
    """The surfaces of a model file, and its node hierarchy if it is rigged."""

    surfaces: list[Surface]
    referenced_files: list[Path]  # external buffers, materials and textures
    # The rig; empty if there is none. Parents precede their children, and a root's parent is -1.
    node_names: list[str] = field(default_factory=list)
    node_parents: list[int] = field(default_factory=list)
    node_positions: Float[np.ndarray, "n 3"] = field(default_factory=lambda: np.empty((0, 3)))
    humanoid_bones: dict[int, str] = field(default_factory=dict)  # VRM's bone name, by node index
    up_axis: str | None = None  # set if the format defines it


def find_referenced_file(model_path: Path, name: str, directory: Path | None = None) -> Path:
    """Find the file `name` that a model references, allowing Windows slashes and any case.

    `name` is relative to `directory` or to the model's directory. If it is in neither, as with an
    absolute path from another machine, the longest trailing part of it that exists is used.
    """
    parts = PurePosixPath(name.replace("\\", "/")).parts
    roots = [directory, model_path.parent] if directory else [model_path.parent]
    for root in roots:
        if (path := root.joinpath(*parts)).is_file():
            return path
    parts = tuple(glob.escape(part) for part in parts if part.strip("/"))
    patterns = ["/".join(parts[start:]) for start in range(len(parts))]
    for pattern, root in product([*patterns, *(f"*/{part}" for part in parts[-1:])], roots):
        for path in sorted(root.glob(pattern, case_sensitive=False)):
            if path.is_file():
                return path
    raise ReangleError(
        f"{model_path}: needs {name}, which is missing; add it to the same directory"
    )
