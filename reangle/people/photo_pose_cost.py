"""The cost of the Body's parameters against one image's silhouette, depth and predicted joints.

Residuals are in image coordinates: x and y in metres at the person's distance, and depth.
"""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Int

from reangle.body.marker_jacobian import compute_marker_positions, linearise_markers
from reangle.body.markers import Markers
from reangle.body.open_body import open_body
from reangle.body.parameters import PARAMETER_COUNT, PRIOR_MEAN, PRIOR_PRECISION, SHAPE
from reangle.body.skeleton import JOINTS
from reangle.geometry.cameras import angles_to_direction
from reangle.geometry.rotations import normalise_vectors
from reangle.motion.motion import compute_heading
from reangle.people.silhouettes import Silhouette, sample_nearest
from reangle.people.sphere_model import build_sphere_model

Parameters = Float[np.ndarray, "b parameters"]

_POINT_COUNT = 400  # sampled on the silhouette
_JOINT_WEIGHT, _JOINT_SCALE_M = 1.5, 0.04  # for each of x and y
_JOINT_DEPTH_WEIGHT, _JOINT_DEPTH_SCALE_M = 1.0, 0.1
_OUTSIDE_WEIGHT, _OUTSIDE_SCALE_M = 45.0, 0.02  # of a sphere outside the mask, per metre of radius
_COVERAGE_WEIGHT, _COVERAGE_SCALE_M = 1.2, 0.03  # of a point that no sphere covers
_DEPTH_WEIGHT, _DEPTH_SCALE_M = 0.4, 0.07
_COARSE_OUTSIDE_FRACTION = 0.3  # an unrefined sample partly misses even the limb that it is near
_SHAPE_PRIOR_WEIGHT = 3.0  # the shape must not absorb the errors of the predicted depth
_HAIR_THICKNESS_M, _CLOTH_THICKNESS_M = 0.04, 0.008  # a sphere covers points this far outside it
_SURFACE_RADIUS_FRACTION = 0.8  # the mean depth of a sphere's visible half before its centre
_GAP_PRIORITY = 100  # the depth that one unit of distance from a sphere's outline is worth

_HEAD = JOINTS.index("head")
# The head's outline hardly shows its rotation. These two markers, on its line of sight, are both
# fitted to the head joint, which turns the face to the camera so that its texture is undistorted.
_GAZE_MARKERS = Markers(np.full(2, _HEAD), np.array([(0, 0, 0.1), (0, 0, -0.1)]), np.ones(2))
_GAZE_CONFIDENCE = 4.0
_MIN_GAZE_COSINE = 0.5  # between the trunk's heading and the camera; a profile is left as it is
_JOINT_MARKERS = Markers.from_names(JOINTS) + _GAZE_MARKERS
_FIRST_SPHERE = len(_JOINT_MARKERS.joints)  # the spheres' markers follow the joints'


class _Term(NamedTuple):
    """Residuals that each depend on one marker and cost `weight * log(1 + (residual / scale)²)`."""

    markers: Int[np.ndarray, "#b n"]
    residuals: Float[np.ndarray, "b n"]
    gradients: Float[np.ndarray, "#b #n 3"]  # with respect to the marker's image coordinates
    weight: Float[np.ndarray, " n"] | float
    scale: float

    def compute_costs(self) -> Float[np.ndarray, " b"]:
        return (self.weight * np.log1p((self.residuals / self.scale) ** 2)).sum(1)

    def accumulate_normal_equations(self, sums: Float[np.ndarray, "b markers 3 4"]) -> None:
        """Add `w g gᵀ` and `w g residual` to `sums`, for iteratively reweighted least squares."""
        gradients = np.broadcast_to(self.gradients, (*self.residuals.shape, 3))
        weights = self.weight / (self.scale**2 + self.residuals**2)
        rows = weights[..., None] * np.dstack([gradients, self.residuals])
        indices = np.arange(len(sums))[:, None], self.markers
        np.add.at(sums, indices, gradients[..., None] * rows[..., None, :])


class PhotoPoseCost:
    """Robust costs on a sphere model, plus the prior. The arguments are `fit_photo_pose`'s."""

    def __init__(
        self,
        silhouette: Silhouette,
        depth: Float[np.ndarray, "h w"],
        joints: Float[np.ndarray, "24 3"],
        confidences: Float[np.ndarray, "24"],
    ) -> None:
        self._silhouette, camera, mask = silhouette, silhouette.camera, silhouette.mask
        spheres, self._radii = build_sphere_model()
        self._markers = _JOINT_MARKERS + spheres
        self._margins = np.where(spheres.joints == _HEAD, _HAIR_THICKNESS_M, _CLOTH_THICKNESS_M)
        self._precision = PRIOR_PRECISION.copy()
        self._precision[SHAPE, SHAPE] *= _SHAPE_PRIOR_WEIGHT

        self._distance = float(np.median(depth[mask]))
        self._pixels_per_metre = camera.focal[0] / self._distance
        stride = max(round(np.sqrt(mask.sum() / _POINT_COUNT)), 1)
        rows, columns = stride * np.array(np.nonzero(mask[::stride, ::stride]))
        positions = (np.c_[columns, rows] - camera.centre) / self._pixels_per_metre
        self._points = np.c_[positions, depth[rows, columns]].astype(np.float32)
        distances = cv2.GaussianBlur(silhouette.signed_distances, (0, 0), 1)
        self._distance_field = np.dstack([*np.gradient(distances)[::-1], distances])

        self._joints = self._project_points(joints[_JOINT_MARKERS.joints])[0]
        heading = angles_to_direction(float(np.degrees(compute_heading(joints))))
        cosine = heading @ normalise_vectors(camera.position - joints[_HEAD])
        gaze_confidence = _GAZE_CONFIDENCE * confidences[_HEAD] * (abs(cosine) > _MIN_GAZE_COSINE)
        self._lateral_confidences = np.r_[confidences, gaze_confidence, gaze_confidence]
        self._depth_confidences = np.r_[confidences, 0, 0]

    def compute_coarse_costs(self, parameters: Parameters) -> Float[np.ndarray, " b"]:
        """Return the silhouette's costs alone, for ranking unrefined samples."""
        world_points = compute_marker_positions(open_body(), self._markers, parameters)
        outside, coverage, _ = self._build_sphere_terms(self._project_points(world_points)[0])
        return coverage.compute_costs() + _COARSE_OUTSIDE_FRACTION * outside.compute_costs()

    def linearise(
        self, parameters: Parameters
    ) -> tuple[Float[np.ndarray, " b"], Parameters, Float[np.ndarray, "b parameters parameters"]]:
        """Return each row's cost, half its gradient and half its Gauss-Newton Hessian."""
        world_points, marker_jacobian = linearise_markers(open_body(), self._markers, parameters)
        points, projection_jacobian = self._project_points(world_points)
        prior_gradient = (parameters - PRIOR_MEAN) @ self._precision
        costs, sums = (
            np.vecdot(prior_gradient, parameters - PRIOR_MEAN),
            np.zeros((*points.shape, 4)),
        )
        for term in (*self._build_joint_terms(points), *self._build_sphere_terms(points)):
            costs += term.compute_costs()
            term.accumulate_normal_equations(sums)
        jacobian = projection_jacobian @ marker_jacobian
        flat_shape = len(parameters), -1, PARAMETER_COUNT
        transposed = jacobian.reshape(flat_shape).mT
        gradient = np.matvec(transposed, sums[..., 3].reshape(len(parameters), -1))
        hessian = transposed @ (sums[..., :3] @ jacobian).reshape(flat_shape)
        return costs, gradient + prior_gradient, hessian + self._precision

    def _project_points(self, world_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return image coordinates, and their Jacobian with respect to `world_points`."""
        rotation, translation = np.split(self._silhouette.camera.world_to_camera[:3], [3], 1)
        points = world_points @ rotation.T + translation.T
        depths = points[..., 2:].clip(0.1 * self._distance)
        positions = points[..., :2] * self._distance / depths
        jacobian = np.zeros((*points.shape, 3))
        jacobian[..., [0, 1], [0, 1]] = self._distance / depths
        jacobian[..., :2, 2], jacobian[..., 2, 2] = -positions / depths, 1
        return np.concatenate([positions, depths], -1), jacobian @ rotation

    def _build_joint_terms(self, points: Float[np.ndarray, "b markers 3"]) -> list[_Term]:
        errors = points[:, :_FIRST_SPHERE] - self._joints
        lateral = _JOINT_WEIGHT * self._lateral_confidences, _JOINT_SCALE_M
        axial = _JOINT_DEPTH_WEIGHT * self._depth_confidences, _JOINT_DEPTH_SCALE_M
        return [
            _Term(np.arange(_FIRST_SPHERE), errors[..., axis], np.eye(3)[axis], *loss)
            for axis, loss in enumerate((lateral, lateral, axial))
        ]

    def _build_sphere_terms(self, points: Float[np.ndarray, "b markers 3"]) -> list[_Term]:
        """Return the terms for spheres outside the mask, for uncovered points and for depth."""
        centres = points[:, _FIRST_SPHERE:].astype(np.float32)
        radii = (self._radii * self._distance / centres[..., 2]).astype(np.float32)
        return [self._build_outside_term(centres, radii), *self._build_point_terms(centres, radii)]

    def _build_outside_term(self, centres: np.ndarray, radii: np.ndarray) -> _Term:
        silhouette = self._silhouette
        pixels = centres[..., :2] * self._pixels_per_metre + silhouette.camera.centre
        samples = sample_nearest(self._distance_field, pixels)
        residuals = (radii - samples[..., 2] / self._pixels_per_metre).clip(0)
        for sign in (-1, 1):  # a sphere that reaches a cut-off side is unconstrained
            residuals *= silhouette.is_in_bounds(
                pixels + sign * self._pixels_per_metre * radii[..., None]
            )
        gradients = samples * (-1, -1, 0) * (residuals > 0)[..., None]
        markers = _FIRST_SPHERE + np.arange(len(self._radii))
        return _Term(markers, residuals, gradients, _OUTSIDE_WEIGHT * self._radii, _OUTSIDE_SCALE_M)

    def _build_point_terms(self, centres: np.ndarray, radii: np.ndarray) -> list[_Term]:
        """Match each point to the foremost sphere that covers it, or else to the nearest one."""
        x, y = (centres[:, None, :, axis] - self._points[:, axis, None] for axis in range(2))
        gaps = (np.sqrt(x * x + y * y) - radii[:, None]).clip(0)
        surface_depths = centres[..., 2] - _SURFACE_RADIUS_FRACTION * radii
        spheres = (surface_depths[:, None] + _GAP_PRIORITY * gaps).argmin(2)
        matches, markers = (np.arange(len(centres))[:, None], spheres), _FIRST_SPHERE + spheres
        offsets = (centres[matches] - self._points) * (1, 1, 0)
        distances = np.linalg.norm(offsets, axis=2) + 1e-9
        residuals = (distances - radii[matches] - self._margins[spheres]).clip(0)
        gradients = offsets * ((residuals > 0) / distances)[..., None]
        depth_errors = surface_depths[matches] - self._points[:, 2]
        return [
            _Term(markers, residuals, gradients, _COVERAGE_WEIGHT, _COVERAGE_SCALE_M),
            _Term(markers, depth_errors, np.eye(3)[2], _DEPTH_WEIGHT, _DEPTH_SCALE_M),
        ]
