"""Conversion of a trained avatar to a skinned, textured `Character` that needs no network."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import UInt8

from reangle.body.skeleton import JOINTS, Pose
from reangle.errors import ReangleError
from reangle.geometry.cameras import Camera, angles_to_direction
from reangle.geometry.reprojection import build_crop_camera
from reangle.inference.preprocessing import extrapolate_foreground
from reangle.people.character import Character
from reangle.people.clothing_fit import fit_clothed_surface
from reangle.people.fitted_body import ShapedBody
from reangle.people.silhouettes import ProjectedMesh, Silhouette
from reangle.people.texture_baking import (
    Projection,
    align_to_silhouette,
    bake_character,
    compute_visibility,
)
from reangle.rendering.mesh import Mesh

# Renders the avatar on the posed Body's mesh, as premultiplied RGBA of the camera's size.
RenderView = Callable[[Mesh, Camera], UInt8[np.ndarray, "h w 4"]]

VIEW_COUNT = 8
_VIEW_SIZE_PX, _TEXTURE_SIZE_PX = 512, 1024
_BLEND_EXPONENT = 6  # of the cosine; the nearest view dominates, so that patterns stay sharp
# Close to a standing pose, which a capture has, but with gaps between the limbs and the trunk.
_ADDUCTIONS_RAD = {"collar": 0.15, "shoulder": 0.95, "hip": -0.04}


def build_avatar_character(
    shaped_body: ShapedBody, render_view: RenderView, distance: float
) -> Character:
    """Fit a surface and bake a texture to an avatar's views from `distance` metres around it.

    The character has the joints of `shaped_body`, so the avatar's poses apply to it unchanged.
    """
    pose = _build_baking_pose()
    body_mesh = shaped_body.build_mesh(pose)
    images, silhouettes = [], []
    for yaw in np.arange(VIEW_COUNT) * 360 / VIEW_COUNT:
        position = shaped_body.joints[0] + distance * angles_to_direction(yaw)
        camera = build_crop_camera(position, body_mesh.vertices, _VIEW_SIZE_PX)
        rgba = cv2.cvtColor(render_view(body_mesh, camera), cv2.COLOR_mRGBA2RGBA)
        if (mask := rgba[..., 3] > 127).any():
            images.append(extrapolate_foreground(rgba[..., :3].copy(), rgba[..., 3].copy()))
            silhouettes.append(Silhouette(camera, mask))
    if not images:
        raise ReangleError("the avatar's views are empty; expected a trained avatar")

    surface = fit_clothed_surface(shaped_body.coefficients, pose, silhouettes)
    mesh, projections = surface.build_posed_mesh(pose), []
    max_visibility = np.zeros(len(mesh.vertices))
    for image, silhouette in zip(images, silhouettes, strict=True):
        visibility = compute_visibility(surface, mesh, silhouette.camera)
        cosines = ProjectedMesh.from_mesh(mesh, silhouette.camera).cosines
        pixels = align_to_silhouette(surface, mesh, silhouette)
        projections.append(Projection(image, pixels, visibility * cosines**_BLEND_EXPONENT))
        max_visibility = np.maximum(max_visibility, visibility)
    scales = max_visibility / np.sum([p.weights for p in projections], 0).clip(1e-12)
    projections = [replace(p, weights=scales * p.weights) for p in projections]
    return bake_character(surface, projections, _TEXTURE_SIZE_PX)


def _build_baking_pose() -> Pose:
    pose = Pose.rest()
    for name, angle in _ADDUCTIONS_RAD.items():
        pose.rotations[[JOINTS.index(f"left_{name}"), JOINTS.index(f"right_{name}")], 2] = (
            -angle,
            angle,
        )
    return pose
