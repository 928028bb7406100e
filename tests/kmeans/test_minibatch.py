"""`solver="minibatch"`: Sculley's algorithm, and its record of updates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.preprocessing import normalize

from steepest import MiniBatchKMeans, load, save

X = make_blobs(90, 3, centers=4, cluster_std=4, random_state=0)[0]


def fit_model(rows=X, count=4, sample_weight=None, **options):
    options = {"solver": "minibatch", "batch_size": 7, "max_iter": 3, "random_state": 0} | options
    return MiniBatchKMeans(count, **options).fit(rows, sample_weight=sample_weight)


def run_sculley(rows, start, batches, weights, project=np.array):
    """Algorithm 1 of Sculley (2010), one row at a time. Return the centres after each batch."""
    path, counts = [project(start)], np.zeros(len(start))
    for batch in batches:
        centers = path[-1].copy()
        for i, c in zip(batch, cdist(rows[batch], centers).argmin(axis=1), strict=True):
            counts[c] += weights[i]
            rate = weights[i] / counts[c]
            centers[c] = (1 - rate) * centers[c] + rate * rows[i]
        path.append(project(centers))
    return np.reshape(path, (len(path), -1))


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
@pytest.mark.parametrize("weights", [None, np.linspace(0.5, 3, len(X))])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_updates_match_a_naive_loop(convert, weights, metric):
    options = {"init": X[:4], "metric": metric, "max_no_improvement": None}
    model = fit_model(convert(X), sample_weight=weights, **options)
    updates, project = model.history_.updates, normalize if metric == "cosine" else np.array
    weights = np.ones(len(X)) if weights is None else weights
    expected = run_sculley(project(X), X[:4], updates.rows, weights, project)
    assert_allclose(updates.params, expected, atol=1e-10, rtol=0)
    assert_allclose(model.cluster_centers_.ravel(), expected[-1], atol=1e-10, rtol=0)
    assert_allclose(model.history_.params, expected[::13], atol=1e-10, rtol=0)
    assert (model.n_iter_, model.n_steps_) == (3, 39)
    assert {len(set(rows)) for rows in updates.rows} == {7}
    assert_array_equal(model.labels_, model.predict(X))


def test_each_update_is_a_step_against_the_gradient_of_half_the_inertia():
    updates = fit_model().history_.updates
    steps = updates.step_size * updates.gradient
    assert_allclose(updates.params[1:], updates.params[:-1] - steps, atol=1e-12)
    for centers, update in zip(updates.params.reshape(-1, 4, 3), updates, strict=False):
        labels = cdist(rows := X[update.rows], centers).argmin(axis=1)
        differences = centers[labels] - rows
        assert_array_equal(update.labels, labels)
        assert update.objective == pytest.approx(np.sum(differences**2) / 2)
        assert_allclose(update.gradient, (np.eye(4)[labels].T @ differences).ravel(), atol=1e-12)


def test_partial_fit_continues_with_the_same_counts():
    model = fit_model(init=X[:4])
    expected = run_sculley(X, X[:4], [*model.history_.updates.rows, range(20)], np.ones(len(X)))
    assert_allclose(model.partial_fit(X[:20]).cluster_centers_.ravel(), expected[-1])


def test_updates_are_not_saved(tmp_path):
    save(fit_model(), path := tmp_path / "model")
    assert (load(path).solver, load(path).history_.updates) == ("minibatch", None)
    assert not any(row.tobytes() in path.read_bytes() for row in X)


def test_a_large_fit_stops_early_and_keeps_no_updates():
    rows = make_blobs(60_000, 2, centers=5, center_box=(-30, 30), random_state=0)[0]
    model = fit_model(rows, 5, batch_size=None, max_iter=100)
    assert model.n_iter_ < 10
    assert model.inertia_ < 1.01 * cluster.KMeans(5, random_state=0).fit(rows).inertia_
    assert fit_model(rows, 5, batch_size=5).history_.updates is None


def test_options_take_effect_or_warn():
    assert fit_model(tol=0.1).n_steps_ < fit_model(max_no_improvement=None).n_steps_
    assert fit_model(count=9, n_init=8).inertia_ < fit_model(count=9, n_init=1).inertia_
    with pytest.warns(RuntimeWarning, match="reassignment_ratio has no effect"):
        fit_model(reassignment_ratio=0.5)
