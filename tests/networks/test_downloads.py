import pytest
from huggingface_hub import constants

from reangle.errors import ReangleError
from reangle.metrics.perceptual import Lpips
from reangle.networks.backbones import build_backbone


@pytest.mark.parametrize(
    ("load", "weights"),
    [
        (lambda: build_backbone("resnet18.a1_in1k", pretrained=True), "timm/resnet18.a1_in1k"),
        (Lpips, "timm/vgg16.tv_in1k"),
    ],
)
def test_offline_error_names_weights_and_remedy(load, weights, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ReangleError, match=f"{weights}.*reangle prepare.*HF_HOME"):
        load()


def test_oversized_hub_timeout_is_clamped(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**10)
    build_backbone("resnet18")
    assert 10 < constants.HF_HUB_ETAG_TIMEOUT < 2**31 / 1000
