"""Time `reangle avatar` from an ego frame to a 512 px image, on a GPU if there is one.

    python benchmarks/avatar.py CAPTURE [--presets NAME...] [--frames N] [--ego-model FILE|fast]

CAPTURE is a directory from `reangle generate capture`. Only its ego/calibration.json and its
ego/images/ or ego/video.mp4 are read. The time from a file covers decoding, the ego network,
tracking, rasterising and the avatar network; for a video it is also given with encoding. The live
time starts from a decoded frame. All weights except the starter's are random.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from reangle import AvatarPredictor, Clip, EgoPredictor, Orbit
from reangle.body.chart import OPEN_CHART
from reangle.body.inverse_kinematics import BodyShape
from reangle.body.model import SHAPE_DIM
from reangle.body.open_body import open_body
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.builders import build_module, get_upstream_stages
from reangle.inference.batching import MAX_BATCH_SIZE
from reangle.weights import save_model

ORBIT = Orbit(speed=45)
IMAGE_FPS = 15  # of a generated capture's ego stream


def build_paper_scale_model(preset: str) -> tuple[nn.Module, dict]:
    """Return the last stage's untrained model and data config, at `scale=paper`."""
    models: dict[str, nn.Module] = {}
    for stage in compose_plan(preset, ["scale=paper"]).stages:
        upstream = {name: models[name] for name in get_upstream_stages(stage)}
        models[stage.name] = build_module(stage, upstream).model
    return models[stage.name], stage.data


def build_avatar(preset: str, ego_model: str, calibration: Path, path: Path) -> AvatarPredictor:
    """Save an untrained `preset` to `path`, and load it. Baselines get the paper's ego network."""
    model, data_config = build_paper_scale_model(preset)
    sizes = data_config["size"], data_config["ego_size"]
    shape = BodyShape(open_body().name, np.zeros(SHAPE_DIM))
    model.record_data_metadata(sizes, [OPEN_CHART] * 2, shape, 3.5)
    save_model(model, path)
    if preset == "avatar_live":
        return AvatarPredictor(path, EgoPredictor(calibration, ego_model))
    pose_model, data_config = build_paper_scale_model("pose")
    pose_model.dense.record_data_metadata(data_config["size"], OPEN_CHART)
    return AvatarPredictor(path, EgoPredictor(calibration, pose_model.eval()))


def register_timing_hooks(network: nn.Module, timestamps: list[float]) -> None:
    """Append -start and +end times of each forward pass, so that `timestamps` sums to seconds."""

    def get_synchronised_time() -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    network.register_forward_pre_hook(lambda *_: timestamps.append(-get_synchronised_time()))
    network.register_forward_hook(lambda *_: timestamps.append(get_synchronised_time()))


def measure_seconds(function: Callable[..., object], *arguments: object) -> float:
    """Return the wall time of one call."""
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def print_timings(avatar: AvatarPredictor, clip: Clip, output_path: Path) -> None:
    """Print the speed from a file and live. Hooks synchronise, so they are added last."""

    def count_views(end: float) -> int:
        return sum(1 for _ in avatar.views(replace(clip, end=end), ORBIT))

    images, render_frame = [frame.image for _, frame in clip], avatar.open_stream(ORBIT, clip.fps)
    warm_up_count = MAX_BATCH_SIZE if torch.cuda.is_available() else 1
    count_views((warm_up_count - 0.5) / clip.fps)
    render_frame(images[0])
    print(f"  file: {len(images) / measure_seconds(count_views, clip.end):.2f} frames a second")
    if clip.frames.video:
        seconds = measure_seconds(avatar.write_video, clip, output_path, ORBIT)
        print(f"  file, with encoding: {len(images) / seconds:.2f} frames a second")
    live_ms = [1000 * measure_seconds(render_frame, image) for image in images]
    print(f"  live: {statistics.median(live_ms):.1f} ms a frame (median of {len(images)})")

    ego_times: list[float] = []
    avatar_times: list[float] = []
    register_timing_hooks(avatar.ego.model, ego_times)
    register_timing_hooks(avatar.model, avatar_times)
    total = sum(measure_seconds(render_frame, image) for image in images)
    total_ms, ego_ms, avatar_ms = (
        1000 * seconds / len(images) for seconds in (total, sum(ego_times), sum(avatar_times))
    )
    print(
        f"  live, synchronised: {total_ms - ego_ms - avatar_ms:.1f} ms outside the networks,"
        f" {ego_ms:.1f} in the ego network and {avatar_ms:.1f} in the avatar's"
    )


def main() -> None:
    """Print the timings of each preset."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--presets", nargs="+", default=["avatar_live", "avatar"])
    parser.add_argument("--frames", type=int, default=240 if torch.cuda.is_available() else 4)
    parser.add_argument("--ego-model", default="fast", help="for avatar_live; default: fast")
    arguments = parser.parse_args()
    ego = arguments.capture / "ego"
    has_images = (ego / "images").is_dir()
    clip = Clip.open(ego / "images", IMAGE_FPS) if has_images else Clip.open(ego / "video.mp4")
    clip = replace(clip, end=(arguments.frames - 0.5) / clip.fps)
    cpu_description = f"CPU, threads: {torch.get_num_threads()}"
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else cpu_description)
    with tempfile.TemporaryDirectory() as directory:
        for preset in arguments.presets:
            print(f"{preset}:")
            path = Path(directory, preset)
            avatar = build_avatar(preset, arguments.ego_model, ego / "calibration.json", path)
            print_timings(avatar, clip, path.with_suffix(".mp4"))


if __name__ == "__main__":
    main()
