"""The subjects that an `Animator` plays: a trained avatar, or a rigged model file."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from jaxtyping import Float

from reangle.body.animation import Animation
from reangle.captures.replay import CaptureReplay
from reangle.devices import resolve_device
from reangle.errors import ReangleError
from reangle.formats.gltf_animation import read_gltf_animation
from reangle.geometry.cameras import Camera
from reangle.inference.avatar_character import build_avatar_character
from reangle.inference.avatar_renderer import AvatarRenderer
from reangle.inference.view_video import RgbaImage
from reangle.io.pixels import quantize_array
from reangle.io.validation import translate_read_errors
from reangle.people.exporting import write_character_glb
from reangle.people.importing import import_character
from reangle.people.model_animation import write_animated_model
from reangle.rendering.light import Light
from reangle.rendering.scene import Scene
from reangle.storage import Arrays
from reangle.synthetic.studio import StudioConfig, ensure_default_capture
from reangle.weights import MODEL_FILE

_MODEL_CAMERA_DISTANCE_M = 4.0
_SHADOW_MAP_SIZE_PX = 512


class ModelSubject:
    """The rigged person in the glTF, GLB or VRM file at `path`."""

    distance = _MODEL_CAMERA_DISTANCE_M

    def __init__(self, path: Path) -> None:
        self.source_path, self._character = path, import_character(path).character
        if self._character.is_rigid:
            raise ReangleError(
                f"{path}: has no skeleton; expected a rigged person, as `reangle turn --mesh --rig`"
                " writes"
            )
        self.joints = self._character.joints

    def find_default_motion(self) -> Path | str | None:
        """Return the file itself if it has an animation, and otherwise the built-in walk."""
        animation = read_gltf_animation(self.source_path, fps=30)
        return self.source_path if animation and len(animation.transforms) > 1 else "walking"

    def load_replay(self) -> CaptureReplay:
        """Raise `ReangleError`, because a model has no capture."""
        raise ReangleError(f"--camera-name: {self.source_path} has no cameras; set --camera FILE")

    def render_views(
        self, animation: Animation, cameras: Sequence[Camera], replay_times: object
    ) -> Iterator[RgbaImage]:
        """Yield each frame as premultiplied RGBA, lit from its camera's side."""
        for frame, camera in enumerate(cameras):
            x, _, z = -camera.world_to_camera[2, :3]
            light = Light.create_studio(math.degrees(math.atan2(x, z)))
            meshes = self._character.posed(animation.get_pose(frame))
            view = Scene(meshes, light, _SHADOW_MAP_SIZE_PX).render_view(camera)
            yield quantize_array(np.dstack([*(view.colour * view.alpha), view.alpha]))

    def write_glb(self, path: Path, animation: Animation) -> None:
        """Write a copy of the file with `animation` on its own rig."""
        write_animated_model(path, self.source_path, self.joints, animation)


class AvatarSubject:
    """The avatar in `run`, a run directory or its model file. Its capture is read only if needed.

    `capture` and `assets` default to the directories in the run's config.
    """

    def __init__(
        self, run: Path, capture: Path | str | None, assets: Path | str | None, device: str | None
    ) -> None:
        self._run, self._capture_directory = run, capture
        self.source_path = run / MODEL_FILE if run.is_dir() else run
        self._config = _read_last_stage_config(self.source_path)
        if assets is None and (stored := self._config.get("assets")) and Path(stored).is_dir():
            assets = stored
        self._assets = Path(assets) if assets else None
        self._renderer = AvatarRenderer(run, resolve_device(device), self._assets)
        self.joints = self._renderer.shaped_body.joints
        self.distance = float(self._renderer.model.distance)

    def find_default_motion(self) -> Path | str | None:
        """Return None, which selects the capture's own motion."""
        return None

    def load_replay(self) -> CaptureReplay:
        """Return the capture that the avatar was trained on."""
        return self._replay

    @cached_property
    def _replay(self) -> CaptureReplay:
        data = self._config.get("data", {})
        directory = self._capture_directory or data.get("folder")
        if directory is None and "studio" in data:
            directory = ensure_default_capture(StudioConfig(**data["studio"]), self._assets, 0)
        if not (self._capture_directory or (directory and Path(directory).is_dir())):
            cause = f"its capture {directory} no longer exists" if directory else "has no config"
            has_ego_texture = self._renderer.model.config.ego != "none"
            remedy = ", from which it takes its ego texture" if has_ego_texture else ", or --motion"
            raise ReangleError(f"{self._run}: {cause}; set --capture to its capture{remedy}")
        return CaptureReplay(Path(directory), self._assets)

    def render_views(
        self,
        animation: Animation,
        cameras: Sequence[Camera],
        replay_times: Float[np.ndarray, "t"] | None,
    ) -> Iterator[RgbaImage]:
        """Yield each frame as premultiplied RGBA.

        The ego texture is the capture's at `replay_times` seconds or, if that is None, constant.
        """
        renderer = self._renderer
        ego_inputs = self._read_ego_inputs(replay_times)
        for frame, (camera, inputs) in enumerate(zip(cameras, ego_inputs, strict=False)):
            mesh = renderer.shaped_body.build_mesh(animation.get_pose(frame))
            yield renderer.render_view(mesh, inputs, camera, antialias=True)

    def write_glb(self, path: Path, animation: Animation) -> None:
        """Write the avatar as a rigged, textured mesh with `animation`."""
        renderer, ego_inputs = self._renderer, next(self._read_ego_inputs(None))
        character = build_avatar_character(
            renderer.shaped_body,
            lambda mesh, camera: renderer.render_view(mesh, ego_inputs, camera, antialias=True),
            self.distance,
        )
        write_character_glb(path, character, animation)

    def _read_ego_inputs(self, times: Float[np.ndarray, "t"] | None) -> Iterator[Arrays]:
        if self._renderer.model.config.ego == "none":
            return itertools.repeat({})
        return self._replay.read_ego_inputs(self._run, self._renderer.model, times)


def _read_last_stage_config(model_path: Path) -> dict[str, Any]:
    """Return the config beside the run's model file, which is empty for a bare model file."""
    path = model_path.with_name("config.yaml")
    if model_path.name != MODEL_FILE or not path.is_file():
        return {}
    with translate_read_errors(path, "a run's config"):
        config = dict(yaml.safe_load(path.read_bytes()))
        return config | dict([{}, *dict(config.get("stages", {})).values()][-1])
