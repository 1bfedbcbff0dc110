"""Fault injection for every reader: it succeeds, or raises a one-line error naming the file."""

import dataclasses
import itertools
import os
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from reangle.body.open_body import open_body
from reangle.captures.reading import read_capture
from reangle.errors import ReangleError
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.config.sweep_file import read_sweep
from reangle.formats.calibration import read_calibration
from reangle.formats.coco_densepose import CocoDensePose
from reangle.formats.hints import read_hints
from reangle.formats.iuv import read_iuv
from reangle.formats.makehuman import AssetFile
from reangle.formats.photos import Photo, read_mask, read_photo
from reangle.formats.rgbd import read_depth
from reangle.formats.rigs import read_annots_rig, read_easymocap_rig
from reangle.formats.tracks import read_bodies_npz, read_keypoints, read_trc
from reangle.io.frames import FrameReader
from reangle.io.pickles import load_pickle
from reangle.io.wavefront import read_wavefront
from reangle.motion.clips import read_motion
from reangle.people.importing import import_character
from reangle.rendering.panorama import load_panorama

INPUTS = Path(__file__).parents[1] / "samples" / "inputs"
CAPTURE = INPUTS.parent / "format-1" / "capture"
SAMPLE_DIRECTORIES = INPUTS, CAPTURE, CAPTURE / "ego", CAPTURE.parent
FUZZ_ROUNDS = int(os.environ.get("REANGLE_FUZZ_ROUNDS", 40))


def read_clips(path):
    return [motion.clip for motion in read_motion(path)]


def read_character_vertices(path):
    return [part.mesh.vertices for part in import_character(path).character.parts]


def read_config(path):
    stage = compose_plan(path).stages[-1]
    return stage.seed, stage.module, stage.data, stage.trainer


def build_capture_reader(relative_path):
    """Return a reader of the sample capture with the file at `relative_path` replaced."""

    def read(path):
        directory = shutil.copytree(CAPTURE, path.parent / "capture")
        (directory / relative_path).unlink(missing_ok=True)
        path.rename((directory / relative_path).with_name(path.name))
        try:
            capture = read_capture(directory)
        finally:
            (directory / relative_path).with_name(path.name).rename(path)
        cameras = [stream.camera for stream in capture.camera_streams.values()]
        return (
            cameras,
            capture.body_sequence.joints,
            capture.ego.frame_indices,
            capture.ego.head_track.positions,
        )

    return read


def read_sample(name):
    return next(
        filter(Path.exists, (directory / name for directory in SAMPLE_DIRECTORIES))
    ).read_bytes()


TEXT_READERS = [
    ("cameras.toml", build_capture_reader("cameras.toml")),
    ("capture.yaml", build_capture_reader("capture.yaml")),
    ("head.txt", build_capture_reader("ego/head.txt")),
    ("intri.yml", lambda path: read_easymocap_rig(path, INPUTS / "extri.yml")),
    ("extri.yml", lambda path: read_easymocap_rig(INPUTS / "intri.yml", path)),
    ("walk.trc", read_trc),
    ("keypoints.json", lambda path: read_keypoints([path])),
    ("walk.bvh", read_clips),
    ("figure.gltf", read_character_vertices),
    ("wedge.obj", read_character_vertices),
    ("wedge.obj", read_wavefront),
    ("box.ply", read_character_vertices),
    ("item.mhclo", lambda path: AssetFile(path).parse_binding()),
    ("lens.json", lambda path: read_calibration(path).pixel_angle),
    ("lens.txt", lambda path: read_calibration(path).pixel_angle),
    ("lens.yaml", lambda path: read_calibration(path).pixel_angle),
    ("coco.json", lambda path: CocoDensePose(path).decode_person(0)),
    ("hints.yaml", read_hints),
    ("mine.yaml", read_config),
    ("search.yaml", lambda path: read_sweep(path).space),
]
BINARY_READERS = [
    ("figure.glb", read_character_vertices),
    ("walk.npz", read_clips),
    ("walk_info.mat", read_clips),
    ("arrays.pkl", lambda path: load_pickle(path)["dense"]),
    ("joints.npz", build_capture_reader("joints.npz")),
    ("poses.npz", read_bodies_npz),
    ("poses.npz", read_clips),
    ("annots.npy", read_annots_rig),
    ("sky.hdr", lambda path: load_panorama(path).radiance),
]
IMAGE_READERS = [  # no byte limit: these have a pixel limit, or are streamed
    ("photo.jpg", lambda path: read_photo(path).colour),
    ("mask.png", lambda path: read_mask(path, Photo.from_pixels(np.zeros((32, 32, 3), "u1")))),
    ("depth.png", read_depth),
    ("person_IUV.png", read_iuv),
    ("clip.mp4", lambda path: [frame.image for frame in FrameReader.open(path)]),
]
ALL_READERS = TEXT_READERS + BINARY_READERS + IMAGE_READERS


def parametrize_readers(readers):
    return pytest.mark.parametrize(("name", "read"), readers, ids=[name for name, _ in readers])


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    """Return a function that writes each file to a new directory, to avoid cache hits."""
    open_body()  # load it into memory before the cache moves; a rebuild takes a minute
    monkeypatch.setenv("REANGLE_CACHE", str(tmp_path / "cache"))

    counter = itertools.count()

    def write(name, data):
        directory = tmp_path / f"é {next(counter)}"
        directory.mkdir()
        (directory / name).write_bytes(data)
        return directory / name

    return write


def get_error_message(read, path):
    """Return the error message of `read(path)`, or None if it succeeds."""
    try:
        read(path)
    except ReangleError as error:
        assert len(str(error).splitlines()) == 1
        return str(error)
    return None


def convert_to_builtins(value):
    if isinstance(value, dict):
        return {key: convert_to_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_builtins(item) for item in value]
    return dataclasses.asdict(value) if dataclasses.is_dataclass(value) else value


@parametrize_readers(ALL_READERS)
def test_reader_rejects_empty_file(name, read, write_file):
    path = write_file(name, b"")
    if name == "hints.yaml":
        assert read(path).up is None
    else:
        assert path.stem in get_error_message(read, path)


@parametrize_readers(ALL_READERS)
def test_reader_rejects_wrong_file_type(name, read, write_file):
    other = "walk.bvh" if (name, read) in IMAGE_READERS else "photo.jpg"
    for data in (read_sample(other), b"<html><body>404 Not Found</body></html>\n"):
        assert name in get_error_message(read, write_file(name, data))


@parametrize_readers(
    [reader for reader in ALL_READERS if reader[0] not in ("hints.yaml", "mine.yaml", "extri.yml")]
)
def test_reader_rejects_truncated_file(name, read, write_file):
    data = read_sample(name)
    assert name in get_error_message(read, write_file(name, data[: len(data) // 2]))


@parametrize_readers(TEXT_READERS + BINARY_READERS)
def test_reader_rejects_oversized_file(name, read, write_file):
    path = write_file(name, read_sample(name))
    os.truncate(path, 5 << 30)  # a sparse file, which uses no disk space
    try:
        assert re.search(rf"{name}: .*over \d+ MB", get_error_message(read, path))
    finally:
        path.unlink()


@parametrize_readers(ALL_READERS)
def test_reader_accepts_bom_crlf_and_uppercase_name(name, read, write_file):
    data = read_sample(name)
    expected = convert_to_builtins(read(write_file(name, data)))
    if (name, read) in TEXT_READERS:
        data = b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")
    actual = read(write_file(name.upper(), data))
    np.testing.assert_equal(convert_to_builtins(actual), expected)


def test_read_hints_ignores_value_case(write_file):
    hints = read_hints(write_file("hints.yml", b"up: Z\nunits: CM"))
    assert (hints.up, hints.units) == ("z", "cm")


FUZZ_TOKENS = ["", "0", "-1", "1e308", "nan", "99999999999", "null", "[]", "{}", '"x"', "}", "é"]


def mutate_bytes(data, rng, is_text):
    tokens = list(re.finditer(rb'"\w*"|[\w.+-]+', data))
    if is_text and rng.random() < 0.7:
        token = rng.choice(tokens)
        return data[: token.start()] + rng.choice(FUZZ_TOKENS).encode() + data[token.end() :]
    start, length = rng.randrange(len(data)), rng.choice([1, 4, 40, len(data)])
    chunk = data[start : start + length]
    return (
        data[:start]
        + rng.choice([b"", 2 * chunk, rng.randbytes(len(chunk))])
        + data[start + length :]
    )


@parametrize_readers(
    [*TEXT_READERS, *(reader for reader in BINARY_READERS if reader[0].endswith((".glb", ".npz")))]
)
@pytest.mark.filterwarnings("ignore")
def test_reader_raises_only_reangle_error_on_mutation(name, read, write_file):
    data, rng = read_sample(name), random.Random(0)
    files = [
        write_file(name, mutate_bytes(data, rng, (name, read) in TEXT_READERS))
        for _ in range(FUZZ_ROUNDS)
    ]
    rejected = [path for path in files if get_error_message(read, path)]
    assert rejected
