"""The classes that a config can name, imported on first use."""

import pkgutil
from typing import Any

from reangle.errors import ReangleError
from reangle.user_code import import_user_file, parse_source_path

MODULES = {
    "depth": "reangle.lightning_modules.depth:DepthModule",
    "depth_finetune": "reangle.lightning_modules.finetuning:DepthFinetuneModule",
    "flow_mask": "reangle.lightning_modules.flow_mask:FlowMaskModule",
    "surround": "reangle.lightning_modules.surround:SurroundModule",
    "edn": "reangle.lightning_modules.baselines:EDNModule",
    "vsap": "reangle.lightning_modules.baselines:VSAPModule",
    "tvsn": "reangle.lightning_modules.baselines:TVSNModule",
    "predictions": "reangle.lightning_modules.predictions:StoredPredictions",
    "ego_dp": "reangle.lightning_modules.ego:EgoDPModule",
    "ego_pose": "reangle.lightning_modules.ego:EgoPoseModule",
    "rendernet": "reangle.lightning_modules.rendernet:RenderNetModule",
}
DATAMODULES = {
    "views": "reangle.datamodules.poser:PoserDataModule",
    "fisheye": "reangle.datamodules.fisheye:FisheyeDataModule",
    "densepose_photos": "reangle.datamodules.densepose_photos:DensePosePhotosDataModule",
    "rgbd": "reangle.datamodules.rgbd:RGBDDataModule",
    "capture": "reangle.datamodules.capture:CaptureDataModule",
    "capture_pairs": "reangle.datamodules.capture_pairs:CapturePairsDataModule",
}

# The preset that configures each dataset type of `reangle generate`.
DATASET_PRESETS = {"views": "flow_mask", "fisheye": "densepose"}

_SECTIONS = {
    "module": (MODULES, "reangle.lightning_modules.base:MethodModule"),
    "data": (DATAMODULES, "reangle.datamodules.base:SampleDataModule"),
}
_PLAIN_MODULE_ADAPTER = "reangle.lightning_modules.plain:adapt_plain_module"


def find_class(section: str, name: str) -> Any:
    """Import the class that `module.name` or `data.name` refers to."""
    registry, base_class_name = _SECTIONS[section]
    if name in registry:
        return pkgutil.resolve_name(registry[name])
    file = parse_source_path(name)
    if file is None:
        raise ReangleError(
            f"{section}.name={name}: choose one of {', '.join(registry)}, or give FILE.py:Class"
        )
    if not file.is_file():
        raise ReangleError(f"{file}: no such file; correct {section}.name")
    class_name = name.rpartition(":")[2]
    user_class = getattr(import_user_file(file), class_name, None)
    if section == "module":
        user_class = pkgutil.resolve_name(_PLAIN_MODULE_ADAPTER)(user_class)
    if not (
        isinstance(user_class, type)
        and issubclass(user_class, pkgutil.resolve_name(base_class_name))
    ):
        raise ReangleError(f"{file}: has no class {class_name} that derives from {base_class_name}")
    return user_class
