"""The fit under an infinite penalty, and the range of penalty strengths that it implies."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.errors import OptionError, OptionName
from steepest.formulas.losses import is_nonsmooth
from steepest.formulas.penalties import Penalty
from steepest.kernels.rows import Array
from steepest.linear.fitting import fit_linear
from steepest.linear.objective import MomentAccumulator, Objective, run_initial_pass
from steepest.linear.problem import Problem, encode_targets
from steepest.linear.scaling import ColumnMoments

MAX_THRESHOLD_FITS = 30
# In these units, 1 is the curvature that one row adds to a typical coefficient.
# Below this, rounding errors in the gradient reach the seventh digit of the coefficients.
MIN_ROW_STRENGTH = 1e-5
INITIAL_SIGNAL_TO_NOISE = 3.0  # the ratio of variances for which the first alpha would be optimal


class AlphaRange(NamedTuple):
    """Penalty strengths, in decreasing order."""

    maximum: float  # the model is empty or, without an L1 term, nearly so
    unmasked: float  # below it, no column is suppressed only because of its small units
    path_end: float  # the default end of a path
    minimum: float  # the model is as good as unpenalised
    initial: float  # where a search starts


def _merge_class_rows(dataset: Dataset, class_count: int) -> Dataset:
    """Return one row for each class, with the same loss for a constant model, if that exists."""
    totals, offset_count = dataset.sum_partitions(
        lambda p: [np.bincount(p.y.astype(int), p.get_row_weights(), class_count), len(p.offset)]
    )
    if offset_count or dataset.row_count < class_count:
        return dataset
    rows = dataset.take_rows(np.arange(class_count))
    return rows.replace_vectors(y=np.arange(class_count), weights=totals)


def fit_on_columns(problem: Problem, indices: Array, tol: float | None) -> Array:
    """Return the unpenalised optimum's parameters, if only the columns at `indices` are used."""

    def select_columns(partition: InMemoryDataset) -> InMemoryDataset:
        if len(indices):
            return partition.take_columns(indices)
        # One empty column, in the layout for which the kernels are compiled.
        create = np.zeros if partition.is_dense else sparse.csr_array
        return partition.replace_matrix(create((partition.row_count, 1), dtype=partition.dtype))

    dataset, options, count = problem.dataset, problem.options, problem.class_count
    if count and not len(indices):
        dataset = _merge_class_rows(dataset, count)
    dataset = dataset.map_and_persist(select_columns)
    options = replace(options, tol=tol, solver="auto", max_iter=1000, init="zeros")
    subproblem = problem.select_columns(dataset, indices if len(indices) else np.zeros(1, int))
    fitted = fit_linear(replace(subproblem, options=options).fix_penalty(0.0, 0.0)).params
    params = np.zeros((len(fitted), problem.dataset.column_count + 1))
    params[:, indices], params[:, -1] = fitted[:, : len(indices)], fitted[:, -1]
    return params


def encode_dataset(problem: Problem) -> Dataset:
    """Return the problem's rows with the targets that its loss expects."""
    if problem.class_count != 2:
        return problem.dataset
    dataset = problem.dataset.map_lazily(lambda p: p.replace_vectors(y=encode_targets(p.y, 2)))
    dataset.total_weight = problem.dataset.total_weight
    return dataset


def compute_unit_penalty(problem: Problem, scale: Array, moments: ColumnMoments) -> Penalty:
    """Return the penalty of columns times `scale`, with a strength of 1 on both terms."""
    problem = replace(problem, penalty=problem.penalty._replace(l2=1.0, l1=1.0))
    return problem.scale_penalty(scale, moments.compute_deviation())


class NullModel:
    """The optimum with only the intercept and the unpenalised columns, and a pass at it."""

    def __init__(self, problem: Problem, has_l1: bool) -> None:
        self.problem, columns = problem, problem.penalty.columns
        self.free_columns = np.empty(0, int)
        if columns:
            self.free_columns = np.flatnonzero(columns.l2_factor + columns.l1_factor == 0)
        self.params = fit_on_columns(problem, self.free_columns, 1e-12 if has_l1 else 1e-3)
        dataset = encode_dataset(problem)
        moments, sums = run_initial_pass(
            dataset, problem.loss, self.params, MomentAccumulator(dataset)
        )
        assert moments
        self.moments = moments
        self.objective = Objective.from_problem(replace(problem, dataset=dataset), moments)
        scaling = self.objective.scaling
        self.loss = sums.loss / dataset.total_weight
        self.gradient = scaling.gradient_from_raw(sums.gradient / dataset.total_weight)
        # Exact for least squares, and of the right order and units even for a nonsmooth loss.
        self.curvature = (sums.squared_derivatives / (2 * sums.loss) if sums.loss > 0 else 0) or 1.0
        self.unit_penalty = compute_unit_penalty(problem, scaling.scale, moments)

    def compute_alpha_range(self, l1_fraction: float) -> AlphaRange:
        problem, l2, dataset = self.problem, self.unit_penalty.l2, self.problem.dataset
        if not l2.any():
            raise OptionError(
                t"No column is penalised, so {OptionName('alpha')} has no effect on the fit."
            )
        # The strengths at which each column's penalty equals its curvature.
        scaling, squares = self.objective.scaling, np.ones(len(l2))
        if problem.constraints.fit_intercept:  # sparse columns are scaled, but not centred
            squares[:-1] = self.moments.variance * scaling.scale**2
        mask = (l2 > 0) & (squares > 0) & scaling.active_mask
        strengths = self.curvature * squares[mask] / l2[mask]
        strengths = strengths if len(strengths) else np.ones(1)
        low, typical, high = np.quantile(strengths, [0, 0.5, 1]).tolist()
        if problem.penalty.standardize and problem.options.penalty_factor is None:
            low = typical = high = self.curvature  # indicators are in their natural units
        if l1_fraction and self.l1_threshold:
            maximum = self.l1_threshold / l1_fraction
            unmasked = maximum * math.sqrt(low / high)
            path_end = maximum * (1e-2 if dataset.row_count < dataset.column_count else 1e-4)
            return AlphaRange(maximum, unmasked, path_end, 1e-5 * l1_fraction * unmasked, maximum)
        maximum, row_strength = 30 * float(strengths.sum()), 1 / dataset.row_count
        initial = min(float(strengths.sum()), len(strengths) * typical) / INITIAL_SIGNAL_TO_NOISE
        minimum = MIN_ROW_STRENGTH * low
        return AlphaRange(maximum, low, 1e-4 * low, minimum * row_strength, initial * row_strength)

    @cached_property
    def l1_threshold(self) -> float:
        """The least L1 strength at which this model is optimal."""
        _, l1, lower_bound = self.unit_penalty
        pull = np.where(lower_bound < 0, np.abs(self.gradient), -self.gradient)
        threshold = float((pull / np.where(l1 > 0, l1, np.inf)).max())
        if is_nonsmooth(self.problem.loss) and self.loss > 0:
            return self._search_threshold(threshold or 1 / l1.max())
        return threshold * (1 + 1e-6)

    def _search_threshold(self, guess: float) -> float:
        """Maximise the loss decrease per unit of L1 norm (Dinkelbach, 1967).

        The gradient does not determine the threshold if rows are at a breakpoint of the loss.
        """
        options = replace(self.problem.options, tol=1e-7, solver="auto", max_iter=1000)
        problem, scaling = replace(self.problem, options=options), self.objective.scaling
        strength, is_lower_bound = 0.9 * guess, False
        for _ in range(MAX_THRESHOLD_FITS):
            fit = fit_linear(problem.fix_penalty(strength, 1.0))
            norm = float((np.abs(scaling.params_from_raw(fit.params)) @ self.unit_penalty.l1).sum())
            if norm and (decrease := self.loss - fit.objective) > 1e-9 * self.loss:
                strength, is_lower_bound = 1.003 * (strength + decrease / norm), True
            elif is_lower_bound:
                return strength
            elif (strength := strength / 3) < 1e-4 * guess:
                return guess
        return strength
