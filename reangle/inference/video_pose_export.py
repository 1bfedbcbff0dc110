"""`reangle pose` for an ordinary camera, from Python."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.spatial.transform import Rotation

from reangle.body.inverse_kinematics import BodyFit
from reangle.formats.pose_file import PoseEstimate
from reangle.inference.motion_export import PoseWriter
from reangle.inference.video_pose import VideoPose, estimate_video_pose
from reangle.io.frames import FrameReader
from reangle.people.fitted_body import BodySequence
from reangle.visualization.overlays import overlay_skeleton

_GROUNDING_WINDOW_S = 1.5  # twice the duration of a jump


def write_video_poses(
    frames: FrameReader | Path | str,
    output_path: Path | str,
    model: Path | str | None = None,
    device: str | None = None,
    *,
    height: float | None = None,
    overlays: bool = True,
) -> VideoPose:
    """Write the result of `estimate_video_pose` as .npz, .bvh or .glb, and return it."""
    reader = frames if isinstance(frames, FrameReader) else FrameReader.open(frames)
    writer = PoseWriter(reader, Path(output_path), overlays)
    pose = estimate_video_pose(reader, model, device, height=height)
    sequence, world_to_camera = pose.body_sequence, pose.camera.world_to_camera
    in_camera = sequence.rotate_world(Rotation.from_matrix(world_to_camera[:3, :3]))
    in_camera = replace(in_camera, translations=in_camera.translations + world_to_camera[:3, 3])
    fit, world_fit = (
        BodyFit(poses.shaped_body.shape, poses.rotations, poses.translations, pose.fit_errors)
        for poses in (in_camera, remove_vertical_drift(sequence, reader.fps or 1))
    )
    names = list(reader.image_paths) or [f"{frame:06d}" for frame in range(len(pose.timestamps))]
    timestamps = pose.timestamps.tolist() if reader.fps else [None]
    estimate = PoseEstimate(fit, world_fit, names, timestamps, reader.fps)
    joints = estimate.compute_camera_joints()
    writer.write_outputs(
        estimate, lambda frame, image: overlay_skeleton(image, joints[frame], pose.camera)
    )
    return pose


def remove_vertical_drift(sequence: BodySequence, fps: float) -> BodySequence:
    """Keep the Body on y = 0 if the camera sways, and never below it. A jump is preserved."""
    frames = np.flatnonzero(sequence.is_tracked)
    heights = np.array(
        [sequence.build_mesh(frame).vertices[:, 1].min() for frame in frames.tolist()]
    )
    drift = median_filter(heights, round(_GROUNDING_WINDOW_S * fps) | 1, mode="mirror")
    translations = sequence.translations.copy()
    translations[frames, 1] -= np.minimum(gaussian_filter1d(drift, 0.1 * fps), heights)
    return replace(sequence, translations=translations)
