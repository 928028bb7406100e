"""L1 paths of least squares on many columns, solved on a screened working set.

One product with the whole matrix checks the KKT conditions of a batch of penalties (Qian et al.,
2020). Extrapolating those gradients predicts the columns that the next batch needs.
"""

import math

import numpy as np

from steepest.datasets.matrix import MIN_TASK_COST
from steepest.datasets.threads import map_ordered, split_range
from steepest.kernels.rows import Array
from steepest.linear.problem import Problem, encode_targets
from steepest.linear.scaling import ColumnMoments
from steepest.linear.selection.least_squares import LeastSquaresSolver, is_least_squares
from steepest.linear.selection.path import PathPoint, PathSolver

MAX_WORKING_COLUMNS, MAX_WORKING_ENTRIES, MAX_ROWS = 3000, 2**24, 20_000
MIN_ADDED_COLUMNS = 150
MAX_BATCH_SIZE, MIN_BATCH_RATIO = 8, 0.7  # the ratio of a batch's last alpha to its first
# A column enters above, and may leave below, these ratios of its gradient to its L1 weight.
ENTRY_RATIO, EXIT_RATIO = 0.88, 0.75


class ScreeningSolver(LeastSquaresSolver):
    """Keeps the working set's weighted, standardised columns and their Gram matrix."""

    def __init__(self, problem: Problem, moments: ColumnMoments) -> None:
        dataset = problem.dataset.materialize_rows()
        self.dataset, weights = dataset, dataset.get_row_weights() / dataset.total_weight
        self.X = dataset.X if dataset.is_dense else dataset.matrix.to_csr().tocsc()
        y = encode_targets(dataset.y, problem.class_count)
        y = y - dataset.offset if len(dataset.offset) else y
        mean, self.row_scale = float(weights @ y) * problem.options.fit_intercept, np.sqrt(weights)
        self.targets = (y - mean) * self.row_scale
        super().__init__(problem, moments, mean, self.targets @ self.targets)
        size = min(dataset.column_count, MAX_WORKING_COLUMNS, MAX_WORKING_ENTRIES // len(y))
        self.values = np.zeros((size, len(y)))
        self._allocate_state(np.zeros((size, size)), np.zeros(size))
        with np.errstate(divide="ignore"):  # an unpenalised column always violates its bound of 0
            self.inverse_l1 = np.minimum(1 / self.unit_penalty.l1[:-1], 1e150) * self.curvature
        (gradient,) = self._compute_gradients(-self.targets[None])
        pulls = self._compute_pulls(gradient)
        # The L1 strengths of the two latest solutions, and their gradients.
        self.anchors = [(float(pulls[self.inverse_l1 < 1e150].max(initial=0)), gradient)] * 2
        self.is_exhausted = False  # the working set has outgrown its capacity

    @staticmethod
    def is_applicable(problem: Problem) -> bool:
        dataset = problem.dataset
        return (
            is_least_squares(problem) and dataset.fits_in_memory and dataset.row_count <= MAX_ROWS
        )

    def solve_alphas(self, alphas: Array, l1_fraction: float) -> list[PathPoint]:
        points: list[PathPoint] = []
        violators = np.empty(0, int)
        while len(pending := alphas[len(points) :]):
            if self.is_exhausted or not pending[0] * l1_fraction:
                return points + PathSolver.solve_alphas(self, pending, l1_fraction)
            batch = pending[pending >= MIN_BATCH_RATIO * pending[0]][:MAX_BATCH_SIZE]
            self._update_working_set(batch[-1] * l1_fraction, violators)
            coefs = self._solve_active_set(batch, l1_fraction)
            residuals = coefs @ self.values[: len(self.columns)] - self.targets
            gradients, strengths = self._compute_gradients(residuals), batch * l1_fraction
            violation_mask = self._compute_pulls(gradients) > strengths[:, None]
            violation_mask[:, self.columns] = False
            for alpha, coef, residual, gradient, mask in zip(
                batch, coefs, residuals, gradients, violation_mask, strict=True
            ):
                if mask.any():
                    break
                square, gradient = residual @ residual, gradient[self.columns]
                points.append(self._certify_point(alpha, l1_fraction, coef, square, gradient))
                self.start = points[-1].params
            violators = np.flatnonzero(violation_mask.any(axis=0))
            previous = (strengths[0], gradients[0]) if len(batch) > 1 else self.anchors[1]
            self.anchors = [previous, (strengths[-1], gradients[-1])]
        return points

    def _compute_pulls(self, gradients: Array) -> Array:
        """Return the L1 strength below which each column would enter."""
        return np.asarray((-gradients if self.is_positive else np.abs(gradients)) * self.inverse_l1)

    def _compute_gradients(self, residuals: Array) -> Array:
        X, factors, (shift, scale, active_mask) = self.X, residuals * self.row_scale, self.scaling
        products, totals = np.empty((len(factors), X.shape[1])), factors.sum(axis=1, keepdims=True)

        def multiply_columns(span: slice) -> None:
            block = factors @ (X[:, span] if len(spans) > 1 else X)
            block -= totals * shift[span]
            np.multiply(block, scale[span] * active_mask[span], out=products[:, span])

        count = min(1 + X.size // MIN_TASK_COST, 8) if self.dataset.is_dense else 1
        spans = split_range(X.shape[1], count)
        map_ordered(multiply_columns, spans, id, self.dataset.n_jobs)
        return products

    def _update_working_set(self, strength: float, violators: Array) -> None:
        """Add `violators`, and the columns that are predicted to enter by the L1 `strength`."""
        (old_strength, old), (last_strength, last) = self.anchors
        slope = (strength - last_strength) / (last_strength - old_strength or math.inf)
        ratios = self._compute_pulls(last + min(max(slope, 0), 2) * (last - old)) / strength
        ratios = np.maximum(ratios, self._compute_pulls(last) / max(last_strength, strength))
        ratios[violators] += 1
        is_idle = self.state.coef[: len(self.columns)] == 0
        # Nothing leaves after a failed check, so the working set grows until the check passes.
        free_slots = np.flatnonzero(
            is_idle & (ratios[self.columns] < EXIT_RATIO * (not len(violators)))
        )
        ratios[self.columns] = 0
        candidates = np.flatnonzero(ratios > ENTRY_RATIO)
        slots = np.append(free_slots, np.arange(len(self.columns), len(self.values)))
        self.is_exhausted = bool(len(violators) and not len(slots))
        count = min(max(MIN_ADDED_COLUMNS, self.support_size), len(slots))
        added = np.sort(candidates[np.argsort(-ratios[candidates], kind="stable")[:count]])
        if len(added):
            self._store_columns(added, slots[: len(added)])

    def _store_columns(self, columns: Array, slots: Array) -> None:
        count = max(len(self.columns), int(slots[-1]) + 1)
        self.columns = np.append(self.columns, np.zeros(count - len(self.columns), int))
        self.columns[slots] = columns
        block = self.X[:, columns]
        values = (block if isinstance(block, np.ndarray) else block.toarray()) - self.scaling.shift[
            columns
        ]
        self.values[slots] = values = values.T * self.scaling.scale[columns, None] * self.row_scale
        blocks: list[Array] = []
        spans = split_range(count, 1 + min(count * len(values) // 20_000, 3))
        map_ordered(lambda s: self.values[s] @ values.T, spans, blocks.append, self.dataset.n_jobs)
        products = np.vstack(blocks)
        self.state.gram[:count, slots], self.state.gram[slots, :count] = products, products.T
        self.state.products[slots] = values @ self.targets
