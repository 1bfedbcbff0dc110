"""A photo's crop with the depth and colour layers that `SurroundNet` predicted for it."""

from dataclasses import dataclass, replace

import numpy as np

from reangle.geometry.cameras import Pinhole, transform_points
from reangle.inference.preprocessing import Subject
from reangle.rendering.textured_mesh import Layers, TexturedMesh


@dataclass(frozen=True)
class LayeredPhoto:
    """The input from which both the static mesh and the rigged one are built."""

    subject: Subject
    layers: Layers
    camera: Pinhole  # of the layers' pixels, at the origin of a level world whose y is down

    def build_mesh(self, connected: bool = False) -> TexturedMesh:
        """Return the layers' surface in world coordinates. `connected` makes it one manifold."""
        alpha = self.subject.network_input[..., 3]
        coverage = np.where(alpha > 127, alpha / np.float32(255), np.float32(0))
        textured_mesh = TexturedMesh.from_layers(
            self.layers, coverage, self.subject.build_foreground(), self.camera, connected
        )
        vertices = transform_points(self.camera.world_to_camera.T, textured_mesh.mesh.vertices)
        return replace(textured_mesh, mesh=replace(textured_mesh.mesh, vertices=vertices))
