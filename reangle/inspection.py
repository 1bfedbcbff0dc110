"""`reangle inspect`: report how an input file is parsed, as text and as a preview image."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from reangle.body.model import SHAPE_DIM
from reangle.body.skeleton import JOINTS, PARENTS, Pose, compute_posed_joints
from reangle.captures.overview import describe_capture, render_contact_sheet
from reangle.captures.reading import read_capture
from reangle.errors import ReangleError
from reangle.formats.calibration import CALIBRATION_SUFFIXES, read_calibration, read_lenses
from reangle.formats.lenses import PINHOLE, Lens
from reangle.formats.rigs import read_rig_file
from reangle.geometry.cameras import Camera, Pinhole, angles_to_direction, look_at
from reangle.geometry.fisheye import Fisheye
from reangle.geometry.remapping import adapt_to_frame_size
from reangle.motion.bones import HIP_JOINTS, compute_leg_length
from reangle.motion.builtin import builtin_motion
from reangle.motion.clips import MOTION_SUFFIXES, read_motion
from reangle.motion.motion import compute_heading, placed
from reangle.people.builtin import builtin_person
from reangle.people.cap import CameraMount
from reangle.people.components import assemble_character
from reangle.people.files import MESH_SUFFIXES
from reangle.people.importing import import_character
from reangle.people.items import load_item
from reangle.rendering.light import Light
from reangle.rendering.materials import Material, TintedTexture
from reangle.rendering.mesh import Mesh, compute_bounding_box
from reangle.rendering.panorama import PANORAMA_SUFFIXES, load_panorama
from reangle.rendering.portrait import BACKGROUND_COLOUR, portrait, portrait_camera
from reangle.rendering.scene import Scene
from reangle.visualization.cameras import RING_SPACING_DEG, draw_fields_of_view, draw_rig

RgbImage = UInt8[np.ndarray, "h w 3"]

VIEW_SIZE_PX = 320
PREVIEW_FRAME_COUNT = 6
_BONE_COLOURS = {"left": (230, 40, 40), "right": (30, 90, 255)}
_LEGEND = "left in red, right in blue"


@dataclass(frozen=True)
class Inspection:
    """The parsed properties of an input, and its preview image."""

    facts: dict[str, str]  # formatted values, by property name
    picture: RgbImage  # the preview

    def __str__(self) -> str:
        width = max(map(len, self.facts)) + 2
        return "\n".join(f"{name:<{width}}{value}" for name, value in self.facts.items())


def inspect(path: Path | str, assets: Path | None = None) -> Inspection:
    """Read a file or capture directory as training would, and return its properties and preview.

    `assets` is the asset directory, needed only for a capture with SMPL bodies.
    """
    path = Path(path)
    if not path.exists():
        raise ReangleError(f"{path}: no such file")
    if path.is_dir():
        capture = read_capture(path, assets)
        return Inspection(describe_capture(capture), render_contact_sheet(capture))
    if path.suffix.lower() not in INSPECTORS:
        raise ReangleError(
            f"{path}: unsupported suffix {path.suffix!r}; expected one of {', '.join(INSPECTORS)}"
        )
    return INSPECTORS[path.suffix.lower()](path)


def _inspect_motion(path: Path) -> Inspection:
    parsed_clips = read_motion(path)
    first_clip = next(parsed_clips)
    person = builtin_person(np.random.default_rng(0))
    clip, columns = first_clip.clip.on(person.joints), []
    for frame_index in np.linspace(0, len(clip.rotations) - 1, PREVIEW_FRAME_COUNT).astype(int):
        pose = clip.pose(frame_index / clip.rate)
        meshes, joints = person.posed(pose), compute_posed_joints(person.joints, pose)
        skeleton = joints
        if first_clip.source_joints is not None:
            skeleton = (
                first_clip.source_joints[frame_index]
                * compute_leg_length(joints)
                / compute_leg_length(first_clip.source_joints)
            )
            skeleton += (joints - skeleton)[HIP_JOINTS].mean(0)
        heading_degrees = np.degrees(compute_heading(joints))
        columns.append(
            np.vstack(
                [_render_preview(meshes, float(heading_degrees + yaw), skeleton) for yaw in (0, 90)]
            )
        )
    joint_source = "its" if first_clip.source_joints is None else "the file's own"
    properties = first_clip.metadata | {
        "duration": f"{clip.duration:.1f} s",
        "picture": f"{PREVIEW_FRAME_COUNT} frames from the front and the side, "
        f"with {joint_source} joints: {_LEGEND}",
    }
    if remaining_count := sum(1 for _ in parsed_clips):
        properties["clips"] = f"{remaining_count + 1}, of which this is the first"
    return Inspection(properties, np.hstack(columns))


def _inspect_character(path: Path) -> Inspection:
    imported = import_character(path)
    character = imported.character
    meshes = character.posed(Pose.rest())
    size = np.ptp(compute_bounding_box(mesh.vertices for mesh in meshes), axis=0)
    properties = imported.metadata | {
        "size": "{:.2f} m wide, {:.2f} m high, {:.2f} m deep".format(*size),
        "triangles": f"{sum(len(mesh.faces) for mesh in meshes):,}",
        "textures": str(
            len({id(mesh.material.base.texture) for mesh in meshes if mesh.uv is not None})
        ),
    }
    if character.is_rigid:
        properties["picture"] = "from +z, then a quarter turn at a time"
        return Inspection(
            properties, np.hstack([_render_preview(meshes, yaw) for yaw in range(0, 360, 90)])
        )
    views = [_render_preview(meshes, yaw, character.joints) for yaw in (0, 90)]
    for action in ("hands_on_hips", "running", "sitting"):
        pose = builtin_motion(np.random.default_rng(0), character.joints, action).pose(0)
        views.append(_render_preview(character.posed(placed(pose, character.joints)), 35))
    garments = sorted({part.garment for part in character.parts} - {""})
    properties["recoloured"] = ", ".join(garments) or "nothing"
    properties["picture"] = f"at rest with its joints ({_LEGEND}), then in built-in motion"
    return Inspection(properties, np.hstack(views))


def _inspect_wardrobe_item(path: Path) -> Inspection:
    item = load_item(path)
    texture = TintedTexture.from_colour(item.colour, item.texture)
    layers = [(section.component, Material(texture, cutout=True)) for section in item.sections]
    character = assemble_character(np.zeros(SHAPE_DIM), layers)
    meshes = character.posed(Pose.rest())
    properties = {
        "kind": f"MakeHuman {item.item_type}",
        "tags": ", ".join(sorted(item.tags)) or "none",
        "texture": item.texture_file.name if item.texture_file else "none",
        "sections": f"{len(item.sections)}, each recoloured by itself",
        "triangles": f"{sum(len(mesh.faces) for mesh in meshes):,}",
        "picture": f"fitted to the average Body, with its joints: {_LEGEND}",
    }
    return Inspection(
        properties,
        np.hstack([_render_preview(meshes, yaw, character.joints) for yaw in (0, 90, 180)]),
    )


def _inspect_panorama(path: Path) -> Inspection:
    panorama = load_panorama(path)
    base_camera = Pinhole.from_focal(VIEW_SIZE_PX, VIEW_SIZE_PX / 2, np.eye(4))
    cameras = [
        base_camera.with_extrinsics(look_at((0, 0, 0), angles_to_direction(yaw)))
        for yaw in (0, -90, 180, 90)
    ]
    x, y, z = panorama.light.directions[0]
    properties = {
        "kind": "panorama",
        "size as used": "{1} by {0} pixels".format(*panorama.radiance.shape),
        "brightest light": f"{np.degrees(np.arcsin(y)):.0f} degrees up, "
        f"{np.degrees(np.arctan2(x, z)):.0f} from +z towards +x",
        "picture": "as a background: towards +z, then a quarter turn right at a time",
    }
    image = np.hstack([panorama.render_background(camera).transpose(1, 2, 0) for camera in cameras])
    return Inspection(properties, (255 * image).astype(np.uint8))


def _inspect_calibration(path: Path) -> Inspection:
    if cameras := read_rig_file(path):
        return _inspect_rig(cameras)
    lenses = read_lenses(path)
    models = [lens.model for lens in lenses.values()]
    if len(models) > 1 or models == [PINHOLE]:
        return _inspect_lenses(lenses)
    return _inspect_fisheye(read_calibration(path), models[0])


def _inspect_rig(cameras: Mapping[str, Camera]) -> Inspection:
    properties = {"kind": "camera rig", "cameras": str(len(cameras))}
    has_extrinsics = any(camera.position.any() for camera in cameras.values())
    for name, camera in cameras.items():
        model = "fisheye" if isinstance(camera, Fisheye) else PINHOLE
        position = ", at ({:.2f}, {:.2f}, {:.2f}) m".format(*camera.position.round(2) + 0)
        properties[f"camera {name}"] = _describe_camera(camera, model) + position * has_extrinsics
    properties["picture"] = "the origin and each camera's axis, in the xy, xz and yz planes"
    return Inspection(properties, draw_rig(cameras, VIEW_SIZE_PX))


def _inspect_lenses(lenses: Mapping[str, Lens]) -> Inspection:
    properties = {
        "kind": "pinhole calibration" if len(lenses) == 1 else "calibration of several cameras",
        "cameras": str(len(lenses)),
        **{
            f"camera {name}": _describe_camera(lens.camera, lens.model)
            for name, lens in lenses.items()
        },
        "picture": f"each frame, with a ring every {RING_SPACING_DEG} degrees",
    }
    cameras = {name: lens.camera for name, lens in lenses.items()}
    return Inspection(properties, draw_fields_of_view(cameras, VIEW_SIZE_PX))


def _describe_camera(camera: Camera, model: str) -> str:
    size = f"{camera.width}x{camera.height}" if camera.width else "size not stored"
    return f"{model}, {size}, focal length {1 / camera.pixel_angle:.1f} pixels"


def _inspect_fisheye(lens: Fisheye, model: str) -> Inspection:
    frame = f"{lens.width} by {lens.height} pixels"
    properties = {
        "kind": "fisheye calibration",
        "model": model,
        "frame": f"not stored; about {frame}" if lens.is_size_estimated else frame,
        "centre": "column {:.1f}, row {:.1f}".format(*lens.centre),
        "focal length": f"{1 / lens.pixel_angle:.1f} pixels",
        "valid": f"across {lens.field_of_view:.0f} degrees, "
        f"{lens.compute_valid_mask().mean():.0%} of the frame",
        "picture": "a person through this lens on their cap, with a ring every 30 degrees",
    }
    lens = lens.resolve_size(lens.width, lens.height)
    scale = 2 * VIEW_SIZE_PX / max(lens.width, lens.height)
    lens = adapt_to_frame_size(
        lens, round(scale * lens.width), round(scale * lens.height), "resize"
    )
    person = builtin_person(np.random.default_rng(0))
    pose = builtin_motion(np.random.default_rng(0), person.joints, "gesturing").pose(0)
    view = Scene(person.posed(pose), Light.create_studio()).render_view(
        CameraMount().build_camera(lens, person, pose)
    )
    is_between_rings = np.degrees(np.arccos(lens.get_pixel_rays()[2].clip(-1, 1))) % 30 > 0.6
    image = (
        view.composite_over(BACKGROUND_COLOUR)
        * lens.compute_valid_mask()
        * (0.5 + 0.5 * is_between_rings)
    )
    return Inspection(properties, (255 * image).astype(np.uint8).transpose(1, 2, 0))


def _render_preview(
    meshes: Sequence[Mesh], yaw: float, joints: Float[np.ndarray, "24 3"] | None = None
) -> RgbImage:
    image = portrait(meshes, yaw, VIEW_SIZE_PX)
    if joints is not None:
        camera = portrait_camera(meshes, yaw, VIEW_SIZE_PX)
        pixels = (
            camera.project(camera.transform_to_camera(joints.astype(np.float32)))[0]
            .round()
            .astype(int)
        )
        for name, pixel, parent in zip(JOINTS[1:], pixels[1:], PARENTS[1:], strict=True):
            colour = _BONE_COLOURS.get(name.partition("_")[0], (255, 220, 0))
            cv2.line(image, pixel.tolist(), pixels[parent].tolist(), colour, 1, cv2.LINE_AA)
            cv2.circle(image, pixel.tolist(), 2, colour, cv2.FILLED, cv2.LINE_AA)
    return image


INSPECTORS: dict[str, Callable[[Path], Inspection]] = {
    **dict.fromkeys(MOTION_SUFFIXES, _inspect_motion),
    **dict.fromkeys(MESH_SUFFIXES, _inspect_character),
    ".mhclo": _inspect_wardrobe_item,
    **dict.fromkeys(PANORAMA_SUFFIXES, _inspect_panorama),
    **dict.fromkeys((*CALIBRATION_SUFFIXES, ".toml", ".npy"), _inspect_calibration),
}
