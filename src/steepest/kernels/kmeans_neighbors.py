"""Reassignment of dense rows among the centres that are near their current one."""

import math
from typing import Any

import numpy as np

from steepest.kernels.caching import compile_kernel
from steepest.kernels.kmeans import search_tile
from steepest.kernels.rows import Array, DenseRows, RowBlock, add_row, dot_row, get_entry_or
from steepest.kernels.vectors import transpose_square

SPLIT_ITERATIONS = 3


@compile_kernel
def sort_by_label(labels: Array, starts: Array, order: Array) -> None:
    """Counting sort: `order[starts[c] : starts[c + 1]]` have label c. `starts` must be zeros."""
    for i in range(len(labels)):
        starts[labels[i]] += 1
    for c in range(1, len(starts)):
        starts[c] += starts[c - 1]
    for i in range(len(labels) - 1, -1, -1):
        starts[labels[i]] -= 1
        order[starts[labels[i]]] = i


@compile_kernel
def reassign_rows(
    block: RowBlock,
    order: Array,
    starts: Array,
    clusters: Array,
    neighbors: Array,
    discounts: Array,
    centers: Array,
    buffers: tuple[Array, Array, Array, Array, Array],
    labels: Array,
    distances: Array,
    sums: Array,
) -> None:
    """Assign the rows of each cluster `clusters[n]` to the best centre in `neighbors[n]`.

    The best has the least squared distance minus its entry of `discounts[n]`. Products are computed
    about centre `neighbors[n, 0]`, so they keep their precision far from the other clusters.
    Unless `sums` is empty, the rows are added to it.
    """
    gathered, tile, origin, negated, half_norms = buffers
    X: Any = block.X  # dense
    height, width = gathered.shape
    lanes = height // 2
    for n in range(len(neighbors)):
        candidates, center = neighbors[n], centers[neighbors[n, 0]]
        for j in range(width):
            origin[j] = center[j]
        for m in range(len(candidates)):
            other, difference = centers[candidates[m]], negated[m]
            total = centers.dtype.type(0)
            for j in range(width):
                difference[j] = center[j] - other[j]
                total += difference[j] * difference[j]
            half_norms[m] = (total - discounts[n, m]) / 2
        stop = starts[clusters[n] + 1]
        for start in range(starts[clusters[n]], stop, height):
            count = min(height, stop - start)
            for i in range(count):
                source, target = X.values[order[start + i]], gathered[i]
                for j in range(width):
                    target[j] = source[j]
            for j in range(0, width, lanes):
                transpose_square(gathered, 0, count - 1, j, origin, tile, j * height, height)
                transpose_square(
                    gathered, lanes, count - 1, j, origin, tile, j * height + lanes, height
                )
            next_start = min(start + count, len(order) - 1)
            next_rows = order[next_start : next_start + height]
            search_tile(tile, negated, half_norms, X.values, 0, next_rows)
            for i in range(count):
                row, m = order[start + i], int(tile[0, i])
                labels[row] = candidates[m]
                distances[row] = max(tile[2, i] + 2 * tile[1, i] + discounts[n, m], 0)
                if len(sums):
                    add_row(X, row, get_entry_or(block.weights, row, 1.0), sums[candidates[m]])


@compile_kernel
def search_shortlists(
    X: DenseRows,
    shortlists: Array,
    centers: Array,
    leaving: Array,
    joining: Array,
    labels: Array,
    distances: Array,
) -> None:
    """Assign each row to a centre in its shortlist, which a negative index ends.

    A squared distance is scaled by `1 + leaving[c]` if c is the row's label, else `1 - joining[c]`.
    """
    for i in range(len(labels)):
        row, label, min_cost = X.values[i], labels[i], math.inf
        X.prefetch_row(i + 1)
        for c in shortlists[i]:
            if c < 0:
                break
            center, distance = centers[c], X.values.dtype.type(0)
            for j in range(len(row)):
                distance += (row[j] - center[j]) * (row[j] - center[j])
            cost = distance * (1 + leaving[c] if c == label else 1 - joining[c])
            if cost < min_cost:
                labels[i], distances[i], min_cost = c, distance, cost


@compile_kernel
def add_indexed_rows(block: RowBlock, rows: Array, labels: Array, sign: float, sums: Array) -> None:
    """Add `sign` times each weighted row `rows[n]` to `sums[labels[n]]`."""
    for n in range(len(rows)):
        block.X.prefetch_row(rows[min(n + 4, len(rows) - 1)])
        weight = sign * get_entry_or(block.weights, rows[n], 1.0)
        add_row(block.X, rows[n], weight, sums[np.uint32(labels[n])])


@compile_kernel
def split_clusters(
    block: RowBlock,
    order: Array,
    starts: Array,
    clusters: Array,
    means: Array,
    weights: Array,
    offsets: Array,
    shifts: Array,
    sums: Array,
    odds: Array,
) -> None:
    """Run 2-means in each cluster c, from the hyperplane `(x - means[c]) . shifts[c] = offsets[c]`.

    Its parts' means become `means[c] + shifts[c]` and `means[c] - odds[c] * shifts[c]`. If one
    part is empty, `odds[c]` is 0.
    """
    for c in clusters:
        rows, mean, shift, threshold = (
            order[starts[c] : starts[c + 1]],
            means[c],
            shifts[c],
            offsets[c],
        )
        for _ in range(SPLIT_ITERATIONS):
            part_weight = odds[c] = 0.0
            for j in range(len(mean)):
                sums[j], threshold = 0.0, threshold + mean[j] * shift[j]
            for n in range(len(rows)):
                block.X.prefetch_row(rows[min(n + 4, len(rows) - 1)])
                if dot_row(block.X, rows[n], shift) > threshold:
                    weight = get_entry_or(block.weights, rows[n], 1.0)
                    part_weight += weight
                    add_row(block.X, rows[n], weight, sums)
            if not 0 < part_weight < (1 - 1e-9) * weights[c]:
                break
            odds[c], threshold = part_weight / (weights[c] - part_weight), 0.0
            for j in range(len(mean)):
                shift[j] = sums[j] / part_weight - mean[j]
                threshold += (1 - odds[c]) / 2 * shift[j] * shift[j]
