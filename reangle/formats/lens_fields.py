"""Lenses from the named fields that OpenCV, ROS, Kalibr, Basalt and CamOdoCal write."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from reangle.formats.lenses import (
    DOUBLE_SPHERE,
    EUCM,
    FOV,
    KANNALA_BRANDT,
    PARAMETER_RANGES,
    PINHOLE,
    UNIFIED,
    Lens,
    build_lens,
    parse_finite_numbers,
)

Fields = Mapping[str, Any]

# Below this diagonal field of view, four unlabelled coefficients are as likely to be a pinhole's.
MIN_UNLABELLED_FIELD_OF_VIEW_DEG = 100

_RADTAN = "radial-tangential"
_MODELS_BY_NAME = {  # names are in lower case, without separators
    **dict.fromkeys(("pinhole", "perspective", "pinholeradtan8", "opencv"), PINHOLE),
    **dict.fromkeys(("radtan", "radialtangential", "plumbbob", "rationalpolynomial"), _RADTAN),
    **dict.fromkeys(
        ("fisheye", "opencvfisheye", "equidistant", "equi", "kannalabrandt", "kb4"), KANNALA_BRANDT
    ),
    **dict.fromkeys(("omni", "omnidir", "mei", "unified", "ucm"), UNIFIED),
    **dict.fromkeys(("eucm", "extendedunified"), EUCM),
    **dict.fromkeys(("ds", "doublesphere"), DOUBLE_SPHERE),
    "fov": FOV,
}
_MODEL_KEYS = ("camera_model", "camera_type", "model_type", "model", "distortion_model")
_MATRIX_KEYS = ("camera_matrix", "cameramatrix", "k")
_COEFFICIENT_KEYS = (
    "dist_coeffs", "distortion_coefficients", "distortion_coeffs", "distcoeffs", "d",
)  # fmt: skip
SIZE_KEYS = ("resolution", "image_size", "size", "dim")


def parse_lenses(fields: Fields) -> dict[str, Lens]:
    """Return the lenses in a calibration's `fields`, by camera name."""
    if "value0" in fields:
        cameras = zip(fields["value0"]["intrinsics"], fields["value0"]["resolution"], strict=True)
        return {f"cam{index}": _parse_basalt(*camera) for index, camera in enumerate(cameras)}
    sections = {name: fields[name] for name in fields if re.fullmatch(r"cam\d+", name)}
    return {name: _parse_camera(value) for name, value in (sections or {"cam0": fields}).items()}


def parse_size(fields: Fields) -> Float[np.ndarray, "2"]:
    """Return the (width, height) in `fields`."""
    for prefix in ("image_", ""):
        if f"{prefix}width" in fields:
            size = [fields[f"{prefix}width"], fields[f"{prefix}height"]]
            return parse_finite_numbers(size, 2, "the image size")
    return _parse_field(fields, 2, SIZE_KEYS)


def _parse_camera(section: Fields) -> Lens:
    fields = {name.lower(): value for name, value in dict(section).items()}
    model = _find_model(fields)
    if "projection_parameters" in fields:
        return _parse_camodocal(fields, model)
    has_coefficients = any(name in fields for name in _COEFFICIENT_KEYS)
    coefficients = list(_parse_field(fields, None, _COEFFICIENT_KEYS)) if has_coefficients else []
    is_labelled = model is not None
    model = model or (KANNALA_BRANDT if len(coefficients) == 4 else PINHOLE)
    parameter_names = list(PARAMETER_RANGES.get(model, ()))
    if "intrinsics" in fields:  # Kalibr's: the projection's parameters, then fx, fy, cx and cy
        intrinsics = _parse_field(fields, len(parameter_names) + 4, ("intrinsics",))
        parameters, matrix = intrinsics[:-4], _build_matrix(*intrinsics[-4:])
    else:
        matrix = _parse_field(fields, 9, _MATRIX_KEYS).reshape(3, 3)
        parameters = _parse_scalars(fields, *parameter_names)
    if not has_coefficients and model in (PINHOLE, KANNALA_BRANDT) and "intrinsics" not in fields:
        raise KeyError(" or ".join(_COEFFICIENT_KEYS))
    size = parse_size(fields)
    lens = build_lens(model, size, matrix, coefficients, list(parameters))
    if model == KANNALA_BRANDT and not is_labelled:
        degrees = np.degrees(np.hypot(*size) / matrix[0, 0])
        if degrees < MIN_UNLABELLED_FIELD_OF_VIEW_DEG:
            raise ValueError(
                f"it names no model, and a lens of {degrees:.0f}° may be a pinhole; "
                "add distortion_model: equidistant, or radtan"
            )
    return lens


def _find_model(fields: Fields) -> str | None:
    """Return the model that `fields` name, or that their parameters imply."""
    labels = {key: str(fields[key]) for key in _MODEL_KEYS if fields.get(key)}
    models = {_look_up_model(key, name) for key, name in labels.items() if name.lower() != "none"}
    for key in fields.keys() & {"fisheye_model", "fisheye"}:
        labels[key] = str(fields[key])
        models.add(_RADTAN if labels[key].lower() in ("0", "false") else KANNALA_BRANDT)
    if not models & PARAMETER_RANGES.keys():
        if "xi" in fields:
            labels["xi"] = str(_parse_scalars(fields, "xi")[0])
            models.add(DOUBLE_SPHERE if "alpha" in fields else UNIFIED)
        elif "alpha" in fields and "beta" in fields:
            labels["beta"] = str(fields["beta"])
            models.add(EUCM)
    # Kalibr calls a fisheye "pinhole" too, and names its distortion separately.
    specific_models = models - {PINHOLE, _RADTAN}
    if len(specific_models) > 1 or (_RADTAN in models and specific_models - {UNIFIED}):
        description = " with ".join(f"{key}={name:.30}" for key, name in labels.items())
        raise ValueError(f"{description}: an unsupported combination of models")
    return next(iter(specific_models), PINHOLE if models else None)


def _look_up_model(key: str, name: str) -> str:
    if model := _MODELS_BY_NAME.get(re.sub(r"[\W_]", "", name.lower())):
        return model
    raise ValueError(
        f"{key}={name:.30}: an unsupported model; expected equidistant, omni, eucm, ds or fov"
    )


def _parse_basalt(camera: Fields, size: Any) -> Lens:
    name, values = str(camera["camera_type"]), camera["intrinsics"]
    model = _look_up_model("camera_type", name)
    if name == "ucm":  # Basalt parametrises the unified model by alpha
        model, values = EUCM, {**values, "beta": 1}
    coefficient_names = {
        "kb4": ("k1", "k2", "k3", "k4"),
        "pinhole-radtan8": ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"),
        "fov": ("w",),
    }.get(name, ())
    return build_lens(
        model,
        parse_finite_numbers(size, 2, "resolution"),
        _build_matrix(*_parse_scalars(values, "fx", "fy", "cx", "cy")),
        list(_parse_scalars(values, *coefficient_names)),
        list(_parse_scalars(values, *PARAMETER_RANGES.get(model, ()))),
    )


def _parse_camodocal(fields: Fields, model: str | None) -> Lens:
    if model not in (KANNALA_BRANDT, UNIFIED, PINHOLE):
        raise KeyError("model_type of KANNALA_BRANDT, MEI or PINHOLE")
    groups = ("projection_parameters", "distortion_parameters", "mirror_parameters")
    values = {name: value for key in groups for name, value in dict(fields.get(key, {})).items()}
    matrix_names, coefficient_names = {
        KANNALA_BRANDT: (("mu", "mv", "u0", "v0"), ("k2", "k3", "k4", "k5")),
        UNIFIED: (("gamma1", "gamma2", "u0", "v0"), ("k1", "k2", "p1", "p2")),
        PINHOLE: (("fx", "fy", "cx", "cy"), ("k1", "k2", "p1", "p2")),
    }[model]
    return build_lens(
        model,
        parse_size(fields),
        _build_matrix(*_parse_scalars(values, *matrix_names)),
        list(_parse_scalars(values, *coefficient_names)),
        list(_parse_scalars(values, *PARAMETER_RANGES.get(model, ()))),
    )


def _parse_field(
    fields: Fields, count: int | None, names: tuple[str, ...]
) -> Float[np.ndarray, "n"]:
    """Parse the first of `names` that `fields` has."""
    for name in names:
        if name in fields:
            return parse_finite_numbers(fields[name], count, name)
    raise KeyError(" or ".join(names))


def _parse_scalars(fields: Fields, *names: str) -> Float[np.ndarray, "n"]:
    return np.array([_parse_field(fields, 1, (name,))[0] for name in names])


def _build_matrix(fx: float, fy: float, cx: float, cy: float) -> Float[np.ndarray, "3 3"]:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
