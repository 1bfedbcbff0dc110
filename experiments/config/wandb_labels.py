"""Defaults for the `logging` keys that identify a run in a W&B workspace."""

import os

from reangle.experiments.config.schema import MAX_WANDB_LABEL_LENGTH
from reangle.experiments.config.sources import format_override

# The environment variable that W&B reads in place of each `logging` key.
LABEL_VARIABLES = {
    "entity": "WANDB_ENTITY",
    "project": "WANDB_PROJECT",
    "group": "WANDB_RUN_GROUP",
    "job_type": "WANDB_JOB_TYPE",
    "name": "WANDB_NAME",
}


def select_default_labels(**defaults: str) -> dict[str, str]:
    """Return the `defaults` whose W&B environment variable is unset."""
    return {
        key: value[:MAX_WANDB_LABEL_LENGTH] if key == "job_type" else value
        for key, value in defaults.items()
        if not os.environ.get(LABEL_VARIABLES[key])
    }


def format_label_overrides(**defaults: str) -> list[str]:
    """Format `defaults` as `logging` overrides. They must precede the user's overrides."""
    labels = select_default_labels(**defaults)
    return [format_override(f"logging.{key}", value) for key, value in labels.items()]
