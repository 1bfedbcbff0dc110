"""Correspondence from the vertices of a skin, a garment or another model to a Body's surface."""

import functools
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Float32, Int32
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from reangle.body.model import Body
from reangle.body.skeleton import JOINTS, PARENTS
from reangle.body.skinning import Skin

_OUTLIER_SCALE_M = 0.015  # a point further from the skin is probably hair or loose clothing
_ALIGNMENT_STEPS = 6
_MAX_ALIGNMENT_POINTS = 4000


@dataclass(frozen=True)
class SurfaceCorrespondence:
    """Points on a Body's template, independent of pose and shape, at which to sample any chart."""

    body: Body
    points: Float32[np.ndarray, "v 3"]
    nearest_vertices: Int32[np.ndarray, "v"]  # indices into the template

    @staticmethod
    def from_template(body: Body) -> "SurfaceCorrespondence":
        """Return the identity correspondence for the vertices of `body`."""
        return SurfaceCorrespondence(
            body, body.template, np.arange(len(body.template), dtype=np.int32)
        )

    @staticmethod
    def project_points(body: Body, points: Float[np.ndarray, "v 3"]) -> "SurfaceCorrespondence":
        """Project `points`, in the template's frame and in metres, onto its surface."""
        tree, normals = _build_surface_index(body)
        distances, nearest = tree.query(points, 4)
        # Blending several tangent planes keeps the result smooth far from the skin.
        weights = 1 / (distances + 1e-6) ** 2
        weights /= weights.sum(1, keepdims=True)
        plane_distances = np.einsum(
            "vkc,vkc->vk", points[:, None] - tree.data[nearest], normals[nearest]
        )
        projected = points - np.einsum("vk,vkc->vc", weights * plane_distances, normals[nearest])
        return SurfaceCorrespondence(
            body, projected.astype(np.float32), nearest[:, 0].astype(np.int32)
        )

    def select_vertices(self, vertices: np.ndarray) -> "SurfaceCorrespondence":
        """Return the correspondence at the indices `vertices`."""
        return SurfaceCorrespondence(
            self.body, self.points.take(vertices, 0), self.nearest_vertices.take(vertices)
        )


def align_to_template(
    body: Body, points: Float32[np.ndarray, "v 3"], skin: Skin, joints: Float[np.ndarray, "24 3"]
) -> Float[np.ndarray, "24 4 4"]:
    """Return skinning transforms that align another mesh in its rest pose to `body.template`."""
    transforms = _compute_bone_transforms(joints, body.joint_template)
    tree = _build_surface_index(body)[0]
    subset = slice(None, None, len(points) // _MAX_ALIGNMENT_POINTS + 1)
    weights = np.zeros((len(points[subset]), len(JOINTS)))
    np.add.at(
        weights, (np.arange(len(weights))[:, None], skin.joints[subset]), skin.weights[subset]
    )
    # Joint positions differ between rigs, so refine each bone's translation by robust ICP.
    for _ in range(_ALIGNMENT_STEPS):
        deformed = skin.deform_vertices(points, transforms)[subset]
        distances, nearest = tree.query(deformed)
        robust_weights = weights / (1 + (distances[:, None] / _OUTLIER_SCALE_M) ** 2)
        residual_sums = robust_weights.T @ (tree.data[nearest] - deformed)
        transforms[:, :3, 3] += residual_sums / (robust_weights.sum(0)[:, None] + 1)
    return transforms


@functools.lru_cache(maxsize=8)
def _build_surface_index(body: Body) -> tuple[KDTree, Float[np.ndarray, "v 3"]]:
    """Return a k-d tree of the template's vertices, and their unit normals."""
    a, b, c = body.template[body.faces.T]
    normals = np.zeros(body.template.shape)
    np.add.at(normals, body.faces, np.cross(b - a, c - a)[:, None])
    return KDTree(body.template), normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-20)


def _compute_bone_transforms(
    source: Float[np.ndarray, "24 3"], target: Float[np.ndarray, "24 3"]
) -> Float[np.ndarray, "24 4 4"]:
    """Return each joint's affine transform from the `source` skeleton to the `target` skeleton."""
    neck, ankle = JOINTS.index("neck"), JOINTS.index("left_ankle")
    scale = (target[neck] - target[ankle])[1] / (source[neck] - source[ankle])[1]
    transforms = np.tile(np.diag([scale, scale, scale, 1.0]), (len(JOINTS), 1, 1))
    transforms[:, :3, 3] = target - scale * source
    # Spine joints differ most between rigs, so the trunk is aligned by the hips and shoulders.
    trunk_joints = [i for i, name in enumerate(JOINTS) if name.endswith(("hip", "shoulder"))]
    centroids = source[trunk_joints].mean(0), target[trunk_joints].mean(0)
    trunk_scale = np.diag(
        [scale, np.ptp(target[trunk_joints, 1]) / np.ptp(source[trunk_joints, 1]), scale]
    )
    for joint, name in enumerate(JOINTS):
        if name.endswith(("hip", "knee", "shoulder", "elbow")):
            source_bone, target_bone = (
                joints[PARENTS.index(joint)] - joints[joint] for joints in (source, target)
            )
            projector = np.outer(source_bone, source_bone) / (source_bone @ source_bone)
            bone_scale = (
                scale * (np.eye(3) - projector)
                + np.sqrt(target_bone @ target_bone / (source_bone @ source_bone)) * projector
            )
            linear = Rotation.align_vectors(target_bone, source_bone)[0].as_matrix() @ bone_scale
            transforms[joint, :3] = np.column_stack(
                [linear, target[joint] - linear @ source[joint]]
            )
        elif name.startswith(("pelvis", "spine")) or name.endswith("collar"):
            transforms[joint, :3] = np.column_stack(
                [trunk_scale, centroids[1] - trunk_scale @ centroids[0]]
            )
        elif name.endswith(("hand", "foot")):
            transforms[joint] = transforms[PARENTS[joint]]
    return transforms
