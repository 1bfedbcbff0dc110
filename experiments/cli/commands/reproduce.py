"""reangle reproduce TABLE [key=value ...] [--list]"""

import argparse

from reangle.experiments.cli.commands import add_keep_option, add_overrides
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.config.sources import list_configs
from reangle.experiments.config.table_file import TABLE_DIRECTORY, plan_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle reproduce`."""
    parser.add_argument(
        "table", help=f"a YAML file, or one of: {', '.join(list_configs(TABLE_DIRECTORY))}"
    )
    add_overrides(parser)
    parser.add_argument("--list", action="store_true", help="only print each run's command")
    add_keep_option(parser)
    parser.epilog = (
        "table keys: seeds=0,1,2 rows=edn,mine.yaml run.dir=DIR, and for rigid meshes=DIR,DIR"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Train the table's runs and print it, or list their commands."""
    _, _, jobs = plan_table(arguments.table, arguments.overrides)
    for job in {job.preset: job for job in jobs}.values():  # validate before the slow import
        compose_plan(job.preset, job.overrides)
    if arguments.list:
        print(*(job.command for job in jobs), sep="\n")
        return
    from reangle.experiments.reporting.tables import print_table
    from reangle.experiments.reproducing import reproduce
    from reangle.experiments.results import keep_results

    comparison, report = reproduce(arguments.table, arguments.overrides)
    if arguments.keep:
        keep_results(comparison, arguments.keep)
    print_table(comparison)
    print(report)
