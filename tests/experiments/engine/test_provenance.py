"""A run continues only with the data and user code that it was trained with."""

import shutil
import sys
from pathlib import Path

import pytest

from reangle.errors import ReangleError
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.provenance import check_inputs, record_inputs
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.experiments.training import train
from reangle.user_code import unload_modified_code

CODE = """
from dataclasses import dataclass
from pathlib import Path

import torch

from provenance_package.scaling import scale_image
from reangle.datamodules.base import SampleDataModule
from reangle.lightning_modules.base import MethodModule

class Data(SampleDataModule):
    @dataclass
    class Config(SampleDataModule.Config):
        source: str = "source"

    def sample(self, split, index):
        level = float(Path("unnamed.txt").read_text())
        image, mask = torch.full((3, 16, 16), level), torch.ones(1, 16, 16)
        views = {"source_image": image, "target_image": image / 2}
        return views | {"source_mask": mask, "target_mask": mask, "noise": torch.rand(1)}

class Method(MethodModule):
    def __init__(self, config, upstream):
        super().__init__(config, upstream)
        self.model = torch.nn.Conv2d(3, 3, 1)

    def forward(self, batch):
        return {"image": scale_image(self.model(batch["source_image"]))}

    def losses(self, batch, outputs):
        return {"image": (outputs["image"] - batch["target_image"]).abs().mean()}
"""
FILES = {
    "my-code.py": CODE,
    "provenance_package/__init__.py": "",
    "provenance_package/scaling.py": "from .constants import GAIN\nscale_image = GAIN.__mul__",
    "provenance_package/constants.py": "import torch\nGAIN = torch.tensor(0.25)",
    "unrelated.py": "VALUE = 1",
    "unnamed.txt": "0.5",
    "source/labels.txt": "1",
    "assets/motion/walk.bvh": "walk",
}
OVERRIDES = ["module.name=my-code.py:Method", "data.name=my-code.py:Data", "assets=assets"]


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture
def train_user_method(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_files(FILES)
    yield lambda *overrides: train(toy, [*OVERRIDES, *overrides])
    (tmp_path / "my-code.py").unlink()
    unload_modified_code()


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("my-code.py", ".abs()", ".square()", "my-code.py in data.name was modified"),
        ("provenance_package/constants.py", "25", "75", "constants.py in data.name was modified"),
        ("source/labels.txt", "1", "2", "labels.txt in data.source was modified"),
        ("assets/motion/walk.bvh", "walk", "jump", "motion/walk.bvh in assets was modified"),
        ("unnamed.txt", "0.5", "0.6", "my-code.py:Data changed .source_image of train sample 0"),
    ],
)
def test_train_rejects_modified_input_until_restored(train_user_method, name, old, new, message):
    scores = train_user_method().metrics
    write_files({name: FILES[name].replace(old, new)})
    with pytest.raises(ReangleError, match=message):
        train_user_method()
    write_files({name: FILES[name]})
    assert train_user_method().metrics == scores


def test_train_accepts_copied_data_comments_and_unrelated_files(train_user_method):
    train_user_method()
    write_files(FILES | {"my-code.py": f"# A comment.\n{CODE}", "unrelated.py": "VALUE = 2"})
    write_files({"assets/.DS_Store": "", "assets/other/run.json": "{}", "source/cache.bin": ""})
    assert train_user_method("trainer.max_steps=7").record["steps"] == 7


def test_new_run_in_the_same_process_uses_edited_code(train_user_method):
    scores = train_user_method().metrics
    write_files({"provenance_package/constants.py": "import torch\nGAIN = torch.tensor(0.75)"})
    assert train_user_method("run.dir=edited").metrics["mse"] != scores["mse"]


def test_train_resumes_without_inputs_file_and_writes_it(train_user_method):
    (train_user_method().path / "inputs.json").unlink()
    write_files({"source/labels.txt": "2"})
    assert train_user_method("trainer.max_steps=7").record["steps"] == 7
    write_files({"source/labels.txt": "3"})
    with pytest.raises(ReangleError, match=r"labels\.txt"):
        train_user_method()


def test_train_logs_skipped_stages(toy, caplog):
    run = train(toy.with_name("staged.yaml"))
    assert caplog.messages == []
    train(toy.with_name("staged.yaml"))
    depth_notice, paint_notice = caplog.messages
    assert depth_notice.startswith(f"{run.path / 'depth'}: not trained again")
    assert paint_notice.startswith(f"{run.path / 'paint'}: already finished at step 6")


@pytest.mark.parametrize(
    ("preset", "key"),
    [
        ("depth", "data.folder"),
        ("depth", "data.meshes"),
        ("avatar", "data.folder"),
        ("avatar", "data.ego_model"),
        ("avatar", "module.face_network"),
    ],
)
def test_check_inputs_follows_builtin_path_keys_through_symlinks(preset, key):
    experiment = compose_plan(preset, ["scale=smoke", f"{key}=data"]).stages[-1]
    run = RunDirectory(Path("run"))
    write_files({"data/a.png": "a", "elsewhere/b.png": "b", "people/c.txt": "c"})
    Path("data/linked").symlink_to(Path("elsewhere").resolve())
    Path("elsewhere/cycle").symlink_to(Path("data").resolve())
    record_inputs(run, experiment, None)
    write_files({"people/c.txt": "data.split=people is not a path"})
    check_inputs(run, experiment)
    write_files({"elsewhere/new.png": "new"})
    with pytest.raises(ReangleError, match=f"linked/new.png in {key} was added"):
        check_inputs(run, experiment)
    Path("data/a.png").unlink()
    with pytest.raises(ReangleError, match=f"a.png in {key} was removed"):
        check_inputs(run, experiment)
    shutil.rmtree("data")
    Path("data").mkdir()
    with pytest.raises(ReangleError, match="was removed"):
        check_inputs(run, experiment)
