"""Score poses from ordinary cameras against the triangulated joints of a Pose2Sim capture.

python benchmarks/video_pose.py CAPTURE [--model RUN]

The capture's TRC file needs a row for every frame. Masks are cached, so their time is that of a
first run only with an empty $REANGLE_CACHE.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from reangle.body.markers import Markers
from reangle.captures.layout import read_camera_streams
from reangle.captures.triangulation import track_stream, triangulate_capture
from reangle.formats.tracks import read_trc
from reangle.geometry.rotations import project_to_rotations
from reangle.inference.joint_detection import JointDetector
from reangle.inference.predictor import Predictor
from reangle.inference.video_pose import fit_person_track

LIMB_JOINTS = [
    side + name for side in "LR" for name in ("Shoulder", "Elbow", "Wrist", "Hip", "Knee", "Ankle")
]
LIMB_INDICES = Markers.from_names(LIMB_JOINTS).joints


def compute_error_mm(joints: np.ndarray, target: np.ndarray, align: bool) -> float:
    """Return the mean limb joint error, optionally after each frame's similarity alignment."""
    joints = joints[:, LIMB_INDICES]
    if not np.isfinite(joints).all():
        return np.nan
    if align:
        joints, target = (points - points.mean(1, keepdims=True) for points in (joints, target))
        joints = joints @ project_to_rotations(target.mT @ joints).mT
        joints *= ((joints * target).sum((1, 2)) / (joints**2).sum((1, 2)))[:, None, None]
    return 1000 * float(np.linalg.norm(joints - target, axis=2).mean())


def main() -> None:
    """Print a row for each camera alone, without its calibration, and one for all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    streams, _ = read_camera_streams(arguments.capture, [])
    reference, _ = read_trc(next(arguments.capture.glob("pose-3d/*.trc")))
    target = reference.joints[:, [list(reference.names).index(name) for name in LIMB_JOINTS]]
    timestamps = streams[0].frames.compute_timestamps()
    detector = JointDetector(Predictor(arguments.model))

    print("| cameras | aligned, mm | unaligned, mm | masks, s/frame | pose, s/frame |")
    for stream in streams:
        start = time.process_time()
        track = track_stream(stream, timestamps)
        mask_seconds = time.process_time() - start
        images = (image for _, image in stream.frames.read(range(len(track))))
        pose = fit_person_track(detector, images, track, stream.frames.path)
        pose_seconds = time.process_time() - start - mask_seconds
        print(
            f"| {stream.name} | {compute_error_mm(pose.body_sequence.joints, target, True):.0f} | "
            f"| {mask_seconds / len(track):.2f} | {pose_seconds / len(track):.2f} |"
        )
    start = time.process_time()
    _, sequence = triangulate_capture(arguments.capture, streams, timestamps, [], arguments.model)
    aligned, unaligned = (compute_error_mm(sequence.joints, target, x) for x in (True, False))
    seconds = (time.process_time() - start) / len(timestamps)
    print(f"| all | {aligned:.0f} | {unaligned:.0f} | | {seconds:.2f} |")


if __name__ == "__main__":
    main()
