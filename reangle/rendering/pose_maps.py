"""The part, UV and normal maps of a posed Body, which are an avatar's inputs."""

from dataclasses import replace

import numpy as np

from reangle.body.chart import Chart
from reangle.geometry.cameras import Camera, Pinhole, transform_points
from reangle.io.pixels import quantize_array
from reangle.kernels import add_scaled, cross, dot, get_face_indices, get_row, kernel
from reangle.rendering.iuv import iuv, label_body_faces
from reangle.rendering.mesh import Mesh, compute_bounding_box
from reangle.rendering.rasteriser import rasterise
from reangle.storage import Arrays


def render_pose_maps(mesh: Mesh, camera: Camera, chart: Chart) -> Arrays:
    """Render the `parts`, `uv` and `normals` arrays of an `AvatarView`, for a Body's `mesh`.

    `uv` is quantised. `normals` is int8 in the camera's frame, scaled by 127 and 0 off the body.
    """
    window, window_camera = _crop_camera(camera, mesh)
    # A Body is closed, so its back faces are hidden.
    front_faces = np.empty(len(mesh.faces), np.int32)
    count = _select_front_faces(mesh.vertices, mesh.faces, tuple(camera.position), front_faces)
    front_mesh = replace(mesh, faces=mesh.faces.take(front_faces[:count], 0))
    fragments = rasterise([front_mesh], window_camera)

    pixels, shape = (fragments.mesh, fragments.face, fragments.barycentrics), fragments.mesh.shape
    if mesh.faces is chart.body.faces:  # each face has its own labels, so no search is needed
        parts, uv = np.zeros(shape, np.uint8), np.zeros((2, *shape), np.uint8)
        _write_labels(*pixels, front_faces, *label_body_faces(chart), parts, uv)
    else:
        parts, continuous_uv = iuv(fragments, [front_mesh], chart)
        uv = quantize_array(continuous_uv)
    normals, rotation = np.zeros((3, *shape), np.int8), 127 * camera.world_to_camera
    rotation[:3, 3] = 0
    _write_normals(
        *pixels, front_mesh.faces, transform_points(rotation, mesh.compute_normals()), normals
    )

    pose_maps: Arrays = {}
    for name, planes in {"parts": parts, "uv": uv, "normals": normals}.items():
        pose_maps[name] = np.zeros((*planes.shape[:-2], camera.height, camera.width), planes.dtype)
        pose_maps[name][..., *window] = planes
    return pose_maps


def _crop_camera(camera: Camera, mesh: Mesh) -> tuple[tuple[slice, slice], Camera]:
    """Return the window of the image that contains `mesh`, and the window's camera."""
    if type(camera) is not Pinhole:  # any other lens would compute its rays for each window
        return np.s_[:, :], camera
    pixels, in_front = camera.project(camera.transform_to_camera(mesh.vertices))
    if not in_front.all():
        return np.s_[:, :], camera
    low, high = compute_bounding_box([pixels])
    size = np.array([camera.width, camera.height])
    left, top = low.clip(0, size - 1).astype(int).tolist()
    right, bottom = (high + 2).clip(1, size).astype(int).tolist()
    window_camera = camera.resample_sensor(right - left, bottom - top, 1, (-left, -top))
    return np.s_[top:bottom, left:right], window_camera


@kernel
def _select_front_faces(
    vertices: np.ndarray, faces: np.ndarray, eye: tuple[float, float, float], indices: np.ndarray
) -> int:
    """Write the `indices` of the faces that wind anticlockwise from `eye`. Return their count."""
    count = 0
    for face in range(len(faces)):
        i, j, k = get_face_indices(faces, face)
        a, b, c = get_row(vertices, i), get_row(vertices, j), get_row(vertices, k)
        normal = cross(add_scaled(b, a, -1.0), add_scaled(c, a, -1.0))
        indices[np.uint32(count)] = face
        count += dot(normal, add_scaled(eye, a, -1.0)) > 0
    return count


@kernel
def _write_normals(
    mesh_indices: np.ndarray, pixel_faces: np.ndarray, barycentrics: np.ndarray,
    faces: np.ndarray, normals: np.ndarray, out_normals: np.ndarray,
) -> None:  # fmt: skip
    for y in range(mesh_indices.shape[0]):
        for x in range(mesh_indices.shape[1]):
            if mesh_indices[y, x] >= 0:
                i, j, k = get_face_indices(faces, pixel_faces[y, x])
                a, b, c = barycentrics[y, x, 0], barycentrics[y, x, 1], barycentrics[y, x, 2]
                for axis in range(3):
                    value = a * normals[i, axis] + b * normals[j, axis] + c * normals[k, axis]
                    out_normals[axis, y, x] = np.rint(value)


@kernel
def _write_labels(
    mesh_indices: np.ndarray, pixel_faces: np.ndarray, barycentrics: np.ndarray,
    body_faces: np.ndarray, parts: np.ndarray, uv: np.ndarray,
    out_parts: np.ndarray, out_uv: np.ndarray,
) -> None:  # fmt: skip
    for y in range(mesh_indices.shape[0]):
        for x in range(mesh_indices.shape[1]):
            if mesh_indices[y, x] >= 0:
                face = np.uint32(body_faces[np.uint32(pixel_faces[y, x])])
                a, b, c = barycentrics[y, x, 0], barycentrics[y, x, 1], barycentrics[y, x, 2]
                out_parts[y, x] = parts[face]
                for axis in range(2):
                    value = a * uv[face, 0, axis] + b * uv[face, 1, axis] + c * uv[face, 2, axis]
                    out_uv[axis, y, x] = int(255 * value + 0.5)
