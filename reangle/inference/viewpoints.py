"""Placement of the avatar in a scene, and the cameras that view it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from reangle.body.inverse_kinematics import BodyFit
from reangle.body.skeleton import JOINTS, Pose
from reangle.errors import ReangleError
from reangle.formats.head_track import HeadTrack
from reangle.formats.rigs import read_rig_file, read_toml_rig
from reangle.geometry.cameras import Camera, Pinhole, angles_to_direction, look_at
from reangle.geometry.rotations import (
    compute_y_up_rotation,
)
from reangle.motion.motion import compute_heading
from reangle.motion.upright import place_upright, rotate_root
from reangle.people.fitted_body import BodySequence, ShapedBody
from reangle.rendering.mesh import compute_bounding_box

MAX_IMAGE_SIZE_PX = 4096
DISTANCE_RANGE_M = 1.5, 100  # a nearer camera could be inside the body
_BODY_MARGIN_M = 0.22  # the body's extent beyond its joints: from the head joint to the crown
_TRACK_TOLERANCE_S = 0.5  # how far the frames may extend beyond either end of a head track
_MAX_SPEED_M_PER_S = 12.0  # a higher median speed means that a track is not in metres
_NECK_INDEX = JOINTS.index("neck")
_HEAD_HEIGHT_M = 0.18  # above the head joint
_FOLLOW_SMOOTHING_S = 0.4  # the standard deviation of the filter that removes the sway of a gait
_POSE_SOURCE = "the cap camera"


@dataclass(frozen=True)
class Orbit:
    """A camera that frames the person and orbits them, unless `speed` is 0."""

    yaw: float = 0.0  # degrees at the start; 0 is in front, and 90 on the avatar's left
    elevation: float = 0.0  # degrees; 90 looks straight down
    speed: float = 0.0  # degrees per second
    distance: float | None = None  # metres; by default, that of the capture's cameras
    size: int = 512  # the image's width and height, in pixels

    def __post_init__(self) -> None:
        for option, value in (("--yaw", self.yaw), ("--orbit", self.speed)):
            if not math.isfinite(value):
                raise ReangleError(f"{option} {value}: expected a finite number")
        if not abs(self.elevation) <= 90:
            raise ReangleError(f"--elevation {self.elevation}: expected -90 to 90 degrees")
        low, high = DISTANCE_RANGE_M
        if self.distance is not None and not low <= self.distance <= high:
            raise ReangleError(f"--distance {self.distance}: expected {low} to {high} metres")
        if not 16 <= self.size <= MAX_IMAGE_SIZE_PX:
            raise ReangleError(f"--size {self.size}: expected 16 to {MAX_IMAGE_SIZE_PX} pixels")


def read_camera(path: Path | str, name: str | None = None) -> Camera:
    """Read the camera `name` of a capture's rig file. None selects the only one."""
    cameras = read_rig_file(Path(path)) or read_toml_rig(Path(path))
    return select_camera(cameras, name, path)


def select_camera(cameras: Mapping[str, Camera], name: str | None, path: Path | str) -> Camera:
    """Return the camera `name`, or the only one if it is None. Errors name `path`."""
    if name is None and len(cameras) == 1:
        (name,) = cameras
    if name is None or name not in cameras:
        raise ReangleError(
            f"{path}: --camera-name {name or 'is not set'}; expected one of {', '.join(cameras)}"
        )
    camera = cameras[name]
    if not all(16 <= size <= MAX_IMAGE_SIZE_PX for size in (camera.width, camera.height)):
        raise ReangleError(
            f"{path}: camera {name} is {camera.width}x{camera.height}; expected 16 to"
            f" {MAX_IMAGE_SIZE_PX} pixels a side"
        )
    return camera


@dataclass(frozen=True)
class ViewpointRig:
    """Builds the cameras that view a person in a y-up scene. Lengths are in metres."""

    world_to_scene: Rotation  # from the world of the user's calibration
    targets: Float[np.ndarray, "t 3"]  # the points that an orbit faces at `timestamps`
    timestamps: Float[np.ndarray, "t"]  # seconds
    radius: float  # of the sphere about a target that contains the person
    front_yaw: float = 0.0  # the direction of an orbit's yaw 0, in degrees from +z

    @staticmethod
    def from_static_target(
        joints: Float[np.ndarray, "t 24 3"], world_to_scene: Rotation
    ) -> "ViewpointRig":
        """Return a rig whose orbit frames all of the posed `joints` at once."""
        target = compute_bounding_box([joints.reshape(-1, 3)]).mean(0)
        radius = float(np.linalg.norm(joints - target, axis=-1).max()) + _BODY_MARGIN_M
        return ViewpointRig(world_to_scene, target[None], np.zeros(1), radius)

    @staticmethod
    def from_moving_target(joints: Float[np.ndarray, "t 24 3"], fps: float) -> "ViewpointRig":
        """Return a rig whose orbit follows the pelvis horizontally, and starts in front of it."""
        sigma = _FOLLOW_SMOOTHING_S * fps
        padding = math.ceil(4 * sigma)
        # Odd reflection continues the velocity, so the target does not lag at either end.
        path = np.pad(joints[:, 0], ((padding, padding), (0, 0)), "reflect", reflect_type="odd")
        targets = gaussian_filter1d(path, sigma, axis=0)[padding:-padding]
        targets[:, 1] = (joints[..., 1].min() + joints[..., 1].max() + _HEAD_HEIGHT_M) / 2
        radius = float(np.linalg.norm(joints - targets[:, None], axis=-1).max()) + _BODY_MARGIN_M
        front_yaw = math.degrees(compute_heading(joints[0]))
        timestamps = np.arange(len(joints)) / fps
        return ViewpointRig(Rotation.identity(), targets, timestamps, radius, front_yaw)

    def build_camera(
        self, view: Orbit | Camera, timestamp: float, default_distance: float
    ) -> Camera:
        """Return `view` in the scene's frame at `timestamp` seconds."""
        if isinstance(view, Camera):
            scene_to_world = np.eye(4)
            scene_to_world[:3, :3] = self.world_to_scene.inv().as_matrix()
            return view.with_extrinsics(view.world_to_camera @ scene_to_world)
        target = np.array([np.interp(timestamp, self.timestamps, x) for x in self.targets.T])
        distance = max(view.distance or default_distance, self.radius + 0.3)
        yaw = self.front_yaw + view.yaw + view.speed * timestamp
        eye = target + distance * angles_to_direction(yaw, view.elevation)
        focal = view.size / 2 / math.tan(math.asin(self.radius / distance))
        return Pinhole.from_focal(view.size, focal, look_at(eye, target))


def place_at_origin(body: ShapedBody, fit: BodyFit) -> BodySequence:
    """Place each pose upright at the origin, facing +z, for any cap-camera orientation."""
    upright = place_upright(fit)
    return BodySequence(body, upright.rotations, upright.translations, _POSE_SOURCE)


def place_with_head_track(
    body: ShapedBody, fit: BodyFit, head: HeadTrack, timestamps: Float[np.ndarray, " t"]
) -> tuple[BodySequence, Rotation]:
    """Place each pose with the `head` track at `timestamps` seconds. Any world axis may be up.

    Return the poses with y up, and the rotation from the track's world to theirs.
    """
    track_start, track_end = head.timestamps[[0, -1]]
    if (
        timestamps[0] < track_start - _TRACK_TOLERANCE_S
        or timestamps[-1] > track_end + _TRACK_TOLERANCE_S
    ):
        raise ReangleError(
            f"--head-track: spans {track_start:.1f} to {track_end:.1f} s, but the frames span "
            f"{timestamps[0]:.1f} to {timestamps[-1]:.1f} s; expected times from the first frame"
        )
    speeds = np.linalg.norm(np.diff(head.positions, axis=0), axis=1) / np.diff(head.timestamps)
    if np.median(speeds) > _MAX_SPEED_M_PER_S:
        raise ReangleError(
            f"--head-track: median speed is {np.median(speeds):.1f} m/s, expected at most"
            f" {_MAX_SPEED_M_PER_S:g}; positions must be in metres"
        )

    def transform_pose(pose: Pose, to_world: Float[np.ndarray, "4 4"]) -> Pose:
        pelvis = to_world[:3, :3] @ (body.joints[0] + pose.translation) + to_world[:3, 3]
        return replace(rotate_root(pose, to_world[:3, :3]), translation=pelvis - body.joints[0])

    poses = [
        transform_pose(fit.pose(index), head.interpolate_pose(timestamp))
        for index, timestamp in enumerate(timestamps)
    ]
    rotations, translations = zip(*((p.rotations, p.translation) for p in poses), strict=True)
    body_sequence = BodySequence(body, np.array(rotations), np.array(translations), _POSE_SOURCE)
    world_to_scene = compute_y_up_rotation(
        (body_sequence.joints[:, _NECK_INDEX] - body_sequence.joints[:, 0]).mean(0)
    )
    return body_sequence.rotate_world(world_to_scene), world_to_scene
