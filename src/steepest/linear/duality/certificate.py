"""A proved upper bound on the objective minus its optimum: the duality gap of a feasible point.

For duals u with the gradient g = A' u, the duality gap is the sum of the Fenchel-Young gaps of the
rows and of the penalty's columns. It is finite only if g is zero for the intercept and for every
unpenalised column, and within the L1 weight for a column without an L2 weight. So the duals of a
sample of rows are corrected by a Newton step, and all duals are then scaled towards zero.

Any sample gives a valid bound. A smaller one gives a looser bound, so the sample grows on failure.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from steepest.datasets.dataset import Dataset
from steepest.formulas.losses import PiecewiseLoss
from steepest.formulas.penalties import Penalty
from steepest.kernels.rows import Array
from steepest.linear.duality.design import Design
from steepest.linear.duality.differencing import create_design
from steepest.linear.duality.normal_equations import NormalEquations
from steepest.linear.duality.row_duals import BoxDuals, ExponentialDuals, RowDuals, get_conjugate
from steepest.linear.objective import Objective, Point
from steepest.linear.passes import has_many_outputs

# An entry of the gradient is treated as exact if a relative change of this size in its column's
# cells would make it so. That is the rounding error of the sum, and no outlier can inflate it.
BACKWARD_ERROR = 1e-13
INTERCEPT_BACKWARD_ERROR = 1e-11
MAX_CORRECTIONS = 5
MAX_SAMPLE_ITERATIONS = 200
MIN_SAMPLE_ROWS, SAMPLE_GROWTH_FACTOR = 500, 6


class DualPoint(NamedTuple):
    """The duals of `rows`, with the raw gradient and the Fenchel-Young gap of all other rows."""

    rows: Dataset
    duals: Array
    other_gradient: Array | float = 0.0
    other_gap: float = 0.0
    scores: Array | None = None  # of `rows` at the primal point, if a pass has stored them


class Candidate(NamedTuple):
    """A solver's result. Without `dual_point`, the duals are the derivatives in its last pass."""

    point: Point
    smoothed_loss: PiecewiseLoss | None = None  # of that pass
    dual_point: DualPoint | None = None
    estimated_gap: float = math.inf  # only sizes the first sample
    kept_entry_count: int = 0  # of the solver's sparse preconditioner


def compute_smoothing_gap(objective: Objective, point: Point, loss: PiecewiseLoss | None) -> float:
    """Return the rows' Fenchel-Young gap, with the derivatives of the smoothed `loss` as duals."""
    if loss is None:
        return 0.0
    excess = loss.smoothing_parameter - objective.piecewise_loss.smoothing_parameter
    return max(point.objective - point.value - excess * point.mean_squared_derivative / 2, 0.0)


def compute_duality_gap(
    penalty: Penalty, params: Array, value: float, row_gap: float, gradient: Array, error: Array
) -> float:
    """Return the gap of duals with `row_gap` and `gradient`, each entry known within `error`.

    Duals scaled by t have a row gap of at most t * row_gap + (1 - t) * loss, since the conjugate
    is convex and no loss is negative. At t = 0 the gap is the objective, `value`.
    """
    l2, l1, lower_bound = penalty
    has_intercept = params.ndim == 2 and not l2[-1]
    if has_intercept and penalty.is_smooth() and l2[:-1].all() and not error[..., :-1].any():
        # The same bound for a ridge penalty, in fewer passes over the parameters.
        if not (np.abs(gradient[:, -1]) <= error[..., -1]).all():
            return value
        residual = l2 * params
        residual += gradient
        squares = np.einsum("kj,kj->j", residual, residual)[:-1]
        gap = (
            row_gap + squares @ (0.5 / l2[:-1]) + 3 * np.abs(gradient[:, -1] * params[:, -1]).sum()
        )
        return max(float(gap), 0.0) if gap < value else value
    pull = np.where(lower_bound < 0, np.abs(gradient), -gradient)
    forgiven = np.minimum(np.maximum(pull - l1 - l2 * np.abs(params), 0), error)
    pull -= forgiven
    is_infeasible, factor = (pull > l1 * (1 + 1e-15)) & (l2 == 0), 1.0
    if is_infeasible.any():
        factor = float((l1 / pull)[is_infeasible].min())
    excess = np.maximum(factor * pull - l1, 0)
    conjugate = np.vdot(excess, excess / np.where(l2 > 0, 2 * l2, np.inf))
    products = np.vdot(gradient, params) + 2 * np.vdot(forgiven, np.abs(params))
    gap = factor * (row_gap + products + penalty.compute_value(params)) + conjugate
    gap = max(float(gap), 0.0) + (1 - factor) * value
    return gap if gap < value else value  # also if it is NaN


def compute_uncorrected_gap(objective: Objective, candidate: Candidate) -> float:
    """Bound the gap from the last pass alone, which suffices if that is accurate enough."""
    point, penalty = candidate.point, objective.penalty
    if candidate.dual_point:
        return point.objective
    row_gap = compute_smoothing_gap(objective, point, candidate.smoothed_loss)
    gradient, error = point.gradient - penalty.l2 * point.params, np.zeros(len(penalty.l2))
    error[-1] = INTERCEPT_BACKWARD_ERROR * math.sqrt(max(point.mean_squared_derivative, 0))
    return compute_duality_gap(penalty, point.params, point.objective, row_gap, gradient, error)


class Certificate:
    """Bounds the gap of `candidate`, with no more work than a bound of `tolerance` requires."""

    def __init__(
        self, objective: Objective, candidate: Candidate, tolerance: float, rng: np.random.Generator
    ) -> None:
        self.objective, self.candidate, self.point = objective, candidate, candidate.point
        self.tolerance, self.rng = tolerance, rng
        self.is_promising = candidate.estimated_gap <= 3 * tolerance

    @cached_property
    def params(self) -> Array:
        return self.objective.get_raw_params(self.point)

    def improve_gap(self, gap: float) -> float:
        bounds = self._iterate_bounds()
        while gap > self.tolerance and (bound := next(bounds, None)) is not None:
            gap = min(gap, bound)
        return gap

    def _iterate_bounds(self) -> Iterator[float]:
        objective, (point, smoothed_loss, dual_point, *_) = self.objective, self.candidate
        if dual_point:
            design = create_design(objective, dual_point.rows)
            scores = dual_point.scores
            scores = design.compute_scores(self.params) if scores is None else scores[:, None]
            duals = self._create_duals(design, scores, dual_point.duals[:, None])
            others = dual_point.other_gradient, dual_point.other_gap
            yield from self._iterate_corrections(design, duals, *others)
            return
        gradient = point.gradient - objective.penalty.l2 * point.params
        gradient = objective.scaling.gradient_to_raw(gradient)
        gradient *= objective.scaling.active_mask
        row_gap = compute_smoothing_gap(objective, point, smoothed_loss)
        dataset, output_count = objective.dataset, len(point.params)
        if has_many_outputs(dataset, output_count) and objective.penalty.l2[:-1].all():
            # Only the intercepts need a correction, for which a few rows of each class may suffice.
            count = MIN_SAMPLE_ROWS + 10 * output_count
            if 3 * count < objective.count_sample_rows(output_count):
                sample = dataset.sample_rows(count, self.rng)
                yield next(self._correct_sample(sample, gradient, row_gap))
        for rows in self._iterate_samples():
            yield from self._correct_sample(rows, gradient, row_gap)

    def _correct_sample(self, rows: Dataset, gradient: Array, row_gap: float) -> Iterator[float]:
        """Correct the duals of `rows`. `gradient` and `row_gap` are those of all rows."""
        design = create_design(self.objective, rows)
        duals = self._create_duals(design, design.compute_scores(self.params))
        if rows is self.objective.dataset:
            return self._iterate_corrections(design, duals, 0.0, 0.0)
        other_gradient = gradient - design.combine_rows(design.weights * duals.values)
        other_gap = max(row_gap - duals.compute_gap(), 0.0)
        return self._iterate_corrections(design, duals, other_gradient, other_gap)

    def _iterate_samples(self) -> Iterator[Dataset]:
        """Correcting a fraction p of the rows gives a bound of about 1 / p times the true gap."""
        dataset = self.objective.dataset
        fraction = 4 * self.candidate.estimated_gap / self.tolerance if self.is_promising else 0.0
        count = int(max(min(fraction, 1 / 16) * dataset.row_count, MIN_SAMPLE_ROWS))
        count += min(8 * dataset.column_count, dataset.row_count // 32)
        max_count = self.objective.count_sample_rows(len(self.params))
        fits_all_rows = self.objective.can_hold_scores(len(self.params))
        while 3 * count < dataset.row_count or not fits_all_rows:
            yield dataset.sample_rows(min(count, max_count), self.rng)
            if not self.is_promising:
                return
            if count >= max_count:
                break
            count *= SAMPLE_GROWTH_FACTOR
        if fits_all_rows:
            yield dataset

    def _create_duals(self, design: Design, scores: Array, values: Array | None = None) -> RowDuals:
        loss = self.objective.loss
        if not (conjugate := get_conjugate(loss, design.y)):
            return ExponentialDuals(loss, design, scores)
        if values is None:
            smoothed_loss = self.candidate.smoothed_loss
            smoothing = smoothed_loss.smoothing_parameter if smoothed_loss else conjugate.smoothing
            values = conjugate._replace(smoothing=smoothing).compute_derivatives(scores)
        return BoxDuals(conjugate, design.weights, scores, values, self.tolerance)

    def compute_limit_gap(self, design: Design, scores: Array, loss_decrease: float) -> float:
        """Bound the gap to the infimum. `scores` are the limit along a direction of recession."""
        duals = self._create_duals(design, scores)
        gap = self.point.objective
        for bound in self._iterate_corrections(design, duals, 0.0, loss_decrease):
            if (gap := min(gap, bound)) <= self.tolerance:
                break
        return gap

    def _iterate_corrections(
        self, design: Design, duals: RowDuals, other_gradient: Array | float, other_gap: float
    ) -> Iterator[float]:
        """Yield the gap after correcting the intercept alone, and then after each Newton step."""
        params, penalty, value = self.params, self.objective.raw_penalty, self.point.objective
        terms = design.weights * duals.values
        # A sum of n terms has a magnitude of up to sqrt(n) times their norm.
        error_factor = self.objective.dataset.row_count / math.sqrt(len(terms))
        error = np.zeros(params.shape)
        error[:, -1] = BACKWARD_ERROR * error_factor * np.linalg.norm(terms)
        gradient = np.broadcast_to(other_gradient, params.shape)
        gradient = _add_balanced_terms(design, duals, gradient, terms, error[0, -1])
        row_gap = other_gap + duals.compute_gap()
        yield compute_duality_gap(penalty, params, value, row_gap, gradient, error)
        if not self.is_promising or not row_gap < self.tolerance:
            return
        squares = (terms * terms).sum(axis=1, keepdims=True)
        squares = design.combine_squares(squares, np.zeros(params.shape[1] - 1))
        error[:] = BACKWARD_ERROR * error_factor * np.sqrt(squares)
        yield compute_duality_gap(penalty, params, value, row_gap, gradient, error)
        equations = NormalEquations(design, len(params), self.candidate.kept_entry_count)
        total_step, is_sample = (
            np.zeros(params.shape),
            len(terms) < self.objective.dataset.row_count,
        )
        if is_sample and not self.candidate.dual_point:  # it may be too small to have a solution
            equations.max_iterations = MAX_SAMPLE_ITERATIONS
        relative_error, norms = 1e-4 if penalty.l2[:-1].all() else 1e-10, list[float]()
        for index in range(MAX_CORRECTIONS):
            equations.is_precise = index > 0 or not is_sample
            residual, diagonal = self._plan_correction(
                gradient + penalty.l2 * (params + total_step)
            )
            norms.append(np.abs(residual[:, :-1] * self.objective.scaling.scale).max(initial=0))
            if is_sample and index > 1 and norms[-1] > 0.99 * norms[-2]:
                return  # the sample has too few entries of a rare column
            equations.factorize_system(curvature := duals.compute_curvature(), diagonal)
            step, score_change = equations.solve_system(-residual, relative_error)
            change, total_step = duals.move_duals(curvature, score_change), total_step + step
            gradient = _add_balanced_terms(design, duals, gradient, change, error[0, -1])
            row_gap = other_gap + duals.compute_gap()
            # Collinear columns share their rounding errors in proportion to their curvatures.
            shared = error[:, -1:] * np.sqrt(equations.squares / curvature.weights.sum())
            yield compute_duality_gap(
                penalty, params, value, row_gap, gradient, np.fmax(error, shared)
            )
            if not row_gap + np.vdot(penalty.l2 * total_step, total_step) / 2 < 2 * self.tolerance:
                return

    def _plan_correction(self, gradient: Array) -> tuple[Array, Array]:
        """Return the part of `gradient` to remove, and each entry's freedom to deviate from that.

        An entry that is inside its L1 weight, at a negligible cost in gap, need only stay inside.
        """
        params, penalty, budget = self.params, self.objective.raw_penalty, 0.01 * self.tolerance
        # Aim inside the L1 weights, so that an inexact solve does not force the duals to be scaled.
        margin = min(budget / (penalty.compute_value(params) or math.inf), 1e-3)
        inner = penalty._replace(l1=penalty.l1 * (1 - margin))
        residual = inner.compute_min_norm_subgradient(params, gradient)
        slack = inner.l1 - np.where(penalty.lower_bound < 0, np.abs(gradient), -gradient)
        max_cost = 10 * budget / (int(np.count_nonzero(params)) or 1)
        is_inside = (slack > 0) & (np.abs(residual * params) <= max_cost)
        # An entry far outside its L1 weight, such as a timestamp's, may end anywhere inside.
        is_far = (slack < -inner.l1) & (inner.l1 > 0) & (penalty.l2 == 0)
        is_far &= inner.l1 * np.abs(params) <= max_cost
        residual, slack = np.where(is_far, gradient, residual), np.where(is_far, inner.l1, slack)
        freedom = slack**2 / budget
        # Omit a zero coefficient unless a slight correction could push its gradient outside.
        spread = np.append(1 / self.objective.scaling.scale, 1.0)
        freedom[(slack > np.maximum(0.2 * inner.l1, 1e-7 * spread)) & (params == 0) & ~is_far] = (
            np.inf
        )
        freedom = np.where(is_inside | is_far, freedom, 0.0)
        residual, freedom = np.where(is_inside, 0.0, residual), penalty.l2 + freedom
        if len(params) > 1:  # no duals of softmax change a column's sum over the classes
            total = freedom.sum(axis=0)
            fractions = np.where(total > 0, freedom / total, 1 / len(params))
            residual -= np.where(total < np.inf, fractions * residual.sum(axis=0), 0.0)
        return residual, freedom


def _add_balanced_terms(
    design: Design, duals: RowDuals, gradient: Array, terms: Array, error: float
) -> Array:
    """Add the weighted duals `terms` to `gradient`, after moving `duals` so that all sum to 0."""
    residual = (gradient[:, -1] + terms.sum(axis=0)) * design.active_mask[-1]
    for _ in range(MAX_CORRECTIONS):
        if not np.abs(residual).max() > error:
            break
        weights, probabilities = curvature = duals.compute_curvature()
        hessian = np.diag(weights.sum(axis=0))
        if not (np.isfinite(hessian).all() and hessian.any()):
            break
        if probabilities is None:
            step = -residual / hessian[0]
        else:
            step = -np.linalg.lstsq(hessian - weights.T @ probabilities, residual, 1e-14)[0]
        change = duals.move_duals(curvature, np.broadcast_to(step, weights.shape))
        terms, residual = terms + change, residual + change.sum(axis=0)
    return np.asarray(gradient + design.combine_rows(terms))
