"""Named keypoints that pose trackers report, and their positions on the Body."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from reangle.body.model import Body
from reangle.body.skeleton import JOINTS

BODY_25 = (
    "Nose", "Neck", "RShoulder", "RElbow", "RWrist", "LShoulder", "LElbow", "LWrist", "MidHip",
    "RHip", "RKnee", "RAnkle", "LHip", "LKnee", "LAnkle", "REye", "LEye", "REar", "LEar",
    "LBigToe", "LSmallToe", "LHeel", "RBigToe", "RSmallToe", "RHeel",
)  # fmt: skip

# The joint name, the offset from that joint at rest in metres, and the confidence.
MarkerSpec = tuple[str, tuple[float, float, float], float]

_ZERO_OFFSET = (0.0, 0.0, 0.0)
_MIDLINE_MARKERS: dict[str, MarkerSpec] = {
    "Nose": ("head", (0, 0.04, 0.13), 1),
    "Head": ("head", (0, 0.175, 0.02), 0.5),
    "Neck": ("neck", (0, -0.035, 0.005), 0.3),  # the shoulders' midpoint only in some trackers
    **dict.fromkeys(("MidHip", "CHip", "Hip"), ("pelvis", (0, -0.05, 0.01), 0.5)),
}
_LEFT_MARKERS: dict[str, MarkerSpec] = {
    **{
        name: (name.lower(), _ZERO_OFFSET, 1)
        for name in ("Shoulder", "Elbow", "Wrist", "Knee", "Ankle")
    },
    "Hip": ("hip", _ZERO_OFFSET, 0.7),
    "Eye": ("head", (0.03, 0.073, 0.1), 1),
    "Ear": ("head", (0.075, 0.055, 0.01), 1),
    "BigToe": ("ankle", (-0.02, -0.05, 0.17), 0.7),
    "SmallToe": ("ankle", (0.04, -0.055, 0.135), 0.5),
    "Heel": ("ankle", (0, -0.045, -0.05), 0.7),
}


def _normalise_name(name: str) -> str:
    """Return a canonical name, in which `RBigToe` and `right_big_toe` are equal."""
    return name.lower().replace("left", "l").replace("right", "r").replace("_", "").replace(" ", "")


def _build_marker_specs() -> dict[str, MarkerSpec]:
    specs = dict(_MIDLINE_MARKERS)
    for side, sign in (("left", 1), ("right", -1)):
        for name, (joint, (x, y, z), confidence) in _LEFT_MARKERS.items():
            specs[side + name] = (
                joint if joint in JOINTS else f"{side}_{joint}",
                (sign * x, y, z),
                confidence,
            )
    return {_normalise_name(name): spec for name, spec in specs.items()}


_MARKER_SPECS = _build_marker_specs()


@dataclass(frozen=True)
class Markers:
    """Points that each move rigidly with one joint."""

    joints: Int[np.ndarray, "m"]
    offsets: Float[np.ndarray, "m 3"]  # from the joint at rest, in metres
    confidence: Float[np.ndarray, "m"]  # the consistency of its position across trackers, 0 to 1

    def __add__(self, other: "Markers") -> "Markers":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Markers(*map(np.concatenate, pairs))

    @staticmethod
    def from_vertices(
        body: Body, vertices: Int[np.ndarray, "m"], confidence: np.ndarray
    ) -> "Markers":
        """Create markers at template `vertices`, each bound to its highest-weighted joint."""
        joints = body.weights[vertices].argmax(1)
        return Markers(joints, body.template[vertices] - body.joint_template[joints], confidence)

    @staticmethod
    def from_names(names: Sequence[str]) -> "Markers":
        """Look up skeleton, OpenPose or Pose2Sim `names`. Unknown names get confidence 0."""
        joints, offsets, confidence = zip(
            *(
                (name, _ZERO_OFFSET, 1)
                if name in JOINTS
                else _MARKER_SPECS.get(_normalise_name(name), (JOINTS[0], _ZERO_OFFSET, 0))
                for name in names
            ),
            strict=True,
        )
        indices = np.array([JOINTS.index(joint) for joint in joints])
        return Markers(indices, np.array(offsets, float), np.array(confidence, float))
