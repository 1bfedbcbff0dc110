"""reangle evaluate RUN [key=value ...], or PREDICTIONS --inputs DIR [key=value ...]"""

import argparse
from pathlib import Path

from reangle.experiments.cli.commands import add_overrides, add_trust_option, print_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle evaluate`."""
    parser.add_argument("directory", type=Path, help="a run, or another tool's predictions")
    parser.add_argument(
        "--inputs", type=Path, metavar="DIR", help="for predictions: the output of `reangle export`"
    )
    add_trust_option(parser)
    add_overrides(parser)
    parser.epilog = "common keys: assets=DIR data.test_samples=N metrics.lpips=vgg run.dir=COPY"


def run_command(arguments: argparse.Namespace) -> None:
    """Score a run or a directory of predictions, and print the scores."""
    from reangle.experiments.engine.run_directory import RunDirectory
    from reangle.experiments.engine.stored_config import load_last_experiment

    directory, overrides, trust_code = (
        arguments.directory,
        arguments.overrides,
        arguments.trust_code,
    )
    if arguments.inputs is None:  # validate before the slow import
        load_last_experiment(RunDirectory.open(directory), overrides, trust_code=trust_code)
    from reangle.experiments.evaluation import evaluate
    from reangle.experiments.exchange import evaluate_predictions

    if arguments.inputs is None:
        scored_run = evaluate(directory, overrides, trust_code=trust_code)
    else:
        scored_run = evaluate_predictions(
            directory, arguments.inputs, overrides, trust_code=trust_code
        )
    print_scores(scored_run.path, scored_run.metrics)
