"""reangle results DIR [--metrics mse,ssim]"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle results`."""
    parser.add_argument("directory", type=Path, metavar="DIR", help="the output of --keep")
    parser.add_argument("--metrics", default="", metavar="A,B", help="the columns; default: all")


def run_command(arguments: argparse.Namespace) -> None:
    """Print the stored rows as a Markdown table."""
    from reangle.experiments.results import results_table

    print(results_table(arguments.directory, list(filter(None, arguments.metrics.split(",")))))
