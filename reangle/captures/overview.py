"""A capture's text summary, and a contact sheet of its poses overlaid on its frames."""

import cv2
import numpy as np
from jaxtyping import UInt8

from reangle.body.chart import open_chart
from reangle.captures.capture import Capture, EgoStream
from reangle.captures.cropping import PersonCropper
from reangle.formats.iuv import IUV
from reangle.geometry.remapping import adapt_to_frame_size
from reangle.geometry.reprojection import Reprojection
from reangle.people.fitted_body import render_pose_image
from reangle.visualization.overlays import overlay_iuv

RgbImage = UInt8[np.ndarray, "h w 3"]

TILE_SIZE_PX = 256
FRAMES_PER_CAMERA = 2
CAMERAS_PER_ROW = 3


def describe_capture(capture: Capture) -> dict[str, str]:
    """Return the labelled lines that `reangle inspect` prints for `capture`."""
    first_stream, body_sequence, ego = (
        next(iter(capture.camera_streams.values())),
        capture.body_sequence,
        capture.ego,
    )
    metadata = {
        "kind": f"capture of {capture.frame_count} frames by {len(capture.camera_streams)} cameras",
        "body": body_sequence.source_description if body_sequence else "none",
        "masks": "given" if first_stream.masks else "none, so the frames will be segmented",
        "IUV images": f"in the chart {capture.chart}" if capture.chart else "none",
        "ego stream": "none",
    }
    if ego:
        head_track_status = "with" if ego.head_track else "without"
        metadata["ego stream"] = (
            f"{len(ego.frames)} frames over {ego.timestamps[-1]:.1f} s, "
            f"{head_track_status} a head track"
        )
    for name, stream in capture.camera_streams.items():
        metadata[f"camera {name}"] = (
            "{}, {}x{}, at ({:.2f}, {:.2f}, {:.2f}) m with y up, {} usable frames".format(
                stream.frames.path.name,
                *stream.frames.size,
                *stream.camera.position,
                capture.compute_usable_mask(name).sum(),
            )
        )
    metadata |= {f"note {number}": note for number, note in enumerate(capture.notes, start=1)}
    metadata["picture"] = "each camera's crop at two moments, under the pose; any mask is outlined"
    return metadata


def render_contact_sheet(capture: Capture) -> RgbImage:
    """Tile each camera's crops with the pose overlaid. A camera with no usable frame is black."""
    tiles_by_camera = {
        name: _render_external_tiles(capture, name) for name in capture.camera_streams
    }
    if capture.ego:
        tiles_by_camera["ego"] = _render_ego_tiles(capture, capture.ego)
    row_count, column_count = (
        -(-len(tiles_by_camera) // CAMERAS_PER_ROW),
        min(len(tiles_by_camera), CAMERAS_PER_ROW),
    )
    sheet = np.zeros(
        (row_count * TILE_SIZE_PX, column_count * FRAMES_PER_CAMERA * TILE_SIZE_PX, 3), np.uint8
    )
    for camera_index, (name, tiles) in enumerate(tiles_by_camera.items()):
        top, left = (
            TILE_SIZE_PX * (camera_index // CAMERAS_PER_ROW),
            FRAMES_PER_CAMERA * TILE_SIZE_PX * (camera_index % CAMERAS_PER_ROW),
        )
        for tile_index, tile in enumerate(tiles):
            tile_left = left + tile_index * TILE_SIZE_PX
            sheet[top : top + len(tile), tile_left:][:, : tile.shape[1]] = tile
        cv2.putText(sheet, name, (left + 4, top + 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 0))
    return sheet


def _select_frames(usable: np.ndarray) -> list[int]:
    frames = np.flatnonzero(usable)
    indices = (np.arange(FRAMES_PER_CAMERA) + 0.5) * len(frames) // FRAMES_PER_CAMERA
    return np.unique(frames[indices.astype(int)]).tolist() if len(frames) else []


def _render_external_tiles(capture: Capture, name: str) -> list[RgbImage]:
    cropper, stream, tiles = PersonCropper(capture, name), capture.camera_streams[name], []
    for frame, image in stream.frames.read(_select_frames(capture.compute_usable_mask(name))):
        camera = cropper.build_camera(frame, TILE_SIZE_PX)
        pose_image = (
            render_pose_image(capture.body_sequence.build_mesh(frame), camera, open_chart())
            if capture.body_sequence
            else cropper.crop_iuv(frame, camera)
        )
        tiles.append(
            _blend_pose_overlay(Reprojection(stream.camera, camera).warp_image(image), pose_image)
        )
        if stream.masks:
            mask = (cropper.crop_person(frame, image, camera)["mask"][0] > 127).view(np.uint8)
            tiles[-1][cv2.dilate(mask, np.ones((3, 3), np.uint8)) > mask] = 255
    return tiles


def _render_ego_tiles(capture: Capture, ego: EgoStream) -> list[RgbImage]:
    """Return ego frames. With a head track, overlay the body to reveal a wrong `ego.offset`."""
    body_sequence, scale = capture.body_sequence, TILE_SIZE_PX / max(ego.frames.size)
    size = round(scale * ego.lens.width), round(scale * ego.lens.height)
    lens, tiles = adapt_to_frame_size(ego.lens, *size, "resize"), []
    for frame in _select_frames(
        (ego.frame_indices >= 0) & (body_sequence.is_tracked if body_sequence else True)
    ):
        ((ego_frame, image),) = ego.frames.read([ego.frame_indices[frame]])
        tiles.append(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
        if body_sequence and ego.head_track:
            ego_camera = lens.with_extrinsics(
                np.linalg.inv(ego.head_track.interpolate_pose(ego.timestamps[ego_frame]))
            )
            tiles[-1] = _blend_pose_overlay(
                tiles[-1],
                render_pose_image(body_sequence.build_mesh(frame), ego_camera, open_chart()),
            )
    return tiles


def _blend_pose_overlay(image: RgbImage, pose_image: IUV) -> RgbImage:
    return cv2.addWeighted(overlay_iuv(image, pose_image), 0.7, image, 0.3, 0)
