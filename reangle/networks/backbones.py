"""Encoders from timm, with features at strides 2 to 32."""

import logging
from typing import Any

import torch
from torch import Tensor, nn

from reangle.errors import ReangleError
from reangle.networks.hub import clamp_hub_timeouts
from reangle.networks.vit import VitEncoder

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
INPUT_AFFINE_KEY = "input_affine"  # the buffer of an encoder whose normalisation is not ImageNet's


def build_backbone(name: str, input_channels: int = 3, *, pretrained: bool = False) -> Any:
    """Build timm's model `name` as an encoder of images with ImageNet's normalisation."""
    import timm  # slow to import, and the default `turn` model runs without it

    if not timm.is_model(name):
        raise ReangleError(f"backbone {name!r} is not a timm model; try resnet50.a1_in1k")
    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns about the unused classifier
    clamp_hub_timeouts()
    encoder: Any
    try:
        if timm.models.is_model_in_modules(name, ["vision_transformer"]):
            encoder = VitEncoder(name, input_channels, pretrained)
        else:
            encoder = timm.create_model(
                name, pretrained=pretrained, features_only=True, in_chans=input_channels
            )
            encoder.channel_counts = encoder.feature_info.channels()
    except (OSError, RuntimeError) as error:
        if not pretrained:
            raise ReangleError(f"backbone {name!r} cannot be built ({error})") from None
        raise ReangleError(
            f"cannot fetch the weights timm/{name} from huggingface.co; run "
            "`reangle prepare` on a machine with a network and copy its HF_HOME here"
        ) from error
    _adapt_normalisation(encoder)
    return encoder


def get_pretrained_parameters(encoder: nn.Module) -> list[nn.Parameter]:
    """Return the parameters of `encoder` that timm's weights initialise."""
    return list((encoder.vit if isinstance(encoder, VitEncoder) else encoder).parameters())


def _adapt_normalisation(encoder: Any) -> None:
    """Convert the RGB input channels to the mean and deviation that `encoder` was trained on."""
    mean, std = (tuple(encoder.pretrained_cfg[key]) for key in ("mean", "std"))
    if (mean, std) == (IMAGENET_MEAN, IMAGENET_STD):
        return
    scale = torch.tensor(IMAGENET_STD) / torch.tensor(std)
    offset = (torch.tensor(IMAGENET_MEAN) - torch.tensor(mean)) / torch.tensor(std)
    encoder.register_buffer(INPUT_AFFINE_KEY, torch.stack([scale, offset]))
    encoder.register_forward_pre_hook(_apply_input_affine)
    encoder.register_load_state_dict_pre_hook(_set_default_input_affine)


def _apply_input_affine(encoder: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    (image,), (scale, offset) = inputs, encoder.get_buffer(INPUT_AFFINE_KEY)[..., None, None]
    return torch.cat([image[:, :3] * scale + offset, image[:, 3:]], 1)


def _set_default_input_affine(
    _: nn.Module, state: dict[str, Tensor], prefix: str, *__: Any
) -> None:
    """Default to the identity: weights without the buffer used ImageNet's normalisation."""
    state.setdefault(prefix + INPUT_AFFINE_KEY, torch.stack([torch.ones(3), torch.zeros(3)]))
