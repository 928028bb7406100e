"""A sample of the training rows and statistics of all rows, for reports and collinearity."""

from typing import NamedTuple

import numpy as np

from steepest.datasets.dataset import Dataset, MaxAccumulator
from steepest.features.definitions import CategoricalFeature
from steepest.features.preparation import EncodedTable
from steepest.kernels.rows import Array
from steepest.linear.objective import compute_column_moments
from steepest.linear.warm_start import WarmStartState
from steepest.options.linear import LinearOptions
from steepest.tables.scaling import build_term_mask, is_text_feature

MAX_SAMPLE_ROWS = 5000
MAX_SAMPLE_TERMS = 200
MIN_GROUP_ROWS = 3  # a report displays no statistic of fewer rows
COLLINEARITY_TOLERANCE = 1e-6  # relative to a term's range


class RowSample(NamedTuple):
    """A random sample of the encoded rows, in the file's units. A model file never holds it.

    `X` is `None` above `MAX_SAMPLE_TERMS` terms. `y` has targets, class indices or cluster labels.
    """

    X: Array | None
    y: Array
    is_complete: bool
    weights: Array
    offset: Array


class TermStatistics(NamedTuple):
    """What a report needs to know of all training rows."""

    means: Array | None  # weighted, as are `deviations`; None if they would be costly
    deviations: Array | None
    rare_terms: frozenset[int]  # those that are nonzero in fewer than `MIN_GROUP_ROWS` rows


def select_sample_indices(row_count: int) -> Array:
    """Draw sorted indices without replacement. The seed is fixed, so a report is reproducible."""
    if row_count <= MAX_SAMPLE_ROWS:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, MAX_SAMPLE_ROWS, replace=False))


def take_sample(dataset: Dataset, target_dtype: type) -> RowSample:
    if is_wide := dataset.column_count > MAX_SAMPLE_TERMS:
        dataset = dataset.map_lazily(lambda p: p.replace_matrix(np.empty((p.row_count, 0))))
    rows = dataset.take_rows(select_sample_indices(dataset.row_count))
    X = None if is_wide else np.ascontiguousarray(rows.matrix.to_dense(), np.float64)
    offset = rows.offset if len(rows.offset) else np.zeros(rows.row_count)
    is_complete = rows.row_count == dataset.row_count
    return RowSample(X, rows.y.astype(target_dtype), is_complete, rows.get_row_weights(), offset)


def compute_term_statistics(
    table: EncodedTable,
    sample: RowSample,
    options: LinearOptions,
    state: WarmStartState,
    is_required: bool,
) -> TermStatistics:
    """Reuse the solver's moments. A large, wide table gets another pass only if `is_required`."""
    has_text, moments = any(map(is_text_feature, table.encoding.features)), None
    # The solver's moments are of other weights or units after any of these.
    if state.moments and not (options.class_weight or options.early_stopping or has_text):
        moments = np.array([state.moments.mean, state.moments.variance])
        moments = state.subset.expand_params(moments, False) if state.subset else moments
    elif is_required or table.code_book or sample.X is not None or sample.is_complete:
        moments = np.array(compute_column_moments(table.dataset)[1:3])
    means, deviations = (None, None) if moments is None else (moments[0], np.sqrt(moments[1]))
    return TermStatistics(means, deviations, frozenset(_find_rare_terms(table, sample).tolist()))


def _find_rare_terms(table: EncodedTable, sample: RowSample) -> Array:
    """Search the levels, and every other term if `sample` has all of its values."""
    mask = build_term_mask(table.encoding.effects, lambda f: isinstance(f, CategoricalFeature))
    if sample.X is not None and table.encoding.is_linear:
        counts = np.count_nonzero(sample.X, axis=0)
        mask |= sample.is_complete & (len(sample.X) - counts >= MIN_GROUP_ROWS)
        mask &= counts < MIN_GROUP_ROWS
        if sample.is_complete:
            return np.flatnonzero(mask)
    if mask.any():  # an indicator's sum is its row count
        (sums,) = table.dataset.sum_partitions(lambda p: [np.ones(p.row_count, p.dtype) @ p.X])
        mask &= sums < MIN_GROUP_ROWS
    return np.flatnonzero(mask)


def find_dependent_terms(dataset: Dataset, sample: Array) -> list[int]:
    """Return the terms of a linear combination that is constant on `sample` and on `dataset`."""
    varying = np.flatnonzero(np.ptp(sample, axis=0))
    if len(varying) < 2:
        return []
    centered = sample[:, varying] - sample[:, varying].mean(axis=0)
    scales = np.abs(centered).max(axis=0)
    centered /= scales
    eigenvalues, eigenvectors = np.linalg.eigh(centered.T @ centered / len(sample))
    if eigenvalues[0] > 1e-13 * eigenvalues[-1]:
        return []
    null_vector = np.zeros(dataset.column_count)
    null_vector[varying] = eigenvectors[:, 0] / scales
    (extremes,) = dataset.sum_partitions(
        lambda p: [MaxAccumulator(np.outer([1, -1], p.X @ null_vector).max(axis=1))]
    )
    if extremes.value.sum() > COLLINEARITY_TOLERANCE:
        return []
    return list(varying[np.abs(eigenvectors[:, 0]) > COLLINEARITY_TOLERANCE])
