"""Loading of a single-photo model in PyTorch, and its views of a photo."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from reangle.errors import ReangleError
from reangle.formats.view_pairs import PackedPair
from reangle.geometry.cameras import Pinhole, compute_orbit_transform
from reangle.inference.layer_network import TorchLayerNetwork
from reangle.inference.preprocessing import Subject
from reangle.inference.user_model import UserRun
from reangle.methods.extrapolation import Extrapolator
from reangle.methods.surround import SurroundNet
from reangle.methods.view_model import ViewModel
from reangle.views import Prediction, add_batch_axis
from reangle.weights import load_model

ASSUMED_FOCAL = 2.2  # in crop widths: a standing person from about 4 m


def load_view_model(path: Path, trust_code: bool) -> ViewModel:
    """Load the run or model file `path`. With `trust_code`, it may be a user's own module."""
    if trust_code and (user_run := UserRun.find(path)):
        user_run.require_loadable(trust_code)
        return user_run.load_view_model()
    try:
        network = load_model(path)
        if not isinstance(network, ViewModel):
            raise ReangleError(
                f"{path}: {type(network).__name__} does not synthesise views of a photo; expected"
                " a complete run, such as one of `extrapolation`"
            )
    except ReangleError:
        if user_run := UserRun.find(path):
            user_run.require_loadable(trust_code)
        raise
    if isinstance(network, Extrapolator) and network.depth is None:
        raise ReangleError(f"{path}: needs ground-truth depth, which a photo does not have")
    return network


def build_layer_network(model: ViewModel) -> TorchLayerNetwork | None:
    """Return `model` as a `LayerNetwork`, or None if it does not predict layers."""
    return TorchLayerNetwork(model) if isinstance(model, SurroundNet) else None


@torch.inference_mode()
def predict_views(
    model: ViewModel, subject: Subject, angles: Sequence[float], device: torch.device
) -> list[Prediction]:
    """Predict the crop at each yaw in `angles` degrees, with an assumed camera."""
    size = model.config.size
    camera = Pinhole.from_focal(size, ASSUMED_FOCAL * size, np.eye(4))
    labels = {"intrinsics": camera.intrinsics, "distance": np.array(ASSUMED_FOCAL)}
    source = PackedPair({"source": subject.network_input}, labels).to_tensors()
    orbits = (
        torch.tensor(compute_orbit_transform(angle, ASSUMED_FOCAL)[None]).float().to(device)
        for angle in angles
    )
    return list(model.predict_views(add_batch_axis(source, device), orbits))
