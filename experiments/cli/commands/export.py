"""reangle export RUN|PRESET --out DIR [key=value ...], or MODEL --onnx --out FILE.onnx"""

import argparse
from pathlib import Path

from reangle.errors import ReangleError
from reangle.experiments.cli.commands import add_overrides, add_trust_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle export`."""
    parser.add_argument(
        "source",
        help="the run, preset or YAML file whose test split to export; with --onnx, a run, a model"
        " file, or the starter weights turn, turn_fast, ego or ego_fast",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR|FILE.onnx")
    parser.add_argument("--onnx", action="store_true", help="export the network, not test inputs")
    add_trust_option(parser)
    add_overrides(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Export the test inputs, or the network."""
    if arguments.onnx:
        return _export_network(arguments)
    from reangle.experiments.engine.stored_config import load_last_experiment

    source, overrides, trust_code = arguments.source, arguments.overrides, arguments.trust_code
    load_last_experiment(source, overrides, trust_code=trust_code)  # before the slow import
    from reangle.experiments.exchange import export

    count = export(source, arguments.out, overrides, trust_code=trust_code)
    print(f"{arguments.out}: {count} test inputs")


def _export_network(arguments: argparse.Namespace) -> None:
    if arguments.overrides:
        raise ReangleError(f"{arguments.overrides[0]}: --onnx takes no config keys")
    from reangle.inference.onnx_export import export_onnx

    error = export_onnx(arguments.source, arguments.out)
    print(f"{arguments.out}: relative difference from PyTorch {error:.1e}")
