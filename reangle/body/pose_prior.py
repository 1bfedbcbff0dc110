"""Joint angle limits and a Gaussian pose prior.

A pose is a vector of the axis-angle components that `JOINT_AXES` lists, in radians. Other
components, such as a knee's twist or a wrist's flexion, are zero.
"""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from reangle.body.skeleton import JOINTS

_SPINE_RANGES_RAD = {
    "x": (0, 0.15, -0.5, 0.9),
    "y": (0, 0.1, -0.5, 0.5),
    "z": (0, 0.1, -0.45, 0.45),
}
_NECK_RANGES_RAD = {
    "x": (0.05, 0.25, -0.8, 0.9),
    "y": (0, 0.3, -0.9, 0.9),
    "z": (0, 0.15, -0.5, 0.5),
}
# Per axis: mean, standard deviation, minimum, maximum. Limb values are for the left side.
_JOINT_RANGES_RAD: dict[str, Mapping[str, tuple[float, ...]]] = {
    "spine1": _SPINE_RANGES_RAD, "spine2": _SPINE_RANGES_RAD, "spine3": _SPINE_RANGES_RAD,
    "neck": _NECK_RANGES_RAD, "head": _NECK_RANGES_RAD,
    "hip": {"x": (-0.2, 0.6, -2.5, 1.1), "y": (0.1, 0.2, -1.0, 1.8), "z": (0, 0.3, -0.7, 1.5)},
    "knee": {"x": (0.2, 0.7, -0.13, 2.7), "z": (0, 0.03, -0.3, 0.3)},
    "ankle": {"x": (-0.05, 0.3, -1.2, 1.2), "y": (0.05, 0.2, -0.7, 1.0), "z": (0, 0.1, -0.5, 0.5)},
    "collar": {"y": (0, 0.15, -0.5, 0.4), "z": (-0.1, 0.2, -0.4, 0.6)},
    "shoulder": {"x": (0, 1, -2.8, 2), "y": (-0.2, 0.6, -2.3, 1.3), "z": (-0.9, 0.6, -1.9, 1.5)},
    "elbow": {"y": (-0.6, 0.7, -2.8, 0.02)},
}  # fmt: skip
# Correlated components (a, b, ratio, std): a = ratio * b, with standard deviation std.
_COUPLINGS = [
    *((("spine2", a), ("spine1", a), 0.7, 0.07) for a in "xyz"),
    *((("spine3", a), ("spine2", a), 0.9, 0.05) for a in "xyz"),
    *((("head", a), ("neck", a), 0.8, 0.15) for a in "xyz"),
    *(
        ((f"{s}_collar", a), (f"{s}_shoulder", a), 0.22, 0.06)
        for s in ("left", "right")
        for a in "yz"
    ),
    # The shoulder rotates externally as the arm is raised.
    (("left_shoulder", "x"), ("left_shoulder", "z"), -0.8, 0.5),
    (("right_shoulder", "x"), ("right_shoulder", "z"), 0.8, 0.5),
]


def _build_component_ranges() -> dict[tuple[str, str], tuple[float, ...]]:
    ranges: dict[tuple[str, str], tuple[float, ...]] = {}
    for name in JOINTS:
        side, _, joint_type = name.rpartition("_")
        for axis, (mean, std, low, high) in _JOINT_RANGES_RAD.get(joint_type, {}).items():
            mirrored = side == "right" and axis != "x"
            ranges[name, axis] = (-mean, std, -high, -low) if mirrored else (mean, std, low, high)
    return ranges


def _compute_precision() -> Float[np.ndarray, "n n"]:
    unit_vectors = dict(zip(_COMPONENT_RANGES_RAD, np.eye(len(_COMPONENT_RANGES_RAD)), strict=True))
    rows = [(unit_vectors[a] - ratio * unit_vectors[b]) / std for a, b, ratio, std in _COUPLINGS]
    return np.diag(_STD_RAD**-2) + np.transpose(rows) @ rows


_COMPONENT_RANGES_RAD = _build_component_ranges()
JOINT_AXES = np.array(
    [(JOINTS.index(name), "xyz".index(axis)) for name, axis in _COMPONENT_RANGES_RAD]
)
MEAN_RAD, _STD_RAD, LOWER_BOUNDS_RAD, UPPER_BOUNDS_RAD = np.transpose(
    list(_COMPONENT_RANGES_RAD.values())
)
PRECISION = _compute_precision()
