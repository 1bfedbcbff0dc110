"""reangle densepose FRAMES --calibration FILE --out DIR [--model RUN]"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from reangle.experiments.cli.commands import MODEL_HELP

if TYPE_CHECKING:
    from reangle.inference.ego import EgoPredictor
    from reangle.io.frames import FrameReader


def add_frame_arguments(
    parser: argparse.ArgumentParser,
    overlays: bool = True,
    model_help: str = MODEL_HELP,
    requires_calibration: bool = True,
) -> None:
    """Add the arguments shared by the commands that read head-mounted frames."""
    parser.add_argument("frames", type=Path, metavar="FRAMES", help="a video, image or directory")
    parser.add_argument(
        "--calibration",
        type=Path,
        required=requires_calibration,
        metavar="FILE",
        help="a fisheye's, from OpenCV, Kalibr, Basalt, CamOdoCal or an OCamCalib",
    )
    parser.add_argument(
        "--fps", type=float, help="the frame rate of a directory, or of a slow-motion video"
    )
    parser.add_argument(
        "--fit",
        choices=("resize", "crop", "crop-resize"),
        help="how the frames were derived from the calibrated size; crops are centred",
    )
    parser.add_argument(
        "--face",
        choices=("bottom", "right", "top", "left"),
        default="bottom",
        help="the side of the frame that the wearer's face is at (default: bottom)",
    )
    parser.add_argument("--model", metavar="RUN|fast", help=model_help)
    parser.add_argument("--device", help="such as cpu or cuda:1; default: a GPU if there is one")
    if overlays:
        parser.add_argument(
            "--no-overlays", dest="overlays", action="store_false", help="write no overlay images"
        )


def open_frames(arguments: argparse.Namespace) -> tuple["EgoPredictor", "FrameReader"]:
    """Return the predictor and the frames that `arguments` specify."""
    from reangle.formats.calibration import read_calibration
    from reangle.io.frames import FrameReader

    frames = FrameReader.open(arguments.frames, arguments.fps)
    camera = read_calibration(arguments.calibration)

    from reangle.inference.ego import EgoPredictor  # after the checks that need no PyTorch

    options = arguments.model, arguments.device, arguments.fit, arguments.face
    return EgoPredictor(camera, *options), frames


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle densepose`."""
    add_frame_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")


def run_command(arguments: argparse.Namespace) -> None:
    """Write an IUV image for each frame."""
    predictor, frames = open_frames(arguments)

    from reangle.inference.ego_export import write_densepose

    write_densepose(predictor, frames, arguments.out, arguments.overlays)
    print(arguments.out)
