"""Egocentric inference: remap a frame to the model's lens, predict, and remap the labels back."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Float32, UInt8
from torch import Tensor, nn

from reangle.body.chart import OPEN_CHART, open_chart
from reangle.body.markers import Markers
from reangle.body.tracking import Observation
from reangle.devices import resolve_device
from reangle.errors import ReangleError
from reangle.formats.calibration import read_calibration
from reangle.formats.iuv import IUV
from reangle.geometry.fisheye import Fisheye, model_lens
from reangle.geometry.remapping import Remapping, adapt_to_frame_size
from reangle.geometry.rotations import axis_angle_to_matrix
from reangle.inference.batching import Download, autocast_batch, choose_batch_size, upload_batch
from reangle.inference.ego_cells import decode_cells
from reangle.inference.pipeline import Pipeline
from reangle.inference.upsampling import sample_iuv
from reangle.io.frames import Frame
from reangle.methods.ego_densepose import EgoDPNet
from reangle.methods.ego_pose import EgoPoseNet
from reangle.starters import resolve_model_path
from reangle.weights import load_model

FACE_SIDES = ("bottom", "right", "top", "left")  # in 90-degree steps about the optical axis
OBSERVATION_GRID_SIZE = 32  # side of the grid of surface points passed to the tracker, in cells
_MAX_BATCH_FRAME_PIXELS = 32 << 20  # of the decoded frames in a batch, which stay in memory


@dataclass(frozen=True)
class EgoResult:
    """The network's outputs for one frame."""

    joints: Float[np.ndarray, "15 3"] | None  # metres, in the camera's frame; None from Ego-DPNet
    chart: str  # the name of the UV chart
    maps: Float[Tensor, "1 73 h w"]  # a foreground logit, then 24 each of part logits, U and V
    remapping: Remapping  # from the frame's lens to the model's
    network_input: UInt8[np.ndarray, "size size 3"]  # the frame in the model's lens

    @property
    def lens(self) -> Fisheye:
        """The calibration, adapted to the frame's size."""
        return self.remapping.source

    def get_map_array(self) -> Float32[np.ndarray, "h w 73"]:
        """Return `maps` in channels-last layout."""
        return np.ascontiguousarray(self.maps.numpy()[0].transpose(1, 2, 0))

    def iuv(self) -> IUV:
        """Return the part and UV labels at the frame's resolution."""
        labels = sample_iuv(self.get_map_array(), self.remapping.projected_pixels)
        return IUV(labels[0], labels[1:], self.chart)

    def sighting(self) -> Observation:
        """Return the input of a `BodyTracker`, with surface points only for the open chart."""
        if self.joints is None:
            raise ReangleError("model: has no joints; expected a run of `pose`, not `densepose`")
        if self.chart != OPEN_CHART:
            return Observation.from_joints(self.joints)
        parts, uv, confidence = decode_cells(self.get_map_array(), OBSERVATION_GRID_SIZE)
        lens, chart = model_lens(OBSERVATION_GRID_SIZE), open_chart()
        visible = (parts > 0) & lens.compute_valid_mask()
        faces, barycentrics = chart.locate(parts[visible], uv[:, visible])
        # Errors within a part are correlated, so weights are normalised by the part's cell count.
        cell_counts = np.bincount(parts[visible])[parts[visible]]
        weights = np.sqrt(confidence[visible] / (cell_counts + 2))
        surface = Markers.from_vertices(
            chart.body, chart.faces[faces, barycentrics.argmax(1)], weights
        )
        rays = np.dstack(lens.get_pixel_rays())[visible] @ self.remapping.rotation
        return Observation(self.joints, surface, rays)


class _RemappedImage(NamedTuple):
    remapping: Remapping
    pixels: UInt8[np.ndarray, "size size 3"]


class EgoPredictor:
    """A trained `densepose` or `pose` model, or the starter weights, for one calibrated lens.

    `model` is a run, a model file, a loaded network, "fast" for the small starter weights, or None
    for the default ones. `fit` is "resize", "crop" or "crop-resize": how frames whose size differs
    from the calibration's were produced. `face` is the side of the frame with the wearer's face.
    """

    def __init__(
        self,
        calibration: Fisheye | Path | str,
        model: Path | str | nn.Module | None = None,
        device: str | None = None,
        fit: str | None = None,
        face: str = "bottom",
    ) -> None:
        if face not in FACE_SIDES:
            raise ReangleError(f"face={face}: expected one of {', '.join(FACE_SIDES)}")
        self.lens = (
            calibration if isinstance(calibration, Fisheye) else read_calibration(calibration)
        )
        self.device = resolve_device(device)
        self.uses_default_model = model is None
        if isinstance(model, nn.Module):
            self.model = self._prepare_network(model, type(model).__name__)
        elif model is not None:
            self.model = self._prepare_network(load_model(resolve_model_path(model, "ego")), model)
        self._fit_mode, self._face_side = fit, face
        self._rotation = axis_angle_to_matrix((0, 0, FACE_SIDES.index(face) * np.pi / 2))
        self._remapping: Remapping | None = None

    def replace_model(self, network: nn.Module) -> "EgoPredictor":
        """Return a predictor that runs `network` with this one's lens, device and options."""
        return EgoPredictor(self.lens, network, str(self.device), self._fit_mode, self._face_side)

    @cached_property
    def model(self) -> EgoDPNet | EgoPoseNet:
        """The default weights load on first use, because an avatar substitutes its own."""
        path = resolve_model_path(None, "ego")
        with torch.inference_mode(False):
            return self._prepare_network(load_model(path), path)

    def _prepare_network(self, network: nn.Module, source: Path | str) -> EgoDPNet | EgoPoseNet:
        if not isinstance(network, EgoDPNet | EgoPoseNet):
            raise ReangleError(
                f"{source}: {type(network).__name__} does not accept fisheye frames; expected a"
                " `densepose` or `pose` run"
            )
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def _densepose_network(self) -> EgoDPNet:
        return self.model.dense if isinstance(self.model, EgoPoseNet) else self.model

    # The network stores these two in a tensor, and each read from a GPU would synchronise.
    @cached_property
    def chart(self) -> str:
        return self._densepose_network.chart

    @cached_property
    def _input_size(self) -> int:
        return self._densepose_network.size

    @property
    def predicts_joints(self) -> bool:
        return isinstance(self.model, EgoPoseNet)

    def __call__(self, image: UInt8[np.ndarray, "h w 3"]) -> EgoResult:
        """Predict the labels of an RGB frame, and its joints if the model has a pose head."""
        return self._predict_batch([self._remap_image(image)])[0]

    def predict_frame(self, frame: Frame) -> EgoResult:
        """Predict on `frame.image`. Errors name `frame.source_path`."""
        return self._predict_batch([self._remap_frame(frame)])[0]

    def predict_frames(self, frames: Iterable[Frame]) -> Generator[tuple[Frame, EgoResult]]:
        """Yield each frame with its result, in batches. Threads read and remap the next batch."""
        batch_size = min(
            choose_batch_size(self.device, self._input_size),
            max(_MAX_BATCH_FRAME_PIXELS // (self.lens.width * self.lens.height), 1),
        )
        with Pipeline() as pipeline:
            remapped = pipeline.map(
                lambda frame: (frame, self._remap_frame(frame)),
                pipeline.prefetch(frames, batch_size),
                batch_size,
                is_sequential=True,
            )
            for batch in batched(remapped, batch_size):  # noqa: B911
                batch_frames, images = zip(*batch, strict=True)
                yield from zip(batch_frames, self._predict_batch(images), strict=True)

    def _remap_frame(self, frame: Frame) -> _RemappedImage:
        try:
            return self._remap_image(frame.image)
        except ReangleError as error:
            raise ReangleError(f"{frame.source_path}: {error}") from None

    def _remap_image(self, image: UInt8[np.ndarray, "h w 3"]) -> _RemappedImage:
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise ReangleError(
                f"image is {image.dtype} of shape {image.shape}: expected non-empty uint8 RGB"
            )
        remapping = self._get_remapping(image.shape[1], image.shape[0])
        return _RemappedImage(remapping, remapping.remap_image(image))

    @torch.inference_mode()
    def _predict_batch(self, images: Sequence[_RemappedImage]) -> list[EgoResult]:
        batch = upload_batch([image.pixels for image in images], self.device)
        with autocast_batch(self.device, len(images)):
            outputs = self.model(batch.permute(0, 3, 1, 2))
        maps = self._densepose_network.predict_maps(outputs.features.float())
        maps = maps.contiguous(memory_format=torch.channels_last)
        maps, *joints = Download(maps, *([outputs.joints] if self.predicts_joints else [])).wait()
        frame_joints = joints[0].numpy() @ self._rotation if joints else [None] * len(images)
        return [
            EgoResult(frame_joints[index], self.chart, maps[index : index + 1], *image)
            for index, image in enumerate(images)
        ]

    def _get_remapping(self, width: int, height: int) -> Remapping:
        remapping = self._remapping
        if remapping is None or (remapping.source.width, remapping.source.height) != (
            width,
            height,
        ):
            lens = adapt_to_frame_size(self.lens, width, height, self._fit_mode)
            remapping = self._remapping = Remapping(
                lens, model_lens(self._input_size), self._rotation
            )
        return remapping
