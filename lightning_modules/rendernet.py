"""Training RenderNet and its baselines on one person's capture (Hu et al., section 3.6)."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn
from torch.utils.data import default_collate

from reangle.body.chart import require_chart
from reangle.errors import ReangleError
from reangle.geometry.registration import register_images
from reangle.lightning_modules.arguments import Upstream
from reangle.lightning_modules.base import Losses, MethodModule
from reangle.losses import (
    FaceLoss,
    PerceptualLoss,
    compute_bce_loss,
    compute_feature_distance,
    compute_lsgan_loss,
    crop_strips,
)
from reangle.methods.rendernet import RenderNet, RenderNetOutput
from reangle.methods.view_model import concat_channels_last
from reangle.metrics.avatars import AvatarPredictions, build_protocol_batches, score_avatars
from reangle.metrics.images import Images
from reangle.networks.discriminators import MultiscaleDiscriminator
from reangle.networks.sphereface import load_sphereface
from reangle.networks.vgg import load_pretrained_vgg16
from reangle.views import AvatarView
from reangle.visualization.panels import visualise_avatars

DISCRIMINATOR_SCALE_COUNT = 3
VGG_FACE_NETWORK = "vgg"
_TEXTURE_GRID_SIZE = 24  # cells across the image in the texture loss: 8 cm each in a capture
_STRIP_STREAM = 1  # keeps these seeds distinct from the data's (seed, split, index)
_HASH_PRIME = 2**31 - 1  # its square fits in int64


@dataclass
class RenderLossWeights:
    """The weight of each term of the generator's loss."""

    perceptual: float = 10.0  # VGG feature distance
    texture: float = 0.0  # distance of locally averaged VGG features; 0 disables it
    adversarial: float = 1.0  # least-squares GAN loss
    face: float = 5.0  # feature distance of the face crops
    alpha: float = 10.0  # cross-entropy of alpha against the mask


class RenderNetModule(MethodModule):
    """Trains `RenderNet` as a conditional GAN, or with an L1 loss if it has no generator."""

    @dataclass
    class Config(MethodModule.Config):
        # the textures and the generator
        model: RenderNet.Config = field(default_factory=RenderNet.Config)
        weights: RenderLossWeights = field(default_factory=RenderLossWeights)  # loss weights
        discriminator_width: int = 8  # channels of the discriminator's first layer
        vgg_blocks: int = 3  # VGG16 blocks in the perceptual loss, 1 to 5
        vgg_share: float = 1.0  # width of the strip that VGG compares, as a fraction of the image's
        face_network: str = VGG_FACE_NETWORK  # vgg, or the path of SphereFace-20's weights
        face_step: int = 2  # pixel stride in the 112x96 face crop, for face_network=vgg
        average_of: int = 256  # number of training views whose mean texture initialises the stack
        # initialise the stack's high frequencies from each texel's best view, not from the mean
        keep_detail: bool = False
        # warp each training view onto the rendering, so that pose errors do not blur the texture
        register_views: bool = False

        def __post_init__(self) -> None:
            for key in ("discriminator_width", "average_of"):
                if (value := getattr(self, key)) < 1:
                    raise ReangleError(f"module.{key}={value}: expected 1 or more")
            for key, maximum in (("vgg_blocks", 5), ("face_step", 4)):
                if not 0 < (value := getattr(self, key)) <= maximum:
                    raise ReangleError(f"module.{key}={value}: expected 1 to {maximum}")
            if not 0 < self.vgg_share <= 1:
                raise ReangleError(
                    f"module.vgg_share={self.vgg_share}: expected above 0 and at most 1"
                )

    model: RenderNet

    def __init__(self, config: Config, upstream: Upstream) -> None:
        super().__init__(config, upstream)
        self.model = RenderNet(config.model)
        self._seed = 0  # set to the run's seed by `initialise_from_data`
        if config.model.has_network:
            self.discriminator = MultiscaleDiscriminator(
                self.model.feature_channel_count + 3,
                config.discriminator_width,
                DISCRIMINATOR_SCALE_COUNT,
            )

    def loss_networks(self) -> dict[str, nn.Module]:
        if self.discriminator is None:
            return {}
        vgg = load_pretrained_vgg16().to(memory_format=torch.channels_last)
        perceptual = PerceptualLoss(vgg, self.config.vgg_blocks)
        if self.config.face_network == VGG_FACE_NETWORK:
            face = FaceLoss(perceptual, self.config.face_step)
        else:
            face = FaceLoss(load_sphereface(Path(self.config.face_network).expanduser()))
        return {"perceptual": perceptual, "face": face}

    def parameter_groups(self) -> Mapping[str, Iterable[nn.Parameter]]:
        parameters = dict(self.model.named_parameters())
        stack = [parameters.pop("stack")] if "stack" in parameters else []
        networks = [value for name, value in parameters.items() if not name.startswith("neural.")]
        return {"stack": stack, "networks": networks, "neural": self.model.neural.parameters()}

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self.initialise_from_data(self.trainer.datamodule)  # type: ignore[attr-defined]

    def on_test_start(self) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        self._validate_data(data)
        data.require_held_out_cameras(self.model.provenance.camera_positions)

    def initialise_from_data(self, data: Any) -> None:
        """Record the capture's metadata, and initialise an untrained stack to its mean texture."""
        self._validate_data(data)
        self._seed = data.seed
        if self.model.stack is not None and not self.model.size:
            count = data.size("train")
            # Random, since a fixed stride could select only one camera; independent of `seed`.
            indices = np.random.default_rng(0).permutation(count)[: self.config.average_of]
            batches = (default_collate([data.sample("train", i)]) for i in indices)
            self.model.initialise_stack(batches, self.config.keep_detail)
        sizes = data.config.size, data.config.ego_size
        charts = data.chart, data.ego_chart or data.chart
        self.model.record_data_metadata(sizes, charts, data.shape, data.distance)
        camera_positions = data.get_camera_positions(data.cameras["train"])
        self.model.provenance.record_training(data.ego_weights, camera_positions)

    def _validate_data(self, data: Any) -> None:
        if self.model.config.ego != "none" and not data.config.ego:
            raise ReangleError(
                "data.ego=false: this method reads the ego frame; train it without one, with"
                " module.model.ego=none"
            )
        if self.model.config.normals and data.shape is None:
            raise ReangleError(
                f"{data.capture.directory}: has no body fit for normals; add 3D joints or "
                "bodies, or set module.model.normals=false"
            )
        if self.model.size:
            require_chart(self.model.chart, data.chart, "the model")

    def losses(self, batch: AvatarView, outputs: RenderNetOutput) -> Losses:
        generated, target, weights = outputs.image, batch["image"] / 255, self.config.weights
        mask = batch["mask"] / 255
        if self.config.register_views:
            # Alpha keeps the original mask, or it would not learn the outline of loose clothes.
            target = register_images(torch.cat([target, mask], 1), outputs.to_rgba())[:, :3]
        if self.discriminator is None:
            return {"image": F.l1_loss(generated, target)}
        face = self.frozen["face"](generated, target, batch["face"], batch["face_visible"])
        face_name = (
            "face_vgg" if self.config.face_network == VGG_FACE_NETWORK else "face_sphereface"
        )
        vgg_losses = self._compute_vgg_losses(
            generated, target, mask, self._sample_strip_quantiles(batch)
        )
        patch_scores = self.discriminator(_build_discriminator_input(generated, outputs))
        return vgg_losses | {
            "adversarial": weights.adversarial * compute_lsgan_loss(patch_scores, real=True),
            face_name: weights.face * face,
            "alpha": weights.alpha * compute_bce_loss(outputs.alpha_logits, mask),
        }

    def _sample_strip_quantiles(self, batch: AvatarView) -> Float[Tensor, " b"]:
        """Draw from the seed, step and sample index, so that the device count has no effect."""
        rng = np.random.default_rng([self._seed, self.global_step, _STRIP_STREAM])
        multiplier, offset = rng.integers(1, _HASH_PRIME, 2).tolist()
        indices = batch.get(
            "index", torch.arange(len(batch["image"]), device=batch["image"].device)
        )
        # A universal hash runs on the device, whereas reading `indices` would synchronise.
        return (multiplier * (indices % _HASH_PRIME) + offset) % _HASH_PRIME / _HASH_PRIME

    def _compute_vgg_losses(
        self, generated: Images, target: Images, mask: Tensor, quantiles: Tensor
    ) -> Losses:
        """Return the VGG losses of a strip through the person, to skip most of the background."""
        image_width, weights = generated.shape[3], self.config.weights
        vgg = self.frozen["perceptual"]
        assert isinstance(vgg, PerceptualLoss)
        strip_width = max(round(self.config.vgg_share * image_width), min(image_width, 16))
        pair = crop_strips(torch.cat([generated, target], 1), mask, strip_width, quantiles)
        features = vgg.extract_features(pair[:, :3]), vgg.extract_features(pair[:, 3:].detach())
        fraction = strip_width / image_width
        distance = fraction * compute_feature_distance(*features)
        terms = {"perceptual": weights.perceptual * distance}
        if weights.texture:
            # A blur minimises the distance to a displaced pattern, but not that of its local means.
            grid = _TEXTURE_GRID_SIZE, round(fraction * _TEXTURE_GRID_SIZE) or 1
            means = (
                [F.adaptive_avg_pool2d(layer, grid) for layer in layers] for layers in features
            )
            terms["texture"] = weights.texture * fraction * compute_feature_distance(*means)
        return terms

    def discriminator_losses(self, batch: AvatarView, outputs: RenderNetOutput) -> Losses:
        assert self.discriminator is not None
        inputs = [
            _build_discriminator_input(image, outputs)
            for image in (batch["image"] / 255, outputs.image)
        ]
        real, fake = zip(
            *(scores.chunk(2) for scores in self.discriminator(torch.cat(inputs))), strict=True
        )
        return {
            "real": 0.5 * compute_lsgan_loss(real, real=True),
            "fake": 0.5 * compute_lsgan_loss(fake, real=False),
        }

    def predict(self, batch: AvatarView) -> AvatarPredictions:
        return {
            name: self(protocol_batch).to_rgba()
            for name, protocol_batch in build_protocol_batches(batch).items()
        }

    def scores(
        self, batch: AvatarView, prediction: AvatarPredictions
    ) -> dict[str, Float[Tensor, " b"]]:
        return score_avatars(batch, prediction)

    def image_pairs(
        self, batch: AvatarView, prediction: AvatarPredictions
    ) -> dict[str, tuple[Images, Images]]:
        return {
            f"_{name}": (rgba[:, :3], batch["image"] / 255) for name, rgba in prediction.items()
        }

    def pictures(self, batch: AvatarView, prediction: AvatarPredictions) -> dict[str, Images]:
        return visualise_avatars(batch, prediction)


def _build_discriminator_input(image: Images, outputs: RenderNetOutput) -> Images:
    # Detached, or the stack could fool the discriminator without changing the image.
    return concat_channels_last(outputs.features.detach(), 2 * image - 1)
