"""An active-set method for the elastic net on a Gram matrix (Osborne et al., 2000).

The Cholesky factor of the support is updated as columns enter and leave, so a step along a path
costs a few triangular solves, and its result is exact up to rounding.
"""

import math
from typing import NamedTuple

import numpy as np

from steepest.kernels.caching import compile_kernel
from steepest.kernels.rows import Array

MIN_RELATIVE_PIVOT = 1e-13  # a dependent column gets this pivot, and the line search removes one
MAX_UNRANKED_VIOLATORS = 30


class ActiveSet(NamedTuple):
    """The state of coef' gram coef / 2 - products' coef + sum(l2 / 2 * coef^2 + l1 * |coef|).

    The last four fields are in the order of the support, and only their first entries are used.
    """

    gram: Array
    products: Array
    l2: Array
    l1: Array
    coef: Array
    gradient: Array  # of the smooth part
    support: Array
    signs: Array  # 0 for a coefficient that may cross zero
    step: Array
    factor: Array  # upper triangular


@compile_kernel
def _subtract_multiple(target: Array, multiplier: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] -= multiplier * source[i]


@compile_kernel
def _solve_transposed(factor: Array, values: Array) -> None:
    for i in range(len(values)):
        values[i] /= factor[i, i]
        _subtract_multiple(values[i + 1 :], values[i], factor[i][i + 1 :])


@compile_kernel
def _append_column(state: ActiveSet, size: int) -> None:
    """Extend the factor of `size` columns by the column `state.support[size]`."""
    j, column = state.support[size], state.step[:size]
    for i in range(size):
        column[i] = state.gram[j, state.support[i]]
    _solve_transposed(state.factor, column)
    pivot = diagonal = state.gram[j, j] + state.l2[j]
    for i in range(size):
        state.factor[i, size] = column[i]
        pivot -= column[i] * column[i]
    state.factor[size, size] = math.sqrt(max(pivot, MIN_RELATIVE_PIVOT * diagonal))


@compile_kernel
def _remove_column(state: ActiveSet, size: int, index: int) -> None:
    """Delete a column of the factor, and restore its triangular form by Givens rotations."""
    for i in range(size):
        row = state.factor[i][max(index, i - 1) : size]
        for k in range(len(row) - 1):
            row[np.uint64(k)] = row[np.uint64(k + 1)]
    for i in range(index, size - 1):
        state.support[i], state.signs[i] = state.support[i + 1], state.signs[i + 1]
        upper, lower = state.factor[i][i : size - 1], state.factor[i + 1][i : size - 1]
        norm = math.sqrt(upper[0] * upper[0] + lower[0] * lower[0])
        cosine, sine = upper[0] / norm, lower[0] / norm
        for k in range(len(upper)):
            a, b = upper[k], lower[k]
            upper[k], lower[k] = cosine * a + sine * b, cosine * b - sine * a


@compile_kernel
def _minimize_on_support(state: ActiveSet, size: int) -> int:
    """Take Newton steps, removing each coefficient that reaches zero. Return the new size.

    On entry, `gradient` must include the L1 term on the support. It is overwritten.
    """
    coef, support, step = state.coef, state.support, state.step
    while True:
        for i in range(size):
            step[i] = -state.gradient[support[i]]
        _solve_transposed(state.factor, step[:size])
        fraction, blocking = 1.0, -1
        for i in range(size - 1, -1, -1):
            row, tail, total = state.factor[i][i + 1 : size], step[i + 1 : size], step[i]
            for k in range(len(row)):
                total -= row[k] * tail[k]
            step[i] = total / state.factor[i, i]
            if state.signs[i] * (coef[support[i]] + fraction * step[i]) < 0:
                fraction, blocking = max(-coef[support[i]] / step[i], 0.0), i
        for i in range(size):
            coef[support[i]] += fraction * step[i]
            state.gradient[support[i]] *= 1 - fraction
        if blocking < 0:
            return size
        coef[support[blocking]] = 0.0
        _remove_column(state, size, blocking)
        size -= 1


@compile_kernel
def solve_active_set(
    state: ActiveSet, size: int, is_positive: bool, is_factor_stale: bool, error: float
) -> int:
    """Minimise from a support of `size` columns, and return the size of the optimum's support.

    A column enters if it violates the KKT conditions by more than `error`.
    """
    coef, gradient, l1, support = state.coef, state.gradient, state.l1, state.support
    for i in range(size if is_factor_stale else 0):
        _append_column(state, i)
    for iteration in range(100 + 2 * len(coef)):
        for j in range(len(coef)):
            gradient[j] = state.l2[j] * coef[j] - state.products[j]
        for i in range(size):
            _subtract_multiple(gradient, -coef[support[i]], state.gram[support[i]])
        for i in range(size):
            gradient[support[i]] += state.signs[i] * l1[support[i]]
        if iteration:  # the first iteration only adapts the support to the new penalty
            count, max_violation = 0, 0.0
            for j in range(len(coef)):
                violation = (-gradient[j] if is_positive else abs(gradient[j])) - l1[j]
                if coef[j] == 0 and violation > error:
                    count, max_violation = count + 1, max(max_violation, violation)
            if not count:
                break
            threshold = max(error, max_violation / 2 * (count > MAX_UNRANKED_VIOLATORS))
            for j in range(len(coef)):
                violation = (-gradient[j] if is_positive else abs(gradient[j])) - l1[j]
                if coef[j] == 0 and violation > threshold and size < len(support):
                    sign = -math.copysign(1.0, gradient[j]) * (is_positive or l1[j] > 0)
                    support[size], state.signs[size] = j, sign
                    gradient[j] += sign * l1[j]
                    _append_column(state, size)
                    size += 1
        size = _minimize_on_support(state, size)
        for i in range(size - 1, -1, -1):
            if coef[support[i]] == 0:
                _remove_column(state, size, i)
                size -= 1
    return size
