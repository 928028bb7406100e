"""The quadratic model of a proximal Newton step, with the L1 term and the bounds."""

import numpy as np

from steepest.formulas.penalties import Penalty
from steepest.kernels.coordinate_descent import run_coordinate_descent
from steepest.kernels.rows import Array
from steepest.linear.gram import estimate_factor_cost, factorize_cholesky, solve_cholesky
from steepest.linear.objective import Point

MAX_ITERATIONS = 50
SOLVE_OVERHEAD = 5e5  # the cost of the Python code of one solve on the support


class ProximalModel:
    """gradient . step + step' hessian step / 2 plus the L1 term, at `params` = point + step."""

    def __init__(self, hessian: Array, jitter: float, penalty: Penalty, point: Point) -> None:
        self.hessian, self.jitter, self.cost = hessian, jitter, 0.0
        self.params, self.gradient = point.params.flatten(), point.gradient.flatten()
        self.penalty = Penalty(*(np.tile(field, len(point.params)) for field in penalty))

    def minimize_within(self, budget: float) -> float:
        """Move `params` to the minimum, with exact zeros, unless that costs more than `budget`.

        Coordinate descent identifies the support but converges slowly on correlated columns, so it
        alternates with an exact solve on the support. Return the cost.
        """
        params, gradient, (_, l1, lower_bound) = self.params, self.gradient, self.penalty
        for _ in range(MAX_ITERATIONS):
            run_coordinate_descent(self.hessian, l1, lower_bound, 5, params, gradient)
            is_solved = any(
                self._step_on_support() or self.cost > budget for _ in range(MAX_ITERATIONS)
            )
            violations = self.penalty.compute_min_norm_subgradient(params, gradient)[params == 0]
            if (is_solved and not violations.any()) or self.cost > budget:
                break
        return self.cost

    def _step_on_support(self) -> bool:
        """Move the nonzero `params` towards their optimum, and return whether they reach it."""
        params, gradient, (_, l1, lower_bound) = self.params, self.gradient, self.penalty
        nonsmooth_mask = (l1 > 0) | (lower_bound == 0)
        support = np.flatnonzero((params != 0) | ~nonsmooth_mask)
        if not len(support):
            return True
        self.cost += 2 * estimate_factor_cost(len(support), len(support)) + SOLVE_OVERHEAD
        x, matrix = params[support], self.hessian[np.ix_(support, support)]
        subgradient = gradient[support] + l1[support] * np.sign(x)
        step = -solve_cholesky(factorize_cholesky(matrix, self.jitter), subgradient)
        crossing_mask = nonsmooth_mask[support] & (x * (x + step) < 0)
        if crossing_mask.any():  # search the projected path, on which a coefficient stops at zero
            crossings = np.where(crossing_mask, -x / np.where(crossing_mask, step, 1.0), np.inf)
            sizes = np.append(np.sort(crossings[crossing_mask]), 1.0)
            sizes = sizes[np.unique(np.geomspace(1, len(sizes), 8).round().astype(int)) - 1, None]
            steps = np.where(crossings <= sizes, -x, sizes * step)
            values = steps @ subgradient + np.sum(steps @ matrix * steps, axis=1) / 2
            step = steps[np.argmin(values)]
        params[support] += step
        gradient += step @ self.hessian[support]
        return not crossing_mask.any()
