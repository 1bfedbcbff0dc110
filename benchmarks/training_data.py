"""CPU time of a training sample, read through the DataModule's loader, against another checkout.

    python benchmarks/training_data.py BASELINE_PYTHON [--assets DIR] [--turns N]

BASELINE_PYTHON is the interpreter of the installation to compare with. Each version runs in its own
process, and they take turns, so that both see the same load.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

BATCH_SIZE = 8
BATCHES_PER_TURN = 4  # a multiple of `cameras_per_person`
WARMUP_SAMPLE_COUNT = 300  # people, to fill the caches of garments, hair and textures


def build_batches(name: str, assets: str | None, settings: dict[str, Any]) -> Iterator[Any]:
    """Return the training batches of this process's version, loaded without workers."""
    from reangle.datamodules.fisheye import FisheyeDataModule
    from reangle.datamodules.poser import PoserDataModule

    data_type = PoserDataModule if name == "views" else FisheyeDataModule
    config = data_type.Config(batch_size=BATCH_SIZE, workers=0, **settings)
    data = data_type(config, 0, Path(assets) if assets else None)
    data.trainer = SimpleNamespace(
        global_step=0,
        global_rank=0,
        world_size=1,
        max_epochs=-1,
        fit_loop=SimpleNamespace(total_batch_idx=-1),
        strategy=SimpleNamespace(root_device=SimpleNamespace(type="cpu")),
    )
    data.build_caches()
    return iter(data.train_dataloader())


def serve_measurements() -> None:
    """For each JSON line of `build_batches` arguments, print the CPU seconds of one turn."""
    import cv2
    import torch
    from threadpoolctl import threadpool_limits

    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    threadpool_limits(1)
    loaders: dict[str, Iterator[Any]] = {}
    for request in sys.stdin:
        if request not in loaders:
            loaders[request] = build_batches(*json.loads(request))
        start = time.process_time()
        for _ in islice(loaders[request], BATCHES_PER_TURN):
            pass
        print(time.process_time() - start, flush=True)


def measure_turn_ms(server: subprocess.Popen[str], *arguments: object) -> float:
    """Return the CPU milliseconds per sample of one turn of `server`."""
    assert server.stdin and server.stdout
    print(json.dumps(arguments), file=server.stdin, flush=True)
    return 1000 * float(server.stdout.readline()) / (BATCH_SIZE * BATCHES_PER_TURN)


def main() -> None:
    """Print both versions' mean time per sample, and their ratio, for each configuration."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline_python")
    parser.add_argument("--assets")
    parser.add_argument("--turns", type=int, default=8, help="measured turns per configuration")
    arguments = parser.parse_args()
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([arguments.baseline_python, __file__, "serve"], **pipes) as baseline,
        subprocess.Popen([sys.executable, __file__, "serve"], **pipes) as current,
    ):
        for assets in dict.fromkeys([None, arguments.assets]):
            warmup = {"size": 16, "targets": False}
            for _ in range(WARMUP_SAMPLE_COUNT // (BATCH_SIZE * BATCHES_PER_TURN)):
                measure_turn_ms(baseline, "views", assets, warmup)
                measure_turn_ms(current, "views", assets, warmup | {"cameras_per_person": 1})
            for name, size in ("views", 128), ("views", 256), ("fisheye", 256):
                settings = {"size": size} | ({"hidden": True} if name == "views" else {})
                variants = {"baseline": (baseline, settings), "current": (current, settings)}
                if name == "views":
                    variants["one camera"] = current, settings | {"cameras_per_person": 1}
                _, *turns = (
                    [
                        measure_turn_ms(server, name, assets, keys)
                        for server, keys in variants.values()
                    ]
                    for _ in range(1 + arguments.turns)
                )
                times = [sum(column) / len(turns) for column in zip(*turns, strict=True)]
                cells = (
                    f"{v} {ms:.1f} ms ({times[0] / ms:.2f}x)"
                    for v, ms in zip(variants, times, strict=True)
                )
                print(
                    f"{name}, {size} px, {'assets' if assets else 'built-in'}:",
                    ", ".join(cells),
                    flush=True,
                )


if __name__ == "__main__":
    serve_measurements() if sys.argv[1:] == ["serve"] else main()
