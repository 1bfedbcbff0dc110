"""reangle inspect PATH [--out FILE.png] [--assets DIR]"""

import argparse
from pathlib import Path

from reangle.errors import ReangleError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle inspect`."""
    parser.add_argument("path", type=Path, metavar="PATH", help="a file, or a capture's directory")
    parser.add_argument(
        "--out", type=Path, metavar="FILE.png", help="the image (default: ./NAME.inspect.png)"
    )
    parser.add_argument(
        "--assets", type=Path, metavar="DIR", help="assets with smpl/, for a capture of SMPL bodies"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Print a summary of the asset and write its preview image."""
    from reangle.inspection import inspect
    from reangle.io.images import write_png
    from reangle.outputs import OutputManifest

    image_path = arguments.out or Path(f"{arguments.path.resolve().stem}.inspect.png")
    if image_path.suffix.lower() != ".png":
        raise ReangleError(f"{image_path}: expected an --out name that ends in .png")
    # An asset is edited and inspected again, so any earlier inspection image may be replaced.
    manifest = OutputManifest(image_path.parent, lambda path: path.name.endswith(".inspect.png"))
    manifest.require_replaceable(image_path, "inspect")
    inspection = inspect(arguments.path, arguments.assets)
    with manifest.write_file(image_path, "inspect") as temporary_path:
        write_png(temporary_path, inspection.picture)
    print(inspection, f"wrote {image_path}", sep="\n")
