"""Inference with a user's own module, rebuilt from its run directory."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch.nn.functional as F
import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from reangle.errors import ReangleError
from reangle.losses import compute_masked_l1
from reangle.methods.surround import SurroundNet
from reangle.methods.view_model import ViewModel, warp_source
from reangle.stored_code import StoredCode, build_untrusted_code_error
from reangle.user_code import import_user_file, parse_source_path
from reangle.views import Prediction, ViewPair
from reangle.weights import MODEL_FILE, build_model, read_weights

BACKGROUND_THRESHOLD = 0.05  # without a predicted mask, a pixel with no brighter channel is empty
MAX_WARP_ERROR = 0.03  # an image with a smaller mean L1 error is the source warped by its flow
_PLAIN_MODULE_KEYS = {"name", "init_args", "batch_keys"}  # `module` in a plain module's config


class UserViewModel(ViewModel):
    """Adapts the `predict` method of a user's module to `Predictor`."""

    @dataclass
    class Config:
        size: int  # image size in pixels

    def __init__(self, config: Config, module: Any) -> None:
        super().__init__()
        self.config, self.module = config, module

    def forward(self, batch: ViewPair) -> Prediction:
        name = type(self.module).__name__
        try:
            outputs = self.module.predict(self.module.on_after_batch_transfer(dict(batch), 0))
        except KeyError as error:
            if str(error).strip("'") not in ViewPair.__annotations__.keys() - batch.keys():
                raise
            raise ReangleError(
                f"{name}.predict: reads batch[{error}]; a photo has only {', '.join(batch)}"
            ) from None
        if "image" not in outputs:
            raise ReangleError(f"{name}.predict: returns {', '.join(outputs)}; expected an image")
        image = outputs["image"].float().clamp(0, 1)
        mask = outputs.get("mask", image.amax(1, keepdim=True) > BACKGROUND_THRESHOLD)
        prediction: Prediction = {"image": image, "mask": (mask.float() > 0.5).float()}
        # A flow replaces the image at the photo's resolution, which would discard any refinement.
        if "flow" in outputs and image.shape == batch["source_image"].shape:
            warped = warp_source(batch, flow := outputs["flow"].float())
            interior = -F.max_pool2d(-prediction["mask"], 3, 1, 1)  # the outline may fade to black
            if compute_masked_l1(warped, image, interior) < MAX_WARP_ERROR:
                prediction["flow"] = flow
        return prediction


@dataclass(frozen=True)
class UserRun:
    """The last stage of a run whose `module.name` is a class in a user's file."""

    directory: Path
    class_name: str  # FILE.py:Class
    config: dict[str, Any]  # config.yaml
    record: dict[str, Any]  # run.json

    @classmethod
    def find(cls, path: Path) -> Self | None:
        """Return the user's run at `path`, a run or its model file, if any. Executes nothing."""
        directory = path.parent if path.name == MODEL_FILE else path
        if not all((directory / name).is_file() for name in ("run.json", MODEL_FILE)):
            return None
        try:
            record = json.loads((directory / "run.json").read_bytes())
            if stages := record.get("stages"):
                directory /= Path(stages[-1]).name
                record = json.loads((directory / "run.json").read_bytes())
            config: Any = OmegaConf.to_container(OmegaConf.load(directory / "config.yaml"))
            class_name = str(config["module"]["name"])
        except OSError, ValueError, KeyError, TypeError, AttributeError, yaml.YAMLError:
            return None  # a built-in model needs only its model file
        return cls(directory, class_name, config, record) if parse_source_path(class_name) else None

    def require_loadable(self, trust_code: bool) -> None:
        """Raise if the run's module cannot predict from a photo, or `trust_code` is false."""
        if self.config["module"].keys() == _PLAIN_MODULE_KEYS:
            raise ReangleError(
                f"{self.directory}: {self.class_name} is a plain LightningModule, whose steps read"
                " labels; a photo needs a MethodModule, with `predict`"
            ) from None
        if not trust_code:
            raise build_untrusted_code_error(self.directory, self.class_name) from None

    def load_view_model(self) -> ViewModel:
        """Execute the run's code, and return its trained model in evaluation mode."""
        code = StoredCode.read(self.directory)
        code.import_files()
        module = self._build_module(code.resolve_class_name("module", self.class_name))
        try:
            module.model.load_state_dict(read_weights(self.directory)[0])
        except RuntimeError:
            raise ReangleError(
                f"{self.directory / MODEL_FILE}: does not fit {self.class_name}; restore the code"
                " that it was trained with"
            ) from None
        if isinstance(module.model, SurroundNet):
            return module.model.eval()
        size = code.image_size or self.config.get("data", {}).get("size")
        if not isinstance(size, int):
            raise ReangleError(
                f"{self.directory}: records no image size; expected data.size, or a code snapshot"
                " of a run whose samples have a source_image"
            )
        return UserViewModel(UserViewModel.Config(size), module).eval()

    def _build_module(self, name: str) -> Any:
        file, class_name = parse_source_path(name), name.rpartition(":")[2]
        if file is None or not file.is_file():
            raise ReangleError(f"{self.directory}: stores no code, and {file} is missing")
        module_class: Any = getattr(import_user_file(file.resolve()), class_name, None)
        if not (hasattr(module_class, "Config") and hasattr(module_class, "predict")):
            raise ReangleError(f"{file}: has no class {class_name} that derives from MethodModule")
        values = {key: value for key, value in self.config["module"].items() if key != "name"}
        try:
            config = OmegaConf.to_object(OmegaConf.merge(module_class.Config, values))
        except OmegaConfBaseException as error:
            raise ReangleError(
                f"{self.directory}: module.{error.full_key} does not fit {class_name}.Config"
            ) from None
        upstream = {
            stage: build_model(entry["model"], Path(entry["run"]))
            for stage, entry in self.record.get("upstream", {}).items()
        }
        return module_class(config, upstream)
