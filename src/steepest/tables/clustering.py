"""Cluster the rows of files or a data frame with k-means."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from steepest.datasets.dataset import Dataset
from steepest.errors import OptionError, OptionName, ResultWarning, StopReason, warn_caller
from steepest.evaluation.silhouette import SilhouetteScorer
from steepest.features.definitions import CategoricalFeature
from steepest.features.loading import ColumnRoles
from steepest.features.preparation import EncodedTable, PreparationOptions, prepare_table
from steepest.formatting import format_count
from steepest.kernels.rows import Array
from steepest.kmeans.fitting import fit_kmeans
from steepest.linear.objective import compute_column_moments
from steepest.optimize.history import History
from steepest.optimize.loop import Callback
from steepest.options.kmeans import INIT_NAMES, KMeansOptions
from steepest.options.reading import ReadOptions
from steepest.readers.names import prefix_errors
from steepest.readers.sources import Source, open_source
from steepest.tables.cluster_model import ClusterModel
from steepest.tables.cluster_profiles import (
    ColumnProfile,
    Difference,
    build_ignored_profile,
    find_differences,
    sum_clusters,
)
from steepest.tables.initial_centers import read_initial_centers
from steepest.tables.sample import RowSample, take_sample
from steepest.tables.scaling import HistoryScaling, build_term_mask, is_text_feature, scale_dataset

MAX_CANDIDATES = 100
SEARCH_EFFORT = 2  # reading a table and its silhouette take longer than the ordinary search
MIN_SILHOUETTE = 0.1  # for a choice of k that is more than noise
SILHOUETTE_SEED = 0  # fixed, so that the same clusters have the same silhouette for every `seed`


class ClusterCandidate(NamedTuple):
    """The result for one number of clusters. The silhouette of a single cluster is `None`."""

    k: int
    inertia: float
    silhouette: float | None


@dataclass(frozen=True, eq=False)
class TableClusters(ClusterModel):
    """A `ClusterModel`, with the record of its fit.

    Attributes
    ----------
    labels : ndarray of shape (rows,), or None with `labels=False`
        Each row's cluster, counting from 0.
    sizes : ndarray of shape (k,)
        The number of rows in each cluster.
    inertia : float
        The weighted sum of squared distances to the centres, on the scaled terms.
    silhouette : float or None
        From -1 to 1, on a sample of the rows. Higher means better separated.
    choices : list of ClusterCandidate
        The inertia and silhouette of every k that was tried.
    overall, ignored, distinguishing
        As in `to_dict`: the means of all rows, the means of the ignored columns, and the terms in
        which each cluster differs most. A model file has none of them.
    standardized : bool
    options : KMeansOptions
        The options of the fit with the chosen k.
    filled, converged, stop_reason, message, warning, history, notes, sample
        As for a `TableFit`. A row of `history.params` is the flattened centres.
    """

    labels: Array | None = field(repr=False)
    sizes: Array
    inertia: float
    silhouette: float | None
    choices: list[ClusterCandidate] = field(repr=False)
    standardized: bool
    options: KMeansOptions = field(repr=False)
    filled: dict[str, int]
    converged: bool
    stop_reason: StopReason
    message: str
    warning: str | None
    history: History = field(repr=False)
    notes: list[str]
    sample: RowSample = field(repr=False)
    profile: ColumnProfile = field(repr=False)
    ignored_profile: ColumnProfile = field(repr=False)

    @property
    def rows(self) -> int:
        """The number of rows that were clustered."""
        return int(self.sizes.sum())

    @property
    def overall(self) -> dict[str, float | None]:
        """Each term's mean over all rows."""
        return self.profile.name_values(self.profile.overall)

    @property
    def ignored(self) -> dict[str, Any]:
        """The means of the ignored columns: `centres` for each cluster, and `overall`."""
        profile = self.ignored_profile
        centers = list(map(profile.name_values, profile.means))
        return {"centres": centers, "overall": profile.name_values(profile.overall)}

    @cached_property
    def differences(self) -> list[list[Difference]]:
        """The records of `distinguishing`, with their features."""
        return find_differences(self.profile, self.ignored_profile, self.sizes)

    @property
    def distinguishing(self) -> list[list[dict[str, Any]]]:
        """For each cluster, the terms in which it differs most from all rows."""
        return [[difference.to_dict() for difference in row] for row in self.differences]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `steepest cluster --json` prints."""
        return {
            "k": self.k,
            "rows": self.rows,
            "sizes": self.sizes.tolist(),
            "centres": [dict(zip(self.terms, row, strict=True)) for row in self.centres.tolist()],
            "overall": self.overall,
            "ignored": self.ignored,
            "distinguishing": self.distinguishing,
            "inertia": self.inertia,
            "silhouette": self.silhouette,
            "choices": [choice._asdict() for choice in self.choices],
            "metric": self.metric,
            "standardized": self.standardized,
            "filled": self.filled,
            "converged": self.converged,
            "message": self.message,
            "warning": self.warning,
        }


def cluster_table(
    source: Source,
    k: int | str | Iterable[int] | None = None,
    *,
    weight: str | None = None,
    standardize: bool = True,
    metric: str = "euclidean",
    solver: str = "auto",
    init: Source | Array = "k-means++",
    n_init: int | str = "auto",
    batch_size: int | None = None,
    epochs: int = 100,
    seed: int = 0,
    labels: bool = True,
    callback: Callback | None = None,
    **options: Any,
) -> TableClusters:
    """Partition a table's rows into `k` clusters.

    Parameters
    ----------
    source : path, pattern, list of those, or a pandas, Polars or Arrow table
    k : int, several of them, or a range such as "2..12"
        With several, each is tried, and the result is the one with the best silhouette. It may
        be omitted if `init` has the centres.
    weight : str, optional
        A column of row weights.
    standardize : bool, default=True
        Divide each column of numbers by its standard deviation, so that its units do not matter.
    metric : {"euclidean", "cosine"}, default="euclidean"
    solver : {"auto", "minibatch"}, default="auto"
        "minibatch" is Sculley's algorithm as published. `history.updates` has its steps.
    init : {"k-means++", "random"}, a table, or an array of shape (k, terms)
        The seeding, or the initial centres in the file's units. A table's columns match by name.
    n_init : int or "auto", default="auto"
        The number of whole fits to compare for each k. "auto" restarts on samples while cheap.
    batch_size, epochs, seed : int
        The rows in the first batches, the maximum passes over the data, and the random seed.
    labels : bool, default=True
        Keep each row's cluster in the result. They take 8 bytes a row, on top of `memory`.
    callback : callable, optional
        Called with each `Epoch`. A true result stops that k's fit.
    **options
        `ignore`, `categorical`, `text`, `threads`, and the options of `fit_table` for a file.

    Returns
    -------
    TableClusters
    """
    with KMeansOptions.name_errors_by_flag():
        read_options = ReadOptions(**options, describes_ignored=True)
        has_centers = not (isinstance(init, str) and init in INIT_NAMES)
        shared = KMeansOptions(
            metric=metric,
            solver=solver,
            init=INIT_NAMES[0] if has_centers else str(init),
            n_init=n_init,
            max_iter=epochs,
            batch_size=batch_size,
            seed=seed,
            n_jobs=read_options.threads,
            search_effort=SEARCH_EFFORT,
        )
        counts = [] if k is None and has_centers else _parse_cluster_counts(k)
        if has_centers and n_init not in ("auto", 1):
            raise OptionError(t"{OptionName('n_init')} has no effect with the centres of --init.")
        with open_source(source, read_options) as table_source:
            table = prepare_table(
                table_source, PreparationOptions(ColumnRoles(weight=weight), is_supervised=False)
            )
            scale = _compute_scale(table) if standardize else None
            if has_centers:
                centers = read_initial_centers(init, table.encoding, read_options, table.notes)
                if counts not in ([], [count := len(centers)]):
                    raise OptionError(
                        t"--init has {format_count(count, 'centre')}, so give"
                        t" {OptionName('n_clusters', count)} or omit it."
                    )
                scaled, counts = centers if scale is None else centers / scale, [count]
                shared = replace(shared, init=lambda _: scaled, n_init=1)
            candidates = [replace(shared, n_clusters=count) for count in counts]
            result = _select_clustering(table, candidates, scale, labels, callback)
    if result.warning:
        warn_caller(result.warning, ResultWarning)
    return result


def _parse_cluster_counts(k: int | str | Iterable[int] | None) -> list[int]:
    option = OptionName("n_clusters")
    if k is None:
        raise OptionError(t"{option} is required: a number of clusters, or a range such as 2..12.")
    if isinstance(k, str):
        if not (match := re.fullmatch(r"\s*(\d+)\s*(?:(?:\.\.|-)\s*(\d+)\s*)?", k)):
            raise OptionError(
                t"{option} takes a number of clusters or a range such as 2..12, not {k!r}."
            )
        k = range(int(match[1]), int(match[2] or match[1]) + 1)
    counts = list(islice(k, MAX_CANDIDATES + 1)) if isinstance(k, Iterable) else [k]
    if not 0 < len(counts) <= MAX_CANDIDATES:
        raise OptionError(
            t"{option} takes a rising range of at most {MAX_CANDIDATES} numbers, as in 2..12."
        )
    return sorted({int(KMeansOptions(count).n_clusters) for count in counts})


def _compute_scale(table: EncodedTable) -> Array:
    # Distinct levels or texts are at squared distance 2, as two z-scores are on average.
    is_unscaled = build_term_mask(
        table.encoding.features, lambda f: isinstance(f, CategoricalFeature) or is_text_feature(f)
    )
    return np.where(is_unscaled, 1.0, compute_column_moments(table.dataset).compute_deviation())


def _select_clustering(
    table: EncodedTable,
    candidates: list[KMeansOptions],
    scale: Array | None,
    keeps_labels: bool,
    callback: Callback | None,
) -> TableClusters:
    """Fit each candidate, and return the one with the highest silhouette."""
    metric, standardize = candidates[0].metric, scale is not None
    dataset = table.dataset if scale is None else scale_dataset(table.dataset, scale)
    scale = np.ones(dataset.column_count) if scale is None else scale
    with prefix_errors(table.source):
        scorer = SilhouetteScorer(
            _drop_zero_weights(dataset, candidates[-1].n_clusters), metric, SILHOUETTE_SEED
        )
    results, best = [], None
    for options in candidates:
        scaling = HistoryScaling(np.tile(scale, options.n_clusters))
        fit = fit_kmeans(dataset, options, scaling.wrap_callback(callback))
        results.append(
            ClusterCandidate(
                options.n_clusters, float(fit.inertia), scorer.score_centers(fit.centers)
            )
        )
        if best is None or (results[-1].silhouette or 0) > (best[0].silhouette or -1):
            best = results[-1], fit, scaling, options
    assert best is not None
    result, fit, scaling, options = best
    totals = sum_clusters(table, dataset, fit.centers, metric, keeps_labels)
    sizes, termination, history = totals.sizes, fit.termination, scaling.scale_history(fit.history)
    centers = fit.centers * scale
    means = np.divide(totals.sums, totals.weights, out=centers.copy(), where=totals.weights > 0)
    if (updates := fit.history.updates) is not None:
        # The sum of (centre - row) is in the file's units, so its rate stays 1 / count.
        factor = scaling.factor
        history.updates = updates.map_updates(
            updates.initial_params * factor,
            lambda u: u._replace(params=u.params * factor, gradient=u.gradient * factor),
        )
    overall = totals.sums.sum(axis=0) / totals.weights.sum()
    deviations = scale if standardize else _compute_scale(table)
    return TableClusters(
        table.encoding,
        centres=centers if options.solver == "minibatch" else means,
        scaled_centres=np.asarray(fit.centers, np.float64),
        scale=scale,
        metric=metric,
        labels=np.concatenate(totals.labels) if keeps_labels else None,
        sizes=sizes,
        inertia=result.inertia,
        silhouette=result.silhouette,
        choices=results,
        standardized=standardize,
        options=options,
        filled=table.imputed_counts,
        converged=bool(termination.converged),
        stop_reason=termination.reason,
        message=KMeansOptions.format_with_flags(termination.message),
        warning=termination.warning and KMeansOptions.format_with_flags(termination.warning),
        history=history,
        notes=[*table.notes, *_list_notes(sizes, results)],
        sample=take_sample(table.dataset, int)._replace(y=np.concatenate(totals.sample_labels)),
        profile=ColumnProfile(table.encoding.features, means, overall, deviations),
        ignored_profile=build_ignored_profile(table, totals),
    )


def _list_notes(sizes: Array, results: list[ClusterCandidate]) -> Iterator[str]:
    if singleton_count := int(np.count_nonzero(sizes == 1)):
        yield (
            f"{format_count(singleton_count, 'cluster')} with a single row: such a centre is that"
            " row, in a model file or a report too."
        )
    if results[1:] and all((result.silhouette or 0) < MIN_SILHOUETTE for result in results):
        yield (
            f"Every silhouette is below {MIN_SILHOUETTE}, so the clusters overlap, and another seed"
            " may choose another k."
        )


def _drop_zero_weights(dataset: Dataset, cluster_count: int) -> Dataset:
    (row_count,) = dataset.sum_partitions(lambda p: [np.count_nonzero(p.get_row_weights())])
    if cluster_count > row_count:
        raise OptionError(
            t"{OptionName('n_clusters')} asks for {cluster_count:,} clusters of"
            t" {format_count(row_count, 'row')}."
        )
    if row_count == dataset.row_count:
        return dataset
    return dataset.map_and_persist(lambda p: p.take_rows(np.flatnonzero(p.weights)))
