"""Training for the baselines of Zhu et al. (2018)."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import torch.nn.functional as F
from jaxtyping import Float
from kornia.losses import total_variation
from omegaconf import II
from torch import Tensor, nn

from reangle.errors import ReangleError
from reangle.lightning_modules.arguments import Upstream
from reangle.lightning_modules.base import Losses, MethodModule
from reangle.lightning_modules.flow_mask import FlowLossConfig, compute_flow_losses
from reangle.losses import (
    PerceptualLoss,
    compute_bce_loss,
    compute_feature_distance,
    compute_gan_loss,
)
from reangle.methods.baselines import (
    AppearanceFlow,
    BottleneckConfig,
    CompletionConfig,
    EncoderDecoder,
    FlowOutputs,
    TransformationGrounded,
)
from reangle.networks.discriminators import PatchDiscriminator
from reangle.networks.vgg import load_pretrained_vgg16
from reangle.views import Prediction, ViewPair

Image = Float[Tensor, "b 3 h w"]


class EDNModule(MethodModule):
    """Trains EDN with an L1 image loss."""

    uses_all_parameters = True

    @dataclass
    class Config(MethodModule.Config):
        # the network's architecture
        model: BottleneckConfig = field(default_factory=lambda: BottleneckConfig(II("data.size")))

    model: EncoderDecoder

    def __init__(self, config: Config, upstream: Upstream) -> None:
        super().__init__(config, upstream)
        self.model = EncoderDecoder(config.model)

    def forward(self, batch: ViewPair) -> Image:
        return self.model.generate_image(batch)

    def losses(self, batch: ViewPair, outputs: Image) -> Losses:
        return {"image": F.l1_loss(outputs, batch["target_image"])}

    def predict(self, batch: ViewPair) -> Prediction:
        return self.model(batch)


class VSAPModule(MethodModule):
    """VSAP, with or without the mask transformer and the flow loss; also TVSN's DOAFN."""

    uses_all_parameters = True

    @dataclass
    class Config(FlowLossConfig):
        # the networks' architecture
        model: AppearanceFlow.Config = field(
            default_factory=lambda: AppearanceFlow.Config(II("data.size"))
        )

    model: AppearanceFlow

    def __init__(self, config: Config, upstream: Upstream) -> None:
        super().__init__(config, upstream)
        self.model = AppearanceFlow(config.model)

    def parameter_groups(self) -> Mapping[str, Iterable[nn.Parameter]]:
        return {name: net.parameters() for name, net in self.model.named_children()}

    def forward(self, batch: ViewPair) -> FlowOutputs:
        return self.model.predict_flow_outputs(batch)

    def losses(self, batch: ViewPair, outputs: FlowOutputs) -> Losses:
        terms = compute_flow_losses(self.config, batch, outputs.flow)
        terms["mask"] = compute_bce_loss(outputs.mask_logits, batch["target_mask"])
        if outputs.visibility_logits is not None:
            terms["visibility"] = compute_bce_loss(outputs.visibility_logits, batch["visible"])
        return terms

    def predict(self, batch: ViewPair) -> Prediction:
        return self.model(batch)


class TVSNModule(MethodModule):
    """Trains TVSN's completion network on a frozen DOAFN."""

    uses_all_parameters = True

    @dataclass
    class Config(MethodModule.Config):
        # the completion network's architecture
        model: CompletionConfig = field(default_factory=CompletionConfig)
        # channels of each discriminator layer
        discriminator_widths: list[int] = field(default_factory=lambda: [16, 32, 64])
        vgg_blocks: int = 3  # VGG16 blocks in the perceptual loss
        adversarial_weight: float = 0.002  # weight of the GAN loss
        matching_weight: float = 0.1  # weight of the discriminator feature-matching loss
        perceptual_weight: float = 0.02  # weight of the VGG loss
        variation_weight: float = 0.001  # weight of the total variation loss

    model: TransformationGrounded
    discriminator: PatchDiscriminator
    needs = ("doafn",)

    def __init__(self, config: Config, upstream: Upstream) -> None:
        super().__init__(config, upstream)
        doafn = upstream["doafn"]
        if not (isinstance(doafn, AppearanceFlow) and doafn.config.visibility):
            raise ReangleError(
                "upstream.doafn: that run predicts no visibility map; expected a `doafn` run"
            )
        self.model = TransformationGrounded(
            TransformationGrounded.Config(doafn.config.size, doafn.config, config.model)
        )
        self.model.doafn = doafn.requires_grad_(False).eval()
        self.discriminator = PatchDiscriminator(3, config.discriminator_widths)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.doafn.eval()
        return self

    def loss_networks(self) -> dict[str, nn.Module]:
        return {"perceptual": PerceptualLoss(load_pretrained_vgg16(), self.config.vgg_blocks)}

    def forward(self, batch: ViewPair) -> Image:
        return self.model.generate_image(batch)

    def losses(self, batch: ViewPair, outputs: Image) -> Losses:
        config, target = self.config, batch["target_image"]
        *generated_features, logits = self.discriminator(outputs)
        *target_features, _ = self.discriminator(target)
        return {
            "image": F.l1_loss(outputs, target),
            "adversarial": config.adversarial_weight * compute_gan_loss(logits, real=True),
            "matching": config.matching_weight
            * compute_feature_distance(generated_features, target_features),
            "perceptual": config.perceptual_weight * self.frozen["perceptual"](outputs, target),
            "variation": config.variation_weight * total_variation(outputs, "mean").mean(),
        }

    def discriminator_losses(self, batch: ViewPair, outputs: Image) -> Losses:
        return {
            "real": compute_gan_loss(self.discriminator(batch["target_image"])[-1], real=True),
            "fake": compute_gan_loss(self.discriminator(outputs)[-1], real=False),
        }

    def predict(self, batch: ViewPair) -> Prediction:
        return self.model(batch)
