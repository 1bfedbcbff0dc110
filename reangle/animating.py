"""`reangle animate` from Python: play a trained avatar or a rigged model with a motion."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from reangle.animation_subjects import AvatarSubject, ModelSubject
from reangle.body.animation import Animation
from reangle.captures.capture import is_person_in_view
from reangle.captures.replay import CaptureReplay
from reangle.errors import ReangleError
from reangle.geometry.cameras import Camera
from reangle.geometry.rotations import compute_y_up_rotation
from reangle.inference.view_video import (
    VIDEO_SUFFIXES,
    RgbaImage,
    require_output_suffix,
    write_view_video,
)
from reangle.inference.viewpoints import Orbit, ViewpointRig, select_camera
from reangle.motion.bones import compute_root_relative_joints
from reangle.motion.builtin import ACTION_WEIGHTS, builtin_motion
from reangle.motion.clips import GLTF_SUFFIXES, load_clips
from reangle.motion.motion import Motion
from reangle.outputs import OutputManifest, hash_files
from reangle.storage import compute_content_key

BUILTIN_FPS, BUILTIN_DURATION_S = 30.0, 8.0  # the defaults for a built-in motion
FPS_RANGE = 0.1, 240


class Animator:
    """Plays `subject`, which is an avatar's run or a rigged glTF, GLB or VRM file, with `motion`.

    `motion` is a motion file or a built-in action such as "walking". By default an avatar replays
    its capture, and a model plays its own animation or else walks. `start` and `end` select a range
    of the motion in seconds, and `fps` defaults to the motion's rate. `capture` and `assets`
    replace the directories in an avatar's config. The attribute `animation` has the sampled poses,
    for the rest `joints`.
    """

    def __init__(
        self,
        subject: Path | str,
        motion: Path | str | None = None,
        *,
        start: float = 0.0,
        end: float = math.inf,
        fps: float | None = None,
        capture: Path | str | None = None,
        assets: Path | str | None = None,
        device: str | None = None,
    ) -> None:
        if not start >= 0:
            raise ReangleError(f"--start {start}: expected at least 0 seconds")
        if not end > start:
            raise ReangleError(f"--end {end}: expected more than --start {start}")
        if fps is not None and not FPS_RANGE[0] <= fps <= FPS_RANGE[1]:
            raise ReangleError("--fps {}: expected {} to {}".format(fps, *FPS_RANGE))
        self._subject: AvatarSubject | ModelSubject
        path = Path(subject)
        if path.is_dir() or path.suffix.lower() == ".safetensors":
            self._subject = AvatarSubject(path, capture, assets, device)
        elif path.suffix.lower() not in GLTF_SUFFIXES:
            cause = "unsupported file type" if path.exists() else "no such file or directory"
            raise ReangleError(
                f"{path}: {cause}; expected an avatar's run, or a rigged {', '.join(GLTF_SUFFIXES)}"
            )
        elif capture is not None:
            raise ReangleError(f"--capture {capture}: applies to an avatar's run, not to {path}")
        else:
            self._subject = ModelSubject(path)
        self.joints = self._subject.joints
        self._motion = motion or self._subject.find_default_motion()
        self._replay = self._subject.load_replay() if self._motion is None else None
        self.animation, self._start = self._sample_motion(start, end, fps), start

    def render_views(self, camera: Orbit | Camera | str | None = None) -> Iterator[RgbaImage]:
        """Yield each frame's anti-aliased RGBA view.

        An `Orbit` follows the person. A `Camera` is fixed in its calibration's world, and a string
        names a camera of the avatar's capture.
        """
        for _, view in self._render_premultiplied(camera or Orbit()):
            yield cv2.cvtColor(view, cv2.COLOR_mRGBA2RGBA)

    def write_file(self, out: Path | str, camera: Orbit | Camera | str | None = None) -> None:
        """Write `render_views` as a video on light grey, or an animated GLB, by `out`'s suffix.

        `out` is replaced only if it came from the same subject and motion.
        """
        out = Path(out)
        require_output_suffix(out, (*VIDEO_SUFFIXES, ".glb"))
        is_glb = out.suffix.lower() == ".glb"
        if is_glb and camera is not None:
            raise ReangleError(f"--out {out}: a GLB has no viewpoint; omit the camera options")
        with OutputManifest(out.parent).write_file(out, self._compute_input_key()) as path:
            if is_glb:
                self._subject.write_glb(path, self.animation)
            else:
                views = self._render_premultiplied(camera or Orbit())
                write_view_video(path, views, self.animation.fps)

    def _sample_motion(self, start: float, end: float, fps: float | None) -> Animation:
        motion: Motion
        if self._replay:
            motion, source_fps = self._replay.build_motion(self.joints), self._replay.fps
        elif isinstance(self._motion, str) and self._motion in ACTION_WEIGHTS:
            motion = builtin_motion(np.random.default_rng(0), self.joints, self._motion)
            source_fps = BUILTIN_FPS
            end = end if math.isfinite(end) else start + BUILTIN_DURATION_S
        elif (path := Path(str(self._motion))).is_file():
            clip = load_clips(path)[0]
            motion, source_fps = clip.on(self.joints), clip.rate
        else:
            raise ReangleError(
                f"--motion {path}: no such file; expected a motion file, or one of"
                f" {', '.join(ACTION_WEIGHTS)}"
            )
        if start > motion.duration:
            raise ReangleError(f"--start {start}: the motion lasts only {motion.duration:.2f} s")
        fps = fps or source_fps
        # The motion's last frame is included and `end` is not. The tolerances cover rounding.
        frame_count = math.floor(
            min((motion.duration - start) * fps + 1e-3, (end - start) * fps - 1e-9) + 1
        )
        times = (start + np.arange(frame_count) / fps).tolist()
        return Animation.from_poses(map(motion.pose, times), fps)

    def _render_premultiplied(
        self, view: Orbit | Camera | str
    ) -> Iterator[tuple[float, RgbaImage]]:
        animation, subject = self.animation, self._subject
        joints = compute_root_relative_joints(animation.rotations, subject.joints)
        joints += (animation.translations + subject.joints[0])[:, None]
        rig = ViewpointRig.from_moving_target(joints, animation.fps)
        if isinstance(view, str):
            view = self._select_capture_camera(view, subject.load_replay())
        elif isinstance(view, Camera):
            rig = replace(rig, world_to_scene=self._find_world_to_scene(view))
        times = np.arange(animation.frame_count) / animation.fps
        cameras = [rig.build_camera(view, time, subject.distance) for time in times]
        each_joint = joints.reshape(-1, 1, 3)  # a close-up that shows any joint is valid
        if isinstance(view, Camera) and not is_person_in_view(cameras[0], each_joint).any():
            x, y, z = joints[0, 0]
            raise ReangleError(
                f"--camera: does not see the person, who starts at ({x:.1f}, {y:.1f}, {z:.1f}) m"
                " with y up; choose another camera, or an orbit"
            )
        replay_times = self._start + times if self._replay else None
        yield from zip(times, subject.render_views(animation, cameras, replay_times), strict=True)

    def _select_capture_camera(self, name: str, replay: CaptureReplay) -> Camera:
        """Return the camera `name`. Another motion than the capture's starts where that does."""
        cameras = {name: stream.camera for name, stream in replay.capture.camera_streams.items()}
        camera, scene_to_capture = select_camera(cameras, name, replay.capture.directory), np.eye(4)
        if not self._replay:
            scene_to_capture[:3, 3] = replay.start_position
        return camera.with_extrinsics(camera.world_to_camera @ scene_to_capture)

    def _find_world_to_scene(self, camera: Camera) -> Rotation:
        """Without a capture, the world's up axis is the one nearest to the top of the image."""
        if self._replay:
            return self._replay.world_to_scene
        return compute_y_up_rotation(-camera.world_to_camera[1, :3])

    def _compute_input_key(self) -> str:
        is_file = self._motion is not None and Path(self._motion).is_file()
        motion_key = hash_files([Path(str(self._motion))]) if is_file else self._motion
        return compute_content_key(hash_files([self._subject.source_path]), motion_key)
