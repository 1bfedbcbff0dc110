"""A sparse sample of the Body's surface, and its derivatives for Gauss-Newton."""

from dataclasses import dataclass
from functools import cache

import igl
import numpy as np
from jaxtyping import Float, Int

from reangle.body.marker_jacobian import linearise_markers
from reangle.body.markers import Markers
from reangle.body.model import Body
from reangle.body.parameters import ROOT_POSITION, ROOT_ROTATION, SHAPE, unpack_rotations
from reangle.body.skeleton import JOINTS, Pose, compute_joint_transforms
from reangle.body.skinning import Skin

_SAMPLE_SPACING_M = 0.03


@dataclass(frozen=True)
class SurfaceSample:
    """The 24 joints, followed by evenly spaced vertices, as linear functions of shape."""

    body: Body
    template: Float[np.ndarray, "n 3"]
    directions: Float[np.ndarray, "n 3 10"]
    normals: Float[np.ndarray, "n 3"]  # zero for the joints
    skin: Skin


@cache
def sample_surface(body: Body) -> SurfaceSample:
    """Return one vertex of `body` in each cell of a grid, after its joints."""
    _, indices = np.unique(np.rint(body.template / _SAMPLE_SPACING_M), axis=0, return_index=True)
    normals = igl.per_vertex_normals(body.template.astype(float), body.faces.astype(np.int64))
    return SurfaceSample(
        body,
        np.r_[body.joint_template, body.template[indices]],
        np.r_[body.joint_directions, body.directions[indices]],
        np.r_[np.zeros((len(JOINTS), 3)), normals[indices]].astype(np.float32),
        Skin.from_dense(np.r_[np.eye(len(JOINTS)), body.weights[indices]]),
    )


class PosedSurface:
    """The points of `sample` for one frame's `parameters`, in the world."""

    def __init__(self, sample: SurfaceSample, parameters: Float[np.ndarray, "parameters"]) -> None:
        self.sample, self._parameters = sample, parameters
        shape = parameters[SHAPE].astype(np.float32)
        offsets = sample.directions.reshape(-1, len(shape)) @ shape
        self._rest = sample.template + offsets.reshape(-1, 3)
        rotations = unpack_rotations(parameters[None])[0]
        pose = Pose(rotations, parameters[ROOT_POSITION] - self._rest[0])
        transforms = compute_joint_transforms(self._rest[: len(JOINTS)], pose)
        self.points = sample.skin.deform_vertices(self._rest, transforms).astype(float)
        transforms[:, :3, 3] = 0
        self.normals = sample.skin.deform_vertices(sample.normals, transforms).astype(float)
        self._rotations = transforms[:, :3, :3]

    def compute_jacobian(
        self, indices: Int[np.ndarray, "m"], directions: Float[np.ndarray, "m 3"]
    ) -> Float[np.ndarray, "m parameters"]:
        """Return the derivative of each point of `indices` along its one of `directions`.

        The root's columns are for a rotation about the world's axes, which has no singularity while
        the person turns. Each point is taken to move with its most influential joint.
        """
        sample, joints = self.sample, self.sample.skin.joints[indices, 0].astype(int)
        offsets = (self._rest[indices] - self._rest[joints]).astype(float)
        markers = Markers(joints, offsets, np.ones(len(joints)))
        _, (jacobian,) = linearise_markers(sample.body, markers, self._parameters[None])
        rows = np.vecmat(directions, jacobian)
        rows[:, ROOT_ROTATION] = np.cross(self.points[indices] - self.points[0], directions)
        rows[:, SHAPE] += np.vecmat(
            np.vecmat(directions, self._rotations[joints]),
            sample.directions[indices] - sample.directions[joints],
        )
        return rows
