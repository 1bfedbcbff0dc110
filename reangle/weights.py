"""Model files: safetensors, with enough metadata to rebuild the model without the trainer."""

import dataclasses
import json
import os
import pkgutil
from pathlib import Path

import torch
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from reangle.errors import ReangleError
from reangle.formats.quantization import dequantize_state, quantize_state
from reangle.storage import write_atomically

FORMAT_VERSION = 2  # adds int8 tensors; a file without any is written as version 1
MODEL_FILE = "model.safetensors"

# A file names its architecture by one of these keys, so loading it cannot import other modules.
ARCHITECTURES = {
    "DepthNet": "reangle.methods.depth",
    "Extrapolator": "reangle.methods.extrapolation",
    "SurroundNet": "reangle.methods.surround",
    "EgoDPNet": "reangle.methods.ego_densepose",
    "EgoPoseNet": "reangle.methods.ego_pose",
    "RenderNet": "reangle.methods.rendernet",
    "EncoderDecoder": "reangle.methods.baselines",
    "AppearanceFlow": "reangle.methods.baselines",
    "TransformationGrounded": "reangle.methods.baselines",
}


def save_model(model: nn.Module, path: Path, *, quantize: bool = False) -> None:
    """Write a model's weights, with its `config` dataclass if it has one.

    With `quantize`, large tensors are stored as int8, in a quarter of the space.
    """
    version = FORMAT_VERSION if quantize else 1
    metadata = {"format_version": str(version), "architecture": type(model).__name__}
    config = getattr(model, "config", None)
    if dataclasses.is_dataclass(config) and not isinstance(config, type):
        metadata["config"] = json.dumps(dataclasses.asdict(config))
    state = quantize_state(model.state_dict()) if quantize else model.state_dict()
    state = {name: value.cpu().contiguous().clone() for name, value in state.items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(state, metadata))  # `save_file` would ignore the umask


def read_weights(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Return the tensors and metadata of a model file, or of the model in a run directory."""
    path = path / MODEL_FILE if path.is_dir() else path
    try:
        with safe_open(path, "pt") as file:
            state, metadata = {k: file.get_tensor(k) for k in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except FileNotFoundError:
        raise ReangleError(
            f"{path}: no such file; expected a finished run or its model file"
        ) from None
    except SafetensorError as error:
        raise ReangleError(f"{path}: not a safetensors model file ({error})") from None
    version = metadata.get("format_version", "")
    if not version.isdigit():
        raise ReangleError(
            f"{path}: not a reangle model (format_version={version!r}); expected a finished run"
            " or its model file"
        )
    if int(version) > FORMAT_VERSION:
        raise ReangleError(
            f"{path}: format_version={version} is too new, expected at most {FORMAT_VERSION};"
            " upgrade reangle"
        )
    return dequantize_state(state), metadata


def resolve_stage_model(run: str | os.PathLike[str], stage: str) -> Path:
    """Return the model file of `stage`. `run` is a staged run, an unstaged run or a model file."""
    path = Path(run)
    if (path / stage).is_dir():
        return path / stage / MODEL_FILE
    return path / MODEL_FILE if path.is_dir() else path


def load_model(path: Path) -> nn.Module:
    """Rebuild one of reangle's own models, in evaluation mode, without downloading anything."""
    state, metadata = read_weights(path)
    model = build_model(metadata, path)
    try:
        model.load_state_dict(state)
    except RuntimeError:
        raise ReangleError(f"{path}: its weights do not fit its config; train it again") from None
    return model


def build_model(metadata: dict[str, str], path: Path) -> nn.Module:
    """Build the architecture in `metadata`, without loading its weights. Errors name `path`."""
    name = metadata.get("architecture", "")
    if name not in ARCHITECTURES:
        raise ReangleError(
            f"{path}: architecture={name!r} is not one of reangle's own. If you trust its code,"
            " give its run to `turn`, `evaluate` or `export` with --trust-code; to build on it,"
            " import the file that adds it to reangle.weights.ARCHITECTURES in your own module"
        )
    architecture = pkgutil.resolve_name(f"{ARCHITECTURES[name]}:{name}")
    try:
        stored_config = json.loads(metadata["config"])
        config = OmegaConf.to_object(OmegaConf.merge(architecture.Config, stored_config))
    except KeyError, ValueError, OmegaConfBaseException:
        raise ReangleError(f"{path}: its config is damaged, or needs a newer reangle") from None
    return architecture(config).eval()
