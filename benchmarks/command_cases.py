"""The command lines that commands.py times, each with its Python equivalent."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from command_inputs import (
    CLIP_COUNTS,
    EGO_FRAME_COUNTS,
    FPS,
    NO_TEST_OVERRIDES,
    QUIET_OVERRIDES,
    VIDEO_FRAME_COUNTS,
)

from reangle import Animator, AvatarPredictor, Clip, EgoPredictor, Orbit, Predictor
from reangle.captures.video_import import import_video
from reangle.experiments.benchmarking import score_benchmark
from reangle.experiments.evaluation import evaluate
from reangle.experiments.exchange import export
from reangle.experiments.generation import generate
from reangle.experiments.preparing import prepare
from reangle.experiments.report import compare
from reangle.experiments.reproducing import reproduce
from reangle.experiments.results import results_table
from reangle.experiments.sweeping import sweep
from reangle.experiments.training import train
from reangle.inference.ego_export import write_densepose, write_poses
from reangle.inference.onnx_export import export_onnx
from reangle.inference.turn_outputs import TurnOptions, write_turn_outputs
from reangle.inference.turning import assign_output_names
from reangle.inference.video_pose_export import write_video_poses
from reangle.inspection import inspect
from reangle.io.frames import FrameReader

OUTPUT_PATH = Path("out")
SMOKE_OVERRIDES = [*QUIET_OVERRIDES, "scale=smoke"]


@dataclass(frozen=True)
class Case:
    """One table row: a command line, its Python equivalent and its expected exit code."""

    label: str
    argv: list[object]
    python_call: Callable[[], object] | None = None
    exit_code: int = 0


def generate_cases(work_directory: Path) -> Iterator[Case]:
    """Yield the benchmark cases, in table order."""
    yield Case("", ["--help"])
    yield Case("a mistyped preset", ["train", "extrapolaton"], exit_code=1)
    yield Case("a mistyped key", ["train", "extrapolation", "module.optimizer.rate=1"], exit_code=1)
    yield from _generate_photo_cases(work_directory)
    yield from _generate_video_cases(work_directory)
    yield from _generate_experiment_cases(work_directory)


def _generate_photo_cases(work_directory: Path) -> Iterator[Case]:
    photos = {"a 1 MP photo": "photos-1", "a 24 MP photo": "large.jpg", "10 photos": "photos-10"}
    for label, name in photos.items():
        argv = ["turn", work_directory / name, "--angles=-30,60", "--out", OUTPUT_PATH]
        yield Case(
            f"{label}, 2 views",
            argv,
            partial(turn_photos, work_directory / name, TurnOptions([-30, 60])),
        )
    photo = work_directory / "photos-1/0.png"
    argv = ["turn", photo, "--out", OUTPUT_PATH]
    yield Case("a turntable", argv, partial(turn_photos, photo, TurnOptions()))
    rig_call = partial(turn_photos, photo, TurnOptions([0], mesh=True, rig=True))
    yield Case("`--mesh --rig`", [*argv, "--angles=0", "--mesh", "--rig"], rig_call)
    onnx_path = OUTPUT_PATH.with_suffix(".onnx")
    argv = ["export", "turn", "--onnx", "--out", onnx_path]
    yield Case("`turn --onnx`", argv, partial(export_onnx, "turn", onnx_path))


def _generate_video_cases(work_directory: Path) -> Iterator[Case]:
    calibration, avatar = work_directory / "studio/ego/calibration.json", work_directory / "avatar"
    suffixes = {"densepose": "", "pose": ".npz", "avatar": ".mp4"}
    for command, count in itertools.product(suffixes, EGO_FRAME_COUNTS):
        video, run = work_directory / f"ego-{count}.mp4", [avatar] * (command == "avatar")
        output_path = OUTPUT_PATH.with_suffix(suffixes[command])
        argv = [command, *run, video, "--calibration", calibration, "--out", output_path]
        call = partial(run_ego_command, command, video, calibration, output_path, *run)
        yield Case(f"{count} fisheye frames", argv, call)
    for count in EGO_FRAME_COUNTS:
        output_path, end = OUTPUT_PATH.with_suffix(".mp4"), count / FPS
        argv = [
            "animate",
            avatar,
            "--motion=walking",
            f"--fps={FPS}",
            f"--end={end}",
            "--out",
            output_path,
        ]
        yield Case(f"{count} frames", argv, partial(animate_avatar, avatar, end, output_path))
    video_cases = [("pose", write_video_poses, ".npz", count) for count in VIDEO_FRAME_COUNTS]
    video_cases.append(("import", import_video, "", max(VIDEO_FRAME_COUNTS)))  # it needs 20 frames
    for command, function, suffix, count in video_cases:
        video, output_path = work_directory / f"person-{count}.mp4", OUTPUT_PATH.with_suffix(suffix)
        call = partial(run_video_command, function, video, output_path)
        yield Case(f"{count} ordinary frames", [command, video, "--out", output_path], call)
    for label, path in (
        ("a calibration", calibration),
        ("a capture of 9 cameras", work_directory / "studio"),
    ):
        yield Case(label, ["inspect", path], partial(inspect, path))


def _generate_experiment_cases(work_directory: Path) -> Iterator[Case]:
    run = work_directory / "runs/0"
    for count in CLIP_COUNTS:
        overrides = [*SMOKE_OVERRIDES, f"assets={work_directory}/assets-{count}"]
        yield Case(
            f"{count} clips", ["prepare", "edn", *overrides], partial(prepare, "edn", overrides)
        )
    for count in (50, 500):
        counts = {"train": count - 2, "val": 1, "test": 1}
        overrides = [
            *QUIET_OVERRIDES,
            *(f"data.{split}_samples={n}" for split, n in counts.items()),
        ]
        argv = ["generate", "views", "--out", OUTPUT_PATH, *overrides]
        yield Case(f"{count} pairs", argv, partial(generate, "views", OUTPUT_PATH, overrides))
    for count in (10, 100):
        overrides = [*NO_TEST_OVERRIDES, f"trainer.max_steps={count}"]
        yield Case(
            f"{count} steps", ["train", "depth", *overrides], partial(train, "depth", overrides)
        )
    for count in (20, 200):
        overrides = [*QUIET_OVERRIDES, f"data.test_samples={count}", "run.dir=out"]
        yield Case(
            f"{count} pairs", ["evaluate", run, *overrides], partial(evaluate, run, overrides)
        )
    for count in (20, 200):
        overrides = [*QUIET_OVERRIDES, f"data.test_samples={count}"]
        argv = ["export", run, "--out", OUTPUT_PATH, *overrides]
        yield Case(f"{count} pairs", argv, partial(export, run, OUTPUT_PATH, overrides))
    overrides = ["metrics.lpips=null", "data.workers=0", "logging.progress_bar=false"]
    call = partial(score_benchmark, "views-1", [run], overrides)
    yield Case("`views-1`", ["benchmark", "views-1", run, *overrides], call)
    for count in (5, 50):
        runs = [work_directory / f"runs/{number}" for number in range(count)]
        yield Case(f"{count} runs", ["compare", *runs], partial(compare, runs, Path("report.html")))
    for count in (5, 50):
        rows = work_directory / f"rows-{count}"
        yield Case(f"{count} rows", ["results", rows], partial(results_table, rows))
    for count in (1, 10):
        overrides = [*SMOKE_OVERRIDES, "rows=edn", f"seeds={','.join(map(str, range(count)))}"]
        argv = ["reproduce", "extrapolation", *overrides]
        yield Case(f"{count} at `smoke`", argv, partial(reproduce, "extrapolation", overrides))
    for count in (1, 10):
        overrides = [*SMOKE_OVERRIDES, "trainer.max_steps=2"]  # overrides the sweep's 10 minutes
        argv = ["sweep", "depth", f"--count={count}", *overrides]
        yield Case(f"{count} at `smoke`", argv, partial(sweep, "depth", overrides, count=count))


def turn_photos(path: Path, options: TurnOptions) -> None:
    """Run the equivalent of `reangle turn`."""
    predictor = Predictor()
    for file, name in assign_output_names([path]).items():
        write_turn_outputs(predictor, file, OUTPUT_PATH / name, options)


def animate_avatar(run: Path, end: float, output_path: Path) -> None:
    """Run the equivalent of `reangle animate --motion walking`."""
    Animator(run, "walking", fps=FPS, end=end).write_file(output_path, Orbit())


def run_video_command(
    function: Callable[[FrameReader, Path], object], video: Path, output_path: Path
) -> None:
    """Run the equivalent of `reangle pose` or `import` on an ordinary video."""
    function(FrameReader.open(video), output_path)


def run_ego_command(
    command: str, video: Path, calibration: Path, output_path: Path, run: Path | None = None
) -> None:
    """Run the equivalent of `reangle densepose`, `pose` or `avatar`."""
    ego = EgoPredictor(calibration)
    if run:
        AvatarPredictor(run, ego).write_video(Clip.open(video), output_path, Orbit())
    else:
        (write_poses if command == "pose" else write_densepose)(
            ego, FrameReader.open(video), output_path
        )
