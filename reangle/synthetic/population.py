"""Sampling of posed people from the built-in generator and the user's assets."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from reangle.body.official_chart import contains_only_chart
from reangle.body.skeleton import JOINTS, Pose
from reangle.motion.builtin import builtin_motion
from reangle.motion.library import MotionLibrary
from reangle.motion.motion import placed
from reangle.people.builtin import builtin_person
from reangle.people.character import Character
from reangle.people.files import load_character
from reangle.people.variation import varied
from reangle.people.wardrobe import Wardrobe
from reangle.rendering.mesh import Mesh
from reangle.synthetic.assets import Assets

MOCAP_PROBABILITY = 0.55  # of a captured pose, with at least FULL_WEIGHT_FILE_COUNT motion files
ARM_SPLICE_PROBABILITY = 0.25  # of replacing the arms with those of a second pose
# An asset type with fewer files is down-weighted proportionally, so that no file is oversampled.
FULL_WEIGHT_FILE_COUNT = 8

ARM_JOINTS = [
    index
    for index, name in enumerate(JOINTS)
    if name.endswith(("collar", "shoulder", "elbow", "wrist", "hand"))
]


class PersonSampler:
    """Samples characters and poses from a weighted mixture of the available sources."""

    def __init__(self, assets: Assets) -> None:
        self.character_paths = assets.characters
        # Subdirectories are sampled equally often, so that one large collection does not dominate.
        file_counts = Counter(path.parent for path in self.character_paths)
        file_weights = np.array(
            [
                min(FULL_WEIGHT_FILE_COUNT / file_counts[path.parent], 1)
                for path in self.character_paths
            ]
        )
        self.file_probabilities = file_weights / file_weights.sum()
        self.motion_library = MotionLibrary(assets.motions) if assets.motions else None
        self.mocap_probability = MOCAP_PROBABILITY * min(
            len(assets.motions) / FULL_WEIGHT_FILE_COUNT, 1
        )
        weighted_samplers: list[tuple[Callable[[np.random.Generator], Character], float]] = [
            (builtin_person, 1.0),
            (
                self._sample_file_character,
                1.3 * min(len(assets.characters) / FULL_WEIGHT_FILE_COUNT, 1),
            ),
        ]
        if assets.wardrobe:
            weighted_samplers.append((Wardrobe(assets.wardrobe, assets.fabrics).sample_person, 1.0))
        if assets.smpl and not contains_only_chart(assets.smpl):
            # Deferred, so that `smplx` is imported only when it is used.
            from reangle.people.smpl_people import SmplPersonSampler

            weighted_samplers.append((SmplPersonSampler(assets.smpl).sample_person, 1.0))
        self.character_samplers, weights = zip(*weighted_samplers, strict=True)
        self.sampler_probabilities = np.array(weights) / sum(weights)

    def sample_meshes(self, rng: np.random.Generator, lively: bool = False) -> list[Mesh]:
        """Sample a posed person on the ground plane at the origin, facing +z."""
        character = self.sample_character(rng)
        return character.posed(self.sample_pose(character, rng, lively))

    def sample_character(self, rng: np.random.Generator) -> Character:
        """Sample an unposed built-in, file, wardrobe or SMPL character."""
        index = rng.choice(len(self.character_samplers), p=self.sampler_probabilities)
        return self.character_samplers[index](rng)

    def sample_pose(
        self, character: Character, rng: np.random.Generator, lively: bool = False
    ) -> Pose:
        """Sample a grounded pose for `character`, or the rest pose if it is rigid.

        With `lively` and a motion library, return any captured frame, without arm splicing.
        """
        if character.is_rigid:
            return Pose.rest()
        if lively and self.motion_library:
            return placed(self.motion_library.sample(rng, lively), character.joints)
        rotations = self._sample_source_pose(rng, character).rotations.copy()
        if rng.random() < ARM_SPLICE_PROBABILITY * self.mocap_probability / MOCAP_PROBABILITY:
            rotations[ARM_JOINTS] = self._sample_source_pose(rng, character).rotations[ARM_JOINTS]
        return placed(Pose(rotations, np.zeros(3)), character.joints)

    def _sample_file_character(self, rng: np.random.Generator) -> Character:
        index = rng.choice(len(self.character_paths), p=self.file_probabilities)
        path = self.character_paths[index]
        character = load_character(path)
        return replace(character if character.is_rigid else varied(character, rng), path=path)

    def _sample_source_pose(self, rng: np.random.Generator, character: Character) -> Pose:
        if self.motion_library and rng.random() < self.mocap_probability:
            return self.motion_library.sample(rng)
        motion = builtin_motion(rng, character.joints)
        return motion.pose(rng.uniform(0, motion.duration))
