"""Render the README's image: photos of test people, and the default model's views of them.

python docs/render_turned_people.py docs/images/turn.jpg [--assets DIR] [--seed N]
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from render_walking_avatar import PHOTO_BACKGROUND, VIEW_BACKGROUND, build_panel

from reangle import Photo, Predictor
from reangle.io.pixels import quantize_array
from reangle.rendering.light import Light
from reangle.rendering.portrait import portrait_camera
from reangle.rendering.scene import Scene
from reangle.synthetic.assets import Assets, scan_assets
from reangle.synthetic.population import PersonSampler

ANGLES_DEG = -60, 30, 90, 180
PERSON_COUNT, PHOTO_SIZE_PX = 3, 720


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--assets", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    assets = scan_assets(arguments.assets) if arguments.assets else Assets()
    population, predictor, rows = PersonSampler(assets.select_split("test")), Predictor(), []
    for index in range(PERSON_COUNT):
        meshes = population.sample_meshes(np.random.default_rng([arguments.seed, index]))
        scene = Scene(meshes, Light.create_studio(), PHOTO_SIZE_PX)
        view = scene.render_view(portrait_camera(meshes, size=PHOTO_SIZE_PX))
        photo = quantize_array(np.dstack([*view.colour, view.alpha]))
        likeness = predictor.likeness(Photo.from_pixels(photo))
        panels = [build_panel(likeness.view(angle), VIEW_BACKGROUND) for angle in ANGLES_DEG]
        rows.append(np.hstack([build_panel(photo, PHOTO_BACKGROUND), *panels]))
    Image.fromarray(np.vstack(rows)).save(arguments.out, quality=88)


if __name__ == "__main__":
    main()
