"""The outputs of `reangle pose` for any camera: the motion file, and overlays with a side view."""

from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from reangle.body.model import Shape
from reangle.body.open_body import open_body
from reangle.body.skeleton import JOINTS
from reangle.body.skinning import Skin
from reangle.errors import ReangleError
from reangle.formats.bvh_writer import write_bvh
from reangle.formats.pose_file import PoseEstimate, write_pose_file
from reangle.inference.frame_outputs import FrameOutputs
from reangle.inference.pipeline import IMAGE_LOOKAHEAD, Pipeline
from reangle.inference.view_video import require_output_suffix
from reangle.io.frames import Frame, FrameReader
from reangle.outputs import OutputManifest
from reangle.people.character import Character, Part
from reangle.people.exporting import write_character_glb
from reangle.rendering.mesh import Mesh
from reangle.visualization.overlays import SIDE_COLOURS, RgbImage, append_side_view

POSE_OUTPUT_SUFFIXES = (".npz", ".bvh", ".glb")
_BODY_COLOUR = (200, 200, 200)


def write_motion(path: Path, estimate: PoseEstimate) -> None:
    """Write `estimate` as .npz, as .bvh, or as .glb with the Body's mesh, by the suffix of `path`.

    BVH and GLB hold `estimate.world_fit` at a constant frame rate, in metres with y up.
    """
    require_output_suffix(path, POSE_OUTPUT_SUFFIXES)
    suffix = path.suffix.lower()
    if not estimate.fit.found.any():
        raise ReangleError(f"none of the {len(estimate.frame_names)} frames has a pose to write")
    if suffix == ".npz":
        write_pose_file(path, estimate)
    elif suffix == ".bvh":
        write_bvh(path, open_body().compute_joints(estimate.shape), estimate.build_animation())
    else:
        write_character_glb(path, build_mannequin(estimate.shape), estimate.build_animation())


def build_mannequin(shape: Shape) -> Character:
    """Return the open Body with `shape` in grey, with its left limbs red and its right blue."""
    body = open_body()
    side_colours = [SIDE_COLOURS.get(name.partition("_")[0], _BODY_COLOUR) for name in JOINTS]
    colours = body.weights @ np.add(side_colours, _BODY_COLOUR) / (2 * 255)
    mesh = Mesh(body.compute_vertices(shape), body.faces, colours=colours.astype(np.float32))
    return Character((Part(mesh, Skin.from_dense(body.weights)),), body.compute_joints(shape))


def get_overlay_directory(poses_path: Path) -> Path:
    """Return the directory for the overlays of the file at `poses_path`."""
    return poses_path.with_name(f"{poses_path.stem}_overlays")


class PoseWriter:
    """Writes the motion file `output_path` for `frames`, and their overlays beside it.

    Create it before estimating: it raises `ReangleError` if the suffix is unsupported, or if an
    output path holds a file that this input did not produce.
    """

    def __init__(self, frames: FrameReader, output_path: Path, overlays: bool = True) -> None:
        require_output_suffix(output_path, POSE_OUTPUT_SUFFIXES)
        suffix = output_path.suffix.lower()
        if suffix != ".npz" and not frames.fps and len(frames.image_paths) > 1:
            raise ReangleError(
                f"{frames.path}: an image directory has no frame rate, which {suffix} requires;"
                " set --fps, or write .npz"
            )
        self.frames, self.output_path, self.overlays = frames, output_path, overlays
        self._frame_outputs = FrameOutputs(frames, get_overlay_directory(output_path))
        self._manifest = OutputManifest(output_path.parent)
        self._manifest.require_replaceable(output_path, self._frame_outputs.input_key)
        if overlays:
            self._frame_outputs.require_replaceable()

    def write_outputs(
        self,
        estimate: PoseEstimate,
        draw_overlay: Callable[[int, RgbImage], RgbImage],
        side_yaw: float = 90.0,
    ) -> None:
        """Write `estimate`, then read the frames again to write their overlays.

        `draw_overlay` maps a frame's index and image to the annotated image. Beside that is the
        Body in `estimate.world_fit`, seen from `side_yaw` degrees: 0 is from +z, and 90 from +x.
        """
        with self._manifest.write_file(self.output_path, self._frame_outputs.input_key) as path:
            write_motion(path, estimate)
        if not self.overlays:
            return
        get_mannequin = lru_cache(1)(lambda shape: build_mannequin(np.array(shape)))
        fit, shapes = estimate.world_fit, estimate.frame_shapes

        def draw_frame(indexed_frame: tuple[int, Frame]) -> tuple[Frame, RgbImage]:
            index, frame = indexed_frame
            is_found = np.isfinite(fit.errors[index])
            meshes = get_mannequin((*shapes[index],)).posed(fit.pose(index)) if is_found else []
            return frame, append_side_view(draw_overlay(index, frame.image), meshes, side_yaw)

        with self._frame_outputs.open_overlay_writer() as write_overlay, Pipeline() as pipeline:
            frames = pipeline.prefetch(islice(self.frames, len(fit.errors)), IMAGE_LOOKAHEAD)
            for frame, overlay in pipeline.map(
                draw_frame, enumerate(frames), IMAGE_LOOKAHEAD, is_sequential=True
            ):
                write_overlay(frame, overlay)
