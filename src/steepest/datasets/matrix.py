"""Storage layouts of a feature matrix, behind one protocol.

`MatrixLike` is a raw NumPy or CSR array. To operate on one without testing its layout, use
`dataset.matrix` or `wrap_matrix(X)`, as in `dataset.matrix.to_dense()`. Methods return raw arrays.
Test `is_dense` only where an algorithm or a cost model differs by layout; an algorithm for sparse
data reads its input through `to_csr()`. The one-row paths call `as_kernel_rows`, `get_dense_row`
and `sum_duplicate_entries`, which construct no wrapper.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
lazy from scipy import sparse

from steepest.datasets.codes import CodedArray
from steepest.datasets.threads import map_ordered, split_range
from steepest.kernels.columns import has_duplicate_entries, transpose_tiles
from steepest.kernels.rows import Array, DenseRows, SparseRows
from steepest.kernels.vectors import REGISTER_BYTES

type CSRArray = sparse.csr_array[Any] | sparse.csr_matrix[Any]
type MatrixLike = Array | CSRArray
type StoredMatrix = MatrixLike | CodedArray

FLOAT_DTYPES = np.dtype(np.float64), np.dtype(np.float32)
MAX_COLUMNS = 2**31 - 1
MIN_TASK_COST = 2**18  # dense entries; below this, waking a thread costs more than it saves
MIN_TRANSPOSED_ENTRIES = 2**16  # fewer do not justify compiling the kernel
TRANSPOSE_BLOCK_CELLS = 2**16
MAX_COPIED_ENTRIES = 2**21  # a larger array that is not in C order is converted block by block


def as_read_only(array: Array) -> Array:
    """Return a read-only view, so that a kernel compiles for only one array type."""
    view = array.view()
    view.setflags(False)  # type: ignore[call-arg]  # `write=` as a keyword is slower
    return view


EMPTY_ARRAY = as_read_only(np.empty(0))


def as_vector(values: Array | None) -> Array:
    return EMPTY_ARRAY if values is None else as_read_only(np.ascontiguousarray(values, np.float64))


def as_row_major(X: Array) -> Array:
    """Return X in C order, several times faster than NumPy if it is in Fortran order."""
    if X.flags.c_contiguous or X.size < MIN_TRANSPOSED_ENTRIES:
        return np.ascontiguousarray(X)
    # The kernel addresses whole items, which a field of a record array need not be apart.
    if X.strides[0] != X.itemsize or X.strides[1] % X.itemsize:
        return np.ascontiguousarray(X)
    tile_size = REGISTER_BYTES // X.itemsize
    out = np.empty((len(X) + tile_size) * X.shape[1] + tile_size, X.dtype)
    transpose_tiles(as_read_only(X.T), np.zeros(len(X) + tile_size, X.dtype), out)
    return out[: X.size].reshape(X.shape)


def as_kernel_rows(X: MatrixLike) -> DenseRows | SparseRows:
    if isinstance(X, np.ndarray):
        return DenseRows(as_read_only(as_row_major(X)))
    if X.shape[1] > MAX_COLUMNS:
        raise ValueError(f"X has {X.shape[1]:,} columns, and the limit is {MAX_COLUMNS:,}.")
    values = as_read_only(np.ascontiguousarray(X.data))
    columns = as_read_only(np.ascontiguousarray(X.indices, np.int32).view(np.uint32))
    return SparseRows(values, columns, as_read_only(np.ascontiguousarray(X.indptr, np.int64)))


def get_dense_row(X: MatrixLike, index: int) -> Array:
    if isinstance(X, np.ndarray):
        return np.array(X[index], float)
    span = slice(*X.indptr[index : index + 2])
    return np.bincount(X.indices[span], X.data[span], X.shape[1]).astype(float)


def sum_duplicate_entries(X: MatrixLike) -> MatrixLike:
    """Return X, or a canonical copy if a CSR row stores a column more than once."""
    if isinstance(X, np.ndarray) or X.has_canonical_format:
        return X
    # Sorting a copy is slow, and most non-canonical matrices are only unsorted.
    count = X.shape[1]
    if count > X.nnz or has_duplicate_entries(as_kernel_rows(X), np.zeros(count, np.int64)):
        X = X.copy()
        X.sum_duplicates()
    return X


class Matrix(Protocol):
    """The operations whose implementation depends on the storage layout."""

    is_dense: bool
    entry_cost: int  # the time to read a stored entry, relative to a dense one
    index_bytes: int  # for each stored entry
    dtype: np.dtype  # float32 or float64

    @cached_property
    def array(self) -> MatrixLike: ...

    @property
    def stored(self) -> StoredMatrix:
        """The most compact form, which `wrap_matrix` accepts."""
        return self.array

    @property
    def stored_values(self) -> Array: ...

    def locate_entry(self, index: int) -> tuple[int, int]:
        """Return the row and the column of `stored_values.flat[index]`."""

    def to_kernel_rows(self, span: slice | None = None) -> DenseRows | SparseRows: ...
    def to_dense(self) -> Array: ...
    def to_csr(self) -> CSRArray: ...
    def take_rows(self, indices: Array, n_jobs: int | None = 1) -> StoredMatrix: ...
    def take_columns(self, indices: Array, n_jobs: int | None = 1) -> MatrixLike: ...
    def divide_columns(self, scale: Array) -> MatrixLike: ...

    def normalize_rows(self) -> MatrixLike:
        """Scale the nonzero rows to unit Euclidean norm."""

    def get_dense_row(self, index: int) -> Array:
        return get_dense_row(self.array, index)

    def compute_row_products(self) -> Array:
        """Return X @ X.T as a dense array."""
        products: Any = self.array @ self.array.T
        return wrap_matrix(products).to_dense()


class DenseMatrix(Matrix):
    """A NumPy array. Its dtype and order are converted only when a caller needs all of it."""

    is_dense, entry_cost, index_bytes = True, 1, 0
    _row_major: Array | None = None

    def __init__(self, X: Array) -> None:
        self._source, self.dtype = X, FLOAT_DTYPES[X.dtype == FLOAT_DTYPES[1]]
        if X.dtype == self.dtype:
            self.array = X

    @cached_property
    def array(self) -> Array:
        return self._source.astype(self.dtype, order="C")

    @property
    def stored_values(self) -> Array:
        return self.array

    def locate_entry(self, index: int) -> tuple[int, int]:
        return divmod(index, int(self._source.shape[1]))

    def to_kernel_rows(self, span: slice | None = None) -> DenseRows:
        if self._row_major is None:
            if span and self._source.size > MAX_COPIED_ENTRIES:
                return DenseRows(as_read_only(as_row_major(self.array[span])))
            self._row_major = as_read_only(as_row_major(self.array))
        return DenseRows(self._row_major[span] if span else self._row_major)

    def to_dense(self) -> Array:
        return self.array

    def to_csr(self) -> CSRArray:
        return sparse.csr_array(self.array)

    def take_rows(self, indices: Array, n_jobs: int | None = 1) -> Array:
        X = self._source if self._row_major is None else self._row_major
        # `take` is several times faster than indexing on short rows, but it first copies an array
        # that is strided or, as in a network buffer, unaligned.
        if not (X.flags.c_contiguous and X.flags.aligned and X.dtype == self.dtype):
            return np.asarray(X[indices], self.dtype)
        out = np.empty((len(indices), X.shape[1]), self.dtype)
        spans = split_range(len(out), min(max(out.size // MIN_TASK_COST, 1), 16))
        map_ordered(lambda span: X.take(indices[span], 0, out[span], "clip"), spans, id, n_jobs)
        return out

    def take_columns(self, indices: Array, n_jobs: int | None = 1) -> Array:
        if not (X := self.array).flags.c_contiguous:
            return X[:, indices]
        out = np.empty((len(X), len(indices)), self.dtype)
        spans = split_range(len(out), min(max(X.size // MIN_TASK_COST, 1), 16))
        map_ordered(lambda span: X[span].take(indices, 1, out[span], "clip"), spans, id, n_jobs)
        return out

    def divide_columns(self, scale: Array) -> Array:
        return np.asarray(np.divide(self.array, scale, order="C"))

    def normalize_rows(self) -> Array:
        norms = np.sqrt(np.einsum("ij,ij->i", self.array, self.array, dtype=float))
        return self.divide_columns(np.where(norms == 0, 1.0, norms).astype(self.dtype)[:, None])


class CSRMatrix(Matrix):
    """A SciPy array or matrix in compressed sparse row format."""

    is_dense, entry_cost, index_bytes = False, 6, 4
    array: CSRArray
    _rows: SparseRows | None = None

    def __init__(self, X: CSRArray) -> None:
        self.dtype = FLOAT_DTYPES[X.dtype == FLOAT_DTYPES[1]]
        self.array = X if X.dtype == self.dtype else X.astype(self.dtype)

    @property
    def stored_values(self) -> Array:
        return self.array.data

    def locate_entry(self, index: int) -> tuple[int, int]:
        row = int(np.searchsorted(self.array.indptr, index, "right")) - 1
        return row, int(self.array.indices[index])

    def to_kernel_rows(self, span: slice | None = None) -> SparseRows:
        if self._rows is None:
            self._rows = SparseRows(*as_kernel_rows(self.array))
        if not span:
            return self._rows
        values, columns, row_starts = self._rows
        start, stop, _ = span.indices(len(row_starts) - 1)
        return SparseRows(values, columns, row_starts[start : stop + 1])

    def to_dense(self) -> Array:
        return self.array.toarray()

    def to_csr(self) -> CSRArray:
        return self.array

    def take_rows(self, indices: Array, n_jobs: int | None = 1) -> StoredMatrix:
        return self.stored[indices]

    def take_columns(self, indices: Array, n_jobs: int | None = 1) -> CSRArray:
        columns: CSRArray = self.array[:, indices]
        return columns

    def divide_columns(self, scale: Array) -> CSRArray:
        X = self.array
        return sparse.csr_array((X.data / scale[X.indices], X.indices, X.indptr), X.shape)

    def normalize_rows(self) -> CSRArray:
        X = wrap_matrix(sum_duplicate_entries(self.array)).to_csr()
        rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
        norms = np.sqrt(np.bincount(rows, np.square(X.data, dtype=float), X.shape[0]))
        values = (X.data / np.where(norms == 0, 1.0, norms)[rows]).astype(X.dtype, copy=False)
        return sparse.csr_array((values, X.indices, X.indptr), X.shape)


class CodedMatrix(CSRMatrix):
    """Category codes and spline positions, which a pass expands to CSR one block at a time."""

    dtype = FLOAT_DTYPES[0]

    def __init__(self, X: CodedArray) -> None:
        self._source = X

    @cached_property
    def array(self) -> CSRArray:  # type: ignore[override]
        return self._source.expand_rows()

    @property
    def stored(self) -> CodedArray:
        return self._source

    def get_dense_row(self, index: int) -> Array:
        return get_dense_row(self._source[index : index + 1].expand_rows(), 0)

    def to_kernel_rows(self, span: slice | None = None) -> SparseRows:
        if span and "array" not in vars(self):
            return SparseRows(*as_kernel_rows(self._source[span].expand_rows()))
        return super().to_kernel_rows(span)


def wrap_matrix(X: StoredMatrix) -> Matrix:
    if isinstance(X, np.ndarray):
        return DenseMatrix(X)
    return CodedMatrix(X) if isinstance(X, CodedArray) else CSRMatrix(X)


def stack_rows(arrays: Sequence[MatrixLike]) -> MatrixLike:
    """Concatenate vertically. The result is sparse if any input is."""
    matrices = [wrap_matrix(X) for X in arrays]
    if all(matrix.is_dense for matrix in matrices):
        return np.vstack([matrix.to_dense() for matrix in matrices])
    stacked: CSRArray = sparse.vstack([matrix.to_csr() for matrix in matrices], "csr")
    return stacked


def stack_columns(columns: Sequence[Array], row_count: int, dtype: type = float) -> Array:
    """Work in blocks of rows, which stay in the cache between stacking and transposition."""
    matrix: Array = np.empty((row_count, len(columns)), dtype)
    step = max(TRANSPOSE_BLOCK_CELLS // (len(columns) or 1), 1024)
    for start in range(0, row_count if columns else 0, step):
        span = slice(start, start + step)
        matrix[span] = np.array([column[span] for column in columns], dtype).T
    return matrix
