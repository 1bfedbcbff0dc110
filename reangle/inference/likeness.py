"""Reconstruction of a textured mesh and its camera from one photo."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from jaxtyping import Float, Float32, UInt8

from reangle.errors import ReangleError
from reangle.geometry.cameras import (
    Pinhole,
    compute_levelling_transform,
    compute_orbit_transform,
    transform_points,
)
from reangle.inference.layered_photo import LayeredPhoto
from reangle.inference.preprocessing import Subject
from reangle.io.pixels import Rgba
from reangle.people.character import Character
from reangle.rendering.mesh import Mesh, compute_bounding_box
from reangle.rendering.textured_mesh import Layers, TexturedMesh
from reangle.storage import Arrays

HEIGHT_RANGE_M = 0.01, 10.0
MAX_STRIP_PIXELS = 4_000_000  # a larger view is rendered in strips, to bound the z-buffer's size


@dataclass(frozen=True)
class Likeness:
    """A reconstructed person, in metres from the camera, with y straight down and z horizontal."""

    textured_mesh: TexturedMesh
    camera: Pinhole  # the photo's estimated camera
    pivot: Float[np.ndarray, "3"]  # the crop's centre, on the orbit axis
    source: LayeredPhoto  # what `textured_mesh` was built from
    joints: Float[np.ndarray, "24 3"] | None = None  # the Body's, if the model predicts them
    joints_in_frame: Float[np.ndarray, "24"] | None = None  # each joint's in-frame probability
    joint_spreads: Float[np.ndarray, "24"] | None = None  # of each heatmap, in heatmap widths

    def view(self, yaw: float, elevation: float = 0.0) -> Rgba:
        """Render at the photo's size, after orbiting by `yaw` and `elevation` degrees."""
        camera = self._build_orbit_camera(yaw, elevation)
        image = np.empty((camera.height, camera.width, 4), np.uint8)
        row_count = max(MAX_STRIP_PIXELS // camera.width, 1)
        for top in range(0, camera.height, row_count):
            strip = image[top : top + row_count]
            strip_camera = camera.resample_sensor(camera.width, len(strip), 1, (0, -top))
            strip[:] = self.textured_mesh.render_image(strip_camera)
        return image

    def compute_bounds(self, yaw: float, elevation: float = 0.0) -> Float[np.ndarray, "2 2"]:
        """Return the mesh's minimum and maximum (x, y) in `view(yaw, elevation)`, in pixels."""
        camera = self._build_orbit_camera(yaw, elevation)
        pixels, in_front = camera.project(
            camera.transform_to_camera(self.textured_mesh.mesh.vertices)
        )
        return compute_bounding_box([pixels[in_front]])

    def pad(self, columns: int, rows: int) -> "Likeness":
        """Return a copy whose views have `columns` and `rows` more pixels on each side."""
        size = self.camera.width + 2 * columns, self.camera.height + 2 * rows
        return replace(self, camera=self.camera.resample_sensor(*size, 1, (columns, rows)))

    def build_character(self, height: float | None = None) -> Character:
        """Return the person as a skinned mesh in the T-pose, `height` metres tall if given.

        This needs a model that predicts joints.
        """
        from reangle.inference.photo_character import build_photo_character  # imports libigl

        validate_height(height)
        if self.joints is None or self.joints_in_frame is None or self.joint_spreads is None:
            raise ReangleError("the model predicts no joints, which a rig needs; omit --model")
        character = build_photo_character(
            self.source, self.joints, self.joints_in_frame, self.joint_spreads
        )
        (part,) = character.parts
        scale = _compute_scale(part.mesh, height)
        mesh = replace(part.mesh, vertices=scale * part.mesh.vertices)
        return Character((replace(part, mesh=mesh),), scale * character.joints)

    def write_glb(
        self, path: Path | str, *, rig: bool = False, height: float | None = None
    ) -> None:
        """Write one watertight mesh: in the photo's pose or, with `rig`, `build_character`'s.

        `height` is the written mesh's vertical extent in metres, and is estimated by default.
        """
        from reangle.formats.glb import write_glb  # trimesh is slow to import
        from reangle.people.exporting import write_character_glb

        if rig:
            write_character_glb(Path(path), self.build_character(height))
            return
        validate_height(height)
        textured_mesh = self.source.build_mesh(connected=True)
        mesh = textured_mesh.mesh
        mesh = replace(mesh, vertices=_compute_scale(mesh, height) * mesh.vertices)
        write_glb(Path(path), replace(textured_mesh, mesh=mesh))

    def _build_orbit_camera(self, yaw: float, elevation: float) -> Pinhole:
        _, height, distance = self.pivot
        orbit = compute_orbit_transform(yaw, distance, elevation, height)
        return self.camera.with_extrinsics(self.camera.world_to_camera @ orbit)


def validate_height(height: float | None) -> None:
    """Raise `ReangleError` unless `height` is None or plausibly in metres."""
    if height is not None and not HEIGHT_RANGE_M[0] <= height <= HEIGHT_RANGE_M[1]:
        raise ReangleError(
            "height={:g}: expected {:g} to {:g} metres".format(height, *HEIGHT_RANGE_M)
        )


def _compute_scale(mesh: Mesh, height: float | None) -> float:
    return 1.0 if height is None else height / float(np.ptp(mesh.vertices[:, 1]))


class LayerNetwork(Protocol):
    """A `surround` model in some runtime, whose input has `size` pixels a side."""

    size: int

    def predict_arrays(
        self, image: UInt8[np.ndarray, "b s s 4"], exif_focal: Float32[np.ndarray, " b"]
    ) -> Arrays:
        """Return the batched fields of `LayerPrediction`. `exif_focal` is in crop widths, or 0."""


@dataclass(frozen=True)
class LayerPrediction:
    """The fields of `Layers`, the camera of `ViewPair`, and the joints in that camera's frame."""

    depth: Float32[np.ndarray, "4 s s"]
    base: Float32[np.ndarray, "4 s s 3"]
    gain: Float32[np.ndarray, "4 s s"]
    intrinsics: Float32[np.ndarray, "3 3"]
    distance: Float32[np.ndarray, ""]
    up: Float32[np.ndarray, "3"]
    joints: Float32[np.ndarray, "24 3"] | None = None
    joints_in_frame: Float32[np.ndarray, "24"] | None = None
    joint_spreads: Float32[np.ndarray, "24"] | None = None


def predict_likeness(network: LayerNetwork, subject: Subject) -> Likeness:
    """Run `network` once, and mesh its depth layers with the camera that it estimates."""
    size, crop = network.size, subject.crop
    exif_focal = np.array([(subject.focal_px or 0) / crop.size], np.float32)
    arrays = network.predict_arrays(subject.network_input[None], exif_focal)
    prediction = LayerPrediction(**{name: array[0] for name, array in arrays.items()})

    (focal, _, centre_x), (_, _, centre_y), _ = prediction.intrinsics.tolist()
    levelling, distance = compute_levelling_transform(prediction.up), float(prediction.distance)
    lens = Pinhole.from_focal(size, focal, levelling.T)
    lens = replace(lens, centre=(centre_x, centre_y))
    source = LayeredPhoto(subject, Layers(prediction.depth, prediction.base, prediction.gain), lens)
    scale = crop.size / size
    shift = np.array([crop.left, crop.top]) + (scale - 1) / 2
    _, ray_y, ray_z = levelling[:3, :3] @ (0, (size / 2 - centre_y) / focal, 1)
    return Likeness(
        source.build_mesh(),
        lens.resample_sensor(subject.matte.shape[1], subject.matte.shape[0], scale, shift),
        np.array([0, distance * ray_y / ray_z, distance]),
        source,
        None if prediction.joints is None else transform_points(levelling, prediction.joints),
        prediction.joints_in_frame,
        prediction.joint_spreads,
    )
