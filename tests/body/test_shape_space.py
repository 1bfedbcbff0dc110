import numpy as np

from reangle.body.open_body import BASE_VERTEX_COUNT
from reangle.body.shape_space import fit_shape_space, load_shape_space


def test_stored_shape_space_matches_its_fit():
    stored, fitted = load_shape_space(), fit_shape_space(BASE_VERTEX_COUNT)
    np.testing.assert_array_equal(stored.target_names, fitted.target_names)
    for name in ("target_weights", "shapes", "masculinity"):
        np.testing.assert_allclose(getattr(stored, name), getattr(fitted, name), atol=1e-6)
