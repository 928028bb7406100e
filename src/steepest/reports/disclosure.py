"""Statistical disclosure control: the aggregates that a report displays in place of rows.

Each aggregate covers at least `MIN_GROUP_ROWS` rows.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from steepest.features.definitions import NumericFeature
from steepest.formatting import quote_text
from steepest.kmeans.assignment import assign_labels
from steepest.optimize.history import History
from steepest.reports.runs import TableRun
from steepest.tables.clustering import TableClusters
from steepest.tables.results import TableFit
from steepest.tables.sample import MIN_GROUP_ROWS, RowSample

MIN_BINNED_ROWS = 2 * MIN_GROUP_ROWS + 1
MIN_GRID_SIZE, MAX_GRID_SIZE = 16, 64
MAX_TAIL_FRACTION = 0.001  # of the rows on each side that do not affect the limits
# A string's `repr`. The prefixes precede the name of a column or a sheet that the model omits.
QUOTED_TEXT = re.compile(r"""(Left out |sheet )?(?<!\w)((['"])(?:\\.|(?!\3)[^\\])*\3)""")
REDACTED = "(withheld)"

type Limits = tuple[float, float]


def draws_rows(result: object) -> bool:
    """Return whether the report shows individual rows, which only that of plain descent does."""
    return isinstance(result, TableRun) and result.options.uses_sgd


def get_withheld_terms(result: object) -> frozenset[int]:
    """Return the rare terms of an automatic fit, whose coefficients are their rows' residuals."""
    if isinstance(result, TableFit) and not draws_rows(result):
        return result.term_statistics.rare_terms
    return frozenset()


def redact_messages[T: TableFit | TableClusters](result: T) -> T:
    """Remove from the notes and the warning each quoted text that is not a name in the model."""
    withheld, features = get_withheld_terms(result), result.features
    names = [term for j, term in enumerate(result.terms) if j not in withheld]
    names += [feature.name for feature in features]
    names += [f.value_format.unit or "" for f in features if isinstance(f, NumericFeature)]
    if isinstance(result, TableFit):
        names += [result.target, result.weight or "", result.offset or "", *result.classes]
        names += [result.exposure or "", result.time_column or "", result.group_column or ""]
    allowed = {*map(repr, names), *map(quote_text, names)}

    def redact_text(text: str) -> str:
        text = QUOTED_TEXT.sub(lambda m: m[0] if m[1] or m[2] in allowed else REDACTED, text)
        return re.sub(rf"(?<={re.escape(REDACTED)})(, {re.escape(REDACTED)})+", "", text)

    warning = result.warning and redact_text(result.warning)
    return replace(result, notes=list(map(redact_text, result.notes)), warning=warning)


def compute_rounded_limits(values: np.ndarray) -> Limits:
    """Return round limits that do not depend on the `MIN_GROUP_ROWS - 1` most extreme values."""
    values = np.sort(values[np.isfinite(values)])
    if len(values) < MIN_BINNED_ROWS:
        return -1.0, 1.0
    rank = max(MIN_GROUP_ROWS, int(MAX_TAIL_FRACTION * len(values)))
    low, high = float(values[rank - 1]), float(values[-rank])
    # A uniform distribution would extend beyond these order statistics by half of this margin.
    margin = (high - low) * min(1, 2 * rank / (len(values) + 1 - 2 * rank) + 0.02)
    margin = margin if margin > 1e-12 * abs(high) else abs(high) / 2 or 1.0
    step = float(_ceil_to_round_number((high - low + 2 * margin) / 16))
    return math.floor((low - margin) / step) * step, math.ceil((high + margin) / step) * step


def choose_grid_size(row_count: int) -> int:
    """Return the number of bins on each axis."""
    return int(np.clip(2 * math.sqrt(row_count), MIN_GRID_SIZE, MAX_GRID_SIZE))


def estimate_density(points: np.ndarray, limits: list[Limits], size: int) -> np.ndarray:
    """Return the rows per bin of a grid that has `size` bins on each axis.

    This is microaggregation: neighbouring rows form groups, and each group contributes a Gaussian
    with its mean and deviations, which are rounded to half a bin. A histogram that only suppressed
    its small counts would be nearly empty for a small table.
    """
    low, high = np.transpose(limits)
    positions = (points - low) / (high - low) * size
    bins = np.floor(positions[((positions >= 0) & (positions < size)).all(axis=1)])
    density = np.zeros((size,) * len(limits))
    for group in _iter_groups(bins, max(MIN_GROUP_ROWS, math.isqrt(len(bins)) // 2)):
        mean, deviation = np.round(2 * group.mean(axis=0)) / 2, np.ceil(2 * group.std(axis=0)) / 2
        kernels = np.exp(-0.5 * ((np.arange(size)[:, None] - mean) / deviation.clip(0.5)) ** 2)
        kernels /= kernels.sum(axis=0)
        density += len(group) * reduce(np.multiply.outer, kernels.T)
    return density


def _iter_groups(points: np.ndarray, min_size: int) -> Iterator[np.ndarray]:
    """Split `points` like a regression tree, into leaves of at least `min_size` rows."""
    pending = [points] if len(points) >= min_size else []
    while pending:
        if (count := len(group := pending.pop())) < 2 * min_size:
            yield group
            continue
        group = group[np.lexsort([*group.T, group[:, group.var(axis=0).argmax()]])]
        sizes = np.arange(min_size, count - min_size + 1)
        left_sums = np.cumsum(group - group.mean(axis=0), axis=0)[sizes - 1]
        gains = np.sum(left_sums**2, axis=1) / (sizes * (count - sizes))
        pending += np.split(group, [sizes[gains.argmax()]])


def sum_ranked_groups(scores: np.ndarray, values: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Sum the rows of `values` in groups of decreasing score, cut near these `fractions` of them.

    A cut separates no equal scores, and leaves no group with too few rows.
    """
    order, count = np.argsort(-scores, kind="stable"), len(scores)
    keys, starts = -scores[order], [0]
    for cut in np.searchsorted(keys, keys[(fractions * (count - 1)).astype(int)], "right"):
        if starts[-1] + MIN_GROUP_ROWS <= cut <= count - MIN_GROUP_ROWS:
            starts.append(cut)
    return np.add.reduceat(values[order], starts)


def aggregate_clusters(result: TableClusters) -> TableClusters:
    """Return a copy of `result` that has no centre, at any epoch, from which a row follows.

    A cluster with too few rows gets NaN centres, and its rows leave the sample.
    """
    X, labels, is_complete, weights, offset = result.sample
    sizes = np.bincount(labels, weights > 0, result.k) if is_complete else result.sizes
    is_small = sizes < MIN_GROUP_ROWS
    centers = np.where(is_small[:, None], np.nan, result.centres)
    mask, history = ~is_small[labels] & (weights > 0), History()
    X = None if X is None or mask.sum() < MIN_BINNED_ROWS else X[mask]
    sample = RowSample(X, labels[mask], is_complete, weights[mask], offset[mask])
    for index, epoch in enumerate(result.history):
        params = None
        if X is not None and result.history.keeps_params:
            is_last = index == len(result.history) - 1
            params = centers if is_last else _round_means(result, epoch.params, X, sample.weights)
            params = np.where(is_small[:, None], np.nan, params).ravel()
        history.append_epoch(epoch._replace(params=params, gradient=None))
    return replace(result, centres=centers, history=history, sample=sample)


def _round_means(
    result: TableClusters, centers: np.ndarray, X: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the means of the rows nearest to each of `centers`, which may themselves be rows.

    When one row changes clusters, it is a linear combination of two consecutive means, with
    coefficients near the cluster's size n. Each mean is therefore rounded to a multiple of at
    least deviation / n, which leaves the row uncertain by its column's standard deviation.
    """
    scaled_centers = centers.reshape(result.k, -1) / result.scale
    labels = assign_labels(X / result.scale, scaled_centers, result.metric, 1)
    sums, counts = np.zeros(scaled_centers.shape), np.bincount(labels, minlength=result.k)[:, None]
    np.add.at(sums, labels, X * weights[:, None])
    with np.errstate(all="ignore"):
        means = sums / np.bincount(labels, weights, result.k)[:, None]
        step = _ceil_to_round_number(X.std(axis=0) / counts)
        means = np.where(step > 0, np.round(means / step) * step, means)
    return np.where(counts < MIN_GROUP_ROWS, np.nan, means)


def _ceil_to_round_number(values: np.ndarray | float) -> np.ndarray:
    """Round up to 1, 2 or 5 times a power of 10."""
    power = 10 ** np.floor(np.log10(values))
    return np.asarray(power * np.select([values <= k * power for k in (1, 2, 5)], [1, 2, 5], 10))
