"""Check, with a tolerance, that this machine renders the samples that a test set was frozen with.

Exact checksums differ between processors, which round floating-point operations differently.
"""

from collections import defaultdict
from importlib.metadata import version

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor
from tqdm import tqdm

from reangle.datamodules.base import SampleDataModule
from reangle.errors import ReangleError
from reangle.experiments.config.benchmark_file import Benchmark
from reangle.io.validation import ARCHIVE_ERRORS
from reangle.storage import Arrays, write_atomically

REFERENCE_FILE = "reference.npz"
TOLERANCE = 0.01  # of a signature value, as a fraction of that array's largest reference value
# A capture's ego frames are noisy and pass through H.264, which amplifies differences in rounding.
EGO_IMAGE_TOLERANCE = 0.03
MAX_OUTLIER_FRACTION = 0.01  # rounding can flip a discrete choice, such as a collision retry
_GRID_SIZE = 4
_LIBRARIES = ("numpy", "scipy", "numba", "opencv-python-headless", "anny")
# Bookkeeping, and an ego model's predictions, which belong to the method.
_UNCHECKED_PREFIXES = ("index", "checksum", "ego_parts", "ego_uv", "ego_memory", "estimated_")


def compute_signatures(data: SampleDataModule) -> Arrays:
    """Return a (samples, values) summary of each array in the test split."""
    signatures = defaultdict(list)
    for batch in tqdm(data.test_dataloader(), "checking the test set", leave=False, disable=None):
        for key, values in batch.items():
            if key.startswith(_UNCHECKED_PREFIXES):
                continue
            values = values.float()
            if values.ndim < 3 or min(values.shape[-2:]) <= _GRID_SIZE:
                signatures[key].append(values.reshape(len(values), -1))
                continue
            planes = values.reshape(len(values), -1, *values.shape[-2:])
            signatures[key].append(F.adaptive_avg_pool2d(planes, _GRID_SIZE).flatten(1))
            if key.endswith("image"):  # cell means are insensitive to blur and fine texture
                signatures[f"{key} gradient"].append(_compute_mean_gradient(planes))
    return {key: torch.cat(batches).numpy() for key, batches in signatures.items()}


def write_reference(benchmark: Benchmark, data: SampleDataModule) -> None:
    """Freeze `benchmark` by storing the signatures of `data`."""
    arrays = {key: values.astype(np.float16) for key, values in compute_signatures(data).items()}
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    arrays |= {"fingerprint": np.array(benchmark.fingerprint), "libraries": np.array(libraries)}
    with write_atomically(benchmark.directory / REFERENCE_FILE) as temporary_path:
        np.savez_compressed(temporary_path, allow_pickle=False, **arrays)


def read_reference(benchmark: Benchmark) -> tuple[Arrays, str]:
    """Return the frozen signatures, and the versions of the libraries that rendered them."""
    path = benchmark.directory / REFERENCE_FILE
    if not path.is_file():
        raise ReangleError(f"{path}: no such file; write it with --freeze")
    try:
        with np.load(path) as file:
            arrays = dict(file)
        fingerprint, libraries = str(arrays.pop("fingerprint")), str(arrays.pop("libraries"))
    except (*ARCHIVE_ERRORS, KeyError):
        raise ReangleError(f"{path}: corrupt; restore it from a backup") from None
    if fingerprint != benchmark.fingerprint:
        raise ReangleError(
            f"{benchmark.path}: its name or data changed after it was frozen; restore it, and give"
            " the changed set a new name"
        )
    return {key: values.astype(np.float32) for key, values in arrays.items()}, libraries


def compute_deviations(signatures: Arrays, reference: Arrays) -> Arrays:
    """Return each sample's largest deviation in each array, over that array's largest value."""
    deviations = {}
    for key, expected in reference.items():
        if key not in signatures or signatures[key].shape != expected.shape:
            deviations[key] = np.full(len(expected), np.inf)
        else:
            scale = np.abs(expected).max() or 1
            deviations[key] = np.abs(signatures[key] - expected).max(1) / scale
    return deviations


def check_content(benchmark: Benchmark, data: SampleDataModule) -> None:
    """Raise unless the test split of `data` matches the reference of `benchmark`."""
    reference, libraries = read_reference(benchmark)
    deviations = compute_deviations(compute_signatures(data), reference)
    mismatches = {  # a NaN is a mismatch too
        key: ~(values <= _get_tolerance(key)) for key, values in deviations.items()
    }
    is_outlier = np.any(list(mismatches.values()), 0)
    if is_outlier.mean() > MAX_OUTLIER_FRACTION:
        key = max(mismatches, key=lambda key: mismatches[key].sum())
        raise ReangleError(
            f"{benchmark.name}: {is_outlier.sum()} of {len(is_outlier)} samples differ from the"
            f" frozen set by over {_get_tolerance(key):.0%}, most often in {key}; set"
            f" REANGLE_CACHE to an empty directory, or install the versions that froze it:"
            f" {libraries}"
        )


def _get_tolerance(key: str) -> float:
    return EGO_IMAGE_TOLERANCE if key.startswith("ego_image") else TOLERANCE


def _compute_mean_gradient(planes: Float[Tensor, "b c h w"]) -> Float[Tensor, "b 2"]:
    return torch.stack([planes.diff(dim=axis).abs().mean((1, 2, 3)) for axis in (2, 3)], 1)
