"""LightningModules that use nothing from reangle."""

import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional as F


class LitModel(pl.LightningModule):
    def __init__(self, width):
        super().__init__()
        self.save_hyperparameters()
        self.model, self.head = nn.Conv2d(3, width, 3, padding=1), nn.Conv2d(width, 3, 1)

    def forward(self, image):
        return self.head(self.model(image)).sigmoid()

    def training_step(self, batch):
        return self.compute_loss(batch)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.compute_loss(batch))

    def compute_loss(self, batch):
        source, target = batch
        return F.l1_loss(self(source), target)

    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return {"image": self(batch[0])}

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


class TwoOptimizerModel(LitModel):
    def __init__(self, width):
        super().__init__(width)
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        for optimizer in self.optimizers():
            optimizer.zero_grad()
            self.manual_backward(self.compute_loss(batch))
            optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.Adam(network.parameters()) for network in (self.model, self.head)]
