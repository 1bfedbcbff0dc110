"""View pairs of one subject, like the Poser dataset of Zhu et al., rendered on demand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from reangle.body.skeleton import Pose, compute_posed_joints
from reangle.compact import compact_pair
from reangle.datamodules.base import SPLITS, SampleDataModule, Split, require_in_range
from reangle.datamodules.sampler import CAMERA_INDEX_STRIDE
from reangle.errors import ReangleError
from reangle.formats.datasets import StoredDataset
from reangle.formats.view_pairs import PackedPair
from reangle.people.character import Character
from reangle.people.files import load_character
from reangle.rendering.mesh import MergedMeshes, Mesh
from reangle.synthetic.assets import Assets, scan_assets, scan_meshes
from reangle.synthetic.handheld import sample_handheld_camera_pair
from reangle.synthetic.pairs import render_pair
from reangle.synthetic.population import PersonSampler
from reangle.synthetic.props import sample_carried_item
from reangle.synthetic.protocols import (
    PAPER_TARGET_YAWS_DEG,
    REAR_TARGET_YAWS_DEG,
    RIGID_TARGET_YAWS_DEG,
    CameraPair,
    build_orbit_camera_pair,
    sample_photo_camera_pair,
)

PROTOCOLS = ("photo", "handheld", "paper", "rigid")
PHOTO_CAMERA_SAMPLERS = {"photo": sample_photo_camera_pair, "handheld": sample_handheld_camera_pair}
CARRYING_FRACTION = 0.1  # fraction of people who carry an item, in the handheld protocol
SIZE_RANGE_PX = 16, 1024
MAX_CAMERAS_PER_PERSON = 16  # a worker holds this many batches at once


@dataclass(frozen=True)
class _PosedSubject:
    character: Character
    pose: Pose
    meshes: Sequence[Mesh]


class PoserDataModule(SampleDataModule):
    """Synthetic source and target views, labelled with depth, flow and visibility."""

    @dataclass
    class Config(SampleDataModule.Config):
        size: int = 128  # image width and height in pixels, 16 to 1024
        protocol: str = "photo"  # camera protocol: photo, handheld, paper or rigid
        # Whether to render the target view, which the depth stage does not use.
        targets: bool = True
        hidden: bool = False  # whether training samples include the depth of hidden surfaces
        # Whether training samples include flow and visibility, which surround does not use.
        flow: bool = True
        # Keep training samples as uint8 and float16 until they are on the device.
        compact: bool = False
        # Subdirectories of the assets' characters whose hidden colours are excluded from the loss.
        shape_only: list[str] = field(default_factory=list)
        # Fraction of target views turned by more than 90°, in every split; null: see train_behind.
        behind: float | None = None
        # That fraction in train and val if `behind` is null; the test split then has no such views.
        train_behind: float = 0.0
        lively: float = 0.0  # fraction of training poses sampled uniformly from all clips' frames
        # Consecutive training steps that show the same posed people, from new cameras; 1 to 16.
        cameras_per_person: int = 4
        # "people", or the paper's "pairs", whose test subjects also appear in training.
        split: str = "people"
        models: int = 10_000  # number of posed subjects, for split=pairs
        meshes: str | None = None  # directory of static meshes to render instead of people
        # Output directory of `reangle generate views`, read instead of rendering.
        folder: str | None = None
        train_samples: int = 10_000  # number of training pairs that `reangle generate` writes

        def __post_init__(self) -> None:
            if self.protocol not in PROTOCOLS:
                raise ReangleError(
                    f"data.protocol={self.protocol}: expected one of {', '.join(PROTOCOLS)}"
                )
            if self.split not in ("people", "pairs"):
                raise ReangleError(f"data.split={self.split}: expected people or pairs")
            require_in_range(self, "size", *SIZE_RANGE_PX)
            require_in_range(self, "cameras_per_person", 1, MAX_CAMERAS_PER_PERSON)
            for key in ("models", "train_samples"):
                require_in_range(self, key, 1)
            for key in ("behind", "train_behind", "lively"):
                if getattr(self, key) is not None:
                    require_in_range(self, key, 0, 1)
            # Normalise, so that configs with the same data are equal when a run is resumed.
            if self.behind is not None or not self.train_behind:
                self.behind, self.train_behind = self.behind or 0.0, 0.0

    config: Config

    def build_caches(self) -> None:
        for split in SPLITS:
            self.sample(split, 0)

    def size(self, split: Split) -> int | None:
        if self.config.folder:
            return None if split == "train" else self._stored_dataset.counts[split]
        return len(self._pair_indices[split]) if self.config.split == "pairs" else None

    def get_camera_count(self) -> int:
        config = self.config
        samples_people = not (config.folder or config.meshes) and self.size("train") is None
        return config.cameras_per_person if samples_people else 1

    def sample(self, split: Split, index: int) -> Mapping[str, Any]:
        if self.config.folder:
            pair = PackedPair.read(
                self._stored_dataset.get_sample_stem(split, index), self.config.targets
            )
        else:
            pair = self.render_sample(split, index)
        return compact_pair(pair) if self.config.compact and split == "train" else pair.to_tensors()

    def render_sample(self, split: Split, index: int) -> PackedPair:
        """Render one labelled view pair, even if `data.folder` is set."""
        rng, target_index = self.rng(split, index), None
        include_hidden = self.config.hidden and split == "train"
        include_flow = self.config.flow or split != "train"
        rear_fraction = self.config.behind or (0.0 if split == "test" else self.config.train_behind)
        if self.config.split == "pairs":
            pair_index = int(self._pair_indices[split][index])
            subject_index, target_index = divmod(pair_index, len(self._target_angles))
            rng, split = np.random.default_rng([len(SPLITS), subject_index]), "train"
        subject = self._get_subject(split, index, rng)
        is_handheld = self.config.protocol == "handheld"
        character, meshes = subject.character, subject.meshes
        if is_handheld:
            joints = compute_posed_joints(character.joints, subject.pose, character.to_body)
            if not character.is_rigid and rng.random() < CARRYING_FRACTION:
                meshes = MergedMeshes.from_meshes([*meshes, *sample_carried_item(joints, rng)])
        cameras = self._sample_camera_pair(meshes, target_index, rear_fraction, rng)
        pair = render_pair(
            meshes,
            cameras,
            self._assets.panoramas,
            rng,
            photographic=self.config.protocol in PHOTO_CAMERA_SAMPLERS,
            target=self.config.targets,
            hidden=include_hidden,
            flow=include_flow,
        )
        if is_handheld:
            pair.labels["joints"] = joints = cameras.source_camera.transform_to_camera(joints)
            in_frame = cameras.contains(cameras.source_camera.project(joints)[0])
            pair.labels["joints_in_frame"] = in_frame & (not character.is_rigid)
        if self.config.shape_only:
            is_shape_only = character.path and character.path.parent.name in self.config.shape_only
            pair.labels["has_hidden_colour"] = np.array(not is_shape_only)
        return pair

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_pending_subjects": {}}

    def _get_subject(self, split: Split, index: int, rng: np.random.Generator) -> _PosedSubject:
        """Draw the subject from `rng` for its first camera. Its other cameras leave `rng` alone."""
        camera_index, subject_index = divmod(index, CAMERA_INDEX_STRIDE)
        pending, key = self._pending_subjects, (split, subject_index)
        subject = pending.pop(key, None)
        if subject is None or not camera_index:
            character, pose = self._sample_subject(split, self.rng(*key) if camera_index else rng)
            subject = _PosedSubject(
                character, pose, MergedMeshes.from_meshes(character.posed(pose))
            )
        if split == "train" and camera_index + 1 < self.get_camera_count():
            pending[key] = subject
            if len(pending) > self.config.batch_size:
                del pending[next(iter(pending))]
        return subject

    def _sample_subject(self, split: Split, rng: np.random.Generator) -> tuple[Character, Pose]:
        if self.config.meshes is None:
            lively = self.sample_training_flag(self.config.lively, split, rng)
            population = self._populations[split]
            character = population.sample_character(rng)
            return character, population.sample_pose(character, rng, lively)
        paths = self._mesh_paths[split]
        return load_character(paths[rng.integers(len(paths))]), Pose.rest()

    def _sample_camera_pair(
        self,
        meshes: Sequence[Mesh],
        target_index: int | None,
        rear_fraction: float,
        rng: np.random.Generator,
    ) -> CameraPair:
        config = self.config
        relative_yaw = float(
            rng.choice(self._target_angles)
            if target_index is None
            else self._target_angles[target_index]
        )
        if config.protocol in PHOTO_CAMERA_SAMPLERS:
            return PHOTO_CAMERA_SAMPLERS[config.protocol](
                meshes,
                config.size,
                None if target_index is None else relative_yaw,
                rear_fraction,
                rng,
            )
        if config.protocol == "rigid":
            yaw, elevation = 20.0 * int(rng.integers(18)), 10.0 * int(rng.integers(3))
        else:
            yaw, elevation = 0.0 if config.targets else 5.0 * int(rng.integers(-6, 7)), 0.0
            if rear_fraction and rng.random() < rear_fraction:
                relative_yaw = float(rng.choice(REAR_TARGET_YAWS_DEG))
        return build_orbit_camera_pair(
            meshes, config.size, yaw, relative_yaw, elevation, fit_to_subject=bool(config.meshes)
        )

    @property
    def _target_angles(self) -> tuple[int, ...]:
        return RIGID_TARGET_YAWS_DEG if self.config.protocol == "rigid" else PAPER_TARGET_YAWS_DEG

    @cached_property
    def _pending_subjects(self) -> dict[tuple[Split, int], _PosedSubject]:
        """The latest batch's subjects that have further cameras, by split and index."""
        return {}

    @cached_property
    def _pair_indices(self) -> dict[Split, np.ndarray]:
        """The pair indices of each split. The paper holds out 20%; a quarter of those are val."""
        count = self.config.models * len(self._target_angles)
        order = np.random.default_rng(0).permutation(count)
        return dict(zip(SPLITS, np.split(order, [count * 16 // 20, count * 17 // 20]), strict=True))

    @cached_property
    def _assets(self) -> Assets:
        return scan_assets(self.assets) if self.assets else Assets()

    @cached_property
    def _populations(self) -> dict[Split, PersonSampler]:
        return {split: PersonSampler(self._assets.select_split(split)) for split in SPLITS}

    @cached_property
    def _mesh_paths(self) -> dict[str, list[Path]]:
        return scan_meshes(Path(self.config.meshes or "").expanduser())

    @cached_property
    def _stored_dataset(self) -> StoredDataset:
        directory = Path(self.config.folder or "").expanduser()
        return StoredDataset.open(directory).require_compatible("views", self.config.size)
