"""reangle prepare PRESET [key=value ...]"""

import argparse

from reangle.experiments.cli.commands import add_preset
from reangle.experiments.config.compose import compose_plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle prepare`."""
    add_preset(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Download the preset's weights and build its caches."""
    compose_plan(arguments.preset, arguments.overrides)  # validate before the slow import
    from reangle.experiments.preparing import prepare

    prepare(arguments.preset, arguments.overrides)
    print(f"{arguments.preset} is ready to train with no network")
