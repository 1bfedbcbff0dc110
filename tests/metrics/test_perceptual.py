import lpips
import pytest
import torch

from reangle.experiments.config.schema import MetricsConfig
from reangle.metrics.perceptual import Lpips


@pytest.mark.filterwarnings("ignore:.*(pretrained|weights)")
def test_default_lpips_matches_package_loader(monkeypatch):
    metric = Lpips(MetricsConfig().lpips)
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    reference = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    reference.net.load_state_dict(metric.net.net.state_dict())
    image, target = torch.rand(2, 1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    distance = metric(image, target)
    assert distance > 0.01
    torch.testing.assert_close(distance, reference(2 * image - 1, 2 * target - 1).flatten())
