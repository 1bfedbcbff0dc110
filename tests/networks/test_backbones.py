import pytest
import timm
import torch
from torchvision.transforms.functional import normalize

from reangle.experiments.config.compose import compose_plan
from reangle.experiments.engine.builders import build_module
from reangle.networks.backbones import INPUT_AFFINE_KEY, build_backbone
from reangle.networks.pyramid import FeaturePyramid
from reangle.networks.unet import UNet

DINOV2, TINY_VIT = "vit_small_patch14_dinov2.lvd142m", "vit_tiny_patch16_224"
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TENSORFLOW_MOBILENET = "tf_mobilenetv3_small_100.in1k"  # mean and deviation 0.5


def test_encoder_receives_its_own_normalisation():
    encoder, image = build_backbone(TENSORFLOW_MOBILENET).eval(), torch.rand(1, 3, 32, 32)
    reference = timm.create_model(TENSORFLOW_MOBILENET, features_only=True).eval()
    state = {
        name: value for name, value in encoder.state_dict().items() if name != INPUT_AFFINE_KEY
    }
    reference.load_state_dict(state)
    torch.testing.assert_close(encoder(normalize(image, *IMAGENET)), reference(2 * image - 1))

    encoder.load_state_dict(state)  # as in a model file of format 1
    torch.testing.assert_close(encoder(image), reference(image))


@pytest.mark.parametrize("size", [48, 50, 70])
def test_vit_supports_both_decoders_at_any_size(size):
    image = torch.rand(2, 3, size, size)
    assert UNet(TINY_VIT, 3, 2, [8] * 5)(image).shape == (2, 2, size, size)
    assert FeaturePyramid(TINY_VIT, 8)(image)[0].shape == (2, 8, *[-(-size // 4)] * 2)


def test_pretrained_vit_initially_ignores_mask_channel():
    image = torch.randn(1, 4, 32, 32)
    rgb, rgba = (build_backbone(DINOV2, count, pretrained=True).vit.eval() for count in (3, 4))
    torch.testing.assert_close(rgba(image), rgb(image[:, :3]), atol=1e-3, rtol=0)


@pytest.mark.parametrize("preset", ["depth", "densepose"])
def test_layer_decay_scales_each_vit_block(preset):
    overrides = ["lr=1", "lr_scale.encoder=0.5", "layer_decay=0.9"]
    overrides = [f"module.optimizer.{override}" for override in overrides]
    stage = compose_plan(preset, [f"module.model.backbone={TINY_VIT}", *overrides]).stages[0]
    module = build_module(stage, {})
    groups = module.configure_optimizers().param_groups
    rates = {parameter: group["peak_lr"] for group in groups for parameter in group["params"]}
    by_name = {name.partition("encoder.")[2]: rates[p] for name, p in module.named_parameters()}
    assert by_name["vit.blocks.11.mlp.fc1.weight"] == 0.5
    assert by_name["vit.blocks.0.mlp.fc1.weight"] == pytest.approx(0.5 * 0.9**11)
    assert by_name["vit.pos_embed"] == pytest.approx(0.5 * 0.9**12)
    assert by_name["project8.weight"] == 1  # not pretrained
