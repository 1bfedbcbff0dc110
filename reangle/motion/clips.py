"""Motion-capture clips, retargeted to reangle's 24-joint skeleton."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.ndimage import minimum_filter1d

from reangle.body.animation import Animation
from reangle.body.open_body import open_body
from reangle.body.skeleton import (
    JOINTS,
    PARENTS,
    Pose,
    accumulate_offsets,
    compute_posed_joints,
)
from reangle.errors import ReangleError
from reangle.formats.bvh import read_bvh
from reangle.formats.gltf_animation import read_gltf_animation
from reangle.formats.hints import Y_UP_ROTATIONS, compute_asset_key, read_hints
from reangle.formats.pose_file import is_pose_file, read_pose_file
from reangle.formats.smpl_motion import SmplMotion, read_smpl_npz, read_surreal_info
from reangle.geometry.rotations import project_to_rotations
from reangle.io.validation import (
    translate_os_errors,
)
from reangle.motion import retargeting
from reangle.motion.bones import (
    STANDARD_JOINTS,
    compute_leg_length,
    compute_root_relative_joints,
    compute_world_rotations,
)
from reangle.motion.matching import Rig, check_handedness, match_joints
from reangle.motion.motion import compute_ground_clearance
from reangle.motion.up_axis import estimate_smpl_up_axis, estimate_up_axis
from reangle.motion.upright import place_upright
from reangle.storage import Arrays, load_or_build_arrays

MOTION_SUFFIXES = (".bvh", ".npz", ".mat")
GLTF_SUFFIXES = (".glb", ".gltf", ".vrm")  # read as motion only if they are named, not in assets
CLIP_CACHE_VERSION = 3
TARGET_RATE_HZ = 30.0  # higher frame rates are subsampled to about this
# A smaller clearance counts as ground contact, because body proportions differ.
_GROUND_CONTACT_THRESHOLD_M = 0.04


@dataclass(frozen=True)
class MotionClip:
    """A recorded `Motion` on a skeleton with the rest `joints`. It starts above the origin."""

    rotations: Float[np.ndarray, "t 24 3"]
    travel: Float[np.ndarray, "t 3"]  # root translation in leg lengths; y is the ground clearance
    rate: float  # frames per second
    joints: Float[np.ndarray, "24 3"] = field(default_factory=lambda: STANDARD_JOINTS)

    @property
    def duration(self) -> float:
        return (len(self.rotations) - 1) / self.rate

    def on(self, joints: Float[np.ndarray, "24 3"]) -> "MotionClip":
        """Return the clip retargeted to the rest `joints`, with scaled strides, on the ground."""
        return replace(self, joints=joints)

    def pose(self, seconds: float) -> Pose:
        """Interpolate the pose at `seconds`, which is clamped to the clip's duration."""
        pose = Animation(self.rotations, self.travel, self.rate).pose(seconds)
        rotations, translation = pose.rotations, pose.translation * compute_leg_length(self.joints)
        posed_joints = compute_posed_joints(self.joints, Pose(rotations, np.zeros(3)))
        translation[1] -= compute_ground_clearance(posed_joints, self.joints)
        return Pose(rotations, translation)


@dataclass(frozen=True)
class ImportedClip:
    """A clip with its source's metadata and joint positions, for inspection."""

    clip: MotionClip
    metadata: dict[str, str]
    source_joints: Float[np.ndarray, "t 24 3"] | None  # matched source joints, in metres, y up


def load_clips(path: Path) -> list[MotionClip]:
    """Load the clips of a BVH, glTF, AMASS, SURREAL or pose file through the cache.

    SURREAL's `smpl_data.npz` holds many clips, and any other file holds one.
    """
    return list(_load_cached_clips(path, compute_asset_key(path)))


@lru_cache(maxsize=32)
def _load_cached_clips(path: Path, key: str) -> tuple[MotionClip, ...]:
    def build_arrays() -> Arrays:
        return {
            f"{name}/{index}": np.asarray(value, np.float32)
            for index, imported in enumerate(read_motion(path))
            for name, value in vars(imported.clip).items()
        }

    arrays = load_or_build_arrays(f"clips-{CLIP_CACHE_VERSION}/{key}", build_arrays)
    return tuple(
        MotionClip(
            arrays[f"rotations/{index}"],
            arrays[f"travel/{index}"],
            arrays[f"rate/{index}"].item(),
            arrays[f"joints/{index}"].astype(float),
        )
        for index in range(sum(name.startswith("rate") for name in arrays))
    )


def read_motion(path: Path) -> Iterator[ImportedClip]:
    """Parse and retarget a file, bypassing the cache."""
    suffix = path.suffix.lower()
    with translate_os_errors(path):
        if suffix == ".bvh":
            yield _import_bvh(path)
        elif suffix in GLTF_SUFFIXES:
            yield _import_gltf(path)
        elif suffix == ".npz" and is_pose_file(path):
            yield _import_pose_file(path)
        elif suffix == ".npz":
            yield from _import_smpl_npz(path)
        elif suffix == ".mat":
            yield _import_smpl_motion(read_surreal_info(path), "-y")
        else:
            suffixes = ", ".join(MOTION_SUFFIXES + GLTF_SUFFIXES)
            raise ReangleError(f"{path}: not a motion file; expected one of {suffixes}")


def _import_bvh(path: Path) -> ImportedClip:
    bvh = read_bvh(path)
    initial_positions = bvh.compute_world_transforms(slice(6))[1]
    joint_indices = match_joints(Rig(bvh.names, bvh.parents, initial_positions[-1]), path)
    first_frame, stride = (
        int(retargeting.has_leading_rest_frame(initial_positions[:, joint_indices], bvh.fps)),
        _compute_frame_stride(bvh.fps),
    )
    world_rotations, posed_joints = (
        array[:, joint_indices]
        for array in bvh.compute_world_transforms(slice(first_frame, None, stride))
    )
    metadata = {
        "format": "BVH",
        "frames": f"{len(bvh.channel_values)} at {bvh.fps:.4g} a second",
        "rest frame": "dropped from the start" if first_frame else "none",
    }
    zero_pose = bvh.compute_rest_positions()[joint_indices]
    names = [bvh.names[index] for index in joint_indices]
    return _retarget_clip(
        path, world_rotations, posed_joints, zero_pose, names, bvh.fps / stride, metadata
    )


def _import_gltf(path: Path) -> ImportedClip:
    if not (animation := read_gltf_animation(path, TARGET_RATE_HZ)):
        raise ReangleError(f"{path}: has no animation; expected a file with an animated skeleton")
    rest_positions = animation.rest_transforms[:, :3, 3]
    joint_indices = match_joints(
        Rig(animation.names, animation.parents, rest_positions, animation.humanoid_bones), path
    )
    transforms = animation.transforms[:, joint_indices]
    from_rest = transforms[..., :3, :3] @ np.linalg.pinv(
        animation.rest_transforms[joint_indices, :3, :3]
    )
    world_rotations = project_to_rotations(from_rest.reshape(-1, 3, 3)).reshape(from_rest.shape)
    names = [animation.names[index] for index in joint_indices]
    return _retarget_clip(
        path,
        world_rotations,
        transforms[..., :3, 3],
        rest_positions[joint_indices],
        names,
        TARGET_RATE_HZ,
        {"format": "glTF"},
    )


def _retarget_clip(
    path: Path,
    world_rotations: retargeting.WorldRotations,
    posed_joints: retargeting.JointPositions,
    zero_pose: Float[np.ndarray, "24 3"],
    names: list[str],
    rate: float,
    metadata: dict[str, str],
) -> ImportedClip:
    """Retarget the source joints `names`, which match `JOINTS`, from the file's units and axes."""
    check_handedness(posed_joints, path)
    up_axis = read_hints(path).up or estimate_up_axis(posed_joints)
    to_y_up = Y_UP_ROTATIONS[up_axis]
    world_rotations, posed_joints = to_y_up @ world_rotations, posed_joints @ to_y_up.T
    scale = compute_leg_length(STANDARD_JOINTS) / compute_leg_length(posed_joints)
    rotations = retargeting.retarget_motion(world_rotations, posed_joints, zero_pose)
    is_standing = retargeting.is_standing(zero_pose)
    metadata = metadata | {
        "units": f"about {100 * scale:.3g} cm, going by leg length",
        "up": up_axis,
        "zero pose": "standing" if is_standing else "not standing, so unused",
        **dict(zip(JOINTS, names, strict=True)),
    }
    posed_joints = posed_joints * scale
    relative_joints = compute_root_relative_joints(rotations, STANDARD_JOINTS)
    pelvis_positions = posed_joints[:, 1:3].mean(1) - relative_joints[:, 1:3].mean(1)
    return ImportedClip(
        _build_grounded_clip(rotations, pelvis_positions, rate, STANDARD_JOINTS),
        metadata,
        posed_joints,
    )


def _import_pose_file(path: Path) -> ImportedClip:
    estimate = read_pose_file(path, place_upright)
    animation = estimate.build_animation()
    motion = SmplMotion(animation.rotations, animation.translations, animation.fps, "reangle pose")
    return _import_smpl_motion(motion, "y", open_body().compute_joints(estimate.shape))


def _import_smpl_npz(path: Path) -> Iterator[ImportedClip]:
    up_axis = read_hints(path).up
    for motion in read_smpl_npz(path):
        up_axis = up_axis or estimate_smpl_up_axis(motion, path)  # once per file
        yield _import_smpl_motion(motion.rotate_to_y_up(up_axis), up_axis)


def _import_smpl_motion(
    motion: SmplMotion, source_up_axis: str, joints: Float[np.ndarray, "24 3"] = STANDARD_JOINTS
) -> ImportedClip:
    frame_count, stride = len(motion.rotations), _compute_frame_stride(motion.fps)
    if motion.positions is not None:
        joints = _estimate_rest_joints(motion, motion.positions)
    clip = _build_grounded_clip(
        motion.rotations[::stride], motion.translations[::stride], motion.fps / stride, joints
    )
    metadata = {
        "format": motion.source,
        "frames": f"{frame_count} at {motion.fps:.4g} a second",
        "units": "metres",
        "up": source_up_axis,
        "joints": "SMPL's, used as they are",
    }
    return ImportedClip(clip, metadata, motion.positions)


def _compute_frame_stride(rate: float) -> int:
    return max(round(rate / TARGET_RATE_HZ), 1)


def _estimate_rest_joints(
    motion: SmplMotion, posed_joints: Float[np.ndarray, "t 24 3"]
) -> Float[np.ndarray, "24 3"]:
    """Estimate the performer's rest joints by inverting each frame's rotations and averaging."""
    world_rotations, parents = compute_world_rotations(motion.rotations), np.maximum(PARENTS, 0)
    offsets = np.einsum(
        "tjba,tjb->tja", world_rotations[:, parents], posed_joints - posed_joints[:, parents]
    )
    joints = accumulate_offsets(offsets.mean(0))
    joints[:, 1] += STANDARD_JOINTS[:, 1].min() - joints[:, 1].min()
    return joints


def _build_grounded_clip(
    rotations: Float[np.ndarray, "t 24 3"],
    pelvis_positions: Float[np.ndarray, "t 3"],
    rate: float,
    joints: Float[np.ndarray, "24 3"],
) -> MotionClip:
    clearance = compute_ground_clearance(
        compute_root_relative_joints(rotations, joints) + pelvis_positions[:, None], joints
    )
    travel = pelvis_positions - pelvis_positions[0]
    # No jump lasts a second, so longer clearance is due to a step, a seat or a tilted floor.
    floor_height = minimum_filter1d(clearance, int(rate) + 1)
    travel[:, 1] = np.maximum(clearance - floor_height - _GROUND_CONTACT_THRESHOLD_M, 0)
    return MotionClip(rotations, travel / compute_leg_length(joints), rate, joints)
