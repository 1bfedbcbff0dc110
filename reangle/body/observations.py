"""What one fixed camera shows of a person in each frame: joints, outline and optical flow."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from reangle.body.skeleton import JOINT_MIRROR_INDICES
from reangle.geometry.cameras import Camera
from reangle.geometry.rotations import normalise_vectors


@dataclass(frozen=True)
class ImageObservations:
    """Measurements in pixels, which are NaN where there are none."""

    joints: Float[np.ndarray, "t 24 2"]
    joint_stds: Float[np.ndarray, "t 24"]  # along each image axis
    # The horizontal distance behind the person's centre, in pixel widths at that centre.
    joint_depths: Float[np.ndarray, "t 24"]
    contours: Float[np.ndarray, "t n 2 2"]  # a point on the outline, and one just outside it
    matches: Float[np.ndarray, "t m 2 2"]  # a point on the person, and its position one frame later

    def select_frames(self, frames: Int[np.ndarray, "n"]) -> "ImageObservations":
        """Return the observations of `frames`, without the matches of consecutive frames."""
        arrays = {name: values[frames] for name, values in vars(self).items()}
        return ImageObservations(**arrays | {"matches": self.matches[frames, :0]})

    def flip_joints(self, is_flipped: Bool[np.ndarray, "t"] | bool) -> "ImageObservations":
        """Exchange left and right, and negate depth, in the frames `is_flipped`."""
        mask, order = np.reshape(is_flipped, (-1, 1)), JOINT_MIRROR_INDICES
        return replace(
            self,
            joints=np.where(mask[..., None], self.joints[:, order], self.joints),
            joint_stds=np.where(mask, self.joint_stds[:, order], self.joint_stds),
            joint_depths=np.where(mask, -self.joint_depths[:, order], self.joint_depths),
        )

    @property
    def has_joints(self) -> Bool[np.ndarray, "t"]:
        return np.isfinite(self.joints).all((1, 2))

    @property
    def is_visible(self) -> Bool[np.ndarray, "t"]:
        return np.isfinite(self.contours).any((1, 2, 3)) | self.has_joints


@dataclass(frozen=True)
class View:
    """`observations` as unit rays in the y-up world of `camera`."""

    camera: Camera
    observations: ImageObservations

    @cached_property
    def position(self) -> Float[np.ndarray, "3"]:
        return self.camera.position

    @cached_property
    def joint_rays(self) -> Float[np.ndarray, "t 24 3"]:
        return compute_world_rays(self.camera, self.observations.joints)

    @cached_property
    def forward_directions(self) -> Float[np.ndarray, "t 3"]:
        """The horizontal direction along which `joint_depths` are measured."""
        return normalise_vectors(self.joint_rays.mean(1) * (1, 0, 1))

    @cached_property
    def contour_rays(self) -> Float[np.ndarray, "t n 3"]:
        return compute_world_rays(self.camera, self.observations.contours[:, :, 0])

    @cached_property
    def contour_normals(self) -> Float[np.ndarray, "t n 3"]:
        """The outward normal of the plane that touches the person along each contour ray."""
        outer_rays = compute_world_rays(self.camera, self.observations.contours[:, :, 1])
        return normalise_vectors(outer_rays - self.contour_rays)

    @cached_property
    def match_rays(self) -> Float[np.ndarray, "t m 2 3"]:
        return compute_world_rays(self.camera, self.observations.matches)

    def flip_joints(self, is_flipped: Bool[np.ndarray, "t"] | bool = True) -> "View":
        """Return the view with front and back exchanged in the frames `is_flipped`."""
        return View(self.camera, self.observations.flip_joints(is_flipped))

    def compute_joint_errors(self, joints: Float[np.ndarray, "t 24 3"]) -> Float[np.ndarray, "t"]:
        """Return the mean distance of `joints` from their rays in metres, or NaN without rays."""
        return np.linalg.norm(np.cross(joints - self.position, self.joint_rays), axis=2).mean(1)


def compute_world_rays(
    camera: Camera, pixels: Float[np.ndarray, "*n 2"]
) -> Float[np.ndarray, "*n 3"]:
    """Return the unit world direction of each pixel, or NaN if it is NaN or outside the lens."""
    rays, valid = camera.rays(np.nan_to_num(pixels).astype(float).reshape(-1, 2))
    rays = normalise_vectors(rays @ camera.world_to_camera[:3, :3])
    rays[~valid | np.isnan(pixels).any(-1).ravel()] = np.nan
    return rays.reshape(*pixels.shape[:-1], 3)
