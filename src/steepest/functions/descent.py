"""The base class of the solvers for functions: stopping criteria and termination messages."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from string.templatelib import Template

import numpy as np

from steepest.errors import Message, OptionName, StopReason
from steepest.functions.derivatives import JAC, DifferentiableFunction, Point, compute_scales
from steepest.functions.optimality import Assessment, OptimalityTest, PointKind
from steepest.functions.profile import ConstrainedMinimizer
from steepest.optimize.loop import IterationState, Solver, Termination
from steepest.options.functions import DEFAULT_TOL

STEP_TOLERANCE = 1e-6  # relative to each variable's scale
SLOW_RUN_TEST_COUNT = 5  # so many failed tests suggest a curved valley
X0, BOUNDS, MAX_ITER = map(OptionName, ("x0", "bounds", "max_iter"))

type Step = tuple[Point, float]  # the new iterate, and its learning rate or line-search step
type Failure = tuple[StopReason, Template | str]


class DescentSolver(Solver):
    """A descent method. A small gradient or a stall starts `OptimalityTest`, which alone decides.

    With `tol=None`, a small gradient does not start it.
    """

    def __init__(self, objective: DifferentiableFunction, tol: float | None) -> None:
        self.objective, self.tol = objective, tol
        self.previous = self.point = objective.start
        self.max_gradient_norm = self.compute_gradient_norm()
        self.gradient_limit = math.inf  # lowered by each failed test
        self.excursion = np.zeros(len(self.point.x))
        self.assessment: Assessment | None = None  # of `point`
        self.test_count = 0
        self.failure: Failure | None = None
        self.is_finished = False
        self.minimize_others: ConstrainedMinimizer | None = None
        self.is_minimizing = objective.f.sign > 0
        self.optimum = "minimum" if self.is_minimizing else "maximum"

    @abstractmethod
    def compute_step(self) -> Step | None:
        """Return the next iterate, or None if no step is possible."""

    @abstractmethod
    def format_advice(self) -> Template:
        """Suggest a remedy for a run that reached `max_iter`."""

    def format_stall_advice(self) -> Template:
        return t"Try another {X0}."

    def resume_descent(self, assessment: Assessment) -> Step | None:
        """Return the next iterate after a test found a lower point, or None to stop."""
        is_stuck = assessment.kind is PointKind.SADDLE or not self.point.gradient.any()
        return None if is_stuck else self.compute_step()

    def compute_gradient_norm(self) -> float:
        """Return the infinity norm of the projected gradient times the variables' scales."""
        x = self.point.x
        projected = self.objective.box.project_direction(x, -self.point.gradient)
        return float(np.abs(projected * compute_scales(x)).max())

    def is_stationary(self, tol: float, max_limit: float = math.inf) -> bool:
        """`tol` is relative to the largest gradient norm so far, if that is below 1."""
        objective, gradient = self.objective, self.point.gradient
        error = objective.estimate_gradient_error(self.point)
        limit = min(max(tol * min(1.0, self.max_gradient_norm), error), max_limit)
        # Without bounds, the root mean square is a cheap lower bound on the norm.
        rms = math.sqrt(gradient.dot(gradient) / len(gradient)) if objective.box.is_unbounded else 0
        return not limit < rms < math.inf and self.compute_gradient_norm() <= limit

    def assess_point(self) -> Assessment:
        if not self.assessment:
            accuracy = (self.tol or DEFAULT_TOL) ** 0.75
            is_stationary = self.is_stationary(self.tol or DEFAULT_TOL)
            test = OptimalityTest(
                self.objective, self.point, self.excursion, accuracy, self.minimize_others
            )
            self.test_count += 1
            is_slow = self.test_count % SLOW_RUN_TEST_COUNT == 0
            self.assessment = test.assess_point(is_stationary, is_slow)
        return self.assessment

    def iterate_epochs(self) -> Iterator[IterationState]:
        yield self._get_state(0.0)
        while not self.failure:
            is_stationary = self.tol is not None and self.is_stationary(
                self.tol, self.gradient_limit
            )
            step = None if is_stationary else self.compute_step()
            if not (step or self.failure) and self.assess_point().lower_x is not None:
                if is_stationary:
                    self.gradient_limit = self.compute_gradient_norm() / 1000
                step = self.resume_descent(self.assess_point())
            if step is None:
                self.is_finished = True
                return
            point, step_size = step
            if self.objective.is_unbounded(point) or self.objective.exceeds_max_norm(point):
                self.failure = self.failure or self._describe_unbounded()
            if point.is_finite and (not self.failure or np.isfinite(point.x).all()):
                self._accept_point(point)
                yield self._get_state(step_size)

    def get_termination(self) -> Termination:
        x, box, objective = self.point.x, self.objective.box, self.objective
        has_settled = (np.abs(x - self.previous.x) <= STEP_TOLERANCE * compute_scales(x)).all()
        is_stationary = self.is_stationary(DEFAULT_TOL if self.tol is None else self.tol)
        is_candidate = not self.failure and (self.is_finished or is_stationary or has_settled)
        assessment = self.assess_point() if is_candidate else Assessment(PointKind.IMPROVABLE)
        if not assessment.is_minimum:
            if objective.source == JAC and not objective.passes_gradient_check(objective.start):
                assessment, self.failure = Assessment(PointKind.WRONG_JAC), None
            reason, message = self.failure or self._describe_failure(assessment.kind)
            return Termination(reason, False, math.inf, Message(message))
        if ((x <= box.low) | (x >= box.high)).any():
            criterion = "no step within the bounds improves the value"
        elif is_stationary or assessment.kind is PointKind.STATIONARY_MINIMUM:
            criterion = "the gradient is zero, to within the tolerance"
        else:
            criterion = "no small step in any direction improves the value"
        return Termination(StopReason.CONVERGED, True, math.nan, f"Converged: {criterion}.")

    def _accept_point(self, point: Point) -> None:
        self.previous, self.point, self.assessment = self.point, point, None
        np.maximum(self.excursion, np.abs(point.x - self.objective.start.x), out=self.excursion)
        norm = self.max_gradient_norm
        self.max_gradient_norm = max(norm, self.compute_gradient_norm()) if norm < 1 else 1

    def _get_state(self, step_size: float) -> IterationState:
        point, sign = self.point, self.objective.f.sign
        gradient = point.gradient if sign > 0 else -point.gradient
        return IterationState(point.x, sign * point.value, gradient, step_size, math.nan)

    def _describe_unbounded(self) -> Failure:
        cause = f"The value keeps improving, so the function appears to have no {self.optimum}."
        return StopReason.UNBOUNDED, t"{cause} Check its sign, or give {BOUNDS}."

    def _describe_failure(self, kind: PointKind) -> Failure:
        limit = StopReason.FIXED_EPOCHS if self.tol is None else StopReason.MAX_ITER
        reason = StopReason.STALLED if self.is_finished else limit
        match kind:
            case PointKind.WRONG_JAC:
                return StopReason.STALLED, "jac does not match f. Correct it, or omit it."
            case PointKind.ASYMPTOTE:
                return StopReason.UNBOUNDED, (
                    t"The value approaches a limit as the variables grow, so there is no "
                    t"{self.optimum} in this direction. Give {BOUNDS}, or try another {X0}."
                )
            case PointKind.FLAT:
                message = t"The function is flat here, so its gradient is zero. Try another {X0}."
            case PointKind.DISCONTINUITY:
                message = t"Stopped at a discontinuity or a pole. Give {BOUNDS} that exclude it."
            case PointKind.DOMAIN_BOUNDARY:
                message = (
                    t"Stalled at the boundary of the function's domain. Give {BOUNDS} inside it."
                )
            case PointKind.SADDLE if (
                self.is_stationary(self.tol or DEFAULT_TOL) or self.is_finished
            ):
                opposite = "maximum" if self.is_minimizing else "minimum"
                message = (
                    t"Stopped at a saddle point or a {opposite}: the gradient is zero, but nearby "
                    t"points are better. Try another {X0}."
                )
            case _ if self.is_finished:
                message = (
                    t"Stalled at a point that is not confirmed as a {self.optimum}. The function "
                    t"may be nonsmooth, noisy or badly scaled here. "
                ) + self.format_stall_advice()
            case _:
                cause = t"Stopped at {MAX_ITER} before reaching a {self.optimum}. "
                message = cause + self.format_advice()
        return reason, message
