"""Measure the egocentric pipeline's accuracy and speed. Requires the `dev` extra.

python benchmarks/ego.py CALIBRATION... [--assets DIR] [--model RUN]

The timings use frames rendered with the first calibration.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
import trimesh
from threadpoolctl import threadpool_limits
from trimesh.ray.ray_pyembree import RayMeshIntersector

from reangle.body.inverse_kinematics import fit_body
from reangle.body.tracking import track_sequence
from reangle.datamodules.fisheye import FisheyeDataModule
from reangle.formats.calibration import read_calibration
from reangle.geometry.fisheye import Fisheye, model_lens
from reangle.geometry.remapping import Remapping
from reangle.inference.ego import EgoPredictor, EgoResult
from reangle.people.cap import CameraMount
from reangle.rendering.mesh import Mesh
from reangle.rendering.rasteriser import rasterise
from reangle.synthetic.assets import Assets
from reangle.synthetic.population import PersonSampler

FRAME_COUNT = 64


def compute_round_trip_error(lens: Fisheye) -> float:
    """Return the maximum error of unprojecting and reprojecting a pixel, in pixels."""
    pixels = np.indices((lens.width, lens.height), np.float32).T
    rays, valid = lens.rays(pixels)
    return np.linalg.norm(lens.project(rays)[0] - pixels, axis=2)[valid].max()


def compute_opencv_error(lens: Fisheye, path: Path) -> float:
    """Return the maximum difference from OpenCV's projection in pixels, within its 90° limit."""
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)
    intrinsics, distortion = (storage.getNode(k).mat() for k in ("camera_matrix", "dist_coeffs"))
    pixels = np.indices((lens.width, lens.height), float).T
    rays, valid = lens.rays(pixels)
    valid &= rays[..., 2] > 0.01
    zeros = np.zeros(3)
    opencv_pixels = cv2.fisheye.projectPoints(
        rays[valid][None], zeros, zeros, intrinsics, distortion
    )[0]
    return np.linalg.norm(opencv_pixels[0] - pixels[valid], axis=1).max()


def compute_embree_agreement(lens: Fisheye, seed: int) -> float:
    """Return the fraction of pixels with the same triangle as Embree, where either has a hit."""
    rng, population = np.random.default_rng(seed), PersonSampler(Assets())
    character = population.sample_character(rng)
    pose = population.sample_pose(character, rng)
    camera = CameraMount.sample(rng).build_camera(lens, character, pose)
    merged = trimesh.util.concatenate(
        [trimesh.Trimesh(m.vertices, m.faces, process=False) for m in character.posed(pose)]
    )
    mesh = Mesh(np.float32(merged.vertices), np.int32(merged.faces))
    fragments, valid_mask = rasterise([mesh], camera, near=1e-6), camera.compute_valid_mask()
    face_indices = np.where(fragments.mask, fragments.face, -1)[valid_mask]
    rays = np.dstack(camera.get_pixel_rays())[valid_mask]
    merged.vertices = camera.transform_to_camera(mesh.vertices)
    embree_indices = RayMeshIntersector(merged).intersects_first(0 * rays, rays)
    return (face_indices == embree_indices)[(face_indices >= 0) | (embree_indices >= 0)].mean()


def measure_frame_time_ms(function: Callable[[], object]) -> float:
    """Return the CPU milliseconds per frame of `function`, after one warm-up call."""
    function()
    start = time.process_time()
    function()
    return 1000 * (time.process_time() - start) / FRAME_COUNT


def main() -> None:
    """Print each calibration's accuracy, then the time per frame of each pipeline stage."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibrations", nargs="+", type=Path)
    parser.add_argument("--assets", type=Path)
    parser.add_argument("--model", metavar="RUN|fast")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    threadpool_limits(1)

    for path in arguments.calibrations:
        lens = read_calibration(path)
        agreement = min(compute_embree_agreement(lens, seed) for seed in range(2))
        opencv_summary = (
            f", OpenCV {compute_opencv_error(lens, path):.5f} px" if path.suffix == ".yaml" else ""
        )
        print(
            f"{path.name}: round trip {compute_round_trip_error(lens):.5f} px, "
            f"Embree {agreement:.3%}{opencv_summary}"
        )

    data = FisheyeDataModule(FisheyeDataModule.Config(size=256), 0, arguments.assets)
    render_ms = measure_frame_time_ms(lambda: [data.sample("train", i) for i in range(FRAME_COUNT)])
    print(f"a training frame at 256 px: {render_ms:.1f} ms")

    calibration = arguments.calibrations[0]
    predictor = EgoPredictor(calibration, arguments.model, "cpu")
    to_lens = Remapping(model_lens(256), predictor.lens, np.eye(3))
    images = [to_lens.remap_image(data.render_sample("test", i).image) for i in range(FRAME_COUNT)]
    results = [predictor(image) for image in images]
    joints = np.array([result.joints for result in results])
    for name, function in {
        "remapping and network": lambda: [predictor(image) for image in images],
        "IUV at the frame's size": lambda: [result.iuv() for result in results],
        "inverse kinematics": lambda: fit_body(joints),
        "tracking": lambda: track_sequence(map(EgoResult.sighting, results), 30),
    }.items():
        print(f"{name}: {measure_frame_time_ms(function):.1f} ms a frame")


if __name__ == "__main__":
    main()
