"""Rendering of a trained avatar in a given pose, from any camera."""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np
import torch
from jaxtyping import Float32, UInt8

from reangle.body.chart import open_chart
from reangle.body.inverse_kinematics import BodyShape
from reangle.body.official_chart import load_chart
from reangle.body.open_body import open_body
from reangle.body.skeleton import Pose
from reangle.errors import ReangleError
from reangle.geometry.cameras import Camera, Pinhole
from reangle.geometry.reprojection import build_crop_camera
from reangle.inference.batching import Download, autocast_batch, choose_batch_size, upload_batch
from reangle.inference.cutouts import crop_cutout, quantize_cutout, reproject_cutout
from reangle.inference.pipeline import Pipeline
from reangle.methods.rendernet import RenderNet
from reangle.people.fitted_body import ShapedBody
from reangle.rendering.mesh import Mesh
from reangle.rendering.pose_maps import render_pose_maps
from reangle.storage import Arrays
from reangle.views import AvatarView
from reangle.weights import load_model

_SAMPLES_PER_SIDE = 2  # of a pixel, with anti-aliasing
_MAX_SUPERSAMPLED_SIZE_PX = 2048
# Its even and odd taps have equal sums, which removes the grid pattern of interleaved crops.
_INTERLEAVING_KERNEL = np.array([-1, 4, 10, 4, -1]) / 16


class _Crop(NamedTuple):
    """The network's inputs for the view from `target`."""

    inputs: Arrays
    camera: Pinhole
    target: Camera


class _PendingRender(NamedTuple):
    """The network's output for `crop`: sample `sample_index` of a batch that is being copied."""

    crop: _Crop
    download: Download
    sample_index: int

    def read_output(self) -> tuple[Float32[np.ndarray, "3 h w"], Float32[np.ndarray, "1 h w"]]:
        """Return the premultiplied image and its alpha logits."""
        images, alpha_logits = (batch.numpy() for batch in self.download.wait())
        return images[self.sample_index], alpha_logits[self.sample_index]

    def read_view(self) -> UInt8[np.ndarray, "h w 4"]:
        """Return premultiplied RGBA in the target camera."""
        return reproject_cutout(
            *crop_cutout(*self.read_output(), self.crop.camera), self.crop.target
        )


class AvatarRenderer:
    """The network of the avatar `run`, on `device`, with the Body that it was trained on.

    `assets` is the directory with the official chart, if the avatar uses that chart.
    """

    def __init__(
        self, run: Path | str, device: torch.device, assets: Path | str | None = None
    ) -> None:
        model = load_model(Path(run))
        if not isinstance(model, RenderNet):
            raise ReangleError(
                f"{run}: {type(model).__name__} is not an avatar; expected a run of `avatar` or of"
                " one of its baselines"
            )
        if not model.shape.isfinite().all():
            raise ReangleError(f"{run}: has no Body to pose; train on a capture that has joints")
        charts = open_chart(), load_chart(Path(assets) if assets else None)
        self.charts = {chart.name: chart for chart in charts}
        for name in {model.chart, model.ego_chart} - self.charts.keys():
            raise ReangleError(
                f"{run}: is in the chart `{name}`; set --assets to its training assets"
            )
        self.shaped_body = ShapedBody.from_shape(BodyShape(open_body().name, model.shape.numpy()))
        # The model stores these in tensors, and each read from a GPU would synchronise.
        self.size, self.chart, self.distance = model.size, model.chart, float(model.distance)
        self.ego_size, self.ego_chart = model.ego_size, model.ego_chart
        self.model, self.device = model.to(device), device
        self._batch_size = choose_batch_size(device, self.size)

    def render_view(
        self, mesh: Mesh, ego_inputs: Arrays, camera: Camera, antialias: bool = False
    ) -> UInt8[np.ndarray, "h w 4"]:
        """Return premultiplied RGBA of the posed Body `mesh`.

        This renders with the crop camera that training used, then reprojects to `camera`. A network
        works only at its training scale, so with `antialias` it renders four crops that are offset
        by half a pixel, which are then interleaved. An avatar without a network is supersampled.
        """
        has_network = self.model.config.has_network
        stride = _SAMPLES_PER_SIDE if antialias and has_network else 1
        size = stride * self.size
        if antialias and not has_network:
            pixel_angle = build_crop_camera(camera.position, mesh.vertices, size).pixel_angle
            size = math.ceil(_SAMPLES_PER_SIDE * size * pixel_angle / camera.pixel_angle)
            size = min(size, _MAX_SUPERSAMPLED_SIZE_PX)
        crop = self._rasterise_crop(mesh, camera, size)
        windows = [np.s_[row::stride, column::stride] for row, column in np.ndindex(stride, stride)]
        crops = (
            crop._replace(inputs=ego_inputs | {k: v[..., *window] for k, v in crop.inputs.items()})
            for window in windows
        )
        renders = list(self._run_network(crops))
        if stride == 1:
            return renders[0].read_view()
        interleaved = np.empty((size, size, 4), np.uint8)
        for window, render in zip(windows, renders, strict=True):
            interleaved[window] = quantize_cutout(*render.read_output())
        rgba = cv2.sepFilter2D(interleaved, -1, _INTERLEAVING_KERNEL, _INTERLEAVING_KERNEL)
        return reproject_cutout(rgba, crop.camera, camera)

    def render_views(
        self, requests: Iterable[tuple[Pose, Arrays, Camera]]
    ) -> Generator[UInt8[np.ndarray, "h w 4"]]:
        """Yield `render_view` for each pose with its ego inputs and camera, in batches.

        While the network runs, threads rasterise the next batch and reproject the previous one.
        """

        def build_crop(request: tuple[Pose, Arrays, Camera]) -> _Crop:
            pose, ego_inputs, camera = request
            crop = self._rasterise_crop(self.shaped_body.build_mesh(pose), camera, self.size)
            return crop._replace(inputs=ego_inputs | crop.inputs)

        with Pipeline() as pipeline:
            renders = self._run_network(pipeline.map(build_crop, requests, self._batch_size))
            yield from pipeline.map(_PendingRender.read_view, renders, self._batch_size)

    def _rasterise_crop(self, mesh: Mesh, target: Camera, size: int) -> _Crop:
        camera = build_crop_camera(target.position, mesh.vertices, size)
        pose_maps = {
            name if chart == self.chart else f"body_{name}": pose_map
            for chart in {self.chart, self.ego_chart}
            for name, pose_map in render_pose_maps(mesh, camera, self.charts[chart]).items()
        }
        return _Crop(pose_maps, camera, target)

    def _run_network(self, crops: Iterable[_Crop]) -> Iterator[_PendingRender]:
        for batch in batched(crops, self._batch_size):  # noqa: B911
            download = self._run_batch([crop.inputs for crop in batch])
            yield from (_PendingRender(crop, download, index) for index, crop in enumerate(batch))

    @torch.inference_mode()
    def _run_batch(self, samples: Sequence[Arrays]) -> Download:
        batch = {
            name: upload_batch([sample[name] for sample in samples], self.device)
            for name in samples[0]
        }
        with autocast_batch(self.device, len(samples)):
            output = self.model(cast(AvatarView, batch))
        return Download(output.image, output.alpha_logits)
