"""Measure how `depth_finetune` changes the depth error on a sensor with a domain gap.

    python benchmarks/finetuning.py DIRECTORY [key=value ...]

Simulates a Kinect 2 in DIRECTORY/frames, then scores the last 10% before and after fine-tuning.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from reangle.datamodules.rgbd import KINECT_2_FOCAL_PX, KINECT_2_SHAPE
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.builders import build_data, build_module, load_upstream
from reangle.experiments.training import train
from reangle.geometry.cameras import Pinhole, angles_to_direction, look_at
from reangle.io.images import write_png
from reangle.io.pixels import to_uint8_image
from reangle.metrics.views import score_views
from reangle.rendering.light import Light
from reangle.rendering.scene import Scene
from reangle.synthetic.assets import Assets
from reangle.synthetic.population import PersonSampler
from reangle.views import add_batch_axis

FRAME_COUNT = 600


def simulate_frames(directory: Path, frame_count: int) -> None:
    """Write noisy RGB-D frames from a camera 1.7 m high, under one dim green light from below."""
    (height, width), focal = KINECT_2_SHAPE, KINECT_2_FOCAL_PX
    light = Light(
        np.tile([0, -0.03, 0, 0.08], (3, 1)),
        angles_to_direction(20, -35)[None],
        np.array([[0.5, 0.9, 0.6]]),
    )
    population = PersonSampler(Assets())
    for index in range(frame_count):
        rng = np.random.default_rng([99, index])
        eye = rng.uniform(2.2, 2.8) * angles_to_direction(rng.normal(0, 15)) + [0, 1.7, 0]
        camera = Pinhole(
            width=width,
            height=height,
            focal=(focal, focal),
            centre=((width - 1) / 2, (height - 1) / 2),
            world_to_camera=look_at(eye, [0, 0.9, 0]),
        )
        view = Scene(population.sample_meshes(rng), light).render_view(camera)
        colour = cv2.GaussianBlur(
            to_uint8_image(view.composite_over(np.full((3, 1, 1), 0.2, "f4"))), (0, 0), 0.8
        )
        colour = (colour + rng.normal(0, 8, colour.shape)).clip(0, 255)
        depth = 1000 * view.depth + rng.normal(0, 4, view.depth.shape)
        edge_mask = cv2.morphologyEx(view.mask.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3)))
        depth += edge_mask * rng.uniform(0, 500, depth.shape)  # flying pixels
        depth *= view.mask & (rng.random(depth.shape) > 0.03)  # holes
        write_png(directory / "color" / f"{index}.png", colour.astype(np.uint8))
        write_png(directory / "depth" / f"{index}.png", depth.astype(np.uint16))


def evaluate_pretrained(overrides: list[str]) -> dict[str, float]:
    """Return the mean test scores of the model before fine-tuning."""
    (stage,) = compose_plan("depth_finetune", overrides).stages
    data, module = build_data(stage), build_module(stage, load_upstream(stage)).eval()
    rows = []
    for index in data.get_evaluation_indices("test"):
        batch = module.on_after_batch_transfer(add_batch_axis(data.sample("test", index)), 0)
        rows.append(score_views(batch, module.predict(batch)))
    return {name: float(np.mean([row[name].item() for row in rows])) for name in rows[0]}


def main(directory: Path, overrides: list[str]) -> None:
    """Simulate the frames, fine-tune, and print each metric before and after."""
    simulate_frames(directory / "frames", FRAME_COUNT)
    overrides = [f"data.folder={directory / 'frames'}", f"run.dir={directory / 'run'}", *overrides]
    before, after = evaluate_pretrained(overrides), train("depth_finetune", overrides).metrics
    for name, value in before.items():
        print(f"{name}: {value:.4g} before, {after[name]:.4g} after")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
