"""Measure the CPU time and memory of `reangle turn` in a new process, for several installations.

python benchmarks/cold_start.py PHOTO REANGLE...

Each REANGLE is the path of an installation's `reangle` command. Their runs are interleaved.
"""

import argparse
import os
import statistics
import subprocess
import tempfile

ROUND_COUNT = 3


def measure_turn(command: str, photo: str) -> tuple[float, float]:
    """Return the CPU seconds and the peak megabytes of turning `photo` by two angles."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = [command, "turn", photo, "--angles=-30,60", "--out", directory]
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{command}: exit status {os.waitstatus_to_exitcode(status)}")
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    """Print each command's median time and peak memory, after one round that fills its caches."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    parser.add_argument("commands", nargs="+")
    arguments = parser.parse_args()
    _, *rounds = (
        [measure_turn(command, arguments.photo) for command in arguments.commands]
        for _ in range(1 + ROUND_COUNT)
    )
    for command, *results in zip(arguments.commands, *rounds, strict=True):
        seconds, megabytes = map(statistics.median, zip(*results, strict=True))
        print(f"{command}: {seconds:.1f} CPU s, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
