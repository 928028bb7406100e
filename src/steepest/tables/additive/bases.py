"""For each effect, a sparse basis in which its roughness penalty is a plain ridge.

Hierarchical hat functions (Faber and Schauder) are orthogonal under the penalty on first
differences, and only log2(knot_count) of them are nonzero at any value. Each column is scaled by
its prior deviation, in units in which the whole effect has a deviation of about 1.
"""

from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from steepest.features.definitions import CategoricalFeature, NumericFeature, SparseFeature
from steepest.features.effects import HOUR, SEASON, Axis, Effect, Interaction, Spline
from steepest.kernels.rows import Array

UNIFORM_RANGE = 12**0.5  # of a uniform variable with unit variance
MAX_LINEAR_RANGE = 8.0  # in deviations; with longer tails, an interaction is linear in the rank
CURVE_EXPONENT, SURFACE_EXPONENT = 1.5, 1.5  # of a hat's width, in its prior variance
MIN_CURVE_WIDTH = 0.2  # of the axis; narrower hats have a penalty of their own


class Kind(IntEnum):
    """The columns of one kind in one effect share a penalty strength."""

    SLOPE, CURVE, DETAIL, LEVEL, WORD, PRODUCT, SURFACE = range(7)


class EffectBasis(NamedTuple):
    effect: Effect
    matrix: sparse.csr_array  # the value of each column at each of the effect's nodes
    kinds: Array  # of the columns
    is_bounded: Array  # whether each column's coefficient must be non-negative


class BasisOptions(NamedTuple):
    is_adaptive: bool  # penalties are chosen from the data, so redundant columns are of use
    is_centered: bool
    is_standardized: bool
    is_trend: bool = False  # the last knot has no rows, and takes the spline's value without detail


def build_basis(
    effect: Effect,
    axes: tuple[Axis, ...],
    positions: list[Array],
    weights: Array,
    sign: int,
    options: BasisOptions,
) -> EffectBasis:
    """`positions` are a sample's on each of `axes`. A nonzero `sign` makes the effect monotonic."""
    if isinstance(effect, SparseFeature | CategoricalFeature):
        kind = Kind.WORD if isinstance(effect, SparseFeature) else Kind.LEVEL
        node_count = axes[0].term_count if axes else effect.term_count
        count = node_count if options.is_adaptive else effect.term_count
        identity = sparse.eye_array(node_count, count, k=count - node_count, format="csr")
        return EffectBasis(effect, identity, np.full(count, kind), np.zeros(count, bool))
    if isinstance(effect, Interaction):
        (a, a_levels), (b, b_levels) = (
            _build_factor(*pair, weights) for pair in zip(axes, positions, strict=True)
        )
        matrix = np.kron(a, b)
        kinds = np.where(np.outer(a_levels, b_levels).ravel(), Kind.PRODUCT, Kind.SURFACE)
    elif isinstance(effect, NumericFeature):
        (axis,) = axes
        assert isinstance(axis, Spline)
        mean, deviation = _compute_moments(axis, positions[0], weights)
        values = np.array(axis.knots) - (mean if options.is_centered else effect.origin or 0)
        matrix = values[:, None] * (sign or 1) / (deviation if options.is_standardized else 1)
        kinds = np.array([Kind.SLOPE])
    else:
        matrix, kinds = _build_spline(effect, positions[0], weights, sign, options)
    is_bounded = (kinds != Kind.LEVEL) & (sign != 0)
    return EffectBasis(effect, sparse.csr_array(matrix), kinds, is_bounded)


def _build_spline(
    spline: Spline, positions: Array, weights: Array, sign: int, options: BasisOptions
) -> tuple[Array, Array]:
    count = len(spline.knots) - options.is_trend
    if sign:  # a ramp for each interval, whose coefficient is the increment over it
        ramps = np.tri(count, count - 1, -1) - (np.arange(count - 1) < (count - 1) // 2)
        matrix, kinds = (
            sign * ramps * UNIFORM_RANGE / (count - 1) ** 0.5,
            np.full(count - 1, Kind.CURVE),
        )
    else:
        hats, widths = _build_hats(count)
        matrix = _scale_hats(hats, widths, CURVE_EXPONENT)
        kinds = np.where(widths < MIN_CURVE_WIDTH, Kind.DETAIL, Kind.CURVE)
        if not is_periodic(spline):
            rank = np.linspace(-UNIFORM_RANGE / 2, UNIFORM_RANGE / 2, count)
            matrix, kinds = np.column_stack([rank, matrix]), np.append(Kind.CURVE, kinds)
    if (
        options.is_adaptive and count > 2 and not spline.cycle
    ):  # so that a straight line costs no roughness
        mean, deviation = _compute_moments(spline, positions, weights)
        line = (np.array(spline.knots[:count]) - mean) * (sign or 1) / deviation
        matrix, kinds = np.column_stack([line, matrix]), np.append(Kind.SLOPE, kinds)
    if options.is_trend:
        matrix = np.vstack([matrix, matrix[-1]])
    if options.is_trend and options.is_adaptive:  # half hats, for the detail at the last rows
        widths = MIN_CURVE_WIDTH / 2 ** np.arange(0.5, np.log2(MIN_CURVE_WIDTH * (count - 1)) + 0.5)
        halves = np.maximum(1 - 2 * np.linspace(1, 0, count)[:, None] / widths, 0)
        matrix = np.hstack(
            [matrix, np.pad(_scale_hats(halves, widths, CURVE_EXPONENT), ((0, 1), (0, 0)))]
        )
        kinds = np.append(kinds, np.full(len(widths), Kind.DETAIL))
    return _add_missing_column(spline, matrix), np.append(
        kinds, np.full(int(spline.has_missing_term), Kind.LEVEL)
    )


def _build_factor(axis: Axis, positions: Array, weights: Array) -> tuple[Array, Array]:
    """Return one axis's basis in an interaction, and which columns are a line or a level."""
    if not isinstance(axis, Spline):
        matrix = np.array([[-1.0], [1.0]]) if axis.term_count == 2 else np.eye(axis.term_count)
        return matrix, np.ones(matrix.shape[1], bool)
    hats, widths = _build_hats(count := len(axis.knots))
    matrix = _scale_hats(hats, widths, SURFACE_EXPONENT)
    is_line = np.zeros(count - 2, bool)
    if not is_periodic(axis):
        mean, deviation = _compute_moments(axis, positions, weights)
        line = (np.array(axis.knots) - mean) / deviation
        if np.ptp(line) > MAX_LINEAR_RANGE:
            rank = np.average(positions.clip(max=count - 1), weights=weights)
            line = (np.arange(count) - rank) * UNIFORM_RANGE / (count - 1)
        matrix, is_line = np.column_stack([line, matrix]), np.append(True, is_line)
    return _add_missing_column(axis, matrix), np.append(
        is_line, np.ones(int(axis.has_missing_term), bool)
    )


def _scale_hats(hats: Array, widths: Array, exponent: float) -> Array:
    """An `exponent` of 1 gives the penalty on first differences; a larger one is smoother."""
    return np.asarray(hats * UNIFORM_RANGE * np.sqrt(widths**exponent / 4))


def is_periodic(spline: Spline) -> bool:
    return spline.cycle in (HOUR, SEASON)


def _add_missing_column(spline: Spline, matrix: Array) -> Array:
    if spline.has_missing_term:
        matrix = np.pad(matrix, (0, 1))
        matrix[-1, -1] = 1
    return matrix


def _compute_moments(spline: Spline, positions: Array, weights: Array) -> tuple[float, float]:
    """Return the mean and the deviation of the values at `positions` that are not missing."""
    knots, weights = np.array(spline.knots), weights * (positions < len(spline.knots))
    if not weights.any():
        return float(knots.mean()), float(np.ptp(knots))
    values = np.interp(positions, np.arange(len(knots)), knots)
    mean = np.average(values, weights=weights)
    deviation = np.sqrt(np.average((values - mean) ** 2, weights=weights))
    return float(mean), float(deviation if deviation > 1e-6 * np.ptp(knots) else np.ptp(knots))


@cache
def _build_hats(knot_count: int) -> tuple[Array, Array]:
    """Return a hat for each interior knot, by repeated bisection, and its width on [0, 1]."""
    nodes, intervals = np.arange(knot_count), [(0, knot_count - 1)]
    hats, widths = [], []
    for low, high in intervals:
        if high - low > 1:
            middle = (low + high) // 2
            hats.append(np.interp(nodes, [low, middle, high], [0, 1, 0]))
            widths.append((high - low) / (knot_count - 1))
            intervals += [(low, middle), (middle, high)]
    return np.reshape(hats, (-1, knot_count)).T, np.array(widths)
