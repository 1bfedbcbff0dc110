"""The cap-mounted egocentric camera.

It is in front of the face and points down, so the face is at the bottom of the image.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from reangle.body.skeleton import JOINTS, Pose, compute_joint_transforms
from reangle.geometry.fisheye import Fisheye
from reangle.geometry.fisheye import model_lens as model_lens  # a documented import path
from reangle.geometry.rotations import axis_angle_to_matrix
from reangle.people.character import Character

_HEAD_JOINT = JOINTS.index("head")
# World-to-camera rotation in the rest pose: the rows are the camera's axes.
_DOWNWARD_CAMERA_ROTATION = np.array([[-1.0, 0, 0], [0, 0, -1], [0, -1, 0]])
_NOSE_TO_EYES_M = np.array([0, 0.032, -0.035])


@dataclass(frozen=True)
class CameraMount:
    """The camera's pose relative to the head. `offset` is in metres and `rotation` in radians."""

    offset: tuple[float, float, float] = (0.0, -0.03, 0.13)  # from the eyes: left, up, forward
    rotation: tuple[float, float, float] = (0.0, 0.0, 0.0)  # axis-angle, in the camera's frame

    @staticmethod
    def sample(rng: np.random.Generator) -> "CameraMount":
        """Sample a position from a cap's peak to a boom before the nose, and a small rotation."""
        left, up, forward = rng.triangular(
            (-0.025, -0.075, 0.08), CameraMount.offset, (0.025, 0.05, 0.2)
        )
        pitch, yaw, roll = np.radians(rng.normal(0, (7, 4, 4)))
        return CameraMount((left, up, forward), (pitch, yaw, roll))

    def build_camera(self, lens: Fisheye, character: Character, pose: Pose) -> Fisheye:
        """Return `lens` with the extrinsics of this mount on `character` in `pose`."""
        rest_extrinsics = np.eye(4)
        rest_extrinsics[:3, :3] = axis_angle_to_matrix(self.rotation) @ _DOWNWARD_CAMERA_ROTATION
        rest_extrinsics[:3, 3] = -rest_extrinsics[:3, :3] @ (
            estimate_eye_midpoint(character) + self.offset
        )
        head_transform = compute_joint_transforms(character.joints, pose)[_HEAD_JOINT]
        return lens.with_extrinsics(rest_extrinsics @ np.linalg.inv(head_transform))


def estimate_eye_midpoint(character: Character) -> Float[np.ndarray, "3"]:
    """Estimate the rest-pose midpoint of the eyes from the nose tip, which every model has."""
    head = character.joints[_HEAD_JOINT]
    vertices = np.concatenate([part.mesh.vertices for part in character.parts])
    midline_vertices = vertices[
        (abs(vertices[:, 0] - head[0]) < 0.015) & (abs(vertices[:, 1] - head[1] - 0.02) < 0.04)
    ]
    nose_tip = (
        midline_vertices[midline_vertices[:, 2].argmax()]
        if len(midline_vertices)
        else np.add(head, (0, 0.025, 0.125))
    )
    return np.array([head[0], nose_tip[1], nose_tip[2]]) + _NOSE_TO_EYES_M
