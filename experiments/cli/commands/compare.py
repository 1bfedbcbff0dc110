"""reangle compare RUN... --out report.html"""

import argparse
from pathlib import Path

from reangle.experiments.cli.commands import add_keep_option
from reangle.experiments.config.schema import WANDB_MODES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle compare`."""
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="runs or sweeps")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("report.html"),
        metavar="FILE.html",
        help="default: report.html. The CSV and LaTeX tables are written beside it",
    )
    parser.add_argument(
        "--metrics",
        type=lambda text: text.split(","),
        metavar="NAME,...",
        help="the columns of the LaTeX table; default: every metric, and the training cost",
    )
    parser.add_argument("--wandb", choices=WANDB_MODES, default="offline")
    add_keep_option(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Write the report and print its table."""
    from reangle.experiments.report import compare
    from reangle.experiments.reporting.tables import print_table
    from reangle.experiments.results import keep_results

    comparison = compare(arguments.runs, arguments.out, arguments.wandb, arguments.metrics)
    if arguments.keep:
        keep_results(comparison, arguments.keep)
    if comparison.rows:
        print_table(comparison)
    print(arguments.out)
