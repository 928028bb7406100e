"""The optimisation problem of a linear model, and the one path from options to it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.datasets.splitting import check_holdout_size, split_holdout_dataset
from steepest.datasets.validation import check_vector, check_weights
from steepest.errors import OptionError, OptionName
from steepest.formulas.losses import Loss, build_loss
from steepest.formulas.penalties import Penalty
from steepest.kernels.rows import Array
from steepest.options.domains import Number
from steepest.options.linear import LinearOptions
from steepest.options.losses import LOSS_REGISTRY

CLASS_SIGNS = np.array([-1.0, 1.0])
# Up to this spread, the default alpha shrinks a robust fit of unit columns by about 1% at most.
MAX_UNSCALED_SPREAD = 10.0
MAX_SPREAD_ROWS = 2**15


class ColumnPenalties(NamedTuple):
    """Each column's multipliers of the two penalty terms, and whether it may be standardised."""

    l2_factor: Array
    l1_factor: Array
    is_standardizable: Array


class ElasticNet(NamedTuple):
    """The penalty sum(l2 / 2 * coef^2 + l1 * |coef|), on standardised columns if `standardize`."""

    l2: float
    l1: float
    standardize: bool
    columns: ColumnPenalties | None = None  # `None` treats all columns alike


class Constraints(NamedTuple):
    lower_bound: float | Array  # 0 or -inf, of every coefficient or of each parameter
    fit_intercept: bool


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise the weighted mean `loss` on `dataset` plus `penalty`, subject to `constraints`.

    With `class_count` > 0 the targets are class indices. Parameters have the shape
    (output_count, column_count + 1), with the intercept last. `options` configures the solver.
    """

    dataset: Dataset
    loss: Loss
    penalty: ElasticNet
    constraints: Constraints
    class_count: int
    options: LinearOptions
    validation: Dataset | None = None
    term_names: Sequence[str] | None = None  # for messages; without them, columns have indices

    @classmethod
    def from_options(cls, dataset: Dataset, options: LinearOptions, class_count: int = 0) -> Self:
        """State the problem on `dataset` as it is. `prepare_problem` also weights and splits it."""
        penalty = ElasticNet(*options.penalty_strengths, options.standardize)
        constraints = Constraints(0.0 if options.positive else -math.inf, options.fit_intercept)
        return cls(
            dataset, build_loss(options, class_count), penalty, constraints, class_count, options
        )

    def scale_penalty(self, column_scale: Array, deviation: Array | None) -> Penalty:
        """Return the per-parameter penalty and bounds for columns multiplied by `column_scale`.

        `deviation` has the columns' standard deviations, if they have been computed.
        """
        (l2, l1, standardize, columns), factor = self.penalty, column_scale
        if standardize and deviation is not None:
            factor = factor * (
                np.where(columns.is_standardizable, deviation, 1) if columns else deviation
            )
        factor = np.append(factor, 0.0)
        penalty = Penalty(
            l2 * factor**2, l1 * factor, np.full(len(factor), self.constraints.lower_bound)
        )
        penalty.lower_bound[-1] = -np.inf
        if columns:
            penalty.l2[:-1] *= columns.l2_factor
            penalty.l1[:-1] *= columns.l1_factor
        return penalty

    def fix_penalty(self, alpha: float, l1_fraction: float) -> Self:
        """Return the problem with the strength `alpha`, with `l1_fraction` of it on the L1 term."""
        options = self.options.fix_penalty(alpha, l1_fraction)
        penalty = self.penalty._replace(l2=alpha * (1 - l1_fraction), l1=alpha * l1_fraction)
        return replace(self, options=options, penalty=penalty)

    def select_columns(self, dataset: Dataset, indices: Array | slice) -> Self:
        """Return the problem on `dataset`, whose columns are this problem's at `indices`."""
        columns = self.penalty.columns
        columns = columns and ColumnPenalties._make(field[indices] for field in columns)
        penalty = self.penalty._replace(columns=columns)
        return replace(self, dataset=dataset, penalty=penalty, term_names=None)


def prepare_problem(
    dataset: Dataset,
    options: LinearOptions,
    class_count: int = 0,
    class_weights: Array | None = None,
    validation: Dataset | None = None,
    term_names: Sequence[str] | None = None,
    columns: ColumnPenalties | None = None,
) -> Problem:
    """Apply the class weights, and hold out rows for early stopping unless `validation` has some.

    `class_weights` is the result of `resolve_class_weights`. `columns` replaces `penalty_factor`.
    """
    options.check_task(class_count > 0)
    if options.class_weight == "balanced":
        class_weights = _compute_balanced_weights(dataset, class_count)
    if class_weights is not None:
        dataset = _apply_class_weights(dataset, class_weights)
        validation = validation and _apply_class_weights(validation, class_weights)
    if options.early_stopping and validation is None:
        fraction = options.validation_fraction
        check_holdout_size(dataset.row_count, fraction, "validation_fraction")
        dataset, validation = split_holdout_dataset(
            dataset, fraction, options.seed, class_count > 0
        )
    if validation and not validation.total_weight:
        raise ValueError("Every validation row's weight is zero.")
    if options.scales_alpha and not class_count:
        factor = MAX_UNSCALED_SPREAD / max(_estimate_target_spread(dataset), MAX_UNSCALED_SPREAD)
        options = replace(options, alpha=options.alpha * factor, has_default_alpha=False)
    problem = Problem.from_options(dataset, options, class_count)
    if options.penalty_factor is not None:
        values = _resolve_penalty_factor(options.penalty_factor, dataset.column_count, term_names)
        columns = ColumnPenalties(values, values, np.ones(len(values), bool))
    penalty = problem.penalty._replace(columns=columns)
    return replace(problem, penalty=penalty, validation=validation, term_names=term_names)


def _resolve_penalty_factor(value: Any, column_count: int, names: Sequence[str] | None) -> Array:
    option = OptionName("penalty_factor")
    if isinstance(value, Mapping):
        keys = range(column_count) if names is None else names
        if unknown := value.keys() - keys:
            raise OptionError(t"{option} names {min(unknown, key=str)!r}, which is not a column.")
        value = [value.get(key, 1.0) for key in keys]
    factor = np.asarray(value)
    if factor.shape != (column_count,) or factor.dtype.kind not in "biuf":
        raise OptionError(
            t"{option} must have a number for each of the {column_count} columns, but has the shape"
            t" {factor.shape} and the dtype {factor.dtype}."
        )
    if len(invalid := np.flatnonzero(~(np.isfinite(factor) & (factor >= 0)))):
        index = invalid[0]
        raise OptionError(t"{option} must be {Number()}, but column {index} has {factor[index]}.")
    return factor.astype(float)


def _estimate_target_spread(dataset: Dataset) -> float:
    """Return the weighted median of the targets' nonzero deviations from their median."""
    keep_fraction = MAX_SPREAD_ROWS / dataset.row_count

    def sample_targets(partition: InMemoryDataset) -> Array:
        y = partition.y - partition.offset if len(partition.offset) else partition.y
        row_mask = np.random.default_rng(0).random(len(y)) < keep_fraction
        return np.array([y[row_mask], partition.get_row_weights()[row_mask]])

    def compute_median(values: Array, weights: Array) -> float:
        if not weights.any():
            return 0.0
        return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))

    y, weights = np.hstack(dataset.partitions.map_partitions(sample_targets).gather_results())
    deviations = np.abs(y - compute_median(y, weights))
    return compute_median(deviations, weights * (deviations > 0))


def resolve_class_weights(
    options: LinearOptions, class_count: int, find_class: Callable[[Any], int | None]
) -> Array | None:
    """Return each class's weight if `class_weight` is a mapping. `find_class` indexes its keys."""
    if not isinstance(options.class_weight, Mapping):
        return None
    weights = np.ones(class_count)
    for label, weight in options.class_weight.items():
        if weight not in Number():
            raise OptionError(
                t"The {OptionName('class_weight')} of {label!r} must be {Number()}, not {weight!r}."
            )
        if (index := find_class(label)) is not None:
            weights[index] = weight
    return weights


def _compute_balanced_weights(dataset: Dataset, class_count: int) -> Array:
    (totals,) = dataset.sum_partitions(
        lambda p: [np.bincount(p.y.astype(int), p.get_row_weights(), class_count)]
    )
    weights: Array = totals.mean() / np.where(totals > 0, totals, np.inf)
    return weights


def _apply_class_weights(dataset: Dataset, weights: Array) -> Dataset:
    return dataset.map_lazily(
        lambda p: p.replace_vectors(weights=weights[p.y.astype(int)] * p.get_row_weights())
    )


def count_outputs(class_count: int) -> int:
    """Return the number of scores for each row: one, unless there are more than two classes."""
    return class_count if class_count > 2 else 1


def check_offset_outputs(output_count: int) -> None:
    if output_count > 1:
        raise OptionError(
            t"{OptionName('offset')} is added to a single score, so it needs at most two classes."
        )


def check_rows(
    row_count: int,
    y: Array,
    weights: Array | None,
    offset: Array | None,
    options: LinearOptions,
    first_row: int = 0,
) -> tuple[float, float]:
    """Validate the vectors of the rows from `first_row` on. Return the range of the weights."""
    if not row_count:
        raise ValueError("X has no rows.")
    if check_vector("y", y, row_count, first_row)[0] <= 0:
        check_target_range(y, options, lambda index: f"row {first_row + index}")
    if offset is not None:
        check_vector("offset", offset, row_count, first_row)
    return (1.0, 1.0) if weights is None else check_weights(weights, row_count, first_row)


def check_target_range(y: Array, options: LinearOptions, locate_row: Callable[[int], str]) -> None:
    """Reject negative targets under a log link, and zeros under the gamma deviance."""
    if LOSS_REGISTRY[options.loss].has_log_link:
        is_gamma = options.loss == "gamma" or (options.loss == "tweedie" and options.power == 2)
        if (invalid_mask := y <= 0 if is_gamma else y < 0).any():
            index, expected = (
                int(invalid_mask.argmax()),
                "above zero" if is_gamma else "of zero or more",
            )
            raise OptionError(
                t"{OptionName('loss', options.loss)} needs targets {expected}, but"
                t" {locate_row(index)} has {y[index]:g}."
            )


def encode_targets(y: Array, class_count: int) -> Array:
    """Map two class indices to -1 and +1. Other targets are returned unchanged."""
    if class_count != 2:
        return y
    return CLASS_SIGNS.take(y) if y.dtype.kind == "i" else y * 2.0 - 1


def create_initial_params(
    options: LinearOptions, class_count: int, column_count: int, rng: np.random.Generator
) -> Array:
    shape = count_outputs(class_count), column_count + 1
    if options.init == "zeros":
        return np.zeros(shape)
    params = rng.standard_normal(shape)
    return project_params(np.abs(params) if options.positive else params, options)


def project_params(params: Array, options: LinearOptions) -> Array:
    """Return the projection of `params` onto the constraints, as a new array."""
    params = np.array(params, np.float64, order="C")
    if options.positive:
        params[:, :-1] = np.maximum(params[:, :-1], 0)
    params[:, -1] *= options.fit_intercept
    return params
