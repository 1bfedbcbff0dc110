"""reangle benchmark NAME [RUN|PREDICTIONS ...] [key=value ...]"""

import argparse
import re
from pathlib import Path

from reangle.errors import ReangleError
from reangle.experiments.cli.commands import add_keep_option, add_trust_option
from reangle.experiments.config.benchmark_file import TEST_SET_DIRECTORY
from reangle.experiments.config.sources import list_configs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle benchmark`."""
    names = ", ".join(list_configs(TEST_SET_DIRECTORY))
    parser.add_argument("name", metavar="NAME", help=f"a YAML file, or one of: {names}")
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="a run, a model file, a directory of predictions, `fast` or `default`",
    )
    parser.add_argument(
        "--rows", type=Path, action="append", default=[], metavar="DIR", help="also show kept rows"
    )
    add_keep_option(parser)
    add_trust_option(parser)
    action = parser.add_mutually_exclusive_group()
    action.add_argument(
        "--export", type=Path, metavar="DIR", help="only write the inputs, for another tool"
    )
    action.add_argument("--freeze", action="store_true", help="only freeze a new test set")
    parser.epilog = "common keys: run.dir=DIR metrics.lpips=null trainer.accelerator=cpu"


def run_command(arguments: argparse.Namespace) -> None:
    """Score the sources and print the table, or export or freeze the test set."""
    overrides = [item for item in arguments.sources if _is_override(item)]
    sources = [item for item in arguments.sources if item not in overrides]
    if sources and (arguments.export or arguments.freeze):
        raise ReangleError(f"{sources[0]}: --export and --freeze score nothing; omit it")
    if arguments.keep and not sources:
        raise ReangleError(f"--keep {arguments.keep}: expected a run or predictions to score")
    from reangle.experiments import benchmarking
    from reangle.experiments.reporting.comparison import Comparison
    from reangle.experiments.reporting.tables import print_table
    from reangle.experiments.results import keep_results

    if arguments.freeze:
        print(benchmarking.freeze_benchmark(arguments.name, overrides))
        return
    if arguments.export:
        benchmarking.export_benchmark(arguments.name, arguments.export, overrides)
        print(arguments.export)
        return
    kept_rows, scored_rows = benchmarking.read_benchmark_rows(arguments.name, arguments.rows), []
    if sources or not kept_rows:
        scored = benchmarking.score_benchmark(
            arguments.name, sources, overrides, trust_code=arguments.trust_code
        )
        scored_rows = scored.rows
        if arguments.keep:
            keep_results(scored, arguments.keep)
    print_table(Comparison([*kept_rows, *scored_rows]))
    for row in scored_rows:
        print(*(run.path for run in row.runs), sep="\n")


def _is_override(item: str) -> bool:
    """Return whether `item` is `key=value`, and not a path such as `lr=0.1`."""
    return bool(re.match(r"[\w.]+=", item)) and not Path(item).exists()
