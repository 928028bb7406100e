"""Expansion of rows of category and knot codes to sparse entries."""

from typing import NamedTuple

import numpy as np

from steepest.kernels.caching import compile_kernel
from steepest.kernels.rows import Array


class CodeTables(NamedTuple):
    """The arrays that `expand_codes` reads. A cell is named by its first node on each axis."""

    blocks: Array  # for each: both code columns, both starts in `positions`, stride, first cell
    positions: Array
    cell_starts: Array
    columns: Array
    polynomials: Array  # for each entry of a cell: the coefficients of 1, u, v and u * v


@compile_kernel
def expand_codes(
    codes: Array, tables: CodeTables, values: Array, columns: Array, row_starts: Array
) -> int:
    """Write the nonzero entries of each row in CSR form, and return their count."""
    blocks, positions, cell_starts, cell_columns, polynomials = tables
    count, one = np.uint64(0), np.uint64(1)
    for row in range(len(codes)):
        for block in range(len(blocks)):
            cell, u, v = 0, 0.0, 0.0
            for side in range(1 + (blocks[block, 1] >= 0)):
                code = codes[row, np.uint64(blocks[block, side])]
                stored = np.uint64(blocks[block, 2 + side] + int(code))
                low, high = positions[stored], positions[stored + one]
                position = low + (code - int(code)) * (high - low)
                if side:
                    cell, v = cell + int(position), position - int(position)
                else:
                    cell, u = int(position) * blocks[block, 4], position - int(position)
            index = np.uint64(cell + blocks[block, 5])
            for entry in range(np.uint64(cell_starts[index]), np.uint64(cell_starts[index + one])):
                p = polynomials[entry]
                value = p[0] + u * p[1] + v * (p[2] + u * p[3])
                values[count], columns[count] = value, cell_columns[entry]
                count += np.uint64(value != 0)
        row_starts[row + 1] = count
    return int(count)
