"""Export of a textured mesh as binary glTF (GLB)."""

from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from reangle.rendering.textured_mesh import TexturedMesh
from reangle.storage import write_atomically

MAX_TEXTURE_SIZE_PX = 8192  # the largest size that viewers reliably support


def write_glb(path: Path, textured_mesh: TexturedMesh) -> None:
    """Write `textured_mesh`, given in the camera's frame, in metres with y up.

    The mesh is centred on the origin with its lowest vertex at y = 0. The side that faced the
    camera faces +z.
    """
    mesh, (height, width) = textured_mesh.mesh, textured_mesh.atlas.shape[:2]
    assert mesh.uv is not None
    vertices, normals = mesh.vertices * [1, -1, -1], mesh.compute_normals() * [1, -1, -1]
    low, high = vertices.min(0), vertices.max(0)
    vertices -= [(low[0] + high[0]) / 2, low[1], (low[2] + high[2]) / 2]
    # glTF stores one UV per vertex, so vertices on a seam are duplicated.
    corners = np.column_stack([mesh.faces.ravel(), mesh.uv.reshape(-1, 2)])
    corners, faces = np.unique(corners, axis=0, return_inverse=True)
    vertex_indices = corners[:, 0].astype(int)
    uv = (corners[:, 1:] + 0.5) / [width, -height] + [0, 1]
    texture = Image.fromarray(textured_mesh.atlas)
    texture.thumbnail((MAX_TEXTURE_SIZE_PX, MAX_TEXTURE_SIZE_PX))
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=texture, metallicFactor=0.0, roughnessFactor=1.0
    )
    model = trimesh.Trimesh(
        vertices[vertex_indices],
        faces.reshape(-1, 3),
        vertex_normals=normals[vertex_indices],
        visual=trimesh.visual.TextureVisuals(uv, material),
        process=False,
    )
    with write_atomically(path) as temporary_path:
        model.export(temporary_path)
