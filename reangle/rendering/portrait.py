"""Preview renders of meshes under studio lighting."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import UInt8

from reangle.geometry.cameras import Pinhole, angles_to_direction, look_at
from reangle.io.pixels import quantize_array
from reangle.rendering.light import Light
from reangle.rendering.mesh import Mesh, compute_bounding_box
from reangle.rendering.scene import Scene

BACKGROUND_COLOUR = np.full((3, 1, 1), 0.82, np.float32)


def portrait_camera(meshes: Sequence[Mesh], yaw: float = 0.0, size: int = 512) -> Pinhole:
    """Return a level camera that frames `meshes` at any `yaw`, in degrees (0 is frontal)."""
    low, high = compute_bounding_box(mesh.vertices for mesh in meshes)
    centre, (width, height, depth) = (low + high) / 2, high - low
    extent = max(height, np.hypot(width, depth))
    eye = centre + 3 * extent * angles_to_direction(yaw)
    return Pinhole.from_focal(size, 2.65 * size, look_at(eye, centre))


def portrait(
    meshes: Sequence[Mesh], yaw: float = 0.0, size: int = 512
) -> UInt8[np.ndarray, "size size 3"]:
    """Render `meshes` from `yaw` degrees as an RGB image on a grey background."""
    scene = Scene(meshes, Light.create_studio(yaw), shadow_size=size)
    image = scene.render_view(portrait_camera(meshes, yaw, size)).composite_over(BACKGROUND_COLOUR)
    return np.ascontiguousarray(quantize_array(image).transpose(1, 2, 0))
