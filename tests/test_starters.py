from pathlib import Path

import pytest

from reangle.starters import STARTER_DIRECTORY, resolve_model_path


def test_starter_weights_fit_size_limits():
    sizes = [path.stat().st_size for path in STARTER_DIRECTORY.iterdir()]
    assert max(sizes) <= 30e6
    assert sum(sizes) <= 70e6


@pytest.mark.parametrize("task", ["turn", "ego"])
def test_resolve_model_path_selects_packaged_weights(task):
    default, fast = resolve_model_path(None, task), resolve_model_path("fast", task)
    assert default.name.startswith(task)
    assert fast.name == f"{task}_fast.safetensors"
    assert default.is_file()
    assert fast.is_file()


def test_resolve_model_path_treats_other_values_as_paths():
    assert resolve_model_path("./fast", "ego") == Path("fast")
    assert resolve_model_path(Path("fast"), "turn") == Path("fast")
