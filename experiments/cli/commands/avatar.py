"""reangle avatar RUN FRAMES --calibration FILE --out video.mp4 [--orbit [SPEED]] [--fps N]"""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from reangle.errors import ReangleError
from reangle.experiments.cli.commands.densepose import add_frame_arguments, open_frames

if TYPE_CHECKING:
    from reangle.geometry.cameras import Camera
    from reangle.inference.viewpoints import Orbit

_ORBIT_KEYS = "yaw", "elevation", "speed", "distance", "size"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle avatar`."""
    parser.add_argument("run", type=Path, metavar="RUN", help="a trained avatar")
    model_help = "the network that tracks the pose; default: the one that the avatar trained with"
    add_frame_arguments(parser, overlays=False, model_help=model_help)
    parser.add_argument("--out", type=Path, required=True, metavar="VIDEO.mp4")
    parser.add_argument("--start", type=float, default=0.0, metavar="SECONDS")
    parser.add_argument("--end", type=float, default=math.inf, metavar="SECONDS")
    parser.add_argument(
        "--head-track",
        type=Path,
        metavar="FILE",
        help="the cap camera's path, as TUM text; with it the avatar moves through the world",
    )
    parser.add_argument(
        "--assets", type=Path, metavar="DIR", help="assets with DensePose's UV data"
    )
    add_viewpoint_arguments(parser, "fixed, in front", "to use from --camera")


def add_viewpoint_arguments(parser: argparse.ArgumentParser, default: str, source: str) -> None:
    """Add the camera options. The help names the `default` view and a named camera's `source`."""
    group = parser.add_argument_group(f"the viewpoint (default: {default})")
    group.add_argument("--yaw", type=float, help="degrees; 90 is on the avatar's left")
    group.add_argument("--elevation", type=float, help="degrees, from -90 to 90")
    group.add_argument(
        "--orbit",
        dest="speed",
        type=float,
        nargs="?",
        const=45.0,
        help="orbit the avatar at this speed, in degrees per second (default 45)",
    )
    group.add_argument("--distance", type=float, help="metres; default: as in its capture")
    group.add_argument("--size", type=int, help="pixels (default 512)")
    group.add_argument("--camera", type=Path, metavar="FILE", help="a capture's cameras.toml")
    group.add_argument("--camera-name", metavar="NAME", help=f"the camera {source}")


def run_command(arguments: argparse.Namespace) -> None:
    """Render the avatar video."""
    from reangle.formats.head_track import read_head_track

    viewpoint = parse_viewpoint(arguments)
    if isinstance(viewpoint, str):
        raise ReangleError(f"--camera-name {viewpoint}: requires --camera FILE")
    head_track = read_head_track(arguments.head_track) if arguments.head_track else None
    ego_predictor, frames = open_frames(arguments)

    from reangle.inference.avatar import AvatarPredictor, Clip

    clip = Clip(frames, arguments.start, arguments.end)
    avatar = AvatarPredictor(arguments.run, ego_predictor, arguments.assets)
    avatar.write_video(clip, arguments.out, viewpoint, head_track)
    print(arguments.out)


def parse_viewpoint(arguments: argparse.Namespace) -> "Orbit | Camera | str | None":
    """Return the viewpoint: None by default, and the name for --camera-name without --camera."""
    from reangle.inference.viewpoints import Orbit, read_camera

    orbit_options = {
        key: value for key in _ORBIT_KEYS if (value := getattr(arguments, key)) is not None
    }
    if arguments.camera is None and arguments.camera_name is None:
        return Orbit(**orbit_options) if orbit_options else None
    if orbit_options:
        option = next(iter(orbit_options)).replace("speed", "orbit")
        raise ReangleError(f"--{option}: give either --camera or orbit options, not both")
    if arguments.camera is None:
        return str(arguments.camera_name)
    return read_camera(arguments.camera, arguments.camera_name)
