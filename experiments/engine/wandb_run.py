"""One W&B run per command. W&B is imported only when it is enabled."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reangle.errors import ReangleError
from reangle.experiments.config.schema import LoggingConfig
from reangle.experiments.config.wandb_labels import LABEL_VARIABLES, select_default_labels

DEFAULT_PROJECT = "reangle"


def generate_wandb_id() -> str:
    """Return a random W&B run id."""
    return uuid.uuid4().hex[:12]


@contextmanager
def open_wandb_run(
    config: LoggingConfig,
    directory: Path,
    run_id: str,
    default_labels: Mapping[str, str] | None = None,
    /,
    **init_options: Any,
) -> Iterator[Any]:
    """Yield a W&B run that is finished on exit, or None if W&B is disabled.

    A label such as `group` comes from the first of `init_options`, `config`, W&B's environment
    variable and `default_labels` that sets it.
    """
    mode, defaults = config.wandb, {"project": DEFAULT_PROJECT, **(default_labels or {})}
    sweep_id = os.environ.get("WANDB_SWEEP_ID")
    if agent_run_id := sweep_id and os.environ.get("WANDB_RUN_ID"):
        # `wandb agent` implies that W&B is enabled, and reads the scores from its own run id.
        mode, run_id = os.environ.get("WANDB_MODE", "online"), agent_run_id
        defaults |= {"group": f"sweep-{sweep_id}", "job_type": "sweep"}
    if mode == "disabled":
        yield None
        return
    labels = {key: value for key in (*LABEL_VARIABLES, "tags") if (value := getattr(config, key))}
    options: dict[str, Any] = select_default_labels(**defaults) | labels | init_options
    if agent_run_id:
        options |= {"entity": None, "project": None}  # the sweep determines both
    run = _initialize_wandb(mode, id=run_id, dir=directory, **options)
    exit_code = 1
    try:
        with _set_default_data_directory(directory.resolve() / "wandb"):
            yield run
        exit_code = 0
    finally:
        run.finish(exit_code)


@contextmanager
def _set_default_data_directory(directory: Path) -> Iterator[None]:
    """Stage artifact files in `directory`. W&B's default accumulates them in the home directory."""
    if "WANDB_DATA_DIR" in os.environ:
        yield
        return
    os.environ["WANDB_DATA_DIR"] = str(directory)
    try:
        yield
    finally:
        del os.environ["WANDB_DATA_DIR"]


def _initialize_wandb(mode: str, **options: Any) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    is_online = mode == "online"
    settings = {"mode": mode, "silent": not is_online, "console": "off", "reinit": "create_new"}
    try:
        # `resume` is set offline too, so that `wandb sync` appends to the earlier part.
        return wandb.init(resume="allow", settings=settings, **options)
    except (wandb.Error, ValueError) as error:  # ValueError: an invalid WANDB_* variable
        cause = " ".join(str(error).split())
        remedy = " Or set logging.wandb=offline" if is_online else ""
        raise ReangleError(f"W&B: {cause}{remedy}") from None
