"""Kernels for many outputs, which fill a register's lanes with outputs instead of columns.

Coefficients and gradients are transposed: a column's outputs are adjacent, and padded to whole
registers. Their dtype is that of the products. Losses are always evaluated in float64.
"""

from typing import NamedTuple

import numpy as np

from steepest.formulas.jit import inline_function, inline_methods
from steepest.formulas.losses import Loss
from steepest.kernels.caching import compile_kernel
from steepest.kernels.passes import evaluate_losses
from steepest.kernels.rows import (
    Array,
    RowBlock,
    Rows,
    SparseRows,
    StoredRows,
    add_row,
    get_entry_or,
)
from steepest.kernels.vectors import (
    REGISTER_BYTES,
    fill_register,
    load_register,
    prefetch_entry,
    store_register,
)

type Tiles = DenseTiles | SparseTiles
GROUP_ROWS = 6  # times two registers, their sums fill 12 of AVX2's 16 registers
PRODUCT_TILE_ROWS = 16 * GROUP_ROWS
MIN_FLOAT32_FACTOR = 1e-20


@inline_function
def _add_register(array: Array, offset: int, value: float) -> None:
    store_register(array, offset, load_register(array, offset) + value)


@compile_kernel
def _add_product(A: Array, strides: tuple[int, int], B: Array, out: Array) -> None:
    """out += A @ B, where A is flat with `strides`. `len(out)` must be whole groups of rows."""
    row_stride, stride = strides
    width, lanes, step = B.shape[1], REGISTER_BYTES // B.itemsize, np.uint64(row_stride)
    for j in range(0, width, 2 * lanes):
        is_pair = j + lanes < width
        for i in range(0, len(out), GROUP_ROWS):
            for row in range(i, i + GROUP_ROWS):
                prefetch_entry(out, row * width + j + lanes)
            a0 = a1 = a2 = a3 = a4 = a5 = b0 = b1 = b2 = b3 = b4 = b5 = fill_register(B, 0)
            for k in range(len(B) if is_pair else 0):
                u, v = load_register(B, k * width + j), load_register(B, k * width + j + lanes)
                n = np.uint64(i * row_stride + k * stride)
                a0, b0 = a0 + A[n] * u, b0 + A[n] * v
                a1, b1 = a1 + A[n := n + step] * u, b1 + A[n] * v
                a2, b2 = a2 + A[n := n + step] * u, b2 + A[n] * v
                a3, b3 = a3 + A[n := n + step] * u, b3 + A[n] * v
                a4, b4 = a4 + A[n := n + step] * u, b4 + A[n] * v
                a5, b5 = a5 + A[n := n + step] * u, b5 + A[n] * v
            for k in range(0 if is_pair else len(B)):
                u, n = load_register(B, k * width + j), np.uint64(i * row_stride + k * stride)
                a0, a1, a2 = a0 + A[n] * u, a1 + A[n := n + step] * u, a2 + A[n := n + step] * u
                a3, a4 = a3 + A[n := n + step] * u, a4 + A[n := n + step] * u
                a5 += A[n + step] * u
            sums = (a0, b0), (a1, b1), (a2, b2), (a3, b3), (a4, b4), (a5, b5)
            for row, (left, right) in enumerate(sums):
                _add_register(out, (i + row) * width + j, left)
                if is_pair:
                    _add_register(out, (i + row) * width + j + lanes, right)


@inline_methods
class DenseTiles(NamedTuple):
    """Dense rows, which are shifted, scaled and converted into `tile` for the products."""

    values: Array
    shift: Array
    scale: Array
    tile: Array  # flat, with `PRODUCT_TILE_ROWS` rows that are padded to whole groups

    def load_tile(self, start: int, stop: int) -> None:
        shift, scale, stride = self.shift, self.scale, len(self.tile) // PRODUCT_TILE_ROWS
        for i in range(stop - start):
            row, out = self.values[start + i], self.tile[i * stride :]
            for j in range(len(row)):
                out[j] = (row[j] - shift[j]) * scale[j]

    def write_products(self, start: int, stop: int, coef: Array, out: Array) -> None:
        """out = rows @ coef"""
        for i in range(len(out)):
            for k in range(out.shape[1]):
                out[i, k] = 0
        count = stop - start + (start - stop) % GROUP_ROWS
        _add_product(self.tile, (len(self.tile) // PRODUCT_TILE_ROWS, 1), coef, out[:count])

    def add_transposed_products(self, start: int, stop: int, factors: Array, sums: Array) -> None:
        """sums += rows.T @ factors"""
        stride = len(self.tile) // PRODUCT_TILE_ROWS
        _add_product(self.tile, (1, stride), factors[: stop - start], sums)


@inline_methods
class SparseTiles(NamedTuple):
    """The same operations on sparse rows, which need no copy."""

    rows: SparseRows

    def load_tile(self, start: int, stop: int) -> None:
        pass

    def write_products(self, start: int, stop: int, coef: Array, out: Array) -> None:
        for i in range(stop - start):
            write_row_products(self.rows, start + i, coef, out[i])

    def add_transposed_products(self, start: int, stop: int, factors: Array, sums: Array) -> None:
        for i in range(stop - start):
            add_outer_product(self.rows, start + i, factors[i], sums)


@inline_function
def flush_to_zero(value: float, array: Array) -> float:
    """Prevent subnormal float32 products, which are very slow on some processors."""
    return 0.0 if array.itemsize == 4 and abs(value) < MIN_FLOAT32_FACTOR else value


@inline_function
def write_row_products(X: Rows, i: int, coef: Array, out: Array) -> float:
    """out = X[i] @ coef. Return the row's squared norm, which costs nothing more."""
    width, lanes, squared_norm = coef.shape[1], REGISTER_BYTES // coef.itemsize, 0.0
    for first in range(0, width, 3 * lanes):
        second, third = min(first + lanes, width - lanes), min(first + 2 * lanes, width - lanes)
        a = b = c = fill_register(coef, 0)
        squared_norm = 0.0
        for k in X.get_entry_range(i):
            j, x = X.get_entry(i, k)
            factor, start = fill_register(coef, x), j * width
            squared_norm += x * x
            a += factor * load_register(coef, start + first)
            if second > first:
                b += factor * load_register(coef, start + second)
                c += factor * load_register(coef, start + third)
        store_register(out, third, c)
        store_register(out, second, b)
        store_register(out, first, a)
    return squared_norm


@inline_function
def add_outer_product(X: Rows, i: int, factors: Array, sums: Array) -> None:
    width = sums.shape[1]
    for output in range(0, width, REGISTER_BYTES // sums.itemsize):
        factor = load_register(factors, output)
        for k in X.get_entry_range(i):
            j, x = X.get_entry(i, k)
            _add_register(sums, j * width + output, fill_register(sums, x) * factor)


@compile_kernel
def accumulate_output_gradient(
    X: Tiles,
    y: Array,
    weights: Array,
    loss: Loss,
    coef: Array,
    intercept: Array,
    scores: Array,
    scratch: tuple[Array, Array],
    gradient: Array,
    intercept_grad: Array,
) -> tuple[float, float]:
    """Like `accumulate_gradient`. `scores` has room for all rows, or for one tile."""
    output_count, loss_sum, square_sum = len(intercept), 0.0, 0.0
    products, derivatives = scratch
    for start in range(0, len(y), PRODUCT_TILE_ROWS):
        stop = min(start + PRODUCT_TILE_ROWS, len(y))
        tile = scores[start * output_count % len(scores) :][: (stop - start) * output_count]
        tile_weights = weights[start:stop]
        X.load_tile(start, stop)
        X.write_products(start, stop, coef, products)
        for i in range(stop - start):
            row = tile[i * output_count :]
            for k in range(output_count):
                row[k] = products[i, k] + intercept[k]
        loss_sum += evaluate_losses(loss, y[start:stop], tile_weights, tile, derivatives)
        for i in range(stop - start):
            row, squares = derivatives[i * output_count :], 0.0
            for k in range(output_count):
                products[i, k] = flush_to_zero(row[k], products)
                intercept_grad[k] += row[k]
                squares += row[k] * row[k]
            square_sum += squares / max(get_entry_or(tile_weights, i, 1.0), 1e-300)
        X.add_transposed_products(start, stop, products, gradient)
    return loss_sum, square_sum


@compile_kernel
def add_combined_rows(X: Tiles, factors: Array, products: Array, sums: Array) -> None:
    """sums += X.T @ factors. `products` is scratch space for a tile of `factors`."""
    for start in range(0, len(factors), PRODUCT_TILE_ROWS):
        stop = min(start + PRODUCT_TILE_ROWS, len(factors))
        for i in range(stop - start):
            row = factors[start + i]
            for k in range(len(row)):
                products[i, k] = flush_to_zero(row[k], products)
        X.load_tile(start, stop)
        X.add_transposed_products(start, stop, products, sums)


@compile_kernel
def add_selected_rows(X: StoredRows, indices: Array, factors: Array, sums: Array) -> None:
    """sums += factors.T @ X[indices], where `sums` is not transposed."""
    for n in range(len(indices)):
        for output in range(len(sums)):
            add_row(X, indices[n], factors[n, output], sums[output])


@compile_kernel
def add_class_rows(block: RowBlock, sums: Array) -> None:
    """Add each weighted row to `sums` at the index of its class."""
    X, y, weights, _ = block
    for i in range(len(y)):
        add_row(X, i, get_entry_or(weights, i, 1.0), sums[int(y[i])])


@compile_kernel
def compute_class_curvatures(y: Array, weights: Array, probabilities: Array, sums: Array) -> None:
    """Overwrite each row of `probabilities` with the diagonal of its weighted softmax Hessian.

    Add the diagonals to `sums[0]`, and the negative derivatives to `sums[1]`.
    """
    curvatures, deficits = sums[0], sums[1]
    for i in range(len(y)):
        row, weight = probabilities[i], get_entry_or(weights, i, 1.0)
        deficits[int(y[i])] += weight
        for k in range(len(row)):
            deficits[k] -= weight * row[k]
            row[k] *= weight * (1 - row[k])
            curvatures[k] += row[k]
