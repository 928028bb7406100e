"""The exact line search for convex objectives."""

import math
from collections.abc import Callable

SLOPE_TOLERANCE = 1e-3  # relative to the slope at t = 0
MAX_EVALUATIONS = 200


def find_line_minimum(
    compute_slope: Callable[[float], float], initial_slope: float, max_step: float
) -> float:
    """Find the t in [0, max_step] where a convex function's slope, negative at 0, changes sign.

    SciPy's root finders take longer to import than most fits take, and do not handle overflow.
    """
    low, low_slope, high, high_slope = 0.0, initial_slope, math.inf, math.inf
    t, was_negative = 1.0, False
    for _ in range(MAX_EVALUATIONS):
        slope = compute_slope(t)
        is_negative = slope < 0
        # A small positive slope is rejected: the objective may already have increased by much.
        is_close = slope > SLOPE_TOLERANCE * initial_slope
        if slope == 0 or (is_negative and (is_close or t >= max_step)):
            return t
        # Regula falsi, halving the slope at an endpoint retained twice (the Illinois method).
        weight = 0.5 if is_negative == was_negative else 1.0
        if is_negative:
            low, low_slope, high_slope = t, slope, high_slope * weight
        else:
            high, high_slope, low_slope = t, slope, low_slope * weight
        was_negative = is_negative
        if high == math.inf:
            t = min(4 * t, max_step)
        elif high - low < 1e-12 * high:
            break
        elif high_slope < -100 * initial_slope:
            offset = (high - low) * low_slope / (low_slope - high_slope)
            t = low + offset * (1 - SLOPE_TOLERANCE / 4)
        else:  # an overflow, or a step many times too long
            t = low + (high - low) / 8
    return low
