"""A synthetic capture: one actor, a ring of external cameras and a cap-mounted ego camera."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import cv2
import numpy as np
import yaml
from filelock import BaseFileLock, FileLock
from jaxtyping import Float, UInt8
from numpy.polynomial.polynomial import polyfit
from PIL import Image
from scipy.spatial.transform import Rotation
from torch.utils.data import Dataset
from tqdm import tqdm

from reangle.body.markers import Markers
from reangle.body.skeleton import JOINTS, PARENTS, Pose, compute_joint_transforms
from reangle.captures.layout import FORMAT_VERSION, SETTINGS_FILE
from reangle.errors import ReangleError
from reangle.formats.calibration import read_calibration
from reangle.formats.head_track import HeadTrack, write_head_track
from reangle.formats.rigs import write_toml_rig
from reangle.geometry.cameras import Camera, angles_to_direction, look_at
from reangle.geometry.distortion import DistortedPinhole
from reangle.io.images import write_png
from reangle.io.video import write_video
from reangle.motion.clips import load_clips
from reangle.motion.library import classify_poses
from reangle.motion.sequence import MotionSequence
from reangle.people.builtin import HAIR_GLOSS, builtin_person
from reangle.people.cap import CameraMount
from reangle.people.character import Character
from reangle.people.files import load_character
from reangle.people.folds import FoldDeformer
from reangle.rendering.light import Light
from reangle.rendering.mesh import Mesh
from reangle.rendering.scene import Scene
from reangle.storage import (
    compute_content_key,
    compute_file_key,
    get_cache_directory,
    write_atomically,
)
from reangle.synthetic.assets import Assets, scan_assets
from reangle.synthetic.photo_effects import composite_over
from reangle.synthetic.rooms import sample_environment
from reangle.workers import build_loader

RgbImage = UInt8[np.ndarray, "h w 3"]

RENDER_VERSION = 1  # part of the cache key and the seed; increment when the output changes
FPS = 5
EGO_FRAME_STRIDE = 3  # ego frames per external frame
EGO_LEAD_FRAME_COUNT = 2  # ego frames recorded before the first external frame
EGO_FIELD_OF_VIEW_DEG = 220
JOINT_NOISE_STD_M = 0.003  # simulated triangulation error
MANIFEST_FILE = "studio.json"
_TRACKED_JOINT_NAMES = (*JOINTS, "Nose", "LEye", "REye", "LEar", "REar")
_EMPTY_MESHES = [Mesh(np.empty((0, 3), np.float32), np.empty((0, 3), np.int32))]


@dataclass
class StudioConfig:
    """Dimensions and seed of the synthetic capture."""

    frames: int = 250  # number of frames per external camera
    cameras: int = 9  # number of external cameras
    size: int = 320  # frame height of every camera, in pixels; must be even
    actor: int = 2  # seed that selects the person, motion and lighting

    def __post_init__(self) -> None:
        for key, low, high in (("frames", 10, 10**5), ("cameras", 2, 32), ("size", 32, 2048)):
            value = getattr(self, key)
            if not low <= value <= high:
                raise ReangleError(f"data.studio.{key}={value}: expected {low} to {high}")
        if self.size % 2:
            raise ReangleError(f"data.studio.size={self.size}: expected an even number")
        if self.actor < 0:
            raise ReangleError(f"data.studio.actor={self.actor}: expected at least 0")


def ensure_default_capture(config: StudioConfig, assets: Path | None, workers: int) -> Path:
    """Return the synthetic capture's cache directory, rendering the capture on first use."""
    key = compute_content_key(RENDER_VERSION, asdict(config), _compute_assets_key(assets))
    directory = get_cache_directory() / "studio" / key
    with _lock_directory(directory):
        _render_missing_capture(directory, config, assets, workers)
    return directory


def write_capture(directory: Path, config: StudioConfig, assets: Path | None, workers: int) -> None:
    """Render a capture into `directory`, unless it already contains the same complete capture."""
    with _lock_directory(directory):
        manifest_path = directory / MANIFEST_FILE
        if any(directory.glob("[!.]*")) and not (
            manifest_path.is_file() and manifest_path.read_text() == _build_manifest(config, assets)
        ):
            raise ReangleError(
                f"{directory}: holds other files, expected an empty directory or a capture "
                "with the same settings and assets; choose another --out"
            )
        _render_missing_capture(directory, config, assets, workers)


def _lock_directory(directory: Path) -> BaseFileLock:
    directory.mkdir(parents=True, exist_ok=True)
    return FileLock(directory / ".lock")


def _compute_assets_key(assets: Path | None) -> str:
    return compute_file_key(*sorted(filter(Path.is_file, assets.rglob("*"))) if assets else [])


def _build_manifest(config: StudioConfig, assets: Path | None) -> str:
    assets_key = _compute_assets_key(assets) if assets else False
    return json.dumps({"version": RENDER_VERSION, "assets": assets_key, **asdict(config)})


def _render_missing_capture(
    directory: Path, config: StudioConfig, assets: Path | None, workers: int
) -> None:
    """Render the capture unless it has the settings file, which is written last."""
    if (directory / SETTINGS_FILE).exists():
        return
    renderer = _CaptureRenderer(directory, config, scan_assets(assets) if assets else Assets())
    with write_atomically(directory / MANIFEST_FILE) as temporary_path:
        temporary_path.write_text(_build_manifest(config, assets))
    renderer.write_files(workers)


class _CaptureRenderer(Dataset):
    """Item n is ego frame n. Rendering it also writes any simultaneous external frames."""

    def __init__(self, directory: Path, config: StudioConfig, assets: Assets) -> None:
        self.directory, self.config, self.assets = directory, config, assets
        rng = np.random.default_rng([RENDER_VERSION, config.actor])
        # Prefer held-out people and clips: the ego networks are trained on the train split.
        held_out = [assets.select_split(split) for split in ("test", "val")]
        characters = [load_character(path) for subset in held_out for path in subset.characters]
        characters = [
            character
            for character in characters or map(load_character, assets.characters)
            if not character.is_rigid
        ]
        self.actor = (
            characters[config.actor % len(characters)]
            if characters
            else _sample_person_with_hair(rng)
        )
        paths = [path for subset in held_out for path in subset.motions] or assets.motions
        clips = [clip for path in paths for clip in load_clips(path)]
        upright_clips = [clip for clip in clips if classify_poses(clip.rotations).mean() < 1.7]
        duration = len(self) / (FPS * EGO_FRAME_STRIDE)
        self.motion = MotionSequence(self.actor.joints, upright_clips or clips, duration, rng)
        self.fold_deformer = FoldDeformer(self.actor, rng)
        self.light_oscillations = rng.uniform((7, 0), (19, 2 * np.pi), (5, 2))  # periods and phases
        self.cameras = {
            f"cam{index:02d}": _sample_external_camera(
                360 * index / config.cameras, config.size, rng
            )
            for index in range(config.cameras)
        }
        self.backgrounds = {
            name: self._render_background(camera, _EMPTY_MESHES)
            for name, camera in self.cameras.items()
        }

    def __len__(self) -> int:
        return EGO_LEAD_FRAME_COUNT + EGO_FRAME_STRIDE * self.config.frames

    def write_files(self, workers: int) -> None:
        directory, timestamps = self.directory, np.arange(len(self)) / (FPS * EGO_FRAME_STRIDE)
        write_toml_rig(directory / "cameras.toml", self.cameras)
        _write_ego_calibration(directory / "ego" / "calibration.json", self.config.size)
        self.ego_lens = read_calibration(directory / "ego" / "calibration.json")
        self.poses = [self.motion.pose(timestamp) for timestamp in timestamps]
        self.ego_cameras = [
            CameraMount().build_camera(self.ego_lens, self.actor, pose) for pose in self.poses
        ]
        head_poses = np.linalg.inv([camera.world_to_camera for camera in self.ego_cameras])
        track = HeadTrack(
            timestamps, head_poses[:, :3, 3], Rotation.from_matrix(head_poses[:, :3, :3])
        )
        write_head_track(directory / "ego" / "head.txt", track)
        joints = np.array(
            [
                self._compute_tracked_joints(pose)
                for pose in self.poses[EGO_LEAD_FRAME_COUNT::EGO_FRAME_STRIDE]
            ]
        )
        joints += np.random.default_rng(0).normal(0, JOINT_NOISE_STD_M, joints.shape)
        np.savez(
            directory / "joints.npz",
            joints=joints.astype(np.float32),
            joint_names=_TRACKED_JOINT_NAMES,
        )
        write_video(
            directory / "ego" / "video.mp4",
            self._render_ego_frames(workers),
            FPS * EGO_FRAME_STRIDE,
        )
        offset = float(timestamps[EGO_LEAD_FRAME_COUNT])
        settings = {"format_version": FORMAT_VERSION, "fps": FPS, "ego": {"offset": offset}}
        with write_atomically(directory / SETTINGS_FILE) as temporary_path:
            temporary_path.write_text(yaml.safe_dump(settings, sort_keys=False))

    def __getitem__(self, index: int) -> RgbImage:
        pose, ego_camera = self.poses[index], self.ego_cameras[index]
        meshes = self.fold_deformer(pose).posed(pose)
        scene = Scene(meshes, self._build_light(index / (FPS * EGO_FRAME_STRIDE)), self.config.size)
        frame, remainder = divmod(index - EGO_LEAD_FRAME_COUNT, EGO_FRAME_STRIDE)
        for name, camera in self.cameras.items() if frame >= 0 and not remainder else ():
            view, stem = scene.render_view(camera), f"{name}/{frame:06d}"
            with write_atomically(self.directory / "images" / f"{stem}.jpg") as temporary_path:
                photo = Image.fromarray(composite_over(view, self.backgrounds[name]))
                photo.save(temporary_path, quality=95, subsampling=0)
            mask = cv2.convertScaleAbs(view.alpha, alpha=255)
            write_png(self.directory / "masks" / f"{stem}.png", mask)
        image = composite_over(
            scene.render_view(ego_camera), self._render_background(ego_camera, meshes)
        )
        return cv2.copyTo(image, ego_camera.compute_valid_mask().view(np.uint8))

    def _render_ego_frames(self, workers: int) -> Iterator[RgbImage]:
        loader = build_loader(self, workers, batch_size=None)
        for image in tqdm(loader, "rendering the capture", leave=False, disable=None):
            yield image.numpy()

    def _render_background(self, camera: Camera, meshes: list[Mesh]) -> RgbImage:
        rng = np.random.default_rng(self.config.actor)
        return sample_environment(camera, meshes, self.assets, rng)[1]

    def _build_light(self, seconds: float) -> Light:
        """Return a key light that orbits the actor, with oscillating intensity and colour."""
        periods, phases = self.light_oscillations.T
        yaw_wave, elevation_wave, key_wave, ambient_wave, tint_wave = np.sin(
            2 * np.pi * seconds / periods + phases
        )
        yaw, tint = 9 * seconds + 50 * yaw_wave, np.exp(0.14 * tint_wave * np.array([1, 0, -1]))
        directions = np.array(
            [angles_to_direction(yaw, 42 + 15 * elevation_wave), angles_to_direction(yaw + 170, 15)]
        )
        colours = np.outer([0.48 + 0.2 * key_wave, 0.22], tint)
        return Light(
            np.outer((0.48 + 0.17 * ambient_wave) * tint, [0, 0.3, 0, 1]), directions, colours
        )

    def _compute_tracked_joints(self, pose: Pose) -> Float[np.ndarray, "m 3"]:
        """Return the world positions that a tracker reports: body joints and facial landmarks."""
        actor, markers = self.actor, Markers.from_names(_TRACKED_JOINT_NAMES)
        rest_joints = actor.joints if actor.to_body is None else actor.joints + actor.to_body
        parent_joints = np.where(
            markers.offsets.any(1), markers.joints, np.maximum(PARENTS, 0)[markers.joints]
        )
        transforms = compute_joint_transforms(actor.joints, pose)[parent_joints, :3]
        points = rest_joints[markers.joints] + markers.offsets
        return np.einsum("mab,mb->ma", transforms[..., :3], points) + transforms[..., 3]


def _sample_person_with_hair(rng: np.random.Generator) -> Character:
    while True:
        person = builtin_person(rng)
        if any(part.mesh.material.gloss == HAIR_GLOSS for part in person.parts):
            return person


def _sample_external_camera(yaw: float, size: int, rng: np.random.Generator) -> DistortedPinhole:
    """Sample a camera with mild barrel distortion, whose frame is 2.5 m high at the origin."""
    distance, width = rng.uniform(3.2, 4.0), size * 7 // 8
    eye = distance * angles_to_direction(yaw + rng.normal(0, 4)) + (0, rng.uniform(1.0, 2.1), 0)
    x, y = (np.array([width, size]) * rng.normal(0.5, 0.004, 2)).tolist()
    return DistortedPinhole(
        width=width,
        height=size,
        world_to_camera=look_at(eye, (0, 1.0, 0)),
        focal=(size * distance / 2.5,) * 2,
        centre=(x, y),
        distortion=(rng.uniform(-0.2, -0.05), 0.05, *rng.normal(0, 0.001, 2).tolist()),
    )


def _write_ego_calibration(path: Path, size: int) -> None:
    """Write an equidistant lens that fills a square frame, in Scaramuzza's polynomial format."""
    radii, centre = np.linspace(0.01, size / 2), (size - 1) / 2
    heights = -radii / np.tan(radii / size * np.radians(EGO_FIELD_OF_VIEW_DEG))
    fields = {
        "size": [size, size],
        "intrinsic": [[1, 0, centre], [0, 1, centre], [0, 0, 1]],
        "imageCircleRadius": size / 2,
        "polynomialC2W": polyfit(radii, heights, [0, 2, 4, 6]).tolist(),
    }
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(fields, indent=2))
