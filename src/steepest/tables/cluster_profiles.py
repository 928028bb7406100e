"""How each cluster's means differ from those of all rows, in used and in ignored columns."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from steepest.datasets.dataset import Dataset, InMemoryDataset
from steepest.datasets.matrix import wrap_matrix
from steepest.datasets.partitions import SumAccumulator
from steepest.features.definitions import CategoricalFeature, Feature, NumericFeature
from steepest.features.preparation import EncodedTable
from steepest.kernels.rows import Array
from steepest.kmeans.assignment import assign_labels
from steepest.tables.sample import MIN_GROUP_ROWS, select_sample_indices

MIN_EFFECT_SIZE = 0.2  # Cohen's threshold for a small effect
MIN_STANDARD_ERRORS = 2  # for an ignored column, whose means also differ by chance
MAX_DIFFERENCES, MAX_IGNORED_DIFFERENCES = 3, 2


class Difference(NamedTuple):
    """A term's mean in one cluster and in all rows."""

    feature: NumericFeature | CategoricalFeature
    term: str
    mean: float
    overall: float
    effect_size: float  # in standard deviations or, for the fraction of a level, Cohen's h
    is_ignored: bool

    def to_dict(self) -> dict[str, Any]:
        values = {"mean": self.mean, "overall": self.overall, "effect_size": self.effect_size}
        return {"term": self.term, **values, "ignored": self.is_ignored}


class ColumnProfile(NamedTuple):
    """The weighted statistics of the terms of `features`, in the file's units."""

    features: Sequence[Feature]
    means: Array  # of shape (k, terms); NaN where a cluster has too few values
    overall: Array
    deviations: Array

    def name_values(self, values: Array) -> dict[str, float | None]:
        terms = (*feature.terms for feature in self.features)
        return {t: None if np.isnan(x) else x for t, x in zip(terms, values.tolist(), strict=True)}


class ClusterSums(NamedTuple):
    sizes: Array
    weights: Array  # of shape (k, 1)
    sums: Array  # weighted, in the file's units
    sample_labels: list[Array]  # by partition, as `labels` are
    labels: list[Array]
    ignored_sums: Array  # of `IgnoredColumns.dataset`
    ignored_counts: Array  # the same without weights


def sum_clusters(
    table: EncodedTable, scaled: Dataset, centers: Array, metric: str, keeps_labels: bool
) -> ClusterSums:
    """Assign the `scaled` rows to `centers`, and sum each cluster's rows of `table`."""
    sample_indices, totals = select_sample_indices(scaled.row_count), SumAccumulator()
    task = partial(_sum_partition, centers, metric, sample_indices, keeps_labels)
    inputs = [table.dataset.partitions]
    inputs += [table.ignored.dataset.partitions] if table.ignored else []
    scaled.partitions.map_partitions(task, *inputs).for_each(totals.add_terms)
    return ClusterSums(*totals)


def _sum_partition(
    centers: Array,
    metric: str,
    sample_indices: Array,
    keeps_labels: bool,
    scaled: InMemoryDataset,
    unscaled: InMemoryDataset,
    ignored: InMemoryDataset | None = None,
) -> list[object]:
    labels = assign_labels(scaled.X, centers, metric, scaled.n_jobs).astype(np.int64)
    first_row, row_count, weights = scaled.first_row, scaled.row_count, scaled.get_row_weights()

    def sum_rows(dataset: InMemoryDataset | None, factors: Array) -> Array:
        if dataset is None:
            return np.empty((len(centers), 0))
        arrays = factors, labels, np.arange(row_count + 1)
        sums: Any = csr_array(arrays, (row_count, len(centers))).T @ dataset.X
        return wrap_matrix(sums).to_dense()

    start, stop = sample_indices.searchsorted([first_row, first_row + row_count])
    return [
        np.bincount(labels, minlength=len(centers)),
        np.bincount(labels, weights, len(centers))[:, None],
        sum_rows(unscaled, weights),
        [labels[sample_indices[start:stop] - first_row]],
        [labels] * keeps_labels,
        sum_rows(ignored, weights),
        sum_rows(ignored, np.sign(weights)),
    ]


def build_ignored_profile(table: EncodedTable, totals: ClusterSums) -> ColumnProfile:
    """A missing number is skipped, where a used column's is imputed."""
    features = table.ignored.features if table.ignored else ()
    sizes, weights, *_, sums, counts = totals
    sums, weights = np.vstack([sums, sums.sum(axis=0)]), np.append(weights, weights.sum())
    means, deviations, start = [np.empty((len(sums), 0))], [np.empty(0)], 0
    with np.errstate(all="ignore"):
        for feature in features:
            if isinstance(feature, NumericFeature):
                shifts, squares = sums[:, start + 1 : start + 3].T / sums[:, start]
                deviations.append(np.sqrt(squares[-1:] - shifts[-1:] ** 2))
                shifts[:-1][counts[:, start] < np.minimum(sizes, MIN_GROUP_ROWS)] = np.nan
                means.append(shifts[:, None] + ((feature.mean or 0.0) - (feature.origin or 0.0)))
                start += 3
            else:
                means.append(
                    sums[:, start : (start := start + feature.term_count)] / weights[:, None]
                )
                deviations.append(np.ones(feature.term_count))
    values = np.hstack(means)
    return ColumnProfile(features, values[:-1], values[-1], np.concatenate(deviations))


def find_differences(
    used: ColumnProfile, ignored: ColumnProfile, sizes: Array
) -> list[list[Difference]]:
    """Return each cluster's largest differences in used columns, and then in ignored ones."""
    thresholds = np.maximum(MIN_EFFECT_SIZE, MIN_STANDARD_ERRORS / np.sqrt(sizes.clip(1)))
    pairs = zip(
        _rank_differences(used, np.full(len(sizes), MIN_EFFECT_SIZE), False),
        _rank_differences(ignored, thresholds, True),
        strict=True,
    )
    return [a[:MAX_DIFFERENCES] + b[:MAX_IGNORED_DIFFERENCES] for a, b in pairs]


def _rank_differences(
    profile: ColumnProfile, thresholds: Array, is_ignored: bool
) -> Iterator[list[Difference]]:
    """A category is represented by its most over-represented level. Text has its own ranking."""
    features = [f for f in profile.features if isinstance(f, NumericFeature | CategoricalFeature)]
    starts = np.cumsum([0, *(feature.term_count for feature in features)])
    indices = np.tile(starts[:-1], (len(thresholds), 1))
    with np.errstate(all="ignore"):
        effects = (profile.means - profile.overall) / profile.deviations
        for j, feature in enumerate(features):
            if isinstance(feature, CategoricalFeature):
                span = slice(starts[j], starts[j + 1])
                fractions = np.vstack([profile.means[:, span], profile.overall[span]])
                angles = 2 * np.arcsin(np.sqrt(fractions.clip(0, 1)))
                effects[:, span] = angles[:-1] - angles[-1]
                indices[:, j] += effects[:, span].argmax(axis=1)
    effects = np.nan_to_num(np.take_along_axis(effects, indices, 1), posinf=0, neginf=0)
    for cluster, (terms, row) in enumerate(zip(indices, effects, strict=True)):
        ranking = np.argsort(-np.abs(row), kind="stable")[:MAX_DIFFERENCES].tolist()
        yield [
            Difference(
                features[j],
                features[j].terms[terms[j] - starts[j]],
                float(profile.means[cluster, terms[j]]),
                float(profile.overall[terms[j]]),
                float(row[j]),
                is_ignored,
            )
            for j in ranking
            if abs(row[j]) >= thresholds[cluster]
        ]
