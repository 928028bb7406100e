"""The limited-memory BFGS approximation of the inverse Hessian (Nocedal 1980)."""

from collections import deque
from collections.abc import Callable

import numpy as np
from scipy.linalg import blas

MAX_PAIRS = 10
ddot = blas.ddot
daxpy: Callable[..., np.ndarray] = blas.daxpy  # the stubs reject positional `n` and `a`


class LBFGSMemory:
    """The most recent correction pairs (s, y), each with its curvature s @ y."""

    def __init__(self) -> None:
        self._pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=MAX_PAIRS)

    def clear_pairs(self) -> None:
        self._pairs.clear()

    def add_pair(self, step: np.ndarray, gradient_change: np.ndarray) -> None:
        """Store a pair, unless it would make the approximation indefinite."""
        s, y = step.ravel(), gradient_change.ravel()
        curvature = float(s @ y)
        if curvature > 0:
            self._pairs.append((s, y, curvature))

    def restrict_to(self, free_mask: np.ndarray) -> LBFGSMemory:
        """Project the pairs onto the subspace of the free parameters."""
        memory, free_mask = LBFGSMemory(), free_mask.ravel()
        for s, y, _ in self._pairs:
            memory.add_pair(s * free_mask, y * free_mask)
        return memory

    def apply_inverse_hessian(
        self, gradient: np.ndarray, precondition: Callable[[np.ndarray], np.ndarray], rescale: bool
    ) -> np.ndarray:
        """Multiply `gradient` by the approximation, using the two-loop recursion.

        `precondition` applies the initial matrix H0. `rescale` multiplies H0 by
        (s @ y) / (y @ H0 @ y) for the newest pair.
        """
        shape, q, alphas = gradient.shape, gradient.flatten(), []
        for s, y, curvature in reversed(self._pairs):
            alphas.append(ddot(s, q) / curvature)
            q = daxpy(y, q, len(q), -alphas[-1])
        result = precondition(q.reshape(shape)).ravel()
        if self._pairs and rescale:
            _, y, curvature = self._pairs[-1]
            result *= curvature / (y @ precondition(y.reshape(shape)).ravel())
        for (s, y, curvature), alpha in zip(self._pairs, reversed(alphas), strict=True):
            result = daxpy(s, result, len(result), alpha - ddot(y, result) / curvature)
        return result.reshape(shape)
