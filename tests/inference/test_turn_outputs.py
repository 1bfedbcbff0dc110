"""The output paths of `reangle turn`, and the isolation of one photo's failure in a batch."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from reangle import Predictor
from reangle.experiments.cli.main import main

RED, BLUE = (200, 30, 30), (30, 30, 200)
UNALLOCATABLE_SIZE = 2**30  # a square of this many bytes a side exceeds any address space


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_photo(path, colour):
    pixels = cv2.ellipse(
        np.zeros((64, 48, 4), "u1"), (24, 32), (10, 26), 0, 0, 360, (*colour, 255), -1
    )
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)


def run_turn(*arguments):
    return main(["turn", *arguments, "--out=out", "--model=fast"])


def list_outputs():
    return sorted(path.relative_to("out").as_posix() for path in Path("out").glob("*/[!.]*"))


def read_colour(path):
    image = Image.open(path)
    return image.getpixel((image.width // 2, image.height // 2))[:3]


@pytest.mark.parametrize("second_path", ["a/me.png", "b/me.png"])
def test_turn_uses_new_directory_for_different_photo_with_same_name(second_path, capsys):
    write_photo("a/me.png", RED)
    assert run_turn("a/me.png", "--angles=0,30") == 0
    write_photo(second_path, BLUE)
    assert run_turn(second_path, "--angles=0") == 0
    assert capsys.readouterr().out.split() == [str(Path("out/me")), str(Path("out/me-2"))]
    assert list_outputs() == ["me-2/yaw+000.png", "me/yaw+000.png", "me/yaw+030.png"]
    assert (read_colour("out/me/yaw+000.png"), read_colour("out/me-2/yaw+000.png")) == (RED, BLUE)


def test_turn_reuses_directory_of_moved_photo():
    write_photo("a/me.png", RED)
    write_photo("b/me.png", BLUE)
    assert run_turn("a/me.png", "b/me.png", "--angles=0") == 0
    Path("b").rename("c")
    assert run_turn("c/me.png", "--angles=0,30") == 0
    assert list_outputs() == ["me-2/yaw+000.png", "me-2/yaw+030.png", "me/yaw+000.png"]


@pytest.mark.parametrize("name", ["yaw+000.png", "person.glb", "turntable.mp4"])
def test_turn_avoids_directory_with_unrecorded_file(name):
    write_photo("me.png", RED)
    Path("out/me").mkdir(parents=True)
    Path("out/me", name).write_text("user data")
    assert run_turn("me.png", "--angles=0") == 0
    assert list_outputs() == ["me-2/yaw+000.png", f"me/{name}"]
    assert Path("out/me", name).read_text() == "user data"


def raise_cuda_error():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: np.empty((UNALLOCATABLE_SIZE,) * 2, "u1"),
        lambda: torch.empty((UNALLOCATABLE_SIZE,) * 2, dtype=torch.uint8),
        lambda: cv2.resize(np.zeros((2, 2), "u1"), (UNALLOCATABLE_SIZE,) * 2),
        raise_cuda_error,
    ],
    ids=["numpy", "torch", "opencv", "cuda"],
)
def test_out_of_memory_fails_one_photo_and_the_batch_continues(allocate, monkeypatch, capsys):
    original_turn = Predictor.turn

    def turn_or_fail(self, photo, *arguments):
        return allocate() if photo.name == "huge.png" else original_turn(self, photo, *arguments)

    monkeypatch.setattr(Predictor, "turn", turn_or_fail)
    write_photo("huge.png", RED)
    write_photo("small.png", BLUE)
    assert run_turn("huge.png", "small.png", "--angles=0") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "huge.png: out of memory" in line
    assert list_outputs() == ["small/yaw+000.png"]


def test_other_runtime_errors_are_not_reported_as_out_of_memory(monkeypatch):
    monkeypatch.setattr(Predictor, "turn", lambda *_: torch.zeros(2) @ torch.zeros(3))
    write_photo("me.png", RED)
    with pytest.raises(RuntimeError):
        run_turn("me.png", "--angles=0")


def test_height_scales_a_static_mesh():
    write_photo("me.png", RED)
    assert run_turn("me.png", "--angles=0", "--mesh", "--height=0.3") == 0
    assert trimesh.load_mesh("out/me/person.glb").extents[1] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rig"], "--rig: applies to person.glb; add --mesh"),
        (["--height=1.7"], "--height: applies to person.glb; add --mesh"),
        (["--mesh", "--height=175"], "height=175: expected 0.01 to 10 metres"),
        (["--mesh", "--height=nan"], "height=nan: expected"),
        (["--mesh", "--rig"], "me.png: the model predicts no joints"),
    ],
)
def test_invalid_mesh_options_are_reported_and_write_nothing(options, message, capsys):
    write_photo("me.png", RED)
    assert run_turn("me.png", *options) != 0
    assert message in capsys.readouterr().err
    assert list_outputs() == []
