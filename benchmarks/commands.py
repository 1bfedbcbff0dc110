"""Time and peak memory of each command and its Python equivalent, on small and large inputs.

python benchmarks/commands.py MOTION_DIRECTORY [--only PATTERN] [--work DIR]

Requires Linux, and the `segment` extra for the cases with an ordinary video.
The BVH files in MOTION_DIRECTORY are copied to create 100 clips.
A command's time includes Python's start-up. The Python call's time excludes imports.
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from command_cases import generate_cases
from command_inputs import create_inputs

CLI_PROGRAM = (
    "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"
    "from reangle.experiments.cli.main import main; raise SystemExit(main())"
)


@contextlib.contextmanager
def isolate_case(work_directory: Path) -> Iterator[None]:
    """Change to an empty temporary directory, and invalidate the caches of clips and videos."""
    for clip in work_directory.glob("assets-*/motion/*"):
        clip.touch()
    for tracks_directory in work_directory.glob("../cache/person-tracks-*"):
        shutil.rmtree(tracks_directory)
    with tempfile.TemporaryDirectory(dir=work_directory) as directory, contextlib.chdir(directory):
        yield


def format_cells(start: float, proc_status: str) -> str:
    """Format the seconds since `start` and the peak memory in MB as two table cells.

    The peak comes from the process's own /proc status, because `wait4` includes its parent's peak.
    """
    kilobytes = int(re.findall(r"VmHWM:\s*(\d+)", proc_status)[-1])
    return f"{time.perf_counter() - start:.1f} | {kilobytes / 1024:,.0f}"


def measure_program(program: str, *argv: object, exit_code: int = 0) -> str:
    """Run `program` in a new interpreter, and return its time and peak memory as table cells."""
    start, command = time.perf_counter(), [sys.executable, "-c", program, *map(str, argv)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode != exit_code:
        sys.exit(process.stderr)
    return format_cells(start, process.stdout)


def measure_call(work_directory: Path, call: Callable[[], object]) -> str:
    """Run `call` in this process, and return its time and peak memory as table cells."""
    with isolate_case(work_directory), contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        call()
        return format_cells(start, Path("/proc/self/status").read_text())


def main() -> None:
    """Create any missing inputs, then print a Markdown table with one row per case."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("motion", type=Path)
    parser.add_argument("--only", default="", help="regular expression that selects rows")
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("runs/commands"),
        help="directory for the generated inputs and their caches",
    )
    arguments = parser.parse_args()
    work_directory = (arguments.work / "inputs").resolve()
    os.environ["REANGLE_CACHE"] = str(work_directory.parent / "cache")
    if not (work_directory / "rows-50").exists():
        shutil.rmtree(work_directory, ignore_errors=True)
        work_directory.mkdir(parents=True)
        create_inputs(work_directory, arguments.motion)
    os.environ["TQDM_DISABLE"] = "1"
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(sorted(name for name in sys.modules if "reangle" in name))

    print("| command | input | seconds | MB | from Python: seconds | MB |\n|---|---|" + "--:|" * 4)
    import_cells = measure_program("import torch, timm; print(open('/proc/self/status').read())")
    print(f"| `import torch, timm` | | {import_cells} | | |", flush=True)
    for case in generate_cases(work_directory):
        if not re.search(arguments.only, label := f"`{case.argv[0]}` | {case.label}"):
            continue
        with isolate_case(work_directory):
            command_cells = measure_program(CLI_PROGRAM, *case.argv, exit_code=case.exit_code)
        with ProcessPoolExecutor(1, context) as executor:  # not a daemon, so `sweep` can fork
            python_cells = (
                executor.submit(measure_call, work_directory, case.python_call).result()
                if case.python_call
                else "|"
            )
        print(f"| {label} | {command_cells} | {python_cells} |", flush=True)


if __name__ == "__main__":
    main()
