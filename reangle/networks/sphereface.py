"""SphereFace-20 (Liu et al., 2017), for the face identity loss. The user supplies its weights."""

from pathlib import Path

from jaxtyping import Float
from torch import Tensor, nn

from reangle.errors import ReangleError
from reangle.io.torch_weights import read_state_dict

_STAGES = (64, 1), (128, 2), (256, 4), (512, 1)  # (channels, residual units)
_WEIGHTS_HINT = "expected sphere20a_20171020.pth from the sphereface_pytorch project, unpacked"


class SphereFace(nn.Module):
    """SphereFace-20, with the layer names of the published state dict."""

    def __init__(self) -> None:
        super().__init__()
        input_channels = 3
        for stage, (width, unit_count) in enumerate(_STAGES, 1):
            for layer in range(1, 2 * unit_count + 2):
                stride = 2 if layer == 1 else 1
                self.add_module(
                    f"conv{stage}_{layer}", nn.Conv2d(input_channels, width, 3, stride, 1)
                )
                self.add_module(f"relu{stage}_{layer}", nn.PReLU(width))
                input_channels = width
        self.fc5 = nn.Linear(input_channels * 7 * 6, 512)

    def forward(self, face: Float[Tensor, "b 3 112 96"]) -> Float[Tensor, "b 512"]:
        """Return the identity embedding of an aligned RGB crop in [0, 1]."""
        features = (255 * face.flip(1) - 127.5) / 128  # it was trained on OpenCV's BGR
        for stage, (_, unit_count) in enumerate(_STAGES, 1):
            features = self._apply_layer(stage, 1, features)
            for layer in range(2, 2 * unit_count + 2, 2):
                inner = self._apply_layer(stage, layer, features)
                features = features + self._apply_layer(stage, layer + 1, inner)
        return self.fc5(features.flatten(1))

    def _apply_layer(self, stage: int, layer: int, features: Tensor) -> Tensor:
        convolution, activation = (
            self.get_submodule(f"{prefix}{stage}_{layer}") for prefix in ("conv", "relu")
        )
        return activation(convolution(features))


def load_sphereface(path: Path) -> SphereFace:
    """Load a frozen network from the PyTorch file at `path`, ignoring its classifier."""
    if not path.is_file():
        raise ReangleError(f"{path}: no such file; {_WEIGHTS_HINT}")
    network = SphereFace()
    try:
        state = read_state_dict(path)
        network.load_state_dict({name: state[name] for name in network.state_dict()})
    except KeyError, RuntimeError, ValueError:
        raise ReangleError(f"{path}: not SphereFace-20's weights; {_WEIGHTS_HINT}") from None
    return network.eval().requires_grad_(False)
