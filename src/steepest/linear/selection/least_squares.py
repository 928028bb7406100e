"""Paths of least squares from Gram matrices, which need no further pass over the rows."""

import math
from collections.abc import Callable

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset, Sums
from steepest.datasets.matrix import as_read_only
from steepest.formulas.losses import SquaredLoss, is_quadratic
from steepest.formulas.penalties import Penalty
from steepest.kernels.homotopy import ActiveSet, solve_active_set
from steepest.kernels.rows import Array, ScaledRows, SparseRows
from steepest.linear.duality.certificate import BACKWARD_ERROR, compute_duality_gap
from steepest.linear.gram import AugmentedGram, GramSums, factorize_cholesky, solve_cholesky
from steepest.linear.problem import Problem
from steepest.linear.scaling import AffineScaling, ColumnMoments
from steepest.linear.selection.null_model import NullModel, compute_unit_penalty
from steepest.linear.selection.path import PathPoint, PathSolver
from steepest.options.linear_fields import DEFAULT_TOL

MAX_GRAM_COLUMNS, MAX_WIDE_GRAM_COLUMNS = 2500, 300
ROUNDING_ERROR = 1e-15  # of an entry of a Gram matrix of standardised columns


def is_least_squares(problem: Problem) -> bool:
    return is_quadratic(problem.loss) and problem.class_count <= 2


def supports_grams(null_model: NullModel, gram_count: int = 1) -> bool:
    """Whether the problem is least squares, with Gram matrices that are small enough."""
    row_count, column_count = (d := null_model.problem.dataset).row_count, d.column_count
    max_columns = min(max(2 * row_count, MAX_WIDE_GRAM_COLUMNS), MAX_GRAM_COLUMNS)
    fits_in_memory = (
        gram_count * (column_count + 18) ** 2 <= null_model.objective.max_factor_order**2
    )
    return is_least_squares(null_model.problem) and column_count <= max_columns and fits_in_memory


def compute_grams(
    null_model: NullModel,
    dataset: Dataset,
    label_rows: Callable[[InMemoryDataset], Array] | None = None,
    label_count: int = 1,
) -> Array:
    """For each label, sum the weighted outer products of (scaled row, 1, null model's residual).

    The residual is that of the intercept alone, on the scaled rows. `dataset` has encoded targets.
    """
    gram_sums, (shift, scale) = GramSums(dataset, True), null_model.objective.padded_scaling
    center, order = get_target_center(null_model), gram_sums.order

    def sum_partition(partition: InMemoryDataset) -> Sums:
        row_labels = label_rows(partition).astype(np.int16) if label_rows else None

        def sum_range(partition: InMemoryDataset, span: slice) -> Sums:
            X, y, weights, offset = partition.get_block(span)
            y = y - center - (offset if len(offset) else 0)
            labels = np.zeros(len(y), np.int16) if row_labels is None else row_labels[span]
            indices = labels.argsort(kind="stable")
            indices = indices[weights[indices] > 0] if len(weights) else indices
            bounds = labels[indices].searchsorted(np.arange(label_count + 1)).tolist()
            rows, sorted_weights = ScaledRows(X, shift, scale), weights[indices[: len(weights)]]
            halves = gram_sums.sum_halves(
                rows, indices, sorted_weights, bounds, as_read_only(y[indices])
            )
            if gram_sums.uses_sparse_kernel:  # which omits the targets
                terms = y * weights if len(weights) else y
                halves[:, order - 1, : order - 2] = _sum_sparse_rows(
                    rows, terms, labels, label_count
                )[:, : order - 2]
                halves[:, order - 1, order - 2] = np.bincount(labels, terms, label_count)
                halves[:, order - 1, order - 1] = np.bincount(labels, terms * y, label_count) / 2
            return [halves]

        return partition.sum_ranges(sum_range, order // 8 + 1, 4 * label_count * order**2)

    return gram_sums.symmetrize_halves(dataset.sum_partitions(sum_partition)[0])


def _sum_sparse_rows(rows: ScaledRows, factors: Array, labels: Array, label_count: int) -> Array:
    assert isinstance(rows.rows, SparseRows)
    (values, columns, starts), width = rows.rows, len(rows.scale)
    span, lengths = slice(starts[0], starts[-1]), np.diff(starts)
    terms = (values[span] - rows.shift[columns[span]]) * factors.repeat(lengths)
    bins = (labels.astype(int) * width).repeat(lengths) + columns[span]
    return np.asarray(np.bincount(bins, terms, label_count * width).reshape(-1, width) * rows.scale)


def convert_gram(null_model: NullModel, gram: Array) -> AugmentedGram:
    """Express a result of `compute_grams` in the data's units, with weights whose mean is 1."""
    (shift, scale, _), problem = null_model.objective.scaling, null_model.problem
    units, center = np.append(1 / scale, [1, 1]), get_target_center(null_model)
    sums = gram * np.outer(units, units) * (problem.dataset.row_count / gram[-2, -2])
    sums[-1] += center * sums[-2]
    sums[:, -1] += center * sums[:, -2]
    assert isinstance(problem.loss, SquaredLoss)
    return AugmentedGram(sums, shift, 2 * problem.loss.factor)


def get_target_center(null_model: NullModel) -> float:
    if not null_model.problem.constraints.fit_intercept:
        return 0.0
    return float(null_model.params[0] @ np.append(null_model.moments.mean, 1))


class LeastSquaresSolver(PathSolver):
    """The common part of the solvers that reduce least squares to an `ActiveSet`.

    The loss is curvature / 2 * mean((target - z @ coef)^2), where z is a row in the coordinates of
    `scaling`. With an intercept, z and the target are centred. A point that this form cannot
    certify is passed to the general solver.
    """

    def __init__(
        self, problem: Problem, moments: ColumnMoments, target_mean: float, target_square: float
    ) -> None:
        super().__init__(problem, None)
        assert isinstance(problem.loss, SquaredLoss)
        self.curvature, self.is_positive = 2 * problem.loss.factor, problem.options.positive
        centered = moments._replace(is_fully_stored=np.ones(len(moments.mean), bool))
        self.scaling = AffineScaling.create_standardization(centered, problem.options.fit_intercept)
        self.unit_penalty = compute_unit_penalty(problem, self.scaling.scale, moments)
        self.target_mean, self.target_norm = target_mean, math.sqrt(max(target_square, 0))
        self.columns = np.empty(0, int)  # of the active set's variables
        self.support_size, self.factor_l2 = 0, 0.0

    def _allocate_state(self, gram: Array, products: Array) -> None:
        size = len(products)
        l2, l1, coef, gradient, signs, step = np.zeros((6, size))
        support, factor = np.zeros(size, int), np.zeros((size, size))
        self.state = ActiveSet(gram, products, l2, l1, coef, gradient, support, signs, step, factor)

    def _solve_active_set(self, alphas: Array, l1_fraction: float) -> Array:
        """Return the optimal coefficients of `columns` for each of `alphas`."""
        count, columns = len(self.columns), self.columns
        names = "products", "l2", "l1", "coef", "gradient"
        state = self.state._replace(**{name: getattr(self.state, name)[:count] for name in names})
        l2, l1 = self.unit_penalty.l2[columns], self.unit_penalty.l1[columns]
        coefs, error = np.empty((len(alphas), count)), 1e-12 * self.target_norm
        for coef, strength in zip(coefs, alphas / self.curvature, strict=True):
            l2_strength = strength * (1 - l1_fraction)
            state.l2[:], state.l1[:] = l2_strength * l2, strength * l1_fraction * l1
            is_stale, self.factor_l2 = bool(l2_strength != self.factor_l2), l2_strength
            if not state.l1.any() and not self.is_positive:
                coef[:] = _solve_ridge(state.gram[:count, :count], state.l2, state.products)
                self.factor_l2 = math.nan
                continue
            size, is_positive = self.support_size, bool(self.is_positive)
            self.support_size = solve_active_set(state, size, is_positive, is_stale, error)
            coef[:] = state.coef
        return coefs

    def _create_params(self, coef: Array) -> Array:
        params = np.zeros((1, len(self.scaling.scale) + 1))
        params[0, self.columns] = raw = coef * self.scaling.scale[self.columns]
        params[0, -1] = self.target_mean - raw @ self.scaling.shift[self.columns]
        return params

    def _certify_point(
        self, alpha: float, l1_fraction: float, coef: Array, mean_square: float, gradient: Array
    ) -> PathPoint:
        """`gradient` is that of half the `mean_square` residual. Other columns must be optimal."""
        l2, l1, lower_bound = (field[self.columns] for field in self.unit_penalty)
        penalty = Penalty(alpha * (1 - l1_fraction) * l2, alpha * l1_fraction * l1, lower_bound)
        loss, params = self.curvature * mean_square / 2, self._create_params(coef)
        value, magnitude = loss + penalty.compute_value(coef), self.target_norm + np.abs(coef).sum()
        error = BACKWARD_ERROR * math.sqrt(max(mean_square, 0))
        errors = np.full(len(coef), self.curvature * error)
        gap = compute_duality_gap(penalty, coef, value, 0.0, self.curvature * gradient, errors)
        gap += ROUNDING_ERROR * self.curvature * magnitude**2
        is_precise = ROUNDING_ERROR * magnitude <= error or (penalty.l2 + penalty.l1).all()
        if is_precise and gap <= (self.problem.options.tol or DEFAULT_TOL) * value:
            return PathPoint(params, gap, True, loss)
        return self.solve_from(params if np.isfinite(params).all() else None, alpha, l1_fraction)


def _solve_ridge(gram: Array, l2: Array, products: Array) -> Array:
    if not len(products):
        return products
    matrix = gram + np.diag(l2)
    factor = factorize_cholesky(matrix, ROUNDING_ERROR)
    coef = solve_cholesky(factor, products)
    return np.asarray(coef + solve_cholesky(factor, products - matrix @ coef))


class GramSolver(LeastSquaresSolver):
    """Solves on all columns, from the result of `compute_grams` for the problem's rows."""

    def __init__(self, null_model: NullModel, gram: Array) -> None:
        problem, (shift, scale, _) = null_model.problem, null_model.objective.scaling
        self.gram, weight = gram, gram[-2, -2]
        products = np.delete(np.delete(gram, -2, 0), -2, 1) / weight
        means = np.delete(gram[-2], -2) / weight
        variance = products.diagonal() - means**2
        # A column may be constant on a fold, where only rounding would remain of its variance.
        variance[variance <= 1e-12 * products.diagonal()] = 0
        is_varying = null_model.moments.find_varying_columns()
        mean = np.where(
            null_model.objective.scaling.active_mask[:-1], shift + means[:-1] / scale, 0
        )
        moments = ColumnMoments(weight, mean, is_varying * variance[:-1] / scale**2, is_varying)
        target_mean = 0.0
        if problem.options.fit_intercept:
            products -= np.outer(means, means)
            target_mean = get_target_center(null_model) + means[-1]
        super().__init__(problem, moments, target_mean, products[-1, -1])
        self.columns = columns = np.flatnonzero(self.scaling.active_mask[:-1])
        ratio = (self.scaling.scale / scale)[columns]
        covariance = products[np.ix_(columns, columns)] * np.outer(ratio, ratio)
        self._allocate_state(covariance, products[-1, columns] * ratio)

    def solve_alphas(self, alphas: Array, l1_fraction: float) -> list[PathPoint]:
        coefs, products = self._solve_active_set(alphas, l1_fraction), self.state.products
        gradients = coefs @ self.state.gram - products
        squares = self.target_norm**2 + np.sum(coefs * (gradients - products), axis=1)
        return [
            self._certify_point(alpha, l1_fraction, *solution)
            for alpha, *solution in zip(alphas, coefs, squares, gradients, strict=True)
        ]

    def estimate_params(self, alphas: Array, l1_fraction: float) -> Array:
        """Return the parameters for `alphas` as rows, without a certificate."""
        return np.vstack(
            list(map(self._create_params, self._solve_active_set(alphas, l1_fraction)))
        )
