import numba
import numpy as np

from reangle.rendering.simd import (
    cast_lanes,
    gather_lanes,
    load_lanes,
    load_masked_lanes,
    scatter_lanes,
    select_lanes,
    store_lanes,
    unravel_lanes,
)


@numba.njit
def evaluate_expressions(floats, integers, table, out):
    a, i = load_lanes(floats, (0,)), load_lanes(integers, (0,))
    store_lanes(out, (0, 0), (1 - a) * i / 2.5 + np.sqrt(abs(a)) - np.floor(a) * np.ceil(a))
    store_lanes(out, (1, 0), select_lanes((a > 0) & (i < 9), i >> 1 & 3, cast_lanes(a, np.int32)))
    store_lanes(out, (2, 0), min(max(np.log2(a), -1), 2))
    store_lanes(out, (3, 0), load_masked_lanes(floats, (0,), a >= 1))
    store_lanes(out, (4, 0), gather_lanes(table, unravel_lanes(i, 7)))
    scatter_lanes(out, (5, i & 3), a)


def test_lanes_match_numpy():
    a, i = np.float32([-1.5, 0.25, 3, 9.75]), np.int32([14, 7, 0, 13])
    table, out = np.arange(21.0).reshape(7, 3).T, np.zeros((6, 4))
    evaluate_expressions(a, i, table, out)
    expected = [
        (1 - a) * i / 2.5 + np.sqrt(abs(a)) - np.floor(a) * np.ceil(a),
        np.where((a > 0) & (i < 9), i >> 1 & 3, a.astype(int)),
        [-1, -1, np.log2(3), 2],  # `max` replaces NaN, which keeps texel indices in bounds
        a * (a >= 1),
        table[np.divmod(i, 7)],
        a[np.argsort(i & 3)],
    ]
    np.testing.assert_allclose(out, expected, rtol=1e-6)
