"""Fragment shading: mipmapped materials lit by a `Light`, with one shadow map."""

from functools import cached_property

import numpy as np
from jaxtyping import Float32, Int

from reangle.geometry.cameras import Camera, Pinhole, look_at
from reangle.kernels import (
    Vector,
    add_scaled,
    apply_affine,
    cross,
    dot,
    get_row,
    inline,
    kernel,
    multiply_vectors,
    normalise_vector,
    scale_vector,
)
from reangle.rendering.fragments import VisibilityBuffer
from reangle.rendering.light import Light
from reangle.rendering.mesh import MergedMeshes
from reangle.rendering.rasteriser import rasterise_visibility
from reangle.rendering.simd import (
    LANE_COUNT,
    Lanes,
    LanesVector,
    cast_lanes,
    cast_vector,
    gather_from,
    gather_lanes,
    gather_row,
    scatter_lanes,
    select_lanes,
)
from reangle.rendering.texture_sampling import (
    NO_UV,
    Sampler,
    build_sampler,
    gather_corner_uv,
    sample_trilinear,
)

NO_COLOURS = np.empty((0, 3), np.float32)
LIGHT_DISTANCE_RADII = 20  # in scene radii: far enough for shadow rays to be nearly parallel

TintedSampler = tuple[Sampler, np.ndarray]
ShadowMap = tuple[np.ndarray, np.ndarray, float]  # depth, projection matrix, texel size in metres


class Shader:
    """Shades fragments, reusing the shadow map across cameras."""

    def __init__(self, geometry: MergedMeshes, light: Light, shadow_size: int) -> None:
        self.geometry, self.light, self.shadow_size = geometry, light, shadow_size

    @cached_property
    def shadow_map(self) -> ShadowMap:
        low, high = self.geometry.bounding_box
        centre, radius = (low + high) / 2, float(np.linalg.norm(high - low)) / 2
        eye = centre + self.light.directions[0] * LIGHT_DISTANCE_RADII * radius
        size = self.shadow_size
        light_camera = Pinhole.from_focal(
            size, LIGHT_DISTANCE_RADII * (size - 4) / 2, look_at(eye, centre)
        )
        depth = np.minimum(
            rasterise_visibility(self.geometry, light_camera).depth,
            2 * LIGHT_DISTANCE_RADII * radius,
        )
        return depth, light_camera.intrinsics @ light_camera.world_to_camera[:3], 2 * radius / size

    def shade_samples(
        self, visibility: VisibilityBuffer, samples: Int[np.ndarray, "n"], camera: Camera
    ) -> Float32[np.ndarray, "3 n"]:
        """Return the colours at the flat indices `samples`, with textures filtered for `camera`."""
        faces, barycentrics = (
            visibility.face.take(samples),
            visibility.compute_barycentrics(samples),
        )
        mesh_indices = self.geometry.face_meshes.take(faces)
        colours = np.empty((3, len(samples)), np.float32)
        light = self.light.ambient, self.light.directions, self.light.colours
        eye = tuple(camera.position)
        for index, mesh in enumerate(self.geometry.meshes):
            material = mesh.material
            _shade_samples(
                (mesh_indices == index).nonzero()[0], faces,
                self.geometry.face_offsets[index], barycentrics,
                mesh.vertices, mesh.faces, self.geometry.normals[index],
                NO_UV if mesh.uv is None else mesh.uv,
                NO_COLOURS if mesh.colours is None else mesh.colours,
                (build_sampler(material.base), material.base.tint),
                (build_sampler(material.pattern), material.pattern.tint),
                float(material.gloss), light, self.shadow_map, eye, camera.pixel_angle, colours,
            )  # fmt: skip
        return colours


@inline
def _interpolate_attribute(
    values: np.ndarray, corners: LanesVector, weights: LanesVector
) -> LanesVector:
    result = scale_vector(gather_row(values, corners[0]), weights[0])
    result = add_scaled(result, gather_row(values, corners[1]), weights[1])
    return cast_vector(add_scaled(result, gather_row(values, corners[2]), weights[2]), np.float32)


@inline
def _compute_uv_density(
    u: LanesVector, v: LanesVector, vertices: np.ndarray, corners: LanesVector
) -> Lanes:
    """Return the UV area per square metre of the faces with `corners`, whose UVs are `u`, `v`."""
    origin = gather_row(vertices, corners[0])
    normal = cross(
        add_scaled(gather_row(vertices, corners[1]), origin, -1.0),
        add_scaled(gather_row(vertices, corners[2]), origin, -1.0),
    )
    uv_area = abs((u[1] - u[0]) * (v[2] - v[0]) - (u[2] - u[0]) * (v[1] - v[0]))
    return uv_area / np.sqrt(max(cast_lanes(dot(normal, normal), np.float32), 1e-30))


@inline
def _sample_shadow_map(shadow_map: ShadowMap, point: LanesVector, normal: LanesVector) -> Lanes:
    """Return the lit fraction at `point`, by 2 x 2 percentage-closer filtering."""
    depth, projection, texel_size = shadow_map
    x, y, z = apply_affine(projection, add_scaled(point, normal, 1.5 * texel_size))
    x, y = min(max(x / z, 0), len(depth) - 1), min(max(y / z, 0), len(depth) - 1)
    left, top = (
        min(cast_lanes(x, np.int32), len(depth) - 2),
        min(cast_lanes(y, np.int32), len(depth) - 2),
    )
    s, t, biased_z = x - left, y - top, z - 1.5 * texel_size
    upper = select_lanes(gather_lanes(depth, (top, left)) > biased_z, 1 - s, 0)
    upper = upper + select_lanes(gather_lanes(depth, (top, left + 1)) > biased_z, s, 0)
    lower = select_lanes(gather_lanes(depth, (top + 1, left)) > biased_z, 1 - s, 0)
    lower = lower + select_lanes(gather_lanes(depth, (top + 1, left + 1)) > biased_z, s, 0)
    return (1 - t) * upper + t * lower


@kernel
def _shade_samples(
    selection: np.ndarray, sample_faces: np.ndarray, first_face: int, barycentrics: np.ndarray,
    vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray, uv: np.ndarray,
    colours: np.ndarray, base: TintedSampler, pattern: TintedSampler, gloss: float,
    light: tuple[np.ndarray, np.ndarray, np.ndarray], shadow_map: ShadowMap,
    eye: Vector, pixel_angle: float, out: np.ndarray,
) -> None:  # fmt: skip
    ambient, light_directions, light_colours = light
    textured = len(uv) > 0 and len(base[0][0]) + len(pattern[0][0]) > 2
    for start in range(0, len(selection), LANE_COUNT):
        i = gather_from(selection, start)
        f, weights = gather_lanes(sample_faces, (i,)) - first_face, gather_row(barycentrics.T, i)
        corners = gather_row(faces, f)
        point = _interpolate_attribute(vertices, corners, weights)
        normal = normalise_vector(_interpolate_attribute(normals, corners, weights))
        to_eye = add_scaled(eye, point, -1.0)
        view = normalise_vector(to_eye)
        cos_view = dot(normal, view)
        # Flip a back face. Smooth normals also slightly exceed 90° at silhouettes.
        normal = scale_vector(normal, select_lanes(cos_view < -0.3, -1, 1))

        u = v = area = cast_lanes(0, np.float32)
        if textured:
            corner_u, corner_v = gather_corner_uv(uv, f, 0), gather_corner_uv(uv, f, 1)
            u, v = dot(corner_u, weights), dot(corner_v, weights)
            footprint = dot(to_eye, to_eye) * pixel_angle**2 / max(abs(cos_view), 0.25)
            area = footprint * _compute_uv_density(corner_u, corner_v, vertices, corners)
        albedo = multiply_vectors(
            apply_affine(base[1], sample_trilinear(base[0], u, v, area)),
            apply_affine(pattern[1], sample_trilinear(pattern[0], u, v, area)),
        )
        if len(colours):
            albedo = multiply_vectors(albedo, _interpolate_attribute(colours, corners, weights))

        key_direction = get_row(light_directions, 0)
        strength = max(dot(normal, key_direction), 0) * _sample_shadow_map(
            shadow_map, point, normal
        )
        diffuse = add_scaled(apply_affine(ambient, normal), get_row(light_colours, 0), strength)
        for light_index in range(1, len(light_directions)):
            fill = max(dot(normal, get_row(light_directions, light_index)), 0)
            diffuse = add_scaled(diffuse, get_row(light_colours, light_index), fill)
        halfway = add_scaled(key_direction, view, 1.0)
        specular = max(abs(dot(normal, halfway)) / np.sqrt(dot(halfway, halfway) + 1e-9), 0.1)
        for _ in range(4):  # the 16th power; the floor above avoids slow denormal numbers
            specular = specular * specular
        highlight = scale_vector(get_row(light_colours, 0), 1.5 * gloss * strength * specular)

        # Lighting is summed in linear units; gamma 2 approximates the sRGB curve.
        for channel in range(3):
            reflectance = max(albedo[channel], 0)
            linear = reflectance * reflectance * diffuse[channel] + highlight[channel]
            scatter_lanes(out, (channel, i), np.sqrt(min(max(linear, 0), 1)))
