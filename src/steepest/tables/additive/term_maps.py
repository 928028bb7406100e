"""The linear map from the coefficients of the bases to those of the terms and the intercept.

It changes no score. An interaction's margins move to the main effects, so that each of those is
its column's average effect (Lengerich et al., 2020), and each effect's mean moves to the intercept.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from steepest.features.code_book import CodeBook
from steepest.features.definitions import (
    CategoricalFeature,
    NumericFeature,
    SparseFeature,
    build_csr,
)
from steepest.features.effects import Axis, Effect, Interaction, Spline, encode_positions
from steepest.kernels.rows import Array
from steepest.tables.additive.bases import EffectBasis, is_periodic

MARGIN_SMOOTHING = 1e-6  # of the total weight; it defines a margin at the nodes without rows


class TermMap(NamedTuple):
    """One effect's terms, and its part of the intercept, from the basis columns at `columns`."""

    terms: sparse.csr_array
    intercept: Array
    columns: Array


def build_term_maps(
    book: CodeBook, bases: Sequence[EffectBasis], node_means: Sequence[Array]
) -> list[TermMap]:
    """The columns are numbered in the order of `bases`."""
    ends = np.cumsum([len(basis.kinds) for basis in bases])
    parts = [
        [(basis.matrix, np.arange(end - len(basis.kinds), end))]
        for basis, end in zip(bases, ends, strict=True)
    ]
    # A slope can take a margin only if its column has two values.
    receivers = {
        basis.effect.name: part
        for basis, part in zip(bases, parts, strict=True)
        if not isinstance(basis.effect, NumericFeature) or basis.matrix.shape[0] == 2
    }
    for basis, part, means in zip(bases, parts, node_means, strict=True):
        if isinstance(pair := basis.effect, Interaction):
            values, columns = basis.matrix.toarray(), part[0][1]
            for axis, margin in _remove_margins(pair, values, means, set(receivers)):
                weights = build_csr(
                    encode_positions([axis], [book.locate_axis(axis).positions]), axis.term_count
                )
                receivers[axis.name].append((sparse.csr_array(weights @ margin), columns))
            part[0] = sparse.csr_array(values), columns
    maps = []
    for basis, part, means in zip(bases, parts, node_means, strict=True):
        matrices, indices = zip(*part, strict=True)
        matrix = sparse.hstack(matrices, "csr") if matrices[1:] else matrices[0]
        maps.append(
            TermMap(*_convert_nodes(book, basis.effect, matrix, means), np.concatenate(indices))
        )
    return maps


def join_term_maps(maps: Sequence[TermMap], column_count: int) -> sparse.csr_array:
    """Return the whole map, with the intercept as its last row and its last column."""
    blocks, intercept = [], np.append(np.zeros(column_count), 1)
    for terms, constants, columns in maps:
        arrays = terms.data, columns[terms.indices], terms.indptr
        blocks.append(sparse.csr_array(arrays, (terms.shape[0], column_count + 1)))
        intercept[columns] += constants
    return sparse.vstack([*blocks, sparse.csr_array(intercept[None])], "csr")


def _remove_margins(
    pair: Interaction, values: Array, weights: Array, names: set[str]
) -> Iterator[tuple[Axis, Array]]:
    """Subtract from `values` their weighted fit by functions of the axes `names`. Yield those."""
    nodes = np.divmod(np.arange(pair.term_count), pair.second.term_count)
    axes = [
        (a, i) for a, i in zip((pair.first, pair.second), nodes, strict=True) if a.name in names
    ]
    if not axes:
        return
    functions = [np.eye(axis.term_count) for axis, _ in axes]
    roughness = []
    for (axis, _), function in zip(axes, functions, strict=True):
        if isinstance(axis, Spline) and is_periodic(axis):
            function[axis.interval_count] = function[0]
        differences = np.diff(function[: axis.interval_count + 1], axis=0)
        roughness.append(differences.T @ differences + 1e-3 * np.eye(len(function)))
    design = np.hstack([f[indices] for f, (_, indices) in zip(functions, axes, strict=True)])
    weighted, penalty = design.T * weights, MARGIN_SMOOTHING * linalg.block_diag(*roughness)
    coef = np.linalg.solve(weighted @ design + penalty, weighted @ values)
    values -= design @ coef
    for (axis, _), function, margin in zip(
        axes, functions, np.split(coef, [len(functions[0])]), strict=False
    ):
        yield axis, function @ margin


def _convert_nodes(
    book: CodeBook, effect: Effect, matrix: sparse.csr_array, node_means: Array
) -> tuple[sparse.csr_array, Array]:
    """A spline or an interaction is centred on the rows, and a category on its baseline."""
    if isinstance(effect, SparseFeature):
        return matrix, np.zeros(matrix.shape[1])
    if isinstance(effect, CategoricalFeature):
        ones = sparse.csr_array(np.ones((effect.term_count, 1)))
        return matrix[1:] - ones @ matrix[:1], matrix[:1].toarray()[0]
    values = matrix.toarray()
    if isinstance(effect, NumericFeature):
        (axis,) = book.list_axes(effect)
        assert isinstance(axis, Spline)
        slope = (values[-1] - values[0]) / (axis.knots[-1] - axis.knots[0])
        first_value = axis.knots[0] - (effect.origin or 0)
        return sparse.csr_array(slope[None]), values[0] - slope * first_value
    return sparse.csr_array(values - node_means @ values), node_means @ values
