"""Surround: one forward pass predicts the full shape and occluded colours; views are rendered."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from reangle.body.skeleton import JOINTS
from reangle.errors import ReangleError
from reangle.geometry.cameras import Pinhole
from reangle.geometry.flow import fill_flow, project_depth
from reangle.geometry.masks import fill_outside_mask
from reangle.methods.depth import build_encoder_input, to_metric_depth
from reangle.methods.surround_colour import (
    FullResolutionColourHead,
    HalfResolutionColourHead,
    convert_to_uint8,
)
from reangle.methods.surround_joints import decode_joints
from reangle.methods.surround_outputs import LayerTensors, SurroundOutput, compute_layer_tensors
from reangle.methods.view_model import ViewModel, compute_frame_width, encode_view
from reangle.networks.attention import GridAttention
from reangle.networks.joint_head import JointHead, JointOutput
from reangle.networks.layers import crop_to_match
from reangle.networks.unet import UNet
from reangle.rendering.textured_mesh import Layers, TexturedMesh
from reangle.views import Prediction, ViewPair

HEAD_TYPES = ("light", "full")
TYPICAL_CAMERA = (0.45, 0.0, 0.5, 0.0, 0.0)  # see `encode_camera`
CAMERA_HEAD_WIDTH = 256


class SurroundNet(ViewModel):
    """Predicts four layers of depth and colour from one image, and renders them as a mesh."""

    @dataclass
    class Config:
        size: int = 128  # image size in pixels
        backbone: str = "mobilenetv3_small_100.lamb_in1k"  # a timm ViT, or a model with five scales
        # decoder channels at strides 2 to 32
        widths: list[int] = field(default_factory=lambda: [16, 24, 48, 64, 96])
        attention: int = 2  # self-attention layers at stride 16
        painter: int = 16  # channels of the colour head
        # "full" predicts colours at full resolution, the camera's pitch and roll, and 24 joints.
        heads: str = "light"

        def __post_init__(self) -> None:
            if self.heads not in HEAD_TYPES:
                raise ReangleError(f"module.model.heads={self.heads}: expected light or full")

    painter: HalfResolutionColourHead | FullResolutionColourHead
    typical_camera: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        context = GridAttention(config.widths[3], -(-config.size // 16), config.attention)
        self.net = UNet(config.backbone, 4, 5, config.widths, context)
        self.register_buffer("typical_camera", torch.tensor(TYPICAL_CAMERA), persistent=False)
        if config.heads == "light":
            self.painter = HalfResolutionColourHead(config.widths[0], config.painter)
            return
        channels = self.net.encoder.channel_counts[3]
        self.painter = FullResolutionColourHead(config.widths[0], config.painter)
        self.joint_head = JointHead(channels, len(JOINTS))
        self.camera_head = nn.Sequential(
            nn.Linear(channels, CAMERA_HEAD_WIDTH),
            nn.GELU(),
            nn.Linear(CAMERA_HEAD_WIDTH, len(TYPICAL_CAMERA)),
        )

    def predict_output(self, batch: ViewPair, colour_count: int | None = None) -> SurroundOutput:
        """Run the network. Given `colour_count`, predict colours for only that many samples."""
        mask = batch["source_mask"]
        levels = self.net.encoder(build_encoder_input(batch))
        features = self.net.decode_features(levels)
        shape = crop_to_match(self.net.head(features), mask).contiguous()
        front, span, gap, thickness = shape.split([1, 1, 1, 2], 1)
        photo = fill_outside_mask(batch["source_image"][:colour_count], mask[:colour_count])
        if isinstance(self.painter, HalfResolutionColourHead):
            colours, camera_planes = self.painter.predict_colours(features[:colour_count], photo)
            camera = self._offset_camera(_pool_over_mask(camera_planes, mask[:colour_count], 2))
            joints = None
        else:
            colours = self.painter(features[:colour_count], photo)
            joints, camera = self._apply_token_heads(levels[3], mask)
        return SurroundOutput(
            front,
            0.5 * F.softplus(span),
            gap - 2,
            0.5 * F.softplus(thickness),
            colours,
            photo,
            camera,
            joints,
        )

    def predict_joints(self, batch: ViewPair) -> tuple[JointOutput, Float[Tensor, "b 5"]]:
        """Return only `joints` and `camera` of the full heads, without running the decoder."""
        levels = self.net.encoder(build_encoder_input(batch))
        return self._apply_token_heads(levels[3], batch["source_mask"])

    def _apply_token_heads(self, tokens: Tensor, mask: Tensor) -> tuple[JointOutput, Tensor]:
        joints = self.joint_head(tokens)
        camera = self.camera_head(_pool_over_mask(tokens, mask, 16)).float()
        return joints, self._offset_camera(camera)

    def _offset_camera(self, residual: Tensor) -> Tensor:
        return 0.1 * residual + self.typical_camera[: residual.shape[1]]

    def compute_layer_tensors(self, output: SurroundOutput, batch: ViewPair) -> LayerTensors:
        """Return the batched fields of `Layers`, for the cameras in `batch`."""
        planes = self.painter.decompose_colours(output.colours, output.photo)
        return compute_layer_tensors(output, planes, batch)

    def compute_layers(self, output: SurroundOutput, batch: ViewPair) -> list[Layers]:
        """Return each sample's layers of depth and colour, for the camera in `batch`."""
        arrays = (tensor.numpy(force=True) for tensor in self.compute_layer_tensors(output, batch))
        return list(map(Layers, *arrays, strict=True))

    def forward(self, batch: ViewPair) -> Prediction:
        return next(self.predict_views(batch, [batch["transform"]]))

    def predict_views(
        self, source: ViewPair, transforms: Iterable[Float[Tensor, "b 4 4"]]
    ) -> Iterator[Prediction]:
        output, mask = self.predict_output(source), source["source_mask"]
        source_cameras = [
            _build_pinhole(matrix, mask.shape[-1]) for matrix in source["intrinsics"].tolist()
        ]
        masks, photos = mask[:, 0].numpy(force=True), convert_to_uint8(output.photo)
        layers = self.compute_layers(output, source)
        meshes = list(
            map(TexturedMesh.from_layers, layers, masks, photos, source_cameras, strict=True)
        )
        source_prediction: Prediction = {"depth": to_metric_depth(output.front, source) * mask}
        if output.joints is not None:
            source_prediction["joints"] = decode_joints(output.joints, source)
        for transform in transforms:
            cameras = map(
                Pinhole.with_extrinsics,
                source_cameras,
                transform.double().numpy(force=True),
                strict=True,
            )
            images, depths = zip(
                *map(TexturedMesh.render_image_and_depth, meshes, cameras, strict=True),
                strict=True,
            )
            rgba = mask.new_tensor(np.stack(images)).permute(0, 3, 1, 2) / 255
            depth = mask.new_tensor(np.stack(depths))[:, None]
            flow, _ = project_depth(depth, source["intrinsics"], torch.linalg.inv(transform))
            yield {
                "image": rgba[:, :3],
                "mask": rgba[:, 3:],
                "flow": fill_flow(flow, (depth > 0).float()),
                **source_prediction,
            }


def encode_camera(batch: ViewPair) -> Float[Tensor, "b 5"]:
    """Return the camera as the network predicts it.

    The values are the frame's width over the focal length, the principal point's distance below
    the frame's centre in frame widths, the log of the frame's width in metres, and x and z of `up`.
    """
    projection, log_width = encode_view(batch)[:, 2:], compute_frame_width(batch).log().view(-1, 1)
    tilt = batch["up"][:, ::2] if "up" in batch else torch.zeros_like(projection)
    return torch.cat([projection, log_width, tilt], 1)


def _pool_over_mask(planes: Tensor, mask: Tensor, stride: int) -> Float[Tensor, "b c"]:
    weights = F.avg_pool2d(mask, stride, ceil_mode=True)
    return (planes * weights).sum((2, 3)) / weights.sum((2, 3)).clamp(min=1)


def _build_pinhole(matrix: list[list[float]], size: int) -> Pinhole:
    (fx, _, cx), (_, fy, cy), _ = matrix
    return Pinhole(width=size, height=size, focal=(fx, fy), centre=(cx, cy))
