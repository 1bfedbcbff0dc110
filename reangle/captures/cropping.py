"""Cropping and segmenting the person in one camera's frames."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from reangle.body.skeleton import JOINTS
from reangle.captures.capture import Capture
from reangle.captures.store import FrameCache
from reangle.devices import resolve_device
from reangle.errors import ReangleError
from reangle.formats.iuv import IUV, read_iuv
from reangle.geometry.cameras import Pinhole
from reangle.geometry.reprojection import CROP_SPAN_M, Reprojection, build_crop_camera
from reangle.inference.segmenter import SAM_MODEL_ID, SAM_SIZE_PX, Segmenter
from reangle.people.fitted_body import BodySequence
from reangle.rendering.rasteriser import rasterise
from reangle.storage import Arrays

log = logging.getLogger(__name__)

RgbImage = UInt8[np.ndarray, "h w 3"]

MATTE_SIZE_PX = 512
MATTE_VERSION = 2  # increment when the segmentation changes, to invalidate the cache
MAX_MASK_MARGIN_M = 0.14  # beyond the body model, to allow for clothes, hair and fit error
ASSUMED_PERSON_SIZE_M = 1.75  # the person's extent in an IUV image, if there is no body model
_PROMPT_JOINT_INDICES = [
    index
    for index, name in enumerate(JOINTS)
    if name.endswith(("pelvis", "spine3", "head", "knee", "elbow", "ankle", "foot"))
]


class PersonCropper:
    """Crops the person from the frames of the camera `name`."""

    def __init__(self, capture: Capture, name: str) -> None:
        self.capture, self.stream = capture, capture.camera_streams[name]
        self.body_sequence = capture.body_sequence

    @cached_property
    def cache_key(self) -> tuple[object, ...]:
        key = self.stream.cache_key, self.body_sequence.cache_key if self.body_sequence else None
        return key if self.stream.masks else (*key, MATTE_VERSION)

    def build_camera(self, frame: int, size: int) -> Pinhole:
        """Return the virtual pinhole camera of the crop of `frame`, `size` pixels square."""
        points = (
            self.body_sequence.build_mesh(frame).vertices
            if self.body_sequence
            else self._unproject_silhouette(frame)
        )
        return build_crop_camera(self.stream.camera.position, points, size)

    def read_frames(self, frames: Sequence[int]) -> Iterator[tuple[int, RgbImage]]:
        """Return (index, uncropped image) pairs, after segmenting any frames that lack a mask."""
        if not self.stream.masks:
            self._matte_cache.build_missing(frames, self._segment_frames)
        return self.stream.frames.read(frames)

    def crop_person(self, frame: int, frame_image: RgbImage, camera: Pinhole) -> Arrays:
        """Return the person's "image" on black and "mask", as uint8 with channels first.

        `camera` must have the same position as the stream's camera.
        """
        reprojection = Reprojection(self.stream.camera, camera)
        if self.stream.masks:
            matte = self.stream.read_mask(frame, frame_image)
            rgba = reprojection.warp_image(
                cv2.cvtColor(cv2.merge([frame_image, matte]), cv2.COLOR_RGBA2mRGBA)
            )
            image, mask = np.minimum(rgba[..., :3], rgba[..., 3:]), rgba[..., 3]
        else:
            matte = self._matte_cache[frame]["matte"]
            mask = (
                Reprojection(self.build_camera(frame, MATTE_SIZE_PX), camera).warp_image(matte)
                * reprojection.valid_mask
            )
            image = cv2.multiply(
                reprojection.warp_image(frame_image), cv2.merge([mask] * 3), scale=1 / 255
            )
        return {"image": np.ascontiguousarray(image.transpose(2, 0, 1)), "mask": mask[None].copy()}

    def crop_iuv(self, frame: int, camera: Pinhole) -> IUV:
        """Warp the capture's IUV image to `camera`, which is at the stream camera's position."""
        iuv = self._read_iuv(frame)
        planes = Reprojection(self.stream.camera, camera).warp_labels(
            np.dstack([iuv.parts, *iuv.uv])
        )
        planes = np.ascontiguousarray(planes.transpose(2, 0, 1))
        return IUV(planes[0], planes[1:], iuv.chart)

    def _read_iuv(self, frame: int) -> IUV:
        assert self.stream.iuv is not None
        path, size = self.stream.iuv.files[frame], self.stream.frames.size
        iuv = read_iuv(path, self.capture.chart)
        if iuv.parts.shape[::-1] != size:
            raise ReangleError(
                "{}: is {}x{}, but its frame is {}x{}; give IUV for the whole frame".format(
                    path, *iuv.parts.shape[::-1], *size
                )
            )
        return iuv

    def _unproject_silhouette(self, frame: int) -> Float[np.ndarray, "n 3"]:
        """Return world points that project onto the IUV foreground, at an assumed distance."""
        camera = self.stream.camera
        pixels = np.argwhere(self._read_iuv(frame).parts)[:, ::-1].astype(float)
        rays = camera.rays(pixels[:: 1 + len(pixels) // 2000])[0]
        points = rays * ASSUMED_PERSON_SIZE_M / np.ptp(rays, axis=0).max()
        return points @ camera.world_to_camera[:3, :3] + camera.position

    @cached_property
    def _matte_cache(self) -> FrameCache:
        return FrameCache("masks", self.cache_key, SAM_MODEL_ID, MATTE_SIZE_PX)

    def _segment_frames(self, frames: list[int]) -> Iterator[tuple[int, Arrays]]:
        """Yield each frame's matte. Prompting the segmenter with the pose excludes bystanders."""
        log.info("%s: segmenting %d frames", self.stream.frames.path, len(frames))
        segmenter = Segmenter(resolve_device())
        for frame, frame_image in self.stream.frames.read(frames):
            camera, points = self.build_camera(frame, SAM_SIZE_PX), None
            reprojection = Reprojection(self.stream.camera, camera)
            if self.body_sequence:
                body_mask = rasterise([self.body_sequence.build_mesh(frame)], camera).mask
                points = camera.project(
                    camera.transform_to_camera(_compute_prompt_points(self.body_sequence, frame))
                )[0]
                points = points[reprojection.valid_mask[*points.astype(int).T[::-1]]]
            else:
                body_mask = self.crop_iuv(frame, camera).parts > 0
            left, top, width, height = cv2.boundingRect(
                (body_mask & reprojection.valid_mask).view(np.uint8)
            )
            box = np.add([left, top, left + width, top + height], [-12, -12, 12, 12]).tolist()
            try:
                matte = segmenter.predict_matte(
                    reprojection.warp_image(frame_image), box, body_mask.shape, points
                )
            except ReangleError as error:
                raise ReangleError(f"{self.capture.directory}: has no masks/; {error}") from None
            yield frame, {"matte": _clean_matte(matte * reprojection.valid_mask, body_mask)}


def _compute_prompt_points(body_sequence: BodySequence, frame: int) -> Float[np.ndarray, "n 3"]:
    """Return selected joints and a point in the skull, without which the matte omits a cap."""
    joints = body_sequence.joints[frame]
    crown = body_sequence.build_mesh(frame).vertices[
        body_sequence.shaped_body.body.template[:, 1].argmax()
    ]
    return np.vstack(
        [joints[_PROMPT_JOINT_INDICES], 0.4 * joints[JOINTS.index("head")] + 0.6 * crown]
    )


def _clean_matte(matte: UInt8[np.ndarray, "h w"], body_mask: Bool[np.ndarray, "h w"]) -> np.ndarray:
    """Binarise `matte`, and remove regions that are far from or disconnected from `body_mask`."""
    distances = cv2.distanceTransform((~body_mask).view(np.uint8), cv2.DIST_L2, 3)
    foreground = (cv2.GaussianBlur(matte, (0, 0), 3) > 127) & (
        distances < MAX_MASK_MARGIN_M / CROP_SPAN_M * len(body_mask)
    )
    component_count, components = cv2.connectedComponents(foreground.view(np.uint8))
    touches_body = np.bincount(components[body_mask & foreground], minlength=component_count) > 0
    size = MATTE_SIZE_PX, MATTE_SIZE_PX
    return cv2.resize(
        touches_body[components.astype(int)] * np.uint8(255), size, interpolation=cv2.INTER_AREA
    )
