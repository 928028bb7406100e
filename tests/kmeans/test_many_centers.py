"""Fits that are large enough for two-level seeding, the local search and the 8-bit screen."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin_min
from sklearn.preprocessing import normalize

from steepest import MiniBatchKMeans
from steepest.datasets.dataset import InMemoryDataset
from steepest.estimators import partitioned_input
from steepest.kmeans.merging import find_neighbors

COUNT, SHAPE = 512, (20_000, 100)


def generate_blobs(shape=SHAPE):
    X, labels = make_blobs(*shape, centers=COUNT, center_box=(-3, 3), random_state=0)
    return np.float32(X), labels


def generate_embeddings(shape=SHAPE):
    rng = np.random.default_rng(0)
    groups = 0.7 * rng.normal(size=(2 * COUNT, shape[1]))[rng.integers(2 * COUNT, size=shape[0])]
    return np.float32((groups + rng.normal(size=shape)) / np.sqrt(1 + np.arange(shape[1])))


def fit_model(X, sample_weight=None, **options):
    return MiniBatchKMeans(COUNT, random_state=0, **options).fit(X, sample_weight=sample_weight)


def assert_exact_labels(model, X, weights=1):
    centers = model.cluster_centers_.astype(float)
    labels, distances = pairwise_distances_argmin_min(X.astype(float), centers)
    assert_array_equal(model.labels_, labels)
    scale = 0.5 if model.metric == "cosine" else 1
    assert model.inertia_ == pytest.approx(scale * np.sum(weights * distances**2))


def test_overlapping_groups_get_exact_labels_and_the_same_centers_at_any_thread_count():
    X = generate_embeddings()
    model, other = fit_model(X, n_jobs=1), fit_model(X, n_jobs=3)
    assert_exact_labels(model, X)
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(other.cluster_centers_, model.cluster_centers_)
    assert model.history_.objective[-2] == pytest.approx(model.inertia_, rel=0.01)
    assert model.n_steps_ < 40


def test_weighted_rows_give_the_weighted_means_of_separated_clusters():
    (X, labels), weights = generate_blobs(), np.random.default_rng(0).exponential(size=SHAPE[0])
    weights[::7] = 0
    model = fit_model(X + 1000, weights)
    assert adjusted_rand_score(labels, model.labels_) > 0.99
    means = [np.average(X[rows := model.labels_ == c], 0, weights[rows]) for c in range(COUNT)]
    assert_allclose(model.cluster_centers_ - 1000, means, atol=1e-3)


def test_neighbors_are_the_nearest_centers_in_order():
    centers = np.random.default_rng(0).normal(1e6, 1, (300, 5))
    neighbors = find_neighbors(centers, 12, InMemoryDataset(centers))
    assert_array_equal(
        neighbors, np.linalg.norm(centers[:, None] - centers, axis=2).argsort()[:, :12]
    )


@pytest.mark.slow
@pytest.mark.parametrize("convert", [np.float64, np.asfortranarray, lambda X: X[:, ::-1]])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_other_layouts_and_metrics_recover_the_clusters(convert, metric):
    X, labels = generate_blobs()
    model = fit_model(X := convert(X), metric=metric)
    assert adjusted_rand_score(labels, model.labels_) > 0.99
    assert_exact_labels(model, normalize(X) if metric == "cosine" else X)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-25, 1e-12, 1e12, 1e19])
def test_float32_rows_of_extreme_magnitude(scale):
    X, labels = generate_blobs()
    assert adjusted_rand_score(labels, fit_model(X * np.float32(scale)).labels_) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("shape", [SHAPE, (100_000, 16)])
def test_the_inertia_matches_the_25_lloyd_iterations_of_faiss(shape):
    X = generate_embeddings(shape)
    reference = cluster.KMeans(COUNT, init="random", n_init=1, max_iter=25, random_state=0).fit(X)
    assert fit_model(X).inertia_ < 1.005 * reference.inertia_


@pytest.mark.slow
def test_outliers_and_duplicates():
    X, _ = generate_blobs()
    X[:3] *= 1e4
    model = fit_model(X)
    assert_array_equal(np.bincount(model.labels_)[model.labels_[:3]], 1)
    assert len(set(fit_model(X[np.arange(len(X)) % 600]).labels_)) == COUNT
    with pytest.warns(ConvergenceWarning, match="fewer distinct rows"):
        assert fit_model(X[3 + np.arange(len(X)) % 300]).inertia_ < 1e-6
    X[-2, 1] = np.nan
    for method in model.fit, model.predict:
        with pytest.raises(ValueError, match=f"NaN in row {len(X) - 2}, column 1"):
            method(X)


@pytest.mark.slow
def test_stopping_options_apply_to_the_local_search():
    X = generate_embeddings()
    stopped = MiniBatchKMeans(COUNT).fit(X, callback=lambda epoch: epoch.number == 2)
    assert stopped.n_steps_ == 2
    assert_exact_labels(stopped, X)
    assert fit_model(X, max_iter=2).n_steps_ < fit_model(X).n_steps_


@pytest.mark.slow
def test_partitions_match_the_fit_in_memory_which_copies_no_rows(tmp_path, monkeypatch):
    X = generate_embeddings((200_000, 100))
    expected = fit_model(X).inertia_
    tracemalloc.start()
    fit_model(X, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    np.save(tmp_path / "X.npy", np.asfortranarray(X))
    monkeypatch.setattr(partitioned_input, "MEMMAP_WORKING_BYTES", X.nbytes)
    for rows in da.from_array(X, chunks=(30_000, -1)), np.load(tmp_path / "X.npy", "r"):
        model = fit_model(rows)
        assert_exact_labels(model, X)
        assert model.inertia_ < 1.02 * expected
