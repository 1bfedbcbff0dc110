"""The joint naming conventions of rigging and motion-capture tools."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from reangle.motion.posture import SIDES

LIMB_PARTS = {"leg": ("hip", "knee", "ankle"), "arm": ("shoulder", "elbow", "wrist")}

# In priority order, with "=" between equal ranks. `LeftShoulder` is a collar if the rig has
# `LeftArm`, and `LeftLeg` is the thigh or the shin, so the hierarchy decides between candidates.
# MikuMikuDance skins the legs to copies of their joints, with the suffix D.
_ALIASES = {
    "hip": "legd upleg upperleg legupper legup thigh femur hip=leg",
    "knee": "kneed knee shin calf lowerleg lowleg leglower leglow loleg downleg shank tibia leg",
    "ankle": "ankled ankle foot talus",
    "shoulder": "upperarm uparm armupper armup bicep shldr humerus arm shoulder",
    "elbow": "elbow forearm lowerarm lowarm armlower armlow loarm downarm radius ulna arm",
    "wrist": "wrist hand",
}
_KNOWN_PARTS = {"head", "neck", *re.findall(r"\w+", " ".join(_ALIASES.values()))}
_SIDE_BY_TOKEN = {
    **dict.fromkeys(("left", "lft", "lf", "lt", "l"), "left"),
    **dict.fromkeys(("right", "rgt", "rt", "r"), "right"),
}
_IGNORED_TOKENS = {"mixamorig", "bip", "cc", "base", "def", "j", "b", "c", "m", "f", "bend"}
_IGNORED_TOKENS |= {"skeleton", "joint", "jnt", "bone", "character", "armature", "avg"}
_IGNORED_TOKENS |= {"bind", "bn", "bnd", "jt", "sh", "stretch", "x"}
_JAPANESE_TOKENS = {
    "左": "left", "右": "right", "足首": "ankle", "足": "leg", "ひざ": "knee", "膝": "knee",
    "腕": "arm", "ひじ": "elbow", "肘": "elbow", "手首": "wrist", "首": "neck", "頭": "head",
}  # fmt: skip
_TOKEN_PATTERN = re.compile(
    "|".join(["[A-Z]?[a-z]+", "[A-Z]+(?![a-z])", *_JAPANESE_TOKENS, r"[^\W\d_]"])
)
_MAX_JOINTS_PER_ALIAS = 4
_RIGIFY_SPINE_LENGTH = 7  # from the pelvis to the head


class Candidate(NamedTuple):
    """A joint of a rig that its name suggests. A lower `rank` is preferred."""

    joint: int
    rank: tuple[int, int] = (0, 0)


def _tokenise_name(name: str) -> list[str]:
    tokens = _TOKEN_PATTERN.findall(re.split("[:|]", name)[-1])
    return [_JAPANESE_TOKENS.get(token, token.lower()) for token in tokens]


def parse_joint_name(name: str, affixes: Collection[str] = ()) -> tuple[str | None, str]:
    """Return the side and body part in `name`: `mixamorig:LeftUpLeg` gives ("left", "upleg").

    The tokens in `affixes` are ignored.
    """
    tokens = [t for t in _tokenise_name(name) if t not in _IGNORED_TOKENS and t not in affixes]
    sides = [_SIDE_BY_TOKEN[token] for token in tokens if token in _SIDE_BY_TOKEN]
    part = "".join(token for token in tokens if token not in _SIDE_BY_TOKEN)
    if sides or part in _KNOWN_PARTS:
        return (sides[0] if sides else None), part
    for token, side in _SIDE_BY_TOKEN.items():  # no separator, as in `lfemur` or `THIGHL`
        for remainder in (part.removeprefix(token), part.removesuffix(token)):
            if remainder in _KNOWN_PARTS:
                return side, remainder
    return None, part


def find_candidates(names: list[str]) -> dict[str, list[Candidate]]:
    """Return the candidates among `names` for the head and each limb joint, best first."""
    tokens = [_tokenise_name(name) for name in names]
    affixes = _find_affixes(tokens)
    joints_by_name: dict[tuple[str | None, str], list[int]] = defaultdict(list)
    for joint, name in enumerate(names):
        joints_by_name[parse_joint_name(name, affixes)].append(joint)

    necks, spine = joints_by_name[None, "neck"], joints_by_name[None, "spine"]
    heads = joints_by_name[None, "head"] or necks[1:][-1:]
    if not heads and len(spine) == _RIGIFY_SPINE_LENGTH:
        heads = spine[-1:]
    candidates = {"head": [Candidate(joint) for joint in heads]}
    for side in SIDES:
        for part, aliases in _ALIASES.items():
            candidates[f"{side}_{part}"] = [
                Candidate(joint, (alias_rank, name_rank))
                for alias_rank, equal_aliases in enumerate(aliases.split())
                for alias in equal_aliases.split("=")
                # Prefer the name with the fewest tokens: `LeftHip` over `LHipJoint`.
                for name_rank, joint in enumerate(
                    sorted(joints_by_name[side, alias], key=lambda joint: len(tokens[joint]))
                )
                if name_rank < _MAX_JOINTS_PER_ALIAS
            ]
        # Limbs whose joint names differ only by number. A four-joint arm is ambiguous.
        for limb, lengths in (("leg", (3, 4)), ("arm", (3,))):
            chain, parts = joints_by_name[side, limb], LIMB_PARTS[limb]
            if len(chain) in lengths and not candidates[f"{side}_{parts[2]}"]:
                for part, joint in zip(parts, chain, strict=False):
                    candidates[f"{side}_{part}"] = [Candidate(joint)]
    return candidates


def _find_affixes(tokens: list[list[str]]) -> set[str]:
    """Return the tokens, such as a performer's name, that most of a rig's joint names share."""
    counts = Counter(token for name_tokens in tokens for token in set(name_tokens))
    frequent = {token for token, count in counts.items() if 2 * count > len(tokens)}
    return frequent - _KNOWN_PARTS - _SIDE_BY_TOKEN.keys()
