"""The starter weights that ship in the package."""

from pathlib import Path
from typing import Literal

type Task = Literal["turn", "ego"]

TASKS: tuple[Task, ...] = "turn", "ego"
STARTER_DIRECTORY = Path(__file__).parent / "starter"
FAST_MODEL = "fast"
# The best on validation data. Stored avatars rely on the "fast" files staying as they are.
DEFAULT_MODEL_FILES = {"turn": "turn.safetensors", "ego": "ego_fast.safetensors"}


def resolve_model_path(model: Path | str | None, task: Task) -> Path:
    """Return the model file or run directory that `model` selects for `task`.

    None selects the default starter weights, and the string "fast" the small ones. Any other
    value is a path, so a run directory with that name is `Path("fast")` or "./fast".
    """
    if model is None:
        return STARTER_DIRECTORY / DEFAULT_MODEL_FILES[task]
    if model == FAST_MODEL:
        return STARTER_DIRECTORY / f"{task}_fast.safetensors"
    return Path(model).expanduser()


def resolve_starter_name(model: Path | str) -> Path:
    """Return the starter file named "turn", "turn_fast", "ego" or "ego_fast"; else the path."""
    for task in TASKS:
        if model in (task, f"{task}_{FAST_MODEL}"):
            return resolve_model_path(None if model == task else FAST_MODEL, task)
    return Path(model).expanduser()
