"""The dependency order of the source tree, including imports in functions and type-only ones."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A module or package may import only itself and those before it. Names are relative to `reangle`.
LIBRARY_ORDER = (
    "errors", "storage", "devices", "memory", "outputs", "signals", "starters", "user_code",
    "stored_code", "serialization", "workers", "kernels", "sampling", "views",
    "io", "geometry", "networks", "losses", "body", "rendering", "metrics", "formats",
    "compact", "weights", "methods", "motion", "visualization", "people", "inference", "captures",
    "synthetic", "inspection", "animation_subjects", "animating", "__init__",
)  # fmt: skip
ENTRY_POINTS = "experiments"  # the modules directly in `experiments/`, which may import each other
IMPORT_ORDER = (
    *LIBRARY_ORDER,
    "lightning_modules", "datamodules", "callbacks",
    "experiments.config", "experiments.engine", "experiments.reporting", ENTRY_POINTS,
    "experiments.cli", "__main__",
)  # fmt: skip
SOURCE_DIRECTORIES = ("reangle", "lightning_modules", "datamodules", "callbacks", "experiments")
TRAINING_PACKAGES = ("pytorch_lightning", "lightning", "lightning_fabric", "wandb", "optuna")


def get_layer(name):
    """Return the entry of `IMPORT_ORDER` that holds the dotted `name`, or None if there is none."""
    package, *parts = name.split(".")
    if package != "reangle":
        return None
    if not parts:
        return "__init__"
    return next((layer for layer in (".".join(parts[:2]), parts[0]) if layer in IMPORT_ORDER), None)


def find_imports(source, module_name):
    """Yield the absolute name of everything that `source` imports, at any depth."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = module_name.split(".")[: -node.level] if node.level else []
            prefix = ".".join(filter(None, [*package, node.module]))
            yield from (f"{prefix}.{alias.name}" for alias in node.names)


def find_violations(source, module_name):
    """Yield each import in `source` that the layer of `module_name` must not have."""
    layer = get_layer(module_name)
    assert layer, f"{module_name}: add it to IMPORT_ORDER"
    allowed_layers = IMPORT_ORDER[: IMPORT_ORDER.index(layer) + 1]
    for name in find_imports(source, module_name):
        package = name.partition(".")[0]
        if package == "reangle":
            # A name outside every layer is one that `reangle/__init__.py` exports.
            if (get_layer(name) or "__init__") not in allowed_layers:
                yield name
        elif package in TRAINING_PACKAGES and layer in LIBRARY_ORDER:
            yield name


@pytest.mark.parametrize("directory", SOURCE_DIRECTORIES)
def test_imports_follow_the_layer_order(directory):
    violations = []
    for path in sorted((ROOT / directory).rglob("*.py")):
        relative_name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        module_name = f"reangle.{relative_name.removeprefix('reangle.')}"
        violations += [
            f"{module_name} imports {name}"
            for name in find_violations(path.read_bytes(), module_name)
        ]
    assert violations == []


@pytest.mark.parametrize(
    ("module_name", "source"),
    [
        ("reangle.io.images", "def read():\n    from reangle.rendering import mesh"),
        ("reangle.io.images", "from ..rendering import mesh"),
        ("reangle.methods.depth", "from reangle import Predictor"),
        ("reangle.synthetic.studio", "import reangle.datamodules.base"),
        ("reangle.weights", "import wandb"),
        ("reangle.experiments.engine.fit", "from reangle.experiments import training"),
        ("reangle.experiments.training", "from reangle.experiments.cli.main import main"),
    ],
)
def test_find_violations_reports_a_forbidden_import(module_name, source):
    assert len(list(find_violations(source, module_name))) == 1
