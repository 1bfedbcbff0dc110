"""The body model fitted to each frame of a capture, and the pose images rendered from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial.transform import Rotation

from reangle.body.chart import Chart
from reangle.body.correspondence import SurfaceCorrespondence
from reangle.body.inverse_kinematics import BodyShape, fit_body
from reangle.body.model import Body, Shape
from reangle.body.open_body import open_body
from reangle.body.skeleton import JOINTS, Pose, compute_posed_joints
from reangle.body.skinning import Skin
from reangle.formats.iuv import IUV
from reangle.formats.tracks import JointTrack
from reangle.geometry.cameras import Camera
from reangle.people.cap import estimate_eye_midpoint
from reangle.people.character import Character, Part
from reangle.rendering.mesh import Mesh
from reangle.rendering.pose_maps import render_pose_maps
from reangle.storage import Arrays, compute_content_key, load_or_build_arrays

# Offsets from the midpoint of the eyes, in the order of `ShapedBody.face_landmark_indices`.
_FACE_LANDMARK_OFFSETS_M = np.array(
    [
        (-0.03, 0, 0.005),
        (0.03, 0, 0.005),
        (0, -0.032, 0.04),
        (-0.025, -0.066, 0.02),
        (0.025, -0.066, 0.02),
    ]
)


@dataclass(frozen=True)
class ShapedBody:
    """A body model with one person's shape coefficients."""

    body: Body
    coefficients: Shape

    @staticmethod
    def from_shape(shape: BodyShape) -> "ShapedBody":
        """Create the open body model with `shape`."""
        return ShapedBody(open_body(), shape.of(open_body()))

    @property
    def shape(self) -> BodyShape:
        return BodyShape(self.body.name, self.coefficients)

    @cached_property
    def joints(self) -> Float[np.ndarray, "24 3"]:
        return self.body.compute_joints(self.coefficients)

    @cached_property
    def face_landmark_indices(self) -> Int[np.ndarray, "5"]:
        """Vertex indices of the right eye, left eye, nose, and right and left mouth corners."""
        template = self.body.template
        eye_midpoint = estimate_eye_midpoint(
            Character((Part(Mesh(template, self.body.faces)),), self.body.joint_template)
        )
        return np.linalg.norm(
            template[:, None] - (eye_midpoint + _FACE_LANDMARK_OFFSETS_M), axis=2
        ).argmin(0)

    def build_mesh(self, pose: Pose) -> Mesh:
        """Return the skinned mesh in `pose`, in metres."""
        return self._character.posed(pose)[0]

    @cached_property
    def _character(self) -> Character:
        body = self.body
        mesh = Mesh(
            body.compute_vertices(self.coefficients),
            body.faces,
            beneath=SurfaceCorrespondence.from_template(body),
        )
        part = Part(mesh, Skin.from_dense(body.weights), pose_directions=body.pose_directions)
        return Character((part,), self.joints)


def render_pose_image(mesh: Mesh, camera: Camera, chart: Chart) -> IUV:
    """Render the IUV image of `mesh` in `chart`, as seen by `camera`."""
    pose_maps = render_pose_maps(mesh, camera, chart)
    return IUV(pose_maps["parts"], pose_maps["uv"], chart.name)


@dataclass(frozen=True)
class BodySequence:
    """One person's pose in each frame, as axis-angle rotations and root translations in metres.

    The pose is NaN in frames where the person was not tracked.
    """

    shaped_body: ShapedBody
    rotations: Float[np.ndarray, "t 24 3"]
    translations: Float[np.ndarray, "t 3"]
    source_description: str  # human-readable origin of the poses

    @staticmethod
    def from_joint_track(track: JointTrack, name: str) -> "BodySequence":
        """Fit one shape and per-frame poses to `track`, with caching. `name` names its source."""

        def fit_track() -> Arrays:
            body_fit = fit_body(track.joints, track.names, track.confidences, shape="shared")
            shape = np.atleast_2d(body_fit.shape.coefficients)[0]
            return {**vars(body_fit), "shape": shape}

        key = compute_content_key(
            open_body().name, list(track.names), track.joints, track.confidences
        )
        arrays = load_or_build_arrays(f"captures-1/fits/{key}", fit_track)
        errors = arrays["errors"][np.isfinite(arrays["errors"])]
        mean_error_mm = 1000 * errors.sum() / max(len(errors), 1)
        description = (
            f"fitted to the joints in {name}, which it misses by {mean_error_mm:.0f} mm on average"
        )
        shaped_body = ShapedBody(open_body(), arrays["shape"])
        return BodySequence(shaped_body, arrays["rotations"], arrays["translations"], description)

    @cached_property
    def is_tracked(self) -> Bool[np.ndarray, "t"]:
        return np.isfinite(self.rotations.sum((1, 2)) + self.translations.sum(1))

    @cached_property
    def cache_key(self) -> str:
        shaped_body = self.shaped_body
        return compute_content_key(
            shaped_body.body.name, shaped_body.coefficients, self.rotations, self.translations
        )

    @cached_property
    def joints(self) -> Float[np.ndarray, "t 24 3"]:
        joints = np.full(self.rotations.shape, np.nan)
        for frame in np.flatnonzero(self.is_tracked).tolist():
            joints[frame] = compute_posed_joints(self.shaped_body.joints, self.get_pose(frame))
        return joints

    @cached_property
    def open_body_shape(self) -> BodyShape:
        """The person's shape in the open body model, which needs no licensed file."""
        if self.shaped_body.body is open_body():
            return self.shaped_body.shape
        return BodySequence.from_joint_track(
            JointTrack(JOINTS, self.joints), self.source_description
        ).shaped_body.shape

    def get_pose(self, frame: int) -> Pose:
        """Return the pose at index `frame`."""
        return Pose(self.rotations[frame], self.translations[frame])

    def build_mesh(self, frame: int) -> Mesh:
        """Return the skinned mesh at index `frame`."""
        return self.shaped_body.build_mesh(self.get_pose(frame))

    def rotate_world(self, rotation: Rotation) -> "BodySequence":
        """Return the sequence with `rotation` applied about the world origin."""
        rotations, pelvis = self.rotations.copy(), self.shaped_body.joints[0]
        root_rotations = Rotation.from_rotvec(rotations[self.is_tracked, 0])
        rotations[self.is_tracked, 0] = (rotation * root_rotations).as_rotvec()
        translations = (self.translations + pelvis) @ rotation.as_matrix().T - pelvis
        return replace(self, rotations=rotations, translations=translations)
