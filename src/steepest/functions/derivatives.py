"""Gradients from `jac`, autograd or central differences."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np

from steepest.functions import differences
from steepest.functions.differences import DIFFERENCE_STEP, EPSILON
from steepest.functions.function import Box, ScalarFunction, UserFunction
from steepest.functions.tracing import GradientThunk, trace_function

JAC, AUTOGRAD, DIFFERENCES = "jac", "autograd", "central differences"
MAX_NORM = 1e100  # relative to max(|x0|, 1)
MIN_VALUE = -1e300


def compute_scales(x: np.ndarray) -> np.ndarray:
    """Return the denominator of each variable's relative change."""
    return np.maximum(np.abs(x), 1.0)


def _is_finite(vector: np.ndarray) -> bool:
    # The dot product decides the usual case in a third of the time.
    return math.isfinite(vector.dot(vector)) or bool(np.isfinite(vector).all())


class Point:
    """A vector `x`, the objective value there, and the lazily computed gradient."""

    def __init__(self, x: np.ndarray, value: float, compute_gradient: GradientThunk) -> None:
        self.x, self.value, self._compute_gradient = x, value, compute_gradient

    @cached_property
    def gradient(self) -> np.ndarray:
        return self._compute_gradient()

    @property
    def rounding(self) -> float:
        """The change in `value` that float64 rounding alone can cause."""
        return 8 * EPSILON * abs(self.value)

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.value) and _is_finite(self.gradient)


class DifferentiableFunction:
    """A function and its gradient. `source` is `JAC`, `AUTOGRAD` or `DIFFERENCES`."""

    def __init__(self, f: ScalarFunction, jac: UserFunction | None = None) -> None:
        if not (jac is None or callable(jac)):
            raise ValueError(f"jac must be a function, True or None, not {jac!r}.")
        self.f, self.box, self.jac, self.gradient_count = f, f.box, jac, 0
        self._max_norm = MAX_NORM * float(compute_scales(f.start).max())
        self.difference_basis: np.ndarray | None = None  # steps as rows; None for the default ones
        self.source = JAC if jac else AUTOGRAD
        self.start = self.evaluate(f.start)
        if self.source == AUTOGRAD and not self.passes_gradient_check(self.start):
            self.source = DIFFERENCES
            self.start = self.evaluate(f.start)

    def evaluate(self, x: np.ndarray) -> Point:
        f, jac = self.f, self.jac
        if self.source == AUTOGRAD:
            # Tracing can raise anything. An error of `f` itself recurs in the untraced call.
            with suppress(Exception):
                result, backpropagate = trace_function(f.call_function, x)
                return self._create_point(x, f.convert_result(result), backpropagate)
        value = f.start_value if x is f.start else f(x)
        if self.source == AUTOGRAD and x is f.start:
            self.source = DIFFERENCES
        return self._create_point(x, value, (lambda: self._call_jac(jac, x)) if jac else None)

    @contextmanager
    def fix_variable(self, x: np.ndarray, j: int) -> Iterator[None]:
        """Temporarily start from `x`, with both bounds of variable `j` at `x[j]`."""
        box, start, basis = self.box, self.start, self.difference_basis
        low, high = box.low.copy(), box.high.copy()
        low[j] = high[j] = x[j]
        self.box = self.f.box = Box(low, high, False)
        self.difference_basis = None
        try:
            self.start = self.evaluate(x)
            yield
        finally:
            self.box = self.f.box = box
            self.start, self.difference_basis = start, basis

    def passes_gradient_check(self, point: Point) -> bool:
        """Compare the gradient with a central difference along a random direction."""
        x, gradient, scales = point.x, point.gradient, compute_scales(point.x)
        direction = DIFFERENCE_STEP * np.random.default_rng(0).uniform(0.5, 1, len(x))
        direction[1::2] *= -1
        rounding = 100 * EPSILON * abs(point.value)
        changes: list[float] = []
        # High curvature or the domain's boundary can invalidate a step; 1/x has both near 0.
        for scale in scales, 1e-3 * scales, np.where(x == 0, 1e-3, np.abs(x)):
            step = scale * direction
            forward, backward = self.box.project_point(x + step), self.box.project_point(x - step)
            high, low = self.f(forward), self.f(backward)
            terms = gradient * (forward - backward)
            tolerance = 1e-4 * np.linalg.norm(terms)
            if len(changes) == 2 and tolerance <= rounding:
                break  # any gradient would pass with so short a step
            slack = abs(high - 2 * point.value + low) + rounding
            if abs(high - low - terms.sum()) <= tolerance + slack:
                return True
            changes.append(abs(high - low))
        # For x^3 at 0, the change scales with the step cubed and never rounds to zero.
        if not gradient.any() and changes[1] < 1e-8 * changes[0] < math.inf:
            return True
        # The steps above are too short for float32 arithmetic, or for variables in large units.
        is_interior = (self.box.low < x) & (x < self.box.high)
        direction *= is_interior * np.where(x == 0, 1, np.abs(x)) / DIFFERENCE_STEP
        slope, error = differences.estimate_slope(self.f, x, direction)
        if math.isnan(slope):  # inconclusive: trust the user's jac, but not a traced gradient
            return self.source == JAC
        terms = gradient * direction
        return bool(abs(slope - terms.sum()) <= 3 * error + 1e-4 * np.abs(terms).sum())

    def compute_start_gradient(self) -> np.ndarray:
        """Like `start.gradient`, but with each finite difference verified at other step sizes."""
        x, value, gradient = self.start.x, self.start.value, self.start.gradient
        if self.source != DIFFERENCES:
            return gradient
        partials = enumerate(gradient)
        return np.array([differences.refine_partial(self.f, x, value, *item) for item in partials])

    def is_unbounded(self, point: Point) -> bool:
        return point.value < MIN_VALUE

    def exceeds_max_norm(self, point: Point) -> bool:
        x = point.x
        return math.sqrt(x.dot(x)) > self._max_norm and bool(np.abs(x).max() > self._max_norm)

    def estimate_gradient_error(self, point: Point) -> float:
        """Bound the rounding error of a partial derivative times its variable's scale."""
        is_exact = self.source != DIFFERENCES
        return 0.0 if is_exact else 4 * EPSILON * abs(point.value) / DIFFERENCE_STEP

    def _create_point(self, x: np.ndarray, value: float, exact: GradientThunk | None) -> Point:
        def compute_gradient() -> np.ndarray:
            self.gradient_count += 1
            gradient = self._call_exact(exact) if exact else np.full(len(x), np.nan)
            if not exact and self.difference_basis is not None:
                gradient = differences.estimate_gradient_in_basis(self.f, x, self.difference_basis)
            # The chain rule fails at points such as the origin of sqrt(x^2 + y^2).
            for j in () if _is_finite(gradient) else np.flatnonzero(~np.isfinite(gradient)):
                gradient[j] = differences.estimate_partial(self.f, x, value, int(j))
            return gradient

        return Point(x, value, compute_gradient)

    def _call_exact(self, compute_gradient: GradientThunk) -> np.ndarray:
        if self.jac:
            return compute_gradient() if self.f.sign > 0 else -compute_gradient()
        with suppress(Exception):  # autograd traces some functions that it cannot differentiate
            return np.asarray(self.f.sign * np.asarray(compute_gradient()).real.astype(float))
        self.source = DIFFERENCES
        return np.full(len(self.f.start), np.nan)

    def _call_jac(self, jac: UserFunction, x: np.ndarray) -> np.ndarray:
        try:
            result = jac(self.f.restore_shape(x.copy()), *self.f.args)
        except ArithmeticError:
            return np.full(len(x), np.nan)
        gradient = np.array(() if result is None else result, float).ravel()
        if len(gradient) != len(x):
            raise ValueError(
                f"jac must return one number for each of the {len(x)} variables, "
                f"but it returned {len(gradient)}."
            )
        return gradient
