"""Gram matrices, their Cholesky factorisation, and their shortcuts for least squares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy.linalg import lapack

from steepest.datasets.dataset import Dataset, Sums
from steepest.datasets.matrix import EMPTY_ARRAY, as_read_only
from steepest.datasets.validation import raise_invalid_entry
from steepest.formulas.losses import SquaredLoss
from steepest.kernels.hessian import add_dense_gram, add_sparse_gram
from steepest.kernels.rows import Array, RowBlock, ScaledRows
from steepest.kernels.vectors import allocate_padded, copy_padded
from steepest.linear.objective import Objective, PassSums, Point, find_max_weight_row
from steepest.linear.scaling import AffineScaling, ColumnMoments

PANEL_ROWS = 64
DENSE_GRAM_SPEED = 28  # Gram entries updated in the time that one dense entry is read
MAX_GRAM_PASSES = 22  # for `AugmentedGram`; a fit with a sampled Hessian costs about as many

type Bounds = Sequence[int]


class GramSums:
    """Sums of weight * (row, 1)(row, 1)'. Costs are in the units of `Dataset.pass_cost`."""

    def __init__(self, dataset: Dataset, with_targets: bool = False) -> None:
        """`with_targets` appends the target to each dense row."""
        self.column_count = dataset.column_count
        self.order = dataset.column_count + 1 + with_targets
        dense_cost = self.order**2 / DENSE_GRAM_SPEED + self.order + 20
        sparse_cost = 3 * (dataset.entry_count / dataset.row_count + 3) ** 2
        self.uses_sparse_kernel = not dataset.is_dense and sparse_cost < dense_cost
        self.term_cost = sparse_cost if self.uses_sparse_kernel else dense_cost

    def sum_halves(
        self, X: ScaledRows, indices: Array, weights: Array, bounds: Bounds, y: Array = EMPTY_ARRAY
    ) -> Array:
        """Return half of the symmetric sum for each range of `indices` between `bounds`.

        Halves are added across blocks before `symmetrize_halves`. Empty `weights` are all 1.
        """
        # Rounded up to the kernel's tiles, plus a vector so that rows do not share cache sets.
        size = self.order + -self.order % 16
        halves = allocate_padded(len(bounds) - 1, size, size + 8)
        panel = allocate_padded(PANEL_ROWS, size + 8)
        for half, (start, stop) in zip(halves, pairwise(bounds), strict=True):
            sample = X, as_read_only(indices[start:stop]), as_read_only(weights[start:stop])
            if self.uses_sparse_kernel:
                add_sparse_gram(*sample, self.column_count, half)
            else:
                add_dense_gram(*sample, y[start:stop], self.column_count, panel, half)
        return halves

    def symmetrize_halves(self, halves: Array) -> Array:
        halves = halves[:, : self.order, : self.order]
        if self.uses_sparse_kernel:
            return np.asarray(halves + halves.swapaxes(1, 2))
        return np.where(np.tri(self.order, dtype=bool), halves, halves.swapaxes(1, 2))


def factorize_cholesky(matrix: Array, relative_jitter: float) -> Array:
    """Factorise with the diagonal times 1 + `relative_jitter`, which grows until that succeeds."""
    while True:
        jittered = matrix.copy()
        jittered.flat[:: len(matrix) + 1] *= 1 + relative_jitter
        factor, info = lapack.dpotrf(jittered.T, lower=True, overwrite_a=True, clean=False)
        if not info or relative_jitter > 1:
            return factor
        relative_jitter *= 100


def solve_cholesky(factor: Array, rhs: Array) -> Array:
    return lapack.dpotrs(factor, rhs, lower=True)[0]


def estimate_factor_cost(order: int, max_order: int) -> float:
    return order**3 / 30 + 20 * order**2 if order <= max_order else math.inf


@lru_cache(2)  # blocks have two lengths
def _get_row_indices(row_count: int) -> Array:
    return np.arange(row_count, dtype=np.int64)


@dataclass(eq=False)
class AugmentedGram:
    """The Gram matrix of (x - pivot, 1, target), the sufficient statistic of least squares.

    The pivot is a row, since the mean is unknown before the initial pass.
    """

    sums: Array
    pivot: Array
    curvature: float

    @classmethod
    def from_dataset(cls, dataset: Dataset, loss: SquaredLoss) -> AugmentedGram:
        gram_sums, pivot = GramSums(dataset, with_targets=True), find_max_weight_row(dataset)
        shift, scale = copy_padded(pivot), copy_padded(np.ones(dataset.column_count))

        def sum_block(block: RowBlock) -> Sums:
            X, y, weights, offset = block
            y, indices = as_read_only(y - offset) if len(offset) else y, _get_row_indices(len(y))
            rows = ScaledRows(X, shift, scale)
            return [gram_sums.sum_halves(rows, indices, weights, (0, len(y)), y)]

        (halves,) = dataset.sum_blocks(sum_block, 1, gram_sums.order**2)
        sums = gram_sums.symmetrize_halves(halves)[0]
        if not np.isfinite(sums.diagonal()[:-1]).all():
            raise_invalid_entry(dataset)
        return cls(sums, pivot, 2 * loss.factor)

    @staticmethod
    def is_cost_effective(dataset: Dataset) -> bool:
        cost = GramSums(dataset).term_cost * dataset.row_count
        return dataset.is_dense and cost <= MAX_GRAM_PASSES * dataset.pass_cost

    def compute_moments(self) -> ColumnMoments:
        column_sums, weight = self.sums[-2], self.sums[-2, -2]
        sums = np.array([np.full(len(column_sums), weight), column_sums, self.sums.diagonal()])
        return ColumnMoments.from_sums(weight, sums, self.pivot)

    def compute_sums_at_zero(self) -> PassSums:
        """Return the sums of a pass with one output and all parameters zero."""
        products = self.curvature * self.sums[-1]
        gradient, loss = -products[None, :-1], float(products[-1]) / 2
        gradient[0, :-1] -= products[-2] * self.pivot
        return PassSums(loss, 2 * self.curvature * loss, gradient, loss, [])

    def compute_hessian(self, scaling: AffineScaling) -> Array:
        """Return the Hessian summed over the rows, in the coordinates of `scaling`."""
        gram: Array = self.curvature * self.sums[:-1, :-1]
        shift, scale = self.pivot - scaling.shift, scaling.scale * scaling.active_mask[:-1]
        gram[:-1] += shift[:, None] * gram[-1]
        gram[:, :-1] += gram[:, -1:] * shift
        gram[:-1] *= scale[:, None]
        gram[:, :-1] *= scale
        return gram


def interpolate_minimum(objective: Objective, old: Point, new: Point) -> tuple[Point, float] | None:
    """Return the exact line minimum and its step size, from the gradients at a step's two ends.

    With exact line searches on a quadratic, L-BFGS is the conjugate gradient method.
    """
    step, change = new.params - old.params, new.gradient - old.gradient
    slope, curvature = float(np.vdot(old.gradient, step)), float(np.vdot(change, step))
    size = -slope / curvature if curvature > 0 else math.inf
    value = old.value + size * slope / 2
    if not (1e-3 < size < 100 and old.value < 1e4 * value):  # cancellation would lose digits
        return None
    params, gradient = old.params + size * step, old.gradient + size * change
    return _create_point(objective, params, value, gradient, new.accumulated), size


def extrapolate_step(objective: Objective, gram: Array, point: Point, step: Array) -> Point | None:
    """Evaluate the end of `step` from the exact Hessian, unless cancellation would lose digits."""
    params, (l2, l1, _) = point.params + step, objective.penalty
    change = step @ gram / objective.total_weight + l2 * step
    value = point.value + float(np.vdot(point.gradient + change / 2, step))
    value += float(((np.abs(params) - np.abs(point.params)) @ l1).sum())
    if not np.vdot(step, step) + point.value < 1e4 * value:
        return None
    mask = np.append(np.ones(len(l1) - 1), objective.scaling.active_mask[-1])
    return _create_point(objective, params, value, (point.gradient + change) * mask, [])


def _create_point(
    objective: Objective, params: Array, value: float, gradient: Array, sums: Sums
) -> Point:
    assert isinstance(objective.loss, SquaredLoss)
    mean_square = 4 * objective.loss.factor * (value - objective.penalty.compute_value(params))
    return Point(params, value, gradient, value, mean_square, sums)
