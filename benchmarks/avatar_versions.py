"""Compare the avatar's CPU time outside its networks between installations of reangle.

    python benchmarks/avatar_versions.py AVATAR VIDEO CALIBRATION PYTHON... [--ego-model FILE]

AVATAR is a model file that every installation opens, and each PYTHON is an installation's
interpreter. Their rounds alternate. The time is that of all threads, so overlap does not reduce it.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

WORKER_OPTION = "--serve-rounds"


def serve_rounds(
    run: str, video: str, calibration: str, ego_model: str, frame_count: str, output_path: str
) -> None:
    """For each input line, print the milliseconds per frame outside the networks' `forward`."""
    import torch

    from reangle import AvatarPredictor, Clip, EgoPredictor, Orbit

    torch.set_num_threads(1)  # the networks' time is then that of this thread
    avatar = AvatarPredictor(run, EgoPredictor(calibration, ego_model, "cpu"))
    clip, orbit = Clip.open(video), Orbit(speed=45)
    np.save(output_path, list(avatar.views(replace(clip, end=3.5 / clip.fps), orbit)))
    timestamps: list[float] = []
    for network in (avatar.model, avatar.ego.model):
        network.register_forward_pre_hook(lambda *_: timestamps.append(-time.thread_time()))
        network.register_forward_hook(lambda *_: timestamps.append(time.thread_time()))
    clip = replace(clip, end=(int(frame_count) - 0.5) / clip.fps)
    for _ in sys.stdin:
        timestamps.clear()
        start = time.process_time()
        view_count = sum(1 for _ in avatar.views(clip, orbit))
        print(1000 * (time.process_time() - start - sum(timestamps)) / view_count, flush=True)


def measure_round(worker: subprocess.Popen[str]) -> float:
    """Return the result of one round of `serve_rounds` in `worker`."""
    print(file=worker.stdin, flush=True)
    if not (line := worker.stdout.readline()):
        raise SystemExit(f"{worker.args[0]}: exit status {worker.wait()}")
    return float(line)


def main() -> None:
    """Print each installation's median time, and how its views differ from the first one's."""
    from reangle.starters import FAST_MODEL, resolve_model_path

    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("avatar", "video", "calibration"):
        parser.add_argument(name)
    parser.add_argument("interpreters", nargs="+")
    parser.add_argument("--ego-model", default=str(resolve_model_path(FAST_MODEL, "ego")))
    parser.add_argument("--frames", default="30")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    inputs = arguments.avatar, arguments.video, arguments.calibration, arguments.ego_model
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        paths = [Path(directory, f"{index}.npy") for index in range(len(arguments.interpreters))]
        workers = []
        for python, path in zip(arguments.interpreters, paths, strict=True):
            command = [python, __file__, WORKER_OPTION, *inputs, arguments.frames, path]
            pipe = subprocess.PIPE
            workers.append(
                stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
            )
        rounds = [list(map(measure_round, workers)) for _ in range(arguments.rounds)]
        expected, baseline_ms = np.load(paths[0]), statistics.median(row[0] for row in rounds)
        for python, path, *times in zip(arguments.interpreters, paths, *rounds, strict=True):
            errors = abs(np.load(path).astype(int) - expected)[expected[..., 3] > 127]
            median_ms = statistics.median(times)
            print(
                f"{python}: {median_ms:.1f} ms a frame ({min(times):.1f} to {max(times):.1f}),"
                f" {baseline_ms / median_ms:.2f}x; the person differs by {errors.mean():.2f} of 255"
            )


if __name__ == "__main__":
    serve_rounds(*sys.argv[2:]) if sys.argv[1:2] == [WORKER_OPTION] else main()
