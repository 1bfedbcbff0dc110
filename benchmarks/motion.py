"""Measure the motion timings and limb error in docs/results.md.

python benchmarks/motion.py ASSETS
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from reangle.body.open_body import open_body
from reangle.geometry.rotations import normalise_vectors
from reangle.io.directories import find_files
from reangle.motion.bones import LIMB_BONES, STANDARD_JOINTS, compute_root_relative_joints
from reangle.motion.builtin import DURATION_S, builtin_motion
from reangle.motion.clips import read_motion
from reangle.motion.library import POSE_CATEGORY_WEIGHTS, MotionLibrary, classify_poses
from reangle.people.builtin import sample_body_shape
from reangle.people.files import MESH_SUFFIXES, load_character
from reangle.people.importing import import_character
from reangle.people.variation import varied


def print_timing(name: str, call: Callable[[int], object], repeat_count: int) -> None:
    """Print the mean CPU milliseconds of `call(index)`, after one warm-up call."""
    call(0)
    start = time.process_time()
    for index in range(repeat_count):
        call(index)
    print(f"{name}: {1000 * (time.process_time() - start) / repeat_count:.3g} ms")


def compute_limb_error(path: Path, joints: np.ndarray) -> float:
    """Return the mean angle in degrees between a file's limb bones and the retargeted ones."""
    (motion,) = read_motion(path)
    assert motion.source_joints is not None
    starts, ends = np.transpose(LIMB_BONES)
    retargeted, source = (
        normalise_vectors(posed[:, ends] - posed[:, starts])
        for posed in (
            compute_root_relative_joints(motion.clip.rotations, joints),
            motion.source_joints,
        )
    )
    return float(np.degrees(np.arccos((retargeted * source).sum(-1).clip(-1, 1))).mean())


def main() -> None:
    """Print the timings, the retargeting error and the frequency of each pose category."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", type=Path, help="a directory with motion/ and characters/")
    assets, rng = parser.parse_args().assets, np.random.default_rng(0)
    clip_paths = find_files(assets / "motion", (".bvh",))
    character_paths = find_files(assets / "characters", MESH_SUFFIXES)
    library, characters = (
        MotionLibrary(clip_paths),
        [load_character(path) for path in character_paths],
    )

    times = rng.uniform(0, DURATION_S, 1000)
    print_timing(
        "built-in pose", lambda i: builtin_motion(rng, STANDARD_JOINTS).pose(times[i]), 1000
    )
    print_timing("captured pose", lambda _: library.sample(rng), 1000)
    print_timing("variation", lambda i: varied(characters[i % len(characters)], rng), 200)
    print_timing("reading a BVH", lambda i: list(read_motion(clip_paths[i])), len(clip_paths))
    print_timing(
        "reading a character", lambda i: import_character(character_paths[i]), len(character_paths)
    )

    errors = [
        compute_limb_error(path, open_body().compute_joints(sample_body_shape(rng)[0]))
        for path in clip_paths
    ]
    print(f"limb error: {np.mean(errors):.2f} degrees, {max(errors):.2f} in the worst clip")
    categories = classify_poses(np.array([library.sample(rng).rotations for _ in range(5000)]))
    print(
        *(f"{name} {np.mean(categories == i):.0%}" for i, name in enumerate(POSE_CATEGORY_WEIGHTS)),
        sep=", ",
    )


if __name__ == "__main__":
    main()
