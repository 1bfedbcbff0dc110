"""Load a run, a model file or stored predictions as a module that a test set can score."""

import json
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from reangle.datamodules.capture import CaptureDataModule
from reangle.errors import ReangleError
from reangle.experiments.benchmark import resampling
from reangle.experiments.benchmark.external import build_stored_module
from reangle.experiments.config.benchmark_file import CAPTURE, FISHEYE, VIEWS
from reangle.experiments.config.schema import Experiment
from reangle.experiments.config.sources import flatten_config
from reangle.experiments.engine.builders import (
    build_data,
    build_module,
    load_state,
    rebuild_upstream,
)
from reangle.experiments.engine.run_directory import RunDirectory, hash_file
from reangle.experiments.engine.stored_config import load_stored_experiment
from reangle.lightning_modules.base import MethodModule
from reangle.lightning_modules.ego import EgoDPModule, EgoPoseModule
from reangle.methods.ego_densepose import EgoDPNet
from reangle.methods.ego_pose import EgoPoseNet
from reangle.methods.view_model import ViewModel
from reangle.starters import FAST_MODEL, resolve_model_path
from reangle.stored_code import StoredCode
from reangle.weights import MODEL_FILE, load_model, read_weights

DEFAULT_MODEL = "default"
# The task that a run of each built-in DataModule is trained for.
_TASKS_BY_DATA = {
    **dict.fromkeys(("views", "rgbd", "capture_pairs"), VIEWS),
    **dict.fromkeys(("fisheye", "densepose_photos"), FISHEYE),
    "capture": CAPTURE,
}
_AVATAR_METHOD_KEYS = ("size", "ego", "ego_size", "ego_model")


@dataclass(frozen=True)
class Entry:
    """One method to score: a training run, a model file or a directory of predictions."""

    name: str
    path: Path
    run: RunDirectory | None = None
    run_config: Experiment | None = None  # of the last stage of `run`
    trust_code: bool = False

    @classmethod
    def open(cls, source: str | os.PathLike[str], test: Experiment, trust_code: bool) -> Entry:
        """Validate `source` for the test set's config `test`."""
        task = test.data["name"]
        if isinstance(source, str) and source in (FAST_MODEL, DEFAULT_MODEL):
            if task == CAPTURE:
                raise ReangleError(f"{source}: avatars have no starter weights; expected a run")
            model = None if source == DEFAULT_MODEL else source
            return cls(source, resolve_model_path(model, "turn" if task == VIEWS else "ego"))
        path = Path(source).expanduser().resolve()
        if not path.exists():
            raise ReangleError(
                f"{source}: no such file or directory; expected a run, a model file, a directory"
                f" of predictions, {FAST_MODEL} or {DEFAULT_MODEL}"
            )
        if path.is_file():
            return cls(path.parent.name if path.name == MODEL_FILE else path.stem, path)
        if not (run := RunDirectory(path)).exists():
            return cls(path.name, path)
        if "benchmark" in run.record or "predictions" in run.record:
            raise ReangleError(f"{source}: holds only scores; give the run or the predictions")
        if not run.stages[-1].record.get("finished"):
            raise ReangleError(f"{source}: has not finished training; repeat its command first")
        config = load_stored_experiment(run.stages[-1], [], trust_code=trust_code)
        if _TASKS_BY_DATA.get(config.data["name"], task) != task:
            raise ReangleError(
                f"{source}: data.name={config.data['name']}; {test.name} expects a run on {task}"
            )
        if task == CAPTURE:
            _require_same_capture(path, config, test)
        return cls(run.record["name"], path, run, config, trust_code)

    def build_module(self, test: Experiment) -> MethodModule:
        """Build a module whose `predict` maps a batch of `test` to outputs of the same size."""
        if self.run is None or self.run_config is None:
            if self.path.is_dir():
                return build_stored_module(test, self.path)
            return _build_model_module(load_model(self.path), test, self.path)
        stage, config = self.run.stages[-1], self.run_config
        if self.trust_code:  # opening a later entry replaces the modules of the same names
            StoredCode.read(stage.path).import_files()
        module = build_module(config, rebuild_upstream(stage.record))
        if not isinstance(module, MethodModule):  # its steps read labels, and it has no `predict`
            raise ReangleError(
                f"{self.path}: {type(module).__name__} is not a MethodModule; score its predictions"
                " from the inputs that --export writes"
            )
        load_state(module.saved_model, read_weights(stage.model)[0], stage.model)
        if module.default_init_path is not None:  # a fine-tuning module predicts only depth
            return _build_model_module(module.model, test, self.path)
        size = config.data.get("size")
        if test.data["name"] != CAPTURE:
            return _adapt_resolution(module, test, size if isinstance(size, int) else None)
        data_config = test.data | {key: config.data[key] for key in _AVATAR_METHOD_KEYS}
        data = build_data(replace(config, data=data_config))
        assert isinstance(data, CaptureDataModule)
        data.training_config = config.data  # format-1 and users' models record no camera positions
        data.require_held_out_cameras(None)
        data.build_caches()
        return _replace_predict(module, resampling.predict_avatars, data)

    def write_description(self, output: RunDirectory) -> None:
        """Write the method's config and training record to `output`, without weights or scores."""
        if self.run is not None:
            output.copy_from(self.run, "config.yaml", "history.csv", "run.json")
            for stage, copy in zip(self.run.stages, output.stages, strict=True):
                copy.copy_from(stage, "config.yaml", "history.csv", "run.json")
            return
        module: dict[str, Any] = {"name": "predictions", "folder": str(self.path)}
        if self.path.is_file():
            metadata = read_weights(self.path)[1]
            module = {
                "name": metadata["architecture"],
                "model": json.loads(metadata["config"]),
                "sha256": hash_file(self.path),
            }
        output.write_config({"name": self.name, "module": module})
        output.update_record(name=self.name, finished=True)


def _require_same_capture(path: Path, config: Experiment, test: Experiment) -> None:
    """Raise unless the avatar was trained on the test set's person."""
    trained, expected = (
        flatten_config({"assets": experiment.assets, "data": experiment.data})
        for experiment in (config, test)
    )
    for key, value in expected.items():
        is_capture_key = key.startswith(("assets", "data.name", "data.folder", "data.studio."))
        if is_capture_key and trained.get(key) != value:
            raise ReangleError(
                f"{path}: {key}={trained.get(key)}; {test.name} expects an avatar of its own"
                f" capture, trained with {key}={json.dumps(value)}"
            )


def _build_model_module(model: nn.Module, test: Experiment, path: Path) -> MethodModule:
    task = test.data["name"]
    module: Any
    if task == VIEWS and isinstance(model, ViewModel):
        module = MethodModule(MethodModule.Config(), {})
    elif task == FISHEYE and isinstance(model, EgoPoseNet):
        module = EgoPoseModule(EgoPoseModule.Config(model=model.config), {})
    elif task == FISHEYE and isinstance(model, EgoDPNet):
        module = EgoDPModule(EgoDPModule.Config(model=model.config), {})
    else:
        expected = "an avatar's run directory" if task == CAPTURE else f"a model for {task} data"
        raise ReangleError(f"{path}: is a {type(model).__name__}; {test.name} expects {expected}")
    module.model = model
    size = module.model.config.size if task == VIEWS else module.densepose_net.size
    return _adapt_resolution(module, test, size)


def _adapt_resolution(module: MethodModule, test: Experiment, size: int | None) -> MethodModule:
    is_views = test.data["name"] == VIEWS
    adapter = resampling.predict_views if is_views else resampling.predict_frames
    return _replace_predict(module, adapter, size or test.data["size"])


def _replace_predict(module: MethodModule, adapter: Any, argument: Any) -> MethodModule:
    """Wrap `predict` on the instance, which keeps the module's own hooks, metrics and panels."""
    module.predict = partial(adapter, module.predict, argument)  # type: ignore[method-assign]
    return module
