"""A Kronecker-factored approximation of the softmax Hessian."""

import math

import numpy as np

from steepest.datasets.dataset import Sums
from steepest.datasets.threads import map_ordered
from steepest.kernels.hessian import sample_hessian_rows
from steepest.kernels.outputs import add_selected_rows, compute_class_curvatures
from steepest.kernels.passes import StatisticsBuffers
from steepest.kernels.rows import Array, Rows, ScaledRows
from steepest.kernels.vectors import allocate_padded
from steepest.linear.gram import estimate_factor_cost, factorize_cholesky, solve_cholesky
from steepest.linear.objective import NO_BUFFERS, Objective, ScoredBlock
from steepest.linear.passes import OutputProducts, has_many_outputs
from steepest.linear.solvers.preconditioners import (
    Damping,
    SubsampledHessian,
    compute_row_curvatures,
)

MAX_FACTORS = 6
LEVEL_RATIO = 3.0  # between the curvatures of consecutive factors
MIN_THREADED_ORDER = 200
COVARIANCE_COST_RATIO = 8  # of the passes between two updates of the covariance, to an update
BETWEEN_CLASS_FRACTION = 0.999  # the rest keeps a column that is constant in each class regular


class KroneckerHessian(SubsampledHessian):
    """Class k's block is curvature[k] * covariance + ridge, on the rows minus center[k].

    The covariance within the classes is shared, as in linear discriminant analysis, and comes from
    a sample. The curvatures and the curvature-weighted centres come from all rows. The ridge
    prevents one factorisation from serving every class, so classes of similar curvature share one.
    """

    LOCAL_FIELDS = ("covariance", "center", "factors")
    covariance: Array

    def __init__(self, objective: Objective, output_count: int, phase: float) -> None:
        super().__init__(objective, output_count, phase)
        self.factors: dict[int, Array] = {}
        self.covariance_pass = 0

    def set_budget(self, target_cost: float, max_cost: float) -> None:
        size = max(4 * self.order + 8 * self.output_count, target_cost / self._term_cost)
        size = min(size, 40 * (self.order + self.output_count))
        self.sample_size = size if size < self.term_count / 1.5 else self.term_count

    @property
    def _term_cost(self) -> float:
        dataset = self.objective.dataset
        row_cost = dataset.pass_cost / dataset.row_count
        return self.gram_sums.term_cost + row_cost * self.output_count / 6

    def estimate_cost(self) -> float:
        factor_cost = estimate_factor_cost(self.order, self.objective.max_factor_order)
        return self.sample_size * self._term_cost + 2 * factor_cost

    def plan_update(self, params: Array, pass_count: int, pass_cost: float) -> None:
        objective, spent_cost = self.objective, (pass_count - self.covariance_pass) * pass_cost
        is_due = spent_cost > COVARIANCE_COST_RATIO * self.estimate_cost()
        self.updates_covariance = is_due or not self.factors
        self.covariance_pass = pass_count if self.updates_covariance else self.covariance_pass
        # With zero coefficients, every class has the same centre.
        self.updates_centers = bool(params[:, :-1].any() and objective.scaling.active_mask[-1])
        self.result_size = 4 * self.width**2 * self.updates_covariance + params.size
        self.products: OutputProducts | None = None
        if has_many_outputs(objective.dataset, len(params)):
            rounding = objective.get_rounding(params)
            self.products = OutputProducts(objective.dataset, len(params), rounding)

    def create_buffers(self, row_count: int) -> StatisticsBuffers:
        return super().create_buffers(row_count) if self.updates_covariance else NO_BUFFERS

    def sum_block(self, block: ScoredBlock) -> Sums:
        X, y, weights, _ = block.rows
        totals = compute_row_curvatures(block)  # half the trace; it leaves the probabilities
        curvatures = block.scores.reshape(len(y), -1)
        sums: Sums = [np.zeros((2, self.output_count)), 0.0]
        compute_class_curvatures(y, weights, curvatures, sums[0])
        if self.updates_centers and self.products:
            sums[1] = self.products.combine_rows(X, curvatures)
        elif self.updates_centers:
            sums[1] = self._combine_rows(X, np.arange(len(y)), curvatures)
        if not self.updates_covariance:
            return sums
        expected, capacity = self._plan_sample(block, totals, 1)
        indices, weights = np.empty(capacity, np.int64), np.empty(capacity)
        count = sample_hessian_rows(expected, totals, self.phase, indices, weights)
        indices, weights, rows = (
            indices[:count],
            weights[:count],
            ScaledRows(X, *self.padded_scaling),
        )
        sums.append(self.gram_sums.sum_halves(rows, indices, weights, (0, count)))
        if self.updates_centers:  # the sample's own centres keep the covariance positive
            factors = curvatures[indices] * (weights / totals[indices] / 2)[:, None]
            sums += [factors.sum(axis=0), self._combine_rows(X, indices, factors)]
        return sums

    def _combine_rows(self, X: Rows, indices: Array, factors: Array) -> Array:
        sums = allocate_padded(self.output_count, self.width - 1)
        add_selected_rows(X, indices, factors, sums)
        return sums

    def _compute_centers(self, weights: Array, sums: Array) -> Array:
        """Return the weighted means in the solver's coordinates, from the sums of raw rows."""
        raw = np.column_stack([sums[:, : self.width - 1], weights])
        centers = self.objective.scaling.gradient_from_raw(raw)[:, :-1]
        return np.asarray(centers / np.maximum(weights, 1e-300)[:, None])

    def factorize_sums(self, sums: Sums, damping: Damping) -> None:
        ((weights, deficits), row_sums, *sample_sums), count = sums, self.output_count
        if sample_sums:
            self._update_covariance(*sample_sums)
        if self.updates_centers:
            row_sums = self.products.restore_sums(row_sums, weights) if self.products else row_sums
            self.center = self._compute_centers(weights, row_sums)
        # The curvature of a class that is predicted too rarely grows along the step.
        curvatures = (weights + np.maximum(deficits, 0) / 2) / self.objective.total_weight
        curvatures *= count / (count - 1)  # for the other blocks, since a step sums to zero
        self.mean_curvature = float(curvatures.mean())
        ridge = self._compute_ridge(damping)
        self.intercept_curvature = curvatures = curvatures + ridge[-1]
        self._update_factors(curvatures, ridge[:-1], damping.relative_jitter)

    def _update_covariance(self, halves: Array, *class_sums: Array) -> None:
        gram = self.gram_sums.symmetrize_halves(halves)[0]
        weight = gram[-1, -1] or 1.0
        roots = self.center = gram[-1:, :-1] * (self.objective.scaling.active_mask[-1] / weight)
        if class_sums:
            roots = self._compute_centers(*class_sums) * np.sqrt(class_sums[0] / weight)[:, None]
        self.covariance, self.factors = gram[:-1, :-1] / weight, {}
        self.covariance -= (BETWEEN_CLASS_FRACTION * roots.T) @ roots

    def _update_factors(self, curvatures: Array, ridge: Array, relative_jitter: float) -> None:
        """Round each curvature to a level, and factorise the levels that are new."""

        def factorize_level(level: int) -> tuple[int, Array]:
            matrix = LEVEL_RATIO**level * self.covariance
            matrix.flat[:: len(matrix) + 1] += ridge
            return level, factorize_cholesky(matrix, relative_jitter)

        max_count = min(MAX_FACTORS, max(self.objective.max_factor_order**2 // self.order**2, 1))
        levels = np.rint(np.log(np.nan_to_num(curvatures, nan=1)) / math.log(LEVEL_RATIO))
        top = min(levels.max(), np.median(levels) // 1 + max_count // 2)
        self.levels = levels = np.clip(levels, top - max_count + 1, top).astype(int)
        used, new_factors = set(levels.tolist()), list[tuple[int, Array]]()
        self.factors = {level: self.factors[level] for level in used & self.factors.keys()}
        n_jobs = self.objective.dataset.n_jobs if self.order >= MIN_THREADED_ORDER else 1
        map_ordered(factorize_level, used - self.factors.keys(), new_factors.append, n_jobs)
        self.factors.update(new_factors)
        # A scalar for each class corrects the rounding, on average over the columns.
        variances = np.maximum(self.covariance.diagonal(), 0)
        rounded = np.outer(LEVEL_RATIO**levels, variances) + ridge
        self.corrections = (rounded / (np.outer(curvatures, variances) + ridge)).mean(axis=1)

    def apply_inverse(self, gradient: Array) -> Array:
        rhs = (gradient[:, :-1] - gradient[:, -1:] * self.center) * self.corrections[:, None]
        for level, factor in self.factors.items():
            class_mask = self.levels == level
            rhs[class_mask] = solve_cholesky(factor, rhs[class_mask].T).T
        intercept = gradient[:, -1] / self.intercept_curvature - np.vecdot(rhs, self.center)
        return np.column_stack([rhs, intercept])

    def compute_score_variances(self, coef: Array) -> Array:
        return np.asarray(np.vecdot(coef @ self.covariance, coef))
