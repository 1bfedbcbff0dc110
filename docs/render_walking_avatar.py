"""Render the README's animation: a photo of a built-in person, and its rigged mesh walking.

python docs/render_walking_avatar.py docs/images/walking.webp [--seed N] [--model RUN]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from reangle import Orbit, Photo, Predictor
from reangle.animating import Animator
from reangle.io.pixels import quantize_array
from reangle.motion.builtin import builtin_motion
from reangle.motion.motion import placed
from reangle.people.builtin import builtin_person
from reangle.rendering.light import Light
from reangle.rendering.portrait import portrait_camera
from reangle.rendering.scene import Scene

PHOTO_SIZE_PX, PANEL_WIDTH_PX, PANEL_HEIGHT_PX = 1024, 240, 360
FPS, DURATION_S = 12, 5
PHOTO_BACKGROUND, VIEW_BACKGROUND = (96, 96, 96, 255), (209, 209, 209, 255)


def render_photo(seed: int) -> np.ndarray:
    """Return an RGBA image of the built-in person `seed`, standing."""
    rng = np.random.default_rng(seed)
    person = builtin_person(rng)
    pose = placed(builtin_motion(rng, person.joints, "standing").pose(0), person.joints)
    meshes = person.posed(pose)
    scene = Scene(meshes, Light.create_studio(), PHOTO_SIZE_PX)
    view = scene.render_view(portrait_camera(meshes, size=PHOTO_SIZE_PX))
    return quantize_array(np.dstack([*view.colour, view.alpha]))


def build_panel(rgba: np.ndarray, background: tuple[int, ...]) -> np.ndarray:
    """Return the central columns of the square `rgba` over `background`, at the panel's size."""
    image = Image.fromarray(rgba).resize((PANEL_HEIGHT_PX,) * 2, Image.Resampling.LANCZOS)
    image = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    margin = (PANEL_HEIGHT_PX - PANEL_WIDTH_PX) // 2
    return np.asarray(image)[:, margin : margin + PANEL_WIDTH_PX, :3]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=22)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    photo = render_photo(arguments.seed)
    likeness = Predictor(arguments.model).likeness(Photo.from_pixels(photo))
    with tempfile.TemporaryDirectory() as directory:
        likeness.write_glb(path := Path(directory, "person.glb"), rig=True)
        animator = Animator(path, "walking", end=DURATION_S, fps=FPS)
        views = list(animator.render_views(Orbit(speed=360 / DURATION_S, size=PANEL_HEIGHT_PX)))
    photo_panel = build_panel(photo, PHOTO_BACKGROUND)
    first, *others = (
        Image.fromarray(np.hstack([photo_panel, build_panel(view, VIEW_BACKGROUND)]))
        for view in views
    )
    first.save(arguments.out, save_all=True, append_images=others, duration=1000 // FPS, quality=75)


if __name__ == "__main__":
    main()
