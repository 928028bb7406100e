"""The interior-point solver, on all rows or on the active rows that smoothing has located."""

import math
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from steepest.datasets.dataset import Dataset
from steepest.formulas.losses import PiecewiseLoss
from steepest.kernels.rows import Array
from steepest.linear.driver import LinearSolver
from steepest.linear.duality.certificate import Candidate, DualPoint
from steepest.linear.duality.design import can_materialize
from steepest.linear.duality.differencing import DifferencedDesign, create_design
from steepest.linear.gram import DENSE_GRAM_SPEED, estimate_factor_cost
from steepest.linear.objective import Objective, Point, evaluate_loss_and_gradient, sum_losses
from steepest.linear.solvers.active_set import ActiveSetSelector, LinearLowerBound
from steepest.linear.solvers.newton import NewtonSolver
from steepest.linear.solvers.primal_dual import PrimalDualMethod
from steepest.linear.stopping import StoppingCriterion
from steepest.optimize.loop import IterationState

MIN_ACTIVE_ROWS = 1500
MAX_SMOOTHED_STEPS = 50
MAX_SHORT_STEPS = 3  # smoothed steps that the line search cuts to almost zero
MAX_STALLED_ITERATIONS = 30


def count_active_rows(dataset: Dataset) -> int:
    """Return the initial size of the active set."""
    count = max(MIN_ACTIVE_ROWS, 4 * dataset.column_count)
    return count if 3 * count < dataset.row_count else dataset.row_count


def uses_active_set(dataset: Dataset) -> bool:
    return count_active_rows(dataset) < dataset.row_count


def estimate_step_cost(objective: Objective) -> float:
    """Return the cost of one step with an exact factorisation. A fit takes about twenty."""
    dataset, max_order = objective.dataset, objective.max_factor_order
    row_count, column_count = count_active_rows(dataset), dataset.column_count
    if not can_materialize(dataset, row_count):
        return math.inf
    order, factor = min(row_count, column_count + 1), 1 if row_count > column_count else 2
    factor_cost = factor * estimate_factor_cost(factor * order, max_order)
    read_cost = dataset.pass_cost * row_count / dataset.row_count
    return factor_cost + read_cost * (order / DENSE_GRAM_SPEED if dataset.is_dense else 30)


class SmoothedNewtonSolver(NewtonSolver):
    """Newton's method on the smoothed loss, until few rows remain in its quadratic region.

    If many rows lie exactly on a breakpoint, no small active set represents them. The Hessian
    then has full rank, and this solver reaches the optimum.
    """

    name = "interior-point"

    def iterate_steps(self) -> Iterator[IterationState]:
        dataset, short_step_count = self.objective.dataset, 0
        if not self.point.objective:
            return
        for step_index, _ in enumerate(self.iterate_points()):
            short_step_count += self.step_size < 0.02
            yield self.objective.create_state(self.point, self.step_size)
            assert self.smoothing
            curvature = self.directions.preconditioner.mean_curvature
            curved_count = curvature * self.smoothing.loss.smoothing_parameter * dataset.row_count
            smoothing_gap = self.smoothing.compute_gap(self.point)
            if self.is_stalled:
                return
            is_stage_solved = self.monitor.predicted_decrease < smoothing_gap
            if curved_count < count_active_rows(dataset) / 2 and is_stage_solved:
                self.handover_reason = "few rows remain near a breakpoint"
                return
            if short_step_count == MAX_SHORT_STEPS or step_index == MAX_SMOOTHED_STEPS:
                self.handover_reason = "smoothing is converging slowly"
                return

    def can_resume(self) -> bool:
        return False


class Iterate(NamedTuple):
    params: Array  # raw
    duals: Array | None
    gap: float
    activity: Array  # of each parameter


class InteriorPointSolver(LinearSolver):
    """The primal-dual method on all rows. It takes any problem, so it is also the last solver."""

    kept_entry_count = 0

    def __init__(self, objective: Objective, start: Candidate) -> None:
        self.objective, self.point, self.smoothed_loss = objective, start.point, start.smoothed_loss
        self.criterion = StoppingCriterion(objective, len(start.point.params))
        self.dual_point: DualPoint | None = None
        self._states, self.is_exhausted = self._iterate_states(), False

    @property
    def name(self) -> str:
        return self.get_name(self.objective)

    @staticmethod
    def get_name(objective: Objective) -> str:
        return "interior-point" if PrimalDualMethod.has_terms(objective) else "newton"

    def get_candidate(self) -> Candidate:
        return Candidate(self.point, None, self.dual_point, self.gap, self.kept_entry_count)

    def can_resume(self) -> bool:
        return not self.is_exhausted

    def iterate_steps(self) -> Iterator[IterationState]:
        yield from filter(None, takewhile(bool, self._states))

    def _iterate_states(self) -> Iterator[IterationState | None]:
        """Yield None on reaching the target gap, which the driver may then lower."""
        objective, dataset, start = self.objective, self.objective.dataset, self.point
        if not start.objective:  # no loss is negative
            yield objective.create_state(start, 0.0, 0.0)
            yield None
        method, iterates = self._create_method(dataset), list[Iterate]()
        rows = method.design.dataset
        for is_solved in self._iterate_method(method, iterates):
            last = iterates[-1]
            point = self._round_to_zero(iterates) if is_solved else None
            is_final = point is not None or self.is_stalled
            point = point or self._estimate_point(method) or self._evaluate_at(last.params)
            self.dual_point = None if last.duals is None else DualPoint(rows, last.duals)
            self.gap = last.gap
            # A result within the rounding error of the objective is preferred for its duals.
            limit, tolerance = self.point.objective, self._compute_tolerance()
            if is_final:
                limit = min(start.objective + 0.1 * tolerance, limit + 0.6 * tolerance)
                limit += 1e-14 * point.objective
            self.point = point if point.objective <= limit else self.point
            yield objective.create_state(self.point, method.step_size, self.gap)
            if is_final:
                yield None
        for iterate in iterates[-2::-1]:  # rounding errors may have spoilt the last duals
            if iterate.duals is not None:
                self.dual_point = DualPoint(rows, iterate.duals)
                yield None
        self.is_exhausted = True

    def _create_method(self, rows: Dataset, linear_term: Array | float = 0.0) -> PrimalDualMethod:
        objective, scaling = self.objective, self.objective.scaling
        params = scaling.params_to_raw(self.point.params * scaling.active_mask)
        self.design = create_design(objective, rows)
        return PrimalDualMethod(objective, self.design, params, self.point.objective, linear_term)

    def _iterate_method(self, method: PrimalDualMethod, iterates: list[Iterate]) -> Iterator[bool]:
        """Extend `iterates`, and yield whether the last is accurate enough or is the best."""
        min_gap, reference_gap, self.is_stalled = math.inf, math.inf, False
        best_index = stalled_count = restart_count = 0
        for _ in method.iterate_steps():
            iterate = Iterate(
                method.params, method.get_row_duals(), method.gap, method.get_activity()
            )
            iterates.append(iterate)
            self.kept_entry_count = method.equations.kept_entry_count
            if method.restart_count > restart_count:
                min_gap = reference_gap = math.inf
                restart_count = method.restart_count
            stalled_count += 1
            if iterate.gap < 0.7 * reference_gap:
                reference_gap, stalled_count = iterate.gap, 0
            if iterate.gap < min_gap or not len(method.duals):  # Newton's steps always descend
                best_index, min_gap = len(iterates) - 1, min(min_gap, iterate.gap)
            if len(iterates) > 1 and iterates[-2].gap > self._compute_tolerance():
                iterates[-2] = iterates[-2]._replace(duals=None)  # too inaccurate to keep
            if stalled_count > MAX_STALLED_ITERATIONS:
                break
            # Rounding errors may keep the gap above the target, so try the certificate early.
            is_at_floor = stalled_count % 4 == 3 and iterate.gap < 1e-3 * self._compute_tolerance()
            yield is_at_floor or iterate.gap <= self._compute_target_gap(method)
        del iterates[best_index + 1 :]
        self.is_stalled = True
        if iterates:
            yield True

    def _compute_tolerance(self) -> float:
        return self.criterion.compute_max_gap(self.point.objective)

    def _compute_target_gap(self, method: PrimalDualMethod) -> float:
        """Steps are cheap with an exact factorisation, and zero coefficients take most digits."""
        criterion, fraction = self.criterion, 1e-3 if self.objective.is_smooth else 1e-5
        if not method.equations.is_cheap:
            fraction = 0.2
        elif criterion.full_precision:
            fraction = 1e-12 / criterion.tol
        return fraction * criterion.tightening * self._compute_tolerance()

    def _estimate_point(self, method: PrimalDualMethod) -> Point | None:
        """Evaluate a feasible iterate from its scores. The gradient is the Lagrangian's."""
        objective, scaling = self.objective, self.objective.scaling
        if self.is_stalled or not method.conjugate or not objective.is_smooth:
            return None
        params = scaling.params_from_raw(method.params)
        value = self._compute_objective(params, method.scores)
        gradient = scaling.gradient_from_raw(method.gradient) * (1 - method.step_size)
        mean_square = self.point.mean_squared_derivative
        return Point(params, value, gradient, value, mean_square, [], method.params)

    def _compute_objective(self, params: Array, scores: Array) -> float:
        loss = sum_losses(self.objective.loss, *self.design.loss_vectors, scores.ravel())
        return loss + self.objective.penalty.compute_value(params)

    def _evaluate_at(self, raw_params: Array) -> Point:
        objective, design = self.objective, self.design
        params = np.maximum(raw_params, objective.penalty.lower_bound)
        if len(params) > 1:  # softmax ignores a common shift, and a median minimises the L1 term
            (l2, l1, lower_bound), ordered = objective.penalty, np.sort(params, axis=0)
            shift = np.clip(0, ordered[(len(params) - 1) // 2], ordered[len(params) // 2])
            params -= shift * ((l2 == 0) & (l1 > 0) & (lower_bound < 0))
        sums = evaluate_loss_and_gradient(objective.dataset, objective.loss, objective.loss, params)
        point = objective.create_point(objective.scaling.params_from_raw(params), sums)
        if isinstance(design, DifferencedDesign) and len(design.y) == objective.dataset.row_count:
            value = self._compute_objective(point.params, design.compute_scores(params))
            point = point._replace(value=value, objective=value)
        return point._replace(raw_params=params)

    def _round_to_zero(self, iterates: list[Iterate]) -> Point | None:
        """Zero the coefficients whose activity falls with the gap, unless that costs too much."""
        last = iterates[-1]
        point = self._evaluate_at(last.params)
        if self.objective.is_smooth:
            return point
        earlier = next((item for item in iterates[::-1] if item.gap > 30 * last.gap), iterates[0])
        ratios, tolerance = last.activity / earlier.activity, self._compute_tolerance()
        max_increase = min(0.5 * tolerance, max(30 * last.gap, 1e-6 * tolerance))
        for threshold in 1.0, 0.3, 0.1:
            rounded = self._evaluate_at(np.where(ratios < threshold, 0.0, last.params))
            if rounded.objective <= point.objective * (1 + 1e-14) + max_increase:
                return rounded
        return point if self.is_stalled else None


class ActiveSetSolver(InteriorPointSolver):
    """The primal-dual method on the rows nearest a breakpoint, after smoothing.

    Each inactive row is replaced by a tangent of its loss, and these sum to one linear term. Rows
    whose tangent is not tight at the solution join the active set.
    """

    def can_resume(self) -> bool:
        return not self.handover_reason

    def _compute_statistical_tolerance(self) -> float:
        return 2 * self.criterion.compute_tolerances(self.point, 1.0)[1]

    def _compute_target_gap(self, method: PrimalDualMethod) -> float:
        """The statistical tolerance falls with the row count, and may be the smaller one."""
        return min(super()._compute_target_gap(method), self._compute_statistical_tolerance() / 2)

    def _iterate_states(self) -> Iterator[IterationState | None]:
        objective, dataset = self.objective, self.objective.dataset
        smoothed_loss: PiecewiseLoss = self.smoothed_loss or objective.piecewise_loss
        tangents = LinearLowerBound(objective, smoothed_loss, self.point.params)
        selector = ActiveSetSelector(objective, count_active_rows(dataset))
        indices: Array = np.empty(0, np.int64)
        while can_materialize(dataset, selector.count) and selector.count < dataset.row_count:
            sums = tangents.run_pass(dataset, selector)
            indices = sums.accumulated[0].extend_indices(indices)
            rows, iterates = dataset.take_rows(indices), list[Iterate]()
            gradient, constant = tangents.sum_inactive_rows(sums, rows)
            method, candidate = self._create_method(rows, gradient), None
            for is_solved in self._iterate_method(method, iterates):
                if is_solved and (candidate := self._round_to_zero(iterates)):
                    break
            if not candidate or iterates[-1].duals is None:
                break
            tolerance = self._compute_statistical_tolerance()
            if candidate.objective <= self.point.objective * (1 + 1e-14) + tolerance / 2:
                self.point = candidate
            _, duals, gap, _ = iterates[-1]
            assert duals is not None
            other_gap = tangents.compute_inactive_gap(self.point, rows, gradient, constant)
            self.dual_point, self.is_stalled = DualPoint(rows, duals, gradient, other_gap), False
            self.gap = gap + other_gap if self.point is candidate else math.inf
            yield objective.create_state(self.point, 1.0, self.gap)
            # More active rows would reduce only `other_gap`.
            is_set_sufficient = self.gap < math.inf and other_gap <= tolerance / 2
            if (
                self.gap <= tolerance
                or is_set_sufficient
                or self.criterion.is_zero(self.point.objective)
            ):
                yield None
            selector = ActiveSetSelector(objective, 2 * selector.count, candidate.params)
        self.handover_reason = "no small active set represents the rows"
