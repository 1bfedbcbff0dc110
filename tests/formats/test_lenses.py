"""Each lens model and file layout, against the projection formulas in the models' papers."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from reangle.errors import ReangleError
from reangle.formats.calibration import read_calibration
from reangle.geometry.remapping import adapt_to_frame_size
from reangle.inspection import inspect

SAMPLES = Path(__file__).parents[1] / "samples"
FX, FY, CX, CY = INTRINSICS = [170.0, 171.0, 322.0, 238.0]
K, SIZE = [[FX, 0, CX], [0, FY, CY], [0, 0, 1]], [640, 480]
EQUIDISTANT, RADTAN = [0.02, -0.004, 0.0005, -0.00002], [-0.05, 0.01, 0.002, -0.001]

_rng = np.random.default_rng(0)
_angles, _azimuths = np.radians(np.linspace(0.1, 105, 200)), _rng.uniform(0, 7, 200)
RAYS = np.column_stack(
    [np.sin(_angles) * np.cos(_azimuths), np.sin(_angles) * np.sin(_azimuths), np.cos(_angles)]
)
POINTS = RAYS * _rng.uniform(0.2, 3, (200, 1))
X, Y, Z = POINTS.T
RADIUS, DISTANCE = np.hypot(X, Y), np.linalg.norm(POINTS, axis=1)


def divide_points(denominator):
    return np.column_stack([FX * X / denominator + CX, FY * Y / denominator + CY])


def project_kannala_brandt():
    radius = _angles + sum(k * _angles ** (2 * i + 3) for i, k in enumerate(EQUIDISTANT))
    return divide_points(RADIUS / radius)


def project_unified(xi, distortion):
    """Mei's model is OpenCV's pinhole, placed `xi` behind the centre of the unit sphere."""
    translation = np.array([0, 0, xi])
    return cv2.projectPoints(RAYS, np.zeros(3), translation, np.array(K), np.array(distortion))[0][
        :, 0
    ]


def project_extended_unified(alpha, beta):
    return divide_points(alpha * np.sqrt(beta * RADIUS**2 + Z**2) + (1 - alpha) * Z)


def project_double_sphere(xi, alpha):
    z = xi * DISTANCE + Z
    return divide_points(alpha * np.sqrt(X**2 + Y**2 + z**2) + (1 - alpha) * z)


def build_kalibr(model, parameters=(), distortion_model="none", coefficients=()):
    camera = {
        "camera_model": model,
        "intrinsics": [*parameters, *INTRINSICS],
        "distortion_model": distortion_model,
        "distortion_coeffs": list(coefficients),
        "resolution": SIZE,
    }
    return {"cam0": camera}


def build_basalt(model, **parameters):
    intrinsics = {"fx": FX, "fy": FY, "cx": CX, "cy": CY, **parameters}
    cameras = [{"camera_type": model, "intrinsics": intrinsics}]
    return {"value0": {"intrinsics": cameras, "resolution": [SIZE]}}


def build_opencv(coefficients, **fields):
    return {"K": K, "D": coefficients, "image_size": SIZE, **fields}


def name_values(names, values):
    return dict(zip(names.split(), values, strict=True))


def write_fields(directory, fields, suffix=".yaml"):
    path = directory / f"lens{suffix}"
    path.write_text(json.dumps(fields) if suffix == ".json" else yaml.safe_dump(fields))
    return path


CAMODOCAL_MEI = {
    "model_type": "MEI",
    "image_width": 640,
    "image_height": 480,
    "mirror_parameters": {"xi": 1.4},
    "distortion_parameters": name_values("k1 k2 p1 p2", RADTAN),
    "projection_parameters": name_values("gamma1 gamma2 u0 v0", INTRINSICS),
}
CAMODOCAL_KB = {
    "model_type": "KANNALA_BRANDT",
    "image_width": 640,
    "image_height": 480,
    "projection_parameters": name_values("k2 k3 k4 k5 mu mv u0 v0", EQUIDISTANT + INTRINSICS),
}
CASES = {
    "nested rows": (build_opencv(EQUIDISTANT), project_kannala_brandt()),
    "fisheye_model": (build_opencv([EQUIDISTANT], fisheye_model=1), project_kannala_brandt()),
    "opencv omnidir": (build_opencv(RADTAN, xi=1.4), project_unified(1.4, RADTAN)),
    "xi matrix": (build_opencv(RADTAN, xi={"data": [0.9]}), project_unified(0.9, RADTAN)),
    "kalibr equidistant": (
        build_kalibr("pinhole", (), "equidistant", EQUIDISTANT),
        project_kannala_brandt(),
    ),
    "kalibr omni": (build_kalibr("omni", [1.7], "radtan", RADTAN), project_unified(1.7, RADTAN)),
    "kalibr omni none": (build_kalibr("omni", [1.0]), divide_points(Z + DISTANCE)),
    "kalibr eucm": (build_kalibr("eucm", [0.6, 1.1]), project_extended_unified(0.6, 1.1)),
    "kalibr ds": (build_kalibr("ds", [-0.2, 0.59]), project_double_sphere(-0.2, 0.59)),
    "kalibr fov": (
        build_kalibr("pinhole", (), "fov", [0.93]),
        divide_points(0.93 * RADIUS / np.arctan2(2 * RADIUS * np.tan(0.93 / 2), Z)),
    ),
    "basalt ds": (build_basalt("ds", xi=0.3, alpha=0.45), project_double_sphere(0.3, 0.45)),
    "basalt eucm": (build_basalt("eucm", alpha=0.7, beta=0.9), project_extended_unified(0.7, 0.9)),
    "basalt ucm": (build_basalt("ucm", alpha=0.6), divide_points(0.6 * DISTANCE + 0.4 * Z)),
    "basalt kb4": (
        build_basalt("kb4", **name_values("k1 k2 k3 k4", EQUIDISTANT)),
        project_kannala_brandt(),
    ),
    "camodocal mei": (CAMODOCAL_MEI, project_unified(1.4, RADTAN)),
    "camodocal kb": (CAMODOCAL_KB, project_kannala_brandt()),
}


@pytest.mark.parametrize("suffix", [".yaml", ".json"])
@pytest.mark.parametrize("case", CASES)
def test_lens_matches_formula_past_180_degrees(tmp_path, case, suffix):
    fields, expected = CASES[case]
    lens = read_calibration(write_fields(tmp_path, fields, suffix))
    assert [lens.width, lens.height] == SIZE
    (pixels, is_visible), (rays, is_valid) = lens.project(POINTS), lens.rays(expected)
    assert (is_visible & is_valid).all()
    np.testing.assert_allclose(pixels, expected, atol=2e-3)
    np.testing.assert_allclose(rays, RAYS, atol=1e-5)


def test_resized_unified_lens_keeps_tangential_distortion_and_image_circle(tmp_path):
    lens = read_calibration(write_fields(tmp_path, build_opencv(RADTAN, xi=1.4)))
    assert lens.field_of_view == pytest.approx(2 * np.degrees(np.arccos(-1 / 1.4)), abs=0.1)
    small = adapt_to_frame_size(lens, 160, 120)
    expected = (project_unified(1.4, RADTAN) + 0.5) / 4 - 0.5
    np.testing.assert_allclose(small.project(POINTS)[0], expected, atol=1e-3)
    is_valid = small.compute_valid_mask()
    assert is_valid.sum() == pytest.approx(np.pi * (0.96 * FX / 4 / np.sqrt(0.96)) ** 2, rel=0.02)
    pixels = small.project(np.stack(small.get_pixel_rays(), -1))[0]
    np.testing.assert_allclose(pixels[is_valid], np.indices((160, 120)).T[is_valid], atol=1e-2)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (build_opencv(RADTAN, fisheye_model=0), "a pinhole"),
        (build_opencv(RADTAN, fisheye=False), "a pinhole"),
        (build_opencv([*RADTAN, 0.0]), "a pinhole"),
        (build_opencv([*RADTAN, 0.0], distortion_model="plumb_bob"), "a pinhole"),
        (build_opencv(RADTAN, camera_model="PINHOLE"), "a pinhole"),
        (build_kalibr("pinhole", (), "radtan", RADTAN), "a pinhole"),
        (build_basalt("pinhole"), "a pinhole"),
        (build_opencv(RADTAN, K=[520, 0, CX, 0, 520, CY, 0, 0, 1]), "may be a pinhole"),
        (build_opencv(RADTAN, model="fisheye624"), "model=fisheye624: an unsupported model"),
        (build_opencv(RADTAN, distortion_model="equidistant", xi=1), "equidistant with xi=1"),
        (build_kalibr("omni", [1.4], "equidistant", EQUIDISTANT), "omni with .*equidistant"),
        (build_kalibr("ds", [0.1, 0.6], "radtan", RADTAN), "ds with .*radtan"),
        (build_kalibr("ds", [0.1, 1.5]), "alpha=1.5"),
        (build_kalibr("eucm", [0.6]), "5 values, expected 6"),
        (CAMODOCAL_MEI | {"model_type": "SCARAMUZZA"}, "model_type=SCARAMUZZA"),
    ],
)
def test_other_model_is_never_read_as_fisheye(tmp_path, fields, cause):
    with pytest.raises(ReangleError, match=f"lens.yaml: .*{cause}"):
        read_calibration(write_fields(tmp_path, fields))


PY_OCAMCALIB = {
    "taylor_coefficient": [170, 0, -0.0019, 0, -5e-9],
    "distortion_center": [CX, CY],
    "stretch_matrix": [[1.01, 0.002], [-0.003, 1]],
}


def test_py_ocamcalib_takes_its_size_from_the_frames(tmp_path):
    stored = read_calibration(write_fields(tmp_path, PY_OCAMCALIB, ".json"))
    lens = adapt_to_frame_size(stored, *SIZE)
    assert (lens.width, lens.height, lens.centre) == (640, 480, (CX, CY))
    offset = np.linalg.solve(PY_OCAMCALIB["stretch_matrix"], [600 - CX, 100 - CY])
    ray = [*offset, np.polyval(PY_OCAMCALIB["taylor_coefficient"][::-1], np.hypot(*offset))]
    np.testing.assert_allclose(lens.project(np.array(ray))[0], [600, 100], atol=1e-3)
    with pytest.raises(ReangleError, match='add "size"'):
        adapt_to_frame_size(stored, 320, 240)
    sized = read_calibration(write_fields(tmp_path, PY_OCAMCALIB | {"size": SIZE}, ".json"))
    assert adapt_to_frame_size(sized, 320, 240).centre == (160.75, 118.75)


@pytest.mark.parametrize(
    ("fields", "model"),
    [
        (PY_OCAMCALIB, "Scaramuzza"),
        (build_opencv(RADTAN, xi=1.4, K=[408, 0, CX, 0, 410, CY, 0, 0, 1]), "unified (Mei)"),
    ],
)
def test_inspect_reports_model_and_focal_length_on_the_axis(tmp_path, monkeypatch, fields, model):
    monkeypatch.setattr("reangle.inspection.VIEW_SIZE_PX", 32)
    path = write_fields(tmp_path, fields | {"stretch_matrix": [1, 0, 0, 1]}, ".json")
    properties = inspect(path).facts
    assert (properties["model"], properties["focal length"]) == (model, "170.0 pixels")
    assert properties["centre"] == "column 322.0, row 238.0"


def test_inspect_identifies_pinhole(tmp_path):
    properties = inspect(write_fields(tmp_path, build_opencv(RADTAN, fisheye_model=0))).facts
    assert properties["kind"] == "pinhole calibration"


def test_stereo_camchain_is_listed_by_inspect_and_rejected_as_one_lens(tmp_path):
    second = build_kalibr("pinhole", (), "radtan", RADTAN)["cam0"]
    path = write_fields(tmp_path, build_kalibr("ds", [0, 0.6]) | {"cam1": second})
    properties = inspect(path).facts
    assert properties["camera cam0"] == "double sphere, 640x480, focal length 170.0 pixels"
    assert properties["camera cam1"].startswith("pinhole")
    with pytest.raises(ReangleError, match=r"2 cameras \(cam0, cam1\)"):
        read_calibration(path)


def test_inspect_lists_cameras_of_toml_rig(tmp_path):
    table = f"size = {SIZE}\nmatrix = {K}\ndistortions = {RADTAN}\nrotation = [0, 0, 0]\n"
    tables = (f"[cam0{n}]\n{table}translation = [0, 0, {n}]\n" for n in (1, 2, 3))
    (tmp_path / "cameras.toml").write_text("".join(tables))
    properties = inspect(tmp_path / "cameras.toml").facts
    assert properties["cameras"] == "3"
    assert properties["camera cam03"] == (
        "pinhole, 640x480, focal length 170.0 pixels, at (0.00, 0.00, -3.00) m"
    )


def test_inspect_reads_either_easymocap_file_and_intrinsics_alone(tmp_path):
    expected = inspect(SAMPLES / "inputs" / "intri.yml").facts
    assert inspect(SAMPLES / "inputs" / "extri.yml").facts == expected
    alone = inspect(shutil.copy(SAMPLES / "inputs" / "intri.yml", tmp_path)).facts
    assert alone["camera 1"] == "pinhole, size not stored, focal length 170.0 pixels"
    assert expected["camera 1"].startswith(f"{alone['camera 1']}, at (")
