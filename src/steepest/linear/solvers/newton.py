"""Newton and quasi-Newton descent: a start from nested samples, then preconditioned full passes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steepest.formulas.losses import Loss, is_piecewise, is_quadratic
from steepest.kernels.rows import Array
from steepest.linear.driver import LinearSolver, StartStatistics
from steepest.linear.duality.certificate import Candidate
from steepest.linear.gram import extrapolate_step, interpolate_minimum
from steepest.linear.objective import NO_SUMS, Objective, Point
from steepest.linear.passes import has_many_outputs
from steepest.linear.solvers.directions import DirectionSolver, SearchDirection
from steepest.linear.solvers.preconditioners import (
    Damping,
    DiagonalPreconditioner,
    Preconditioner,
    SubsampledHessian,
)
from steepest.linear.solvers.smoothing import Smoothing
from steepest.linear.stopping import ConvergenceMonitor, StoppingCriterion
from steepest.optimize.line_search import find_line_minimum
from steepest.optimize.loop import IterationState

SAMPLE_GROWTH_FACTOR = 16
SPARSE_PRIOR_ENTRIES = 32  # a sample's ridge counts as this many more entries of a sparse column
MAX_NEWTON_STEPS, MAX_QUASI_NEWTON_STEPS = 60, 300  # before a handover
MIN_ROUNDED_DECREASE = 1e-6  # relative to the objective, for passes in float32


class SubproblemSolution(NamedTuple):
    params: Array
    gap: float
    smoothing_parameter: float | None
    is_finished: bool


def solve_subproblem(
    objective: Objective,
    start: Array,
    statistics: StartStatistics,
    step_fraction: float,
    tightening: float = 1.0,
) -> SubproblemSolution:
    """Solve on a sample of the rows or on a working set of columns, without reporting epochs."""
    solver = NewtonSolver(objective, statistics, DirectionSolver(objective, statistics), start)
    solver.criterion.tightening = tightening
    for _ in solver.iterate_points():
        if solver.is_over_budget(step_fraction):
            break
    smoothing_parameter = solver.smoothing.loss.smoothing_parameter if solver.smoothing else None
    return SubproblemSolution(
        solver.point.params, solver.gap, smoothing_parameter, solver.is_stalled
    )


class NewtonSolver(LinearSolver):
    """Line-search descent along `directions`, with continuation on a piecewise loss."""

    def __init__(
        self,
        objective: Objective,
        statistics: StartStatistics,
        directions: DirectionSolver,
        start: Candidate | Array,
    ) -> None:
        self.objective, self.directions, self.step_size = objective, directions, 0.0
        output_count, self.rng, self.is_warm, is_coarse, self.gram, _ = statistics
        self.start = start.point if isinstance(start, Candidate) else start
        if isinstance(self.start, Point):
            self.point = self.start
        self.criterion = StoppingCriterion(objective, output_count, is_coarse)
        self.smoothing = Smoothing(objective) if is_piecewise(objective.loss) else None
        self.is_quadratic, self.step_count = is_quadratic(objective.loss), 0
        self.has_fallback = objective.has_cheap_fallback(output_count)
        self.has_many_outputs = has_many_outputs(objective.dataset, output_count)
        self.may_round, self.last_gap_ratio = self.has_many_outputs, math.inf

    @property
    def name(self) -> str:
        return self.directions.solver_name

    @property
    def _loss(self) -> Loss:
        return self.smoothing.loss if self.smoothing else self.objective.loss

    @property
    def _has_full_hessian(self) -> bool:
        return self.directions.preconditioner.is_full_hessian

    def get_candidate(self) -> Candidate:
        if not self.point.is_exact:
            self.point = self.objective.evaluate_at(self.point.params)
        # Until the first step, `point` is the start, which was evaluated without smoothing.
        is_smoothed = self.smoothing and (self.point is not self.start)
        loss = self.smoothing.loss if self.smoothing and is_smoothed else None
        return Candidate(self.point, loss, estimated_gap=self.gap)

    def can_resume(self) -> bool:
        return not self.monitor.is_stalled and self.criterion.can_tighten()

    def iterate_steps(self) -> Iterator[IterationState]:
        for _ in self.iterate_points():
            yield self.objective.create_state(self.point, self.step_size, self.gap)
            if self.has_fallback and not self.is_stalled and self.is_over_budget(1):
                self.handover_reason = f"it has not converged in {self.step_count} steps"
                return

    def is_over_budget(self, step_fraction: float) -> bool:
        max_steps = MAX_NEWTON_STEPS if self._has_full_hessian else MAX_QUASI_NEWTON_STEPS
        return self.step_count >= step_fraction * max_steps or self.directions.proximal_budget < 0

    def iterate_points(self) -> Iterator[None]:
        """Yield at each new `point`, once its `gap` is known."""
        has_moved, directions, criterion = False, self.directions, self.criterion
        if not self.is_stalled:
            has_moved = self._initialize_point()
            self.monitor: ConvergenceMonitor = ConvergenceMonitor(has_moved or self.is_quadratic)
        self.is_stalled = False
        while True:
            point, monitor, smoothing = self.point, self.monitor, self.smoothing
            direction = directions.compute_direction(point)
            monitor.record_step(point.value, -direction.slope / 2)
            bound = directions.compute_gap_bound(point)
            smoothing_gap = smoothing.compute_gap(point) if smoothing else 0.0
            descent_gap = min(self._estimate_descent_gap(), bound)
            is_bound = descent_gap == bound and not smoothing
            curvature = directions.preconditioner.mean_curvature
            descent_tol, smoothing_tol = criterion.compute_tolerances(point, curvature, is_bound)
            self.gap = descent_gap + smoothing_gap
            if smoothing_gap and self._has_full_hessian and not criterion.is_coarse:
                # Rows about to leave a narrow quadratic region make the predicted decrease far too
                # small, unless the step barely changes their derivatives.
                descent_tol = min(descent_tol, 1e-5 * smoothing_gap)
            if self.gram is not None:  # a step then needs no pass
                descent_tol = min(descent_tol, 1e-10 * point.value)
            gap_ratio = descent_gap / (descent_tol or 1e-300)
            directions.remaining_passes = monitor.estimate_remaining_steps(gap_ratio)
            self._select_precision(gap_ratio)
            is_solved = descent_gap <= descent_tol or self._is_gap_negligible(descent_gap)
            is_too_smooth = smoothing_gap > smoothing_tol and not criterion.is_zero(point.objective)
            is_done = is_solved or monitor.is_stalled
            upgrades = is_done and not is_solved and directions.has_better_preconditioner()
            if is_done and not point.is_exact:
                self.may_round = False
                self._move_to(point.params, None)
                self.monitor = ConvergenceMonitor() if monitor.is_stalled else monitor
                continue
            if is_done and not is_too_smooth and not upgrades:
                self.is_stalled = True
                self._take_sparsifying_step(direction)
                yield
                return
            if has_moved:
                yield
            has_moved = False
            if upgrades:
                self._restart_at_point(directions.select_preconditioner(True, is_forced=True))
            elif smoothing and is_too_smooth and (is_done or self._is_descent_minor(smoothing_gap)):
                smoothing.reduce_parameter(smoothing_gap / smoothing_tol)
                directions.memory.clear_pairs()
                self._restart_at_point(self._select_preconditioner(True))
            else:
                self._take_step(direction)
                has_moved, self.step_count = True, self.step_count + 1

    def _select_precision(self, gap_ratio: float) -> None:
        """Use float64 from the pass that is expected to be the last, or near float32's error."""
        next_ratio = gap_ratio * (gap_ratio / (self.last_gap_ratio or 1.0))
        self.last_gap_ratio = gap_ratio
        is_accurate = self.monitor.predicted_decrease > MIN_ROUNDED_DECREASE * self.point.value
        self.may_round &= is_accurate and not (0 < next_ratio < 1.5)

    def _restart_at_point(self, preconditioner: Preconditioner | None) -> None:
        self._move_to(self.point.params, preconditioner)
        self.monitor = ConvergenceMonitor()

    def _take_sparsifying_step(self, direction: SearchDirection) -> None:
        """Take a final full step if it makes a coefficient exactly zero."""
        point = self.point
        if not self.objective.is_smooth and point.params[point.params + direction.step == 0].any():
            last = self.objective.evaluate_at(point.params + direction.step, self._loss)
            if last.objective <= point.objective * (1 + self.criterion.tol / 4):
                self.point, self.gap = last, max(self.gap + last.objective - point.objective, 0.0)

    def _initialize_point(self) -> bool:
        """Move to a sample's optimum if it is better than the start, and return whether it is."""
        start, directions = self.start, self.directions
        if isinstance(start, Point) and self.gram is not None:
            start = start._replace(accumulated=[self.gram[None]])
            self._accept_point(start, directions.select_exact_hessian())
            return False
        params = start.params if isinstance(start, Point) else start
        if not self.is_warm and (estimate := self._solve_sample(params)) is not None:
            self._move_to(estimate, directions.preconditioner)
            self.step_size = 1.0
            if not isinstance(start, Point) or self.point.objective < start.objective:
                return True
            self.smoothing = self.smoothing and Smoothing(self.objective)
        if isinstance(start, Point) and self.has_many_outputs and not params.any():
            params = np.column_stack([params[:, :-1], self.objective.fit_class_priors(start)])
        self._move_to(params, directions.preconditioner)
        return False

    def _solve_sample(self, params: Array) -> Array | None:
        dataset, criterion = self.objective.dataset, self.criterion
        row_count = int(min(dataset.row_count // SAMPLE_GROWTH_FACTOR, dataset.max_resident_rows))
        row_count = max(row_count, 20 * params.size, 2000)
        max_row_count = min(dataset.row_count / 5, dataset.max_resident_rows)
        if row_count > max_row_count or not self._has_full_hessian:
            return None
        # One step solves a quadratic from any start, so its sample needs no smaller sample.
        if criterion.full_precision or (self.is_quadratic and criterion.is_coarse):
            return None
        sample = self.objective.replace_dataset(rows := dataset.sample_rows(row_count, self.rng))
        if not sample.total_weight > 0:
            return None
        if isinstance(start := self.start, Point):
            # A ridge with the curvature of one row regularises the columns that the sample misses.
            ridge = start.mean_squared_derivative
            ridge /= 8 * row_count * len(params) * start.value or 1.0
            ridges = np.full(dataset.column_count, ridge)
            if not dataset.is_dense:  # a rare column would still overfit its few entries
                counts = np.bincount(rows.matrix.to_csr().indices, minlength=len(ridges))
                ridges *= SPARSE_PRIOR_ENTRIES * row_count / np.maximum(counts, 1)
            l2 = sample.penalty.l2 + np.append(ridges, 0.0)
            sample = replace(sample, penalty=sample.penalty._replace(l2=l2))
        statistics = StartStatistics(len(params), self.rng, is_warm=False, is_coarse=True)
        solution = solve_subproblem(sample, params, statistics, 2 / 3)
        self.smoothing = self.smoothing and Smoothing(self.objective, solution.smoothing_parameter)
        return solution.params

    def _evaluate_at(self, params: Array, preconditioner: Preconditioner | None) -> Point:
        directions = self.directions
        directions.pass_count += 1
        if preconditioner:
            preconditioner.plan_update(params, directions.pass_count, directions.pass_cost)
        may_round = self.may_round and not self._has_full_hessian
        return self.objective.evaluate_at(params, self._loss, preconditioner or NO_SUMS, may_round)

    def _move_to(self, params: Array, preconditioner: Preconditioner | None) -> None:
        self._accept_point(self._evaluate_at(params, preconditioner), preconditioner)

    def _accept_point(self, point: Point, preconditioner: Preconditioner | None) -> None:
        self.point = point
        if preconditioner:
            damping = self.smoothing.compute_damping(point) if self.smoothing else Damping()
            self.directions.set_preconditioner(preconditioner, point, damping)

    def _select_preconditioner(self, is_slow: bool) -> Preconditioner | None:
        """An unsampled preconditioner of a quadratic loss is constant, and needs no update."""
        current = self.directions.preconditioner
        if self.is_quadratic and isinstance(current, SubsampledHessian) and not current.is_sampled:
            return None
        is_forced = bool(self.smoothing) and current.is_full_hessian
        selected = self.directions.select_preconditioner(is_slow, is_forced)
        is_constant = self.is_quadratic and isinstance(current, DiagonalPreconditioner)
        return None if is_constant and selected is current else selected

    def _take_step(self, direction: SearchDirection) -> None:
        """Take the full step if it satisfies the Wolfe conditions, and else search the line."""
        objective, directions, old = self.objective, self.directions, self.point
        if self.monitor.is_slow and len(self.monitor.values) > 4:
            directions.increase_sample_size()
        new, preconditioner, size, (step, slope) = None, None, 1.0, direction
        if self.gram is not None and not self.criterion.full_precision:
            new = extrapolate_step(objective, self.gram, old, step)
        if new is None and not (self.smoothing and self._has_full_hessian):
            preconditioner = self._select_preconditioner(self.monitor.is_slow)
            new = self._evaluate_at(old.params + step, preconditioner)
        if new and self._interpolates and (minimum := interpolate_minimum(objective, old, new)):
            new, size = minimum
        elif new and self.has_many_outputs:
            if not self._is_decrease_sufficient(new, slope):
                preconditioner = directions.preconditioner
                new, size = self._backtrack_step(new, direction)
        elif new is None or not self._satisfies_wolfe_conditions(old, new, direction):
            directions.pass_count += 1
            derivative = objective.create_line_derivative(old.params, step, self._loss)
            size = find_line_minimum(derivative, slope, self._compute_max_step_size(slope))
            if self.smoothing:
                self.smoothing.update_damping(size)
            preconditioner = self._select_preconditioner(True)
            new = self._evaluate_at(old.params + size * step, preconditioner)
        if not new.value <= old.value * (1 + 1e-6):  # rounding errors misled the line search
            new, preconditioner, size = old, None, 0.0
        elif self._has_full_hessian and not objective.is_smooth:
            ratio = directions.compute_slope(old, new, step) / slope if size == 1 else 0.0
            directions.record_slope_ratio(ratio)
        directions.memory.add_pair(new.params - old.params, new.gradient - old.gradient)
        self.step_size = size
        self._accept_point(new, preconditioner)

    def _backtrack_step(self, new: Point, direction: SearchDirection) -> tuple[Point, float]:
        """Shorten the step until it decreases the value enough. That stores no scores."""
        old, size, (step, slope) = self.point, 1.0, direction
        while size > 1e-12 and not self._is_decrease_sufficient(new, size * slope):
            minimum = -slope * size / (2 * (new.value - old.value - slope * size))  # of a parabola
            self.may_round &= size == 1
            size *= min(minimum, 0.5) if minimum > 0.1 else 0.1
            new = self._evaluate_at(old.params + size * step, self.directions.preconditioner)
        return new, size

    def _is_decrease_sufficient(self, new: Point, slope: float) -> bool:
        """Armijo's condition, which allows an increase of the size of rounding errors."""
        return new.value <= self.point.value * (1 + 1e-12) + 1e-4 * slope

    def _compute_max_step_size(self, slope: float) -> float:
        """Do not extend a step along an asymptote, such as that of a level without counts."""
        may_have_asymptote = not (self.is_quadratic or self.smoothing)
        is_flat = may_have_asymptote and -slope < 1e-12 * self.point.value
        return 1e6 if self.objective.is_smooth and not is_flat else 1.0

    @property
    def _interpolates(self) -> bool:
        """Whether an interpolated line minimum may replace a pass."""
        needs_pass = self.gram is not None or self.criterion.full_precision
        return self.is_quadratic and self.objective.is_smooth and not needs_pass

    def _satisfies_wolfe_conditions(
        self, old: Point, new: Point, direction: SearchDirection
    ) -> bool:
        slope_ratio = self.directions.compute_slope(old, new, direction.step) / direction.slope
        # A line search costs two more passes, so only a small problem uses the strict limit.
        is_small = self.criterion.is_coarse or self.criterion.full_precision
        limit = (0.25 if is_small else 0.7) if self._has_full_hessian else 0.9
        is_flat = -limit <= slope_ratio <= (limit if self.objective.is_smooth else math.inf)
        return is_flat and self._is_decrease_sufficient(new, direction.slope)

    def _estimate_descent_gap(self) -> float:
        """Estimate the gap of the function being minimised, which may be smoothed."""
        directions, predicted = self.directions, max(self.monitor.predicted_decrease, 0.0)
        if self._has_full_hessian:
            return predicted * directions.gap_factor
        # Other preconditioners can miss directions of low curvature, so recent progress counts.
        recent = self.monitor.compute_recent_decrease(len(self.monitor.values) // 4)
        estimate = max(predicted, recent) if predicted else 0.0
        if not isinstance(directions.preconditioner, DiagonalPreconditioner):
            return estimate
        can_upgrade = self.objective.is_smooth and directions.has_better_preconditioner()
        return math.inf if can_upgrade else 10 * estimate

    def _is_descent_minor(self, smoothing_gap: float) -> bool:
        if self._has_full_hessian:
            return self.monitor.predicted_decrease < 0.1 * smoothing_gap
        return self.monitor.compute_recent_decrease() < 0.1 * smoothing_gap

    def _is_gap_negligible(self, gap: float) -> bool:
        """Whether convergence is slow and `gap` does not justify further steps."""
        value, precision = self.point.objective, 1e-16 if self._has_full_hessian else 1e-11
        return self.monitor.is_slow and self.criterion.is_gap_negligible(value, gap, precision)
