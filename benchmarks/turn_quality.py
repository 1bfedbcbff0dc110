"""Score `turn` from photo to view on held-out people, with a level camera and one at eye height.

    python benchmarks/turn_quality.py [--assets DIR] [--model RUN|fast ...] [--people 60]

The model receives no camera parameters. A photo does not determine the depth of the rotation axis,
so each view is compared at its best horizontal shift. PSNR is over the union of both silhouettes,
on mid-grey. Detail is the mean colour gradient inside the silhouette, divided by the target's:
blur raises PSNR and lowers detail.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from reangle import Photo, Predictor
from reangle.geometry.cameras import Pinhole, angles_to_direction, look_at
from reangle.io.pixels import to_uint8_image
from reangle.rendering.light import Light
from reangle.rendering.mesh import compute_bounding_box
from reangle.rendering.scene import Scene
from reangle.synthetic.assets import Assets, scan_assets
from reangle.synthetic.population import PersonSampler

SIZE_PX, FRAME_WIDTH_M = 400, 2.4
ANGLES_DEG = -90, -60, -30, 30, 60, 90, 180
# Each camera's horizontal distance and height in metres. None is the person's centre height.
CAMERAS = {
    "level, 3.5 m": (3.5, None),
    "level, 2.5 m": (2.5, None),
    "eye height, 2.5 m": (2.5, 1.6),
}


def render_people(
    assets: Assets, count: int, shape_only: list[str]
) -> Iterator[tuple[str, bool, list[np.ndarray]]]:
    """Yield a camera's name, whether hidden colours are true, and the photo followed by views."""
    population = PersonSampler(assets)
    for index in range(count):
        rng = np.random.default_rng(index)
        character = population.sample_character(rng)
        meshes = character.posed(population.sample_pose(character, rng, lively=index % 3 == 0))
        centre = compute_bounding_box(mesh.vertices for mesh in meshes).mean(0)
        yaw = rng.normal(0, 20)
        scene = Scene(meshes, Light.sample_random(rng, yaw))
        has_colour = not (character.path and character.path.parent.name in shape_only)
        for name, (distance, height) in CAMERAS.items():
            images = []
            for angle in (0, *ANGLES_DEG):
                eye = centre + distance * angles_to_direction(yaw + angle)
                eye[1] = height or centre[1]
                focal = SIZE_PX * distance / FRAME_WIDTH_M
                view = scene.render_view(Pinhole.from_focal(SIZE_PX, focal, look_at(eye, centre)))
                images.append(
                    np.dstack([to_uint8_image(view.colour), (255 * view.alpha).astype("u1")])
                )
            yield name, has_colour, images


def compute_detail(image: np.ndarray) -> float:
    """Return the mean colour gradient magnitude inside an RGBA image's eroded silhouette."""
    interior = cv2.erode((image[..., 3] > 0.5).view(np.uint8), np.ones((7, 7), np.uint8)) > 0
    return float(np.hypot(*np.gradient(image[..., :3], axis=(0, 1)))[interior].mean())


def score_view(prediction: np.ndarray, target: np.ndarray) -> tuple[float, float, float]:
    """Return the IoU, PSNR in dB and detail ratio of two uint8 RGBA images."""
    top, left = ((size - SIZE_PX) // 2 for size in prediction.shape[:2])
    prediction = prediction[top : top + SIZE_PX, left : left + SIZE_PX] / np.float32(255)
    target = target / np.float32(255)
    mask, target_mask = prediction[..., 3] > 0.5, target[..., 3] > 0.5
    shift = max(range(-50, 51), key=lambda s: np.count_nonzero(np.roll(mask, s, 1) & target_mask))
    prediction, mask = np.roll(prediction, shift, 1), np.roll(mask, shift, 1)
    predicted_rgb, target_rgb = (
        (image[..., :3] - 0.5) * image[..., 3:] for image in (prediction, target)
    )
    return (
        (mask & target_mask).sum() / (mask | target_mask).sum(),
        -10 * np.log10(np.square(predicted_rgb - target_rgb)[mask | target_mask].mean()),
        compute_detail(prediction) / compute_detail(target),
    )


def main() -> None:
    """Print a table of mean scores for each model and camera."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--assets", type=Path)
    parser.add_argument("--model", nargs="+", default=["default", "fast"])
    parser.add_argument("--people", type=int, default=60)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--shape-only", nargs="*", default=["rocketbox"], help="as data.shape_only")
    arguments = parser.parse_args()
    assets = scan_assets(arguments.assets) if arguments.assets else Assets()
    assets = assets.select_split(arguments.split)
    predictors = {name: Predictor(None if name == "default" else name) for name in arguments.model}
    rows: dict[tuple[str, str], list[np.ndarray]] = {}
    for camera, has_colour, (photo, *targets) in render_people(
        assets, arguments.people, arguments.shape_only
    ):
        for name, predictor in predictors.items():
            views = predictor.turn(Photo.from_pixels(photo), ANGLES_DEG)
            scores = np.array(list(map(score_view, views, targets, strict=True)))
            scores[:, 1:] *= 1 if has_colour else np.nan
            rows.setdefault((name, camera), []).append(np.append(scores[:-1].mean(0), scores[-1]))
    print("| model | camera | IoU to 90° | PSNR | detail | IoU at 180° | PSNR | detail |")
    for (name, camera), values in sorted(rows.items()):
        print(f"| {name} | {camera} |", *(f"{mean:.3f} |" for mean in np.nanmean(values, 0)))


if __name__ == "__main__":
    main()
