import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from steepest.estimators.kmeans import MiniBatchKMeans

CONVERTERS = [np.float64, np.float32, sparse.csr_array]


def generate_blobs(row_count=600, column_count=5, count=4, seed=0):
    return make_blobs(
        row_count, column_count, centers=count, center_box=(-30, 30), random_state=seed
    )


def fit_model(X, count, **options):
    return MiniBatchKMeans(count, **{"random_state": 0} | options).fit(X)


def _get_expected_failures(_):
    reason = "seeds are drawn at random, so a weight is not the same draw as repeated rows"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("default")
@parametrize_with_checks([MiniBatchKMeans(2)], expected_failed_checks=_get_expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_public_interface_covers_scikit_learns():
    X = pd.DataFrame(generate_blobs()[0], None, list("abcde"))
    model, reference = fit_model(X, 4), cluster.MiniBatchKMeans(4).fit(X)
    assert set(reference.get_params()) <= set(model.get_params())
    for name in dir(reference):
        if not name.startswith("_"):
            assert np.shape(getattr(model, name)) == np.shape(getattr(reference, name))
    distances = model.set_output(transform="pandas").transform(X)
    assert distances.columns.tolist() == reference.get_feature_names_out().tolist()


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_labels_distances_and_inertia_match_brute_force_at_any_shape(convert, metric):
    rng = np.random.default_rng(0)
    for column_count, count in (1, 2), (3, 1), (7, 5), (16, 9), (17, 4), (40, 33):
        X = np.float32(rng.normal(3, 2, (int(rng.integers(40, 150)), column_count + 1))).astype(
            float
        )
        weights = rng.random(len(X))
        model = MiniBatchKMeans(count, metric=metric, random_state=0)
        model.fit(convert(X), sample_weight=weights)
        distances = cdist(X, model.cluster_centers_, metric)
        inertia = weights @ distances.min(axis=1) ** (1 if metric == "cosine" else 2)
        assert_array_equal(model.labels_, distances.argmin(axis=1))
        assert_array_equal(model.predict(convert(X)), model.labels_)
        assert_allclose(model.transform(convert(X)), distances, rtol=1e-5, atol=1e-6)
        assert model.inertia_ == pytest.approx(inertia, rel=1e-4)
        assert model.score(convert(X), sample_weight=weights) == pytest.approx(-inertia, rel=1e-4)
        assert model.history_.objective[-1] == model.inertia_
        assert_array_equal(model.history_.params[-1], model.cluster_centers_.ravel())


@pytest.mark.parametrize("name", ["s1.csv", "s3.csv", "a3.csv", "birch1.csv.gz", "unbalance.csv"])
def test_nine_of_ten_seeds_recover_the_true_clusters(public_data, name):
    table = pd.read_csv(public_data / "clustering" / name)
    truth, X = table.groupby("label").mean().to_numpy(), table.drop("label", axis=1).to_numpy(float)
    best = cluster.KMeans(len(truth), init=truth, n_init=1).fit(X).inertia_
    inertias = [fit_model(X, len(truth), random_state=seed).inertia_ for seed in range(10)]
    assert sum(inertia <= 1.01 * best for inertia in inertias) >= 9


@pytest.mark.parametrize(
    ("name", "count", "standardize"),
    [
        ("classification/letter.csv", 26, False),
        ("classification/spambase.csv", 10, False),
        ("regression/diamonds.csv.gz", 50, True),
    ],
)
def test_real_tables_match_full_kmeans(public_data, name, count, standardize):
    X = pd.read_csv(public_data / name).select_dtypes("number").to_numpy(float)
    X = scale(X) if standardize else X
    assert (
        fit_model(X, count).inertia_ <= 1.01 * cluster.KMeans(count, random_state=0).fit(X).inertia_
    )


@pytest.mark.parametrize(
    "options", [{}, {"batch_size": 16}, {"init": "random"}, {"init_size": 100}]
)
def test_digits_match_full_kmeans(options):
    X = load_digits().data
    assert (
        fit_model(X, 10, **options).inertia_
        <= 1.01 * cluster.KMeans(10, random_state=0).fit(X).inertia_
    )


def test_many_centers_are_recovered_in_high_dimensions():
    X, labels = make_blobs(60_000, 64, centers=400, center_box=(-4, 4), random_state=0)
    assert adjusted_rand_score(labels, fit_model(np.float32(X), 400).labels_) > 0.99


@pytest.mark.parametrize("distance", [1e4, 0.0])
def test_importance_sampling_finds_a_tiny_cluster(distance):
    X = np.random.default_rng(0).normal(0, 1e-3, (300_000, 2))
    X[::2, 0] += 2
    X[:3] = 1 + distance, 0
    assert np.bincount(fit_model(X, 3).labels_).min() == 3


def test_heavily_duplicated_points_leave_no_cluster_empty():
    points = np.array([(a, b) for a in range(4) for b in range(4)], float)
    X = points.repeat(2 ** np.arange(16) // 4 + 1, axis=0)
    for seed in range(5):
        assert len(set(fit_model(X, 13, random_state=seed).labels_)) == 13


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("copies", [4, 4000])
def test_fewer_distinct_rows_than_clusters_is_a_warning(convert, copies):
    X = np.array([[0.1, 7], [0.3, 1], [5, 0]]).repeat(copies, axis=0)
    with pytest.warns(ConvergenceWarning, match="Only 3 of the 5.*fewer distinct rows"):
        assert fit_model(convert(X), 5).inertia_ < 1e-9


def test_float32_clusters_with_large_offsets_are_recovered():
    X, labels = generate_blobs(2000, 2)
    for shifted, truth in (X + 1e5, labels), (np.r_[X + 1e5, X - 1e5], np.r_[labels, labels + 4]):
        model = fit_model(np.float32(shifted), truth.max() + 1)
        assert adjusted_rand_score(truth, model.labels_) == 1
        assert_array_equal(model.predict(np.float32(shifted)), model.labels_)


@pytest.mark.parametrize("convert", [np.float32, sparse.csr_array])
def test_results_are_bit_identical_at_any_thread_count(convert):
    X = convert(np.random.default_rng(0).normal(size=(60_000, 12)))
    first, *others = (fit_model(X, 40, n_jobs=threads) for threads in (1, 2, 5))
    for other in others:
        assert_array_equal(other.cluster_centers_, first.cluster_centers_)


def test_explicit_centers_keep_their_order_and_converge_to_lloyds_solution():
    X, _ = generate_blobs()
    start = cluster.KMeans(4, random_state=0).fit(X).cluster_centers_ + 2
    expected = cluster.KMeans(4, init=start, n_init=1).fit(X).cluster_centers_
    for init in start, lambda X, count, random_state: start:
        model = fit_model(X, 4, init=init)
        assert_array_equal(model.history_.params[0], start.ravel())
        assert_allclose(model.cluster_centers_, expected)


def test_float32_rows_whose_squares_underflow():
    X, labels = generate_blobs()
    assert adjusted_rand_score(labels, fit_model(np.float32(X * 1e-25), 4).labels_) == 1


def test_cosine_is_invariant_to_row_norms():
    X = normalize(generate_blobs(30_000)[0])
    norms = 10 ** np.random.default_rng(0).uniform(-8, 8, (len(X), 1))
    model = fit_model(X * norms, 4, metric="cosine")
    assert adjusted_rand_score(generate_blobs(30_000)[1], model.labels_) > 0.99
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)


def test_rows_with_zero_weight_are_ignored():
    X, labels = generate_blobs(30_000)
    model = MiniBatchKMeans(3, random_state=0).fit(X, sample_weight=labels > 0)
    means = [X[labels == label].mean(axis=0) for label in (1, 2, 3)]
    assert cdist(means, model.cluster_centers_).min(axis=1).max() < 0.1


def test_each_stopping_option_reduces_the_step_count():
    X = np.random.default_rng(0).normal(size=(3000, 4))
    unlimited = fit_model(X, 20)
    assert (
        fit_model(X, 20, max_iter=1).n_steps_
        < fit_model(X, 20, max_iter=3).n_steps_
        < unlimited.n_steps_
    )
    assert fit_model(X, 20, max_iter=1).n_iter_ == 1
    assert fit_model(X, 20, tol=0.5).n_steps_ < unlimited.n_steps_
    stopped = MiniBatchKMeans(20).fit(X, callback=lambda epoch: epoch.number == 2)
    assert stopped.n_steps_ == 2
    assert_array_equal(stopped.predict(X), stopped.labels_)
    unlabelled = fit_model(X, 20, compute_labels=False)
    assert not hasattr(unlabelled, "labels_")
    assert unlabelled.inertia_ == pytest.approx(unlimited.inertia_, rel=0.02)


@pytest.mark.parametrize("convert", CONVERTERS)
def test_partial_fit_is_sculleys_update(convert):
    X = np.float32(generate_blobs()[0]).astype(float)
    weights, centers, counts = np.random.default_rng(0).random(len(X)), X[:6].copy(), np.zeros(6)
    model = MiniBatchKMeans(6, init=X[:6])
    for rows in np.array_split(np.arange(len(X)), 17):
        for i, c in zip(rows, cdist(X[rows], centers).argmin(axis=1), strict=True):
            counts[c] += weights[i]
            centers[c] += weights[i] / counts[c] * (X[i] - centers[c])
        model.partial_fit(convert(X[rows]), sample_weight=weights[rows])
        model = pickle.loads(pickle.dumps(model))
    assert_allclose(model.cluster_centers_, centers, rtol=1e-6)
    assert model.n_steps_ == 17


def test_a_first_chunk_with_fewer_rows_than_clusters_is_buffered():
    X, _ = generate_blobs()
    model = MiniBatchKMeans(4, random_state=0).partial_fit(X[:1]).partial_fit(X[1:3])
    with pytest.raises(NotFittedError):
        model.predict(X)
    whole = MiniBatchKMeans(4, random_state=0).partial_fit(X[:50])
    assert_allclose(model.partial_fit(X[3:50]).cluster_centers_, whole.cluster_centers_)


def test_partial_fit_resumes_a_fit_and_reassigns_an_empty_center():
    X, labels = generate_blobs()
    model = fit_model(X[:500], 4).partial_fit(X[500:])
    means = [X[labels == label].mean(axis=0) for label in range(4)]
    assert cdist(means, model.cluster_centers_).min(axis=1).max() < 1e-9
    for ratio, clusters in (0.01, 4), (0, 3):
        model = MiniBatchKMeans(4, init=np.r_[means[:3], [[1e3] * 5]], reassignment_ratio=ratio)
        assert len(set(model.partial_fit(X[:300]).partial_fit(X[300:]).labels_)) == clusters


@pytest.mark.parametrize("row_count", [20, 100_000])
@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_nan_and_infinity_are_rejected(row_count, convert, value, name):
    X = generate_blobs(row_count, 3)[0]
    model = fit_model(X, 2)
    X[-2, 1] = value
    for call in model.fit, model.partial_fit, model.predict, model.transform, model.score:
        with pytest.raises(ValueError, match=f"{name} in row {row_count - 2}, column 1"):
            call(convert(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 601}, "n_samples=600 should be >= n_clusters=601"),
        ({"n_clusters": 0}, "n_clusters must be"),
        ({"metric": "manhattan"}, "metric must be"),
        ({"init": np.zeros((8, 2))}, "initial centers have shape"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        MiniBatchKMeans(**options).fit(generate_blobs()[0])


def test_peak_memory_is_far_below_the_full_distance_matrix():
    X = np.random.default_rng(0).normal(size=(200_000, 4))
    fit_model(X, 500)
    tracemalloc.start()
    fit_model(X, 500).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * 500 * 8 / 20


@pytest.mark.parametrize("offset", [1e4, -1.7e9, 1.7e12])
@pytest.mark.parametrize("zero_fraction", [0, 0.2])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_sparse_columns_with_a_large_mean_lose_no_precision(method, zero_fraction, offset):
    rng = np.random.default_rng(0)
    groups, is_stored = rng.integers(4, size=400), rng.random((400, 1)) >= zero_fraction
    large = is_stored * (np.array([offset, offset / 1000]) + rng.normal(0, 0.3, (400, 2)))
    X, count = np.c_[large, 5 * np.eye(4, 9)[groups] * is_stored], 4 + (zero_fraction > 0)
    model = MiniBatchKMeans(count, random_state=0)
    getattr(model, method)(rows := sparse.csr_array(X))
    distances = cdist(X, model.cluster_centers_)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert_array_equal(model.predict(rows), model.labels_)
    assert_allclose(model.transform(rows), distances, rtol=1e-5)
    assert model.inertia_ == pytest.approx(np.sum(distances.min(axis=1) ** 2))
    assert model.score(rows) == pytest.approx(-model.inertia_)
    if method == "fit" or not zero_fraction:  # a stream has no swaps to repair its seeding
        assert adjusted_rand_score(np.where(is_stored[:, 0], groups, -1), model.labels_) == 1


def test_batch_size_changes_the_steps_on_a_small_table_but_not_the_optimum():
    X, _ = generate_blobs()
    models = [fit_model(X, 4, batch_size=size) for size in (1, 10, 400, 500, None)]
    assert len({model.history_.objective[2] for model in models}) == len(models)
    assert_allclose([model.inertia_ for model in models], models[-1].inertia_)
