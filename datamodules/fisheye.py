"""SURREAL-style frames from a cap-mounted fisheye camera, rendered on demand."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Float

from reangle.body.chart import Chart
from reangle.body.mo2cap2 import MO2CAP2_INDICES, mo2cap2_joints
from reangle.body.official_chart import load_chart
from reangle.body.skeleton import compute_posed_joints
from reangle.datamodules.base import SPLITS, SampleDataModule, Split, require_in_range
from reangle.formats.datasets import StoredDataset
from reangle.formats.iuv import IUV
from reangle.formats.labelled_frames import LabelledFrame
from reangle.geometry.fisheye import Fisheye, model_lens
from reangle.io.pixels import quantize_array
from reangle.people.cap import CameraMount
from reangle.people.files import load_character
from reangle.rendering.iuv import iuv
from reangle.rendering.mesh import Mesh
from reangle.rendering.scene import Scene
from reangle.synthetic.assets import Assets, scan_assets
from reangle.synthetic.lens_effects import apply_lens_effects, augment_exposure
from reangle.synthetic.photo_effects import composite_over
from reangle.synthetic.population import PersonSampler
from reangle.synthetic.props import sample_props
from reangle.synthetic.protocols import sample_photo_camera_pair
from reangle.synthetic.rooms import sample_environment
from reangle.synthetic.wearers import augment_wearer_pose, darken_garments
from reangle.views import EgoFrame

SIZE_RANGE_PX = 32, 1024
SHADOW_MAP_SIZE_PX = 192
MAX_POSE_ATTEMPTS = 10


class FisheyeDataModule(SampleDataModule):
    """Synthetic egocentric frames, labelled with IUV and 3D joints in camera coordinates."""

    @dataclass
    class Config(SampleDataModule.Config):
        size: int = 128  # frame width and height in pixels, 32 to 1024
        # Train and validate on external pinhole views; the test split stays fisheye.
        outside: bool = False
        # Fraction of training frames with a `lively` pose, no props and no sensor degradations.
        plain: float = 0.0
        # Output directory of `reangle generate fisheye`, read instead of rendering.
        folder: str | None = None
        train_samples: int = 10_000  # number of training frames that `reangle generate` writes

        def __post_init__(self) -> None:
            require_in_range(self, "size", *SIZE_RANGE_PX)
            require_in_range(self, "train_samples", 1)
            require_in_range(self, "plain", 0, 1)

    config: Config

    @cached_property
    def chart(self) -> Chart:
        return load_chart(self.assets)

    def build_caches(self) -> None:
        for split in SPLITS:
            self.sample(split, 0)

    def size(self, split: Split) -> int | None:
        return self._stored_dataset.counts[split] if self._is_stored(split) else None

    def sample(self, split: Split, index: int) -> EgoFrame:
        if self._is_stored(split):
            return LabelledFrame.read(
                self._stored_dataset.get_sample_stem(split, index), self.chart.name
            ).to_tensors()
        return self.render_sample(split, index).to_tensors()

    def render_sample(self, split: Split, index: int) -> LabelledFrame:
        """Render one labelled frame, even if `data.folder` is set."""
        rng, size, is_external = (
            self.rng(split, index),
            self.config.size,
            self._is_external_view(split),
        )
        is_plain = self.sample_training_flag(self.config.plain, split, rng)
        person, joints, cap_camera = self._sample_wearer(split, rng, is_plain)
        camera = (
            sample_photo_camera_pair(person, size, None, 0, rng).source_camera
            if is_external
            else cap_camera
        )
        meshes = person if is_plain else person + sample_props(joints, rng)
        light, background = sample_environment(camera, meshes, self._assets, rng)
        view = Scene(meshes, light, SHADOW_MAP_SIZE_PX).render_view(camera)
        image = composite_over(view, background)
        image, valid_mask = (
            (augment_exposure(image, rng), True)
            if is_external
            else apply_lens_effects(image, rng, is_plain)
        )
        parts, uv = iuv(view, meshes, self.chart)
        labels = IUV(parts * valid_mask, quantize_array(uv) * valid_mask, self.chart.name)
        return LabelledFrame(image, labels, camera.transform_to_camera(joints[MO2CAP2_INDICES]))

    def _sample_wearer(
        self, split: Split, rng: np.random.Generator, is_plain: bool
    ) -> tuple[list[Mesh], Float[np.ndarray, "24 3"], Fisheye]:
        """Sample posed meshes, world joints and a cap camera, retrying if the camera collides."""
        population = self._populations[split]
        character = darken_garments(population.sample_character(rng), rng)
        for _ in range(MAX_POSE_ATTEMPTS):
            pose = population.sample_pose(character, rng, lively=is_plain)
            pose = pose if is_plain else augment_wearer_pose(character, pose, rng)
            person = character.posed(pose)
            camera = CameraMount.sample(rng).build_camera(
                model_lens(self.config.size), character, pose
            )
            points = np.concatenate(
                [camera.transform_to_camera(mesh.vertices[::3]) for mesh in person]
            )
            squared_distances = np.vecdot(points, points)
            # The face is near the lens's rim, so 4.5 cm of clearance is enough there. Within 45° of
            # the optical axis, require 10 cm.
            is_near_axis = points[:, 2] ** 2 > squared_distances / 2
            if (
                squared_distances.min() > 0.045**2
                and not (squared_distances[is_near_axis] < 0.1**2).any()
            ):
                break
        joints = compute_posed_joints(character.joints, pose)
        joints[MO2CAP2_INDICES] = mo2cap2_joints(character.joints, pose, character.to_body)
        return person, joints, camera

    def _is_external_view(self, split: Split) -> bool:
        return self.config.outside and split != "test"

    def _is_stored(self, split: Split) -> bool:
        return bool(self.config.folder) and not self._is_external_view(split)

    @cached_property
    def _assets(self) -> Assets:
        assets = scan_assets(self.assets) if self.assets else Assets()
        rigged = [path for path in assets.characters if not load_character(path).is_rigid]
        return replace(assets, characters=rigged)

    @cached_property
    def _populations(self) -> dict[Split, PersonSampler]:
        return {split: PersonSampler(self._assets.select_split(split)) for split in SPLITS}

    @cached_property
    def _stored_dataset(self) -> StoredDataset:
        directory = Path(self.config.folder or "").expanduser()
        return StoredDataset.open(directory).require_compatible("fisheye", self.config.size)
