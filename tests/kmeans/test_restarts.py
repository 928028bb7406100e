"""`n_init`: the search on samples, and the comparison of whole fits."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import cdist

from steepest import MiniBatchKMeans, cluster_table
from steepest.datasets.dataset import InMemoryDataset
from steepest.kernels.kmeans_search import merge_clusters
from steepest.kernels.vectors import copy_padded
from steepest.kmeans.search import count_affordable_restarts
from steepest.options.kmeans import KMeansOptions

UNIFORM_ROWS = np.random.default_rng(0).random((200, 3))


def compute_optimal_inertia(values, count):
    """In one dimension the optimal clusters are intervals, so all can be enumerated."""
    values = np.sort(values)
    partitions = (np.split(values, cuts) for cuts in combinations(range(1, len(values)), count - 1))
    return min(sum(len(part) * part.var() for part in parts) for parts in partitions)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_default_reaches_the_global_optimum_that_single_fits_miss(convert):
    rng, single_ratios = np.random.default_rng(0), []
    for seed in range(8):
        values, count = rng.random(16), 2 + seed % 3
        X, optimum = convert(values[:, None]), compute_optimal_inertia(values, count)
        assert MiniBatchKMeans(count, random_state=seed).fit(X).inertia_ == pytest.approx(optimum)
        single = MiniBatchKMeans(count, n_init=1, random_state=seed).fit(X)
        single_ratios.append(single.inertia_ / optimum)
    assert max(single_ratios) > 1.01


@pytest.mark.parametrize(
    ("name", "count"), [("clustering/unbalance.csv", 2), ("regression/SingaporeAuto.csv", 3)]
)
def test_eight_seeds_agree_on_public_tables(public_data, name, count):
    frame = pd.read_csv(public_data / name).drop(columns="label", errors="ignore")
    inertias = [cluster_table(frame, count, seed=seed).inertia for seed in range(8)]
    assert max(inertias) <= 1.01 * min(inertias)


@pytest.mark.parametrize("column_count", [1, 8, 11])
def test_no_single_row_can_move_to_lower_the_inertia(column_count):
    rng = np.random.default_rng(column_count)
    X, weights = rng.normal(size=(37, column_count)), rng.uniform(0.8, 1.2, 37)
    model = MiniBatchKMeans(5, random_state=0).fit(X, sample_weight=weights)

    def compute_inertia(labels):
        members = (np.eye(5)[labels] * weights[:, None])[:, np.unique(labels)]
        squares = np.sum((members.T @ X) ** 2, axis=1) / members.sum(axis=0)
        return weights @ np.sum(X**2, axis=1) - squares.sum()

    moves = (np.where(np.arange(37) == i, c, model.labels_) for i in range(37) for c in range(5))
    assert min(map(compute_inertia, moves)) == pytest.approx(model.inertia_, rel=1e-3)


@pytest.mark.parametrize("row_count", [300, 40_000])
def test_structure_below_float32_resolution_is_recovered(row_count):
    groups = np.arange(row_count) % 6
    X = np.random.default_rng(0).normal(size=(row_count, 1))
    X[:, 0] += 50 * groups + 1e10 * (groups % 2)
    assert MiniBatchKMeans(6, random_state=0).fit(X).inertia_ < 1.2 * row_count


def test_silhouette_of_the_same_clusters_does_not_depend_on_the_seed():
    rows = np.random.default_rng(0).normal(size=(3000, 2)) + 20 * (np.arange(3000) % 2)[:, None]
    frame = pd.DataFrame(rows, columns=["a", "b"])
    first, second = (cluster_table(frame, 2, n_init=1, seed=seed) for seed in (1, 2))
    assert first.silhouette == pytest.approx(second.silhouette, rel=1e-12)


@pytest.mark.parametrize("compute_labels", [True, False])
def test_integer_n_init_keeps_the_best_whole_fit(compute_labels):
    starts, options = [], {"reassignment_ratio": 0, "compute_labels": compute_labels}

    def choose_start(X, count, random_state):
        starts.append(X[random_state.choice(len(X), count, replace=False)])
        return starts[-1]

    model = MiniBatchKMeans(9, init=choose_start, n_init=5, random_state=0, **options)
    model.fit(UNIFORM_ROWS, callback=lambda epoch: None)
    singles = [MiniBatchKMeans(9, init=start, **options).fit(UNIFORM_ROWS) for start in starts]
    best = min(singles, key=lambda single: single.inertia_)
    assert len({single.inertia_ for single in singles}) == len(starts) == 5
    assert_array_equal(model.history_.params, best.history_.params)
    assert hasattr(model, "labels_") == compute_labels


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_init", ["auto", 6])
def test_callback_receives_the_history_of_the_returned_fit(n_init, metric):
    model, epochs = MiniBatchKMeans(6, n_init=n_init, metric=metric, random_state=0), []
    expected = model.fit(UNIFORM_ROWS).history_.params
    model.fit(UNIFORM_ROWS, callback=epochs.append)
    assert [epoch.number for epoch in epochs] == list(range(1, model.n_steps_ + 1))
    assert_array_equal([epoch.params for epoch in epochs], expected[1:])
    assert_array_equal(model.cluster_centers_.ravel(), expected[-1])
    assert epochs[-1].objective == model.inertia_ == pytest.approx(-model.score(UNIFORM_ROWS))


@pytest.mark.parametrize(
    ("row_count", "column_count", "count"),
    [(10**6, 3, 64), (500, 1000, 5), (300_000, 20, 30), (5000, 5000, 10), (7500, 2, 50)],
)
def test_expensive_fits_are_not_repeated(row_count, column_count, count):
    X = np.broadcast_to(0.0, (row_count, column_count))
    assert count_affordable_restarts(InMemoryDataset(X), KMeansOptions(count)) == 0


def test_merging_matches_scipys_ward_linkage():
    rows = UNIFORM_ROWS[:30]
    labels = fcluster(ward(rows), 4, "maxclust")
    expected = [rows[labels == label].mean(axis=0) for label in range(1, 5)]
    merge_clusters(centers := copy_padded(rows), np.ones(30), 4)
    distances = cdist(expected, centers[:4, :3])
    assert_allclose(distances.min(axis=1), 0, atol=1e-12)
