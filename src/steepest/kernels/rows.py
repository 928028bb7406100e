"""One interface to dense and sparse rows, so that each kernel is written once.

    for k in X.get_entry_range(i):
        j, x = X.get_entry(i, k)

iterates over row i. In a dense row, `j` indexes eight columns and `x` is a SIMD vector; in a sparse
row, they are one column and one scalar. The arithmetic is always float64.
"""

from typing import NamedTuple

import numpy as np

from steepest.formulas.jit import inline_function, inline_methods
from steepest.kernels.vectors import (
    LANES,
    load_masked,
    make_zero_vector,
    prefetch_entry,
    slice_lanes,
    sum_lanes,
)

Array = np.ndarray
type StoredRows = DenseRows | SparseRows
type Rows = StoredRows | ScaledRows
# A tile is a range of rows that stays in cache between computing its scores and its gradient.
TILE_ROWS, TILE_ENTRIES = 32, 2048


@inline_methods
class DenseRows(NamedTuple):
    values: Array  # C-contiguous

    def get_entry_range(self, i: int) -> range:
        return range(0, self.values.shape[1], LANES)

    def get_entry(self, i: int, k: int) -> tuple[int, float]:
        return slice_lanes(k), self.load_vector(i, k)

    def load_vector(self, i: int, k: int) -> float:
        width = self.values.shape[1]
        return load_masked(self.values, i * width + k, width - k)

    def get_zero(self) -> float:
        return make_zero_vector()

    def is_dense(self) -> bool:
        return True

    def get_tile_rows(self) -> int:
        return min(max(TILE_ENTRIES // self.values.shape[1] // 4 * 4, 4), TILE_ROWS)

    def prefetch_row_start(self, i: int) -> None:
        """Do nothing: the address of a dense row needs no load."""

    def prefetch_row(self, i: int) -> None:
        width = self.values.shape[1]
        for k in range(0, min(width, 512), 64 // self.values.itemsize):
            prefetch_entry(self.values, i * width + k)
        prefetch_entry(self.values, i * width + width - 1)

    def write_scores(self, start: int, stop: int, coef: Array, out: Array) -> None:
        """Unrolled so that four rows share each load of `coef`."""
        output_count, tail = len(coef), stop - (stop - start) % 4
        cursor, stride = self.get_prefetch_plan(start, stop, output_count, 0)
        for i in range(start, tail, 4):
            for output in range(output_count):
                weights = coef[output]
                a = b = c = d = make_zero_vector()
                for k in self.get_entry_range(i):
                    prefetch_entry(self.values, cursor)
                    prefetch_entry(self.values, cursor + LANES)
                    cursor += stride
                    w = weights[slice_lanes(k)]
                    a += w * self.load_vector(i, k)
                    b += w * self.load_vector(i + 1, k)
                    c += w * self.load_vector(i + 2, k)
                    d += w * self.load_vector(i + 3, k)
                n, step = np.uint64((i - start) * output_count + output), np.uint64(output_count)
                out[n], out[n + step] = sum_lanes(a), sum_lanes(b)
                out[n + step + step], out[n + step + step + step] = sum_lanes(c), sum_lanes(d)
        _write_row_scores(self, tail, stop, coef, out[(tail - start) * output_count :])

    def add_rows(self, start: int, stop: int, factors: Array, sums: Array) -> None:
        """Unrolled so that four rows share each update of `sums`."""
        output_count, tail = len(sums), stop - (stop - start) % 4
        cursor, stride = self.get_prefetch_plan(start, stop, output_count, 1)
        for i in range(start, tail, 4):
            for output in range(output_count):
                total, n = sums[output], np.uint64((i - start) * output_count + output)
                step = np.uint64(output_count)
                a, b = factors[n], factors[n + step]
                c, d = factors[n + step + step], factors[n + step + step + step]
                for k in self.get_entry_range(i):
                    prefetch_entry(self.values, cursor)
                    prefetch_entry(self.values, cursor + LANES)
                    cursor += stride
                    total[slice_lanes(k)] += (
                        a * self.load_vector(i, k)
                        + b * self.load_vector(i + 1, k)
                        + c * self.load_vector(i + 2, k)
                        + d * self.load_vector(i + 3, k)
                    )
        _add_nonzero_rows(self, tail, stop, factors[(tail - start) * output_count :], sums)

    def get_prefetch_plan(self, start: int, stop: int, repeats: int, half: int) -> tuple[int, int]:
        """Return the flat index and stride that prefetch one half (0 or 1) of the next tile.

        `write_scores` and `add_rows` prefetch one half each, so the memory bus is never idle.
        """
        width = self.values.shape[1]
        return stop * width + half * (stop - start) * width // 2, 2 * LANES // repeats

    def add_moments(self, start: int, stop: int, weights: Array, shift: Array, sums: Array) -> None:
        """Rows are the inner loop, so that the sums stay in registers."""
        for k in self.get_entry_range(start):
            j, total, first, second = slice_lanes(k), 0.0, make_zero_vector(), make_zero_vector()
            for i in range(start, stop):
                weight, deviation = get_entry_or(weights, i, 1.0), self.load_vector(i, k) - shift[j]
                total += weight
                first += weight * deviation
                second += weight * deviation * deviation
            sums[0][j] += total
            sums[1][j] += first
            sums[2][j] += second


@inline_methods
class SparseRows(NamedTuple):
    values: Array
    column_indices: Array  # uint32, unique within a row
    row_starts: Array  # int64, the CSR index pointer

    def get_entry_range(self, i: int) -> range:
        return range(self.row_starts[i], self.row_starts[i + 1])

    def get_entry(self, i: int, k: int) -> tuple[int, float]:
        index = np.uint64(k)  # an unsigned index skips Numba's negative-index check
        return self.column_indices[index], np.float64(self.values[index])

    def get_zero(self) -> float:
        return 0.0

    def is_dense(self) -> bool:
        return False

    def get_tile_rows(self) -> int:
        return TILE_ROWS

    def prefetch_row_start(self, i: int) -> None:
        prefetch_entry(self.row_starts, i)

    def prefetch_row(self, i: int) -> None:
        for k in range(self.row_starts[i], self.row_starts[i + 1] + 7, 8):
            prefetch_entry(self.values, k)
            prefetch_entry(self.column_indices, k)

    def write_scores(self, start: int, stop: int, coef: Array, out: Array) -> None:
        """out = (X[start:stop] @ coef.T).ravel()"""
        _write_row_scores(self, start, stop, coef, out)

    def add_rows(self, start: int, stop: int, factors: Array, sums: Array) -> None:
        """sums += factors.reshape(stop - start, -1).T @ X[start:stop]"""
        _add_nonzero_rows(self, start, stop, factors, sums)

    def add_moments(self, start: int, stop: int, weights: Array, shift: Array, sums: Array) -> None:
        """Add each column's weighted sums of 1, x - shift and (x - shift)^2 over stored entries."""
        total, first, second = sums[0], sums[1], sums[2]
        for i in range(start, stop):
            weight = get_entry_or(weights, i, 1.0)
            for k in self.get_entry_range(i):
                j, x = self.get_entry(i, k)
                deviation = x - shift[j]
                total[j] += weight
                first[j] += weight * deviation
                second[j] += weight * deviation * deviation


@inline_methods
class ScaledRows(NamedTuple):
    """A view of `rows` as (x - shift) * scale. Only stored entries are shifted."""

    rows: Rows
    shift: Array
    scale: Array

    def get_entry_range(self, i: int) -> range:
        return self.rows.get_entry_range(i)

    def get_entry(self, i: int, k: int) -> tuple[int, float]:
        j, x = self.rows.get_entry(i, k)
        return j, (x - self.shift[j]) * self.scale[j]

    def get_zero(self) -> float:
        return self.rows.get_zero()

    def is_dense(self) -> bool:
        return self.rows.is_dense()

    def prefetch_row_start(self, i: int) -> None:
        self.rows.prefetch_row_start(i)

    def prefetch_row(self, i: int) -> None:
        self.rows.prefetch_row(i)


class RowBlock(NamedTuple):
    """A block of rows with their targets. `weights` and `offset` are empty if absent."""

    X: Rows
    y: Array
    weights: Array
    offset: Array


@inline_function
def get_entry_or(array: Array, i: int, default: float) -> float:
    return array[np.uint64(i)] if len(array) else default


@inline_function
def dot_row(X: Rows, i: int, coef: Array) -> float:
    total = X.get_zero()
    for k in X.get_entry_range(i):
        j, x = X.get_entry(i, k)
        total += x * coef[j]
    return sum_lanes(total)


@inline_function
def add_row(X: Rows, i: int, factor: float, sums: Array) -> None:
    for k in X.get_entry_range(i):
        j, x = X.get_entry(i, k)
        sums[j] += factor * x


@inline_function
def sum_squares(X: Rows, i: int) -> float:
    total = X.get_zero()
    for k in X.get_entry_range(i):
        x = X.get_entry(i, k)[1]
        total += x * x
    return sum_lanes(total)


@inline_function
def _write_row_scores(X: Rows, start: int, stop: int, coef: Array, out: Array) -> None:
    for i in range(stop - start):
        for output in range(len(coef)):
            out[i * len(coef) + output] = dot_row(X, start + i, coef[output])


@inline_function
def _add_nonzero_rows(X: Rows, start: int, stop: int, factors: Array, sums: Array) -> None:
    for i in range(stop - start):
        for output in range(len(sums)):
            factor = factors[i * len(sums) + output]
            if factor != 0:
                add_row(X, start + i, factor, sums[output])
