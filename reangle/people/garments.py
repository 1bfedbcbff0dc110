"""Meshes of the built-in garments. Each type has numbered variants, built on first use and cached.

Lengths are in metres on the mean body shape in its T-pose; the shape basis adapts them to others.
"""

import functools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from reangle.body.open_body import load_base_mesh
from reangle.people.components import (
    MeshComponent,
    find_nearest_skin_vertices,
    get_template_vertices,
)
from reangle.people.garment_geometry import (
    Points,
    TemplateSurface,
    build_azimuth_grid,
    compute_corner_azimuths,
    revolve_profile,
    sample_smooth_noise,
    smoothstep,
)

_NECK_Y_M, _ARM_Y_M, _ARMPIT_Y_M, _CHEST_Y_M = 1.455, 1.376, 1.27, 1.24
_WAIST_Y_M, _CROTCH_Y_M, _KNEE_Y_M = 1.02, 0.78, 0.49
_SHOULDER_X_M, _WRIST_X_M, _LEG_X_M = 0.19, 0.655, 0.105
_CENTRE_Z_M = 0.03
_TUCKED_HEM_Y_M = _WAIST_Y_M - 0.06  # the hem of a top that is worn inside the waistband
_SKIN_CLEARANCE_M = 0.007  # between the skin and the tights


@functools.cache
def _build_garment_template() -> TemplateSurface:
    """Build MakeHuman's tights mesh, smoothed over concavities so that no anatomy shows."""
    template = TemplateSurface.from_faces(load_base_mesh().tights_faces)
    x, y, z = template.points.T
    clearance = (
        (template.points - get_template_vertices()[find_nearest_skin_vertices(template.points)])
        * template.normals
    ).sum(1)
    normal_offsets = template.smoothing_matrix @ (_SKIN_CLEARANCE_M - clearance).clip(-0.008, 0.008)
    torso_weight = (
        smoothstep(abs(x), 0.17, 0.11) * smoothstep(y, 1.44, 1.36) * smoothstep(y, 0.6, 0.75)
    )
    points = base_points = template.points + normal_offsets[:, None] * template.normals
    for _ in range(20):
        heights = ((template.smoothing_matrix @ points - base_points) * template.normals).sum(1)
        points = base_points + (torso_weight * np.maximum(heights, 0))[:, None] * template.normals
    basis = np.dstack([points, template.basis[..., 1:]]).reshape(len(x), -1)
    bust_weight = (
        smoothstep(abs(y - 1.215), 0.1, 0.05)
        * smoothstep(abs(x), 0.16, 0.12)
        * smoothstep(z, 0.05, 0.1)
    )
    for _ in range(5):
        basis += bust_weight[:, None] * (template.smoothing_matrix @ basis - basis)
    return replace(template, basis=basis.reshape(template.basis.shape).astype(np.float32))


@functools.cache
def _compute_drape_offsets() -> Points:
    """Return displacements from the torso to cloth that hangs vertically from the chest."""
    template = _build_garment_template()
    x, y, z = template.points.T
    heights, angles = np.linspace(_CHEST_Y_M, _CROTCH_Y_M, 24), build_azimuth_grid()
    drape_radii = np.maximum.accumulate(
        template.compute_hull_radii(abs(x) < 0.155, heights, angles, _CENTRE_Z_M)
    )
    row = np.abs(y[:, None] - heights).argmin(1)
    column = np.abs(np.arctan2(x, z - _CENTRE_Z_M)[:, None] % (2 * np.pi) - angles).argmin(1)
    radius = np.hypot(x, z - _CENTRE_Z_M)
    radial_offsets = np.clip(drape_radii[row, column] - radius, 0, 0.05) * smoothstep(
        y, _CHEST_Y_M + 0.03, _CHEST_Y_M - 0.03
    )
    return template.smoothing_matrix @ (
        np.c_[x, 0 * y, z - _CENTRE_Z_M] * (radial_offsets / radius)[:, None]
    )


def _compute_tube_offsets(offsets: Points, radius: float, weights: np.ndarray) -> Points:
    """Return displacements to a cylinder of `radius`, given `offsets` from a limb's axis."""
    lengths = np.linalg.norm(offsets, axis=1)
    return offsets * (weights * np.maximum(radius / lengths - 1, 0))[:, None]


def _compute_torso_uv(corners: np.ndarray) -> np.ndarray:
    """Return UV in approximate metres, with the chest centred on u = 0.5 and sleeves on u = 0."""
    x, y, z = corners.transpose(2, 0, 1)
    torso_uv = np.dstack([0.5 + 0.15 * compute_corner_azimuths(x, z - _CENTRE_Z_M), 1.5 - y])
    sleeve_uv = np.dstack(
        [0.05 * compute_corner_azimuths(z - _CENTRE_Z_M, y - _ARM_Y_M), abs(x) - 0.1]
    )
    on_arm = (abs(x).mean(1) > _SHOULDER_X_M + 0.01) & (y.mean(1) > _ARMPIT_Y_M)
    return np.where(on_arm[:, None, None], sleeve_uv, torso_uv)


def _compute_leg_uv(corners: np.ndarray) -> np.ndarray:
    """Return UV in approximate metres, with each leg's front at u = 0.5 and the waist at v = 0."""
    x, y, z = corners.transpose(2, 0, 1)
    return np.dstack(
        [0.5 + 0.09 * compute_corner_azimuths(abs(x) - 0.09, z - _CENTRE_Z_M), _WAIST_Y_M - y]
    )


@dataclass(frozen=True)
class _UpperGarmentSpec:
    hem_y: float
    cuff_x: float  # |x| at the end of the sleeves
    neck_width: float
    neck_depth: float
    neck_roundness: float  # order of the p-norm: 1 gives a V, 2 an ellipse
    surface_offset: float  # distance from the template surface
    drape_weight: float
    sleeve_radius: float
    fold_amplitude: float
    collar_thickness: float = 0.0
    hood_thickness: float = 0.0
    opening_half_width: float = -1.0  # of the front opening; negative if closed

    def compute_signed_distance(self, points: Points) -> np.ndarray:
        """Return the approximate distance to the garment's boundary, positive inside."""
        x, y, z = abs(points[:, 0]), points[:, 1], points[:, 2]
        collar_y = _NECK_Y_M + 2 * self.collar_thickness
        neckline_depth = 0.02 + (self.neck_depth - 0.02) * smoothstep(z, 0.0, 0.06)
        scaled = x / self.neck_width, np.maximum(collar_y - y, 0) / neckline_depth
        neck = 0.06 * (np.linalg.norm(scaled, self.neck_roundness, axis=0) - 1)
        armhole = np.maximum(self.cuff_x - x, _ARMPIT_Y_M - y)
        front = np.maximum(x - self.opening_half_width, _CENTRE_Z_M - z)
        return np.min([y - self.hem_y, collar_y + 0.01 - y, neck, armhole, front], axis=0)

    def build_component(self, rng: np.random.Generator) -> MeshComponent:
        """Build the garment's mesh, with creases sampled from `rng`."""
        template = _build_garment_template()
        x, y, z = template.points.T
        arm_weight = smoothstep(abs(x), _SHOULDER_X_M, _SHOULDER_X_M + 0.12) * (y > _ARMPIT_Y_M)
        creases = (1 - arm_weight) * sample_smooth_noise(rng, template.points, (0.13, 0.35, 0.13))
        creases += arm_weight * sample_smooth_noise(rng, template.points, (0.12, 0.2, 0.2))
        # Cloth lies closer to the body on top of the shoulders.
        offset_scale = 1 - 0.7 * smoothstep(template.normals[:, 1], 0.3, 0.9) * (1 - arm_weight)
        hem_clearance = 0.005 * smoothstep(y, 1.1, _WAIST_Y_M)
        cloth_offsets = self.surface_offset + self.fold_amplitude * creases
        normal_offsets = offset_scale * cloth_offsets + hem_clearance
        normal_offsets += (
            self.collar_thickness
            * smoothstep(y, _NECK_Y_M - 0.05, _NECK_Y_M - 0.01)
            * smoothstep(abs(x), 0.12, 0.08)
        )
        normal_offsets += (
            self.hood_thickness
            * smoothstep(np.hypot(x, 1.2 * (y - 1.41)), 0.16, 0.05)
            * smoothstep(z, 0.06, -0.02)
        )
        displacements = (
            normal_offsets[:, None] * template.normals
            + self.drape_weight * _compute_drape_offsets()
        )
        taper = 1 - 0.75 * smoothstep(abs(x), 0.5, _WRIST_X_M)
        displacements += _compute_tube_offsets(
            np.c_[0 * x, y - _ARM_Y_M, z - 0.023], self.sleeve_radius, arm_weight * taper
        )
        if self.hem_y == _TUCKED_HEM_Y_M:
            displacements += smoothstep(y, _WAIST_Y_M + 0.08, _WAIST_Y_M)[:, None] * (
                -0.005 * template.normals - displacements
            )
        return template.extract_offset_surface(
            self.compute_signed_distance,
            displacements,
            _compute_torso_uv,
            1 - 12 * self.fold_amplitude * (1 - creases),
        )


SleeveType = Literal["none", "short", "long"]
_CUFF_X_RANGES_M = {"none": (0.13, 0.18), "short": (0.25, 0.42), "long": (0.5, 0.72)}


@functools.cache
def build_top(variant: int, sleeves: SleeveType, *, tucked: bool, slim: bool) -> MeshComponent:
    """Build a vest, T-shirt, shirt or jumper.

    A `tucked` top ends inside the waistband. A `slim` top fits under any jacket.
    """
    rng = np.random.default_rng([variant, len(sleeves), tucked, slim])
    looseness = 0.15 * rng.random() if slim else rng.uniform(0.3, 1)
    high_neck = sleeves != "none" and rng.random() < 0.65
    return _UpperGarmentSpec(
        hem_y=_TUCKED_HEM_Y_M if tucked else rng.uniform(0.83, 0.95),
        cuff_x=min(rng.uniform(*_CUFF_X_RANGES_M[sleeves]), _WRIST_X_M),
        neck_width=rng.uniform(0.066, 0.076) if high_neck else rng.uniform(0.075, 0.092),
        neck_depth=rng.uniform(0.04, 0.07) if high_neck else rng.uniform(0.08, 0.13),
        neck_roundness=float(rng.choice([1.2, 2, 2, 2.5])),
        surface_offset=-0.001 + 0.006 * looseness,
        drape_weight=0.2 + 0.7 * looseness,
        sleeve_radius=0.035 + 0.022 * looseness,
        fold_amplitude=0.003 + 0.009 * looseness,
        collar_thickness=0.008 * (high_neck and not slim and rng.random() < 0.4),
        hood_thickness=0.035
        * (high_neck and not slim and sleeves == "long" and rng.random() < 0.35),
    ).build_component(rng)


@functools.cache
def build_jacket(variant: int, *, short: bool) -> MeshComponent:
    """Build an open or closed jacket with random padding. A `short` one ends above any skirt."""
    rng = np.random.default_rng([variant, short])
    padding = rng.random() ** 3
    return _UpperGarmentSpec(
        hem_y=rng.uniform(0.94, 0.975) if short else rng.uniform(0.81, 0.92),
        cuff_x=_WRIST_X_M if rng.random() < 0.9 else 0.16,
        neck_width=0.075,
        neck_depth=rng.uniform(0.08, 0.33),
        neck_roundness=1.1,
        surface_offset=0.008 + 0.015 * padding,
        drape_weight=1.0,
        sleeve_radius=0.047,
        fold_amplitude=0.006 + 0.008 * padding,
        collar_thickness=rng.uniform(0.004, 0.014),
        hood_thickness=0.035 * (rng.random() < 0.25),
        opening_half_width=rng.uniform(0.025, 0.075) if rng.random() < 0.6 else -1,
    ).build_component(rng)


@functools.cache
def build_trousers(variant: int, *, short: bool) -> MeshComponent:
    """Build trousers, from leggings to wide legs, or shorts if `short`."""
    rng = np.random.default_rng([variant, short])
    template, looseness = _build_garment_template(), rng.beta(1.4, 1.4)
    hem_y = rng.uniform(0.42, 0.68) if short else 0.055 + rng.exponential(0.035)
    x, y, z = template.points.T
    leg_weight = smoothstep(y, _CROTCH_Y_M + 0.06, _CROTCH_Y_M - 0.1)
    creases = sample_smooth_noise(rng, template.points, (0.16, 0.25, 0.16))
    fold_amplitude = 0.002 + 0.012 * looseness
    normal_offsets = -0.001 + leg_weight * (0.006 * looseness + fold_amplitude * creases)
    displacements = normal_offsets[:, None] * template.normals
    axis_z = np.interp(y, [0.1, 0.35, _KNEE_Y_M, _CROTCH_Y_M], [0.018, 0.015, 0.032, 0.035])
    offsets = np.c_[x - np.sign(x) * _LEG_X_M, 0 * y, z - axis_z]
    taper = 1 - rng.uniform(0, 0.5) * smoothstep(y, _KNEE_Y_M, 0.1)
    displacements += _compute_tube_offsets(
        offsets, 0.04 + 0.045 * looseness + 0.012 * short, leg_weight * taper
    )
    # Clearance for the shoes.
    displacements += smoothstep(y, 0.12, 0.06)[:, None] * 0.012 * template.normals

    def compute_signed_distance(points: Points) -> np.ndarray:
        instep = 0.6 * np.maximum(points[:, 2] - 0.04, 0)
        return np.minimum(points[:, 1] - hem_y - instep, _WAIST_Y_M - points[:, 1])

    return template.extract_offset_surface(
        compute_signed_distance,
        displacements,
        _compute_leg_uv,
        1 - 12 * fold_amplitude * leg_weight * (1 - creases),
    )


def _build_waist_drape(
    rng: np.random.Generator, hem_y: float, clearance: float, flare: float, gap: float
) -> MeshComponent:
    """Build pleated cloth from the waist to `hem_y`. It occludes the legs if `gap` is 0."""
    template, angles = _build_garment_template(), build_azimuth_grid(gap)
    heights = np.linspace(_WAIST_Y_M + 0.01, hem_y, round((_WAIST_Y_M - hem_y) / 0.04) + 2)
    radii = template.compute_hull_radii(
        abs(template.points[:, 0]) < 0.25, heights, angles, _CENTRE_Z_M
    )
    drop = np.maximum(_WAIST_Y_M - 0.08 - heights, 0)[:, None]
    radii = (
        np.maximum.accumulate(radii)
        + clearance * smoothstep(heights, _WAIST_Y_M + 0.05, 0.9)[:, None]
    )
    pleats = sample_smooth_noise(
        rng, revolve_profile(radii, heights[:, None], angles, 0), (0.13, 2, 0.13)
    )
    pleat_depth = np.sqrt(drop) * (0.015 + 0.25 * flare)
    radii += flare * drop + pleat_depth * pleats
    y = get_template_vertices()[:, 1]
    occlusion_mask = (y > hem_y + 0.06) & (y < _WAIST_Y_M - 0.02) & (gap == 0)
    grid = revolve_profile(radii, heights[:, None], angles, _CENTRE_Z_M)
    return template.bind_grid(
        grid,
        _compute_torso_uv,
        1 - np.minimum(7 * pleat_depth, 0.25) * (1 - pleats),
        occlusion_mask,
    )


@functools.cache
def build_skirt(variant: int) -> MeshComponent:
    """Build a skirt of random length and flare."""
    rng = np.random.default_rng(variant)
    return _build_waist_drape(
        rng, rng.triangular(0.1, 0.52, 0.64), 0.004, 0.22 * rng.random() ** 2, gap=0
    )


@functools.cache
def build_coat_tails(variant: int) -> MeshComponent:
    """Build the open-fronted panel that extends a jacket into a coat."""
    rng = np.random.default_rng(variant)
    return _build_waist_drape(rng, rng.uniform(0.42, 0.68), 0.022, 0.06, gap=rng.uniform(0.1, 0.45))


@functools.cache
def build_shoes(variant: int) -> MeshComponent:
    """Build shoes, from slippers to boots, with the sole at v = 0 and a trainer's top near 0.4."""
    rng, template = np.random.default_rng(variant), _build_garment_template()
    height = (0.07, 0.08, 0.09, 0.095, 0.1, 0.11, 0.16, 0.33)[variant % 8]
    _, y, z = template.points.T
    thickness = rng.uniform(0.002, 0.009) * (height > 0.075)
    normal_offsets = -0.002 + (0.002 + thickness) * smoothstep(y, 0.11, 0.05)
    displacements = normal_offsets[:, None] * template.normals
    # Raise and lengthen the toe box.
    displacements[:, 1] += 1.5 * thickness * smoothstep(z, 0.08, 0.16) * smoothstep(y, 0.005, 0.02)
    displacements[:, 2] += rng.uniform(0.003, 0.018) * smoothstep(z, 0.12, 0.2)
    displacements[:, 1] = np.where(y < 0.008, -y, displacements[:, 1])

    def compute_uv(corners: np.ndarray) -> np.ndarray:
        return np.minimum(4 * corners[..., [2, 1]], 0.9)

    return template.extract_offset_surface(
        lambda points: height - points[:, 1], displacements, compute_uv, np.ones(len(y))
    )
