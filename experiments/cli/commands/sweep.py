"""reangle sweep FILE.yaml [key=value ...]"""

import argparse
from pathlib import Path

from reangle.experiments.cli.commands import add_overrides
from reangle.experiments.config.sources import SWEEP_DIRECTORY, find_yaml, list_configs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle sweep`."""
    names = ", ".join(list_configs(SWEEP_DIRECTORY))
    parser.add_argument("file", help=f"a YAML file in W&B's sweep format, or one of: {names}")
    add_overrides(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: runs/sweep-NAME")
    parser.add_argument("--workers", type=_parse_positive_int, default=1, help="concurrent trials")
    parser.add_argument(
        "--count", type=_parse_positive_int, help="total trials; default: the file's run_cap"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Run the sweep and print the path of the best config."""
    find_yaml(arguments.file, SWEEP_DIRECTORY, "sweep")  # validate before the slow import
    from reangle.experiments.sweeping import sweep

    options = {name: getattr(arguments, name) for name in ("out", "workers", "count")}
    print(f"best config: {sweep(arguments.file, arguments.overrides, **options)}")


def _parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)
