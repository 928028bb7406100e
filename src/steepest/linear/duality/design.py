"""The raw rows and the intercept's column as a linear operator, wherever the rows are stored.

Parameters have the shape (output_count, column_count + 1), and row vectors the shape
(row_count, output_count). Row vectors are held by the calling process.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from steepest.datasets.dataset import CACHED_BLOCK_COST, Dataset, InMemoryDataset, Sums
from steepest.datasets.matrix import as_kernel_rows, as_read_only, as_vector, wrap_matrix
from steepest.kernels.hessian import add_sparse_gram
from steepest.kernels.rows import Array, ScaledRows
from steepest.kernels.vectors import copy_padded
from steepest.linear.objective import Objective

type BlockTask = Callable[[Any, slice], Sums]  # of a block of X, and its range in the dataset


QR_ROWS = 4000
MIN_RESIDENT_ROWS, MIN_RESIDENT_ENTRIES = 4500, 2**21  # allowed under any memory limit


def can_materialize(dataset: Dataset, row_count: int) -> bool:
    entry_count = row_count * dataset.entry_count / dataset.row_count
    is_small = row_count <= MIN_RESIDENT_ROWS and entry_count <= MIN_RESIDENT_ENTRIES
    return is_small or row_count <= dataset.max_resident_rows


@dataclass
class _Triangle:
    matrix: Array

    def __add__(self, other: _Triangle) -> _Triangle:
        return _Triangle(np.linalg.qr(np.vstack([self.matrix, other.matrix]), "r"))


class Design:
    """The rows of `dataset`, which are some or all of those of `objective`."""

    def __init__(self, objective: Objective, dataset: Dataset) -> None:
        if can_materialize(dataset, dataset.row_count):
            dataset = dataset.materialize_rows()
        self.dataset, self.active_mask = dataset, objective.scaling.active_mask
        self.centered_mask = objective.scaling.shift != 0  # centring them causes no fill-in
        self.max_factor_order = objective.max_factor_order
        vectors = dataset.sum_partitions(lambda p: [[p.y], [p.get_row_weights()], [p.offset]])
        y, weights, offset = (np.concatenate(parts)[:, None] for parts in vectors)
        self.y, self.weights = y, weights / objective.total_weight
        self.loss_vectors = as_vector(y[:, 0]), as_vector(self.weights[:, 0])  # for kernels
        self.offset = offset if len(offset) else 0.0

    def _sum_blocks(self, task: BlockTask) -> Sums:
        def sum_range(partition: InMemoryDataset, span: slice) -> Sums:
            X = partition.X if span.stop - span.start == partition.row_count else partition.X[span]
            start = partition.first_row
            return task(X, slice(start + span.start, start + span.stop))

        if self._small_matrix is not None:
            return task(self._small_matrix, slice(None))
        if self.dataset.is_dense:
            return self.dataset.sum_ranges(sum_range)
        return self.dataset.sum_partitions(lambda p: sum_range(p, slice(0, p.row_count)))

    @cached_property
    def _small_matrix(self) -> Any:
        dataset = self.dataset
        if isinstance(dataset, InMemoryDataset) and dataset.entry_count <= CACHED_BLOCK_COST:
            return dataset.X.astype(float, copy=False)
        return None

    @cached_property
    def small_dense_form(self) -> tuple[Array, Array] | None:
        """(X - center, 1) in Fortran order and the centre, if X is small and dense."""
        if not (isinstance(X := self._small_matrix, np.ndarray) and len(X) > X.shape[1]):
            return None
        center, matrix = X.mean(axis=0) * self.centered_mask, np.ones((X.shape[1] + 1, len(X))).T
        np.subtract(X, center, out=matrix[:, :-1])
        return np.multiply(matrix, self.active_mask, out=matrix), center

    @cached_property
    def _sparse_transpose(self) -> Any:
        """SciPy takes as long to create this view as to multiply a small matrix."""
        dataset = self.dataset
        is_cached = isinstance(dataset, InMemoryDataset) and not dataset.is_dense
        return dataset.materialize_rows().X.T if is_cached else None

    def multiply_params(self, params: Array) -> Array:
        if self._small_matrix is not None:
            return np.asarray(self._small_matrix @ params[:, :-1].T + params[:, -1])
        coef = np.ascontiguousarray(params[:, :-1].T)
        if not coef.any():
            return np.tile(params[:, -1], (len(self.y), 1))
        (parts,) = self._sum_blocks(lambda X, _: [[X @ coef]])
        return np.asarray((np.concatenate(parts) if parts[1:] else parts[0]) + params[:, -1])

    def compute_scores(self, params: Array) -> Array:
        return np.asarray(self.multiply_params(params) + self.offset)

    def combine_rows(self, weights: Array) -> Array:
        """Return weights' (X, 1), with zeros for the parameters that the loss does not use."""
        result = np.empty((weights.shape[1], len(self.active_mask)))
        if (transpose := self._sparse_transpose) is not None:
            result[:, :-1] = (transpose @ weights).T
        elif self._small_matrix is not None:
            result[:, :-1] = weights.T @ self._small_matrix
        else:
            (result[:, :-1],) = self._sum_blocks(lambda X, span: [weights[span].T @ X])
        result[:, -1] = weights.sum(axis=0)
        result *= self.active_mask
        return result

    def combine_squares(self, weights: Array, center: Array) -> Array:
        """Return weights' (X - center, 1)^2, where the square is elementwise."""

        def sum_block(X: Any, span: slice) -> Sums:
            block = _center_block(X, center)
            values = block if isinstance(block, np.ndarray) else block.data
            values *= values
            return [(block.T @ weights[span]).T]

        squares = np.column_stack([self._sum_blocks(sum_block)[0], weights.sum(axis=0)])
        return np.asarray(squares * self.active_mask)

    def compute_typical_sizes(self) -> tuple[Array, Array]:
        """Return each column's geometric mean magnitude, and each row's L1 norm in those units."""

        def sum_logarithms(X: Any, _: slice) -> Sums:
            logs = abs(X).astype(float, copy=False)
            values = logs if isinstance(logs, np.ndarray) else logs.data
            np.log(values, out=values, where=values > 0)
            return [np.ravel(logs.sum(axis=0)), np.ravel((X != 0).sum(axis=0))]

        sums, counts = self._sum_blocks(sum_logarithms)
        magnitudes = np.exp(sums / np.maximum(counts, 1))
        (norms,) = self._sum_blocks(lambda X, _: [[abs(X) @ (1 / magnitudes)]])
        return magnitudes, 1 + np.concatenate(norms)

    def compute_gram(self, weights: Array, center: Array, columns: Array) -> Array:
        """Return the Gram matrix of (X - center, 1) on `columns`, which end with the intercept."""
        indices = columns[:-1]
        if self.has_sparse_gram:
            return self._compute_sparse_gram(weights, center, indices)

        def sum_block(X: Any, span: slice) -> Sums:
            block, root = X if len(indices) == len(center) else X[:, indices], weights[span] ** 0.5
            block = wrap_matrix(_center_block(block, center[indices])).to_dense()
            block *= root[:, None]
            return [block.T @ block, root @ block]

        gram = np.empty((len(columns), len(columns)))
        gram[:-1, :-1], gram[-1, :-1] = self._sum_blocks(sum_block)
        gram[:-1, -1], gram[-1, -1] = gram[-1, :-1], weights.sum()
        return gram

    def _compute_sparse_gram(self, weights: Array, center: Array, indices: Array) -> Array:
        scaling = copy_padded(center[indices]), copy_padded(np.ones(len(indices)))

        def sum_range(partition: InMemoryDataset, span: slice) -> Sums:
            row_weights = as_vector(weights[partition.first_row :][span])
            rows = partition.get_block(span).X
            if len(indices) < len(center):
                rows = as_kernel_rows(partition.X[span][:, indices])
            half, row_indices = np.zeros((len(indices) + 1,) * 2), np.arange(len(row_weights))
            inputs = ScaledRows(rows, *scaling), as_read_only(row_indices), row_weights
            add_sparse_gram(*inputs, len(indices), half)
            return [half]

        # Each stored entry makes as many products as its row has entries.
        product_count = 1 + self.dataset.entry_count // self.dataset.row_count
        (half,) = self.dataset.sum_ranges(sum_range, product_count, 8 * len(indices) ** 2)
        return np.asarray(half + half.T)

    def compute_triangle(self, weights: Array, center: Array, columns: Array) -> Array:
        """Return R with R' R equal to `compute_gram`'s result, without squaring the condition."""
        indices = columns[:-1]

        def reduce_block(X: Any, span: slice) -> Sums:
            roots, triangle = weights[span, None] ** 0.5, np.empty((0, len(columns)))
            for start in range(0, len(roots), QR_ROWS):
                block = wrap_matrix(X[start : start + QR_ROWS][:, indices]).to_dense()
                block = np.column_stack([block - center[indices], np.ones(len(block))])
                block *= roots[start : start + QR_ROWS]
                triangle = np.linalg.qr(np.vstack([triangle, block]), "r")
            return [_Triangle(triangle)]

        return np.asarray(self._sum_blocks(reduce_block)[0].matrix)

    @property
    def has_sparse_gram(self) -> bool:
        dataset = self.dataset
        size = dataset.row_count * dataset.column_count
        return not dataset.is_dense and (8 * dataset.entry_count < size or size > 2**22)

    def build_matrix(self, row_scale: Array, center: Array, column_scale: Array) -> Any:
        """Return row_scale * (X - center, 1) * column_scale in memory."""
        block, ones = _center_block(self.dataset.materialize_rows().X, center), row_scale[:, None]
        if not self.has_sparse_gram:
            return np.hstack([wrap_matrix(block).to_dense() * ones, ones]) * column_scale
        return (sparse.hstack([block * ones, sparse.csr_array(ones)]) * column_scale).tocsr()

    def collect_largest_entries(
        self, row_scale: Array, center: Array, column_scale: Array, count: int
    ) -> tuple[Any, Array]:
        """Split row_scale * (X - center) * column_scale, where X is sparse.

        Return the matrix of about `count` entries of largest magnitude, and each column's sum of
        squares of the other entries.
        """
        fraction = count / self.dataset.entry_count

        def split_block(X: Any, span: slice) -> Sums:
            block = _center_block(X, center)
            block.data *= column_scale[block.indices]
            block.data *= np.repeat(row_scale[span], np.diff(block.indptr))
            squares, rank = block.data**2, int(block.nnz * (1 - fraction))
            threshold = np.partition(squares, rank)[rank] if 0 < rank < block.nnz else 0.0
            dropped_mask = squares <= max(threshold, 0.1)
            remainder = np.bincount(block.indices, squares * dropped_mask, len(center))
            block.data[dropped_mask] = 0
            block.eliminate_zeros()
            return [[block[np.diff(block.indptr) > 0]], remainder]

        blocks, remainder = self._sum_blocks(split_block)
        return sparse.vstack(blocks, "csr"), remainder


def _center_block(X: Any, center: Array) -> Any:
    """Return a float64 copy of X minus `center`, which is zero where X is not fully stored."""
    if isinstance(X, np.ndarray):
        return X - center
    arrays = X.data - center[X.indices], X.indices.copy(), X.indptr.copy()  # SciPy may sort them
    return sparse.csr_array(arrays, X.shape)
