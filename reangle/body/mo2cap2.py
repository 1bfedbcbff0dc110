"""Mo2Cap2's 15 joints, defined on the Body's skeleton."""

import numpy as np
from jaxtyping import Float

from reangle.body.skeleton import JOINTS, Pose, compute_posed_joints

# Each is the skeleton's joint of the same name. Mo2Cap2's "toe" is the ball of the foot.
MO2CAP2_JOINTS = (
    "neck",
    "right_shoulder", "right_elbow", "right_wrist", "left_shoulder", "left_elbow", "left_wrist",
    "right_hip", "right_knee", "right_ankle", "right_foot",
    "left_hip", "left_knee", "left_ankle", "left_foot",
)  # fmt: skip
MO2CAP2_BONES = (
    (0, 1), (1, 2), (2, 3), (0, 4), (4, 5), (5, 6),
    (1, 7), (7, 8), (8, 9), (9, 10), (4, 11), (11, 12), (12, 13), (13, 14), (7, 11),
)  # fmt: skip
MO2CAP2_MIRROR_INDICES = [0, 4, 5, 6, 1, 2, 3, 11, 12, 13, 14, 7, 8, 9, 10]
MO2CAP2_INDICES = [JOINTS.index(name) for name in MO2CAP2_JOINTS]


def mo2cap2_joints(
    rest_joints: Float[np.ndarray, "24 3"],
    pose: Pose,
    to_body: Float[np.ndarray, "24 3"] | None = None,
) -> Float[np.ndarray, "15 3"]:
    """Return the 15 posed joints, in metres.

    Pass a Character's `to_body` offsets, because joint positions differ between rigs.
    """
    return compute_posed_joints(rest_joints, pose, to_body)[MO2CAP2_INDICES]
