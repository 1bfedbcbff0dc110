import pytest

from reangle.body.skeleton import JOINTS, PARENTS
from reangle.motion.bones import STANDARD_JOINTS
from reangle.motion.matching import Rig, match_joints

PARTS = ("hip", "knee", "ankle", "foot", "collar", "shoulder", "elbow", "wrist", "hand")
MATCHED_JOINTS = [index for index, name in enumerate(JOINTS) if not name.endswith("hand")]


def build_rig(template, part_names, sides=("Left", "Right"), head="head", prefix=""):
    parts = dict(zip(PARTS, part_names.split(), strict=True))
    names = []
    for name in JOINTS:
        side, _, part = name.replace("head", head).rpartition("_")
        name = template.format(side=sides[side == "right"], part=parts[part]) if side else part
        names.append(prefix + name)
    return Rig(names, list(PARENTS), STANDARD_JOINTS)


RIGS = [
    build_rig("{side}_{part}", "leg knee ankle toe shoulder arm elbow wrist hand"),
    build_rig("{side}{part}", "Leg Shin Foot Toe Shoulder Arm ForeArm Hand Finger"),
    build_rig("{side}{part}", "Leg LowerLeg Foot Toe Collar Shoulder Arm Hand Finger"),
    build_rig("{side}{part}", "Hip Leg Foot Toe Collar UpArm Arm Hand Finger"),
    build_rig("{part}.{side}", "leg1 leg2 foot toe clavicle arm1 arm2 hand finger", "LR"),
    build_rig("{part}{side}", "THIGH SHIN FOOT TOE CLAVICLE UPPERARM FOREARM HAND FINGER", "LR"),
    build_rig("{side}_{part}", "LegUp LegLow Foot Toe Clav ArmUp ArmLow Hand Mid", ("Lf", "Rt")),
    build_rig("{part}_{side}", "femur tibia talus toes scapula humerus ulna hand thumb", "lr"),
    build_rig(
        "{part}.{side}",
        "thigh_stretch leg_stretch foot toes shoulder arm_stretch forearm_stretch hand middle1",
        "lr",
        head="head.x",
    ),
    build_rig(
        "{side}_{part}",
        "Thigh Calf Foot Toe0 Clavicle UpperArm Forearm Hand Finger2",
        "LR",
        prefix="ValveBiped.Bip01_",
    ),
    build_rig(
        "{side}{part}", "UpLeg Leg Foot Toe Shoulder Arm ForeArm Hand HandMid", prefix="Actor2_"
    ),
    build_rig("{side}{part}", "足 ひざ 足首 つま先 肩 腕 ひじ 手首 中指１", "左右", head="頭"),
]


@pytest.mark.parametrize("rig", RIGS, ids=lambda rig: f"{rig.names[1]}-{rig.names[4]}")
def test_match_joints_recognises_naming_scheme(tmp_path, rig):
    matches = match_joints(rig, tmp_path / "rig.bvh")
    assert [matches[joint] for joint in MATCHED_JOINTS] == MATCHED_JOINTS


def test_match_joints_prefers_leg_to_hip_helper_above_it(tmp_path):
    rig = RIGS[0]
    parents = [-1, 0, 0, 1, 2, *(parent and parent + 2 for parent in PARENTS[3:])]
    positions = STANDARD_JOINTS[[0, 0, 0, *range(1, 24)]]
    rig = Rig(["pelvis", "Left_hip", "Right_hip", *rig.names[1:]], parents, positions)
    matches = match_joints(rig, tmp_path / "rig.bvh")
    assert [rig.names[joint] for joint in matches[1:3]] == ["Left_leg", "Right_leg"]


def test_match_joints_finds_head_at_end_of_rigify_spine(tmp_path):
    names = RIGS[0].names.copy()
    for number, joint in enumerate([0, 3, 6, 9, 12, 15]):
        names[joint] = f"DEF-spine.{number:03}"
    positions = STANDARD_JOINTS[[*range(24), 15]]
    rig = Rig([*names, "DEF-spine.006"], [*PARENTS, 15], positions)
    assert match_joints(rig, tmp_path / "rig.glb")[JOINTS.index("head")] == 24
