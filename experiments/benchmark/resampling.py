"""Run a method at its own resolution on a test set's inputs, with the labels withheld."""

from collections.abc import Callable, Mapping
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import default_collate

from reangle.datamodules.base import SampleDataModule
from reangle.errors import ReangleError
from reangle.geometry.masks import fill_outside_mask
from reangle.views import resize_source_view

Predict = Callable[[Any], Mapping[str, Any]]

_VIEW_INPUTS = ("index", "source_image", "source_mask", "intrinsics", "distance", "transform", "up")
_AVATAR_LABELS = ("image", "mask", "face", "face_visible", "checksum")


def predict_views(predict: Predict, size: int, batch: Any) -> dict[str, Any]:
    """Call `predict` on the source view at `size` pixels, and resize its outputs to the batch's."""
    test_size = batch["source_mask"].shape[-1]
    resized: Any = resize_source_view(batch, size)
    prediction = _call_on_inputs(predict, {k: resized[k] for k in _VIEW_INPUTS if k in resized})
    if size == test_size:
        return prediction
    if "depth" in prediction:  # or interpolation would blend in the background's zeros
        prediction["depth"] = fill_outside_mask(prediction["depth"], resized["source_mask"])
    for key in prediction.keys() & {"image", "mask", "flow", "depth"}:
        prediction[key] = _resize_bilinear(prediction[key], test_size)
    if "flow" in prediction:
        prediction["flow"] = prediction["flow"] * test_size / size
    if "mask" in prediction:
        prediction["mask"] = (prediction["mask"] > 0.5).float()
    return prediction


def predict_frames(predict: Predict, size: int, batch: Any) -> dict[str, Any]:
    """Call `predict` on the frame at `size` pixels, and resize its labels to the batch's size."""
    test_size, image = batch["image"].shape[-1], _resize_bilinear(batch["image"], size)
    prediction = _call_on_inputs(predict, {"index": batch["index"], "image": image.round().byte()})
    if "parts" in prediction:  # UV is discontinuous between parts, so neither is interpolated
        parts, uv = (
            F.interpolate(planes, test_size, mode="nearest-exact")
            for planes in (prediction["parts"][:, None].float(), prediction["uv"])
        )
        prediction |= {"parts": parts[:, 0].byte(), "uv": uv}
    return prediction


def predict_avatars(predict: Predict, data: SampleDataModule, batch: Any) -> dict[str, Any]:
    """Call `predict` on the same samples of `data`, and resize its images to the batch's size.

    `data` has the method's own crop size and ego network.
    """
    samples = default_collate([data.sample("test", index) for index in batch["index"].tolist()])
    device, test_size = batch["image"].device, batch["image"].shape[-1]
    inputs = {key: value.to(device) for key, value in samples.items() if key not in _AVATAR_LABELS}
    avatars = _call_on_inputs(predict, inputs | {"index": batch["index"]})
    return {protocol: _resize_bilinear(rgba, test_size) for protocol, rgba in avatars.items()}


def _call_on_inputs(predict: Predict, inputs: dict[str, Tensor]) -> dict[str, Any]:
    try:
        return dict(predict(inputs))
    except KeyError as error:
        if not isinstance(key := next(iter(error.args), None), str) or key in inputs:
            raise
        raise ReangleError(
            f"the method reads {key}, but the test set's inputs are only {', '.join(inputs)}"
        ) from error


def _resize_bilinear(planes: Tensor, size: int) -> Tensor:
    return F.interpolate(planes.float(), size, mode="bilinear", antialias=True)
