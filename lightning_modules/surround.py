"""Training Surround: which errors apply to which samples, and their weights."""

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from lightning_utilities import apply_to_collection
from omegaconf import II
from torch import Tensor, nn

from reangle.errors import ReangleError
from reangle.lightning_modules import surround_losses
from reangle.lightning_modules.arguments import Upstream
from reangle.lightning_modules.base import Losses
from reangle.lightning_modules.depth import UNetModule
from reangle.losses import PerceptualLoss, compute_masked_l1
from reangle.methods.surround import SurroundNet, encode_camera
from reangle.methods.surround_outputs import SurroundOutput
from reangle.networks.vgg import load_pretrained_vgg16
from reangle.views import Prediction, ViewPair

VGG_BLOCK_COUNT = 3


@dataclass
class SurroundLossWeights:
    """The weight of each of Surround's loss terms."""

    front: float = 1.0  # L1 error of the front surface's depth
    back: float = 0.5  # L1 error of the back surface's depth
    span: float = 0.5  # L1 error of the distance from front to back
    slope: float = 2.0  # error of the front and back depth gradients
    gap: float = 0.5  # cross-entropy of whether a ray crosses two solids
    thickness: float = 0.1  # L1 error of the two solids' thickness
    silhouette: float = 0.0  # distance of the target's points outside the predicted shape
    colour: float = 1.0  # L1 error of occluded colours
    pattern: float = 0.1  # error of where the photo's texture is transferred
    camera: float = 0.3  # L1 error of the camera parameters
    perceptual: float = 0.3  # VGG feature distance, for model.heads=full
    joint_xy: float = 0.25  # L1 error of the joints' image coordinates, for model.heads=full
    joint_depth: float = 0.5  # L1 error of the joints' depth, for model.heads=full
    joint_heatmap: float = 0.05  # cross-entropy of the joint heatmaps, for model.heads=full
    joint_in_frame: float = 0.1  # cross-entropy of joints being in frame, for model.heads=full


class SurroundModule(UNetModule):
    """Trains `SurroundNet` on view pairs with occluded-depth labels."""

    uses_all_parameters = True

    @dataclass
    class Config(UNetModule.Config):
        # the network's architecture
        model: SurroundNet.Config = field(
            default_factory=lambda: SurroundNet.Config(II("data.size"))
        )
        weights: SurroundLossWeights = field(default_factory=SurroundLossWeights)  # loss weights
        painted: float = 1.0  # fraction of each batch with a colour loss
        # fraction of the samples with a colour loss that have a VGG loss
        perceptual_fraction: float = 0.3

        def __post_init__(self) -> None:
            for key in ("painted", "perceptual_fraction"):
                if not 0 < (value := getattr(self, key)) <= 1:
                    raise ReangleError(f"module.{key}={value}: expected above 0 and at most 1")

    model: SurroundNet

    def __init__(self, config: Config, upstream: Upstream) -> None:
        super().__init__(config, upstream)
        self.model = SurroundNet(config.model)

    def loss_networks(self) -> dict[str, nn.Module]:
        if self.config.model.heads == "light":
            return {}
        vgg = PerceptualLoss(load_pretrained_vgg16(), VGG_BLOCK_COUNT)
        return {"vgg": vgg.to(memory_format=torch.channels_last)}

    def forward(self, batch: ViewPair) -> SurroundOutput:
        colour_count = math.ceil(self.config.painted * len(batch["source_mask"]))
        return self.model.predict_output(batch, colour_count)

    def losses(self, batch: ViewPair, outputs: SurroundOutput) -> Losses:
        if not {"hidden_depth", "target_depth"} <= batch.keys():
            raise ReangleError(
                "data: has no depth labels; expected data.hidden=true and data.targets=true,"
                " also when generating a data.folder"
            )
        if outputs.joints is not None and "joints" not in batch:
            raise ReangleError(
                "module.model.heads=full: requires the joints of data.protocol=handheld"
            )
        photo, colours, is_light = outputs.photo, outputs.colours, outputs.joints is None
        with torch.autocast(photo.device.type, enabled=False):
            flow, depth = surround_losses.project_target(batch)
            errors = surround_losses.compute_shape_errors(batch, outputs)
            errors["silhouette"] = surround_losses.compute_silhouette_error(
                batch, outputs, flow, depth
            )
            sample_count, parameter_count = outputs.camera.shape
            camera = encode_camera(batch)[:sample_count, :parameter_count]
            errors["camera"] = F.l1_loss(outputs.camera, camera)
            colour_batch, front, flow, depth = _slice_batch(
                (batch, outputs.front, flow, depth), len(photo)
            )
            correspondence = surround_losses.match_layers(
                colour_batch, front, flow, depth, 2 if is_light else 1
            )
            target = colour_batch["target_image"]
            if outputs.joints is None:
                errors |= surround_losses.compute_half_resolution_errors(
                    colour_batch, colours, photo, correspondence
                )
            else:
                errors["colour"] = compute_masked_l1(
                    correspondence.sample_layers(colours.colour),
                    target,
                    correspondence.hidden_weight,
                )
                errors |= surround_losses.compute_joint_errors(batch, outputs.joints)
        if not is_light:
            count = math.ceil(self.config.perceptual_fraction * len(photo))
            inputs = _slice_batch(
                (self.frozen["vgg"], target, colours, photo, correspondence), count
            )
            errors |= surround_losses.compute_perceptual_errors(*inputs)
        return {name: getattr(self.config.weights, name) * error for name, error in errors.items()}

    def predict(self, batch: ViewPair) -> Prediction:
        return self.model(batch)


def _slice_batch(collection: tuple, count: int) -> tuple:
    """Return `collection` with each tensor in it sliced to its first `count` samples."""
    return apply_to_collection(collection, Tensor, lambda tensor: tensor[:count])
