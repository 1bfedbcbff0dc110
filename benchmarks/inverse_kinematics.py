"""The error and time of inverse kinematics: `python benchmarks/inverse_kinematics.py [MOTION]`.

Joints come from the Body in random shapes and poses. Noise is added, and the fit is compared with
the ground truth. MOTION is a directory of clips, whose poses are measured as well as built-in ones.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits

from reangle.body.inverse_kinematics import fit_body
from reangle.body.mo2cap2 import mo2cap2_joints
from reangle.body.open_body import load_base_mesh, open_body
from reangle.body.skeleton import JOINTS, Pose, compute_joint_transforms
from reangle.io.directories import find_files
from reangle.motion.builtin import builtin_motion
from reangle.motion.clips import MOTION_SUFFIXES
from reangle.motion.library import MotionLibrary

FRAME_COUNT = 1000
NOISE_LEVELS_M = (0.0, 0.01, 0.03)  # standard deviations along each axis
LIMB_INDICES = [i for i, name in enumerate(JOINTS) if name.endswith(("hip", "knee", "shoulder"))]


def compute_joints_and_orientations(
    shapes: np.ndarray, poses: list[Pose]
) -> tuple[np.ndarray, Rotation]:
    """Return the 15 joints, and the orientations of the thighs, shins and upper arms."""
    bodies = list(zip(map(open_body().compute_joints, shapes), poses, strict=True))
    orientations = np.concatenate(
        [compute_joint_transforms(*body)[LIMB_INDICES, :3, :3] for body in bodies]
    )
    return np.array([mo2cap2_joints(*body) for body in bodies]), Rotation.from_matrix(orientations)


def measure_time_ms(function: Callable[[], object]) -> float:
    """Return the CPU milliseconds of one call to `function`."""
    start = time.process_time()
    function()
    return 1000 * (time.process_time() - start)


def main() -> None:
    """Print the fit's errors for each pose source and noise level, then its time per frame."""
    rng, shapes = np.random.default_rng(2024), load_base_mesh().shapes[-FRAME_COUNT:]
    motions = (builtin_motion(rng, open_body().compute_joints(shape)) for shape in shapes)
    sources = {"built-in": [motion.pose(rng.uniform(0, motion.duration)) for motion in motions]}
    for directory in sys.argv[1:]:
        library = MotionLibrary(find_files(Path(directory), MOTION_SUFFIXES))
        sources["captured"] = [library.sample(rng) for _ in shapes]

    print("poses     joints off by   fit off by   worst joint within 10 mm   limbs turned by")
    for name, poses in sources.items():
        for pose in poses:
            pose.rotations[0] = Rotation.random(rng=rng).as_rotvec()
        joints, orientations = compute_joints_and_orientations(shapes, poses)
        for noise_std in NOISE_LEVELS_M:
            noise = rng.normal(0, noise_std, joints.shape)
            fit = fit_body(joints + noise)
            fitted_joints, fitted_orientations = compute_joints_and_orientations(
                fit.shape.coefficients, list(map(fit.pose, range(FRAME_COUNT)))
            )
            input_errors, errors = (
                1000 * np.linalg.norm(d, axis=-1) for d in (noise, fitted_joints - joints)
            )
            degrees = np.degrees((fitted_orientations.inv() * orientations).magnitude())
            print(
                f"{name:9} {input_errors.mean():10.0f} mm {errors.mean():9.1f} mm "
                f"{(errors.max(1) < 10).mean():26.1%} {degrees.mean():16.1f}°"
            )

    batched_ms = measure_time_ms(lambda: fit_body(joints)) / FRAME_COUNT
    unbatched_ms = (
        measure_time_ms(lambda: [fit_body(frame[None]) for frame in joints]) / FRAME_COUNT
    )
    print(f"one core, ms a frame: {batched_ms:.2f} in a batch, {unbatched_ms:.2f} alone")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
