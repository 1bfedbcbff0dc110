import cv2
import numpy as np
import pytest

from reangle.geometry.cameras import Pinhole, angles_to_direction, compute_orbit_transform, look_at
from reangle.geometry.cropping import Crop


def sample_pinhole(rng):
    return Pinhole(
        width=320,
        height=240,
        focal=tuple(rng.uniform(200, 600, 2)),
        centre=tuple(rng.uniform(100, 200, 2)),
        world_to_camera=look_at(
            4 * angles_to_direction(rng.uniform(0, 360), rng.uniform(-60, 60)), [0, 0, 0]
        ),
    )


@pytest.mark.parametrize("seed", range(5))
def test_project_matches_opencv_and_rays_inverts_it(seed):
    rng = np.random.default_rng(seed)
    camera, world_points = sample_pinhole(rng), rng.uniform(-1, 1, (50, 3)).astype("f4")
    pose = camera.world_to_camera
    expected, _ = cv2.projectPoints(
        world_points.astype(float),
        cv2.Rodrigues(pose[:3, :3])[0],
        pose[:3, 3].copy(),
        camera.intrinsics,
        None,
    )
    points = camera.transform_to_camera(world_points)
    pixels, valid = camera.project(points)
    assert valid.all()
    np.testing.assert_allclose(pixels, expected[:, 0], atol=1e-3)
    np.testing.assert_allclose(camera.rays(pixels)[0] * points[:, 2:], points, atol=1e-5)


def test_project_marks_points_behind_camera_invalid():
    assert not Pinhole.from_focal(8, 8, np.eye(4)).project(np.array([[0.0, 0, -1]]))[1].any()


def test_frontal_camera_maps_world_x_right_and_world_y_up():
    camera = Pinhole.from_focal(101, 100, look_at([0, 0, 4], [0, 0, 0]))
    pixels, _ = camera.project(camera.transform_to_camera(np.array([[1, 2, 0]], "f4")))
    np.testing.assert_allclose(pixels, [[75, 0]], atol=1e-4)


def test_positive_orbit_yaw_moves_camera_right():
    orbited = compute_orbit_transform(90, 4) @ look_at([0, 0, 4], [0, 0, 0])
    np.testing.assert_allclose(orbited, look_at([4, 0, 0], [0, 0, 0]), atol=1e-12)


def test_crop_camera_matches_cropped_image():
    camera = Pinhole.from_focal(100, 80, np.eye(4))
    image = np.zeros((100, 100), "u1")
    image[30:34, 10:14] = 200
    crop = Crop(-6, 22, 40)
    resized = cv2.resize(crop.crop_image(image), (10, 10), interpolation=cv2.INTER_AREA)
    pixel, _ = crop.build_camera(camera, 10).project(camera.rays(np.array([11.5, 31.5]))[0])
    np.testing.assert_allclose(pixel, [4, 2], atol=1e-9)
    assert resized[2, 4] == resized.sum() == 200
