"""The second stage of view extrapolation, on the frozen first stage's predictions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from omegaconf import II
from torch import Tensor, nn

from reangle.errors import ReangleError
from reangle.geometry.flow import project_depth
from reangle.lightning_modules.arguments import Upstream
from reangle.lightning_modules.augmentation import augment_pairs
from reangle.lightning_modules.base import Losses, MethodModule
from reangle.lightning_modules.depth import get_depth_net
from reangle.losses import compute_bce_loss, compute_masked_l1
from reangle.methods.depth import to_relative_depth
from reangle.methods.extrapolation import (
    Extrapolator,
    FlowMaskConfig,
    FlowMaskOutput,
    migrate_mask_optimizer_state,
)
from reangle.methods.view_model import warp_source
from reangle.views import Prediction, ViewPair


@dataclass
class FlowLossConfig(MethodModule.Config):
    """The weights of equation 4, for colours from 0 to 255 and flow in pixels."""

    image_weight: float = 0.01  # weight of the warped image's L1 error
    flow_weight: float = 1.0  # weight of the flow's L1 error


def compute_flow_losses(config: FlowLossConfig, batch: ViewPair, flow: Tensor) -> Losses:
    """Return equation 4: L1 colour error on the target's foreground, and flow error if visible."""
    image = 255 * compute_masked_l1(
        warp_source(batch, flow), batch["target_image"], batch["target_mask"]
    )
    if "flow" not in batch:
        raise ReangleError(
            "data: has no flow labels; expected data.flow=true and data.targets=true, also"
            " when generating a data.folder"
        )
    return {
        "image": config.image_weight * image,
        "flow": config.flow_weight * compute_masked_l1(flow, batch["flow"], batch["visible"]),
    }


class FlowMaskModule(MethodModule):
    """Trains the flow and mask networks of `Extrapolator`, with its depth network frozen."""

    uses_all_parameters = True

    @dataclass
    class Config(FlowLossConfig):
        size: int = II("data.size")  # image size in pixels
        model: FlowMaskConfig = field(default_factory=FlowMaskConfig)  # the networks' architecture
        true_depth: bool = False  # ablation on ground-truth depth; the model cannot run on photos

    model: Extrapolator

    def __init__(self, config: Config, upstream: Upstream) -> None:
        super().__init__(config, upstream)
        depth = None if config.true_depth else get_depth_net(upstream["depth"], "upstream.depth")
        if depth and (size := depth.config.size) != config.size:
            raise ReangleError(f"upstream.depth: was trained at {size} px; add data.size={size}")
        self.model = Extrapolator(
            Extrapolator.Config(config.size, depth.config if depth else None, config.model)
        )
        self.model.depth = depth.requires_grad_(False).eval() if depth else None

    @classmethod
    def get_upstream_stages(cls, config: Config) -> tuple[str, ...]:
        return () if config.true_depth else ("depth",)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.model.depth:
            self.model.depth.eval()
        return self

    def parameter_groups(self) -> Mapping[str, Iterable[nn.Parameter]]:
        trained = (pair for pair in self.model.named_children() if pair[0] != "depth")
        return {name: net.parameters() for name, net in trained}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        for optimizer_state in checkpoint.get("optimizer_states", []):
            migrate_mask_optimizer_state(optimizer_state)

    def augment_batch(self, batch: ViewPair) -> ViewPair:
        return augment_pairs(batch)

    def forward(self, batch: ViewPair) -> FlowMaskOutput:
        return self.model.predict_flow_and_mask(batch, self.model.get_source_depth(batch))

    def losses(self, batch: ViewPair, outputs: FlowMaskOutput) -> Losses:
        terms = compute_flow_losses(self.config, batch, outputs.flow)
        # Equation 5: only the residual mask, outside the transformed flow, is scored.
        terms["mask"] = compute_bce_loss(
            outputs.mask_logits, batch["target_mask"], outputs.known_mask
        )
        if self.model.projection_net:
            terms["projection"] = self._compute_projection_loss(batch, outputs)
        return terms

    def _compute_projection_loss(self, batch: ViewPair, outputs: FlowMaskOutput) -> Tensor:
        """Return the learned projection's L1 error against the analytic forward flow and depth."""
        depth = batch["source_depth"]
        flow, target_depth = project_depth(depth, batch["intrinsics"], batch["transform"])
        valid = (depth > 0) * batch["source_mask"]
        return compute_masked_l1(outputs.forward_flow, flow, valid) + compute_masked_l1(
            to_relative_depth(outputs.target_depth, batch),
            to_relative_depth(target_depth, batch),
            valid,
        )

    def predict(self, batch: ViewPair) -> Prediction:
        return self.model(batch)
