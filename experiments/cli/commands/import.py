"""reangle import VIDEO --out CAPTURE [--height M] [--fps N] [--model RUN]"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle import`."""
    parser.add_argument(
        "frames", type=Path, metavar="VIDEO", help="a video, or a directory of its frames"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="CAPTURE", help="a new or empty directory"
    )
    parser.add_argument(
        "--height", type=float, metavar="M", help="the person's height in metres; default: 1.7"
    )
    parser.add_argument("--fps", type=float, help="the frame rate; required for a directory")
    parser.add_argument(
        "--model", metavar="RUN", help="a `turn` model with a joint head; default: the starter"
    )
    parser.add_argument("--device", help="such as cpu or cuda:1; default: a GPU if there is one")


def run_command(arguments: argparse.Namespace) -> None:
    """Write the capture."""
    from reangle.io.frames import FrameReader

    frames = FrameReader.open(arguments.frames, arguments.fps)  # before the slow import

    from reangle.captures.video_import import import_video

    directory = import_video(
        frames, arguments.out, arguments.model, arguments.device, height=arguments.height
    )
    print(f"{directory}: a capture; train `avatar_video` on it with data.folder={directory}")
