"""Nearest-centre search that screens with 8-bit products, and rechecks in float64.

About an origin, the nearest centre minimises the score |c|^2 / 2 - x . c. If x and c are rounded
with errors e and f, their product changes by at most |e| (|c| + |f|) + |x| |f|. That gives a lower
bound on each score. A centre is rechecked unless its bound exceeds the best exact score.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from steepest.formulas.jit import inline_function
from steepest.kernels.byte_products import (
    PANEL_CENTERS,
    PANEL_ROWS,
    REGISTER_LANES,
    ROW_LIMITS,
    ROW_OFFSET,
    multiply_panel,
)
from steepest.kernels.caching import compile_kernel
from steepest.kernels.kmeans import compute_squared_distance, find_nearest_exactly
from steepest.kernels.rows import Array, DenseRows
from steepest.kernels.vectors import (
    LANES,
    emit_broadcast,
    emit_call,
    fill_register,
    float_intrinsic,
    intrinsic,
    load_register,
    make_zero_vector,
    select_less,
    slice_lanes,
    store_register,
    sum_lanes,
)

SECTION_CENTERS = 128  # a scan of the bounds skips a section by its minimum
SHORTLIST_RANK, SHORTLIST_LENGTH = 6, 14  # at least 6 centres qualify, and 7 to 10 on average
FLOAT32_MARGIN = 2.0**-19  # of each term of a bound, for its rounding errors
MAX_NORM = 1e15  # and its inverse is the least step, so that bounds are in the range of float32


class Quantizer(NamedTuple):
    """A row x is represented as `(x - origin) * scale`, and that as bytes times a step."""

    origin: Array  # padded
    scale: float
    half_mask: Array  # 1 in the lanes of the first half, as `byte_products` defines it


class ScreenBuffers(NamedTuple):
    shifted: Array  # one row, float64 and padded
    rows: Array  # uint8, of shape (rows, chunks, width)
    row_terms: Array  # float32: each row's step, norm and rounding error
    bounds: Array  # float32, of shape (rows, centres)
    minima: Array  # a register for each row and section


@float_intrinsic
def _min_lanes(_: Any, vector: Any) -> Any:
    def emit_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        element = args[0].type.element
        name = f"llvm.vector.reduce.fmin.v{vector.count}{element.intrinsic_name}"
        return emit_call(builder, name, element, args[0], fastmath=("nnan", "nsz"))

    return vector.dtype(vector), emit_code


@intrinsic
def _find_lane(_: Any, vector: Any, limit: Any, first_lane: Any) -> Any:
    """Return the first lane from `first_lane` that is at most `limit`, or 64 if there is none."""

    def emit_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        limits, integer = emit_broadcast(builder, args[1], vector.count), args[2].type
        mask = builder.bitcast(
            builder.fcmp_ordered("<=", args[0], limits), ir.IntType(vector.count)
        )
        mask = builder.and_(builder.zext(mask, integer), builder.shl(integer(-1), args[2]))
        return builder.cttz(mask, ir.IntType(1)(0))

    return types.int64(vector, vector.dtype, types.int64), emit_code


@compile_kernel
def quantize_rows(
    X: DenseRows,
    quantizer: Quantizer,
    limits: tuple[float, float],
    shifted: Array,
    out: Array,
    terms: Array,
) -> None:
    """Write each row's bytes plus `ROW_OFFSET`, and its `terms`: step, norm and rounding error."""
    column_count, width = X.values.shape[1], out.shape[2]
    origin, scale, half_mask = quantizer
    for i in range(len(X.values)):
        squared_norm, max_half, min_negated = 0.0, 0.0, make_zero_vector()
        for start in range(0, column_count, width):
            squares = make_zero_vector()
            for j in range(start, min(start + width, column_count), LANES):
                value = (X.load_vector(i, j) - origin[slice_lanes(j)]) * scale
                shifted[slice_lanes(j)] = value
                squares += value * value
                min_negated = min(min_negated, 0.0 - value * value)
            total, half = sum_lanes(squares), sum_lanes(squares * half_mask[slice_lanes(0)])
            squared_norm, max_half = squared_norm + total, max(max_half, half, total - half)
        max_square = abs(_min_lanes(min_negated)) if squared_norm < MAX_NORM**2 else math.inf
        inverse = math.sqrt(
            min(limits[0] ** 2 / max_square, limits[1] ** 2 / max_half, MAX_NORM**2)
        )
        step, squared_error = 1 / inverse, 0.0
        for chunk in range(out.shape[1] if step < math.inf else 0):
            values, row = shifted[chunk * width :], out[i, chunk]
            for j in range(width):
                rounded = np.rint(values[j] * inverse)
                squared_error += (values[j] * inverse - rounded) ** 2
                row[j] = np.int32(rounded + ROW_OFFSET)
        terms[i, 0], terms[i, 1] = step, math.sqrt(squared_norm)
        terms[i, 2] = step * math.sqrt(squared_error)


@compile_kernel
def _write_bounds(
    panels: Array, center_terms: Array, row_count: int, buffers: ScreenBuffers
) -> None:
    """`center_terms[panel]` has the centres' steps, |c|^2 / 2, |f| and |c| + |f|, in that order."""
    _, rows, row_terms, bounds, minima = buffers
    for i in range(0, minima.size, REGISTER_LANES):
        store_register(minima, i, fill_register(minima, math.inf))
    for panel in range(len(panels)):
        terms, center = center_terms[panel], np.uint64(panel * PANEL_CENTERS)
        for i in range(0, row_count, PANEL_ROWS):
            # A loop over the tuple would compile to a jump table.
            a, b, c, d, e, f = multiply_panel(rows, i, panels, panel)
            _store_bounds(a, np.uint64(i), center, terms, row_terms, bounds, minima)
            _store_bounds(b, np.uint64(i + 1), center, terms, row_terms, bounds, minima)
            _store_bounds(c, np.uint64(i + 2), center, terms, row_terms, bounds, minima)
            _store_bounds(d, np.uint64(i + 3), center, terms, row_terms, bounds, minima)
            _store_bounds(e, np.uint64(i + 4), center, terms, row_terms, bounds, minima)
            _store_bounds(f, np.uint64(i + 5), center, terms, row_terms, bounds, minima)


@inline_function
def _store_bounds(
    products: tuple[float, float],
    i: np.uint64,
    center: np.uint64,
    terms: Array,
    row_terms: Array,
    bounds: Array,
    minima: Array,
) -> None:
    low = _compute_bound(products[0], row_terms[i], terms, 0)
    high = _compute_bound(products[1], row_terms[i], terms, REGISTER_LANES)
    store_register(bounds[i], center, low)
    store_register(bounds[i], center + REGISTER_LANES, high)
    section = center // np.uint64(SECTION_CENTERS) * REGISTER_LANES
    # With the load outermost, LLVM would emit a masked store, which is very slow on AMD.
    store_register(minima[i], section, min(low, min(high, load_register(minima[i], section))))


@inline_function
def _compute_bound(product: float, row_terms: Array, terms: Array, start: int) -> Any:
    bound: float = load_register(terms, start + PANEL_CENTERS)
    bound -= load_register(terms, start + 2 * PANEL_CENTERS) * row_terms[1]
    bound -= load_register(terms, start + 3 * PANEL_CENTERS) * row_terms[2]
    bound -= load_register(terms, start) * row_terms[0] * product
    return bound


@inline_function
def _find_candidate(bounds: Array, minima: Array, limit: float | np.float32, start: int) -> int:
    """Return the first centre from `start` whose bound is at most `limit`, or -1."""
    for section in range(start // SECTION_CENTERS, len(minima) // REGISTER_LANES):
        if _find_lane(load_register(minima, section * REGISTER_LANES), limit, 0) < 64:
            first = max(section * SECTION_CENTERS, start - start % REGISTER_LANES)
            for center in range(first, (section + 1) * SECTION_CENTERS, REGISTER_LANES):
                lane: int = _find_lane(load_register(bounds, center), limit, max(start - center, 0))
                if lane < 64:
                    return center + lane
    return -1


@inline_function
def _write_shortlist(bounds: Array, minima: Array, minimum: float, label: int, out: Array) -> None:
    """Select the bounds up to a low lane of `minimum`, which is cheaper than sorting them."""
    infinity, limit = fill_register(bounds, math.inf), _min_lanes(minimum)
    for _ in range(SHORTLIST_RANK - 1):
        minimum = select_less(fill_register(bounds, limit), minimum, minimum, infinity)
        limit = _min_lanes(minimum)
    limit = np.minimum(limit, np.float32(MAX_NORM**2))  # which excludes the padding
    out[0], count, center = label, 1, _find_candidate(bounds, minima, limit, 0)
    while center >= 0 and count < len(out):
        out[count], count = center, count + (center != label)
        center = _find_candidate(bounds, minima, limit, center + 1)
    for n in range(count, len(out)):
        out[n] = -1


@compile_kernel
def find_nearest_screened(
    X: DenseRows,
    screened: DenseRows,
    centers: Array,
    center_norms: Array,
    quantizer: Quantizer,
    panels: Array,
    center_terms: Array,
    buffers: ScreenBuffers,
    penalties: Array,
    shortlists: Array,
    labels: Array,
) -> int:
    """Write `labels`. Return the number of rechecks, or -1 if a row is not finite.

    `screened` and `panels` are X and the centres, or their images under a map that increases no
    distance.

    Unless `penalties` is empty, `labels` is also an input: a row's squared distance to its current
    centre c is multiplied by `penalties[c]`, which must be at least 1. Unless
    `shortlists` is empty, it receives each row's label and then other centres with low bounds.
    """
    shifted, rows, row_terms, all_bounds, all_minima = buffers
    recheck_count = 0
    for start in range(0, len(labels), len(rows)):
        tile = DenseRows(X.values[start : start + len(rows)])
        screened_tile = DenseRows(screened.values[start : start + len(rows)])
        quantize_rows(screened_tile, quantizer, ROW_LIMITS, shifted, rows, row_terms)
        _write_bounds(panels, center_terms, len(tile.values), buffers)
        for i in range(len(tile.values)):
            X.prefetch_row(start + len(rows) + i)
            if not row_terms[i, 0] < math.inf:
                labels[start + i], distance = find_nearest_exactly(tile, i, centers, center_norms)
                if not distance < math.inf:
                    return -1
                continue
            bounds, minima = all_bounds[i], all_minima[i]
            minimum = load_register(minima, 0)
            for section in range(REGISTER_LANES, len(minima), REGISTER_LANES):
                minimum = min(minimum, load_register(minima, section))
            center = first = _find_candidate(bounds, minima, _min_lanes(minimum), 0)
            label, min_distance, cursor = first, math.inf, 0
            squared_norm = (1 - FLOAT32_MARGIN) * np.float64(row_terms[i, 1]) ** 2
            while center >= 0:
                distance = compute_squared_distance(tile, i, centers[center], center_norms[center])
                if len(penalties) and center == labels[start + i]:
                    distance *= penalties[center]
                if distance < min_distance or (distance == min_distance and center < label):
                    label, min_distance = center, distance
                limit = np.float32((min_distance * quantizer.scale**2 - squared_norm) / 2 + 1e-30)
                center, recheck_count = first, recheck_count + 1
                while center == first:
                    center = _find_candidate(bounds, minima, limit, cursor)
                    cursor = center + 1
            labels[start + i] = label
            if len(shortlists):
                _write_shortlist(bounds, minima, minimum, label, shortlists[start + i])
    return recheck_count
