"""The `reangle` command."""

import argparse
import importlib
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from reangle.errors import ReangleError, TrainingInterruptedError

# Each is a module in commands/, with `add_arguments(parser)` and `run_command(arguments)`.
COMMANDS = {
    "turn": "show the person in a photo from other angles",
    "avatar": "show the wearer of a cap camera from outside, as a trained avatar",
    "animate": "play a trained avatar or a rigged GLB with a motion, from any camera",
    "train": "train a preset or a YAML file, or continue it",
    "prepare": "fetch weights and build caches, for machines with no network",
    "evaluate": "score a run, or a directory of predictions, on the test split",
    "export": "write the test inputs for another tool, or a network as ONNX",
    "compare": "print a table of runs, and write it as an HTML report",
    "dashboard": "explore runs, tables and sweeps in a browser, on 127.0.0.1",
    "reproduce": "train and score everything in one of the papers' tables",
    "benchmark": "score runs or predictions on a frozen test set, beside the shipped rows",
    "results": "print the table rows saved by --keep, as Markdown",
    "sweep": "search for the best config, with no W&B account",
    "import": "make a one-camera capture from an ordinary video, to train an avatar on",
    "generate": "write a synthetic dataset to disk",
    "densepose": "label the body parts in the frames of a head-mounted fisheye",
    "pose": "estimate the body pose in an ordinary video, or in a head-mounted fisheye's",
    "inspect": "summarise and preview a motion, character or other asset",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`) and return its exit status."""
    arguments = parse_arguments(sys.argv[1:] if argv is None else list(argv))
    try:
        with _log_to_stderr():
            return arguments.command(arguments) or 0
    except KeyboardInterrupt:
        return _report_error("interrupted", 130)
    except TrainingInterruptedError as error:
        return _report_error(str(error), 128 + error.signal_number)
    except ReangleError as error:
        # A data-loader worker puts its traceback in front of the message.
        return _report_error(str(error).rpartition("ReangleError: ")[2].strip())
    except OSError as error:
        if error.strerror is None:  # re-raised from a worker, which preserves only the message
            return _report_error(str(error).strip().rpartition("\n")[2] or repr(error))
        return _report_error(
            f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        )


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Parse `argv`, importing only the selected command's module."""
    command_list = "\n".join(
        f"  {command_name:<11}{summary}" for command_name, summary in COMMANDS.items()
    )
    parser = argparse.ArgumentParser(
        "reangle",
        usage="reangle COMMAND [--help] ...",
        description=f"Show a person from an angle that no camera had.\n\ncommands:\n{command_list}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("reangle"))
    parser.add_argument("command_name", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    command_name = parser.parse_args(argv[:1] or ["--help"]).command_name
    command = importlib.import_module(f"reangle.experiments.cli.commands.{command_name}")
    parser = argparse.ArgumentParser(f"reangle {command_name}", description=COMMANDS[command_name])
    command.add_arguments(parser)
    parser.set_defaults(command=command.run_command)
    return parser.parse_intermixed_args(argv[1:])


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    """Print the library's log messages, each only once, because stages repeat them."""
    seen_messages: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_first = record.getMessage() not in seen_messages
        seen_messages.add(record.getMessage())
        return is_first

    logger, handler = logging.getLogger("reangle"), logging.StreamHandler()
    handler.addFilter(is_new)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _report_error(message: str, status: int = 1) -> int:
    print(f"reangle: {message}", file=sys.stderr)
    return status
