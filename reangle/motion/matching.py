"""Matching the joints of an imported rig to `JOINTS`.

Limbs and the head are matched by name. The pelvis, spine, neck, collars and toes are derived from
the hierarchy. Several of `JOINTS` can map to one joint of the rig.
"""

from dataclasses import dataclass, field
from itertools import pairwise, product
from pathlib import Path

import numpy as np
from jaxtyping import Float

from reangle.body.skeleton import JOINTS
from reangle.errors import ReangleError
from reangle.formats.hints import HINTS_FILE, read_hints
from reangle.motion.joint_names import LIMB_PARTS, Candidate, find_candidates, parse_joint_name
from reangle.motion.posture import SIDES

_REQUIRED_JOINTS = (
    "head",
    *(f"{side}_{part}" for side in SIDES for parts in LIMB_PARTS.values() for part in parts),
)


@dataclass(frozen=True)
class Rig:
    """A posed joint hierarchy. Parents precede their children, and a root's parent is -1."""

    names: list[str]
    parents: list[int]
    positions: Float[np.ndarray, "n 3"]
    humanoid_bones: dict[int, str] = field(default_factory=dict)  # VRM's bone name, by joint index

    @property
    def labels(self) -> list[str]:
        """The name to match each joint by. A humanoid map takes precedence over `names`."""
        if not self.humanoid_bones:
            return self.names
        return [self.humanoid_bones.get(joint, "") for joint in range(len(self.names))]

    def get_path_from_root(self, joint: int) -> list[int]:
        """Return the joint indices from the root to `joint`, inclusive."""
        chain = [joint]
        while self.parents[chain[-1]] >= 0:
            chain.append(self.parents[chain[-1]])
        return chain[::-1]

    def get_branch(self, joint: int, other: int) -> list[int]:
        """Return the path to `joint` from below its lowest common ancestor with `other`."""
        shared = set(self.get_path_from_root(other))
        return [ancestor for ancestor in self.get_path_from_root(joint) if ancestor not in shared]

    def get_children(self, joint: int) -> list[int]:
        """Return the indices of the direct children of `joint`."""
        return [child for child, parent in enumerate(self.parents) if parent == joint]

    def compute_distance(self, joint: int, other: int) -> float:
        """Return the distance between `joint` and `other`, in the rig's units."""
        return float(np.linalg.norm(self.positions[joint] - self.positions[other]))


def match_joints(rig: Rig, path: Path) -> list[int]:
    """Return the index in `rig` of each of `JOINTS`, applying the hints file for `path`."""
    candidates = find_candidates(rig.labels)
    for joint_name, rig_name in read_hints(path).joints.items():
        if joint_name not in _REQUIRED_JOINTS:
            raise _build_mapping_error(
                path, f"{HINTS_FILE} maps {joint_name}, not one of {', '.join(_REQUIRED_JOINTS)}"
            )
        if rig_name in rig.names:  # one hints file can cover several different rigs
            candidates[joint_name] = [Candidate(rig.names.index(rig_name))]
    if missing := [name for name in _REQUIRED_JOINTS if not candidates[name]]:
        rig_names = ", ".join(rig.names[:40]) + (", ..." if len(rig.names) > 40 else "")
        raise _build_mapping_error(
            path, f"no joint matches {', '.join(missing)} among {rig_names}", missing[0]
        )

    matches = {"head": candidates["head"][0].joint}
    for side, parts in product(SIDES, LIMB_PARTS.values()):
        matches |= _match_limb(rig, path, {f"{side}_{p}": candidates[f"{side}_{p}"] for p in parts})
    hips, shoulders = ([matches[f"{s}_{part}"] for s in SIDES] for part in ("hip", "shoulder"))
    hip_branches, shoulder_branches = (
        [rig.get_branch(left, right), rig.get_branch(right, left)]
        for left, right in (hips, shoulders)
    )
    are_separated = rig.compute_distance(*hips) > 0 and rig.compute_distance(*shoulders) > 0
    if not (
        are_separated
        and all(
            branch and rig.parents[branch[0]] >= 0 for branch in hip_branches + shoulder_branches
        )
    ):
        raise _build_mapping_error(
            path, "the left and right limbs are not separate branches of one tree"
        )
    pelvis, chest = rig.parents[hip_branches[0][0]], rig.parents[shoulder_branches[0][0]]
    if parse_joint_name(rig.labels[chest])[1] == "neck":  # in Biped, the collars' parent
        chest = rig.parents[chest]
    spine, neck = rig.get_branch(chest, pelvis), rig.get_branch(matches["head"], chest)
    if not (spine and neck) or chest not in rig.get_path_from_root(matches["head"]):
        raise _build_mapping_error(
            path, "no spine leads from the hips to the shoulders and the head", "head"
        )

    matches |= {"pelvis": pelvis, "spine1": spine[0], "spine3": chest}
    matches["spine2"] = spine[(len(spine) - 1) // 2]
    matches["neck"] = next(
        (joint for joint in neck if rig.compute_distance(joint, chest) > 0), neck[-1]
    )
    for side, (collar, *descendants) in zip(SIDES, shoulder_branches, strict=True):
        ankle = matches[f"{side}_ankle"]
        matches[f"{side}_collar"] = collar if descendants else chest
        matches[f"{side}_hand"] = matches[f"{side}_wrist"]
        toes = rig.get_children(ankle) or [ankle]
        matches[f"{side}_foot"] = max(toes, key=lambda toe: rig.compute_distance(toe, ankle))
    return [matches[name] for name in JOINTS]


def _match_limb(rig: Rig, path: Path, candidates: dict[str, list[Candidate]]) -> dict[str, int]:
    """Return the best-ranked `candidates` that form a chain with plausible proportions.

    Between equal ranks, the chain whose two bones are most similar in length is chosen.
    """
    limbs = []
    for choice in product(*candidates.values()):
        joints = [candidate.joint for candidate in choice]
        bones = list(pairwise(joints))
        upper_length, lower_length = (rig.compute_distance(*bone) for bone in bones)
        is_chain = all(start in rig.get_path_from_root(end) for start, end in bones)
        if is_chain and 0.4 * lower_length < upper_length < 3 * lower_length:
            ranks = [candidate.rank for candidate in choice]
            limbs.append((ranks, abs(np.log(upper_length / lower_length)), joints))
    if not limbs:
        mapping = ", ".join(
            f"{name} = {rig.names[best.joint]}" for name, (best, *_) in candidates.items()
        )
        raise _build_mapping_error(path, f"{mapping} do not form a limb", next(iter(candidates)))
    return dict(zip(candidates, min(limbs)[2], strict=True))


def _build_mapping_error(path: Path, cause: str, example_joint: str = "left_hip") -> ReangleError:
    return ReangleError(
        f"{path}: {cause}; map the joints in a {HINTS_FILE} in the file's directory or a "
        f"parent directory, as `joints: {{{example_joint}: NAME, ...}}`"
    )


def check_handedness(posed_joints: Float[np.ndarray, "t 24 3"], path: Path) -> None:
    """Raise `ReangleError` if the feet point backwards, which means that the sides are swapped."""
    left_hip, right_hip, knee, ankle, foot = (
        posed_joints[:, JOINTS.index(name)]
        for name in ("left_hip", "right_hip", "left_knee", "left_ankle", "left_foot")
    )
    forward = np.cross(left_hip - right_hip, knee - ankle)
    if np.sum(forward * (foot - ankle)) < 0:
        raise _build_mapping_error(path, "its left and right are swapped, or it is mirrored")
