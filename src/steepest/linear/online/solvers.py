"""The automatic online solver: averaged, per-coordinate adaptive steps that follow drift."""

import math
from abc import ABC, abstractmethod
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from steepest.datasets.matrix import MatrixLike, as_kernel_rows, as_vector, get_dense_row
from steepest.datasets.threads import limit_blas_threads
from steepest.formulas.losses import Loss
from steepest.kernels import online as kernel
from steepest.kernels.rows import Array, DenseRows, RowBlock, SparseRows
from steepest.kernels.sgd import shuffle_indices
from steepest.kernels.vectors import allocate_padded_params, pad_params, unpad_params
from steepest.linear.problem import MAX_UNSCALED_SPREAD
from steepest.linear.records import OnlineOptionsKey, OnlineRecord, check_field
from steepest.linear.scaling import ColumnMoments
from steepest.options.linear import LinearOptions

MAX_SEGMENT_ENTRIES = 2**17
RESCALE_GROWTH = 0.5  # the coordinates are updated whenever the step count grows by this fraction
DISCOUNTS = frozendict({kernel.DRIFT_EVENT: 0.5, kernel.HALF_LIFE_EVENT: 0.8})
# Two exponential lags in series halve a row's influence after about 0.77 of their sum, and the
# discounts keep that sum at about 0.9 of its limit.
MAX_LAG_PER_HALF_LIFE = 1 / (0.77 * 0.9)
SPARSE_PRIOR_COUNT = 200.0  # most sparse columns have few entries; full steps would fit their noise
MIN_SPREAD_ROWS = 32
COMPLETED_WARMUP = 1e300

type Chunk = tuple[MatrixLike, Array, Array, Array]  # X, y, weights and offsets
type ChunkResult = tuple[Array, Array, float]  # coef, intercept and the progressive mean loss


class RateConstants(NamedTuple):
    """The first fields of `OnlineConfig`."""

    rate_multiplier: float = 1.0
    prior_count: float = 0.0
    polyak_factor: float = 1.0


class OnlineSolver(ABC):
    """The state of online learning, apart from the model, which the caller passes with each chunk.

    The coordinates change at row counts that depend only on the rows, not on the chunk sizes.
    With `is_legacy`, the steps are those of the release that wrote version 1 model files.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        options: LinearOptions,
        is_legacy: bool,
        extra_column_count: int = 0,
        has_gradient: bool = False,
        has_penalty_scale: bool = False,
    ) -> None:
        """`shape` is that of the coefficients."""
        output_count, column_count = shape
        self.column_count, self.fit_intercept = column_count, bool(options.fit_intercept)
        self.coordinate_count = count = column_count + extra_column_count
        has_l1 = options.penalty_strengths[1] > 0
        layer_count = kernel.GRADIENT_INDEX if has_l1 or has_gradient else kernel.APPLIED_L1_INDEX
        self.layers = allocate_padded_params(count, layer_count + has_gradient, output_count)
        statistic_count = kernel.PENALTY_SCALE_INDEX + has_penalty_scale
        self.statistics = allocate_padded_params(count, statistic_count)
        self.statistics[kernel.PENALTY_SCALE_INDEX :] = 1
        self.totals, self.scratch = np.zeros(kernel.TOTAL_COUNT), np.zeros((4, output_count))
        self.totals[kernel.L2_WARMUP_INDEX] = COMPLETED_WARMUP
        self.totals[kernel.OUTLIER_FACTOR_INDEX] = math.inf if is_legacy else 1.0
        self.row_count, self.next_rescale_row = 0, 4
        self.window_count = 0  # the rows in the moments for the next change of coordinates
        self.shift, self.seed, self.is_legacy = np.zeros(column_count), options.seed, is_legacy
        self.l2_factor = 1.0  # below 1 for a robust loss on a target of large spread
        self.options_key = self.get_options_key(options)
        self.apply_options(options)

    @staticmethod
    def get_options_key(options: LinearOptions) -> OnlineOptionsKey:
        l1 = options.penalty_strengths[1]
        return options.fit_intercept, options.positive, options.standardize, l1

    @property
    def step_count(self) -> float:
        """The discounted number of steps."""
        return self.totals.item(kernel.STEP_COUNT_INDEX)

    def apply_options(self, options: LinearOptions) -> None:
        half_life, max_lag, min_dispersion = options.half_life, math.inf, math.inf
        if isinstance(half_life, str):
            min_dispersion = float(options.is_classification)
        elif half_life:
            max_lag = float(half_life) * MAX_LAG_PER_HALF_LIFE
        self.shuffle, (self.unscaled_l2, l1) = options.shuffle, options.penalty_strengths
        self.scales_l2 = options.scales_alpha and not self.is_legacy
        self.l2_factor = self.l2_factor if self.scales_l2 else 1.0
        self.config = kernel.OnlineConfig(
            *self._get_rate_constants(options),
            float(not self.is_legacy),
            self.unscaled_l2 * self.l2_factor,
            l1,
            0.0 if options.positive else -math.inf,
            float(options.fit_intercept),
            float(options.standardize),
            max_lag,
            options.loss in ("squared_error", "mse") and not self.is_legacy,
            min_dispersion,
        )

    def export_state(self) -> OnlineRecord:
        layers = unpad_params(self.layers, self.coordinate_count)
        layers[kernel.GRADIENT_INDEX :] = 0  # no step reads it, and it may be a multiple of a row
        statistics = unpad_params(self.statistics, self.coordinate_count)
        arrays = self.shift, layers, statistics, self.totals.tolist()
        others = self.seed, self.window_count, self.l2_factor, self.is_legacy
        return OnlineRecord(
            self.options_key, self.row_count, self.next_rescale_row, *arrays, *others
        )

    def restore_state(self, record: OnlineRecord) -> None:
        for name in "layers", "statistics":
            shape = *getattr(self, name).shape[:-1], self.coordinate_count + 1
            check_field(getattr(record, name).shape == shape, name, f"of shape {shape}")
        length = kernel.TOTAL_COUNT
        check_field(len(record.totals) == length, "totals", f"of length {length}")
        self.row_count, self.next_rescale_row = record.row_count, record.next_rescale_row
        self.layers, self.statistics = pad_params(record.layers), pad_params(record.statistics)
        self.shift, self.totals[:] = record.shift, record.totals
        self.seed, self.window_count = record.seed, record.window_count
        self.l2_factor = record.l2_factor

    def initialize_from_fit(
        self, moments: ColumnMoments, row_count: int, mean_weight: float, coef: Array
    ) -> None:
        """Approximate the state that streaming the rows of a completed fit would have produced."""
        self.shift, squares = moments.compute_centering(self.fit_intercept)
        # This density of a sparse column is exact if all its stored values are equal.
        density = np.where(moments.is_fully_stored, 1.0, moments.mean**2 / (squares + 1e-300))
        counts, columns = np.maximum(row_count * density, 1) * (squares > 0), slice(len(squares))
        self.statistics[kernel.SQUARE_SUM_INDEX, columns] = row_count * squares
        self.statistics[kernel.ENTRY_COUNT_INDEX, columns] = counts
        self.statistics[kernel.LAST_VISIT_INDEX] = self.row_count = row_count
        if l1 := self.config.l1:
            self.layers[kernel.APPLIED_L1_INDEX, :, columns] = -np.sign(coef) * row_count * l1
            self.layers[kernel.NONZERO_STEPS_INDEX, :, columns] = (coef != 0) * counts
        self.totals[kernel.STEP_COUNT_INDEX] = row_count
        self.totals[kernel.TOTAL_WEIGHT_INDEX] = row_count * mean_weight
        self.totals[kernel.TOTAL_ENTRIES_INDEX] = counts.sum() + row_count
        self.totals[kernel.L2_WARMUP_INDEX] = COMPLETED_WARMUP
        self.next_rescale_row = self._compute_next_rescale_row()
        if self.scales_l2:
            self.next_rescale_row = row_count + MIN_SPREAD_ROWS

    def get_history_vectors(self) -> tuple[Array | None, Array | None]:
        """Return the parameters and the gradient, unless they are too large to record."""
        return None, None

    @abstractmethod
    def fit_chunk(self, chunk: Chunk, loss: Loss, coef: Array, intercept: Array) -> ChunkResult: ...

    @abstractmethod
    def _update_coordinates(self) -> None: ...

    @abstractmethod
    def _transform_rows(self, X: MatrixLike) -> DenseRows | SparseRows: ...

    def _add_to_moments(self, X: MatrixLike, Z: Array) -> None:  # noqa: B027
        """Record the first `len(Z)` rows of `X`, whose transformed values are `Z`."""

    def _get_rate_constants(self, options: LinearOptions) -> RateConstants:
        return RateConstants()

    def _compute_prior_squares(self) -> Array:
        """Return a prior for each column's sum of squares about `shift`.

        In ordered rows, a column can be almost constant at first. Scaling it by that variance gives
        it a huge coefficient, which then extrapolates. The prior is one row at the origin, or at a
        distance of 1 if that is nearer. It applies only with an L2 penalty in the columns' units,
        which already assumes that a coefficient is not huge.
        """
        has_units = self.config.l2 > 0 and not (self.config.standardize or self.is_legacy)
        return np.asarray(np.minimum(self.shift**2, 1.0) * has_units)

    def _set_first_center(self, X: MatrixLike) -> None:
        self.shift = get_dense_row(X, 0)
        self.statistics[kernel.SQUARE_SUM_INDEX, : self.column_count] = (
            self._compute_prior_squares()
        )

    def _count_transformed_entries(self, X: MatrixLike) -> int:
        return int(X.shape[0]) * self.coordinate_count

    def _has_fixed_coordinates(self) -> bool:
        return False

    def _compute_next_rescale_row(self) -> int:
        return self.row_count + max(math.ceil(self.step_count * RESCALE_GROWTH), 1)

    def _run_steps(self, chunk: Chunk, loss: Loss) -> float:
        """Take a step for each row, and return the mean loss of the rows before their steps."""
        if (row_count := len(chunk[1])) == 1:
            return self._run_segment(chunk, loss)[1]
        (X, *vectors), order = chunk, None
        if self.shuffle:
            order, seed = np.arange(row_count), np.uint64(hash((self.seed, self.row_count)) % 2**64)
            # Row 0 is the stream's centre, so the first moments must include it.
            shuffle_indices(order if self.row_count else order[1:], seed)
        entry_count = self._count_transformed_entries(X)
        size = max_size = max(1, MAX_SEGMENT_ENTRIES * row_count // (entry_count + 1))
        start, loss_sum = 0, 0.0
        while start < row_count:
            stop = start + min(size, max(self.next_rescale_row - self.row_count, 1))
            rows = slice(start, stop) if order is None else order[start:stop]
            y, weights, offset = (as_vector(v[rows]) if len(v) else v for v in vectors)
            count, mean_loss = self._run_segment((_take_rows(X, rows), y, weights, offset), loss)
            start, loss_sum = start + count, loss_sum + count * mean_loss
            # The rows after an event are transformed again, so shorten segments between events.
            size = min(max_size, 4 * count + 64) if count < len(y) else min(max_size, 4 * size)
        return loss_sum / row_count

    def _run_segment(self, chunk: Chunk, loss: Loss) -> tuple[int, float]:
        """Process rows up to the first event, and return their number and their mean loss."""
        X, y, weights, offset = chunk
        block = RowBlock(rows := self._transform_rows(X), y, weights, offset)
        count, event, mean_loss = kernel.run_online_steps(
            block, loss, self.config, self.layers, self.statistics, self.totals, self.scratch
        )
        if count:
            self._add_to_moments(X, rows.values if count == len(y) else rows.values[:count])
        self.row_count += count
        if event == kernel.OUTLIER_EVENT:
            count, self.row_count = count + 1, self.row_count + 1
        elif event:
            self._discount_statistics(DISCOUNTS[event])
            self.next_rescale_row = min(self.next_rescale_row, self._compute_next_rescale_row())
        if self.row_count >= self.next_rescale_row:
            if self.scales_l2:
                self._scale_l2_penalty()
            if self.step_count and not self._has_fixed_coordinates():
                updated = deepcopy(self)  # an interrupt must not leave a mixture of coordinates
                with limit_blas_threads():
                    updated._update_coordinates()
                self.__dict__ = updated.__dict__
            self.next_rescale_row = self._compute_next_rescale_row()
            # The threshold relaxes only as 1 / row_count^2, so recurring outliers become data.
            factor = self.totals[kernel.OUTLIER_FACTOR_INDEX]
            factor *= (self.row_count / self.next_rescale_row) ** 2
            self.totals[kernel.OUTLIER_FACTOR_INDEX] = max(factor, 1.0)
        return count, mean_loss

    def _scale_l2_penalty(self) -> None:
        """Lower the default penalty as `prepare_problem` does, by the residuals' mean magnitude."""
        mean_loss, mean_square = self.totals[kernel.RECENT_LOSS_INDEX : kernel.LAST_STEP_INDEX]
        spread = float(mean_loss / math.sqrt(mean_square)) if mean_square else 0.0
        self.l2_factor = MAX_UNSCALED_SPREAD / max(spread, MAX_UNSCALED_SPREAD)
        self.config = self.config._replace(l2=self.unscaled_l2 * self.l2_factor)

    def _discount_statistics(self, factor: float) -> None:
        """Multiply the weight of all past rows by `factor`, which raises every rate."""
        self.statistics[: kernel.SUM_INDEX] *= factor
        self.layers[kernel.APPLIED_L1_INDEX : kernel.GRADIENT_INDEX] *= factor
        self.totals[: kernel.RECENT_LOSS_INDEX] *= factor


def _take_rows(X: MatrixLike, rows: slice | Array) -> MatrixLike:
    if isinstance(rows, slice):
        return X if rows.start == 0 and rows.stop >= X.shape[0] else X[rows]
    if isinstance(X, np.ndarray) and X.flags.c_contiguous:
        return X.take(rows, axis=0)  # several times faster than indexing
    return X[rows]


class DiagonalSolver(OnlineSolver):
    """The solver for many sparse columns, which it only scales.

    The coefficients are updated in place, so a chunk costs only its stored entries. A legacy stream
    also uses it for dense columns, and centres them until a chunk is sparse.
    """

    def __init__(self, shape: tuple[int, int], options: LinearOptions, is_legacy: bool) -> None:
        super().__init__(shape, options, is_legacy)
        self.is_centering = self.fit_intercept and is_legacy
        if not is_legacy:  # the short first steps of rare columns already regularise them
            self.totals[kernel.L2_WARMUP_INDEX] = 0.0

    def export_state(self) -> OnlineRecord:
        return replace(super().export_state(), is_centering=self.is_centering)

    def restore_state(self, record: OnlineRecord) -> None:
        super().restore_state(record)
        self.is_centering = record.is_centering

    def initialize_from_fit(
        self, moments: ColumnMoments, row_count: int, mean_weight: float, coef: Array
    ) -> None:
        super().initialize_from_fit(moments, row_count, mean_weight, coef)
        if not self.is_centering:
            self._move_center(-self.shift)

    def fit_chunk(self, chunk: Chunk, loss: Loss, coef: Array, intercept: Array) -> ChunkResult:
        average = self.layers[0, :, : self.column_count]
        if not np.may_share_memory(coef, average):
            average[:] = coef
        self.layers[0, :, -1] = intercept + average @ self.shift if self.is_centering else intercept
        if self.is_centering and not isinstance(chunk[0], np.ndarray):
            self._move_center(-self.shift)
            self.is_centering = False
        elif self.is_centering and not self.row_count:
            self._move_center(get_dense_row(chunk[0], 0))
        mean_loss = self._run_steps(chunk, loss)
        average = self.layers[0, :, : self.column_count]
        intercept = self.layers[0, :, -1] - (average @ self.shift if self.is_centering else 0)
        return average, intercept, mean_loss

    def _get_rate_constants(self, options: LinearOptions) -> RateConstants:
        if self.is_legacy:
            return RateConstants()
        # The log loss has no minimum to overshoot. Its Polyak step would truncate only the steps of
        # misclassified rows, which biases the model towards the majority class.
        return RateConstants(
            2.0 if options.loss in ("hinge", "log_loss") else 1.0,
            SPARSE_PRIOR_COUNT,
            4.0 if options.loss == "log_loss" else 1.0,
        )

    def _count_transformed_entries(self, X: MatrixLike) -> int:
        return int(X.size)

    def _has_fixed_coordinates(self) -> bool:
        return not self.is_centering

    def _transform_rows(self, X: MatrixLike) -> DenseRows | SparseRows:
        return as_kernel_rows(X - self.shift if isinstance(X, np.ndarray) else X)

    def _discount_statistics(self, factor: float) -> None:
        super()._discount_statistics(factor)
        self.statistics[kernel.SUM_INDEX] *= factor

    def _update_coordinates(self) -> None:
        self._move_center(self.statistics[kernel.SUM_INDEX, : self.column_count] / self.step_count)

    def _move_center(self, delta: Array) -> None:
        if delta.any():
            statistics = self.statistics[:, : self.column_count]
            squares, sums = statistics[kernel.SQUARE_SUM_INDEX], statistics[kernel.SUM_INDEX]
            squares[:] = np.maximum(squares + delta * (self.step_count * delta - 2 * sums), 0)
            sums -= self.step_count * delta
            self.layers[:2, :, -1] += self.layers[:2, :, : self.column_count] @ delta
            self.shift = self.shift + delta
