"""Meshes of the built-in hairstyles and hats. Lengths are in metres on the mean body shape."""

import functools

import numpy as np

from reangle.body.open_body import load_base_mesh
from reangle.geometry.rotations import normalise_vectors
from reangle.people.components import MeshComponent, get_template_vertices
from reangle.people.garment_geometry import (
    Points,
    TemplateSurface,
    build_azimuth_grid,
    compute_corner_azimuths,
    revolve_profile,
    sample_smooth_noise,
    smoothstep,
)

SKULL_CENTRE_M = np.array([0, 1.6, 0.052])


@functools.cache
def _build_head_template() -> TemplateSurface:
    """Extract the skin above the chest, excluding the ears, arms and mouth interior."""
    base_mesh, (x, y, _) = load_base_mesh(), get_template_vertices().T
    vertex_mask = (y > 1.12) & (abs(x) < 0.16) & (base_mesh.ears < 0.5) & (base_mesh.mouth < 0.5)
    return TemplateSurface.from_faces(
        base_mesh.skin_faces[vertex_mask[base_mesh.skin_faces].all(1)]
    )


def _compute_hair_uv(corners: np.ndarray) -> np.ndarray:
    """Return UV coordinates in which v increases along the strands."""
    x, y, z = (corners - SKULL_CENTRE_M).transpose(2, 0, 1)
    return np.dstack([compute_corner_azimuths(x, z) / np.pi, 2 * (np.hypot(x, z) - y)])


def compute_height_above_hairline(points: Points, hairline_y: float = 1.652) -> np.ndarray:
    """Return each point's height above the hairline, which is at `hairline_y` on the forehead."""
    x, y, z = points.T
    azimuth_deg = np.degrees(np.arctan2(abs(x), z - SKULL_CENTRE_M[2]))
    heights = hairline_y, hairline_y - 0.004, 1.605, 1.578, 1.598, 1.59, 1.54, 1.52
    return y - np.interp(azimuth_deg, [0, 35, 58, 72, 85, 105, 128, 180], heights)


def _build_scalp_hair(
    rng: np.random.Generator, side_thickness: float, crown_thickness: float, hairline_y: float
) -> MeshComponent:
    template = _build_head_template()
    radial = normalise_vectors(template.points - SKULL_CENTRE_M)
    noise = sample_smooth_noise(rng, template.points, (0.06, 0.08, 0.08))
    thickness = (
        side_thickness + (crown_thickness - side_thickness) * smoothstep(radial[:, 1], 0.1, 0.8)
    ) * (0.8 + 0.4 * noise)
    fringe_slope, fringe_phase = rng.normal(0, 0.15), rng.uniform(0, 7)

    def compute_signed_distance(points: Points) -> np.ndarray:
        x = points[:, 0]
        fringe = fringe_slope * x + 0.003 * np.sin(170 * x + fringe_phase)
        return compute_height_above_hairline(points, hairline_y) + fringe * smoothstep(
            points[:, 1], 1.6, 1.63
        )

    taper = smoothstep(compute_signed_distance(template.points), -0.008, 0.03)
    displacements = radial * (0.0015 + thickness * taper)[:, None]
    return template.extract_offset_surface(
        compute_signed_distance, displacements, _compute_hair_uv, 0.8 + 0.2 * noise
    )


@functools.cache
def build_short_hair(variant: int) -> MeshComponent:
    """Build short hair of random thickness and hairline height."""
    rng = np.random.default_rng(variant)
    side_thickness = rng.uniform(0.002, 0.014)
    return _build_scalp_hair(
        rng, side_thickness, side_thickness + rng.uniform(0, 0.01), rng.uniform(1.635, 1.67)
    )


@functools.cache
def build_afro(variant: int) -> MeshComponent:
    """Build an afro of random thickness."""
    rng = np.random.default_rng(variant)
    thickness = rng.uniform(0.025, 0.06)
    return _build_scalp_hair(rng, thickness, thickness, 1.648)


@functools.cache
def build_sleek_hair(variant: int) -> MeshComponent:
    """Build the scalp layer of long hair, with or without a fringe."""
    rng = np.random.default_rng(variant)
    return _build_scalp_hair(rng, 0.009, 0.012, float(rng.choice([1.615, 1.648, 1.655])))


@functools.cache
def build_loose_hair(variant: int) -> MeshComponent:
    """Build the hair that hangs below `build_sleek_hair`, from chin to mid-back length."""
    rng, template = np.random.default_rng(variant), _build_head_template()
    x, y, z = template.points.T
    angles, end_y = build_azimuth_grid(rng.uniform(0.8, 1.1)), rng.uniform(1.22, 1.53)
    heights = np.r_[1.69, 1.675, 1.66, np.linspace(1.64, end_y, 11)]
    support_mask = (abs(x) < 0.085) & ((z < 0.12) | (y > 1.6))
    radii = np.maximum.accumulate(
        template.compute_hull_radii(support_mask, heights + 0.016, angles, SKULL_CENTRE_M[2])
    )
    hanging_weight = smoothstep(heights, 1.66, 1.45)[:, None]
    noise = sample_smooth_noise(
        rng, revolve_profile(radii, heights[:, None], angles, 0), (0.05, rng.uniform(0.1, 1), 0.05)
    )
    radii += 0.012 * smoothstep(heights, 1.7, 1.65)[:, None]
    radii += hanging_weight * (rng.uniform(0, 0.02) + rng.uniform(0.008, 0.025) * noise)
    # Clearance for a coat.
    radii += 0.015 * smoothstep(heights, 1.5, 1.38)[:, None] * abs(np.cos(angles))
    radii[-1] -= 0.008
    tip_offsets = (
        rng.uniform(0, 0.1 * (1.62 - end_y), len(angles))
        * smoothstep(heights, end_y + 0.1, end_y)[:, None]
    )
    grid = revolve_profile(radii, heights[:, None] + tip_offsets, angles, SKULL_CENTRE_M[2])
    return _build_attachment_surface(1.42).bind_grid(grid, _compute_hair_uv, 0.7 + 0.3 * noise)


@functools.cache
def build_tied_hair(variant: int) -> MeshComponent:
    """Build a bun (odd `variant`) or a ponytail (even), bound to the skull."""
    rng = np.random.default_rng(variant)
    radius, elevation = rng.uniform(0.03, 0.045), rng.uniform(-0.3, 1.1 if variant % 2 else 0.5)
    length = 2 * radius if variant % 2 else rng.uniform(0.16, 0.28)
    polar_angles = np.linspace(0, np.pi, 8)[:, None]
    top_y = SKULL_CENTRE_M[1] + 0.12 * np.sin(elevation) + radius
    heights = top_y - length * (1 - np.cos(polar_angles)) / 2
    grid = revolve_profile(
        radius * np.sin(polar_angles),
        heights,
        build_azimuth_grid()[::4],
        SKULL_CENTRE_M[2] - 0.122 * np.cos(elevation),
    )
    return _build_attachment_surface().bind_grid(grid, _compute_hair_uv)


@functools.cache
def _build_attachment_surface(torso_max_y: float = 0.0) -> TemplateSurface:
    """Extract the surface that hair binds to: the skull, and the torso below `torso_max_y`.

    The neck is excluded.
    """
    faces = load_base_mesh().skin_faces
    x, y, _ = get_template_vertices()[faces[:, 0]].T
    return TemplateSurface.from_faces(faces[(y > 1.57) | ((y < torso_max_y) & (abs(x) < 0.1))])


@functools.cache
def build_hat(variant: int) -> MeshComponent:
    """Build a woollen hat, a peaked cap or a brimmed hat that fits over `build_sleek_hair`."""
    rng, angles = np.random.default_rng(variant), build_azimuth_grid()[::2]
    polar_angles = np.linspace(0, np.pi / 2, 7)[:, None]
    band_radii = 1 / np.hypot(np.sin(angles) / 0.09, np.cos(angles) / 0.117)
    brim_widths = (0 * angles, 0.07 * smoothstep(np.cos(angles), 0.4, 1), 0.05 + 0 * angles)[
        variant % 3
    ]
    radii = np.vstack(
        [
            band_radii * np.sin(polar_angles) ** 0.6,
            band_radii + 0.001 + brim_widths,
            0.8 * band_radii,
        ]
    )
    heights = 1.608 + np.vstack(
        [rng.uniform(0.104, 0.115) * np.cos(polar_angles), [[-0.012], [-0.005]]]
    )
    grid = revolve_profile(
        radii, heights + 0.14 * radii * np.cos(angles), angles, SKULL_CENTRE_M[2] - 0.006
    )
    return _build_attachment_surface().bind_grid(
        grid, _compute_hair_uv, occlusion_mask=get_template_vertices()[:, 1] > 1.62
    )
