import json

import cv2
import numpy as np
import pytest

from reangle.errors import ReangleError
from reangle.formats.calibration import CALIBRATION_SUFFIXES, read_calibration
from reangle.inspection import inspect

JSON = {
    "size": [320, 256],
    "intrinsic": [[500, 0, 154, 0], [0, 500, 132, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
    "imageCircleRadius": 128,
    "polynomialC2W": [-73, 0, 4.3e-3, 3e-6, 3e-8],
}
OCAMCALIB = """#direct

3 -70 0 4e-3

#inverse

2 110 70

#centre: row and column

120.5 170.25

#c d e

1.02 0.03 -0.01

#height and width

256 320
"""


def build_opencv_yaml(**fields):
    storage = cv2.FileStorage(".yaml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    for name, value in fields.items():
        storage.write(name, value)
    return storage.releaseAndGetString()


K, D = np.array([[100, 0, 160], [0, 105, 130], [0, 0, 1.0]]), np.array([-0.04, 0.02, -0.002, 0])
YAML = build_opencv_yaml(camera_matrix=K, dist_coeffs=D, resolution=np.array([320, 256], "i4"))
FILES = {"a.json": json.dumps(JSON), "a.txt": OCAMCALIB, "a.yaml": YAML}


def write_and_read(directory, name, text):
    (directory / name).write_text(text, encoding="utf-8", newline="")
    return read_calibration(directory / name)


def test_ocamcalib_rays_match_reference_cam2world(tmp_path):
    row, column, c, d, e = 40 - 120.5, 290 - 170.25, 1.02, 0.03, -0.01
    x, y = (row - d * column) / (c - d * e), (c * column - e * row) / (c - d * e)
    expected = np.array([y, x, 70 - 4e-3 * (x * x + y * y)])
    lens = write_and_read(tmp_path, "calib_results.txt", OCAMCALIB)
    assert (lens.width, lens.height) == (320, 256)
    ray = lens.rays(np.array([290.0, 40.0]))[0]
    np.testing.assert_allclose(ray, expected / np.linalg.norm(expected), atol=1e-6)


@pytest.mark.parametrize(
    "text", [YAML, build_opencv_yaml(K=K, D=D, image_width=320, image_height=256)]
)
def test_opencv_yaml_matches_opencv(tmp_path, text):
    point = np.array([[[1.0, -0.7, 0.4]]])
    expected = cv2.fisheye.projectPoints(point, np.zeros(3), np.zeros(3), K, D)[0]
    np.testing.assert_allclose(
        write_and_read(tmp_path, "a.yml", text).project(point)[0], expected, atol=1e-3
    )


@pytest.mark.parametrize("name", FILES)
def test_read_calibration_accepts_bom_crlf_and_uppercase_name(tmp_path, name):
    expected = write_and_read(tmp_path, name, FILES[name])
    actual = write_and_read(
        tmp_path, f"caméra {name.upper()}", "\ufeff" + FILES[name].replace("\n", "\r\n")
    )
    np.testing.assert_array_equal(actual.get_pixel_rays(), expected.get_pixel_rays())


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", "{}", "no camera_matrix"),
        ("a.json", "[1]", "expected a mapping"),
        ("a.json", json.dumps(JSON | {"polynomialC2W": [73, 0, -4e-3]}), "does not grow"),
        ("a.json", json.dumps(JSON | {"polynomialC2W": [float("nan")]}), "finite"),
        ("a.json", json.dumps(JSON | {"size": [100, 100]}), "centre .* is outside"),
        ("a.json", json.dumps(JSON | {"size": [10**6, 256]}), "over 16384"),
        ("a.json", json.dumps(JSON | {"imageCircleRadius": 1}), "2° lens"),
        ("a.txt", OCAMCALIB.replace("3 -70", "4 -70"), "3 values, expected 4"),
        ("a.txt", "a licence", "1 lines"),
        ("a.txt", " " * 2**21, "over 1 MB"),
        ("a.yaml", build_opencv_yaml(K=K, D=np.ones(5), size=np.array([320, 256.0])), "a pinhole"),
        ("a.yaml", build_opencv_yaml(K=K, D=D), "no resolution"),
        ("a.yaml", YAML + "distortion_model: radtan", "a pinhole"),
        ("a.yaml", "", "expected a mapping"),
        ("a.xml", "", "expected a calibration suffix"),
    ],
    ids=lambda value: value[:16],
)
def test_read_calibration_rejects_invalid_file(tmp_path, name, text, cause):
    with pytest.raises(ReangleError, match=f"{name}: .*{cause}"):
        write_and_read(tmp_path, name, text)


@pytest.mark.parametrize("name", FILES)
def test_truncated_calibration_parses_or_raises_one_line_error(tmp_path, name):
    for end in range(0, len(FILES[name]), 7):
        try:
            assert write_and_read(tmp_path, name, FILES[name][:end]).width == 320
        except ReangleError as error:
            assert "\n" not in str(error)


def test_inspect_reports_field_of_view(tmp_path):
    write_and_read(tmp_path, "a.json", FILES["a.json"])
    degrees = 2 * np.degrees(np.arctan2(128, -np.polyval(JSON["polynomialC2W"][::-1], 128)))
    assert f"{degrees:.0f} degrees" in inspect(tmp_path / "a.json").facts["valid"]


def test_real_calibrations_round_trip_valid_pixels(shared):
    files = (shared / "data" / "cameras").rglob("*")
    files = [f for f in files if f.suffix in CALIBRATION_SUFFIXES and f.stem != "LICENSE"]
    assert len(files) == 4
    for lens in map(read_calibration, files):
        pixels = np.indices((lens.width, lens.height), "f4").T[::5, ::5]
        rays, valid = lens.rays(pixels)
        assert valid.mean() > 0.6
        assert abs(lens.project(rays)[0] - pixels)[valid].max() < 0.01


def test_real_scaramuzza_lens_matches_stored_inverse_polynomial(shared):
    (path,) = (shared / "data" / "cameras" / "scaramuzza_json").glob("*.json")
    lens, angles = read_calibration(path), np.radians(np.arange(1, 112))
    expected = np.polyval(json.loads(path.read_text())["polynomialW2C"][::-1], angles - np.pi / 2)
    pixels = lens.project(np.column_stack([np.sin(angles), 0 * angles, np.cos(angles)]))[0]
    np.testing.assert_allclose(pixels[:, 0] - lens.centre[0], expected, atol=0.02)
