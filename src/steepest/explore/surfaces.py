"""The window of a plot of the objective, and the contours in it."""

from itertools import pairwise
from typing import Any

import numpy as np
from contourpy import contour_generator

from steepest.explore.records import Surface
from steepest.explore.settings import Coordinates

ASPECT_RATIO = 4 / 3  # of a plot's axes, as in static/chart.js
LEVEL_QUANTILES = np.linspace(0.07, 0.96, 11) ** 2  # evenly spaced rings around a round minimum
MIN_RELATIVE_SPAN = 1e-9


def fit_window(points: np.ndarray, min_span: Any, has_equal_scales: bool) -> Coordinates:
    """Return the lower and upper limit of each axis, with a margin around the rows of `points`."""
    low, high = points.min(axis=0), points.max(axis=0)
    center = (low + high) / 2
    span = np.maximum(1.7 * (high - low), np.maximum(min_span, 1e-6 * np.abs(center)))
    if has_equal_scales:
        span = max(span[0] / ASPECT_RATIO, span[1]) * np.array([ASPECT_RATIO, 1])
    limits = np.column_stack([center - span / 2, center + span / 2]).ravel()
    digits = 2 - np.floor(np.log10(span)).astype(int).repeat(2)  # for a short URL
    return tuple(map(round, limits.tolist(), digits.tolist(), strict=True))


def select_window(
    requested: Coordinates | None, default: Coordinates, start: np.ndarray, has_equal_scales: bool
) -> Coordinates:
    """Validate `requested`. Without it, return `default`, enlarged if it excludes `start`."""
    if requested and len(requested) != len(default):
        raise ValueError(f"window must have {len(default)} numbers, not {len(requested)}.")
    low, high = limits = np.reshape(requested or default, (-1, 2)).T
    if not (high - low > MIN_RELATIVE_SPAN * np.abs(limits).max(axis=0)).all():
        raise ValueError("Each upper limit of window must be above its lower limit.")
    if requested or ((low <= start) & (start <= high)).all():
        return requested or default
    return fit_window(np.array([(low + high) / 2, start]), high - low, has_equal_scales)


def create_grid(window: Coordinates, size: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.meshgrid(np.linspace(*window[:2], size), np.linspace(*window[2:], size))  # type: ignore[call-overload]
    return x, y


def trace_contours(x: np.ndarray, y: np.ndarray, values: np.ndarray, sign: int = 1) -> Surface:
    """Contour `values` on the grid (x, y). The levels are densest near the best `sign * values`."""
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return Surface()
    areas = np.abs(np.gradient(y, axis=0))[is_finite]
    quantiles = LEVEL_QUANTILES if sign > 0 else 1 - LEVEL_QUANTILES[::-1]
    exact = np.quantile(values[is_finite], quantiles, weights=areas, method="inverted_cdf")
    levels = _round_levels(np.unique(exact))
    generator: Any = contour_generator(x, y, np.ma.masked_array(values, ~is_finite))
    bands = [
        [
            *np.split(points, offsets[1:-1])
            for points, offsets in zip(*generator.filled(low, high), strict=True)
        ]
        for low, high in pairwise([-np.inf, *levels, np.inf])
    ]
    return Surface(levels=levels, lines=generator.multi_lines(levels), bands=bands)


def _round_levels(levels: np.ndarray) -> list[float]:
    """Round each of the increasing `levels` by less than a quarter of its distance to the next."""
    if len(levels) < 2:
        return levels.tolist()  # type: ignore[no-any-return]
    gaps = np.diff(levels)
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    digits = -np.floor(np.log10(nearest / 2)).astype(int)
    return list(map(round, levels.tolist(), digits.tolist(), strict=True))
