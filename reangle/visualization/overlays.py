"""Predictions drawn over their input frames. Left limbs use warm colours, right limbs cool."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from reangle.body.mo2cap2 import MO2CAP2_BONES, MO2CAP2_JOINTS
from reangle.formats.iuv import IUV
from reangle.geometry.cameras import Camera, Pinhole, angles_to_direction, look_at
from reangle.io.pixels import blend_images, to_uint8_image
from reangle.rendering.light import Light
from reangle.rendering.mesh import Mesh
from reangle.rendering.scene import Scene

RgbImage = UInt8[np.ndarray, "h w 3"]

_PART_COLOURS = {
    (40, 150, 60): (1,), (90, 220, 90): (2,),  # torso
    (0, 240, 240): (3,), (255, 240, 0): (4,),  # hands
    (255, 190, 200): (5,), (190, 210, 255): (6,),  # feet
    (110, 40, 220): (7, 9), (200, 0, 110): (8, 10),  # thighs
    (170, 120, 255): (11, 13), (255, 90, 200): (12, 14),  # shins
    (230, 30, 30): (15, 17), (20, 60, 240): (16, 18),  # upper arms
    (255, 140, 0): (19, 21), (0, 160, 255): (20, 22),  # forearms
    (170, 190, 200): (23,), (210, 195, 170): (24,),  # head
}  # fmt: skip
_PALETTE = np.zeros((256, 1, 3), np.uint8)
for _colour, _parts in _PART_COLOURS.items():
    _PALETTE[_parts, 0] = _colour
SIDE_COLOURS = {"left": (255, 70, 40), "right": (40, 130, 255)}
_MAX_SIDE_VIEW_HEIGHT_PX = 384  # the side view of a taller image is upscaled
_SIDE_VIEW_ASPECT_RATIO = 0.75
_SIDE_VIEW_RANGE_M = -0.15, 2.35  # the heights at its bottom and top edges
_SIDE_VIEW_DISTANCE_M = 20.0  # far enough to be nearly orthographic
_BACKGROUND_LEVEL, _GROUND_LEVEL = 0.15, 0.3


def overlay_iuv(image: RgbImage, iuv: IUV) -> RgbImage:
    """Blend a colour per body part over `image`, with a chequerboard pattern in U and V."""
    colours = cv2.applyColorMap(iuv.parts, _PALETTE)
    chequerboard = np.where((iuv.uv[0] ^ iuv.uv[1]) & 32, np.float32(0.7), np.float32(0.5))
    opacity = chequerboard * (iuv.parts > 0)
    return blend_images(colours, np.ascontiguousarray(image), opacity)


def overlay_skeleton(image: RgbImage, joints: Float[np.ndarray, "15 3"], lens: Camera) -> RgbImage:
    """Draw the bones between camera-frame `joints`, as curves projected through `lens`."""
    canvas, thickness = image.copy(), max(len(image) // 256, 1)
    for start, end in MO2CAP2_BONES:
        pixels, valid = lens.project(np.linspace(joints[start], joints[end], 12))
        line = np.rint(16 * pixels[valid]).astype(np.int32)
        colour = SIDE_COLOURS[MO2CAP2_JOINTS[end].partition("_")[0]]
        cv2.polylines(canvas, [line], False, colour, thickness, cv2.LINE_AA, 4)
        if valid[-1]:
            cv2.circle(canvas, line[-1].tolist(), 32 * thickness, (255,) * 3, -1, cv2.LINE_AA, 4)
    return canvas


def append_side_view(image: RgbImage, meshes: Sequence[Mesh], yaw: float = 90.0) -> RgbImage:
    """Return `image` with a panel on its right that shows `meshes` on the ground, at a fixed scale.

    `meshes` are in metres with y up and the ground at y = 0, and may be empty. The view follows
    them horizontally, from `yaw` degrees: 0 is from +z, and 90 from +x.
    """
    height = min(len(image), _MAX_SIDE_VIEW_HEIGHT_PX)
    width, (bottom, top) = round(_SIDE_VIEW_ASPECT_RATIO * height), _SIDE_VIEW_RANGE_M
    panel = np.full((3, height, width), _BACKGROUND_LEVEL, np.float32)
    panel[:, round(height * top / (top - bottom)) :] = _GROUND_LEVEL
    if meshes:
        target = np.concatenate([mesh.vertices for mesh in meshes]).mean(0) * (1, 0, 1)
        focal = height * _SIDE_VIEW_DISTANCE_M / (top - bottom)
        # The camera is on the ground, so that the ground plane projects to a line.
        camera = Pinhole(
            width=width,
            height=height,
            world_to_camera=look_at(
                target + _SIDE_VIEW_DISTANCE_M * angles_to_direction(yaw), target
            ),
            focal=(focal, focal),
            centre=((width - 1) / 2, height * top / (top - bottom) - 0.5),
        )
        panel = Scene(meshes, Light.create_studio(yaw)).render_view(camera).composite_over(panel)
    size = round(_SIDE_VIEW_ASPECT_RATIO * len(image)), len(image)
    return np.hstack([image, cv2.resize(to_uint8_image(panel), size)])
