"""Approximations of the Hessian.

Each is summed during a gradient pass (`sum_block`), then factorised (`factorize_sums`) and applied
(`apply_inverse`). Costs are in the units of `Dataset.pass_cost`.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from steepest.datasets.dataset import Sums
from steepest.datasets.matrix import as_read_only
from steepest.kernels.hessian import (
    compute_curvatures,
    compute_sampling_rate,
    sample_class_pairs,
    sample_hessian_rows,
)
from steepest.kernels.passes import StatisticsBuffers, accumulate_statistics
from steepest.kernels.rows import Array, ScaledRows
from steepest.kernels.vectors import allocate_padded
from steepest.linear.gram import (
    DENSE_GRAM_SPEED,
    GramSums,
    estimate_factor_cost,
    factorize_cholesky,
    solve_cholesky,
)
from steepest.linear.objective import NO_BUFFERS, Objective, PassAccumulator, ScoredBlock
from steepest.linear.solvers.row_space import ColumnBlockedMatrix


class Damping(NamedTuple):
    """Changes to a Hessian's diagonal that keep steps finite."""

    relative_jitter: float = 1e-10  # for collinear columns
    shift: float = 0.0
    minimum: float = 0.0  # for a rare column whose rows all have zero curvature


def compute_row_curvatures(block: ScoredBlock) -> Array:
    (_, y, weights, _), loss, scores, _ = block
    compute_curvatures(loss, y, weights, scores, curvatures := np.empty(len(y)))
    return curvatures


class Preconditioner(PassAccumulator, ABC):
    is_full_hessian = False  # whether it approximates the Hessian in every direction
    mean_curvature = 0.0
    center: Array  # of the rows, for all outputs or for each, if the intercept is eliminated
    intercept_curvature: Array | float
    LOCAL_FIELDS: ClassVar[tuple[str, ...]] = ("hessian", "factor")

    def __init__(self, objective: Objective, output_count: int, phase: float) -> None:
        """`phase`, in [0, 1), is the random offset of systematic sampling."""
        self.objective, self.output_count, self.phase = objective, output_count, phase
        self.width = objective.dataset.column_count + 1
        self.padded_scaling = objective.padded_scaling

    def __getstate__(self) -> dict[str, object]:
        """Workers only compute sums, so they do not receive the matrices."""
        return {key: value for key, value in vars(self).items() if key not in self.LOCAL_FIELDS}

    @abstractmethod
    def estimate_cost(self) -> float: ...

    @abstractmethod
    def factorize_sums(self, sums: Sums, damping: Damping) -> None: ...

    @abstractmethod
    def apply_inverse(self, gradient: Array) -> Array: ...

    def set_budget(self, target_cost: float, max_cost: float) -> None:
        """Size the sample to `target_cost`, or up to `max_cost` if that sample is too small."""

    def plan_update(self, params: Array, pass_count: int, pass_cost: float) -> None:
        """Prepare the sums of the pass number `pass_count`, which evaluates `params`."""

    @property
    def _normalizer(self) -> float:
        """The factor from summed row curvatures to a mean. Softmax's are pooled over classes."""
        count = self.output_count
        return (2 / (count - 1) if count > 1 else 1) / self.objective.total_weight

    def _compute_ridge(self, damping: Damping) -> Array:
        return self.objective.penalty.l2 + (damping.shift + 1e-14 * (self.mean_curvature or 1.0))


class DiagonalPreconditioner(Preconditioner):
    """The Hessian's diagonal, with each column centred on its curvature-weighted mean."""

    def estimate_cost(self) -> float:
        return 2.0 * self.objective.dataset.pass_cost

    def sum_block(self, block: ScoredBlock) -> Sums:
        curvatures = as_read_only(compute_row_curvatures(block))
        moments = allocate_padded(3, self.width - 1)
        buffers = StatisticsBuffers(self.padded_scaling[0], moments=moments)
        accumulate_statistics(block.rows.X, len(curvatures), curvatures, buffers)
        return [curvatures.sum(), moments]

    def factorize_sums(self, sums: Sums, damping: Damping) -> None:
        scale = self.padded_scaling[1][: self.width - 1]
        _, first, second = sums[1][:, : len(scale)] * self._normalizer
        self.mean_curvature = sums[0] * self._normalizer
        ridge = self._compute_ridge(damping)
        self.diagonal = np.append(second * scale**2, self.mean_curvature) + ridge
        self.center = first * scale * (self.objective.scaling.active_mask[-1] / self.diagonal[-1])
        self.diagonal[:-1] -= (1 - 1e-6) * self.center**2 * self.diagonal[-1]
        self.intercept_curvature = self.diagonal[-1]

    def apply_inverse(self, gradient: Array, free_mask: Array | None = None) -> Array:
        step: Array = gradient / self.diagonal
        step[:, :-1] -= gradient[:, -1:] * (self.center / self.diagonal[:-1])
        if free_mask is not None:
            step *= free_mask
        step[:, -1] -= step[:, :-1] @ self.center
        return step


class WoodburyPreconditioner(Preconditioner):
    """The Hessian of fewer rows than columns, inverted by the Woodbury identity.

    The rows' inner products do not depend on their curvatures, so they are reused while the ridge
    changes only by a scalar: 1 / ridge = ridge_scale * matrix.column_factor^2.
    """

    matrix: ColumnBlockedMatrix | None = None

    def __init__(self, objective: Objective, output_count: int, phase: float) -> None:
        super().__init__(objective, output_count, phase)
        self.is_full_hessian = output_count == 1

    def estimate_cost(self) -> float:
        dataset, row_count = self.objective.dataset, self.objective.dataset.row_count
        entry_count = row_count * self.width
        is_too_large = entry_count > max(dataset.entry_count, 2**22) + row_count
        if row_count >= self.width or is_too_large or not dataset.fits_in_memory:
            return math.inf
        # The inner products are discounted, since they serve every later update.
        entry_cost = 1 if self.matrix else 1 + row_count / (2 * DENSE_GRAM_SPEED)
        return entry_count * entry_cost + estimate_factor_cost(
            row_count, self.objective.max_factor_order
        )

    def sum_block(self, block: ScoredBlock) -> Sums:
        return [[compute_row_curvatures(block)]]

    def factorize_sums(self, sums: Sums, damping: Damping) -> None:
        curvatures = np.concatenate(sums[0]) * self._normalizer
        self.mean_curvature = float(curvatures.sum())
        ridge = self._compute_ridge(damping) + damping.relative_jitter * self.mean_curvature
        self.intercept_curvature = self.mean_curvature + ridge[-1]
        matrix = self._update_matrix(ridge[:-1])
        inverse_curvature = self.objective.scaling.active_mask[-1] / self.intercept_curvature
        self.center = matrix.combine_rows(curvatures * inverse_curvature) / matrix.column_factor
        self.root_weights = np.sqrt(curvatures * self.ridge_scale)
        self.centering_weights = self.root_weights * (inverse_curvature / self.ridge_scale)
        capacitance = self._weight_rows(self._weight_rows(matrix.row_products).T)
        capacitance.flat[:: len(capacitance) + 1] += 1
        self.factor = factorize_cholesky(capacitance, 1e-15)

    def _update_matrix(self, ridge: Array) -> ColumnBlockedMatrix:
        if self.matrix:
            ratios = 1 / (ridge * self.matrix.column_factor**2)
            self.ridge_scale = float(ratios.max())
            if self.ridge_scale < 1.01 * ratios.min():
                return self.matrix
        self.matrix, self.ridge_scale = ColumnBlockedMatrix(self.objective, ridge**-0.5), 1.0
        return self.matrix

    def _center_rows(self, rows: Array) -> Array:
        rows -= self.root_weights[:, None] * (self.centering_weights @ rows)
        return rows

    def _weight_rows(self, rows: Array) -> Array:
        return self._center_rows(self.root_weights[:, None] * rows)

    def apply_inverse(self, gradient: Array) -> Array:
        assert self.matrix
        matrix, step = self.matrix, np.empty_like(gradient)
        rhs = (gradient[:, :-1] - gradient[:, -1:] * self.center) * matrix.column_factor
        duals = solve_cholesky(self.factor, self._weight_rows(matrix.multiply_vectors(rhs)))
        rhs -= matrix.combine_rows(self._center_rows(duals).T * self.root_weights)
        step[:, :-1] = rhs * matrix.column_factor * self.ridge_scale
        step[:, -1] = gradient[:, -1] / self.intercept_curvature - step[:, :-1] @ self.center
        return step


class SubsampledHessian(Preconditioner):
    """The Hessian of one output, as a Gram matrix of sampled rows."""

    is_exact = False  # whether it is the Hessian of a quadratic loss on all rows
    sample_size = math.inf  # in terms of the Hessian's sum

    def __init__(self, objective: Objective, output_count: int, phase: float) -> None:
        super().__init__(objective, output_count, phase)
        self.gram_sums, self.is_full_hessian = GramSums(objective.dataset), output_count == 1
        self.order, self.term_count = self.width, objective.dataset.row_count
        self.result_size = self.width**2

    @property
    def is_sampled(self) -> bool:
        return self.sample_size < self.term_count

    def set_budget(self, target_cost: float, max_cost: float) -> None:
        spare_cost = 0.99 * max_cost - estimate_factor_cost(
            self.order, self.objective.max_factor_order
        )
        term_cost = self.gram_sums.term_cost
        min_size = min(40 * self.order, max(8 * self.order, spare_cost / term_cost))
        self.sample_size = max(min_size, target_cost / term_cost)
        # The exact Hessian saves passes that cost more than its remaining terms.
        is_affordable = self.term_count * term_cost <= max(spare_cost, 3 * target_cost)
        if self.sample_size > self.term_count / (3 if is_affordable else 1.5):
            self.sample_size = self.term_count

    def estimate_cost(self) -> float:
        return self.sample_size * self.gram_sums.term_cost + estimate_factor_cost(
            self.order, self.objective.max_factor_order
        )

    def create_buffers(self, row_count: int) -> StatisticsBuffers:
        if not self.is_sampled:
            return NO_BUFFERS
        return StatisticsBuffers(*self.padded_scaling, squared_norms=np.empty(row_count))

    def sum_block(self, block: ScoredBlock) -> Sums:
        curvatures = compute_row_curvatures(block)
        expected, capacity = self._plan_sample(block, curvatures, 1)
        indices, weights = np.empty(capacity, np.int64), np.empty(capacity)
        count = sample_hessian_rows(expected, curvatures, self.phase, indices, weights)
        X = ScaledRows(block.rows.X, *self.padded_scaling)
        return [self.gram_sums.sum_halves(X, indices, weights, (0, count))]

    def _plan_sample(
        self, block: ScoredBlock, curvatures: Array, pair_count: int
    ) -> tuple[Array, int]:
        """Return each row's expected number of draws, and their maximum total."""
        if not self.is_sampled:
            return np.full(len(curvatures), np.inf), len(curvatures) * pair_count
        count = math.ceil(self.sample_size * len(curvatures) / self.objective.dataset.row_count)
        expected = block.buffers.squared_norms * curvatures  # large for rare values and outliers
        expected *= compute_sampling_rate(expected, count, pair_count)
        return expected, count + 1

    def factorize_sums(self, sums: Sums, damping: Damping) -> None:
        hessian = self.gram_sums.symmetrize_halves(sums[0])[0] * self._normalizer
        self._factorize_hessian(hessian, damping)

    def _factorize_hessian(self, hessian: Array, damping: Damping) -> None:
        intercepts = slice(self.width - 1, None, self.width)
        self.mean_curvature = float(hessian.diagonal()[intercepts].mean())
        if not self.objective.scaling.active_mask[-1]:
            hessian[intercepts] = hessian[:, intercepts] = 0
        diagonal = np.maximum(hessian.diagonal(), min(damping.minimum, self.mean_curvature / 3))
        ridge = np.tile(self._compute_ridge(damping), len(hessian) // self.width)
        np.fill_diagonal(hessian, diagonal + ridge)
        self.hessian, self.relative_jitter = hessian, damping.relative_jitter
        if self.objective.is_smooth:
            self.factor = factorize_cholesky(hessian, damping.relative_jitter)

    def apply_inverse(self, gradient: Array) -> Array:
        rhs = gradient.reshape(-1, self.order).T
        step = solve_cholesky(self.factor, rhs)
        if self.is_exact:  # refine away the jitter's error, which would cost another pass
            step += solve_cholesky(self.factor, rhs - self.hessian @ step)
        return step.T.reshape(gradient.shape)


class MultinomialHessian(SubsampledHessian):
    """The full softmax Hessian, assembled from one Gram matrix for each pair of classes."""

    def __init__(self, objective: Objective, output_count: int, phase: float) -> None:
        super().__init__(objective, output_count, phase)
        self.pair_count, self.is_full_hessian = output_count * (output_count - 1) // 2, True
        self.order *= output_count
        self.term_count *= self.pair_count
        self.result_size *= self.pair_count

    def estimate_cost(self) -> float:
        visited_rows = min(self.sample_size, self.objective.dataset.row_count)
        return super().estimate_cost() + (3e4 + 3 * visited_rows) * self.pair_count

    def sum_block(self, block: ScoredBlock) -> Sums:
        curvatures = compute_row_curvatures(block)
        expected, size = self._plan_sample(block, curvatures, pair_count := self.pair_count)
        indices, pairs = np.empty(size, np.int64), np.empty(size, np.uint32)
        # `compute_curvatures` has overwritten the scores with the probabilities.
        proba, weights = block.scores.reshape(-1, self.output_count), np.empty(size)
        count = sample_class_pairs(expected, curvatures, proba, self.phase, indices, pairs, weights)
        order = np.argsort(pairs[:count].astype(np.min_scalar_type(pair_count)), kind="stable")
        bounds = np.searchsorted(pairs[order], np.arange(pair_count + 1)).tolist()
        X = ScaledRows(block.rows.X, *self.padded_scaling)
        return [self.gram_sums.sum_halves(X, indices[order], weights[order], bounds)]

    def factorize_sums(self, sums: Sums, damping: Damping) -> None:
        count, grams = self.output_count, self.gram_sums.symmetrize_halves(sums[0])
        blocks, classes = np.zeros((count, self.width, count, self.width)), np.arange(count)
        first, second = np.tril_indices(count, -1)
        blocks[first, :, second] = blocks[second, :, first] = grams / -self.objective.total_weight
        blocks[classes, :, classes] = -blocks.sum(axis=2)
        self._factorize_hessian(blocks.reshape(self.order, self.order), damping)
