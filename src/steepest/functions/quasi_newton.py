"""The default solver: projected L-BFGS (Bertsekas 1982) with a weak Wolfe line search."""

import math
from collections import deque
from itertools import islice
from string.templatelib import Template

import numpy as np
from scipy.linalg.blas import dnrm2

from steepest.functions.curvature import InverseHessian
from steepest.functions.derivatives import DifferentiableFunction, Point
from steepest.functions.descent import MAX_ITER, DescentSolver, Step
from steepest.functions.optimality import Assessment
from steepest.optimize.lbfgs import LBFGSMemory

MAX_STALLED_ITERATIONS = 10
MAX_RESTARTS = 100
MAX_TRIALS = 100
MAX_PROFILE_ITERATIONS = 200
WOLFE_C1, WOLFE_C2 = 1e-4, 0.9  # sufficient decrease, and curvature


class ProjectedLBFGS(DescentSolver):
    """L-BFGS that restarts from each failed optimality test, preconditioned by its Hessian."""

    name = "L-BFGS"

    def __init__(self, objective: DifferentiableFunction, tol: float | None) -> None:
        super().__init__(objective, tol)
        self.memory = LBFGSMemory()
        self.preconditioner: InverseHessian | None = None
        self.diagonal: np.ndarray | float = 1.0  # of the preconditioner
        self.gamma = 0.0  # H0 = gamma * preconditioner, such that y @ H0 @ y = s @ y
        self.stalled_iterations = self.restart_count = self.cycle_iterations = 0
        # A run this long is ill-conditioned, and has cost about as much as a test.
        self.max_cycle_iterations = min(100 + 10 * len(self.point.x), 1000)

    def compute_step(self) -> Step | None:
        self.cycle_iterations += 1
        is_slow = self.cycle_iterations > self.max_cycle_iterations
        if is_slow or self.stalled_iterations >= MAX_STALLED_ITERATIONS:
            return None
        point = self.point
        step = _search_line(self.objective, point, self._compute_direction())
        if step and step[0].is_finite:
            s, y = step[0].x - point.x, step[0].gradient - point.gradient
            self.memory.add_pair(s, y)
            if (curvature := s.dot(y)) > 0:
                norm = dnrm2(y)  # y @ y can overflow or underflow
                gamma = curvature / norm / y.dot(self._apply_preconditioner(y / norm))
                self.gamma = float(gamma) if 0 < gamma < math.inf else self.gamma
            is_stalled = point.value - step[0].value <= point.rounding
            self.stalled_iterations = self.stalled_iterations + 1 if is_stalled else 0
        return step

    def resume_descent(self, assessment: Assessment) -> Step | None:
        self.restart_count += 1
        if self.restart_count > MAX_RESTARTS or assessment.lower_x is None:
            return None
        self.memory.clear_pairs()
        self.stalled_iterations = self.cycle_iterations = 0
        if inverse := assessment.inverse_hessian:
            self.preconditioner = inverse
            self.diagonal = inverse.diagonal + inverse.weights @ inverse.vectors**2
        self.gamma = 1.0 if inverse else 0.0
        point = self.objective.evaluate(assessment.lower_x)
        return (point, 1.0) if point.is_finite or self.objective.is_unbounded(point) else None

    def format_advice(self) -> Template:
        return t"Raise {MAX_ITER}."

    def _compute_direction(self) -> np.ndarray:
        x, gradient, box = self.point.x, self.point.gradient, self.objective.box
        if not self.gamma:
            direction = box.project_direction(x, -gradient * self.diagonal)
            norm = np.abs(direction).max() or 1.0
            return np.asarray(direction / norm * max(1.0, 0.01 * np.abs(x).max()))
        if not box.is_unbounded:
            # Variables that a gradient step takes to a bound go there; L-BFGS moves the others.
            target = x - self.gamma * self.diagonal * gradient
            is_free = (box.low < target) & (target < box.high)
            if not is_free.all():
                direction = self.memory.restrict_to(is_free).apply_inverse_hessian(
                    -gradient * is_free, lambda vector: self._apply_h0(vector) * is_free, True
                )
                direction = np.where(is_free, direction, box.project_point(target) - x)
                return box.project_direction(x, direction)
        direction = self.memory.apply_inverse_hessian(-gradient, self._apply_h0, False)
        return direction if box.is_unbounded else box.project_direction(x, direction)

    def _apply_preconditioner(self, vector: np.ndarray) -> np.ndarray:
        return self.preconditioner.multiply_vector(vector) if self.preconditioner else vector

    def _apply_h0(self, vector: np.ndarray) -> np.ndarray:
        product: np.ndarray = self.gamma * self._apply_preconditioner(vector)
        return product


def minimize_others(objective: DifferentiableFunction, x: np.ndarray, j: int) -> Point | None:
    """Minimise from `x` with `x[j]` fixed. Returns None if `x` is infeasible."""
    if not objective.box.contains_point(x):
        return None
    with objective.fix_variable(x, j):
        if not objective.start.is_finite:
            return None
        solver = ProjectedLBFGS(objective, tol=None)
        deque(islice(solver.iterate_epochs(), MAX_PROFILE_ITERATIONS), maxlen=0)
        return solver.point


def _search_line(
    objective: DifferentiableFunction, point: Point, direction: np.ndarray
) -> Step | None:
    """Bracket a weak Wolfe step on the projected path (Lewis and Overton 2013).

    The function need not be convex, smooth or defined everywhere. Returns None without a decrease.
    """
    box, slope = objective.box, float(point.gradient.dot(direction))
    low, high, t, best = 0.0, math.inf, 1.0, None
    for _ in range(MAX_TRIALS if slope < 0 else 0):
        x = box.project_point(point.x + (direction if t == 1 else t * direction))
        if high < math.inf and np.array_equal(x, (best[0] if best else point).x):
            break
        trial = objective.evaluate(x)
        if objective.is_unbounded(trial):
            return trial, t
        if not _has_sufficient_decrease(point, trial):
            high = t
        elif trial.gradient.dot(box.project_direction(x, direction)) >= WOLFE_C2 * slope:
            return trial, t
        else:
            low, best = t, (trial, t)
            if objective.exceeds_max_norm(trial):
                break
        if low and high - low <= 1e-6 * low:
            break
        t = _select_trial_step(low, high, slope, trial.value - point.value)
    return best if best and best[0].value < point.value else None


def _has_sufficient_decrease(point: Point, trial: Point) -> bool:
    step = trial.x - point.x
    expected, change = float(point.gradient.dot(step)), trial.value - point.value
    rounding = point.rounding
    if not (change <= rounding and expected <= 0 and trial.is_finite):
        return False
    if change < -rounding:
        return change <= WOLFE_C1 * expected
    # Within rounding error, use the approximate Wolfe condition (Hager and Zhang 2005).
    return bool(trial.gradient @ step <= -0.8 * expected)


def _select_trial_step(low: float, high: float, slope: float, change: float) -> float:
    if high == math.inf:
        return 4 * low
    if low:
        return (low + high) / 2
    if not math.isfinite(change):
        return high / 4
    excess = change - slope * high  # safeguarded quadratic interpolation
    return high * min(max(-slope * high / (2 * excess), 0.1), 0.5) if excess > 0 else high / 2
