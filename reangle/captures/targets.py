"""Per-frame caches of the arrays of an `AvatarView`, each keyed by all of its inputs."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8

from reangle.body.chart import OPEN_CHART, Chart
from reangle.body.inverse_kinematics import fit_body
from reangle.body.official_chart import load_named_chart
from reangle.captures.capture import Capture, EgoStream
from reangle.captures.cropping import PersonCropper
from reangle.captures.store import FrameCache
from reangle.errors import ReangleError
from reangle.geometry.cameras import Pinhole, transform_points
from reangle.geometry.reprojection import Reprojection
from reangle.inference.ego import EgoPredictor
from reangle.inference.ego_inputs import build_ego_inputs
from reangle.inference.ego_memory import EgoMemory
from reangle.inference.ego_weights import load_ego_weights
from reangle.people.fitted_body import ShapedBody
from reangle.rendering.mesh import Mesh
from reangle.rendering.pose_maps import render_pose_maps
from reangle.storage import Arrays

CACHE_VERSION = 2  # increment when the pose maps or the ego inputs change
HEAD_PARTS = 23, 24
MAX_FACE_ANGLE_DEG = 65  # a face turned further from the camera does not count as visible


class EgoPredictionCache:
    """The ego model's predictions for the ego stream, indexed by capture frame."""

    def __init__(self, stream: EgoStream, weights: bytes, model_name: str, size: int) -> None:
        """`weights` is the content of the ego model's file, and `model_name` is for errors."""
        self.stream, self.weights, self.model_name, self.size = stream, weights, model_name, size
        digest = hashlib.sha256(weights).hexdigest()
        self.cache = FrameCache(
            "ego", CACHE_VERSION, stream.cache_key, stream.timestamps, digest, size
        )

    @cached_property
    def predictor(self) -> EgoPredictor:
        network = load_ego_weights(self.weights, self.model_name)
        return EgoPredictor(self.stream.lens, network, face=self.stream.face_side)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the network, which may be on a GPU: data-loader workers only read the cache."""
        return {name: value for name, value in vars(self).items() if name != "predictor"}

    def build_missing(self, frames: Sequence[int]) -> None:
        """Predict and cache the ego frames that correspond to the capture's `frames`."""
        self.cache.build_missing(self.stream.frame_indices[frames].tolist(), self._predict_frames)

    def __getitem__(self, frame: int) -> Arrays:
        return self.cache[self.stream.frame_indices[frame]]

    def estimate_body_mesh(self, frame: int, shaped_body: ShapedBody) -> Mesh:
        """Return `shaped_body` in the predicted pose, in the world frame of the head track."""
        assert self.stream.head_track is not None
        fit = fit_body(self[frame]["joints"][None], body=shaped_body.body, shape=shaped_body.shape)
        mesh = shaped_body.build_mesh(fit.pose(0))
        head_to_world = self.stream.head_track.interpolate_pose(
            self.stream.timestamps[self.stream.frame_indices[frame]]
        )
        return Mesh(
            transform_points(head_to_world, mesh.vertices), mesh.faces, beneath=mesh.beneath
        )

    def _predict_frames(self, frames: list[int]) -> Iterator[tuple[int, Arrays]]:
        """Yield predictions for `frames`. Every frame from 0 updates the memory."""
        memory, requested = EgoMemory(), set(frames)
        for frame, image in self.stream.frames.read(range(frames[-1] + 1)):
            prediction = self.predictor(image)
            arrays = {"ego_memory": memory.update(prediction, self.stream.timestamps[frame])}
            if frame in requested:
                arrays |= {} if prediction.joints is None else {"joints": prediction.joints}
                yield frame, build_ego_inputs(prediction, image, self.size) | arrays


class TargetViewCache:
    """One camera's crops, with ground-truth pose maps and those estimated from the ego stream."""

    def __init__(
        self,
        capture: Capture,
        name: str,
        size: int,
        ego: EgoPredictionCache | None,
        assets: Path | None,
    ) -> None:
        self.capture, self.size, self.ego, self.assets = capture, size, ego, assets
        self.cropper = PersonCropper(capture, name)
        self.body_chart = ego.predictor.chart if ego else OPEN_CHART
        self.chart = capture.chart or self.body_chart
        self._has_two_charts = ego is not None and self.chart != self.body_chart
        self.view_cache = FrameCache(
            "views",
            CACHE_VERSION,
            self.cropper.cache_key,
            size,
            self.body_chart,
            self._has_two_charts,
        )
        self.estimated_pose_cache: FrameCache | None = None
        head_track = ego.stream.head_track if ego and not self._has_two_charts else None
        if ego and head_track and ego.predictor.predicts_joints and capture.body_sequence:
            track_arrays = (
                head_track.timestamps,
                head_track.positions,
                head_track.rotations.as_quat(),
            )
            timing_arrays = ego.stream.timestamps, ego.stream.frame_indices
            self.estimated_pose_cache = FrameCache(
                "estimates",
                self.view_cache.cache_key,
                ego.cache.cache_key,
                *track_arrays,
                *timing_arrays,
            )

    def build_missing(self, frames: Sequence[int], is_test_set: bool) -> None:
        """Cache the views of `frames`, and their estimated pose maps if `is_test_set`."""
        self.view_cache.build_missing(frames, self._build_views)
        if is_test_set and self.estimated_pose_cache:
            self.estimated_pose_cache.build_missing(frames, self._build_estimated_poses)

    def _build_views(self, frames: list[int]) -> Iterator[tuple[int, Arrays]]:
        body_sequence = self.capture.body_sequence
        for frame, image in self.cropper.read_frames(frames):
            camera = self.cropper.build_camera(frame, self.size)
            arrays = self.cropper.crop_person(frame, image, camera)
            arrays |= {"face": np.zeros((5, 2), np.float32), "face_visible": np.array(False)}
            if body_sequence:
                mesh = body_sequence.build_mesh(frame)
                pose_maps = self._render_pose(mesh, camera)
                arrays |= pose_maps | _project_face_landmarks(
                    body_sequence.shaped_body, mesh, camera, pose_maps["parts"]
                )
                if self._has_two_charts:
                    arrays |= {"body_parts": pose_maps["parts"], "body_uv": pose_maps["uv"]}
            if self.capture.chart:
                iuv = self.cropper.crop_iuv(frame, camera)
                arrays |= {"parts": iuv.parts, "uv": iuv.uv}
            yield frame, arrays

    def _build_estimated_poses(self, frames: list[int]) -> Iterator[tuple[int, Arrays]]:
        assert self.ego and self.capture.body_sequence
        for frame in frames:
            mesh = self.ego.estimate_body_mesh(frame, self.capture.body_sequence.shaped_body)
            pose_maps = self._render_pose(mesh, self.cropper.build_camera(frame, self.size))
            yield frame, {f"estimated_{name}": plane for name, plane in pose_maps.items()}

    def _render_pose(self, mesh: Mesh, camera: Pinhole) -> Arrays:
        """Render pose maps, zeroed outside the real camera's field of view as the image is."""
        pose_maps = render_pose_maps(mesh, camera, self._chart)
        valid_mask = Reprojection(self.cropper.stream.camera, camera).valid_mask
        return {name: plane * valid_mask for name, plane in pose_maps.items()}

    @cached_property
    def _chart(self) -> Chart:
        return load_named_chart(self.body_chart, self.assets, self.ego and self.ego.model_name)


def require_body_for_ego(capture: Capture, ego_chart: str) -> None:
    """Raise unless the target pose is available in `ego_chart`, the chart of the ego texture."""
    if capture.chart not in (None, ego_chart) and capture.body_sequence is None:
        raise ReangleError(
            f"{capture.directory}: its IUV images are in the chart `{capture.chart}` and "
            f"Ego-DPNet's in `{ego_chart}`; add 3D joints or bodies to sample the ego texture "
            "through, or set data.ego_model to a model of that chart, or train without the ego "
            "frame, with data.ego=false module.model.ego=none"
        )


def _project_face_landmarks(
    shaped_body: ShapedBody, mesh: Mesh, camera: Pinhole, parts: UInt8[np.ndarray, "h w"]
) -> Arrays:
    """Return the landmarks in pixels, and whether they face the camera and are unoccluded."""
    points = camera.transform_to_camera(mesh.vertices[shaped_body.face_landmark_indices])
    pixels = camera.project(points)[0]
    face_normal = np.cross(points[4] - points[0], points[1] - points[3])
    cos_view_angle = (
        -face_normal @ points[2] / np.linalg.norm(face_normal) / np.linalg.norm(points[2])
    )
    x, y = np.rint(pixels).clip(0, len(parts) - 1).astype(int).T
    is_unoccluded = np.isin(parts[y, x], HEAD_PARTS).sum() >= 4
    return {
        "face": pixels,
        "face_visible": np.array(
            is_unoccluded and cos_view_angle > np.cos(np.radians(MAX_FACE_ANGLE_DEG))
        ),
    }
