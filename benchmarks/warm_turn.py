"""Time one view of a photo with a loaded `Predictor`, and its network at two batch sizes.

    python benchmarks/warm_turn.py PHOTO [--model RUN|fast] [--device DEVICE]

Times are CPU time on one core. On a GPU they include the wait for the device.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

import reangle

ROUND_COUNT = 7
BATCH_SIZES = 1, 4


def measure_ms(function: Callable[[], object], clock: Callable[[], float]) -> float:
    """Return the milliseconds of `clock` that one call of `function` takes."""
    start = clock()
    function()
    return 1000 * (clock() - start)


def main() -> None:
    """Print the median and minimum milliseconds per photo, after one warm-up round."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    parser.add_argument("--model")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    cv2.setNumThreads(1)
    predictor = reangle.Predictor(arguments.model, arguments.device)
    photo, network = reangle.read_photo(arguments.photo), predictor._network
    image = predictor.likeness(photo).source.subject.network_input

    cases = {"one view": (lambda: list(predictor.turn(photo, [30])), 1)}
    for size in BATCH_SIZES:
        inputs = np.stack([image] * size), np.zeros(size, np.float32)
        cases[f"network, batches of {size}"] = partial(network.predict_arrays, *inputs), size
    clock = time.process_time if arguments.device == "cpu" else time.perf_counter
    _, *rounds = (
        [measure_ms(function, clock) / size for function, size in cases.values()]
        for _ in range(1 + ROUND_COUNT)
    )
    for name, *times in zip(cases, *rounds, strict=True):
        print(f"{name}: median {statistics.median(times):.0f} ms, minimum {min(times):.0f} ms")


if __name__ == "__main__":
    main()
