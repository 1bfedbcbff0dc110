"""Fits to a synthetic turn, whose joints are noisy and whose outlines are exact."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reangle.body import sequence_fit
from reangle.body.fit_terms import Term
from reangle.body.joint_sides import resolve_joint_sides, resolve_turning_direction
from reangle.body.monocular_fit import fit_monocular_sequence
from reangle.body.multi_view_fit import fit_calibrated_sequence
from reangle.body.normal_equations import POSE_DIM, NormalEquations
from reangle.body.observations import ImageObservations, View
from reangle.body.open_body import open_body
from reangle.body.parameters import PARAMETER_COUNT, PRIOR_MEAN, unpack_rotations
from reangle.body.sequence_fit import SequenceFitter
from reangle.body.skeleton import JOINT_MIRROR_INDICES, JOINTS
from reangle.errors import ReangleError
from reangle.geometry.cameras import Pinhole, angles_to_direction, look_at
from reangle.inference.joint_detection import sample_contour
from reangle.inference.video_pose import build_body_sequence
from reangle.people.fitted_body import BodySequence, ShapedBody
from reangle.rendering.rasteriser import rasterise

FRAME_COUNT = 9
TIMESTAMPS = np.arange(FRAME_COUNT) / 6


@pytest.fixture(autouse=True)
def shorten_coarse_fit(monkeypatch):
    monkeypatch.setattr(sequence_fit, "COARSE_OUTLIER_SCALES_M", [0.15, 0.1, 0.07, 0.07])


@pytest.fixture(scope="module")
def turn():
    """Return a person on the floor who turns through 180°, where an axis-angle wraps around."""
    rotations = unpack_rotations(np.tile(PRIOR_MEAN, (FRAME_COUNT, 1)))
    rotations[:, 0, 1] = np.radians(np.linspace(120, 240, FRAME_COUNT))
    rotations[:, 1:3, 0] = -0.1  # the hips balance the knees
    rotations[:, JOINTS.index("left_shoulder"), 2] = -0.4
    shaped_body = ShapedBody(open_body(), np.zeros(10))
    sequence = BodySequence(shaped_body, rotations, np.zeros((FRAME_COUNT, 3)), "")
    sequence.translations[:, 1] -= sequence.build_mesh(0).vertices[:, 1].min()
    return sequence


def observe_sequence(sequence, yaw):
    """Return a view whose joints have a bias of 4 cm that is constant in time."""
    eye = 3.5 * angles_to_direction(yaw) + (0, 1.3, 0)
    camera = Pinhole.from_focal(160, 250, look_at(eye, (0, 0.9, 0)))
    joints = sequence.joints + np.random.default_rng(yaw).normal(0, 0.025, (24, 3))
    pixels, _ = camera.project(camera.transform_to_camera(joints.reshape(-1, 3)))
    depths = joints @ -angles_to_direction(yaw) * 250 / 3.5
    masks = (rasterise([sequence.build_mesh(n)], camera).mask for n in range(FRAME_COUNT))
    observations = ImageObservations(
        pixels.reshape(-1, 24, 2),
        np.ones((FRAME_COUNT, 24)),
        depths,
        np.array([sample_contour(mask * np.uint8(255)) for mask in masks]),
        np.empty((FRAME_COUNT, 0, 2, 2)),
    )
    return View(camera, observations)


def compute_error(parameters, expected_joints):
    joints = build_body_sequence(parameters, "").joints
    return np.linalg.norm(joints - expected_joints, axis=2).mean()


def test_calibrated_fit_improves_on_joints_despite_flipped_view_and_bystander(turn):
    views = [observe_sequence(turn, yaw) for yaw in (0, 110, 230)]
    bystander = replace(turn, translations=turn.translations + np.array([0.9, 0, 0]))
    detected = [views[0].flip_joints(), *views[1:], observe_sequence(bystander, 10)]
    parameters, is_used = fit_calibrated_sequence(open_body(), detected, TIMESTAMPS)
    assert is_used.tolist() == [True, True, True, False]
    joints_only = SequenceFitter(open_body(), views, TIMESTAMPS).fit_joints()
    error = compute_error(parameters, turn.joints)
    assert error < min(0.015, 0.7 * compute_error(joints_only, turn.joints))


def test_calibrated_fit_rejects_two_views_that_disagree(turn):
    raised = replace(turn, translations=turn.translations + np.array([0, 0.9, 0]))
    views = [observe_sequence(turn, 0), observe_sequence(raised, 90)]
    with pytest.raises(ReangleError, match="check the calibration"):
        fit_calibrated_sequence(open_body(), views, TIMESTAMPS)


def test_monocular_fit_finds_floor_and_tilt_and_overrules_flipped_detector(turn):
    view, initial = observe_sequence(turn, 0), np.eye(4)
    initial[:3, :3] = (
        view.camera.world_to_camera[:3, :3] @ Rotation.from_rotvec((0, 0, 0.15)).as_matrix()
    )
    tilted = View(view.camera.with_extrinsics(initial), view.observations)
    height = np.ptp(open_body().template[:, 1])
    parameters, fitted_view = fit_monocular_sequence(
        SequenceFitter(open_body(), [tilted.flip_joints()], TIMESTAMPS, height)
    )
    sequence = build_body_sequence(parameters, "")
    soles = [sequence.build_mesh(frame).vertices[:, 1].min() for frame in range(FRAME_COUNT)]
    assert np.abs(soles).max() < 0.015
    assert (
        np.linalg.norm(
            fitted_view.camera.world_to_camera[:3, 1] - view.camera.world_to_camera[:3, 1]
        )
        < 0.05
    )
    joints, expected = (x - x.mean((0, 1)) for x in (sequence.joints, turn.joints))
    assert np.linalg.norm(joints - expected, axis=2).mean() < 0.04


def test_optical_flow_gives_rotation_between_detections(turn):
    view = observe_sequence(turn, 0)
    meshes = [turn.build_mesh(frame) for frame in range(FRAME_COUNT)]
    matches = np.full((FRAME_COUNT, 80, 2, 2), np.nan)
    for frame, mesh in enumerate(meshes[:-1]):
        fragments = rasterise([mesh], view.camera)
        faces = np.random.default_rng(0).choice(fragments.face[fragments.mask], 80)
        for end in range(2):
            vertices = meshes[frame + end].vertices[mesh.faces[faces, 0]]
            matches[frame, :, end] = view.camera.project(view.camera.transform_to_camera(vertices))[
                0
            ]
    joints = view.observations.joints.copy()
    joints[3:] = np.nan
    errors = []
    for flow in (matches, matches[:, :0]):
        no_contours = view.observations.contours[:, :0]
        observations = replace(view.observations, joints=joints, contours=no_contours, matches=flow)
        fitter = SequenceFitter(open_body(), [View(view.camera, observations)], TIMESTAMPS, 1.7)
        parameters = fitter.refine_parameters(fitter.fit_joints(), [0.15] * 5)
        fitted, expected = (
            x[-1] - x[-1, 0] for x in (build_body_sequence(parameters, "").joints, turn.joints)
        )
        errors.append(np.linalg.norm(fitted - expected, axis=1).mean())
    assert errors[0] < 0.7 * errors[1]


def test_resolve_joint_sides_undoes_front_back_and_leg_confusions(turn):
    joints = turn.joints.repeat(3, 0)
    detected, legs = joints.copy(), [4, 5, 7, 8, 10, 11]
    detected[8:15] = joints[8:15, JOINT_MIRROR_INDICES] * (1, 1, -1)
    detected[20, legs] = joints[20, [5, 4, 8, 7, 11, 10]]
    orders, signs = resolve_joint_sides(detected, np.arange(len(joints)) / 18)
    resolved = np.take_along_axis(detected, orders[..., None], 1)
    resolved[..., 2] *= signs[:, None]
    np.testing.assert_array_equal(resolved, joints)


def test_resolve_turning_direction_flips_only_back_views():
    yaws = np.radians(np.r_[np.zeros(10), np.linspace(0, 360, 40), np.full(10, 360)])
    rest = open_body().joint_template
    joints = np.array([Rotation.from_rotvec((0, yaw, 0)).apply(rest) for yaw in yaws])
    joints *= (100, -100, -100)
    matches = np.tile(joints[0, JOINTS.index("spine2"), :2], (len(yaws), 1, 2, 1))
    matches[:-1, 0, 1, 0] += 13 * np.diff(yaws)
    expected = ImageObservations(joints[..., :2], np.ones((60, 24)), joints[..., 2], None, matches)
    for detected in (expected, expected.flip_joints(np.cos(yaws) < 0)):
        resolved = resolve_turning_direction(detected, np.arange(60) / 15)
        assert (resolved.joints == expected.joints)[abs(np.cos(yaws)) > 0.3].all()


def test_normal_equations_match_dense_least_squares():
    rng, equations = np.random.default_rng(0), NormalEquations(3)
    rows, residuals = np.zeros((401, 3 * POSE_DIM + 10)), rng.normal(size=401)
    for frame in range(2):
        jacobian, span = rng.normal(size=(200, 2, PARAMETER_COUNT)), np.s_[200 * frame :]
        term = Term(jacobian.reshape(200, -1), residuals[span][:200], np.full(200, 0.5))
        equations.add_term(frame, term, 2)
        block = rows[span][:200]
        block[:, frame * POSE_DIM : (frame + 2) * POSE_DIM] = jacobian[..., :-10].reshape(200, -1)
        block[:, -10:] = jacobian[..., -10:].sum(1)
    coefficients = np.array([[1.0, -2, 3]])
    equations.add_differences(coefficients, residuals[None, -1:], np.eye(POSE_DIM)[:1])
    rows[-1, :-10:POSE_DIM] = coefficients[0]
    pose_steps, shape_step = equations.solve_step()
    expected = np.linalg.lstsq(rows, residuals)[0]
    np.testing.assert_allclose(np.r_[pose_steps.ravel(), shape_step], expected, atol=1e-8)
