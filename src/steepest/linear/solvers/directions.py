"""Search directions: preconditioned L-BFGS, proximal Newton and orthant-wise L-BFGS."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from steepest.formulas.losses import is_piecewise, is_quadratic
from steepest.kernels.rows import Array
from steepest.linear.driver import StartStatistics
from steepest.linear.objective import Objective, Point
from steepest.linear.passes import estimate_pass_cost
from steepest.linear.solvers.kronecker import KroneckerHessian
from steepest.linear.solvers.preconditioners import (
    Damping,
    DiagonalPreconditioner,
    MultinomialHessian,
    Preconditioner,
    SubsampledHessian,
    WoodburyPreconditioner,
)
from steepest.linear.solvers.proximal_model import ProximalModel
from steepest.optimize.lbfgs import LBFGSMemory

PASS_OVERHEAD = 1e6  # the cost of a pass's Python code


class SearchDirection(NamedTuple):
    step: Array
    slope: float  # the change in value over the full step, with the loss linearised


class DirectionSolver:
    """Selects the preconditioner, and turns gradients into search directions.

    It moves to a more expensive preconditioner once the estimated remaining passes cost more than
    that does, and the completed passes have cost a comparable amount.
    """

    def __init__(
        self, objective: Objective, statistics: StartStatistics, is_full: bool | None = None
    ) -> None:
        """`is_full`, unless None, fixes `is_full_hessian` of every preconditioner."""
        self.objective, loss, output_count = objective, objective.loss, statistics.output_count
        types: list[type[Preconditioner]] = [DiagonalPreconditioner]
        if objective.is_smooth:
            types += [WoodburyPreconditioner] + [KroneckerHessian] * (output_count > 1)
        types += [SubsampledHessian if output_count == 1 else MultinomialHessian]
        # A piecewise loss converges slowly without the Hessian, and a quadratic needs it only once.
        favors_hessian = is_piecewise(loss) or (is_quadratic(loss) and objective.is_smooth)
        self.pass_cost = estimate_pass_cost(objective.dataset, output_count) + PASS_OVERHEAD
        self.setup_budget, self.sample_passes = (30 if favors_hessian else 6) * self.pass_cost, 0.5
        phase = statistics.rng.random()
        self.candidates = [create(objective, output_count, phase) for create in types]
        if is_full is not None:
            self.candidates = [c for c in self.candidates if c.is_full_hessian == is_full]
        self.preconditioner = self.candidates[0]
        budget = math.inf if is_full else self.setup_budget
        self.preconditioner = self._select_within_budget(budget)
        # Proximal steps may cost about as much as the interior-point method would.
        hessian_cost = min(self.candidates[-1].estimate_cost(), self.setup_budget)
        self.proximal_budget = 20 * hessian_cost + 100 * self.pass_cost
        if objective.options.solver != "auto":
            self.proximal_budget = math.inf
        self.memory = LBFGSMemory()
        self.pass_count = self.last_update_pass = 0
        self.gap_factor = self.jitter_factor = 1.0
        self.remaining_passes = 0.0  # estimated from the convergence rate

    @property
    def solver_name(self) -> str:
        if self.preconditioner.is_full_hessian:
            return "newton" if self.objective.is_smooth else "proximal-newton"
        return "lbfgs" if self.objective.is_smooth else "orthant-lbfgs"

    def _select_within_budget(self, budget: float) -> Preconditioner:
        """Return the best of the current preconditioner and those that cost at most `budget`."""
        for candidate in self.candidates:
            candidate.set_budget(self.sample_passes * self.pass_cost, self.setup_budget)
        current, diagonal = self.preconditioner, DiagonalPreconditioner
        pool = (c for c in self.candidates if c is current or c.estimate_cost() <= budget)
        return min(pool, key=lambda c: (-c.is_full_hessian, type(c) is diagonal, c.estimate_cost()))

    def select_exact_hessian(self) -> Preconditioner:
        """Switch to the unsampled Hessian of one output, whose sums the caller already has."""
        hessian = next(c for c in self.candidates if isinstance(c, SubsampledHessian))
        hessian.sample_size, hessian.is_exact = hessian.term_count, True
        self.preconditioner, self.candidates, self.sample_passes = hessian, [hessian], math.inf
        return hessian

    def has_better_preconditioner(self) -> bool:
        return self._select_within_budget(1e300) is not self.preconditioner

    def select_preconditioner(self, is_slow: bool, is_forced: bool) -> Preconditioner | None:
        """Return the preconditioner to sum during the next pass, if one is worth its cost."""
        if is_forced:
            return self._select_within_budget(1e300)
        if not is_slow:
            return None
        pass_count, remaining = self.pass_count, self.remaining_passes
        savings = min(remaining / 2, 4 * pass_count) if pass_count > 4 else 0
        best = self._select_within_budget(max(pass_count / 3, savings) * self.pass_cost)
        if best is not self.preconditioner:
            return best
        if not best.is_full_hessian:  # doubling intervals let L-BFGS adapt between updates
            # The classes' centres change the most in the first step.
            next_pass = pass_count + isinstance(best, KroneckerHessian)
            return best if next_pass >= 2 * self.last_update_pass else None
        # An update must be cheap relative to both the passes since the last and those remaining.
        max_passes = min(2 * (pass_count - self.last_update_pass + 1), 1 + remaining / 2)
        return best if best.estimate_cost() <= max_passes * self.pass_cost else None

    def record_slope_ratio(self, ratio: float) -> None:
        """Record the fraction of the slope that remains after a full proximal step.

        A large `ratio` means that the jitter exceeds the curvature of collinear columns. Proximal
        steps have no L-BFGS correction for that, so the jitter is reduced.
        """
        self.gap_factor = 1 / max(1 - ratio, 1e-6) if ratio > 0.5 else 1.0
        if ratio > 0.5:
            self.jitter_factor = max(self.jitter_factor / 100, 1e-6)

    def increase_sample_size(self) -> None:
        limit = max(self.sample_passes, self.pass_count / 2)
        self.sample_passes = min(2 * self.sample_passes, limit)

    def set_preconditioner(self, new: Preconditioner, point: Point, damping: Damping) -> None:
        new.factorize_sums(point.accumulated, damping)
        if new.is_full_hessian or new is not self.preconditioner:
            self.memory.clear_pairs()
        self.preconditioner, self.last_update_pass = new, self.pass_count

    def compute_direction(self, point: Point) -> SearchDirection:
        preconditioner, objective = self.preconditioner, self.objective
        if objective.is_smooth:
            precondition, rescale = preconditioner.apply_inverse, not preconditioner.is_full_hessian
            step = -self.memory.apply_inverse_hessian(point.gradient, precondition, rescale)
            if isinstance(preconditioner, KroneckerHessian) and not point.params[:, :-1].any():
                # As in discriminant analysis, this keeps the mean of exp(score) for normal rows.
                variances = preconditioner.compute_score_variances(step[:, :-1])
                step[:, -1] -= variances / 2 * objective.scaling.active_mask[-1]
        elif isinstance(preconditioner, SubsampledHessian):
            jitter = preconditioner.relative_jitter * self.jitter_factor
            model = ProximalModel(preconditioner.hessian, jitter, objective.penalty, point)
            self.proximal_budget -= model.minimize_within(max(self.proximal_budget, self.pass_cost))
            step = model.params.reshape(point.params.shape) - point.params
        else:
            step = self._compute_orthant_step(point)
        if len(step) > 1:  # softmax is invariant to the mean over classes, which is kept at zero
            columns = slice(None) if objective.is_smooth else slice(-1, None)
            step[:, columns] -= (point.params + step)[:, columns].mean(axis=0)
        return SearchDirection(step, self.compute_slope(point, point, step))

    def compute_slope(self, origin: Point, point: Point, step: Array) -> float:
        """Return the slope at `point` of `step` from `origin`, with the L1 term's change."""
        slope = float(np.vdot(point.gradient, step))
        if not self.objective.is_smooth:
            end = origin.params + step
            change = np.abs(end) - np.abs(origin.params)
            change = np.where(end * origin.params > 0, np.sign(end) * step, change)
            slope += float((change @ self.objective.penalty.l1).sum())
        return slope

    def _compute_orthant_step(self, point: Point) -> Array:
        """Return a step that changes the sign of no coefficient (Andrew and Gao 2007)."""
        params, subgradient = point.params, self.objective.compute_subgradient(point)
        free_mask = (params != 0) | (subgradient != 0)
        free_mask[:, -1] = True
        assert isinstance(self.preconditioner, DiagonalPreconditioner)
        precondition = partial(self.preconditioner.apply_inverse, free_mask=free_mask)
        memory = self.memory.restrict_to(free_mask)
        step = -memory.apply_inverse_hessian(subgradient, precondition, True)
        orthant = np.where(params != 0, np.sign(params), -np.sign(subgradient))
        orthant[:, -1] = 0
        for _ in range(30):
            projected = np.where((params + step) * orthant < 0, -params, step)
            if np.vdot(subgradient, projected) <= 0.1 * np.vdot(subgradient, step):
                break
            step /= 2
        return projected

    def compute_gap_bound(self, point: Point) -> float:
        """Return |gradient|^2 / (2 l2), the bound on the gap that strong convexity gives."""
        l2, preconditioner = self.objective.penalty.l2[:-1], self.preconditioner
        if not (
            isinstance(preconditioner, (DiagonalPreconditioner, KroneckerHessian)) and l2.all()
        ):
            return math.inf
        subgradient = self.objective.compute_subgradient(point)
        centered = subgradient[:, :-1] - subgradient[:, -1:] * preconditioner.center
        intercept_term = np.sum(subgradient[:, -1] ** 2 / preconditioner.intercept_curvature)
        return float(np.vdot(centered / l2, centered) + intercept_term) / 2
