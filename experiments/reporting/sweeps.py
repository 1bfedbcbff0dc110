"""Read a sweep's trials, parameter importances and best command, as JSON for the dashboard."""

import math
import shlex
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reangle.errors import ReangleError

STUDY_FILE = "study.log"


def is_sweep(directory: Path) -> bool:
    """Return whether `directory` is the output directory of `reangle sweep`."""
    return (directory / STUDY_FILE).is_file()


def format_parameters(parameters: Mapping[str, Any]) -> list[str]:
    """Format a trial's `parameters` as `key=value` overrides."""
    return [f"{key}={value}" for key, value in parameters.items()]


def describe_sweep(directory: Path) -> dict[str, Any]:
    """Read the sweep's journal, which may still be growing, without modifying it."""
    import optuna  # slow to import, and only sweeps need it
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    path = directory / STUDY_FILE
    try:
        storage = JournalStorage(JournalFileBackend(str(path)))
        study = optuna.load_study(study_name="sweep", storage=storage)
        preset, overrides, _, metric, maximize, space = study.user_attrs["identity"]
        distributions = {
            name: optuna.distributions.json_to_distribution(text) for name, text in space.items()
        }
    except AssertionError, KeyError, TypeError, ValueError:
        raise ReangleError(f"{path}: corrupt, expected the journal of `reangle sweep`") from None
    trials = study.trials
    completed = [trial for trial in trials if trial.state.name == "COMPLETE"]
    importances, best = {}, None
    if len({trial.value for trial in completed}) > 1:
        with warnings.catch_warnings(action="ignore"):  # Optuna warns that there are few trials
            importances = optuna.importance.get_param_importances(study)
    if completed:
        values = format_parameters(study.best_params)
        command = shlex.join(["reangle", "train", preset, *overrides, *values])
        best = {"number": study.best_trial.number, "command": command}
    return {
        "metric": metric,
        "isHigherBetter": maximize,
        "parameters": [
            {
                "name": name,
                "isLog": getattr(distribution, "log", False),
                "choices": getattr(distribution, "choices", None),
            }
            for name, distribution in distributions.items()
        ],
        "trials": [
            {
                "number": trial.number,
                "state": trial.state.name.lower(),
                "value": _get_finite(trial.value),
                "parameters": trial.params,
                "error": trial.user_attrs.get("error"),
            }
            for trial in trials
        ],
        "importances": {name: _get_finite(value) for name, value in importances.items()},
        "best": best,
    }


def _get_finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
