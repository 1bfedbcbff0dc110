"""Conversion of one photo and its predicted layers and joints to a skinned `Character`."""

import cv2
import numpy as np
from jaxtyping import Float
from scipy.ndimage import distance_transform_edt

from reangle.body.skeleton import JOINTS
from reangle.errors import ReangleError
from reangle.geometry.cropping import Crop
from reangle.inference.layered_photo import LayeredPhoto
from reangle.people.character import Character
from reangle.people.clothing_fit import fit_clothed_surface
from reangle.people.photo_pose import fit_photo_pose
from reangle.people.photo_texture import build_photo_projections
from reangle.people.silhouettes import Silhouette
from reangle.people.texture_baking import bake_character

_SILHOUETTE_SIZE_PX = 512
_TEXTURE_SIZE_RANGE_PX = 1024, 2048
_FLIP_TO_Y_UP = np.diag([1.0, -1, -1, 1])
_REQUIRED_JOINTS = ("neck", "spine3")
_FOOT_JOINTS = [index for index, name in enumerate(JOINTS) if name.endswith("ankle")]


def build_photo_character(
    source: LayeredPhoto,
    joints: Float[np.ndarray, "24 3"],
    in_frame: Float[np.ndarray, "24"],
    spreads: Float[np.ndarray, "24"],
) -> Character:
    """Fit the Body to `source`, offset it to the silhouette and texture it from the photo.

    `joints` are in the world of `source.camera`, and `in_frame` is the probability of each being
    in the photo. A joint whose heatmap has one of the larger `spreads` is trusted less.
    """
    for name in _REQUIRED_JOINTS:
        if in_frame[JOINTS.index(name)] < 0.5:
            raise ReangleError("the chest is out of frame; a rig needs the person's upper body")
    silhouette = _build_silhouette(source, in_frame)
    size = silhouette.camera.width
    depth = _resize_depth(source, size)
    precisions = (np.quantile(spreads[in_frame >= 0.5], 0.25) / spreads.clip(1e-6)).clip(
        1e-3, 1
    ) ** 2
    confidences = (in_frame >= 0.5) * precisions
    fit = fit_photo_pose(silhouette, depth, joints @ _FLIP_TO_Y_UP[:3, :3], confidences)
    surface = fit_clothed_surface(fit.shape.coefficients, fit.pose(0), [silhouette])

    photo = source.subject.build_foreground()
    texture_size = int(np.clip(2 ** np.ceil(np.log2(1.3 * len(photo))), *_TEXTURE_SIZE_RANGE_PX))
    front = cv2.resize(photo, (min(len(photo), texture_size),) * 2, interpolation=cv2.INTER_AREA)
    back = source.layers.compose_image(-1, front)
    projections = build_photo_projections(surface, fit.pose(0), silhouette, front, back)
    return bake_character(surface, projections, texture_size)


def _build_silhouette(source: LayeredPhoto, in_frame: Float[np.ndarray, "24"]) -> Silhouette:
    """Return the crop's silhouette, in a world whose y is up.

    The person is cut off where the mask meets the photo's border, and at the mask's lowest row if
    the feet are out of frame, since a cut-out may have been padded.
    """
    subject, size = source.subject, _SILHOUETTE_SIZE_PX
    matte = cv2.resize(
        subject.crop.crop_image(subject.matte), (size, size), interpolation=cv2.INTER_AREA
    )
    camera = Crop(0, 0, source.camera.width).build_camera(source.camera, size)
    camera = camera.with_extrinsics(camera.world_to_camera @ _FLIP_TO_Y_UP)
    mask, photo_mask = matte > 127, subject.matte > 127
    is_cut = np.array([[photo_mask[:, i].any(), photo_mask[i].any()] for i in (0, -1)])
    is_cut[1, 1] |= in_frame[_FOOT_JOINTS].max() < 0.5
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    box = np.array([[left + 1, top + 1], [left + width - 2, top + height - 2]])
    return Silhouette(camera, mask, np.where(is_cut, box, [[-np.inf], [np.inf]]))


def _resize_depth(source: LayeredPhoto, size: int) -> Float[np.ndarray, "size size"]:
    """Upsample the front layer's depth, which is extended to the background by nearest pixel."""
    is_background = source.subject.network_input[..., 3] <= 127
    nearest = distance_transform_edt(is_background, return_distances=False, return_indices=True)
    return cv2.resize(source.layers.depth[0][*nearest], (size, size))
