"""Synchronised batch normalisation that keeps the activations fused into timm's layers."""

from pytorch_lightning.plugins import LayerSync
from torch import nn


class TimmSyncBatchNorm(LayerSync):
    """Lightning's own plugin replaces `BatchNormAct2d` with a layer that has no activation."""

    def apply(self, model: nn.Module) -> nn.Module:
        """Replace the batch normalisation layers with synchronised ones."""
        from timm.layers import convert_sync_batchnorm  # slow to import

        self._originals = {
            name: layer
            for name, layer in model.named_modules()
            if isinstance(layer, nn.modules.batchnorm._BatchNorm)
        }
        model = convert_sync_batchnorm(model)
        for name, original in self._originals.items():
            model.get_submodule(name).train(original.training)  # a frozen stage stays in eval mode
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        """Restore the original layers, with the updated statistics."""
        for name, original in self._originals.items():
            layer = model.get_submodule(name)
            # Moving the model to a device has rebound its buffers.
            for key, buffer in layer.named_buffers(recurse=False):
                setattr(original, key, buffer)
            model.set_submodule(name, original.train(layer.training))
        return model
