"""A Wavefront OBJ reader that preserves vertex indices, which mesh libraries do not."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float32, Int32, Shaped

from reangle.errors import ReangleError
from reangle.io.validation import check_file_size

MAX_BYTES = 128 * 2**20


@dataclass(frozen=True)
class WavefrontMesh:
    """A triangle mesh with per-corner UVs, in the file's units and vertex order."""

    vertices: Float32[np.ndarray, "v 3"]
    faces: Int32[np.ndarray, "f 3"]
    uv: Float32[np.ndarray, "f 3 2"]  # from the texture's top left corner
    face_groups: Shaped[np.ndarray, "f"]  # the name of each face's group


def read_wavefront(path: Path) -> WavefrontMesh:
    """Read an OBJ file whose faces all have UVs, triangulating polygons as fans."""
    vertices, uv, corners, groups, group = [], [], [], [], ""
    try:
        check_file_size(path, MAX_BYTES, "use a smaller mesh")
        for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
            match line.split():
                case ["v", x, y, z, *_]:
                    vertices.append((float(x), float(y), float(z)))
                case ["vt", u, v, *_]:
                    uv.append((float(u), 1 - float(v)))
                case ["g", name, *_]:
                    group = name
                case ["f", *polygon]:
                    fan = [(int(c.split("/")[0]), int(c.split("/")[1])) for c in polygon]
                    corners += [(fan[0], fan[i - 1], fan[i]) for i in range(2, len(fan))]
                    groups += [group] * (len(fan) - 2)
        faces, uv_faces = np.array(corners, np.int32).transpose(2, 0, 1) - 1
        points = np.array(vertices, np.float32)
        if min(faces.min(), uv_faces.min()) < 0 or not np.isfinite(points[faces]).all():
            raise ValueError
        return WavefrontMesh(
            points, faces.copy(), np.array(uv, np.float32)[uv_faces], np.array(groups)
        )
    except OSError as error:
        raise ReangleError(f"{path}: {error.strerror}; restore the mesh file") from None
    except ValueError, IndexError, OverflowError:
        raise ReangleError(
            f"{path}: not a whole OBJ mesh with texture coordinates; export it again with UVs"
        ) from None
