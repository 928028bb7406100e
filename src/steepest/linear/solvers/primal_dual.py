"""A primal-dual predictor-corrector method (Mehrotra 1992) for every loss and penalty.

It minimises a smooth loss plus l2 . x^2 / 2 plus a sum of piecewise terms, each of them

    weight * max over lower <= dual <= upper of dual * (entry - target) - smoothing * dual^2 / 2.

An entry is a row's score for a piecewise loss, or a parameter for an L1 weight or a bound. Without
such terms it is Newton's method. It works on the raw columns and is invariant to their scales.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from steepest.datasets.matrix import as_read_only
from steepest.formulas.losses import is_quadratic
from steepest.kernels.passes import evaluate_along_line
from steepest.kernels.rows import TILE_ROWS, Array
from steepest.linear.duality.design import Design
from steepest.linear.duality.differencing import DifferencedDesign
from steepest.linear.duality.normal_equations import NormalEquations
from steepest.linear.duality.row_duals import Curvature, ExponentialDuals, get_conjugate
from steepest.linear.objective import Objective
from steepest.optimize.line_search import find_line_minimum

FRACTION_TO_BOUNDARY = 0.995
TYPICAL_ROW_RANGE = 5  # of a row's norm, relative to the median
MIN_CENTRALITY = 0.01  # of a multiplier times its slack, relative to the mean
SHORT_STEP_SIZE, MAX_SHORT_STEPS, MAX_RESTARTS = 0.02, 4, 4
MIN_RESOLVED_GAP = 1e-8  # relative to the start
SOLVE_ERROR = 1e-4  # of a step, squared, relative to the complementarity or to the Newton decrement


class PiecewiseTerms(NamedTuple):
    """One entry per term. `indices` refer to the scores followed by the parameters."""

    indices: Array
    weight: Array
    target: Array
    lower: Array
    upper: Array
    smoothing: Array
    typical_dual: Array  # the initial distance from a bound if the other bound is infinite


class Step(NamedTuple):
    params: Array
    scores: Array
    slacks: Array
    multipliers: Array
    max_size: float


class PrimalDualMethod:
    """The iterate. `multipliers` and `slacks` have a row for each bound on the duals.

    Storing both slacks avoids cancellation near a bound. An infinite bound has the multiplier 0.
    """

    def __init__(
        self,
        objective: Objective,
        design: Design,
        params: Array,
        value: float,
        linear: Array | float,
    ) -> None:
        """Start from the raw `params`, with a complementarity of about their objective `value`.

        `linear` is the gradient of a linear term, which represents the rows outside `design`.
        """
        self.linear, value = linear, value or 1.0
        self.objective, self.design, self.params = objective, design, params
        self.equations, self.l2 = NormalEquations(design, len(params)), objective.raw_penalty.l2
        self.scores, self.conjugate = design.compute_scores(params), None
        if not is_quadratic(objective.loss):
            self.conjugate = get_conjugate(objective.loss, design.y)
        magnitudes, row_norms = design.compute_typical_sizes()
        self.terms = terms = self._create_terms(value, magnitudes)
        is_identity = np.array_equal(terms.indices, np.arange(len(self.scores)))
        self.is_one_term_per_row, self.zero_params = is_identity, np.zeros(params.shape)
        self.is_bounded = np.isfinite([terms.upper, terms.lower])
        spans = np.where(self.is_bounded.all(axis=0), terms.upper - terms.lower, terms.typical_dual)
        self.duals = np.where(self.is_bounded[0], terms.upper - spans / 2, terms.lower + spans / 2)
        # A row with huge cells starts near a dual of zero, or it would dominate the gradient.
        factors = np.minimum(TYPICAL_ROW_RANGE * np.median(row_norms) / row_norms, 1)
        self.duals *= np.append(factors, 1)[
            np.minimum(terms.indices, len(factors)) if self.conjugate else -1
        ]
        slacks = [terms.upper - self.duals, self.duals - terms.lower]
        self.slacks, excess = np.where(self.is_bounded, slacks, 1.0), self._compute_excess()
        multipliers = np.maximum([excess, -excess], 0) + value / (2 * self.slacks)
        self.multipliers = multipliers * self.is_bounded
        self.total_weight = float((self.is_bounded @ terms.weight).sum())
        self.infeasibility = value if len(spans) else 0.0  # shrinks with each step's size
        self.step_size, self.gap, self.initial_value = 0.0, math.inf, value
        self.decrement, self.short_step_count, self.restart_count = value, 0, 0

    @staticmethod
    def has_terms(objective: Objective) -> bool:
        loss = objective.loss
        has_conjugate = get_conjugate(loss, np.empty(0)) is not None
        return not objective.is_smooth or (has_conjugate and not is_quadratic(loss))

    def _create_terms(self, value: float, magnitudes: Array) -> PiecewiseTerms:
        design, (_, l1, lower_bound) = self.design, self.objective.raw_penalty
        weights, groups = design.weights[:, 0], list[tuple[Array | float, ...]]()
        if conjugate := self.conjugate:
            rows, (*_, epsilon, smoothing) = np.flatnonzero(weights), conjugate
            target, lower, upper = (
                np.broadcast_to(v, design.y.shape)[rows, 0] for v in conjugate[:3]
            )
            typical = math.sqrt(2 * value / smoothing) if smoothing else (upper - lower).max()
            pieces = [(target - epsilon, lower, 0.0), (target + epsilon, 0.0, upper)]
            for piece in pieces if epsilon else [(target, lower, upper)]:
                groups.append((rows, weights[rows], *piece, smoothing, typical))
        else:
            terms = self._differentiate_loss()[0]
            typical = float(np.abs(terms).sum()) or 1.0
        is_nonsmooth = ((l1 > 0) | (lower_bound == 0)) & design.active_mask
        indices = np.flatnonzero(np.tile(is_nonsmooth, len(self.params)))
        columns, weight = indices % len(l1), (len(weights) * self.params.size) ** -0.5
        upper = l1[columns] / weight
        lower = np.where(lower_bound[columns] == 0, -np.inf, -upper)
        spread = (
            typical / weight * np.minimum(1 / self.objective.scaling.scale, magnitudes)[columns]
        )
        groups.append((self.scores.size + indices, weight, 0.0, lower, upper, 0.0, spread))
        fields = zip(*(np.broadcast_arrays(*group) for group in groups), strict=True)
        return PiecewiseTerms(*map(np.concatenate, fields))

    def _differentiate_loss(self) -> tuple[Array, Curvature]:
        """Return the weighted derivatives and the curvature of a loss that has no terms."""
        loss, design = self.objective.loss, self.design
        if self.conjugate:
            return np.zeros(self.scores.shape), Curvature(np.zeros(self.scores.shape))
        if is_quadratic(loss):
            weights = 2 * loss.factor * design.weights
            return weights * (self.scores - design.y), Curvature(weights)
        duals = ExponentialDuals(loss, design, self.scores)
        return design.weights * duals.values, duals.hessian

    def _gather_entries(self, scores: Array, params: Array) -> Array:
        if self.is_one_term_per_row:
            return scores[:, 0]
        return np.asarray(np.concatenate([scores.ravel(), params.ravel()])[self.terms.indices])

    def _scatter_terms(self, values: Array) -> tuple[Array, Array]:
        """Sum `values` by row and by parameter."""
        if self.is_one_term_per_row:
            return values[:, None], self.zero_params
        size = self.scores.size
        sums = np.bincount(self.terms.indices, values, size + self.params.size)
        return sums[:size].reshape(self.scores.shape), sums[size:].reshape(self.params.shape)

    def _compute_excess(self) -> Array:
        entries = self._gather_entries(self.scores, self.params)
        return np.asarray(entries - self.terms.target - self.terms.smoothing * self.duals)

    def _compute_gradient(self, params: Array, derivatives: Array | float, duals: Array) -> Array:
        row_sums, column_sums = self._scatter_terms(self.terms.weight * duals)
        return np.asarray(
            self.l2 * params + self.design.combine_rows(derivatives + row_sums) + column_sums
        )

    def get_row_duals(self) -> Array | None:
        """Return the duals of a piecewise loss. Those of another loss are its derivatives."""
        return self._scatter_terms(self.duals)[0][:, 0] if self.conjugate else None

    def get_activity(self) -> Array:
        """Return each parameter's multiplier over its slack, which tends to 0 if it does."""
        if self.objective.is_smooth:
            return self.zero_params
        slacks = np.where(self.is_bounded, self.slacks, np.inf).min(axis=0)
        return self._scatter_terms(self.multipliers.sum(axis=0) / slacks)[1]

    def iterate_steps(self) -> Iterator[None]:
        """Yield after each step, until one fails."""
        weight = self.terms.weight
        while True:
            derivatives, self.curvature = self._differentiate_loss()
            self.gradient = (
                self._compute_gradient(self.params, derivatives, self.duals) + self.linear
            )
            self._factorize_system()
            products = self.multipliers * self.slacks
            complementarity = float((products @ weight).sum())
            step = self._solve_step(-products, 30 * SOLVE_ERROR * complementarity, 1)
            if len(weight):
                size = step.max_size
                predicted = self.multipliers + size * step.multipliers
                predicted *= self.slacks + size * step.slacks
                reduction = (predicted @ weight).sum() / complementarity
                center = (
                    max(reduction**3, self._compute_min_centering(complementarity))
                    * complementarity
                )
                center /= self.total_weight
                change = center - products - size * step.multipliers * step.slacks
                is_late = complementarity < 1e-5 * self.initial_value
                is_refined = is_late or self.equations.small_inverse is None
                step = self._solve_step(change, SOLVE_ERROR * complementarity, 1 + is_refined)
            size, self.decrement = self._search_line(step, derivatives)
            if not (np.isfinite(step.params).all() and size > 0):
                return
            self.params = self.params + size * step.params
            self.scores = self.design.compute_scores(self.params)
            self.duals = self.duals + size * step.slacks[1]
            self.multipliers = self.multipliers + size * step.multipliers
            self.slacks = np.where(self.is_bounded, self.slacks + size * step.slacks, 1.0)
            # Near a bound the slack is exact, and a huge target would magnify the dual's error.
            is_near = (self.slacks < 1e-6 * np.abs(self.duals)) & self.is_bounded
            np.subtract(self.terms.upper, self.slacks[0], out=self.duals, where=is_near[0])
            np.add(self.terms.lower, self.slacks[1], out=self.duals, where=is_near[1])
            self.infeasibility *= max(1 - size, 0.0)
            complementarity = float((self.multipliers * self.slacks @ weight).sum())
            complementarity = self._restore_centrality(complementarity, size)
            self.step_size, self.gap = size, complementarity + self.infeasibility + self.decrement
            yield

    def _restore_centrality(self, complementarity: float, step_size: float) -> float:
        """Raise the multipliers that would block the next step, and return the complementarity.

        A huge cell can hide a large residual until the complementarity is too small for the steps
        to remove it. After a run of short steps, all multipliers are therefore raised.
        """
        self.short_step_count = self.short_step_count + 1 if step_size < SHORT_STEP_SIZE else 0
        factor = MIN_CENTRALITY
        if self.short_step_count == MAX_SHORT_STEPS and self.restart_count < MAX_RESTARTS:
            self.short_step_count, self.restart_count = 0, self.restart_count + 1
            complementarity = math.sqrt(complementarity * self.initial_value)
            factor = 1.0
        min_product = factor * complementarity / (self.total_weight or 1.0)
        self.multipliers = np.maximum(self.multipliers, min_product / self.slacks * self.is_bounded)
        return complementarity

    def _compute_min_centering(self, complementarity: float) -> float:
        """Reduce the complementarity no faster than the steps can follow a non-quadratic loss."""
        shortfall = 1 - (self.step_size or 1.0)
        if self.conjugate or is_quadratic(self.objective.loss):
            return max(1e-4, shortfall**10)
        return max(0.05, shortfall**2, min(3 * self.decrement / complementarity, 1.0))

    def _factorize_system(self) -> None:
        self.ratios = self.multipliers / self.slacks
        self.sensitivity = 1 / (self.terms.smoothing + self.ratios.sum(axis=0))  # dual per entry
        self.dual_residual = self._compute_excess() - self.multipliers[0] + self.multipliers[1]
        row_sums, self.column_curvature = self._scatter_terms(self.terms.weight * self.sensitivity)
        curvature = Curvature(row_sums) if self.conjugate else self.curvature
        diagonal = self.l2 + self.column_curvature
        is_interpolating = self.conjugate and self.scores.size < self.params.size
        if isinstance(self.design, DifferencedDesign) and is_interpolating:
            # Cancelling coefficients would round the last steps away, so the others take those.
            columns = np.concatenate(self.design.differencing[:2])
            if self.gap < MIN_RESOLVED_GAP * self.initial_value and not diagonal.any():
                diagonal[:, columns] = np.inf
        self.equations.factorize_system(curvature, diagonal)

    def _solve_step(self, product_change: Array, max_error: float, solve_count: int) -> Step:
        """Return the Newton step that changes `multipliers * slacks` by `product_change`."""
        change = product_change / self.slacks * self.is_bounded
        d_duals = self.sensitivity * (self.dual_residual - change[0] + change[1])
        d_params, d_scores = np.zeros(self.params.shape), np.zeros(self.scores.shape)
        # Iterative refinement recovers the digits of the duals that a large sensitivity loses.
        for _ in range(solve_count if self.equations.is_exact else 1):
            derivatives = 0.0 if self.conjugate else self.curvature.multiply_scores(d_scores)
            rhs = -self.gradient - self._compute_gradient(d_params, derivatives, d_duals)
            is_drifting = self.equations.row_solver and d_params.any()
            drift = d_scores - self.design.multiply_params(d_params) if is_drifting else 0.0
            errors = 1e-16 if max_error else SOLVE_ERROR, max_error
            params, scores = self.equations.solve_system(rhs, *errors, drift)
            d_params, d_scores = d_params + params, d_scores + scores
            d_duals = d_duals + self.sensitivity * self._gather_entries(scores, params)
        if self.equations.row_solver and not self.conjugate:  # for the line search
            d_scores = self.design.multiply_params(d_params)
        d_slacks = np.array([-d_duals, d_duals])
        d_multipliers = change - self.ratios * d_slacks
        rates = np.minimum(d_slacks / self.slacks, d_multipliers / self.multipliers)
        max_rate = -float(np.fmin.reduce(rates, None, initial=0))  # 0 / 0 for an infinite bound
        return Step(d_params, d_scores, d_slacks, d_multipliers, 1 / max(max_rate, 1.0))

    def _search_line(self, step: Step, derivatives: Array) -> tuple[float, float]:
        """Return a step size at which the smooth loss is near its model, and the decrement."""
        size = step.max_size * FRACTION_TO_BOUNDARY
        if self.conjugate:
            return size, 0.0
        design, slope = self.design, float(np.vdot(derivatives, step.scores))
        ridge = float(np.vdot(self.l2 * step.params, step.params))
        decrement = float(np.vdot(self.curvature.multiply_scores(step.scores), step.scores)) + ridge
        y, weights = design.loss_vectors
        scores, change = as_read_only(self.scores.ravel()), as_read_only(step.scores.ravel())
        scratch = np.empty((2, TILE_ROWS * len(self.params)))

        def compute_slope_change(t: float) -> float:
            sums = evaluate_along_line(self.objective.loss, y, weights, scores, change, t, scratch)
            return float(sums[1]) - slope + t * ridge

        if not len(self.duals):
            initial = float(np.vdot(self.gradient, step.params))
            if not initial < 0:
                return 0.0, decrement
            size = find_line_minimum(lambda t: initial + compute_slope_change(t), initial, 16.0)
            return size, decrement
        limit = 1.5 * (decrement + float(np.vdot(self.column_curvature * step.params, step.params)))
        limit += 1e-13 * float(np.vdot(np.abs(derivatives), np.abs(step.scores)))
        while size > 1e-12 and not compute_slope_change(size) <= limit:
            size /= 2
        return size, decrement
