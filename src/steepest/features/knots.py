"""The choice of a spline's knots, and of a date's cycles, from training values."""

import math

import numpy as np

from steepest.features.effects import DAYS_PER_YEAR, HOUR, SEASON, WEEKDAY

TAIL_WEIGHT = 0.5  # of Chebyshev spacing, which gives the tails more knots than quantiles do
ROUNDING_FRACTION = 0.25  # of the distance to the nearest knot
MIN_WEEKDAY_DAYS = 14
CYCLE_KNOTS = {
    HOUR: tuple(map(float, range(25))),
    WEEKDAY: tuple(map(float, range(7))),
    SEASON: (*(float(round(DAYS_PER_YEAR * i / 24)) for i in range(24)), DAYS_PER_YEAR),
}


def choose_knots(values: np.ndarray, low: float, high: float, count: int) -> tuple[float, ...]:
    """Return up to `count` rounded quantiles of `values`, which enclose `low` and `high`.

    A frequent value counts as at most one interval, so that it leaves the knots to the others.
    """
    ends = [low, high if high > low else low + abs(low)]
    knots, counts = np.unique(np.append(values, ends), return_counts=True)
    if len(knots) > count:
        weights = counts.astype(float)
        for _ in range(5):
            weights = np.minimum(counts, weights.sum() / (count - 1))
        ranks, even = weights.cumsum() - weights / 2, np.linspace(0, 1, count)
        fractions = even + TAIL_WEIGHT * ((1 - np.cos(np.pi * even)) / 2 - even)
        indices = np.interp(ranks[0] + fractions * np.ptp(ranks), ranks, np.arange(len(ranks)))
        knots = knots[np.unique(indices.round().astype(int))]
    gaps = ROUNDING_FRACTION * np.diff(knots)
    below = np.minimum(np.append(gaps[0], gaps), np.append(gaps, 0))
    above = np.minimum(np.append(0, gaps), np.append(gaps, gaps[-1]))
    bounds = zip(knots.tolist(), (knots - below).tolist(), (knots + above).tolist(), strict=True)
    return tuple(sorted({_round_within(*triple) for triple in bounds}))


def extend_knots(knots: tuple[float, ...]) -> tuple[float, ...]:
    """Append a knot about one mean interval after the last."""
    last, step = knots[-1], (knots[-1] - knots[0]) / (len(knots) - 1)
    added = _round_within(last + step, last + step / 2, last + 2 * step)
    return (*knots, max(added, math.nextafter(last, math.inf)))


def _round_within(value: float, low: float, high: float) -> float:
    """Return the number of fewest digits in [low, high] that is nearest to `value`."""
    if not high - low > 1e-15 * abs(value) + 1e-300:
        return value
    top = math.floor(math.log10(high - low)) + 1
    for exponent in top, top - 1:
        multiple = round(value / 10.0**exponent)
        for candidate in multiple, multiple - 1, multiple + 1:
            if low <= (rounded := float(f"{candidate}e{exponent}")) <= high:
                return rounded
    return value


def list_cycles(days: np.ndarray, span: float) -> list[str]:
    """Return the cycles that vary among `days`, and that repeat within their `span`."""
    varies_by_hour = len(np.unique(np.round(days % 1 * 1440))) > 1
    varies_by_weekday = len(np.unique(np.floor(days) % 7)) > 1
    varies_by_season = len(days) and np.ptp((days + 15) % DAYS_PER_YEAR) > 31
    conditions = {
        HOUR: varies_by_hour and span > 1,
        WEEKDAY: varies_by_weekday and span >= MIN_WEEKDAY_DAYS,
        SEASON: varies_by_season and span > DAYS_PER_YEAR,
    }
    return [cycle for cycle, is_present in conditions.items() if is_present]
