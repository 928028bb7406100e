"""The values of a function along a line, at geometrically growing distances from a point.

A scan assumes nothing about the units of the variables, or the scale and precision of the values.
"""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import numpy as np

from steepest.functions.derivatives import Point
from steepest.functions.function import ScalarFunction

GROWTH = 4.0  # the displacement at level k is `GROWTH ** k * step`
MIN_GROWTH = 1.8  # of the change per level, to exceed noise; sqrt(abs(x)) has 2
MAX_DISTANCE = 1e20  # relative to max(|x|, 1)
MIN_PLATEAU_LEVELS = 12
MAX_BISECTIONS = 50

type ChangeFunction = Callable[[float], float]  # of the position on a line


class LineScan:
    """Samples in both senses of `step`, each until the value increases steadily.

    `lowest_x` is the lowest sample, and `decrease` its improvement on `point`. The second
    difference `curvature`, at the displacement `basis_vector`, is far above the noise; it is 0 if
    the function is linear or constant on the line.
    """

    def __init__(self, f: ScalarFunction, point: Point, step: np.ndarray, noise: float) -> None:
        self._min_change = max(noise, point.rounding / 4)
        self.f, self.point, self.step = f, point, step
        self.lowest_x, self.decrease = point.x, 0.0
        self._changes: dict[float, float] = {}
        relative_step = float((np.abs(step) / np.maximum(np.abs(point.x), 1)).max())
        self._level_count = int(math.log(MAX_DISTANCE / max(relative_step, 1e-200), GROWTH))
        self._blocked_signs: list[int] = []
        self._sides = {sign: self._sample_side(sign) for sign in (1, -1)}
        self.is_asymptotic = any(map(self._detect_asymptote, (1, -1)))
        self.basis_vector, self.curvature, self.is_smooth = GROWTH**7 * step, 0.0, True
        self.min_resolved_step, self.noise = step, 0.0
        self.is_degenerate = True  # whether the second derivative is zero
        if not any(self._is_plateau(sign) for sign in {1, -1} - {*self._blocked_signs}):
            self._estimate_curvature()

    @cached_property
    def is_saddle(self) -> bool:
        """Whether both senses lead to lower values."""
        return all(min(side, default=0) < -self.point.rounding for side in self._sides.values())

    @cached_property
    def is_at_domain_boundary(self) -> bool:
        """Whether the function is undefined in one sense before it increases."""
        return any(
            0 < len(side) < MIN_PLATEAU_LEVELS and not side[-1] < math.inf and self._is_flat(side)
            for side in self._sides.values()
        )

    @cached_property
    def is_discontinuous(self) -> bool:
        """Whether the value increases about as much at the shortest distance as at 1e6 times it."""
        return any(
            len(side) > 10 and side[0] > max(side[10] / 4, 1e-4 * abs(self.point.value))
            for side in self._sides.values()
        )

    def _compute_change(self, t: float) -> float:
        if t not in self._changes:
            x = self.f.box.project_point(self.point.x + t * self.step)
            change = self._changes[t] = self.f(x) - self.point.value
            if change < -1.001 * self.decrease:  # of nearly equal values, the nearest
                self.lowest_x, self.decrease = x, -change
        return self._changes[t]

    def _sample_side(self, sign: int) -> list[float]:
        box, changes = self.f.box, list[float]()
        limits = np.where(sign * self.step > 0, box.high, box.low) - self.point.x
        max_t = np.abs(limits / self.step)[self.step != 0].max(initial=0)
        for level in range(self._level_count if max_t else 0):
            changes.append(self._compute_change(sign * GROWTH**level))
            is_rising = level > 2 and changes[-4] > 0 and self._is_growing(changes[-4:])
            if is_rising or not math.isfinite(changes[-1]):
                return changes
            if GROWTH**level >= max_t:
                break
        if max_t <= GROWTH ** len(changes):
            self._blocked_signs.append(sign)
        return changes

    def _is_growing(self, changes: list[float]) -> bool:
        return abs(changes[0]) > self._min_change and all(
            a and MIN_GROWTH < b / a < math.inf for a, b in pairwise(changes)
        )

    def _is_flat(self, side: list[float]) -> bool:
        return not any(self.point.rounding < abs(change) < math.inf for change in side)

    def _is_plateau(self, sign: int) -> bool:
        return len(self._sides[sign]) >= MIN_PLATEAU_LEVELS and self._is_flat(self._sides[sign])

    def _compute_second_difference(self, level: int) -> float:
        t, change = GROWTH**level, self._compute_change
        for sign in self._blocked_signs:
            if len(self._sides[sign]) <= level + 1:  # one-sided, away from the bound
                return (change(-sign * t * GROWTH) - GROWTH * change(-sign * t)) / 6
        return change(t) + change(-t)

    def _estimate_curvature(self) -> None:
        differences: list[float] = []
        for level in range(min(max(map(len, self._sides.values())) + 3, self._level_count)):
            differences.append(self._compute_second_difference(level))
            if level > 2 and self._is_growing(differences[-4:]):
                break
        else:
            return
        self.min_resolved_step = GROWTH**level * self.step
        self.noise = 0.0 if any(map(self._is_flat, self._sides.values())) else abs(differences[-4])
        # A second difference grows by 16 per level where f is quadratic, and by 4 at a corner.
        last = max(level, min(map(len, self._sides.values())) - 1)
        far, near = map(self._compute_second_difference, (last + 1, last))
        self.is_smooth = not abs(far) <= 8 * abs(near)
        self.is_degenerate = abs(differences[-1]) > 32 * abs(differences[-2])
        if not self.is_smooth:  # the steps up to a corner are resolved, although f is linear there
            for side in self._sides.values():
                levels = (
                    k for k in range(3, len(side[:level])) if self._is_growing(side[k - 3 : k + 1])
                )
                if (k := next(levels, len(side))) < len(side):
                    self.min_resolved_step, self.noise = GROWTH**k * self.step, abs(side[k - 3])
        for _ in range(3):  # longer steps are more accurate while the cubic term is negligible
            t, change = GROWTH**level, self._compute_change
            cubic = change(GROWTH * t) - change(-GROWTH * t) - GROWTH * (change(t) - change(-t))
            current, longer = map(self._compute_second_difference, (level, level + 1))
            if not (15 < longer / current < 17 and abs(cubic) < 1e-3 * abs(longer)):
                break
            level += 1
        self.basis_vector = GROWTH**level * self.step
        self.curvature = self._compute_second_difference(level)

    def _detect_asymptote(self, sign: int) -> bool:
        """Whether the function is constant in one sense only because its decrease is rounded off.

        The bisections also find a minimum that lies between the plateau and the rise opposite it.
        """
        if not self._is_plateau(sign):
            return False
        end = self._bracket_increase(-sign, self.point.rounding)
        if math.isnan(end):
            return False
        edge = _bisect_increase(self._compute_change, self.point.rounding, 0, end, MAX_BISECTIONS)
        increases = [8 * 100**k * self._compute_change(edge) for k in range(3)]
        end = self._bracket_increase(-sign, increases[-1]) if increases[0] < math.inf else math.nan
        if math.isnan(end) or sign in self._blocked_signs:
            return False
        return is_asymptotic_rise(self._compute_change, increases, 0, end)

    def _bracket_increase(self, sign: int, increase: float) -> float:
        ends = (sign * GROWTH**level for level in range(self._level_count))
        return next((t for t in ends if not self._compute_change(t) <= increase), math.nan)


def is_asymptotic_rise(
    compute_change: ChangeFunction, increases: list[float], start: float, end: float
) -> bool:
    """Classify a plateau at `start` by where the value has risen by three geometric `increases`.

    At the edge of a true plateau the value rises as a power of the distance, so those positions
    spread out. On an asymptote they are evenly spaced, as for exp(x), or converge, as for 1/x.
    `compute_change` should cache its results.
    """
    for count in range(10, MAX_BISECTIONS + 1, 5):
        a, b, c = (_bisect_increase(compute_change, rise, start, end, count) for rise in increases)
        if abs(c - a) > 32 * abs(end - start) / 2**count:
            return abs(b - a) > 0.6 * abs(c - b)
    return False


def _bisect_increase(
    compute_change: ChangeFunction, increase: float, low: float, high: float, count: int
) -> float:
    for _ in range(count):
        t = (low + high) / 2
        low, high = (t, high) if compute_change(t) <= increase else (low, t)
    return high
