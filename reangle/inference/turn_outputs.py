"""The files that `reangle turn` writes for a photo, in a directory that only that photo uses."""

import itertools
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reangle.errors import ReangleError
from reangle.formats.photos import read_photo
from reangle.inference.likeness import validate_height
from reangle.inference.predictor import Predictor
from reangle.inference.turning import format_view_filename, write_turntable
from reangle.io.images import write_png
from reangle.outputs import OutputManifest, hash_files

log = logging.getLogger(__name__)

MESH_NAME, VIDEO_NAME = "person.glb", "turntable.mp4"
_OUTPUT_PATTERNS = ("yaw[+-]*.png", MESH_NAME, VIDEO_NAME)


@dataclass(frozen=True)
class TurnOptions:
    """The options of `reangle turn` that apply to each photo."""

    angles: Sequence[float] | None = None  # degrees; None selects a turntable video
    sweep: float | None = None  # the turntable's yaw amplitude, in degrees
    elevation: float = 0.0  # degrees
    mesh: bool = False  # also write the textured mesh
    mask: Path | None = None  # the person's mask file
    rig: bool = False  # give the mesh a skeleton, in the T-pose
    height: float | None = None  # the mesh's, in metres; None keeps the estimate

    def __post_init__(self) -> None:
        for name, is_set in (("--rig", self.rig), ("--height", self.height is not None)):
            if is_set and not self.mesh:
                raise ReangleError(f"{name}: applies to {MESH_NAME}; add --mesh")
        validate_height(self.height)


def write_turn_outputs(
    predictor: Predictor,
    photo_path: Path,
    output_directory: Path,
    options: TurnOptions,
    input_paths: Collection[Path] = (),
) -> Path:
    """Write one photo's outputs and return their directory.

    That is `output_directory`, or `<output_directory>-2` and so on if it has outputs that are not
    this photo's. `input_paths` are the batch's resolved inputs, which are never replaced.
    """
    photo, input_key = read_photo(photo_path, options.mask), hash_files([photo_path])
    manifest = _select_directory(output_directory, input_key)
    directory = manifest.directory
    view_paths = [directory / format_view_filename(angle) for angle in options.angles or ()]
    if any(path.resolve() in input_paths for path in view_paths):
        raise ReangleError(f"{photo_path}: its views would replace an input; choose another --out")
    if options.mesh:
        photo = replace(photo, alpha=predictor.compute_matte(photo))
        likeness = predictor.likeness(photo)
        with manifest.write_file(directory / MESH_NAME, input_key) as temporary_path:
            try:
                likeness.write_glb(temporary_path, rig=options.rig, height=options.height)
            except ReangleError as error:
                raise ReangleError(f"{photo_path}: {error}") from error
    if options.angles:
        views = predictor.turn(photo, options.angles, options.elevation)
        for path in view_paths:
            with manifest.write_file(path, input_key) as temporary_path:
                write_png(temporary_path, next(views))  # holds one view at a time
    else:
        with manifest.write_file(directory / VIDEO_NAME, input_key) as temporary_path:
            write_turntable(predictor, photo, temporary_path, options.sweep, options.elevation)
    if directory != output_directory:
        log.info("%s has other files, so %s went to %s", output_directory, photo_path, directory)
    return directory


def _select_directory(preferred: Path, input_key: str) -> OutputManifest:
    numbered = (preferred.with_name(f"{preferred.name}-{index}") for index in itertools.count(2))
    manifests = map(OutputManifest, itertools.chain([preferred], numbered))
    return next(manifest for manifest in manifests if _is_available(manifest, input_key))


def _is_available(manifest: OutputManifest, input_key: str) -> bool:
    directory = manifest.directory
    paths = (path for pattern in _OUTPUT_PATTERNS for path in directory.glob(pattern))
    return not (directory.is_file() or any(manifest.find_conflict(p, input_key) for p in paths))
