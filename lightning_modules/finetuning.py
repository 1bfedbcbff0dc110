"""Fine-tuning a trained model's depth on sensor frames (Zhu et al., section 4.3)."""

import copy
from typing import Any, Self

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from reangle.lightning_modules.arguments import Upstream
from reangle.lightning_modules.base import Losses, MethodModule
from reangle.lightning_modules.depth import compute_depth_losses, get_depth_net
from reangle.losses import compute_masked_l1
from reangle.methods.depth import to_metric_depth
from reangle.methods.surround import SurroundNet
from reangle.methods.surround_outputs import SurroundOutput
from reangle.starters import resolve_model_path
from reangle.views import Prediction, ViewPair, resize_source_view


class DepthFinetuneModule(MethodModule):
    """Trains the network that predicts depth, and freezes the rest of the model.

    Surround's single network also predicts occluded surfaces, which have no sensor labels. A drift
    loss keeps those outputs close to the initial model's.
    """

    default_init_path = resolve_model_path(None, "turn")
    model: Any

    def __init__(self, config: MethodModule.Config, upstream: Upstream) -> None:
        super().__init__(config, upstream)
        self.model = upstream["init"].requires_grad_(False)
        self.earlier = copy.deepcopy(self.model) if isinstance(self.model, SurroundNet) else None
        self._trainable_net.requires_grad_(True).train()

    @property
    def _trainable_net(self) -> nn.Module:
        is_surround = isinstance(self.model, SurroundNet)
        return self.model if is_surround else get_depth_net(self.model, "init")

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.earlier:
            self.earlier.eval()
        return self

    def on_after_batch_transfer(self, batch: ViewPair, dataloader_idx: int) -> ViewPair:
        return resize_source_view(batch, self.model.config.size)

    def forward(self, batch: ViewPair) -> tuple[Float[Tensor, "b 1 h w"], SurroundOutput | None]:
        if not isinstance(self.model, SurroundNet):
            return self._trainable_net(batch), None
        output = self.model.predict_output(batch)
        return to_metric_depth(output.front, batch) * batch["source_mask"], output

    def losses(self, batch: ViewPair, outputs: tuple[Tensor, SurroundOutput | None]) -> Losses:
        depth, output = outputs
        terms = compute_depth_losses(batch, depth)
        if output and self.earlier:
            terms["drift"] = _compute_drift_loss(
                output, self.earlier.predict_output(batch), batch["source_mask"]
            )
        return terms

    def predict(self, batch: ViewPair) -> Prediction:
        return {"depth": self(batch)[0]}


def _compute_drift_loss(output: SurroundOutput, reference: SurroundOutput, mask: Tensor) -> Tensor:
    """Return the L1 distance from `reference` of every output except `front`."""

    def stack_shape(prediction: SurroundOutput) -> Tensor:
        return torch.cat([prediction.span, prediction.gap.sigmoid(), 0.2 * prediction.thickness], 1)

    def stack_appearance(prediction: SurroundOutput) -> Tensor:
        colour, photo_weight, texture_logits = prediction.colours
        return torch.cat([colour, photo_weight, texture_logits.sigmoid()], 2).flatten(1, 2)

    colour_mask = F.adaptive_avg_pool2d(mask, output.colours.colour.shape[4])
    joint_drift = (
        F.l1_loss(output.joints.coordinates, reference.joints.coordinates)
        if output.joints and reference.joints
        else 0.0
    )
    return (
        compute_masked_l1(stack_shape(output), stack_shape(reference), mask)
        + 0.25
        * compute_masked_l1(stack_appearance(output), stack_appearance(reference), colour_mask)
        + F.l1_loss(output.camera, reference.camera)
        + joint_drift
    )
