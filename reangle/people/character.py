"""Scene objects: a person skinned to the 24-joint skeleton, or a rigid object."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32
from scipy.spatial.transform import Rotation

from reangle.body.skeleton import JOINTS, Pose, compute_joint_transforms
from reangle.body.skinning import Skin
from reangle.rendering.mesh import Mesh


@dataclass(frozen=True)
class Part:
    """A mesh with one material. If `skin` is None, it moves rigidly with the root joint."""

    mesh: Mesh
    skin: Skin | None = None
    garment: str = ""  # parts with the same non-empty name are recoloured together
    pose_directions: Float32[np.ndarray, "207 v 3"] | None = None

    def apply_pose_blend_shapes(self, pose: Pose) -> Float32[np.ndarray, "v 3"]:
        """Return the rest vertices plus SMPL's pose blend shapes, if `pose_directions` is set."""
        if self.pose_directions is None:
            return self.mesh.vertices
        pose_features = Rotation.from_rotvec(pose.rotations[1:]).as_matrix() - np.eye(3)
        offsets = np.tensordot(pose_features.ravel().astype(np.float32), self.pose_directions, 1)
        return self.mesh.vertices + offsets


@dataclass(frozen=True)
class Character:
    """Mesh parts in the skeleton's rest pose, in metres, with the ground at y = 0."""

    parts: tuple[Part, ...]
    joints: Float[np.ndarray, "24 3"]
    to_body: Float[np.ndarray, "24 3"] | None = None  # offsets from `joints` to the body model's
    path: Path | None = None  # the source file, if a Population sampled it from one

    @staticmethod
    def from_rigid_meshes(meshes: list[Mesh]) -> "Character":
        """Create an unskinned character with every joint at the origin."""
        return Character(tuple(map(Part, meshes)), np.zeros((len(JOINTS), 3)))

    @property
    def is_rigid(self) -> bool:
        return all(part.skin is None for part in self.parts)

    def posed(self, pose: Pose) -> list[Mesh]:
        """Return each part's mesh in `pose`, in world coordinates."""
        transforms = compute_joint_transforms(self.joints, pose)
        root_transform = transforms[0, :3].astype(np.float32)
        return [
            replace(
                part.mesh,
                vertices=part.skin.deform_vertices(part.apply_pose_blend_shapes(pose), transforms)
                if part.skin
                else part.mesh.vertices @ root_transform[:, :3].T + root_transform[:, 3],
            )
            for part in self.parts
        ]
