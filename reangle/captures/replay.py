"""A capture's own poses, cameras and ego frames, for playing its avatar."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.transform import Rotation

from reangle.body.animation import Animation
from reangle.body.chart import require_chart
from reangle.captures.layout import read_camera_streams, read_settings
from reangle.captures.reading import read_capture
from reangle.captures.targets import EgoPredictionCache
from reangle.errors import ReangleError
from reangle.inference.ego_weights import find_training_weights
from reangle.methods.rendernet import RenderNet
from reangle.storage import Arrays

_UNTIMED_IMAGE_FPS = 30.0  # for a capture of images that does not set `fps`


class CaptureReplay:
    """The capture in `directory`. Times are in seconds from its first frame that has a pose."""

    def __init__(self, directory: Path, assets: Path | None = None) -> None:
        self.capture = read_capture(directory, assets)
        if self.capture.body_sequence is None:
            raise ReangleError(f"{directory}: has no joints or bodies to replay; set --motion")
        self._body_sequence = self.capture.body_sequence
        self._frames = np.flatnonzero(self._body_sequence.is_tracked)
        stream = min(self.capture.camera_streams.values(), key=lambda s: len(s.missing_frames))
        timestamps = stream.frames.compute_timestamps(read_settings(self.capture.directory).fps)
        if timestamps is None:
            timestamps = np.arange(self.capture.frame_count) / _UNTIMED_IMAGE_FPS
        self._timestamps = timestamps[self._frames] - timestamps[self._frames[0]]
        periods = np.diff(np.unique(timestamps[: self.capture.frame_count]))
        self.fps = float(1 / periods.mean()) if len(periods) else _UNTIMED_IMAGE_FPS

    @property
    def start_position(self) -> Float[np.ndarray, "3"]:
        """The point below the pelvis at the height of the soles, in the first pose."""
        frame = int(self._frames[0])
        x, _, z = self._body_sequence.joints[frame, 0]
        return np.array([x, self._body_sequence.build_mesh(frame).vertices[:, 1].min(), z])

    @property
    def world_to_scene(self) -> Rotation:
        """The rotation from the calibration's world to the y-up frame of the poses."""
        (original, *_), _ = read_camera_streams(self.capture.directory, [])
        scene_to_camera, world_to_camera = (
            stream.camera.world_to_camera[:3, :3]
            for stream in (self.capture.camera_streams[original.name], original)
        )
        return Rotation.from_matrix(scene_to_camera.T @ world_to_camera)

    def build_motion(self, joints: Float[np.ndarray, "24 3"]) -> Animation:
        """Return the poses for a skeleton with the rest `joints`, whose pelvis keeps its path."""
        sequence = self._body_sequence
        translations = sequence.translations + sequence.shaped_body.joints[0] - joints[0]
        return Animation.from_keyframes(
            sequence.rotations[self._frames], translations[self._frames], self._timestamps, self.fps
        )

    def read_ego_inputs(
        self, run: Path, model: RenderNet, times: Float[np.ndarray, "t"] | None
    ) -> Iterator[Arrays]:
        """Yield the inputs of the avatar `model` from the ego frame nearest to each of `times`.

        If `times` is None, repeat those of the middle frame indefinitely.
        """
        stream, weights = self.capture.ego, find_training_weights(run, model.provenance, "RUN")
        if stream is None or weights is None:
            raise ReangleError(
                f"{self.capture.directory}: has no ego/ stream, from which {run} takes its"
                " texture; set --capture to the capture that it was trained on"
            )
        cache = EgoPredictionCache(stream, weights, str(run), model.ego_size)
        require_chart(cache.predictor.chart, model.ego_chart, str(run))
        frames = self._find_ego_frames(stream.frame_indices >= 0, times)
        cache.build_missing(np.unique(frames).tolist())
        if times is None:
            return itertools.repeat(cache[frames[0]])
        return (cache[frame] for frame in frames.tolist())

    def _find_ego_frames(
        self, has_ego_frame: np.ndarray, times: Float[np.ndarray, "t"] | None
    ) -> Int[np.ndarray, "t"]:
        candidates = np.flatnonzero(has_ego_frame)
        if times is None:
            return candidates[[len(candidates) // 2]]
        frames = np.interp(times, self._timestamps, self._frames)
        positions = np.interp(frames, candidates, np.arange(len(candidates)))
        return candidates[np.rint(positions).astype(int)]
