"""View extrapolation from appearance to shape to flow (Zhu et al., 2018)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from reangle.geometry.flow import build_pixel_grid, fill_flow, forward_to_backward, project_depth
from reangle.methods.depth import DEPTH_UNIT_FRAME_WIDTHS, DepthNet, to_relative_depth
from reangle.methods.mask import MaskTransformer, apply_closing
from reangle.methods.view_model import (
    VIEW_ENCODING_SIZE,
    ViewModel,
    compute_frame_width,
    concat_channels_last,
    encode_view_planes,
    get_flow_scale,
    warp_source,
)
from reangle.networks.rednet import REDNet
from reangle.views import Prediction, ViewPair

_MASK_CONDITIONING_CHANNELS = 6  # the forward flow, then the filled flow, known mask and coverage
_MASK_INPUT_CHANNELS = 1 + VIEW_ENCODING_SIZE + _MASK_CONDITIONING_CHANNELS
# Earlier versions gave only the forward flow to a mask net with `residual_mask=false`.
_FORMER_MASK_INPUT_CHANNELS = _MASK_INPUT_CHANNELS - 4
_MASK_INPUT_WEIGHT = "mask_net.net.down.0.0.0.weight"


@dataclass
class FlowMaskConfig:
    """The architecture of the flow and mask networks."""

    # channels at each level of the flow network
    flow_widths: list[int] = field(default_factory=lambda: [16, 32, 48, 64])
    # channels at each level of the mask network
    mask_widths: list[int] = field(default_factory=lambda: [12, 24, 32, 48, 64])
    layers: int = 2  # convolutions at each level of both networks
    min_coverage: float = 0.5  # transformed flow with less coverage is unknown; the paper uses 0
    residual_mask: bool = True  # false: the mask network predicts the full silhouette
    learned_projection: bool = False  # true: a CNN replaces the projection layer


class FlowMaskOutput(NamedTuple):
    """The second stage's outputs. Flows are in pixels, and `flow` is the backward flow."""

    forward_flow: Float[Tensor, "b 2 h w"]
    target_depth: Float[Tensor, "b 1 h w"]  # z of each source pixel in the target's frame
    flow: Float[Tensor, "b 2 h w"]
    mask_logits: Float[Tensor, "b 1 h w"]
    known_mask: Float[Tensor, "b 1 h w"]  # foreground regardless of `mask_logits`


class Extrapolator(ViewModel):
    """Predicts depth, projects it to a flow, and completes the backward flow and the mask."""

    @dataclass
    class Config:
        size: int  # image size in pixels
        depth: DepthNet.Config | None  # None: use the batch's ground-truth depth
        flow_mask: FlowMaskConfig  # the second stage

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, flow_mask_config = config, config.flow_mask
        self.depth = DepthNet(config.depth) if config.depth else None
        self.flow_net = REDNet(
            4 + VIEW_ENCODING_SIZE, 2, flow_mask_config.flow_widths, flow_mask_config.layers
        )
        self.mask_net = MaskTransformer(
            _MASK_CONDITIONING_CHANNELS, flow_mask_config.mask_widths, flow_mask_config.layers
        )
        self.projection_net = (
            REDNet(4 + VIEW_ENCODING_SIZE, 3, flow_mask_config.flow_widths, flow_mask_config.layers)
            if flow_mask_config.learned_projection
            else None
        )
        self.register_load_state_dict_pre_hook(_migrate_mask_weights)

    def forward(self, batch: ViewPair) -> Prediction:
        return next(self.predict_views(batch, [batch["transform"]]))

    def predict_views(
        self, source: ViewPair, transforms: Iterable[Float[Tensor, "b 4 4"]]
    ) -> Iterator[Prediction]:
        depth = self.get_source_depth(source)
        for transform in transforms:
            output = self.predict_flow_and_mask({**source, "transform": transform}, depth)
            residual_mask = apply_closing((output.mask_logits > 0).float())
            mask = torch.maximum(residual_mask, output.known_mask)  # equation 6
            image = warp_source(source, output.flow) * mask
            yield {"image": image, "mask": mask, "flow": output.flow, "depth": depth}

    def get_source_depth(self, batch: ViewPair) -> Float[Tensor, "b 1 h w"]:
        """Return the source's z in metres: predicted, or ground truth without a depth network."""
        return self.depth(batch) if self.depth else batch["source_depth"]

    def predict_flow_and_mask(
        self, batch: ViewPair, depth: Float[Tensor, "b 1 h w"]
    ) -> FlowMaskOutput:
        """Project `depth`, invert its forward flow, and complete the occluded regions."""
        flow_mask_config, mask, flow_scale = (
            self.config.flow_mask,
            (depth > 0).float(),
            get_flow_scale(depth),
        )
        forward_flow, target_depth = self._compute_forward_flow(batch, depth)
        transformed, coverage = forward_to_backward(forward_flow, target_depth, mask)
        known = (coverage > flow_mask_config.min_coverage).float()

        initial_flow = fill_flow(transformed, known)
        flow_features = initial_flow / flow_scale, known, coverage.clamp(max=4) / 2
        flow = initial_flow + flow_scale * self.flow_net(
            concat_channels_last(*flow_features, encode_view_planes(batch))
        )

        logits = self.mask_net(batch, forward_flow.detach() * mask / flow_scale, *flow_features)
        return FlowMaskOutput(
            forward_flow, target_depth, flow, logits, known * flow_mask_config.residual_mask
        )

    def _compute_forward_flow(
        self, batch: ViewPair, depth: Float[Tensor, "b 1 h w"]
    ) -> tuple[Float[Tensor, "b 2 h w"], Float[Tensor, "b 1 h w"]]:
        if not self.projection_net:
            return project_depth(depth, batch["intrinsics"], batch["transform"])
        mask = batch["source_mask"]
        position = (2 * build_pixel_grid(depth) / depth.shape[-1] - 1).expand(
            len(depth), -1, -1, -1
        )
        output = self.projection_net(
            concat_channels_last(
                to_relative_depth(depth, batch) * mask, mask, position, encode_view_planes(batch)
            )
        )
        target_depth = depth + DEPTH_UNIT_FRAME_WIDTHS * output[:, 2:] * compute_frame_width(batch)
        return output[:, :2] * get_flow_scale(depth), target_depth.clamp(min=1e-3)


def migrate_mask_optimizer_state(optimizer_state: dict[str, Any]) -> None:
    """Pad the moments of the `mask_net` group's first convolution in place, as its weight is."""
    for group in optimizer_state["param_groups"]:
        if group.get("name") == "mask_net" and group["params"]:
            moments = optimizer_state["state"].get(group["params"][0], {})
            moments.update({name: _pad_mask_inputs(value) for name, value in moments.items()})


def _migrate_mask_weights(model: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    if (key := prefix + _MASK_INPUT_WEIGHT) in state:
        state[key] = _pad_mask_inputs(state[key])


def _pad_mask_inputs(value: Any) -> Any:
    """Add zeros for the input channels that an earlier mask net lacks, which keeps its output."""
    if isinstance(value, Tensor) and value.shape[1:] == (_FORMER_MASK_INPUT_CHANNELS, 3, 3):
        return F.pad(value, (0, 0, 0, 0, 0, _MASK_INPUT_CHANNELS - _FORMER_MASK_INPUT_CHANNELS))
    return value
