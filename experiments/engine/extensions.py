"""The callbacks, loggers and profiler that a config adds to training.

Building them imports the class paths in the config, so only training may use this module.
"""

import inspect
from pathlib import Path

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger
from pytorch_lightning.profilers import AdvancedProfiler, Profiler, PyTorchProfiler, SimpleProfiler

from reangle.experiments.config.schema import Experiment, TrainerConfig
from reangle.experiments.config.sources import flatten_config
from reangle.lightning_modules.arguments import import_class, instantiate_class, resolve_class_file

_PROFILERS = {"simple": SimpleProfiler, "advanced": AdvancedProfiler, "pytorch": PyTorchProfiler}


def build_callbacks(config: TrainerConfig) -> list[pl.Callback]:
    """Build `trainer.callbacks`."""
    key, callbacks = "trainer.callbacks", []
    for entry in config.callbacks:
        callback_class = import_class(key, entry["class_path"], pl.Callback)
        callbacks.append(instantiate_class(key, callback_class, **entry.get("init_args", {})))
    return callbacks


def build_loggers(config: TrainerConfig, run_directory: Path) -> list[Logger]:
    """Build `trainer.loggers`. A logger's `save_dir` defaults to `run_directory`."""
    key, loggers = "trainer.loggers", []
    for entry in config.loggers:
        logger_class = import_class(key, entry["class_path"], Logger)
        init_args = dict(entry.get("init_args", {}))
        if "save_dir" in inspect.signature(logger_class).parameters:
            init_args.setdefault("save_dir", str(run_directory))
        loggers.append(instantiate_class(key, logger_class, **init_args))
    return loggers


def build_profiler(config: TrainerConfig, run_directory: Path) -> Profiler | None:
    """Build `trainer.profiler`, which writes its reports to `run_directory/profile`."""
    if config.profiler is None:
        return None
    return _PROFILERS[config.profiler](run_directory / "profile", config.profiler)


def import_class_files(experiment: Experiment) -> dict[str, Path]:
    """Import the user's files that define the optimiser, callbacks and loggers; return them by key.

    A missing file is omitted: building its class reports it.
    """
    optimizer_path = flatten_config(experiment.module).get("optimizer.class_path", "")
    class_paths = {"module.optimizer": optimizer_path} | {
        f"trainer.{key}.{index}": entry["class_path"]
        for key in ("callbacks", "loggers")
        for index, entry in enumerate(getattr(experiment.trainer, key))
    }
    files = {}
    for key, class_path in class_paths.items():
        if (file := resolve_class_file(class_path)) and file.is_file():
            import_class(f"{key}.class_path", class_path, object)
            files[key] = file
    return files
