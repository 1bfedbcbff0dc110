"""Novel-view synthesis of people from a photo or an egocentric video."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reangle.animating import Animator
    from reangle.body.tracking import BodyTracker
    from reangle.errors import ReangleError
    from reangle.formats.photos import Photo, read_photo
    from reangle.inference.avatar import AvatarPredictor, Clip
    from reangle.inference.ego import EgoPredictor
    from reangle.inference.predictor import Predictor
    from reangle.inference.turning import turn
    from reangle.inference.viewpoints import Orbit

# Unless this is set before it loads, ONNX Runtime stores a device ID and sends usage to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Animator",
    "AvatarPredictor",
    "BodyTracker",
    "Clip",
    "EgoPredictor",
    "Orbit",
    "Photo",
    "Predictor",
    "ReangleError",
    "read_photo",
    "turn",
]

# Imported on first use, so that the command line can start without PyTorch.
_EXPORT_MODULES = {
    "Animator": "reangle.animating",
    "AvatarPredictor": "reangle.inference.avatar",
    "BodyTracker": "reangle.body.tracking",
    "Clip": "reangle.inference.avatar",
    "EgoPredictor": "reangle.inference.ego",
    "Orbit": "reangle.inference.viewpoints",
    "Photo": "reangle.formats.photos",
    "Predictor": "reangle.inference.predictor",
    "ReangleError": "reangle.errors",
    "read_photo": "reangle.formats.photos",
    "turn": "reangle.inference.turning",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'reangle' has no attribute {name!r}")
    return getattr(importlib.import_module(_EXPORT_MODULES[name]), name)
