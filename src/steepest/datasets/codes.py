"""A matrix stored as one code for each input column, with a layout that expands codes to entries.

A code is a position among a column's nodes: a level's index, or a knot's index plus the fraction
of the way to the next knot. A block of the layout covers one or two columns. Its entries are the
linear or bilinear interpolation of the rows of a sparse basis, which has a row for each node.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
lazy from scipy import sparse

from steepest.kernels.codes import CodeTables, expand_codes
from steepest.kernels.rows import Array


class CodeAxis(NamedTuple):
    """A column of codes, seen through a grid whose nodes may be fewer than the stored ones."""

    column: int
    positions: Array  # of each stored node on this grid
    node_count: int
    interval_count: int  # the first nodes, from which a position can lie towards the next


SINGLE_NODE = CodeAxis(-1, np.zeros(1), 1, 0)


@dataclass(frozen=True, eq=False)
class CodeLayout:
    tables: CodeTables
    sparse_scale: Array  # multiplies the columns of `CodedArray.sparse_part`, which come last
    column_count: int
    mean_row_size: float
    max_row_size: int

    @classmethod
    def from_basis(
        cls, grids: Sequence[Sequence[CodeAxis]], basis: sparse.csr_array, sparse_scale: Array
    ) -> Self:
        """`basis` has a row for each node of each of `grids`, whose columns must be disjoint."""
        blocks, positions, corners, cell_count, position_count = [], list[Array](), [], 0, 0
        for grid in grids:
            a, b = (*grid, SINGLE_NODE)[:2]
            starts = position_count, position_count + len(a.positions) + 1
            blocks.append((a.column, b.column, *starts, b.node_count, cell_count))
            positions += [np.append(axis.positions, 0) for axis in (a, b)]
            i, j = np.divmod(cells := np.arange(a.node_count * b.node_count), b.node_count)
            u, v = (i < a.interval_count) * b.node_count, j < b.interval_count
            corners.append(cell_count + cells + np.array([0 * u, u, v, u + v]))
            cell_count, position_count = cell_count + len(cells), starts[1] + len(b.positions) + 1
        nodes, magnitudes = np.hstack(corners), abs(basis)
        pattern = sum((magnitudes[corner] for corner in nodes[1:]), magnitudes[nodes[0]])
        pattern.sort_indices()
        sizes = np.diff(pattern.indptr)
        polynomials = np.zeros((pattern.nnz, 4))
        for index, corner in enumerate(nodes if pattern.nnz else ()):
            polynomials[:, index] = basis[corner.repeat(sizes), pattern.indices]
        polynomials[:, 2:] -= polynomials[:, :2]
        polynomials[:, 1::2] -= polynomials[:, ::2]
        entries = pattern.indptr.astype(np.int64), pattern.indices.astype(np.int32), polynomials
        tables = CodeTables(np.array(blocks, np.int64), np.concatenate(positions), *entries)
        block_sizes = np.split(sizes, tables.blocks[1:, -1])
        row_sizes = sum(x.mean() for x in block_sizes), sum(int(x.max()) for x in block_sizes)
        return cls(tables, sparse_scale, basis.shape[1] + len(sparse_scale), *row_sizes)


@dataclass(frozen=True, eq=False)
class CodedArray:
    codes: Array  # float64, of shape (row_count, code_count)
    sparse_part: sparse.csr_array | None  # words, which have no codes
    layout: CodeLayout

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.layout.column_count

    @property
    def size(self) -> int:
        """An estimate of the number of expanded entries."""
        sparse_size = 0 if self.sparse_part is None else self.sparse_part.nnz
        return int(len(self.codes) * self.layout.mean_row_size) + sparse_size

    def __sizeof__(self) -> int:
        return self.codes.nbytes + (0 if self.sparse_part is None else 12 * self.sparse_part.nnz)

    def __getitem__(self, rows: Array | slice) -> Self:
        sparse_part = None if self.sparse_part is None else self.sparse_part[rows]
        return replace(self, codes=self.codes[rows], sparse_part=sparse_part)

    @staticmethod
    def stack_rows(arrays: Sequence[CodedArray]) -> CodedArray:
        parts = [array.sparse_part for array in arrays if array.sparse_part is not None]
        codes = np.vstack([array.codes for array in arrays])
        return CodedArray(codes, sparse.vstack(parts, "csr") if parts else None, arrays[0].layout)

    def expand_rows(self) -> sparse.csr_array:
        layout, row_count = self.layout, len(self.codes)
        capacity = row_count * layout.max_row_size
        values, columns = np.empty(capacity), np.empty(capacity, np.int32)
        row_starts = np.zeros(row_count + 1, np.int64)
        tables = CodeTables(*(_as_kernel_input(array) for array in layout.tables))
        count = expand_codes(_as_kernel_input(self.codes), tables, values, columns, row_starts)
        shape = row_count, layout.column_count - len(layout.sparse_scale)
        starts = row_starts.astype(np.int32) if count < 2**31 else row_starts
        X = sparse.csr_array((values[:count], columns[:count], starts), shape)
        if (part := self.sparse_part) is None:
            return X
        scaled = part.data * layout.sparse_scale[part.indices], part.indices, part.indptr
        return sparse.hstack([X, sparse.csr_array(scaled, part.shape)], "csr")


def _as_kernel_input(array: Array) -> Array:
    """Return a read-only, aligned view or copy, so that the kernel is compiled once."""
    view = np.require(array, requirements=("C", "A")).view()
    view.setflags(write=False)
    return view
