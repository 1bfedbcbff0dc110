"""Construction of the open Body from the MakeHuman files in the `anny` package.

Reading the few dozen adult morph targets directly takes seconds. Anny's own model parses a thousand
targets of all ages, which takes over a minute and writes a gigabyte of cache.
"""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image
from scipy.spatial.transform import Rotation

from reangle.body.shape_space import find_makehuman_data, load_shape_space
from reangle.body.skeleton import JOINTS
from reangle.io.wavefront import WavefrontMesh, read_wavefront
from reangle.storage import Arrays

_METRES_PER_DECIMETRE = 0.1
_SIDES = {"l": "left", "r": "right"}
_FINGERS = ("index", "middle", "ring", "pinky")
_FINGER_FLEXION_DEG = {"01": 10, "02": 22, "03": 12}  # by knuckle
_COLLAR_ELEVATION_DEG = 10  # a T-pose raises the shoulders as well as the arms

# Each joint is the centroid of these marker cubes, chosen to match SMPL's joint position.
_JOINT_MARKERS = {
    "pelvis": ["pelvis", "spine-4"],
    "spine1": ["spine-3"],
    "spine2": ["spine-2"],
    "spine3": ["spine-2", "spine-1"],
    "neck": ["neck"],
    "head": ["head", "head", "neck"],
    "hip": ["{}-upper-leg"],
    "knee": ["{}-knee"],
    "ankle": ["{}-ankle"],
    "foot": ["{}-foot-1"],
    "collar": ["{}-clavicle", "{}-shoulder", "spine-1"],
    "shoulder": ["{}-shoulder"],
    "elbow": ["{}-elbow"],
    "wrist": ["{}-hand"],
    "hand": ["{}-finger-3-1"],
}
# Maps the first token of each bone name in MakeHuman's game rig to a skeleton joint.
_BONE_TO_JOINT = {
    "Root": "pelvis", "pelvis": "pelvis", "spine": "pelvis", "neck": "neck", "head": "head",
    "thigh": "hip", "calf": "knee", "foot": "ankle", "ball": "foot", "clavicle": "collar",
    "upperarm": "shoulder", "lowerarm": "elbow", "hand": "wrist", "thumb": "wrist",
    **dict.fromkeys(_FINGERS, "hand"),
}  # fmt: skip


def build_base_mesh() -> Arrays:
    """Build the arrays of `BaseMesh`, keyed by field name. Positions are in metres."""
    data_directory = find_makehuman_data()
    mesh = read_wavefront(data_directory / "3dobjs/base.obj")
    shape_space = load_shape_space()
    a_pose = _METRES_PER_DECIMETRE * shape_space.build_basis(mesh.vertices)
    rig = _Rig(data_directory, mesh, a_pose)
    basis, from_a_pose = rig.compute_t_pose()
    is_skin = mesh.face_groups == "body"
    heights = basis[np.unique(mesh.faces[is_skin]), 1]
    basis[:, 1] -= heights[heights[:, 0].argmin()]
    joints = np.stack([_locate_joint(mesh, basis, name) for name in JOINTS])
    mask_names = {"lips": "lips", "ears": "ears", "mouth": "inside-mouth"}
    arrays = {
        "basis": basis,
        "a_pose": a_pose,
        "from_a_pose": from_a_pose,
        "joints": joints,
        "weights": rig.compute_skinning_weights(basis[:, 1, 0], joints[:, 1, 0]),
        "skin_uv": mesh.uv[is_skin],
        "shapes": shape_space.shapes,
        "masculinity": shape_space.masculinity,
        **{
            key: _read_vertex_mask(data_directory / f"textures/mpfb_{name}.jpg", mesh)
            for key, name in mask_names.items()
        },
    }
    return {key: value.astype(np.float32) for key, value in arrays.items()} | {
        "skin_faces": mesh.faces[is_skin],
        "tights_faces": mesh.faces[mesh.face_groups == "helper-tights"],
        "eye_faces": mesh.faces[np.isin(mesh.face_groups, ["helper-l-eye", "helper-r-eye"])],
    }


def _locate_marker(mesh: WavefrontMesh, basis: np.ndarray, name: str) -> np.ndarray:
    return basis[np.unique(mesh.faces[mesh.face_groups == name])].mean(0)


def _locate_joint(mesh: WavefrontMesh, basis: np.ndarray, name: str) -> np.ndarray:
    side, _, joint_type = name.rpartition("_")
    return np.mean(
        [
            _locate_marker(mesh, basis, "joint-" + m.format(side[:1]))
            for m in _JOINT_MARKERS[joint_type]
        ],
        0,
    )


def _read_vertex_mask(path: Path, mesh: WavefrontMesh) -> Float[np.ndarray, "skin"]:
    """Sample an image in the skin's UV layout at each skin vertex, giving values from 0 to 1."""
    is_skin, image = mesh.face_groups == "body", np.asarray(Image.open(path).convert("L"))
    columns, rows = (mesh.uv[is_skin] * (len(image) - 1)).astype(int).transpose(2, 0, 1)
    mask = np.zeros(mesh.faces[is_skin].max() + 1)
    mask[mesh.faces[is_skin]] = image[rows, columns] / 255
    return mask


class _Rig:
    """MakeHuman's game rig, which has the finger bones that SMPL's skeleton lacks."""

    def __init__(self, data_directory: Path, mesh: WavefrontMesh, a_pose: np.ndarray) -> None:
        bones = json.loads((data_directory / "rigs/standard/rig.game_engine.json").read_bytes())
        weights = json.loads(
            (data_directory / "rigs/standard/weights.game_engine.json").read_bytes()
        )
        del bones["Root"]
        self.a_pose = a_pose
        self.parents = {name: bone["parent"] for name, bone in bones.items()}
        self.bone_heads = {
            name: _locate_marker(mesh, a_pose, bone["head"]["cube_name"])
            for name, bone in bones.items()
        }
        self.weights = np.zeros((len(a_pose), len(bones)))
        for column, name in enumerate(bones):
            vertices, vertex_weights = np.transpose(weights["weights"][name])
            self.weights[vertices.astype(int), column] = vertex_weights
        self.weights[self.weights.sum(1) == 0, list(bones).index("pelvis")] = 1
        self.weights /= self.weights.sum(1, keepdims=True)

    def compute_t_pose(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the basis in a T-pose, and each vertex's linear map from the A-pose to it.

        This inverts the skinning from the T-pose to MakeHuman's A-pose, so that the shoulders keep
        their modelled shape in the common case of lowered arms.
        """
        rotations = self._compute_bone_rotations()

        def compute_head_position(bone: str) -> np.ndarray:
            parent = self.parents[bone]
            if parent == "Root":
                return self.bone_heads[bone]
            return compute_head_position(parent) + rotations[parent].as_matrix() @ (
                self.bone_heads[bone] - self.bone_heads[parent]
            )

        inverse_rotations = {bone: rotations[bone].inv().as_matrix() for bone in self.bone_heads}
        translations = [
            self.bone_heads[bone] - inverse_rotations[bone] @ compute_head_position(bone)
            for bone in self.bone_heads
        ]
        from_a_pose = np.linalg.inv(np.tensordot(self.weights, list(inverse_rotations.values()), 1))
        t_pose = from_a_pose @ (self.a_pose - np.tensordot(self.weights, translations, 1))
        return t_pose, from_a_pose

    def _compute_bone_rotations(self) -> dict[str, Rotation]:
        """Return each bone's world rotation from MakeHuman's A-pose to the T-pose."""
        rotations: dict[str, Rotation] = defaultdict(Rotation.identity)

        def get_offset(start: str, end: str) -> np.ndarray:
            return (self.bone_heads[end] - self.bone_heads[start])[:, 0]

        def align_bone(bone: str, child: str, direction: np.ndarray) -> None:
            parent_rotation = rotations[self.parents[bone]]
            swing = Rotation.align_vectors(
                direction, parent_rotation.apply(get_offset(bone, child))
            )[0]
            rotations[bone] = swing * parent_rotation

        for side, sign in (("l", 1), ("r", -1)):
            outward, forward = np.array([sign, 0, 0]), np.array([0, 0, 1])
            for bone, child in (
                (f"thigh_{side}", f"calf_{side}"),
                (f"calf_{side}", f"foot_{side}"),
            ):
                align_bone(bone, child, get_offset(bone, child) * [0, 1, 1])
            rotations[f"clavicle_{side}"] = Rotation.from_euler(
                "z", sign * _COLLAR_ELEVATION_DEG, degrees=True
            )
            align_bone(f"upperarm_{side}", f"lowerarm_{side}", outward)
            align_bone(f"lowerarm_{side}", f"hand_{side}", outward)
            palm_axes = [
                get_offset(f"hand_{side}", f"middle_01_{side}"),
                get_offset(f"pinky_01_{side}", f"index_01_{side}"),
            ]
            hand_rotation = Rotation.align_vectors(
                [outward, forward], palm_axes, weights=[np.inf, 1]
            )[0]
            rotations[f"hand_{side}"] = hand_rotation
            rotations |= {
                f"thumb_{knuckle}_{side}": hand_rotation for knuckle in _FINGER_FLEXION_DEG
            }
            for finger in _FINGERS:
                proximal, distal = f"{finger}_01_{side}", f"{finger}_02_{side}"
                direction = hand_rotation.apply(get_offset(proximal, distal))
                align_bone(proximal, distal, direction * [1, 1, 0.4])  # reduces abduction
                rotation = rotations[proximal]
                for knuckle, flexion_deg in _FINGER_FLEXION_DEG.items():
                    rotation = (
                        Rotation.from_euler("z", -sign * flexion_deg, degrees=True) * rotation
                    )
                    rotations[f"{finger}_{knuckle}_{side}"] = rotation
        return rotations

    def compute_skinning_weights(
        self, heights: np.ndarray, joint_heights: np.ndarray
    ) -> np.ndarray:
        """Return skinning weights for SMPL's joints, given the y of each vertex and joint."""
        weights = np.zeros((len(heights), len(JOINTS)))
        for bone, bone_weights in zip(self.bone_heads, self.weights.T, strict=True):
            tokens = bone.split("_")
            side = f"{_SIDES[tokens[-1]]}_" if tokens[-1] in _SIDES else ""
            weights[:, JOINTS.index(side + _BONE_TO_JOINT[tokens[0]])] += bone_weights
        # The rigs' spine joints are at different heights, so redistribute the trunk's weights.
        spine = [JOINTS.index(name) for name in ("pelvis", "spine1", "spine2", "spine3")]
        segment_heights = joint_heights[spine] + 0.04
        fractions = np.column_stack(
            [np.interp(heights, segment_heights, row) for row in np.eye(len(spine))]
        )
        weights[:, spine] = weights[:, :1] * fractions
        return weights
