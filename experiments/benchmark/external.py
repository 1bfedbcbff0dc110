"""The files that another tool reads and writes to take part in a benchmark."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from jaxtyping import Float
from torch import Tensor, nn

from reangle.body.chart import open_chart
from reangle.body.mo2cap2 import MO2CAP2_INDICES
from reangle.captures.cropping import PersonCropper
from reangle.errors import ReangleError
from reangle.experiments.config.benchmark_file import CAPTURE, FISHEYE, Benchmark
from reangle.experiments.config.compose import resolve_section
from reangle.experiments.config.schema import Experiment
from reangle.experiments.engine.run_directory import write_text
from reangle.experiments.exchange import export
from reangle.formats.iuv import IUV, write_iuv
from reangle.geometry.fisheye import FIELD_OF_VIEW_DEG
from reangle.io.images import write_png
from reangle.io.validation import ARCHIVE_ERRORS
from reangle.lightning_modules.base import MethodModule
from reangle.lightning_modules.predictions import StoredPredictions
from reangle.metrics.avatars import GIVEN_POSE, score_avatars
from reangle.metrics.ego import score_frames
from reangle.visualization.panels import visualise_avatars, visualise_frames

POSES_FILE = "poses.npz"
# The equal-area lens in OpenCV's model: the Taylor series of 2 sin(θ / 2) / θ, after its 1.
_EQUISOLID_COEFFICIENTS = [-1 / 24, 1 / 1920, -1 / 322_560, 1 / 92_897_280]


def write_inputs(benchmark: Benchmark, data: Any, output_directory: Path) -> None:
    """Write the test inputs of `benchmark`, whose DataModule is `data`, without their labels."""
    if benchmark.task == FISHEYE:
        _write_frames(data, output_directory)
    elif benchmark.task == CAPTURE:
        _write_target_poses(data, output_directory)
    else:
        values = benchmark.data_values | {"data.workers": data.workers}
        overrides = [f"{key}={json.dumps(value)}" for key, value in values.items()]
        export("edn", output_directory, overrides)  # any single-photo preset gives the same inputs


def build_stored_module(experiment: Experiment, directory: Path) -> MethodModule:
    """Build the module that reads the predictions in `directory`, for the data of `experiment`."""
    config = replace(resolve_section(experiment, "module")[1], folder=str(directory))
    if experiment.data["name"] == FISHEYE:
        return _StoredJoints(config, experiment.data["test_samples"])
    return (_StoredAvatars if experiment.data["name"] == CAPTURE else StoredPredictions)(config, {})


class _StoredJoints(MethodModule):
    """Reads each sample's joints from one array, as `reangle pose` writes it."""

    def __init__(self, config: StoredPredictions.Config, sample_count: int) -> None:
        super().__init__(config, {})
        self.model = nn.Identity()
        self.joints = _read_joints(Path(config.folder, POSES_FILE), sample_count)

    def predict(self, batch: Any) -> Mapping[str, Any]:
        return {"joints": self.joints[batch["index"].cpu()].to(self.device)}

    def scores(self, batch: Any, prediction: Any) -> dict[str, Tensor]:
        return score_frames(batch, prediction, open_chart())

    def pictures(self, batch: Any, prediction: Any) -> dict[str, Tensor]:
        return visualise_frames(batch, prediction, open_chart())


class _StoredAvatars(StoredPredictions):
    """Reads one RGBA image for each sample, and scores it under the given-pose protocol."""

    def predict(self, batch: Any) -> Any:
        view = super().predict({"index": batch["index"], "source_image": batch["image"]})
        return {GIVEN_POSE: torch.cat([view["image"], view["mask"]], 1)}

    def scores(self, batch: Any, prediction: Any) -> dict[str, Tensor]:
        return score_avatars(batch, prediction)

    def image_pairs(self, batch: Any, prediction: Any) -> dict[str, tuple[Tensor, Tensor]]:
        return {f"_{GIVEN_POSE}": (prediction[GIVEN_POSE][:, :3], batch["image"] / 255)}

    def pictures(self, batch: Any, prediction: Any) -> dict[str, Tensor]:
        return visualise_avatars(batch, prediction)


def _read_joints(path: Path, sample_count: int) -> Float[Tensor, "samples 15 3"]:
    shape = (sample_count, len(MO2CAP2_INDICES), 3)
    try:
        with np.load(path) as file:
            joints = file["joints"].astype(np.float32)
    except (*ARCHIVE_ERRORS, KeyError, TypeError):
        raise ReangleError(f"{path}: missing or unreadable; expected an array `joints`") from None
    if joints.shape != shape:
        raise ReangleError(f"{path}: joints has shape {joints.shape}; expected {shape}")
    # A mean ignores NaN scores, so omitting difficult frames would improve it.
    if not (is_finite := np.isfinite(joints).all((1, 2))).all():
        raise ReangleError(f"{path}: joints[{is_finite.argmin()}] is not finite; expected metres")
    return torch.from_numpy(joints)


def _write_frames(data: Any, output_directory: Path) -> None:
    for index in data.get_evaluation_indices("test"):
        image = data.sample("test", index)["image"].permute(1, 2, 0).numpy()
        write_png(output_directory / "images" / f"{index:06d}.png", image)
    size = data.config.size
    focal, centre = float(size / 4 / np.sin(np.radians(FIELD_OF_VIEW_DEG) / 4)), (size - 1) / 2
    calibration = {
        "resolution": [size, size],
        "camera_matrix": [focal, 0, centre, 0, focal, centre, 0, 0, 1],
        "dist_coeffs": _EQUISOLID_COEFFICIENTS,
    }
    write_text(output_directory / "calibration.yaml", yaml.safe_dump(calibration))


def _write_target_poses(data: Any, output_directory: Path) -> None:
    samples = {}
    croppers = {name: PersonCropper(data.capture, name) for name in data.cameras["test"]}
    for index in data.get_evaluation_indices("test"):
        sample, (name, frame) = data.sample("test", index), data.views["test"][index]
        pose = IUV(sample["parts"].numpy(), sample["uv"].numpy(), data.chart)
        write_iuv(output_directory / "poses" / f"{index:06d}_IUV.png", pose)
        camera = croppers[name].build_camera(frame, data.config.size)
        samples[f"{index:06d}"] = {
            "camera": name,
            "frame": frame,
            "intrinsics": camera.intrinsics.tolist(),
            "world_to_camera": camera.world_to_camera.tolist(),
        }
    training_frames = {name: data.frame_indices[name]["train"] for name in data.cameras["train"]}
    document = {"format_version": 1, "samples": samples, "training_frames": training_frames}
    write_text(output_directory / "cameras.json", json.dumps(document))
