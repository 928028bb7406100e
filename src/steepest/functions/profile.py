"""The profile of a function: its minimum over all variables but one.

It follows a curved or oblique valley, in which every straight line rises although the floor may
descend without end.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from steepest.functions.derivatives import Point
from steepest.functions.line_scan import is_asymptotic_rise

MAX_DOUBLINGS = 12

type ConstrainedMinimizer = Callable[[np.ndarray, int], Point | None]  # fixes x[j], from x


def follow_valley(
    minimize_others: ConstrainedMinimizer, point: Point, x0: np.ndarray, j: int, noise: float
) -> tuple[Point | None, bool]:
    """Continue in variable `j`, in the sense from `x0` to `point`.

    Returns a lower point if there is one, and whether the valley approaches an asymptote.
    """

    def evaluate_profile(x: np.ndarray, t: float) -> Point | None:
        x = x.copy()
        x[j] = x0[j] + t * (point.x[j] - x0[j])
        return minimize_others(x, j)

    lowest, lowest_t, decreases = evaluate_profile(point.x, 1) or point, 1.0, list[float]()
    for t in 1 + 2.0 ** np.arange(-1, MAX_DOUBLINGS):
        profile = evaluate_profile(lowest.x, t)
        if not profile or profile.value > lowest.value + 100 * noise:
            return lowest if decreases else None, False
        if profile.value >= lowest.value - noise:
            break
        decreases.append(lowest.value - profile.value)
        lowest, lowest_t = profile, t
    else:
        return lowest, decreases[-1] < 0.9 * decreases[-2]
    if len(decreases) > 2 and decreases[-1] < 0.1 * decreases[-2] < 0.1 * decreases[-3]:
        return lowest, True

    @cache
    def compute_increase(t: float) -> float:
        profile = evaluate_profile(x0 + t / lowest_t * (lowest.x - x0), t)
        return profile.value - lowest.value if profile else math.nan

    # The floor is level ahead. If it is also level back to x0, it is a set of minima.
    ratio = min((max(compute_increase(0.0), 0) / noise) ** (1 / 4), 100)
    increases = [noise * ratio**k for k in (1, 2, 3)]
    is_asymptotic = ratio > 5 and is_asymptotic_rise(compute_increase, increases, lowest_t, 0)
    return lowest if decreases else None, is_asymptotic
