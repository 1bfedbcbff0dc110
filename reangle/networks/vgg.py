"""ImageNet's VGG16, for perceptual losses and LPIPS."""

from torch import nn

from reangle.errors import ReangleError
from reangle.networks.hub import clamp_hub_timeouts

VGG_REPOSITORY_ID = "timm/vgg16.tv_in1k"  # torchvision's weights


def load_pretrained_vgg16() -> nn.Sequential:
    """Load the frozen convolutional layers, indexed as in torchvision.

    They expect images with ImageNet's normalisation.
    """
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open
    from torchvision.models.vgg import cfgs, make_layers

    clamp_hub_timeouts()
    try:
        path = hf_hub_download(VGG_REPOSITORY_ID, "model.safetensors")
    except OSError as error:
        raise ReangleError(
            f"{VGG_REPOSITORY_ID}: cannot fetch these weights ({type(error).__name__});"
            " run `reangle prepare` on a machine with network access and a shared HF_HOME"
        ) from None
    features = make_layers(cfgs["D"])
    with safe_open(path, "pt") as file:
        state = {name: file.get_tensor(f"features.{name}") for name in features.state_dict()}
    features.load_state_dict(state)
    return features.eval().requires_grad_(False)
