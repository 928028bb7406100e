"""Notes on what makes a table's fit misleading: leakage, dependent terms and class weights."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from steepest.datasets.codes import CodedArray
from steepest.datasets.dataset import InMemoryDataset
from steepest.features.definitions import CategoricalFeature, SparseFeature
from steepest.features.preparation import EncodedTable
from steepest.formatting import format_count, format_names
from steepest.kernels.rows import Array
from steepest.options.linear import LinearOptions
from steepest.options.losses import LOSS_REGISTRY
from steepest.tables.sample import RowSample, find_dependent_terms

LEAKAGE_SAMPLE_ROWS = range(200, 2001)
LEAKAGE_SAMPLE_CELLS = 200_000
MIN_LEAKAGE_ROWS = 30
MIN_EXPECTED_CHANGES = 10  # of the class between successive rows; fewer can vanish by chance
MAX_UNEXPLAINED_VARIANCE, MAX_UNEXPLAINED_IMPURITY = 0.01, 0.05


def list_fit_notes(table: EncodedTable, options: LinearOptions, sample: RowSample) -> Iterator[str]:
    if options.penalty is None and table.encoding.is_linear:
        yield from _describe_unidentified_terms(table, options, sample)
    if table.code_book:
        request, encoding = table.code_book.request, table.encoding
        if request.has_all_splines and not encoding.splines:
            yield "--splines added no term, because no column has more than two numbers."
        if request.max_selected_pairs and not encoding.interactions:
            yield "--interactions added no term, because the data supports no pair."
    if names := _find_leaking_columns(table):
        subject = "Each of " * (len(names) > 1) + format_names(names, 6)
        yield (
            f"{subject} alone predicts {table.target.name!r} almost perfectly. If it is not known"
            " at the time of prediction, --ignore it."
        )
    if options.class_weight is not None and LOSS_REGISTRY[options.loss].has_probabilities:
        yield (
            "Class weights bias the probabilities toward the classes of higher weight."
            + " To change only the decisions, use --threshold." * (len(table.target.classes) == 2)
        )


def _describe_unidentified_terms(
    table: EncodedTable, options: LinearOptions, sample: RowSample
) -> Iterator[str]:
    row_count, term_count = table.dataset.row_count, table.dataset.column_count
    if term_count + 1 >= row_count:
        yield (
            f"With {format_count(term_count, 'term')} for {row_count:,} rows, the model can match"
            " any target. Add a penalty with --alpha, or --ignore some columns."
        )
    elif options.fit_intercept and sample.X is not None:
        terms = table.encoding.terms
        if names := [terms[term] for term in find_dependent_terms(table.dataset, sample.X)]:
            yield (
                f"The terms {format_names(names, 6)} are linearly dependent, so their coefficients"
                " are not unique. To interpret them, --ignore one column."
            )


def _find_leaking_columns(table: EncodedTable) -> list[str]:
    """Sort a sample by each column, and compare successive targets (von Neumann's ratio, 1941).

    That estimates the error of the best function of the column, relative to a constant's.
    """
    dataset, features = table.dataset, table.encoding.features
    if len(features) < 2 or dataset.row_count < MIN_LEAKAGE_ROWS:
        return []
    sizes, rng = LEAKAGE_SAMPLE_ROWS, np.random.default_rng(0)
    size = min(max(LEAKAGE_SAMPLE_CELLS // len(features), sizes[0]), sizes[-1], dataset.row_count)
    rows = dataset.sample_rows(size, rng).take_rows(
        rng.permutation(size)
    )  # ties are in random order
    names, values = _extract_column_values(table, rows)
    _, y, counts = np.unique(rows.y, return_inverse=True, return_counts=True)
    order = values.T.argsort(axis=1, kind="stable")
    is_leaking = (_is_class_predicted if table.target.classes else _is_rank_predicted)(
        y[order], counts
    )
    return list(dict.fromkeys(names[index] for index in np.flatnonzero(is_leaking)))


def _extract_column_values(table: EncodedTable, rows: InMemoryDataset) -> tuple[list[str], Array]:
    """Return the names of the numeric and categorical columns, and a value or a code for each."""
    if table.code_book and isinstance(stored := rows.matrix.stored, CodedArray):
        return [axis.feature.name for axis in table.code_book.axes], stored.codes
    features = table.encoding.features
    starts = accumulate((feature.term_count for feature in features), initial=0)
    dense = [
        pair
        for pair in zip(features, starts, strict=False)
        if not isinstance(pair[0], SparseFeature)
    ]
    values = rows.take_columns(np.array([start for _, start in dense], int)).matrix.to_dense()
    for index, (feature, start) in enumerate(dense):
        if isinstance(feature, CategoricalFeature):
            codes = np.arange(1.0, feature.term_count + 1)
            values[:, index] = rows.X[:, start : start + len(codes)] @ codes
    return [feature.name for feature, _ in dense], values


def _is_class_predicted(sorted_y: Array, counts: Array) -> Array:
    expected = counts.sum() - counts @ counts / counts.sum() - (len(counts) - 1)
    changes = np.count_nonzero(np.diff(sorted_y), axis=1) - (len(counts) - 1)
    return np.asarray(
        (changes <= MAX_UNEXPLAINED_IMPURITY * expected) & (expected >= MIN_EXPECTED_CHANGES)
    )


def _is_rank_predicted(sorted_y: Array, counts: Array) -> Array:
    ranks = counts.cumsum() - counts / 2
    variance = counts @ (ranks - counts.sum() / 2) ** 2 / counts.sum()
    unexplained = np.mean(np.diff(ranks[sorted_y]) ** 2, axis=1) / 2
    return np.asarray(unexplained < MAX_UNEXPLAINED_VARIANCE * variance)
