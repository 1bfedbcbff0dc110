import numpy as np

from reangle.body.marker_equations import build_marker_equations
from reangle.body.marker_jacobian import linearise_markers
from reangle.body.markers import Markers
from reangle.body.open_body import open_body
from reangle.body.parameters import PARAMETER_COUNT, SHAPE


def test_marker_equations_match_those_of_the_jacobian():
    rng, body = np.random.default_rng(0), open_body()
    markers = Markers(np.arange(48) % 24, rng.normal(0, 0.1, (48, 3)), np.ones(48))
    parameters = rng.normal(0, 0.4, PARAMETER_COUNT)
    points, whitening = rng.normal(size=(48, 3)), rng.normal(size=(48, 3, 3))
    (positions,), (jacobian,) = linearise_markers(body, markers, parameters[None])
    residuals = np.einsum("mab,mb->ma", whitening, points - positions)
    jacobian = (whitening @ jacobian[..., : SHAPE.start]).reshape(-1, SHAPE.start)
    weighted_transpose = jacobian.T / (1 + (residuals**2).sum(1) / 4).repeat(3)
    hessian, gradient = build_marker_equations(body, markers, parameters, points, whitening, 2.0)
    np.testing.assert_allclose(hessian, weighted_transpose @ jacobian, atol=1e-10)
    np.testing.assert_allclose(gradient, weighted_transpose @ residuals.ravel(), atol=1e-10)
