"""CPU time of 36 views of one photo, with `surround` and with the first paper's method.

    python benchmarks/turntable.py SURROUND_RUN EXTRAPOLATION_RUN

Both runs must have the same `data.size`. A view is the RGBA image that `Predictor.turn` yields.
"""

import sys
import time

import cv2
import numpy as np
import torch

from reangle import Photo, Predictor
from reangle.io.pixels import to_uint8_image
from reangle.rendering.light import Light
from reangle.rendering.portrait import portrait_camera
from reangle.rendering.scene import Scene
from reangle.synthetic.assets import Assets
from reangle.synthetic.population import PersonSampler

ANGLES_DEG = np.arange(5, 360, 10).tolist()
PERSON_COUNT = 6


def render_photos(size: int) -> list[Photo]:
    """Render `PERSON_COUNT` portraits, each `size` pixels square."""
    photos = []
    for seed in range(PERSON_COUNT):
        person = PersonSampler(Assets()).sample_meshes(np.random.default_rng(seed))
        view = Scene(person, Light.create_studio()).render_view(portrait_camera(person, 0, size))
        photos.append(
            Photo("photo", to_uint8_image(view.colour), (255 * view.alpha).astype(np.uint8))
        )
    return photos


def measure_turntable_ms(predictor: Predictor, photo: Photo) -> float:
    """Return the CPU milliseconds to render `photo` at all of `ANGLES_DEG`."""
    start = time.process_time()
    for _ in predictor.turn(photo, ANGLES_DEG):
        pass
    return 1000 * (time.process_time() - start)


def main(runs: list[str]) -> None:
    """Print both runs' median times for three photo sizes."""
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    predictors = [Predictor(run, "cpu") for run in runs]
    (size,) = {predictor.model.config.size for predictor in predictors}
    for photo_size in (size, 512, 2048):
        times = [
            [measure_turntable_ms(predictor, photo) for predictor in predictors]
            for photo in render_photos(photo_size)
        ]
        surround_ms, extrapolation_ms = np.median(times[1:], 0)
        print(
            f"{photo_size:4} px photo: {surround_ms:6.0f} ms against {extrapolation_ms:6.0f}, "
            f"{extrapolation_ms / surround_ms:.1f}x"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
