"""`reangle avatar` from Python: render the wearer of a cap camera from an external viewpoint."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from scipy.spatial.transform import Rotation

from reangle.body.chart import require_chart
from reangle.body.inverse_kinematics import BodyFit
from reangle.body.skeleton import JOINTS
from reangle.body.tracking import BodyTracker, Observation, track_sequence
from reangle.errors import ReangleError
from reangle.formats.head_track import HeadTrack
from reangle.geometry.cameras import Camera
from reangle.inference.avatar_renderer import AvatarRenderer
from reangle.inference.ego import EgoPredictor, EgoResult
from reangle.inference.ego_inputs import build_ego_inputs
from reangle.inference.ego_memory import EgoMemory
from reangle.inference.ego_weights import find_training_weights, load_ego_weights
from reangle.inference.view_video import VIDEO_SUFFIXES, require_output_suffix, write_view_video
from reangle.inference.viewpoints import Orbit, ViewpointRig, place_at_origin, place_with_head_track
from reangle.io.frames import Frame, FrameReader
from reangle.memory import report_out_of_memory
from reangle.methods.rendernet import RenderNet
from reangle.outputs import OutputManifest, hash_files
from reangle.storage import Arrays

STILL_FPS, STILL_DURATION_S = 24, 8
MAX_CACHED_INPUT_BYTES = 256 << 20  # 90 seconds of `avatar_live` at 30 frames a second
_REACH_ABOVE_HEAD_M = 0.45  # from the head joint to a raised hand's


@dataclass(frozen=True)
class Clip:
    """The frames from `start` to `end`, in seconds. A single image lasts `STILL_DURATION_S`."""

    frames: FrameReader
    start: float = 0.0
    end: float = math.inf

    @staticmethod
    def open(
        path: Path | str, fps: float | None = None, start: float = 0.0, end: float = math.inf
    ) -> "Clip":
        """Open a video, an image, or a directory of images at `fps` frames per second."""
        return Clip(FrameReader.open(path, fps), start, end)

    def __post_init__(self) -> None:
        if not self.frames.fps and len(self.frames.image_paths) > 1:
            raise ReangleError(
                f"{self.frames.path}: an image directory has no frame rate; set --fps"
            )
        if not self.start >= 0:
            raise ReangleError(f"--start {self.start}: expected at least 0 seconds")
        if not self.end > self.start:
            raise ReangleError(f"--end {self.end}: expected more than --start {self.start}")

    @property
    def fps(self) -> float:
        return self.frames.fps or STILL_FPS

    @property
    def repeat_count(self) -> int:
        """The number of output frames for each input frame."""
        return 1 if self.frames.fps else STILL_FPS * STILL_DURATION_S

    def __iter__(self) -> Iterator[tuple[float, Frame]]:
        timestamped = ((frame.timestamp or 0.0, frame) for frame in self.frames)
        before_end = itertools.takewhile(lambda pair: pair[0] < self.end, timestamped)
        return (pair for pair in before_end if pair[0] >= self.start)


class AvatarPredictor:
    """A person's trained avatar, driven by the poses that `ego` predicts.

    The ego texture comes from the network that the avatar was trained with. So does the pose,
    unless `ego` was given an explicit model, or that network predicts no joints. `assets` is the
    directory with the official chart, if the avatar uses that chart.
    """

    def __init__(
        self, run: Path | str, ego: EgoPredictor, assets: Path | str | None = None
    ) -> None:
        self.renderer = AvatarRenderer(run, ego.device, assets)
        self.model, self.shaped_body = self.renderer.model, self.renderer.shaped_body
        self.texture_predictor = _build_training_predictor(Path(run), self.model, ego)
        if ego.uses_default_model and self.texture_predictor.predicts_joints:
            ego = self.texture_predictor
        if not ego.predicts_joints:
            raise ReangleError("--model: has no joints; expected a run of `pose`, not `densepose`")
        self.ego, self._has_ego_texture = ego, self.model.config.ego != "none"

    def views(
        self, clip: Clip, camera: Orbit | Camera | None = None, head: HeadTrack | None = None
    ) -> Iterator[UInt8[np.ndarray, "h w 4"]]:
        """Yield each frame's RGBA view: body-centred, or in world coordinates given `head`."""
        with closing(self._render_premultiplied(clip, camera or Orbit(), head)) as views:
            for _, view in views:
                yield cv2.cvtColor(view, cv2.COLOR_mRGBA2RGBA)

    def open_stream(
        self, camera: Orbit | Camera | None = None, fps: float = 30.0
    ) -> Callable[..., UInt8[np.ndarray, "h w 4"]]:
        """Return a function from a live camera's next RGB frame to its body-centred RGBA view.

        The function also takes the frame's `timestamp` in seconds, by default 1 / `fps` after the
        last. An orbit frames a person who stands with raised arms, since no later pose is known.
        """
        tracker, memory = BodyTracker(fps, self.shaped_body.shape), EgoMemory()
        joints = self.shaped_body.joints
        extent = np.vstack([joints, joints[JOINTS.index("head")] + (0, _REACH_ABOVE_HEAD_M, 0)])
        rig = ViewpointRig.from_static_target(extent[None], Rotation.identity())
        first_timestamp, next_timestamp = None, 0.0

        def render_frame(
            image: UInt8[np.ndarray, "h w 3"], timestamp: float | None = None
        ) -> UInt8[np.ndarray, "h w 4"]:
            nonlocal first_timestamp, next_timestamp
            timestamp = next_timestamp if timestamp is None else timestamp
            frame = Frame("live", Path("live frame"), image, timestamp)
            result = self.ego.predict_frame(frame)
            fit = tracker.fit([replace(result.sighting(), timestamp=timestamp)])
            first_timestamp = timestamp if first_timestamp is None else first_timestamp
            next_timestamp = timestamp + 1 / fps
            ego_inputs: Arrays = {}
            if self._has_ego_texture:
                if self.texture_predictor is not self.ego:
                    result = self.texture_predictor.predict_frame(frame)
                ego_inputs = self._build_ego_inputs(frame, result, memory)
            view = self.renderer.render_view(
                place_at_origin(self.shaped_body, fit).build_mesh(0),
                ego_inputs,
                rig.build_camera(
                    camera or Orbit(), timestamp - first_timestamp, self.renderer.distance
                ),
            )
            return cv2.cvtColor(view, cv2.COLOR_mRGBA2RGBA)

        return render_frame

    def write_video(
        self,
        clip: Clip,
        out: Path | str,
        camera: Orbit | Camera | None = None,
        head: HeadTrack | None = None,
    ) -> None:
        """Write `views` on light grey. `out` is replaced only if it came from the same input."""
        out = Path(out)
        require_output_suffix(out, VIDEO_SUFFIXES)
        if out.exists() and out.samefile(clip.frames.path):
            raise ReangleError(f"{out}: is the input; choose another --out")
        views = self._render_premultiplied(clip, camera or Orbit(), head)
        manifest, input_key = OutputManifest(out.parent), hash_files(clip.frames.source_paths)
        with (
            report_out_of_memory(clip.frames.path),
            manifest.write_file(out, input_key) as path,
            closing(views),
        ):
            write_view_video(path, views, clip.fps)

    def _render_premultiplied(
        self, clip: Clip, camera: Orbit | Camera, head: HeadTrack | None
    ) -> Generator[tuple[float, UInt8[np.ndarray, "h w 4"]]]:
        """Yield each view with its time in seconds from the first."""
        lens = self.ego.lens
        clip = replace(clip, frames=clip.frames.adapt_to_calibration(lens.width, lens.height))
        memory = EgoMemory()
        timestamps, fit, cached_inputs = self._track_body(clip, memory)
        body_sequence, world_to_scene = (
            place_with_head_track(self.shaped_body, fit, head, timestamps)
            if head
            else (place_at_origin(self.shaped_body, fit), Rotation.identity())
        )
        rig = ViewpointRig.from_static_target(body_sequence.joints, world_to_scene)
        offsets, distance = np.arange(clip.repeat_count) / clip.fps, self.renderer.distance
        output_times = (timestamps - timestamps[0])[:, None] + offsets
        ego_inputs = self._read_ego_inputs(clip, cached_inputs, memory)
        requests = (
            (body_sequence.get_pose(index), inputs, rig.build_camera(camera, time, distance))
            for index, inputs in zip(range(len(timestamps)), ego_inputs, strict=False)
            for time in output_times[index].tolist()
        )
        with closing(ego_inputs), closing(self.renderer.render_views(requests)) as views:
            yield from zip(output_times.ravel().tolist(), views, strict=False)

    def _track_body(
        self, clip: Clip, memory: EgoMemory
    ) -> tuple[Float[np.ndarray, " t"], BodyFit, list[Arrays]]:
        """Return every frame's time and pose, and the ego inputs of as many frames as are cached.

        The scene needs every pose before its first view. Frames beyond the cache are read again.
        """
        timestamps: list[float] = []
        cached_inputs: list[Arrays] = []
        can_cache = self._has_ego_texture and self.texture_predictor is self.ego
        free_bytes = MAX_CACHED_INPUT_BYTES if can_cache else 0

        def observe_frame(frame: Frame, result: EgoResult) -> Observation:
            nonlocal free_bytes
            timestamps.append(frame.timestamp or 0.0)
            if free_bytes > 0:
                cached_inputs.append(self._build_ego_inputs(frame, result, memory))
                free_bytes -= sum(array.nbytes for array in cached_inputs[-1].values())
            return replace(result.sighting(), timestamp=timestamps[-1])

        with closing(self.ego.predict_frames(frame for _, frame in clip)) as predictions:
            observations = itertools.starmap(observe_frame, predictions)
            fit = track_sequence(observations, clip.fps, self.shaped_body.shape)
        if not timestamps:
            raise ReangleError(
                f"{clip.frames.path}: has no frame between --start {clip.start} and"
                f" --end {clip.end}"
            )
        return np.array(timestamps), fit, cached_inputs

    def _read_ego_inputs(
        self, clip: Clip, cached_inputs: list[Arrays], memory: EgoMemory
    ) -> Generator[Arrays]:
        """Yield `cached_inputs`, then those of the later frames, which continue from `memory`."""
        while not self._has_ego_texture:
            yield {}
        yield from cached_inputs
        frames = (frame for _, frame in itertools.islice(clip, len(cached_inputs), None))
        with closing(self.texture_predictor.predict_frames(frames)) as predictions:
            for frame, result in predictions:
                yield self._build_ego_inputs(frame, result, memory)

    def _build_ego_inputs(self, frame: Frame, result: EgoResult, memory: EgoMemory) -> Arrays:
        require_chart(result.chart, self.renderer.ego_chart, "--model")
        if self.model.config.ego == "memory":
            return {"ego_memory": memory.update(result, frame.timestamp or 0.0)}
        return build_ego_inputs(result, frame.image, self.renderer.ego_size)


def _build_training_predictor(run: Path, model: RenderNet, ego: EgoPredictor) -> EgoPredictor:
    """Return `ego` with the network that `model` was trained with, if it had one."""
    # A format-1 avatar may predate the packaged weights, so there an explicit model is trusted.
    if not (model.provenance.is_recorded or ego.uses_default_model):
        return ego
    weights = find_training_weights(run, model.provenance, "--model")
    return ego.replace_model(load_ego_weights(weights, str(run))) if weights else ego
