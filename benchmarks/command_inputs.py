"""The inputs that commands.py times each command on."""

import itertools
import shutil
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from reangle.experiments.generation import generate_capture
from reangle.experiments.report import compare
from reangle.experiments.results import keep_results
from reangle.experiments.training import train
from reangle.io.pixels import to_uint8_image
from reangle.io.video import read_video, write_video
from reangle.rendering.light import Light
from reangle.rendering.portrait import portrait_camera
from reangle.rendering.scene import Scene
from reangle.synthetic.assets import Assets
from reangle.synthetic.population import PersonSampler

QUIET_OVERRIDES = ["logging.wandb=disabled", "logging.progress_bar=false", "data.workers=0"]
NO_TEST_OVERRIDES = [*QUIET_OVERRIDES, "run.test=false", "data.val_samples=1"]
PHOTO_COUNTS = 1, 10
EGO_FRAME_COUNTS = 30, 300
VIDEO_FRAME_COUNTS = 4, 40
CLIP_COUNTS = 10, 100
FPS = 30


def create_inputs(work_directory: Path, motion_directory: Path) -> None:
    """Write the photos, videos, clips and runs that the cases read."""
    _write_photos(work_directory)
    _write_videos(work_directory)
    _write_ego_inputs(work_directory)
    _copy_clips(work_directory, motion_directory)
    _write_runs(work_directory)


def _render_person(seed: int, yaw: float, size: int) -> Image.Image:
    person = PersonSampler(Assets()).sample_meshes(np.random.default_rng(seed))
    view = Scene(person, Light.create_studio()).render_view(portrait_camera(person, yaw, size))
    return Image.fromarray(cv2.merge([to_uint8_image(view.colour), np.uint8(255 * view.alpha)]))


def _write_photos(work_directory: Path) -> None:
    photos = [_render_person(seed, 0, 1000) for seed in range(max(PHOTO_COUNTS))]
    for count in PHOTO_COUNTS:
        (work_directory / f"photos-{count}").mkdir()
        for index, photo in enumerate(photos[:count]):
            photo.save(work_directory / f"photos-{count}/{index}.png")
    large_photo = photos[-1].crop((166, 0, 833, 1000)).resize((4000, 6000))
    large_photo.convert("RGB").save(work_directory / "large.jpg")
    large_photo.getchannel("A").save(work_directory / "large_mask.png")


def _write_videos(work_directory: Path) -> None:
    """Write videos of a person who turns in front of a grey background."""
    background = Image.new("RGBA", (512, 512), "grey")
    frames = [
        np.asarray(Image.alpha_composite(background, _render_person(0, yaw, 512)).convert("RGB"))
        for yaw in range(max(VIDEO_FRAME_COUNTS))
    ]
    for count in VIDEO_FRAME_COUNTS:
        write_video(work_directory / f"person-{count}.mp4", frames[:count], FPS)


def _write_ego_inputs(work_directory: Path) -> None:
    """Write a capture, looped videos of its fisheye, and an avatar."""
    studio = generate_capture(
        work_directory / "studio", [*QUIET_OVERRIDES, "data.studio.frames=20"]
    )
    frames = list(read_video(studio / "ego/video.mp4"))
    for count in EGO_FRAME_COUNTS:
        looped = itertools.islice(itertools.cycle(frames + frames[::-1]), count)
        write_video(work_directory / f"ego-{count}.mp4", looped, FPS)
    avatar_overrides = [f"data.folder={studio}", "module.average_of=8", "trainer.max_steps=2"]
    train(
        "avatar_live", [*NO_TEST_OVERRIDES, *avatar_overrides, f"run.dir={work_directory}/avatar"]
    )


def _copy_clips(work_directory: Path, motion_directory: Path) -> None:
    for count in CLIP_COUNTS:
        (work_directory / f"assets-{count}/motion").mkdir(parents=True)
        for index, clip in zip(
            range(count), itertools.cycle(sorted(motion_directory.rglob("*.bvh")))
        ):
            shutil.copy(clip, work_directory / f"assets-{count}/motion/{index}.bvh")


def _write_runs(work_directory: Path) -> None:
    """Write 50 copies of a scored run, and their kept rows."""
    scored_overrides = ["trainer.max_steps=2", "data.val_samples=1", "metrics.lpips=null"]
    run = train("vsap", [*QUIET_OVERRIDES, *scored_overrides, f"run.dir={work_directory}/runs/0"])
    for index in range(1, 50):
        run_copy = type(run)(shutil.copytree(run.path, work_directory / f"runs/{index}"))
        run_copy.write_config(run.config | {"name": f"run {index}", "seed": index})
    for count in (5, 50):
        runs = [work_directory / f"runs/{index}" for index in range(count)]
        keep_results(
            compare(runs, work_directory / "report.html", "disabled"),
            work_directory / f"rows-{count}",
        )
