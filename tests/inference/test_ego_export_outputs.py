"""`densepose` and `pose` replace only their own output for the same input."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from reangle import EgoPredictor
from reangle.experiments.cli.main import main
from reangle.io.video import write_video

CALIBRATION = Path(__file__).parents[1] / "samples/format-1/capture/ego/calibration.json"


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, level, frame_count in (("a", 60, 3), ("b", 160, 2)):
        image = np.full((32, 32, 3), level, np.uint8)
        write_video(Path(f"{name}.mp4"), [image] * frame_count, 10)
        Path(name).mkdir()
        for index in range(frame_count):
            Image.fromarray(image).save(f"{name}/f{index}.png")


def run_command(subcommand, frames, output_path, *options):
    return main(
        [
            subcommand,
            frames,
            f"--calibration={CALIBRATION}",
            "--model=fast",
            "--out",
            output_path,
            *options,
        ]
    )


def read_outputs():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("subcommand", "output_path"), [("densepose", "out"), ("pose", "out/poses.npz")]
)
@pytest.mark.parametrize(("first", "second"), [("a.mp4", "b.mp4"), ("a", "b")])
def test_another_input_is_rejected_before_any_write(subcommand, output_path, first, second, capsys):
    assert [
        run_command(subcommand, first, output_path),
        run_command(subcommand, first, output_path),
    ] == [0, 0]
    expected = read_outputs()
    assert run_command(subcommand, second, output_path) == 1
    assert "is the output for another input" in capsys.readouterr().err
    assert read_outputs() == expected


def test_densepose_rejects_leftover_frames_beyond_the_videos_length():
    assert run_command("densepose", "a.mp4", "out", "--no-overlays") == 0
    for index in range(2):
        Path(f"out/{index:06d}_IUV.png").unlink()
    assert run_command("densepose", "b.mp4", "out") == 1
    assert [path.name for path in Path("out").glob("[!.]*")] == ["000002_IUV.png"]


def test_densepose_adds_images_to_its_earlier_output():
    assert run_command("densepose", "a/f1.png", "out") == 0
    assert run_command("densepose", "a", "out") == 0
    assert len(list(Path("out").glob("*_IUV.png"))) == 3


@pytest.mark.parametrize(
    ("subcommand", "output_path", "name"),
    [("densepose", "a", "a/f2_IUV.png"), ("pose", "j.npz", "j.npz")],
)
def test_commands_do_not_replace_user_file(subcommand, output_path, name):
    Path(name).write_text("user data")
    assert run_command(subcommand, "a", output_path) == 1
    assert Path(name).read_text() == "user data"
    assert not Path("a/f0_IUV.png").exists()


@pytest.mark.parametrize(
    ("subcommand", "output_path"), [("densepose", "out"), ("pose", "out/poses.npz")]
)
def test_commands_report_out_of_memory_in_one_line(subcommand, output_path, monkeypatch, capsys):
    monkeypatch.setattr(EgoPredictor, "_remap_image", lambda *_: np.empty(2**60, "u1"))
    assert run_command(subcommand, "a.mp4", output_path) == 1
    assert capsys.readouterr().err.startswith("reangle: a.mp4: out of memory")
