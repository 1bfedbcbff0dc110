"""A run stores its user code, which is executed only with `trust_code`."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import reangle
from reangle import user_code
from reangle.errors import ReangleError
from reangle.experiments.cli.main import main
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.experiments.evaluation import evaluate
from reangle.experiments.exchange import evaluate_predictions, export
from reangle.experiments.report import compare
from reangle.experiments.training import train
from reangle.inference.user_model import UserViewModel
from reangle.weights import ARCHITECTURES

GUIDE = Path(__file__).parents[3] / "docs/guides/adding-a-method.md"
# Appended to the toy method's file. Importing it creates `executed` in the working directory.
TINT_MODULE = """
from tint_layers.colour import GREEN
open("executed", "w").close()

class Tint(MyModule):
    def predict(self, batch):
        return {"image": batch["source_mask"] * torch.tensor([0, GREEN, 0])[:, None, None]}
"""
DEPTH_MODULE = """
from tint import Depth as Base, ToyNet
from reangle.weights import ARCHITECTURES

class OtherNet(ToyNet):
    pass

ARCHITECTURES["OtherNet"] = __name__

class Depth(Base):
    def __init__(self, config, upstream):
        super().__init__(config, upstream)
        self.model = OtherNet(self.model.config)
"""
NO_WORKERS = ["data.workers=0"]
TINT_OVERRIDES = ["module.name=project/tint.py:Tint", "data.name=project/tint.py:Squares"]


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def run_git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture(autouse=True)
def unload_code(monkeypatch):
    """Return a function that unloads all user code, as if a new process had started."""
    search_path, architectures = list(sys.path), dict(ARCHITECTURES)

    def unload_code():
        user_code._unload_snapshots(user_code.get_snapshots())
        for name in [name for name in sys.modules if name.startswith("tint_layers")]:
            del sys.modules[name]
        sys.path[:] = search_path
        ARCHITECTURES.clear()
        ARCHITECTURES.update({k: v for k, v in architectures.items() if v.startswith("reangle.")})
        Path("executed").unlink(missing_ok=True)

    unload_code()
    yield unload_code
    unload_code()


@pytest.fixture
def project(toy):
    source = toy.with_name("my_method.py").read_text() + TINT_MODULE
    write_files({"project/tint.py": source, "project/tint_layers/colour.py": "GREEN = 0.8\n"})
    return Path("project")


@pytest.fixture
def download(toy, project, unload_code):
    """A copy of a run whose original directory and source files are gone."""
    run = RunDirectory(train(toy, TINT_OVERRIDES).path.rename("download"))
    shutil.rmtree(project)
    unload_code()
    return run


@pytest.fixture
def photo():
    """Write me.jpg and its mask, a striped shape, and return them as RGBA."""
    rgba = np.zeros((240, 160, 4), np.uint8)
    rgba[40:200, 50:110] = 200, 40, 40, 255
    rgba[40:200:2, 50:110, :3] = 250
    rgba[40:70, 50:70] = 0  # a rectangular alpha channel would count as padding
    Image.fromarray(rgba[..., :3]).save("me.jpg", quality=98)
    Image.fromarray(rgba[..., 3]).save("me_mask.png")
    return rgba


def test_guide_turns_photo_from_copied_run_without_source_file(photo, unload_code, monkeypatch):
    text = GUIDE.read_text("utf-8")
    (source,), (config,) = (
        re.findall(rf"```{x}\n(.*?)```", text, re.S) for x in ("python", "yaml")
    )
    training, *commands = map(shlex.split, re.findall(r"^reangle (.*)", text, re.M))
    write_files({"original/my_method.py": source, "original/mine.yaml": config})
    with monkeypatch.context() as patch:
        patch.chdir("original")
        assert main([*training, "logging.wandb=disabled"]) == 0
    run = RunDirectory(Path(shutil.copytree("original/runs/mine", "runs/mine")))
    expected_scores = run.metrics
    run.delete_scores()
    shutil.rmtree("original")
    for arguments in commands:
        unload_code()
        assert main([*arguments, *NO_WORKERS] if "evaluate" in arguments else arguments) == 0
    assert run.metrics == expected_scores
    view = np.asarray(Image.open("views/me/yaw+030.png"))
    assert view.shape == photo.shape
    assert np.mean((view[..., 3] > 127) == (photo[..., 3] > 127)) > 0.95
    assert view[80:160, 70:90, 1].std() > 30  # the flow samples stripes finer than the network's


@pytest.mark.parametrize(("gain", "expected"), [(1.0, True), (0.5, False)])
def test_flow_is_used_only_if_image_is_warped_source(gain, expected):
    mask = torch.zeros(1, 1, 16, 16)
    mask[..., 4:12, 4:12] = 1
    faded_mask = torch.nn.functional.avg_pool2d(mask, 3, 1, 1)
    outputs = {"image": gain * faded_mask.expand(1, 3, -1, -1), "flow": torch.zeros(1, 2, 16, 16)}
    module = SimpleNamespace(
        on_after_batch_transfer=lambda batch, _: batch, predict=lambda _: outputs | {"mask": mask}
    )
    batch = {"source_image": mask.expand(1, 3, -1, -1), "source_mask": mask}
    assert ("flow" in UserViewModel(UserViewModel.Config(16), module)(batch)) == expected


def test_trusted_copy_is_scored_exported_and_turned(download, photo):
    expected_scores = download.metrics
    copy = evaluate(download, ["run.dir=copy", *NO_WORKERS], trust_code=True)
    assert copy.metrics == expected_scores
    shutil.rmtree(download.path)
    assert export(copy, Path("inputs"), NO_WORKERS, trust_code=True) == 7
    with pytest.raises(ReangleError, match="--trust-code"):
        evaluate_predictions(Path("inputs/images"), Path("inputs"))
    scored = evaluate_predictions(
        Path("inputs/images"), Path("inputs"), NO_WORKERS, trust_code=True
    )
    assert scored.record["test"]["fingerprint"] == copy.record["test"]["fingerprint"]
    (view,) = reangle.turn(photo, [30], model=copy.model, trust_code=True)
    assert view[120, 80].tolist() == [0, 204, 0, 255]
    assert view[120, 20, 3] == 0


def test_untrusted_copy_executes_nothing(download, photo, toy, capsys):
    for command in (
        "turn me.jpg --out views --model download",
        "turn me.jpg --out views --model download/model.safetensors",
        "evaluate download",
        "export download --out inputs",
        "train flow_mask scale=smoke logging.wandb=disabled upstream.depth=download",
    ):
        assert main(command.split()) == 1
        assert "--trust-code" in capsys.readouterr().err
    compare([download], Path("report.html"), "disabled")
    assert train(toy, ["init=download"]).metrics
    assert not Path("executed").exists()


def test_own_run_uses_original_file_unless_snapshot_is_trusted(toy, project, photo, caplog):
    run = RunDirectory(train(toy, TINT_OVERRIDES).path.rename("moved"))
    trained_scores = run.metrics
    assert evaluate(run, NO_WORKERS).metrics == trained_scores
    assert caplog.messages == []
    write_files({"project/tint_layers/colour.py": "GREEN = 0.4\n"})
    edited_scores = evaluate(run, NO_WORKERS).metrics
    assert edited_scores != trained_scores
    assert "has changed since" in caplog.text
    assert evaluate(run, NO_WORKERS, trust_code=True).metrics == trained_scores
    edited_run = train(toy, TINT_OVERRIDES)
    assert edited_run.metrics == edited_scores
    predictors = [reangle.Predictor(r.path, trust_code=True) for r in (run, edited_run)]
    views = [next(p.turn(reangle.Photo.from_pixels(photo), [30])) for p in predictors]
    assert [view[120, 80, 1] for view in views] == [204, 102]


def test_run_without_snapshot_or_marker_requires_trust_code(toy, project, monkeypatch):
    run = train(toy, TINT_OVERRIDES)
    shutil.rmtree(run.path / "code_snapshot")
    monkeypatch.setenv("REANGLE_CACHE", str(Path("empty_cache").resolve()))
    with pytest.raises(ReangleError, match="--trust-code"):
        evaluate(run, NO_WORKERS)
    assert evaluate(run, NO_WORKERS, trust_code=True).metrics
    with pytest.raises(ReangleError, match="records no image size"):
        reangle.Predictor(run.path, trust_code=True)
    train(toy, TINT_OVERRIDES)  # the run is finished, so this only records the marker
    assert evaluate(run, NO_WORKERS).metrics


def test_last_stage_stores_upstream_architecture_from_another_file(
    toy, project, photo, unload_code
):
    write_files({"project/tint_depth.py": DEPTH_MODULE})
    overrides = [
        "data.name=project/tint.py:Squares",
        "stages.depth.module.name=project/tint_depth.py:Depth",
        "stages.paint.module.name=project/tint.py:Paint",
    ]
    run = train(toy.with_name("staged.yaml"), overrides)
    shutil.rmtree(project)
    unload_code()
    copy = shutil.copytree(run.stages[-1], "paint")
    assert evaluate(copy, NO_WORKERS, trust_code=True).metrics == run.metrics
    unload_code()
    model = reangle.Predictor(run.path, trust_code=True).model
    assert type(model.module.model.depth).__name__ == "OtherNet"
    with pytest.raises(ReangleError, match="returns depth; expected an image"):
        reangle.turn(photo, [30], model=run.stages[0].path, trust_code=True)


def test_snapshot_holds_only_imported_files_with_their_commit_and_diff(toy, project):
    write_files({"project/unrelated.py": "TOKEN = 1\n", "project/.env": "TOKEN=1\n"})
    run_git("init")
    run_git("remote", "add", "origin", "/srv/TOKEN.git")
    run_git("add", "project/tint_layers", "project/unrelated.py")
    run_git("commit", "-m", "Add files")
    write_files({"project/unrelated.py": "TOKEN = 2", "project/tint_layers/colour.py": "GREEN = 1"})
    snapshot = train(toy, TINT_OVERRIDES).path / "code_snapshot"
    files = {p.relative_to(snapshot).as_posix(): p for p in snapshot.rglob("*") if p.is_file()}
    sources = ["tint.py", "tint_layers/colour.py"]
    assert files.keys() == {"manifest.json", "module.diff", *(f"module/{n}" for n in sources)}
    assert not any("TOKEN" in path.read_text() for path in files.values())
    manifest = json.loads(files["manifest.json"].read_text())
    assert manifest["git_commits"] == {"module": run_git("rev-parse", "HEAD")}
    assert manifest["packages"]["torch"].split("+")[0] == torch.__version__.split("+")[0]
    (project / "tint.py").unlink()
    run_git("checkout", ".")
    run_git("apply", str(files["module.diff"]))
    assert all((project / n).read_bytes() == files[f"module/{n}"].read_bytes() for n in sources)


def test_class_path_files_are_stored_and_checked_but_not_evaluated(toy, unload_code):
    side_effect = "\nopen('executed', 'w').close()\n"
    files = {
        "own_optimizer.py": "from torch.optim import SGD" + side_effect,
        "own_callback.py": "from pytorch_lightning import Callback" + side_effect,
    }
    write_files(files)
    overrides = [
        "module.optimizer.class_path=own_optimizer.py:SGD",
        "trainer.callbacks=[{class_path: 'own_callback.py:Callback'}]",
    ]
    run = train(toy, overrides)
    for name, text in files.items():
        assert (run.path / "code_snapshot/module.optimizer" / name).read_text() == text
    unload_code()
    assert evaluate(run, NO_WORKERS, trust_code=True).metrics
    assert not Path("executed").exists()
    write_files({"own_optimizer.py": "from torch.optim import Adam as SGD"})
    with pytest.raises(ReangleError, match=r"own_optimizer\.py in module\.optimizer was modified"):
        train(toy, [*overrides, "trainer.max_steps=8"])


def test_evaluate_names_unusable_snapshot(download):
    for name, text, message in (
        ("module/tint_layers/colour.py", "import absent_package", "imports absent_package"),
        ("manifest.json", "{", r"manifest\.json: corrupt"),
        ("manifest.json", '{"format_version": 2}', "upgrade reangle"),
    ):
        write_files({download.path / "code_snapshot" / name: text})
        with pytest.raises(ReangleError, match=message):
            evaluate(download, trust_code=True)


def test_snapshot_does_not_replace_user_directory(toy):
    write_files({"runs/toy/code_snapshot/notes.txt": "mine"})
    with pytest.raises(ReangleError, match="would replace"):
        train(toy)
    assert Path("runs/toy/code_snapshot/notes.txt").read_text() == "mine"
