"""The manual's commands and examples work, its links resolve, and its reference is current."""

import csv
import itertools
import pkgutil
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from reangle.body.skeleton import Pose
from reangle.experiments.cli.main import main, parse_arguments
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.config.table_file import plan_table
from reangle.io.images import write_png
from reangle.io.video import read_video
from reangle.people.builtin import builtin_person
from reangle.rendering.light import Light
from reangle.rendering.portrait import portrait_camera
from reangle.rendering.scene import Scene

ROOT = Path(__file__).parents[1]
GUIDES = ROOT / "docs/guides"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SAMPLES = ROOT / "tests/samples"
CAPTURE = SAMPLES / "format-1/capture"
SMOKE_OVERRIDES = ["scale=smoke", "logging.wandb=disabled"]
SOURCE_DIRECTORIES = "reangle|callbacks|datamodules|lightning_modules|experiments|benchmarks|tests"


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)


def read_anchors(page):
    """Return the anchor that GitHub gives each heading."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def read_commands(page):
    """Return the arguments of each `reangle` command in the page's shell blocks."""
    lines = "\n".join(read_code_blocks(page, "(?:sh|bash)")).replace("\\\n", " ").splitlines()
    matches = (re.match(r"(?:\S*/)?reangle (.*?)(?: [>|] .*)?$", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in matches if match]


def run_at_smoke_scale(arguments):
    command = arguments[0]
    if command in ("train", "evaluate"):
        arguments = [
            a for a in arguments if not a.startswith(("trainer.max_", "data.test_samples"))
        ]
    if command in ("train", "reproduce", "generate"):
        arguments = [*arguments, *SMOKE_OVERRIDES]
    if command == "compare":
        arguments = [*arguments, "--wandb=disabled"]
    assert main(arguments) == 0, arguments


@pytest.mark.parametrize("terminal_width", ["40", "200"])
def test_committed_reference_matches_generator(terminal_width, monkeypatch):
    monkeypatch.setenv("COLUMNS", terminal_width)
    generator = runpy.run_path(str(ROOT / "docs/generate_reference.py"))
    for page, expected in generator["render_pages"]().items():
        assert page.read_text("utf-8") == expected, f"{page.name} is outdated; run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in read_anchors(target), link


def test_readme_links_to_every_page():
    links = re.findall(r"\]\(([^)#]+)", read_prose(ROOT / "README.md"))
    assert set(map(get_page_id, PAGES)) - set(links) == {"README.md"}


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_source_paths_and_python_names_exist(page):
    text = page.read_text("utf-8")
    for path in re.findall(rf"[` ]((?:{SOURCE_DIRECTORIES})/[\w/]+\.py)", text):
        assert (ROOT / path).is_file(), path
    for name in re.findall(r"`(reangle(?:\.\w+)+)", text):
        pkgutil.resolve_name(name)


@pytest.mark.parametrize("page", list(filter(read_commands, PAGES)), ids=get_page_id)
def test_commands_have_valid_options_presets_and_keys(page):
    for arguments in map(parse_arguments, read_commands(page)):
        if "preset" in arguments and not Path(arguments.preset).suffix:
            assert compose_plan(arguments.preset, arguments.overrides).stages
        if "table" in arguments:
            needs_data = any(key.startswith(("meshes", "captures")) for key in arguments.overrides)
            assert needs_data or plan_table(arguments.table, arguments.overrides)[2]


def test_training_and_comparing_guides_run_in_order(capsys):
    Path("assets/panoramas").mkdir(parents=True)
    shutil.copy(SAMPLES / "inputs/sky.hdr", "assets/panoramas")
    for arguments in read_commands(GUIDES / "training.md") + read_commands(GUIDES / "comparing.md"):
        if "--inputs" in arguments:  # the external tool is the identity
            shutil.copytree("inputs/images", "predictions")
        if arguments[0] != "reproduce" or "--keep" in arguments:  # whole tables are too slow
            run_at_smoke_scale(arguments)
    assert "| EDN+L1 |" in capsys.readouterr().out
    trained_row, external_row = csv.DictReader(Path("report.csv").read_text("utf-8").splitlines())
    assert external_row["method"] == "predictions"
    assert external_row["test_data"] == trained_row["test_data"]


@pytest.fixture
def example_globals():
    """Write the input files that the examples name, and return the variables that they assume."""
    person = builtin_person(np.random.default_rng(0))
    meshes = person.posed(Pose.rest())
    view = Scene(meshes, Light.create_studio()).render_view(portrait_camera(meshes, 0, 96))
    pixels = (255 * view.colour.clip(0, 1)).astype(np.uint8).transpose(1, 2, 0)
    Path("photos").mkdir()
    for stem in ("me", "photos/you"):
        Image.fromarray(pixels).save(f"{stem}.jpg")
        Image.fromarray(view.mask).save(f"{stem}_mask.png")
    for name in ("cap.mp4", "walk.mp4"):
        shutil.copy(CAPTURE / "ego/video.mp4", name)
    for name in ("lens.json", "calibration.json"):
        shutil.copy(CAPTURE / "ego/calibration.json", name)
    shutil.copytree(CAPTURE, "my_capture")
    for index, frame in enumerate(itertools.islice(read_video(Path("cap.mp4")), 3)):
        write_png(Path(f"frames/{index}.png"), frame)
    Path("DIR/panoramas").mkdir(parents=True)
    shutil.copy(SAMPLES / "inputs/sky.hdr", "DIR/panoramas")
    joints = np.load(SAMPLES / "format-1/poses.npz")["joints"]
    keypoints = np.zeros((len(joints), 25, 4))  # BODY_25, of which 1 to 7 are also Mo2Cap2's first
    keypoints[:, 1:8] = np.insert(joints[:, :7], 3, 1, axis=-1)
    video = read_video(Path("cap.mp4"))
    return {"frame": frame, "video": video, "joints": joints, "keypoints": keypoints}


@pytest.mark.parametrize(
    ("page", "expected_files"),
    [
        ("README.md", ["views/me/turntable.mp4", "poses.npz"]),
        ("docs/tutorial.md", ["poses.npz", "report.html", "trained/000000/turntable.mp4"]),
        ("docs/guides/photos.md", ["views/you/yaw+180.png", "views/me/person.glb"]),
        ("docs/guides/egocentric.md", ["iuv/000000_IUV.png", "poses.npz"]),
        ("docs/guides/egocentric-training.md", ["runs/baseline/metrics.json"]),
        ("docs/guides/avatars.md", ["orbit.mp4"]),
        ("docs/guides/captures.md", ["runs/only_mv/metrics.json", "runs/on-capture/metrics.json"]),
        ("docs/guides/people.md", []),
        ("docs/guides/motion.md", []),
        ("docs/guides/chart.md", []),
        ("docs/guides/inverse-kinematics.md", []),
    ],
)
def test_commands_and_python_examples_run_in_order(page, expected_files, example_globals):
    for arguments in read_commands(ROOT / page):
        if "data.name=capture_pairs" in arguments:
            run_at_smoke_scale(["train", "extrapolation"])
            arguments.append("data.max_turn=180")  # the sample's two cameras face each other
        run_at_smoke_scale([a for a in arguments if not a.startswith("--start=")])
    for program in read_code_blocks(ROOT / page, "python"):
        exec(program, example_globals)
    assert all(Path(name).stat().st_size for name in expected_files)
