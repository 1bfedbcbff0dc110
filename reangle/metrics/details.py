"""Per-sample values that explain a score but are not ranked: the view angle and joint errors."""

from collections.abc import Mapping

import torch
from torch import Tensor

from reangle.body.mo2cap2 import MO2CAP2_JOINTS
from reangle.body.skeleton import JOINTS
from reangle.metrics.images import Scores

_JOINT_NAMES_BY_SHAPE: dict[tuple[int, ...], tuple[str, ...]] = {
    (len(names), 3): names for names in (JOINTS, MO2CAP2_JOINTS)
}


def compute_sample_details(
    batch: Mapping[str, Tensor], prediction: Mapping[str, Tensor]
) -> dict[str, Scores]:
    """Return `view_angle_deg` and each `joint_error_mm/JOINT`, if the inputs have their labels.

    The view angle is that of the rotation between the source and target cameras, from 0 to 180.
    A joint outside the frame has the error NaN.
    """
    details = {}
    if "transform" in batch and batch["transform"].shape[1:] == (4, 4):
        trace = batch["transform"][:, :3, :3].diagonal(dim1=1, dim2=2).sum(1)
        details["view_angle_deg"] = ((trace - 1) / 2).clamp(-1, 1).acos().rad2deg()
    if "joints" in batch and "joints" in prediction:
        predicted, target = prediction["joints"], batch["joints"]
        names = _JOINT_NAMES_BY_SHAPE.get(tuple(target.shape[1:]))
        if names and predicted.shape == target.shape:
            errors = 1000 * (predicted - target).norm(dim=2)
            if "joints_in_frame" in batch:
                errors = errors.masked_fill(batch["joints_in_frame"] == 0, torch.nan)
            details |= {f"joint_error_mm/{name}": errors[:, i] for i, name in enumerate(names)}
    return details
