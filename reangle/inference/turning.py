"""`reangle turn` from Python: novel views as arrays, and turntable videos."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from reangle.errors import ReangleError
from reangle.formats.photos import MASK_STEM_SUFFIX, Photo, find_mask_file, read_photo
from reangle.geometry.cropping import Crop
from reangle.inference.predictor import Predictor
from reangle.inference.preprocessing import crop_to_rgba
from reangle.io.directories import report_skipped_files
from reangle.io.images import find_images
from reangle.io.pixels import Rgba, blend_images
from reangle.io.video import BACKGROUND_GREY_LEVEL, write_video

MAX_VIDEO_SIZE_PX = 720
VIDEO_FPS = 24
DEFAULT_SWEEP_DEG = 75.0  # degrees to each side, for a model that does not predict the back
SWEEP_VIEW_COUNT = 40  # per half period; a sweep shows each view once in each direction


def turn(
    photo: Path | str | np.ndarray,
    angles: Sequence[float],
    mask: Path | str | None = None,
    model: Path | str | None = None,
    elevation: float = 0.0,
    *,
    trust_code: bool = False,
) -> list[Rgba]:
    """Return the person's RGBA view at each yaw in `angles`, sized as in `Predictor.turn`.

    Angles are in degrees. Positive `angles` move the camera to the photo's right, and a positive
    `elevation` raises it. `photo` is a file, or a uint8 array whose alpha channel, if it has one,
    is its mask. For many photos, reuse one `Predictor`.
    """
    if not isinstance(photo, np.ndarray):
        loaded_photo = read_photo(photo, mask)
    elif mask is None:
        loaded_photo = Photo.from_pixels(photo)
    else:
        raise ReangleError(f"mask={mask}: expected None for an array; use its alpha channel")
    return list(Predictor(model, trust_code=trust_code).turn(loaded_photo, angles, elevation))


def format_view_filename(angle: float) -> str:
    """Return the file name of the view at `angle` degrees, such as "yaw-022.5.png"."""
    integer_part, _, fraction = f"{abs(angle):.3f}".rstrip("0").partition(".")
    sign = "-" if angle < 0 else "+"
    return f"yaw{sign}{integer_part:0>3}{'.' if fraction else ''}{fraction}.png"


def write_turntable(
    predictor: Predictor, photo: Photo, path: Path, sweep: float | None = None, elevation: float = 0
) -> None:
    """Write a looping video whose yaw oscillates by `sweep` degrees, or at 180 is a full orbit."""
    if sweep is None:
        sweep = 180 if predictor.predicts_mesh else DEFAULT_SWEEP_DEG
    matte = predictor.compute_matte(photo)
    crop = Crop.from_mask(matte > 127)
    cropped_rgba = crop_to_rgba(
        photo.colour, matte, crop, int(np.clip(crop.size, 256, MAX_VIDEO_SIZE_PX))
    )
    focal_px = photo.focal_px and photo.focal_px * len(cropped_rgba) / crop.size
    cropped_photo = Photo(
        photo.name, cropped_rgba[..., :3].copy(), cropped_rgba[..., 3].copy(), focal_px
    )
    steps = np.arange(2 * SWEEP_VIEW_COUNT) + 0.5
    if sweep >= 180:
        angles = (steps * 180 / SWEEP_VIEW_COUNT + 180) % 360 - 180
    else:
        angles = (sweep * np.sin(steps * math.pi / SWEEP_VIEW_COUNT)).round(3)
    unique_angles = sorted(set(angles.tolist()))
    views = _composite_over_background(predictor.turn(cropped_photo, unique_angles, elevation))
    frames = dict(zip(unique_angles, views, strict=True))
    write_video(path, (frames[angle] for angle in angles), VIDEO_FPS)


def _composite_over_background(views: Iterable[Rgba]) -> Iterator[np.ndarray]:
    for view in views:
        alpha = view[..., 3].astype(np.float32) / 255
        colour = cv2.cvtColor(view, cv2.COLOR_RGBA2RGB)
        yield blend_images(colour, np.full_like(colour, BACKGROUND_GREY_LEVEL), alpha)


def assign_output_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Map each photo in `paths` (files or directories) to a unique output directory name.

    A file that is another file's `_mask` is excluded. Every unused file is reported.
    """
    names, name_counts = {}, Counter[str]()
    for photo_path in _find_photos(paths):
        name = photo_path.stem.strip(".") or "photo"
        while name_counts[name.casefold()]:
            name_counts[name.casefold()] += 1
            name = f"{name}-{name_counts[name.casefold()]}"
        names[photo_path], name_counts[name.casefold()] = name, 1
    return names


def _find_photos(paths: Sequence[Path]) -> list[Path]:
    image_paths: list[Path] = []
    all_paths: list[Path] = []
    for path in paths:
        found_paths = find_images(path) if path.is_dir() else [path]
        if not found_paths:
            raise ReangleError(f"{path}: has no images; expected files such as JPEG, PNG or HEIC")
        image_paths += found_paths
        all_paths += filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]
    # A mask is not a photo even if its own photo is in an unsupported format.
    mask_stems = {(path.parent, path.stem + MASK_STEM_SUFFIX) for path in all_paths}
    mask_paths = {path for path in image_paths if (path.parent, path.stem) in mask_stems}
    photo_paths = [path for path in dict.fromkeys(image_paths) if path not in mask_paths]
    report_skipped_files(mask_paths - set(map(find_mask_file, photo_paths)), "an unused mask")
    if not photo_paths:
        raise ReangleError(f"{paths[0]}: has only masks; expected photos such as JPEG, PNG or HEIC")
    return photo_paths
