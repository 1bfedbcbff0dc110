"""An external tool's predictions, read from files and scored like a module's."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from reangle.errors import ReangleError
from reangle.io.directories import find_files
from reangle.io.images import IMAGE_SUFFIXES, read_rgba
from reangle.lightning_modules.arguments import Upstream
from reangle.lightning_modules.base import MethodModule
from reangle.views import Prediction, ViewPair

_FOREGROUND_THRESHOLD = 2 / 255  # minimum foreground value in an image without alpha


class StoredPredictions(MethodModule):
    """Reads sample 7 from `000007.png`, in any image format, and an optional `000007_flow.npy`."""

    @dataclass
    class Config(MethodModule.Config):
        folder: str = ""  # directory of the predictions
        inputs: str = ""  # directory of the exported input images; empty skips their check

    def __init__(self, config: Config, upstream: Upstream) -> None:
        super().__init__(config, upstream)
        self.model = nn.Identity()
        self.directory = Path(config.folder)
        self.paths_by_stem: dict[str, Path] = {}
        for path in find_files(self.directory, (*IMAGE_SUFFIXES, ".npy")):
            if (duplicate := self.paths_by_stem.setdefault(path.stem, path)) != path:
                raise ReangleError(f"{path}: has the same name as {duplicate}; keep one")
        self.has_flow = any(name.endswith("_flow") for name in self.paths_by_stem)

    def predict(self, batch: ViewPair) -> Prediction:
        names = [f"{index:06d}" for index in batch["index"].tolist()]
        sources = batch["source_image"].cpu()
        for name, source in zip(names, sources, strict=True) if self.config.inputs else ():
            input_path = Path(self.config.inputs, f"{name}.png")
            if (_read_view(input_path, source.shape[1:])[:3] - source).abs().mean() > 1 / 255:
                raise ReangleError(
                    f"{input_path}: the test data has changed since; export it again"
                )
        size = sources.shape[2:]
        views = torch.stack([_read_view(self._get_path(name), size) for name in names])
        views = views.to(self.device)
        prediction = Prediction(image=views[:, :3], mask=views[:, 3:])
        if self.has_flow:
            flows = [_read_flow(self._get_path(f"{name}_flow"), size) for name in names]
            prediction["flow"] = torch.stack(flows).to(self.device)
        return prediction

    def _get_path(self, name: str) -> Path:
        if name not in self.paths_by_stem:
            raise ReangleError(f"{self.directory}: has no file named {name}; every input needs one")
        return self.paths_by_stem[name]


def _read_view(path: Path, size: torch.Size) -> Float[Tensor, "4 h w"]:
    """Read a premultiplied image and its mask: alpha if present, else non-black as in the paper."""
    rgba = torch.from_numpy(read_rgba(path)).permute(2, 0, 1) / 255
    if rgba.shape[1:] != size:
        raise ReangleError(
            f"{path}: is {rgba.shape[2]}x{rgba.shape[1]}; save it at {size[1]}x{size[0]}"
        )
    image, alpha = rgba[:3] * rgba[3:], rgba[3:]
    mask = alpha > 0.5 if alpha.min() < 1 else image.amax(0, keepdim=True) >= _FOREGROUND_THRESHOLD
    return torch.cat([image, mask])


def _read_flow(path: Path, size: torch.Size) -> Float[Tensor, "2 h w"]:
    try:
        flow = np.load(path, mmap_mode="r")
    except ValueError, EOFError:
        flow = np.empty(0)
    if flow.shape != (*size, 2) or flow.dtype.kind != "f" or not np.isfinite(flow).all():
        raise ReangleError(f"{path}: expected finite floats of shape {(*size, 2)}")
    return torch.from_numpy(flow.astype(np.float32)).permute(2, 0, 1)
