"""The ways in which a pass sums the loss and its gradient over a block of rows."""

import math

import numpy as np

from steepest.datasets.dataset import Dataset, Sums
from steepest.formulas.losses import Loss, SoftmaxLoss
from steepest.kernels.outputs import (
    GROUP_ROWS,
    MIN_FLOAT32_FACTOR,
    PRODUCT_TILE_ROWS,
    DenseTiles,
    SparseTiles,
    Tiles,
    accumulate_output_gradient,
    add_class_rows,
    add_combined_rows,
)
from steepest.kernels.passes import StatisticsBuffers, accumulate_gradient, accumulate_statistics
from steepest.kernels.rows import TILE_ROWS, Array, DenseRows, RowBlock, Rows, SparseRows
from steepest.kernels.vectors import REGISTER_BYTES, allocate_padded, copy_padded
from steepest.linear.scaling import AffineScaling

MIN_VECTORIZED_OUTPUTS = 4
MIN_VECTORIZED_COST = 2**25  # a smaller pass does not justify compiling more kernels


def is_large_pass(dataset: Dataset, output_count: int) -> bool:
    return dataset.pass_cost * output_count >= MIN_VECTORIZED_COST


def has_many_outputs(dataset: Dataset, output_count: int) -> bool:
    """Whether passes use the kernels that are vectorised over the outputs."""
    return output_count >= MIN_VECTORIZED_OUTPUTS and is_large_pass(dataset, output_count)


def estimate_pass_cost(dataset: Dataset, output_count: int) -> float:
    if not has_many_outputs(dataset, output_count):
        return dataset.pass_cost * (1 + output_count) / 2
    product_cost = dataset.pass_cost / (12 if dataset.is_dense else 4)
    return dataset.pass_cost + (product_cost + 6 * dataset.row_count) * output_count


class RowPass:
    """Evaluates the parameters `raw` with the kernels that are vectorised over the columns."""

    sum_count = 4  # the length of a block's sums

    def __init__(self, loss: Loss, raw: Array) -> None:
        self.loss, self.intercept, self.column_count = loss, raw[:, -1].copy(), raw.shape[1] - 1
        self.coef = copy_padded(raw[:, :-1])

    def sum_block(
        self, block: RowBlock, buffers: StatisticsBuffers, keeps_scores: bool
    ) -> tuple[Array, Sums]:
        """Return the scores, which are complete if `keeps_scores`, and the block's sums."""
        coef, count = self.coef, len(self.intercept)
        scores, scratch = np.empty(len(block.y) * count), np.empty(TILE_ROWS * count)
        gradients = allocate_padded(*coef.shape), np.zeros(count)
        sums = accumulate_gradient(
            block, self.loss, coef, self.intercept, scores, scratch, *gradients, buffers
        )
        return scores, [*sums, *gradients]

    def convert_sums(self, sums: Sums) -> tuple[float, float, Array]:
        """Return the totals of the loss, of its squared derivatives and of the gradient."""
        value, squares, gradient, intercept_gradient = sums
        columns = gradient[:, : self.column_count], intercept_gradient[:, None]
        return value, squares, np.concatenate(columns, axis=1)


def _add_statistics(block: RowBlock, buffers: StatisticsBuffers) -> None:
    if len(buffers.moments) or len(buffers.squared_norms):
        accumulate_statistics(block.X, len(block.y), block.weights, buffers)


class InterceptPass(RowPass):
    """Evaluates zero coefficients, whose gradient follows from the sum of each class's rows."""

    sum_count = 2

    def __init__(self, loss: Loss, raw: Array) -> None:
        self.loss, self.intercept, self.column_count = loss, raw[:, -1].copy(), raw.shape[1] - 1

    def sum_block(
        self, block: RowBlock, buffers: StatisticsBuffers, keeps_scores: bool
    ) -> tuple[Array, Sums]:
        count, weights = len(self.intercept), block.weights if len(block.weights) else None
        add_class_rows(block, row_sums := allocate_padded(count, self.column_count))
        _add_statistics(block, buffers)
        scores = np.tile(self.intercept, len(block.y) * keeps_scores)
        return scores, [row_sums, np.bincount(block.y.astype(int), weights, count)]

    def convert_sums(self, sums: Sums) -> tuple[float, float, Array]:
        (row_sums, weights), loss, scores = sums, self.loss, self.intercept
        # The terms of an output in the rows of its own class, and in the rows of the others.
        if isinstance(loss, SoftmaxLoss):
            values = np.array([np.logaddexp.reduce(scores) - scores, 0 * scores])
            derivatives = np.exp(-values[0]) - [[1], [0]]
        else:
            values, derivatives = (
                np.array([[function(target, score) for score in scores] for target in (1.0, -1.0)])
                for function in (loss.compute_value, loss.compute_derivative)
            )
        gradient = np.column_stack([row_sums[:, : self.column_count], weights])
        totals, weights = gradient.sum(axis=0), np.array([weights, weights.sum() - weights])
        gradient *= (derivatives[0] - derivatives[1])[:, None]
        gradient += np.outer(derivatives[1], totals)
        return float(np.vdot(weights, values)), float(np.vdot(weights, derivatives**2)), gradient


def allocate_outputs(row_count: int, output_count: int, dtype: type[np.floating]) -> Array:
    """Return aligned zeros, padded to whole groups of rows and to whole registers of outputs."""
    itemsize = np.dtype(dtype).itemsize
    lanes = REGISTER_BYTES // itemsize
    shape = row_count + -row_count % GROUP_ROWS, output_count + -output_count % lanes
    size = math.prod(shape)
    return allocate_padded(size * itemsize // 8).view(dtype)[:size].reshape(shape)


class OutputProducts:
    """Products of rows with many outputs. With `rounding`, dense rows are scaled and in float32."""

    def __init__(self, dataset: Dataset, output_count: int, rounding: AffineScaling | None) -> None:
        self.column_count, self.output_count = dataset.column_count, output_count
        self.dtype: type[np.floating] = np.float64
        self.shift = np.zeros(dataset.column_count, dataset.dtype)
        self.scale = np.ones(dataset.column_count, dataset.dtype)
        if rounding:
            self.dtype, self.shift[:] = np.float32, rounding.shift
            self.scale[:] = np.minimum(rounding.scale, np.finfo(dataset.dtype).max)

    def allocate_rows(self, row_count: int) -> Array:
        return allocate_outputs(row_count, self.output_count, self.dtype)

    def create_tiles(self, X: Rows) -> Tiles:
        if isinstance(X, SparseRows):
            return SparseTiles(X)
        assert isinstance(X, DenseRows)
        # An odd number of cache lines, so that the tile's rows do not share cache sets.
        line_size = 64 // np.dtype(self.dtype).itemsize
        stride = line_size * (math.ceil((self.column_count + GROUP_ROWS) / line_size) | 1)
        tile = allocate_outputs(PRODUCT_TILE_ROWS, stride, self.dtype)
        return DenseTiles(X.values, self.shift, self.scale, tile.reshape(-1))

    def combine_rows(self, X: Rows, factors: Array) -> Array:
        """Return the sums of the rows times each column of `factors`, for `restore_sums`."""
        sums, scratch = self.allocate_rows(self.column_count), self.allocate_rows(PRODUCT_TILE_ROWS)
        add_combined_rows(self.create_tiles(X), factors, scratch, sums)
        return sums

    def restore_sums(self, sums: Array, factor_sums: Array) -> Array:
        """Convert transposed sums of scaled rows to the layout of the raw parameters."""
        result = np.empty((self.output_count, self.column_count + 1))
        transpose_into(sums[: self.column_count, : self.output_count], result[:, :-1])
        result[:, -1] = factor_sums
        if self.dtype is np.float32:
            result[:, :-1] /= self.scale
            result[:, :-1] += np.outer(factor_sums, self.shift)
        return result


def transpose_into(source: Array, out: Array) -> None:
    """Copy in blocks that fit in the cache, which is several times faster for a large matrix."""
    if len(source) < len(out):
        source, out = source.T, out.T
    step = max(2**14 // len(out), 16)
    for start in range(0, len(source), step):
        out[:, start : start + step] = source[start : start + step].T


class OutputPass(RowPass):
    """Evaluates `raw` with the kernels that are vectorised over the outputs."""

    def __init__(self, loss: Loss, raw: Array, products: OutputProducts) -> None:
        self.loss, self.products = loss, products
        coef, self.intercept = raw[:, :-1], raw[:, -1].copy()
        if products.dtype is np.float32:
            self.intercept += coef @ products.shift
            coef = coef / products.scale
            coef[np.abs(coef) < MIN_FLOAT32_FACTOR] = 0
        self.coef = products.allocate_rows(products.column_count)
        transpose_into(coef, self.coef[: products.column_count, : len(raw)])

    def sum_block(
        self, block: RowBlock, buffers: StatisticsBuffers, keeps_scores: bool
    ) -> tuple[Array, Sums]:
        (X, y, weights, _), products, count = block, self.products, len(self.intercept)
        scores = np.empty((len(y) if keeps_scores else PRODUCT_TILE_ROWS) * count)
        scratch = products.allocate_rows(PRODUCT_TILE_ROWS), np.empty(PRODUCT_TILE_ROWS * count)
        gradients = products.allocate_rows(products.column_count), np.zeros(count)
        inputs = products.create_tiles(X), y, weights, self.loss, self.coef, self.intercept
        sums = accumulate_output_gradient(*inputs, scores, scratch, *gradients)
        _add_statistics(block, buffers)
        return scores, [*sums, *gradients]

    def convert_sums(self, sums: Sums) -> tuple[float, float, Array]:
        return sums[0], sums[1], self.products.restore_sums(*sums[2:])


def create_pass(
    dataset: Dataset, loss: Loss, raw: Array, rounding: AffineScaling | None
) -> RowPass:
    if not has_many_outputs(dataset, len(raw)):
        return RowPass(loss, raw)
    if not raw[:, :-1].any():
        return InterceptPass(loss, raw)
    return OutputPass(loss, raw, OutputProducts(dataset, len(raw), rounding))
