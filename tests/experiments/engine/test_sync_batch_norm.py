import copy
from types import SimpleNamespace

import pytorch_lightning as pl
import torch
from torch import nn

from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.sync_batch_norm import TimmSyncBatchNorm
from reangle.experiments.engine.trainer import build_trainer
from reangle.networks.unet import UNet


def test_apply_and_revert_preserve_outputs_statistics_and_modes():
    torch.manual_seed(0)
    original = UNet("mobilenetv3_small_100", 3, 1, [8] * 5)
    nn.init.normal_(original.head.weight)
    original.bottom.eval()
    plugin, image = TimmSyncBatchNorm(), torch.randn(4, 3, 64, 64)
    converted = plugin.apply(copy.deepcopy(original)).double()  # rebinds buffers, as a move does
    original, image = original.double(), image.double()
    layers = [m for m in converted.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    assert all(isinstance(layer, nn.SyncBatchNorm) for layer in layers)
    torch.testing.assert_close(converted(image), original(image))

    reverted = plugin.revert(converted)
    assert [(type(m), m.training) for m in reverted.modules()] == [
        (type(m), m.training) for m in original.modules()
    ]
    torch.testing.assert_close(reverted.state_dict(), original.state_dict())
    torch.testing.assert_close(reverted.eval()(image), original.eval()(image))


def test_build_trainer_uses_plugin_for_multiple_gpus(monkeypatch):
    monkeypatch.setattr(pl, "Trainer", dict)
    context = SimpleNamespace(world_size=2, local_world_size=2, accelerator="cuda")
    arguments = build_trainer(compose_plan("depth").stages[0], context, [], [], "32")
    assert any(isinstance(plugin, TimmSyncBatchNorm) for plugin in arguments["plugins"])
    assert "sync_batchnorm" not in arguments
