"""reangle animate AVATAR_RUN|PERSON.glb [--motion FILE] --out video.mp4|.glb"""

import argparse
import math
from pathlib import Path

from reangle.experiments.cli.commands.avatar import add_viewpoint_arguments, parse_viewpoint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle animate`."""
    parser.add_argument(
        "subject",
        type=Path,
        metavar="RUN|PERSON.glb",
        help="a trained avatar, or a rigged .glb, .gltf or .vrm",
    )
    parser.add_argument(
        "--motion",
        metavar="FILE|ACTION",
        help="a .bvh, .npz, .glb or .mat file, or a built-in action such as walking; default: an"
        " avatar's own capture, a model's own animation, or walking",
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="an .mp4, .mov, .mkv or .glb"
    )
    parser.add_argument("--start", type=float, default=0.0, metavar="SECONDS")
    parser.add_argument("--end", type=float, default=math.inf, metavar="SECONDS")
    parser.add_argument("--fps", type=float, help="the output's frame rate; default: the motion's")
    parser.add_argument(
        "--capture", type=Path, metavar="DIR", help="the avatar's capture, if it has moved"
    )
    parser.add_argument(
        "--assets", type=Path, metavar="DIR", help="the avatar's assets, if they have moved"
    )
    parser.add_argument("--device", help="such as cpu or cuda:1; default: a GPU if there is one")
    add_viewpoint_arguments(
        parser, "following the person, in front", "from --camera, or else of the avatar's capture"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Write the video or the animated GLB."""
    viewpoint = parse_viewpoint(arguments)

    from reangle.animating import Animator

    option_names = "start", "end", "fps", "capture", "assets", "device"
    options = {name: getattr(arguments, name) for name in option_names}
    Animator(arguments.subject, arguments.motion, **options).write_file(arguments.out, viewpoint)
    print(arguments.out)
