"""Compare the tracker with per-frame inverse kinematics, on held-out people and motion.

python benchmarks/tracking.py ASSETS [--model RUN] [--split val]
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from reangle.body.inverse_kinematics import BodyFit, fit_body
from reangle.body.mo2cap2 import mo2cap2_joints
from reangle.body.open_body import open_body
from reangle.body.tracking import Observation, track_sequence
from reangle.geometry.fisheye import model_lens
from reangle.inference.ego import EgoPredictor
from reangle.motion.clips import MotionClip, load_clips
from reangle.people.cap import CameraMount
from reangle.rendering.scene import Scene
from reangle.synthetic.assets import Assets, scan_assets
from reangle.synthetic.lens_effects import apply_lens_effects
from reangle.synthetic.photo_effects import composite_over
from reangle.synthetic.population import PersonSampler
from reangle.synthetic.rooms import sample_environment

SEQUENCE_COUNT, FRAME_COUNT, FPS, SIZE_PX = 16, 60, 30, 192
NOISE_STD = 2.0  # sensor noise, in 8-bit grey levels


def render_sequence(
    assets: Assets, clip: MotionClip, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield one wearer's frames and true camera-space joints, with a fixed room and lens."""
    rng = np.random.default_rng([0, seed])
    wearer, mount = PersonSampler(assets).sample_character(rng), CameraMount.sample(rng)
    start = rng.uniform(0, clip.duration - FRAME_COUNT / FPS)
    for frame in range(FRAME_COUNT):
        pose = clip.on(wearer.joints).pose(start + frame / FPS)
        meshes, camera = wearer.posed(pose), mount.build_camera(model_lens(SIZE_PX), wearer, pose)
        light, background = sample_environment(
            camera, meshes, assets, np.random.default_rng([1, seed])
        )
        view = Scene(meshes, light, SIZE_PX).render_view(camera)
        image = composite_over(view, background)
        image, _ = apply_lens_effects(image, np.random.default_rng([2, seed]), sharp=True)
        image = (image + rng.normal(0, NOISE_STD, image.shape)).clip(0, 255).astype(np.uint8)
        yield image, camera.transform_to_camera(mo2cap2_joints(wearer.joints, pose, wearer.to_body))


def drop_surface(observation: Observation) -> Observation:
    """Return `observation` with only its joints."""
    return Observation.from_joints(observation.joints)


def compute_fitted_joints(fit: BodyFit) -> np.ndarray:
    """Return the fit's 15 Mo2Cap2 joints for each frame, in metres."""
    shapes = np.broadcast_to(
        fit.shape.coefficients, (FRAME_COUNT, fit.shape.coefficients.shape[-1])
    )
    return np.array(
        [
            mo2cap2_joints(open_body().compute_joints(shape), fit.pose(n))
            for n, shape in enumerate(shapes)
        ]
    )


def main() -> None:
    """Print each method's position error, acceleration error and time per frame."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", type=Path)
    parser.add_argument("--model", metavar="RUN|fast")
    parser.add_argument("--split", default="test", choices=("val", "test"))
    arguments = parser.parse_args()
    threadpool_limits(1)
    assets = scan_assets(arguments.assets).select_split(arguments.split)
    clips = [
        c for path in assets.motions for c in load_clips(path) if c.duration > FRAME_COUNT / FPS
    ]
    predictor = EgoPredictor(model_lens(SIZE_PX), arguments.model)
    methods = {
        "frame by frame": lambda observations: fit_body(
            np.array([observation.joints for observation in observations])
        ),
        "tracked, joints only": lambda observations: track_sequence(
            map(drop_surface, observations), FPS
        ),
        "tracked, with the surface": lambda observations: track_sequence(observations, FPS),
    }
    rows = defaultdict(list)
    for seed in range(SEQUENCE_COUNT):
        images, true_joints = zip(
            *render_sequence(assets, clips[seed % len(clips)], seed), strict=True
        )
        observations = [predictor(image).sighting() for image in images]
        for name, method in methods.items():
            start = time.process_time()
            fit = method(observations)
            seconds, residuals = (
                time.process_time() - start,
                compute_fitted_joints(fit) - true_joints,
            )
            errors = (np.linalg.norm(np.diff(residuals, n, axis=0), axis=2).mean() for n in (0, 2))
            rows[name].append([*errors, seconds / FRAME_COUNT])
    print(f"{SEQUENCE_COUNT} sequences of {FRAME_COUNT} frames, from {len(clips)} clips")
    print("| | MPJPE, mm | acceleration error, mm a frame² | ms a frame |\n|---|--:|--:|--:|")
    for name, row in rows.items():
        print("| {} | {:.1f} | {:.1f} | {:.1f} |".format(name, *1000 * np.mean(row, 0)))


if __name__ == "__main__":
    main()
