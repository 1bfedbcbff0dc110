"""A user-defined method and DataModule that train in seconds, on images of a shifted square."""

import os
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.nn import functional as F

from reangle.datamodules.base import SampleDataModule
from reangle.errors import ReangleError
from reangle.lightning_modules.base import MethodModule
from reangle.weights import ARCHITECTURES

SIZE_PX = 32


class Squares(SampleDataModule):
    """A randomly coloured square, shifted horizontally in the target view."""

    @dataclass
    class Config(SampleDataModule.Config):
        shift: int = 1  # horizontal offset of the target, in pixels
        train_size: int | None = None  # number of training samples; null is infinite
        unreadable: bool = False  # whether `sample` raises a ReangleError

    def size(self, split):
        return self.config.train_size if split == "train" else None

    def sample(self, split, index):
        if self.config.unreadable:
            raise ReangleError("squares.png: unreadable")
        rng = self.rng(split, index)
        x, y = rng.integers(4, 16, 2)
        mask = torch.zeros(1, SIZE_PX, SIZE_PX)
        mask[:, y : y + 10, x : x + 10] = 1
        image = mask * torch.tensor(rng.random(3), dtype=torch.float)[:, None, None]
        return {
            "source_image": image,
            "source_mask": mask,
            "source_depth": 2 * mask,
            "target_image": image.roll(self.config.shift, -1),
            "target_mask": mask.roll(self.config.shift, -1),
        }


class ToyNet(nn.Module):
    """A two-layer convolutional network."""

    @dataclass(frozen=True)
    class Config:
        width: int = 4  # number of hidden channels
        outputs: int = 3  # number of output channels
        dropout: float = 0.0  # dropout probability

    def __init__(self, config):
        super().__init__()
        self.config = config
        self.layers = nn.Sequential(
            nn.Conv2d(3, config.width, 3, padding=1),
            nn.Tanh(),
            nn.Dropout(config.dropout),
            nn.Conv2d(config.width, config.outputs, 1),
        )

    def forward(self, image):
        return self.layers(image)


ARCHITECTURES["ToyNet"] = __name__


class MyModule(MethodModule):
    """Predicts the target image from the source image, optionally as a GAN."""

    @dataclass
    class Config(MethodModule.Config):
        net: ToyNet.Config = field(default_factory=ToyNet.Config)  # settings of the network
        adversarial: float = 0.0  # weight of the adversarial loss; 0 disables the discriminator
        nan_at: int | None = None  # step at which the loss becomes NaN

    def __init__(self, config, upstream):
        super().__init__(config, upstream)
        self.model = ToyNet(config.net)
        if config.adversarial:
            self.discriminator = nn.Conv2d(3, 1, 4, stride=4)

    def forward(self, batch):
        image = self.model(batch["source_image"])
        return {"image": image, "mask": (image.mean(1, keepdim=True) > 0.1).float()}

    def losses(self, batch, outputs):
        terms = {"image": F.mse_loss(outputs["image"], batch["target_image"])}
        if self.discriminator is not None:
            generator_loss = (self.discriminator(outputs["image"]) - 1).square().mean()
            terms["adversarial"] = self.config.adversarial * generator_loss
        if self.global_step == self.config.nan_at:
            terms["image"] = terms["image"] * torch.nan
        return terms

    def discriminator_losses(self, batch, outputs):
        return {
            "real": (self.discriminator(batch["target_image"]) - 1).square().mean(),
            "fake": self.discriminator(outputs["image"]).square().mean(),
        }

    def on_train_batch_start(self, batch, batch_index):
        """Signal the last rank at a given step, if the environment has STOP=step,signal."""
        step, _, signal_number = os.environ.get("STOP", "").partition(",")
        if step == str(self.global_step) and self.global_rank == self.trainer.world_size - 1:
            os.kill(os.getpid(), int(signal_number))


class Depth(MethodModule):
    """The first stage of staged.yaml: predicts the source depth."""

    @dataclass
    class Config(MethodModule.Config):
        width: int = 4  # number of hidden channels

    def __init__(self, config, upstream):
        super().__init__(config, upstream)
        self.model = ToyNet(ToyNet.Config(config.width, outputs=1))

    def forward(self, batch):
        return {"depth": self.model(batch["source_image"])}

    def losses(self, batch, outputs):
        return {"depth": F.l1_loss(outputs["depth"], batch["source_depth"])}


class Paint(MethodModule):
    """The second stage of staged.yaml: predicts the target image, with a frozen depth network."""

    needs = ("depth",)

    def __init__(self, config, upstream):
        super().__init__(config, upstream)
        depth = upstream["depth"].requires_grad_(False)
        self.model = nn.ModuleDict({"depth": depth, "paint": nn.Conv2d(4, 3, 3, padding=1)})

    def forward(self, batch):
        image = batch["source_image"]
        return {"image": self.model.paint(torch.cat([image, self.model.depth(image)], 1))}

    def losses(self, batch, outputs):
        return {"image": F.mse_loss(outputs["image"], batch["target_image"])}
