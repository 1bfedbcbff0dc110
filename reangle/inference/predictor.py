"""Single-photo inference: cropping, camera estimation, prediction and uncropping."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, UInt8

from reangle.errors import ReangleError
from reangle.formats.photos import Photo
from reangle.inference.default_turn_model import OnnxLayerNetwork
from reangle.inference.likeness import LayerNetwork, Likeness, predict_likeness
from reangle.inference.mattes import compute_person_matte
from reangle.inference.preprocessing import Subject
from reangle.io.pixels import Rgba
from reangle.starters import resolve_model_path

# On a CPU the default model runs without PyTorch, which takes seconds and 500 MB to import. So
# every module that imports it is imported where it is used.
if TYPE_CHECKING:
    import torch

    from reangle.methods.view_model import ViewModel

_GPU_DEVICE_FILES = "nvidiactl", "nvmap", "kfd", "dxg"  # CUDA, Jetson, ROCm and WSL


class Predictor:
    """A trained single-photo method: a run directory, a model file, "fast", or the default.

    A run of a user's own module needs `trust_code`, which executes the Python code stored in it.
    """

    def __init__(
        self,
        model: Path | str | None = None,
        device: str | None = None,
        *,
        trust_code: bool = False,
    ) -> None:
        self._model_path, self._trust_code = resolve_model_path(model, "turn"), trust_code
        self._device_name = device
        self._network: LayerNetwork | None
        is_cpu = device == "cpu" or (device is None and not _may_have_gpu())
        if model is None and (is_cpu or self.device.type == "cpu"):
            self._network = OnnxLayerNetwork()
        else:
            from reangle.inference.view_models import build_layer_network

            self._network = build_layer_network(self.model)

    @cached_property
    def device(self) -> "torch.device":
        """The device of `model` and of the segmenter."""
        from reangle.devices import resolve_device

        return resolve_device(self._device_name)

    @cached_property
    def model(self) -> "ViewModel":
        """The PyTorch model, in evaluation mode."""
        from reangle.inference.view_models import load_view_model

        device = self.device
        return load_view_model(self._model_path, self._trust_code).to(device)

    @property
    def predicts_mesh(self) -> bool:
        """Whether the model predicts a full 3D shape, which elevation and mesh export require."""
        return self._network is not None

    def turn(self, photo: Photo, angles: Sequence[float], elevation: float = 0.0) -> Iterator[Rgba]:
        """Yield the view at each yaw in `angles` degrees, at the photo's size, scale and position.

        If any view would extend beyond the frame, all are padded equally on opposite sides.
        """
        if not np.isfinite(angles).all():
            raise ReangleError(f"angles={angles}: expected finite degrees")
        if not abs(elevation) <= 90:
            raise ReangleError(f"elevation={elevation}: expected -90 to 90 degrees")
        subject = self._find_subject(photo)
        novel_angles = [angle for angle in angles if angle % 360 or elevation]
        height, width = subject.matte.shape
        views: Iterator[Rgba]
        if self.predicts_mesh or elevation:
            likeness = self._predict_likeness(subject)
            boxes = [likeness.compute_bounds(angle, elevation) for angle in novel_angles]
            columns, rows = _compute_padding(boxes, width, height)
            likeness = likeness.pad(columns, rows)
            views = (likeness.view(angle, elevation) for angle in novel_angles)
        else:
            from reangle.inference.uncropping import compute_mask_bounds, uncrop_prediction
            from reangle.inference.view_models import predict_views

            crop, foreground = subject.crop, subject.build_foreground()
            predictions = predict_views(self.model, subject, novel_angles, self.device)
            boxes = [compute_mask_bounds(prediction["mask"], crop) for prediction in predictions]
            columns, rows = _compute_padding(boxes, width, height)
            crop = replace(crop, left=crop.left + columns, top=crop.top + rows)
            shape = height + 2 * rows, width + 2 * columns
            views = (
                uncrop_prediction(prediction, foreground, crop, shape) for prediction in predictions
            )

        def pad_photo() -> Rgba:
            rgba = np.zeros((height + 2 * rows, width + 2 * columns, 4), np.uint8)
            window = rgba[rows : rows + height, columns : columns + width]
            np.multiply(photo.colour, subject.matte[..., None] > 0, out=window[..., :3])
            window[..., 3] = subject.matte
            return rgba

        return (next(views) if angle % 360 or elevation else pad_photo() for angle in angles)

    def likeness(self, photo: Photo) -> Likeness:
        """Reconstruct the person as a textured mesh with joints, for rendering or export."""
        return self._predict_likeness(self._find_subject(photo))

    def compute_matte(self, photo: Photo) -> UInt8[np.ndarray, "h w"]:
        """Return the person's matte, segmenting `photo` if it has no mask."""
        return compute_person_matte(photo, self._device_name)

    def _find_subject(self, photo: Photo) -> Subject:
        size = self.model.config.size if self._network is None else self._network.size
        return Subject.from_photo(photo, self.compute_matte(photo), size)

    def _predict_likeness(self, subject: Subject) -> Likeness:
        if self._network is None:
            raise ReangleError(
                f"{type(self.model).__name__} predicts only views at elevation 0; a mesh or another"
                " elevation needs a `surround` model"
            )
        return predict_likeness(self._network, subject)


def _may_have_gpu() -> bool:
    """Return whether a GPU driver may be loaded, without importing PyTorch."""
    return sys.platform == "win32" or any(Path("/dev", name).exists() for name in _GPU_DEVICE_FILES)


def _compute_padding(
    boxes: Iterable[Float[np.ndarray, "2 2"]], width: int, height: int
) -> tuple[int, int]:
    """Return the columns and rows to add on each side, so that the frame holds all `boxes`."""
    overflows = [np.maximum(-low, high - (width - 1, height - 1)) for low, high in boxes]
    columns, rows = np.ceil(np.max([(0, 0), *overflows], 0) - 0.5).astype(int).tolist()
    return columns, rows
