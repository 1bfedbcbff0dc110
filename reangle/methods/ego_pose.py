"""Mo2Cap2 joint estimation: each joint is a camera ray, from a heatmap, times a distance."""

import functools
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from reangle.body.mo2cap2 import MO2CAP2_BONES, MO2CAP2_JOINTS
from reangle.errors import ReangleError
from reangle.geometry.fisheye import model_lens
from reangle.methods.ego_densepose import EgoDPNet
from reangle.networks.layers import build_conv_block

JOINT_COUNT = len(MO2CAP2_JOINTS)
ATTENTION_HEAD_COUNT = 4
CONTEXT_GRID_SIZE = 4  # cells across the grid of deepest features that the joints attend to
_PRIOR_DISTANCES_M = (0.25, *(0.3, 0.5, 0.6) * 2, *(0.75, 1.05, 1.45, 1.45) * 2)  # from the camera


class EgoPoseOutput(NamedTuple):
    """Features, heatmaps, and joints in metres in the camera's frame."""

    features: Float[Tensor, "b channels h/4 w/4"]  # Ego-DPNet's
    heatmaps: Float[Tensor, "b 15 h/4 w/4"]  # logits
    joints: Float[Tensor, "b 15 3"]


class EgoPoseNet(nn.Module):
    """A joint head on Ego-DPNet's features, so one forward pass gives both IUV and joints.

    Each joint's token pools the features under its heatmap. Attention among these tokens and the
    frame's tokens locates occluded joints, and yields a distance and a small offset to each ray.
    """

    @dataclass
    class Config(EgoDPNet.Config):
        joint_width: int = 96  # token width of the joint transformer; a multiple of 4
        joint_layers: int = 2  # layers of the joint transformer

        def __post_init__(self) -> None:
            super().__post_init__()
            for key in ("joint_width", "joint_layers"):
                if (value := getattr(self, key)) < 1:
                    raise ReangleError(f"module.model.{key}={value}: expected 1 or more")
            if self.joint_width % ATTENTION_HEAD_COUNT:
                raise ReangleError(
                    f"module.model.joint_width={self.joint_width}: "
                    f"expected a multiple of {ATTENTION_HEAD_COUNT}"
                )

    prior_distances: Tensor
    bones: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        dense_options = {key.name: getattr(config, key.name) for key in fields(EgoDPNet.Config)}
        self.dense = EgoDPNet(EgoDPNet.Config(**dense_options))
        feature_channels, width = config.head_width, config.joint_width
        self.adapt = build_conv_block(feature_channels, feature_channels)
        self.heatmaps = nn.Conv2d(feature_channels, JOINT_COUNT, 1)
        self.from_joint = nn.Linear(feature_channels + 4, width)
        self.from_frame = nn.Linear(self.dense.pyramid.deepest_channel_count, width)
        self.identities = nn.Parameter(0.5 * torch.randn(JOINT_COUNT + CONTEXT_GRID_SIZE**2, width))
        layer = functools.partial(
            nn.TransformerEncoderLayer, dropout=0.0, batch_first=True, norm_first=True
        )
        layers = (layer(width, ATTENTION_HEAD_COUNT, 2 * width) for _ in range(config.joint_layers))
        self.reason = nn.Sequential(*layers, nn.LayerNorm(width))
        self.place = nn.Linear(width, 4)
        for parameter in self.place.parameters():
            nn.init.zeros_(parameter)
        bones = torch.eye(JOINT_COUNT)[torch.tensor(MO2CAP2_BONES)].diff(dim=1)[:, 0]
        self.register_buffer("bones", bones, persistent=False)
        self.register_buffer(
            "prior_distances", torch.tensor(_PRIOR_DISTANCES_M)[:, None], persistent=False
        )

    def forward(self, image: UInt8[Tensor, "b 3 h w"]) -> EgoPoseOutput:
        dense_features, deepest = self.dense(image)
        features = self.adapt(dense_features)
        heatmaps = self.heatmaps(features).float()
        probabilities = heatmaps.flatten(2).softmax(2)
        joint_features = probabilities.to(features.dtype) @ features.flatten(2).mT
        context = F.adaptive_avg_pool2d(deepest, CONTEXT_GRID_SIZE).flatten(2).mT
        with torch.autocast(image.device.type, enabled=False):
            # Rays are averaged, not pixels; a diffuse heatmap gives a shorter mean ray.
            mean_rays = probabilities @ _compute_cell_rays(heatmaps.shape[-1], image.device)
            uncertainty = (1.001 - mean_rays.norm(dim=2, keepdim=True)).log()
            joint_tokens = self.from_joint(
                torch.cat([joint_features.float(), 6 * mean_rays, uncertainty], 2)
            )
            tokens = (
                torch.cat([joint_tokens, self.from_frame(context.float())], 1) + self.identities
            )
            corrections = 0.1 * self.place(self.reason(tokens)[:, :JOINT_COUNT])
            ray_offset, log_distance = corrections.split(3, 2)
            joints = (
                F.normalize(mean_rays + ray_offset, dim=2)
                * self.prior_distances
                * log_distance.exp()
            )
        return EgoPoseOutput(dense_features, heatmaps, joints)

    def compute_losses(
        self, output: EgoPoseOutput, joints: Float[Tensor, "b 15 3"]
    ) -> dict[str, Tensor]:
        """Return the heatmap loss, and the joint and bone errors in metres.

        The heatmap loss is the KL divergence from a distribution centred on each target joint's
        ray.
        """
        size = output.heatmaps.shape[-1]
        with torch.autocast(joints.device.type, enabled=False):
            cosines = F.normalize(joints, dim=2) @ _compute_cell_rays(size, joints.device).T
            target = (cosines / model_lens(size).pixel_angle ** 2).softmax(2)
            log_probabilities, errors = (
                output.heatmaps.flatten(2).log_softmax(2),
                output.joints - joints,
            )
            return {
                "heatmaps": F.kl_div(log_probabilities, target, reduction="batchmean")
                / JOINT_COUNT,
                "joints": errors.norm(dim=2).mean(),
                "bones": (self.bones @ errors).norm(dim=2).mean(),
            }


@functools.cache
@torch.inference_mode(False)  # a tensor cached while predicting must be usable in training
def _compute_cell_rays(size: int, device: torch.device) -> Float[Tensor, "cells 3"]:
    rays = np.stack(model_lens(size).get_pixel_rays(), 2).reshape(-1, 3)
    return torch.from_numpy(rays).to(device)
