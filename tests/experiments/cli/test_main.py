import ast
import dataclasses
import errno
import pkgutil
import signal
import typing
from pathlib import Path

import pytest

from reangle.experiments.cli.main import COMMANDS, main
from reangle.experiments.config.registry import DATAMODULES, MODULES
from reangle.experiments.config.schema import Experiment, TrainerConfig
from reangle.experiments.config.sources import flatten_config
from reangle.lightning_modules.base import MethodModule


def list_config_keys(config_class):
    hints = typing.get_type_hints(config_class)
    for name in (field.name for field in dataclasses.fields(config_class)):
        if dataclasses.is_dataclass(hints[name]):
            yield from (f"{name}.{key}" for key in list_config_keys(hints[name]))
        else:
            yield name


def test_main_reports_help_and_top_level_typos_without_importing_torch(toy, start_process):
    commands = [["--help"], *([command, "--help"] for command in COMMANDS)]
    commands += [["train", "extrapolaton"], ["train", str(toy), "trainer.max_step=1"]]
    commands += [["sweep", "dept"], ["evaluate", "nothing"]]
    script = f"""
import contextlib, sys
from reangle.experiments.cli.main import main
for argv in {commands}:
    with contextlib.suppress(SystemExit):
        main(argv)
    assert "torch" not in sys.modules, argv
"""
    process = start_process("python", "-c", script)
    output, _ = process.communicate()
    assert process.returncode == 0, output
    assert "did you mean trainer.max_steps?" in output


@pytest.mark.parametrize(
    ("arguments", "expected_key"),
    [
        (["train", "tvsn", "data.sizee=1"], "data.size"),
        (["reproduce", "extrapolation", "data.sizee=1"], "data.size"),
        (["export", "edn", "--out=x", "data.sizee=1"], "data.size"),
        (["prepare", "avatar", "module.optimizer.l=1"], "module.optimizer.lr"),
    ],
)
def test_main_suggests_closest_section_key(arguments, expected_key, capsys):
    assert main(arguments) == 1
    assert f"did you mean {expected_key}?" in capsys.readouterr().err


def test_every_config_key_is_referenced_in_source():
    root = Path(__file__).parents[3]
    directories = ("reangle", "callbacks", "datamodules", "experiments", "lightning_modules")
    files = [file for directory in directories for file in (root / directory).rglob("*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    referenced_names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    referenced_names |= {
        node.value for node in nodes if isinstance(node, ast.Constant)
    }  # as in data["size"]
    classes = [*MODULES.values(), *DATAMODULES.values()]
    keys = [
        key for target in classes for key in list_config_keys(pkgutil.resolve_name(target).Config)
    ]
    keys += flatten_config(dataclasses.asdict(Experiment(trainer=TrainerConfig(max_steps=1))))
    assert [key for key in keys if key.rpartition(".")[2] not in referenced_names] == []


@pytest.mark.parametrize("device", ["gpu", "cuda:99", ""])
def test_main_reports_invalid_device_in_one_line(device, capsys):
    assert main(["turn", "photo.png", "--out=out", f"--device={device}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"reangle: --device {device}: no such device; choose from cpu")


def test_train_supports_user_packages_without_optional_imports(toy, start_process):
    for directory in ("experiments", "callbacks"):
        Path(directory).mkdir()
        Path(directory, "__init__.py").write_text("WIDTH = 3")
    method = "from callbacks import WIDTH\nfrom experiments import WIDTH\n"
    Path("my_method.py").write_text(method + toy.with_name("my_method.py").read_text())
    Path("mine.yaml").write_text(toy.read_text())
    script = """
import sys
from reangle.experiments.cli.main import main
assert main(["train", "mine.yaml"]) == 0
assert not {"wandb", "lpips", "optuna", "smplx"} & sys.modules.keys()
"""
    process = start_process("python", "-P", "-c", script)
    output, _ = process.communicate()
    assert process.returncode == 0, output
    assert "mse" in output


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_main_maps_signal_to_exit_status(toy, signal_number, status, monkeypatch, capsys):
    monkeypatch.setenv("STOP", f"2,{signal_number.value}")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    handler = signal.getsignal(signal_number)
    assert main(["train", str(toy)]) == status
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert signal.getsignal(signal_number) is handler


def test_main_handles_sigterm_during_evaluation(toy, monkeypatch):
    monkeypatch.setattr(
        MethodModule, "on_test_start", lambda _: signal.raise_signal(signal.SIGTERM)
    )
    assert main(["train", str(toy)]) == 143


def test_main_reports_worker_error_in_one_line(toy, capsys):
    assert main(["train", str(toy), "data.unreadable=true", "data.workers=1"]) == 1
    assert capsys.readouterr().err == "reangle: squares.png: unreadable\n"


def test_main_reports_full_disk_and_leaves_no_partial_checkpoint(toy, monkeypatch, capsys):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    assert main(["train", str(toy)]) == 1
    checkpoint = Path("runs/toy/checkpoints/step-000000006.ckpt").resolve()
    assert capsys.readouterr().err == f"reangle: {checkpoint}: No space left on device\n"
    assert list(Path("runs/toy/checkpoints").iterdir()) == []
    monkeypatch.undo()
    assert main(["train", str(toy), f"run.dir={checkpoint.parents[1]}"]) == 0
