"""Finite-difference estimates of derivatives."""

import math

import numpy as np

from steepest.functions.function import ScalarFunction

EPSILON = float(np.finfo(float).eps)
DIFFERENCE_STEP = EPSILON ** (1 / 3)  # balances rounding error against truncation error


def estimate_partial(f: ScalarFunction, x: np.ndarray, value: float, j: int) -> float:
    """Take a central difference, or a one-sided one at the boundary of the domain.

    The step shrinks if it leaves the domain or spans a region of high curvature.
    """
    step, slope = DIFFERENCE_STEP * max(abs(x[j]), 1.0), math.nan
    for h in step, step * 1e-3, step * 1e-6:
        if h == step * 1e-3 and (partial := _estimate_near_zero(f, x, value, j)):
            return partial
        ends = min(x[j] + h, f.box.high[j]), max(x[j] - h, f.box.low[j])
        if ends[0] == ends[1]:
            return 0.0
        high, low = (value if end == x[j] else _evaluate_with(f, x, j, end) for end in ends)
        if math.isfinite(high - low):
            slope = (high - low) / (ends[0] - ends[1])
            scale = max(abs(high - low), abs(value), abs(f.start_value))
            if x[j] in ends or abs(high - 2 * value + low) <= 1e-3 * scale:
                break
        for end, end_value in zip(ends, (high, low), strict=True):
            if math.isnan(slope) and math.isfinite(end_value) and end != x[j]:
                slope = (end_value - value) / (end - x[j])
    return slope


def estimate_gradient_in_basis(f: ScalarFunction, x: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Take central differences along the rows of `basis`. NaN if they determine no gradient.

    Along conjugate directions, the error does not grow with the Hessian's condition number.
    """
    forward, backward = f.box.project_point(x + basis), f.box.project_point(x - basis)
    changes = np.array([f(high) - f(low) for high, low in zip(forward, backward, strict=True)])
    steps = forward - backward + np.diag(f.box.low == f.box.high)
    units = np.abs(steps).max(axis=0)
    try:
        return np.asarray(np.linalg.solve(steps / units, changes) / units)
    except np.linalg.LinAlgError:
        return np.full(len(x), np.nan)


def estimate_slope(f: ScalarFunction, x: np.ndarray, direction: np.ndarray) -> tuple[float, float]:
    """Return the derivative along `direction` and its error, or NaN if no step size is reliable.

    Of steps from 1e-12 to 0.4 times `direction`, the one that agrees best with the adjacent two is
    used (Stepleman and Winarsky 1979), so no assumption is made about the precision of `f`.
    """
    quotients: list[float] = []
    slope, min_error = math.nan, 0.1
    for step in np.exp(np.arange(-28, 0)):
        quotients.append(_compute_quotient(f, x, direction, step))
        if len(quotients) >= 3 and (middle := quotients[-2]):
            error = float(np.ptp(quotients[-3:]) / abs(middle))
            if error < min_error:
                slope, min_error = middle, error
            elif min_error < 1e-4 and error > 100 * min_error:  # truncation error dominates
                break
    return slope, min_error * abs(slope)


def refine_partial(f: ScalarFunction, x: np.ndarray, value: float, j: int, partial: float) -> float:
    """Correct a partial derivative that a second step size does not confirm.

    The result is infinite at a vertical tangent, as of sqrt(x) at 0.
    """
    for scale in dict.fromkeys([max(abs(x[j]), 1.0), abs(x[j]) or 1.0]):
        axis = np.eye(1, len(x), j)[0] * scale
        second_estimate = _compute_quotient(f, x, axis, DIFFERENCE_STEP / math.e) / scale
        if abs(second_estimate - partial) < 1e-6 * abs(partial):
            return partial
        slope, error = estimate_slope(f, x, axis)
        if not math.isnan(slope):
            return slope / scale if abs(slope - partial * scale) > error else partial
    return math.copysign(math.inf, partial) if _has_vertical_tangent(f, x, value, j) else partial


def _compute_quotient(f: ScalarFunction, x: np.ndarray, direction: np.ndarray, h: float) -> float:
    ends = x + h * direction, x - h * direction
    if not all(map(f.box.contains_point, ends)):
        return math.nan
    return float((f(ends[0]) - f(ends[1])) / (2 * h))


def _estimate_near_zero(f: ScalarFunction, x: np.ndarray, value: float, j: int) -> float | None:
    """Use a step proportional to a small x[j], as log(x) needs, unless rounding dominates."""
    ends = x[j] * (1 + DIFFERENCE_STEP), x[j] * (1 - DIFFERENCE_STEP)
    is_feasible = f.box.low[j] <= min(ends) and max(ends) <= f.box.high[j]
    if not (is_feasible and 0 < abs(x[j]) < 1e-3):
        return None
    change = _evaluate_with(f, x, j, ends[0]) - _evaluate_with(f, x, j, ends[1])
    is_significant = 1e7 * EPSILON * abs(value) < abs(change) < math.inf
    return change / (ends[0] - ends[1]) if is_significant else None


def _has_vertical_tangent(f: ScalarFunction, x: np.ndarray, value: float, j: int) -> bool:
    """Whether a one-sided difference quotient grows as the step shrinks."""
    steps = DIFFERENCE_STEP * max(abs(x[j]), 1.0) * np.array([1, 1e-3, 1e-6])
    for offsets in steps, -steps:
        changes = np.abs([_evaluate_with(f, x, j, x[j] + h) - value for h in offsets])
        slopes, rounding = changes / steps, 100 * EPSILON * abs(value)
        if changes.min() > rounding and (slopes[1:] > 1.5 * slopes[:-1]).all():
            return True
    return False


def _evaluate_with(f: ScalarFunction, x: np.ndarray, j: int, coordinate: float) -> float:
    x = x.copy()
    x[j] = coordinate
    return f(x)
