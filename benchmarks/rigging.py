"""Topology of `turn --mesh` and `turn --mesh --rig`, and the rigged meshes' stretch in a motion.

    python benchmarks/rigging.py MOTION PHOTO... --out DIR [--model RUN]

Every figure is measured on the written GLB. The stretch is the largest growth of any edge from the
rest pose, over the motion's frames; a limb that is attached to another part gives tens of
centimetres. DIR receives the files, which benchmarks/export.py can validate, and their renders.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from reangle import Predictor, read_photo
from reangle.body.skeleton import Pose
from reangle.inference.turning import assign_output_names
from reangle.motion.clips import load_clips
from reangle.motion.motion import placed
from reangle.people.builtin import builtin_person
from reangle.people.character import Character
from reangle.people.importing import import_character
from reangle.rendering.portrait import portrait

FRAME_COUNT = 30
VIEW_YAWS_DEG = 0, 45, 90, 180, -45


def describe_topology(path: Path) -> str:
    """Return whether the GLB is watertight, and its number of pieces, after merging UV seams."""
    mesh = trimesh.load_mesh(path)
    mesh = trimesh.Trimesh(mesh.vertices, mesh.faces)
    return f"{'watertight' if mesh.is_watertight else 'open'}, {mesh.body_count}"


def measure_stretch_mm(character: Character, poses: list[Pose]) -> float:
    """Return the largest growth of an edge from the rest pose to any of `poses`."""

    def compute_edge_lengths(pose: Pose) -> np.ndarray:
        corners = np.concatenate([mesh.vertices[mesh.faces] for mesh in character.posed(pose)])
        return np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2)

    rest_lengths = compute_edge_lengths(Pose.rest())
    return 1000 * max(float((compute_edge_lengths(pose) - rest_lengths).max()) for pose in poses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("motion", type=Path)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    clip, predictor = load_clips(arguments.motion)[0], Predictor(arguments.model, "cpu")
    poses = [clip.pose(seconds) for seconds in np.linspace(0, clip.duration, FRAME_COUNT)]
    print("| Photo | Static, pieces | Rigged, pieces | Stretch (mm) | Rigging (CPU s) |")
    print("|---|---|---|---|---|")
    for photo_path, name in assign_output_names(arguments.photos).items():
        likeness = predictor.likeness(read_photo(photo_path))
        static_path, rigged_path = (arguments.out / f"{name}{end}.glb" for end in ("", "-rigged"))
        likeness.write_glb(static_path)
        start = time.process_time()
        likeness.write_glb(rigged_path, rig=True)
        seconds, character = time.process_time() - start, import_character(rigged_path).character
        print(
            f"| {name} | {describe_topology(static_path)} | {describe_topology(rigged_path)} "
            f"| {measure_stretch_mm(character, poses):.0f} | {seconds:.1f} |"
        )
        view_poses = poses[:: FRAME_COUNT // len(VIEW_YAWS_DEG)]
        views = [
            portrait(character.posed(placed(pose, character.joints)), yaw)
            for pose, yaw in zip(view_poses, VIEW_YAWS_DEG, strict=True)
        ]
        Image.fromarray(np.hstack(views)).save(rigged_path.with_suffix(".png"))
    reference_mm = measure_stretch_mm(builtin_person(np.random.default_rng(0)), poses)
    print(f"\nA built-in person, for reference, stretches by {reference_mm:.0f} mm.")


if __name__ == "__main__":
    main()
