"""The first stage of view extrapolation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxtyping import Float
from omegaconf import II
from torch import Tensor, nn

from reangle.errors import ReangleError
from reangle.lightning_modules.arguments import Upstream
from reangle.lightning_modules.augmentation import augment_pairs
from reangle.lightning_modules.base import Losses, MethodModule
from reangle.losses import compute_masked_l1
from reangle.methods.depth import DepthNet, to_relative_depth
from reangle.methods.extrapolation import Extrapolator
from reangle.views import Prediction, ViewPair


class UNetModule(MethodModule):
    """A method on view pairs whose `model.net` is a `UNet`."""

    @dataclass
    class Config(MethodModule.Config):
        pretrained: bool = True  # initialise the encoder with pretrained weights

    model: Any

    def load_pretrained(self) -> None:
        if self.config.pretrained:
            self.model.net.load_pretrained()

    def parameter_groups(self) -> Mapping[str, Iterable[nn.Parameter]]:
        return self.model.net.get_parameter_groups(self.model)

    def augment_batch(self, batch: ViewPair) -> ViewPair:
        return augment_pairs(batch)


class DepthModule(UNetModule):
    """Trains `DepthNet` on ground-truth source depth."""

    uses_all_parameters = True

    @dataclass
    class Config(UNetModule.Config):
        # the depth network's architecture
        model: DepthNet.Config = field(default_factory=lambda: DepthNet.Config(II("data.size")))

    def __init__(self, config: Config, upstream: Upstream) -> None:
        super().__init__(config, upstream)
        self.model = DepthNet(config.model)

    def losses(self, batch: ViewPair, outputs: Float[Tensor, "b 1 h w"]) -> Losses:
        return compute_depth_losses(batch, outputs)

    def predict(self, batch: ViewPair) -> Prediction:
        return {"depth": self(batch)}


def get_depth_net(model: nn.Module, key: str) -> DepthNet:
    """Return `model` or the `DepthNet` in it. `key` is the config key to name in an error."""
    net = model.depth if isinstance(model, Extrapolator) else model
    if not isinstance(net, DepthNet):
        raise ReangleError(
            f"{key}: that run has no depth net; expected a depth or extrapolation run"
        )
    return net


def compute_depth_losses(batch: ViewPair, depth: Float[Tensor, "b 1 h w"]) -> Losses:
    """Return the L1 error of `depth` (z in metres) as relative depth, over valid pixels."""
    target = batch["source_depth"]
    valid = (target > 0) * batch["source_mask"]
    return {
        "depth": compute_masked_l1(
            to_relative_depth(depth, batch), to_relative_depth(target, batch), valid
        )
    }
