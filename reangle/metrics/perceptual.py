"""LPIPS, by the `lpips` package."""

import warnings
from pathlib import Path
from urllib.error import URLError

from torch import nn

from reangle.errors import ReangleError
from reangle.io.torch_weights import read_state_dict
from reangle.metrics.images import Images, Scores
from reangle.networks.vgg import load_pretrained_vgg16


class Lpips(nn.Module):
    """The perceptual distance between images in [0, 1], on the backbone vgg, alex or squeeze."""

    def __init__(self, backbone: str = "vgg") -> None:
        import lpips

        super().__init__()
        self.name = f"lpips_{backbone}"
        with warnings.catch_warnings(action="ignore"):  # it uses a deprecated torchvision API
            try:
                self.net = lpips.LPIPS(
                    pretrained=False, net=backbone, pnet_rand=backbone == "vgg", verbose=False
                )
            except URLError as error:
                raise ReangleError(
                    f"metrics.lpips={backbone}: cannot fetch its weights ({error.reason});"
                    " run `reangle prepare` with network access and a shared TORCH_HOME"
                ) from None
        # The package's linear layers are in a format that its own call to `torch.load` rejects.
        linear_weights = read_state_dict(
            Path(lpips.__file__).parent / "weights" / f"v{self.net.version}" / f"{backbone}.pth"
        )
        self.net.lins.load_state_dict(
            {name.removeprefix("lin"): weight for name, weight in linear_weights.items()}
        )
        if backbone == "vgg":
            # The package groups torchvision's layers into slices, but keeps their indices.
            weights = load_pretrained_vgg16().state_dict()
            names = self.net.net.state_dict()
            self.net.net.load_state_dict({name: weights[name.split(".", 1)[1]] for name in names})
        self.eval().requires_grad_(False)

    def forward(self, image: Images, target: Images) -> Scores:
        return self.net(image, target, normalize=True).flatten()
