"""Pose-dependent cloth folds, whose amplitude and phase follow the joint rotations."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from reangle.body.skeleton import JOINTS, PARENTS, Pose
from reangle.geometry.rotations import normalise_vectors
from reangle.people.character import Character, Part

FOLD_HEIGHT_M = 0.012
FOLD_WAVELENGTH_M = 0.075
MAX_CREASE_DARKENING = 0.4  # fraction of brightness removed in the deepest crease
_FOLD_JOINTS = [
    index
    for index, name in enumerate(JOINTS)
    if name.endswith(("spine1", "spine2", "hip", "knee", "shoulder", "elbow"))
]


class FoldDeformer:
    """Displaces garments by sinusoidal ridges around the bone at each major joint.

    The phase noise depends only on vertex position, so seams stay closed.
    """

    def __init__(self, character: Character, rng: Generator) -> None:
        self.character = character
        centres = character.joints[_FOLD_JOINTS]
        axes = normalise_vectors(
            character.joints[[PARENTS.index(joint) for joint in _FOLD_JOINTS]] - centres
        )
        phase_frequencies = rng.normal(0, 14, (3, len(_FOLD_JOINTS)))
        self._fold_fields = {}
        for index, part in enumerate(character.parts):
            if part.garment or part.mesh.material.is_cloth:
                offsets = part.mesh.vertices[:, None] - centres
                axial_offsets = np.vecdot(offsets, axes)
                radial = offsets - axial_offsets[..., None] * axes
                radii = np.linalg.norm(radial, axis=2)
                falloff = np.exp(-((axial_offsets / 0.15) ** 2) - (radii / 0.2) ** 4)
                phases = 2 * np.pi / FOLD_WAVELENGTH_M * axial_offsets + 2 * np.sin(
                    part.mesh.vertices @ phase_frequencies
                )
                fields = falloff, phases, radial / (radii[..., None] + 1e-9)
                self._fold_fields[index] = [field.astype(np.float32) for field in fields]

    def __call__(self, pose: Pose) -> Character:
        """Return the character in its rest pose, with the folds that `pose` causes."""
        rotations = pose.rotations[_FOLD_JOINTS].astype(np.float32)
        amplitudes, phase_shifts = (
            np.tanh(1.5 * np.linalg.norm(rotations, axis=1)),
            3 * rotations.sum(1),
        )

        def deform_part(index: int, part: Part) -> Part:
            if index not in self._fold_fields:
                return part
            falloff, phases, radial = self._fold_fields[index]
            strength, ridges = falloff * amplitudes, 0.5 + 0.5 * np.sin(phases + phase_shifts)
            displacements = np.einsum("vj,vjc->vc", FOLD_HEIGHT_M * strength * ridges, radial)
            shading = 1 - MAX_CREASE_DARKENING * np.minimum(
                (strength * (1 - ridges) ** 2).sum(1, keepdims=True), 1
            )
            colours = (
                np.ones_like(displacements) if part.mesh.colours is None else part.mesh.colours
            )
            mesh = replace(
                part.mesh, vertices=part.mesh.vertices + displacements, colours=colours * shading
            )
            return replace(part, mesh=mesh)

        parts = tuple(deform_part(*pair) for pair in enumerate(self.character.parts))
        return replace(self.character, parts=parts)
