import cv2
import numpy as np
import pytest

from reangle.errors import ReangleError
from reangle.geometry.fisheye import Fisheye, RadialProfile, build_equisolid_camera
from reangle.geometry.remapping import Remapping, adapt_to_frame_size
from reangle.geometry.rotations import axis_angle_to_matrix

POLYNOMIAL = [-290, 0, 1.1e-3, 2e-7, 4e-10]
CAMERA = Fisheye(
    width=1280,
    height=1024,
    profile=RadialProfile.from_scaramuzza(POLYNOMIAL, 560),
    stretch=((1.0, 0.0), (0.0, 1.0)),
    centre=(615.0, 528.0),
)


def test_scaramuzza_rays_follow_the_polynomial_past_180_degrees():
    offsets = np.random.default_rng(0).uniform(-600, 600, (2000, 2))
    radii = np.linalg.norm(offsets, axis=1)
    expected = np.column_stack([offsets, -np.polyval(POLYNOMIAL[::-1], radii)])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    rays, valid = CAMERA.rays(offsets + CAMERA.centre)
    np.testing.assert_array_equal(valid, radii <= 560)
    np.testing.assert_allclose(rays[valid], expected[valid], atol=1e-6)
    assert rays[valid, 2].min() < -0.2
    pixels, projected_valid = CAMERA.project(3 * expected)
    np.testing.assert_array_equal(projected_valid, valid)
    np.testing.assert_allclose(pixels[valid], offsets[valid] + CAMERA.centre, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_kannala_brandt_matches_opencv(seed):
    rng = np.random.default_rng(seed)
    coefficients, skew = rng.normal(0, (0.03, 0.01, 0.003, 0.001)), 0.01
    stretch = (300.0, 300 * skew), (0.0, 320.0)
    profile = RadialProfile.from_kannala_brandt(coefficients)
    camera = Fisheye(width=960, height=640, profile=profile, stretch=stretch, centre=(480.0, 330.0))
    points = rng.uniform((-3, -3, 0.01), (3, 3, 1), (500, 3))
    intrinsics, zeros = np.array([[300, 0, 480], [0, 320, 330], [0, 0, 1.0]]), np.zeros(3)
    expected = cv2.fisheye.projectPoints(
        points[None], zeros, zeros, intrinsics, coefficients, alpha=skew
    )
    pixels, valid = camera.project(points)
    assert valid.mean() > 0.5
    np.testing.assert_allclose(pixels[valid], expected[0][0, valid], atol=1e-3)


def test_max_angle_is_where_polynomial_stops_increasing():
    assert RadialProfile.from_kannala_brandt([-0.2, 0, 0, 0]).max_angle == pytest.approx(
        0.6**-0.5, abs=1e-3
    )


def test_optical_axis_projects_to_centre_and_opposite_is_invalid():
    pixels, valid = CAMERA.project(np.array([[0, 0, 2.0], [0, 0, -2.0]]))
    assert pixels[0].tolist() == [615, 528]
    assert valid.tolist() == [True, False]
    np.testing.assert_allclose(CAMERA.rays(pixels[0])[0], [0, 0, 1])


def render_blob(camera, ray):
    """Render a smooth intensity peak in the direction `ray`."""
    intensity = np.exp(300 * (np.stack(camera.get_pixel_rays(), 2) @ ray - 1))
    return np.dstack([255 * intensity] * 3).round().astype("u1")


def compute_centroid(image):
    weights = image[..., 0].astype(float)
    return (np.indices(weights.shape)[::-1] * weights).sum((1, 2)) / weights.sum()


RAY = np.array([0.6, -0.48, 0.64])


@pytest.mark.parametrize(
    ("crop", "size", "fit"),
    [
        (np.s_[:, :], (640, 512), None),
        (np.s_[:, :], (333, 266), None),
        (np.s_[:, 128:-128], (1024, 1024), None),
        (np.s_[152:-152, :], (1280, 720), None),
        (np.s_[:, :], (512, 512), "resize"),
        (np.s_[112:-112, 240:-240], (800, 800), "crop"),
        (np.s_[:, 128:-128], (512, 512), "crop-resize"),
    ],
)
def test_adapt_to_frame_size_preserves_rays(crop, size, fit):
    frame = cv2.resize(render_blob(CAMERA, RAY)[crop], size, interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(
        compute_centroid(frame), adapt_to_frame_size(CAMERA, *size, fit).project(RAY)[0], atol=0.6
    )


def test_adapt_to_frame_size_rejects_ambiguous_size_and_oversized_crop():
    with pytest.raises(ReangleError, match=r"512x512.*1280x1024.*--fit"):
        adapt_to_frame_size(CAMERA, 512, 512)
    with pytest.raises(ReangleError, match="not a crop"):
        adapt_to_frame_size(CAMERA, 1920, 1080, "crop")


def test_remapping_rotates_rays_and_round_trips():
    target, rotation = build_equisolid_camera(256, 230), axis_angle_to_matrix((0, 0, np.pi / 2))
    remapping = Remapping(CAMERA, target, rotation)
    remapped = remapping.remap_image(render_blob(CAMERA, RAY))
    np.testing.assert_allclose(
        compute_centroid(remapped), target.project(rotation @ RAY)[0], atol=0.15
    )
    round_trip = cv2.remap(remapped, remapping.projected_pixels, None, cv2.INTER_LINEAR)
    np.testing.assert_allclose(
        compute_centroid(round_trip), compute_centroid(render_blob(CAMERA, RAY)), atol=0.3
    )
