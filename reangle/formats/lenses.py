"""Validated cameras from the parameters of each lens model, whatever file they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from reangle.geometry.distortion import DistortedPinhole, UnifiedFisheye
from reangle.geometry.fisheye import Fisheye, RadialProfile

MAX_IMAGE_SIZE_PX = 16_384
PINHOLE, KANNALA_BRANDT, UNIFIED = "pinhole", "Kannala-Brandt", "unified (Mei)"
EUCM, DOUBLE_SPHERE, FOV, SCARAMUZZA = "extended unified", "double sphere", "FOV", "Scaramuzza"

# The valid range of each projection parameter, in the order of the profile's arguments.
PARAMETER_RANGES: dict[str, dict[str, tuple[float, float]]] = {
    UNIFIED: {"xi": (0, 100)},
    EUCM: {"alpha": (0, 1), "beta": (1e-3, 100)},
    DOUBLE_SPHERE: {"xi": (-0.999, 1), "alpha": (0, 1)},
}
_COEFFICIENT_COUNTS = {PINHOLE: (4, 5, 8, 12, 14), KANNALA_BRANDT: (4,), UNIFIED: (4,), FOV: (1,)}


@dataclass(frozen=True)
class Lens:
    """A calibrated camera and the name of its model."""

    model: str
    camera: Fisheye | DistortedPinhole


def parse_finite_numbers(values: Any, count: int | None, name: str) -> Float[np.ndarray, "n"]:
    """Return `values` as `count` finite floats (any number if None). Errors refer to `name`.

    `values` is a scalar, a list, a list of rows, or an OpenCV matrix with `data`.
    """
    values = values["data"] if isinstance(values, dict) else values
    numbers = np.array([float(value) for value in np.ravel(np.array(values, object))])
    if count and len(numbers) != count:
        raise ValueError(f"{name} has {len(numbers)} values, expected {count}")
    if not (is_finite := np.isfinite(numbers)).all():
        raise ValueError(f"{name} contains {numbers[~is_finite][0]}, expected finite numbers")
    return numbers


def build_lens(
    model: str,
    size: Float[np.ndarray, "2"],
    matrix: Float[np.ndarray, "3 3"],
    coefficients: Sequence[float] = (),
    parameters: Sequence[float] = (),
) -> Lens:
    """Build a lens from its distortion `coefficients` and the `parameters` of its projection."""
    counts = _COEFFICIENT_COUNTS.get(model, (0,))
    if not any(coefficients) and len(coefficients) not in counts:
        coefficients = [0.0] * counts[0]
    if len(coefficients) not in counts:
        raise ValueError(
            f"{len(coefficients)} distortion coefficients, expected "
            f"{' or '.join(map(str, counts))} for the {model} model"
        )
    ranges = PARAMETER_RANGES.get(model, {})
    for (name, (low, high)), value in zip(ranges.items(), parameters, strict=True):
        if not low <= value <= high:
            raise ValueError(f"{name}={value}: expected {low} to {high} for the {model} model")
    if model == FOV and not 0 < coefficients[0] < np.pi:
        raise ValueError(f"w={coefficients[0]}: expected 0 to pi for the {model} model")
    sensor = parse_sensor(size, matrix[:2, :2], matrix[:2, 2])
    if model == PINHOLE:
        if any(coefficients[8:]):
            raise ValueError("a pinhole with thin-prism or tilt distortion, which is unsupported")
        (fx, _), (_, fy) = sensor.pop("stretch")
        distortion = tuple(coefficients[:8])
        return Lens(model, DistortedPinhole(**sensor, focal=(fx, fy), distortion=distortion))
    if model == UNIFIED:
        (xi,), (k1, k2, p1, p2) = parameters, coefficients
        profile = RadialProfile.from_unified(xi, k1, k2)
        return Lens(model, UnifiedFisheye(**sensor, profile=profile, xi=xi, tangential=(p1, p2)))
    return Lens(model, Fisheye(**sensor, profile=_PROFILES[model](*parameters, *coefficients)))


def parse_sensor(size: np.ndarray, stretch: np.ndarray, centre: np.ndarray) -> dict[str, Any]:
    """Validate a `Fisheye`'s size, stretch and centre, and return them as keyword arguments."""
    if not (size <= MAX_IMAGE_SIZE_PX).all():
        raise ValueError(f"image size {size.tolist()} is over {MAX_IMAGE_SIZE_PX} px")
    if not ((centre > 0) & (centre < size - 1)).all():
        raise ValueError(f"centre {centre.tolist()} is outside the image of size {size.tolist()}")
    (a, b), (c, d) = stretch.tolist()
    if a <= 0 or a * d <= b * c:
        raise ValueError(
            f"affine matrix {stretch.tolist()}: expected a positive x scale and determinant"
        )
    return {
        "width": int(size[0]),
        "height": int(size[1]),
        "stretch": ((a, b), (c, d)),
        "centre": (float(centre[0]), float(centre[1])),
    }


_PROFILES: dict[str, Callable[..., RadialProfile]] = {
    KANNALA_BRANDT: lambda *coefficients: RadialProfile.from_kannala_brandt(coefficients),
    EUCM: RadialProfile.from_extended_unified,
    DOUBLE_SPHERE: RadialProfile.from_double_sphere,
    FOV: RadialProfile.from_fov,
}
