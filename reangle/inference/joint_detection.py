"""Joints and outlines in each frame of a video, from its mattes and the `turn` model."""

from collections.abc import Iterable
from typing import NamedTuple, cast

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from scipy.ndimage import gaussian_filter1d
from torch.utils.data import default_collate

from reangle.body.joint_sides import resolve_joint_sides, resolve_turning_direction
from reangle.body.observations import ImageObservations
from reangle.body.skeleton import JOINT_MIRROR_INDICES, JOINTS
from reangle.errors import ReangleError
from reangle.formats.view_pairs import PackedPair
from reangle.geometry.cropping import Crop
from reangle.geometry.rotations import normalise_vectors
from reangle.inference.layer_network import FIELD_OF_VIEW_RANGE
from reangle.inference.mask_propagation import RgbImage
from reangle.inference.predictor import Predictor
from reangle.inference.preprocessing import crop_to_rgba
from reangle.methods.depth import DEPTH_UNIT_FRAME_WIDTHS
from reangle.methods.surround import SurroundNet
from reangle.methods.surround_joints import FEATURE_STRIDE_PX
from reangle.networks.joint_head import UPSAMPLING_FACTOR, get_cell_centres
from reangle.views import ViewPair

Matte = UInt8[np.ndarray, "h w"]

DETECTION_RATE_HZ = 15  # optical flow and the outline give the motion between detections
CONTOUR_POINT_COUNT = 192
_MIN_AREA_PX = 64
_HEATMAP_STD_WEIGHT = 0.5  # a heatmap is wider than the error of its mean
_OUT_OF_FRAME_STD = 0.3  # in crop widths


class Detection(NamedTuple):
    """The network's outputs for a frame and for its mirror image, in the frame's pixels."""

    joints: Float[np.ndarray, "2 24 3"]  # x, y and depth, as in `ImageObservations`
    stds: Float[np.ndarray, "2 24"]
    focal: float
    tilt: Float[np.ndarray, "2"]  # x and z of the upward unit vector, in the camera's frame
    principal_point: Float[np.ndarray, "2"]  # of that camera


class JointDetector:
    """The joint head of a `turn` model."""

    def __init__(self, predictor: Predictor) -> None:
        if not (
            isinstance(predictor.model, SurroundNet) and predictor.model.config.heads == "full"
        ):
            raise ReangleError(
                "--model: has no joints; expected the default model, or a run of `surround` with "
                "module.model.heads=full"
            )
        self._model, self._device = predictor.model, predictor.device

    @torch.inference_mode()
    def detect_joints(self, image: RgbImage, matte: Matte, roll: float = 0.0) -> Detection:
        """Run the network on the person, after rotating the image by `roll` radians clockwise."""
        size, cosine, sine = self._model.config.size, np.cos(roll), np.sin(roll)
        rotation, shift = np.array([[cosine, -sine], [sine, cosine]]), np.zeros(2)
        if roll:
            outline = np.concatenate(_find_contours(matte)) @ rotation.T
            shift, extent = 2 - outline.min(0), np.ptp(outline, axis=0).astype(int) + 5
            image, matte = (
                cv2.warpAffine(planes, np.c_[rotation, shift], extent.tolist())
                for planes in (image, matte)
            )
        crop = Crop.from_mask(matte > 127)
        rgba = crop_to_rgba(image, matte, crop, size)
        samples = [PackedPair({"source": x}, {}).to_tensors() for x in (rgba, cv2.flip(rgba, 1))]
        batch = default_collate(samples)
        batch = {name: tensor.to(self._device) for name, tensor in batch.items()}
        joints, camera = self._model.predict_joints(cast(ViewPair, batch))
        heatmaps, coordinates = joints.log_heatmaps.exp(), joints.coordinates
        centres = get_cell_centres(heatmaps)
        variances = sum(
            (heatmaps.sum(2 + axis) * (centres - coordinates[..., axis, None]) ** 2).sum(2)
            for axis in range(2)
        )
        width = len(centres) * FEATURE_STRIDE_PX / UPSAMPLING_FACTOR / size  # in crop widths
        stds = _HEATMAP_STD_WEIGHT * width * (variances / 2) ** 0.5
        stds += _OUT_OF_FRAME_STD * (-joints.in_frame_logits).sigmoid()
        scales = coordinates.new_tensor([width, width, DEPTH_UNIT_FRAME_WIDTHS])
        values = torch.cat([coordinates * scales, stds[..., None]], 2).double().numpy(force=True)
        values[1] = values[1, JOINT_MIRROR_INDICES] * (-1, 1, 1, 1) + (1, 0, 0, 0)
        values *= crop.size
        origin = np.array([crop.left, crop.top]) - 0.5 - shift
        values[..., :2] = (values[..., :2] + origin) @ rotation
        cameras = camera.numpy(force=True) * [(1, 1, 1, 1, 1), (1, 1, 1, -1, 1)]
        field_of_view, centre_offset_y, _, *tilt = cameras.mean(0)
        principal_point = (origin + crop.size * np.array([0.5, 0.5 + centre_offset_y])) @ rotation
        focal = crop.size / float(np.clip(field_of_view, *FIELD_OF_VIEW_RANGE))
        return Detection(values[..., :3], values[..., 3], focal, np.array(tilt), principal_point)


def observe_frames(
    detector: JointDetector,
    frames: Iterable[tuple[RgbImage, Matte]],
    timestamps: Float[np.ndarray, "t"],
    matches: Float[np.ndarray, "t m 2 2"],
    roll: float = 0.0,
) -> tuple[ImageObservations, list[Detection]]:
    """Return the observations of each (image, matte), and the detections that they merge."""
    detections, contours, last_period = {}, [], -1
    for frame, (image, matte) in enumerate(frames):
        contours.append(sample_contour(matte))
        period = int(timestamps[frame] * DETECTION_RATE_HZ + 1e-3)
        is_due = period != last_period or frame == len(timestamps) - 1
        if is_due and np.count_nonzero(matte > 127) >= _MIN_AREA_PX:
            detections[frame], last_period = detector.detect_joints(image, matte, roll), period
    values = np.full((len(timestamps), len(JOINTS), 4), np.nan)
    if indices := list(detections):
        values[indices] = merge_detections(list(detections.values()), timestamps[indices])
    observations = ImageObservations(
        values[..., :2], values[..., 3], values[..., 2], np.array(contours), matches
    )
    return resolve_turning_direction(observations, timestamps), list(detections.values())


def merge_detections(
    detections: list[Detection], timestamps: Float[np.ndarray, "t"]
) -> Float[np.ndarray, "t 24 4"]:
    """Return x, y, depth and standard deviation, with consistent left and right sides."""
    values = np.concatenate([np.dstack([item.joints, item.stds]) for item in detections])
    orders, depth_signs = resolve_joint_sides(values[..., :3], timestamps.repeat(2))
    values = np.take_along_axis(values, orders[..., None], 1)
    values[..., 2] *= depth_signs[:, None]
    pairs = values.reshape(-1, 2, len(JOINTS), 4)
    weights = np.broadcast_to(pairs[..., 3:] ** -2, pairs.shape)
    merged = np.average(pairs, 1, weights)
    merged[..., 3] = np.sqrt(merged[..., 3] ** 2 + pairs[..., :2].var(1).sum(2))
    return merged


def sample_contour(matte: Matte) -> Float[np.ndarray, "n 2 2"]:
    """Return the `ImageObservations.contours` of `matte`, except along the image's border."""
    samples = np.full((CONTOUR_POINT_COUNT, 2, 2), np.nan)
    contours = _find_contours(matte)
    if not (length := sum(map(len, contours))):
        return samples
    pairs = []
    for contour in contours:
        sigma = max(length / CONTOUR_POINT_COUNT / 6, 1)
        tangents = gaussian_filter1d(contour, sigma, 0, order=1, mode="wrap")
        normals = normalise_vectors(tangents[:, ::-1] * (-1, 1))
        points = gaussian_filter1d(contour, 1, 0, mode="wrap") + 0.5 * normals
        is_inside = ((contour > 1) & (contour < np.array(matte.shape[::-1]) - 2)).all(1)
        is_valid = is_inside & normals.any(1) & (len(contour) > 0.02 * length)
        pairs.append(
            np.where(is_valid[:, None, None], np.stack([points, points + normals], 1), np.nan)
        )
    return np.concatenate(pairs)[np.linspace(0, length - 1, CONTOUR_POINT_COUNT).astype(int)]


def _find_contours(matte: Matte) -> list[Float[np.ndarray, "n 2"]]:
    contours, _ = cv2.findContours(
        (matte > 127).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE
    )
    return [contour[:, 0].astype(float) for contour in contours]
