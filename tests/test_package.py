import ast
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
LIGHTNING_DIRECTORIES = ("callbacks", "datamodules", "lightning_modules")
SOURCE_DIRECTORIES = ("reangle", *LIGHTNING_DIRECTORIES, "experiments")


def find_imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def read_requirements(*extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    optional = [line for extra in extras for line in project["optional-dependencies"][extra]]
    return [Requirement(line) for line in project["dependencies"] + optional]


def test_every_imported_distribution_is_declared():
    declared = {canonicalize_name(requirement.name) for requirement in read_requirements("segment")}
    distributions = packages_distributions()
    imported = {
        name.partition(".")[0]
        for directory in SOURCE_DIRECTORIES
        for path in (ROOT / directory).rglob("*.py")
        for name in find_imports(path)
    }
    undeclared = [
        name
        for name in imported - sys.stdlib_module_names - {"reangle"}
        if declared.isdisjoint(map(canonicalize_name, distributions[name]))
    ]
    assert undeclared == []


def test_constraints_pin_every_requirement_to_an_allowed_version_without_urls():
    text = (ROOT / "constraints.txt").read_text("utf-8")
    assert "://" not in text
    pinned_versions = {}
    for pin in (Requirement(line) for line in text.splitlines() if not line.startswith("#")):
        (specifier,) = pin.specifier
        assert specifier.operator == "=="
        pinned_versions[canonicalize_name(pin.name)] = specifier.version
    for requirement in read_requirements("segment", "dev"):
        if requirement.name != "reangle":
            assert pinned_versions[canonicalize_name(requirement.name)] in requirement.specifier


def test_wheel_contains_every_file_and_runs_from_another_directory(toy, tmp_path):
    source, site, working_directory = (tmp_path / name for name in ("source", "site", "work"))
    for directory in SOURCE_DIRECTORIES:
        shutil.copytree(
            ROOT / directory, source / directory, ignore=shutil.ignore_patterns("__pycache__")
        )
    files = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    for path in ROOT.iterdir():
        if path.is_file():
            shutil.copy(path, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    installed = [site / f if f.parts[0] == "reangle" else site / "reangle" / f for f in files]
    assert [path for path in installed if not path.exists()] == []

    script = f"""
import reangle.experiments.cli.main as cli
assert cli.__file__.startswith({str(site)!r})
assert cli.main(["train", {str(toy)!r}]) == 0
assert cli.main(["compare", "runs/toy", "--wandb=disabled"]) == 0
"""
    working_directory.mkdir()
    environment = {**os.environ, "PYTHONPATH": str(site)}
    subprocess.run(
        [sys.executable, "-c", script], cwd=working_directory, env=environment, check=True
    )
    assert (working_directory / "report.html").is_file()
