"""One module per command. PyTorch is imported only in `run_command`, so --help is fast."""

import argparse
from collections.abc import Mapping
from pathlib import Path

MODEL_HELP = "a trained run, or `fast` for the small starter weights; default: the large ones"


def add_overrides(parser: argparse.ArgumentParser) -> None:
    """Add the positional `key=value` arguments."""
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="config overrides")


def add_preset(parser: argparse.ArgumentParser) -> None:
    """Add the preset argument and its overrides."""
    from reangle.experiments.config.sources import PRESET_DIRECTORY, list_configs

    parser.add_argument(
        "preset", help=f"a YAML file, or one of: {', '.join(list_configs(PRESET_DIRECTORY))}"
    )
    add_overrides(parser)


def add_trust_option(parser: argparse.ArgumentParser) -> None:
    """Add the --trust-code option."""
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="execute the Python code stored in the run, with your permissions",
    )


def add_keep_option(parser: argparse.ArgumentParser) -> None:
    """Add the --keep option."""
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="also save each row as JSON, for `reangle results`"
    )


def print_scores(directory: object, scores: Mapping[str, float]) -> None:
    """Print the run directory and its scores, on rank 0 only."""
    from lightning_fabric.utilities.rank_zero import rank_zero_only

    width = max(map(len, scores), default=0)
    lines = [f"  {name:<{width}}  {value:.5g}" for name, value in scores.items()]
    rank_zero_only(print)(directory, *lines, sep="\n")
