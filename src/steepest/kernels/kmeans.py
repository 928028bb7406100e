"""Nearest-centre search without a distance matrix, per-cluster sums, and greedy seeding."""

import math

import numpy as np

from steepest.formulas.jit import inline_function
from steepest.kernels.caching import compile_kernel
from steepest.kernels.rows import (
    Array,
    DenseRows,
    RowBlock,
    Rows,
    SparseRows,
    add_row,
    dot_row,
    get_entry_or,
)
from steepest.kernels.vectors import (
    LANES,
    fill_register,
    load_register,
    prefetch_entry,
    select_less,
    slice_lanes,
    store_register,
    sum_lanes,
    transpose_square,
)

CENTER_GROUP_SIZE = 4  # centres that share each load of a tile
# Below this fraction of |c|^2, rounding error is significant in |x|^2 - 2 x . c + |c|^2.
CANCELLATION_RATIO = 2.0**-30


@inline_function
def compute_squared_distance(X: Rows, i: int, center: Array, norms: Array) -> float:
    """Return |X[i] - center|^2 in float64. Sparse rows use `norms`, from `write_center_norms`."""
    total = X.get_zero()
    for k in X.get_entry_range(i):
        j, x = X.get_entry(i, k)
        total += (x - center[j]) * (x - center[j]) if X.is_dense() else x * (x - 2.0 * center[j])
    if X.is_dense():
        return sum_lanes(total)
    distance: float = sum_lanes(total) + norms[0]
    threshold = CANCELLATION_RATIO * norms[0]
    if not distance < threshold / 2:
        return distance
    # The row stores every column whose center[j]^2 exceeds `threshold`, or its distance would too.
    # So those columns can be left out of the subtraction that gives the unstored columns' sum.
    stored, unstored = 0.0, norms[1]
    for k in X.get_entry_range(i):
        j, x = X.get_entry(i, k)
        square = sum_lanes(center[j] * center[j])
        stored += sum_lanes((x - center[j]) * (x - center[j]))
        unstored -= square if square <= threshold else 0.0
    return stored + max(unstored, 0.0)


@compile_kernel
def write_center_norms(centers: Array, norms: Array) -> None:
    """Write each centre's sum of squares, and its sum of those below the cancellation threshold."""
    for c in range(len(centers)):
        center, total, minor_total = centers[c], 0.0, 0.0
        for j in range(len(center)):
            total += center[j] * center[j]
        threshold = CANCELLATION_RATIO * total
        for j in range(len(center)):
            square = center[j] * center[j]
            minor_total += square if square <= threshold else 0.0
        norms[c, 0], norms[c, 1] = total, minor_total


@compile_kernel
def prepare_centers(centers: Array, origin: Array, negated: Array, half_norms: Array) -> None:
    """Write `origin - centers` and half its squared row norms, which are inf for padding rows."""
    half_norms[:] = math.inf
    for c in range(len(centers)):
        squared_norm = 0.0
        for j in range(negated.shape[1]):
            negated[c, j] = origin[j] - centers[c, j]
            squared_norm += np.float64(negated[c, j]) ** 2
        half_norms[c] = squared_norm / 2


@compile_kernel
def find_nearest_dense(
    X: DenseRows,
    centers: Array,
    center_norms: Array,
    origin: Array,
    negated: Array,
    half_norms: Array,
    tolerance: float,
    tile: Array,
    labels: Array,
) -> bool:
    """Minimise |c|^2 / 2 - x . c about `origin`, in X's dtype. Return whether X is finite.

    `tile` holds two registers of rows, transposed. A squared distance below `tolerance * |x|^2` is
    dominated by rounding error, so that row is recomputed in float64.
    """
    values, row_count = X.values, len(labels)
    width, height = values.shape[1], tile.shape[1]
    lanes, is_finite, last = height // 2, True, row_count - 1
    for start in range(0, row_count, height):
        for j in range(0, width, lanes):
            offset = j * height
            transpose_square(values, start, last, j, origin, tile, offset, height)
            transpose_square(values, start + lanes, last, j, origin, tile, offset + lanes, height)
        search_tile(tile, negated, half_norms, values, (start + height) * width, None)
        out, nearest, scores, norms = labels[start : start + height], tile[0], tile[1], tile[2]
        inexact_count = 0
        for i in range(len(out)):
            out[i] = np.int32(nearest[i])
            inexact_count += not norms[i] + 2 * scores[i] > tolerance * norms[i] + 0 * norms[i]
        for i in range(len(out) if inexact_count else 0):
            if not norms[i] + 2 * scores[i] > tolerance * norms[i] + 0 * norms[i]:
                out[i], min_distance = find_nearest_exactly(X, start + i, centers, center_norms)
                is_finite &= min_distance < math.inf
    return is_finite


@inline_function
def _update_argmin(score: float, index: float, best: float, label: float) -> tuple[float, float]:
    return min(best, score), select_less(score, best, index, label)


@inline_function
def search_tile(
    tile: Array, negated: Array, half_norms: Array, X: Array, cursor: int, next_rows: Array | None
) -> None:
    """Overwrite tile[:3] with labels, minimum scores and squared norms.

    Meanwhile prefetch the next tile of X: from the flat index `cursor`, or else `next_rows`.
    """
    width, height = negated.shape[1], tile.shape[1]
    lanes, end = height // 2, cursor + height * width
    best0 = best1 = fill_register(tile, math.inf)
    label0 = label1 = norm0 = norm1 = fill_register(tile, 0)
    for c in range(0, len(half_norms), CENTER_GROUP_SIZE):
        a0 = a1 = fill_register(tile, half_norms[c])
        b0 = b1 = fill_register(tile, half_norms[c + 1])
        c0 = c1 = fill_register(tile, half_norms[c + 2])
        d0 = d1 = fill_register(tile, half_norms[c + 3])
        p, q, r, s = negated[c], negated[c + 1], negated[c + 2], negated[c + 3]
        if next_rows is not None:
            cursor = next_rows[min(c // CENTER_GROUP_SIZE, len(next_rows) - 1)] * width
        for j in range(width):
            prefetch_entry(X, min(cursor + j * lanes, end) if next_rows is None else cursor + j)
            x0, x1 = load_register(tile, j * height), load_register(tile, j * height + lanes)
            a0, a1, b0, b1 = a0 + x0 * p[j], a1 + x1 * p[j], b0 + x0 * q[j], b1 + x1 * q[j]
            c0, c1, d0, d1 = c0 + x0 * r[j], c1 + x1 * r[j], d0 + x0 * s[j], d1 + x1 * s[j]
        cursor += width * lanes
        for k, (score0, score1) in enumerate(((a0, a1), (b0, b1), (c0, c1), (d0, d1))):
            best0, label0 = _update_argmin(score0, fill_register(tile, c + k), best0, label0)
            best1, label1 = _update_argmin(score1, fill_register(tile, c + k), best1, label1)
    for j in range(width):
        x0, x1 = load_register(tile, j * height), load_register(tile, j * height + lanes)
        norm0, norm1 = norm0 + x0 * x0, norm1 + x1 * x1
    for row, (low, high) in enumerate(((label0, label1), (best0, best1), (norm0, norm1))):
        store_register(tile, row * height, low)
        store_register(tile, row * height + lanes, high)


@inline_function
def find_nearest_exactly(X: Rows, i: int, centers: Array, norms: Array) -> tuple[int, float]:
    label, min_distance = 0, math.inf
    for c in range(len(centers)):
        distance = compute_squared_distance(X, i, centers[c], norms[c])
        if distance < min_distance:
            label, min_distance = c, distance
    return label, min_distance


@compile_kernel
def find_nearest_sparse(
    X: SparseRows,
    centers: Array,
    center_norms: Array,
    transposed_centers: Array,
    half_norms: Array,
    scores: Array,
    labels: Array,
) -> bool:
    """Write `labels`, and return whether X is finite. `transposed_centers` must be padded."""
    is_finite, row_norm = True, 0.0
    for i in range(len(labels)):
        for c in range(0, len(scores), LANES):
            score, row_norm = half_norms[slice_lanes(c)], 0.0
            for k in X.get_entry_range(i):
                j, x = X.get_entry(i, k)
                score -= x * transposed_centers[j][slice_lanes(c)]
                row_norm += x * x
            scores[slice_lanes(c)] = score
        label, min_score = 0, scores[0]
        for c in range(len(scores)):
            if scores[c] < min_score:
                label, min_score = c, scores[c]
        if row_norm + 2 * min_score < CANCELLATION_RATIO * row_norm:
            label = find_nearest_exactly(X, i, centers, center_norms)[0]
        labels[i] = label
        is_finite &= abs(scores[0]) < math.inf
    return is_finite


@compile_kernel
def accumulate_clusters(
    block: RowBlock,
    labels: Array,
    centers: Array,
    center_norms: Array,
    distances: Array,
    weights: Array,
    sums: Array,
) -> float:
    """Write squared `distances`, add to the clusters' `weights` and `sums`, and return the inertia.

    `sums` may be empty.
    """
    X, inertia = block.X, 0.0
    for i in range(len(labels)):
        c, weight = np.uint32(labels[i]), get_entry_or(block.weights, i, 1.0)
        distances[i] = distance = compute_squared_distance(X, i, centers[c], center_norms[c])
        weights[c] += weight
        inertia += weight * distance
        if len(sums):
            add_row(X, i, weight, sums[c])
    return inertia


@compile_kernel
def sum_clusters(block: RowBlock, labels: Array, start: int, stop: int, sums: Array) -> None:
    """Add the weighted rows whose label is in range(start, stop) to `sums`."""
    for i in range(len(labels)):
        if start <= labels[i] < stop:
            add_row(block.X, i, get_entry_or(block.weights, i, 1.0), sums[np.uint32(labels[i])])


@compile_kernel
def accumulate_half_spaces(
    block: RowBlock, labels: Array, normals: Array, thresholds: Array, weights: Array, sums: Array
) -> None:
    """Add the rows with x . normals[label] > thresholds[label] to `weights` and `sums`."""
    for i in range(len(labels)):
        label = np.uint32(labels[i])
        is_above = dot_row(block.X, i, normals[label]) > thresholds[label]
        if is_above or block.X.is_dense():  # a dense row costs less than a branch misprediction
            weight = get_entry_or(block.weights, i, 1.0) * is_above
            weights[label] += weight
            add_row(block.X, i, weight, sums[label])


@compile_kernel
def compute_squared_distances(X: Rows, center: Array, norms: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = compute_squared_distance(X, i, center, norms)


@compile_kernel
def finish_distances(products: Array, row_norms: Array, center_norms: Array, out: Array) -> None:
    """Write Euclidean distances, given `products` = X @ centers.T and the squared norms."""
    for i in range(len(out)):
        distances, row_products, row_norm = out[i], products[i], row_norms[i]
        for c in range(len(distances)):
            square = row_norm + center_norms[c] - 2 * row_products[c]
            distances[c] = math.sqrt(square if square > 0 else 0.0)


@compile_kernel
def accumulate_sampling_weights(distances: Array, scale: float, weights: Array, out: Array) -> None:
    """out = cumsum(weights * (1 + scale * distances))"""
    total = 0.0
    for i in range(len(distances)):
        total += get_entry_or(weights, i, 1.0) * (1 + scale * distances[i])
        out[i] = total


@compile_kernel
def search_cumulative_weights(cumsum: Array, queries: Array, rows: Array, weights: Array) -> None:
    """Write the first index at which `cumsum` exceeds each query, and the increment there.

    `queries` is sorted, so each exponential search starts from the previous result.
    """
    low, last = 0, len(cumsum) - 1
    for n in range(len(queries)):
        step = 1
        while low + step < last and cumsum[low + step] <= queries[n]:
            low, step = low + step, 2 * step
        while step > 1:
            step //= 2
            low += step * (cumsum[min(low + step, last)] <= queries[n])
        rows[n] = row = min(low + (cumsum[min(low, last)] <= queries[n]), last)
        weights[n] = cumsum[row] - (cumsum[row - 1] if row else 0.0)


@compile_kernel
def find_argmax_rows(labels: Array, keys: Array, max_keys: Array, rows: Array) -> None:
    """Update each cluster's maximum key and the index of the row that attains it."""
    for i in range(len(labels)):
        if keys[i] > max_keys[labels[i]]:
            max_keys[labels[i]], rows[labels[i]] = keys[i], i


@compile_kernel
def choose_seeds(
    distances: Array, weights: Array, closest: Array, gains: Array, seeds: Array, seed_gains: Array
) -> None:
    """Greedily select the candidates that reduce the inertia most, updating `closest` distances.

    `distances` has one row per candidate. Gains never increase, so only the maximum is
    recomputed: the lazy greedy algorithm of Minoux (1978).
    """
    for c in range(len(gains)):
        gains[c] = _compute_gain(distances[c], weights, closest)
    for n in range(len(seeds)):
        best = -1
        while best != _find_argmax(gains):
            best = _find_argmax(gains)
            gains[best] = _compute_gain(distances[best], weights, closest)
        seeds[n], seed_gains[n] = best, gains[best]
        gains[best], seed_distances = -1.0, distances[best]
        for i in range(len(closest)):
            closest[i] = min(closest[i], max(seed_distances[i], np.float32(0)))


@inline_function
def _find_argmax(values: Array) -> int:
    best = 0
    for i in range(len(values)):
        best = i if values[i] > values[best] else best
    return best


@compile_kernel
def _compute_gain(distances: Array, weights: Array, closest: Array) -> float:
    gain = np.float32(0)
    for i in range(len(closest)):
        decrease = closest[i] - distances[i]
        gain += weights[i] * (decrease if decrease > 0 else np.float32(0))
    return float(gain)
