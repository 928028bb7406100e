"""The tables that describe cluster centres in the file's units. A NaN centre is withheld."""

from collections.abc import Iterator, Sequence

import numpy as np

from steepest.features.definitions import CategoricalFeature, Feature, NumericFeature, SparseFeature
from steepest.formatting import format_count
from steepest.readers.dates import format_date
from steepest.reports.tables import (
    MAX_TABLE_ROWS,
    Table,
    append_withheld_note,
    format_omitted,
    shorten_names,
)
from steepest.tables.cluster_profiles import ColumnProfile, Difference
from steepest.tables.clustering import TableClusters

MAX_WORDS_PER_CLUSTER = 8
MAX_LEVEL_WIDTH = 16
MAX_CLUSTER_COLUMNS = 8  # more clusters are rows, unless the table has even more columns
WITHHELD = "—"


def iter_center_tables(result: TableClusters) -> Iterator[Table]:
    is_withheld = np.isnan(result.centres[:, 0])
    rows = _format_profile(result.profile._replace(means=result.centres), is_withheld)
    ignored_rows = _format_profile(result.ignored_profile, is_withheld)
    grid = [
        ["Cluster", *map(str, range(result.k)), "All rows"],
        ["Rows", *(f"{size:,}" for size in (*result.sizes, result.rows))],
        *rows[:MAX_TABLE_ROWS],
        *([f"{name} (ignored)", *cells] for name, *cells in ignored_rows),
    ]
    if result.k > max(MAX_CLUSTER_COLUMNS, len(rows) + len(ignored_rows)):
        grid = [list(column) for column in zip(*grid, strict=True)]
    title = f"Sizes and centres of {format_count(result.k, 'cluster')}"
    footnote = format_omitted(len(rows) - MAX_TABLE_ROWS, "more column")
    footnote = append_withheld_note(footnote, is_withheld.sum(), "centre")
    yield Table(title, grid[0], grid[1:], footnote)
    if any(result.differences):
        yield _tabulate_differences(result.differences, is_withheld)
    for feature, centers in _split_by_feature(result.features, result.centres):
        if isinstance(feature, SparseFeature):
            yield _tabulate_typical_terms(feature, centers, result.sizes)


def format_centers(features: Sequence[Feature], centers: np.ndarray) -> list[list[str]]:
    """Return a row for each numeric or categorical feature: its name, and a cell per cluster."""
    rows = []
    for feature, block in _split_by_feature(features, centers):
        if isinstance(feature, CategoricalFeature):
            rows.append([feature.name, *_format_modes(feature, block)])
        elif isinstance(feature, NumericFeature):
            rows.append([feature.name, *(_format_mean(feature, mean) for (mean,) in block)])
    return rows


def _format_profile(profile: ColumnProfile, is_withheld: np.ndarray) -> list[list[str]]:
    """A withheld centre would follow from the others and the mean of all rows."""
    mask = np.append(is_withheld, is_withheld.any())[:, None]
    means = np.where(mask, np.nan, np.vstack([profile.means, profile.overall]))
    return format_centers(profile.features, means) if profile.features else []


def _tabulate_differences(differences: list[list[Difference]], is_withheld: np.ndarray) -> Table:
    def format_difference(difference: Difference) -> str:
        feature, term, mean, overall, effect_size, _ = difference
        if isinstance(feature, CategoricalFeature):
            subject, texts = term, [f"{mean:.0%}", f"{overall:.0%}"]
        else:
            subject = f"{'high' if effect_size > 0 else 'low'} {term}"
            texts = [_format_mean(feature, mean), _format_mean(feature, overall)]
        return f"{subject} ({' vs '.join(texts[: 1 if is_withheld.any() else 2])})"

    texts = (", ".join(map(format_difference, row)) or "no column" for row in differences)
    rows = [(str(j), WITHHELD if is_withheld[j] else text) for j, text in enumerate(texts)]
    return Table("What distinguishes each cluster from all rows", [], rows)


def _split_by_feature(
    features: Sequence[Feature], centers: np.ndarray
) -> Iterator[tuple[Feature, np.ndarray]]:
    offsets = np.cumsum([feature.term_count for feature in features])[:-1]
    return zip(features, np.split(centers, offsets, axis=1), strict=True)


def _format_modes(feature: CategoricalFeature, fractions: np.ndarray) -> list[str]:
    """Format each cluster's most frequent level, with its fraction."""
    terms = feature.terms
    levels = [terms[j][len(feature.name) + 1 :] for j in fractions.argmax(axis=1)]
    modes = zip(shorten_names(levels, MAX_LEVEL_WIDTH, "..."), fractions.max(axis=1), strict=True)
    return [WITHHELD if np.isnan(x) else f"{level} {x:.0%}" for level, x in modes]


def _format_mean(feature: NumericFeature, mean: float) -> str:
    if np.isnan(mean):
        return WITHHELD
    if feature.origin is not None:
        return format_date(feature.origin + mean)[:10]
    return format(mean + 0, ".0f" if 1e5 <= abs(mean) < 1e12 else ".6g")


def _tabulate_typical_terms(
    feature: SparseFeature, centers: np.ndarray, sizes: np.ndarray
) -> Table:
    """Rank terms by their excess over the table's mean, which excludes those common to all."""
    names, rows = feature.words or feature.terms, []
    for cluster, excess in enumerate(centers - np.average(np.nan_to_num(centers), 0, sizes)):
        indices = np.argsort(-excess, kind="stable")[:MAX_WORDS_PER_CLUSTER]
        rows.append((str(cluster), ", ".join(names[j] for j in indices if excess[j] > 0)))
    subject = f"words of {feature.name}" if feature.words else "indices"
    return Table(f"The most typical {subject}", [], rows)
