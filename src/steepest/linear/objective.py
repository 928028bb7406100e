"""A linear model's objective, evaluated by passes over a dataset."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf, isqrt, log
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.special import logsumexp

from steepest.datasets.dataset import Dataset, InMemoryDataset, Sums
from steepest.datasets.matrix import EMPTY_ARRAY, as_read_only
from steepest.datasets.threads import map_ordered
from steepest.datasets.validation import check_matrix, raise_invalid_entry
from steepest.formulas.losses import Loss, PiecewiseLoss, SquaredHingeLoss, is_piecewise
from steepest.formulas.penalties import Penalty
from steepest.kernels.passes import (
    StatisticsBuffers,
    accumulate_statistics,
    compute_finite_scores,
    evaluate_along_line,
)
from steepest.kernels.rows import TILE_ROWS, Array, RowBlock
from steepest.kernels.vectors import allocate_padded, copy_padded
from steepest.linear.passes import create_pass, estimate_pass_cost, has_many_outputs
from steepest.linear.problem import Problem
from steepest.linear.scaling import AffineScaling, ColumnMoments
from steepest.optimize.loop import IterationState
from steepest.options.linear import LinearOptions
from steepest.options.losses import LOSS_REGISTRY

MIN_THREADED_SCORES = 2**18  # in a line search
MIN_FACTOR_ORDER, MAX_FACTOR_ORDER = 1000, 6000  # such matrices take 8 MB and 288 MB
MAX_ROUNDED_COEFFICIENT = 30  # on standardised columns; larger ones would cancel in float32
NO_BUFFERS = StatisticsBuffers(np.empty(0))

type Derivative = Callable[[float], float]
type LineBlocks = tuple[list[tuple[Array, ...]], int | None]  # with their thread count


class ScoredBlock(NamedTuple):
    rows: RowBlock
    loss: Loss
    scores: Array
    buffers: StatisticsBuffers


class PassAccumulator:
    """Computes additional sums from each block of a pass, while its rows are in the cache."""

    result_size = 0  # the numbers in one block's sums
    reads_scores = True

    def create_buffers(self, row_count: int) -> StatisticsBuffers:
        return NO_BUFFERS

    def sum_block(self, block: ScoredBlock) -> Sums:
        return []


NO_SUMS = PassAccumulator()
NO_SUMS.reads_scores = False


class PassSums(NamedTuple):
    """The sums of a pass, not yet divided by the total weight."""

    loss: float
    squared_derivatives: float
    gradient: Array  # on the raw columns
    exact_loss: float  # differs from `loss` if that is smoothed
    accumulated: Sums


class Point(NamedTuple):
    params: Array
    value: float  # of the function being minimised, which may be smoothed
    gradient: Array  # of the loss and the L2 term
    objective: float
    mean_squared_derivative: float
    accumulated: Sums
    raw_params: Array | None = None  # if converting `params` would round them
    is_exact: bool = True  # false after a pass in float32, which must not be certified


def evaluate_loss_and_gradient(
    dataset: Dataset,
    loss: Loss,
    exact: Loss,
    raw: Array,
    accumulator: PassAccumulator = NO_SUMS,
    rounding: AffineScaling | None = None,
) -> PassSums:
    """Run one pass at the parameters `raw`, in the data's units. `loss` may smooth `exact`.

    With `rounding`, the products are in float32, on rows in those coordinates.
    """
    method = create_pass(dataset, loss, raw, rounding)
    keeps_scores = accumulator.reads_scores or loss != exact

    def sum_block(block: RowBlock) -> Sums:
        buffers = accumulator.create_buffers(len(block.y))
        scores, sums = method.sum_block(block, buffers, keeps_scores)
        exact_sum = 0.0 if loss == exact else sum_losses(exact, block.y, block.weights, scores)
        return [exact_sum, *sums, *accumulator.sum_block(ScoredBlock(block, loss, scores, buffers))]

    # Blocks are sized for the number of outputs at which the row kernels would cost the same.
    output_count = round(2 * estimate_pass_cost(dataset, len(raw)) / dataset.pass_cost - 1)
    result_size = raw.size + accumulator.result_size
    exact_sum, *sums = dataset.sum_blocks(sum_block, output_count, result_size)
    value, squares, gradient = method.convert_sums(sums[: method.sum_count])
    exact_sum = value if loss == exact else exact_sum
    return PassSums(value, squares, gradient, exact_sum, sums[method.sum_count :])


def sum_losses(loss: Loss, y: Array, weights: Array, scores: Array) -> float:
    scratch, scores = np.empty((2, TILE_ROWS * len(scores) // len(y))), as_read_only(scores)
    return float(evaluate_along_line(loss, y, weights, scores, scores, 0.0, scratch)[0])


def _sum_line_derivatives(t: float, loss: Loss, line_blocks: LineBlocks) -> float:
    def sum_block(vectors: tuple[Array, ...]) -> float:
        y, weights, scores, change = map(as_read_only, vectors)
        scratch = np.empty((2, TILE_ROWS * len(scores) // len(y)))
        return float(evaluate_along_line(loss, y, weights, scores, change, t, scratch)[1])

    (blocks, n_jobs), derivatives = line_blocks, list[float]()
    map_ordered(sum_block, blocks, derivatives.append, n_jobs)
    return sum(derivatives)


@dataclass
class _WeightedRow:
    weight: float
    row: Array

    def __add__(self, other: Self) -> Self:  # keeps the first row of maximum weight
        return other if other.weight > self.weight else self


def find_max_weight_row(dataset: Dataset) -> Array:
    def search_partition(partition: InMemoryDataset) -> Sums:
        weights = partition.weights
        index = int(weights.argmax()) if len(weights) else 0
        row = partition.matrix.get_dense_row(index)
        return [_WeightedRow(weights[index] if len(weights) else 1.0, row)]

    result: _WeightedRow = dataset.sum_partitions(search_partition)[0]
    return result.row


class MomentAccumulator(PassAccumulator):
    """Sums the column moments about a pivot: the row of maximum weight."""

    reads_scores = False

    def __init__(self, dataset: Dataset) -> None:
        self.pivot = find_max_weight_row(dataset)
        self._padded_pivot, self.result_size = copy_padded(self.pivot), 3 * dataset.column_count

    def create_buffers(self, row_count: int) -> StatisticsBuffers:
        return StatisticsBuffers(self._padded_pivot, moments=allocate_padded(3, len(self.pivot)))

    def sum_block(self, block: ScoredBlock) -> Sums:
        _, y, weights, _ = block.rows
        return [weights.sum() if len(weights) else len(y), block.buffers.moments]


def run_initial_pass(
    dataset: Dataset, loss: Loss, raw_params: Array, accumulator: MomentAccumulator | None
) -> tuple[ColumnMoments | None, PassSums]:
    """Evaluate `raw_params`, validate the entries and compute any moments, in one pass."""
    sums = evaluate_loss_and_gradient(dataset, loss, loss, raw_params, accumulator or NO_SUMS)
    if not accumulator:
        if not np.isfinite(sums.gradient).all() or np.isnan(sums.loss):
            check_matrix(dataset)
        return None, sums
    weight, moment_sums = sums.accumulated
    if not np.isfinite(moment_sums).all():
        raise_invalid_entry(dataset)
    moments = ColumnMoments.from_sums(weight, moment_sums, accumulator.pivot)
    return moments, sums._replace(accumulated=[])


def compute_column_moments(dataset: Dataset) -> ColumnMoments:
    accumulator = MomentAccumulator(dataset)

    def sum_range(partition: InMemoryDataset, span: slice) -> Sums:
        block, row_count = partition.get_block(span), span.stop - span.start
        buffers = accumulator.create_buffers(row_count)
        accumulate_statistics(block.X, row_count, block.weights, buffers)
        return [buffers.moments]

    (moment_sums,) = dataset.sum_ranges(sum_range, 1, accumulator.result_size)
    return ColumnMoments.from_sums(dataset.total_weight, moment_sums, accumulator.pivot)


def compute_weighted_means(dataset: Dataset) -> tuple[float, float]:
    """Return the weighted means of the targets and of the offsets."""

    def sum_partition(partition: InMemoryDataset) -> list[float]:
        y, weights, offset = partition.y, partition.weights, partition.offset
        if not len(weights):
            return [y.sum(), offset.sum()]
        return [float(weights @ y), float(weights[: len(offset)] @ offset)]

    y, offset = dataset.sum_partitions(sum_partition)
    return float(y / dataset.total_weight), float(offset / dataset.total_weight)


def _scale_penalty(problem: Problem, scale: Array, moments: ColumnMoments | None) -> Penalty:
    deviation = moments.compute_deviation() if moments and problem.penalty.standardize else None
    return problem.scale_penalty(scale, deviation)


@dataclass(eq=False)
class Objective:
    """The objective of `problem` as a function of parameters in the coordinates of `scaling`."""

    problem: Problem
    scaling: AffineScaling
    penalty: Penalty
    options: LinearOptions
    max_factor_order: int = MAX_FACTOR_ORDER  # of a dense matrix within the memory limit

    def __post_init__(self) -> None:
        self.dataset, self.loss = self.problem.dataset, self.problem.loss

    @classmethod
    def from_problem(cls, problem: Problem, moments: ColumnMoments | None = None) -> Self:
        """State `problem` on standardised columns if there are `moments`, else on the raw ones."""
        fit_intercept = problem.constraints.fit_intercept
        if moments:
            scaling = AffineScaling.create_standardization(moments, fit_intercept)
        else:
            scaling = AffineScaling.create_identity(problem.dataset.column_count, fit_intercept)
        penalty = _scale_penalty(problem, scaling.scale, moments)
        dataset, order = problem.dataset, MAX_FACTOR_ORDER
        if dataset.is_local:  # a cluster's limit is on the rows that it sends to the client
            order = min(order, isqrt(dataset.partitions.executor.max_resident_bytes // 8))
        return cls(problem, scaling, penalty, problem.options, max(order, MIN_FACTOR_ORDER))

    def change_scaling(self, scaling: AffineScaling, moments: ColumnMoments | None) -> Self:
        penalty = _scale_penalty(self.problem, scaling.scale, moments)
        return replace(self, scaling=scaling, penalty=penalty)

    def replace_dataset(self, dataset: Dataset) -> Self:
        if dataset is self.dataset:
            return self
        return replace(self, problem=replace(self.problem, dataset=dataset))

    @property
    def total_weight(self) -> float:
        return self.dataset.total_weight

    @property
    def max_vector_size(self) -> int:
        """The number of scores of which a dozen copies fit in the memory limit."""
        return self.max_factor_order**2 // 4

    def can_hold_scores(self, output_count: int) -> bool:
        """Whether vectors with an entry for each row and output fit in the memory limit."""
        return self.dataset.row_count * output_count <= self.max_vector_size

    def has_cheap_fallback(self, output_count: int) -> bool:
        """Whether a slow solver should hand over to the last one, which holds such vectors."""
        return self.options.solver == "auto" and self.can_hold_scores(output_count)

    def count_sample_rows(self, output_count: int) -> int:
        """Return the size of the largest sample that fits in memory with its scores."""
        dataset, limit = self.dataset, self.max_vector_size // output_count
        return int(min(dataset.row_count, dataset.max_resident_rows, max(limit, 1)))

    @property
    def piecewise_loss(self) -> PiecewiseLoss:
        if isinstance(self.loss, SquaredHingeLoss):
            return self.loss.to_smoothed_hinge()
        assert is_piecewise(self.loss)
        return self.loss

    @cached_property
    def padded_scaling(self) -> tuple[Array, Array]:
        return self.scaling.get_padded_scaling()

    @cached_property
    def raw_penalty(self) -> Penalty:
        """The penalty of the parameters in the data's units."""
        (l2, l1, lower_bound), scale = self.penalty, np.append(self.scaling.scale, 1.0)
        return Penalty(l2 / scale**2, l1 / scale, lower_bound)

    @cached_property
    def is_smooth(self) -> bool:
        """Whether the penalty is smooth: it has no L1 term and no bounds."""
        return self.penalty.is_smooth()

    @cached_property
    def null_score(self) -> float:
        """The score of the intercept-only model: the link of the mean target, or 0."""
        if self.problem.class_count or not self.problem.constraints.fit_intercept:
            return 0.0
        mean, offset = compute_weighted_means(self.dataset)
        spec = LOSS_REGISTRY[self.options.loss]
        if spec.has_log_link and offset:  # the mean exposure, which tiny exposures do not dominate
            (total,) = self.dataset.sum_partitions(
                lambda p: [logsumexp(p.offset, b=p.get_row_weights(), keepdims=True).tolist()]
            )
            offset = float(logsumexp(total)) - log(self.total_weight)
        return spec.apply_link(mean) - offset

    def fit_class_priors(self, origin: Point) -> Array:
        """Return softmax's intercepts without coefficients, given the point of zero parameters."""
        log_priors = np.log(np.maximum(1 / len(origin.params) - origin.gradient[:, -1], 1e-12))
        return np.asarray((log_priors - log_priors.mean()) * self.scaling.active_mask[-1])

    def evaluate_at(
        self,
        params: Array,
        loss: Loss | None = None,
        accumulator: PassAccumulator = NO_SUMS,
        may_round: bool = False,
    ) -> Point:
        """Run a pass, in float32 if it `may_round`. `loss` is a smoothed substitute."""
        raw, loss = self.scaling.params_to_raw(params), loss or self.loss
        rounding = self.get_rounding(params) if may_round else None
        sums = evaluate_loss_and_gradient(self.dataset, loss, self.loss, raw, accumulator, rounding)
        point = self.create_point(params, sums)
        return point._replace(is_exact=False) if rounding else point

    def get_rounding(self, params: Array) -> AffineScaling | None:
        """Return the scaling for float32 products, if they are faster and about 1e-5 accurate."""
        is_faster = self.dataset.is_dense and has_many_outputs(self.dataset, len(params))
        is_accurate = is_faster and 0 < np.abs(params[:, :-1]).max() < MAX_ROUNDED_COEFFICIENT
        return self.scaling if is_accurate else None

    def create_point(self, params: Array, sums: PassSums) -> Point:
        weight, penalty = self.total_weight, self.penalty.compute_value(params)
        gradient = self.scaling.gradient_from_raw(sums.gradient / weight) + self.penalty.l2 * params
        value, exact = sums.loss / weight + penalty, sums.exact_loss / weight + penalty
        mean_square = sums.squared_derivatives / weight
        return Point(params, value, gradient, exact, mean_square, sums.accumulated)

    def get_raw_params(self, point: Point) -> Array:
        raw = point.raw_params
        return self.scaling.params_to_raw(point.params) if raw is None else raw

    def compute_subgradient(self, point: Point) -> Array:
        if self.is_smooth:
            return point.gradient
        return self.penalty.compute_min_norm_subgradient(point.params, point.gradient)

    def create_state(self, point: Point, size: float = 0.0, gap: float = inf) -> IterationState:
        params, value = self.get_raw_params(point), point.objective
        gradient = self.scaling.gradient_to_raw(self.compute_subgradient(point))
        return IterationState(params, value, gradient, size, min(gap, value))

    def create_line_derivative(self, params: Array, step: Array, loss: Loss) -> Derivative:
        """Return the derivative in t at `params + t * step`. One pass caches the scores."""
        output_count, raw = len(params), self.scaling.params_to_raw(np.concatenate([params, step]))
        coef, bias = copy_padded(raw[:, :-1]), raw[:, -1].copy()

        def score_block(block: RowBlock) -> tuple[Array, ...]:
            pairs = np.empty((len(block.y), 2, output_count))
            compute_finite_scores(block.X, EMPTY_ARRAY, coef, bias, pairs.reshape(-1))
            scores, change = pairs[:, 0].flatten(), pairs[:, 1].flatten()
            scores[: len(block.offset)] += block.offset
            return block.y, block.weights, scores, change

        def score_partition(partition: InMemoryDataset) -> LineBlocks:
            is_large = partition.row_count * output_count > MIN_THREADED_SCORES
            n_jobs = partition.n_jobs if is_large else 1
            return partition.map_blocks(score_block, output_count), n_jobs

        lines = self.dataset.partitions.map_partitions(score_partition).persist_results()
        l2, l1, _ = self.penalty
        linear, quadratic = np.vdot(l2 * params, step), np.vdot(l2 * step, step)

        def compute_derivative(t: float) -> float:
            sums = lines.map_partitions(partial(_sum_line_derivatives, t, loss)).gather_results()
            derivative = sum(sums) / self.total_weight
            if not self.is_smooth:  # the left derivative, so that reaching zero counts as descent
                derivative += np.vdot(np.sign(params + t * (1 - 1e-12) * step), l1 * step)
            return float(derivative + linear + t * quadratic)

        return compute_derivative

    def compute_constant_loss(self, score: float, output_count: int) -> float:
        """Return the mean loss with zero coefficients and the intercept `score`."""
        loss = self.loss

        def sum_partition(partition: InMemoryDataset) -> list[float]:
            scores = np.full(partition.row_count * output_count, score)
            scores[: len(partition.offset)] += partition.offset
            return [sum_losses(loss, partition.y, partition.weights, scores)]

        return float(self.dataset.sum_partitions(sum_partition)[0] / self.total_weight)
