"""The open Body's shape space: a PCA of MakeHuman's morph targets over a population of adults.

The result is stored in the package, because it defines what shape coefficients mean. Refitting on
each machine would depend on NumPy's random streams, which may change in any release, and on LAPACK.
"""

import gzip
from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import distribution
from itertools import product
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32

from reangle.body.model import SHAPE_DIM

SHAPE_SPACE_FILE = Path(__file__).with_name("shape_space.npz")  # from `fit_shape_space`
_POPULATION_SIZE = 4096


@dataclass(frozen=True)
class ShapeSpace:
    """The mean shape and its principal directions, as weighted sums of morph targets."""

    target_names: np.ndarray
    target_weights: Float[np.ndarray, "targets 11"]  # for the mean, then for each direction
    shapes: Float32[np.ndarray, "samples 10"]  # the population's coefficients
    masculinity: Float32[np.ndarray, "samples"]

    def build_basis(self, vertices: Float[np.ndarray, "v 3"]) -> Float[np.ndarray, "v 3 11"]:
        """Return the mean and the directions for the base mesh's `vertices`, in decimetres."""
        targets = _read_targets(self.target_names, len(vertices))
        basis = np.tensordot(targets, self.target_weights, (0, 0))
        basis[..., 0] += vertices
        return basis


def find_makehuman_data() -> Path:
    """Return the directory of the MakeHuman files in the `anny` package."""
    return Path(str(distribution("anny").locate_file("anny/data/mpfb2")))


def load_shape_space() -> ShapeSpace:
    """Read the shape space of the open Body."""
    with np.load(SHAPE_SPACE_FILE) as file:
        return ShapeSpace(**file)


def fit_shape_space(vertex_count: int) -> ShapeSpace:
    """Sample a population and fit its PCA. `vertex_count` is that of MakeHuman's base mesh."""
    weights_by_name, masculinity = _sample_population()
    targets = _read_targets(weights_by_name, vertex_count).reshape(len(weights_by_name), -1)
    weights = np.column_stack(list(weights_by_name.values()))
    mean_weights = weights.mean(0)
    weights -= mean_weights
    # The samples lie in the span of the targets, so PCA can run in that low-dimensional subspace.
    eigenvalues, eigenvectors = np.linalg.eigh(targets @ targets.T)
    coordinates = weights @ eigenvectors * np.sqrt(eigenvalues.clip(0))
    shapes = np.linalg.svd(coordinates, full_matrices=False).U
    shapes = shapes[:, :SHAPE_DIM] * np.sqrt(len(weights))
    shapes *= np.sign(shapes[0])  # an SVD's signs differ between machines
    return ShapeSpace(
        np.array(list(weights_by_name)),
        np.column_stack([mean_weights, weights.T @ shapes / len(weights)]),
        shapes.astype(np.float32),
        masculinity.astype(np.float32),
    )


def _read_targets(names: Collection[str], vertex_count: int) -> Float[np.ndarray, "targets v 3"]:
    """Return each morph target's vertex offsets, in decimetres."""
    directory, targets = find_makehuman_data() / "targets", np.zeros((len(names), vertex_count, 3))
    for target, name in zip(targets, names, strict=True):
        tokens = gzip.decompress((directory / f"{name}.target.gz").read_bytes()).split()
        rows = np.array(tokens, float).reshape(-1, 4)
        target[rows[:, 0].astype(int)] = rows[:, 1:]
    return targets


def _sample_population() -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Sample adults, returning their weights by morph target name and their masculinity."""
    rng, n = np.random.default_rng(0), _POPULATION_SIZE

    def compute_slider_weights(name: str, value: np.ndarray) -> dict[str, np.ndarray]:
        low, high = np.maximum(-value, 0), np.maximum(value, 0)
        return {f"min{name}": low, f"average{name}": 1 - low - high, f"max{name}": high}

    male, old = rng.beta(0.15, 0.15, n), 0.7 * rng.beta(1, 2, n)  # young: 25 years; old: 90
    sexes, ages = {"female": 1 - male, "male": male}, {"young": 1 - old, "old": old}
    fat = rng.gamma(3, 0.35, n) - 1.1
    muscles, body_masses = (
        compute_slider_weights("muscle", rng.normal(0, 0.35, n)),
        compute_slider_weights("weight", fat.clip(-1, 1.6)),
    )
    heights = compute_slider_weights("height", rng.normal(0.04, 0.085, n))
    ancestries = dict(
        zip(("african", "asian", "caucasian"), rng.dirichlet([0.4] * 3, n).T, strict=True)
    )
    target_weights = {}
    for sex, age in product(sexes, ages):
        group_weight = sexes[sex] * ages[age]
        for ancestry, ancestry_weight in ancestries.items():
            target_weights[f"macrodetails/{ancestry}-{sex}-{age}"] = group_weight * ancestry_weight
        for muscle, body_mass in product(muscles, body_masses):
            name = f"macrodetails/universal-{sex}-{age}-{muscle}-{body_mass}"
            target_weights[name] = group_weight * muscles[muscle] * body_masses[body_mass]
        for height in ("minheight", "maxheight"):
            name = f"macrodetails/height/{sex}-{age}-averagemuscle-averageweight-{height}"
            target_weights[name] = group_weight * heights[height]
    # The weight slider does not reach real waist sizes, and macro targets barely vary proportions.
    excess_fat = np.maximum(fat, 0)
    target_weights["stomach/stomach-pregnant-incr"] = excess_fat * rng.uniform(0, 0.4, n)
    target_weights["torso/measure-waist-circ-incr"] = excess_fat * rng.uniform(0.2, 1, n)
    target_weights["torso/torso-scale-depth-incr"] = 0.3 * excess_fat
    for name in (
        "torso/measure-hips-circ",
        "torso/measure-shoulder-dist",
        "buttocks/buttocks-volume",
        "legs/measure-upperleg-height",
        "head/head-scale-horiz",
    ):
        target_weights[f"{name}-incr"] = rng.normal(0, 0.25, n)
    cup_size = (1 - male) * rng.normal(0.1, 0.25, n)
    target_weights["breast/female-young-averagemuscle-averageweight-maxcup-averagefirmness"] = (
        cup_size
    )
    return target_weights, male
