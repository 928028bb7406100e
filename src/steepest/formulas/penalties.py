"""The elastic-net penalty and the non-negativity constraint."""

from typing import NamedTuple

import numpy as np

from steepest.formulas.elementary import FloatArray
from steepest.formulas.jit import inline_function


class Penalty(NamedTuple):
    """Elastic-net penalty: sum(l2 / 2 * params^2 + l1 * |params|), with params >= lower_bound.

    Each field has one entry per column, then one for the intercept. A lower bound is 0 or -inf.
    """

    l2: FloatArray
    l1: FloatArray
    lower_bound: FloatArray

    def is_smooth(self) -> bool:
        return not self.l1.any() and bool(self.lower_bound.all())

    def compute_value(self, params: FloatArray) -> float:
        l1_term = (np.abs(params) @ self.l1).sum() if np.count_nonzero(self.l1) else 0.0
        return float(np.vdot(self.l2 / 2 * params, params) + l1_term)

    def compute_min_norm_subgradient(self, params: FloatArray, gradient: FloatArray) -> FloatArray:
        """Return the minimum-norm subgradient; `gradient` covers the loss and the L2 term."""
        right, left = gradient + self.l1, gradient - self.l1  # one-sided derivatives at 0
        at_zero = np.minimum(right, 0) + np.maximum(left, 0) * (self.lower_bound < 0)
        return np.where(params > 0, right, np.where(params < 0, left, at_zero))


@inline_function
def soft_threshold(weight: float, max_decrease: float, max_increase: float) -> float:
    """Shrink `weight` toward 0 without crossing it. `weight` may be a SIMD vector."""
    return weight - min(max(weight, 0.0 - max_increase), max_decrease)


@inline_function
def apply_cumulative_l1(
    applied_l1: FloatArray, index: int, weight: float, total_l1: float, scale: float
) -> float:
    """Apply the cumulative L1 penalty of Tsuruoka et al. (2009), which keeps noisy weights at 0.

    `total_l1` is the penalty accumulated over all steps, and `applied_l1[index]` the signed change
    that it has made to `weight`, both in units of `scale`.
    """
    applied = applied_l1[index]
    shrunk = soft_threshold(weight, scale * (total_l1 + applied), scale * (total_l1 - applied))
    applied_l1[index] += (shrunk - weight) / scale
    return shrunk
