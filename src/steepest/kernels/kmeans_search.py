"""The steps of a k-means trial on a small dense sample: seeding, transfers and merging.

`rows` is float32, and `tiles[t, j]` is its column j for TILE_ROWS rows. `centers` is float64 and
padded. `distances[c, i]` is squared, and its rows are as long as `tiles` has rows.
"""

import math

import numpy as np

from steepest.kernels.caching import compile_kernel
from steepest.kernels.rows import Array
from steepest.kernels.vectors import (
    LANES,
    REGISTER_BYTES,
    fill_register,
    load_masked,
    load_register,
    make_zero_vector,
    select_less,
    slice_lanes,
    store_register,
    sum_lanes,
)

REGISTER_LANES = REGISTER_BYTES // 4
TILE_ROWS = 4 * REGISTER_LANES


@compile_kernel
def _write_distances(tiles: Array, center: Array, out: Array) -> None:
    width, lanes = tiles.shape[1], REGISTER_LANES
    for tile in range(len(tiles)):
        a = b = c = d = fill_register(out, 0)
        for j in range(width):
            start, value = (tile * width + j) * TILE_ROWS, fill_register(out, center[np.uint64(j)])
            p = load_register(tiles, start) - value
            q = load_register(tiles, start + lanes) - value
            r = load_register(tiles, start + 2 * lanes) - value
            s = load_register(tiles, start + 3 * lanes) - value
            a, b, c, d = a + p * p, b + q * q, c + r * r, d + s * s
        store_register(out, tile * TILE_ROWS, a)
        store_register(out, tile * TILE_ROWS + lanes, b)
        store_register(out, tile * TILE_ROWS + 2 * lanes, c)
        store_register(out, tile * TILE_ROWS + 3 * lanes, d)


@compile_kernel
def add_seeds(
    rows: Array,
    tiles: Array,
    weights: Array,
    centers: Array,
    distances: Array,
    buffers: Array,
    kept_count: int,
    draws: Array,
    is_uniform: bool,
) -> None:
    """Choose `centers[kept_count:]` by greedy k-means++, and write all centres' `distances`.

    Row c of `draws` has a uniform number in [0, 1) for each candidate for centre c. With
    `is_uniform`, candidates are drawn by weight alone.
    """
    closest, cumulative, candidate = buffers[0], buffers[1], buffers[2]
    row_count, width = rows.shape
    for c in range(len(draws)):
        if c >= kept_count:
            total, min_inertia, best = np.float32(0), math.inf, 0
            for i in range(row_count):
                total += weights[i] if is_uniform or c == 0 else weights[i] * closest[i]
                cumulative[i] = total
            for n in range(draws.shape[1]):
                low, high, inertia = 0, row_count - 1, np.float32(0)
                while low < high:
                    middle = (low + high) // 2
                    is_below = cumulative[middle] <= draws[c, n] * total
                    low, high = (middle + 1, high) if is_below else (low, middle)
                if c == 0 or draws.shape[1] == 1:
                    best = low
                    break
                for j in range(0, width, LANES):
                    centers[c][slice_lanes(j)] = load_masked(rows, low * width + j, width - j)
                _write_distances(tiles, centers[c], candidate)
                for i in range(row_count):
                    inertia += weights[i] * (
                        closest[i] if closest[i] < candidate[i] else candidate[i]
                    )
                if inertia < min_inertia:
                    min_inertia, best = float(inertia), low
            for j in range(0, width, LANES):
                centers[c][slice_lanes(j)] = load_masked(rows, best * width + j, width - j)
        _write_distances(tiles, centers[c], distances[c])
        for i in range(0, len(closest), REGISTER_LANES):
            distance = load_register(distances[c], i)
            store_register(closest, i, min(distance, load_register(closest, i)) if c else distance)


@compile_kernel
def _find_alternatives(distances: Array, factors: Array, buffers: Array) -> None:
    """Write each row's least `factors[c] * distances[c]` and that c, excluding its own label."""
    labels, costs, targets = buffers[0], buffers[1], buffers[2]
    infinity, half = fill_register(costs, math.inf), fill_register(costs, 0.5)
    for i in range(0, len(labels), REGISTER_LANES):
        label, best, target = load_register(labels, i), infinity, fill_register(costs, 0)
        index = target
        for c in range(len(factors)):
            cost = load_register(distances, c * len(labels) + i) * factors[c]
            cost = select_less((label - index) * (label - index), half, infinity, cost)
            best, target = min(best, cost), select_less(cost, best, index, target)
            index = index + np.float32(1)
        store_register(costs, i, best)
        store_register(targets, i, target)


@compile_kernel
def assign_means(
    rows: Array,
    weights: Array,
    centers: Array,
    totals: Array,
    distances: Array,
    factors: Array,
    buffers: Array,
) -> None:
    """Take a Lloyd step from `distances`. Write the labels to `buffers[0]`, and cluster `totals`.

    The centre of an empty cluster becomes the origin.
    """
    labels, targets, width = buffers[0], buffers[2], rows.shape[1]
    for c in range(len(totals)):
        totals[c], factors[c] = 0, 1
        for j in range(0, width, LANES):
            centers[c][slice_lanes(j)] = 0.0
    for i in range(0, len(labels), REGISTER_LANES):
        store_register(labels, i, fill_register(labels, -1))
    _find_alternatives(distances, factors, buffers)
    for i in range(len(rows)):
        labels[i], label, weight = targets[i], np.uint32(targets[i]), np.float64(weights[i])
        totals[label] += weight
        for j in range(0, width, LANES):
            centers[label][slice_lanes(j)] += weight * load_masked(rows, i * width + j, width - j)
    for c in range(len(totals)):
        for j in range(0, width, LANES):
            centers[c][slice_lanes(j)] *= 1 / (totals[c] + 1e-300)


@compile_kernel
def transfer_rows(
    rows: Array,
    tiles: Array,
    weights: Array,
    centers: Array,
    totals: Array,
    distances: Array,
    factors: Array,
    buffers: Array,
    bound: float,
    tolerance: float,
) -> float:
    """Run Hartigan's method (1975) from the result of `assign_means`, and return the inertia.

    It moves a row if that lowers the inertia once both means have shifted, so it escapes fixed
    points of Lloyd's algorithm. A vectorised pass finds the rows to test. It stops when a pass
    gains less than `tolerance` of the inertia, or too little to get below `bound`.
    """
    labels, costs, targets, width = buffers[0], buffers[1], buffers[2], rows.shape[1]
    inertia = 0.0
    for _ in range(100):
        for c in range(len(totals)):
            if factors[c] == 1:  # the centre has moved
                _write_distances(tiles, centers[c], distances[c])
                factors[c] = min(totals[c] / (totals[c] + 1), 0.999999)
        _find_alternatives(distances, factors, buffers)
        inertia = gain = 0.0
        for i in range(len(rows)):
            a, weight = np.uint32(labels[i]), np.float64(weights[i])
            distance, remainder = distances[a, i], totals[a] - weight
            inertia += weight * distance
            if costs[i] * remainder >= distance * totals[a] or remainder <= 1e-9 * totals[a]:
                continue
            b, saving, cost = np.uint32(targets[i]), make_zero_vector(), make_zero_vector()
            source, target, total = centers[a], centers[b], totals[b] + weight
            for j in range(0, width, LANES):
                x = load_masked(rows, i * width + j, width - j)
                p, q = x - source[slice_lanes(j)], x - target[slice_lanes(j)]
                saving, cost = saving + p * p, cost + q * q
            loss_rate, gain_rate = weight / remainder, weight / total
            decrease = sum_lanes(saving * (loss_rate * totals[a]) - cost * (gain_rate * totals[b]))
            if decrease > 0:
                for j in range(0, width, LANES):
                    x, lanes = load_masked(rows, i * width + j, width - j), slice_lanes(j)
                    source[lanes] -= loss_rate * (x - source[lanes])
                    target[lanes] += gain_rate * (x - target[lanes])
                totals[a], totals[b], labels[i], gain = (
                    remainder,
                    total,
                    targets[i],
                    gain + decrease,
                )
                factors[a] = factors[b] = 1
        inertia -= gain
        if gain <= tolerance * inertia or inertia - 10 * gain > bound:
            break
    return inertia


@compile_kernel
def merge_clusters(centers: Array, totals: Array, count: int) -> None:
    """Merge the pair of least cost (Ward, 1963) until only the first `count` clusters remain."""
    for last in range(len(totals) - 1, count - 1, -1):
        min_cost, kept, freed = math.inf, 0, 1
        for b in range(last + 1):
            for a in range(b):
                squares = make_zero_vector()
                for j in range(0, centers.shape[1], LANES):
                    difference = centers[a][slice_lanes(j)] - centers[b][slice_lanes(j)]
                    squares += difference * difference
                cost = sum_lanes(squares) * totals[a] * totals[b] / (totals[a] + totals[b] + 1e-300)
                if cost < min_cost:
                    min_cost, kept, freed = cost, a, b
        totals[kept] += totals[freed]
        rate = totals[freed] / (totals[kept] + 1e-300)
        for j in range(0, centers.shape[1], LANES):
            lanes = slice_lanes(j)
            centers[kept][lanes] += rate * (centers[freed][lanes] - centers[kept][lanes])
            centers[freed][lanes] = centers[last][lanes]
        totals[freed] = totals[last]
