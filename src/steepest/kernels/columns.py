"""Column statistics, string hashes, and checks and conversions of a matrix's layout."""

import numpy as np

from steepest.kernels.caching import compile_kernel
from steepest.kernels.rows import Array, ScaledRows, SparseRows, get_entry_or, sum_squares
from steepest.kernels.vectors import REGISTER_BYTES, transpose_square

TRANSPOSE_BLOCK_ROWS = 128  # output rows that stay in cache while all their columns are written


@compile_kernel
def accumulate_numeric_summaries(values: Array, weights: Array, out: Array) -> None:
    """Update each column's NaN count, total weight, weighted sum, minimum and maximum."""
    missing_count, total_weight, total, minimum, maximum = out[0], out[1], out[2], out[3], out[4]
    for i in range(len(values)):
        row, weight = values[i], get_entry_or(weights, i, 1.0)
        for j in range(len(row)):
            x = row[j]
            missing_count[j] += 0.0 if x == x else 1.0
            total_weight[j] += weight if x == x else 0.0
            total[j] += weight * x if x == x else 0.0
            minimum[j] = x if x < minimum[j] else minimum[j]
            maximum[j] = x if x > maximum[j] else maximum[j]


@compile_kernel
def hash_strings(text: Array, offsets: Array, out: Array) -> None:
    """Write FNV-1a hashes, finalised by a multiply that mixes the last bytes into the high bits."""
    for i in range(len(out)):
        bits = np.uint64(0xCBF29CE484222325)
        for k in range(offsets[i], offsets[i + 1]):
            bits = (bits ^ np.uint64(text[k])) * np.uint64(0x100000001B3)
        out[i] = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)


@compile_kernel
def update_max_squares(X: ScaledRows, row_count: int, max_squares: Array) -> float:
    """Update each column's maximum squared value, and return the maximum squared row norm."""
    max_squared_norm = 0.0
    for i in range(row_count):
        max_squared_norm = max(max_squared_norm, sum_squares(X, i))
        for k in X.get_entry_range(i):
            j, x = X.get_entry(i, k)
            max_squares[j] = max(max_squares[j], x * x)
    return max_squared_norm


@compile_kernel
def has_duplicate_entries(X: SparseRows, last_row: Array) -> bool:
    """Return whether any row stores a column twice. `last_row` must be zero-filled."""
    for i in range(len(X.row_starts) - 1):
        for k in X.get_entry_range(i):
            j = X.get_entry(i, k)[0]
            if last_row[j] == i + 1:
                return True
            last_row[j] = i + 1
    return False


@compile_kernel
def transpose_tiles(columns: Array, zeros: Array, out: Array) -> None:
    """Write `columns.T.ravel()` to `out`, one register-sized square at a time.

    A square at the edge overruns into rows that are written later, or into the padding of `out`.
    """
    (width, row_count), side = columns.shape, REGISTER_BYTES // columns.itemsize
    for start in range(0, row_count, TRANSPOSE_BLOCK_ROWS):
        for j in range((width - 1) // side * side, -1, -side):
            for i in range(start, min(start + TRANSPOSE_BLOCK_ROWS, row_count), side):
                transpose_square(columns, j, width - 1, i, zeros, out, i * width + j, width)
