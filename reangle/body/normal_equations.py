"""The normal equations of a sequence: banded in the poses, with one shape for all frames."""

import numpy as np
from jaxtyping import Float
from scipy.linalg import solveh_banded

from reangle.body.fit_terms import Term
from reangle.body.model import SHAPE_DIM
from reangle.body.parameters import PARAMETER_COUNT, SHAPE

POSE_DIM = SHAPE.start


class NormalEquations:
    """Accumulates quadratic costs in the step of each frame's pose, and of the shape."""

    def __init__(self, frame_count: int) -> None:
        size = frame_count * POSE_DIM
        # `_band[i, k]` is the Hessian's element (i + k, i).
        self._band = np.zeros((size, 2 * POSE_DIM + 1))
        self._coupling, self._pose_rhs = np.zeros((size, SHAPE_DIM)), np.zeros(size)
        self.shape_hessian, self.shape_rhs = np.zeros((SHAPE_DIM, SHAPE_DIM)), np.zeros(SHAPE_DIM)

    def add_term(self, frame: int, term: Term, weight: float) -> None:
        """Add `weight` times a `term` of `frame`, or of `frame` and the next."""
        frame_count = term.jacobian.shape[1] // PARAMETER_COUNT
        blocks = term.jacobian.reshape(-1, frame_count, PARAMETER_COUNT)
        size = frame_count * POSE_DIM
        poses, shape = blocks[..., :POSE_DIM].reshape(-1, size), blocks[..., SHAPE].sum(1)
        rows = np.c_[poses, shape, term.residuals] * np.sqrt(weight * term.weights)[:, None]
        products = rows.T @ rows
        span = slice(frame * POSE_DIM, frame * POSE_DIM + size)
        # Reading rows of length n as rows of length n + 1 moves the diagonal to the first column.
        padded = np.pad(products[:size, :size], [(0, 1), (0, size)]).ravel()
        self._band[span, :size] += padded[: size * (2 * size + 1)].reshape(size, -1)[:, :size]
        self._coupling[span] += products[:size, size:-1]
        self._pose_rhs[span] += products[:size, -1]
        self.shape_hessian += products[size:-1, size:-1]
        self.shape_rhs += products[size:-1, -1]

    def add_differences(
        self,
        coefficients: Float[np.ndarray, "n k"],
        residuals: Float[np.ndarray, "n pose"],
        weights: Float[np.ndarray, "n pose"],
    ) -> None:
        """Add a cost on each sum of k <= 3 consecutive frames' steps, per pose parameter."""
        band = self._band.reshape(-1, POSE_DIM, self._band.shape[1])
        rhs, count = self._pose_rhs.reshape(-1, POSE_DIM), len(coefficients)
        for first, factors in enumerate(coefficients.T):
            weighted = weights * factors[:, None]
            rhs[first : first + count] += weighted * residuals
            for offset, others in enumerate(coefficients.T[first:]):
                band[first : first + count, :, offset * POSE_DIM] += weighted * others[:, None]

    @property
    def pose_rhs(self) -> Float[np.ndarray, "t pose"]:
        """The direction of steepest descent."""
        return self._pose_rhs.reshape(-1, POSE_DIM)

    def solve_step(self) -> tuple[Float[np.ndarray, "t pose"], Float[np.ndarray, "10"]]:
        """Return the steps of the poses and the shape, by the Schur complement of the poses."""
        band = self._band.T[: len(self._band)]
        solved = solveh_banded(band, np.c_[self._coupling, self._pose_rhs], lower=True)
        reduced = np.c_[self.shape_hessian, self.shape_rhs] - self._coupling.T @ solved
        shape_step = np.linalg.solve(reduced[:, :-1], reduced[:, -1])
        return (solved[:, -1] - solved[:, :-1] @ shape_step).reshape(-1, POSE_DIM), shape_step
