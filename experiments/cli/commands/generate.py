"""reangle generate TYPE --out DIR [key=value ...]"""

import argparse
from pathlib import Path

from reangle.experiments.cli.commands import add_overrides
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.config.registry import DATASET_PRESETS

CAPTURE = "capture"  # a single recording, not a list of samples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle generate`."""
    parser.add_argument("dataset_type", choices=[*DATASET_PRESETS, CAPTURE])
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    add_overrides(parser)
    parser.epilog = (
        "common keys: scale=smoke|small|paper assets=DIR seed=N data.train_samples=N"
        " data.val_samples=N data.test_samples=N data.size=PIXELS data.workers=N; for a"
        " capture: data.studio.actor=N, and likewise frames, cameras and size"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Write the dataset or capture."""
    # Validate the config before the slow import.
    compose_plan(DATASET_PRESETS.get(arguments.dataset_type, "avatar"), arguments.overrides)
    from reangle.experiments.generation import generate, generate_capture

    if arguments.dataset_type == CAPTURE:
        directory = generate_capture(arguments.out, arguments.overrides)
        print(f"{directory}: a capture; train on it with data.folder={directory}")
        return
    dataset = generate(arguments.dataset_type, arguments.out, arguments.overrides)
    counts = ", ".join(f"{count} {split}" for split, count in dataset.counts.items())
    print(f"{dataset.directory}: {counts}")
