"""Importance sampling of the Hessian's terms, and weighted Gram matrices."""

import math

import numpy as np

from steepest.formulas.losses import Loss
from steepest.kernels.caching import compile_kernel
from steepest.kernels.passes import write_curvatures
from steepest.kernels.rows import Array, ScaledRows, get_entry_or
from steepest.kernels.vectors import REGISTER_BYTES, fill_register, load_register, store_register


@compile_kernel
def compute_curvatures(loss: Loss, y: Array, weights: Array, scores: Array, out: Array) -> None:
    """Write each row's weighted curvature. Softmax overwrites `scores` with probabilities."""
    write_curvatures(loss, y, weights, scores, out)


@compile_kernel
def compute_sampling_rate(importance: Array, budget: int, pair_count: int) -> float:
    """Solve sum(min(rate * importance, pair_count)) = budget for `rate`, approximately."""
    total, row_count = 0.0, 0
    for i in range(len(importance)):
        total += importance[i]
        row_count += importance[i] > 0
    if row_count * pair_count <= budget:
        return math.inf
    rate = budget / total
    for _ in range(4):
        expected_count = 0.0
        for i in range(len(importance)):
            expected_count += min(rate * importance[i], pair_count)
        rate *= budget / expected_count
    return rate


@compile_kernel
def sample_hessian_rows(
    expected_counts: Array, curvature: Array, phase: float, rows: Array, weights: Array
) -> int:
    """Write sampled `rows` and their inverse-probability `weights`, and return their count.

    Systematic sampling, which starts at `phase`, covers sorted rows evenly.
    """
    count = 0
    for i in range(len(expected_counts)):
        probability = min(expected_counts[i], 1.0) if curvature[i] > 0 else 0.0
        phase += probability
        if phase >= 1 and count < len(rows):
            rows[count], weights[count] = i, curvature[i] / probability
            phase, count = phase - 1, count + 1
    return count


@compile_kernel
def sample_class_pairs(
    expected_counts: Array,
    curvature: Array,
    class_probabilities: Array,
    phase: float,
    rows: Array,
    pairs: Array,
    weights: Array,
) -> int:
    """Like `sample_hessian_rows`, for softmax: a term is one row and one pair of classes.

    Accumulating a term then costs the same as a row of a binary problem.
    """
    count, class_count = 0, class_probabilities.shape[1]
    for i in range(len(expected_counts)):
        if not curvature[i] > 0:
            continue
        if phase + expected_counts[i] < 1:
            phase += expected_counts[i]
            continue
        p, prefix_sum, pair_sum = class_probabilities[i], 0.0, 0.0
        for a in range(class_count):
            pair_sum += prefix_sum * p[a]
            prefix_sum += p[a]
        rate, weight = expected_counts[i] / pair_sum, curvature[i] / pair_sum
        for a in range(class_count):
            for b in range(a):
                product = p[a] * p[b]
                probability = min(rate * product, 1.0) if product > 0 else 0.0
                phase += probability
                if phase >= 1 and count < len(rows):
                    rows[count], pairs[count] = i, a * (a - 1) // 2 + b
                    weights[count] = weight * product / probability
                    phase, count = phase - 1, count + 1
    return count


@compile_kernel
def fill_panel(X: ScaledRows, rows: Array, weights: Array, width: int, panel: Array) -> None:
    """Write sqrt(weight) * (row, 1) for each of `rows`, so panel' panel is their Gram matrix."""
    is_scattered = len(rows) and rows[-1] - rows[0] >= len(rows)
    for n in range(len(rows)):
        i, out, sqrt_weight = rows[n], panel[n], math.sqrt(weights[n]) if len(weights) else 1.0
        if is_scattered:
            X.prefetch_row(rows[min(n + 4, len(rows) - 1)])
        if not X.is_dense():
            for column in range(width):
                out[column] = 0.0
        for k in X.get_entry_range(i):
            j, x = X.get_entry(i, k)
            out[j] = sqrt_weight * x
        out[np.uint64(width)] = sqrt_weight


@compile_kernel
def add_dense_gram(
    X: ScaledRows, rows: Array, weights: Array, y: Array, width: int, panel: Array, out: Array
) -> None:
    """Add weight * (row, 1, y)(row, 1, y)' to the lower triangle of `out`. `y` may be empty.

    Register tiling makes this 1.5 times as fast as OpenBLAS at 100 columns. `panel` and `out` must
    be padded to whole tiles. Tiles on the diagonal also write above it.
    """
    side, intercept, lanes = width + 1 + (len(y) > 0), np.uint64(width), REGISTER_BYTES // 8
    # Rows to prefetch per tile. The hardware prefetcher suffices for short rows.
    stride = (side > 16) * (1 + len(panel) * 16 * lanes // (side + 12) ** 2)
    for start in range(0, len(rows), len(panel)):
        batch, cursor = rows[start : start + len(panel)], start + len(panel)
        fill_panel(X, batch, weights[start:], width, panel)
        for n in range(len(batch) if len(y) else 0):
            panel[n, intercept + np.uint64(1)] = panel[n, intercept] * y[np.uint64(start + n)]
        for j in range(0, side, 2 * lanes):
            for i in range(j, side, 4):
                for n in range(cursor, min(cursor + stride, start + 2 * len(panel), len(rows))):
                    X.prefetch_row(rows[n])
                cursor += stride
                a = b = c = d = e = f = g = h = fill_register(panel, 0)
                for n in range(len(batch)):
                    row, x = panel[n], panel[n, i:]
                    u, v = load_register(row, j), load_register(row, j + lanes)
                    a, b, c, d = a + x[0] * u, b + x[1] * u, c + x[2] * u, d + x[3] * u
                    e, f, g, h = e + x[0] * v, f + x[1] * v, g + x[2] * v, h + x[3] * v
                for k, (left, right) in enumerate(((a, e), (b, f), (c, g), (d, h))):
                    sums = out[i + k]
                    store_register(sums, j, load_register(sums, j) + left)
                    store_register(sums, j + lanes, load_register(sums, j + lanes) + right)


@compile_kernel
def add_sparse_gram(X: ScaledRows, rows: Array, weights: Array, width: int, out: Array) -> None:
    """Add weight * (row, 1)(row, 1)' to a matrix that is represented as `out + out.T`."""
    intercept = np.uint64(width)
    for n in range(len(rows)):
        i, weight = rows[n], get_entry_or(weights, n, 1.0)
        entries = X.get_entry_range(i)
        for k in entries:
            j, x = X.get_entry(i, k)
            sums, term = out[j], weight * x
            for previous in range(entries.start, k):
                column, value = X.get_entry(i, previous)
                sums[column] += term * value
            sums[j] += term * x / 2
            sums[intercept] += term
        out[intercept, intercept] += weight / 2
