"""Factorisations of B' B + D that do not form that matrix, which would square its condition."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
lazy from scipy.sparse.linalg import splu

from steepest.datasets.matrix import wrap_matrix
from steepest.kernels.rows import Array

RELATIVE_JITTER = 1e-14
DENSE_COLUMN_FRACTION = 0.015
# The factors are too sparse for supernodes and panels to save time.
LU_OPTIONS: dict[str, Any] = {
    "diag_pivot_thresh": 0,
    "relax": 1,
    "panel_size": 2,
    "options": {"SymmetricMode": True},
}


def factorize_dense_augmented(
    B: Any, diagonal: Array, penalty_rows: Array
) -> Callable[[Array, Array], tuple[Array, Array]]:
    """Return a solver of (D + E' E) x + B' y = rhs and B x - y = row_rhs. E is `penalty_rows`.

    Columns are eliminated first if D dominates them. Eliminating another, such as the
    intercept or a timestamp, would cancel the rest's digits, so row_count + 1 are retained.
    """
    coupled_mask = penalty_rows.any(axis=0)
    order = np.argsort(np.where(coupled_mask, -1, diagonal), kind="stable")
    retained = order[: B.shape[0] + 1 + coupled_mask.sum()]
    is_free = (diagonal == 0) & ~coupled_mask
    if is_free.sum() > 1:  # they may be collinear
        jitter = 1e-10 if is_free.sum() > B.shape[0] + 1 else RELATIVE_JITTER
        diagonal = np.where(is_free, jitter, diagonal)
    root = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
    root[retained] = 0
    # Scaling x up and y down balances the diagonal blocks for partial pivoting (Björck 1967).
    balance = max(float(root.max()), 1.0) ** 2
    border, scaled = wrap_matrix(B[:, retained]).to_dense(), B * root
    schur = wrap_matrix(scaled @ scaled.T).to_dense()
    np.fill_diagonal(schur, schur.diagonal() * (1 + 1e-15) + 1)
    corner = np.diag(diagonal[retained]) + penalty_rows[:, retained].T @ penalty_rows[:, retained]
    factor, pivots, _ = lapack.dgetrf(
        np.block([[corner * balance, border.T], [border, -schur / balance]])
    )

    def solve_system(rhs: Array, row_rhs: Array) -> tuple[Array, Array]:
        stacked = np.concatenate([rhs[retained] * balance, row_rhs - scaled @ (root * rhs)])
        stacked = lapack.dgetrs(factor, pivots, stacked)[0]
        y = stacked[len(retained) :] / balance
        x = root * (root * rhs - y @ scaled)
        x[retained] = stacked[: len(retained)]
        return x, y

    return solve_system


def factorize_sparse_augmented(B: Any, diagonal: Array) -> tuple[Callable[[Array], Array], Array]:
    """Return a solver of (B' B + D) x = rhs, and the entry count of each column of the factor.

    The augmented matrix [[D, B'], [B, -I]] is quasi-definite, so any order of pivots is stable.
    """
    row_count, column_count = B.shape
    rows, columns = (entries := B.tocoo()).row + column_count, entries.col
    pivots = np.arange(row_count + column_count)
    values = np.concatenate([diagonal, np.full(row_count, -1.0), entries.data, entries.data])
    indices = np.concatenate([pivots, rows, columns]), np.concatenate([pivots, columns, rows])
    matrix = sparse.csc_array((values, indices))
    # Minimum-degree ordering spends most of its time on the densest columns, so they go last.
    order = np.argsort(np.diff(matrix.indptr), kind="stable")
    head = order[: len(order) - int(DENSE_COLUMN_FRACTION * len(order))]
    head[:] = head[np.argsort(splu(matrix[:, head][head], "MMD_AT_PLUS_A", **LU_OPTIONS).perm_c)]
    factor = splu(matrix[:, order][order], "NATURAL", **LU_OPTIONS)
    positions = np.argsort(order)[:column_count]

    def solve_system(rhs: Array) -> Array:
        padded = np.zeros(len(order))
        padded[positions] = rhs
        return np.asarray(factor.solve(padded)[positions])

    return solve_system, np.diff(factor.L.indptr).astype(float)
