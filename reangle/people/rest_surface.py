"""A skinned surface in the rest pose, and the interpolation of sparse values over it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse
from jaxtyping import Float, Float32, Int
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from reangle.body.model import Shape
from reangle.body.skeleton import JOINTS, Pose
from reangle.body.skinning import Skin
from reangle.geometry.connectivity import build_laplacian
from reangle.people.character import Character, Part
from reangle.people.garment_geometry import smoothstep
from reangle.people.smooth_body import build_smooth_body, sum_joint_weights
from reangle.rendering.mesh import Mesh

_AXIAL_CONDUCTANCE = 0.03  # along a limb or the trunk, relative to around it


@dataclass(frozen=True)
class RestSurface:
    """A closed mesh in the T-pose, with dense skinning weights."""

    mesh: Mesh
    weights: Float[np.ndarray, "v 24"]
    joints: Float[np.ndarray, "24 3"]

    @staticmethod
    def from_shape(shape: Shape) -> "RestSurface":
        """Return the smooth Body's surface for the open Body's coefficients `shape`."""
        body = build_smooth_body()
        mesh = Mesh(body.compute_vertices(shape), body.faces, body.uv)
        return RestSurface(mesh, body.weights, body.compute_joints(shape))

    @cached_property
    def character(self) -> Character:
        return Character((Part(self.mesh, Skin.from_dense(self.weights)),), self.joints)

    @cached_property
    def mirror_indices(self) -> Int[np.ndarray, " v"]:
        """The vertex nearest to each vertex's left-right reflection."""
        return KDTree(self.mesh.vertices).query(self.mesh.vertices * (-1, 1, 1))[1]

    @cached_property
    def hand_mask(self) -> Float[np.ndarray, " v"]:
        """1 on the hands and 0 from the wrists inwards."""
        wrist_x = self.get_joint("left_wrist")[0]
        return smoothstep(abs(self.mesh.vertices[:, 0]), wrist_x - 0.01, wrist_x + 0.02)

    @cached_property
    def face_mask(self) -> Float[np.ndarray, " v"]:
        """1 on the face and the throat, and 0 on the scalp and the rest of the body."""
        x, y, z = (self.mesh.vertices - self.get_joint("head")).T
        is_in_front = smoothstep(z - 0.5 * np.clip(y, -0.08, 0.04), 0.03, 0.06)
        is_central = smoothstep(abs(x), 0.07, 0.05)
        return is_in_front * is_central * smoothstep(y, 0.13, 0.1) * smoothstep(y, -0.11, -0.08)

    def get_joint(self, name: str) -> Float[np.ndarray, "3"]:
        """Return the rest position of the joint `name`."""
        return self.joints[JOINTS.index(name)]

    def sum_weights(self, *suffixes: str) -> Float[np.ndarray, " v"]:
        """Return each vertex's total weight on the joints whose names end in one of `suffixes`."""
        return sum_joint_weights(self.weights, *suffixes)

    def replace_vertices(self, vertices: Float[np.ndarray, "v 3"]) -> "RestSurface":
        """Return a copy with other rest `vertices`."""
        return replace(self, mesh=replace(self.mesh, vertices=vertices.astype(np.float32)))

    def build_posed_mesh(self, pose: Pose) -> Mesh:
        """Return the skinned mesh in `pose`."""
        return self.character.posed(pose)[0]

    def interpolate_values(
        self, values: Float[np.ndarray, "v c"], confidences: Float[np.ndarray, " v"]
    ) -> Float32[np.ndarray, "v c"]:
        """Return a smooth field that is close to `values` where `confidences` are high.

        It varies least around a limb or the trunk, so a hem continues to the other side. A
        confidence of 1 binds a vertex about as strongly as one of its neighbours does.
        """
        confidences = confidences + 1e-9
        system = self._laplacian + scipy.sparse.diags_array(confidences)
        factors = splu(system.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        return factors.solve(confidences[:, None] * values).astype(np.float32)

    @cached_property
    def _laplacian(self) -> scipy.sparse.csr_array:
        faces, corners = self.mesh.faces, self.mesh.vertices[self.mesh.faces].astype(float)
        edges = corners - np.roll(corners, 1, axis=1)
        squared_lengths = np.vecdot(edges, edges) + 1e-12
        areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1, keepdims=True) / 2
        is_arm = self.sum_weights("shoulder", "elbow", "wrist", "hand")[faces] > 0.5
        squared_cosines = np.where(is_arm, edges[..., 0], edges[..., 1]) ** 2 / squared_lengths
        conductances = _AXIAL_CONDUCTANCE + (1 - squared_cosines) ** 8
        conductances = np.maximum(conductances, 0.3 * self.sum_weights("head")[faces])
        return build_laplacian(faces, conductances * (areas / squared_lengths).clip(0.02, 5))
