"""The online solvers that step on centred and decorrelated columns."""

import math
from functools import lru_cache

import numpy as np
from msgspec.structs import astuple, replace
from scipy.linalg.blas import dgemm

from steepest.datasets.matrix import MatrixLike
from steepest.formulas.losses import Loss
from steepest.kernels import online as kernel
from steepest.kernels.rows import Array, DenseRows
from steepest.kernels.vectors import pad_params
from steepest.linear.online.solvers import Chunk, ChunkResult, OnlineSolver, RateConstants
from steepest.linear.records import LowRankRecord, OnlineRecord, WhiteningRecord, check_field
from steepest.linear.scaling import CONSTANT_COLUMN_TOLERANCE, ColumnMoments
from steepest.options.linear import LinearOptions

MIN_SCATTER_WEIGHT = 2000  # drift in the target is no reason to discard the covariance
# The kernel cannot recognise an outlier in the first rows, so the moments discard it by this row.
MAX_RECOVERY_ROW = 72
CANCELLATION_TOLERANCE = 1e-12  # a smaller variance, relative to the mean square, is rounding
MIN_RANK, MAX_SKETCH_ENTRIES = 16, 2**13
MIN_WINDOW_ROWS, MAX_WINDOW_ROWS = 16, 4096


class WhitenedSolver(OnlineSolver):
    """The solver for few columns. It steps on the uncorrelated z = basis @ (x - shift)."""

    def __init__(self, shape: tuple[int, int], options: LinearOptions, is_legacy: bool) -> None:
        super().__init__(shape, options, is_legacy, has_gradient=True, has_penalty_scale=True)
        output_count, column_count = shape
        self.scatter_weight = 0.0  # the discounted number of rows in `scatter`
        self.window_range: Array | None = None  # the extremes of x - shift, in the first windows
        self.scatter = np.zeros((column_count, column_count))  # of x about `shift`
        self.recent_scatter = np.zeros_like(self.scatter)  # the sum of z z' in the current basis
        self.params = np.zeros((output_count, column_count + 1))
        self._set_basis(np.eye(column_count), np.eye(column_count))

    def export_state(self) -> OnlineRecord:
        matrices = self.basis, self.inverse_basis, self.scatter, self.recent_scatter
        record = WhiteningRecord(*matrices, self.scatter_weight, self.window_range)
        return replace(super().export_state(), whitening=record)

    def restore_state(self, record: OnlineRecord) -> None:
        super().restore_state(record)
        if whitening := record.whitening:
            is_valid = whitening.window_range is None or len(whitening.window_range) == 2
            check_field(is_valid, "window_range", "of length 2")
            self.scatter, self.recent_scatter = whitening.scatter, whitening.recent_scatter
            self.scatter_weight, self.window_range = astuple(whitening)[-2:]
            self._set_basis(whitening.basis, whitening.inverse_basis)

    def initialize_from_fit(
        self, moments: ColumnMoments, row_count: int, mean_weight: float, coef: Array
    ) -> None:
        super().initialize_from_fit(moments, row_count, mean_weight, coef)
        self.scatter = np.diag(self.statistics[kernel.SQUARE_SUM_INDEX, : self.column_count])
        self.scatter_weight = float(row_count)
        self._update_basis()

    def fit_chunk(self, chunk: Chunk, loss: Loss, coef: Array, intercept: Array) -> ChunkResult:
        params = self.params
        if coef.base is not params or intercept.base is not params:
            params = np.concatenate([coef, intercept[:, None]], axis=1)
        if self.fit_intercept and not self.row_count:
            self._set_first_center(chunk[0])
            self._set_basis(np.eye(self.column_count), np.eye(self.column_count))
        params.dot(self.from_raw, self.layers[0])  # the method is faster than `np.dot`
        mean_loss = self._run_steps(chunk, loss)
        self.params = params = self.layers[0].dot(self.to_raw)
        return params[:, :-1], params[:, -1], mean_loss

    def _get_rate_constants(self, options: LinearOptions) -> RateConstants:
        # A classifier's curvature decreases as the classes separate, which permits longer steps.
        return RateConstants(2.0 if options.is_classification else 1.0)

    def get_history_vectors(self) -> tuple[Array, Array]:
        return self.params.copy(), self.layers[kernel.GRADIENT_INDEX].dot(self.from_raw.T)

    def _transform_rows(self, X: MatrixLike) -> DenseRows:
        Z = X.dot(self.basis.T)
        Z += self.origin[None]  # for one row, equal shapes avoid the cost of broadcasting
        return DenseRows(Z)

    def _add_to_moments(self, X: MatrixLike, Z: Array) -> None:
        # Add Z' Z in place. Keyword arguments would be slower.
        dgemm(1.0, Z.T, Z.T, 1.0, self.recent_scatter.T, False, True, True)  # type: ignore[call-arg]
        self.window_count += len(Z)
        if self.next_rescale_row <= MAX_RECOVERY_ROW and not self.is_legacy:
            rows = _center_rows(X[: len(Z)], self.shift)
            rows = rows if self.window_range is None else np.vstack([rows, self.window_range])
            self.window_range = np.array([rows.min(axis=0), rows.max(axis=0)])

    def _set_basis(self, basis: Array, inverse_basis: Array) -> None:
        self.basis, self.inverse_basis, self.origin = basis, inverse_basis, -basis @ self.shift
        last_row = np.append(np.zeros(self.column_count), 1.0)
        forward = np.vstack([np.column_stack([basis, self.origin]), last_row])
        backward = np.vstack([np.column_stack([inverse_basis, self.shift]), last_row])
        self.to_raw, self.from_raw = pad_params(forward.T).T.copy(), pad_params(backward)

    def _update_coordinates(self) -> None:
        inverse, sums = self.inverse_basis, self.statistics[kernel.SUM_INDEX]
        weight = self.scatter_weight + self.window_count
        delta = inverse @ sums[: self.column_count] * (self.fit_intercept / weight)
        self.scatter += inverse @ self.recent_scatter @ inverse.T - weight * np.outer(delta, delta)
        if self.window_count >= 5 and self.window_range is not None:
            self._discard_early_outliers(self.window_range, delta, weight)
        self.window_range = None
        self.scatter_weight = min(weight, max(self.step_count, MIN_SCATTER_WEIGHT))
        self.scatter *= self.scatter_weight / weight
        self.shift, self.recent_scatter[:], sums[:], self.window_count = self.shift + delta, 0, 0, 0
        raw_params = self.layers[:2] @ self.to_raw
        self._update_basis()
        self.layers[:2] = raw_params @ self.from_raw

    def _discard_early_outliers(self, window_range: Array, delta: Array, weight: float) -> None:
        """Replace the moments, and `delta`, of columns that vary far less in the latest window."""
        low, high = window_range  # the window's scatter is lost to cancellation
        variance, mean = ((high - low) / 3) ** 2, (high + low) / 2 * self.fit_intercept
        variance += ((high + low) / 2 - mean) ** 2
        is_inflated = variance * weight < 1e-3 * self.scatter.diagonal()
        indices = np.flatnonzero(is_inflated & (high > low))
        self.scatter[indices] = self.scatter[:, indices] = 0
        self.scatter[indices, indices], delta[indices] = weight * variance[indices], mean[indices]

    def _update_basis(self) -> None:
        """Diagonalise the covariance of the columns and the L2 penalty simultaneously."""
        row_count, config = self.scatter_weight, self.config
        variance = self.scatter.diagonal() / row_count
        active = np.flatnonzero(variance > (CONSTANT_COLUMN_TOLERANCE * self.shift) ** 2)
        covariance = (self.scatter + np.diag(self._compute_prior_squares())) / row_count
        block, deviation = np.ix_(active, active), np.sqrt(covariance.diagonal()[active])
        unit = np.ones(len(active)) if config.standardize else 1 / deviation
        forward, backward, penalty_scale = np.eye(len(active)), np.eye(len(active)), unit**2
        # An L1 penalty or a bound applies to single columns, so those must not be rotated.
        if not config.l1 and config.lower_bound < 0:
            correlation = covariance[block] / np.outer(deviation, deviation)
            eigenvalues, axes = np.linalg.eigh(correlation)
            shrinkage = (len(active) / (len(active) + row_count)) ** 2
            roots = np.sqrt((1 - shrinkage) * np.maximum(eigenvalues, 0) + shrinkage + 1e-9)
            penalty_root = unit[:, None] * axes / roots
            penalty_scale, rotation = np.linalg.eigh(penalty_root.T @ penalty_root)
            forward, backward = rotation.T @ (axes / roots).T, axes * roots @ rotation
        basis, inverse_basis = np.eye(self.column_count), np.eye(self.column_count)
        basis[block], inverse_basis[block] = forward / deviation, deviation[:, None] * backward
        self.statistics[kernel.SQUARE_SUM_INDEX, active] = self.step_count
        self.statistics[kernel.ENTRY_COUNT_INDEX, active] = self.step_count
        self.statistics[kernel.PENALTY_SCALE_INDEX, active] = np.maximum(penalty_scale, 0)
        self._set_basis(basis, inverse_basis)


class LowRankSolver(OnlineSolver):
    """The solver for many dense columns. It separates their leading principal components.

    With c = x - shift, it steps on the components u = projection @ c and on the residual
    c - u @ loadings. A Nyström sketch of the rows since the last change of coordinates gives the
    next components, so each change is one step of subspace iteration.
    """

    probes: Array  # the sketch is probes @ C' C, for the window's centred rows C
    model_bytes: bytes | None = None  # the model that the last chunk returned

    def __init__(self, shape: tuple[int, int], options: LinearOptions, is_legacy: bool) -> None:
        column_count = shape[1]
        # An L1 penalty or a bound applies to single columns, so those must not be mixed.
        is_separable = options.penalty_strengths[1] > 0 or options.positive
        rank = 0 if is_separable else max(MIN_RANK, MAX_SKETCH_ENTRIES // column_count)
        super().__init__(shape, options, is_legacy, rank, has_penalty_scale=True)
        self._set_projection(np.zeros((0, column_count)), np.ones(column_count))
        self._start_window(_draw_probes(rank, column_count).copy())

    def export_state(self) -> OnlineRecord:
        window = self.probes, self.sketch, self.sums, self.square_sums
        record = LowRankRecord(self.deviation, self.projection, *window)
        return replace(super().export_state(), low_rank=record)

    def restore_state(self, record: OnlineRecord) -> None:
        super().restore_state(record)
        if low_rank := record.low_rank:
            rank = len(self.probes)
            is_valid = len(low_rank.projection) <= len(low_rank.probes) == rank
            check_field(is_valid, "probes", f"of length {rank}, and no shorter than projection")
            self._set_projection(low_rank.projection, low_rank.deviation)
            self.probes, self.sketch, self.sums, self.square_sums = astuple(low_rank)[2:]

    def initialize_from_fit(
        self, moments: ColumnMoments, row_count: int, mean_weight: float, coef: Array
    ) -> None:
        super().initialize_from_fit(moments, row_count, mean_weight, coef)
        self._set_projection(self.projection, moments.compute_deviation())
        self._start_window(self.probes / self.deviation)
        self._set_penalty_scale()

    def fit_chunk(self, chunk: Chunk, loss: Loss, coef: Array, intercept: Array) -> ChunkResult:
        if self.fit_intercept and not self.row_count:
            self._set_first_center(chunk[0])
        # Many coordinates represent the same model, so keep them unless the caller changed it.
        current = self.model_bytes or _to_bytes(*self._get_model(self.layers[0]))
        self.model_bytes = None
        if _to_bytes(coef, intercept) != current:
            self._set_model(self.layers[0], coef, intercept)
        mean_loss = self._run_steps(chunk, loss)
        coef, intercept = self._get_model(self.layers[0])
        self.model_bytes = _to_bytes(coef, intercept)
        return coef, intercept, mean_loss

    def _get_model(self, layer: Array) -> tuple[Array, Array]:
        count = self.column_count
        coef = layer[:, :count].copy()
        if rank := len(self.projection):
            components = layer[:, count : count + rank] - coef.dot(self.loadings.T)
            coef += components.dot(self.projection)
        return coef, layer[:, -1] - coef.dot(self.shift)

    def _set_model(self, layer: Array, coef: Array, intercept: Array) -> None:
        """Write the coordinates of the model that have the smallest L2 penalty."""
        count, rank = self.column_count, len(self.projection)
        layer[:, :count], layer[:, count:] = coef, 0
        layer[:, -1] = intercept + coef @ self.shift
        if rank:
            root = np.sqrt(self.statistics[kernel.PENALTY_SCALE_INDEX, :count])
            redundant = np.linalg.lstsq((self.projection * root).T, (coef * root).T)[0]
            layer[:, :count] -= redundant.T @ self.projection
            layer[:, count : count + rank] = coef @ self.loadings.T

    def _transform_rows(self, X: MatrixLike) -> DenseRows:
        Z = _center_rows(X, self.shift)
        if len(self.projection):
            components = Z.dot(self.projection.T)
            Z -= components.dot(self.loadings)
            Z = np.concatenate([Z, components], axis=1)
        return DenseRows(Z)

    def _add_to_moments(self, X: MatrixLike, Z: Array) -> None:
        if (count := min(len(Z), MAX_WINDOW_ROWS - self.window_count)) > 0:
            rows = _center_rows(X[:count], self.shift) if len(self.projection) else Z[:count]
            if len(self.probes):
                sketch = self.sketch.T  # updated in place
                dgemm(1.0, rows.T, rows.dot(self.probes.T).T, 1.0, sketch, False, True, True)  # type: ignore[call-arg]
            self.sums += rows[0] if count == 1 else rows.sum(axis=0)  # reductions have overhead
            self.square_sums += rows[0] ** 2 if count == 1 else np.einsum("ij,ij->j", rows, rows)
            self.window_count += count

    def _set_projection(self, projection: Array, deviation: Array) -> None:
        self.projection, self.deviation = np.ascontiguousarray(projection), deviation
        self.loadings = self.projection * deviation**2

    def _start_window(self, probes: Array) -> None:
        self.probes, self.sketch = np.ascontiguousarray(probes), np.zeros(probes.shape)
        self.sums, self.square_sums = np.zeros(self.column_count), np.zeros(self.column_count)
        self.window_count = 0

    def _set_penalty_scale(self) -> None:
        scale = self.deviation**2 if self.config.standardize else np.ones(self.column_count)
        scales = np.append(scale, 1 / (self.loadings**2 / scale).sum(axis=1))
        self.statistics[kernel.PENALTY_SCALE_INDEX, : len(scales)] = scales

    def _update_coordinates(self) -> None:
        count = self.window_count
        if not count or count < MIN_WINDOW_ROWS < self.row_count:  # extend a short window
            return
        models = [self._get_model(layer) for layer in self.layers[:2]]
        delta, mean_squares = self.sums * (self.fit_intercept / count), self.square_sums / count
        self.shift = self.shift + delta
        self.sums -= count * delta
        self.square_sums -= count * delta**2
        self.sketch -= count * np.outer(self.probes @ delta, delta)
        if count >= MIN_WINDOW_ROWS:
            variance = self.square_sums / count
            is_varying = variance > CANCELLATION_TOLERANCE * mean_squares
            is_varying &= variance > (CONSTANT_COLUMN_TOLERANCE * self.shift) ** 2
            self._update_components(np.where(is_varying, variance, 0.0))
        for layer, model in zip(self.layers, models, strict=False):
            self._set_model(layer, *model)

    def _update_components(self, variance: Array) -> None:
        """Factorise the window's correlation matrix. A constant column keeps its statistics."""
        row_count, active = self.window_count, np.flatnonzero(variance)
        deviation = np.where(variance > 0, np.sqrt(variance), self.deviation)
        sketch = np.where(variance > 0, self.sketch / row_count, 0.0)
        values, vectors = np.linalg.eigh(sketch @ self.probes.T)
        is_significant = values > 1e-8 * values.max(initial=0.0)
        factor = (vectors[:, is_significant] / np.sqrt(values[is_significant])).T @ sketch
        _, roots, axes = np.linalg.svd(factor / deviation, full_matrices=False)
        axes *= variance > 0
        # Use the components that exceed the Marchenko-Pastur edge of the remaining variance.
        ranks = np.arange(1, len(roots) + 1)
        remainder = (len(active) - np.cumsum(roots**2)) / np.maximum(len(active) - ranks, 1)
        edge = remainder * (1 + math.sqrt(len(active) / row_count)) ** 2
        rank = ranks[(roots**2 > 2 * edge) & (4 * ranks < row_count)].max(initial=0)
        eigenvalues = roots[:rank] ** 2
        unexplained = np.maximum(1 - eigenvalues @ axes[:rank] ** 2, 0)
        residual = variance * (unexplained + rank / row_count)  # new rows are fitted less closely
        residual += self._compute_prior_squares() / max(self.step_count, 1.0)
        indices = np.append(active, self.column_count + np.arange(rank))
        squares = np.append(residual[active], eigenvalues)
        self.statistics[kernel.SQUARE_SUM_INDEX, indices] = self.step_count * squares
        self.statistics[kernel.ENTRY_COUNT_INDEX, indices] = self.step_count
        self.statistics[kernel.LAST_VISIT_INDEX] = self.step_count
        # Repeated discounts must not reduce a constant column's scale to its rounding errors.
        square_sums, counts = self.statistics[: kernel.LAST_VISIT_INDEX, : self.column_count]
        np.maximum(square_sums, 1e-6 * counts * deviation**2, out=square_sums)
        self._set_projection(axes[:rank] / deviation, deviation)
        self._set_penalty_scale()
        probes = _draw_probes(*self.probes.shape).copy()
        probes[: len(axes)] = axes
        self._start_window(probes / deviation)


def _to_bytes(coef: Array, intercept: Array) -> bytes:
    return coef.tobytes() + intercept.tobytes()


def _center_rows(X: MatrixLike, shift: Array) -> Array:
    rows: Array = np.subtract(X if isinstance(X, np.ndarray) else X.toarray(), shift, order="C")
    return rows


@lru_cache(maxsize=1)
def _draw_probes(count: int, column_count: int) -> Array:
    return np.random.default_rng(0).standard_normal((count, column_count)) / math.sqrt(column_count)
