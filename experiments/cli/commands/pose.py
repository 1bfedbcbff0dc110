"""reangle pose FRAMES --out walk.npz|.bvh|.glb [--calibration FILE] [--fps N] [--model RUN]"""

import argparse
from pathlib import Path

from reangle.errors import ReangleError
from reangle.experiments.cli.commands.densepose import add_frame_arguments, open_frames


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle pose`."""
    add_frame_arguments(parser, requires_calibration=False)
    parser.add_argument(
        "--height",
        type=float,
        metavar="M",
        help="the person's height in metres, without --calibration (default: 1.7)",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.npz|.bvh|.glb")


def run_command(arguments: argparse.Namespace) -> None:
    """Write the poses of a head-mounted fisheye's wearer, or else of the person in view."""
    if arguments.calibration:
        _write_ego_poses(arguments)
    else:
        _write_video_poses(arguments)

    from reangle.inference.motion_export import get_overlay_directory

    print(arguments.out)
    if arguments.overlays:
        print(get_overlay_directory(arguments.out))


def _write_ego_poses(arguments: argparse.Namespace) -> None:
    if arguments.height is not None:
        raise ReangleError("--height: applies only to an ordinary camera; omit it or --calibration")
    predictor, frames = open_frames(arguments)

    from reangle.inference.ego_export import write_poses

    write_poses(predictor, frames, arguments.out, arguments.overlays)


def _write_video_poses(arguments: argparse.Namespace) -> None:
    if arguments.fit or arguments.face != "bottom":
        raise ReangleError("--fit and --face: apply only to a fisheye; add --calibration")
    from reangle.io.frames import FrameReader

    frames = FrameReader.open(arguments.frames, arguments.fps)

    from reangle.inference.video_pose_export import write_video_poses

    write_video_poses(
        frames,
        arguments.out,
        arguments.model,
        arguments.device,
        height=arguments.height,
        overlays=arguments.overlays,
    )
