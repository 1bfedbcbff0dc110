"""reangle turn PHOTO... --out DIR [--angles=-30,60] [--mesh [--rig] [--height M]] [--mask FILE]"""

import argparse
import math
import sys
from pathlib import Path

from reangle.errors import ReangleError
from reangle.experiments.cli.commands import MODEL_HELP, add_trust_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle turn`."""
    parser.add_argument(
        "photos", nargs="+", type=Path, metavar="PHOTO", help="files or directories"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--angles",
        type=_parse_angles,
        help="degrees, as --angles=-30,60; positive moves the camera to the photo's right. "
        "Without it, each photo gets a turntable video",
    )
    parser.add_argument(
        "--sweep",
        type=_parse_degrees,
        help="degrees that the turntable swings to each side. By default it rotates 360, "
        "or swings 75 with a model that does not predict the back",
    )
    parser.add_argument(
        "--elevation",
        type=_parse_degrees,
        default=0.0,
        help="degrees to raise the camera, up to 90",
    )
    parser.add_argument("--mesh", action="store_true", help="also write a textured person.glb")
    parser.add_argument(
        "--rig", action="store_true", help="with --mesh: give it a humanoid skeleton, in a T-pose"
    )
    parser.add_argument(
        "--height",
        type=float,
        metavar="M",
        help="with --mesh: its height in metres, which with --rig is the person's standing height",
    )
    parser.add_argument("--mask", type=Path, metavar="FILE", help="the mask of a single photo")
    parser.add_argument("--model", metavar="RUN|fast", help=MODEL_HELP)
    add_trust_option(parser)
    parser.add_argument("--device", help="such as cpu or cuda:1; default: a GPU if there is one")


def run_command(arguments: argparse.Namespace) -> int:
    """Render each photo. Return 1 if any photo failed, otherwise 0."""
    from reangle.inference.predictor import Predictor
    from reangle.inference.turn_outputs import TurnOptions, write_turn_outputs
    from reangle.inference.turning import assign_output_names
    from reangle.memory import report_out_of_memory

    photos = assign_output_names(arguments.photos)
    if arguments.mask and len(photos) > 1:
        raise ReangleError(
            f"--mask: expected one photo, got {len(photos)}; name each mask PHOTO_mask.png"
        )
    inputs = {path.resolve() for path in (*photos, arguments.mask) if path}
    options = TurnOptions(
        arguments.angles,
        arguments.sweep,
        arguments.elevation,
        arguments.mesh,
        arguments.mask,
        arguments.rig,
        arguments.height,
    )
    predictor = Predictor(arguments.model, arguments.device, trust_code=arguments.trust_code)
    failed = False
    for path, name in photos.items():
        try:
            with report_out_of_memory(path):
                print(write_turn_outputs(predictor, path, arguments.out / name, options, inputs))
        except ReangleError as error:
            print(f"reangle: {error}", file=sys.stderr)
            failed = True
    return int(failed)


def _parse_degrees(text: str) -> float:
    try:
        if math.isfinite(degrees := float(text)):
            return degrees
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of degrees")


def _parse_angles(text: str) -> list[float]:
    return [_parse_degrees(item) for item in text.split(",")]
