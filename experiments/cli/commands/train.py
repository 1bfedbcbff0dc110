"""reangle train PRESET|FILE.yaml [key=value ...]"""

import argparse

from reangle.experiments.cli.commands import add_preset, print_scores
from reangle.experiments.config.compose import compose_plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle train`."""
    add_preset(parser)
    parser.epilog = (
        "common keys: scale=smoke|small|paper assets=DIR init=RUN upstream.STAGE=RUN seed=N"
        " run.dir=DIR trainer.max_steps=N trainer.max_minutes=M trainer.devices=N"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Train the preset and print its scores."""
    compose_plan(arguments.preset, arguments.overrides)  # validate before the slow import
    from reangle.experiments.training import train

    trained_run = train(arguments.preset, arguments.overrides)
    print_scores(trained_run.path, trained_run.metrics)
