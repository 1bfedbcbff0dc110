"""Rejects the Trainer options that would silently damage one of reangle's models."""

import pytorch_lightning as pl
from pytorch_lightning.callbacks import WeightAveraging
from pytorch_lightning.plugins import TorchSyncBatchNorm
from torch import nn

from reangle.errors import ReangleError


def check_trainer(trainer: pl.Trainer, module: nn.Module) -> None:
    """Raise a `ReangleError` that names the option and its replacement."""
    layer_sync = getattr(trainer.strategy, "_layer_sync", None)
    norms = (layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d))
    if isinstance(layer_sync, TorchSyncBatchNorm) and any(hasattr(norm, "act") for norm in norms):
        raise ReangleError(
            "sync_batchnorm=True: removes the activations of timm's normalisation layers;"
            " pass plugins=[TimmSyncBatchNorm()] instead"
        )
    has_metadata = any(name.endswith("trained_on") for name, _ in module.named_buffers())
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if has_metadata and isinstance(callback, WeightAveraging):
            raise ReangleError(
                f"{type(callback).__name__}: does not preserve this model's record of its training"
                " data; use trainer.ema_decay or reangle.callbacks.averaging.WeightAverage"
            )
