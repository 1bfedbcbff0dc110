"""Lightning loggers for the run's history.csv and for W&B."""

import csv
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger, WandbLogger

from reangle.callbacks.throughput import Throughput
from reangle.experiments.config.schema import TrainerConfig
from reangle.experiments.engine.run_directory import read_csv, write_csv
from reangle.metrics import is_higher_better

COLUMNS = ("step", "seconds", "name", "value")
STEP_METRIC = "trainer/global_step"  # the key under which WandbLogger logs the step


class HistoryLogger(Logger):
    """Appends one CSV row per value. Lightning's CSVLogger would erase the file on resume."""

    name = "history"
    version = ""

    def __init__(self, path: Path, throughput: Throughput) -> None:
        super().__init__()
        self.path, self.throughput = path, throughput
        # Discard the rows after the last checkpoint: those steps are repeated.
        retained_rows = [
            list(row.values()) for row in read_csv(path) if int(row["step"]) <= throughput.steps
        ]
        write_csv(path, [COLUMNS, *retained_rows])

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing: config.yaml stores the hyperparameters."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Append `metrics` with the current step and training seconds."""
        timestamp = (self.throughput.steps, round(self.throughput.seconds, 3))
        with self.path.open("a", encoding="utf-8", newline="") as file:
            rows = ((*timestamp, name, value) for name, value in metrics.items() if name != "epoch")
            csv.writer(file).writerows(rows)


class WandbStageLogger(WandbLogger):
    """Logs one stage to the command's W&B run, and tracks each `val/NAME` as `best/NAME`.

    A summary on `val/NAME` itself would replace the scalar that a W&B sweep reads by a mapping.
    """

    def __init__(
        self, run: Any, prefix: str, history_path: Path | None, config: TrainerConfig
    ) -> None:
        super().__init__(experiment=run, prefix=prefix)
        self.monitor_modes = {config.monitor: config.monitor_mode}
        self.stage_prefix, self.history_path = prefix, history_path
        self.best_scores: dict[str, float] = {}

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing: the run's config is set once, for all stages."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log `metrics`, and the best value so far of each validation score among them."""
        best_scores = {
            _get_best_name(name): self._update_best_score(name, value)
            for name, value in metrics.items()
            if name.startswith("val/") and isinstance(value, int | float) and not math.isnan(value)
        }
        super().log_metrics({**metrics, **best_scores}, step)

    def _update_best_score(self, name: str, value: float) -> float:
        mode = self.monitor_modes.get(name)
        select_best = max if (mode == "max" if mode else is_higher_better(name)) else min
        if name not in self.best_scores:
            # W&B splits a summary's name at each unescaped dot, as in flow_delta_1.25.
            key = add_stage_prefix(_get_best_name(name), self.stage_prefix).replace(".", r"\.")
            self.experiment.define_metric(key, STEP_METRIC, summary=select_best.__name__)
            # W&B aggregates each part of a resumed run separately, so include the earlier parts.
            rows = read_csv(self.history_path) if self.history_path else []
            earlier_values = (float(row["value"]) for row in rows if row["name"] == name)
            self.best_scores[name] = select_best([value, *earlier_values])
        self.best_scores[name] = select_best(self.best_scores[name], value)
        return self.best_scores[name]


def create_wandb_loggers(
    run: Any,
    prefix: str = "",
    history_path: Path | None = None,
    config: TrainerConfig | None = None,
) -> list[Logger]:
    """Return the loggers for a W&B run, which is None if W&B is disabled.

    Stages share one run. All but the last log under `prefix`, so a sweep reads the last stage.
    `history_path` is the stage's history.csv, and `config` has its `monitor_mode`.
    """
    if run is None:
        return []
    run.define_metric("*", step_metric=STEP_METRIC)
    return [WandbStageLogger(run, prefix, history_path, config or TrainerConfig())]


def add_stage_prefix(name: str, prefix: str) -> str:
    """Return the W&B key that a logger with `prefix` uses for `name`."""
    return f"{prefix}{WandbLogger.LOGGER_JOIN_CHAR}{name}" if prefix else name


def _get_best_name(validation_name: str) -> str:
    return f"best/{validation_name.removeprefix('val/')}"
