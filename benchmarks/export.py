"""Exported GLB and BVH files, checked by the Khronos validator and imported by Blender.

    npm install --prefix VALIDATOR gltf-validator
    python3.11 -m venv BLENDER && BLENDER/bin/pip install bpy
    python benchmarks/export.py VALIDATOR BLENDER/bin/python MOTION [AVATAR_RUN | PERSON.glb ...]

MOTION is played by the Body, as `reangle pose` writes it, and by each subject, as `reangle animate`
does. The error is the largest distance between a joint in Blender and ours, over all frames.
`bpy` is Blender as a Python module. The importers of Debian 12's Blender 3.4.1 fail on any file,
because they use APIs that its Python and NumPy have removed.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from reangle.animating import Animator
from reangle.body.animation import HUMANOID_JOINT_NAMES, Animation
from reangle.body.inverse_kinematics import BodyFit, BodyShape
from reangle.body.model import SHAPE_DIM
from reangle.body.open_body import open_body
from reangle.body.skeleton import JOINTS, compute_posed_joints
from reangle.formats.hints import Y_UP_ROTATIONS
from reangle.formats.pose_file import PoseEstimate
from reangle.inference.motion_export import write_motion
from reangle.motion.clips import load_clips
from reangle.people.importing import import_character

FPS, FRAME_COUNT = 30, 90

VALIDATOR_SCRIPT = """
const bytes = new Uint8Array(require("fs").readFileSync(process.argv[1]));
require("gltf-validator").validateBytes(bytes).then((r) => console.log(JSON.stringify(r.issues)));
"""
BLENDER_SCRIPT = """
import json, sys
import bpy

path, output_path, fps, frame_count = sys.argv[-4:]
bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.context.scene.render.fps = int(fps)
if path.endswith(".bvh"):
    bpy.ops.import_anim.bvh(filepath=path)
    first_frame = 1
else:
    bpy.ops.import_scene.gltf(filepath=path)
    first_frame = 0
(armature,) = [item for item in bpy.data.objects if item.type == "ARMATURE"]
frames = []
for frame in range(int(frame_count)):
    bpy.context.scene.frame_set(first_frame + frame)
    frames.append({b.name: list(armature.matrix_world @ b.head) for b in armature.pose.bones})
with open(output_path, "w") as file:
    json.dump(frames, file)
"""


def validate_glb(path: Path, validator_directory: Path) -> str:
    """Return the validator's counts of errors and warnings."""
    command = ["node", "--eval", VALIDATOR_SCRIPT, str(path)]
    issues = json.loads(subprocess.check_output(command, cwd=validator_directory))
    return f"{issues['numErrors']} errors, {issues['numWarnings']} warnings"


def read_blender_joints(path: Path, names: list[str], frame_count: int, python: Path) -> np.ndarray:
    """Return the world positions of the bones `names` in each frame, with y up."""
    output_path = path.with_name("joints.json")
    command = [python, "-c", BLENDER_SCRIPT, path, output_path, FPS, frame_count]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    frames = json.loads(output_path.read_text())
    return np.array([[frame[name] for name in names] for frame in frames]) @ Y_UP_ROTATIONS["z"].T


def report_file(
    label: str,
    path: Path,
    joints: np.ndarray,
    animation: Animation,
    names: list[str],
    arguments: argparse.Namespace,
) -> None:
    """Print one row. `names` are the file's bones for `JOINTS`, whose rest pose is `joints`."""
    poses = map(animation.get_pose, range(animation.frame_count))
    expected = np.array([compute_posed_joints(joints, pose) for pose in poses])
    actual = read_blender_joints(path, names, animation.frame_count, arguments.blender)
    # Of joints that share a bone, such as a wrist and its hand, only the first is at its head.
    indices = [names.index(name) for name in dict.fromkeys(names)]
    error_mm = 1000 * np.linalg.norm(actual - expected, axis=-1)[:, indices].max()
    validation = validate_glb(path, arguments.validator) if path.suffix == ".glb" else ""
    print(f"| {label} | {validation} | {error_mm:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("validator", type=Path, help="the directory with node_modules")
    parser.add_argument("blender", type=Path, help="a Python interpreter that has bpy")
    parser.add_argument("motion", type=Path)
    parser.add_argument("subjects", type=Path, nargs="*")
    arguments = parser.parse_args()
    shape = BodyShape(open_body().name, np.zeros(SHAPE_DIM))
    joints = open_body().compute_joints(shape.coefficients)
    times = np.arange(FRAME_COUNT) / FPS
    animation = Animation.from_poses(
        map(load_clips(arguments.motion)[0].on(joints).pose, times), FPS
    )
    fit = BodyFit(shape, animation.rotations, animation.translations, np.zeros(FRAME_COUNT))
    estimate = PoseEstimate(fit, fit, list(map(str, range(FRAME_COUNT))), times.tolist(), FPS)
    print("| File | Khronos validator | Largest joint error in Blender (mm) |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        names = list(HUMANOID_JOINT_NAMES)
        for path in (Path(directory, "pose.bvh"), Path(directory, "pose.glb")):
            write_motion(path, estimate)
            report_file(path.name, path, joints, animation, names, arguments)
        for index, subject in enumerate(arguments.subjects):
            path = Path(directory, f"{index}.glb")
            animator = Animator(subject, arguments.motion, end=FRAME_COUNT / FPS, fps=FPS)
            animator.write_file(path)
            metadata = import_character(path).metadata
            names = [metadata[name] for name in JOINTS]
            report_file(subject.name, path, animator.joints, animator.animation, names, arguments)


if __name__ == "__main__":
    main()
